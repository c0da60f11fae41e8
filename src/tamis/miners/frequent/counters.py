"""A model's tables and their controller, sized from the budget."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core import budget as layout
from tamis.core import granularity
from tamis.core.errors import BudgetError
from tamis.jit.bytewise import LINE
from tamis.miners.frequent.batches import SCRATCH, Batch
from tamis.miners.frequent.encoding import Indices, Keys, keys_of
from tamis.miners.frequent.hashing import SECRET, SHORT
from tamis.miners.frequent.lwf import count, one_run
from tamis.miners.frequent.reset import end_interval
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.table import (
    FULL_CELL,
    HEAD,
    RECORD,
    SECOND,
    Reals,
    export,
    measure,
    store,
)
from tamis.miners.frequent.tolerance import MOST_MEANS, count_near, order

_MOST_TABLE = 2**27
_ROWS_A_COUNTER = 64
_LEAST_INTERVAL = 8192
_NO_KEY = 0x7F


class Geometry(NamedTuple):
    """The bytes of one table."""

    records: int
    slots: int
    cells: int

    @classmethod
    def within(cls, size: int, filtered: bool) -> "Geometry":
        """Give the filter a quarter, and the index two slots for each record that can fit."""
        lines = min(size, _MOST_TABLE) // LINE
        cells = lines // 4 if filtered else 0
        index = (lines - cells + 3) // 5
        return cls(*(LINE * part for part in (lines - cells - index, index, cells)))

    @property
    def room(self) -> int:
        return self.records - RECORD

    @property
    def longest(self) -> int:
        """The longest key taken: one that fills half of the room."""
        return max((self.room // 2 - RECORD) // 8 * 8, SHORT)


class Entries(NamedTuple):
    keys: Keys
    counts: Reals
    errors: Reals


def record_sizes(lengths: Indices) -> Indices:
    return RECORD + (lengths + 7 & -8) * (lengths > SHORT)


def most_near_bytes(tables: int, width: int) -> int:
    """Return the size past which a table of means does not help."""
    return int(MOST_MEANS // tables * record_sizes(np.array(width)) * 5 // 4)


@lru_cache(maxsize=32)
def counters_overhead(memory: int, tables: int) -> int:
    """Return the bytes taken beside the tables themselves."""
    return layout.layout_bytes(granularity.control_shapes(memory)) + tables * HEAD.itemsize + LINE


@lru_cache(maxsize=32)
def _head(geometry: Geometry, published: bool) -> NDArray[Any]:
    """Return the head of an empty table."""
    head = np.zeros(1, HEAD)
    head["unit"], head["typical"], head["secret"], head["used"] = 1, 1, SECRET, RECORD
    head["index_at"], head["buckets"] = geometry.records, geometry.slots // LINE
    # With no filter, every key leads to one cell that stays spent, in the dummy record.
    head["cells_at"] = geometry.records + geometry.slots if geometry.cells else SECOND
    head["cells"], head["published"] = geometry.cells, published
    head["mask"] = (1 << (geometry.records - 1).bit_length()) - 8
    return head


def _zeroed_tables(tables: int, size: int) -> NDArray[np.uint8]:
    try:
        block = np.zeros(tables * size + LINE, np.uint8)
    except MemoryError:
        raise BudgetError("the budget is more memory than this process can have") from None
    start = -block.__array_interface__["data"][0] % LINE  # a bucket is one cache line
    return np.ndarray((tables, size), np.uint8, block, start)


class Counters:
    """Tables of one size. Under a tolerance, every key is a vector of `width` bytes."""

    def __init__(
        self, settings: Settings, memory: int, tables: int, geometry: Geometry, width: int
    ) -> None:
        self.tolerance, self.geometry, self.width = settings.tolerance, geometry, width
        self.nbytes = tables * sum(geometry) + counters_overhead(memory, tables)
        self.tables = _zeroed_tables(tables, sum(geometry))
        self.tables[:, SECOND + 7] = _NO_KEY
        self.heads = _head(geometry, settings.published).repeat(tables)
        arrays = layout.allocate(granularity.control_shapes(memory))
        self.control, self.trace = arrays["control"], arrays["trace"]
        self.interval = settings.interval or max(
            _ROWS_A_COUNTER * geometry.room // RECORD, _LEAST_INTERVAL
        )
        granularity.start(self.control, 1.0, 1.0, self.interval, self.interval)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        return self.tables, self.heads, self.control, self.trace

    def copy(self) -> "Counters":
        twin = copy(self)
        twin.heads, twin.control, twin.trace = map(np.copy, (self.heads, self.control, self.trace))
        twin.tables = _zeroed_tables(*self.tables.shape)
        twin.tables[:] = self.tables
        return twin

    def count(self, batch: Batch, runs: NDArray[Any]) -> Indices | None:
        """Count runs of keys. Under a tolerance, return the record that each joined."""
        if self.tolerance:
            return count_near(
                self.tables, self.heads, self._pacing(), batch, runs, self.tolerance, self.width
            )
        count(self.tables, self.heads, self._pacing(), batch, runs)
        return None

    def compact(self) -> None:
        """End the interval now, in every table."""
        for table, head in zip(self.tables, self.heads, strict=True):
            end_interval(table, head, self._pacing(), not self.tolerance)
            if self.tolerance:
                order(table, head, self.width)

    def entries(self, index: int) -> Entries:
        head = self.heads[index]
        size = int(head["entries"])
        data, offsets = np.empty(head["used"], np.uint8), np.zeros(size + 1, np.int64)
        counts, errors = np.empty(size), np.empty(size)
        export(self.tables[index], head, (data, offsets), counts, errors)
        return Entries(Keys(data[: offsets[-1]], offsets), counts, errors)

    def fill(self, index: int, entries: Entries, kept: int) -> bool:
        """Put the first `kept` entries in an empty table, and leave the rest to its filter.

        Return False if an item is there twice. Means may be equal.
        """
        table, head = self.tables[index], self.heads[index]
        distinct = store(table, head, entries.keys.packed(), entries[1:], kept)
        if self.tolerance:
            order(table, head, self.width)
        return distinct or bool(self.tolerance)

    def cells(self, index: int) -> NDArray[np.uint8]:
        start = int(self.heads[index]["cells_at"])
        return self.tables[index, start : start + max(self.geometry.cells, 1)]

    def cell_bounds(self, index: int) -> Reals:
        """Return the most that an item with no counter can have had, for each cell."""
        head = self.heads[index]
        bounds: Reals = np.maximum(head["bar"] - self.cells(index) * head["unit"], 0)
        return bounds

    def set_filter(self, index: int, bounds: Reals, bar: float, unit: float) -> None:
        head = self.heads[index]
        head["bar"], head["unit"], head["typical"] = bar, unit, unit
        if self.geometry.cells:
            self.cells(index)[:] = np.minimum(bar - bounds, FULL_CELL * unit) / unit

    def floor(self, shares: Reals) -> float:
        """Return the most that an item with no counter in any table can have had."""
        return float(
            sum(
                share * max(head["bar"] - self.cells(index).min() * head["unit"], 0)
                for index, (share, head) in enumerate(zip(shares, self.heads, strict=True))
                if share and head["bar"]
            )
        )

    def measure(self, keys: Keys, shares: Reals) -> Reals:
        """Return the count, lower and upper bound of each key, over all tables."""
        sums = np.zeros((3, len(keys)))
        measure(self.tables, self.heads, shares, keys.packed(), sums)
        return sums

    def _pacing(self) -> Any:
        return self.control, self.trace, np.empty(SCRATCH, np.uint8)


Part = tuple[Counters, Reals]
"""Tables, and what each one's counts are multiplied by for count, lower and upper."""


