"""What the controller did, over the whole stream, in a fixed number of records."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline

TRACE = np.dtype(
    [
        ("rows", "<i8"),
        ("threshold", "<f4"),
        ("entries", "<u4"),
        ("rate", "<f4"),  # new entries a row
        ("data_rate", "<f4"),  # rows a second of event time, or 1 where frames count rows
        ("integrations", "<i8"),
    ]
)


def trace_length(memory: int) -> int:
    """Return how many frames a budget keeps."""
    return min(max(memory // 1024, 4), 256)


def read_trace(control: NDArray[Any], trace: NDArray[Any]) -> NDArray[Any]:
    """Return the frames kept, oldest first. The last is always the newest frame."""
    kept = int(control[0]["traced"])
    return trace[: kept + bool(trace[kept]["rows"])]


def copy_trace(control: NDArray[Any], old: NDArray[Any], new: NDArray[Any]) -> None:
    """Fill a zeroed trace of another length, and update `control` to match."""
    frames = read_trace(control, old)
    while len(frames) >= len(new):
        frames = frames[::-2][::-1]
        control[0]["trace_halvings"] += 1
    new[: len(frames)] = frames
    control[0]["traced"] = len(frames)


@inline
def record_frame(
    control: NDArray[Any], trace: NDArray[Any], entries: int, rate: float, data_rate: float
) -> None:
    """Write the newest frame. A full trace drops every other frame and keeps half as many."""
    state = control[0]
    frame = trace[state["traced"]]
    frame["rows"], frame["integrations"] = state["rows"], state["integrations"]
    frame["threshold"], frame["entries"] = state["threshold"], entries
    frame["rate"], frame["data_rate"] = rate, data_rate
    if (state["frames"] + 1) % (1 << min(int(state["trace_halvings"]), 60)) == 0:
        state["traced"] += 1
        if state["traced"] == len(trace):
            state["traced"] = len(trace) // 2
            state["trace_halvings"] += 1
            for index in range(state["traced"]):
                trace[index] = trace[2 * index + 1 + len(trace) % 2]
        trace[state["traced"]]["rows"] = 0
