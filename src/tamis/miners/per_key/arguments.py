"""A caller's rows, and the values that come beside them, in a form that can be parted by key."""

from collections.abc import Mapping, Sized
from typing import Any

import pyarrow as pa

from tamis.columns.buffers import whole
from tamis.columns.tables import SPARSE, to_column, to_table
from tamis.core.errors import InputError


def are_dicts(rows: Any) -> bool:
    """Tell whether rows are a list of dicts, each of which has keys of its own."""
    return isinstance(rows, list | tuple) and bool(rows) and isinstance(rows[0], Mapping)


def as_batch(rows: Any) -> pa.RecordBatch:
    """Return any table as one batch."""
    if isinstance(rows, pa.RecordBatch):
        return rows
    table = to_table(rows)
    columns = list(map(whole, table.columns))
    metadata = SPARSE if are_dicts(rows) else None
    return pa.RecordBatch.from_arrays(columns, table.column_names, metadata=metadata)


def for_rows(value: Any, count: int) -> Any:
    """Return a value for each row as a column, and any other argument as it is."""
    if isinstance(value, str) or not isinstance(value, Sized):
        return value
    if len(column := to_column(value)) != count:
        raise InputError(f"there are {count:,} rows but {len(column):,} values beside them")
    return column
