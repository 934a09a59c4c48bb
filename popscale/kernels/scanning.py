"""Finding a separator in text, 64 bytes at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from popscale.kernels.jit import device
from popscale.kernels.simd import Typed, count_bits

#: A search reads this many bytes, so a text needs as many after its end.
WINDOW = 64


#: A text's first byte. Helpers take this, since Numba would count its references to an array at every call.
Pointer = Any


@intrinsic
def pointer(_: Any, array: Any) -> Typed:
    """It does not keep the array alive: the caller, or a later use, must."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def matches(_: Any, text: Any, at: Any, byte: Any) -> Typed:
    """A bit for each of the `WINDOW` bytes from `text[at]` on, set where it is `byte`."""
    window = ir.VectorType(ir.IntType(8), WINDOW)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.gep(values[0], [values[1]])
        found = builder.load(builder.bitcast(start, window.as_pointer()), align=1)
        first = builder.insert_element(window(None), values[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WINDOW)(0))
        return builder.bitcast(builder.icmp_unsigned("==", found, wanted), ir.IntType(WINDOW))

    return types.uint64(text, types.int64, types.uint8), emit


@device
def without_first(bits: np.uint64) -> np.uint64:
    return bits & (bits - np.uint64(1))


@device
def first_of(bits: np.uint64) -> int:
    """The place of the lowest set bit."""
    return int(np.int64(count_bits(~bits & (bits - np.uint64(1)))))
