"""Predicting a row and then learning it. All that happens between two rows is here.

The network's output is corrected by a mix of three hints: how far the linear model is from it, how
far the neighbours' targets are, and the neighbours' residuals. That is the plain prediction, which
suits rows in any order. For the stream's next row a second mix adds what the latest targets tell.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.scaler import fade, observe, standardise
from tamis.core.buffer import Buffer, view
from tamis.jit import ON_DEVICE, helper, inline, lean
from tamis.miners.regress import intervals, least_squares, network, scores
from tamis.miners.regress.least_squares import Pace, absolute_noise, usual_error, whiten
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, clear, clipped, dot
from tamis.miners.regress.neighbours import cell, nearest, set_cell, squashed, vote
from tamis.miners.regress.rescaling import (
    EVERY,
    FARTHEST_TARGET,
    follow_columns,
    follow_target,
    place_of,
)
from tamis.miners.regress.state import (
    AVERAGE,
    COLUMNS,
    GAIN,
    IDLE_BANDS,
    INVERSE,
    LINEAR,
    MISSES,
    MIX_GAIN,
    MIX_INPUTS,
    MIX_TALLY,
    MIX_WEIGHTS,
    MIXES,
    POINT,
    POINTS,
    RELEVANCE,
    RESIDUALS,
    SCALER,
    SCORES,
    SPARE,
    STATE,
    STATE_AT,
    TARGETS,
    UNITS,
    USUAL_UNITS,
    WEIGHTS,
    WIDE,
)
from tamis.miners.regress.targets import LARGEST_TARGET

Numbers = NDArray[np.float64]

ANY_ORDER, NEXT, LEARN, LATE = range(4)
"""What `run_rows` does: predict rows in any order; predict the stream's next rows; predict those
and learn the ones with a target; or learn rows by the answers that they were given earlier."""
PREDICTION, WIDTH, PLAIN, LAST, MIX, HINTS = range(6)
ANSWER_SIZE = HINTS + 3
"""An answer's numbers, in the target's units. An interval is `WIDTH` times the usual misses."""
MEMO_SIZE = 5
"""A device predicts a row and learns it in two calls. If its answer has room for this many more
numbers and the features, the second call finds there what the network and the neighbours said."""

_REHEARSALS = 4
_SETTLED_EVERY = 4
_LINEAR_PACE = Pace(np.float32(1.002), np.float32(0.05))
_MIX_PACE = Pace(np.float32(1.003), np.float32(0.02))
_WIDEST = np.float32(16)  # standard deviations, up to which the linear model follows a column
_CLIP = np.float32(1.2)  # usual errors, past which the network takes no larger a step
_USUAL_SHARE = np.float32(0.005)  # the same for all usual errors, so that their ratios are steady
_BOOST = np.float32(2)
_SHRINKAGE, _DECAY = np.float32(0.01), np.float32(2e-5)
_USUAL_EXCESS, _MOST_EXCESS, _DRIFT = np.float32(2), np.float32(3), np.float32(40)
_GOLDEN = 0x9E3779B9  # steps of this size cover the kept rows evenly


@lean
def run_rows(buffer: Buffer, rows: Features, targets: Numbers, answers: Numbers, mode: int) -> None:
    """Answer rows, and learn them if `mode` says so. An answer is cut to the width of `answers`."""
    state = view(buffer, STATE_AT, STATE, 1)[0]
    for row in range(len(rows)):
        learning = mode >= LEARN and abs(targets[row]) < LARGEST_TARGET
        if learning:
            observe(view(buffer, SCALER, np.float64, 2), rows, row, 1.0)
        base, linear, plain, width = _predict(buffer, rows, row, answers[row], learning)
        idle = IDLE_BANDS[-1] if mode == ANY_ORDER else state["idle"] + (mode == NEXT) * row
        mix, predicted = _follow(buffer, plain, idle)
        prediction = state["centre"] + state["spread"] * predicted if state["rows"] else np.nan
        last, followed = state["last"], plain
        if mode == LATE:
            prediction = answers[row, PREDICTION]
            mix, followed, last = _recall(buffer, answers[row], last)
        else:
            _answer(buffer, answers[row], prediction, plain, width, mix)
        if learning:
            target = _scaled_target(state, targets[row])
            covered = state["low"] * width <= target - plain <= state["high"] * width
            _score(buffer, targets[row], prediction, last, covered)
            _learn_mixes(buffer, target, plain, followed, mix)
            _learn_row(buffer, target, base, linear, (target - plain) / width)
            if state["age"] % _SETTLED_EVERY == 0:
                _weigh_columns(buffer)
            if view(buffer, WEIGHTS, np.float32, 2).size:
                _train(buffer)
            drifted = state["excess"] > _DRIFT
            if drifted:
                _forget(buffer)
            age = state["age"]
            if drifted or age % EVERY == 0 or (age > 1 and age & (age - 1) == 0):
                follow_columns(buffer)
                follow_target(buffer)
        if mode == LEARN:
            state["idle"] = 0 if learning else state["idle"] + 1
    _clear_scratch(buffer)


# Predicting


@helper
def _predict(
    buffer: Buffer, rows: Features, row: int, answer: Numbers, learning: bool
) -> tuple[Float, Float, Float, Float]:
    """Return the network's output, the linear model's, the plain prediction and its width."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float32, 2)
    wide, point, features = columns[WIDE], columns[POINT], rows.shape[1]
    standardise(view(buffer, SCALER, np.float64, 2), rows, row, wide)
    for column in range(features):
        value = wide[column] if wide[column] == wide[column] else ZERO
        wide[column], point[column] = clipped(value, _WIDEST), squashed(value)
    wide[features] = point[features] = ONE
    base = linear = dot(columns[LINEAR], wide)
    average = view(buffer, AVERAGE, np.float32, 2)
    memo = answer[ANSWER_SIZE:]
    has_memo = ON_DEVICE and len(memo) > 0
    known = has_memo and _is_of(memo, point, features)
    if len(average):
        weighs = (state["age"] + 1) % _SETTLED_EVERY == 0  # which takes the units' values
        units = view(buffer, UNITS, np.float32, 2)
        base = Float(memo[0]) if known and not weighs else network.forward(average, point, units)
    if known:
        near, residual, size = Float(memo[1]), Float(memo[2]), Float(memo[3])
    else:
        near, residual, size = _ask_neighbours(buffer)
    if has_memo:
        memo[0], memo[1], memo[2], memo[3], memo[4] = base, near, residual, size, not learning
    mix = view(buffer, MIXES, np.float32, 3)[0]
    mix[MIX_INPUTS, 0], mix[MIX_INPUTS, 1] = linear - base, near - base
    mix[MIX_INPUTS, 2] = residual
    width = state["error"] * (Float(0.3) + size / state["network_error"])
    return base, linear, base + _mixed(mix), width


