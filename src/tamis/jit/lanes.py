"""Sixteen float32 values that kernels compute with at once.

LLVM maps them to whatever the processor has (AVX-512, AVX2, NEON), so a kernel's speed does not
hang on the auto-vectoriser. Each operation is written in NumPy, which is what runs with the JIT
off, and is paired with its LLVM form. Lanes also take `+`, `-` and `*`.
As with indexing, only `NUMBA_BOUNDSCHECK=1` checks positions.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 16
Lanes = NDArray[np.float32]

_F = TypeVar("_F", bound=Callable[..., Any])
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS, _SHORTS = ir.VectorType(_INT, LANES), ir.VectorType(ir.IntType(16), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _FLOATS)


_V = _LanesType()
_ARRAY = types.Array


def _lowered(returns: Any, takes: tuple[Any, ...], emit: Callable[..., Any]) -> Callable[[_F], _F]:
    """Give a function its compiled form. `emit` gets scalars cast, and arrays as pointers."""

    def fits(given: Any, taken: Any) -> bool:
        if taken is _ARRAY:
            return isinstance(given, _ARRAY) and (given.dtype, given.layout) == (types.float32, "C")
        return bool(given == _V) if taken is _V else isinstance(given, types.Number)

    def typer(*given: Any) -> Any:
        return returns if len(given) == len(takes) and all(map(fits, given, takes)) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = [
            context.make_array(given)(context, builder, value).data
            if taken is _ARRAY
            else context.cast(builder, value, given, taken)
            for value, given, taken in zip(values, signature.args, takes, strict=True)
        ]
        if context.enable_boundscheck and takes[0] is _ARRAY:
            size = context.make_array(signature.args[0])(context, builder, values[0]).nitems
            starts = builder.sub(size, size.type(LANES - 1))
            cgutils.do_boundscheck(context, builder, operands[1], starts)
        result = emit(builder, *operands)
        return context.get_dummy_value() if returns is types.none else result

    def register(function: _F) -> _F:
        fixed_arity = {
            1: lambda a: typer(a),
            2: lambda a, b: typer(a, b),
            3: lambda a, b, c: typer(a, b, c),
            4: lambda a, b, c, d: typer(a, b, c, d),
        }[len(takes)]
        type_callable(function)(lambda _context: fixed_arity)
        kinds = [taken if taken in (_ARRAY, _V) else types.Number for taken in takes]
        lower_builtin(function, *kinds)(lower)
        return function

    return register


def _address(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, _INTS([0] * LANES))


def _where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _minimum(builder: Any, a: Any, b: Any) -> Any:
    return _where_less(builder, a, b, a, b)


def _fold(builder: Any, lanes: Any, combine: Callable[..., Any]) -> Any:
    for half in (8, 4, 2, 1):
        low, high = (
            builder.shuffle_vector(lanes, lanes, ir.VectorType(_INT, half)(list(picked)))
            for picked in (range(half), range(half, 2 * half))
        )
        lanes = combine(builder, low, high)
    return builder.extract_element(lanes, _INT(0))


def _call(builder: Any, name: str, returns: Any, *operands: Any) -> Any:
    prototype = ir.FunctionType(returns, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), operands)


def _at_most(builder: Any, lanes: Any, limit: Any) -> Any:
    hits = builder.fcmp_ordered("<=", lanes, _splat(builder, limit))
    return builder.zext(builder.bitcast(hits, ir.IntType(LANES)), ir.IntType(64))


def _tagged(builder: Any, lanes: Any, first: Any, mask: Any) -> Any:
    kept = builder.and_(builder.bitcast(lanes, _INTS), _splat(builder, builder.not_(mask)))
    tags = builder.add(_splat(builder, first), _INTS(list(range(LANES))))
    return builder.bitcast(builder.or_(kept, tags), _FLOATS)


for _operator, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _lowered(_V, (_V, _V), getattr(ir.IRBuilder, _name))(_operator)


@_lowered(_V, (_ARRAY, types.intp), lambda b, data, at: b.load(_address(b, data, at), align=4))
def load(array: NDArray[np.float32], at: int) -> Lanes:
    """Read the 16 values from flat position `at` of a C-ordered array."""
    return array.reshape(-1)[np.arange(at, at + LANES)]


@_lowered(
    types.none,
    (_ARRAY, types.intp, _V),
    lambda b, data, at, lanes: b.store(lanes, _address(b, data, at), align=4),
)
def store(array: NDArray[np.float32], at: int, lanes: Lanes) -> None:
    """Write 16 values from flat position `at`."""
    array.reshape(-1)[np.arange(at, at + LANES)] = lanes


def add_square(sums: Lanes, array: NDArray[np.int16], at: int, factor: int, offset: int) -> Lanes:
    """Add the squares of `(short * factor >> 16) - offset`, for 16 shorts from position `at`.

    This is work on integers, which is quick with no FPU too. The sums are the bits of whole numbers
    below 2³¹: they begin as `splat(0)`, and `as_floats` reads them. Each gap must fit an int16.
    """
    shorts = array.reshape(-1)[np.arange(at, at + LANES)].astype(np.int32)
    gaps: NDArray[np.int32] = (shorts * np.int32(factor) >> 16) - np.int32(offset)
    return (sums.view(np.int32) + gaps * gaps).view(np.float32)


def _emit_square(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[1])(context, builder, values[1])
    at = context.cast(builder, values[2], signature.args[2], types.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, at, builder.sub(array.nitems, at.type(LANES - 1)))
    address = builder.bitcast(builder.gep(array.data, [at]), _SHORTS.as_pointer())
    shorts, factor = builder.load(address, align=2), _splat(builder, values[3])
    product = builder.mul(builder.sext(shorts, _INTS), builder.sext(factor, _INTS))
    high = builder.trunc(builder.ashr(product, _INTS([16] * LANES)), _SHORTS)
    gaps = builder.sext(builder.sub(high, _splat(builder, values[4])), _INTS)
    sums = builder.add(builder.bitcast(values[0], _INTS), builder.mul(gaps, gaps))
    return builder.bitcast(sums, _FLOATS)


def _type_square(_context: Any) -> Any:
    def typer(sums: Any, array: Any, at: Any, factor: Any, offset: Any) -> Any:
        are_short = array.dtype == factor == offset == types.int16
        return _V if are_short and array.layout == "C" else None

    return typer


type_callable(add_square)(_type_square)
lower_builtin(add_square, _V, _ARRAY, types.Integer, types.int16, types.int16)(_emit_square)


@_lowered(_V, (_V,), lambda b, sums: b.sitofp(b.bitcast(sums, _INTS), _FLOATS))
def as_floats(sums: Lanes) -> Lanes:
    """Return what `add_square` has added up."""
    return sums.view(np.int32).astype(np.float32)


def picked(values: NDArray[Any], blocks: Lanes) -> Lanes:
    """Read `values[16 * block + lane]` in each lane, from float32 or int16 at any stride."""
    return np.array(values[blocks.astype(np.intp) * LANES + np.arange(LANES)], np.float32)


def _emit_picked(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    data, size, stride = array.data, array.nitems, builder.extract_value(array.strides, 0)
    firsts = builder.mul(builder.fptosi(values[1], _INTS), _INTS([LANES] * LANES))
    places = builder.add(firsts, _INTS(list(range(LANES))))
    found = ir.VectorType(data.type.pointee, LANES)(None)
    for index in map(_INT, range(LANES)):
        at = context.cast(builder, builder.extract_element(places, index), types.uint32, types.intp)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, at, size)
        value = builder.load(cgutils.pointer_add(builder, data, builder.mul(at, stride)), align=1)
        found = builder.insert_element(found, value, index)
    return found if found.type == _FLOATS else builder.sitofp(found, _FLOATS)


def _type_picked(_context: Any) -> Any:
    kinds = (types.float32, types.int16)
    return lambda values, blocks: _V if values.ndim == 1 and values.dtype in kinds else None


type_callable(picked)(_type_picked)
lower_builtin(picked, _ARRAY, _V)(_emit_picked)


@_lowered(
    _V, (_V, types.int32, types.float32), lambda b, lanes, at, x: b.insert_element(lanes, x, at)
)
def with_lane(lanes: Lanes, index: int, value: float | np.float32) -> Lanes:
    """Return the lanes with one value replaced."""
    return np.where(np.arange(LANES) == index, np.float32(value), lanes)


@_lowered(_V, (types.float32,), _splat)
def splat(value: float | np.float32) -> Lanes:
    """Repeat one number in every lane."""
    return np.full(LANES, value, np.float32)


@_lowered(_V, (_V, _V, _V), lambda builder, a, b, c: builder.fadd(builder.fmul(a, b), c))
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return `a * b + c`, rounded twice, so that a device with no FPU learns the same model."""
    return a * b + c


