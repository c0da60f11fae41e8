"""How rare a row is as a whole, and how far each column is from what the others imply.

No one measure suits every table, so rarity is a geometric mean of several: distances to the sample
at three reaches, the Mahalanobis distance, and the depth of each value in its column's tails.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, multiply_add, splat, store, total
from tamis.miners.detect.gauges import TINY, clipped, doubt, forget, renew
from tamis.miners.detect.neighbours import distances, keep_row
from tamis.miners.detect.signals import ignored_rows, is_relation
from tamis.miners.detect.state import (
    CENTRE,
    COLUMN,
    COLUMNS_AT,
    COUNT,
    DOWNWARD,
    GAUGES_AT,
    KEPT_AT,
    LAST,
    MEAN,
    NOVELTY,
    OFFSET,
    POINT,
    PRECISION_AT,
    PULL,
    RARITY,
    RATES,
    RELATION,
    RELATION_LEVEL,
    ROW_WEIGHT,
    SIGNAL,
    STATE,
    STATE_AT,
    UPWARD,
    VARIANCE,
    VECTORS_AT,
    WEIGHT,
    F,
    Floats,
    Records,
)

_SHARES = np.array([0.5, 0.9, 0.99], F)
_GAINS = np.array([2.5, 6, 24], F)
_CENTRAL_SHARE = F(0.9)
IGNORED_ROWS = F(48)
_LEAST_SCALE = F(0.08)  # of a column's standard deviation, where most of its values are equal
_NAME_WEIGHT = F(1)
_NOVELTY_WEIGHT = F(0.6)  # the gap to the nearest row has a far longer tail than a normal law
_RIDGE = F(0.01)
_EXPLAINED = F(1.5)  # a column's variance over what the others leave of it


@helper
def measure_row(buffer: Buffer, judging: bool) -> F:
    """Work out the signals of the row and of its relations. Return its Mahalanobis distance."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    width, numbers, depth, missing = len(columns), state["numbers"], F(0), 0
    for at in range(width):
        value, weight = vectors[POINT * width + at], vectors[WEIGHT * width + at]
        if np.isnan(value):
            missing += 1
            value, weight = vectors[CENTRE * width + at], F(0)
        elif at < numbers:
            value = gauges[SIGNAL, at]
            depth += _tail_depth(columns, at, value, weight) ** 2
        else:
            depth += min(F(2) * gauges[SIGNAL, at], F(12))
        vectors[POINT * width + at], vectors[ROW_WEIGHT * width + at] = value, weight
        vectors[OFFSET * width + at] = (value - vectors[CENTRE * width + at]) * weight
    if missing == width:
        return F(np.nan)
    floor = F(0.05) * np.sqrt(F(width))
    mahalanobis = _relate(buffer, missing, judging) + floor
    for at in range(numbers):
        weight = vectors[ROW_WEIGHT * width + at]
        vectors[OFFSET * width + at] = -vectors[POINT * width + at] * weight
    if state["sampled"] > 0:
        nearest, near, middle, wide = distances(buffer)
        spatial = np.sqrt((near + floor) * (middle + floor)) * np.sqrt((wide + floor) * mahalanobis)
        rarity = np.sqrt(np.sqrt(spatial) * (np.sqrt(depth) + floor))
        gauges[SIGNAL, state["signals"] * width + RARITY] = rarity
        gauges[SIGNAL, state["signals"] * width + NOVELTY] = nearest
    return F(mahalanobis)


@helper
def learn_row(buffer: Buffer, mahalanobis: F) -> None:
    """Learn how rare rows usually are, and keep this one if it is wanted."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    first = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1))
    rarity, rows = gauges[SIGNAL, first + RARITY], gauges[COUNT, first + RARITY]
    if np.isnan(rarity):
        state["central"] = F(1.5) * mahalanobis
    else:
        rate = F(1) / min(max(rows, F(0)) + F(16), F(2048))
        outer = F(mahalanobis > state["central"])
        state["central"] *= F(1) + F(3) * rate * (outer - F(1) + _CENTRAL_SHARE)
        spread, rarities = np.sqrt(gauges[VARIANCE, first + RARITY]), state["rarities"]
        for place in range(3):
            if rows < 32:
                rarities[place] = gauges[MEAN, first + RARITY] + F(1.4) * F(place) * spread
            else:
                below = F(rarity < rarities[place])
                rarities[place] += rate * _GAINS[place] * spread * (_SHARES[place] - below)
    keep_row(buffer, mahalanobis <= state["central"], gauges[SIGNAL, first + NOVELTY])


@helper
def renew_row(buffer: Buffer, rows: F) -> None:
    """Renew the scales of the row's signals, which only count upwards."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    first = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1))
    floor = max(F(0.1), F(0.4) * state["coarsest"])
    for at in range(first, first + 2):
        renew(gauges, at, F(1), floor, state["margin"], rows)
        gauges[DOWNWARD, at] = 0
    gauges[UPWARD, first + NOVELTY] *= _NOVELTY_WEIGHT


