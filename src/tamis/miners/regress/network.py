"""A network of two hidden layers, which learns one row at a time.

All its weights are one array, as wide as a layer. From the top: a row for each input, the last of
which is always 1; a row for each unit of the first layer; the second layer's biases; the output's
weights; and a row that starts with the output's bias.

Three things make up for seeing so few rows. Steps are taken in whitened inputs, and further along
the inputs that matter. Each step is sized by how far it would move the output. And predictions
come from a running average of the weights, which takes out the noise of single steps.
"""

from functools import lru_cache

import numpy as np

from tamis.jit import helper
from tamis.jit.lanes import (
    LANES,
    divide,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    total,
)
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, add_outer, dot, multiply

FIRST, FIRST_SLOPE, SECOND, SECOND_SLOPE = range(4)
UNIT_ROWS = 4
"""Scratch space has these rows: each layer's values, and their slopes."""
_OUTPUT_RATE = np.float32(0.15)
_USUAL_SHARE = np.float32(0.002)
_LEAST_NORM = np.float32(0.01)


def rows_for(inputs: int, units: int) -> int:
    """Return the height of the weights."""
    return inputs + units + 3 if units else 0


@lru_cache(16)
def first_weights(inputs: int, units: int) -> Floats:
    """Return small random weights, which are the same for every model."""
    sizes = [0.7 / inputs**0.5] * (inputs - 1) + [0.5] + [(3 / units) ** 0.5] * units + [0, 0.2, 0]
    draws = np.random.RandomState(0).uniform(-1, 1, (len(sizes), units))
    return np.array(draws * np.array(sizes)[:, None], np.float32)


@helper
def forward(weights: Floats, point: Floats, units: Floats) -> Float:
    """Return the output for a point, and leave the layers' values and slopes in `units`."""
    height, width = weights.shape
    inputs = height - width - 3
    multiply(point, weights[:inputs], units[FIRST])
    for at in range(0, width, LANES):
        _activate(units, FIRST * width + at, width, load(units, FIRST * width + at))
    multiply(units[FIRST], weights[inputs : height - 3], units[SECOND])
    sums = splat(0)
    for at in range(0, width, LANES):
        summed = load(units, SECOND * width + at) + load(weights, (height - 3) * width + at)
        values = _activate(units, SECOND * width + at, width, summed)
        sums = multiply_add(values, load(weights, (height - 2) * width + at), sums)
    return Float(total(sums) + weights[height - 1, 0])


@helper
def _activate(units: Floats, at: int, width: int, z: Floats) -> Floats:
    """A smooth ramp that needs no exponential: z (1 + z / sqrt(1 + z²)) / 2."""
    half = splat(HALF)
    inverse = divide(splat(ONE), square_root(multiply_add(z, z, splat(ONE))))
    sine = half * z * inverse
    values = z * (half + sine)
    store(units, at, values)
    store(units, at + width, multiply_add(sine, inverse * inverse, half + sine))
    return values


@helper
def backward(weights: Floats, units: Floats) -> None:
    """After `forward`, turn each unit's slope into that of the output along the unit's sum."""
    height, width = weights.shape
    second, slopes = SECOND_SLOPE * width, units[FIRST_SLOPE]
    for at in range(0, width, LANES):
        outward = load(weights, (height - 2) * width + at)
        store(units, second + at, load(units, second + at) * outward)
    for unit in range(width):
        row = (height - 3 - width + unit) * width
        sums = load(weights, row) * load(units, second)
        for at in range(LANES, width, LANES):
            sums = multiply_add(load(weights, row + at), load(units, second + at), sums)
        slopes[unit] *= total(sums)


@helper
def descend(
    weights: Floats,
    units: Floats,
    usual_units: Floats,
    direction: Floats,
    reach: Float,
    usual_reach: Float,
    move: Float,
) -> Float:
    """After `backward`, move the output by about `move`. Return the new `usual_reach`.

    The first layer steps along `direction`, whose product with the point is `reach`. The second
    steps along its inputs less their usual values.
    """
    height, width = weights.shape
    inputs, first, second = height - width - 3, units[FIRST], units[SECOND]
    for at in range(0, width, LANES):
        store(first, at, load(first, at) - load(usual_units, at))
    reach *= dot(units[FIRST_SLOPE], units[FIRST_SLOPE])
    reach += (ONE + dot(first, first)) * dot(units[SECOND_SLOPE], units[SECOND_SLOPE])
    reach += (ONE + dot(second, second)) * _OUTPUT_RATE
    step = move / (HALF * (reach + usual_reach))
    add_outer(weights[:inputs], ONE, direction, units[FIRST_SLOPE], step)
    add_outer(weights[inputs : height - 3], ONE, first, units[SECOND_SLOPE], step)
    biased, outward = splat(step * (ONE - dot(first, usual_units))), splat(step * _OUTPUT_RATE)
    for at in range(0, width, LANES):
        bias, out = (height - 3) * width + at, (height - 2) * width + at
        slopes = load(units, SECOND_SLOPE * width + at)
        store(weights, bias, multiply_add(biased, slopes, load(weights, bias)))
        store(weights, out, multiply_add(outward, load(second, at), load(weights, out)))
    weights[height - 1, 0] += step * _OUTPUT_RATE
    return usual_reach + _USUAL_SHARE * (reach - usual_reach)


@helper
def settle(weights: Floats, average: Floats, shrinkage: Float, decay: Float, share: Float) -> None:
    """Shrink the weights, and move their average by this share.

    Each input's weights lose `shrinkage` of length, so inputs that do not matter fade out.
    """
    height, width = weights.shape
    for row in range(height):
        keep = ONE - decay
        if row < height - width - 4:
            norm = np.sqrt(dot(weights[row], weights[row]))
            keep = max(ONE - shrinkage / norm, HALF) if norm > _LEAST_NORM else ONE
        for at in range(row * width, (row + 1) * width, LANES):
            kept, mean = load(weights, at) * splat(keep), load(average, at)
            store(weights, at, kept)
            store(average, at, multiply_add(splat(share), kept - mean, mean))


@helper
def follow_input(weights: Floats, column: int, shift: Float, ratio: Float) -> None:
    """Give the same outputs now that an input x has become `(x - shift) * ratio`."""
    height, width = weights.shape
    for unit in range(width):
        weights[height - width - 4, unit] += shift * weights[column, unit]
        weights[column, unit] /= ratio


@helper
def follow_output(weights: Floats, shift: Float, ratio: Float) -> None:
    """Give `(y - shift) * ratio` in place of each output y."""
    height, width = weights.shape
    for unit in range(width):
        weights[height - 2, unit] *= ratio
        weights[height - 1, unit] = ZERO if unit else (weights[height - 1, 0] - shift) * ratio
