"""Recursive least squares that forgets, and cannot wind up.

A fit is its `weights` and the `inverse` of its inputs' covariance. The inverse has a row for each
input. If it has fewer columns than rows, it is square blocks down the diagonal: inputs of different
blocks are then taken as unrelated, which learns more slowly in less memory.
"""

from typing import NamedTuple

import numpy as np

from tamis.jit import helper
from tamis.jit.lanes import LANES, load, multiply_add, splat, store
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, add_outer, dot, multiply

DAMPED_EVERY = 4
# These keep the inverse positive in float32, however large a row is and however exact the fit.
_ROUNDING, _DIAGONAL_ROUNDING = np.float32(1.001), np.float32(1 + 4e-6)
_LEAST_NOISE = np.float32(4e-6)
_SMALL_ERROR = np.float32(0.3)
_LARGEST_COUNTED = np.float32(6)
LEAST_ERROR = np.float32(3e-5)


class Pace(NamedTuple):
    """How a fit forgets: by 1 / `growth` with each row.

    `damping` is added to each input's variance, so that the inverse stays bounded where inputs
    are constant or repeat each other. It slows the weights there, and does not shrink them.
    """

    growth: Float
    damping: Float


def start(inverse: Floats, variance: float) -> None:
    """Know nothing yet but that each weight has about this variance."""
    rows = np.arange(len(inverse))
    inverse[:] = 0
    inverse[rows, rows % inverse.shape[1]] = variance


@helper
def whiten(inverse: Floats, inputs: Floats, gain: Floats) -> None:
    """Write the inverse times the inputs to `gain`, whose length is whole blocks."""
    block = inverse.shape[1]
    for first in range(0, len(inverse), block):
        multiply(inputs[first:], inverse[first : first + block], gain[first:])


@helper
def learn(
    weights: Floats,
    inverse: Floats,
    inputs: Floats,
    gain: Floats,
    error: Float,
    noise: Float,
    pace: Pace,
    turn: int,
) -> None:
    """Learn a row that the weights missed by `error`, and that counts 1 / `noise`.

    `turn` counts the rows. `gain` is scratch space. `inputs` is padded with zeros to whole blocks.
    """
    count, block = inverse.shape
    whiten(inverse, inputs, gain)
    noise += _LEAST_NOISE * dot(inputs, inputs)
    root = ONE / np.sqrt(noise + _ROUNDING * abs(dot(inputs, gain)))
    whole = len(inputs) & -LANES
    for at in range(0, whole, LANES):
        scaled = load(gain, at) * splat(root)
        store(gain, at, scaled)
        store(weights, at, multiply_add(scaled, splat(error * root), load(weights, at)))
    for at in range(whole, len(inputs)):
        gain[at] *= root
        weights[at] += gain[at] * (error * root)
    for first in range(0, count, block):
        square, part = inverse[first : first + block], gain[first:]
        # The same vector on both sides and a factor of 1 keep it symmetric to the last bit.
        add_outer(square, pace.growth, part, part, -ONE)
        if turn % DAMPED_EVERY == 0:
            _damp(square, part, turn // DAMPED_EVERY % len(square), pace.damping)


@helper
def _damp(square: Floats, gain: Floats, at: int, damping: Float) -> None:
    """Add to one input's variance what it is owed since its last turn."""
    variance = square[at, at]
    if not ZERO < variance < np.inf:  # only after rounding has spoilt it
        for row in range(len(square)):
            for column in range(square.shape[1]):
                square[row, column] = damping if row == column else ZERO
        return
    root = ONE / np.sqrt(ONE / (damping * Float(DAMPED_EVERY * len(square))) + _ROUNDING * variance)
    for column in range(square.shape[1]):
        gain[column] = square[at, column] * root
    add_outer(square, ONE, gain, gain, -ONE)
    for row in range(len(square)):
        square[row, row] *= _DIAGONAL_ROUNDING


@helper
def absolute_noise(error: Float, usual: Float) -> Float:
    """Return the `noise` that makes a fit minimise absolute errors, which wild rows barely move."""
    if abs(error) > _LARGEST_COUNTED * usual:  # or one jump after a flat stretch is fitted exactly
        return HALF * error * error
    return usual * max(abs(error), _SMALL_ERROR * usual)


@helper
def usual_error(usual: Float, error: Float, share: Float) -> Float:
    """Move a running mean of absolute errors by this share, counting a wild one as merely large."""
    return max(usual + share * (min(abs(error), _LARGEST_COUNTED * usual) - usual), LEAST_ERROR)
