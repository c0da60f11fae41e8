"""The kernel that counts keys.

Keys go through in blocks. A block is first signed and hashed, in loops that vectorise; then one
loop without unpredictable branches adds each row to its counter or takes it from its cell. The
few rows that need more leave that loop for `_settle`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis._jit import inline, lean
from tamis._raw import (
    Bytes,
    choose,
    first_slot,
    get_byte,
    get_half,
    get_real,
    get_word,
    prefetch,
    set_byte,
    set_half,
    set_real,
    set_word,
)
from tamis.miners.frequent.hashing import READ_AHEAD, SHORT, sign, sign_short, signed_length
from tamis.miners.frequent.reset import RESET_SCRATCH, Pacing, decrement, pace
from tamis.miners.frequent.table import (
    COUNT,
    FIRST,
    FULL_CELL,
    SECOND,
    Head,
    Signature,
    append,
    cell_of,
    fade,
    find,
    home,
    link,
    record_size,
    relink,
    set_bounds,
    short_cell,
    text_difference,
    uncounted,
)

Batch = tuple[Bytes, Bytes, int, NDArray[np.float64], int]
"""Data, offsets, gap, weights (empty if all are 1), and the size of an offset: 4 or 8 bytes.

Key `i` is `data[offsets[i] + gap : offsets[i + 1]]`.
"""

RUN = np.dtype([("start", "i8"), ("stop", "i8"), ("table", "i8"), ("factor", "f8")])
"""Keys that go to one table, whose counts are first multiplied by `factor`."""

_ZERO: Any = np.int64(0)  # for a literal, Numba compiles each callee a second time
_BLOCK = 128
_FIRSTS = RESET_SCRATCH
_SECONDS = _FIRSTS + 8 * _BLOCK
_BUCKETS = _SECONDS + 8 * _BLOCK
_TAGS = _BUCKETS + 4 * _BLOCK
_CELLS = _TAGS + 4 * _BLOCK
SCRATCH = _CELLS + 4 * _BLOCK
_FEW_STRANGERS = 0.05


@lean
def count(
    tables: Bytes, heads: NDArray[Any], pacing: Pacing, batch: Batch, runs: NDArray[Any]
) -> None:
    state, scratch, weighted = pacing[0][0], pacing[2], len(batch[3]) > 0
    any_long, strangers = False, 0.0  # how the last blocks were, which picks the fastest loop
    for index in range(len(runs)):
        run = runs[index]
        table, head = tables[run["table"]], heads[run["table"]]
        if run["factor"] != 1:
            fade(table, head, run["factor"])
            relink(table, head)
        for start in range(run["start"], run["stop"], _BLOCK):
            size = min(run["stop"] - start, _BLOCK)
            any_long = _sign(head, scratch, batch, start, size, any_long)
            guessing = not weighted and strangers < _FEW_STRANGERS
            _place(head, scratch, size, not (guessing or any_long))
            set_real(table, COUNT, 0.0)  # the dummy record counts the rows that have no counter
            row = _ZERO
            while row < size:
                due = max(math.ceil(min(state["frame_end"] - state["rows"], _BLOCK)), 1)
                stop = min(row + due, size)
                if any_long:
                    reached = _tally_long(table, head, scratch, batch, start, row, stop)
                elif guessing:
                    reached = _tally_familiar(table, head, scratch, row, stop)
                else:
                    reached = _tally_short(table, head, scratch, batch[3], start, row, stop)
                wanted = _ZERO
                if reached < stop:
                    signature = _signature(scratch, reached)
                    wanted = _settle(table, head, state, signature, batch, start + reached)
                    reached += not wanted
                state["rows"] += reached - row
                row = reached
                pausing = wanted > 0 or state["rows"] >= state["frame_end"]
                if pausing and pace(table, head, pacing, wanted):
                    relink(table, head)
            strangers += (get_real(table, COUNT) - strangers * size) / (8 * _BLOCK)


@inline
def offset(batch: Batch, index: int) -> int:
    return get_word(batch[1], 8 * index) if batch[4] == 8 else get_half(batch[1], 4 * index)


@inline
def _sign(head: Head, scratch: Bytes, batch: Batch, start: int, size: int, wary: bool) -> bool:
    """Sign a block, and return whether any key is long. Unless `wary`, first hope that none is."""
    data, offsets, gap, _, step = batch
    first, last = offset(batch, start), offset(batch, start + size)
    for ahead in range(0, step * _BLOCK, 64):
        prefetch(offsets, step * start + READ_AHEAD + ahead)
    if not wary and last + 16 <= len(data):
        for ahead in range(first + READ_AHEAD, min(last, first + 16 * _BLOCK) + READ_AHEAD, 64):
            prefetch(data, ahead)
        lengths, end = 0, first
        for row in range(size):
            at, end = end + gap, offset(batch, start + row + 1)
            lengths |= end - at
            _note(scratch, row, sign_short(data, at, end - at & SHORT))
        if lengths <= SHORT:
            return False
    lengths, end = 0, first
    for row in range(size):
        at, end = end + gap, offset(batch, start + row + 1)
        lengths |= end - at
        _note(scratch, row, sign(data, at, end - at, int(head["secret"])))
    return lengths > SHORT


@inline
def _place(head: Head, scratch: Bytes, size: int, with_cells: bool) -> None:
    for row in range(size):
        bucket, tag = home(head, _signature(scratch, row))
        set_half(scratch, _BUCKETS + 4 * row, bucket)
        set_half(scratch, _TAGS + 4 * row, tag)
    for row in range(size if with_cells else 0):
        set_half(scratch, _CELLS + 4 * row, short_cell(head, _signature(scratch, row)))


@inline
def _note(scratch: Bytes, row: int, signature: Signature) -> None:
    set_word(scratch, _FIRSTS + 8 * row, signature[0])
    set_word(scratch, _SECONDS + 8 * row, signature[1])


@inline
def _signature(scratch: Bytes, row: int) -> Signature:
    return get_word(scratch, _FIRSTS + 8 * row), get_word(scratch, _SECONDS + 8 * row)


@inline
def _probe(table: Bytes, mask: int, scratch: Bytes, row: int) -> tuple[int, int]:
    """Return the likely record (0: surely none), and how its signature differs from the row's."""
    bucket, tag = get_half(scratch, _BUCKETS + 4 * row), get_half(scratch, _TAGS + 4 * row)
    record = get_half(table, bucket + 4 * first_slot(table, bucket, ~mask, tag)) & mask
    first, second = _signature(scratch, row)
    return record, get_word(table, record + FIRST) ^ first | get_word(
        table, record + SECOND
    ) ^ second


