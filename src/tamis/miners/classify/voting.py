"""The votes of the prototypes, of the latest rows, of the latest labels and of the trend."""

import numpy as np

from tamis.columns.neighbours import nearest_in_lanes, stretched_distances
from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import (
    LANES,
    Lanes,
    at_most,
    divide,
    first_bit,
    lane,
    load,
    lowest,
    multiply_add,
    picked,
    splat,
    square_root,
    store,
    total,
    where_less,
)
from tamis.miners.classify import softmax
from tamis.miners.classify.softmax import (
    LANE_NUMBERS,
    LOG_VOTE,
    clipped,
    f32,
    logarithm,
    where_equal,
)
from tamis.miners.classify.state import (
    BLOCKS,
    BROAD,
    BY_TREND,
    CHANGE,
    DISTANCES,
    FAR,
    LABELS,
    LAST,
    LIFT,
    NEWEST,
    NO_CLASS,
    POINT,
    RATE,
    RECENT,
    RECENT_NEAREST,
    SHARP,
    SHIFT,
    STRETCH,
    SUCCESSOR,
    TOUCHING,
    TREND,
    classes_of,
    control_of,
    entries_of,
    inputs_of,
    levels_of,
    near_of,
    points_of,
    poll_of,
    relevance_of,
    row_of,
    state_of,
    trend_of,
    votes_of,
    widen,
)

_SHARP_AGREEMENT, _BROAD_AGREEMENT = 0.96, 0.7
_FARTHEST_CELL = 1e6
_LARGEST_INPUT = 4.0
_LEVEL_RATE = 1 / 32


@inline
def prepare_row(buffer: Buffer) -> None:
    """Derive, from the scaled row in `POINT`, what the search and the regression take."""
    row, inputs, width = row_of(buffer), inputs_of(buffer), points_of(buffer).shape[1]
    stride, zero = row.shape[1], splat(0.0)
    for at in range(0, stride, LANES):
        scaled = load(row, POINT * stride + at)
        point = where_less(scaled, splat(np.inf), clipped(scaled, _FARTHEST_CELL), zero)
        stretch = where_less(scaled, splat(np.inf), load(relevance_of(buffer), stride + at), zero)
        store(row, POINT * stride + at, point)
        store(row, STRETCH * stride + at, stretch)
        store(row, SHIFT * stride + at, zero - point * stretch)
        if len(inputs):
            bounded = clipped(point, _LARGEST_INPUT)
            store(inputs, at, where_equal(load(LANE_NUMBERS, 0), width - at, splat(1.0), bounded))


@inline
def has_cells(buffer: Buffer) -> bool:
    """Tell whether any feature of the row is present."""
    row, sums = row_of(buffer), splat(0.0)
    for at in range(0, points_of(buffer).shape[1], LANES):
        more = sums + load(row, STRETCH * row.shape[1] + at)
        sums = where_less(load(LANE_NUMBERS, 0), splat(points_of(buffer).shape[1] - at), more, sums)
    return bool(total(sums) > 0)


@inline
def _closeness(distances: Lanes, nearest: np.float32) -> Lanes:
    """Return 1 for the nearest, less for others, and 0 for lanes that found nothing."""
    ratio = divide(splat(nearest + f32(TOUCHING)), distances + splat(TOUCHING))
    # The floor keeps powers of the ratio clear of subnormal numbers, which are slow.
    ratio = where_less(splat(1e-6), ratio, ratio, splat(1e-6))
    return where_less(distances, splat(FAR), ratio, splat(0.0))


@inline
def _next_class(labels: Lanes, uncounted: int) -> tuple[np.uint32, Lanes, int]:
    """Return a class among the lanes in a bit mask, 1 in its lanes, and the mask less those."""
    label = lane(labels, first_bit(uncounted))
    members = where_equal(labels, label, splat(1.0), splat(0.0))
    return np.uint32(label), members, uncounted & at_most(members, 0.5)


