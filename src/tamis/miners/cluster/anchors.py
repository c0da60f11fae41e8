"""A first guess at a row's centre, so that a steady stream need not be held against them all.

Centres lie in the order of their tree, so neighbours share blocks. An anchor is the mean of a
branch. A row goes to its nearest anchor, which names two blocks to search.

`anchors[block, :, lane]` holds -2 times the anchor, then its squared length, then the first of
its blocks: the squared distance to a row, less a constant, is then one product a feature.
"""

import numpy as np
from numpy.typing import NDArray

from tamis._jit import inline, lean
from tamis._lanes import LANES, Lanes, load, lowest, minimum, multiply_add, splat, tag_of, tagged
from tamis.miners.cluster.centres import Centres
from tamis.miners.features.neighbours import Blocks, to_blocks

ROWS_AT_ONCE = 4
_ANCHOR_BITS = 255


def place_anchors(
    anchors: Blocks, centres: Centres, seams: NDArray[np.float64], blocks: int
) -> None:
    """Index the first centres, which are in tree order with these seams between them."""
    starts = np.zeros(len(seams) + 2, np.bool_)
    _split_branches(np.argsort(-seams, kind="stable"), starts, len(anchors) * LANES)
    means = centres.pooled(np.cumsum(starts[:-1]) - 1).points
    table = np.zeros((len(anchors) * LANES, anchors.shape[1]))
    table[:, -2] = 1e30
    table[: len(means), :-2] = -2 * means
    table[: len(means), -2] = np.square(means).sum(axis=1)
    table[: len(means), -1] = np.minimum(np.flatnonzero(starts[:-1]) // LANES, blocks - 2)
    to_blocks(table, out=anchors)


@lean
def _split_branches(widest_first: NDArray[np.int64], starts: NDArray[np.bool_], most: int) -> None:
    """Cut branches until each lies in two blocks, then spend what is left on the widest seams."""
    starts[0] = starts[-1] = True
    branches = 1
    for spare in range(2):
        for seam in widest_first:
            if branches == most or starts[seam + 1]:
                continue
            first, last = seam, seam + 1
            while not starts[first]:
                first -= 1
            while not starts[last + 1]:
                last += 1
            if spare or last // LANES - first // LANES > 1:
                starts[seam + 1] = True
                branches += 1


@inline
def route(anchors: Blocks, points: NDArray[np.float32], row: int, out: NDArray[np.int32]) -> None:
    """Write the first block to search for four rows from `row`, or -1 if one has a gap."""
    width = points.shape[1]
    size = anchors.shape[1] * LANES
    best_a = best_b = best_c = best_d = splat(np.inf)
    for block in range(0, len(anchors), 2):
        at = block * size
        a = b = c = d = load(anchors, at + width * LANES)
        a2 = b2 = c2 = d2 = load(anchors, at + size + width * LANES)
        for feature in range(width):
            one, two = load(anchors, at), load(anchors, at + size)
            at += LANES
            value = splat(points[row, feature])
            a, a2 = multiply_add(one, value, a), multiply_add(two, value, a2)
            value = splat(points[row + 1, feature])
            b, b2 = multiply_add(one, value, b), multiply_add(two, value, b2)
            value = splat(points[row + 2, feature])
            c, c2 = multiply_add(one, value, c), multiply_add(two, value, c2)
            value = splat(points[row + 3, feature])
            d, d2 = multiply_add(one, value, d), multiply_add(two, value, d2)
        best_a, best_b = _better(best_a, a, a2, block), _better(best_b, b, b2, block)
        best_c, best_d = _better(best_c, c, c2, block), _better(best_d, d, d2, block)
    out[row], out[row + 1] = _first_block(anchors, best_a), _first_block(anchors, best_b)
    out[row + 2], out[row + 3] = _first_block(anchors, best_c), _first_block(anchors, best_d)


@inline
def _better(best: Lanes, one: Lanes, two: Lanes, block: int) -> Lanes:
    one = tagged(one, block * LANES, _ANCHOR_BITS)
    return minimum(best, minimum(one, tagged(two, (block + 1) * LANES, _ANCHOR_BITS)))


@inline
def _first_block(anchors: Blocks, best: Lanes) -> int:
    least = lowest(best)
    if not abs(least) < 1e29:
        return -1
    anchor = tag_of(least, _ANCHOR_BITS)
    return int(anchors[anchor >> 4, anchors.shape[1] - 1, anchor & 15])
