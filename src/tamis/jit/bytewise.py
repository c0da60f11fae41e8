"""Machine operations on the bytes of an array, which Numba does not offer.

Each is written in Python, which is what runs with the JIT off, and is paired with its LLVM form.
Positions count bytes and need no alignment. `NUMBA_BOUNDSCHECK=1` checks them.
"""

import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

Bytes = NDArray[Any]
BUCKET_SLOTS = 16
LINE = BUCKET_BYTES = 4 * BUCKET_SLOTS

_F = TypeVar("_F", bound=Callable[..., Any])
_I8, _I32, _I64, _I128 = map(ir.IntType, (8, 32, 64, 128))
_BUCKET = ir.VectorType(_I32, BUCKET_SLOTS)
_WORD = 2**64


def _lowered(
    emit: Callable[..., Any], returns: Any, *takes: Any, reach: int | None = None
) -> Callable[[_F], _F]:
    """Give a function its compiled form.

    With `reach`, its first two arguments are an array and a position, at which it touches that
    many bytes; `emit` gets a pointer for the two.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = list(zip(values, signature.args, strict=True))
        operands = []
        if reach is not None:
            (array, array_type), position, *given = given
            array = context.make_array(array_type)(context, builder, array)
            at = context.cast(builder, *position, types.int64)
            if context.enable_boundscheck and reach:
                size = builder.mul(array.nitems, array.itemsize)
                cgutils.do_boundscheck(context, builder, at, builder.sub(size, _I64(reach - 1)))
            operands.append(builder.gep(builder.bitcast(array.data, _I8.as_pointer()), [at]))
        operands += [context.cast(builder, *one, to) for one, to in zip(given, takes, strict=True)]
        result = emit(builder, *operands)
        return context.get_dummy_value() if returns is types.none else result

    def register(function: _F) -> _F:
        arity = function.__code__.co_argcount
        typer = {
            1: lambda a: returns,
            2: lambda a, b: returns,
            3: lambda a, b, c: returns,
            4: lambda a, b, c, d: returns,
        }[arity]
        type_callable(function)(lambda _: typer)
        lower_builtin(function, *[types.Any] * arity)(lower)
        return function

    return register


def _load(builder: Any, pointer: Any, element: Any) -> Any:
    return builder.load(builder.bitcast(pointer, element.as_pointer()), align=1)


def _store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _signed(value: int) -> int:
    return (value + _WORD // 2) % _WORD - _WORD // 2


@_lowered(lambda b, at: b.zext(_load(b, at, _I8), _I64), types.int64, reach=1)
def get_byte(array: Bytes, at: int) -> int:
    return int(struct.unpack_from("B", array.data, at)[0])


@_lowered(lambda b, at: b.zext(_load(b, at, _I32), _I64), types.int64, reach=4)
def get_half(array: Bytes, at: int) -> int:
    return int(struct.unpack_from("I", array.data, at)[0])


@_lowered(lambda b, at: _load(b, at, _I64), types.int64, reach=8)
def get_word(array: Bytes, at: int) -> int:
    return int(struct.unpack_from("q", array.data, at)[0])


@_lowered(lambda b, at: _load(b, at, ir.DoubleType()), types.float64, reach=8)
def get_real(array: Bytes, at: int) -> float:
    return float(struct.unpack_from("d", array.data, at)[0])


@_lowered(_store, types.none, types.uint8, reach=1)
def set_byte(array: Bytes, at: int, value: int) -> None:
    struct.pack_into("B", array.data, at, value)


@_lowered(_store, types.none, types.uint32, reach=4)
def set_half(array: Bytes, at: int, value: int) -> None:
    struct.pack_into("I", array.data, at, int(value) % 2**32)


@_lowered(_store, types.none, types.int64, reach=8)
def set_word(array: Bytes, at: int, value: int) -> None:
    struct.pack_into("q", array.data, at, value)


@_lowered(_store, types.none, types.float64, reach=8)
def set_real(array: Bytes, at: int, value: float) -> None:
    struct.pack_into("d", array.data, at, value)


def _emit_prefetch(builder: Any, pointer: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    call = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], signature)
    builder.call(call, [pointer, _I32(0), _I32(3), _I32(1)])


@_lowered(_emit_prefetch, types.none, reach=0)
def prefetch(array: Bytes, at: int) -> None:
    """Ask for memory that will be read soon. It may lie past the array's end."""


