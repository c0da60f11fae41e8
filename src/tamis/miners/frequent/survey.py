"""The items of several tables, taken together: for an answer, a merge or a new budget."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of
from tamis.miners.frequent.counters import Counters, Entries, Geometry, record_sizes
from tamis.miners.frequent.counting import one_run
from tamis.miners.frequent.keys import Indices, Keys, keys_of
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.table import RECORD
from tamis.miners.frequent.transfer import Reals

Part = tuple[Counters, Reals]
"""Tables, and what each one's counts are multiplied by for count, lower and upper."""


class Survey(NamedTuple):
    keys: pa.Array
    figures: Reals
    """Count, lower and upper, one column a key."""

    def take(self, indices: Indices) -> "Survey":
        return Survey(self.keys.take(array_of(indices)), self.figures[:, indices])


def survey(parts: Sequence[Part]) -> Survey:
    """Return every item that has a counter in any of the tables."""
    tables = [
        (counters.entries(index), shares[:, index])
        for counters, shares in parts
        for index in np.flatnonzero(shares[2] * counters.heads["entries"]).tolist()
    ]
    keys = pa.concat_arrays([keys_of([]).binary(), *(held.keys.binary() for held, _ in tables)])
    if not parts[0][0].tolerance or not tables:
        keys = keys.unique() if len(tables) > 1 else keys
        measured = [counters.measure(Keys.of_binary(keys), shares) for counters, shares in parts]
        return Survey(keys, np.sum(measured, axis=0))
    figures = np.hstack([shares[:, None] * held.counts for held, shares in tables])
    if sum(np.count_nonzero(shares[2]) for _, shares in parts) == 1:
        held, shares = tables[0]
        figures[2] += shares[2] * held.errors
        return Survey(keys, figures)
    bars = sum(float(shares[2] @ counters.heads["bar"]) for counters, shares in parts)
    return _group_near(parts[0][0], keys, figures, bars)


def rebuild(target: Counters, index: int, parts: Sequence[Part]) -> None:
    """Fill an empty table with the best of other tables. The rest go into its filter."""
    found = survey(parts)
    sizes = Keys.of_binary(found.keys).lengths()
    too_long = sizes > target.geometry.longest
    ranked = np.lexsort((-found.figures[1], -found.figures[2], too_long))
    fitting = np.cumsum(record_sizes(sizes[ranked])) <= target.geometry.room
    kept = int(np.count_nonzero(fitting & ~too_long[ranked]))
    keys, (_, lower, upper) = found.take(ranked)
    bounds, unit = np.zeros(max(target.geometry.cells, 1)), 0.0
    for counters, shares in parts:
        for source in np.flatnonzero(shares[2]).tolist():
            share = shares[2, source]
            bounds += share * _resampled(counters.cell_bounds(source), len(bounds))
            unit = max(unit, share * counters.heads[source]["unit"])
    bar = max(bounds.max(), upper[kept:].max(initial=0))
    target.set_filter(index, bounds, bar, max(unit, 1e-300) if unit else 1.0)
    target.fill(index, Entries(Keys.of_binary(keys), lower.copy(), upper - lower), kept)


def _resampled(bounds: Reals, cells: int) -> Reals:
    """Give each new cell the highest bound among the old cells whose hashes it shares."""
    if cells == len(bounds):
        return bounds
    edges = np.arange(cells + 1) * len(bounds)
    highest: Reals = np.maximum.reduceat(bounds, edges[:-1] // cells)
    return np.maximum(highest, bounds[(edges[1:] - 1) // cells])


def _group_near(like: Counters, keys: pa.Array, figures: Reals, bars: float) -> Survey:
    """Join means that lie within the tolerance, by counting them in a table that has room."""
    size = int(record_sizes(np.array(like.width)))
    geometry = Geometry.within(2 * size * (len(keys) + 8), filtered=False)
    settings = Settings(tolerance=like.tolerance, interval=2**50)
    scratch = Counters(settings, 0, 1, geometry, like.width)
    runs = one_run(len(keys))
    records = scratch.count(Keys.of_binary(keys).batch(np.maximum(figures[2], 1e-300)), runs)
    groups = (np.asarray(records) - RECORD) // size
    sums = np.array([np.bincount(groups, row) for row in figures], np.float64)
    sums[2] += bars
    return Survey(scratch.entries(0).keys.binary(), sums)
