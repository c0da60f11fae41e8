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
from tamis.miners.frequent.hashing import SHORT, sign, sign_short, signed_length
from tamis.miners.frequent.raw import (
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
from tamis.miners.frequent.reset import NOTHING, RESET_SCRATCH, Pacing, decrement, pace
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
    same_text,
    set_bounds,
    uncounted,
)

Batch = tuple[Bytes, NDArray[np.int64], int, NDArray[np.float64]]
"""Key `i` is `data[offsets[i] + gap : offsets[i + 1]]`; the weights are empty if all are 1."""

RUN = np.dtype([("start", "i8"), ("stop", "i8"), ("table", "i8"), ("factor", "f8")])
"""Keys that go to one table, whose counts are first multiplied by `factor`."""

_BLOCK = 64
_FIRSTS = RESET_SCRATCH
_SECONDS = _FIRSTS + 8 * _BLOCK
_BUCKETS = _SECONDS + 8 * _BLOCK
_TAGS = _BUCKETS + 4 * _BLOCK
_CELLS = _TAGS + 4 * _BLOCK
SCRATCH = _CELLS + 4 * _BLOCK
_READ_AHEAD = 2048


@lean
def count(
    tables: Bytes, heads: NDArray[Any], pacing: Pacing, batch: Batch, runs: NDArray[Any]
) -> None:
    state, scratch, weighted = pacing[0][0], pacing[2], len(batch[3]) > 0
    for index in range(len(runs)):
        run = runs[index]
        table, head = tables[run["table"]], heads[run["table"]]
        if run["factor"] != 1:
            fade(table, head, run["factor"])
            relink(table, head)
        start = int(run["start"])
        while start < run["stop"]:
            size = min(int(run["stop"]) - start, _BLOCK)
            general = _prepare(head, scratch, batch, start, size) or weighted
            row = 0
            while row < size:
                due = max(math.ceil(min(state["frame_end"] - state["rows"], _BLOCK)), 1)
                stop = min(row + due, size)
                if general:
                    reached = _tally_any(table, head, scratch, batch, start, row, stop)
                elif head["bar"]:
                    reached = _tally_short(table, head, scratch, row, stop)
                else:
                    reached = _tally_known(table, head, scratch, row, stop)
                state["rows"] += min(reached + 1, stop) - row
                if reached < stop:
                    signature = _signature(scratch, reached)
                    _settle(table, head, pacing, signature, batch, start + reached)
                row = min(reached + 1, stop)
                if state["rows"] >= state["frame_end"] and pace(table, head, pacing, NOTHING):
                    relink(table, head)
            start += size


@inline
def _prepare(head: Head, scratch: Bytes, batch: Batch, start: int, size: int) -> bool:
    """Sign and hash a block. Return whether any of its keys is long."""
    data, offsets, gap, _ = batch
    begin, end = get_word(offsets, 8 * start), get_word(offsets, 8 * (start + size))
    lengths = 0
    for row in range(start, start + size):
        lengths |= get_word(offsets, 8 * row + 8) - get_word(offsets, 8 * row) - gap
    if lengths <= SHORT and end + 16 <= len(data):
        for ahead in range(begin + _READ_AHEAD, end + _READ_AHEAD, 64):
            prefetch(data, ahead)
        for ahead in range(0, 8 * _BLOCK, 64):
            prefetch(offsets, 8 * start + _READ_AHEAD + ahead)
        for row in range(size):
            at = begin + gap
            begin = get_word(offsets, 8 * (start + row + 1))
            _note(scratch, row, sign_short(data, at, begin - at))
    else:
        for row in range(size):
            at = begin + gap
            begin = get_word(offsets, 8 * (start + row + 1))
            prefetch(data, at + _READ_AHEAD)
            _note(scratch, row, sign(data, at, begin - at, int(head["secret"])))
    _place(head, scratch, size)
    return lengths > SHORT


@inline
def _place(head: Head, scratch: Bytes, size: int) -> None:
    for row in range(size):
        signature = _signature(scratch, row)
        bucket, tag = home(head, signature)
        cell = cell_of(head, signature)
        set_half(scratch, _BUCKETS + 4 * row, bucket)
        set_half(scratch, _TAGS + 4 * row, tag)
        set_half(scratch, _CELLS + 4 * row, cell)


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
def _tally_known(table: Bytes, head: Head, scratch: Bytes, row: int, stop: int) -> int:
    """Count short keys while each has a counter. Return the first row not counted."""
    mask = int(head["mask"])
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if differing:
            break
        set_real(table, record + COUNT, get_real(table, record + COUNT) + 1)
        row += 1
    return row


@inline
def _tally_short(table: Bytes, head: Head, scratch: Bytes, row: int, stop: int) -> int:
    """Count short keys while each has a counter or room in its cell."""
    mask, cost = int(head["mask"]), _cost(1.0, head["unit"])
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if not _tally(table, record, differing, get_half(scratch, _CELLS + 4 * row), 1.0, cost):
            break
        row += 1
    return row


@inline
def _tally_any(
    table: Bytes, head: Head, scratch: Bytes, batch: Batch, start: int, row: int, stop: int
) -> int:
    """The same, for keys of any length and weight."""
    data, offsets, gap, weights = batch
    mask, unit = int(head["mask"]), float(head["unit"])
    weight, cost = 1.0, _cost(1.0, unit)
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        second = _signature(scratch, row)[1]
        if second < 0 and not differing:
            at = get_word(offsets, 8 * (start + row)) + gap
            if not same_text(table, record, data, at, signed_length(second)):
                break
        if len(weights):
            weight = get_real(weights, 8 * (start + row))
            cost = _cost(weight, unit)
        if not _tally(table, record, differing, get_half(scratch, _CELLS + 4 * row), weight, cost):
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
    table: Bytes, head: Head, pacing: Pacing, signature: Signature, batch: Batch, row: int
) -> None:
    """Count any one row."""
    data, offsets, gap, weights = batch
    at = get_word(offsets, 8 * row) + gap
    weight = get_real(weights, 8 * row) if len(weights) else 1.0
    record = find(table, head, signature, data, at)
    if record:
        set_real(table, record + COUNT, get_real(table, record + COUNT) + weight)
        return
    cell = cell_of(head, signature)
    room = get_byte(table, cell) - _cost(weight, head["unit"])
    if room >= 0:
        set_byte(table, cell, room)
        return
    weight, error, moved = make_room(table, head, pacing, signature, weight)
    if moved:
        relink(table, head)
    if weight:
        record = append(table, head, signature, data, at)
        set_bounds(table, record, weight, error)
        link(table, head, record)


@inline
def make_room(
    table: Bytes, head: Head, pacing: Pacing, signature: Signature, weight: float
) -> tuple[float, float, bool]:
    """Admit a new item. Return its count (0 if it is ignored), its error, and if records moved."""
    error = uncounted(table, head, cell_of(head, signature))
    # Where weights vary, the last few stand for them all.
    head["typical"] = weight if weight == 1 else max(weight, head["typical"] / 2)
    size = record_size(signed_length(signature[1]))
    full = head["used"] + size > head["index_at"]
    if full and head["published"]:
        weight = decrement(table, head, weight, size)
        error = float(head["bar"])
    elif full:
        pace(table, head, pacing, size)
    pacing[0][0]["births"] += weight > 0
    return weight, error, bool(full)
