"""A row as a whole, against the rows that are kept.

The first of them are an even sample of the central nine tenths of the stream, so that a rare group
stays rare however often it comes. The rest are entries: rows that were unlike all others kept, and
raised no alert. Output granularity sets how unlike they must be. When they fill their room, those
nearest to others go.

Kept rows lie sixteen to a block, column by column. Each lane is thus a small sample of its own,
and the mean of the lanes' least distances tells the density around a row with no sorting.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.core.granularity import CONTROL, end_frame, next_interval
from tamis.core.trace import TRACE
from tamis.jit import helper, inline, lean
from tamis.jit.lanes import (
    LANES,
    Lanes,
    load,
    lowest,
    minimum,
    multiply_add,
    splat,
    square_root,
    total,
)
from tamis.miners.detect.relations import sampled_value
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    CONTROL_AT,
    GAUGES_AT,
    KEPT_AT,
    NOVELTY,
    OFFSET,
    POINT,
    ROW_WEIGHT,
    SIGNAL,
    STATE,
    STATE_AT,
    TRACE_AT,
    VECTORS_AT,
    WEIGHT,
    F,
    Floats,
)

_WIDEST_GAP = F(4)  # in one column, so that no one wild value decides how rows rank
_SAMPLE_HORIZON = 4096
_FAR = F(1e30)


@inline
def sample_blocks(kept: Floats) -> int:
    """Return how many blocks hold the sample."""
    return len(kept) - (len(kept) + 7) // 8


@helper
def distances(buffer: Buffer) -> tuple[F, F, F]:
    """Return the point's distance to the nearest kept row, and to 1 and about 16 sampled."""
    state, kept = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, KEPT_AT, F, 3)
    vectors, width = view(buffer, VECTORS_AT, F, 1), kept.shape[1]
    sampled, first_entry = (state["sampled"] + LANES - 1) // LANES, sample_blocks(kept)
    least = splat(_FAR)
    for block in range(sampled):
        least = minimum(_squares(kept, vectors, block, state["numbers"], width), least)
    nearest = least
    for block in range(first_entry, first_entry + (state["entries"] + LANES - 1) // LANES):
        nearest = minimum(_squares(kept, vectors, block, state["numbers"], width), nearest)
    return np.sqrt(lowest(nearest)), np.sqrt(lowest(least)), total(square_root(least)) / F(LANES)


@helper
def nearest_slot(buffer: Buffer) -> int:
    """Return the sampled row that is nearest to the point, and not just the same."""
    state, kept = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, KEPT_AT, F, 3)
    vectors, best, least = view(buffer, VECTORS_AT, F, 1), 0, _FAR
    for slot in range(state["sampled"]):
        square = F(0)
        for at in range(kept.shape[1]):
            gap = gap_to(kept, vectors, slot, at, state["numbers"])
            square += gap * gap
        if 0 < square < least:
            best, least = slot, square
    return best


@inline
def gap_to(kept: Floats, vectors: Floats, slot: int, at: int, numbers: int) -> F:
    """Return one column's part of the distance from the point to a kept row. 0 if it is missing."""
    width = kept.shape[1]
    cell = kept[slot // LANES, at, slot % LANES]
    gap = abs(cell - vectors[POINT * width + at])
    return F(vectors[ROW_WEIGHT * width + at] * (gap if at < numbers else min(gap, F(cell >= 0))))


@helper
def keep_row(buffer: Buffer, central: bool) -> None:
    """Offer the point to the sample if it is central, and else to the entries."""
    state, control = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, CONTROL_AT, CONTROL, 1)[0]
    kept = view(buffer, KEPT_AT, F, 3)
    room, slot, fresh = sample_blocks(kept) * LANES, -1, True
    if central:
        state["offered"] = min(state["offered"] + 1, max(_SAMPLE_HORIZON, 4 * room))
        if state["sampled"] < room:
            slot = state["sampled"]
            state["sampled"] += 1
        else:
            drawn = _drawn(control["rows"], state["offered"])
            if drawn < room:
                slot, fresh = drawn, False
    nearest = view(buffer, GAUGES_AT, F, 2)[SIGNAL, state["signals"] * kept.shape[1] + NOVELTY]
    if slot < 0 and nearest > control["threshold"]:
        slot = room + state["entries"]
        state["entries"] += 1
        control["births"] += 1
    if slot >= 0:
        # A new row also fills the rest of its block, so that a block needs no mask.
        end = LANES if fresh else slot % LANES + 1
        for at in range(kept.shape[1]):
            value = sampled_value(buffer, at, _drawn(control["rows"] + (at + 1 << 20), 2) > 0)
            for lane in range(slot % LANES, end):
                kept[slot // LANES, at, lane] = value


@helper
def end_of_interval(buffer: Buffer) -> bool:
    """End the frame if it is over. Return whether that also ends the interval."""
    state, control = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, CONTROL_AT, CONTROL, 1)
    kept, now = view(buffer, KEPT_AT, F, 3), float(control[0]["rows"])
    room, entries = (len(kept) - sample_blocks(kept)) * LANES, int(state["entries"])
    over = entries >= room or now >= control[0]["frame_end"]
    return over and end_frame(control, view(buffer, TRACE_AT, TRACE, 1), entries, room, now)


