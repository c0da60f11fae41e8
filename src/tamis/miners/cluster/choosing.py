"""How many clusters there are."""

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.ward import Tree

_MOST_FOUND = 256
_FEW = 8
_MOST_DISTINCT = 32
_CLEAR_KNEE = 0.25
_LOYALTY = 1.02


def choose_k(centres: Centres, tree: Tree, previous: int) -> tuple[int, bool]:
    """Return the k with the best Calinski-Harabasz index, and whether it is a clear one.

    Rows with no groups also have a best index, often at a large k. So k must be at a knee of the
    error curve, which for such rows is straight on log-log axes. Failing that it is small.
    """
    total, inside = centres.weights.sum(), centres.weights @ centres.spreads
    errors = inside + np.append(np.cumsum(np.sort(tree.seams))[::-1], 0)
    errors += errors[0] * 1e-9
    few_values = centres.size <= _MOST_DISTINCT and inside <= errors[0] * 1e-9
    most = centres.size if few_values else max(centres.size // 3, min(centres.size, _FEW))
    most = int(min(most, _MOST_FOUND, total / 2))
    if most < 2 or errors[0] == 0:
        return 1, True
    ks = np.arange(2, most + 1)
    index = (errors[0] / errors[ks - 1] - 1) * (total - ks) / (ks - 1)
    index[ks == previous] *= _LOYALTY
    padded = np.pad(index, 1)
    peaks = (index >= padded[:-2]) & (index >= padded[2:]) & (_knees(errors, ks) > _CLEAR_KNEE)
    if peaks.any():
        return int(ks[peaks][index[peaks].argmax()]), True
    return int(ks[index[: _FEW - 1].argmax()]), False


def _knees(errors: NDArray[np.float64], ks: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return how much more the error fell from k / 2 to k than it does from k to 2k, in logs."""
    curve = np.log(np.arange(1, len(errors) + 1)), np.log(errors)
    half, whole, double = (np.interp(np.log(ks * times), *curve) for times in (0.5, 1, 2))
    knees: NDArray[np.float64] = (half - whole) - (whole - double)
    return knees