class Counted(NamedTuple):
    keys: pa.Array
    figures: Reals
    """Count, lower and upper, one column a key."""

    def take(self, indices: Indices) -> "Counted":
        return Counted(self.keys.take(pa.array(indices)), self.figures.take(indices, 1))


def union(parts: Sequence[Part]) -> Counted:
    """Return every item that has a counter in any of the tables."""
    tables = [
        (counters.entries(index), shares[:, index])
        for counters, shares in parts
        for index in (shares[2] * counters.heads["entries"]).nonzero()[0].tolist()
    ]
    each = [held.keys.binary() for held, _ in tables] or [keys_of([]).binary()]
    keys = each[0] if len(each) == 1 else pa.concat_arrays(each)
    if not parts[0][0].tolerance or not tables:
        keys = keys.unique() if len(tables) > 1 else keys
        listed = tables[0][0].keys if len(tables) == 1 else Keys.of_binary(keys)
        first, *others = (counters.measure(listed, shares) for counters, shares in parts)
        return Counted(keys, sum(others, first))
    figures = np.hstack([shares[:, None] * held.counts for held, shares in tables])
    if sum(np.count_nonzero(shares[2]) for _, shares in parts) == 1:
        held, shares = tables[0]
        figures[2] += shares[2] * held.errors
        return Counted(keys, figures)
    bars = sum(float(shares[2] @ counters.heads["bar"]) for counters, shares in parts)
    return _group_near(parts[0][0], keys, figures, bars)


def _group_near(like: Counters, keys: pa.Array, figures: Reals, bars: float) -> Counted:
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
    return Counted(scratch.entries(0).keys.binary(), sums)