@helper
def forget_rows(buffer: Buffer) -> None:
    """Drop the kept rows, and all that was learnt through them."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    width = len(view(buffer, COLUMNS_AT, COLUMN, 1))
    state["offered"], state["sampled"], state["entries"], state["stale"] = 0, 0, 0, 1
    for signal in range(state["signals"]):
        for at in range(width * is_relation(signal)):
            forget(gauges, signal * width + at, ignored_rows(signal))
    forget(gauges, state["signals"] * width + RARITY, IGNORED_ROWS)
    forget(gauges, state["signals"] * width + NOVELTY, IGNORED_ROWS)


@helper
def refit(buffer: Buffer) -> None:
    """Weigh the columns afresh, and fit the centre and the precision matrix to the sample."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    kept, precision = view(buffer, KEPT_AT, F, 3), view(buffer, PRECISION_AT, F, 1)
    width, numbers, blocks = len(columns), state["numbers"], state["sampled"] // LANES
    weights, centre, rows = vectors[WEIGHT * width :], vectors[CENTRE * width :], F(blocks * LANES)
    state["coarsest"] = _NAME_WEIGHT if numbers < width else 0
    for at in range(width):
        weights[at], centre[at] = _NAME_WEIGHT, -1
        if at < numbers:
            quantiles, step = columns[at]["quantiles"], abs(columns[at]["step"])
            least = max(_LEAST_SCALE * np.sqrt(gauges[VARIANCE, at]), F(2) * step, F(1e-6))
            scale = max((quantiles[3] - quantiles[1]) / F(2), least)
            # A column that wanders will go where it has not been, so it counts for less.
            weights[at] = F(1) / (scale * min(doubt(gauges, at, F(1)), F(16)))
            if gauges[COUNT, at] < 2:
                weights[at] = F(columns[at]["seeded"]) / scale
            state["coarsest"] = max(state["coarsest"], step * weights[at])
            sums = splat(0)
            for block in range(blocks):
                sums = sums + load(kept, (block * width + at) * LANES)
            centre[at] = total(sums) / rows if blocks else quantiles[2]
    if len(precision) == 0:
        return
    for one in range(numbers):
        for other in range(one + 1):
            sums = splat(0)
            for block in range(blocks):
                gaps = load(kept, (block * width + one) * LANES) - splat(centre[one])
                cells = load(kept, (block * width + other) * LANES)
                sums = multiply_add(gaps, cells - splat(centre[other]), sums)
            shared = total(sums) * weights[one] * weights[other] / max(rows, F(1))
            if one == other:
                few = min(F(numbers) / (rows + F(1)), F(1)) ** 2
                step = columns[one]["step"] * weights[one]
                shared += _RIDGE * shared + few * max(shared, F(1)) + step * step / F(4) + F(1e-4)
                vectors[PULL * width + one] = shared
            precision[one * numbers + other] = precision[other * numbers + one] = shared
    _invert(precision, numbers)
    for at in range(numbers):
        columns[at]["related"] = (
            precision[at * numbers + at] * vectors[PULL * width + at] > _EXPLAINED
        )


@inline
def _tail_depth(columns: Records, at: int, value: F, weight: F) -> F:
    """Return about how many deviations out a value would be in a normal law, up to 3.5."""
    quantiles, least = columns[at]["quantiles"], F(0.05) / (weight + F(1e-12))
    side = 1 if value > quantiles[2] else -1
    inner, outer = quantiles[2 + side], quantiles[2 + 2 * side]
    depth = min(abs(value - quantiles[2]) / max(abs(inner - quantiles[2]), least), F(1))
    depth += max(F(side) * (value - inner), F(0)) / max(abs(outer - inner), least)
    return F(min(depth, F(3.5) - F(2.25) / max(depth - F(0.5), F(1.5))))


@inline
def _relate(buffer: Buffer, missing: int, judging: bool) -> F:
    """Fill in missing numbers from the others, and set the signals of the relations."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    precision, width, numbers = view(buffer, PRECISION_AT, F, 1), len(columns), state["numbers"]
    offsets, pulls, square = vectors[OFFSET * width :], vectors[PULL * width :], F(0)
    if len(precision) == 0:
        for at in range(numbers):
            square += offsets[at] * offsets[at]
        return F(np.sqrt(square))
    for start in range(0, numbers, LANES):
        sums = splat(0)
        for at in range(numbers):
            sums = multiply_add(load(precision, at * numbers + start), splat(offsets[at]), sums)
        store(vectors, PULL * width + start, sums)
    for turn in range(numbers * min(missing, 3)):  # Gauss-Seidel, which is exact for one cell
        at = turn % numbers
        if vectors[ROW_WEIGHT * width + at] == 0 and vectors[WEIGHT * width + at] > 0:
            change = -pulls[at] / precision[at * numbers + at]
            offsets[at] += change
            vectors[POINT * width + at] += change / vectors[WEIGHT * width + at]
            for other in range(numbers):
                pulls[other] += change * precision[at * numbers + other]
    for at in range(numbers):
        square += offsets[at] * pulls[at]
        weight = vectors[ROW_WEIGHT * width + at]
        if state["signals"] > RELATION and columns[at]["related"] and weight > 0 and missing < 2:
            gap = pulls[at] / (precision[at * numbers + at] * weight)
            gauges[SIGNAL, RELATION * width + at] = gap
            if state["signals"] > RELATION_LEVEL:
                gap = (
                    clipped(gauges, RELATION * width + at, gap, state["limit"]) if judging else gap
                )
                last = gauges[LAST, RELATION_LEVEL * width + at]
                mean = last + RATES[RELATION_LEVEL] * (gap - last)
                gauges[SIGNAL, RELATION_LEVEL * width + at] = mean
    return F(np.sqrt(min(max(square, F(0)), F(1e30))))


@inline
def _invert(matrix: Floats, size: int) -> None:
    """Invert a positive definite matrix in place, by Gauss-Jordan elimination."""
    for pivot in range(size):
        source = matrix[pivot * size :]
        inverse = F(1) / max(source[pivot], TINY)
        source[pivot] = 1
        for at in range(size):
            source[at] *= inverse
        for row in range(size):
            if row != pivot:
                target = matrix[row * size :]
                factor, target[pivot] = target[pivot], 0
                for at in range(size):
                    target[at] -= factor * source[at]
