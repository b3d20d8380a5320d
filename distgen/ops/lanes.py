"""A Numba type for 64 numbers at once, one for each sample of a batch.

Numba's vectoriser keeps sums in memory and gives up on short loops. These values stay in registers. They are
plain LLVM vectors, which compile to whatever the processor has. Arrays must be C-ordered, and are addressed by
flat offset with no check of bounds.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# Untyped, because an intrinsic is called without its first parameter.
intrinsic: Any = extending.intrinsic

LANES = 64
#: The 2-bit codes in a word, and the side of the square of words that `transpose` moves.
PER_WORD = 16

_INT = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def padded(n_samples: int) -> int:
    return -(-n_samples // LANES) * LANES


def aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """An empty array of 4-byte items that starts on a cache line, so that no load straddles two."""
    size = math.prod(shape)
    block = np.empty(size + 16, dtype)
    start = -block.__array_interface__["data"][0] % 64 // 4
    return block[start : start + size].reshape(shape)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _pick(builder: Any, first: Any, second: Any, places: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(places)), list(places)))


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT(0))
    return _pick(builder, vector, vector, [0] * LANES)


def _as_lanes(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == lanes else _repeat(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(kinds, values, strict=True)
    ]


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], _FLOATS), align=4)

    return lanes(array, types.int64), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values[0], values[1], _FLOATS), align=4)

    return types.void(array, types.int64, lanes), emit


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """The same number in every lane."""
    return lanes(value), lambda context, builder, _, values: _as_lanes(context, builder, [value], values)[0]


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(add, [ir.FloatType()(-0.0), values[0]], fastmath=("reassoc", "contract"))

    return types.float32(lanes), emit


@intrinsic
def totals(typing: Any, first: Any, second: Any) -> Any:
    """The `total` of each of two values, in little more than the time of one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def add(one: Any, other: Any, lows: list[int], gap: int) -> Any:
            halves = (_pick(builder, one, other, [low + shift for low in lows]) for shift in (0, gap))
            return builder.fadd(*halves, flags=("contract", "reassoc"))

        for size in (32, 16):
            values = [add(value, value, list(range(size)), size) for value in values]
        both = add(values[0], values[1], [*range(8), *range(16, 24)], 8)
        for gap in (4, 2, 1):
            both = builder.fadd(both, _pick(builder, both, both, [place ^ gap for place in range(16)]))
        sums = [builder.extract_element(both, _INT(place)) for place in (0, 8)]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(types.float32, 2)(lanes, lanes), emit


@intrinsic
def root(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), values
        )

    return lanes(lanes), emit


@intrinsic
def where_above(typing: Any, value: Any, bound: Any, above: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, *choices = _as_lanes(context, builder, signature.args, values)
        return builder.select(builder.fcmp_ordered(">", left, right), *choices)

    return lanes(value, bound, above, otherwise), emit


@intrinsic
def decode(typing: Any, words: Any, offset: Any, slot: Any, centre: Any) -> Any:
    """The 2-bit count at `slot` of each word less `centre`, or 0 where it is 3, which means missing."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_pointer(context, builder, words, values[0], values[1], _WORDS), align=4)
        kind = ir.FunctionType(_WORDS, [_WORDS] * 3)
        rotate = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fshl.v{LANES}i32")
        # At the top of the mantissa of 4.0 the two bits add their count to it, with no conversion.
        turned = builder.call(
            rotate, [loaded, loaded, _repeat(builder, builder.sub(_INT(21), builder.shl(values[2], _INT(1))))]
        )
        bits = builder.or_(
            builder.and_(turned, _repeat(builder, _INT(3 << 21))), _repeat(builder, _INT(0x40800000))
        )
        counts, single = builder.bitcast(bits, _FLOATS), ir.FloatType()
        centred = builder.fsub(counts, _repeat(builder, builder.fadd(values[3], single(4))))
        return builder.select(
            builder.fcmp_ordered("<", counts, _repeat(builder, single(7))), centred, _FLOATS(None)
        )

    return lanes(words, types.int64, types.int32, types.float32), emit


@intrinsic
def transpose(
    typing: Any, source: Any, starts: Any, shift: Any, target: Any, offset: Any, stride: Any
) -> Any:
    """Move a square of words: `target[offset + j * stride + i] = source[starts[i] + shift + j]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row_type, half, rows = ir.VectorType(_INT, PER_WORD), PER_WORD // 2, []
        for row in map(ir.IntType(64), range(PER_WORD)):
            start = builder.load(_pointer(context, builder, starts, values[1], row, ir.IntType(64)))
            place = _pointer(context, builder, source, values[0], builder.add(start, values[2]), row_type)
            rows.append(builder.load(place, align=4))
        # Four perfect shuffles turn a square of sixteen.
        zips = [[first + i // 2 + i % 2 * PER_WORD for i in range(PER_WORD)] for first in (0, half)]
        for _ in range(4):
            rows = [_pick(builder, rows[i], rows[i + half], places) for i in range(half) for places in zips]
        for number, row in enumerate(rows):
            place = builder.add(values[4], builder.mul(values[5], ir.IntType(64)(number)))
            builder.store(row, _pointer(context, builder, target, values[3], place, row_type), align=4)

    return types.void(source, starts, types.int64, target, types.int64, types.int64), emit


def _define(instruction: str, *operations: Any) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = _as_lanes(context, builder, signature.args, values)
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return lanes(left, right), emit

    def resolve(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's very signature.
        return (lambda left, right: apply(left, right)) if lanes in (left, right) else None

    for operation in operations:
        overload(operation)(resolve)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)
