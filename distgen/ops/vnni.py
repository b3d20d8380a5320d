"""AVX-512 VNNI building blocks for Numba, for the product in `distgen.ops.digits`.

A *unit* is 256 bytes: four words of sixteen samples, each for sixteen variants. Expanding it gives sixteen
vectors of bytes. A *step* is four such vectors, which hold 64 outputs × 4 terms of their sums.
Arrays must be C-ordered, and are addressed by flat offset with no check of bounds.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

# Callers leave out the first parameter, which the decorator's own annotations do not know.
intrinsic: Any = extending.intrinsic

#: The outputs of a step, and the terms that are summed in integers before they are scaled.
PANEL, DEPTH = 64, 512

_BYTE, _INT, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_BYTES, _INTS, _DOUBLES = (
    ir.VectorType(_BYTE, 64),
    ir.VectorType(_INT, 16),
    ir.VectorType(ir.DoubleType(), 16),
)


@cache
def has_vnni() -> bool:
    """Whether the processor that Numba compiles for has these instructions."""
    return {"+avx512vnni", "+avx512bw"} <= set(
        cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    )


class _Emitter:
    """Short names for the instructions, over one intrinsic's arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def at(self, data: Any, offset: Any, more: int, kind: Any) -> Any:
        place = self.builder.gep(data, [self.builder.add(offset, _LONG(more))])
        return self.builder.bitcast(place, kind.as_pointer())

    def load(self, data: Any, offset: Any, more: int, kind: Any) -> Any:
        return self.builder.load(self.at(data, offset, more, kind), align=1)

    def pick(self, vector: Any, places: Iterable[int]) -> Any:
        chosen = list(places)
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(chosen))(chosen))

    def repeat(self, value: Any) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT(0))
        return self.pick(single, [0] * 16)

    def call(self, name: str, *operands: Any) -> Any:
        kind = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands)

    def look_up(self, codes: Any, slot: int, table: Any, variant_of_byte: list[int]) -> Any:
        """The level of each byte's code at `slot`. Each 16 bytes of `table` serve four variants."""
        builder = self.builder
        shifted = builder.lshr(builder.bitcast(codes, _INTS), _INTS([2 * slot] * 16))
        index = builder.and_(builder.bitcast(shifted, _BYTES), _BYTES([3] * 64))
        index = builder.or_(index, _BYTES([4 * variant for variant in variant_of_byte]))
        return self.call("llvm.x86.avx512.pshuf.b.512", table, index)


@intrinsic
def expand_by_variant(typing: Any, words: Any, unit: Any, levels: Any, row: Any, out: Any, to: Any) -> Any:
    """Fill one vector of each of 16 steps, for sums over samples. Step 4w + s has slot s of word w's bytes."""

    def emit(*call: Any) -> None:
        code = _Emitter(*call)
        words, unit, levels, row, out, to = code.arguments
        table = code.load(levels, row, 0, _BYTES)
        for word in range(4):
            codes = code.load(words, unit, 16 * word, _BYTES)
            for slot in range(4):
                found = code.look_up(codes, slot, table, [byte // 4 % 4 for byte in range(64)])
                code.builder.store(found, code.at(out, to, 256 * (4 * word + slot), _BYTES), align=1)

    return types.void(words, types.int64, levels, types.int64, out, types.int64), emit


@intrinsic
def expand_by_sample(typing: Any, words: Any, unit: Any, levels: Any, row: Any, out: Any, to: Any) -> Any:
    """Fill four steps, for sums over variants. Output 16s + b is the sample in slot s of byte b."""

    def emit(*call: Any) -> None:
        code = _Emitter(*call)
        words, unit, levels, row, out, to = code.arguments
        whole = code.load(words, unit, 0, ir.VectorType(_INT, 64))
        for step in range(4):
            table = code.pick(code.load(levels, row, 16 * step, ir.VectorType(_BYTE, 16)), [*range(16)] * 4)
            four = code.pick(whole, (16 * (i // 4) + 4 * step + i % 4 for i in range(16)))
            turned = (i // 16 * 16 + i % 4 * 4 + i // 4 % 4 for i in range(64))
            codes = code.pick(code.builder.bitcast(four, _BYTES), turned)
            for slot in range(4):
                found = code.look_up(codes, slot, table, [byte % 4 for byte in range(64)])
                code.builder.store(found, code.at(out, to, 64 * (4 * step + slot), _BYTES), align=1)

    return types.void(words, types.int64, levels, types.int64, out, types.int64), emit


@intrinsic
def prefetch(typing: Any, words: Any, unit: Any) -> Any:
    """Ask for a unit that will soon be expanded. It may lie past the array's end."""

    def emit(*call: Any) -> None:
        code = _Emitter(*call)
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
        for word in range(4):
            place = code.at(code.arguments[0], code.arguments[1], 16 * word, _BYTE)
            code.builder.call(fetch, [place, _INT(0), _INT(2), _INT(1)])

    return types.void(words, types.int64), emit


def _multiplier(n_vectors: int, n_digits: int) -> Any:
    """Multiplies expanded steps with the digits of a few vectors. All its sums stay in registers."""
    n_columns = n_vectors * n_digits

    @intrinsic
    def multiply(
        typing: Any, steps: Any, count: Any, digits: Any, scales: Any, vector: Any, out: Any, to: Any
    ) -> Any:
        def emit(*call: Any) -> None:
            code = _Emitter(*call)
            steps, count, digits, scales, vector, out, to = code.arguments
            builder = code.builder
            sums = [
                [cgutils.alloca_once_value(builder, _INTS(None)) for _ in range(4)] for _ in range(n_columns)
            ]
            first = builder.mul(vector, _LONG(n_digits * DEPTH))
            with cgutils.for_range(builder, count) as loop:
                calls = [
                    code.load(steps, builder.mul(loop.index, _LONG(256)), 64 * i, _INTS) for i in range(4)
                ]
                terms = builder.add(first, builder.mul(loop.index, _LONG(4)))
                for column, totals in enumerate(sums):
                    four = code.repeat(code.load(digits, terms, column * DEPTH, _INT))
                    for total, part in zip(totals, calls, strict=True):
                        added = code.call("llvm.x86.avx512.vpdpbusd.512", builder.load(total), part, four)
                        builder.store(added, total)
            for number in range(n_vectors):
                scale = code.load(scales, vector, number, ir.DoubleType())
                for i in range(4):
                    place = code.at(out, to, PANEL * number + 16 * i, _DOUBLES)
                    value = builder.load(place, align=8)
                    for digit in range(n_digits):
                        weight = code.repeat(builder.fmul(scale, ir.DoubleType()(256.0**digit)))
                        exact = builder.sitofp(builder.load(sums[number * n_digits + digit][i]), _DOUBLES)
                        value = code.call("llvm.fma.v16f64", exact, weight, value)
                    builder.store(value, place, align=8)

        return types.void(steps, types.int64, digits, scales, types.int64, out, types.int64), emit

    return multiply


three_of_two_digits, one_of_two_digits = _multiplier(3, 2), _multiplier(1, 2)
two_of_three_digits, one_of_three_digits = _multiplier(2, 3), _multiplier(1, 3)
