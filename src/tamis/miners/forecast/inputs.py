"""What a fit is given: the steps at the sieves' holes, as differences that are 0 where unknown.

A forecast has an origin, the newest step that it may see, and a target step. Inputs that depend on
the origin alone are worked out once, and kept in the ring `origins` until the farthest target has
come. What a season's sieve says of a step is worked out as soon as all its holes have passed, and
kept in the ring `outlooks`. Neither ever reads a step after the origin.

Steps are counted `back` from the newest in the window, so that the window can be replayed.
"""

from typing import Any

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper
from tamis.miners.forecast.state import (
    CENTRE,
    COLUMNS,
    FADING,
    LEAD,
    LEVEL_INPUTS,
    NEAREST_HOLES,
    ORIGINS,
    OUTLOOKS,
    PREDICTOR_INPUTS,
    SEASON_HOLES,
    SEASON_INPUTS,
    SEASON_OUTLOOKS,
    SPREAD,
    STATE,
    STATE_AT,
    WINDOW,
)
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats, clipped

BASE, AGE = -2, -1
"""The last columns of an origin: the newest usable value, and the steps since it."""
PROFILE, ECHO, SCATTER = range(SEASON_OUTLOOKS)
"""A season's outlook for a step: the mean at its holes, the latest hole less that, and their
scatter. The last column of all is how far the step a short season ago was from its long profile."""
ANOMALY, BEFORE, RECENT, ECHO_THEN, CHANGE, ECHO_AHEAD, SMOOTHING, GROWTH = range(SEASON_INPUTS)
"""A season's inputs. An anomaly is a value less its profile. The last four depend on the target."""
_SIZE, _SLOW_ANOMALY, _USUAL_SCATTER = CHANGE, ECHO_AHEAD, SMOOTHING
"""In their places an origin keeps these running means."""

_NAN = np.float32(np.nan)


@helper
def stored(window: Floats, state: Any, column: int, back: int) -> Float:
    """Return a column's scaled value, or NaN for a gap or a step that has left the window."""
    if back >= state["kept"]:
        return _NAN
    place = state["newest"] - back
    return Float(window[np.uintp(column), np.uintp(place + window.shape[1] * (place < 0))])


@helper
def usable(window: Floats, state: Any, back: int) -> Float:
    """Like `stored` for the target, and NaN also for a wild value."""
    value = stored(window, state, 0, back)
    return value if state["lowest"] <= value <= state["highest"] else _NAN


@helper
def _or(value: Float, otherwise: Float) -> Float:
    return value if value == value else otherwise


@helper
def ring_place(newest: int, ahead: int, length: int) -> int:
    """Return the place so far from the newest, which is less than the ring's length either way."""
    place = newest + ahead
    return place + length if place < 0 else place - length if place >= length else place


@helper
def _profile(window: Floats, state: Any, back: int, season: int) -> tuple[Float, Float]:
    """Return the mean and the scatter of the steps at a sieve's holes, from `back` on."""
    weight, weights, sums, squares, first = ONE, ZERO, ZERO, ZERO, _NAN
    for _ in range(SEASON_HOLES):
        if back >= state["kept"]:
            break
        value = usable(window, state, back)
        if value == value:
            first = _or(first, value)
            gap = value - first
            weights, sums, squares = (
                weights + weight,
                sums + weight * gap,
                squares + weight * gap * gap,
            )
            weight *= Float(FADING)
        back += season
    mean = sums / weights
    return first + mean, np.sqrt(abs(squares / weights - mean * mean))


