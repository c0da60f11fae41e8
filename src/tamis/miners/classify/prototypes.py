"""Learning the prototypes: the paper's rule, and the default that grew from it."""

import math

import numpy as np

from tamis.columns.neighbours import EMPTY, winner
from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import LANES, load, minimum, multiply_add, splat, store
from tamis.miners.classify.mixing import base_rate, in_runs
from tamis.miners.classify.softmax import f32, where_equal
from tamis.miners.classify.state import (
    BLOCKS,
    BROAD,
    DISTANCES,
    FAR,
    LABELS,
    POINT,
    SHARP,
    SHIFT,
    STRETCH,
    TOUCHING,
    classes_of,
    control_of,
    entries_of,
    near_of,
    points_of,
    poll_of,
    relevance_of,
    row_of,
    state_of,
    votes_of,
    widen,
)
from tamis.miners.classify.voting import copy_row, remember_claim

NEWBORN_MERIT = 256
DOUBTED = 0.0078125  # the weight of a prototype that nothing has confirmed since a drift
LONG_RUNS = 0.95  # the share of labels that repeat the last one
_MOST_WEIGHT = 8.0
_MOST_MERIT = 8 * NEWBORN_MERIT
_SAFE_SHARE = 0.7  # a row whose class gets less of the vote is near a border, and is stored
_INSIDE_SHARE = 0.85
_OUTLINE = 256  # prototypes that are enough to show where the borders lie
_TURNS = 4
_LEAST_PULL = 0.07
_DOUBT_REACH = 3.0
_RELEVANCE_RATE = 0.3
_RELEVANCE_DECAY = 0.0002
_LEAST_RELEVANCE, _MOST_RELEVANCE = -3.0, 4.5
_CONTEST = 30.0  # past this ratio of distances to two classes, a row says little about features
_FEW_ROWS = 256  # so early, a far row says nothing against the prototype nearest to it
_RARE = 1 / 32  # of an even share of the rows

Pair = tuple[int, np.float32, int, np.float32]


@inline
def friend_and_foe(buffer: Buffer, label: int) -> Pair:
    """Return the slot and distance of the nearest voter with this label, then with another.

    The slot is -1 where there is none.
    """
    near, far = near_of(buffer), splat(FAR)
    distances, blocks = minimum(load(near, DISTANCES * LANES), far), load(near, BLOCKS * LANES)
    labels = load(near, LABELS * LANES)
    friend, to_friend = winner(where_equal(labels, label, distances, far), blocks)
    foe, to_foe = winner(where_equal(labels, label, far, distances), blocks)
    return (
        friend if to_friend < f32(FAR) else -1,
        to_friend,
        foe if to_foe < f32(FAR) else -1,
        to_foe,
    )


@helper
def learn(buffer: Buffer, label: int, weight: np.float32) -> None:
    """Let the row that has just been voted on strengthen, weaken or join the prototypes."""
    state, control, entries = state_of(buffer), control_of(buffer)[0], entries_of(buffer)
    friend, to_friend, foe, to_foe = pair = friend_and_foe(buffer, label)
    agreed, novel = (
        friend >= 0 and to_friend <= to_foe,
        poll_of(buffer)["nearest"] > control["threshold"],
    )
    control["births"] += novel
    stores = novel or (friend < 0 and foe < 0)
    if state["published"]:
        if not stores:
            _follow_paper(buffer, friend if agreed else foe, label)
    else:
        if agreed or foe >= 0:
            remember_claim(buffer, label if agreed else widen(entries[foe]["label"]), label, weight)
        # In a long run of one class, as in a sorted file, the others cannot answer back.
        fair = not in_runs(buffer, LONG_RUNS)
        stores = not agreed or votes_of(buffer)[label, SHARP] < _SAFE_SHARE
        stores |= novel and not _is_inside(buffer, label)
        stores &= not (agreed and fair and _is_crowded(buffer))
        if fair and max(to_friend, to_foe) < min(
            f32(_CONTEST) * min(to_friend, to_foe), f32(FAR / 2)
        ):
            _learn_relevance(buffer, pair)
        if agreed:
            confirm(buffer, pair, not stores)
        elif fair and foe >= 0 and (not novel or control["rows"] > _FEW_ROWS):
            _contradict(buffer, foe, to_friend, label)
    if not agreed:
        _release_spent(buffer)
    if stores:
        store_row(buffer, label)


