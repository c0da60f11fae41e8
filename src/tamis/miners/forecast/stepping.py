"""Binning rows into steps, and for each step that ends: scoring, learning and forecasting.

Each of a few horizons has a fit of its own, by the regressor's least squares. It predicts the
change from the newest usable value. A horizon between two of them blends both, and they learn from
such blends too, or they would lean on coincidences that hold at their own horizons alone.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.buffer import Buffer, view
from tamis.jit import brief, helper, lean
from tamis.miners.forecast.inputs import (
    AGE,
    BASE,
    gather,
    look_ahead,
    note_origin,
    ring_place,
    stored,
)
from tamis.miners.forecast.state import (
    AHEAD,
    CENTRE,
    COLUMNS,
    COUNT,
    FITS,
    GAIN,
    INPUTS,
    INVERSES,
    ISSUED,
    LAST,
    MEAN,
    MISSES,
    ORIGINS,
    OUTLOOKS,
    SCORES,
    SPREAD,
    STATE,
    STATE_AT,
    SUM,
    USUAL,
    VALUE,
    WEIGHTS,
    WIDTH,
    WINDOW,
)
from tamis.miners.regress import intervals, least_squares, scores
from tamis.miners.regress.least_squares import Pace, absolute_noise, usual_error
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, clear, clipped, dot
from tamis.miners.regress.targets import LARGEST_TARGET

Numbers = NDArray[np.float64]
FEED, END, REPLAY, FORECAST = range(4)
"""What `run` does: take rows; take the stream to have ended; learn the window again; or forecast.

At the end, a sum or a count stays open, since it may be partial.
"""
_PACE = Pace(np.float32(1.002), np.float32(0.01))
_FARTHEST, _NAN = np.float32(1e9), np.float32(np.nan)
_DISTANCE, _CHANGE, _SCATTER = -1, -2, -1  # spare places in a fit's scratch space
_MANY_STEPS = 256
_DOUBTED_JUMP = 16  # steps. One row so far ahead is dropped if the next is not
_LATE_RUN = 32  # rows from before the window, after which the clock is taken to have been set back
FLOOR_EVIDENCE = 2  # steps of value 0, and none below, after which no forecast is below 0


@brief
def run_few(
    buffer: Buffer, values: Numbers, steps: NDArray[np.int64], out: Numbers, mode: int
) -> int:
    """Like `run`."""
    return run(buffer, values, steps, out, mode)


@lean
def run(buffer: Buffer, values: Numbers, steps: NDArray[np.int64], out: Numbers, mode: int) -> int:
    """Do what `mode` says for each row of `out`. Return how far it got before a review was due.

    Feeding writes each row's forecast from a horizon before, and forecasting each step's value
    and width. It is one kernel, so that the helpers are compiled once.
    """
    state, row = view(buffer, STATE_AT, STATE, 1)[0], 0
    issued = view(buffer, ISSUED, np.float64, 2)
    while row < len(out) and (mode >= REPLAY or state["observed"] < state["due"]):
        step = steps[row] if mode == FEED else state["open"] + (state["aggregate"] == MEAN)
        if mode == FORECAST:
            out[row, VALUE], out[row, WIDTH] = _predict(buffer, row + 1)
        elif mode == REPLAY or ((mode == FEED or state["open_rows"]) and _end_a_step(buffer, step)):
            back = len(out) - 1 - row if mode == REPLAY else 0
            look_ahead(buffer, back)
            note_origin(buffer, back)
            _learn(buffer, back, mode == REPLAY)
            if not back:
                kept = issued[state["issued_at"]]
                kept[VALUE], kept[WIDTH] = _predict(buffer, len(issued))
                kept[LAST] = state["last"]
            if mode != REPLAY:
                continue
        elif mode == FEED:
            out[row, VALUE] = _take_row(buffer, values[row], step)
        row += 1
    fits = view(buffer, FITS, np.float32, 3)
    for fit in range(len(fits)):
        clear(fits[fit][INPUTS:])
    return row


# Rows into steps


@helper
def _take_row(buffer: Buffer, values: Numbers, step: int) -> float:
    """Add a row to the open step, or count it as late. Return its step's forecast."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float64, 2)
    before_window = step < state["now"] - view(buffer, WINDOW, np.float32, 2).shape[1]
    state["late_run"] = state["late_run"] + 1 if before_window else 0
    if not state["clock"] or state["late_run"] > _LATE_RUN:
        state["now"], state["open_rows"], state["late_run"] = step - 1, 0, 0
    state["clock"] += 1
    if state["open_rows"] == 1 and state["now"] < step < state["open"] - _DOUBTED_JUMP:
        state["rows"] -= int(columns[COUNT, 0])
        state["late"] += 1
        state["open_rows"] = 0
    if step <= state["now"] or (state["open_rows"] and step != state["open"]):
        state["late"] += 1
        return np.nan
    for column in range(len(values)):
        if not state["open_rows"]:
            columns[SUM, column] = columns[COUNT, column] = 0
        if abs(values[column]) < LARGEST_TARGET:
            columns[SUM, column] += values[column]
            columns[COUNT, column] += 1
    state["rows"] += abs(values[0]) < LARGEST_TARGET
    state["open"] = step
    state["open_rows"] += 1
    issued, ahead = view(buffer, ISSUED, np.float64, 2), step - state["now"]
    if ahead > len(issued):
        return float(state["last"])
    return float(issued[ring_place(state["issued_at"], ahead, len(issued)), VALUE])


