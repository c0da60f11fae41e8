"""Moving what a classifier knows into arrays of other sizes."""

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.neighbours import EMPTY, from_blocks, to_blocks
from tamis.core.budget import copy_into
from tamis.core.granularity import start
from tamis.core.trace import copy_trace
from tamis.jit.lanes import LANES
from tamis.miners.classify.concepts import shelf_slots
from tamis.miners.classify.mixing import seed_mixers
from tamis.miners.classify.rehearsal import fold_in
from tamis.miners.classify.state import (
    NO_CLASS,
    RULES,
    TREND,
    Floats,
    Records,
    State,
    recent_slots,
)

TOTALS = (
    "right",
    "majority_right",
    "last_right",
    "drifts",
    "recalls",
    "scored",
    "loss",
    "base_loss",
)
UNPROVEN = 0.015  # the error assumed of unanimous prototypes, until rows have shown it
FIRST_MARK = 32
_FIRST_THRESHOLD = 1e-3


def begin(model: State, published: bool) -> None:
    """Prepare zeroed arrays."""
    state, (_, width, _) = model.state[0], model.points.shape
    state["published"], state["last"], state["majority"] = published, NO_CLASS, NO_CLASS
    state["next_mark"] = state["mark_stride"] = FIRST_MARK
    state["usual_distance"], state["unanimous_error"] = 1.0, UNPROVEN
    model.points[:] = EMPTY
    model.relevance[1, :width] = 1
    seed_mixers(model.mixers, published)
    room = share_entries(model, recent_slots(len(model.entries)))
    start(model.control, _FIRST_THRESHOLD * width, 1e-6, room, (2 if published else 6) * room)


def share_entries(model: State, ring: int) -> int:
    """Give the ring its slots, and the prototypes all the rest. Return how many that is."""
    state, room = model.state[0], len(model.entries) - ring
    state["recent_slots"], state["room"], state["shelf"], state["recalling"] = ring, room, -1, 0
    state["shelf_slots"], model.shelves["filled"] = shelf_slots(model), 0
    return room


def refill(model: State, old: State, ring: int | None = None) -> None:
    """Fill zeroed arrays from a model with the same features and no more classes.

    Shelved concepts and the rules' trials are left behind.
    """
    begin(model, bool(old.state[0]["published"]))
    planned, known = model.control[0]["longest_interval"], int(old.state[0]["classes"])
    for name in ("control", "scaler", "state", "relevance"):
        copy_into(getattr(model, name), getattr(old, name))
    control, state = model.control[0], model.state[0]
    control["longest_interval"], control["interval"] = planned, min(control["interval"], planned)
    copy_trace(model.control, old.trace, model.trace)
    share_entries(model, recent_slots(len(model.entries)) if ring is None else ring)
    copy_into(model.classes[:known], old.classes[:known])
    model.mixers[: len(old.mixers)] = old.mixers[: len(model.mixers)]

    # A rule comes after the one that it lies in, so the first ones can stand alone.
    state["trials"], state["rules"] = 0, min(state["rules"], model.rules.shape[1])
    used = model.relevance.shape[1] + state["rules"]
    model.rules[:, : state["rules"]] = old.rules[:, : state["rules"]]
    for voter, new, source in (
        (RULES, model.weights, old.weights),
        (TREND, model.trend, old.trend),
    ):
        if len(new) and len(source):
            new[:, :known, :used] = source[:, :known, :used]
        elif len(source):
            model.mixers[:, :, voter] = 0
    if len(model.levels) and len(old.levels):
        model.levels[:] = old.levels
    copy_scores(model, old)
    set_recent(model, *recent_rows(old))
    set_prototypes(model, *prototypes_of(old))


def copy_scores(model: State, old: State) -> None:
    """Take over the record of how another model of the same rows has predicted."""
    state, known = model.state[0], old.state[0]
    for name in (*TOTALS, "next_mark", "mark_stride", "origin"):
        state[name] = known[name]
    for name in ("predicted", "right"):
        model.classes[name][: known["classes"]] = old.classes[name][: known["classes"]]
    model.ranks[:] = 0
    add_ranks(model, old, np.arange(known["classes"]))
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


def add_ranks(model: State, other: State, codes: NDArray[np.integer]) -> None:
    """Add the counts behind average precision. Coarser bins are spread evenly over finer ones."""
    if model.ranks.size and other.ranks.size:
        counts, bins = other.ranks[: len(codes)].astype(np.int64), model.ranks.shape[2]
        if (theirs := counts.shape[2]) != bins:
            below = np.cumsum(counts.repeat(bins, axis=2), axis=2)[:, :, theirs - 1 :: theirs]
            counts = np.diff(below // bins, prepend=0)
        sums = model.ranks[codes] + counts
        model.ranks[codes] = sums >> max(int(sums.max(initial=0)).bit_length() - 31, 0)


def drift_events(model: State) -> Records:
    """Return the latest drift events, oldest first."""
    order = (np.arange(len(model.drifts)) + model.state[0]["drifts"]) % len(model.drifts)
    drifts: Records = model.drifts[order[model.drifts["rows"][order] > 0]]
    return drifts


def set_mistakes(model: State, mistakes: Records) -> None:
    """Keep the commonest kinds of mistake that fit."""
    kept = mistakes[np.sort(np.argsort(-mistakes["rows"], kind="stable")[: len(model.mistakes)])]
    model.mistakes[:] = 0
    model.mistakes[: len(kept)], model.state[0]["mistakes"] = kept, len(kept)


def prototypes_of(model: State) -> tuple[Floats, Records]:
    """Return the prototypes, one a row, and their entries."""
    first, count = int(model.state[0]["recent_slots"]), int(model.state[0]["prototypes"])
    return from_blocks(model.points[first // LANES :], count), model.entries[first:][:count].copy()


def recent_rows(model: State) -> tuple[Floats, Records]:
    """Return the ring's rows, oldest first, and their entries."""
    count = int(model.state[0]["recent"])
    order = (np.arange(count) + model.state[0]["newest"] + 1) % max(count, 1)
    return from_blocks(model.points, count)[order], model.entries[order]


def set_recent(model: State, points: Floats, entries: Records) -> None:
    """Fill the ring with the newest of these rows."""
    state = model.state[0]
    count = min(len(points), int(state["recent_slots"]))
    _lay_out(points[len(points) - count :], model.points[: state["recent_slots"] // LANES])
    model.entries[:count] = entries[len(points) - count :]
    state["recent"], state["newest"] = count, max(count - 1, 0)


def set_prototypes(model: State, points: Floats, entries: Records) -> None:
    """Hold these prototypes. If they are too many, the best stay and take in the others."""
    state, room = model.state[0], int(model.state[0]["room"])
    first, kept, others = int(state["recent_slots"]), np.arange(len(points)), None
    if len(points) >= room:
        kept, others = np.split(_best_first(entries, room), [room * 3 // 4])
    _lay_out(points[kept], model.points[first // LANES :])
    model.entries[first:] = 0
    model.entries[first : first + len(kept)], state["prototypes"] = entries[kept], len(kept)
    if others is not None:
        rows = frozen(scaling.unscale(model.scaler, points[others[::-1]]))
        fold_in(model.buffer, rows, entries["label"][others[::-1]])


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