@inline
def _follow_paper(buffer: Buffer, nearest: int, label: int) -> None:
    """Add 1 to the weight of a near instance that agrees, and take 1 off one that does not."""
    entry = entries_of(buffer)[nearest]
    entry["weight"] += 1 if entry["label"] == label else -1
    entry["merit"] = min(entry["weight"] * NEWBORN_MERIT / 4, 32_000)


@inline
def confirm(buffer: Buffer, pair: Pair, absorbs: bool) -> None:
    """Strengthen the nearest prototype and draw it to the row. Those that guard a border last."""
    (slot, near, _, foe), points, row = pair, points_of(buffer), row_of(buffer)
    entry, threat = entries_of(buffer)[slot], (near + f32(TOUCHING)) / (foe + f32(TOUCHING))
    entry["weight"] = min(entry["weight"] + f32(1), f32(_MOST_WEIGHT))
    earned = f32(0.1 * NEWBORN_MERIT) + f32(2 * NEWBORN_MERIT) * threat
    entry["merit"] = min(f32(entry["merit"]) + earned, f32(_MOST_MERIT))
    pull = f32(1) / (entry["weight"] + f32(1)) if absorbs else f32(_LEAST_PULL)
    block, place = np.uint64(slot // LANES), np.uint64(slot % LANES)
    for feature in range(np.uint64(points.shape[1])):
        value = points[block, feature, place]
        gap = (row[POINT, feature] - value) * f32(row[STRETCH, feature] > 0)
        points[block, feature, place] = value + pull * gap


@inline
def _voter_slot(buffer: Buffer, index: int) -> int:
    return int(near_of(buffer)[BLOCKS, index]) * LANES + index


@inline
def is_rare(buffer: Buffer, label: int) -> bool:
    """Tell whether a class has so few rows that they could not make up for lost prototypes."""
    return bool(base_rate(buffer, label) * f32(state_of(buffer)["classes"]) < _RARE)


@inline
def _contradict(buffer: Buffer, foe: int, to_friend: np.float32, label: int) -> None:
    """Weaken the nearest prototype, which was wrong, and end the doubted ones around it."""
    entries, reach = entries_of(buffer), min(f32(_DOUBT_REACH) * to_friend, f32(FAR))
    for index in range(LANES):
        entry, near = entries[_voter_slot(buffer, index)], near_of(buffer)[DISTANCES, index] < reach
        if near and entry["weight"] <= DOUBTED and entry["label"] != label:
            entry["weight"] = 0.0
    least = f32(2 * DOUBTED) if is_rare(buffer, widen(entries[foe]["label"])) else f32(0)
    entries[foe]["weight"] = max(entries[foe]["weight"] * f32(0.5) - f32(0.25), least)
    entries[foe]["merit"] = max(entries[foe]["merit"] - NEWBORN_MERIT, 0) // 2


@inline
def _is_inside(buffer: Buffer, label: int) -> bool:
    """Tell whether the row lies deep inside its class, where a prototype would only cost time.

    That cannot be known until the classes have taken turns, as in a sorted file they never do.
    """
    state = state_of(buffer)
    mixed = control_of(buffer)[0]["rows"] - state["last_right"] > _TURNS * state["classes"]
    outlined = mixed and state["prototypes"] >= _OUTLINE
    return bool(outlined and votes_of(buffer)[label, BROAD] >= _INSIDE_SHARE)


@inline
def _is_crowded(buffer: Buffer) -> bool:
    """Tell whether room is so short that a row which the nearest got right should only join it.

    Storing those too would push each prototype out before it has become the mean of its rows.
    """
    state = state_of(buffer)
    return bool(state["prototypes"] >= state["room"] - state["room"] // 7)


@inline
def _release_spent(buffer: Buffer) -> None:
    """Free the voters whose weight has reached 0."""
    state, entries = state_of(buffer), entries_of(buffer)
    for index in range(LANES):
        slot = _voter_slot(buffer, index)
        while (
            0 <= slot - state["recent_slots"] < state["prototypes"] and entries[slot]["weight"] <= 0
        ):
            release(buffer, slot)


@inline
def store_row(buffer: Buffer, label: int) -> None:
    """Make the row a prototype, if there is room."""
    state = state_of(buffer)
    if state["prototypes"] < state["room"]:
        slot = widen(state["recent_slots"]) + state["prototypes"]
        copy_row(buffer, slot)
        entry = entries_of(buffer)[slot]
        entry["label"], entry["weight"] = label, 1.0
        entry["merit"] = NEWBORN_MERIT // 4 if state["published"] else NEWBORN_MERIT
        state["prototypes"] += 1


@helper
def move(buffer: Buffer, source: int, target: int, leaves: bool) -> None:
    """Copy a prototype to another slot. If it `leaves`, its own is left empty."""
    points, entries = points_of(buffer), entries_of(buffer)
    old, new = np.uint64(source // LANES), np.uint64(target // LANES)
    old_lane, new_lane = np.uint64(source % LANES), np.uint64(target % LANES)
    for feature in range(np.uint64(points.shape[1])):
        points[new, feature, new_lane] = value = points[old, feature, old_lane]
        points[old, feature, old_lane] = f32(EMPTY) if leaves else value
    entries[target] = entries[source]


@inline
def release(buffer: Buffer, slot: int) -> None:
    """Free a prototype's slot. The last one takes its place."""
    state = state_of(buffer)
    state["prototypes"] -= 1
    move(buffer, widen(state["recent_slots"]) + state["prototypes"], slot, True)


@helper
def integrate(buffer: Buffer) -> None:
    """Free an eighth of the room, from the least merit up. Each class keeps a fair share."""
    state, entries, classes = state_of(buffer), entries_of(buffer), classes_of(buffer)
    first, room = widen(state["recent_slots"]), widen(state["room"])
    for label in range(len(classes)):
        classes[label]["held"] = 0
    cutoff = 32_767
    for slot in range(first, first + state["prototypes"]):
        entry = entries[np.uint64(slot)]
        classes[np.uint16(entry["label"])]["held"] += 1
        if not state["published"]:
            entry["merit"] -= (entry["merit"] + 19) // 20
        cutoff = min(cutoff, widen(entry["merit"]))
    shared = room - room // 8 if in_runs(buffer, LONG_RUNS) else room // 2
    fair_share = shared // max(state["classes"], 1)
    while state["prototypes"] > room - room // 8:
        slot = first
        while slot < first + state["prototypes"] and state["prototypes"] > room - room // 8:
            entry = entries[np.uint64(slot)]
            if entry["merit"] <= cutoff and classes[entry["label"]]["held"] > fair_share:
                classes[entry["label"]]["held"] -= 1
                release(buffer, slot)
            else:
                slot += 1
        cutoff += 8 + abs(cutoff) // 4


@inline
def _learn_relevance(buffer: Buffer, pair: Pair) -> None:
    """Stretch the features in which the row is nearer its own class than another.

    This spoils `SHIFT`, which takes the slopes.
    """
    state, points, row = state_of(buffer), points_of(buffer), row_of(buffer)
    (friend, to_friend, foe, to_foe), relevance = pair, relevance_of(buffer)
    span = to_friend + to_foe + f32(TOUCHING)
    pull, push, energy = f32(4) * to_foe / span / span, f32(4) * to_friend / span / span, f32(0)
    friends, foes = np.uint64(friend // LANES), np.uint64(foe // LANES)
    friend_lane, foe_lane = np.uint64(friend % LANES), np.uint64(foe % LANES)
    for feature in range(np.uint64(points.shape[1])):
        stretch, shift = row[STRETCH, feature], row[SHIFT, feature]
        same = points[friends, feature, friend_lane] * stretch + shift
        other = points[foes, feature, foe_lane] * stretch + shift
        row[SHIFT, feature] = slope = push * other * other - pull * same * same
        energy += slope * slope
    energy = energy / f32(points.shape[1]) + f32(1e-9) + f32(0.999) * abs(state["relevance_energy"])
    state["relevance_energy"], inputs, zero = energy, row.shape[1], splat(0.0)
    rate = splat(f32(_RELEVANCE_RATE) / math.sqrt(energy + f32(0.1)))
    for at in range(0, inputs, LANES):
        logs = load(relevance, at) * splat(1 - _RELEVANCE_DECAY)
        logs = multiply_add(load(row, SHIFT * inputs + at), rate, logs)
        logs = minimum(logs, splat(_MOST_RELEVANCE))
        logs = zero - minimum(zero - logs, splat(-_LEAST_RELEVANCE))
        store(relevance, at, logs)
        root = multiply_add(logs, splat(1 / 128), splat(1.0))
        for _ in range(6):  # about exp(logs / 2)
            root = root * root
        store(relevance, inputs + at, root)
