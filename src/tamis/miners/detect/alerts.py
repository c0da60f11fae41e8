"""The life of an alert: it opens, gathers blame, and closes, settles or is accepted."""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.jit import helper
from tamis.miners.detect.blame import blame_combination, latest_alert
from tamis.miners.detect.gauges import deviation, take_back, withhold
from tamis.miners.detect.habits import forget_column
from tamis.miners.detect.rarity import forget_rows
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
_BRIEF = 64


@helper
def open_alert(buffer: Buffer) -> None:
    """Open an alert, unless one is open."""
    state = view(buffer, STATE_AT, STATE, 1)[0]
    if state["open"]:
        return
    state["raised"] += 1
    state["open"], state["whole_row"], state["excess"] = 1, 0, 0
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
    if score >= state["threshold"]:
        state["excess"] = max(state["excess"], whole / (state["limit"] * state["margin"] ** 2))
        if alert["strength"][0] == 0:
            state["whole_row"] = 1
            blame_combination(buffer, row)
    columns = view(buffer, COLUMNS_AT, COLUMN, 1)
    for at in range(len(columns)):
        state["relations_held"] |= columns[at]["related"] > 0 and columns[at]["blamed"] > 0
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

    What it saw is forgotten, unless it was accepted, or was brief and so slight that a heavy tail
    explains it. When it settles, the columns to blame and the kept rows start afresh.
    """
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, alert = view(buffer, GAUGES_AT, F, 2), latest_alert(buffer)
    alert["status"], state["open"] = status, 0
    slight = state["excess"] < 1 and alert["end_row"] - alert["start_row"] < _BRIEF
    if status == Status.ACCEPTED.value or (slight and state["settle"] < np.inf):
        state["stale"] = 1
    else:
        for at in range(state["signals"] * len(columns) + 2):
            signal = at // len(columns)
            shared = signal >= state["signals"] or (is_relation(signal) and state["relations_held"])
            if shared or columns[at % len(columns)]["blamed"]:
                take_back(gauges, at)
    state["relations_held"] = 0
    for at in range(len(columns)):
        column = columns[at]
        if status == Status.SETTLED.value and column["blamed"]:
            forget_column(buffer, at)
        column["blamed"], column["displaced_rows"], column["returned"] = 0, 0, 0
    if status == Status.SETTLED.value:
        forget_rows(buffer)
