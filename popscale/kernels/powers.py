"""Fractional powers of vectors, to float32's precision."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from popscale.kernels.jit import device
from popscale.kernels.simd import LANES, Typed, Vector, split_exponent

_ROOT_2, _LN_2 = math.sqrt(2), math.log(2)
# A float32 of this size has no fraction, so adding it and taking it away rounds.
_ROUNDER = 1.5 * 2**23


@intrinsic
def _two_to_the(_: Any, whole: Any) -> Typed:
    """For whole numbers from -126 to 127, by writing the exponent's bits."""
    integers = ir.VectorType(ir.IntType(32), LANES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        biased = builder.add(builder.fptosi(values[0], integers), integers(127))
        return builder.bitcast(builder.shl(biased, integers(23)), values[0].type)

    return whole(whole), emit


@device
def power(base: Vector, exponent: Vector) -> Vector:
    """`abs(base) ** exponent`, by the series of artanh for the logarithm and then that of exp."""
    mantissa, doublings = split_exponent(base)
    z = (mantissa - _ROOT_2) / (mantissa + _ROOT_2)
    square = z * z
    artanh = z * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    log2 = exponent * (doublings + 0.5 + artanh * (2 / _LN_2))
    whole = (log2 + _ROUNDER) - _ROUNDER
    x = (log2 - whole) * _LN_2
    return _two_to_the(whole) * (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720)))))))
