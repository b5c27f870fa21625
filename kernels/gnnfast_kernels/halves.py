"""LLVM conversions between vectors of float32 and the bits of 16-bit floats. Rounding is to even."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

INT16, INT32, FLOAT = ir.IntType(16), ir.IntType(32), ir.FloatType()


class Codec(NamedTuple):
    widen: Callable[[Any, Any], Any]
    narrow: Callable[[Any, Any], Any]


def like(vector: Any, element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, vector.type.count)


def constants(vector: Any) -> Callable[[int], Any]:
    return lambda value: like(vector, INT32)([INT32(value)] * vector.type.count)


def widen_bfloat16(b: Any, bits: Any) -> Any:
    return b.bitcast(b.shl(b.zext(bits, like(bits, INT32)), constants(bits)(16)), like(bits, FLOAT))


def shift_to_even(b: Any, bits: Any, places: int) -> Any:
    number = constants(bits)
    odd = b.and_(b.lshr(bits, number(places)), number(1))
    return b.lshr(b.add(b.add(bits, number((1 << places - 1) - 1)), odd), number(places))


def narrow_bfloat16(b: Any, value: Any) -> Any:
    bits = shift_to_even(b, b.bitcast(value, like(value, INT32)), 16)
    bits = b.select(b.fcmp_unordered("uno", value, value), constants(value)(0x7FC0), bits)
    return b.trunc(bits, like(value, INT16))


# float32 bit patterns. Adding 0.5 lines a small number's bits up with float16's subnormals.
ONE_HALF, SMALLEST_NORMAL, OVERFLOW, INFINITY = 126 << 23, 113 << 23, 143 << 23, 255 << 23
EXPONENT_GAP = 112 << 23


def widen_float16(b: Any, bits: Any) -> Any:
    number, ints, floats = constants(bits), like(bits, INT32), like(bits, FLOAT)
    bits = b.zext(bits, ints)
    size = b.and_(bits, number(0x7FFF))
    gap = b.select(b.icmp_signed(">=", size, number(0x7C00)), number(2 * EXPONENT_GAP), number(EXPONENT_GAP))
    normal = b.add(b.shl(size, number(13)), gap)
    small = b.fsub(b.bitcast(b.or_(size, number(ONE_HALF)), floats), b.bitcast(number(ONE_HALF), floats))
    result = b.select(b.icmp_signed("<", size, number(0x400)), b.bitcast(small, ints), normal)
    return b.bitcast(b.or_(result, b.shl(b.xor(bits, size), number(16))), floats)


def narrow_float16(b: Any, value: Any) -> Any:
    number, ints, floats = constants(value), like(value, INT32), like(value, FLOAT)
    bits = b.bitcast(value, ints)
    size = b.and_(bits, number(0x7FFFFFFF))
    result = shift_to_even(b, b.sub(size, number(EXPONENT_GAP)), 13)
    small = b.bitcast(b.fadd(b.bitcast(size, floats), b.bitcast(number(ONE_HALF), floats)), ints)
    for test, limit, special in (
        ("<", SMALLEST_NORMAL, b.sub(small, number(ONE_HALF))),
        (">=", OVERFLOW, number(0x7C00)),
        (">", INFINITY, number(0x7E00)),
    ):
        result = b.select(b.icmp_signed(test, size, number(limit)), special, result)
    return b.trunc(b.or_(result, b.lshr(b.xor(bits, size), number(16))), like(value, INT16))


def each_lane(instruction: str, constraints: str, result: ir.Type) -> Callable[[Any, Any], Any]:
    def convert(b: Any, vector: Any) -> Any:
        kind = ir.FunctionType(result, [vector.type.element])
        out = like(vector, result)(ir.Undefined)
        for lane in map(INT32, range(vector.type.count)):
            value = b.asm(
                kind, f"{instruction} $0, $1;", constraints, [b.extract_element(vector, lane)], False
            )
            out = b.insert_element(out, value, lane)
        return out

    return convert


UNCHANGED = Codec(lambda b, vector: vector, lambda b, vector: vector)
BFLOAT16 = Codec(widen_bfloat16, narrow_bfloat16)
# Without an instruction for float16, LLVM would call a run-time library that may not be there.
SOFTWARE_FLOAT16 = Codec(widen_float16, narrow_float16)
HARDWARE_FLOAT16 = Codec(
    lambda b, bits: b.fpext(b.bitcast(bits, like(bits, ir.HalfType())), like(bits, FLOAT)),
    lambda b, value: b.bitcast(b.fptrunc(value, like(value, ir.HalfType())), like(value, INT16)),
)
PTX_FLOAT16 = Codec(each_lane("cvt.f32.f16", "=f,h", FLOAT), each_lane("cvt.rn.f16.f32", "=h,f", INT16))
