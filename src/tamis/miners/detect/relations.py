"""The columns' weights, and how far each number is from what the other columns imply.

Both come from the sample. It takes only rows that are central by the last fit, so each fit is a
concentration step of Rousseeuw's minimum covariance determinant, and outliers have no say in it.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, multiply_add, splat, store, total
from tamis.miners.detect.gauges import TINY, doubt, smooth_gaps
from tamis.miners.detect.state import (
    CENTRE,
    COLUMN,
    COLUMNS_AT,
    COUNT,
    GAUGES_AT,
    KEPT_AT,
    OFFSET,
    POINT,
    PRECISION_AT,
    PULL,
    RATES,
    RELATION,
    RELATION_LEVEL,
    ROW_WEIGHT,
    SIGNAL,
    STATE,
    STATE_AT,
    STEP_VARIANCE,
    VARIANCE,
    VECTORS_AT,
    WEIGHT,
    F,
    Floats,
)

_LEAST_SCALE = F(0.08)  # of a column's standard deviation, where most of its values are equal
_NAME_WEIGHT = F(1)
_STEP_SCALE = F(0.4)
_LEAST_SIDE = F(0.3)  # of the scale of both sides
_FEW = F(0.5)  # of each variance, added while the sample has no more rows than columns
_USUAL_STEPS = F(2)
_RIDGE = F(0.01)
_DRAWN_IN = F(0.05)
_EXPLAINED = F(1.5)  # a column's variance over what the others leave of it


@helper
def relate(buffer: Buffer, in_order: bool) -> F:
    """Fill in missing numbers from the others, and set the signals of the relations.

    Return the row's Mahalanobis distance, or NaN if it has no cell.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    precision, width, numbers = view(buffer, PRECISION_AT, F, 1), len(columns), state["numbers"]
    offsets, pulls, square = vectors[OFFSET * width :], vectors[PULL * width :], F(0)
    point, centre = vectors[POINT * width :], vectors[CENTRE * width :]
    weights, row_weights, missing = vectors[WEIGHT * width :], vectors[ROW_WEIGHT * width :], 0
    for at in range(width):
        value, weight = point[at], weights[at]
        if np.isnan(value):
            missing += 1
            value, weight, point[at] = centre[at], F(0), centre[at]
        row_weights[at], offsets[at] = weight, (value - centre[at]) * weight
    if missing == width:
        return F(np.nan)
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
        if row_weights[at] == 0 and weights[at] > 0:
            change = -pulls[at] / precision[at * numbers + at]
            offsets[at] += change
            point[at] += change / weights[at]
            for other in range(numbers):
                pulls[other] += change * precision[at * numbers + other]
    for at in range(numbers):
        square += offsets[at] * pulls[at]
    if state["signals"] > RELATION and missing < 2:
        gaps = gauges[SIGNAL, RELATION * width :]
        for at in range(numbers):
            gaps[at] = pulls[at] * columns[at]["slack"] if row_weights[at] > 0 else np.nan
        for at in range(numbers * (in_order and state["signals"] > RELATION_LEVEL)):
            mean, rate = RELATION_LEVEL * width + at, RATES[RELATION_LEVEL]
            smooth_gaps(gauges, mean, RELATION * width + at, gaps[at], rate, columns[at]["reach"])
    return F(np.sqrt(min(max(square, F(0)), F(1e30))))


@inline
def sampled_value(buffer: Buffer, at: int, upward: bool) -> F:
    """Return the point's cell as the sample should hold it.

    A cell that was filled in fits the others too well, and each fit would then find the relation
    tighter. So it is drawn in a little, and moved by its usual gap from what they imply.
    """
    state, vectors = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, VECTORS_AT, F, 1)
    precision, numbers = view(buffer, PRECISION_AT, F, 1), state["numbers"]
    width = len(view(buffer, COLUMNS_AT, COLUMN, 1))
    value, weight = vectors[POINT * width + at], vectors[WEIGHT * width + at]
    filled_in = vectors[ROW_WEIGHT * width + at] == 0 < weight
    if not filled_in or at >= numbers or len(precision) == 0:
        return F(value)
    gap = F(1) / (weight * np.sqrt(max(precision[at * numbers + at], F(1))))
    return F(value + _DRAWN_IN * (vectors[CENTRE * width + at] - value) + (gap if upward else -gap))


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
            least = max(_LEAST_SCALE * np.sqrt(gauges[VARIANCE, at]), _STEP_SCALE * step, F(1e-6))
            scale = max((quantiles[3] - quantiles[1]) / F(2), least)
            for side in range(2):
                columns[at]["sides"][side] = scale / _scale_of_side(quantiles, side, least, scale)
            # A column that wanders will go where it has not been, so it counts for less.
            weights[at] = F(1) / (scale * min(doubt(gauges, at, F(1)), F(16)))
            if gauges[COUNT, at] < 2:
                weights[at] = F(columns[at]["seeded"]) / scale
            # Nor is it news when such a column is a usual step or two past all the kept rows.
            memory = F(1) - gauges[STEP_VARIANCE, at] / (F(2) * gauges[VARIANCE, at] + TINY)
            step = max(step, _USUAL_STEPS * memory * np.sqrt(gauges[STEP_VARIANCE, at]))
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
                shared += (
                    _RIDGE * shared + _FEW * few * max(shared, F(1)) + step * step / F(4) + F(1e-4)
                )
                vectors[PULL * width + one] = shared
            precision[one * numbers + other] = precision[other * numbers + one] = shared
    _invert(precision, numbers)
    for at in range(numbers):
        own = precision[at * numbers + at]
        related = own * vectors[PULL * width + at] > _EXPLAINED and weights[at] > 0
        columns[at]["slack"] = F(1) / (own * weights[at]) if related else np.nan


@inline
def _scale_of_side(quantiles: Floats, side: int, least: F, scale: F) -> F:
    """Return a column's scale below its median, or with a `side` of 1 above. The tail has a say."""
    least = max(least, _LEAST_SIDE * scale)
    inner = max(abs(quantiles[1 + 2 * side] - quantiles[2]), least)
    outer = max(abs(quantiles[4 * side] - quantiles[2]) / F(2), least)
    return F(np.sqrt(inner * np.sqrt(inner * outer)))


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