@_lowered(_V, (_V, _V, _V), lambda b, *abc: _call(b, "llvm.fmuladd.v16f32", _FLOATS, *abc))
def fused_multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return `a * b + c`, in one instruction where there is one. Its last bit varies by machine."""
    return a * b + c


@_lowered(_V, (_V, _V), ir.IRBuilder.fdiv)
def divide(a: Lanes, b: Lanes) -> Lanes:
    """Return `a / b`."""
    return a / b


@_lowered(_V, (_V,), lambda b, lanes: _call(b, "llvm.sqrt.v16f32", _FLOATS, lanes))
def square_root(lanes: Lanes) -> Lanes:
    """Return the square roots."""
    return np.sqrt(lanes)


@_lowered(_V, (_V, _V, _V, _V), _where_less)
def where_less(a: Lanes, b: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Pick from `then` where `a < b`, else from `otherwise`."""
    return np.where(a < b, then, otherwise)


@_lowered(_V, (_V, _V), _minimum)
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Pick the lesser in each lane, and `b` where either is NaN."""
    return np.where(a < b, a, b)


@_lowered(types.float32, (_V,), lambda b, lanes: _fold(b, lanes, _minimum))
def lowest(lanes: Lanes) -> np.float32:
    """Return the least value. If some are NaN, it is any one of the 16."""
    return np.float32(lanes[np.argmin(lanes)])


@_lowered(types.float32, (_V,), lambda b, lanes: _fold(b, lanes, ir.IRBuilder.fadd))
def total(lanes: Lanes) -> np.float32:
    """Return the sum."""
    return np.float32(lanes.sum())


@_lowered(types.float32, (_V, types.int32), ir.IRBuilder.extract_element)
def lane(lanes: Lanes, index: int) -> np.float32:
    """Return one lane's value."""
    return np.float32(lanes[index])


