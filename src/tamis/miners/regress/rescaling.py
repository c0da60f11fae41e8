"""Following the scales of the columns and of the target, as the stream moves them.

As a rule the models are adjusted, and predict as they did. After a change of units or of zero they
are left as they are in the new scale. For a column any jump is taken for such a change. For the
target the kept rows tell, since a machine that starts or stops also makes its scale jump.
"""

import numpy as np

from tamis.columns.scaler import COUNT, FACTOR, GAPS, OFFSET, SQUARES, fade, running_scale_of
from tamis.core.buffer import Buffer, view
from tamis.jit import helper
from tamis.miners.regress.least_squares import LEAST_ERROR
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, clipped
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
_WILD_ONE_IN = 6  # targets, at most
_WILD = np.float32(3)  # times the widest gap of the others
_FEW_CHANGES, _TOO_MANY_TO_MEMORISE = 4, 64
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
    residuals, mixes = view(buffer, RESIDUALS, np.float32, 1), view(buffer, MIXES, np.float32, 3)
    spread = _spread(targets, residuals, state["newest"], state["kept"], shift)
    shift, ratio = _bounded(shift, 1 / spread if spread > 0 else 1.0)
    if state["age"] >= EVERY and abs(shift) < 1.5 and 0.5 < ratio < 2:
        return
    only_rounding = not state["spread"] / ratio > 1e-13 * abs(state["centre"])
    if only_rounding or (ratio > _JUMP and _is_flat(targets, state["newest"], state["kept"])):
        ratio = ONE
    left_as_they_are = _fit_as_they_are(buffer, shift, ratio)
    is_last = targets[state["newest"]] == shift  # which is known without rounding
    state["centre"] = state["last"] if is_last else state["centre"] + shift * state["spread"]
    state["spread"] /= ratio
    for place in range(len(targets)):
        targets[place] = clipped((targets[place] - shift) * ratio, FARTHEST_TARGET)
    state["last_target"] = targets[state["newest"]]
    if left_as_they_are:
        state["last_error"] = state["recent_error"] = ZERO
        for place in range(len(targets)):
            residuals[place] *= ZERO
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
def _fit_as_they_are(buffer: Buffer, shift: Float, ratio: Float) -> bool:
    """Tell whether the network would fit the kept rows far better if it were not adjusted."""
    state, targets = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, TARGETS, np.float32, 1)
    residuals, as_it_is, adjusted = view(buffer, RESIDUALS, np.float32, 1), ZERO, ZERO
    for age in range(state["kept"]):
        place = place_of(state["newest"], age, len(targets))
        target, output = (targets[place] - shift) * ratio, targets[place] - residuals[place]
        if abs(target) < _JUMP:
            as_it_is += abs(target - output)
            adjusted += abs(residuals[place]) * ratio
    return bool(as_it_is < HALF * adjusted)


@helper
def _is_flat(targets: Floats, newest: int, kept: int) -> bool:
    """Tell whether the targets have hardly changed, as when a machine is off."""
    changes = 0
    for age in range(1, kept):
        before = targets[place_of(newest, age, len(targets))]
        changes += targets[place_of(newest, age - 1, len(targets))] != before
    return changes < _FEW_CHANGES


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
def _spread(targets: Floats, residuals: Floats, newest: int, kept: int, median: Float) -> Float:
    """A gap from the median counts up to a limit, or whole if the network foresaw it."""
    count = min(kept, EVERY)
    ages, gaps = range(0, count * (kept // count), kept // count), ZERO
    limit = _wild_gap(targets, newest, ages, median)
    for age in ages:
        place = place_of(newest, age, len(targets))
        gap = abs(targets[place] - median)
        foreseen = kept >= _TOO_MANY_TO_MEMORISE and abs(residuals[place]) < HALF * gap
        gaps += gap if foreseen else min(gap, limit)
    return Float(_BELL * gaps / Float(count))


@helper
def _wild_gap(targets: Floats, newest: int, ages: range, median: Float) -> Float:
    """Return the gap from the median that only a few targets pass.

    A run of equal gaps counts once, since a level that repeats may lie a rounding error away.
    """
    limit = ZERO
    while True:
        before, least, counted, beyond = ZERO, Float(np.inf), 0, 0
        for age in ages:
            gap = abs(targets[place_of(newest, age, len(targets))] - median)
            if gap > 0 and gap != before:
                before, counted = gap, counted + 1
                if gap > limit:
                    least, beyond = min(least, gap), beyond + 1
        if _WILD_ONE_IN * beyond <= counted + _WILD_ONE_IN // 2:
            return _WILD * limit
        limit = _WILD * least
