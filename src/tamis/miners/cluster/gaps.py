"""Centres whose rows had missing cells, and guesses for the cells that none of them had.

Ward's tree and k-means need whole points. A guess only places a centre among the others: it has
no weight in any mean, and the first real value replaces it.
"""

from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding
from tamis.columns.neighbours import Blocks, Point, better, distances, to_blocks, winner
from tamis.jit import inline, lean
from tamis.jit.lanes import (
    LANES,
    divide,
    load,
    lowest,
    minimum,
    multiply_add,
    splat,
    store,
    total,
    where_less,
)
from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.outliers import Partition

_AS_NEAR = 9.0  # in squared distance


def widths_of(encoding: Encoding) -> list[int]:
    """Return how many features each column has."""
    return [1] * encoding.numbers + [categories.width for categories in encoding.categories]


def first_features(encoding: Encoding) -> NDArray[np.int64]:
    """Return the place of each column's first feature, which is missing when the column is."""
    return np.array([0, *accumulate(widths_of(encoding)[:-1])])


def presence_in(encoding: Encoding, theirs: Encoding, centres: Centres) -> NDArray[np.float32]:
    """Return the presence of another model's centres, for the features of `encoding`."""
    known = dict(zip(theirs.features, centres.presence().T[first_features(theirs)], strict=True))
    columns = [known.get(name, np.zeros(centres.size, np.float32)) for name in encoding.features]
    return np.column_stack(columns).repeat(widths_of(encoding), axis=1)


def with_guesses(centres: Centres) -> Centres:
    """Fill each such cell from the centres that have it, and are nearest in the other cells."""
    if centres.present is None or (known := centres.present > 0).all():
        return centres
    points = np.where(known, centres.points, np.float32(np.nan))
    blocks, barred = to_blocks(centres.points), to_blocks(np.where(known, 1e-12, np.inf))
    barred[barred > 1] = np.inf
    _guess(points, blocks, barred, np.empty(len(blocks) * LANES, np.float32))
    return centres._replace(points=points)


def with_gaps_marked(centres: Centres, columns: NDArray[np.int64]) -> Centres:
    """Add a feature that is 1 for each guess, so that centres with unlike columns merge last."""
    if centres.present is None or not (guessed := centres.present[:, columns] == 0).any():
        return centres
    return Centres(np.hstack([centres.points, guessed[:, guessed.any(axis=0)]]), *centres[1:4])


def spreads_of_present(centres: Centres, found: Partition, numbers: int) -> NDArray[np.float64]:
    """Return each cluster's squared radius as a row's score has it.

    That is over the cells that were there, and scaled up for the numbers that were not.
    """
    inliers, labels = centres.take(found.labels >= 0), found.labels[found.labels >= 0]
    gaps, present = inliers.points - found.clusters.points[labels], inliers.presence()
    squared = inliers.spreads + np.einsum("ij,ij,ij->i", gaps, gaps, present)
    cells = np.maximum(present[:, :numbers].sum(axis=1), 1) / max(numbers, 1)
    errors, counts = (
        np.bincount(labels, inliers.weights * v, found.clusters.size) for v in (squared, cells)
    )
    spreads: NDArray[np.float64] = errors / (counts + 1e-300) + found.blur
    return spreads


@lean
def _guess(
    points: NDArray[np.float32], blocks: Blocks, barred: Blocks, squared: NDArray[np.float32]
) -> None:
    """Replace each NaN by a mean weighted with the 8th power of 1 / squared distance.

    If the centres that have the cell are all far, as those of another kind of device are, many
    count alike, and the guesses make no groups of their own. If one is about as near as any
    centre, it alone counts, since a mean could fall into the gap between two groups.
    """
    size = blocks.shape[1] * LANES
    for member in range(len(points)):
        point, beside = points[member], -1.0
        for feature in range(len(point)):
            if point[feature] == point[feature]:
                continue
            if beside < 0:
                beside = _measure(blocks, point, member, squared)
            best, best_block = splat(np.inf), splat(0.0)
            for block in range(len(blocks)):
                costs = load(squared, block * LANES) + load(barred, block * size + feature * LANES)
                best, best_block = better(best, best_block, costs, block)
            slot, least = winner(best, best_block)
            if least < _AS_NEAR * beside:
                point[feature] = blocks[slot >> 4, feature, slot & 15]
                continue
            sums = weights = splat(0.0)
            for block in range(len(blocks)):
                at = block * size + feature * LANES
                weight = divide(
                    splat(min(float(least), 1e37)), load(squared, block * LANES) + load(barred, at)
                )
                weight = where_less(weight, splat(0.01), splat(0.0), weight * weight)
                weight = (weight * weight) * (weight * weight)
                sums, weights = multiply_add(weight, load(blocks, at), sums), weights + weight
            point[feature] = float(total(sums)) / max(float(total(weights)), 1.0)


@inline
def _measure(blocks: Blocks, point: Point, own: int, squared: NDArray[np.float32]) -> float:
    """Fill in the squared distance to each centre, and return the least to any other."""
    best = splat(1e37)
    for block in range(len(blocks)):
        store(squared, block * LANES, distances(blocks, block, block, point)[0])
        squared[own] = 1e37
        best = minimum(load(squared, block * LANES), best)
    return float(lowest(best)) + 1e-12
