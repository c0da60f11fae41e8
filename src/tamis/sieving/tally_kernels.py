"""Kernels that sum up rows step by step. `kinds` describes the planes."""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from tamis._jit import inline, lean
from tamis.sieving.kinds import COUNT, MAX, MIN, STDDEV

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_STRETCH = 64


@register_jitable(fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def add_in_any_order(total: float, value: float) -> float:
    """Add, and let the compiler reorder the sum, which it must do to vectorise one."""
    return total + value


@lean
def find_runs(ticks: Ints, width: int, steps: Ints, bounds: Ints) -> int:
    """Cut rows into runs that share a step; fill each run's step and first row; count the runs."""
    runs = row = 0
    step = start = 0
    while row < len(ticks):
        # Dividing is slow, and the next run is nearly always the next step.
        follows = runs > 0 and _within(ticks[row], start + width, width)
        step = step + 1 if follows else ticks[row] // width
        start = step * width
        steps[runs], bounds[runs] = step, row
        runs += 1
        row = _end_of_run(ticks, row + 1, start, width)
    bounds[runs] = row
    return runs


@inline
def _within(tick: int, start: int, width: int) -> bool:
    return bool(np.uint64(tick - start) < np.uint64(width))


@inline
def _end_of_run(ticks: Ints, row: int, start: int, width: int) -> int:
    while row + _STRETCH <= len(ticks) and _within(ticks[row], start, width):
        stretch = ticks[row : row + _STRETCH]
        farthest = np.uint64(0)
        for index in range(_STRETCH):
            farthest = max(farthest, np.uint64(stretch[index] - start))
        if farthest >= np.uint64(width):
            break
        row += _STRETCH
    while row < len(ticks) and _within(ticks[row], start, width):
        row += 1
    return row


@lean
def add_runs(kind: int, values: Floats, bounds: Ints, cells: Ints, planes: Floats) -> None:
    """Add each run's finite values to its cell. Without values, count its rows."""
    for run in range(len(cells)):
        cell, start, stop = cells[run], bounds[run], bounds[run + 1]
        if len(values) == 0:
            planes[0, cell] += stop - start
        elif stop - start > 1:
            count, value, squares = _sum_up(kind, values[start:stop])
            _add(kind, planes, cell, count, value, squares)
        elif math.isfinite(values[start]):
            _add(kind, planes, cell, 1.0, values[start], 0.0)


@lean
def add_cells(kind: int, source: Floats, first: int, cells: Ints, planes: Floats) -> None:
    """Add the cells of `source`, from `first` on, to the given cells of `planes`."""
    second, third = min(1, len(source) - 1), len(source) - 1
    for index in range(len(cells)):
        at = first + index
        _add(kind, planes, cells[index], source[0, at], source[second, at], source[third, at])


@inline
def _sum_up(kind: int, values: Floats) -> tuple[float, float, float]:
    count, total, squares = 0, 0.0, 0.0
    for index in range(len(values)):
        finite = abs(values[index]) < math.inf
        count += finite
        total = add_in_any_order(total, values[index] if finite else 0.0)
    if kind in (MIN, MAX):
        sign = 1.0 if kind == MIN else -1.0
        least = math.inf
        for index in range(len(values)):
            signed = sign * values[index]
            least = signed if -math.inf < signed < least else least
        total = sign * least
    elif kind == STDDEV:
        # Welford's update, since equal values must give exactly no spread.
        seen, total = 0.0, 0.0
        for index in range(len(values)):
            if math.isfinite(values[index]):
                seen += 1.0
                gap = values[index] - total
                total += gap * (1.0 / seen)
                squares += gap * (values[index] - total)
    return float(count), total, squares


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
