"""The signals of each column by itself: its value, its means, its steps, and its hour.

A column of categories takes part through the surprise of its name, in nats.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.gauges import HORIZON, TINY, deviation, doubt, forget, renew, tamed
from tamis.miners.detect.hours import gap_from_hour, gap_from_hours_around
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    COUNT,
    COUNTS_AT,
    DOWNWARD,
    GAUGES_AT,
    HIGH,
    HOUR,
    HOUR_LEVEL,
    HOURS_AT,
    JUMP,
    LARGEST,
    LAST,
    LEVEL,
    LOW,
    MEAN,
    NOISE,
    POINT,
    QUICK,
    RATES,
    RELATION,
    RELATION_LEVEL,
    SHIFT,
    SIGNAL,
    SLOW,
    STATE,
    STATE_AT,
    STEP_VARIANCE,
    UPWARD,
    VALUE,
    VARIANCE,
    VECTORS_AT,
    F,
    Floats,
    Records,
)

SHARES = np.array([0.023, 0.16, 0.5, 0.84, 0.977], F)
_GAINS = np.array([16, 2.5, 1.5, 2.5, 16], F)  # about 1 / density, in gaps between neighbours
_BASELINE_RATE = F(1 / 128)
_SEEDING_ROWS = F(64)
_SURPRISE_STEP = F(3)
_STEP_NOISE = F(0.4)  # the least deviation of a stepped column, in steps
_SKEW_FREE, _SKEW_MARGIN = F(1.2), F(0.5)
_RECURRED = F(0.3)  # of its distance from the mean
_FENCE = F(10)  # in widths of the central 95%
_DAYS_BEFORE_HOURS = 2
_PLAIN = F(1.8)  # the variance of steps over that of values, which is 2 for independent rows
_NOISE_WEIGHT = F(0.85)  # its tail is longer than a normal law's
_STEP_RECORD = F(0.7)
_HOURLY, _CHANGES = 1 << HOUR | 1 << HOUR_LEVEL, 1 << JUMP | 1 << SHIFT
# Plain noise keeps its records long. A series with a memory changes, and its old ones say less.
_RECORD_FADING, _SERIES_FADING = F(1 / 50_000), F(1 / 10_000)
_RELATIONS, _MEANS = 1 << RELATION | 1 << RELATION_LEVEL, 1 << LEVEL | 1 << SLOW | 1 << QUICK


@helper
def read_row(buffer: Buffer, row: Floats, fenced: bool) -> None:
    """Put a raw row's scaled values into the point, and into the columns' first signal.

    If `fenced`, a wild value counts as missing. Among the first rows, which nothing can judge, it
    would blind its column.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    counts, width = view(buffer, COUNTS_AT, F, 2), len(columns)
    for at in range(gauges.shape[1]):
        gauges[SIGNAL, at] = np.nan
    for at in range(width):
        column, raw, value = columns[at], row[at], F(np.nan)
        if at < state["numbers"]:
            if abs(raw) < np.inf:
                if column["unit"] == 0:
                    set_scale(columns, at, raw, 0.0)
                value = min(max(F((raw - column["origin"]) * column["unit"]), -LARGEST), LARGEST)
                span = column["quantiles"][4] - column["quantiles"][0]
                if fenced and span > 1 and abs(value - column["quantiles"][2]) > _FENCE * span:
                    value = F(np.nan)
            gauges[SIGNAL, at] = value
        elif raw >= 0:
            names, total = counts[at - state["numbers"]], counts.shape[1] - 1
            value = F(int(min(raw, total - 1)))
            gauges[SIGNAL, at] = np.log((names[total] + F(1)) / (names[int(value)] + F(0.5)))
        vectors[POINT * width + at] = value


@inline
def set_scale(columns: Records, at: int, origin: float, spread: float) -> None:
    """Fix how a column is scaled, and guess its step until it is seen to change."""
    step = 1.0 if origin == np.floor(origin) else 0.01 * abs(origin)
    unit = 1 / min(max(spread if spread > 0 else step, 1e-36), 1e36)
    column = columns[at]
    column["origin"], column["unit"], column["step"] = origin, unit, -min(step * unit, 1.0)


