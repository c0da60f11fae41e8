"""Moving what a classifier knows to another scale, or into arrays of other sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.neighbours import EMPTY, from_blocks, to_blocks
from tamis.core.granularity import start
from tamis.core.trace import copy_trace
from tamis.jit.lanes import LANES
from tamis.miners.classify.mixing import seed_mixers
from tamis.miners.classify.networks import seed_network
from tamis.miners.classify.prequential import rehearse
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import (
    LINEAR,
    NETWORK,
    NO_CLASS,
    PRIOR,
    Floats,
    Model,
    Records,
    recent_slots,
)

_SCALING_ROWS = 4096
_SCALE_MEMORY = 2**16
UNPROVEN = 0.015  # the error assumed of unanimous prototypes, until rows have shown it
_MOST_WEIGHT = 100.0
_FIRST_MARK = 32
_FIRST_THRESHOLD = 1e-3


def begin(model: Model, published: bool) -> None:
    """Prepare zeroed arrays."""
    state, (_, width, _) = model.state[0], model.points.shape
    state["recent_slots"], state["published"] = recent_slots(len(model.entries)), published
    state["last"] = state["majority"] = NO_CLASS
    state["next_mark"] = state["mark_stride"] = _FIRST_MARK
    state["usual_distance"], state["unanimous_error"] = 1.0, UNPROVEN
    model.points[:] = EMPTY
    model.relevance[1, :width] = 1
    seed_mixers(model.mixers, published)
    seed_network(model.network, width)
    start(
        model.control,
        _FIRST_THRESHOLD * width,
        1e-6,
        _room(model),
        (2 if published else 6) * _room(model),
    )


def follow_scale(model: Model, always: bool = False) -> None:
    """Move to the running scale, if the stream has left the one that points are stored in."""
    scaler, rows = model.scaler, int(model.control[0]["rows"])
    model.state[0]["next_scaling"] = rows + min(2 * rows, _SCALING_ROWS)
    if not scaler.size:
        return
    if scaler[scaling.COUNT].max() > _SCALE_MEMORY:
        scaling.fade(scaler, 0.5)
    offset, factor = scaling.running_scale(scaler)
    old = scaler[scaling.FACTOR]
    factor = np.where(factor > 0, factor, old)
    slope = np.divide(factor, old, out=np.ones_like(old), where=old > 0)
    shift = (scaler[scaling.OFFSET] - offset) * factor
    if not always and ((np.abs(slope - 1) < 0.15) & (np.abs(shift) < 0.25)).all():
        return
    scaler[scaling.OFFSET], scaler[scaling.FACTOR] = offset, factor
    numbers, width = len(slope), model.points.shape[1]
    ring, recent, held = model.state[["recent_slots", "recent", "prototypes"]].item()
    for first, count in ((0, recent), (ring, held)):
        points = model.points[first // LANES : -(-(first + count) // LANES), :numbers]
        moved = _within(points * slope[:, None] + shift[:, None], 1e6)
        np.copyto(points, moved, where=points < EMPTY / 2)
    # The networks go on as they were, unless the change is too great for that to make sense.
    for weights in (model.linear, model.network[: width + 1].T):
        if weights.size:
            weights[:, :numbers] /= np.maximum(slope, 0.5)
            weights[:, width] -= (weights[:, :numbers] * _within(shift, 4)).sum(axis=1)
            weights[:] = _within(weights, _MOST_WEIGHT)


def _within(values: NDArray[Any], limit: float) -> NDArray[Any]:
    clipped: NDArray[Any] = np.minimum(np.maximum(values, -limit), limit)  # `clip` starts slowly
    return clipped


def refill(model: Model, old: Model) -> None:
    """Fill zeroed arrays from a model with the same features and no more classes."""
    begin(model, bool(old.state[0]["published"]))
    planned = model.control[0]["longest_interval"]
    for name in ("control", "scaler", "state", "mixers", "relevance"):
        getattr(model, name)[:] = getattr(old, name)
    control = model.control[0]
    control["longest_interval"], control["interval"] = planned, min(control["interval"], planned)
    copy_trace(model.control, old.trace, model.trace)
    model.state[0]["recent_slots"] = recent_slots(len(model.entries))
    for name in ("classes", "linear", "network"):
        new, known = getattr(model, name), getattr(old, name)
        new[: len(known)] = known[: len(new)]
    weights = model.mixers["weights"]
    if len(old.linear) and not len(model.linear):
        model.mixers[:] = model.mixers[PRIOR]
    elif len(old.network) and not len(model.network):
        weights[:, LINEAR], weights[:, NETWORK] = weights[:, LINEAR] + weights[:, NETWORK], 0
    copy_scores(model, old)
    set_recent(model, *recent_rows(old))
    set_prototypes(model, *prototypes_of(old))


def copy_scores(model: Model, old: Model) -> None:
    """Take over the record of how another model of the same rows has predicted."""
    state, known = model.state[0], old.state[0]
    for name in ("right", "majority_right", "last_right", "next_mark", "mark_stride", "drifts"):
        state[name] = known[name]
    for name in ("predicted", "right"):
        model.classes[name][: known["classes"]] = old.classes[name][: known["classes"]]
    set_mistakes(model, old.mistakes[: known["mistakes"]])
    marks = old.marks[: known["marks"]]
    while len(marks) >= len(model.marks):
        marks = marks[1::2]
        state["mark_stride"] *= 2
    model.marks[:] = 0
    model.marks[: len(marks)], state["marks"] = marks, len(marks)
    drifts = drift_events(old)[-len(model.drifts) :]
    model.drifts[:] = 0
    model.drifts[(state["drifts"] + np.arange(-len(drifts), 0)) % len(model.drifts)] = drifts


def drift_events(model: Model) -> Records:
    """Return the latest drift events, oldest first."""
    order = (np.arange(len(model.drifts)) + model.state[0]["drifts"]) % len(model.drifts)
    drifts: Records = model.drifts[order[model.drifts["rows"][order] > 0]]
    return drifts


def set_mistakes(model: Model, mistakes: Records) -> None:
    """Keep the commonest kinds of mistake that fit."""
    kept = mistakes[np.sort(np.argsort(-mistakes["rows"], kind="stable")[: len(model.mistakes)])]
    model.mistakes[:] = 0
    model.mistakes[: len(kept)], model.state[0]["mistakes"] = kept, len(kept)


def prototypes_of(model: Model) -> tuple[Floats, Records]:
    """Return the prototypes, one a row, and their entries."""
    first, count = int(model.state[0]["recent_slots"]), int(model.state[0]["prototypes"])
    return from_blocks(model.points[first // LANES :], count), model.entries[first:][:count].copy()


def recent_rows(model: Model) -> tuple[Floats, Records]:
    """Return the ring's rows, oldest first, and their entries."""
    count = int(model.state[0]["recent"])
    order = (np.arange(count) + model.state[0]["newest"] + 1) % max(count, 1)
    return from_blocks(model.points, count)[order], model.entries[order]


