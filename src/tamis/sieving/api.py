"""`tamis.sieve`."""

from collections.abc import Mapping
from dataclasses import fields
from datetime import timedelta
from typing import Any

from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import Needs
from tamis.sieving.feed import Feed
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
    plan = plan_of(dict(options, time=time, step=step, window=window, query=query, error=error))
    feeds = {name: Feed(stream_of(rows, name), time) for name in plan.streams}
    summary = plan.summary(spill=any(feed.streamed for feed in feeds.values()))
    summarise(summary, lambda name: feeds[name].batches(plan.needs(name)))
    if any(feed.reads_once for feed in feeds.values()):
        return Sieve(plan, summary)
    return Sieve(plan, summary, lambda name: feeds[name].batches(Needs()))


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
