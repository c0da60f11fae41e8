"""Kernels that find each row's step."""

import math

import numpy as np

from tamis.columns.times import NO_TIME
from tamis.jit import inline, lean
from tamis.sieving.tally_kernels import Floats, Ints, read_ahead

LAST_STEP = 2**61
SHORTEST_RUN = 16
"""Below this mean length, runs are slower than taking each row alone."""
SPARE_RUNS = 32

_STRETCH = 64


@lean
def round_down(times: Floats, width: float, steps: Ints) -> None:
    """Fill the step of each time that is a plain number."""
    for row in range(len(times)):
        step = times[row] / width
        # 0.3 / 0.1 is just under 3, yet 0.3 begins step 3.
        step = min(max(np.floor(step + abs(step) * 4e-16), -float(LAST_STEP)), float(LAST_STEP))
        steps[row] = np.int64(step) if abs(times[row]) < math.inf else NO_TIME


@lean
def find_runs(ticks: Ints, width: int, steps: Ints, bounds: Ints) -> int:
    """Fill the step and first row of each run of rows that share a step.

    Return how many there are, or -1 as soon as they prove short or a time is missing.
    """
    runs = row = 0
    while row < len(ticks):
        if runs >= SPARE_RUNS + row // SHORTEST_RUN or ticks[row] == NO_TIME:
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
def extremes(ticks: Ints) -> tuple[int, int]:
    """Return the least and the greatest, in one pass."""
    least = most = ticks[0]
    for row in range(len(ticks)):
        least, most = min(least, ticks[row]), max(most, ticks[row])
    return least, most


@lean
def place_rows(ticks: Ints, start: int, width: int, places: Ints, counts: Ints) -> None:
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