@lean
def integrate_now(buffer: Buffer) -> None:
    """Like `integrate`, for Python to call."""
    integrate(buffer)


@helper
def integrate(buffer: Buffer) -> None:
    """Free a quarter of the entries' room, by dropping those that are near to earlier ones."""
    control = view(buffer, CONTROL_AT, CONTROL, 1)
    next_interval(control, float(control[0]["rows"]), 2.0)
    state, kept = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, KEPT_AT, F, 3)
    vectors, width = view(buffer, VECTORS_AT, F, 1), len(view(buffer, COLUMNS_AT, COLUMN, 1))
    first = sample_blocks(kept) * LANES
    wanted = first + (len(kept) * LANES - first) * 3 // 4
    end, radius = first + state["entries"], F(control[0]["threshold"])
    while end > wanted:
        stay, radius = first, radius * F(1.5) + F(0.01)
        for slot in range(first, end):
            apart, crowded = True, stay + end - slot > wanted
            for other in range(first, first + crowded * (stay - first)):
                square = F(0)
                for at in range(width):
                    gap = kept[slot // LANES, at, slot % LANES]
                    gap = abs(gap - kept[other // LANES, at, other % LANES])
                    gap = gap if at < state["numbers"] else min(gap, F(1))
                    square += (gap * vectors[WEIGHT * width + at]) ** 2
                if not square > radius * radius:
                    apart = False
                    break
            if apart:
                for at in range(width):
                    kept[stay // LANES, at, stay % LANES] = kept[slot // LANES, at, slot % LANES]
                stay += 1
        end = stay
    state["entries"] = end - first
    for slot in range(end, end + -end % LANES):
        for at in range(width):
            kept[slot // LANES, at, slot % LANES] = kept[slot // LANES, at, 0]


@inline
def _squares(kept: Floats, vectors: Floats, block: int, numbers: int, width: int) -> Lanes:
    """Return the squared distances to a block's rows. Unlike names are one weight apart."""
    squares, start = splat(0), block * width * LANES
    weights, offsets = vectors[ROW_WEIGHT * width :], vectors[OFFSET * width :]
    for at in range(np.uint32(numbers)):
        cells = load(kept, start + at * LANES)
        gaps = multiply_add(cells, splat(weights[at]), splat(offsets[at]))
        squares = squares + minimum(gaps * gaps, splat(_WIDEST_GAP * _WIDEST_GAP))
    for at in range(numbers, width):
        gaps = load(kept, start + at * LANES) - splat(vectors[POINT * width + at])
        weight = splat(weights[at] * weights[at])
        squares = multiply_add(minimum(gaps * gaps, splat(1)), weight, squares)
    return squares


@inline
def _drawn(rows: int, count: int) -> int:
    """Return a number below `count` that hangs only on the row's number."""
    mixed = (int(rows) & 0x7FFFFFFF) * 0x9E3779B1 & 0x7FFFFFFF
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B & 0x7FFFFFFF
    return mixed * int(count) >> 31
