"""What each column is usually like, and the scales that follow for the gauges of its signals."""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.gauges import (
    HORIZON,
    TINY,
    doubt,
    doubt_of_shift,
    forget,
    renew,
    tail_growth,
    tamed,
)
from tamis.miners.detect.hours import age_in_days, restart_hours
from tamis.miners.detect.signals import SEEDING_ROWS, ignored_rows, is_hourly, is_relation
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    COUNT,
    COUNTS_AT,
    DOWNWARD,
    GAUGES_AT,
    HIGH,
    HOUR_ROWS,
    HOUR_SUM,
    HOURS_AT,
    JUMP,
    LARGEST,
    LAST,
    LEVEL,
    LOW,
    MEAN,
    MOST_TICKS,
    NOISE,
    POINT,
    RATES,
    SETTLED_DAY,
    SHIFT,
    SIGNAL,
    STATE,
    STATE_AT,
    STEP_VARIANCE,
    TICK,
    UPWARD,
    VARIANCE,
    VECTORS_AT,
    F,
    Floats,
    Records,
)

SHARES = np.array([0.023, 0.16, 0.5, 0.84, 0.977], F)
_GAINS = np.array([16, 2.5, 1.5, 2.5, 16], F)  # about 1 / density, in gaps between neighbours
_PLAIN = F(1.8)  # the variance of steps over that of values, which is 2 for independent rows
# Plain noise keeps its records long. A series with a memory changes, and its old ones say less.
_RECORD_FADING, _SERIES_FADING = F(1 / 50_000), F(1 / 10_000)
_DAILY_FADING = 0.03  # at the most, so that what comes each day is never forgotten
_JUMP_MARGIN = F(1.2)  # the steps of a series are often larger at some hours than at others
_REACH = F(1.5)  # times the longer tail of the central 95%: 3 deviations of a normal law
_THINNED_FROM = F(2048)  # rows, after which steps and quantiles are learnt from one in sixteen
_STEP_NOISE = F(0.4)  # the least deviation of a stepped column, in steps
_SURPRISE_STEP = F(3)  # nats
_SKEW_FREE, _SKEW_MARGIN, _MOST_MARGIN = F(1.2), F(0.5), F(2)
_COUNT_SKEW, _MOST_VARIATION = F(0.5), F(2)
_NOISE_WEIGHT = F(0.85)  # its tail is longer than a normal law's
_ROWS_A_COLUMN = F(1.5)  # a fit to so few sampled rows counts for half
_DAYS_BEFORE_HOURS = 2
_SAME_LEVEL = F(0.3)
_FIRST_FITS = F(256)  # rows, in which a relation may well not show yet
_SHARE_RELATED = F(0.75)  # of the rows that a column remembers
_RELEARNT = F(128)  # rows before a column that has settled is judged again