@helper
def look_ahead(buffer: Buffer, back: int) -> None:
    """A step has ended: work out each season's outlook for the farthest step that it now can."""
    state, window = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, WINDOW, np.float32, 2)
    outlooks, seasons = view(buffer, OUTLOOKS, np.float32, 2), state["seasons"]
    at = state["outlook_at"] = ring_place(state["outlook_at"], 1, len(outlooks))
    farthest = len(outlooks) // 2 - 2
    for slot in range(outlooks.shape[1] // SEASON_OUTLOOKS):
        if seasons[slot]:
            ahead, first = min(seasons[slot], farthest), slot * SEASON_OUTLOOKS
            place, hole = ring_place(at, ahead, len(outlooks)), back + seasons[slot] - ahead
            profile, scatter = _profile(window, state, hole, seasons[slot])
            if slot and profile != profile:
                profile = outlooks[_outlook_place(outlooks, at, 0, ahead, seasons[0]), PROFILE]
            outlooks[place, first + PROFILE], outlooks[place, first + SCATTER] = profile, scatter
            outlooks[place, first + ECHO] = _or(usable(window, state, hole) - profile, ZERO)
    if seasons[1]:
        ahead = min(seasons[0], farthest)
        hole = back + seasons[0] - ahead
        profile = _profile(window, state, hole + seasons[1], seasons[1])[0]
        echo = _or(usable(window, state, hole) - profile, ZERO)
        outlooks[ring_place(at, ahead, len(outlooks)), -1] = echo


@helper
def _outlook_place(outlooks: Floats, at: int, origin: int, ahead: int, season: int) -> int:
    """Find a step's outlook as of `origin` steps ago. Past one season, the season repeats."""
    if ahead > season:
        ahead -= (ahead - 1) // season * season
    return ring_place(at, ahead - origin, len(outlooks))


@helper
def note_origin(buffer: Buffer, back: int) -> None:
    """A step has ended: keep the inputs that depend on it alone. A gap repeats those before it."""
    state, window = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, WINDOW, np.float32, 2)
    origins, outlooks = view(buffer, ORIGINS, np.float32, 2), view(buffer, OUTLOOKS, np.float32, 2)
    old = origins[state["origin_at"]]
    state["origin_at"] = ring_place(state["origin_at"], 1, len(origins))
    new, value = origins[state["origin_at"]], usable(window, state, back)
    if value != value:
        for at in range(len(new)):
            new[at] = old[at]
        new[AGE] += ONE
        return
    state["learnt"] = min(state["learnt"] + 1, 1 << 20)
    young, at = ONE / Float(state["learnt"]), state["recent_holes"]
    for hole in range(at):
        lag = hole + 1 + max(hole + 1 - NEAREST_HOLES, 0) * (state["sieve"] - 1)
        new[hole] = _or(usable(window, state, back + lag) - value, new[hole - 1] if hole else ZERO)
    rise = _or(value - old[BASE], ZERO)
    new[at] = (old[at] - rise) * (ONE - max(young, Float(1 / 16)))
    new[at + 1] = (old[at + 1] - rise) * (ONE - max(young, Float(1 / 200)))
    at += LEVEL_INPUTS
    outlook, zero = outlooks[state["outlook_at"]], _zero(buffer)
    for first in range(0, len(outlook) - 1, SEASON_OUTLOOKS):
        anomaly = new[at + ANOMALY] = _or(value - outlook[first + PROFILE], ZERO)
        new[at + BEFORE], new[at + ECHO_THEN] = old[at + ANOMALY], outlook[first + ECHO]
        _follow(new, old, at + RECENT, anomaly, Float(1 / 8))
        _follow(new, old, at + _SLOW_ANOMALY, anomaly, Float(1 / 24))
        _follow(new, old, at + _SIZE, abs(value - anomaly - zero), max(young, Float(1 / 24)))
        _follow(new, old, at + _USUAL_SCATTER, _or(outlook[first + SCATTER], ZERO), Float(1 / 100))
        at += SEASON_INPUTS
    if len(outlook) > 2 * SEASON_OUTLOOKS:
        new[at] = outlook[-1]
        at += 2
    leads = view(buffer, COLUMNS, np.float64, 2)[LEAD]
    for column in range(1, len(window)):
        latest = _or(stored(window, state, column, back), old[at + 2])
        _follow(new, old, at + 2, latest, max(young, Float(1 / 200)))
        earlier = stored(window, state, column, back + int(leads[column]))
        new[at], new[at + 1] = latest - new[at + 2], _or(earlier - new[at + 2], ZERO)
        at += PREDICTOR_INPUTS
    new[BASE], new[AGE] = value, ZERO


@helper
def _zero(buffer: Buffer) -> Float:
    """Return what 0 is in the target's scale."""
    columns = view(buffer, COLUMNS, np.float64, 2)
    return Float(-columns[CENTRE, 0] / columns[SPREAD, 0]) if columns[SPREAD, 0] else ZERO


@helper
def _follow(new: Floats, old: Floats, at: int, value: Float, share: Float) -> None:
    new[at] = old[at] + share * (value - old[at]) + Float(1e-20)  # never so small as to be slow


@helper
def gather(buffer: Buffer, back: int, origin: int, ahead: int, inputs: Floats) -> Float:
    """Write the inputs for the step `ahead` of the one that was `origin` steps before `back`.

    Return how much more that step scatters than the average one.
    """
    state, window = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, WINDOW, np.float32, 2)
    origins, outlooks = view(buffer, ORIGINS, np.float32, 2), view(buffer, OUTLOOKS, np.float32, 2)
    known, seasons = (
        origins[ring_place(state["origin_at"], -origin, len(origins))],
        state["seasons"],
    )
    for at in range(len(known) - 2):
        inputs[at] = known[at]
    at, now, scatter = state["recent_holes"] + LEVEL_INPUTS, state["outlook_at"], ONE
    for slot in range(outlooks.shape[1] // SEASON_OUTLOOKS):
        season, first = max(seasons[slot], 1), slot * SEASON_OUTLOOKS
        place = _outlook_place(outlooks, now, origin, ahead, season)
        profile = outlooks[place, first + PROFILE]
        change = inputs[at + CHANGE] = _or(profile - known[BASE], ZERO)
        inputs[at + ECHO_AHEAD] = outlooks[place, first + ECHO]
        beside = outlooks[_outlook_place(outlooks, now, origin, ahead - 1, season), first + PROFILE]
        beside += outlooks[
            _outlook_place(outlooks, now, origin, ahead + 1, season), first + PROFILE
        ]
        inputs[at + SMOOTHING] = _or(HALF * beside - profile, ZERO)
        # Where the level has risen by some share, the season's swing has often risen as much.
        share = _or(clipped(known[at + _SLOW_ANOMALY] / known[at + _SIZE], ONE), ZERO)
        inputs[at + GROWTH] = share * (change + known[at + ANOMALY])
        usual = known[at + _USUAL_SCATTER]
        if usual > Float(1e-9):
            scatter = min(_or(outlooks[place, first + SCATTER] / usual, scatter), Float(4))
        at += SEASON_INPUTS
    if outlooks.shape[1] > 2 * SEASON_OUTLOOKS:
        place = _outlook_place(outlooks, now, origin, ahead, max(seasons[0], 1))
        inputs[at + 1] = outlooks[place, -1]
        at += 2
    leads = view(buffer, COLUMNS, np.float64, 2)[LEAD]
    for column in range(1, len(window)):
        hole = back + origin + max(int(leads[column]) - ahead, 0)
        for part in range(2):
            value = stored(window, state, column, hole + part)
            inputs[at + 2 + part] = _or(value - known[at + 2], ZERO)
        at += PREDICTOR_INPUTS
    return scatter
