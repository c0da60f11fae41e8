"""The forms of rows that `tamis.sieve` takes, read as batches."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of
from tamis.columns.tables import find_column, to_table
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sql.expressions import Rows

_SMALL_CHUNK = 4096
_TIMESTAMPS = {np.dtype(f"M8[{unit}]"): pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")}


class Feed:
    """A table in memory, a PyArrow dataset, batches, or a function that returns batches."""

    def __init__(self, rows: Any, time: str | None) -> None:
        if isinstance(rows, str | PathLike):
            raise InputError(f"to sieve a file, pass pyarrow.dataset.dataset({str(rows)!r})")
        self._time, self._is_dataset = time, hasattr(type(rows), "scanner")
        self.reads_once = isinstance(rows, Iterator | pa.RecordBatchReader)
        in_batches = isinstance(rows, list) and any(isinstance(first, Rows) for first in rows[:1])
        self.streamed = self._is_dataset or self.reads_once or in_batches or callable(rows)
        self._rows: Any = rows if self.streamed else self._held(rows)

    def batches(self, needs: Needs) -> Iterable[Rows]:
        """Read the rows, converting no more columns than are needed."""
        rows = self._rows
        if self._is_dataset:
            columns = _wanted(rows.schema.names, needs)
            rows = rows.to_batches(columns=columns, batch_readahead=2, fragment_readahead=1)
        if self.streamed:
            parts = rows() if callable(rows) else rows
            return (p if isinstance(p, Rows) else self._table(self._held(p), needs) for p in parts)
        table = self._table(rows, needs)
        chunks = table.to_batches()
        return chunks if 0 < len(chunks) * _SMALL_CHUNK <= table.num_rows else [table]

    def _held(self, rows: Any) -> dict[str, Any] | pa.Table:
        """Return named columns as they are, and anything else as a table."""
        if _from_pandas(rows) and self._time and self._time in rows.index.names:
            rows = rows.reset_index(drop=self._time in getattr(rows, "columns", ()))
        if isinstance(rows, Mapping) or (_from_pandas(rows) and rows.ndim == 2):
            columns = dict(rows.items())
            if all(isinstance(name, str) for name in columns) and len(columns) == len(rows.keys()):
                return columns
        return to_table(rows)

    def _table(self, rows: dict[str, Any] | pa.Table, needs: Needs) -> pa.Table:
        if isinstance(rows, pa.Table):
            return rows
        return to_table({n: _view(rows[n], n == self._time) for n in _wanted(list(rows), needs)})


def _from_pandas(value: Any) -> bool:
    return hasattr(value, "reset_index")


def _wanted(names: list[str], needs: Needs) -> list[str]:
    if needs.columns is None:
        return names
    return list(dict.fromkeys(find_column(names, name) for name in needs.named))


def _view(column: Any, is_time: bool) -> Any:
    """Wrap NumPy's floats and times without a search for NaN and NaT, which the sieve knows."""
    plain_series = _from_pandas(column) and isinstance(column.dtype, np.dtype)
    values = column.to_numpy() if plain_series else column
    if type(values) is not np.ndarray or values.ndim != 1:
        return column
    if is_time and values.dtype in _TIMESTAMPS:
        return array_of(values.view(np.int64), kind=_TIMESTAMPS[values.dtype])
    return array_of(values) if values.dtype == np.float64 else column
