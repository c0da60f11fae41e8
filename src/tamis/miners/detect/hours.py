"""What each column usually is at each hour of the day, and of the week."""

import numpy as np

from tamis.jit import helper, inline
from tamis.miners.detect.state import DAY, WEEK, F, Floats, Records

_DAYS_OF_WEEKS = F(21)
_DAY_RATE, _WEEK_RATE = F(0.12), F(0.2)  # the least weight of the newest day, and week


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
        days = F(abs(state["time"] - state["first_time"]) / 86400)
        for at in range(len(columns)):
            column = columns[at]
            if column["hour_rows"] > 0:
                mean = column["hour_sum"] / column["hour_rows"]
                sound = F(column["blamed"] == 0)
                rate = sound * max(F(1) / (F(1) + days), _DAY_RATE)
                _blend(hours, at, state["hour"] % DAY, mean, rate)
                if hours.shape[1] > DAY:
                    rate = sound * max(F(7) / (F(7) + days), _WEEK_RATE)
                    _blend(hours, at, DAY + state["hour"], mean, rate)
            column["hour_sum"], column["hour_rows"] = 0, 0
        state["hour"] = hour
    return F(F(place) - state["phase"] + F(WEEK))


@inline
def gap_from_hour(hours: Floats, at: int, place: F, value: F, days: F) -> F:
    """Return a value less that of its hour, or NaN.

    In the first weeks the nearer of day and week counts, so a weekend is usual from the second
    on, and a fault in the first week has no echo.
    """
    hour = int(place)
    part = place - F(hour)
    before, after = hours[at, hour % DAY], hours[at, (hour + 1) % DAY]
    gap: F = value - before - part * (after - before)
    if hours.shape[1] > DAY:
        before, after = hours[at, DAY + hour % WEEK], hours[at, DAY + (hour + 1) % WEEK]
        weekly: F = value - before - part * (after - before)
        if abs(weekly) < abs(gap) or (days > _DAYS_OF_WEEKS and not np.isnan(weekly)):
            return weekly
    return gap


@inline
def gap_from_hours_around(hours: Floats, at: int, place: F, value: F) -> F:
    """Return how far a value is from the nearest of those of this hour and the next and last."""
    least = F(np.inf)
    for hour in range(int(place) - 1, int(place) + 3):
        known = DAY + hour % WEEK if hours.shape[1] > DAY else hour % DAY
        daily, weekly = abs(value - hours[at, hour % DAY]), abs(value - hours[at, known])
        least = daily if daily < least else least
        least = weekly if weekly < least else least
    return least


@inline
def _blend(hours: Floats, at: int, hour: int, mean: F, rate: F) -> None:
    known = hours[at, hour]
    hours[at, hour] = mean if np.isnan(known) else known + rate * (mean - known)
