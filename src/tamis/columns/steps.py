"""The step in which a column is reported, such as whole volts. It is part of the column's noise.

A reading that was rounded to a step could have been anywhere within it, which adds a variance of
step² / 12. A flag or a few fan speeds also come in steps, but those are states, and exact.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_Reals = NDArray[np.float64]

_REPEATED = 0.1  # of the values; a continuous column has hardly any
_ON_LEVELS = 0.8  # of the weight; by chance it is half
_MOST_STATES = 6
_LAST_DIGIT = 10  # a step this many times smaller than the values is their last digit
_RARE_END = 0.02


def steps_of(values: _Reals, weights: _Reals | None = None, slack: _Reals | None = None) -> _Reals:
    """Return each column's step, or 0 if it is continuous or holds a few states.

    `values` is a sample of rows, NaN where missing. Values of a column that differ by no more than
    its `slack` count as equal.

    >>> volts, fan = [229, 230, 230, 231, 233, 231], [0, 1200, 2400, 0, 1200, 2400]
    >>> steps_of(np.array([volts, fan], float).T).tolist()
    [1.0, 0.0]
    """
    weights = np.ones(len(values)) if weights is None else weights
    slack = np.zeros(values.shape[1]) if slack is None else slack
    ranked = np.sort(values.T, axis=1)
    repeats = np.diff(ranked, axis=1) <= slack[:, np.newaxis]
    least = np.maximum(_REPEATED * np.count_nonzero(ranked == ranked, axis=1), 2)
    steps = np.zeros(values.shape[1])
    for column in np.flatnonzero(repeats.sum(axis=1) >= least):
        repeated = ranked[column, 1:][repeats[column]]
        levels = repeated[np.diff(repeated, prepend=-np.inf) > slack[column]]
        present = values[:, column] == values[:, column]
        if len(levels) > 1:
            steps[column] = _step(values[present, column], weights[present], levels)
    return steps


def _step(values: _Reals, weights: _Reals, levels: _Reals) -> float:
    """Return the usual gap between levels, if the values keep to them and they are no states."""
    step = float(np.sort(np.diff(levels))[(len(levels) - 2) // 2])
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, values)
    places = (values - levels[nearest]) / step
    if weights @ (np.abs(places - places.round()) < 0.25) < _ON_LEVELS * weights.sum():
        return 0.0
    return 0.0 if _are_states(levels, np.bincount(nearest, weights), step) else step


def _are_states(levels: _Reals, weights: NDArray[Any], step: float) -> bool:
    """Tell a few settings from a reading that flickers in its last digit, or tails off."""
    if len(levels) > _MOST_STATES:
        return False
    is_round = step < 1.01 and abs(1 / step - round(1 / step)) < 0.01 / step
    flickers = is_round and np.abs(levels).max() > _LAST_DIGIT * step
    is_even = levels[-1] - levels[0] < (len(levels) - 0.5) * step
    tails_off = len(levels) > 3 and is_even and weights[[0, -1]].min() < _RARE_END * weights.sum()
    return not (flickers or tails_off)