@helper
def follow_columns(buffer: Buffer, place: F, judging: bool) -> F:
    """Work out the signals that need earlier rows. Return how stuck the most stuck column is."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    width, signals, stuck = len(columns), state["signals"], F(0)
    days = F(state["time"] - state["first_time"]) / F(86400)
    for at in range(width):
        column, value = columns[at], gauges[SIGNAL, at]
        if np.isnan(value):
            continue
        tame = tamed(gauges, at, value) if judging else value
        rows = max(gauges[COUNT, at], F(0)) + F(1)
        step, newest = value - gauges[LAST, at] if rows > 1 else F(0), F(1) / rows
        if step != 0 and not column["blamed"]:
            column["longest_run"] = max(column["longest_run"], column["run"])
        column["run"] = column["run"] + F(1) if step == 0 else F(0)
        if column["run"] > 0 and at < state["numbers"]:
            stuck = max(stuck, stuckness(columns, gauges, at))
        level = _smooth(gauges, LEVEL * width + at, tame, max(RATES[LEVEL], newest))
        if signals > JUMP:
            gauges[SIGNAL, JUMP * width + at] = step
        if signals > SHIFT:
            gauges[SIGNAL, SHIFT * width + at] = level - column["baseline"]
        if signals > NOISE:
            size = abs(step)
            if judging:
                size = min(size, F(3) * np.sqrt(gauges[STEP_VARIANCE, at]))
            _smooth(gauges, NOISE * width + at, size, max(RATES[NOISE], newest))
        if signals > HOUR and place >= 0:
            gap = gap_from_hour(hours, at, place, value, days)
            _smooth(gauges, HOUR * width + at, gap, RATES[HOUR])
            if signals > HOUR_LEVEL:
                gap = tamed(gauges, HOUR * width + at, gap) if judging else gap
                _smooth(gauges, HOUR_LEVEL * width + at, gap, RATES[HOUR_LEVEL])
        if signals > SLOW:
            _smooth(gauges, SLOW * width + at, tame, max(RATES[SLOW], newest))
        if signals > QUICK:
            _smooth(gauges, QUICK * width + at, tame, max(RATES[QUICK], newest))
        if column["blamed"]:
            _watch_for_return(buffer, at, tame)
        if not column["blamed"] or F(4) * gauges[STEP_VARIANCE, at] < gauges[VARIANCE, at]:
            column["baseline"] += max(_BASELINE_RATE, newest) * (tame - column["baseline"])
    return stuck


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
            if (_MEANS | 1 << VALUE | 1 << SHIFT) >> signal & 1:
                most = max(most, deviation(gauges, signal * len(columns) + at))
        near = _RECURRED * abs(value - gauges[MEAN, at]) * F(most >= state["limit"])
        if columns[at]["settlings"] > 1 and abs(value - columns[at]["former"]) < near:
            return True
        if place >= 0 and gap_from_hours_around(hours, at, place, value) < near:
            return True
    return False


@inline
def stuckness(columns: Records, gauges: Floats, at: int) -> F:
    """Return a column's run of equal values, over the longest that could be chance."""
    column = columns[at]
    zero = F(-column["origin"] * column["unit"])
    if gauges[SIGNAL, at] == zero and gauges[LOW, at] >= zero:
        return F(0)  # what is never negative and now 0 is switched off
    by_habit = F(1) / (F(4) * column["longest_run"] + F(8))
    return F(column["run"] * min(column["changes"] / F(14), by_habit))


@helper
def learn_columns(buffer: Buffer, timed: bool) -> None:
    """Learn the quantiles, steps, names and hours of the columns that are not to blame."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width = view(buffer, GAUGES_AT, F, 2), len(columns)
    for at in range(width):
        column, value = columns[at], gauges[SIGNAL, at]
        if np.isnan(value):
            continue
        if timed:
            lasting = column["displaced_rows"] > 2
            column["hour_sum"] += value if lasting else tamed(gauges, at, value)
            column["hour_rows"] += F(1)
        if column["blamed"]:
            continue
        if at >= state["numbers"]:
            code = view(buffer, VECTORS_AT, F, 1)[POINT * width + at]
            _count_name(view(buffer, COUNTS_AT, F, 2)[at - state["numbers"]], int(code))
            continue
        rows, step = max(gauges[COUNT, at], F(0)), abs(value - gauges[LAST, at])
        if rows > 0:
            column["changes"] += (F(step > 0) - column["changes"]) / rows
            if step > 0 and (step < column["step"] or column["step"] < 0):
                column["step"] = step
        _follow_quantiles(columns, gauges, at, value, rows)


@helper
def renew_columns(buffer: Buffer, rows: F) -> None:
    """Renew the scales of all the columns' signals but those that an open alert holds."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width, widest = view(buffer, GAUGES_AT, F, 2), len(columns), F(1)
    early = not abs(state["time"] - state["first_time"]) >= _DAYS_BEFORE_HOURS * 86400
    for at in range(width):
        column = columns[at]
        if not column["blamed"]:
            column["margin"] = _skew_margin(columns, gauges, at)
            step = abs(column["step"]) if at < state["numbers"] else _SURPRISE_STEP
            plateaus = _plateau_floor(columns, gauges, at) if at < state["numbers"] else F(0)
            plain = gauges[STEP_VARIANCE, at] > _PLAIN * gauges[VARIANCE, at]
            fading = rows * (_RECORD_FADING if plain else _SERIES_FADING)
            for signal in range(state["signals"]):
                gauge, rate, margin = signal * width + at, RATES[signal], column["margin"]
                upward = downward = F(1)
                if is_relation(signal):
                    if state["relations_held"]:
                        continue
                    # Any two columns that wander seem related for a while.
                    upward = downward = F(1) / np.sqrt(min(doubt(gauges, at, F(1)), F(16)))
                    margin = state["margin"]
                elif (is_hourly(signal) and early) or (signal == JUMP and plain):
                    upward = downward = F(0)
                elif signal == NOISE:
                    upward, downward = _NOISE_WEIGHT, F(0)
                elif _CHANGES >> signal & 1:  # what goes up must come down
                    gauges[HIGH, gauge] = max(gauges[HIGH, gauge], -gauges[LOW, gauge])
                    gauges[LOW, gauge] = -gauges[HIGH, gauge]
                floor = step * max(_STEP_NOISE * np.sqrt(rate), plateaus)
                renew(gauges, gauge, rate, floor, step * rate * _STEP_RECORD, margin, fading)
                gauges[UPWARD, gauge] *= upward
                gauges[DOWNWARD, gauge] *= downward
        widest = max(widest, column["margin"])
    state["margin"] = widest


