"""Learning the prototypes: the paper's rule, and the default that grew from it."""

import math

import numpy as np

from tamis.columns.neighbours import EMPTY, winner
from tamis.jit import helper, inline, lean
from tamis.jit.lanes import LANES, load, minimum, multiply_add, splat, store
from tamis.miners.classify.mixing import in_runs
from tamis.miners.classify.scratch import (
    BLOCKS,
    DISTANCES,
    FAR,
    LABELS,
    POINT,
    SHIFT,
    SLOPES,
    STRETCH,
    TOUCHING,
    Work,
    exp_minus,
    voter_slot,
    where_equal,
    widen,
)
from tamis.miners.classify.state import BROAD, SHARP, Floats, Records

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


@inline
def friend_and_foe(near: Floats, label: int) -> tuple[int, float, int, float]:
    """Return the slot and distance of the nearest voter with this label, then with another.

    The slot is -1 where there is none.
    """
    labels, far = load(near, LABELS * LANES), splat(FAR)
    distances, blocks = minimum(load(near, DISTANCES * LANES), far), load(near, BLOCKS * LANES)
    friend, to_friend = winner(where_equal(labels, label, distances, far), blocks)
    foe, to_foe = winner(where_equal(labels, label, far, distances), blocks)
    friend, foe = (
        friend if to_friend < np.float32(FAR) else -1,
        foe if to_foe < np.float32(FAR) else -1,
    )
    return friend, float(to_friend), foe, float(to_foe)


@inline
def follow_paper(entries: Records, nearest: int, label: int) -> None:
    """Add 1 to the weight of a near instance that agrees, and take 1 off one that does not."""
    entry = entries[nearest]
    entry["weight"] += 1 if entry["label"] == label else -1
    entry["merit"] = min(entry["weight"] * NEWBORN_MERIT / 4, 32_000)


