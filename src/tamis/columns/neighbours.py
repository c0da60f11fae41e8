"""Finding the stored point that is nearest to a row.

Points are float32, in blocks of 16: `blocks[block, feature, lane]`. A slot's number is
`16 * block + lane`, and a slot with no point holds `EMPTY`, far from any row.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.jit import ON_DEVICE, helper, inline
from tamis.jit.lanes import (
    LANES,
    Lanes,
    at_most,
    first_bit,
    lane,
    load,
    lowest,
    minimum,
    multiply_add,
    splat,
    where_less,
)

Blocks = NDArray[np.float32]
Point = NDArray[np.float32]
Present = NDArray[np.int32]
"""Room for the number of each feature."""
EMPTY = 1e17


def to_blocks(points: NDArray[np.floating], out: Blocks | None = None) -> Blocks:
    """Lay out points, one a row, as blocks."""
    count, width = points.shape
    blocks = np.empty((-(-count // LANES), width, LANES), np.float32) if out is None else out
    padded = np.full((len(blocks) * LANES, width), EMPTY, np.float32)
    padded[:count] = points
    blocks[...] = padded.reshape(-1, LANES, width).transpose(0, 2, 1)
    return blocks


def from_blocks(blocks: Blocks, count: int) -> NDArray[np.float32]:
    """Return a copy of the first points, one a row."""
    used = blocks[: -(-count // LANES)]
    return used.transpose(0, 2, 1).copy().reshape(-1, blocks.shape[1])[:count]


@inline
def distances(blocks: Blocks, one: int, other: int, point: Point) -> tuple[Lanes, Lanes]:
    """Return squared distances to two blocks, over the features that `point` has.

    Two at a time, since one sum alone would wait for its own last addition.
    """
    size = blocks.shape[1] * LANES
    first, second = splat(0.0), splat(0.0)
    for feature in range(blocks.shape[1]):
        value = point[feature]
        if value == value:
            gap = load(blocks, one * size + feature * LANES) - splat(value)
            first = multiply_add(gap, gap, first)
            gap = load(blocks, other * size + feature * LANES) - splat(value)
            second = multiply_add(gap, gap, second)
    return first, second


@inline
def nearest(blocks: Blocks, start: int, stop: int, point: Point) -> tuple[int, np.float32]:
    """Return the nearest slot and its squared distance, in the blocks of slots start to stop."""
    last = (stop - 1) // LANES
    best, best_block = splat(np.inf), splat(start // LANES)
    for block in range(start // LANES, last + 1, 2):
        following = min(block + 1, last)
        first, second = distances(blocks, block, following, point)
        best, best_block = better(best, best_block, first, block)
        best, best_block = better(best, best_block, second, following)
    return winner(best, best_block)


@helper
def nearest_on(
    blocks: Blocks, start: int, stop: int, point: Point, room: Present, factor: float
) -> tuple[int, np.float32]:
    """Like `nearest`, for `factor * point` and a long search.

    It first lists in `room` the features that the point has, which spares the search its branches.
    """
    present = 0
    for feature in range(np.uint64(len(point))):
        room[np.uint64(present)] = feature
        present += point[feature] == point[feature]
    size, last = blocks.shape[1] * LANES, (stop - 1) // LANES
    best, best_block = splat(np.inf), splat(start // LANES)
    for block in range(start // LANES, last + 1, 4):
        second, third, fourth = min(block + 1, last), min(block + 2, last), min(block + 3, last)
        a = b = c = d = splat(0.0)
        for place in range(np.uint64(present)):
            value, at = (
                splat(point[np.uint32(room[place])] * np.float32(factor)),
                room[place] * LANES,
            )
            a = _add_square(a, load(blocks, block * size + at) - value)
            b = _add_square(b, load(blocks, second * size + at) - value)
            c = _add_square(c, load(blocks, third * size + at) - value)
            d = _add_square(d, load(blocks, fourth * size + at) - value)
        best, best_block = better(best, best_block, a, block)
        best, best_block = better(best, best_block, b, second)
        best, best_block = better(best, best_block, c, third)
        best, best_block = better(best, best_block, d, fourth)
    return winner(best, best_block)


@inline
def better(best: Lanes, best_block: Lanes, costs: Lanes, block: int) -> tuple[Lanes, Lanes]:
    """Keep, in each lane, the least cost so far and the block that it came from."""
    return minimum(costs, best), where_less(costs, best, splat(block), best_block)


@inline
def winner(best: Lanes, best_block: Lanes) -> tuple[int, np.float32]:
    """Return the slot and the cost of the least of all that `better` has kept."""
    least = lowest(best)
    best_lane = first_bit(at_most(best, least))
    return int(lane(best_block, best_lane)) * LANES + best_lane, least


@inline
def stretched_distances(blocks: Blocks, block: int, stretch: Point, shift: Point) -> Lanes:
    """Return squared distances to one block, with a weight for each feature.

    A feature's gap is `stored * stretch + shift`, which weighs it at no further cost.
    """
    sums, first = splat(0.0), block * blocks.shape[1]
    for feature in range(blocks.shape[1]):
        stored = load(blocks, (first + feature) * LANES)
        gap = multiply_add(stored, splat(stretch[feature]), splat(shift[feature]))
        sums = _add_square(sums, gap)
    return sums


@inline
def _add_square(sums: Lanes, gap: Lanes) -> Lanes:
    return multiply_add(gap, gap, sums)


@inline
def nearest_in_lanes(
    blocks: Blocks, start: int, stop: int, stretch: Point, shift: Point, backwards: bool
) -> tuple[Lanes, Lanes]:
    """Return each lane's least stretched distance in the blocks start to stop, and its block.

    The 16 winners stand in for the 16 nearest points: they hold the nearest, and most of the
    next few, and need no sorting. The direction does not change them. Turn it at each row, and a
    search begins with the blocks that the last one left in the processor's cache.
    """
    fours = 0 if ON_DEVICE else (stop - start) // 4
    best, best_block = _nearest_in_fours(blocks, start, fours, stretch, shift, backwards)
    for block in range(start + 4 * fours, stop):
        costs = stretched_distances(blocks, block, stretch, shift)
        best, best_block = better(best, best_block, costs, block)
    return best, best_block


@inline
def _nearest_in_fours(
    blocks: Blocks, start: int, fours: int, stretch: Point, shift: Point, backwards: bool
) -> tuple[Lanes, Lanes]:
    """Search four blocks at a time, since one sum alone would wait for its own last addition."""
    best, best_block, size = splat(np.inf), splat(start), blocks.shape[1] * LANES
    block, stride = (start + 4 * fours - 4, -4) if backwards else (start, 4)
    first = splat(block)
    for _ in range(fours):
        a = b = c = d = splat(0.0)
        for feature in range(blocks.shape[1]):
            factor, term = splat(stretch[feature]), splat(shift[feature])
            at = block * size + feature * LANES
            a = _add_square(a, multiply_add(load(blocks, at), factor, term))
            b = _add_square(b, multiply_add(load(blocks, at + size), factor, term))
            c = _add_square(c, multiply_add(load(blocks, at + 2 * size), factor, term))
            d = _add_square(d, multiply_add(load(blocks, at + 3 * size), factor, term))
        # A tie goes to the earlier place.
        ab, cd = minimum(b, a), minimum(d, c)
        in_ab = where_less(b, a, splat(1.0), splat(0.0))
        place = first + where_less(cd, ab, where_less(d, c, splat(3.0), splat(2.0)), in_ab)
        costs = minimum(cd, ab)
        if backwards:
            best_block = where_less(best, costs, best_block, place)
        else:
            best_block = where_less(costs, best, place, best_block)
        best, block, first = minimum(costs, best), block + stride, first + splat(stride)
    return best, best_block
