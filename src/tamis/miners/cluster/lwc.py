"""The LWC rule: a row joins its nearest centre if within the threshold, else it starts one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.neighbours import (
    Blocks,
    Point,
    Present,
    nearest,
    nearest_on,
)
from tamis.columns.scaler import COUNT, Scaler, is_spike, observe, rescale, scale_of, standardise
from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.jit import inline, lean
from tamis.jit.bytewise import LINE, prefetch
from tamis.jit.lanes import LANES
from tamis.miners.cluster.anchors import (
    COARSE,
    NO_ROUTE,
    ROWS_AT_ONCE,
    is_coarse,
    route,
    route_with_gaps,
    slots_of,
)
from tamis.miners.cluster.state import (
    ANCHORS_AT,
    BORN,
    CENTRES_AT,
    CONTROL_AT,
    ID_LIMIT,
    POOLS_AT,
    PRESENT_AT,
    SCALER_AT,
    STATE,
    STATE_AT,
    TALLIES_AT,
    TALLY,
)

Records = NDArray[Any]
ALL_MINED, FRAME_OVER, FIRST_GAP = range(3)
LEAST_THRESHOLD = 1e-5

_GOLDEN = 0x61C88647  # spreads the sampled rows evenly, with no period of its own
# Past the first rows, a sample of those that fit a centre is enough to follow the scale.
_ROWS_OBSERVED_WHOLE = 8192
_FEW_VALUES = 256
_SCALER_STRIDE = 8
# Past this many, one row moves little, and of the newborn centres only the newest are tried first.
_ROWS_A_CENTRE = 32


def first_threshold(scaler: Scaler, first: Features) -> float:
    """Go by the lower quartile of the distances from first rows to their nearest unlike row."""
    points = rescale(scaler, np.where(np.abs(first[:96]) < 1e100, first[:96], np.nan)).astype(float)
    lengths = np.square(points).sum(axis=1)
    squared = lengths + lengths[:, np.newaxis] - 2 * points @ points.T
    gaps = np.where(squared > 1e-10, squared, np.inf).min(axis=1, initial=np.inf)
    gaps = np.sort(gaps[np.isfinite(gaps)])
    return max(0.9 * (float(np.sqrt(gaps[len(gaps) // 4])) if len(gaps) else 0.1), LEAST_THRESHOLD)


def scratch_for(rows: Features) -> tuple[NDArray[Any], ...]:
    """Return room for a stage of these rows: points, routes and features, and the scale."""
    count, width = rows.shape
    stage = min(max(128 // width, 2) * ROWS_AT_ONCE, 64, count)
    padded = -(-stage // ROWS_AT_ONCE) * ROWS_AT_ONCE
    points = np.zeros((padded, width), np.float32)
    return points, np.empty(padded + width, np.int32), np.empty((2 * stage, width))


@lean
def absorb(
    buffer: Buffer,
    rows: Features,
    scratch: tuple[Any, ...],
    columns: NDArray[np.int64],
    fewest: int,
    gappy: bool,
    skip_gaps: bool,
) -> tuple[int, int]:
    """Mine rows, and return how many and why it stopped.

    A frame is also over when the memory is full. A model that is not `gappy` stops before a row
    with a gap, unless told to skip gaps. `columns` has the place of each column's first feature.
    """
    control, state = view(buffer, CONTROL_AT, CONTROL, 1), view(buffer, STATE_AT, STATE, 1)
    scaler, tallies = view(buffer, SCALER_AT, np.float64, 2), view(buffer, TALLIES_AT, TALLY, 1)
    centres, pools = view(buffer, CENTRES_AT, np.float32, 3), view(buffer, POOLS_AT, np.float32, 2)
    anchors, (points, routes, scale) = view(buffer, ANCHORS_AT, np.float32, 3), scratch
    present = view(buffer, PRESENT_AT if gappy else POOLS_AT, np.float32, 2)
    own, seen, width = state[0], control[0]["rows"], rows.shape[1]
    stride, stop = own["stride"], min(len(rows), max(own["due"] - seen, 1))
    threshold = np.float32(min(control[0]["threshold"], 1e16) ** 2)
    gates = anchors[: COARSE if is_coarse(anchors) else len(anchors)]
    # Rows are scaled and routed a stage at a time, which no row's result depends on.
    stage, routes[0] = len(scale) // 2 if stride else 1, NO_ROUTE
    features = routes[len(points) :]
    row, stale = 0, True
    while row < stop and own["count"] < own["limit"]:
        first, staged = row, min(stage, stop - row)
        if stride:
            _route_stage(rows[row : row + staged], scaler, gates, scale, stale, points, routes)
        stale = False
        while not stale and own["count"] < own["limit"]:
            at = _pool_rows(pools, points, routes, row - first, staged, seen + first, stride)
            row = first + at
            if at == staged:
                break
            point, routed = points[at], routes[at]
            weight = float(stride if routed > 0 and routed & 1 else 1)
            missing = standardise(scaler, rows, row, point) if routed < 0 else 0
            within = threshold if own["count"] >= fewest else np.float32(LEAST_THRESHOLD**2)
            if missing:
                if missing < width and not (gappy or skip_gaps):
                    control[0]["rows"] = seen + row
                    return row, FIRST_GAP
                absent = _absent(point, columns)
                own["missing"] += absent
                within *= np.float32(1 - absent / len(columns))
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
            if gappy and squared <= within and own["count"] >= fewest:
                within -= _guessed(present[slot], columns, point)
            skip = _SCALER_STRIDE if squared <= within and weight == 1 else 1
            if not early and _is_sampled(seen + row, skip):
                stale = observe(scaler, rows, row, weight * skip)
            if missing < width and squared <= within:
                share = _join(tallies, slot, squared, weight)
                if gappy:
                    _move_present(centres, present[slot], columns, slot, point, share)
                else:
                    _move(centres, slot, point, share)
            elif missing < width:
                standardise(scaler, rows, row, point)  # a constant may just have begun to vary
                for column in range(len(columns) if gappy else 0):
                    present[own["count"], column] = not np.isnan(point[columns[column]])
                _place(centres, own["count"], point, slot)
                # No threshold would stop a spike, so it must not push the threshold up.
                control[0]["births"] += own["count"] >= fewest and not is_spike(scaler, rows, row)
                _start(state, tallies, seen + row, weight)
            row += 1
    control[0]["rows"] = seen + row
    return row, FRAME_OVER if seen + row >= own["due"] or own["count"] == own[
        "limit"
    ] else ALL_MINED


@inline
def _absent(point: Point, columns: NDArray[np.int64]) -> int:
    count = 0
    for feature in columns:
        count += point[feature] != point[feature]
    return count


@inline
def _guessed(shares: NDArray[np.float32], columns: NDArray[np.int64], point: Point) -> np.float32:
    """Count a row's cells that a centre has only guessed. Each may be a whole variance farther."""
    count = 0
    for column in range(np.uint64(len(columns))):
        value = point[np.uint64(columns[column])]
        count += (shares[column] == 0) & (value == value)
    return np.float32(count)


