"""The votes of the prototypes, of the latest rows and of the latest labels."""

import numpy as np

from tamis._jit import inline
from tamis._lanes import LANES, Lanes, divide, load, lowest, splat, store, total, where_less
from tamis.miners.classify.state import (
    BROAD,
    LAST,
    NEWEST,
    RECENT,
    RECENT_NEAREST,
    RESIDUAL,
    SHARP,
    SUCCESSOR,
    Floats,
    Records,
)
from tamis.miners.classify.work import (
    BLOCKS,
    CLOSENESS,
    DISTANCES,
    FAR,
    INPUTS,
    POINT,
    SHIFT,
    SPARE,
    SPARE_TOO,
    STRETCH,
    TOUCHING,
    Work,
)
from tamis.miners.features.neighbours import nearer_of_two, nearest_in_lanes

_FARTHEST_CELL = 1e6
_LARGEST_INPUT = 4.0


@inline
def prepare_row(row: Floats, relevance: Floats, width: int) -> None:
    """Derive, from the scaled row in `POINT`, what the search and the networks take."""
    inputs, zero = row.shape[1], splat(0.0)
    for at in range(0, inputs, LANES):
        scaled = load(row, POINT * inputs + at)
        point = where_less(scaled, splat(np.inf), _clipped(scaled, _FARTHEST_CELL), zero)
        stretch = where_less(scaled, splat(np.inf), load(relevance, inputs + at), zero)
        store(row, POINT * inputs + at, point)
        store(row, STRETCH * inputs + at, stretch)
        store(row, SHIFT * inputs + at, zero - point * stretch)
        store(row, INPUTS * inputs + at, _clipped(point, _LARGEST_INPUT))
    row[INPUTS, width] = 1.0


@inline
def has_cells(row: Floats, width: int) -> bool:
    """Tell whether any feature of the row is present."""
    feature = 0
    while feature < width and not row[STRETCH, feature]:
        feature += 1
    return feature < width


@inline
def _clipped(values: Lanes, limit: float) -> Lanes:
    below = where_less(values, splat(limit), values, splat(limit))
    return where_less(below, splat(-limit), splat(-limit), below)


@inline
def _closeness(distances: Lanes, nearest: np.float32) -> Lanes:
    """Return 1 for the nearest, less for others, and 0 for lanes that found nothing."""
    ratio = divide(splat(nearest + np.float32(TOUCHING)), distances + splat(TOUCHING))
    # The floor keeps powers of the ratio clear of subnormal numbers, which are slow.
    ratio = where_less(splat(1e-6), ratio, ratio, splat(1e-6))
    return where_less(distances, splat(FAR), ratio, splat(0.0))


@inline
def poll_prototypes(
    state: Records, points: Floats, entries: Records, work: Work, blank: bool
) -> np.float32:
    """Let the nearest prototype of each lane vote. Return the least distance, `FAR` if none."""
    votes, row, near, slots = work
    first = state[0]["recent_slots"] // LANES
    stop = first if blank else first + (state[0]["prototypes"] + LANES - 1) // LANES
    distances, blocks = nearest_in_lanes(points, first, stop, row[STRETCH], row[SHIFT])
    nearest = min(lowest(distances), np.float32(FAR))
    store(near, DISTANCES * LANES, distances)
    store(near, BLOCKS * LANES, blocks)
    store(near, CLOSENESS * LANES, _closeness(distances, nearest))
    sharp_sum = broad_sum = np.float32(1e-30)
    for index in range(LANES):
        slots[index] = int(near[BLOCKS, index]) * LANES + index
        entry, closeness = entries[slots[index]], near[CLOSENESS, index]
        sharp = (closeness * closeness) * (closeness * closeness)
        if state[0]["published"]:
            sharp *= entry["weight"]
        broad = np.sqrt(closeness) * entry["weight"]
        votes[SHARP, entry["label"]] += sharp
        votes[BROAD, entry["label"]] += broad
        sharp_sum += sharp
        broad_sum += broad
    for at in range(0, state[0]["classes"], LANES):
        sharp_at, broad_at = SHARP * votes.shape[1] + at, BROAD * votes.shape[1] + at
        store(votes, sharp_at, load(votes, sharp_at) * splat(np.float32(1) / sharp_sum))
        store(votes, broad_at, load(votes, broad_at) * splat(np.float32(1) / broad_sum))
    return nearest


