"""The life of an alert: it opens, gathers blame, and closes, settles or is accepted."""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.jit import helper, inline
from tamis.miners.detect.blame import blame_combination, latest_alert
from tamis.miners.detect.gauges import deviation, tail_growth, take_back, withhold
from tamis.miners.detect.habits import forget_column
from tamis.miners.detect.rarity import forget_rows
from tamis.miners.detect.recurring import settle_if_daily
from tamis.miners.detect.signals import is_relation
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    CONTROL_AT,
    GAUGES_AT,
    MOST_BLAMED,
    NOVELTY,
    RARITY,
    STATE,
    STATE_AT,
    F,
    Floats,
    Status,
)

PATIENCE, _MOST_PATIENCE = 10, 64  # calm rows before an alert closes
_CALM = F(0.65)  # of the limit
_BRIEF, _SLIGHT = 64, F(1.75)  # rows, and a score past the threshold


@helper
def open_alert(buffer: Buffer) -> None:
    """Open an alert, unless one is open."""
    state = view(buffer, STATE_AT, STATE, 1)[0]
    if state["open"]:
        return
    state["raised"] += 1
    state["open"], state["whole_row"] = 1, 0
    state["calm"], state["patience"] = 0, PATIENCE
    alert = latest_alert(buffer)
    alert["serial"], alert["status"], alert["peak"] = state["raised"], Status.OPEN.value, 0
    alert["start_row"], alert["start"] = view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"], np.nan
    for place in range(MOST_BLAMED):
        alert["strength"][place] = 0


@helper
def follow_alert(buffer: Buffer, row: Floats, score: F, holding: F) -> None:
    """Take the open alert a row further. `holding` is the deviation of the columns to blame."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    alert = latest_alert(buffer)
    state["alarm_rows"] += 1
    alert["end_row"], alert["end"] = view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"], state["time"]
    if np.isnan(alert["start"]):
        alert["start"] = state["time"]
    first = state["signals"] * len(row)
    whole = max(deviation(gauges, first + RARITY), deviation(gauges, first + NOVELTY))
    if score >= state["threshold"] and alert["strength"][0] == 0:
        state["whole_row"] = 1
        blame_combination(buffer, row)
    columns = view(buffer, COLUMNS_AT, COLUMN, 1)
    for at in range(len(columns)):
        state["relations_held"] |= columns[at]["slack"] > 0 and columns[at]["blamed"] > 0
    alert["peak"] = max(alert["peak"], score)
    holding = max(holding, whole) if state["whole_row"] else holding
    if score >= state["threshold"] or holding >= _CALM * state["limit"]:
        # A fault that comes and goes earns a longer wait.
        state["patience"] = min(max(state["patience"], 3 * state["calm"]), _MOST_PATIENCE)
        state["calm"] = 0
    else:
        state["calm"] += 1


@helper
def ending(buffer: Buffer, judged: bool) -> int:
    """Return the status that the alert ends with now, or `OPEN`. A taught row closes it."""
    state, alert = view(buffer, STATE_AT, STATE, 1)[0], latest_alert(buffer)
    if not state["open"]:
        return Status.OPEN.value
    if state["calm"] >= state["patience"] or not judged:
        return Status.CLOSED.value
    is_new = alert["end_row"] == alert["start_row"]
    if is_new and state["settle"] < np.inf and settle_if_daily(buffer):
        return Status.DAILY.value
    age = float(alert["end_row"] - alert["start_row"] + 1)
    age = alert["end"] - alert["start"] if state["settle_timed"] else age
    settled = age >= state["settle"] and not state["calm"]
    return Status.SETTLED.value if settled else Status.OPEN.value


@helper
def withhold_signals(buffer: Buffer) -> None:
    """Keep the gauges that the open alert holds from learning this row."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width = view(buffer, GAUGES_AT, F, 2), len(columns)
    for signal in range(state["signals"]):
        for at in range(width):
            if (is_relation(signal) and state["relations_held"]) or columns[at]["blamed"]:
                withhold(gauges, signal * width + at)
    withhold(gauges, state["signals"] * width + RARITY)
    withhold(gauges, state["signals"] * width + NOVELTY)


@helper
def end_alert(buffer: Buffer, status: int) -> None:
    """Close the open alert.

    What it saw is forgotten, unless it was accepted, or was so brief and slight that it may be the
    tail of the noise. When it settles, the columns to blame and the kept rows start afresh.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    alert = latest_alert(buffer)
    alert["status"], state["open"] = status, 0
    brief = alert["end_row"] - alert["start_row"] < _BRIEF
    slight = brief and alert["peak"] < state["threshold"] + _SLIGHT and state["settle"] < np.inf
    state["stale"] |= status == Status.ACCEPTED.value or state["settle"] < np.inf
    if status != Status.ACCEPTED.value:
        _take_back_extremes(buffer, slight)
    state["relations_held"] = 0
    settles = status in (Status.SETTLED.value, Status.DAILY.value)
    for at in range(len(columns)):
        column = columns[at]
        if settles and column["blamed"]:
            forget_column(buffer, at)
        column["blamed"], column["displaced_rows"], column["returned"] = 0, 0, 0
    if settles:
        forget_rows(buffer)


@inline
def _take_back_extremes(buffer: Buffer, slight: bool) -> None:
    """Forget the extremes that the alert saw, but for what a heavy tail could explain.

    A column that has bursts in normal times thus gets used to larger ones, and no other does.
    After a `slight` alert the columns keep theirs, but not the row: a rare group must stay rare.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, width, least = view(buffer, GAUGES_AT, F, 2), len(columns), F(np.inf)
    for at in range(width):
        blamed, step = columns[at]["blamed"] > 0, abs(columns[at]["step"])
        grows = blamed and at < state["numbers"] and state["settle"] < np.inf
        growth = tail_growth(gauges, at, step) if grows else F(1)
        least = min(least, growth) if blamed else least
        for signal in range(0 if slight else state["signals"]):
            if blamed or (is_relation(signal) and state["relations_held"]):
                gauge = signal * width + at
                own = tail_growth(gauges, gauge, step) if grows else F(1)
                take_back(gauges, gauge, max(growth, own))
    for at in range(state["signals"] * width, state["signals"] * width + 2):
        take_back(gauges, at, least if least < np.inf else F(1))
