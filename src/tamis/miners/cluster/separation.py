"""Telling a gap between two clusters from a cut through one.

The separation of two pieces is the distance between their means over their standard deviation
along that line. The halves of a bell are 2.65 apart, and those of an even spread 3.46.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels

THINNEST = 1 / 3
"""Centres are thinnest across a gap: this is their spread there, over that in any direction."""

_HALVES, _ONE_BELL, _BELL_PIECES = 2.65, 2.85, 3.3
_SKEWED = 0.3
_CENTRES_A_COLUMN = 2
_TOUCHING = 3.8
_NEARLY_TOUCHING = 5.5
_CLEAR_GAP = 1.3  # times the widest separation that counts as touching


def standard_scores(centres: Centres) -> tuple[NDArray[np.float64], Labels]:
    """Return the features that vary, in standard deviations from the mean, and which they are."""
    variances = centres.variances()
    columns = np.flatnonzero(variances > 1e-10)
    gaps = centres.points - centres.weights @ centres.points / centres.weights.sum()
    return gaps[:, columns] / np.sqrt(variances[columns]), columns


def are_unrelated(centres: Centres, scores: NDArray[np.float64]) -> bool:
    """Test the sum of the squared correlations, which by chance is chi-squared."""
    total, width = centres.weights.sum(), scores.shape[1]
    count, pairs = min(total, centres.size), width * (width - 1) / 2
    if count < _CENTRES_A_COLUMN * width:
        return False  # so few could not show that they are related
    products = (scores.T * (centres.weights / total)) @ scores
    squares = (np.square(products).sum() - np.square(products.diagonal()).sum()) / 2
    return bool(squares * count < pairs + 5 * np.sqrt(2 * pairs) + 5)


def is_plain(centres: Centres, k: int = 2, apart: float = 0) -> bool:
    """Tell whether rows are one bell, or columns that have nothing to do with each other.

    They are no bell if k-means can make k pieces of them that are all this far `apart`.
    """
    scores, columns = standard_scores(centres)
    if not len(columns) or are_unrelated(centres, scores):
        return True
    # In few columns, the pieces of a bell are more like those of an even spread.
    if apart > max(_BELL_PIECES, _HALVES + (1.6 + 8 / len(columns)) * by_chance(centres, k)):
        return False
    total = centres.weights.sum()
    shares, noise = centres.weights / total, 1 / np.sqrt(total)
    if np.abs(shares @ (scores * scores * scores)).max() > _SKEWED + 10 * noise:
        return False
    gaps = centres.points - shares @ centres.points
    longest = gaps[(shares * np.square(gaps).sum(axis=1)).argmax()]
    for _ in range(8):
        longest = (shares * (gaps @ longest)) @ gaps
        longest /= np.abs(longest).max() + 1e-300
    halves = (gaps @ longest > 0).astype(np.int64)
    most = _ONE_BELL + max(4 * noise, by_chance(centres, 1))
    return bool(not halves.any() or separations(centres, halves)[0, -1] < most)


def by_chance(centres: Centres, k: Any) -> Any:
    """Return about how much separation k-means gains by chance. Few rows let it gain more."""
    return np.sqrt(k * centres.points.shape[1] / min(centres.weights.sum(), 4 * centres.size))


def join_touching(centres: Centres, pieces: Labels, loosely: bool) -> Labels | None:
    """Return a group for each piece, if touching pieces form groups with clear gaps between.

    `loosely` is for arbitrary pieces, whose separations are less sure.
    """
    apart = separations(centres, pieces)
    for touching in (_TOUCHING, _NEARLY_TOUCHING)[: 1 + loosely]:
        groups = _components(apart < touching)
        across = apart[groups[:, np.newaxis] != groups]
        if len(across) and across.min() > _CLEAR_GAP * touching:
            return np.unique(groups, return_inverse=True)[1]
    return None


def _components(linked: NDArray[np.bool_]) -> Labels:
    groups = np.arange(len(linked))
    while True:
        joined = np.where(linked, groups, len(groups)).min(axis=1)
        if (joined == groups).all():
            return groups
        groups = joined[joined]


def separations(centres: Centres, labels: Labels) -> NDArray[np.float64]:
    """Return the separation of each two pieces."""
    pieces = centres.pooled(labels)
    means, width = pieces.points.astype(np.float64), centres.points.shape[1]
    along = (centres.points - means.take(labels, 0)) @ means.T
    along -= along[np.arange(len(labels)), labels, np.newaxis]
    lengths = np.square(means).sum(axis=1)
    squared = np.maximum(lengths + lengths[:, np.newaxis] - 2 * means @ means.T, 0)
    np.fill_diagonal(squared, 0)
    # Counted and not multiplied, since BLAS would wait for its threads on a busy machine.
    shares = centres.weights / (pieces.weights[labels] + 1e-300)
    pairs = labels[:, np.newaxis] * pieces.size + np.arange(pieces.size)
    variances = np.bincount(pairs.ravel(), (shares[:, np.newaxis] * np.square(along)).ravel())
    own = THINNEST * np.bincount(labels, shares * centres.spreads) / width
    deviations = np.sqrt(variances.reshape(squared.shape) + squared * own[:, np.newaxis])
    apart: NDArray[np.float64] = 2 * squared / (deviations + deviations.T + 1e-30)
    return apart
