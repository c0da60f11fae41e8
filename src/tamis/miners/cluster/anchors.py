"""The index with which a stream is mined without searching every centre for every row.

Centres lie in the order of their tree, so neighbours share blocks. An anchor is the mean of a
branch. A row goes to its nearest anchor, which names the blocks to search beside those of
the newborn centres.

On a steady stream most rows need not search even those. Of the rows inside an anchor's gate,
one in `stride` joins a centre and stands for `stride` rows. The anchor's pool keeps the sum and the
count by which that is off, and `empty_pools` gives them back, so a branch's weight and mean are
exact and only their split among its centres is estimated. Once nearly all rows are pooled, the
anchors are `COARSE`: so few that they are quicker to search, and each names more blocks.

`anchors[block, :, lane]` holds -2 times the anchor, then its `LENGTH`, `START` and `GATE`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.neighbours import (
    Blocks,
    Point,
    Present,
    nearest_on,
    to_blocks,
)
from tamis.jit import inline, lean
from tamis.jit.lanes import (
    LANES,
    Lanes,
    fused_multiply_add,
    load,
    lowest,
    minimum,
    splat,
    tag_of,
    tagged,
    total,
)
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.state import GATE, LENGTH, START

ROWS_AT_ONCE = 4
NO_ROUTE = -1
COARSE = 2  # blocks of anchors

_ANCHOR_BITS = 255
_FOUR, _LANE = np.uint64(4), np.uint64(15)  # unsigned, so that indexing tests for no negative
_SAMPLED_PRESENCE = 0.9  # a pool corrects a mean as if every row had every cell
_LONGEST_STRIDE = 128
_COARSE_STRIDE = 16
_UNGATED = 0.01  # of the weight
_SAMPLES = 1024  # for all centres together, and within the bounds below for each
_SAMPLES_A_CENTRE = 2, 8
_SAMPLES_A_BRANCH = 16
_GATE_RADII = 2.0
_LUMPY = 3.0  # an even branch of n centres in a plane has about n times their own spread


def place_anchors(anchors: Blocks, centres: Centres, widest_first: Labels, k: int) -> int:
    """Index the first centres, in tree order with seams of this rank. Return the stride.

    `k` is the number of clusters on a steady stream, and 0 on one that is changing.
    """
    samples = min(max(_SAMPLES / centres.size, _SAMPLES_A_CENTRE[0]), _SAMPLES_A_CENTRE[1])
    stride = min(max(centres.weights.mean() / samples, 1), _LONGEST_STRIDE) if k else 1
    stride = 1 << int(stride).bit_length() - 1
    if (
        stride >= _COARSE_STRIDE
        and k < COARSE * LANES < len(anchors) * LANES
        and centres.present is None
    ):
        starts = np.zeros(len(widest_first) + 2, np.bool_)
        starts[[0, -1]] = starts[widest_first[: COARSE * LANES - 2] + 1] = True
        branches, gated = _branches(centres, starts, widest_first[: k - 1], stride)
        if branches.weights @ ~gated < _UNGATED * branches.weights.sum():
            _write(anchors, branches, np.flatnonzero(starts), gated)
            return min(2 * stride, _LONGEST_STRIDE)  # a sampled row now searches more centres
    starts = np.zeros(len(widest_first) + 2, np.bool_)
    # One anchor stays unused, so that its first slot marks the end of the last branch.
    _split_branches(widest_first, starts, len(anchors) * LANES - 1)
    branches, gated = _branches(centres, starts, widest_first[: max(k - 1, 0)], stride)
    _write(anchors, branches, np.flatnonzero(starts), gated & (stride > 1))
    return stride


def _branches(
    centres: Centres, starts: NDArray[np.bool_], borders: Labels, stride: int
) -> tuple[Centres, NDArray[np.bool_]]:
    """Return the branches, and which of them may be sampled. `borders` part the clusters."""
    labels = np.cumsum(starts[:-1]) - 1
    branches = centres.pooled(labels)
    gated = (branches.weights > _SAMPLES_A_BRANCH * stride) & _are_even(centres, labels, branches)
    if branches.present is not None:
        seen = branches.present > 0
        gated &= branches.present.min(axis=1, where=seen, initial=1) > _SAMPLED_PRESENCE
    gated[labels[borders[~starts[borders + 1]]]] = False  # these hold more than one cluster
    return branches, gated


def _write(
    anchors: Blocks, branches: Centres, starts: NDArray[Any], gated: NDArray[np.bool_]
) -> None:
    table = np.zeros((len(anchors) * LANES, anchors.shape[1]))
    table[:, LENGTH], table[:, START], table[:, GATE] = 1e30, starts[-1], -np.inf
    used = table[: branches.size]
    used[:, :LENGTH] = -2 * branches.points
    used[:, LENGTH] = np.square(branches.points).sum(axis=1)
    used[:, START] = starts[:-1]
    # In few columns a bell's rows reach farther, in radii. Each row outside costs a full search.
    reach = max(_GATE_RADII**2, 2 + 8 / branches.points.shape[1])
    used[gated, GATE] = reach * branches.spreads[gated] + 1e-12
    to_blocks(table, out=anchors)


def _are_even(centres: Centres, labels: Labels, branches: Centres) -> NDArray[np.bool_]:
    """Tell which branches have no lumps, which sampling would blur."""
    inside = np.bincount(labels, centres.weights * centres.spreads)
    most = _LUMPY * np.bincount(labels) * inside + 1e-12
    return np.less_equal(branches.weights * branches.spreads, most)


@inline
def empty_pools(centres: Blocks, tallies: NDArray[Any], anchors: Blocks, pools: Blocks) -> None:
    """Spread each pool over its branch."""
    width, unpaid = centres.shape[1], 0.0
    for anchor in range(len(pools) - 1):
        first = np.uint64(anchors[anchor >> 4, START, anchor & 15])
        stop = np.uint64(anchors[(anchor + 1) >> 4, START, (anchor + 1) & 15])
        rows, before = float(pools[anchor, width]), 1e-30
        for slot in range(first, stop):
            before += tallies[slot]["weight"]
        # A burst can leave a light branch owing more than it has; all centres then share the rest.
        after = max(before + rows, before / 2)
        unpaid += after - (before + rows)
        for feature in range(np.uint64(width)):
            moment = 0.0
            for slot in range(first, stop):
                moment += tallies[slot]["weight"] * centres[slot >> _FOUR, feature, slot & _LANE]
            shift = (pools[anchor, feature] - rows * moment / before) / max(after, abs(rows))
            for slot in range(first, stop):
                centres[slot >> _FOUR, feature, slot & _LANE] += np.float32(shift)
            pools[anchor, feature] = 0
        pools[anchor, width] = 0
        for slot in range(first, stop):
            tallies[slot]["weight"] *= after / before
    weight = 1e-30
    for tally in tallies:
        weight += tally["weight"]
    for tally in tallies:
        tally["weight"] *= max(1 - unpaid / weight, 0.0)


@inline
def refit_anchors(anchors: Blocks, centres: Blocks, stretch: float) -> None:
    """Put each anchor amid its centres, after a new scale has stretched squared distances."""
    for anchor in range(len(anchors) * LANES - 1):
        own = anchors[anchor >> 4, :, anchor & 15]
        first, stop = int(own[START]), int(anchors[(anchor + 1) >> 4, START, (anchor + 1) & 15])
        if stop > first:
            own[LENGTH], own[GATE] = 0, own[GATE] * max(stretch, 1e-9)
            for feature in range(centres.shape[1]):
                mean = 0.0
                for slot in range(first, stop):
                    mean += centres[slot >> 4, feature, slot & 15] / (stop - first)
                own[feature] = -2 * mean
                own[LENGTH] += mean * mean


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
    """Route four rows from `row`: twice the anchor, plus 1 inside its gate; or `NO_ROUTE`."""
    width = np.uint64(points.shape[1])
    size = anchors.shape[1] * LANES
    row_a, row_b, row_c, row_d = points[row], points[row + 1], points[row + 2], points[row + 3]
    best_a = best_b = best_c = best_d = splat(np.inf)
    # One block at a time, so that the sums fit sixteen registers.
    for block in range(len(anchors)):
        at = block * size
        a = b = c = d = load(anchors, at + size + LENGTH * LANES)
        for feature in range(width):
            cells = load(anchors, at)
            at += LANES
            a = fused_multiply_add(cells, splat(row_a[feature]), a)
            b = fused_multiply_add(cells, splat(row_b[feature]), b)
            c = fused_multiply_add(cells, splat(row_c[feature]), c)
            d = fused_multiply_add(cells, splat(row_d[feature]), d)
        best_a, best_b = _better(best_a, a, block), _better(best_b, b, block)
        best_c, best_d = _better(best_c, c, block), _better(best_d, d, block)
    length_a = length_b = length_c = length_d = np.float32(0)
    whole = points.shape[1] // LANES * LANES
    if whole:
        length_a, length_b = _squared_length(row_a, whole), _squared_length(row_b, whole)
        length_c, length_d = _squared_length(row_c, whole), _squared_length(row_d, whole)
    for feature in range(np.uint64(whole), width):
        length_a += row_a[feature] * row_a[feature]
        length_b += row_b[feature] * row_b[feature]
        length_c += row_c[feature] * row_c[feature]
        length_d += row_d[feature] * row_d[feature]
    out[row], out[row + 1] = _route(anchors, best_a, length_a), _route(anchors, best_b, length_b)
    out[row + 2] = _route(anchors, best_c, length_c)
    out[row + 3] = _route(anchors, best_d, length_d)


@inline
def route_with_gaps(anchors: Blocks, point: Point, room: Present) -> int:
    """Route a row by the cells that it has, never inside a gate."""
    return 2 * nearest_on(anchors, 0, len(anchors) * LANES, point, room, -2.0)[0]


@inline
def is_coarse(anchors: Blocks) -> bool:
    """Tell whether only the first anchors are in use."""
    return len(anchors) > COARSE and bool(anchors[COARSE, LENGTH, 0] > 1e29)


@inline
def slots_of(anchors: Blocks, anchor: int, blocks: int) -> tuple[int, int]:
    """Return where an anchor's branch starts and stops, widened to two blocks at least."""
    first = min(int(anchors[anchor >> 4, START, anchor & 15]) >> 4, blocks - 2) * LANES
    following = min(anchor + 1, len(anchors) * LANES - 1)
    return first, max(int(anchors[following >> 4, START, following & 15]), first + 2 * LANES)


@inline
def _better(best: Lanes, costs: Lanes, block: int) -> Lanes:
    return minimum(best, tagged(costs, block * LANES, _ANCHOR_BITS))


@inline
def _squared_length(point: Point, features: int) -> np.float32:
    """Sum the squares of the first features, which fill whole lanes."""
    squares = splat(0.0)
    for at in range(0, features, LANES):
        squares = fused_multiply_add(load(point, at), load(point, at), squares)
    return total(squares)


@inline
def _route(anchors: Blocks, best: Lanes, length: np.float32) -> int:
    least = lowest(best)
    if not abs(least) + length < np.float32(1e29):  # a missing cell, or a wild one
        return NO_ROUTE
    anchor = tag_of(least, _ANCHOR_BITS)
    gate = anchors[np.uint64(anchor) >> _FOUR, GATE, np.uint64(anchor) & _LANE]
    return 2 * anchor + int(least + length <= gate)