@helper
def _is_of(memo: Numbers, point: Floats, features: int) -> bool:
    """Tell whether a memo is of this point and still holds. From now on it is of this point."""
    same = bool(memo[4])
    for column in range(features):
        same &= memo[MEMO_SIZE + column] == point[column]
        memo[MEMO_SIZE + column] = point[column]
    return same


@inline
def _ask_neighbours(buffer: Buffer) -> tuple[Float, Float, Float]:
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float32, 2)
    residuals, points = view(buffer, RESIDUALS, np.float32, 1), view(buffer, POINTS, np.int16, 3)
    wrapped = state["kept"] > state["newest"] + 1
    used = points[: len(points) if wrapped else (state["newest"] + 16) >> 4]
    distances, blocks = nearest(used, residuals, columns[POINT], columns[RELEVANCE], columns[GAIN:])
    targets = view(buffer, TARGETS, np.float32, 1)
    return vote(distances, blocks, targets, residuals, state["network_error"])


@helper
def _mixed(mix: Floats) -> Float:
    found = ZERO
    for hint in range(3):
        found += mix[MIX_WEIGHTS, hint] * mix[MIX_INPUTS, hint]
    return found


@helper
def _follow(buffer: Buffer, plain: Float, idle: int) -> tuple[int, Float]:
    """Return the mix for a row after so many without a target, or 0, and its prediction."""
    state, mixes = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, MIXES, np.float32, 3)
    at = 1 + (idle >= IDLE_BANDS[0]) + (idle >= IDLE_BANDS[1]) + (idle >= IDLE_BANDS[2])
    if at >= len(mixes):
        return 0, plain
    mix = mixes[at]
    mix[MIX_INPUTS, 0] = state["last_target"] - plain
    mix[MIX_INPUTS, 1], mix[MIX_INPUTS, 2] = state["last_error"], state["recent_error"]
    return at, plain + _mixed(mix)


