"""A model's arrays as views of one buffer, so that a kernel takes one argument for them all.

The buffer starts with a directory that gives each array's offset and lengths. It holds no
address, so a copy of its bytes is a whole copy of the arrays.

>>> buffer, arrays = allocate({"sums": (np.dtype("<f8"), (2, 3)), "seen": (np.dtype("<i8"), (1,))})
>>> arrays["sums"][1, 2] = 7
>>> view(buffer, 0, np.float64, 2).tolist()
[[0.0, 0.0, 0.0], [0.0, 0.0, 7.0]]
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from tamis.core.snapshot import Shapes

Buffer = NDArray[np.uint8]
_CACHE_LINE = 64
_ENTRY = 4  # numbers in the directory for each array: its offset, and up to three lengths

FIXED_BUFFER = "tamis_state"
fixed_directory: list[int] = []
"""Filled by a process that compiles for a device, where there is one buffer, `FIXED_BUFFER`.

Every address and length is then a constant.
"""


def allocate(shapes: Shapes) -> tuple[Buffer, dict[str, NDArray[Any]]]:
    """Return a buffer and its zeroed arrays. Those of float32 start on a cache line."""
    directory, offsets, size = _layout(tuple(shapes.values()))
    block = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -address_of(block) % _CACHE_LINE
    buffer = block[start : start + size]
    buffer[: len(directory)] = directory
    return buffer, {
        name: np.ndarray(shape, dtype, block, start + offset)
        for (name, (dtype, shape)), offset in zip(shapes.items(), offsets, strict=True)
    }


def directory_entry(offset: int, shape: tuple[int, ...]) -> list[int]:
    """Return what the directory holds for an array."""
    return [offset, *shape, 0, 0, 0][:_ENTRY]


def buffer_bytes(shapes: Shapes) -> int:
    """Return the bytes that `allocate` takes."""
    return _layout(tuple(shapes.values()))[2] + _CACHE_LINE


def address_of(buffer: Buffer) -> int:
    """Return where a buffer starts in memory."""
    return int(buffer.__array_interface__["data"][0])


def view(buffer: Buffer, place: int, dtype: Any, ndim: int) -> NDArray[Any]:
    """Return the array at this place among the shapes. In a kernel, `ndim` must be a constant."""
    offset, *lengths = np.ndarray(_ENTRY, np.uint32, buffer, 4 * _ENTRY * place).tolist()
    return np.ndarray(lengths[:ndim], dtype, buffer, offset)


def views(buffer: Buffer, forms: Sequence[tuple[np.dtype[Any], int]]) -> list[NDArray[Any]]:
    """Like `view` outside a kernel, for the first arrays. Each has its `dtype` and `ndim`."""
    directory = np.ndarray((len(forms), _ENTRY), np.uint32, buffer).tolist()
    return [
        np.ndarray(entry[1 : 1 + ndim], dtype, buffer, entry[0])
        for entry, (dtype, ndim) in zip(directory, forms, strict=True)
    ]


def accessor(place: int, dtype: np.dtype[Any], ndim: int) -> Callable[[Buffer], Any]:
    """Return a function of a buffer that gives one of its arrays, in kernels too.

    With an `ndim` of 0, it gives the array's first record. A kernel that calls it is compiled
    for size: work on one row has short loops, which only lose by being unrolled.
    """

    def read(buffer: Buffer) -> Any:
        array = view(buffer, place, dtype, max(ndim, 1))
        return array if ndim else array[0]

    kind = types.Array(from_dtype(dtype), max(ndim, 1), "C")
    type_callable(read)(lambda _context: lambda buffer: kind if ndim else kind.dtype)

    @lower_builtin(read, types.Array)  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("optsize")
        at = context.get_constant(types.intp, place)
        array = _lower_view(context, builder, kind(signature.args[0], types.intp), [values[0], at])
        return array if ndim else context.make_array(kind)(context, builder, array).data

    return read


@lru_cache(64)
def _layout(
    shapes: tuple[tuple[np.dtype[Any], tuple[int, ...]], ...],
) -> tuple[Buffer, list[int], int]:
    directory = np.zeros((len(shapes), _ENTRY), np.uint32)
    at = directory.nbytes
    # Arrays of float32 go last and side by side, so that few bytes are lost between them.
    for place in sorted(range(len(shapes)), key=lambda place: shapes[place][0] == np.float32):
        dtype, shape = shapes[place]
        at += -at % (_CACHE_LINE if dtype == np.float32 else 8)
        directory[place] = directory_entry(at, shape)
        at += dtype.itemsize * math.prod(shape)
    return directory.view(np.uint8).ravel(), directory[:, 0].tolist(), at


@type_callable(view)  # type: ignore[untyped-decorator]
def _type_of_view(_context: Any) -> Any:
    def typer(buffer: Any, place: Any, dtype: Any, ndim: Any) -> Any:
        known = isinstance(ndim, types.IntegerLiteral)
        return types.Array(dtype.dtype, ndim.literal_value, "C") if known else None

    return typer


@lower_builtin(view, types.Array, types.Integer, types.Any, types.Integer)  # type: ignore[untyped-decorator]
def _lower_view(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, size = signature.return_type, context.get_value_type(types.intp)
    place = context.cast(builder, values[1], signature.args[1], types.intp)
    if fixed_directory:
        data, directory = _fixed(builder.module)
    else:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        directory = builder.bitcast(data, ir.IntType(32).as_pointer())
    entry = builder.gep(directory, [builder.mul(place, size(_ENTRY))])
    offset, *lengths = (
        builder.zext(builder.load(builder.gep(entry, [size(at)])), size)
        for at in range(1 + kind.ndim)
    )
    strides = [size(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
    for length in lengths[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    start = builder.bitcast(builder.gep(data, [offset]), array.data.type)
    context.populate_array(
        array, data=start, shape=lengths, strides=strides, itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def _fixed(module: ir.Module) -> tuple[ir.Value, ir.Value]:
    numbers = ir.ArrayType(ir.IntType(32), len(fixed_directory))
    if FIXED_BUFFER not in module.globals:
        ir.GlobalVariable(module, ir.IntType(8), FIXED_BUFFER)
        directory = ir.GlobalVariable(module, numbers, "directory")
        directory.linkage, directory.global_constant = "internal", True
        directory.initializer = numbers(fixed_directory)
    directory = module.globals["directory"].bitcast(numbers.element.as_pointer())
    return module.globals[FIXED_BUFFER], directory