@inline
def _has_news(scaler: Scaler, point: Point) -> bool:
    """Tell whether a row has a value in a column that has had few, or has forgotten them."""
    news = False
    for column in range(np.uint64(scaler.shape[1])):
        news |= (point[column] == point[column]) & (scaler[COUNT, column] < _FEW_VALUES)
    return news


@inline
def _is_sampled(row: int, stride: int) -> bool:
    return bool(((row & 0xFFFFFFFF) * _GOLDEN & 0xFFFFFFFF) * stride < 2**32)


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
    """Search the anchor's blocks, and the newborn centres, which no anchor covers."""
    first, stop = slots_of(anchors, anchor, len(centres))
    slot, squared = nearest(centres, first, stop, point)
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
def _start(state: Records, tallies: Records, born: int, weight: float) -> None:
    tally = tallies[state[0]["count"]]
    tally["weight"], tally["spread"], tally["owner"] = weight, 0.0, max(BORN - born, -ID_LIMIT)
    state[0]["count"] += 1


@inline
def _place(centres: Blocks, slot: int, point: Point, neighbour: int) -> None:
    for feature in range(len(point)):
        value = point[feature]
        if value != value:  # the guess for a missing cell comes from the nearest centre
            value = (
                centres[neighbour >> 4, feature, neighbour & 15]
                if neighbour >= 0
                else np.float32(0)
            )
        centres[slot >> 4, feature, slot & 15] = value


@inline
def _join(tallies: Records, slot: int, squared: np.float32, weight: float) -> np.float32:
    """Count a row in a centre, and return its share of the centre's weight."""
    tally = tallies[np.uint64(slot)]  # unsigned, so that indexing does not test for a negative
    tally["weight"] += weight
    share = np.float32(weight / tally["weight"])
    tally["spread"] += (squared - squared * share - tally["spread"]) * share
    return share


@inline
def _move(centres: Blocks, slot: int, point: Point, share: np.float32) -> None:
    block, lane = np.uint64(slot >> 4), np.uint64(slot & 15)
    for feature in range(np.uint64(len(point))):
        gap = point[feature] - centres[block, feature, lane]
        moved = centres[block, feature, lane] + gap * share
        centres[block, feature, lane] = moved if gap == gap else centres[block, feature, lane]


@inline
def _move_present(
    centres: Blocks,
    shares: NDArray[np.float32],
    columns: NDArray[np.int64],
    slot: int,
    point: Point,
    share: np.float32,
) -> None:
    """Like `_move`, by the row's share among the rows that had each cell."""
    block, lane, stop = np.uint64(slot >> 4), np.uint64(slot & 15), np.uint64(len(point))
    for column in range(len(columns) - 1, -1, -1):
        first = np.uint64(columns[column])
        there = point[first] == point[first]
        shares[column] += (np.float32(there) - shares[column]) * share
        step = share / max(shares[column], share)
        for feature in range(first, stop):
            old = centres[block, feature, lane]
            centres[block, feature, lane] = old + (point[feature] - old) * step if there else old
        stop = first