@helper
def _end_a_step(buffer: Buffer, step: int) -> bool:
    """End the next step if a row of `step` shows that it is over. Return whether it did."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float64, 2)
    window, following = view(buffer, WINDOW, np.float32, 2), state["now"] + 1
    until = state["open"] if state["open_rows"] else step
    empty = following < until
    if state["open_rows"]:
        if step < until or (step == until and not empty):
            return False
    elif not (state["clock"] and empty and step <= following + _DOUBTED_JUMP):
        return False
    adds_up = state["aggregate"] != MEAN
    if empty:
        _skip(buffer, until - following - (window.shape[1] if adds_up else 0))
    else:
        state["open_rows"] = 0
    state["now"] += 1
    state["newest"] = ring_place(state["newest"], 1, window.shape[1])
    state["kept"] = min(state["kept"] + 1, window.shape[1])
    value = np.nan
    for column in range(len(window) - 1, -1, -1):
        count, summed = columns[COUNT, column], adds_up and not column
        if empty:
            value = 0.0 if summed else np.nan
        else:
            value = columns[SUM, column] / (1 if summed else count) if count else np.nan
        window[column, state["newest"]] = _scaled(columns, column, value)
    state["issued_at"] = ring_place(state["issued_at"], 1, len(view(buffer, ISSUED, np.float64, 2)))
    if value == value:
        _believe_repeats(window, state)
        _score(buffer, value)
    else:
        state["gaps"] += 1
    return True


@helper
def _skip(buffer: Buffer, gaps: int) -> None:
    """Pass at once over all of so many gaps but the last few, which refill the rings."""
    state, window = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, WINDOW, np.float32, 2)
    skipped = gaps - len(view(buffer, OUTLOOKS, np.float32, 2))
    if skipped <= 0:
        return
    for _ in range(min(skipped, window.shape[1])):
        state["newest"] = ring_place(state["newest"], 1, window.shape[1])
        for column in range(len(window)):
            window[column, state["newest"]] = np.nan
    state["kept"] = min(state["kept"] + skipped, window.shape[1])
    state["now"] += skipped
    state["gaps"] += skipped
    view(buffer, ORIGINS, np.float32, 2)[state["origin_at"], AGE] += skipped
    issued = view(buffer, ISSUED, np.float64, 2)
    for place in range(len(issued)):
        issued[place, VALUE] = np.nan


@helper
def _scaled(columns: Numbers, column: int, value: float) -> Float:
    """A column's first value is its centre, and the first to differ from it gives the spread."""
    if value != value:
        return Float(value)
    if columns[CENTRE, column] != columns[CENTRE, column]:
        columns[CENTRE, column] = value
    gap = value - columns[CENTRE, column]
    if not columns[SPREAD, column]:
        columns[SPREAD, column] = abs(gap)
    return clipped(Float(gap / columns[SPREAD, column]), _FARTHEST) if gap else ZERO