@helper
def _answer(
    buffer: Buffer, answer: Numbers, prediction: float, plain: Float, width: Float, mix: int
) -> None:
    state = view(buffer, STATE_AT, STATE, 1)[0]
    answer[PREDICTION] = prediction
    if len(answer) > WIDTH:
        answer[WIDTH] = width * state["spread"]
    if len(answer) == ANSWER_SIZE:
        answer[PLAIN], answer[LAST] = state["centre"] + state["spread"] * plain, state["last"]
        answer[MIX], mixes = mix if state["rows"] else 0, view(buffer, MIXES, np.float32, 3)
        for hint in range(3):
            answer[HINTS + hint] = mixes[mix, MIX_INPUTS, hint] * state["spread"]


@helper
def _recall(buffer: Buffer, answer: Numbers, last: float) -> tuple[int, Float, float]:
    """Put back the hints of an earlier answer. Return its mix, plain prediction and last target."""
    state, mixes = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, MIXES, np.float32, 3)
    if len(answer) < ANSWER_SIZE:
        return 0, ZERO, last
    if not (1 <= answer[MIX] < len(mixes) and state["spread"] > 0):
        return 0, ZERO, answer[LAST]
    mix = int(answer[MIX])
    for hint in range(3):
        mixes[mix, MIX_INPUTS, hint] = _bounded(answer[HINTS + hint] / state["spread"])
    return mix, _bounded((answer[PLAIN] - state["centre"]) / state["spread"]), answer[LAST]


# Learning


@helper
def _bounded(value: float) -> Float:
    return clipped(Float(value), FARTHEST_TARGET)


@helper
def _scaled_target(state: Any, target: float) -> Float:
    """The first target is the centre, and the first to differ from it gives the spread."""
    if not state["rows"]:
        state["centre"] = target
    if state["spread"] == 0:
        state["spread"] = abs(target - state["centre"])
    return _bounded((target - state["centre"]) / state["spread"]) if state["spread"] else ZERO


@helper
def _score(buffer: Buffer, target: float, prediction: float, last: float, covered: bool) -> None:
    state = view(buffer, STATE_AT, STATE, 1)[0]
    if prediction == prediction:
        tally = view(buffer, SCORES, np.float64, 2)
        scores.add(tally, target - prediction, target - state["mean"], target - last, covered)
    state["rows"] += 1
    state["mean"] += (target - state["mean"]) / state["rows"]
    state["last"] = target


