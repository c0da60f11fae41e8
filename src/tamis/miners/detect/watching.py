"""One raw row from start to end: judged, then learnt unless it is part of a fault.

A raw row has the number columns first, and then a code for each column of categories. NaN is
missing. Nothing here allocates, and all state and scratch are in the one buffer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.jit import helper, inline, lean
from tamis.miners.detect.alerts import end_alert, ending, follow_alert, withhold_signals
from tamis.miners.detect.gauges import largest_deviation, learn_signals
from tamis.miners.detect.hours import follow_clock
from tamis.miners.detect.neighbours import pace_entries
from tamis.miners.detect.rarity import learn_row, measure_row, refit, renew_row
from tamis.miners.detect.signals import follow_columns, learn_columns, read_row, renew_columns
from tamis.miners.detect.state import (
    ALERT,
    ALERTS_AT,
    COLUMN,
    COLUMNS_AT,
    CONTROL_AT,
    GAUGES_AT,
    HOURS_AT,
    LEARN,
    MEAN,
    RARITY,
    RELATION_LEVEL,
    SCORE,
    SIGNAL,
    STATE,
    STATE_AT,
    TIMELINE_AT,
    UPWARD,
    WATCH,
    F,
    Floats,
    Records,
    Status,
)

FIRST_WATCHED, LEAST_TAUGHT, FROZEN_AFTER = 256, 32, 1024
"""Rows learnt before any is judged, if none were taught and if some were; and before a freeze."""
ANSWER = np.dtype([("score", "<f8"), ("alarm", "?")], align=True)
_RENEWAL = 32
_NOTABLE = F(3)  # a lower score of a column's signal is mere chance, and would blur the ranking
_LN_10 = F(np.log(10))
_EVEN_TO = F(12)


@lean
def watch_rows(
    buffer: Buffer, rows: NDArray[Any], asked: NDArray[Any], answers: Records, events: Records
) -> int:
    """Answer rows, each `asked` with its time and mode. Return how many `events` were written.

    An event is a copy of an alert as it opens or ends. Those that find no room are left out.
    """
    state, alerts = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, ALERTS_AT, ALERT, 1)
    written = 0
    for at in range(len(rows)):
        was_open, raised, before = state["open"], state["raised"], state["alarm_rows"]
        answers[at]["score"] = watch_row(buffer, rows[at], asked[at, 0], int(asked[at, 1]))
        answers[at]["alarm"] = state["alarm_rows"] > before
        changes = 2 * (state["raised"] - raised) + was_open - state["open"]
        for change in range(min(changes, len(events) - written)):
            events[written] = alerts[(state["raised"] - 1) % len(alerts)]
            if change < changes - 1:  # it opened and settled on one row
                events[written]["status"] = Status.OPEN.value
            written += 1
    return written


@inline
def watch_row(buffer: Buffer, row: Floats, seconds: float, mode: int) -> F:
    """Return a row's score. Afterwards `open` in the state tells whether an alert is.

    `LEARN` takes the row as normal, `WATCH` judges it first, and `SCORE` judges it by itself and
    learns nothing. `seconds` counts from 1970, or is NaN.
    """
    states, columns = view(buffer, STATE_AT, STATE, 1), view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    state, control = states[0], view(buffer, CONTROL_AT, CONTROL, 1)[0]
    judging = mode == WATCH and is_ready(states)
    frozen = state["settle"] == np.inf and (state["taught"] or state["learnt"] >= FROZEN_AFTER)
    learning = not (judging and frozen)
    if mode == LEARN:
        state["stale"] |= state["open"]
        state["calm"] = state["patience"]
    _keep_up(buffer, learning and mode != SCORE)
    read_row(buffer, row)
    place, stuck = F(-1), F(0)
    if mode != SCORE:
        if abs(seconds) < 1e11:
            state["time"] = seconds
            state["first_time"] = seconds if np.isnan(state["first_time"]) else state["first_time"]
            if hours.shape[1]:
                place = follow_clock(states, columns, hours, learning)
        stuck = follow_columns(buffer, place, judging)
    mahalanobis = measure_row(buffer, judging)
    if mode == SCORE and state["signals"] > RELATION_LEVEL:
        for at in range(len(columns)):
            gauges[SIGNAL, RELATION_LEVEL * len(columns) + at] = np.nan
    score = _score(buffer, stuck) if judging or mode == SCORE else F(0)
    if mode == SCORE:
        return score
    if judging and (state["open"] or score >= state["threshold"]):
        follow_alert(buffer, row, score)
    _record(buffer, score)
    if learning:
        learn_columns(buffer, bool(place >= 0))
        state["learnt"] = min(state["learnt"] + 1, 1 << 29)
    if state["open"]:
        withhold_signals(buffer)
    elif learning and not np.isnan(mahalanobis):
        learn_row(buffer, mahalanobis)
    learn_signals(gauges, learning)
    status = ending(buffer) if state["open"] else Status.OPEN.value
    if status != Status.OPEN.value:
        end_alert(buffer, status)
    state["taught"] |= mode == LEARN and state["learnt"] >= LEAST_TAUGHT
    control["rows"] += 1
    pace_entries(buffer)
    return score


@inline
def is_ready(states: Records) -> bool:
    """Tell whether enough rows have been learnt to judge the next."""
    return bool(states[0]["taught"] or states[0]["learnt"] >= FIRST_WATCHED)


@inline
def score_of(deviation: F, log_tests: F) -> F:
    """Return -log10 of the chance that one of so many normal signals deviates as much.

    Far beyond any threshold it goes on as a logarithm, to stay a readable number.
    """
    far = min(max(deviation, F(1)), F(1e15))
    score = (far * far / F(2) + np.log(far) + F(0.226) - log_tests) / _LN_10
    return F(score if score <= _EVEN_TO else _EVEN_TO * (F(1) + np.log(score / _EVEN_TO)))


@inline
def _keep_up(buffer: Buffer, learning: bool) -> None:
    """Renew the scales and the fit when that is due, which is more often while rows are few."""
    state, width = view(buffer, STATE_AT, STATE, 1)[0], len(view(buffer, COLUMNS_AT, COLUMN, 1))
    due = learning and state["learnt"] > 0
    rows = view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"]
    if state["stale"] or (due and rows % _RENEWAL == 0):
        fading = F(0 if state["stale"] else _RENEWAL)
        renew_columns(buffer, fading)
        if not state["open"]:
            period = 1 if state["offered"] < 256 else 8 + width // 2
            if state["stale"] or rows // _RENEWAL % period == 0:
                refit(buffer)
            renew_row(buffer, fading)
        state["stale"] = 0


@helper
def _score(buffer: Buffer, stuck: F) -> F:
    """Return -log10 of the share of normal rows that are as unusual as this one."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    at = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1)) + RARITY
    rarity, score, knots = gauges[SIGNAL, at], F(0), state["rarities"]
    middle = max(knots[0], F(1e-6))
    tenth = max(knots[1], F(1.01) * middle)
    hundredth = max(knots[2], F(1.01) * tenth)
    if rarity < middle:
        score = F(0.3) * (rarity / middle) ** 4
    elif rarity < tenth:
        score = F(0.3) + F(0.7) * (rarity - middle) / (tenth - middle)
    elif rarity < hundredth:
        score = F(1) + (rarity - tenth) / (hundredth - tenth)
    elif rarity >= hundredth:
        # The gauge's own score takes over where it would open an alert by default.
        reach = gauges[MEAN, at] + F(5.3) / max(gauges[UPWARD, at], F(1e-3)) - hundredth
        beyond = (rarity - hundredth) / max(reach, F(0.1) * hundredth)
        score = F(2) + min(F(2.9) * beyond, F(2.9))
    if gauges[UPWARD, at] == 0:
        score = min(score, F(0.99) * state["threshold"])
    most = largest_deviation(gauges)
    if stuck >= 1:
        most = max(most, state["limit"] * (F(1.001) + np.log(stuck)))
    if most > 3:
        signalled = score_of(most, state["log_tests"])
        if signalled >= min(_NOTABLE, state["threshold"]):
            return max(score, signalled)
    return score


@inline
def _record(buffer: Buffer, score: F) -> None:
    """Widen the newest stretch of the timeline. A full one joins its stretches in pairs."""
    state, timeline = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, TIMELINE_AT, F, 3)
    if len(timeline) == 0:
        return
    gauges, width = view(buffer, GAUGES_AT, F, 2), timeline.shape[1] - 2
    rows = view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"]
    if rows >> state["span_bits"] >= len(timeline):
        state["span_bits"] += 1
        for stretch in range(len(timeline)):
            for at in range(width + 2):
                low, high = F(np.inf), F(-np.inf)
                for half in range(2 * stretch, min(2 * stretch + 2, len(timeline))):
                    low, high = min(low, timeline[half, at, 0]), max(high, timeline[half, at, 1])
                timeline[stretch, at, 0], timeline[stretch, at, 1] = low, high
    ranges = timeline[rows >> state["span_bits"]]
    for at in range(width + 2):
        if at < width:
            value = gauges[SIGNAL, at]
        else:
            value = score if at == width else F(state["time"] - state["first_time"])
        ranges[at, 0] = value if value < ranges[at, 0] else ranges[at, 0]
        ranges[at, 1] = value if value > ranges[at, 1] else ranges[at, 1]