@helper
def learn_columns(buffer: Buffer, timed: bool) -> None:
    """Learn the quantiles, steps, names and hours of the columns that are not to blame."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours, width = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2), len(columns)
    drawn = state["learnt"] * 40503 & 0xFFFF < 0x1000  # by the golden ratio, which fits no cycle
    for at in range(width * timed):
        column, value = columns[at], gauges[SIGNAL, at]
        if not np.isnan(value):
            tame = tamed(gauges, LEVEL * width + at, value, column["reach"])
            hours[at, HOUR_SUM] += value if column["displaced_rows"] > 2 else tame
            hours[at, HOUR_ROWS] += F(1)
    for at in range(width):
        column, value = columns[at], gauges[SIGNAL, at]
        if np.isnan(value) or column["blamed"]:
            continue
        if at >= state["numbers"]:
            code = view(buffer, VECTORS_AT, F, 1)[POINT * width + at]
            _count_name(view(buffer, COUNTS_AT, F, 2)[at - state["numbers"]], int(code))
            continue
        rows, step = max(gauges[COUNT, at], F(0)), abs(value - gauges[LAST, at])
        if rows >= _THINNED_FROM and not drawn:
            continue
        if rows > 0:
            column["changes"] += (F(step > 0) - column["changes"]) / min(rows, _THINNED_FROM)
            if step > 0 and (step < column["step"] or column["step"] < 0):
                column["step"] = step
        _follow_quantiles(columns, gauges, at, value, rows)


@helper
def renew_columns(buffer: Buffer, rows: F) -> None:
    """Renew the scales of the columns' signals after so many rows, but those an alert holds."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width = view(buffer, GAUGES_AT, F, 2), len(columns)
    widest = state["margin"] if state["open"] else F(1)
    hours, age = view(buffer, HOURS_AT, F, 2), age_in_days(view(buffer, STATE_AT, STATE, 1))
    most_fading = fastest_fading(buffer)
    fit = F(1) / (F(1) + _ROWS_A_COLUMN * F(state["numbers"]) / F(state["sampled"] + 1))
    state["unjudged"] = max(state["unjudged"] - rows, F(0))
    _count_ticks(columns, gauges, int(rows) // TICK, state["unjudged"] > 0)
    fit *= F(state["unjudged"] == 0)
    for at in range(width):
        column = columns[at]
        if column["blamed"]:
            continue
        plain = gauges[STEP_VARIANCE, at] > _PLAIN * gauges[VARIANCE, at]
        step, plateaus, skew, tails, column["reach"] = _SURPRISE_STEP, F(0), F(0), F(1), LARGEST
        if at < state["numbers"]:
            step, plateaus = abs(column["step"]), _plateau_floor(columns, gauges, at)
            tails, column["reach"] = _skew_margin(columns, gauges, at), _reach(columns, at)
            if plain:  # in a series, a record far out may instead be one earlier incident
                tails = max(tails, tail_growth(gauges, at, step) ** 2)
                skew = _count_skew(columns, gauges, at)
            tails = min(tails, _MOST_MARGIN)
            widest = max(widest, tails)
        known = F(column["settlings"] == 0 or gauges[COUNT, at] >= _RELEARNT)
        early = not (hours.shape[1] and abs(age - hours[at, SETTLED_DAY]) >= _DAYS_BEFORE_HOURS)
        known *= F(not column["relearning"])
        for signal in range(state["signals"]):
            gauge, rate, margin = signal * width + at, RATES[signal], tails
            widening = (
                doubt_of_shift(gauges, gauge, rate)
                if signal == SHIFT
                else doubt(gauges, gauge, rate)
            )
            weight = known * (_NOISE_WEIGHT if signal == NOISE else F(1))
            if is_relation(signal):
                if state["relations_held"]:
                    continue
                # Any two columns that wander seem related for a while.
                weight *= fit / np.sqrt(min(doubt(gauges, at, F(1)), F(16)))
                # One that has appeared lately may not have been seen in each of a machine's states.
                related = F(column["related"]) * F(TICK) + _FIRST_FITS
                weight *= F(related >= _SHARE_RELATED * gauges[COUNT, at])
                margin = state["margin"]
            elif (is_hourly(signal) and early) or (signal == JUMP and plain):
                weight = F(0)
            elif (1 << JUMP | 1 << SHIFT) >> signal & 1:  # what goes up must come down
                gauges[HIGH, gauge] = max(gauges[HIGH, gauge], -gauges[LOW, gauge])
                gauges[LOW, gauge] = -gauges[HIGH, gauge]
                margin *= _JUMP_MARGIN if signal == JUMP else F(1)
            floor = step * max(_STEP_NOISE * np.sqrt(rate), plateaus)
            leeway = step * rate * F(at < state["numbers"])
            # What other columns leave of a series is as a rule plain noise.
            fading = _RECORD_FADING if plain or is_relation(signal) else _SERIES_FADING
            fading = rows * min(fading, most_fading)
            renew(gauges, gauge, widening, skew * np.sqrt(rate), floor, leeway, margin, fading)
            gauges[UPWARD, gauge] *= weight
            gauges[DOWNWARD, gauge] *= weight * F(signal != NOISE)
    state["margin"] = widest


@inline
def is_far_from_former(columns: Records, gauges: Floats, at: int, value: F) -> bool:
    """Tell whether a value is not at the column's other level, going by how far out that lies."""
    former = columns[at]["former"]
    span = max(former - gauges[LOW, at], gauges[HIGH, at] - former)
    return bool(abs(value - former) > _SAME_LEVEL * span)


@inline
def fastest_fading(buffer: Buffer) -> F:
    """Return the most that a record may lose in one row, at the pace at which rows have come."""
    state = view(buffer, STATE_AT, STATE, 1)[0]
    days = (state["time"] - state["first_time"]) / 86400
    return F(_DAILY_FADING * days / (state["learnt"] + 1) if days > 0 else 1)


@helper
def forget_column(buffer: Buffer, at: int) -> None:
    """Make a column start afresh, in the scale that it has."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    column = columns[at]
    column["seeded"], column["changes"], column["awaited"] = 0, 0, 0
    column["former"], column["reach"] = gauges[MEAN, at], LARGEST
    column["settlings"] = min(column["settlings"] + 1, 2)
    for signal in range(state["signals"]):
        forget(gauges, signal * len(columns) + at, ignored_rows(signal))
    restart_hours(hours[at], age_in_days(view(buffer, STATE_AT, STATE, 1)))
    if at >= state["numbers"]:
        names = view(buffer, COUNTS_AT, F, 2)[at - state["numbers"]]
        for code in range(len(names)):
            names[code] = 0


@inline
def _count_ticks(columns: Records, gauges: Floats, ticks: int, relearning: bool) -> None:
    for at in range(len(columns)):
        column = columns[at]
        column["relearning"] &= relearning
        if column["slack"] > 0:
            column["related"] = min(int(column["related"]) + ticks, MOST_TICKS)
        if not is_far_from_former(columns, gauges, at, gauges[LAST, at]):
            column["awaited"] = max(int(column["awaited"]) - ticks, 0)


@inline
def _count_name(names: Floats, code: int) -> None:
    names[code] += F(1)
    names[len(names) - 1] += F(1)
    if names[len(names) - 1] > F(8) * HORIZON:
        for other in range(len(names)):
            names[other] *= F(0.5)


@inline
def _follow_quantiles(columns: Records, gauges: Floats, at: int, value: F, rows: F) -> None:
    """Move each quantile by stochastic approximation. With no first rows, a normal law seeds it."""
    column, spread = columns[at], np.sqrt(gauges[VARIANCE, at])
    quantiles, rate = column["quantiles"], F(1) / min(max(rows, F(128)), _THINNED_FROM)
    if not column["seeded"]:
        for place in range(5):
            quantiles[place] = gauges[MEAN, at] + F(place - 2) * spread if rows > 0 else value
        column["seeded"] = rows >= SEEDING_ROWS
        return
    for place in range(5):
        gap = abs(quantiles[min(place + 1, 4)] - quantiles[max(place - 1, 0)])
        move = rate * (_GAINS[place] * gap + F(0.05) * spread)
        quantiles[place] += move * (SHARES[place] - F(value < quantiles[place]))


@inline
def _reach(columns: Records, at: int) -> F:
    """Return a reach under which a lone spike is not also a shift, however wild the tails are."""
    column, quantiles = columns[at], columns[at]["quantiles"]
    tail = max(quantiles[4] - quantiles[2], quantiles[2] - quantiles[0])
    return F(max(_REACH * tail, F(2) * abs(column["step"])) if column["seeded"] else LARGEST)


@inline
def _skew_margin(columns: Records, gauges: Floats, at: int) -> F:
    """Return a wider margin for noise whose quantiles spread as those of a log-normal law do.

    Its records are broken by more. Both gaps must grow, which they do not between two states.
    """
    quantiles, variance = columns[at]["quantiles"], gauges[VARIANCE, at] + TINY
    least = F(0.02) * np.sqrt(variance)
    first, second = abs(quantiles[1] - quantiles[0]), abs(quantiles[2] - quantiles[1])
    third, fourth = abs(quantiles[3] - quantiles[2]), abs(quantiles[4] - quantiles[3])
    upward = min(third / (second + least), fourth / (third + least))
    downward = min(second / (third + least), first / (second + least))
    noisy = min(gauges[STEP_VARIANCE, at] / variance, F(1))
    return F(F(1) + _SKEW_MARGIN * noisy * max(max(upward, downward) - _SKEW_FREE, F(0)))


@inline
def _count_skew(columns: Records, gauges: Floats, at: int) -> F:
    """Return by what share the upper tail of noise that is never negative outruns a normal law's.

    Counts have a skewness of their deviation over their mean, which their few quantiles hide.
    """
    zero = F(-columns[at]["origin"] * columns[at]["unit"])
    variation = np.sqrt(gauges[VARIANCE, at]) / (max(gauges[MEAN, at] - zero, F(0)) + TINY)
    return F(_COUNT_SKEW * min(variation, _MOST_VARIATION) if gauges[LOW, at] >= zero else 0)


@inline
def _plateau_floor(columns: Records, gauges: Floats, at: int) -> F:
    """Return a floor, in steps, under which a reading that seldom changes may move by one step.

    A flag gets none, since one step is all that it can do.
    """
    column = columns[at]
    high = column["origin"] + gauges[HIGH, at] / max(column["unit"], TINY)
    low = column["origin"] + gauges[LOW, at] / max(column["unit"], TINY)
    if low > -0.01 and high < 1.01 and abs(column["step"]) > F(0.99) * column["unit"]:
        return F(0)
    return F(F(0.3) * (F(1) - F(8) * column["changes"]))
