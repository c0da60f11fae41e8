"""A batch of rows, sorted out by step."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.times import NO_TIME
from tamis.jit import inline, lean
from tamis.sieving.aggregates import Floats, Ints, lanes_for, read_ahead
from tamis.sieving.groups import number_distinct
from tamis.sql.expressions import Rows, rows_at

LAST_STEP = 2**61
_SHORTEST_RUN = 16
"""Below this mean length, runs are slower than taking each row alone."""
_SPARE_RUNS = 32

_STRETCH = 64


class Runs(NamedTuple):
    """Rows in runs that share a step. Run r is rows bounds[r] to bounds[r + 1], or row r alone."""

    rows: Rows
    steps: Ints
    """Those that hold rows, in order."""
    counts: Ints
    """The rows in each step."""
    places: Ints
    """Each run's place in `steps`."""
    bounds: Ints | None
    timed: NDArray[np.bool_] | None = None
    """Which of the rows given had a time, if any lacked one."""

    def row_places(self, times: int = 1) -> Ints:
        """Return each row's place in `steps`, multiplied."""
        places = self.places * times
        return places if self.bounds is None else places.repeat(self.bounds[1:] - self.bounds[:-1])

    def by_row(self) -> Ints:
        """Return the step of each row."""
        return self.steps[self.row_places()]


def sort_out(rows: Rows, ticks: Ints, width: int) -> Runs:
    """Return the rows that have a time, given their times as whole numbers, `width` to a step."""
    ticks, room = frozen(ticks), len(ticks) // _SHORTEST_RUN + _SPARE_RUNS + 1
    steps, bounds = np.empty(room, np.int64), np.empty(room, np.int64)
    if (runs := _find_runs(ticks, width, steps, bounds)) >= 0:
        return _long_runs(rows, steps[:runs], bounds[: runs + 1])
    least, most = map(int, _extremes(ticks))
    if least == NO_TIME:
        timed = ticks != NO_TIME
        return sort_out(rows_at(rows, np.flatnonzero(timed)), ticks[timed], width)._replace(
            timed=timed
        )
    first, span = least // width, most // width - least // width + 1
    if span > 4 * len(ticks) or most - least > LAST_STEP:
        steps, places = number_distinct(ticks // width)
        return Runs(rows, steps, np.bincount(places), places, None)
    places = np.empty(len(ticks), np.int64)
    partial = np.zeros((span, lanes_for(span, len(ticks))), np.int64)
    _place_rows(ticks, first * width, width, places, partial)
    counts = partial.sum(axis=1)
    if counts.all():
        return Runs(rows, np.arange(first, first + span), counts, places, None)
    held = np.flatnonzero(counts > 0)
    return Runs(rows, held + first, counts[held], (np.cumsum(counts > 0) - 1)[places], None)


def _long_runs(rows: Rows, steps: Ints, bounds: Ints) -> Runs:
    lengths = bounds[1:] - bounds[:-1]
    if (steps[1:] > steps[:-1]).all():
        return Runs(rows, steps, lengths, np.arange(len(steps)), bounds)
    steps, places = number_distinct(steps)
    return Runs(rows, steps, np.bincount(places, lengths).astype(np.int64), places, bounds)


@lean
def round_down(times: Floats, width: float, steps: Ints) -> None:
    """Fill the step of each time that is a plain number."""
    for row in range(len(times)):
        step = times[row] / width
        # 0.3 / 0.1 is just under 3, yet 0.3 begins step 3.
        step = min(max(np.floor(step + abs(step) * 4e-16), -float(LAST_STEP)), float(LAST_STEP))
        steps[row] = np.int64(step) if abs(times[row]) < math.inf else NO_TIME


@lean
def _find_runs(ticks: Ints, width: int, steps: Ints, bounds: Ints) -> int:
    """Fill the step and first row of each run of rows that share a step.

    Return how many there are, or -1 as soon as they prove short or a time is missing.
    """
    runs = row = 0
    while row < len(ticks):
        if runs >= _SPARE_RUNS + row // _SHORTEST_RUN or ticks[row] == NO_TIME:
            return -1
        steps[runs], bounds[runs] = ticks[row] // width, row
        row = _end_of_run(ticks, row + 1, steps[runs] * width, width)
        runs += 1
    bounds[runs] = row
    return runs


@inline
def _end_of_run(ticks: Ints, row: int, start: int, width: int) -> int:
    while row + _STRETCH <= len(ticks):
        stretch = ticks[row : row + _STRETCH]
        read_ahead(stretch)
        farthest = np.uint64(0)
        for index in range(_STRETCH):
            farthest = max(farthest, np.uint64(stretch[index] - start))
        if farthest >= np.uint64(width):
            inside = _STRETCH
            for index in range(_STRETCH):
                leaves = np.uint64(stretch[index] - start) >= np.uint64(width)
                inside = min(inside, index if leaves else _STRETCH)
            return row + inside
        row += _STRETCH
    while row < len(ticks) and start <= ticks[row] < start + width:
        row += 1
    return row


@lean
def _extremes(ticks: Ints) -> tuple[int, int]:
    """Return the least and the greatest, in one pass."""
    least = most = ticks[0]
    for row in range(len(ticks)):
        least, most = min(least, ticks[row]), max(most, ticks[row])
    return least, most


@lean
def _place_rows(ticks: Ints, start: int, width: int, places: Ints, counts: Ints) -> None:
    """Fill each row's step, counted from the one at `start`, and add it to counts[step, lane]."""
    inverse, last_lane = 1.0 / width, counts.shape[1] - 1
    for first in range(0, len(ticks), 1024):
        stretch, out = ticks[first : first + 1024], places[first : first + 1024]
        for row in range(len(stretch)):
            # Multiplying vectorises where dividing does not, and is at most one off.
            place = np.int64((stretch[row] - start) * inverse)
            rest = stretch[row] - start - place * width
            out[row] = place + (rest >= width) - (rest < 0)
        for row in range(len(stretch)):
            counts[np.uint64(out[row]), np.uint64(row & last_lane)] += 1