@helper
def forget_column(buffer: Buffer, at: int) -> None:
    """Make a column start afresh, in the scale that it has."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    column = columns[at]
    column["seeded"], column["changes"], column["margin"], column["hour_rows"] = 0, 0, 1, 0
    column["hour_sum"], column["former"] = 0, gauges[MEAN, at]
    column["settlings"] = min(column["settlings"] + 1, 2)
    for signal in range(state["signals"]):
        forget(gauges, signal * len(columns) + at, ignored_rows(signal))
    for hour in range(hours.shape[1]):
        hours[at, hour] = np.nan
    if at >= state["numbers"]:
        names = view(buffer, COUNTS_AT, F, 2)[at - state["numbers"]]
        for code in range(len(names)):
            names[code] = 0


@inline
def ignored_rows(signal: int) -> F:
    """Return how many rows a signal takes to forget where it started."""
    return F(F(1) / RATES[signal] - F(signal != JUMP))


@inline
def is_relation(signal: int) -> bool:
    """Tell whether a signal hangs on other columns too."""
    return bool(_RELATIONS >> signal & 1)


@inline
def is_hourly(signal: int) -> bool:
    """Tell whether a signal is a gap from what is usual at the hour."""
    return bool(_HOURLY >> signal & 1)


@inline
def is_mean(signal: int) -> bool:
    """Tell whether a signal is a moving mean of the column's values."""
    return bool(_MEANS >> signal & 1)


@inline
def _smooth(gauges: Floats, at: int, value: F, rate: F) -> F:
    mean: F = gauges[LAST, at] + rate * (value - gauges[LAST, at])
    gauges[SIGNAL, at] = mean
    return mean


@helper
def _watch_for_return(buffer: Buffer, at: int, value: F) -> None:
    """Test by CUSUM whether a column is back at its baseline, and if so take its means there.

    Left to themselves they would keep the alert open long after the fault.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, column, width = view(buffer, GAUGES_AT, F, 2), columns[at], len(columns)
    gap, before = value - column["baseline"], column["displacement"]
    evidence = (before / F(2) - gap) * before / (gauges[STEP_VARIANCE, at] + TINY)
    column["returned"] = max(column["returned"] + min(evidence, F(2)), F(0))
    column["displaced_rows"] = min(column["displaced_rows"] + 1, 64)
    column["displacement"] += (gap - before) / F(column["displaced_rows"])
    if column["returned"] <= 10:
        return
    column["returned"], column["displaced_rows"], column["displacement"] = 0, 0, 0
    for signal in range(state["signals"]):
        gauge = signal * width + at
        if is_mean(signal):
            gauges[SIGNAL, gauge] = column["baseline"]
        elif signal == SHIFT or (signal == NOISE and column["blamed"] >> LEVEL & 1):
            gauges[SIGNAL, gauge] = gauges[MEAN, gauge]
        elif signal == RELATION_LEVEL:
            for other in range(signal * width, signal * width + width):
                gauges[LAST, other] = gauges[MEAN, other]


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
    quantiles, rate = column["quantiles"], F(1) / min(max(rows, F(128)), F(4096))
    if not column["seeded"]:
        for place in range(5):
            quantiles[place] = gauges[MEAN, at] + F(place - 2) * spread if rows > 0 else value
        column["seeded"] = rows >= _SEEDING_ROWS
        return
    for place in range(5):
        gap = abs(quantiles[min(place + 1, 4)] - quantiles[max(place - 1, 0)])
        move = rate * (_GAINS[place] * gap + F(0.05) * spread)
        quantiles[place] += move * (SHARES[place] - F(value < quantiles[place]))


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
    return F(F(1) + min(_SKEW_MARGIN * noisy * max(max(upward, downward) - _SKEW_FREE, F(0)), F(1)))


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
