"""Where a model stands in its stream, and how much of each table belongs to the answer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.times import NO_TIME
from tamis.core.budget import copy_into
from tamis.core.snapshot import Arrays, Shapes
from tamis.miners.frequent.batches import NO_WEIGHTS
from tamis.miners.frequent.clock import (
    CLOCK,
    FADING_HORIZON,
    FAR,
    PANE,
    plan_fading,
    plan_window,
)
from tamis.miners.frequent.counting import RUN, one_run
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.transfer import Reals

_NO_GROUPS = np.empty(0, np.uint8)
_MOST_PANES = 60
_ROWS, _FRACTIONAL = map(list(CLOCK.names or ()).index, ("rows", "fractional"))


def pane_count(settings: Settings, memory: int) -> int:
    """Return how many panes a window is cut into: finer edges, against counters in each."""
    return int(min(max(math.isqrt(memory // 256) - 1, 2), _MOST_PANES, settings.ticks))


def table_count(settings: Settings, memory: int) -> int:
    """A window has one more table for its edge, and one for rows that are far ahead."""
    return pane_count(settings, memory) + 1 + settings.timed if settings.window else 1


def timeline_shapes(settings: Settings, tables: int) -> Shapes:
    return {
        "clock": (CLOCK, (1,)),
        "panes": (PANE, (tables,)),
        "totals": (np.dtype("<f8"), (tables, settings.groups)),
    }


class Timeline:
    """The clock, and the stretch of time and total weight of each table."""

    def __init__(self, settings: Settings, tables: int) -> None:
        self.settings = settings
        shapes = timeline_shapes(settings, tables)
        self.arrays = {name: np.zeros(shape, dtype) for name, (dtype, shape) in shapes.items()}
        self.clock, self.panes = self.arrays["clock"][0], self.arrays["panes"]
        self.totals = self.arrays["totals"]
        self._tallies = self.arrays["clock"].view(np.int64)  # much faster than by name
        self.clock["now"] = self.clock["suspect"] = self.panes["id"] = NO_TIME
        self.window = round(settings.ticks) if settings.window else 0
        self.width = -(-self.window // (tables - 1 - settings.timed)) if self.window else 0

    def take(self, arrays: Arrays) -> None:
        """Go on from the arrays of another timeline of these shapes."""
        for name, array in self.arrays.items():
            copy_into(array, arrays[name])

    @property
    def now(self) -> int:
        return int(self.clock["now"])

    @property
    def ahead(self) -> int:
        """How many rows were dropped, or still wait, because their time is too far ahead."""
        if not self.window:
            return 0
        waiting = (self.panes["id"] != NO_TIME) & (self.panes["first"] > self.now)
        return int(self.clock["wild"] + self.panes["rows"][waiting].sum())

    def plan(
        self,
        count: int,
        present: NDArray[np.bool_] | None = None,
        times: NDArray[np.int64] | None = None,
        weights: Reals | None = None,
        groups: NDArray[np.uint8] | None = None,
        seen: bool = True,
    ) -> tuple[NDArray[Any], Reals]:
        """Enter rows. Return their runs, and their weights as the tables take them.

        A run may cover rows that are not `present`, so those must have no keys.
        """
        settings = self.settings
        if seen and weights is None and groups is None and self.only_counts():
            rows = count if present is None else int(np.count_nonzero(present))
            self._tallies[_ROWS] += rows
            self.totals[0, 0] += rows
            return one_run(count), NO_WEIGHTS
        if times is None or not settings.timed:
            times = self._row_numbers(count, present, seen)
        times = times.copy() if present is None else np.where(present, times, NO_TIME)
        if weights is None:
            weights = np.ones(count) if settings.half_life else NO_WEIGHTS
        weights = weights.copy()
        state = self.arrays["clock"], self.panes, self.totals
        rows_in = times, weights, _NO_GROUPS if groups is None else groups, int(seen)
        runs = np.empty(count, RUN)
        if self.window:
            horizon = self.window if settings.timed else FAR
            planned = plan_window(state, rows_in, runs, self.window, self.width, horizon)
        else:
            horizon = min(int(FADING_HORIZON * settings.ticks), FAR) if settings.timed else FAR
            planned = plan_fading(state, rows_in, runs, settings.ticks or math.inf, horizon)
        return runs[:planned], weights

    def shares(self) -> Reals:
        """Return what each table's counts are multiplied by for count, lower and upper."""
        shares = np.ones((3, len(self.panes)))
        if self.settings.half_life:
            shares *= self.faded(self.now)
        elif self.window:
            now = self.now
            start = now - self.window + 1
            for table, (pane, first, last, *_) in enumerate(self.panes.tolist()):
                inside = max(min(last, now) - max(first, start) + 1, 0) * (pane != NO_TIME)
                length = last - first + 1
                shares[:, table] = inside / length, inside == length, inside > 0
        return shares

    def faded(self, now: int) -> float:
        """Return what a count in the table is worth at `now`."""
        if self.now == NO_TIME:
            return 1.0
        return math.exp2(min(int(self.panes[0]["first"]) - now, 0) / self.settings.ticks)

    def only_counts(self) -> bool:
        """Whether a batch can be added at once, with the very result of adding row by row."""
        plain = not (self.window or self.settings.half_life or self._tallies[_FRACTIONAL])
        return plain and self.totals.item(0) < 2**52

    def _row_numbers(
        self, count: int, present: NDArray[np.bool_] | None, seen: bool
    ) -> NDArray[np.int64]:
        now = 0 if self.now == NO_TIME else self.now
        if not seen:
            return np.full(count, now)
        return np.arange(now + 1, now + count + 1) if present is None else now + np.cumsum(present)
