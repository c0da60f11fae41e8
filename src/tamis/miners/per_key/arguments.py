"""A caller's rows, and the values that come beside them, in a form that can be parted by key."""

from collections.abc import Sized
from typing import Any

import pyarrow as pa

from tamis.columns.buffers import array_of, whole
from tamis.columns.tables import to_column, to_table
from tamis.core.errors import InputError
from tamis.miners.per_key.keys import Places


def as_batch(rows: Any) -> pa.RecordBatch:
    """Return any table as one batch."""
    if isinstance(rows, pa.RecordBatch):
        return rows
    table = to_table(rows)
    return pa.RecordBatch.from_arrays(list(map(whole, table.columns)), table.column_names)


def for_rows(value: Any, count: int) -> Any:
    """Return a value for each row as a column, and any other argument as it is."""
    if isinstance(value, str) or not isinstance(value, Sized):
        return value
    if len(column := to_column(value)) != count:
        raise InputError(f"there are {count:,} rows but {len(column):,} values beside them")
    return column


def taken(value: Any, places: Places) -> Any:
    """Return the part of such an argument that goes with some rows."""
    return value.take(array_of(places)) if isinstance(value, pa.Array) else value