@_lowered(types.int64, (_V, types.float32), _at_most)
def at_most(lanes: Lanes, limit: float | np.float32) -> int:
    """Return a number whose bit i is set where lane i is at most `limit`."""
    return sum(1 << int(index) for index in np.flatnonzero(lanes <= np.float32(limit)))


@_lowered(types.int64, (types.int64,), lambda b, bits: b.cttz(bits, ir.IntType(1)(0)))
def first_bit(bits: int) -> int:
    """Return the position of the lowest set bit, or 64 if there is none."""
    return int(bits & -bits).bit_length() - 1 if bits else 64


@_lowered(_V, (_V, types.int32, types.int32), _tagged)
def tagged(lanes: Lanes, first: int, mask: int) -> Lanes:
    """Overwrite the low bits `mask` with first, first + 1, …, so `lowest` also finds a place."""
    tags = np.arange(first, first + LANES, dtype=np.int32)
    return ((lanes.view(np.int32) & np.int32(~mask)) | tags).view(np.float32)


@_lowered(
    types.int64,
    (types.float32, types.int32),
    lambda b, value, mask: b.zext(b.and_(b.bitcast(value, _INT), mask), ir.IntType(64)),
)
def tag_of(value: np.float32, mask: int) -> int:
    """Read back the tag that `tagged` wrote."""
    return int(value.view(np.int32)) & mask
