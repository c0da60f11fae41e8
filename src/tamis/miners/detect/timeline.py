"""The whole stream in a fixed number of stretches, each with the range of every column."""

import math
from typing import Any

import numpy as np

from tamis.columns.encoding import Encoding
from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL
from tamis.core.snapshot import Arrays
from tamis.jit import helper
from tamis.miners.detect.state import (
    CONTROL_AT,
    GAUGES_AT,
    SIGNAL,
    STATE,
    STATE_AT,
    TIMELINE_AT,
    F,
)


@helper
def record(buffer: Buffer, score: F) -> None:
    """Widen the newest stretch of the timeline. A full one joins its stretches in pairs."""
    state, timeline = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, TIMELINE_AT, F, 3)
    if len(timeline) == 0:
        return
    gauges, width = view(buffer, GAUGES_AT, F, 2), timeline.shape[1] - 2
    rows = view(buffer, CONTROL_AT, CONTROL, 1)[0]["rows"]
    if rows >> state["span_bits"] >= len(timeline):
        state["span_bits"] += 1
        for stretch in range(len(timeline)):
            for at in range(width + 2):
                low, high = F(np.inf), F(-np.inf)
                for half in range(2 * stretch, min(2 * stretch + 2, len(timeline))):
                    low, high = min(low, timeline[half, at, 0]), max(high, timeline[half, at, 1])
                timeline[stretch, at, 0], timeline[stretch, at, 1] = low, high
    ranges = timeline[rows >> state["span_bits"]]
    for at in range(width + 2):
        if at < width:
            value = gauges[SIGNAL, at]
        else:
            value = score if at == width else F(state["time"] - state["first_time"])
        ranges[at, 0] = value if value < ranges[at, 0] else ranges[at, 0]
        ranges[at, 1] = value if value > ranges[at, 1] else ranges[at, 1]


def timeline(arrays: Arrays, encoding: Encoding) -> dict[str, Any] | None:
    """Return the least and greatest of each number column, and the peak score, along the stream."""
    own, rows = arrays["state"][0], int(arrays["control"][0]["rows"])
    span = 1 << int(own["span_bits"])
    if not len(ranges := arrays["timeline"][: -(-rows // span)].astype(np.float64)):
        return None
    columns = {}
    with np.errstate(all="ignore"):
        for at, name in enumerate(encoding.features[: encoding.numbers]):
            values = arrays["columns"][at]["origin"] + ranges[:, at] / arrays["columns"][at]["unit"]
            columns[name] = {"low": _finite(values[:, 0]), "high": _finite(values[:, 1])}
        times = _finite(own["first_time"] + ranges[:, -1, 0])
    return {"span": span, "times": times, "score": _finite(ranges[:, -2, 1]), "columns": columns}


def _finite(values: Any) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in values.tolist()]
