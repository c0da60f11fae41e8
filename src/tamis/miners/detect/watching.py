"""One raw row from start to end: judged, then learnt unless it is part of a fault.

A raw row has the number columns first, and then a code for each column of categories. NaN is
missing. Nothing here allocates, and all state and scratch are in the one buffer.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.jit import brief, helper, inline, lean
from tamis.miners.detect.alerts import end_alert, ending, follow_alert, open_alert, withhold_signals
from tamis.miners.detect.blame import blame_columns, latest_alert
from tamis.miners.detect.gauges import learn_signals
from tamis.miners.detect.habits import learn_columns, renew_columns
from tamis.miners.detect.hours import follow_clock, is_late
from tamis.miners.detect.neighbours import end_of_interval, integrate, keep_row
from tamis.miners.detect.rarity import learn_rarity, measure_row, renew_row, score_row
from tamis.miners.detect.recurring import has_recurred, is_accepted_state
from tamis.miners.detect.relations import refit, relate
from tamis.miners.detect.signals import follow_columns, follow_hours, read_row
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    CONTROL_AT,
    GAUGES_AT,
    HOURS_AT,
    LEARN,
    SCORE,
    STATE,
    STATE_AT,
    TICK,
    WATCH,
    F,
    Floats,
    Records,
    Status,
)
from tamis.miners.detect.timeline import record

FIRST_WATCHED, LEAST_TAUGHT, FROZEN_AFTER = 256, 32, 1024
"""Rows learnt before any is judged, if none were taught and if some were; and before a freeze."""
ANSWER = np.dtype([("score", "<f8"), ("alarm", "?")], align=True)
_EARLY_RENEWAL, _RENEWAL, _MATURE = TICK, 4 * TICK, 1024  # rows; the first two are powers of 2
_LATEST = 1e10  # seconds; a time past the year 2286 is a fault of the clock


@lean
def watch_rows(
    buffer: Buffer, rows: NDArray[Any], asked: NDArray[Any], answers: Records, events: Records
) -> int:
    """Answer rows, each `asked` with its time and mode. Return how many `events` were written.

    An event is a copy of an alert as it opens or ends. Those that find no room are left out.
    """
    state, written = view(buffer, STATE_AT, STATE, 1)[0], 0
    for at in range(len(rows)):
        was_open, raised, alarm_rows = state["open"], state["raised"], state["alarm_rows"]
        answers[at]["score"] = watch_row(buffer, rows[at], asked[at, 0], int(asked[at, 1]))
        answers[at]["alarm"] = state["alarm_rows"] > alarm_rows
        changes = 2 * (state["raised"] - raised) + was_open - state["open"]
        for change in range(min(changes, len(events) - written)):
            events[written] = latest_alert(buffer)
            if change < changes - 1:  # it opened and settled on one row
                events[written]["status"] = Status.OPEN.value
            written += 1
    return written


@brief
def watch_few(
    buffer: Buffer, rows: NDArray[Any], asked: NDArray[Any], answers: Records, events: Records
) -> int:
    """Like `watch_rows`."""
    return watch_rows(buffer, rows, asked, answers, events)


@helper
def watch_row(buffer: Buffer, row: Floats, seconds: float, mode: int) -> F:
    """Return a row's score. Afterwards `open` in the state tells whether an alert is.

    `LEARN` takes the row as normal, `WATCH` judges it first, and `SCORE` judges it by itself and
    learns nothing. `seconds` counts from 1970, or is NaN.
    """
    # All steps are called from here, since Numba optimises all below a function once more for it.
    states, columns = view(buffer, STATE_AT, STATE, 1), view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    state, control = states[0], view(buffer, CONTROL_AT, CONTROL, 1)[0]
    judging = mode == WATCH and is_ready(states)
    learning = mode != SCORE and not (judging and _is_frozen(states))
    period = _RENEWAL if state["offered"] >= _MATURE else _EARLY_RENEWAL
    if state["stale"] or (learning and control["rows"] & (period - 1) == 0):
        fading = F(period * (1 - state["stale"]))
        renew_columns(buffer, fading)
        if not state["open"]:
            if _is_time_to_refit(states, control["rows"], len(columns)):
                refit(buffer)
            renew_row(buffer, fading)
        state["stale"] = 0

    read_row(buffer, row, mode == WATCH and not judging)
    place, stuck, score = F(-1), F(0), F(0)
    if mode != SCORE:
        late = is_late(states, seconds)
        if abs(seconds) < _LATEST:
            place = follow_clock(states, columns, hours, seconds, learning)
        if place >= 0:
            follow_hours(buffer, place)
        stuck = follow_columns(buffer, late)
    mahalanobis = relate(buffer, mode != SCORE)
    measure_row(buffer, mahalanobis)
    if judging or mode == SCORE:
        score = score_row(buffer, stuck)
    alarm = judging and (state["open"] > 0 or score >= state["threshold"])
    is_new = alarm and learning and not state["open"]
    if is_new and (has_recurred(buffer, place) or is_accepted_state(buffer)):
        alarm, score, state["stale"] = False, F(0), 1
    if mode == SCORE:
        return score

    if alarm:
        open_alert(buffer)
        follow_alert(buffer, row, score, blame_columns(buffer, row))
    record(buffer, score)
    if learning:
        learn_columns(buffer, bool(place >= 0))
        state["learnt"] = state["learnt"] + 1 if state["learnt"] < 1 << 29 else 1 << 28
        state["taught"] |= mode == LEARN and state["learnt"] >= LEAST_TAUGHT
    if state["open"]:
        withhold_signals(buffer)
    elif learning and not np.isnan(mahalanobis):
        keep_row(buffer, learn_rarity(buffer, mahalanobis))
    learn_signals(gauges, learning)
    status = ending(buffer, alarm)
    if status != Status.OPEN.value:
        end_alert(buffer, status)
    control["rows"] += 1
    if end_of_interval(buffer):
        integrate(buffer)
    return score


@inline
def is_ready(states: Records) -> bool:
    """Tell whether enough rows have been learnt to judge the next."""
    return bool(states[0]["taught"] or states[0]["learnt"] >= FIRST_WATCHED)


@inline
def _is_frozen(states: Records) -> bool:
    state = states[0]
    return bool(state["settle"] == np.inf and (state["taught"] or state["learnt"] >= FROZEN_AFTER))


@inline
def _is_time_to_refit(states: Records, rows: int, width: int) -> bool:
    """Refit at each renewal while rows are few, and later the less often the more it costs."""
    young = states[0]["stale"] or states[0]["offered"] < FIRST_WATCHED
    return bool(young or rows % (_RENEWAL * (2 + width // 8)) == 0)