@helper
def _believe_repeats(window: Floats, state: Any) -> None:
    """A wild value is believed if the step before it, or a season before it, was wild as well."""
    value = stored(window, state, 0, 0)
    if state["lowest"] <= value <= state["highest"]:
        return
    for slot in range(-1, 2):
        back = 1 if slot < 0 else state["seasons"][slot]
        if not back:
            continue
        earlier = stored(window, state, 0, back)
        if value > state["highest"] and earlier > state["highest"]:
            state["highest"] += Float(2) * (max(value, earlier) - state["highest"])
        if value < state["lowest"] and earlier < state["lowest"]:
            state["lowest"] += Float(2) * (min(value, earlier) - state["lowest"])


@helper
def _score(buffer: Buffer, value: float) -> None:
    """Score the forecast that was issued for the newest step, and count its miss."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float64, 2)
    issued = view(buffer, ISSUED, np.float64, 2)
    forecast, season = issued[state["issued_at"]], max(state["seasons"][0], state["seasons"][1])
    error = value - forecast[VALUE]
    if error == error:
        seasonal = forecast[LAST]
        if season:
            back = (
                season if len(issued) <= season else (len(issued) + season - 1) // season * season
            )
            earlier = stored(view(buffer, WINDOW, np.float32, 2), state, 0, back)
            if earlier == earlier:
                seasonal = columns[CENTRE, 0] + columns[SPREAD, 0] * earlier
        miss = Float(error / forecast[WIDTH]) if forecast[WIDTH] > 0 else ZERO
        covered = state["low"] * forecast[WIDTH] <= error <= state["high"] * forecast[WIDTH]
        tally = view(buffer, SCORES, np.float64, 2)
        scores.add(tally, error, value - forecast[LAST], value - seasonal, covered)
        intervals.count(view(buffer, MISSES, np.float32, 2)[-1], clipped(miss, _FARTHEST))
    state["observed"] += 1
    state["last"] = value
    state["zeros"] = -1 if value < 0 or state["zeros"] < 0 else state["zeros"] + (value == 0)


# Learning and forecasting


@helper
def _learn(buffer: Buffer, back: int, replaying: bool) -> None:
    """Teach each fit the step `back`, as it looked from about that fit's horizon before."""
    state, origins = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, ORIGINS, np.float32, 2)
    fits, inverses = view(buffer, FITS, np.float32, 3), view(buffer, INVERSES, np.float32, 3)
    misses, value = view(buffer, MISSES, np.float32, 2), origins[state["origin_at"], BASE]
    if origins[state["origin_at"], AGE]:
        return
    share = max(Float(2) / Float(state["learnt"] + 4), Float(0.01))
    state["turn"] = (state["turn"] + 1) & 0xFFFFFF
    # Once they have had many steps, the nearer fits take turns, in an order that slips so that none
    # misses a phase. Neighbouring steps are so alike that they lose little.
    turns = max(len(fits) - 1, 1) if state["learnt"] > _MANY_STEPS * len(fits) else 1
    own_turn = state["turn"] // turns
    chosen = (state["turn"] + own_turn // 7) % turns
    # Inputs are written one by one and read many at once, which is slow if it follows too soon.
    for at in range(len(fits)):
        notes = fits[at, GAIN]
        notes[_SCATTER] = _NAN
        if turns > 1 and at != chosen and at != turns:
            continue
        ahead = _drawn_horizon(fits, at, state["turn"])
        origin = origins[ring_place(state["origin_at"], -ahead, len(origins))]
        fits[at, INPUTS, _DISTANCE], notes[_CHANGE] = ahead, value - origin[BASE]
        if origin[AGE] <= ahead // 2:
            notes[_SCATTER] = gather(buffer, back, ahead, ahead, fits[at, INPUTS])
    for at in range(len(fits)):
        weights, inputs, gain = fits[at, WEIGHTS], fits[at, INPUTS, :-2], fits[at, GAIN]
        if gain[_SCATTER] >= 0:
            change, usual, own = _blend(fits, at, fits[at, INPUTS, _DISTANCE], inputs)
            error = gain[_CHANGE] - change
            if replaying or at < len(fits) - 1:  # the last has true forecasts to judge by
                intervals.count(misses[at], error / _width(usual, gain[_SCATTER]))
            weights[USUAL] = usual_error(weights[USUAL], error * weights[USUAL] / usual, share)
            noise = absolute_noise(error, usual) / (own * own)
            turn = state["turn"] if at == turns else own_turn
            least_squares.learn(
                weights, inverses[at], inputs, gain, error / own, noise, _PACE, turn
            )
            if turn % intervals.REFRESHED_EVERY == 1 and at < len(fits) - 1:
                intervals.fade(misses[at])
    if state["turn"] % intervals.REFRESHED_EVERY == 1:
        state["low"], state["high"] = intervals.refresh(misses[-1])


@helper
def _drawn_horizon(fits: Floats, fit: int, turn: int) -> int:
    """Return a horizon in which a fit has a share, the more often the larger its share is."""
    ahead = fits[fit, WEIGHTS, AHEAD]
    draw = Float(((turn * 40503) & 0xFFFF) - ((turn * 27145) & 0xFFFF)) * Float(1 / 0x10000)
    other = min(fit + 1, len(fits) - 1) if draw > 0 else max(fit - 1, 0)
    return int(ahead) + int(abs(draw) * (fits[other, WEIGHTS, AHEAD] - ahead))


@helper
def _blend(fits: Floats, fit: int, distance: Float, inputs: Floats) -> tuple[Float, Float, Float]:
    """Return the change and the usual error at a horizon near a fit's own, and the fit's share."""
    weights = fits[fit, WEIGHTS]
    change, usual = dot(inputs, weights), weights[USUAL]
    beside = fit + 1 if distance > weights[AHEAD] else fit - 1
    if distance == weights[AHEAD] or not 0 <= beside < len(fits):
        return change, usual, ONE
    other = fits[beside, WEIGHTS]
    share = (distance - weights[AHEAD]) / (other[AHEAD] - weights[AHEAD])
    change += share * (dot(inputs, other) - change)
    return change, usual + share * (other[USUAL] - usual), ONE - share


@helper
def _width(usual: Float, scatter: Float) -> Float:
    return usual * (HALF + HALF * scatter)


@helper
def _predict(buffer: Buffer, ahead: int) -> tuple[float, float]:
    """Return the value and the width of a coming step. After gaps it is so much further ahead."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS, np.float64, 2)
    fits, origin = view(buffer, FITS, np.float32, 3), view(buffer, ORIGINS, np.float32, 2)
    base, distance = (
        origin[state["origin_at"], BASE],
        origin[state["origin_at"], AGE] + Float(ahead),
    )
    at = len(fits) - 1
    while at and fits[at - 1, WEIGHTS, AHEAD] >= distance:
        at -= 1
    inputs = fits[at, INPUTS, :-2]
    scatter = gather(buffer, 0, 0, ahead, inputs)
    change, usual, _ = _blend(fits, at, distance, inputs)
    usual *= min(np.sqrt(max(distance / fits[-1, WEIGHTS, AHEAD], ONE)), Float(3))
    change = clipped(change, state["highest"] - state["lowest"])
    value = columns[CENTRE, 0] + columns[SPREAD, 0] * (float(base) + change)
    if state["zeros"] >= FLOOR_EVIDENCE and value < 0:
        value = 0.0
    return value, columns[SPREAD, 0] * _width(usual, scatter)
