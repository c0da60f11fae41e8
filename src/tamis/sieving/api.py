"""`tamis.sieve`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from datetime import timedelta
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.tables import find_column, to_table
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.sieving.by_key import KeyedSummary, SieveByKey, summary_for
from tamis.sieving.outcome import Sieve
from tamis.sieving.plan import Plan
from tamis.sieving.search import Replay, summarise
from tamis.sieving.summary import Summary
from tamis.sql.expressions import Rows

_SMALL_CHUNK = 4096
_TIMESTAMPS = {np.dtype(f"M8[{unit}]"): pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")}


def sieve(
    rows: Any,
    time: str | None = None,
    step: str | float | timedelta | None = None,
    window: int | str = 60,
    query: str | None = None,
    error: float | None = None,
    **options: Any,
) -> Any:
    """Find the coarsest sieve that keeps a query's mean error over sliding windows within `error`.

    This is the kSiEved Window Training Set technique (Surdu, "A technique for constructing training
    sets in data stream mining"). A window of `window` steps slides by one, and a sieve k keeps
    every k-th step of it.

    `rows` is a table, a data frame or an array. To stream, it is a PyArrow dataset, an iterator of
    batches, or a function that returns one. For a join it is a dict of those, by stream name.
    `options` are the other fields of `tamis.sieving.plan.Plan`. It returns a `Sieve`, or with `by`
    a `SieveByKey`.

    >>> import numpy as np
    >>> wave = {"value": 10 + np.sin(np.arange(2000) / 9)}
    >>> found = sieve(wave, window=60, query="avg(value)", error=0.005)
    >>> found.k, found.holes
    (20, 3)
    >>> X, y = found.training_set(horizon=3)
    >>> X.shape, y.shape
    ((1938, 3), (1938,))
    """
    plan = plan_of(dict(options, time=time, step=step, window=window, query=query, error=error))
    inputs = {name: _Input(stream_of(rows, name), time) for name in plan.streams}
    summary = summary_for(plan, spill=any(given.streamed for given in inputs.values()))
    summarise(summary, lambda name: inputs[name].batches(plan.needs(name)))
    if any(given.reads_once for given in inputs.values()):
        return outcome_of(plan, summary, None)
    return outcome_of(plan, summary, lambda name: inputs[name].batches(Needs()))


def outcome_of(
    plan: Plan, summary: Summary | KeyedSummary, replay: Replay | None
) -> Sieve | SieveByKey:
    """Search a full summary."""
    if isinstance(summary, KeyedSummary):
        return SieveByKey(plan, summary)
    return Sieve(plan, summary, replay)


def plan_of(options: Mapping[str, Any]) -> Plan:
    """Build a plan, refusing an unknown option with a suggestion."""
    known = [option.name for option in fields(Plan)]
    for name in options.keys() - known:
        raise unknown_name("option", name, known)
    return Plan(**options)


def stream_of(rows: Any, name: str) -> Any:
    """Return the rows of one stream of a join, or all of them if it has no name."""
    if not name:
        return rows
    if not isinstance(rows, Mapping):
        raise InputError("a join takes a dict of tables, by the names that the query uses")
    named = {str(key).casefold(): table for key, table in rows.items()}
    if name.casefold() not in named:
        raise unknown_name("stream", name, map(str, rows))
    return named[name.casefold()]


class _Input:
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
        return pa.array(values.view(np.int64), _TIMESTAMPS[values.dtype])
    return pa.array(values) if values.dtype == np.float64 else column