@inline
def poll_recent(
    state: Records, points: Floats, entries: Records, work: Work, prototype: np.float32
) -> None:
    """Let the ring of recent rows vote, and then its newest two blocks alone."""
    votes, row, near, _ = work
    filled = (state[0]["recent"] + LANES - 1) // LANES
    if not filled:
        return
    distances, blocks = nearest_in_lanes(points, 0, filled, row[STRETCH], row[SHIFT])
    nearest = min(lowest(distances), np.float32(FAR))
    closeness = _closeness(distances, nearest)
    store(near, SPARE * LANES, closeness)
    store(near, SPARE_TOO * LANES, blocks)
    share = np.float32(1) / (total(closeness * closeness) + np.float32(1e-30))
    # A recent row counts for less where a prototype is nearer still.
    rivalry = (min(prototype, nearest) + np.float32(TOUCHING)) / (nearest + np.float32(TOUCHING))
    for index in range(LANES):
        label = entries[int(near[SPARE_TOO, index]) * LANES + index]["label"]
        value = near[SPARE, index]
        votes[RECENT, label] += value * value * share
        votes[RECENT_NEAREST, label] = max(votes[RECENT_NEAREST, label], value * rivalry)
    newest = state[0]["newest"] // LANES
    before = newest - 1 if newest else filled - 1
    distances, blocks = nearer_of_two(points, newest, before, row[STRETCH], row[SHIFT])
    store(near, SPARE * LANES, _closeness(distances, min(lowest(distances), np.float32(FAR))))
    store(near, SPARE_TOO * LANES, blocks)
    for index in range(LANES):
        label = entries[int(near[SPARE_TOO, index]) * LANES + index]["label"]
        votes[NEWEST, label] = max(votes[NEWEST, label], near[SPARE, index])


@inline
def poll_labels(state: Records, classes: Records, votes: Floats) -> None:
    """Vote for the last label, for what tends to follow it, and for lately underrated classes."""
    last = state[0]["last"]
    votes[LAST, last] = 1.0
    votes[SUCCESSOR, classes[last]["successor"]] = classes[last]["successor_trust"]
    for label in range(state[0]["classes"]):
        votes[RESIDUAL, label] = classes[label]["residual"]


@inline
def remember_row(state: Records, points: Floats, entries: Records, row: Floats, label: int) -> None:
    """Put the row in the ring, in place of the oldest."""
    ring = state[0]
    if ring["recent_slots"]:
        slot = ring["newest"] + 1 if ring["recent"] else 0
        slot = slot if slot < ring["recent_slots"] else 0
        for feature in range(points.shape[1]):
            points[slot // LANES, feature, slot % LANES] = row[POINT, feature]
        entries[slot]["label"] = label
        ring["newest"], ring["recent"] = slot, max(ring["recent"], slot + 1)


@inline
def remember_label(state: Records, classes: Records, shares: Floats, label: int, rows: int) -> None:
    """Learn what follows the last label, and by how much `shares` has been missing each class."""
    latest = state[0]
    for other in range(latest["classes"]):
        miss = np.float32(other == label) - shares[other] - classes[other]["residual"]
        classes[other]["residual"] += np.float32(0.3) * miss
    if rows > 1:
        before = classes[latest["last"]]
        if before["successor"] == label:
            before["successor_trust"] += 0.1 * (1 - before["successor_trust"])
        elif before["successor_trust"] < 0.14:
            before["successor"] = label
        else:
            before["successor_trust"] *= 0.7
        rate = 1 / min(rows, 64)
        latest["repeats"] += rate * ((latest["last"] == label) + 1e-9 - latest["repeats"])
        latest["chance_repeats"] += rate * (before["actual"] / rows - latest["chance_repeats"])
