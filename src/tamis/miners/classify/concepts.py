"""Shelving a concept when the stream leaves it, and recalling it when it comes back.

A shelf is a stretch at the end of `points`, taken from the prototypes' room only when a drift
calls for it. It holds a sample of the prototypes, and after them the concept's knowledge: its
rules, weights, relevance and timeless mixer, as plain floats. To poll or rescale a shelved concept,
its knowledge is swapped with the live one's, so that the same code serves both.
"""

import numpy as np

from tamis.columns.neighbours import EMPTY
from tamis.core.budget import require
from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, splat, store
from tamis.miners.classify import prototypes, rules
from tamis.miners.classify.softmax import f32, logarithm
from tamis.miners.classify.state import (
    FIRST_DELAY,
    Floats,
    State,
    control_of,
    entries_of,
    mixers_of,
    points_of,
    relevance_of,
    rules_of,
    shelves_of,
    state_of,
    weights_of,
    widen,
)

_LEAST_ROWS = 300  # of a concept that is worth a shelf
_TRIAL_ROWS = 128
_SHELVED_PROTOTYPES = 256
_PROOF = 4.5  # a logarithm of odds
_LEAST_LEAD = 2
_PATIENCE = 4
_RECALLED_CURVATURE = 10.0


@inline
def knowledge_slots(buffer: Buffer) -> int:
    """Return how many slots of a shelf its knowledge takes."""
    floats = (
        LANES + relevance_of(buffer).size + rules_of(buffer).size + weights_of(buffer).size // 2
    )
    return int(LANES * -(-floats // (LANES * points_of(buffer).shape[1])))


def shelf_slots(model: State) -> int:
    """Return the slots of a shelf: three or four must fit, with prototypes, or else just two."""
    room, least = int(model.state[0]["room"]), knowledge_slots(model.buffer) + LANES
    slots = max(min(room // (6 * LANES) * LANES, least + _SHELVED_PROTOTYPES), least)
    return slots if len(model.shelves) and 10 * slots <= 3 * room else 0


def check_shelves(model: State) -> None:
    """Refuse loaded shelves and rules that would lead a kernel out of bounds."""
    state, width = model.state[0], model.points.shape[1]
    room = int(state["shelf_slots"]) - knowledge_slots(model.buffer)
    require(room > 0 or not state["shelf_slots"], "a shelf is too small")
    rules.check_rules(model.rules, int(state["rules"]), width)
    for shelf in np.flatnonzero(model.shelves["filled"]).tolist():
        record, start = model.shelves[shelf], (first_slot(model.buffer, shelf) + room) * width
        shelved = model.points.ravel()[start + LANES + model.relevance.size :][: model.rules.size]
        rules.check_rules(shelved.reshape(model.rules.shape), int(record["rules"]), width)
        require(record["prototypes"] <= room, "a shelf is too small")


@inline
def first_slot(buffer: Buffer, shelf: int) -> int:
    """Return where a shelf's prototypes start."""
    return len(entries_of(buffer)) - (shelf + 1) * int(state_of(buffer)["shelf_slots"])


@helper
def swap(buffer: Buffer, shelf: int, keeps: bool) -> None:
    """Swap the live knowledge with a shelf's. If the live concept `keeps` its own, it is a copy."""
    points, state, record = points_of(buffer), state_of(buffer), shelves_of(buffer)[shelf]
    at = (first_slot(buffer, shelf - 1) - knowledge_slots(buffer)) * points.shape[1]
    at = _swap(points, at, mixers_of(buffer)[0], LANES, keeps)
    at = _swap(points, at, relevance_of(buffer), relevance_of(buffer).size, keeps)
    at = _swap(points, at, rules_of(buffer), rules_of(buffer).size, keeps)
    if len(weights_of(buffer)):
        _swap(points, at, weights_of(buffer)[0], weights_of(buffer).size // 2, keeps)
    record["rules"], state["rules"] = state["rules"], state["rules"] if keeps else record["rules"]


@helper
def _swap(points: Floats, start: int, array: Floats, count: int, keeps: bool) -> int:
    for at in range(0, count, LANES):
        shelved = load(points, start + at)
        store(points, start + at, load(array, at))
        if not keeps:
            store(array, at, shelved)
    return start + count


@helper
def leave(buffer: Buffer) -> None:
    """Shelve the concept that a drift has ended, doubt all that it knew, and try the shelves."""
    state, shelves, entries = state_of(buffer), shelves_of(buffer), entries_of(buffer)
    rows, mixers = control_of(buffer)[0]["rows"], mixers_of(buffer)
    for shelf in range(len(shelves)):
        shelves[shelf]["evidence"] = shelves[shelf]["lead"] = 0
    # Where concepts have never come back, prototypes get their room again, and only ever
    # longer concepts are kept.
    least = _LEAST_ROWS << min(max(state["fruitless"] - _PATIENCE, 0) * 3, 30)
    if state["shelf_slots"] and (state["shelf"] >= 0 or rows - state["concept_start"] >= least):
        _shelve(buffer, _free_shelf(buffer))
    elif least > _LEAST_ROWS:
        _clear_shelves(buffer)
    state["shelf"], state["concept_start"], state["recalling"] = -1, rows, _TRIAL_ROWS
    for slot in range(state["recent_slots"], state["recent_slots"] + state["prototypes"]):
        if not prototypes.is_rare(buffer, widen(entries[slot]["label"])):
            entries[slot]["weight"] = prototypes.DOUBTED
    for mixer in range(len(mixers)):
        for voter in range(LANES):
            mixers[mixer, 1, voter] = min(mixers[mixer, 1, voter], f32(5))
    state["rules"] = 0
    rules.restart(buffer, 0.1, 0.0)


@inline
def _clear_shelves(buffer: Buffer) -> None:
    state, points, shelves = state_of(buffer), points_of(buffer), shelves_of(buffer)
    for at in range((state["recent_slots"] + state["room"]) * points.shape[1], points.size, LANES):
        store(points, at, splat(EMPTY))
    for shelf in range(len(shelves)):
        shelves[shelf]["filled"] = 0
    state["room"] = len(entries_of(buffer)) - state["recent_slots"]


@inline
def _free_shelf(buffer: Buffer) -> int:
    """Return the concept's own shelf, or a new one, or the one that was filled longest ago."""
    state, shelves = state_of(buffer), shelves_of(buffer)
    if state["shelf"] >= 0:
        return int(state["shelf"])
    whole = len(entries_of(buffer)) - state["recent_slots"]
    taken, oldest = (whole - state["room"]) // state["shelf_slots"], 0
    if taken < len(shelves) and 5 * (state["room"] - state["shelf_slots"]) >= 2 * whole:
        state["room"] -= state["shelf_slots"]
        prototypes.integrate(buffer)
        return int(taken)
    for shelf in range(taken):
        oldest = shelf if shelves[shelf]["since"] < shelves[oldest]["since"] else oldest
    return oldest


@inline
def _shelve(buffer: Buffer, shelf: int) -> None:
    """Keep the knowledge, and an even sample of the prototypes that rows have confirmed."""
    state, record, entries = state_of(buffer), shelves_of(buffer)[shelf], entries_of(buffer)
    points, first = points_of(buffer), first_slot(buffer, shelf)
    room, start = state["shelf_slots"] - knowledge_slots(buffer), widen(state["recent_slots"])
    for at in range(first * points.shape[1], (first + room) * points.shape[1], LANES):
        store(points, at, splat(EMPTY))
    confirmed, kept, passed = 0, 0, 0
    for slot in range(start, start + state["prototypes"]):
        confirmed += entries[slot]["weight"] > 1
    least = f32(1) if 2 * confirmed >= room else f32(prototypes.DOUBTED)
    count = confirmed if 2 * confirmed >= room else widen(state["prototypes"])
    for slot in range(start, start + state["prototypes"]):
        if entries[slot]["weight"] > least:
            if kept < room and passed * room >= kept * count:
                prototypes.move(buffer, slot, first + kept, False)
                kept += 1
            passed += 1
    swap(buffer, shelf, True)
    record["prototypes"], record["filled"], record["evidence"] = kept, 1, 0
    state["fruitless"] = min(state["fruitless"] + 1, 100)
    record["since"], record["error"] = control_of(buffer)[0]["rows"], state["usual_error"]


@inline
def is_on_trial(buffer: Buffer, shelf: int) -> bool:
    """Tell whether a shelf holds a concept that the rows since the drift have not ruled out."""
    record = shelves_of(buffer)[shelf]
    return bool(record["filled"] and record["evidence"] > -_PROOF)


@inline
def judge(buffer: Buffer, shelf: int, is_right: bool, live_is_right: bool) -> None:
    """Recall a shelved concept once it does about as well as it used to, and beats the live one."""
    record = shelves_of(buffer)[shelf]
    usual = min(f32(1.25) * record["error"] + f32(0.03), f32(0.7))
    other = usual + f32(0.25)
    record["evidence"] += logarithm(f32((1 - usual) / (1 - other) if is_right else usual / other))
    record["lead"] += widen(is_right) - widen(live_is_right)
    if record["evidence"] >= _PROOF and record["lead"] >= _LEAST_LEAD:
        _recall(buffer, shelf)


@helper
def _recall(buffer: Buffer, shelf: int) -> None:
    state, record, entries = state_of(buffer), shelves_of(buffer)[shelf], entries_of(buffer)
    first = widen(state["recent_slots"])
    for slot in range(first + state["prototypes"] - 1, first - 1, -1):
        if entries[slot]["weight"] <= prototypes.DOUBTED:
            prototypes.release(buffer, slot)
    for place in range(min(record["prototypes"], state["room"] - state["prototypes"])):
        prototypes.move(
            buffer, first_slot(buffer, shelf) + place, first + state["prototypes"], False
        )
        state["prototypes"] += 1
    swap(buffer, shelf, False)
    rules.restart(buffer, 1.0, _RECALLED_CURVATURE)
    mixers = mixers_of(buffer)
    for mixer in range(FIRST_DELAY, len(mixers)):
        store(mixers, 2 * LANES * mixer, load(mixers, 0))
    record["filled"], state["shelf"], state["recalling"] = 0, shelf, 0
    state["recalls"], state["fruitless"] = state["recalls"] + 1, 0
