"""Arrow arrays as kernels and NumPy need them: in one piece, and with no nulls."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, with dictionary codes replaced by their values."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks == 0:
            return whole(pa.nulls(0, column.type))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return whole(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def is_text(kind: pa.DataType) -> bool:
    """Tell whether a type is any of Arrow's strings."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def values_of(array: pa.Array, dtype: DTypeLike, missing: Any) -> NDArray[Any]:
    """Return fixed-width values, with `missing` for nulls. Without nulls, it is a view."""
    array = array.view(pa.from_numpy_dtype(dtype))
    values: NDArray[Any] = (array.fill_null(missing) if array.null_count else array).to_numpy()
    return values


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, so that a kernel is compiled once for NumPy's arrays and Arrow's."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Return where an array is not null."""
    return truths(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def truths(array: pa.Array) -> NDArray[np.bool_]:
    """Return where a boolean array is true; a null is not."""
    filled = array.fill_null(False) if array.null_count else array
    # Arrow casts bits to bytes twice as fast as it converts them to NumPy's booleans.
    flags: NDArray[np.bool_] = filled.cast(pa.uint8()).to_numpy().astype(np.bool_)
    return flags


def native(values: Any) -> Any:
    """Return an array or a series in this machine's byte order, the only one that Arrow takes."""
    swapped = isinstance(values.dtype, np.dtype) and not values.dtype.isnative
    return values.astype(values.dtype.newbyteorder("=")) if swapped else values


def array_of(
    values: NDArray[Any], valid: NDArray[np.bool_] | None = None, kind: pa.DataType | None = None
) -> pa.Array:
    """Wrap numbers or booleans, null where not `valid`."""
    return pa.array(native(values), kind, mask=None if valid is None or valid.all() else ~valid)


def text_array(texts: Iterable[str | None]) -> pa.Array:
    """Build a string array. A lone surrogate, which Arrow refuses, becomes a question mark."""
    cells = list(texts)
    try:
        return pa.array(cells, pa.string())
    except UnicodeError:
        return pa.array([cell and cell.encode(errors="replace") for cell in cells], pa.string())


def only(array: pa.Array, keep: NDArray[np.bool_]) -> pa.Array:
    """Return an array with nulls wherever not `keep`."""
    return array if keep.all() else pc.if_else(keep, array, None)


def without_empty(array: pa.Array) -> pa.Array:
    """Return an array with nulls in place of empty text."""
    if not is_text(array.type) or pc.min(lengths := pc.binary_length(array)).as_py() != 0:
        return array
    return pc.if_else(pc.equal(lengths, 0), None, array)


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.int64], bytes]:
    """Return where each cell starts, with the end of the last, and the cells' bytes."""
    if len(texts) == 0:
        return np.zeros(1, np.int64), b""
    _, offsets, data = texts.buffers()
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    edges = np.frombuffer(offsets, width, texts.offset + len(texts) + 1)[texts.offset :]
    return edges.astype(np.int64) - edges[0], data[int(edges[0]) : int(edges[-1])].to_pybytes()


def translated(texts: pa.Array, table: bytes) -> pa.Array:
    """Replace ASCII characters one for one, as `bytes.translate` does."""
    edges, data = text_bytes(texts)
    validity = pa.array(present(texts)).buffers()[1] if texts.null_count else None
    buffers = [validity, pa.py_buffer(edges), pa.py_buffer(data.translate(table))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
