"""How good each number of clusters from 2 to 16 is. So few means fit one block of lanes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import EMPTY, Blocks, distances, winner
from tamis.jit import inline, lean
from tamis.jit.lanes import LANES, load, lowest, multiply_add, splat, store, with_lane
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.kmeans import run_lloyd
from tamis.miners.cluster.separation import THINNEST
from tamis.miners.cluster.ward import Tree

_BRANCHES = 256  # k-means runs on these, and is then judged on all centres
_ROUNDS = 12
_LEAST_ROWS = 5  # a smaller cluster has no spread to speak of
_WEIGHT, _ERROR, _SPREAD = range(3)

_Reals = NDArray[np.float64]


class Trials(NamedTuple):
    """For k = 2, 3, …: the means, the silhouette, and the separation of the two closest clusters.

    A row's silhouette compares its root mean squared distances to the rows of its own cluster and
    of the next nearest (Rousseeuw, 1987). A separation is 0 if no two clusters have five rows.
    """

    blocks: Blocks
    silhouettes: _Reals
    separations: _Reals

    def means(self, k: int) -> NDArray[np.float32]:
        """Return the means of the trial with k clusters."""
        return np.ascontiguousarray(self.blocks[k - 2].T[:k])


def try_each_k(centres: Centres, tree: Tree, most: int) -> Trials:
    """Run k-means from the tree's cut for each k up to `most`, which is at most 16."""
    cuts, width = tree.cuts(_BRANCHES), centres.points.shape[1]
    branches = centres.pooled(tree.labels(cuts))
    splits = cuts.cumsum()[tree.widest_first[: most - 1]]  # the branch at which each cut falls
    trials = Trials(np.empty((most - 1, width, LANES), np.float32), *np.zeros((2, most - 1)))
    sums, labels = np.empty((LANES, width + 1)), np.empty(branches.size, np.int64)
    squared = np.empty(branches.size)
    tallies, moments = np.empty((3, LANES)), np.empty((2 * LANES + 1, LANES), np.float32)
    _try_each_k(
        centres[:3], branches[:3], splits, *trials, sums, labels, squared, tallies, moments
    )  # fmt: skip
    return trials


_Weighted = tuple[NDArray[np.float32], _Reals, _Reals]


@lean
def _try_each_k(
    centres: _Weighted,
    branches: _Weighted,
    splits: Labels,
    blocks: Blocks,
    silhouettes: _Reals,
    separations: _Reals,
    sums: _Reals,
    labels: Labels,
    squared: _Reals,
    tallies: _Reals,
    moments: NDArray[np.float32],
) -> None:
    points, weights, spreads = branches
    for trial in range(len(blocks)):
        k, means = trial + 2, blocks[trial : trial + 1]
        _means_of_cut(points, weights, splits[: k - 1], sums, means)
        run_lloyd(points, weights, means, sums[:k], labels, squared, _ROUNDS)
        for label in range(LANES):
            tallies[_WEIGHT, label] = tallies[_ERROR, label] = 0.0
        for member in range(len(points)):
            tallies[_WEIGHT, labels[member]] += weights[member]
            tallies[_ERROR, labels[member]] += weights[member] * (squared[member] + spreads[member])
        silhouettes[trial] = _silhouette(centres, means, tallies, moments)
        separations[trial] = _least_separation(means, k, tallies, moments)


@inline
def _means_of_cut(
    points: NDArray[np.float32], weights: _Reals, splits: Labels, sums: _Reals, means: Blocks
) -> None:
    width, label = points.shape[1], 0
    for cell in range(sums.size):
        sums.flat[cell] = 0.0
    for member in range(len(points)):
        for split in splits:
            label += split == member
        sums[label, width] += weights[member]
        for feature in range(width):
            sums[label, feature] += weights[member] * points[member, feature]
    for label in range(LANES):
        for feature in range(width):
            weight = sums[label, width]
            means[0, feature, label] = sums[label, feature] / weight if weight > 0 else EMPTY


@inline
def _silhouette(
    centres: _Weighted, means: Blocks, tallies: _Reals, moments: NDArray[np.float32]
) -> float:
    """Return the mean silhouette, and tally what `_least_separation` needs.

    How much nearer a point is to its own mean than to another is linear along the line between
    them. `moments` gets each cluster's sums of that and of its square.
    """
    points, weights, spreads = centres
    total = score = 0.0
    for label in range(LANES):
        total += tallies[_WEIGHT, label]
        moments[2 * LANES, label] = tallies[_ERROR, label] / (tallies[_WEIGHT, label] + 1e-300)
        tallies[_WEIGHT, label] = tallies[_SPREAD, label] = 0.0
        store(moments, label * LANES, splat(0.0))
        store(moments, (LANES + label) * LANES, splat(0.0))
    squared_radii = load(moments, 2 * LANES * LANES)
    for member in range(len(points)):
        squared = distances(means, 0, 0, points[member])[0]
        label, least = winner(squared, splat(0.0))
        weight, spread = weights[member], spreads[member]
        own = least + moments[2 * LANES, label] + spread
        other = lowest(with_lane(squared + squared_radii, label, np.inf)) + spread
        ratio = np.sqrt(min(own, other) / (max(own, other) + 1e-30))
        score += weight * (1 - ratio if own < other else ratio - 1)
        tallies[_WEIGHT, label] += weight
        tallies[_SPREAD, label] += weight * spread
        nearer, at = squared - splat(least), label * LANES
        weighted = nearer * splat(weight / total)
        store(moments, at, load(moments, at) + weighted)
        at += LANES * LANES
        store(moments, at, multiply_add(weighted, nearer, load(moments, at)))
    tallies[_ERROR, 0] = total
    return score / total


@inline
def _least_separation(
    means: Blocks, k: int, tallies: _Reals, moments: NDArray[np.float32]
) -> float:
    least = np.inf
    for one in range(k):
        for other in range(one):
            if min(tallies[_WEIGHT, one], tallies[_WEIGHT, other]) < _LEAST_ROWS:
                continue
            squared = deviations = 0.0
            for feature in range(means.shape[1]):
                squared += (means[0, feature, one] - means[0, feature, other]) ** 2
            for a, b in ((one, other), (other, one)):
                share = tallies[_WEIGHT, a] / tallies[_ERROR, 0]
                variance = max(moments[LANES + a, b] / share - (moments[a, b] / share) ** 2, 0.0)
                own = THINNEST * tallies[_SPREAD, a] / (tallies[_WEIGHT, a] * means.shape[1])
                deviations += np.sqrt(variance / 4 + squared * own)
            least = min(least, 2 * squared / (deviations + 1e-30))
    return least if least < np.inf else 0.0
