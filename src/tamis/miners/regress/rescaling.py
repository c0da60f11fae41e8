"""Following the scales of the columns and of the target, as the stream moves them.

After a small change the models are adjusted, and predict as they did. A jump is taken for new
units or a new zero, and the models are left as they are in the new scale.
"""

import math

import numpy as np

from tamis.columns.scaler import COUNT, FACTOR, GAPS, OFFSET, SQUARES, fade, running_scale_of
from tamis.core.buffer import Buffer, view
from tamis.jit import helper
from tamis.miners.regress.least_squares import LEAST_ERROR
from tamis.miners.regress.matrices import ONE, ZERO, Float, Floats, clipped
from tamis.miners.regress.neighbours import cell, set_cell, squashed, unsquashed
from tamis.miners.regress.network import follow_input, follow_output
from tamis.miners.regress.state import (
    AVERAGE,
    COLUMNS,
    LINEAR,
    MIX_TALLY,
    MIXES,
    POINTS,
    RESIDUALS,
    SCALER,
    STATE,
    STATE_AT,
    TARGETS,
    WEIGHTS,
)

EVERY = 256
FARTHEST_TARGET = np.float32(1e9)
_KEPT_SHARE = 1 - EVERY / 4096
_JUMP = np.float32(4)
_MEDIAN_ROWS = 31
_WILD = np.float32(30)  # geometric means of the gaps, which a few wild targets barely move
_BELL = np.float32(1.25)  # a bell curve's standard deviation over its mean gap


@helper
def follow_columns(buffer: Buffer) -> None:
    """Adopt the running scale of each column that has left the one in use."""
    scaler, points = view(buffer, SCALER, np.float64, 2), view(buffer, POINTS, np.int16, 3)
    linear = view(buffer, COLUMNS, np.float32, 2)[LINEAR]
    for column in range(scaler.shape[1]):
        offset, factor = running_scale_of(scaler, column)
        old = scaler[FACTOR, column]
        if not (factor > 0 and old > 0):
            continue
        shift, ratio = _bounded((offset - scaler[OFFSET, column]) * old, factor / old)
        if abs(shift) < 0.7 and 0.6 < ratio < 1.7:
            continue
        scaler[OFFSET, column], scaler[FACTOR, column] = offset, factor
        for place in range(len(points) * points.shape[2]):
            moved = (unsquashed(cell(points, place, column)) - shift) * ratio
            set_cell(points, place, column, squashed(moved))
        if _is_jump(shift, ratio):  # the values from before would hold the scale wide for long
            for row in (COUNT, SQUARES, GAPS):
                scaler[row, column] *= 1e-3
            continue
        for place in range(WEIGHTS, AVERAGE + 1):
            follow_input(view(buffer, place, np.float32, 2), column, shift, ratio)
        linear[points.shape[1]] += shift * linear[column]
        linear[column] /= ratio
    if view(buffer, STATE_AT, STATE, 1)[0]["age"] >= EVERY:
        fade(scaler, _KEPT_SHARE)


@helper
def follow_target(buffer: Buffer) -> None:
    """Adopt the median and the spread of the kept targets, if they have left those in use."""
    state, targets = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, TARGETS, np.float32, 1)
    shift = _median(targets, state["newest"], state["kept"])
    spread = _spread(targets, state["newest"], state["kept"], shift)
    shift, ratio = _bounded(shift, 1 / spread if spread > 0 else 1.0)
    if state["age"] >= EVERY and abs(shift) < 1.5 and 0.5 < ratio < 2:
        return
    if not state["spread"] / ratio > 1e-13 * abs(state["centre"]):  # only rounding is left
        ratio = ONE
    state["centre"] += shift * state["spread"]
    state["spread"] /= ratio
    residuals, mixes = view(buffer, RESIDUALS, np.float32, 1), view(buffer, MIXES, np.float32, 3)
    for place in range(len(targets)):
        targets[place] = clipped((targets[place] - shift) * ratio, FARTHEST_TARGET)
    state["last_target"] = targets[state["newest"]]
    if abs(shift) > _JUMP:
        state["last_error"] = state["recent_error"] = ZERO
        for place in range(len(targets)):
            residuals[place] *= ZERO
    if _is_jump(shift, ratio):
        shift, ratio = ZERO, ONE
    for place in range(len(targets)):
        residuals[place] *= ratio
    for place in range(WEIGHTS, AVERAGE + 1):
        follow_output(view(buffer, place, np.float32, 2), shift, ratio)
    linear, bias = view(buffer, COLUMNS, np.float32, 2)[LINEAR], _features(buffer)
    linear[bias] -= shift
    for column in range(bias + 1):
        linear[column] *= ratio
    state["last_error"] *= ratio
    state["recent_error"] *= ratio
    state["error"] = _scaled_error(state["error"], ratio)
    state["network_error"] = _scaled_error(state["network_error"], ratio)
    state["linear_error"] = _scaled_error(state["linear_error"], ratio)
    for mix in range(len(mixes)):
        mixes[mix, MIX_TALLY, 0] = _scaled_error(mixes[mix, MIX_TALLY, 0], ratio)


@helper
def _features(buffer: Buffer) -> int:
    return int(view(buffer, POINTS, np.int16, 3).shape[1])


@helper
def _scaled_error(error: Float, ratio: Float) -> Float:
    return min(max(error * ratio, LEAST_ERROR), _JUMP)


@helper
def _bounded(shift: float | Float, ratio: float | Float) -> tuple[Float, Float]:
    return Float(max(min(shift, 1e9), -1e9)), Float(max(min(ratio, 1e9), 1e-9))


@helper
def _is_jump(shift: Float, ratio: Float) -> bool:
    return not (abs(shift) <= _JUMP and ONE / _JUMP <= ratio <= _JUMP)


@helper
def place_of(newest: int, age: int, capacity: int) -> int:
    """Return where the kept row is that came so many rows before the newest."""
    return newest - age if age <= newest else newest - age + capacity


@helper
def _median(targets: Floats, newest: int, kept: int) -> Float:
    count = min(kept, _MEDIAN_ROWS)
    stride, median = kept // count, Float(np.inf)
    for age in range(0, count * stride, stride):
        value, above = targets[place_of(newest, age, len(targets))], 0
        for other in range(0, count * stride, stride):
            above += targets[place_of(newest, other, len(targets))] > value
        if 2 * above <= count:
            median = min(median, value)
    return median


@helper
def _spread(targets: Floats, newest: int, kept: int, median: Float) -> Float:
    count = min(kept, EVERY)
    stride, logs, differing, gaps = kept // count, ZERO, ZERO, ZERO
    for age in range(0, count * stride, stride):
        gap = abs(targets[place_of(newest, age, len(targets))] - median)
        if gap > 0:
            logs += Float(math.log(np.float64(gap)))  # the float32 forms vary by library
            differing += ONE
    limit = _WILD * Float(math.exp(np.float64(logs / max(differing, ONE))))
    for age in range(0, count * stride, stride):
        gaps += min(abs(targets[place_of(newest, age, len(targets))] - median), limit)
    return Float(_BELL * gaps / Float(count))
