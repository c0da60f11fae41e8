"""Algorithm output granularity (Gaber, Krishnaswamy and Zaslavsky), for every miner.

A higher threshold makes new entries rarer. The paper's six steps are:

1. `start` fixes the interval; the miner's capacity is the output granularity.
2. `end_frame` turns the data rate and the free memory into a wanted rate of new entries.
3. The miner mines under `threshold`, adding to `rows` and, for each new entry, to `births`.
4. `end_frame` fits a line through recent frames and moves the threshold along it.
5. That repeats until `end_frame` says that the interval is over or the memory is full.
6. The miner integrates its entries and calls `next_interval`.

A frame is over once `now >= frame_end`, or the memory is full. `now` counts rows or seconds of
event time, never the wall clock. `end_frame` and `next_interval` can be called from kernels.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import fields_of, require
from tamis.core.snapshot import Shapes
from tamis.core.trace import TRACE, record_frame, trace_length
from tamis.jit import inline, lean

FRAMES_AN_INTERVAL = 8
_FITTED_FRAMES = 5
_LONGEST_STEP = math.log(2.0)
_THRESHOLD_CEILING = 1e30

CONTROL = np.dtype(
    [
        ("threshold", "<f8"),
        ("least_threshold", "<f8"),
        ("interval", "<f8"),
        ("longest_interval", "<f8"),
        ("interval_end", "<f8"),
        ("frame_start", "<f8"),
        ("frame_end", "<f8"),
        ("rows", "<i8"),
        ("rows_before_frame", "<i8"),
        ("births", "<i8"),
        ("frames", "<i8"),
        ("integrations", "<i8"),
        ("traced", "<i4"),
        ("trace_halvings", "<i4"),
        ("log_thresholds", "<f4", (_FITTED_FRAMES,)),
        ("log_rates", "<f4", (_FITTED_FRAMES,)),
    ]
)
Control = NDArray[Any]


def control_shapes(memory: int) -> Shapes:
    """Return the arrays that the controller takes from a budget."""
    return {"control": (CONTROL, (1,)), "trace": (TRACE, (trace_length(memory),))}


def start(
    control: Control,
    threshold: float,
    least_threshold: float,
    interval: float,
    longest_interval: float,
    now: float = 0.0,
) -> None:
    """Begin the first interval. It adapts up to `longest_interval`; equal values fix it."""
    state = control[0]
    state["threshold"], state["least_threshold"] = threshold, least_threshold
    state["interval"], state["longest_interval"] = interval, longest_interval
    state["interval_end"] = now + interval
    state["frame_start"], state["frame_end"] = now, now + interval / FRAMES_AN_INTERVAL


def count_merged(control: Control, rows: int, frames_count_rows: bool) -> None:
    """Add a merged model's rows, without shortening the frame or the interval."""
    clocks = ("frame_start", "frame_end", "interval_end") if frames_count_rows else ()
    for name in ("rows", "rows_before_frame", *clocks):
        control[0][name] += rows


def check_control(control: Control, trace: NDArray[Any]) -> None:
    """Refuse a loaded controller that could stall a miner or write out of bounds."""
    state = fields_of(control)
    fit = [*state.pop("log_thresholds").tolist(), *state.pop("log_rates").tolist()]
    require(all(map(math.isfinite, [*state.values(), *fit])), "a value is NaN")
    require(0 < state["least_threshold"] <= state["threshold"], "the threshold is out of range")
    require(0 < state["interval"] <= state["longest_interval"], "the interval is out of range")
    require(0 <= state["rows_before_frame"] <= state["rows"] < 2**62, "rows are out of range")
    counts = state["births"], state["frames"], state["integrations"]
    require(all(0 <= count < 2**56 for count in counts), "a count is out of range")
    require(max(map(abs, fit)) < 1e3, "its fit is wrong")
    require(0 <= state["traced"] < len(trace), "the trace is out of range")
    require(0 <= state["trace_halvings"] < 62, "the trace is out of range")


@lean
def end_frame(
    control: Control, trace: NDArray[Any], entries: int, capacity: int, now: float
) -> bool:
    """Refit the threshold so that free memory lasts the interval. Return whether to integrate."""
    state = control[0]
    rows = state["rows"] - state["rows_before_frame"]
    frame = state["interval"] / FRAMES_AN_INTERVAL
    integrate = entries >= capacity or now >= state["interval_end"]
    if rows > 0:
        data_rate = rows / max(now - state["frame_start"], frame / 1024)
        record_frame(control, trace, entries, state["births"] / rows, data_rate)
        # The last frame has no time left to plan for, so it plans for the interval to come.
        free = capacity / 4 if integrate else float(capacity - entries)
        left = state["interval"] if integrate else max(state["interval_end"] - now, frame)
        _refit(control, rows, min(free / (left * data_rate), 1.0))
    state["rows_before_frame"], state["births"] = state["rows"], 0
    state["frame_start"], state["frame_end"] = now, min(now + frame, state["interval_end"])
    return bool(integrate)


@lean
def next_interval(control: Control, now: float, growth: float) -> None:
    """Count an integration and begin an interval `growth` times as long, up to the longest.

    A miner lengthens the interval while its new entries have mattered little, and so
    integrates often only while the stream is changing.
    """
    state = control[0]
    state["integrations"] += 1
    state["interval"] = min(state["interval"] * growth, state["longest_interval"])
    state["interval_end"] = now + state["interval"]
    state["frame_start"], state["frame_end"] = now, now + state["interval"] / FRAMES_AN_INTERVAL


@inline
def _refit(control: Control, rows: int, wanted_rate: float) -> None:
    state = control[0]
    log_rate = math.log((state["births"] + 0.5) / (rows + 0.5))
    newest = state["frames"] % _FITTED_FRAMES
    state["log_thresholds"][newest] = math.log(state["threshold"])
    state["log_rates"][newest] = log_rate
    state["frames"] += 1
    count = min(state["frames"], _FITTED_FRAMES)
    slope = _slope(state["log_thresholds"], state["log_rates"], count)
    # The line is drawn through the newest frame, since the stream may have moved on.
    step = (math.log(wanted_rate) - log_rate) / slope
    step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP if state["births"] else 0.0)
    threshold = min(state["threshold"] * math.exp(step), _THRESHOLD_CEILING)
    state["threshold"] = max(threshold, state["least_threshold"])


@inline
def _slope(x: NDArray[np.float32], y: NDArray[np.float32], count: int) -> float:
    """Fit by least squares. A flat or rising fit says nothing, and gets a cautious slope."""
    mean = 0.0
    for index in range(count):
        mean += x[index] / count
    variance = covariance = 0.0
    for index in range(count):
        variance += (x[index] - mean) * (x[index] - mean)
        covariance += (x[index] - mean) * y[index]
    return min(covariance / variance, -2.0) if variance > 1e-6 else -2.0
