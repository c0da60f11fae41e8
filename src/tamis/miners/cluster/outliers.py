"""The rows, and the would-be clusters, that belong to no group."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.kmeans import lloyd

OUTLIER_SCORE = 3.0
"""A row this many radii from its cluster's mean is an outlier."""
DIFFUSE = 2.5
"""A light group this many times as wide as the clusters may be noise."""
NOISY = 0.01
"""Strays count for nothing below this share of the rows."""
NEGLIGIBLE = 0.015
"""A cluster with less than this share of an average one's weight is none."""

_LIGHT = 0.5
_APART = 4.0  # radii between means; pieces of an even haze are under 3.5 apart


class Partition(NamedTuple):
    """The clusters, and each centre's cluster, or -1 for an outlier.

    A cluster's spread is its squared radius. Its weight leaves out the outliers.
    """

    clusters: Centres
    labels: Labels
    blur: float = 0.0
    """What the columns' steps have added to each spread."""


def radii(clusters: Centres) -> NDArray[np.float64]:
    """Return each cluster's root mean squared radius; one of equal rows borrows from the others."""
    usual = float(clusters.weights @ clusters.spreads / max(clusters.weights.sum(), 1e-300))
    floored: NDArray[np.float64] = np.sqrt(np.maximum(clusters.spreads, max(usual / 100, 1e-10)))
    return floored


def are_real(clusters: Centres) -> NDArray[np.bool_]:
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
    negligible = NEGLIGIBLE * total / len(weights) * np.where(clusters.owners < 0, 2, 1)
    least = np.maximum(negligible, min(2.5, weights.max() / 2))
    real: NDArray[np.bool_] = (weights >= least) & ~noise
    return real


def without_outliers(centres: Centres, clusters: Centres, blur: float) -> Partition:
    """Give each centre its nearest cluster unless it is too far, and refit the clusters."""
    fit = lloyd(centres, clusters.points, rounds=1)
    labels, clusters = fit.labels, clusters._replace(spreads=clusters.spreads + blur)
    for turn in range(3):
        near = fit.squared <= np.square(OUTLIER_SCORE * radii(clusters))[fit.labels]
        trial = np.where(near, fit.labels, -1)
        if turn and (trial == labels).all():
            break
        pooled = centres.pooled(trial)
        if np.count_nonzero(pooled.weights) < clusters.size:
            break
        labels, clusters = trial, pooled._replace(spreads=pooled.spreads + blur)
    return Partition(clusters, labels, blur)


def around_means(centres: Centres, labels: Labels, blur: float) -> Partition:
    """Like `without_outliers`, for clusters whose means are those of all their rows."""
    clusters = centres.pooled(labels)
    core = without_outliers(centres, clusters := clusters.take(clusters.weights > 0), blur)
    weights, spreads = core.clusters.weights, core.clusters.spreads
    return core._replace(clusters=clusters._replace(weights=weights, spreads=spreads))
