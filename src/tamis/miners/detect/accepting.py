"""Taking what an alert saw as normal, beside what was normal before."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.miners.detect.alerts import PATIENCE, end_alert
from tamis.miners.detect.describing import KINDS
from tamis.miners.detect.learner import Learner
from tamis.miners.detect.state import (
    COMBINATION,
    COUNT,
    HIGH,
    LARGEST,
    LOW,
    NOISE,
    SOUND_HIGH,
    SOUND_LOW,
    STUCK,
    TICK,
    VALUE,
    Status,
)

_MOST_ROWS, _ROWS_AROUND = 256, 16
_STATE_ROWS, _AWAITED = 32, 1024 // TICK


def accept(model: Learner, alert: Any) -> None:
    """Widen the gauges' extremes to what a re-enactment of the alert gives, and mark it."""
    rows = int(alert["end_row"] - alert["start_row"]) + 1
    with np.errstate(all="ignore"):
        if alert["status"] == Status.OPEN:
            end_alert(model.buffer, Status.ACCEPTED)
            rows = max(rows - int(model.state["calm"]), 1)
        else:
            rows = max(rows - PATIENCE, 1)
        after, gauges = model.extremes_after(_reenacted(model, alert, rows)), model.arrays["gauges"]
    known = gauges[COUNT] > 1
    for fields, wider in (([HIGH, SOUND_HIGH], np.fmax), ([LOW, SOUND_LOW], np.fmin)):
        gauges[fields] = np.where(known, wider(gauges[fields[0]], after[fields[0]]), gauges[fields])
    for at in alert["column"][(alert["cause"] == STUCK) & (alert["strength"] > 0)]:
        column = model.arrays["columns"][at]
        column["longest_run"] = max(column["longest_run"], column["run"], rows + PATIENCE)
    if rows >= _STATE_ROWS:
        _await_levels(model, alert)
    alert["status"], model.state["stale"] = Status.ACCEPTED, 1


def _await_levels(model: Learner, alert: Any) -> None:
    """Have the columns that were at another level learn the rest when they are there again."""
    for place in np.flatnonzero(alert["strength"]):
        at = alert["column"][place]
        if KINDS[alert["cause"][place]] in ("far", "shift") and at < model.encoding.numbers:
            column = model.arrays["columns"][at]
            level = (alert["seen"][place] - column["origin"]) * column["unit"]
            column["former"], column["awaited"] = np.clip(level, -LARGEST, LARGEST), _AWAITED


def _reenacted(model: Learner, alert: Any, rows: int) -> NDArray[np.float64]:
    """Return usual rows, then as many like those that the alert saw, then usual ones again."""
    columns, numbers = model.arrays["columns"], model.encoding.numbers
    usual = columns["origin"] + columns["baseline"] / columns["unit"]
    usual[numbers:] = model.arrays["counts"][:, :-1].argmax(axis=1)
    scene = np.tile(usual, (min(rows, _MOST_ROWS) + 2 * _ROWS_AROUND, 1))
    fault = scene[_ROWS_AROUND:-_ROWS_AROUND]
    for place in np.flatnonzero(alert["strength"]):
        at, cause, seen = alert["column"][place], alert["cause"][place], alert["seen"][place]
        if cause in (VALUE, COMBINATION) or at >= numbers:
            fault[:, at] = seen
        elif cause == NOISE:
            fault[:, at] += seen * (np.arange(len(fault)) % 2 - 0.5)
        elif cause != STUCK:
            fault[:, at] += seen - alert["usual"][place]
    return scene
