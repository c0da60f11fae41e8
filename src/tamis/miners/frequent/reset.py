"""Making room: the reset of the rarest counters, and the published rule's decrement.

These move records, so the caller rebuilds the index afterwards. The output-granularity
controller times the resets. Its threshold, which rises with the rate of new items, sets how many
counters a reset frees and how far the bar is lifted beyond the last of them.
"""

import math
from typing import Any

from numpy.typing import NDArray

from tamis.core.granularity import Control, end_frame, next_interval
from tamis.jit import helper, inline, lean
from tamis.jit.bytewise import (
    Bytes,
    bits_of,
    choose,
    get_byte,
    get_real,
    get_word,
    set_byte,
    set_word,
)
from tamis.miners.frequent.table import (
    COUNT,
    ERROR,
    FULL_CELL,
    RECORD,
    TEXT,
    Head,
    cell_of,
    let_go,
    move,
    relink,
    set_bounds,
    signature_at,
    size_at,
    upper_at,
)

Pacing = tuple[Control, NDArray[Any], Bytes]
"""The controller, its trace, and `RESET_SCRATCH` bytes."""

HIGHEST_THRESHOLD = 128.0
_BINS = 32
_ALL_BITS = 2**63 - 1
RESET_SCRATCH = 8 * (_BINS + 8)


@lean
def end_interval(table: Bytes, head: Head, pacing: Pacing, indexed: bool) -> None:
    """Reset now, as `pace` does when an interval is over."""
    state = pacing[0][0]
    state["interval_end"] = state["rows"]
    if pace(table, head, pacing, 0) and indexed:
        relink(table, head)


@helper
def pace(table: Bytes, head: Head, pacing: Pacing, wanted: int) -> bool:
    """End a frame, and reset if the interval is over or `wanted` bytes must be found.

    Return whether records have moved.
    """
    control, trace, scratch = pacing
    state = control[0]
    now, entries = float(state["rows"]), int(head["entries"])
    free = 0 if wanted else max(int(head["index_at"] - head["used"]) // RECORD, 1)
    over = end_frame(control, trace, entries, entries + free, now)
    state["threshold"] = min(state["threshold"], HIGHEST_THRESHOLD)
    if not over:
        return False
    kept = 7 / 8 - math.log2(state["threshold"]) / math.log2(HIGHEST_THRESHOLD) / 8
    space = int(head["used"] if head["published"] else head["index_at"]) - RECORD
    room = min(int(space * kept), int(head["index_at"]) - RECORD - wanted)
    # A lift is paid for with rows, so that the bar keeps its worst-case guarantee.
    earned = (now - state["interval_end"] + state["interval"]) * RECORD / head["index_at"]
    lift = min(state["threshold"], earned) if head["cells"] else 0.0
    next_interval(control, now, 1.0)
    # Counts that have always fitted stay exact, and a few counters are not worth a timed reset.
    if not wanted and (head["bar"] == 0 or head["used"] - RECORD <= room + space // 32):
        return False
    _keep_best(table, head, scratch, room, lift)
    return True


@helper
def decrement(table: Bytes, head: Head, weight: float, wanted: int) -> float:
    """Take a new item's weight off every counter until it fits. Return what is left of it."""
    while weight > 0 and head["used"] + wanted > head["index_at"]:
        step, record = weight, RECORD
        while record < head["used"]:
            step = min(step, get_real(table, record + COUNT))
            record += size_at(table, record)
        record = kept = RECORD
        while record < head["used"]:
            size, count = size_at(table, record), get_real(table, record + COUNT) - step
            if count > 0:
                set_bounds(table, record, count, get_real(table, record + ERROR) + step)
                move(table, record, kept, size)
                kept += size
            else:
                head["entries"] -= 1
            record += size
        head["used"] = kept
        head["bar"] += step
        weight -= step
    return weight


@inline
def _keep_best(table: Bytes, head: Head, scratch: Bytes, room: int, lift: float) -> None:
    """Keep the records with the highest upper bounds in `room` bytes; of equals, the oldest."""
    level, room = _dividing_level(table, head, scratch, room)
    _raise_bar(table, head, level, lift)
    record = kept = RECORD
    while record < head["used"]:
        size, upper = size_at(table, record), upper_at(table, record)
        if upper == level:
            room -= size
        if upper > level or (upper == level and room >= 0):
            move(table, record, kept, size)
            kept += size
        else:
            cell = cell_of(head, signature_at(table, record), table, record + TEXT)
            let_go(table, head, cell, upper)
            head["entries"] -= 1
        record += size
    head["used"] = kept


@inline
def _dividing_level(table: Bytes, head: Head, scratch: Bytes, room: int) -> tuple[float, int]:
    """Return the highest upper bound that does not wholly fit, and the room left for it.

    It is a radix selection on the bits of the bounds, which sort as the bounds do.
    """
    low, high = 0, _ALL_BITS
    all_short = head["used"] == RECORD * (head["entries"] + 1)
    while True:
        shift = 0
        while high - low >> shift >= _BINS:
            shift += 1
        for index in range(_BINS + 8):
            set_word(scratch, 8 * index, 0)
        least, most, record = high, low, RECORD
        while record < head["used"]:
            size = RECORD if all_short else size_at(table, record)
            bits = bits_of(upper_at(table, record))
            inside = bits - low | high - bits >= 0
            # Records outside the range go to spare bins, several so as not to wait on one.
            place = 8 * choose(inside, bits - low >> shift, _BINS + (record >> 5 & 7))
            set_word(scratch, place, get_word(scratch, place) + size)
            least, most = min(least, choose(inside, bits, high)), max(most, bits * inside)
            record += size
        if least >= most:
            set_word(scratch, 0, most)
            return get_real(scratch, 0), room
        index = _BINS - 1
        while index and get_word(scratch, 8 * index) <= room:
            room -= get_word(scratch, 8 * index)
            index -= 1
        low += index << shift
        low, high = max(low, least), min(low + ((1 << shift) - 1), most)


@inline
def _raise_bar(table: Bytes, head: Head, level: float, lift: float) -> None:
    """Raise the bar to `level` and up to `lift` units more. No cell's bound goes down."""
    unit = _unit_for(head["typical"])
    bar = max(float(head["bar"]), level)
    bar += unit * math.floor(min(lift, bar / unit / 8))
    gained, scale = min((bar - head["bar"]) / unit, FULL_CELL), head["unit"] / unit
    start, whole = int(head["cells_at"]), int(gained) & FULL_CELL
    if scale == 1:
        for cell in range(start, start + int(head["cells"])):
            set_byte(table, cell, min(get_byte(table, cell), whole ^ FULL_CELL) + whole)
    else:
        scale = min(scale, FULL_CELL)
        for cell in range(start, start + int(head["cells"])):
            set_byte(table, cell, int(min(get_byte(table, cell) * scale + gained, FULL_CELL)))
    head["bar"], head["unit"] = bar, unit


@inline
def _unit_for(typical: float) -> float:
    """Return a power of two that resolves the usual row: 1 for plain counts."""
    if 1 <= typical < 8 and typical == math.floor(typical):
        return 1.0
    return math.exp2(math.floor(math.log2(max(typical, 1e-290))) - 2.0)
