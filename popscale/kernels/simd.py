"""A float32 vector type for Numba, in portable LLVM.

A vector holds `LANES` numbers and spans a few of the CPU's registers. It takes `+ - * /` and
comparisons, with another vector or a scalar. Most kernels put one sample or locus in each lane
and never sum across lanes, so the width changes their speed and not their arithmetic.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any
Typed = tuple[Any, Callable[..., Any]]


def _widest_lanes() -> int:
    """As wide as leaves registers for five accumulators and their operands."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    if "+avx512f" in features:
        return 64
    return 16 if {"+avx", "+neon"} & set(features) else 8


LANES = _widest_lanes()

_I8 = ir.IntType(8)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(_I32, LANES)
_FLAGS = ir.VectorType(ir.IntType(1), LANES)


class _Lanes(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}{LANES}")


_vector = _Lanes("vector")
_mask = _Lanes("mask")
_words = _Lanes("words")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, {_vector: _FLOATS, _mask: _FLAGS, _words: _INTEGERS}[numba_type])


def _repeated(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTEGERS(0))


def _as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """Repeat each scalar among `values` across the lanes."""
    vectors = []
    for kind, value in zip(kinds, values, strict=True):
        if not isinstance(kind, _Lanes):
            scalar = context.cast(builder, value, kind, types.float32)
            value = _repeated(builder, scalar)
        vectors.append(value)
    return vectors


def _define(function: Any, emit: Callable[[Any, Any, Any], Any], result: _Lanes) -> None:
    @type_callable(function)
    def type_operator(context: Any) -> Any:
        return lambda a, b: result if isinstance(a, _Lanes) or isinstance(b, _Lanes) else None

    @lower_builtin(function, _Lanes, _Lanes)
    @lower_builtin(function, _Lanes, types.Number)
    @lower_builtin(function, types.Number, _Lanes)
    def lower_operator(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature.args, values))


# "contract" lets a product and a sum fuse. It reorders nothing.
for _name, _emit in {
    "add": lambda builder, a, b: builder.fadd(a, b, flags=["contract"]),
    "sub": lambda builder, a, b: builder.fsub(a, b, flags=["contract"]),
    "mul": lambda builder, a, b: builder.fmul(a, b, flags=["contract"]),
    "truediv": lambda builder, a, b: builder.fdiv(a, b),
}.items():
    _define(getattr(operator, _name), _emit, _vector)
    _define(getattr(operator, f"i{_name}"), _emit, _vector)
_define(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _mask)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _mask)
_define(operator.and_, lambda builder, a, b: builder.and_(a, b), _mask)
_define(operator.or_, lambda builder, a, b: builder.or_(a, b), _mask)