@inline
def _tally_familiar(table: Bytes, head: Head, scratch: Bytes, row: int, stop: int) -> int:
    """As `_tally_short`, but branching on the guess that each key has a counter."""
    mask, cost = int(head["mask"]), _cost(1.0, head["unit"])
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if not differing:
            set_real(table, record + COUNT, get_real(table, record + COUNT) + 1)
        elif not _tally(
            table, record, differing, short_cell(head, _signature(scratch, row)), 1.0, cost
        ):
            break
        row += 1
    return row


@inline
def _tally_short(
    table: Bytes, head: Head, scratch: Bytes, weights: Bytes, start: int, row: int, stop: int
) -> int:
    """Count short keys while each has a counter or room in its cell. Return the first not."""
    mask, unit = int(head["mask"]), float(head["unit"])
    weight, cost = 1.0, _cost(1.0, unit)
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if len(weights):
            weight = get_real(weights, 8 * (start + row))
            cost = _cost(weight, unit)
        if not _tally(table, record, differing, get_half(scratch, _CELLS + 4 * row), weight, cost):
            break
        row += 1
    return row


@inline
def _tally_long(
    table: Bytes, head: Head, scratch: Bytes, batch: Batch, start: int, row: int, stop: int
) -> int:
    """As `_tally_familiar`, for keys of any length and weight."""
    data, _, gap, weights, _ = batch
    mask = int(head["mask"])
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        signature, at = _signature(scratch, row), offset(batch, start + row) + gap
        weight = get_real(weights, 8 * (start + row)) if len(weights) else 1.0
        if signature[1] < 0 and not differing:
            differing = text_difference(table, record, data, at, signed_length(signature[1]))
        if not differing:
            set_real(table, record + COUNT, get_real(table, record + COUNT) + weight)
        else:
            cell, cost = cell_of(head, signature, data, at), _cost(weight, head["unit"])
            if not _tally(table, record, differing, cell, weight, cost):
                break
        row += 1
    return row


@inline
def _tally(table: Bytes, record: int, differing: int, cell: int, weight: float, cost: int) -> bool:
    # A row with no counter adds to the dummy record, and one with a counter costs its cell 0.
    room = get_byte(table, cell) - choose(record == 0, cost, 0)
    if choose(record == 0, room >> 63, differing):
        return False
    set_real(table, record + COUNT, get_real(table, record + COUNT) + weight)
    set_byte(table, cell, room)
    return True


@inline
def _cost(weight: float, unit: float) -> int:
    return math.ceil(min(weight / unit, FULL_CELL + 1.0))


@inline
def _settle(
    table: Bytes, head: Head, state: Any, signature: Signature, batch: Batch, row: int
) -> int:
    """Count any one row and return 0, or return the bytes that must first be freed for it."""
    data, _, gap, weights, _ = batch
    at = offset(batch, row) + gap
    weight = get_real(weights, 8 * row) if len(weights) else 1.0
    record = find(table, head, signature, data, at)
    cell = cell_of(head, signature, data, at)
    room = get_byte(table, cell) - _cost(weight, head["unit"])
    if record:
        set_real(table, record + COUNT, get_real(table, record + COUNT) + weight)
        return 0
    if room >= 0:
        set_byte(table, cell, room)
        return 0
    size = record_size(signed_length(signature[1]))
    if head["used"] + size > head["index_at"]:
        if not head["published"]:
            return size
        weight = decrement(table, head, weight, size)
        relink(table, head)
    if weight:
        link(table, head, admit(table, head, state, signature, data, at, weight))
    return 0


@inline
def admit(
    table: Bytes, head: Head, state: Any, signature: Signature, data: Bytes, at: int, weight: float
) -> int:
    """Give a counter to a new item, for which there is room. Return its record."""
    record = append(table, head, signature, data, at)
    set_bounds(table, record, weight, uncounted(table, head, cell_of(head, signature, data, at)))
    # Where weights vary, the last few stand for them all.
    head["typical"] = weight if weight == 1 else max(weight, head["typical"] / 2)
    state["births"] += 1
    return record
