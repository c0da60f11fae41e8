"""`tamis.sieve`, and the forms of rows that it takes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from datetime import timedelta
from os import PathLike
from typing import Any

import pyarrow as pa

from tamis.batch.tables import to_table
from tamis.errors import InputError, unknown_name
from tamis.sieving.expressions import Rows
from tamis.sieving.outcome import Sieve
from tamis.sieving.plan import Plan
from tamis.sieving.search import summarise


def sieve(
    rows: Any,
    time: str | None = None,
    step: str | float | timedelta | None = None,
    window: int | str = 60,
    query: str | None = None,
    error: float | None = None,
    **options: Any,
) -> Sieve:
    """Find the coarsest sieve that keeps a query's mean error over sliding windows within `error`.

    This is the kSiEved Window Training Set technique (Surdu, "A technique for constructing training
    sets in data stream mining"). A window of `window` steps slides by one, and a sieve k keeps
    every k-th step of it.

    `rows` is a table, a data frame or an array. To stream, it is a PyArrow dataset, an iterator of
    batches, or a function that returns one. For a join it is a dict of those, by stream name.
    `options` are the other fields of `tamis.sieving.plan.Plan`.

    >>> import numpy as np
    >>> wave = {"value": 10 + np.sin(np.arange(2000) / 9)}
    >>> found = sieve(wave, window=60, query="avg(value)", error=0.005)
    >>> found.k, found.holes
    (20, 3)
    >>> X, y = found.training_set(horizon=3)
    >>> X.shape, y.shape
    ((1938, 3), (1938,))
    """
    known = [option.name for option in fields(Plan)]
    for name in options.keys() - known:
        raise unknown_name("option", name, known)
    plan = Plan(time=time, step=step, window=window, query=query, error=error, **options)
    sources = {name: _source(rows, name, plan.time) for name in plan.streams}

    def replay(stream: str) -> Iterable[Rows]:
        return _batches(sources[stream])

    in_memory = all(isinstance(source, pa.Table) for source in sources.values())
    once = any(_reads_once(source) for source in sources.values())
    return Sieve(
        plan, summarise(plan.summary(spill=not in_memory), replay), None if once else replay
    )


def _source(rows: Any, stream: str, time: str | None) -> Any:
    if stream:
        if not isinstance(rows, Mapping):
            raise InputError("a join takes a dict of tables, by the names that the query uses")
        named = {str(name).casefold(): table for name, table in rows.items()}
        if stream.casefold() not in named:
            raise unknown_name("stream", stream, map(str, rows))
        rows = named[stream.casefold()]
    if isinstance(rows, str | PathLike):
        raise InputError(f"to sieve a file, pass pyarrow.dataset.dataset({str(rows)!r})")
    if _is_dataset(rows) or callable(rows) or _reads_once(rows):
        return rows
    if isinstance(rows, list) and rows and isinstance(rows[0], pa.RecordBatch | pa.Table):
        return lambda: rows
    return _table(rows, time)


def _table(rows: Any, time: str | None) -> pa.Table:
    if time is not None and time in getattr(getattr(rows, "index", None), "names", ()):
        rows = rows.reset_index(drop=time in getattr(rows, "columns", ()))
    return to_table(rows)


def _is_dataset(rows: Any) -> bool:
    return hasattr(type(rows), "scanner")


def _reads_once(rows: Any) -> bool:
    return isinstance(rows, Iterator | pa.RecordBatchReader)


def _batches(source: Any) -> Iterable[Rows]:
    if isinstance(source, pa.Table):
        # Tiny chunks are better joined than each summed up alone.
        chunks = source.to_batches()
        return chunks if len(chunks) * 4096 <= source.num_rows else [source]
    if _is_dataset(source):
        source = source.to_batches(batch_readahead=2, fragment_readahead=1)
    batches = source() if callable(source) else source
    return (rows if isinstance(rows, pa.RecordBatch) else to_table(rows) for rows in batches)
