"""How many clusters there are."""

import math

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.ward import Tree

_MOST_FOUND = 256
_FEW = 8
_MOST_DISTINCT = 32
_CLEAR_KNEE = 0.2
_KNEE_NOISE = 1.2  # over the root of the rows in a cluster
_SHARP_STEP = 4.0
_HALF_TO_DOUBLE = np.array([[0.5], [1], [2]])
_LOYALTY = 1.02
_LOYALTY_UNCLEAR = 1.15

_Curve = NDArray[np.float64]
"""The squared error of 1, 2, … clusters."""


def choose_k(centres: Centres, tree: Tree, previous: int) -> tuple[int, bool]:
    """Return the k with the best Calinski-Harabasz index, and whether it is a clear one.

    Rows with no groups also have a best index, often at a large k. So k must be at a knee of the
    error curve, which for such rows is straight on log-log axes. Failing that it is small.
    """
    total, inside = centres.weights.sum(), centres.weights @ centres.spreads
    steps = tree.steps()
    between = steps[::-1].cumsum()[::-1]
    tiny = (between[0] + inside) * 1e-9
    if inside <= tiny and centres.size <= min(_MOST_DISTINCT, total / 3):
        return int(np.count_nonzero(steps > tiny)) + 1, True  # a few values, each repeated
    most = int(min(centres.size - 2, _MOST_FOUND, total / 2))
    if most < 2 or tiny == 0:
        return min(centres.size, 2, max(int(total / 2), 1)), False
    errors, ks = between + inside + tiny, np.arange(2, most + 1)
    index = (errors[0] / errors[ks - 1] - 1) * (total - ks) / (ks ** _natural_fall(errors) - 1)
    # The centres' own spread also bends the curve, so a knee must show without it too.
    knees = np.minimum(_knees(errors, ks), _knees(between + tiny, ks))
    clear = np.where(
        3 * ks <= centres.size,
        knees > _CLEAR_KNEE + _KNEE_NOISE * np.sqrt(ks / total),
        steps[ks - 2] > _SHARP_STEP * np.maximum(steps[ks - 1], errors[ks - 1] / ks),
    )
    index[ks == previous] *= _LOYALTY if clear.any() else _LOYALTY_UNCLEAR
    padded = np.concatenate([[0.0], index, [0.0]])
    peaks = clear & (index >= padded[:-2]) & (index >= padded[2:])
    if peaks.any():
        return int(ks[peaks][index[peaks].argmax()]), True
    return int(ks[index[: _FEW - 1].argmax()]), False


def _natural_fall(errors: _Curve) -> float:
    """Return the power of k by which the error falls with no groups at all.

    The index assumes 1. Along a line or a curve it is 2, and the index would grow without end.
    """
    powers = range(1, max(len(errors).bit_length() - 3, 2))
    falls = [errors[2**n - 1] / errors[min(2 ** (n + 1), len(errors)) - 1] for n in powers[-3:]]
    return min(max(math.log2(min(falls)), 1.0), 2.0) if len(powers) > 2 else 1.0


def _knees(errors: _Curve, ks: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return how much more the error fell from k / 2 to k than it does from k to 2k, in logs."""
    curve = np.log(np.arange(1.0, len(errors) + 1)), np.log(errors)
    half, whole, double = np.interp(np.log(ks * _HALF_TO_DOUBLE), *curve)
    knees: NDArray[np.float64] = (half - whole) - (whole - double)
    return knees
