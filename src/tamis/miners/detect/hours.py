"""What each column usually is at each hour of the day and of the week, and how far it strays."""

import numpy as np

from tamis.jit import helper, inline
from tamis.miners.detect.state import (
    DAY,
    GAPS_FROM,
    HOUR_GAPS,
    HOUR_ROWS,
    HOUR_SUM,
    HOUR_WEIGHT,
    SETTLED_DAY,
    WEEK,
    WEEK_FROM,
    F,
    Floats,
    Records,
)

_DAYS_OF_WEEKS = F(21)
_DAY_RATE, _WEEK_RATE = F(0.12), F(0.2)  # the least weight of the newest day, and week
_SHARED, _SHARED_DAYS = F(1 / 3), F(3)  # the least part of an hour's spread that all hours give
_MISLED = F(3)  # times as far from the week's hour as from the day's
_LATE = F(4)  # times the mean interval between rows


@inline
def is_late(states: Records, seconds: float) -> bool:
    """Tell whether a row comes after a break in the stream."""
    state = states[0]
    waited, age = seconds - state["time"], state["time"] - state["first_time"]
    return bool(waited * state["learnt"] > _LATE * age > 0)


@inline
def age_in_days(states: Records) -> F:
    """Return how long the stream has run, or NaN if its rows have no times."""
    return F(abs(states[0]["time"] - states[0]["first_time"]) / 86400)


@inline
def restart_hours(hours: Floats, age: F) -> None:
    """Forget a column's day, and take it back to its first weeks.

    It keeps its week, since the state that has settled may be only a weekend.
    """
    for hour in range(min(len(hours), WEEK_FROM)):
        hours[hour] = np.nan
    if len(hours):
        hours[SETTLED_DAY] = age if age > 0 else F(0)


@helper
def follow_clock(
    states: Records, columns: Records, hours: Floats, seconds: float, learning: bool
) -> F:
    """Learn the hour that has just ended, if one has. Return the row's place in the week, or -1."""
    state = states[0]
    state["time"] = seconds
    if np.isnan(state["first_time"]):
        state["first_time"] = seconds
    if hours.shape[1] == 0:
        return F(-1)
    place = seconds / 3600 - WEEK * np.floor(seconds / (3600 * WEEK))
    hour = min(max(int(place), 0), WEEK - 1)
    if learning:
        within = F(place - hour)
        state["phase"] += (within - state["phase"]) / F(min(state["learnt"], 1024) + 1)
    if hour != state["hour"]:
        age = age_in_days(states)
        for at in range(len(columns)):
            own = hours[at]
            days = abs(age - own[SETTLED_DAY])
            if own[HOUR_ROWS] > 0:
                _learn_hour(own, state["hour"], days, F(columns[at]["blamed"] == 0))
            own[HOUR_SUM], own[HOUR_GAPS], own[HOUR_ROWS] = 0, 0, 0
            own[HOUR_WEIGHT] = _weight(own, hour, days)
        state["hour"] = hour
    return F(F(place) - state["phase"] + F(WEEK))


@inline
def gap_from_hour(hours: Floats, at: int, place: F, value: F, age: F) -> F:
    """Return a value less that of its hour, or NaN.

    In the first weeks the nearer of day and week counts, so a weekend is usual from the second on.
    """
    hour = int(place)
    part = place - F(hour)
    before, after = hours[at, hour % DAY], hours[at, (hour + 1) % DAY]
    gap: F = value - before - part * (after - before)
    if hours.shape[1] > WEEK_FROM:
        before, after = hours[at, WEEK_FROM + hour % WEEK], hours[at, WEEK_FROM + (hour + 1) % WEEK]
        weekly: F = value - before - part * (after - before)
        has_weeks = age - hours[at, SETTLED_DAY] > _DAYS_OF_WEEKS
        if abs(weekly) < abs(gap) or (has_weeks and not np.isnan(weekly)):
            return weekly
    return gap


@inline
def gap_from_hours_around(hours: Floats, at: int, place: F, value: F) -> F:
    """Return how far a value is from the nearest of those of this hour and the next and last."""
    least = F(np.inf)
    for hour in range(int(place) - 1, int(place) + 3):
        known = WEEK_FROM + hour % WEEK if hours.shape[1] > WEEK_FROM else hour % DAY
        daily, weekly = abs(value - hours[at, hour % DAY]), abs(value - hours[at, known])
        least = daily if daily < least else least
        least = weekly if weekly < least else least
    return least


@inline
def _learn_hour(hours: Floats, hour: int, days: F, sound: F) -> None:
    """Blend an hour into those of earlier days. One that is not `sound` only fills empty places."""
    mean, gap = hours[HOUR_SUM] / hours[HOUR_ROWS], hours[HOUR_GAPS] / hours[HOUR_ROWS]
    if len(hours) > WEEK_FROM:
        rate = max(F(7) / (F(7) + days), _WEEK_RATE)
        weekly, daily = abs(mean - hours[WEEK_FROM + hour]), abs(mean - hours[hour % DAY])
        if days < _DAYS_OF_WEEKS and weekly > _MISLED * daily:
            rate = F(1)  # the first week had a fault here, which would come back as an echo
        _blend(hours, WEEK_FROM + hour, mean, sound * rate)
    _blend(hours, hour % DAY, mean, sound * max(F(1) / (F(1) + days), _DAY_RATE))
    if sound and gap >= 0:
        _blend(hours, GAPS_FROM + hour % DAY, gap, max(F(1) / max(days, F(1)), _DAY_RATE))


@inline
def _weight(hours: Floats, hour: int, days: F) -> F:
    """Return the mean gap of all hours over that of the hours around this one."""
    every, hours_known, around, shares = F(0), F(0), F(0), F(0)
    for other in range(DAY):
        gap = hours[GAPS_FROM + (hour + other + DAY - 1) % DAY]
        if gap >= 0:
            share = F((other < 3) + (other == 1))  # 1, 2 and 1 from the hour before
            every, hours_known = every + gap, hours_known + F(1)
            around, shares = around + share * gap, shares + share
    shared = max(_SHARED_DAYS / (_SHARED_DAYS + days), _SHARED)
    ratio = around * hours_known / (every * shares)
    return F(F(1) / (shared + (F(1) - shared) * ratio) if ratio >= 0 else 1)


@inline
def _blend(hours: Floats, hour: int, mean: F, rate: F) -> None:
    known = hours[hour]
    hours[hour] = mean if np.isnan(known) else known + rate * (mean - known)