@helper
def _learn_mixes(buffer: Buffer, target: Float, plain: Float, followed: Float, at: int) -> None:
    """Teach the first mix, and the one `at` that added the latest targets to `followed`."""
    state, mixes = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, MIXES, np.float32, 3)
    share = _share(state["age"], Float(0.02))
    error = target - followed - _mixed(mixes[at]) if at else target - plain
    # A wild target must not be followed, and a true jump is made up in a few rows.
    limit = max(Float(6) * mixes[at, MIX_TALLY, 0], Float(3))
    believed = target - error + clipped(error, limit) - plain
    # Nor must a wild prediction be, which would feed on itself.
    state["last_error"] = clipped(believed, abs(target - plain) + limit)
    state["last_target"] = plain + state["last_error"]
    state["recent_error"] += Float(0.125) * (state["last_error"] - state["recent_error"])
    for place in range(0, at + 1, max(at, 1)):
        mix, missed = mixes[place], error if place else target - plain
        usual = mix[MIX_TALLY, 0] = usual_error(mix[MIX_TALLY, 0], missed, share)
        turn = mix[MIX_TALLY, 1] = mix[MIX_TALLY, 1] + ONE if mix[MIX_TALLY, 1] < 11 else ZERO
        least_squares.learn(
            mix[MIX_WEIGHTS], mix[:3], mix[MIX_INPUTS], mix[MIX_GAIN],
            missed, absolute_noise(missed, usual), _MIX_PACE, int(turn),
        )  # fmt: skip
    _watch(state, target - plain)
    state["error"] = usual_error(state["error"], target - plain, _share(state["age"], _USUAL_SHARE))


@helper
def _share(age: int, least: Float) -> Float:
    """Return the share of a running mean that a new value gets: more while there are few."""
    return max(Float(2) / Float(min(age, 1 << 20) + 6), least)


@helper
def _watch(state: Any, error: Float) -> None:
    """Add up by how much errors pass twice the usual: Page's cumulative sum."""
    excess = state["excess"] + min(abs(error) / state["error"] - _USUAL_EXCESS, _MOST_EXCESS)
    state["excess"], state["run"] = (excess, state["run"] + 1) if excess > 0 else (ZERO, 0)


@helper
def _learn_row(buffer: Buffer, target: Float, base: Float, linear: Float, miss: Float) -> None:
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float32, 2)
    share, misses = _share(state["age"], _USUAL_SHARE), view(buffer, MISSES, np.float32, 1)
    state["age"] += 1
    intervals.count(misses, miss)
    if state["age"] % intervals.REFRESHED_EVERY == 1:
        state["low"], state["high"] = intervals.refresh(misses)

    usual = state["linear_error"] = usual_error(state["linear_error"], target - linear, share)
    least_squares.learn(
        columns[LINEAR], view(buffer, INVERSE, np.float32, 2), columns[WIDE], columns[GAIN],
        clipped(target - linear, usual + usual), ONE, _LINEAR_PACE, state["rows"] & 0xFFFFFF,
    )  # fmt: skip
    state["evidence"] = (state["evidence"] + ONE) / _LINEAR_PACE.growth

    points = view(buffer, POINTS, np.int16, 3)
    targets, residuals = (
        view(buffer, TARGETS, np.float32, 1),
        view(buffer, RESIDUALS, np.float32, 1),
    )
    place = state["newest"] = state["newest"] + 1 if state["newest"] + 1 < len(targets) else 0
    state["kept"] = min(state["kept"] + 1, len(targets))
    targets[place], residuals[place] = target, target - base
    for column in range(points.shape[1]):
        set_cell(points, place, column, columns[POINT, column])

    state["network_error"] = usual_error(state["network_error"], target - base, share)


