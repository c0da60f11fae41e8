"""k-means on weighted centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import Blocks, nearest, to_blocks
from tamis.jit import lean
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.ward import Tree, reduced

_ROUNDS = 30
_DEEPEST_BREATH = 5
_MOST_BREATHS = 20


class Fit(NamedTuple):
    """Each centre's nearest mean, the squared distance to it, and their weighted sum."""

    labels: Labels
    squared: NDArray[np.float64]
    error: float


def lloyd(centres: Centres, means: NDArray[np.float32], rounds: int = _ROUNDS) -> Fit:
    """Assign centres to means, moving the means between rounds, until little changes."""
    labels, squared = np.zeros(centres.size, np.int64), np.zeros(centres.size)
    sums = np.empty((len(means), means.shape[1] + 1))
    error = run_lloyd(
        centres.points, centres.weights, to_blocks(means), sums, labels, squared, rounds
    )
    return Fit(labels, squared, error)


def breathe(centres: Centres, fit: Fit, k: int) -> Fit:
    """Leave a local optimum by adding means where the error is, then merging as many again.

    This is Fritzke's breathing k-means, with Ward's cost choosing what to merge.
    """
    depth = min(_DEEPEST_BREATH, k, centres.size - k)
    for _ in range(_MOST_BREATHS):
        if depth <= 0 or k == 1:
            break
        errors = centres.weights * fit.squared
        worst = np.argsort(-np.bincount(fit.labels, errors), kind="stable")[:depth]
        seeds = [np.argmax(np.where(fit.labels == label, errors, -1)) for label in worst]
        means = np.concatenate([_means(centres, fit).points, centres.points[seeds]])
        trial = lloyd(centres, reduced(_means(centres, lloyd(centres, means)), k).points)
        depth -= trial.error > fit.error * (1 - 1e-3)
        if trial.error < fit.error:
            fit = trial
    return fit


def _means(centres: Centres, fit: Fit) -> Centres:
    means = centres.pooled(fit.labels)
    return means.take(means.weights > 0)


@lean
def run_lloyd(
    points: NDArray[np.float32],
    weights: NDArray[np.float64],
    means: Blocks,
    sums: NDArray[np.float64],
    labels: Labels,
    squared: NDArray[np.float64],
    rounds: int,
) -> float:
    """Move `len(sums)` means in place, fill `labels` and `squared`, and return the error."""
    k, width = len(sums), points.shape[1]
    error = np.inf
    for _ in range(rounds):
        for label in range(k):
            for feature in range(width + 1):
                sums[label, feature] = 0.0
        before, error = error, 0.0
        for member in range(len(points)):
            label, squared[member] = nearest(means, 0, k, points[member])
            labels[member] = label = min(label, k - 1)  # a NaN is nearest to no mean
            error += weights[member] * squared[member]
            sums[label, width] += weights[member]
            for feature in range(width):
                sums[label, feature] += weights[member] * points[member, feature]
        if error >= before * (1 - 2e-4):
            break
        for label in range(k):
            if sums[label, width] > 0:
                for feature in range(width):
                    means[label >> 4, feature, label & 15] = (
                        sums[label, feature] / sums[label, width]
                    )
    return error


def cut(centres: Centres, tree: Tree, k: int) -> Fit:
    """Run k-means from the tree's k branches."""
    return lloyd(centres, centres.pooled(tree.labels(tree.cuts(k))).points)
