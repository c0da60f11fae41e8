"""From many weighted centres to a few clusters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.scaler import FACTOR, Scaler, unscale
from tamis.columns.steps import steps_of
from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.finding_k import find_clusters, judge
from tamis.miners.cluster.kmeans import breathe, cut
from tamis.miners.cluster.outliers import NOISY, Partition, around_means, without_outliers
from tamis.miners.cluster.ward import Tree

_ROUNDING = 4e-6  # what rescaling float32 centres can do to equal values
_DITHERED = 512
_FINE_CUT = 128


def partition(
    centres: Centres, tree: Tree, scaler: Scaler, k: int | None, thorough: bool
) -> Partition:
    """Make k clusters, or as many as there are. `thorough` also searches for a lower error."""
    if centres.size == 0:
        return Partition(centres, np.empty(0, np.int64))
    steps = _steps(centres, scaler)
    blur = float(steps @ steps / 12)
    if k is not None:
        fit = cut(whole := centres.without_gaps(), tree, k)
        fit = breathe(whole, fit, k) if thorough and not tree.is_sharp(k) else fit
        return around_means(centres, fit.labels, blur)
    found = without_outliers(centres, find_clusters(*_dithered(centres, tree, steps)), blur)
    if centres.weights[found.labels < 0].sum() > NOISY * centres.weights.sum():
        # That much noise can hide the gap between two clusters, so look again without it.
        inliers = centres.take(found.labels >= 0)
        clusters = find_clusters(*_dithered(inliers, Tree.of(inliers), steps))
        found = without_outliers(centres, clusters, blur)
    return found


def verdict(centres: Centres, found: Partition, scaler: Scaler) -> dict[str, Any]:
    """Return what `judge` makes of the clusters that were found among these centres."""
    inliers = centres.without_gaps().take(found.labels >= 0)
    return judge(*_dithered(inliers, Tree.of(inliers), _steps(centres, scaler)), found.clusters)


def _steps(centres: Centres, scaler: Scaler) -> NDArray[np.float64]:
    """Return each number column's step, scaled. A centre of equal rows is a repeated value."""
    factors = scaler[FACTOR]
    points, weights = centres.points[:, : len(factors)], centres.weights
    if centres.present is not None:
        points = np.where(centres.present[:, : len(factors)] > 0, points, np.float32(np.nan))
    if (pure := (centres.spreads < _ROUNDING**2) & (weights > 1.5)).any():
        points, weights = (
            np.vstack([points, points[pure]]),
            np.append(weights, np.zeros(pure.sum())),
        )
    slack = _ROUNDING / np.where(factors > 0, factors, 1)
    steps: NDArray[np.float64] = steps_of(unscale(scaler, points), weights, slack) * factors
    return steps


def _dithered(centres: Centres, tree: Tree, steps: NDArray[np.float64]) -> tuple[Centres, Tree]:
    """Spread the centres evenly over their steps, so that a level does not look like a group."""
    if not steps.any():
        return centres, tree
    total, width = centres.weights.sum(), centres.points.shape[1]
    coarse = np.flatnonzero(steps**2 * width > 6 * tree.steps()[_FINE_CUT:].sum() / total)
    if not len(coarse):
        return centres, tree
    copies = np.minimum(_DITHERED / total, 1) * centres.weights
    copies = np.maximum(copies.round(), 1).astype(np.int64)
    shared = centres._replace(weights=centres.weights / copies)
    dithered = shared.take(np.arange(centres.size).repeat(copies))
    # Multiples of an irrational number fall more evenly than random ones do.
    offsets = np.outer(np.arange(dithered.size), np.sqrt(4 * np.arange(len(coarse)) + 2)) % 1
    dithered.points[:, coarse] += (offsets - 0.5) * steps[coarse]
    return dithered, Tree.of(dithered)
