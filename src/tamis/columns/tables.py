"""NumPy arrays, lists and data frames, brought to one form."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import native
from tamis.core.errors import InputError, unknown_name

SPARSE = {b"tamis.sparse": b"true"}
"""A schema's metadata where, as with dict rows, later batches may bring further columns."""

_ARROW_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError)


def position_names(count: int) -> list[str]:
    """Name columns that came without names."""
    return list(_position_names(count))


@lru_cache(8)
def _position_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def to_table(rows: Any) -> pa.Table:
    """Return a table for a matrix, a list of lists or dicts, a dict of columns, or a data frame.

    A flat sequence is one column.
    """
    try:
        table = _to_table(rows)
    except InputError:
        raise
    except _ARROW_REFUSALS as error:
        raise InputError(f"these rows cannot be read as a table: {error}") from error
    distinct_names(table.schema)
    return table


def in_parts(rows: Any, *beside: object) -> Iterable[Any]:
    """Return the tables of an iterator, to be taken one by one. Any other rows are a list of one.

    `beside` is what else the call was given. If any of it has a value for each row, rather than
    naming a column, the tables are joined.

    >>> [len(part) for part in in_parts(iter([pa.table({"a": [1, 2]})] * 2))], in_parts(iter("ab"))
    ([2, 2], [['a', 'b']])
    """
    if not hasattr(rows, "__next__") or hasattr(rows, "__arrow_c_stream__"):
        return [rows]
    first = list(islice(rows, 1))
    if not (first and hasattr(first[0], "columns")):
        return [[*first, *rows]]
    if all(value is None or isinstance(value, str) for value in beside):
        return chain(first, rows)
    return [to_table(chain(first, rows))]


def distinct_names(schema: pa.Schema) -> list[str]:
    """Return a table's names, and refuse one that is there twice."""
    names: list[str] = schema.names
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two columns are named {repeated!r}")
    return names


def to_column(values: Any) -> pa.Array:
    """Return one Arrow array for a flat sequence. Values of mixed types become text."""
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"expected a sequence of values, not {type(values).__name__}")
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"expected a flat sequence of values, not shape {values.shape}")
    if not isinstance(values, Collection) and not hasattr(values, "__arrow_c_stream__"):
        values = list(values)
    if isinstance(values, np.ndarray) or is_pandas(values, "Series"):
        values = native(values)
    try:
        if hasattr(values, "__arrow_c_stream__") and not is_pandas(values, "Series"):
            column = pa.chunked_array(values)
        else:
            column = pa.array(values, from_pandas=True)
    except _ARROW_REFUSALS:
        column = pa.array([None if is_missing(value) else str(value) for value in values])
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    # Most of Arrow's compute functions do not take the view types that Polars hands over.
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(column.type) else column


def is_missing(value: object) -> bool:
    """Tell whether a Python value is None, NaN, NaT or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or (value != value) in (True,)


def find_column(names: Sequence[str], wanted: str) -> str:
    """Return the name that `wanted` means, whatever its letter case and spaces."""
    if wanted in names:
        return wanted
    matches = [name for name in names if fold_name(name) == fold_name(wanted)]
    if len(matches) > 1:
        raise InputError(f"column {wanted!r} could be {matches[0]!r} or {matches[1]!r}")
    if not matches:
        raise unknown_name("column", wanted, names)
    return matches[0]


def fold_name(name: str) -> str:
    """Reduce a column's name to what tells it from others."""
    return "".join(name.casefold().replace("_", " ").split())


def unique_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, with a suffix if it is taken."""
    suffix = 0
    unique = name
    while unique in taken:
        suffix += 1
        unique = f"{name}_{suffix}"
    return unique


def beside(rows: pa.RecordBatch, answers: pa.RecordBatch) -> pa.RecordBatch:
    """Return rows with their answers as further columns. A row's column gives way in a clash."""
    taken = {*rows.schema.names, *answers.schema.names}
    names = [
        unique_name(name, taken) if name in answers.schema.names else name
        for name in rows.schema.names
    ]
    return pa.RecordBatch.from_arrays(rows.columns + answers.columns, names + answers.schema.names)


def is_pandas(value: object, kind: str) -> bool:
    """Tell whether a value is of one of pandas' classes, without importing it."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def _to_table(rows: Any) -> pa.Table:
    if isinstance(rows, pa.Table):
        return rows
    if isinstance(rows, pa.RecordBatch):
        return pa.Table.from_batches([rows])
    if is_pandas(rows, "DataFrame"):
        numbered = list(rows.columns) == list(range(rows.shape[1]))
        names = position_names(rows.shape[1]) if numbered else rows.columns
        return _from_columns(names, [column for _, column in rows.items()])
    if isinstance(rows, Mapping):
        return _from_columns(rows.keys(), rows.values())
    if isinstance(rows, pa.Array | pa.ChunkedArray) or type(rows).__name__ == "Series":
        return _from_columns([getattr(rows, "name", None) or "x0"], [rows])
    if hasattr(rows, "__arrow_c_stream__"):
        return pa.table(rows)
    if hasattr(rows, "__array__"):
        return _from_array(np.asanyarray(rows))
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InputError(
            f"rows come as an array, a list or a data frame, not as {type(rows).__name__}"
        )
    rows = list(rows)
    if rows and hasattr(rows[0], "columns"):
        return pa.concat_tables(map(_to_table, rows), promote_options="permissive")
    return _from_rows(rows)


def _from_array(array: Any) -> pa.Table:
    if array.dtype.names:
        return _from_columns(array.dtype.names, [array[name] for name in array.dtype.names])
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise InputError(f"rows must be a real matrix, not {array.dtype} of shape {array.shape}")
    columns = [array] if array.ndim == 1 else list(array.T)
    return _from_columns(position_names(len(columns)), columns)


def _from_rows(rows: list[Any]) -> pa.Table:
    if not rows:
        return pa.table({})
    if all(isinstance(row, Mapping) for row in rows):
        keys = dict.fromkeys(key for row in rows for key in row)
        return _from_columns(keys, [[row.get(key) for row in rows] for key in keys])
    if not any(isinstance(row, list | tuple | np.ndarray | Mapping) for row in rows):
        return _from_columns(["x0"], [rows])
    for index, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) != len(rows[0]):
            raise InputError(f"row {index} does not have the form and length of the first row")
    names = getattr(rows[0], "_fields", None) or position_names(len(rows[0]))
    return _from_columns(names, zip(*rows, strict=True))


def _from_columns(names: Iterable[Any], columns: Iterable[Any]) -> pa.Table:
    return pa.table([to_column(column) for column in columns], names=[str(name) for name in names])
