"""The signals of each column by itself: its value, its means, its steps, and its hour.

A column of categories takes part through the surprise of its name, in nats.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.gauges import (
    TINY,
    smooth_gaps,
    tamed,
)
from tamis.miners.detect.hours import age_in_days, gap_from_hour
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    COUNT,
    COUNTS_AT,
    GAUGES_AT,
    HOUR,
    HOUR_GAPS,
    HOUR_LEVEL,
    HOUR_WEIGHT,
    HOURS_AT,
    JUMP,
    LARGEST,
    LAST,
    LEVEL,
    LOW,
    MEAN,
    NOISE,
    OFFSET,
    POINT,
    QUICK,
    RATES,
    RELATION,
    RELATION_LEVEL,
    ROW_WEIGHT,
    SHIFT,
    SIGNAL,
    SLOW,
    STATE,
    STATE_AT,
    STEP_VARIANCE,
    VALUE,
    VARIANCE,
    VECTORS_AT,
    F,
    Floats,
    Records,
)

_BASELINE_RATE = F(1 / 128)
_MOST_STEP = F(1.5)  # of the reach
_FENCE = F(10)  # in widths of the central 95%
_YOUNG_ROWS = F(500)  # with fewer, a column has not yet shown its longest runs
_RETURNED = F(10)  # nats of evidence
SEEDING_ROWS = F(64)
_HOURLY = 1 << HOUR | 1 << HOUR_LEVEL
_RELATIONS, MEANS = 1 << RELATION | 1 << RELATION_LEVEL, 1 << LEVEL | 1 << SLOW | 1 << QUICK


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
            gauges[SIGNAL, at] = np.log(np.float64(names[total] + 1) / (names[int(value)] + 0.5))
        vectors[POINT * width + at] = value


@inline
def set_scale(columns: Records, at: int, origin: float, spread: float) -> None:
    """Fix how a column is scaled, and guess its step until it is seen to change."""
    step = 1.0 if origin == np.floor(origin) else 0.01 * abs(origin)
    unit = 1 / min(max(spread if spread > 0 else step, 1e-36), 1e36)
    column = columns[at]
    column["origin"], column["unit"], column["step"] = origin, unit, -min(step * unit, 1.0)


@helper
def follow_columns(buffer: Buffer, late: bool) -> F:
    """Work out the signals that need earlier rows. Return how stuck the most stuck column is.

    A step is no jump if the row is `late`. A missing value makes each of its signals NaN.
    """
    # One loop over all the signals would have more pointers than a processor has registers.
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    width, signals, stuck = len(columns), state["signals"], F(0)
    tames, sizes = vectors[OFFSET * width :], vectors[ROW_WEIGHT * width :]
    for at in range(width):
        column, value = columns[at], gauges[SIGNAL, at]
        tames[at] = tamed(gauges, LEVEL * width + at, value, column["reach"])
        step = value - (gauges[LAST, at] if gauges[COUNT, at] > 0 else value)
        sizes[at] = min(abs(step), _MOST_STEP * column["reach"])
        if step == 0:
            column["run"] += F(1)
            stuck = max(stuck, stuckness(columns, gauges, at)) if at < state["numbers"] else stuck
        elif column["run"] > 0 and not np.isnan(step):
            if not column["blamed"]:
                column["longest_run"] = max(column["longest_run"], column["run"])
            column["run"] = 0
        if signals > JUMP and not late:
            gauges[SIGNAL, JUMP * width + at] = step
    for at in range(width * (signals > NOISE)):
        most = F(3) * np.sqrt(gauges[STEP_VARIANCE, at])
        sizes[at] = most if (sizes[at] > most) & (gauges[COUNT, at] >= SEEDING_ROWS) else sizes[at]
    for signal in range(signals):
        if is_mean(signal) or signal == NOISE:
            _follow_means(gauges, signal, (sizes if signal == NOISE else tames)[:width])
    for at in range(width):
        column, tame = columns[at], tames[at]
        if signals > SHIFT:
            level = gauges[SIGNAL, LEVEL * width + at]
            gauges[SIGNAL, SHIFT * width + at] = level - column["baseline"]
        if np.isnan(tame):
            continue
        if column["blamed"]:
            _watch_for_return(buffer, at, gauges[SIGNAL, at])
        wanders = at < state["numbers"] and F(4) * gauges[STEP_VARIANCE, at] < gauges[VARIANCE, at]
        if wanders or not column["blamed"]:
            rate = max(_BASELINE_RATE, _newest(gauges[COUNT, at]))
            column["baseline"] += rate * (tame - column["baseline"])
    return stuck


@helper
def follow_hours(buffer: Buffer, place: F) -> None:
    """Work out how far each value is from what is usual at this place in the week."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, hours = view(buffer, GAUGES_AT, F, 2), view(buffer, HOURS_AT, F, 2)
    width, age = len(columns), age_in_days(view(buffer, STATE_AT, STATE, 1))
    for at in range(width):
        column, value = columns[at], gauges[SIGNAL, at]
        if np.isnan(value):
            continue
        gap = gap_from_hour(hours, at, place, value, age)
        hours[at, HOUR_GAPS] += min(abs(gap), column["reach"])
        gap *= hours[at, HOUR_WEIGHT]
        gauges[SIGNAL, HOUR * width + at] = gap
        if state["signals"] > HOUR_LEVEL:
            mean, rate = HOUR_LEVEL * width + at, RATES[HOUR_LEVEL]
            smooth_gaps(gauges, mean, HOUR * width + at, gap, rate, F(2) * column["reach"])


@inline
def stuckness(columns: Records, gauges: Floats, at: int) -> F:
    """Return a column's run of equal values, over the longest that could be chance."""
    column = columns[at]
    zero = F(-column["origin"] * column["unit"])
    if gauges[SIGNAL, at] == zero and gauges[LOW, at] >= zero:
        return F(0)  # what is never negative and now 0 is switched off
    if column["relearning"]:
        return F(0)
    youth = F(1) + _YOUNG_ROWS / max(gauges[COUNT, at], F(1))
    by_habit = F(1) / (F(4) * column["longest_run"] * youth + F(8))
    return F(column["run"] * min(column["changes"] / F(14), by_habit))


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
    return bool(MEANS >> signal & 1)


@helper
def _follow_means(gauges: Floats, signal: int, values: Floats) -> None:
    """Make one signal of each column the moving mean of these values."""
    first, rate = signal * len(values), RATES[signal]
    means, lasts, counts = gauges[SIGNAL, first:], gauges[LAST, first:], gauges[COUNT]
    for at in range(len(values)):
        means[at] = lasts[at] + max(rate, _newest(counts[at])) * (values[at] - lasts[at])


@inline
def _newest(count: F) -> F:
    """Return the newest row's share in a plain mean."""
    return F(F(1) / (max(count, F(0)) + F(1)))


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
    if column["returned"] <= _RETURNED:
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
    # A level that is not quite the old one must pass the limit afresh to hold the alert.
    column["blamed"] = column["blamed"] & ~(MEANS | 1 << SHIFT) | 1 << VALUE
