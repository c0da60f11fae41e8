"""From many weighted centres to a few clusters, and the outliers that belong to none."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.finding_k import choose_k
from tamis.miners.cluster.kmeans import Fit, breathe, lloyd
from tamis.miners.cluster.separation import is_one_bell, join_touching
from tamis.miners.cluster.state import NO_OWNER
from tamis.miners.cluster.ward import Tree

OUTLIER_SCORE = 3.0
"""A row this many radii from its cluster's mean is an outlier."""
DIFFUSE = 2.5
"""A light group this many times as wide as the clusters may be noise."""

_NEGLIGIBLE = 0.015  # of an average cluster's weight
_NOISY = 0.01
_LIGHT = 0.5
_APART = 4.0  # radii between means; pieces of an even haze are under 3.5 apart
_SURE_STEP = 1.8
_CHANCE_KNEES = 6
_PIECES = 24
_CENTRES_A_PIECE = 12


class Partition(NamedTuple):
    """The clusters, and each centre's cluster, or -1 for an outlier.

    A cluster's spread is its squared radius. Its weight leaves out the outliers.
    """

    clusters: Centres
    labels: Labels


def partition(centres: Centres, tree: Tree, k: int | None, thorough: bool) -> Partition:
    """Make k clusters, or as many as there are. `thorough` also searches for a lower error."""
    if centres.size == 0:
        return Partition(centres, np.empty(0, np.int64))
    if k is not None:
        fit = _cut(centres, tree, k)
        clusters = centres.pooled((breathe(centres, fit, k) if thorough else fit).labels)
        clusters = clusters.take(clusters.weights > 0)
        core, labels = _without_outliers(centres, clusters)
        return Partition(core._replace(points=clusters.points), labels)
    found = _without_outliers(centres, _find_clusters(centres, tree))
    if centres.weights[found.labels < 0].sum() > _NOISY * centres.weights.sum():
        # That much noise can hide the gap between two clusters, so look again without it.
        inliers = centres.take(found.labels >= 0)
        return _without_outliers(centres, _find_clusters(inliers, Tree.of(inliers)))
    return found


def _find_clusters(centres: Centres, tree: Tree) -> Centres:
    k, clear = choose_k(centres, tree, previous=len(set(centres.owners.tolist()) - {NO_OWNER}))
    # A column of noise stretches clusters, and the index then cuts them up or runs them together.
    sure = clear and tree.step_at(k) > _SURE_STEP
    pieces = k if sure else min(_PIECES, centres.size // _CENTRES_A_PIECE)
    if pieces > 2 and (groups := _between_gaps(centres, _cut(centres, tree, pieces), not sure)):
        return groups.take(_are_real(groups))
    # In one column, a few greedy cuts through a bell can show a knee by chance.
    doubtful = not clear or (centres.points.shape[1] == 1 and 2 < k <= _CHANCE_KNEES)
    if doubtful and is_one_bell(centres, _cut(centres, tree, 2).labels):
        k = 1
    clusters = centres.pooled(_cut(centres, tree, k).labels)
    return clusters.take(_are_real(clusters))


def _between_gaps(centres: Centres, fit: Fit, loosely: bool) -> Centres | None:
    real = _are_real(centres.pooled(fit.labels))
    members = centres.take(real[fit.labels])
    pieces = (np.cumsum(real) - 1)[fit.labels[real[fit.labels]]]
    if (groups := join_touching(members, pieces, loosely)) is None:
        return None
    clusters = members.pooled(groups[pieces])
    # Rows go to the nearest mean, so that rule has to give the same groups.
    astray = lloyd(members, clusters.points, rounds=1).labels != groups[pieces]
    return clusters if members.weights[astray].sum() < _NOISY * members.weights.sum() else None


def _cut(centres: Centres, tree: Tree, k: int) -> Fit:
    return lloyd(centres, centres.pooled(tree.labels(tree.cuts(k))).points)


def radii(clusters: Centres) -> NDArray[np.float64]:
    """Return each cluster's root mean squared radius; one of equal rows borrows from the others."""
    usual = float(clusters.weights @ clusters.spreads / max(clusters.weights.sum(), 1e-300))
    floored: NDArray[np.float64] = np.sqrt(np.maximum(clusters.spreads, max(usual / 100, 1e-10)))
    return floored


def _are_real(clusters: Centres) -> NDArray[np.bool_]:
    """Tell clusters from a few stray rows, a faded cluster, or a piece of background noise."""
    weights, radius = clusters.weights, radii(clusters)
    total = weights.sum()
    average = weights @ weights / total  # as a row sees it, so strays do not lower it
    by_radius = radius.argsort()
    usual = radius[by_radius[weights[by_radius].cumsum().searchsorted(total / 2)]]
    noise = (weights < _LIGHT * average) & (radius > DIFFUSE * usual)
    for cluster in noise.nonzero()[0]:
        gaps = np.linalg.norm(clusters.points - clusters.points[cluster], axis=1)
        noise[cluster] = np.partition(gaps, 1)[1] < _APART * radius[cluster]
    # A newcomer needs twice the weight, so that a fading cluster does not die and return.
    negligible = _NEGLIGIBLE * total / len(weights) * np.where(clusters.owners == NO_OWNER, 2, 1)
    least = np.maximum(negligible, min(2.5, weights.max() / 2))
    real: NDArray[np.bool_] = (weights >= least) & ~noise
    return real


def _without_outliers(centres: Centres, clusters: Centres) -> Partition:
    fit = lloyd(centres, clusters.points, rounds=1)
    labels = fit.labels
    for _ in range(3):
        near = fit.squared <= (OUTLIER_SCORE * radii(clusters)[fit.labels]) ** 2
        labels = np.where(near, fit.labels, -1) if near.any() else labels
        if np.count_nonzero(np.bincount(labels[near])) < clusters.size:
            break
        clusters = centres.pooled(labels)
        if near.all():
            break
    return Partition(clusters, labels)
