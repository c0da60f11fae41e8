"""The LWC rule: a row joins its nearest centre if within the threshold, else it starts one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.neighbours import (
    Blocks,
    Point,
    Present,
    distances,
    nearest,
    nearest_on,
)
from tamis.columns.scaler import COUNT, Scaler, is_spike, observe, scale_of, standardise
from tamis.jit import inline, lean
from tamis.jit.bytewise import LINE, prefetch
from tamis.jit.lanes import LANES, lowest, minimum, tag_of, tagged
from tamis.miners.cluster.anchors import NO_ROUTE, ROWS_AT_ONCE, first_block, route, route_with_gaps
from tamis.miners.cluster.state import HINTED, NO_OWNER, UNKNOWN

Records = NDArray[Any]

_GOLDEN = 0x61C88647  # spreads the sampled rows evenly, with no period of its own
_WINDOW_BITS = 2 * LANES - 1
# Past the first rows, a sample of those that fit a centre is enough to follow the scale.
_ROWS_OBSERVED_WHOLE = 8192
_FEW_VALUES = 256
_SCALER_STRIDE = 8
# Past this many, one row moves little, and of the newborn centres only the newest are tried first.
_ROWS_A_CENTRE = 32


def scratch_for(rows: Features) -> tuple[NDArray[Any], ...]:
    """Return room for a stage of these rows: points, routes and features, and the scale."""
    count, width = rows.shape
    stage = min(max(128 // width, 2) * ROWS_AT_ONCE, 64, count)
    padded = -(-stage // ROWS_AT_ONCE) * ROWS_AT_ONCE
    points = np.zeros((padded, width), np.float32)
    return points, np.empty(padded + width, np.int32), np.empty((2 * stage, width))


@lean
def absorb(
    rows: Features,
    points: NDArray[np.float32],
    routes: NDArray[np.int32],
    scale: NDArray[np.float64],
    control: Records,
    state: Records,
    scaler: Scaler,
    centres: Blocks,
    tallies: Records,
    anchors: Blocks,
    pools: NDArray[np.float32],
) -> int:
    """Mine rows until the frame ends or the memory is full. Return how many that took, else -1."""
    own, seen, width = state[0], control[0]["rows"], rows.shape[1]
    stride, stop = own["stride"], min(len(rows), max(own["due"] - seen, 1))
    within = np.float32(min(control[0]["threshold"], 1e16) ** 2)
    # Rows are scaled and routed a stage at a time, which no row's result depends on.
    stage, routes[0] = len(scale) // 2 if stride else 1, NO_ROUTE
    features = routes[len(points) :]
    row, stale = 0, True
    while row < stop and own["count"] < own["limit"]:
        first, staged = row, min(stage, stop - row)
        if stride:
            _route_stage(rows[row : row + staged], scaler, anchors, scale, stale, points, routes)
        stale = False
        while not stale and own["count"] < own["limit"]:
            at = _pool_rows(pools, points, routes, row - first, staged, seen + first, stride)
            row = first + at
            if at == staged:
                break
            point, routed = points[at], routes[at]
            weight = float(stride if routed > 0 and routed & 1 else 1)
            missing = standardise(scaler, rows, row, point) if routed < 0 else 0
            own["missing"] += missing
            early = seen + row <= _ROWS_OBSERVED_WHOLE or _has_news(scaler, point)
            stale = observe(scaler, rows, row, weight) if early else False
            if stale:
                standardise(scaler, rows, row, point)
            slot, squared = -1, np.float32(np.inf)
            if stride and 0 < 2 * missing <= width:  # with fewer cells, the anchor is often wrong
                routed = route_with_gaps(anchors, point, features)
            if routed >= 0:
                slot, squared = _nearest_by_anchor(
                    state, centres, anchors, routed >> 1, point, seen + row
                )
            if not squared <= within:
                slot, squared = _nearest_in_vector(state, centres, point, features)
            skip = _SCALER_STRIDE if squared <= within and weight == 1 else 1
            if not early and _is_sampled(seen + row, skip):
                stale = observe(scaler, rows, row, weight * skip)
            if missing < width and squared <= within:
                _join(centres, tallies, slot, point, squared, weight)
            elif missing < width:
                standardise(scaler, rows, row, point)  # a constant may just have begun to vary
                _place(centres, own["count"], point, slot)
                if own["count"] >= own["vector"]:  # a hint can come from any vector
                    slot, squared = nearest_on(centres, 0, own["count"], point, features, 1.0)
                _start(state, tallies, slot if squared <= own["near"] else -1, weight)
                # No threshold would stop a spike, so it must not push the threshold up.
                control[0]["births"] += not is_spike(scaler, rows, row)
            row += 1
    control[0]["rows"] = seen + row
    return row if seen + row >= own["due"] or own["count"] == own["limit"] else -1


@inline
def _has_news(scaler: Scaler, point: Point) -> bool:
    """Tell whether a row has a value in a column that has had few, or has forgotten them."""
    news = False
    for column in range(np.uint64(scaler.shape[1])):
        news |= (point[column] == point[column]) & (scaler[COUNT, column] < _FEW_VALUES)
    return news


@inline
def _is_sampled(row: int, stride: int) -> bool:
    return bool((row % 2**32 * _GOLDEN % 2**32) * stride < 2**32)


@inline
def _route_stage(
    rows: Features,
    scaler: Scaler,
    anchors: Blocks,
    scale: NDArray[np.float64],
    stale: bool,
    points: NDArray[np.float32],
    routes: NDArray[np.int32],
) -> None:
    stage, width = len(scale) // 2, rows.shape[1]
    if stale:
        # Offsets, then factors, repeated for each row, so that scaling is one flat loop.
        for row in range(stage):
            for feature in range(np.uint64(width)):
                scale[row, feature], scale[stage + row, feature] = scale_of(scaler, feature)
    values, scaled = rows.flat, points.flat
    offsets, factors = scale.flat, scale[stage:].flat
    for cell in range(np.uint64(rows.size)):
        scaled[cell] = (values[cell] - offsets[cell]) * factors[cell]
    for row in range(0, len(rows), ROWS_AT_ONCE):
        # The next stage's rows come from memory while these are routed.
        ahead = 8 * (rows.size + row * width)
        for line in range(ahead, ahead + 8 * ROWS_AT_ONCE * width, LINE):
            prefetch(rows, line)
        route(anchors, points, row, routes)


@inline
def _pool_rows(
    pools: NDArray[np.float32],
    points: NDArray[np.float32],
    routes: NDArray[np.int32],
    start: int,
    stop: int,
    seen: int,
    stride: int,
) -> int:
    """Pool staged rows until one needs a centre, and return its place, or `stop`."""
    width = np.uint64(points.shape[1])
    for at in range(start, stop):
        routed = int(routes[np.uint64(at)])
        if routed < 0 or not routed & 1:
            return at
        sampled = _is_sampled(seen + at, stride)
        owed = np.float32(1 - stride if sampled else 1)
        pool, point = pools[np.uint64(routed >> 1)], points[np.uint64(at)]
        for feature in range(width):
            pool[feature] += owed * point[feature]
        pool[width] += owed
        if sampled:
            return at
    return stop


@inline
def _nearest_by_anchor(
    state: Records, centres: Blocks, anchors: Blocks, anchor: int, point: Point, seen: int
) -> tuple[int, np.float32]:
    """Search the anchor's two blocks, and the newborn centres, which no anchor covers."""
    block = first_block(anchors, anchor, len(centres))
    one, two = distances(centres, block, block + 1, point)
    squared = lowest(minimum(tagged(one, 0, _WINDOW_BITS), tagged(two, LANES, _WINDOW_BITS)))
    slot = block * LANES + tag_of(squared, _WINDOW_BITS)
    first, count = state[0]["kept"], state[0]["count"]
    if seen > _ROWS_A_CENTRE * state[0]["limit"]:
        first = max(first, count - LANES - 1)
    if count > first:
        newborn, its_squared = nearest(centres, first, count, point)
        if its_squared < squared:
            return newborn, its_squared
    return slot, squared


