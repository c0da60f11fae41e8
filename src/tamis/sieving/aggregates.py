"""The aggregates, and the kernels that sum up rows into them, step by step.

A tally holds a few planes of numbers for each: first the count of values, then their sum, least or
greatest; for `stddev`, their mean and the sum of squared deviations from it.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tamis.jit import inline, lean
from tamis.jit.bytewise import LINE, prefetch

COUNT, SUM, AVG, MIN, MAX, STDDEV = range(6)
PRESENT = 6
"""A count that has no answer where it is 0, as a group without rows has none."""

EMPTY_PLANES = {
    COUNT: (0.0,),
    SUM: (0.0, 0.0),
    AVG: (0.0, 0.0),
    MIN: (0.0, math.inf),
    MAX: (0.0, -math.inf),
    STDDEV: (0.0, 0.0, 0.0),
}


Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_READ_AHEAD = 2**15
_STRETCH = 128


def lanes_for(cells: int, rows: int) -> int:
    """Return how many partial sums a cell should have, so that neighbouring rows need not wait."""
    return 8 if 64 * cells <= rows else 1


@register_jitable(fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def add_in_any_order(total: float, value: float) -> float:
    """Add, and let the compiler reorder the sum, which it must do to vectorise one."""
    return total + value


@register_jitable(fastmath={"nnan", "nsz"})  # type: ignore[untyped-decorator]
def _lesser(first: float, second: float) -> float:
    """Take the lesser of two that are not NaN, which the compiler must know to vectorise it."""
    return float(np.fmin(first, second))


@inline
def read_ahead(stretch: NDArray[Any]) -> None:
    """Ask for as much of a column as this, further on than the processor would by itself."""
    for line in range(0, 8 * len(stretch), LINE):
        prefetch(stretch, _READ_AHEAD + line)


@lean
def add_runs(kind: int, values: Floats, bounds: Ints, cells: Ints, planes: Floats) -> None:
    """Add the finite values of each run of rows to its cell."""
    for run in range(len(cells)):
        count, value, squares = _sum_up(kind, values[bounds[run] : bounds[run + 1]])
        _add(kind, planes, cells[run], count, value, squares)


@lean
def add_rows(kind: int, values: Floats, cells: Ints, planes: Floats) -> None:
    """Add each finite value to its cell, in order. Without values, count the rows."""
    for row in range(len(cells)):
        if len(values) == 0:
            planes[0, cells[row]] += 1.0
        elif math.isfinite(values[row]):
            _add(kind, planes, cells[row], 1.0, values[row], 0.0)


@lean
def sum_counted_rows(values: Floats, cells: Ints, counts: Floats, sums: Floats) -> None:
    """Add up values whose rows are already in `counts`, and take out those that are not finite.

    `sums` is [cell, lane].
    """
    last_lane = sums.shape[1] - 1
    for row in range(len(cells)):
        if abs(values[row]) < math.inf:
            sums[np.uint64(cells[row]), np.uint64(row & last_lane)] += values[row]
        else:
            counts[cells[row]] -= 1.0


@lean
def add_cells(kind: int, source: Floats, first: int, cells: Ints, planes: Floats) -> None:
    """Add the cells of `source`, from `first` on, to the given cells of `planes`."""
    second, third = min(1, len(source) - 1), len(source) - 1
    for index in range(len(cells)):
        at = first + index
        _add(kind, planes, cells[index], source[0, at], source[second, at], source[third, at])


@inline
def _sum_up(kind: int, values: Floats) -> tuple[float, float, float]:
    if kind in (MIN, MAX):
        count, least = _least(values, 1.0 if kind == MIN else -1.0)
        return count, least if kind == MIN else -least, 0.0
    if kind != STDDEV:
        count, total = _sum(values, 0.0)
        return count, total, 0.0
    origin = 0.0  # one of the values, so that equal ones give exactly no spread
    for index in range(len(values)):
        if abs(values[index]) < math.inf:
            origin = values[index]
            break
    count, total = _sum(values, origin)
    mean, squares = origin + total / max(count, 1.0), 0.0
    for index in range(len(values)):
        gap = values[index] - mean if abs(values[index]) < math.inf else 0.0
        squares = add_in_any_order(squares, gap * gap)
    return count, mean, squares


@inline
def _sum(values: Floats, origin: float) -> tuple[float, float]:
    count, total = 0, 0.0
    for start in range(0, len(values), _STRETCH):
        stretch = values[start : start + _STRETCH]
        read_ahead(stretch)
        for index in range(len(stretch)):
            finite = abs(stretch[index]) < math.inf
            count += finite
            total = add_in_any_order(total, stretch[index] - origin if finite else 0.0)
    return float(count), total


@inline
def _least(values: Floats, sign: float) -> tuple[float, float]:
    count, least = 0, math.inf
    for index in range(len(values)):
        finite = abs(values[index]) < math.inf
        count += finite
        least = _lesser(least, sign * values[index] if finite else math.inf)
    return float(count), least


@inline
def _add(kind: int, planes: Floats, cell: int, count: float, value: float, squares: float) -> None:
    before = planes[0, cell]
    planes[0, cell] = before + count
    if kind == COUNT or count == 0:
        return
    if kind == MIN:
        planes[1, cell] = min(planes[1, cell], value)
    elif kind == MAX:
        planes[1, cell] = max(planes[1, cell], value)
    elif kind == STDDEV:
        planes[1, cell], spread = pool(before, planes[1, cell], count, value)
        planes[2, cell] += squares + spread
    else:
        planes[1, cell] += value


@inline
def pool(count: float, mean: float, other_count: float, other_mean: float) -> tuple[float, float]:
    """Return the mean of two sets, and what their distance adds to the squared deviations."""
    share = other_count / max(count + other_count, 1.0)
    gap = other_mean - mean
    return mean + gap * share, gap * gap * count * share