def set_recent(model: Model, points: Floats, entries: Records) -> None:
    """Fill the ring with the newest of these rows."""
    state = model.state[0]
    count = min(len(points), int(state["recent_slots"]))
    _lay_out(points[len(points) - count :], model.points[: state["recent_slots"] // LANES])
    model.entries[:count] = entries[len(points) - count :]
    state["recent"], state["newest"] = count, max(count - 1, 0)


def set_prototypes(model: Model, points: Floats, entries: Records) -> None:
    """Hold these prototypes. If they are too many, the best stay and take in the others."""
    state, room = model.state[0], _room(model)
    first, kept, others = int(state["recent_slots"]), np.arange(len(points)), None
    if len(points) >= room:
        kept, others = np.split(_best_first(entries, room), [room * 3 // 4])
    _lay_out(points[kept], model.points[first // LANES :])
    model.entries[first:] = 0
    model.entries[first : first + len(kept)], state["prototypes"] = entries[kept], len(kept)
    if others is not None:
        rows = frozen(scaling.unscale(model.scaler, points[others[::-1]]))
        rehearse(tuple(model), scratch_for(model), rows, entries["label"][others[::-1]], False)


def _lay_out(points: Floats, blocks: Floats) -> None:
    used = -(-len(points) // LANES)
    to_blocks(points, blocks[:used])
    blocks[used:] = EMPTY


def _best_first(entries: Records, room: int) -> NDArray[np.intp]:
    """Order prototypes by merit, after a fair share of each class."""
    by_class = np.lexsort((-entries["weight"], -entries["merit"].astype(int), entries["label"]))
    labels = entries["label"][by_class]
    rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
    fair_share = max(room // (4 * len(np.unique(labels))), 1)
    merit = entries["merit"][by_class].astype(int)
    return by_class[np.lexsort((rank, -merit, rank >= fair_share))]


def _room(model: Model) -> int:
    return len(model.entries) - int(model.state[0]["recent_slots"])
