"""Telling a state that comes back, such as a machine's daily run, from a fault."""

from typing import Any

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.blame import latest_alert
from tamis.miners.detect.gauges import deviation
from tamis.miners.detect.habits import is_far_from_former
from tamis.miners.detect.hours import gap_from_hours_around
from tamis.miners.detect.signals import MEANS, is_relation, stuckness
from tamis.miners.detect.state import (
    ALERT,
    ALERTS_AT,
    COLUMN,
    COLUMNS_AT,
    GAUGES_AT,
    HOURS_AT,
    MEAN,
    MOST_BLAMED,
    SHIFT,
    SIGNAL,
    STATE,
    STATE_AT,
    VALUE,
    F,
    Records,
    Status,
)

_RECURRED = F(0.3)  # of a level's distance from the mean
_DAY_SECONDS = F(86400)
_SAME_TIME = F(1 / 24)  # of a day
_RECENT_DAYS, _RECENT_ALERTS = 3, 64
_LONG = 32  # rows
_OTHERS_A_DAY = 2  # with more alerts than this, some would match by chance
_RELEARNT_DAYS = F(1.1)


@helper
def has_recurred(buffer: Buffer, place: F) -> bool:
    """Tell whether a column's unusual level is a state that comes back, and so no fault.

    It is if the column was there at this hour before, or has already settled there and left again.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    for at in range(state["numbers"]):
        value, most = gauges[SIGNAL, at], F(0)
        for signal in range(state["signals"]):
            if (MEANS | 1 << VALUE | 1 << SHIFT) >> signal & 1:
                most = max(most, deviation(gauges, signal * len(columns) + at))
        near = _RECURRED * abs(value - gauges[MEAN, at]) * F(most >= state["limit"])
        if columns[at]["settlings"] > 1 and abs(value - columns[at]["former"]) < near:
            return True
        if place >= 0 and gap_from_hours_around(hours, at, place, value) < near:
            return True
    return False


@helper
def is_accepted_state(buffer: Buffer) -> bool:
    """Tell whether columns are at accepted levels that they still learn, and no other is unusual.

    An alert tells little of the state that it saw, such as how noisy a running pump is.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, awaited = view(buffer, GAUGES_AT, F, 2), False
    for at in range(len(columns)):
        if columns[at]["awaited"] > 0:
            if is_far_from_former(columns, gauges, at, gauges[SIGNAL, at]):
                return False
            awaited = True
            continue
        if at < state["numbers"] and stuckness(columns, gauges, at) >= 1:
            return False
        for signal in range(state["signals"]):
            is_past = deviation(gauges, signal * len(columns) + at) >= state["limit"]
            if is_past and not is_relation(signal):
                return False
    return awaited


@helper
def settle_if_daily(buffer: Buffer) -> bool:
    """Tell whether the alert that has just opened is a daily cycle. If so, its columns relearn.

    It is if one of its columns had a long alert at this time on two of the last three days, and
    few at other times. One such alert is enough if it came yesterday, on the stream's first day.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    alerts, alert = view(buffer, ALERTS_AT, ALERT, 1), latest_alert(buffer)
    like, evidence, untimely, last_day = alert, 0, 0, 0
    for back in range(1, min(state["raised"], len(alerts), _RECENT_ALERTS)):
        earlier = alerts[(state["raised"] - 1 - back) % len(alerts)]
        days, rows = _days_between(earlier, alert), earlier["end_row"] - earlier["start_row"]
        if not 0 <= days < _RECENT_DAYS + _SAME_TIME or not _blames_alike(earlier, columns):
            continue
        if earlier["status"] == Status.DAILY.value:
            break  # the alerts before this one have been dealt with
        day = int(days + F(0.5))
        if day == 0 or abs(days - F(day)) > _SAME_TIME:
            untimely += rows >= _LONG
        elif rows >= _LONG and day != last_day:
            was_first = day == 1 and F(earlier["start"] - state["first_time"]) < _DAY_SECONDS
            like, evidence, last_day = earlier, evidence + (2 if was_first else 1), day
    if evidence < 2 or untimely > _OTHERS_A_DAY * last_day:
        return False
    state["unjudged"] = _RELEARNT_DAYS * F(alert["start_row"] - like["start_row"]) / F(last_day)
    _relearn(columns, like)
    return True


@inline
def _days_between(earlier: Any, later: Any) -> F:
    return F(later["start"] - earlier["start"]) / _DAY_SECONDS


@inline
def _blames_alike(earlier: Any, columns: Records) -> bool:
    alike = False
    for place in range(MOST_BLAMED):
        alike |= earlier["strength"][place] > 0 and columns[earlier["column"][place]]["blamed"] > 0
    return alike


@inline
def _relearn(columns: Records, earlier: Any) -> None:
    """The columns that the earlier alert went on to name are part of the cycle too."""
    for place in range(MOST_BLAMED):
        columns[earlier["column"][place]]["blamed"] |= earlier["strength"][place] > 0
    for at in range(len(columns)):
        columns[at]["relearning"] |= columns[at]["blamed"] > 0
