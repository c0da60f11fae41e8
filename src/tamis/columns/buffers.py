"""Arrow to NumPy and back, by their buffers.

PyArrow's own conversions import pandas wherever it is installed, which takes 0.3 s.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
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
    if len(array) == 0:
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]
    return np.where(present(array), values, missing) if array.null_count else values


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, so that a kernel is compiled once for NumPy's arrays and Arrow's."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


def present(array: pa.Array) -> NDArray[np.bool_]:
    """Return where an array is not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array, 0)


def truths(array: pa.Array) -> NDArray[np.bool_]:
    """Return where a boolean array is true; a null is not."""
    return _bits(array, 1) & present(array) if len(array) else np.empty(0, np.bool_)


def _bits(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[array.offset // 8 :]
    start = array.offset % 8
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(np.bool_)


def array_of(
    values: NDArray[Any], valid: NDArray[np.bool_] | None = None, kind: pa.DataType | None = None
) -> pa.Array:
    """Wrap numbers or booleans, null where not `valid`."""
    data = _packed(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None or valid.all() else _packed(valid)
    kind = pa.from_numpy_dtype(values.dtype) if kind is None else kind
    return pa.Array.from_buffers(kind, len(values), [validity, data])


def _packed(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def text_array(texts: Iterable[str | None]) -> pa.Array:
    """Build a string array."""
    cells = list(texts)
    encoded = [cell.encode(errors="replace") if cell else b"" for cell in cells]
    offsets = np.zeros(len(cells) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(cells)), out=offsets[1:])
    validity = _packed(np.array([cell is not None for cell in cells])) if None in cells else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def text_scalar(text: str | None) -> pa.Scalar:
    """Build a string scalar, for Arrow's compute functions."""
    return text_array([text])[0]


def only(array: pa.Array, keep: NDArray[np.bool_]) -> pa.Array:
    """Return an array with nulls wherever not `keep`."""
    if keep.all():
        return array
    if array.offset or not is_text(array.type):
        return array.take(array_of(np.arange(len(array)), keep))
    buffers = [_packed(keep & present(array)), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers)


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
    validity = _packed(present(texts)) if texts.null_count else None
    buffers = [validity, pa.py_buffer(edges), pa.py_buffer(data.translate(table))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)
