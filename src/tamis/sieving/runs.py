"""A batch of rows, sorted out by step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.times import NO_TIME
from tamis.sieving.clock_kernels import (
    LAST_STEP,
    SHORTEST_RUN,
    SPARE_RUNS,
    extremes,
    find_runs,
    place_rows,
)
from tamis.sieving.numbering import number_distinct
from tamis.sieving.tally_kernels import Ints, lanes_for
from tamis.sql.expressions import Rows, rows_at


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
    ticks, room = frozen(ticks), len(ticks) // SHORTEST_RUN + SPARE_RUNS + 1
    steps, bounds = np.empty(room, np.int64), np.empty(room, np.int64)
    if (runs := find_runs(ticks, width, steps, bounds)) >= 0:
        return _long_runs(rows, steps[:runs], bounds[: runs + 1])
    least, most = map(int, extremes(ticks))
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
    place_rows(ticks, first * width, width, places, partial)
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