@inline
def poll_prototypes(buffer: Buffer, first_slot: int, count: int) -> None:
    """Clear the votes, and let the base rates and the nearest prototype of each lane vote."""
    state, votes, classes = state_of(buffer), votes_of(buffer), classes_of(buffer)
    row, near, entries, poll = row_of(buffer), near_of(buffer), entries_of(buffer), poll_of(buffer)
    commonest = classes[state["majority"]]["log_mass"]
    for label in range(state["classes"]):
        rate = splat(f32(LOG_VOTE) * (classes[np.uint64(label)]["log_mass"] - commonest))
        store(votes, label * LANES, where_equal(load(LANE_NUMBERS, 0), RATE, rate, splat(0.0)))
    first, turned = first_slot // LANES, control_of(buffer)[0]["rows"] % 2 == 1
    stop = first + (count + LANES - 1) // LANES
    distances, blocks = nearest_in_lanes(
        points_of(buffer), first, stop, row[STRETCH], row[SHIFT], turned
    )
    labels, weights = picked(entries["label"], blocks), picked(entries["weight"], blocks)
    store(near, BLOCKS * LANES, blocks)
    store(near, LABELS * LANES, labels)
    store(near, DISTANCES * LANES, distances)
    poll["nearest"] = nearest = min(lowest(distances), f32(FAR))
    closeness = _closeness(distances, nearest)
    # With this margin, a duplicate of the row does not silence the other voters.
    margin = total(where_less(distances, splat(FAR), distances, splat(0.0))) * f32(1 / 64)
    broad = square_root(_closeness(distances + splat(margin), nearest + margin)) * weights
    sharp = (closeness * closeness) * (closeness * closeness)
    if state["published"]:
        sharp = sharp * weights
    sharp_share, broad_share = _share(sharp), _share(broad)
    uncounted, poll["unanimous"] = at_most(distances, FAR), NO_CLASS
    if not uncounted and state["classes"]:
        votes[state["majority"], SHARP] = 0.25
    while uncounted:
        voted, members, uncounted = _next_class(labels, uncounted)
        votes[voted, SHARP] = by_sharp = total(sharp * members) * sharp_share
        votes[voted, BROAD] = by_broad = total(broad * members) * broad_share
        votes[voted, LIFT] = by_sharp * classes[voted]["lift"]
        if by_sharp > f32(_SHARP_AGREEMENT) and by_broad > f32(_BROAD_AGREEMENT) and count >= LANES:
            poll["unanimous"] = voted


@inline
def _share(votes: Lanes) -> np.float32:
    return f32(1) / (total(votes) + f32(1e-30))


@helper
def poll_stream(buffer: Buffer, level: int) -> None:
    """Add the votes that hang on the order of the rows. `level` is a row of `levels`."""
    state, votes, classes = state_of(buffer), votes_of(buffer), classes_of(buffer)
    last = classes[state["last"]]
    votes[state["last"], LAST] = 1.0
    votes[last["successor"], SUCCESSOR] = last["successor_trust"]
    if state["recent"] and poll_of(buffer)["nearest"] < FAR:
        _poll_recent(buffer)
        if state["recent"] > LANES:
            _poll_newest(buffer)
    if len(trend_of(buffer)):
        poll_trend(buffer, level)


@helper
def poll_trend(buffer: Buffer, level: int) -> None:
    """Vote by how far each feature is from its recent level, which is known without labels."""
    row, width = row_of(buffer), points_of(buffer).shape[1]
    for at in range(0, row.shape[1], LANES):
        change = _change(buffer, level, at)
        change = where_equal(load(LANE_NUMBERS, 0), width - at, splat(1.0), change)
        store(row, CHANGE * row.shape[1] + at, change)
    softmax.vote(buffer, trend_of(buffer), row[CHANGE], row.shape[1], TREND, BY_TREND)


@inline
def _change(buffer: Buffer, level: int, at: int) -> Lanes:
    """Return how far 16 features are from their levels, and 0 for missing cells."""
    row, stride = row_of(buffer), row_of(buffer).shape[1]
    point = clipped(load(row, POINT * stride + at), _LARGEST_INPUT)
    change = point - load(levels_of(buffer), level * stride + at)
    return where_less(splat(0.0), load(row, STRETCH * stride + at), change, splat(0.0))


@inline
def _poll_recent(buffer: Buffer) -> None:
    """Let the ring of recent rows vote. While it has 16 or fewer, they are also the newest."""
    votes, row = votes_of(buffer), row_of(buffer)
    filled = (widen(state_of(buffer)["recent"]) + LANES - 1) // LANES
    distances, blocks = nearest_in_lanes(
        points_of(buffer), 0, filled, row[STRETCH], row[SHIFT], False
    )
    nearest = min(lowest(distances), f32(FAR))
    closeness, labels = _closeness(distances, nearest), picked(entries_of(buffer)["label"], blocks)
    share, uncounted = _share(closeness * closeness), at_most(distances, FAR)
    # A recent row counts for less where a prototype is nearer still.
    rivalry = (min(poll_of(buffer)["nearest"], nearest) + f32(TOUCHING)) / (nearest + f32(TOUCHING))
    while uncounted:
        label, members, uncounted = _next_class(labels, uncounted)
        closest = _highest(closeness * members)
        votes[label, RECENT] = total(closeness * closeness * members) * share
        votes[label, RECENT_NEAREST] = closest * rivalry
        if filled == 1:
            votes[label, NEWEST] = closest


