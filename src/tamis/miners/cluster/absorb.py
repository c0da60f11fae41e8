"""The LWC rule: a row joins its nearest centre if within the threshold, else it starts one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis._jit import inline, kernel
from tamis._lanes import LANES, lowest, minimum, tag_of, tagged
from tamis.miners.cluster.anchors import ROWS_AT_ONCE, route
from tamis.miners.cluster.state import NO_OWNER
from tamis.miners.features.encoding import Features
from tamis.miners.features.neighbours import Blocks, Point, distances, nearest
from tamis.miners.features.scaler import FACTOR, OFFSET, Scaler, is_spike, observe, standardise

Records = NDArray[Any]

# While the anchors are in use the scale is steady, and one row in 64 is enough to follow it.
_SAMPLE_BITS = 6
_GOLDEN = 0x61C88647  # spreads the sampled rows evenly, with no period of its own
_WINDOW_BITS = 2 * LANES - 1


@kernel
def absorb(
    rows: Features,
    control: Records,
    state: Records,
    scaler: Scaler,
    centres: Blocks,
    tallies: Records,
    anchors: Blocks,
) -> int:
    """Mine rows until the frame ends or the memory is full. Return how many that took, else 0."""
    width = rows.shape[1]
    # Rows are scaled and routed a stage at a time, which no row's result depends on.
    stage = min(max(512 // width, 2 * ROWS_AT_ONCE), 64, len(rows)) if state[0]["indexed"] else 1
    padded = -(-stage // ROWS_AT_ONCE) * ROWS_AT_ONCE
    points = np.zeros((padded, width), np.float32)
    scale = np.empty((2 * stage, width))
    routes = np.empty(padded, np.int32)
    return _absorb(rows, control, state, scaler, centres, tallies, anchors, points, scale, routes)


@inline
def _absorb(
    rows: Features,
    control: Records,
    state: Records,
    scaler: Scaler,
    centres: Blocks,
    tallies: Records,
    anchors: Blocks,
    points: NDArray[np.float32],
    scale: NDArray[np.float64],
    routes: NDArray[np.int32],
) -> int:
    own, seen = state[0], control[0]["rows"]
    stop = min(len(rows), max(own["due"] - seen, 1))
    within = np.float32(min(control[0]["threshold"], 1e16) ** 2)
    row, stale = 0, True
    while row < stop and own["count"] < own["limit"]:
        staged = min(len(scale) // 2, stop - row)
        routes[0] = -1
        if own["indexed"]:
            if stale:
                _tile_scale(scaler, scale)
            _scale_stage(rows, row, staged, scale, points)
            for at in range(0, staged, ROWS_AT_ONCE):
                route(anchors, points, at, routes)
        stale = False
        for at in range(staged):
            point = points[at]
            if routes[at] >= 0 and _join_near(centres, tallies, routes[at], point, within):
                if ((seen + row) * _GOLDEN >> 32 - _SAMPLE_BITS) % (1 << _SAMPLE_BITS) == 0:
                    stale = observe(scaler, rows, row, float(1 << _SAMPLE_BITS))
            else:
                stale = observe(scaler, rows, row, 1.0)
                missing = standardise(scaler, rows, row, point)
                own["misses"] += 1
                own["missing"] += missing
                if missing < len(point) and _join_or_start(state, centres, tallies, point, within):
                    # No threshold would stop a spike, so it must not push the threshold up.
                    control[0]["births"] += not is_spike(scaler, rows, row)
            row += 1
            if stale or own["count"] == own["limit"]:
                break
    control[0]["rows"] = seen + row
    return row if seen + row >= own["due"] or own["count"] == own["limit"] else 0


@inline
def _tile_scale(scaler: Scaler, scale: NDArray[np.float64]) -> None:
    """Repeat the offsets, then the factors, so that a stage is scaled in one flat loop."""
    stage = len(scale) // 2
    for row in range(stage):
        for feature in range(scale.shape[1]):
            is_number = feature < scaler.shape[1]
            scale[row, feature] = scaler[OFFSET, feature] if is_number else 0.0
            scale[stage + row, feature] = scaler[FACTOR, feature] if is_number else 1.0


@inline
def _scale_stage(
    rows: Features, row: int, count: int, scale: NDArray[np.float64], points: NDArray[np.float32]
) -> None:
    values, scaled = rows[row:].flat, points.flat
    offsets, factors = scale.flat, scale[len(scale) // 2 :].flat
    for cell in range(count * rows.shape[1]):
        scaled[cell] = (values[cell] - offsets[cell]) * factors[cell]


@inline
def _join_near(
    centres: Blocks, tallies: Records, block: int, point: Point, within: np.float32
) -> bool:
    one, two = distances(centres, block, block + 1, point)
    least = lowest(minimum(tagged(one, 0, _WINDOW_BITS), tagged(two, LANES, _WINDOW_BITS)))
    if not least <= within:
        return False
    _join(centres, tallies, block * LANES + tag_of(least, _WINDOW_BITS), point, least)
    return True


@inline
def _join_or_start(
    state: Records, centres: Blocks, tallies: Records, point: Point, within: np.float32
) -> bool:
    """Search every centre of the newest vector. Return whether the row started one."""
    count = state[0]["count"]
    first = count - count % state[0]["vector"]
    slot = -1
    if count > first:
        slot, squared = nearest(centres, first, count, point)
        if squared <= within:
            _join(centres, tallies, slot, point, squared)
            return False
    for feature in range(len(point)):
        value = point[feature]
        if value != value:  # a missing cell is taken from the nearest centre
            value = centres[slot >> 4, feature, slot & 15] if slot >= 0 else np.float32(0)
        centres[count >> 4, feature, count & 15] = value
    tally = tallies[count]
    tally["weight"], tally["spread"], tally["owner"] = 1.0, 0.0, NO_OWNER
    state[0]["count"] += 1
    return True


@inline
def _join(centres: Blocks, tallies: Records, slot: int, point: Point, squared: np.float32) -> None:
    place = np.uint64(slot)  # unsigned, so that indexing does not test for a negative
    tally = tallies[place]
    tally["weight"] += 1.0
    share = np.float32(1.0) / np.float32(tally["weight"])
    tally["spread"] += (squared - squared * share - tally["spread"]) * share
    block, lane = place >> np.uint64(4), place & np.uint64(15)
    for feature in range(len(point)):
        if point[feature] == point[feature]:
            centres[block, feature, lane] += (
                point[feature] - centres[block, feature, lane]
            ) * share
