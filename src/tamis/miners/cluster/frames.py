"""What is done between two frames of rows, for the threshold, the scale and the clock."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.scaler import FACTOR, FARTHEST, OFFSET, Scaler, running_scale_of, shared_factor
from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL, end_frame
from tamis.core.trace import TRACE
from tamis.jit import inline, lean
from tamis.miners.cluster.anchors import empty_pools, refit_anchors
from tamis.miners.cluster.state import (
    ANCHORS_AT,
    CENTRES_AT,
    CONTROL_AT,
    POOLS_AT,
    RECENT_TIMES,
    SCALER_AT,
    STATE,
    STATE_AT,
    TALLIES_AT,
    TALLY,
    TRACE_AT,
)

_SCALE_SLACK = 0.15
_NEVER = 2.0**62


@lean
def close_frame(
    buffer: Buffer, now: float, each_column: bool, timed: bool, integrate: bool
) -> bool:
    """Refit the threshold. Return whether to integrate; if not, the next frame has begun."""
    control, state = view(buffer, CONTROL_AT, CONTROL, 1), view(buffer, STATE_AT, STATE, 1)
    trace, own = view(buffer, TRACE_AT, TRACE, 1), state[0]
    if end_frame(control, trace, int(own["count"]), int(own["limit"]), now) or integrate:
        return True
    settle(buffer, each_column, True)
    await_frame(control, state, timed)
    return False


@inline
def await_frame(control: NDArray[Any], state: NDArray[Any], timed: bool) -> None:
    """Set the row count at which the kernel must pause."""
    frame_end = _NEVER if timed else min(max(control[0]["frame_end"], 0.0), _NEVER)
    state[0]["due"] = math.ceil(frame_end)


@lean
def settle(buffer: Buffer, each_column: bool, lazily: bool) -> None:
    """Empty the pools, and move the centres to the running scale.

    `lazily`, that is done only if the scale has moved far, and the anchors move too.
    """
    own, scaler = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, SCALER_AT, np.float64, 2)
    centres, tallies = view(buffer, CENTRES_AT, np.float32, 3), view(buffer, TALLIES_AT, TALLY, 1)
    anchors, pools = view(buffer, ANCHORS_AT, np.float32, 3), view(buffer, POOLS_AT, np.float32, 2)
    shared = -1.0 if each_column else shared_factor(scaler)
    if lazily and not _has_moved(scaler, shared):
        return
    if own["stride"] > 1:
        empty_pools(centres, tallies, anchors, pools)
    varying, squares, least = 0, 0.0, 1.0
    for column in range(np.uint64(scaler.shape[1])):
        offset, factor = running_scale_of(scaler, column)
        factor, ratio = factor if each_column else shared, 0.0
        if scaler[FACTOR, column] > 0:
            ratio = min(factor / scaler[FACTOR, column], FARTHEST)
            varying, squares, least = varying + 1, squares + ratio * ratio, min(least, ratio)
        shift = (scaler[OFFSET, column] - offset) * factor
        for block in range((own["count"] + 15) >> 4):
            cells = centres[block, column]
            for at in range(np.uint64(min(own["count"] - 16 * block, 16))):
                cells[at] = min(max(cells[at] * ratio + shift, -FARTHEST), FARTHEST)
        scaler[OFFSET, column], scaler[FACTOR, column] = offset, factor
    stretch = squares / varying if varying else 1.0
    for tally in tallies:
        tally["spread"] = min(tally["spread"] * stretch, 1e35)
    if lazily and own["stride"]:
        refit_anchors(anchors, centres, least * least)


@inline
def _has_moved(scaler: Scaler, shared: float) -> bool:
    moved = False
    for column in range(np.uint64(scaler.shape[1])):
        offset, factor = running_scale_of(scaler, column)
        factor = factor if shared < 0 else shared
        moved |= abs(factor - scaler[FACTOR, column]) > _SCALE_SLACK * factor
        moved |= abs(offset - scaler[OFFSET, column]) * factor > 1
    return moved


@lean
def advance_clock(state: NDArray[Any], times: NDArray[np.float64], reset: float) -> None:
    """Replace each time, in seconds or NaN, with the time gone by since the stream began.

    The clock follows the median of the last five times. If that falls back by more than `reset`,
    the source's clock was set anew, and it follows from there.
    """
    own = state[0]
    recent = own["recent"]
    for row in range(len(times)):
        if times[row] == times[row]:
            for place in range(RECENT_TIMES - 1):
                recent[place] = recent[place + 1]
            recent[RECENT_TIMES - 1] = times[row]
            median = np.inf
            for candidate in recent:
                not_later = 0
                for other in recent:
                    not_later += other <= candidate
                if not_later > RECENT_TIMES // 2:
                    median = min(median, candidate)
            if median > own["latest"] > -np.inf:
                own["now"] += median - own["latest"]
            if median > own["latest"] or median < own["latest"] - reset:
                own["latest"] = median
        times[row] = own["now"]