@inline
def _poll_newest(buffer: Buffer) -> None:
    """Let the ring's newest 16 rows vote alone."""
    state, row, points = state_of(buffer), row_of(buffer), points_of(buffer)
    newest = widen(state["newest"]) // LANES
    before = newest - 1 if newest else (widen(state["recent"]) - 1) // LANES
    numbers, written = load(LANE_NUMBERS, 0), splat(state["newest"] % LANES + 0.5)
    newer = stretched_distances(points, newest, row[STRETCH], row[SHIFT])
    older = stretched_distances(points, before, row[STRETCH], row[SHIFT])
    distances = where_less(numbers, written, newer, older)
    closeness = _closeness(distances, min(lowest(distances), f32(FAR)))
    blocks = where_less(numbers, written, splat(newest), splat(before))
    labels, uncounted = picked(entries_of(buffer)["label"], blocks), at_most(distances, FAR)
    while uncounted:
        label, members, uncounted = _next_class(labels, uncounted)
        votes_of(buffer)[label, NEWEST] = _highest(closeness * members)


@inline
def _highest(values: Lanes) -> np.float32:
    return -lowest(splat(0.0) - values)


@inline
def follow_level(buffer: Buffer, level: int) -> None:
    """Move a row of `levels` towards the row in hand."""
    levels = levels_of(buffer)
    for at in range(0, levels.shape[1] if len(levels) else 0, LANES):
        place = level * levels.shape[1] + at
        # The term keeps the level of a constant clear of subnormal numbers.
        change = _change(buffer, level, at) + splat(1e-20)
        store(levels, place, multiply_add(change, splat(_LEVEL_RATE), load(levels, place)))


@inline
def remember_row(buffer: Buffer, label: int) -> None:
    """Put the row in the ring, in place of the oldest."""
    ring = state_of(buffer)
    if ring["recent_slots"]:
        slot = ring["newest"] + 1 if ring["recent"] else 0
        slot = slot if slot < ring["recent_slots"] else 0
        copy_row(buffer, slot)
        entries_of(buffer)[slot]["label"] = label
        ring["newest"], ring["recent"] = slot, max(ring["recent"], slot + 1)


@helper
def copy_row(buffer: Buffer, slot: int) -> None:
    """Write the row in hand into a slot of `points`."""
    points, row = points_of(buffer), row_of(buffer)
    block, place = np.uint64(slot // LANES), np.uint64(slot % LANES)
    for feature in range(np.uint64(points.shape[1])):
        points[block, feature, place] = row[POINT, feature]


@inline
def remember_label(buffer: Buffer, label: int) -> None:
    """Learn what follows the last label, and how often a label repeats."""
    state, classes, rows = state_of(buffer), classes_of(buffer), control_of(buffer)[0]["rows"]
    if rows > 1:
        before = classes[state["last"]]
        if before["successor"] == label:
            before["successor_trust"] += f32(0.1) * (f32(1) - before["successor_trust"])
        elif before["successor_trust"] < 0.14:
            before["successor"] = label
        else:
            before["successor_trust"] *= f32(0.7)
        rate, chance = f32(1) / f32(min(rows, 64)), f32(before["actual"]) / f32(rows)
        state["repeats"] += rate * (f32(state["last"] == label) + f32(1e-9) - state["repeats"])
        state["chance_repeats"] += rate * (chance - state["chance_repeats"])


@inline
def remember_claim(buffer: Buffer, claimant: int, label: int, weight: np.float32) -> None:
    """Learn how often a row whose nearest prototype is of some class belongs to that class.

    A rare class's prototypes say much or nothing, and only its own record can tell which.
    """
    owner = classes_of(buffer)[claimant]
    kept = f32(1) - f32(1 / 256)
    owner["claims"] = owner["claims"] * kept + weight
    owner["hits"] = owner["hits"] * kept + weight * f32(claimant == label) + f32(1e-12)
    rate = f32(owner["mass"] / state_of(buffer)["mass"]) + f32(1e-12)
    precision = (owner["hits"] + rate) / (owner["claims"] + f32(1))
    owner["lift"] = f32(LOG_VOTE) * logarithm(precision / rate)
