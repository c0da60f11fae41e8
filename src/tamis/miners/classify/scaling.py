"""Moving all that a classifier knows to the running scale, when the stream has left the old one."""

import numpy as np

from tamis.columns.neighbours import EMPTY
from tamis.columns.scaler import COUNT, FACTOR, OFFSET, fade, running_scale_of
from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, multiply_add, splat, store, where_less
from tamis.miners.classify import concepts
from tamis.miners.classify.softmax import clipped, f32
from tamis.miners.classify.state import (
    FAR,
    FEATURE,
    HIGH,
    LOW,
    control_of,
    levels_of,
    points_of,
    rules_of,
    scaler_of,
    shelves_of,
    state_of,
    weights_of,
    widen,
)

_SCALING_ROWS = 4096
_SCALE_MEMORY = 2**16
_MOST_WEIGHT = 100.0
_FARTHEST = 1e6


@inline
def _change(buffer: Buffer, column: int) -> tuple[np.float32, np.float32]:
    """Return the slope and the shift that take a column's stored values to the running scale."""
    scaler = scaler_of(buffer)
    (offset, factor), old = running_scale_of(scaler, column), scaler[FACTOR, column]
    factor = factor if factor > 0 else old
    slope, shift = factor / old if old > 0 else 1.0, (scaler[OFFSET, column] - offset) * factor
    return f32(min(slope, 1e12)), f32(min(max(shift, -1e12), 1e12))


@helper
def follow_scale(buffer: Buffer, always: bool) -> None:
    """Look at the scale, and adopt it if it has moved far enough, or `always`."""
    state, scaler, rows = state_of(buffer), scaler_of(buffer), control_of(buffer)[0]["rows"]
    state["next_scaling"], most = rows + min(2 * rows, _SCALING_ROWS), 0.0
    for column in range(scaler.shape[1]):
        slope, shift = _change(buffer, column)
        always |= not (abs(slope - 1) < 0.15 and abs(shift) < 0.25)
        most = max(most, scaler[COUNT, column])
    if always:
        for shelf in range(len(shelves_of(buffer))):
            record = shelves_of(buffer)[shelf]
            if record["filled"]:
                concepts.swap(buffer, shelf, False)
                _move_concept(
                    buffer, concepts.first_slot(buffer, shelf), widen(record["prototypes"])
                )
                concepts.swap(buffer, shelf, False)
        _move_concept(buffer, 0, widen(state["recent_slots"]) + state["prototypes"])
        state["trials"], levels = 0, levels_of(buffer)
        for column in range(scaler.shape[1]):
            slope, shift = _change(buffer, column)
            for level in range(len(levels)):
                levels[level, column] = _within(levels[level, column] * slope + shift, 4.0)
            offset, factor = running_scale_of(scaler, column)
            scaler[OFFSET, column] = offset
            scaler[FACTOR, column] = factor if factor > 0 else scaler[FACTOR, column]
    if most > _SCALE_MEMORY:
        fade(scaler, 0.5)


@helper
def _move_concept(buffer: Buffer, first: int, count: int) -> None:
    """Rescale some slots of `points`, the rules and the weights."""
    points, rules, weights = points_of(buffer), rules_of(buffer), weights_of(buffer)
    width = points.shape[1]
    for column in range(scaler_of(buffer).shape[1]):
        slope, shift = _change(buffer, column)
        for block in range(first // LANES, (first + count + LANES - 1) // LANES):
            values = load(points, (block * width + column) * LANES)
            moved = clipped(multiply_add(values, splat(slope), splat(shift)), _FARTHEST)
            store(
                points,
                (block * width + column) * LANES,
                where_less(values, splat(EMPTY / 2), moved, values),
            )
        for rule in range(state_of(buffer)["rules"]):
            for bound in (LOW, HIGH):
                if rules[FEATURE, rule] == column and abs(rules[bound, rule]) < FAR / 2:
                    rules[bound, rule] = _within(rules[bound, rule] * slope + shift, _FARTHEST)
        # The weights go on as they were, unless the change is too great for that to make sense.
        for label in range(weights.shape[1] if len(weights) else 0):
            weights[0, label, column] = weight = _within(
                weights[0, label, column] / max(slope, f32(0.5)), _MOST_WEIGHT
            )
            weights[0, label, width] = _within(
                weights[0, label, width] - weight * _within(shift, 4.0), _MOST_WEIGHT
            )


@inline
def _within(value: np.float32, limit: float) -> np.float32:
    return min(max(value, f32(-limit)), f32(limit))