@helper
def _weigh_columns(buffer: Buffer) -> None:
    """A column's relevance is the mean size of the output's slope along it."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float32, 2)
    average, units = view(buffer, AVERAGE, np.float32, 2), view(buffer, UNITS, np.float32, 2)
    share = max(Float(4) / (state["evidence"] + Float(40)), Float(0.01))
    if len(average):
        network.backward(average, units)
    for column in range(view(buffer, POINTS, np.int16, 3).shape[1]):
        slope = dot(units[network.FIRST_SLOPE], average[column]) if len(average) else ZERO
        size = abs(slope) if len(average) else abs(columns[LINEAR, column]) + Float(0.2)
        size = min(max(size, Float(1e-4)), Float(1e3))
        columns[RELEVANCE, column] += share * (size - columns[RELEVANCE, column])
    for unit in range(units.shape[1]):
        units[USUAL_UNITS, unit] += share * (units[network.FIRST, unit] - units[USUAL_UNITS, unit])


@helper
def _train(buffer: Buffer) -> None:
    """Step on the newest row, and on a few kept ones, the recent more often."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float32, 2)
    weights, units = view(buffer, WEIGHTS, np.float32, 2), view(buffer, UNITS, np.float32, 2)
    targets, residuals = (
        view(buffer, TARGETS, np.float32, 1),
        view(buffer, RESIDUALS, np.float32, 1),
    )
    points, inverse = view(buffer, POINTS, np.int16, 3), view(buffer, INVERSE, np.float32, 2)
    point, direction, boost = columns[POINT], columns[GAIN], columns[SPARE]
    features, relevance, usual = points.shape[1], columns[RELEVANCE], state["network_error"]
    factor = _BOOST * Float(features) / dot(relevance, relevance)
    for column in range(len(boost)):
        boost[column] = factor * relevance[column] * relevance[column]
    age = Float(min(state["age"], 10_000))
    rate = np.sqrt(min(usual, ONE) / (ONE + age / Float(1500)))
    for rehearsal in range(_REHEARSALS + 1):
        place = state["newest"]
        if rehearsal:
            state["draw"] = (int(state["draw"]) + _GOLDEN) & 0xFFFFFFFF
            drawn = Float(state["draw"] >> 8) * Float(2**-24)
            back = int(HALF * drawn * (ONE + drawn) * Float(state["kept"]))
            place = place_of(place, min(back, state["kept"] - 1), len(targets))
            for column in range(features):
                point[column] = cell(points, place, column)
        error = targets[place] - network.forward(weights, point, units)
        if rehearsal:
            residuals[place] += HALF * (error - residuals[place])
        whiten(inverse, point, direction)
        for column in range(features + 1):
            direction[column] = (
                direction[column] * state["evidence"] + boost[column] * point[column]
            )
        network.backward(weights, units)
        state["reach"] = network.descend(
            weights, units, units[USUAL_UNITS], direction, abs(dot(point, direction)),
            state["reach"], rate * clipped(error / (_CLIP * usual), ONE),
        )  # fmt: skip
    if state["age"] % _SETTLED_EVERY == 0:
        share = min(max(Float(32) / (age + Float(8)), Float(0.016)), ONE)
        average, shrinkage = view(buffer, AVERAGE, np.float32, 2), _SHRINKAGE * min(usual, ONE)
        network.settle(weights, average, shrinkage, _DECAY * rate, share)


@helper
def _forget(buffer: Buffer) -> None:
    """The stream has drifted: keep only the rows since errors rose, and learn fast again."""
    state, residuals = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, RESIDUALS, np.float32, 1)
    kept = max(min(state["run"], state["kept"]), 1)
    for age in range(kept, len(residuals)):
        residuals[place_of(state["newest"], age, len(residuals))] = np.nan
    state["drifts"] += 1
    state["drifted_at"] = state["rows"] - kept
    state["kept"] = state["age"] = kept
    state["excess"], state["run"] = ZERO, 0
    fade(view(buffer, SCALER, np.float64, 2), 0.25)


@helper
def _clear_scratch(buffer: Buffer) -> None:
    """Leave no trace of the rows, so that equal models have equal bytes."""
    columns, units = view(buffer, COLUMNS, np.float32, 2), view(buffer, UNITS, np.float32, 2)
    clear(columns[WIDE:])
    clear(units[:USUAL_UNITS])
    mixes = view(buffer, MIXES, np.float32, 3)
    for mix in range(len(mixes)):
        clear(mixes[mix][MIX_INPUTS:])
