"""The columns that an alert blames, with what was seen and what was usual."""

from typing import Any

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES
from tamis.miners.detect.gauges import deviation
from tamis.miners.detect.neighbours import gap_to, nearest_slot
from tamis.miners.detect.signals import is_hourly, is_mean, is_relation, stuckness
from tamis.miners.detect.state import (
    ALERT,
    ALERTS_AT,
    COLUMN,
    COLUMNS_AT,
    COMBINATION,
    COUNTS_AT,
    GAUGES_AT,
    HOUR,
    HOUR_WEIGHT,
    HOURS_AT,
    JUMP,
    KEPT_AT,
    LAST,
    LEVEL,
    MEAN,
    MOST_BLAMED,
    NOISE,
    POINT,
    RELATION,
    ROW_WEIGHT,
    SHIFT,
    SIGNAL,
    STATE,
    STATE_AT,
    STEP_VARIANCE,
    STUCK,
    VALUE,
    VARIANCE,
    VECTORS_AT,
    F,
    Floats,
)


@inline
def latest_alert(buffer: Buffer) -> Any:
    """Return the record of the newest alert."""
    alerts = view(buffer, ALERTS_AT, ALERT, 1)
    return alerts[(view(buffer, STATE_AT, STATE, 1)[0]["raised"] - 1) % len(alerts)]


@helper
def blame_columns(buffer: Buffer, row: Floats) -> F:
    """Blame the columns whose signals are past the limit. Return the most of all those blamed."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width, limit = view(buffer, GAUGES_AT, F, 2), len(columns), state["limit"]
    holding, own = F(0), False
    # One column's fault breaks its relations with others, so those come second, if at all.
    for turn in range(2 * width):
        at, second = turn % width, turn >= width
        column, cause, most = columns[at], 0, F(0)
        for signal in range(state["signals"]):
            if is_relation(signal) == second:
                found = deviation(gauges, signal * width + at)
                if found >= limit and not (second and own):
                    if not column["blamed"]:
                        column["displacement"], column["displaced_rows"] = 0, 0
                    column["blamed"] |= 1 << signal
                    # A far value is also a jump, and unusual for its hour.
                    lesser = signal == JUMP or (is_hourly(signal) and cause == VALUE)
                    if found > most and (most == 0 or not lesser):
                        cause, most = signal, found
                if column["blamed"] >> signal & 1:
                    holding = max(holding, found)
        if not second:
            if at < state["numbers"] and stuckness(columns, gauges, at) >= 1:
                column["blamed"] |= 1 << STUCK
                cause, most, holding = STUCK, F(1e30), max(holding, limit)
            own = own or (column["blamed"] > 0 and not column["blamed"] >> RELATION & 1)
        if most > 0:
            _name_column(buffer, row, at, cause, most)
    return holding


@helper
def blame_combination(buffer: Buffer, row: Floats) -> None:
    """Blame the columns in which the row differs most from the nearest sampled one.

    For a number in its column's tails, the median says more about what is usual.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    kept, vectors = view(buffer, KEPT_AT, F, 3), view(buffer, VECTORS_AT, F, 1)
    width, slot, most = len(columns), nearest_slot(buffer), F(0)
    for turn in range(2 * width):  # the first round finds the widest gap
        at, cause = turn % width, COMBINATION
        value, quantiles = vectors[POINT * width + at], columns[at]["quantiles"]
        usual = kept[slot // LANES, at, slot % LANES]
        gap = gap_to(kept, vectors, slot, at, state["numbers"])
        if at < state["numbers"] and not quantiles[0] <= value <= quantiles[4]:
            usual, cause = quantiles[2], VALUE
            gap = abs(value - usual) * vectors[ROW_WEIGHT * width + at]
        most = max(most, gap)
        if turn >= width and gap >= F(0.5) * most and abs(row[at]) < np.inf:
            columns[at]["blamed"] |= 1 << COMBINATION
            strength = F(0.5) + min(gap / (most + F(1e-30)), F(1)) / F(2)
            _note(buffer, at, cause, strength, row[at], _raw(buffer, at, usual))


@inline
def _name_column(buffer: Buffer, row: Floats, at: int, cause: int, strength: F) -> None:
    """Work out what was seen in a column and what was usual, in its own units."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    gauge = min(cause, state["signals"] - 1) * len(row) + at
    value, column = gauges[SIGNAL, at], view(buffer, COLUMNS_AT, COLUMN, 1)[at]
    seen, usual = float(row[at]), column["baseline"]
    if at >= state["numbers"]:
        names = view(buffer, COUNTS_AT, F, 2)[at - state["numbers"]]
        usual = F(0)
        for code in range(len(names) - 1):
            usual = F(code) if names[code] > names[int(usual)] else usual
        if seen == usual:  # a row with a rarer name says more, and without one this name has a run
            cause, strength = STUCK, F(0.5)
    elif cause == JUMP:
        usual = gauges[LAST, at]
    elif is_hourly(cause):
        weight = view(buffer, HOURS_AT, F, 2)[at, HOUR_WEIGHT]
        usual = value - gauges[SIGNAL, HOUR * len(row) + at] / weight
    elif is_relation(cause):
        usual = value - gauges[SIGNAL, gauge] + gauges[MEAN, gauge]
    elif cause == NOISE:
        seen = _raw(buffer, at, gauges[SIGNAL, gauge]) - _raw(buffer, at, F(0))
        usual = gauges[MEAN, gauge]
    elif cause == VALUE and F(4) * gauges[STEP_VARIANCE, at] > gauges[VARIANCE, at]:
        usual = gauges[MEAN, at]
    elif cause != VALUE and cause != STUCK and deviation(gauges, at) < 3:
        if column["blamed"] >> VALUE & 1:
            return  # its far values have said more than a mean that lags behind them
        # One row of a slight shift may be anywhere, so a mean speaks for it.
        mean = LEVEL * len(row) + at if cause == SHIFT else gauge
        seen = _raw(buffer, at, gauges[SIGNAL, mean])
    if is_mean(cause):
        usual = gauges[MEAN, gauge] if at < state["numbers"] else usual
    origin = _raw(buffer, at, F(0)) if cause == NOISE else 0.0
    _note(buffer, at, cause, strength, seen, _raw(buffer, at, usual) - origin)


@helper
def _raw(buffer: Buffer, at: int, value: F) -> float:
    column = view(buffer, COLUMNS_AT, COLUMN, 1)[at]
    return float(column["origin"] + np.float64(value) / max(column["unit"], F(1e-37)))


@helper
def _note(buffer: Buffer, at: int, cause: int, strength: F, seen: float, usual: float) -> None:
    """Put a column among those that the alert names, if it is stronger than one of them."""
    alert, place = latest_alert(buffer), 0
    strengths, strength = alert["strength"], min(strength, F(1e30))
    for other in range(MOST_BLAMED):
        if strengths[other] > 0 and alert["column"][other] == at:
            place = other
            break
        place = other if strengths[other] < strengths[place] else place
    if strength > strengths[place]:
        strengths[place], alert["column"][place], alert["cause"][place] = strength, at, cause
        alert["seen"][place], alert["usual"][place] = seen, usual