def _repeated(builder: Any, value: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.count)(None))


def _equal_lanes(builder: Any, lanes: Any, wanted: Any) -> Any:
    equal = builder.icmp_unsigned("==", lanes, _repeated(builder, wanted, lanes.type))
    return builder.zext(builder.bitcast(equal, ir.IntType(lanes.type.count)), _I64)


def _emit_first_slot(builder: Any, pointer: Any, mask: Any, wanted: Any) -> Any:
    slots = builder.and_(_load(builder, pointer, _BUCKET), _repeated(builder, mask, _BUCKET))
    bits = builder.or_(_equal_lanes(builder, slots, wanted), _I64(1 << BUCKET_SLOTS - 1))
    return builder.cttz(bits, cgutils.true_bit)


@_lowered(_emit_first_slot, types.int64, types.uint32, types.uint32, reach=BUCKET_BYTES)
def first_slot(array: Bytes, at: int, mask: int, wanted: int) -> int:
    """Return the first of a bucket's slots whose masked bits are `wanted`, or else the last."""
    slots = struct.unpack_from(f"{BUCKET_SLOTS}I", array.data, at)
    found = (index for index, slot in enumerate(slots) if slot & int(mask) == int(wanted) % 2**32)
    return next(found, BUCKET_SLOTS - 1)


def _emit_matches(builder: Any, pointer: Any, byte: Any) -> Any:
    return _equal_lanes(builder, _load(builder, pointer, ir.VectorType(_I8, LINE)), byte)


@_lowered(_emit_matches, types.int64, types.uint8, reach=LINE)
def matches(array: Bytes, at: int, byte: int) -> int:
    """Return a bit for each of 64 bytes, set where it is `byte`."""
    return _signed(sum(1 << index for index in range(LINE) if array[at + index] == byte))


@_lowered(lambda b, x: b.cttz(x, cgutils.false_bit), types.int64, types.int64)
def lowest_bit(x: int) -> int:
    """Return the place of the lowest bit that is set, or 64."""
    return (x & -x).bit_length() - 1 if x else 64


@_lowered(lambda b, x: b.ctpop(x), types.int64, types.int64)
def set_bits(x: int) -> int:
    return (x % _WORD).bit_count()


def _emit_choose(builder: Any, *operands: Any) -> Any:
    chosen = builder.select(*operands)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@_lowered(_emit_choose, types.int64, types.boolean, types.int64, types.int64)
def choose(condition: bool, then: int, otherwise: int) -> int:
    """Pick a value without a branch."""
    return int(then if condition else otherwise)


@_lowered(lambda b, x: b.bitcast(x, _I64), types.int64, types.float64)
def bits_of(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


@_lowered(lambda b, x, y: b.add(x, y), types.int64, types.int64, types.int64)
def plus(x: int, y: int) -> int:
    """Add modulo 2^64."""
    return _signed(int(x) + int(y))


@_lowered(lambda b, x, y: b.mul(x, y), types.int64, types.int64, types.int64)
def times(x: int, y: int) -> int:
    """Multiply modulo 2^64."""
    return _signed(int(x) * int(y))


@_lowered(lambda b, *operands: b.fma(*operands), types.float64, *[types.float64] * 3)
def fused(x: float, y: float, z: float) -> float:
    """Return x * y + z, rounded once."""
    return float(Fraction(x) * Fraction(y) + Fraction(z))


def _emit_fold(builder: Any, x: Any, y: Any) -> Any:
    product = builder.mul(builder.zext(x, _I128), builder.zext(y, _I128))
    return builder.trunc(builder.xor(product, builder.lshr(product, _I128(64))), _I64)


@_lowered(_emit_fold, types.int64, types.int64, types.int64)
def fold(x: int, y: int) -> int:
    """Return the two halves of the 128-bit product, exclusive-or'ed."""
    product = (int(x) % _WORD) * (int(y) % _WORD)
    return _signed(product ^ product >> 64)
