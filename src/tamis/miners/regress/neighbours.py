"""The latest rows, which the network rehearses and whose nearest vote on a new row.

Points are int16, in blocks of 16 rows by column. Each has its target and the network's residual on
it. A free place has a residual of NaN.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.jit import helper
from tamis.jit.lanes import (
    LANES,
    add_square,
    as_floats,
    at_most,
    divide,
    lane,
    load,
    minimum,
    multiply_add,
    picked,
    splat,
    total,
    where_less,
)
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats

Points = NDArray[np.int16]
_STRAIGHT = np.float32(3)  # standard deviations; a point never gets twice as far
_STEPS = np.float32(5400)  # of an int16, to a standard deviation
_FULL_FACTOR = np.float32(32_767)
_SQUARE_UNIT = np.float32((2 / _STEPS) ** 2)  # a full factor halves a gap
_FAR = np.float32(1e30)
_WILD = np.float32(6)  # spreads of the target
_NEAR, _BEYOND = np.float32(0.02), np.float32(1.5)
_NEGLIGIBLE = np.float32(0.08)  # of the largest relevance: a 2,000th of its weight
_TINY = np.float32(1e-9)


@helper
def squashed(value: Float) -> Float:
    """Draw a far value in, so that no one cell outweighs a row."""
    if abs(value) <= _STRAIGHT:
        return value
    return Float(np.copysign(_STRAIGHT * (ONE + ONE - _STRAIGHT / abs(value)), value))


@helper
def unsquashed(value: Float) -> Float:
    """Undo `squashed`."""
    if abs(value) <= _STRAIGHT:
        return value
    return Float(np.copysign(_STRAIGHT / max(ONE + ONE - abs(value) / _STRAIGHT, _NEAR), value))


@helper
def cell(points: Points, place: int, column: int) -> Float:
    """Read one value of a kept row."""
    return Float(points[np.uintp(place >> 4), column, place & 15]) * (ONE / _STEPS)


@helper
def set_cell(points: Points, place: int, column: int, value: Float) -> None:
    """Write one squashed value of a kept row."""
    points[place >> 4, column, place & 15] = _steps(value)


@helper
def _steps(value: Float) -> np.int32:
    return np.int32(value * _STEPS + (HALF if value > 0 else -HALF))


def kept_points(points: Points, places: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return the rows at these places, scaled but not squashed."""
    values = points[places // LANES, :, places % LANES] / float(_STEPS)
    sizes = np.abs(values)
    far = np.sign(values) * _STRAIGHT / np.maximum(2 - sizes / _STRAIGHT, _NEAR)
    return np.where(sizes <= _STRAIGHT, values, far)


@helper
def nearest(
    points: Points, residuals: Floats, point: Floats, relevance: Floats, scratch: Floats
) -> tuple[Floats, Floats]:
    """Return the distance and the block of the nearest row in each of the 16 lanes.

    That finds the nearest row of all, and most of the next few, without a branch. A column weighs
    the cube of its relevance. `scratch` has two rows.
    """
    columns, weights = points.shape[1], scratch[0]
    factors, offsets = scratch[1].view(np.int16), scratch[1].view(np.int16)[columns:]
    least_relevance, cubes = ZERO, _TINY * _TINY
    for column in range(columns):
        least_relevance = max(least_relevance, _NEGLIGIBLE * relevance[column])
    for column in range(columns):
        size = relevance[column]
        weights[column] = cube = size * size * size if size > least_relevance else ZERO
        cubes += cube
    # The squares of the factors add up to less than 2³⁰, so those of the gaps do too.
    for column in range(columns):
        factors[column] = np.int16(np.sqrt(weights[column] / cubes) * _FULL_FACTOR)
        offsets[column] = _steps(point[column]) * factors[column] >> 16
    far = splat(_FAR)
    least, blocks = far, splat(0)
    for block in range(len(points)):
        sums = splat(0)
        for column in range(np.uintp(columns)):
            if factors[column]:
                at = (block * columns + np.intp(column)) * LANES
                sums = add_square(sums, points, at, factors[column], offsets[column])
        sums = where_less(load(residuals, block * LANES), far, as_floats(sums), far)  # or is free
        blocks = where_less(sums, least, splat(Float(block)), blocks)
        least = minimum(sums, least)
    return where_less(least, far, least * splat(cubes * _SQUARE_UNIT), far), blocks


@helper
def vote(
    distances: Floats, blocks: Floats, targets: Floats, residuals: Floats, usual: Float
) -> tuple[Float, Float, Float]:
    """Return the neighbours' mean target and residual, and the size of their residuals.

    A target far from their median has no vote. `usual` is the usual size of an error.
    """
    none, far = splat(0), splat(_FAR)
    values, misses = picked(targets, blocks), picked(residuals, blocks)
    counted = where_less(distances, far, splat(ONE), none)
    if at_most(values * values, _WILD * _WILD / Float(4)) != 0xFFFF:
        gaps = values - splat(_median(values, counted))
        counted = where_less(gaps * gaps, splat(_WILD * _WILD), counted, none)
    count = total(counted)
    if not count > 0:
        return ZERO, ZERO, usual
    distances, misses = distances * counted, where_less(none, counted, misses, none)
    mean = total(distances) / count + _TINY
    closeness = divide(splat(ONE), multiply_add(distances, splat(ONE / mean), splat(_NEAR)))
    closeness = closeness - splat(ONE / _BEYOND)
    weights = where_less(none, closeness, closeness * closeness, none) * counted
    whole = total(weights)
    sizes = minimum(where_less(misses, none, none - misses, misses), splat(_WILD * usual))
    return total(weights * values) / whole, total(weights * misses) / whole, total(sizes) / count


@helper
def _median(values: Floats, counted: Floats) -> Float:
    half, median = HALF * total(counted), _FAR
    for at in range(LANES):
        value = lane(values, at)
        above = total(where_less(splat(value), values, counted, splat(0)))
        if lane(counted, at) > 0 and above <= half:
            median = min(median, value)
    return median
