"""Finding the nearest of some stored points for rows in the input's units.

One row is compared with 16 points at a time. A batch turns that round, and compares one point with
16 rows, which spares each row the search for its least lane. Either way a distance is scaled up
for the row's missing numbers, and a row with no cell is at the mean.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.neighbours import Blocks, Point, better, nearest
from tamis.columns.scaler import Scaler, scale_of, scaled, standardise
from tamis.jit import brief, inline, lean, pinned
from tamis.jit.bytewise import LINE, prefetch
from tamis.jit.lanes import (
    LANES,
    Lanes,
    divide,
    fused_multiply_add,
    lane,
    load,
    splat,
    store,
    where_less,
)
from tamis.miners.cluster.centres import Labels

Reals = NDArray[np.float64]


def nearest_to(row: Features, scaler: Scaler, blocks: Blocks, count: int) -> tuple[int, float]:
    """Return one row's nearest slot and its squared distance."""
    return _nearest_slot(row, scaler, blocks, int(count), np.empty(row.shape[1], np.float32))


def assign(
    rows: Features, scaler: Scaler, blocks: Blocks, names: Labels, out: tuple[Labels, Reals]
) -> None:
    """Write the name of each row's nearest slot and, if there is room, its squared distance."""
    _assign(rows, scaler, blocks, names, *out, np.zeros((2, rows.shape[1], LANES), np.float32))


@brief
def nearest_slot(
    row: Features, scaler: Scaler, blocks: Blocks, count: int, point: Point
) -> tuple[int, float]:
    """Like `nearest_to`, with room for the scaled row in `point`."""
    width, missing = len(point), standardise(scaler, row, 0, point)
    numbers = cells = max(scaler.shape[1], 1)
    for feature in range(width if missing == width else 0):
        point[feature] = 0
    for feature in range(scaler.shape[1] if missing else 0):
        cells -= point[feature] != point[feature]
    slot, squared = nearest(blocks, 0, count, point)
    return slot, float(squared) * numbers / max(cells, 1)


_nearest_slot = pinned(nearest_slot)


@lean
def _assign(
    rows: Features,
    scaler: Scaler,
    blocks: Blocks,
    names: Labels,
    named: Labels,
    squared: Reals,
    stage: Blocks,
) -> None:
    for first in range(0, len(rows), LANES):
        stretch = _fill_stage(rows[first:], scaler, stage, len(squared) > 0)
        best, slots = _nearest_in_stage(stage, blocks, len(names))
        for at in range(min(LANES, len(rows) - first)):
            named[np.uint64(first + at)] = names[np.uint64(lane(slots, at))]
            if len(squared):
                squared[first + at] = lane(best * stretch, at)


@inline
def _fill_stage(rows: Features, scaler: Scaler, stage: Blocks, scored: bool) -> Lanes:
    """Write up to 16 scaled rows as one block, and -1 for each cell that is present as a second.

    If rows are `scored`, return the factors that make up for missing numbers.
    """
    width, size = rows.shape[1], rows.shape[1] * LANES
    for line in range(16 * size, 24 * size, LINE):  # the stage after next
        prefetch(rows, line)
    for feature in range(np.uint64(width)):
        offset, factor = scale_of(scaler, feature)
        for at in range(np.uint64(min(LANES, len(rows)))):
            stage[0, feature, at] = scaled(rows[at, feature], offset, factor)
    zero, one = splat(0.0), splat(1.0)
    cells = zero
    for at in range(0, size, LANES):
        cells = cells + where_less(load(stage, at), splat(np.inf), one, zero)
    numbers = zero
    for at in range(0, scaler.shape[1] * LANES * scored, LANES):
        numbers = numbers + where_less(load(stage, at), splat(np.inf), one, zero)
    if_missing = where_less(cells, one, one, zero)
    for at in range(0, size, LANES):
        values = load(stage, at)
        store(stage, at, where_less(values, splat(np.inf), values, zero))
        store(stage, size + at, zero - where_less(values, splat(np.inf), one, if_missing))
    if not scored:
        return one
    stretch = divide(splat(max(scaler.shape[1], 1)), where_less(numbers, one, one, numbers))
    return where_less(cells, one, one, stretch)


@inline
def _nearest_in_stage(stage: Blocks, blocks: Blocks, count: int) -> tuple[Lanes, Lanes]:
    """Return each staged row's least squared distance, and the slot that it is to."""
    width, size = np.uint64(stage.shape[1]), stage.shape[1] * LANES
    best, slots = splat(np.inf), splat(0.0)
    for slot in range(0, count, 2):
        other = min(slot + 1, count - 1)
        mean = blocks[np.uint64(slot >> 4), :, np.uint64(slot & 15)]
        other_mean = blocks[np.uint64(other >> 4), :, np.uint64(other & 15)]
        one, two, at = splat(0.0), splat(0.0), 0
        for feature in range(width):
            values, minus_present = load(stage, at), load(stage, size + at)
            gap = fused_multiply_add(minus_present, splat(mean[feature]), values)
            one = fused_multiply_add(gap, gap, one)
            gap = fused_multiply_add(minus_present, splat(other_mean[feature]), values)
            two = fused_multiply_add(gap, gap, two)
            at += LANES
        best, slots = better(best, slots, one, slot)
        best, slots = better(best, slots, two, other)
    return best, slots
