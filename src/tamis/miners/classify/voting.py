"""The votes of the prototypes, of the latest rows and of the latest labels."""

import numpy as np

from tamis.columns.neighbours import nearest_in_lanes, stretched_distances
from tamis.jit import inline
from tamis.jit.lanes import (
    LANES,
    Lanes,
    at_most,
    divide,
    first_bit,
    lane,
    load,
    lowest,
    picked,
    splat,
    square_root,
    store,
    total,
    where_less,
)
from tamis.miners.classify.scratch import (
    BLOCKS,
    CLOSENESS,
    DISTANCES,
    FAR,
    INPUTS,
    LABELS,
    POINT,
    SHIFT,
    STRETCH,
    TOUCHING,
    Work,
    where_equal,
)
from tamis.miners.classify.state import (
    BROAD,
    LAST,
    NEWEST,
    NO_CLASS,
    RECENT,
    RECENT_NEAREST,
    RESIDUAL,
    SHARP,
    SUCCESSOR,
    Floats,
    Records,
)

_SHARP_AGREEMENT, _BROAD_AGREEMENT = 0.96, 0.7
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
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
        clipped = _clipped(point, _LARGEST_INPUT)
        with_constant = where_equal(load(_LANE_NUMBERS, 0), width - at, splat(1.0), clipped)
        store(row, INPUTS * inputs + at, with_constant)


@inline
def has_cells(row: Floats, width: int) -> bool:
    """Tell whether any feature of the row is present."""
    sums = splat(0.0)
    for at in range(0, width, LANES):
        more = sums + load(row, STRETCH * row.shape[1] + at)
        sums = where_less(load(_LANE_NUMBERS, 0), splat(width - at), more, sums)
    return bool(total(sums) > 0)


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
def _next_class(labels: Lanes, uncounted: int) -> tuple[int, Lanes, int]:
    """Return a class among the lanes in a bit mask, 1 in its lanes, and the mask less those."""
    label = lane(labels, first_bit(uncounted))
    members = where_equal(labels, label, splat(1.0), splat(0.0))
    return int(label), members, uncounted & at_most(members, 0.5)


@inline
def poll_prototypes(
    state: Records, points: Floats, entries: Records, work: Work, blank: bool, turned: bool
) -> tuple[np.float32, int]:
    """Let the nearest prototype of each lane vote.

    Return the least distance, `FAR` if there is none, and the class if all but agree on one.
    """
    votes, row, near = work
    first = state[0]["recent_slots"] // LANES
    stop = first if blank else first + (state[0]["prototypes"] + LANES - 1) // LANES
    distances, blocks = nearest_in_lanes(points, first, stop, row[STRETCH], row[SHIFT], turned)
    store(near, BLOCKS * LANES, blocks)
    labels, weights = picked(entries["label"], blocks), picked(entries["weight"], blocks)
    store(near, LABELS * LANES, labels)
    nearest = min(lowest(distances), np.float32(FAR))
    closeness = _closeness(distances, nearest)
    store(near, DISTANCES * LANES, distances)
    store(near, CLOSENESS * LANES, closeness)
    # With this margin, a duplicate of the row does not silence the other voters.
    margin = total(where_less(distances, splat(FAR), distances, splat(0.0))) * np.float32(1 / 64)
    broad = square_root(_closeness(distances + splat(margin), nearest + margin)) * weights
    sharp = (closeness * closeness) * (closeness * closeness)
    if state[0]["published"]:
        sharp = sharp * weights
    sharp_share, broad_share = _share(sharp), _share(broad)
    uncounted, unanimous = at_most(distances, FAR), NO_CLASS
    while uncounted:
        label, members, uncounted = _next_class(labels, uncounted)
        votes[SHARP, label] = total(sharp * members) * sharp_share
        votes[BROAD, label] = total(broad * members) * broad_share
        if votes[SHARP, label] > _SHARP_AGREEMENT and votes[BROAD, label] > _BROAD_AGREEMENT:
            unanimous = label
    return nearest, unanimous if state[0]["prototypes"] >= LANES else NO_CLASS


@inline
def _share(votes: Lanes) -> np.float32:
    return np.float32(1) / (total(votes) + np.float32(1e-30))


@inline
def poll_recent(
    state: Records, points: Floats, entries: Records, work: Work, prototype: np.float32
) -> None:
    """Let the ring of recent rows vote, and then its newest 16 alone."""
    votes, row, _ = work
    filled, newest = (state[0]["recent"] + LANES - 1) // LANES, state[0]["newest"] // LANES
    if not filled:
        return
    before = newest - 1 if newest else filled - 1
    distances, blocks = nearest_in_lanes(points, 0, filled, row[STRETCH], row[SHIFT], False)
    two = newest, before, newest, before
    newer, older, _, _ = stretched_distances(points, two, row[STRETCH], row[SHIFT])

    nearest = min(lowest(distances), np.float32(FAR))
    closeness, labels = _closeness(distances, nearest), picked(entries["label"], blocks)
    share, uncounted = _share(closeness * closeness), at_most(distances, FAR)
    # A recent row counts for less where a prototype is nearer still.
    rivalry = (min(prototype, nearest) + np.float32(TOUCHING)) / (nearest + np.float32(TOUCHING))
    while uncounted:
        label, members, uncounted = _next_class(labels, uncounted)
        votes[RECENT, label] = total(closeness * closeness * members) * share
        votes[RECENT_NEAREST, label] = _highest(closeness * members) * rivalry

    written = splat(state[0]["newest"] % LANES + 0.5)
    blocks = where_less(load(_LANE_NUMBERS, 0), written, splat(newest), splat(before))
    distances = where_equal(blocks, newest, newer, older)
    closeness = _closeness(distances, min(lowest(distances), np.float32(FAR)))
    labels, uncounted = picked(entries["label"], blocks), at_most(distances, FAR)
    while uncounted:
        label, members, uncounted = _next_class(labels, uncounted)
        votes[NEWEST, label] = _highest(closeness * members)


@inline
def _highest(values: Lanes) -> np.float32:
    return -lowest(splat(0.0) - values)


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