@inline
def _nearest_in_vector(
    state: Records, centres: Blocks, point: Point, features: Present
) -> tuple[int, np.float32]:
    """Search every centre of the newest vector."""
    count = state[0]["count"]
    first = count - count % state[0]["vector"]
    if count == first:
        return -1, np.float32(np.inf)
    return nearest_on(centres, first, count, point, features, 1.0)


@inline
def _start(state: Records, tallies: Records, beside: int, weight: float) -> None:
    """Count a new centre, which takes the hint of the one `beside` it, if any."""
    owner = tallies[beside]["owner"] if beside >= 0 else NO_OWNER
    tally = tallies[state[0]["count"]]
    tally["weight"], tally["spread"], tally["owner"] = weight, 0.0, min(owner, HINTED - owner)
    state[0]["count"] += 1


@inline
def _place(centres: Blocks, slot: int, point: Point, neighbour: int) -> None:
    for feature in range(len(point)):
        value = point[feature] + np.float32(0)  # never UNKNOWN
        if value != value:  # a missing cell is taken from the nearest centre
            value = centres[neighbour >> 4, feature, neighbour & 15] if neighbour >= 0 else UNKNOWN
        centres[slot >> 4, feature, slot & 15] = value


@inline
def _join(
    centres: Blocks, tallies: Records, slot: int, point: Point, squared: np.float32, weight: float
) -> None:
    place = np.uint64(slot)  # unsigned, so that indexing does not test for a negative
    tally = tallies[place]
    tally["weight"] += weight
    share = np.float32(weight / tally["weight"])
    tally["spread"] += (squared - squared * share - tally["spread"]) * share
    block, lane = place >> np.uint64(4), place & np.uint64(15)
    for feature in range(np.uint64(len(point))):
        gap = point[feature] - centres[block, feature, lane]
        moved = centres[block, feature, lane] + gap * share
        centres[block, feature, lane] = moved if gap == gap else centres[block, feature, lane]