def _address(context: Any, builder: Any, kinds: Any, values: Any, pointee: Any) -> Any:
    """The address of `values[0][values[1]]`, as a pointer to `pointee`."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [
        context.cast(builder, value, kind, types.intp)
        for kind, value in zip(kinds[1], cgutils.unpack_tuple(builder, values[1]), strict=True)
    ]
    element = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    return builder.bitcast(element, pointee.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Typed:
    """The vector that starts at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, _FLOATS), align=4)

    return _vector(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Typed:
    """Write a vector from `array[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature.args, values, _FLOATS), align=4)

    return types.none(array, index, vector), emit


@intrinsic
def load_bits(_: Any, words: Any, index: Any, first_bit: Any) -> Typed:
    """A mask from the little-endian word `words[index]`. `first_bit` is a multiple of `LANES`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = _address(context, builder, signature.args, values, ir.IntType(LANES))
        part = builder.gep(word, [builder.udiv(values[2], _I64(LANES))])
        return builder.bitcast(builder.load(part, align=1), _FLAGS)

    return _mask(words, index, types.int64), emit


@intrinsic
def scratch(_: Any, count: Any) -> Typed:
    """Room for `count` vectors on the stack, until the kernel returns. Call it outside loops."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.alloca(_FLOATS, size=values[0])

    return types.CPointer(_vector)(types.intp), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Typed:
    """A vector with `scalar` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vectors(context, builder, signature.args, values)[0]

    return _vector(scalar), emit


@intrinsic
def where(_: Any, mask: Any, if_set: Any, if_clear: Any) -> Typed:
    """Choose lane by lane, as `numpy.where` does."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*_as_vectors(context, builder, signature.args, values))

    return _vector(mask, if_set, if_clear), emit


@intrinsic
def any_lane(_: Any, mask: Any) -> Typed:
    """Whether the mask is set anywhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_true(builder, builder.bitcast(values[0], ir.IntType(LANES)))

    return types.boolean(mask), emit


@intrinsic
def split_exponent(_: Any, vector: Any) -> Typed:
    """`m` in [1, 2) and `e` such that `abs(vector) = m * 2**e`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], _INTEGERS)
        mantissa = builder.or_(builder.and_(bits, _INTEGERS(0x007FFFFF)), _INTEGERS(0x3F800000))
        biased = builder.and_(builder.lshr(bits, _INTEGERS(23)), _INTEGERS(0xFF))
        exponent = builder.sitofp(builder.sub(biased, _INTEGERS(127)), _FLOATS)
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(mantissa, _FLOATS), exponent])

    return types.UniTuple(_vector, 2)(vector), emit


@intrinsic
def count_bits(_: Any, word: Any) -> Typed:
    """How many bits of a word are set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.Integer.from_bitwidth(word.bitwidth)(word), emit


@intrinsic
def total(_: Any, vector: Any) -> Typed:
    """The sum of the lanes, by halving. Its rounding depends on `LANES`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) >= 1:
            low, high = (ir.VectorType(_I32, half)(list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(
                builder.shuffle_vector(vector, vector, low), builder.shuffle_vector(vector, vector, high)
            )
        return builder.extract_element(vector, _I32(0))

    return types.float32(vector), emit


@intrinsic
def load_words(_: Any, words: Any, index: Any) -> Typed:
    """The uint32 words from `words[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, _INTEGERS), align=4)

    return _words(words, index), emit


@intrinsic
def differing(_: Any, words: Any, word: Any, mask: Any) -> Typed:
    """The bits of `mask`, which is one word or one for each lane, where each of `words` differs from `word`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        masks = values[2] if mask == _words else _repeated(builder, values[2])
        return builder.and_(builder.xor(values[0], _repeated(builder, values[1])), masks)

    return _words(words, types.uint32, mask if mask == _words else types.uint32), emit


@intrinsic
def any_bit(_: Any, words: Any) -> Typed:
    """The lanes whose word is not 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.icmp_unsigned("!=", values[0], _INTEGERS(0))

    return _mask(words), emit


@intrinsic
def halved_per_bit(_: Any, words: Any, halvings: Any, most: Any) -> Typed:
    """1, halved so many times for each set bit but at `most` so many, by lowering its exponent. Fractions are rough."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_INTEGERS, [_INTEGERS]), f"llvm.ctpop.v{LANES}i32"
        )
        each, limit = (
            _repeated(builder, builder.fptosi(builder.fmul(value, value.type(2**18)), _I32)) for value in values[1:]
        )
        steps = builder.mul(builder.call(count, [values[0]]), each)
        steps = builder.select(builder.icmp_signed("<", steps, limit), steps, limit)
        return builder.bitcast(builder.sub(_INTEGERS(127 << 23), builder.shl(steps, _INTEGERS(5))), _FLOATS)

    return _vector(words, types.float32, types.float32), emit


@intrinsic
def compare_pairs(_: Any, pairs: Any, index: Any) -> Typed:
    """For the 64 int8 pairs from `pairs[index]` on, four words of flags: first == 0, first > 0, and so the second."""
    chosen = ir.VectorType(_I32, 64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = builder.load(_address(context, builder, signature.args, values, ir.VectorType(_I8, 128)), align=1)
        halves = [builder.shuffle_vector(both, both, chosen(list(range(first, 128, 2)))) for first in (0, 1)]
        flags = [builder.icmp_signed(test, half, half.type(0)) for half in halves for test in ("==", ">")]
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(flag, _I64) for flag in flags])

    return types.UniTuple(types.uint64, 4)(pairs, index), emit


@intrinsic
def transpose_bits(_: Any, source: Any, source_index: Any, target: Any, target_index: Any) -> Typed:
    """Transpose the 64 x 64 bit matrix held in 64 words, by swapping ever smaller corners."""
    words = ir.VectorType(_I64, 64)
    order = ir.VectorType(_I32, 64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrix = builder.load(_address(context, builder, signature.args, values, words), align=8)
        for size in (32, 16, 8, 4, 2, 1):
            low = sum(1 << bit for bit in range(64) if not bit & size)
            partner = builder.shuffle_vector(matrix, matrix, order([row ^ size for row in range(64)]))
            moved = builder.shuffle_vector(
                builder.shl(partner, words(size)),
                builder.lshr(partner, words(size)),
                order([row + 64 if row & size else row for row in range(64)]),
            )
            kept = words([~low if row & size else low for row in range(64)])
            matrix = builder.or_(builder.and_(matrix, kept), builder.and_(moved, builder.not_(kept)))
        builder.store(matrix, _address(context, builder, signature.args[2:], values[2:], words), align=8)

    return types.none(source, source_index, target, target_index), emit