@inline
def confirm(
    points: Floats, entries: Records, row: Floats, slot: int, near: float, foe: float, absorbs: bool
) -> None:
    """Strengthen the nearest prototype and draw it to the row. Those that guard a border last."""
    entry, threat = entries[slot], (near + TOUCHING) / (foe + TOUCHING)
    entry["weight"] = min(entry["weight"] + 1, _MOST_WEIGHT)
    entry["merit"] = min(entry["merit"] + NEWBORN_MERIT * (0.1 + 2 * threat), _MOST_MERIT)
    pull = np.float32(1 / (entry["weight"] + 1) if absorbs else _LEAST_PULL)
    for feature in range(points.shape[1]):
        value = points[slot // LANES, feature, slot % LANES]
        gap = (row[POINT, feature] - value) * np.float32(row[STRETCH, feature] > 0)
        points[slot // LANES, feature, slot % LANES] = value + pull * gap


@inline
def contradict(entries: Records, work: Work, foe: int, to_friend: float, label: int) -> None:
    """Weaken the nearest prototype, which was wrong, and end the doubted ones around it."""
    for index in range(LANES):
        entry = entries[voter_slot(work.near, index)]
        near = work.near[DISTANCES, index] < min(_DOUBT_REACH * to_friend, FAR)
        if near and entry["weight"] <= DOUBTED and entry["label"] != label:
            entry["weight"] = 0.0
    entries[foe]["weight"] = max(entries[foe]["weight"] / 2 - 0.25, 0.0)
    entries[foe]["merit"] = max(entries[foe]["merit"] - NEWBORN_MERIT, 0) // 2


@inline
def is_unsafe(votes: Floats, label: int) -> bool:
    """Tell whether the prototypes were wrong about the row, or nearly so."""
    return bool(votes[SHARP, label] < _SAFE_SHARE)


@inline
def is_inside(state: Records, votes: Floats, label: int, rows: int) -> bool:
    """Tell whether the row lies deep inside its class, where a prototype would only cost time.

    That cannot be known until the classes have taken turns, as in a sorted file they never do.
    """
    mixed = rows - state[0]["last_right"] > _TURNS * state[0]["classes"]
    outlined = mixed and state[0]["prototypes"] >= _OUTLINE
    return bool(outlined and votes[BROAD, label] >= _INSIDE_SHARE)


@inline
def is_crowded(state: Records, entries: Records) -> bool:
    """Tell whether room is so short that a row which the nearest got right should only join it.

    Storing those too would push each prototype out before it has become the mean of its rows.
    """
    room = len(entries) - state[0]["recent_slots"]
    return bool(state[0]["prototypes"] >= room - room // 7)


@inline
def release_spent(state: Records, points: Floats, entries: Records, work: Work) -> None:
    """Free the voters whose weight has reached 0."""
    first = state[0]["recent_slots"]
    for index in range(LANES):
        slot = voter_slot(work.near, index)
        while first <= slot < first + state[0]["prototypes"] and entries[slot]["weight"] <= 0:
            _release(state, points, entries, slot)


@inline
def store_row(state: Records, points: Floats, entries: Records, row: Floats, label: int) -> None:
    """Make the row a prototype, if there is room."""
    slot = state[0]["recent_slots"] + state[0]["prototypes"]
    if slot < len(entries):
        for feature in range(points.shape[1]):
            points[slot // LANES, feature, slot % LANES] = row[POINT, feature]
        entry = entries[slot]
        entry["label"], entry["weight"] = label, 1.0
        entry["merit"] = NEWBORN_MERIT // 4 if state[0]["published"] else NEWBORN_MERIT
        state[0]["prototypes"] += 1


@helper
def _release(state: Records, points: Floats, entries: Records, slot: int) -> None:
    state[0]["prototypes"] -= 1
    last = state[0]["recent_slots"] + state[0]["prototypes"]
    for feature in range(points.shape[1]):
        points[slot // LANES, feature, slot % LANES] = points[last // LANES, feature, last % LANES]
        points[last // LANES, feature, last % LANES] = EMPTY
    entries[slot] = entries[last]


@lean
def integrate(state: Records, points: Floats, entries: Records, classes: Records) -> None:
    """Free an eighth of the room, from the least merit up. Each class keeps a fair share."""
    first, counts = widen(state[0]["recent_slots"]), state[0]
    room = len(entries) - first
    for label in range(len(classes)):
        classes[label]["held"] = 0
    cutoff = 32_767
    for slot in range(first, first + counts["prototypes"]):
        classes[entries[slot]["label"]]["held"] += 1
        if not counts["published"]:
            entries[slot]["merit"] -= (entries[slot]["merit"] + 19) // 20
        cutoff = min(cutoff, widen(entries[slot]["merit"]))
    shared = room - room // 8 if in_runs(state, LONG_RUNS) else room // 2
    fair_share = shared // max(counts["classes"], 1)
    while counts["prototypes"] > room - room // 8:
        slot = first
        while slot < first + counts["prototypes"] and counts["prototypes"] > room - room // 8:
            owner = classes[entries[slot]["label"]]
            if entries[slot]["merit"] <= cutoff and owner["held"] > fair_share:
                owner["held"] -= 1
                _release(state, points, entries, slot)
            else:
                slot += 1
        cutoff += 8 + abs(cutoff) // 4


@inline
def learn_relevance(
    state: Records,
    points: Floats,
    relevance: Floats,
    row: Floats,
    pair: tuple[int, float, int, float],
) -> None:
    """Stretch the features in which the row is nearer its own class than another."""
    friend, to_friend, foe, to_foe = pair
    span = to_friend + to_foe + TOUCHING
    pull, push = np.float32(4 * to_foe / span / span), np.float32(4 * to_friend / span / span)
    energy = np.float32(0)
    for feature in range(points.shape[1]):
        stretch, shift = row[STRETCH, feature], row[SHIFT, feature]
        same = points[friend // LANES, feature, friend % LANES] * stretch + shift
        other = points[foe // LANES, feature, foe % LANES] * stretch + shift
        slope = push * other * other - pull * same * same
        row[SLOPES, feature] = slope
        energy += slope * slope
    state[0]["relevance_energy"] += (
        energy / points.shape[1] + 1e-9 - 0.001 * state[0]["relevance_energy"]
    )
    rate = splat(_RELEVANCE_RATE / math.sqrt(abs(state[0]["relevance_energy"]) + 0.1))
    inputs, zero = row.shape[1], splat(0.0)
    for at in range(0, inputs, LANES):
        logs = load(relevance, at) * splat(1 - _RELEVANCE_DECAY)
        logs = multiply_add(load(row, SLOPES * inputs + at), rate, logs)
        logs = minimum(logs, splat(_MOST_RELEVANCE))
        logs = zero - minimum(zero - logs, splat(-_LEAST_RELEVANCE))
        store(relevance, at, logs)
        store(relevance, inputs + at, exp_minus(logs * splat(-0.5)))
