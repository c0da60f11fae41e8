"""Telling a gap between two clusters from a cut through one.

The separation of two pieces is the distance between their means over their standard deviation
along that line. The halves of a bell are 2.65 apart, and those of an even spread 3.46.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels

_ONE_BELL = 2.85
_SKEWED = 0.3
_TOUCHING = 3.8
_NEARLY_TOUCHING = 5.5
_CLEAR_GAP = 1.3  # times the widest separation that counts as touching


def is_one_bell(centres: Centres, halves: Labels) -> bool:
    """Tell whether no feature is skewed, and the halves are as close as a normal one's."""
    if halves.min() == halves.max():
        return True
    noise = 1 / np.sqrt(centres.weights.sum())
    shares = centres.weights / centres.weights.sum()
    gaps = centres.points - shares @ centres.points
    skew = np.abs(shares @ (gaps * gaps * gaps)) / (centres.variances() ** 1.5 + 1e-30)
    close = _separations(centres, halves)[0, 1] < _ONE_BELL + 4 * noise
    return bool(close and skew.max() < _SKEWED + 10 * noise)


def join_touching(centres: Centres, pieces: Labels, loosely: bool) -> Labels | None:
    """Return a group for each piece, if touching pieces form groups with clear gaps between.

    `loosely` is for arbitrary pieces, whose separations are less sure.
    """
    separations = _separations(centres, pieces)
    for touching in (_TOUCHING, _NEARLY_TOUCHING)[: 1 + loosely]:
        groups = _components(separations < touching)
        across = separations[groups[:, np.newaxis] != groups]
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


def _separations(centres: Centres, labels: Labels) -> NDArray[np.float64]:
    pieces = centres.pooled(labels)
    means, width = pieces.points.astype(np.float64), centres.points.shape[1]
    members = (labels == np.arange(pieces.size)[:, np.newaxis]) * centres.weights
    members /= pieces.weights[:, np.newaxis] + 1e-300
    along = (centres.points - means.take(labels, 0)) @ means.T
    along -= along[np.arange(len(labels)), labels, np.newaxis]
    lengths = np.square(means).sum(axis=1)
    squared = np.maximum(lengths + lengths[:, np.newaxis] - 2 * means @ means.T, 0)
    np.fill_diagonal(squared, 0)
    # Centres are thinnest across a gap, so most of their own spread lies in other directions.
    own = members @ centres.spreads / (3 * width)
    deviations = np.sqrt(members @ np.square(along) + squared * own[:, np.newaxis])
    separations: NDArray[np.float64] = 2 * squared / (deviations + deviations.T + 1e-30)
    return separations
