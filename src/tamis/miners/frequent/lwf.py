"""LWF, the kernel that counts keys.

Keys go through in blocks. A block is first signed and hashed, in loops that vectorise; then one
loop without unpredictable branches adds each row to its counter or takes it from its cell. The
few rows that need more leave that loop for `_settle`. Rows of a dictionary skip all that while
the records of their codes are remembered.
"""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline, lean
from tamis.jit.bytewise import (
    Bytes,
    choose,
    first_slot,
    get_byte,
    get_half,
    get_real,
    get_word,
    prefetch,
    set_byte,
    set_real,
    set_word,
)
from tamis.miners.frequent.batches import (
    BLOCK,
    BUCKETS,
    CELLS,
    TAGS,
    Batch,
    all_alike,
    code_of,
    key_span,
    place_block,
    sign_block,
    signature_of,
    weight_of,
)
from tamis.miners.frequent.hashing import signed_length
from tamis.miners.frequent.reset import Pacing, decrement, pace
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
    link,
    record_size,
    relink,
    set_bounds,
    short_cell,
    text_difference,
    uncounted,
)

RUN = np.dtype([("start", "i8"), ("stop", "i8"), ("table", "i8"), ("factor", "f8")])
"""Keys that go to one table, whose counts are first multiplied by `factor`."""
_RUN = struct.Struct("qqqd")

_ZERO: Any = np.int64(0)  # for a literal, Numba compiles each callee a second time
_FEW_STRANGERS = 0.05
_CACHED_INDEX = 2**12  # buckets
_ERA = 2**32
"""Added to what codes remember whenever records move, which makes all of it stale at once."""


def one_run(rows: int) -> NDArray[Any]:
    """Return the runs that send the first rows to the first table."""
    return np.frombuffer(bytearray(_RUN.pack(0, rows, 0, 1.0)), RUN)


@lean
def count(
    tables: Bytes, heads: NDArray[Any], pacing: Pacing, batch: Batch, runs: NDArray[Any]
) -> None:
    state, scratch, weighted = pacing[0][0], pacing[2], len(batch[3]) > 0
    any_long, strangers = False, 0.0  # how the last blocks were, which picks the fastest loop
    era = _ZERO
    for index in range(len(runs)):
        run = runs[index]
        table, head, start = tables[run["table"]], heads[run["table"]], run["start"]
        if run["factor"] != 1:
            fade(table, head, run["factor"])
            relink(table, head)
        era += _ERA * (run["factor"] != 1 or run["table"] != runs[max(index - 1, 0)]["table"])
        while start < run["stop"]:
            familiar = strangers < _FEW_STRANGERS
            # The published rule moves records too often for them to be remembered.
            recalling = familiar and len(batch[6]) > 0 and not head["published"]
            if recalling:  # all but the last row due, which may end a frame
                stop = start + _due(state, run["stop"] - start) - 1
                reached = recall(table, batch, era, start, stop)
                state["rows"] += reached - start
                start = reached
            size = min(run["stop"] - start, BLOCK)
            any_long = sign_block(head, scratch, batch, start, size, any_long)
            guessing = familiar and not weighted
            place_block(head, scratch, size, not (guessing or any_long))
            alike = guessing and all_alike(scratch, size)
            for row in range(size if head["buckets"] > _CACHED_INDEX else 0):
                prefetch(table, get_half(scratch, BUCKETS + 4 * row))
            set_real(table, COUNT, 0.0)  # the dummy record counts the rows that have no counter
            row = _ZERO
            while row < size:
                stop = row + _due(state, size - row)
                if any_long:
                    reached = tally_long(table, head, scratch, batch, start, row, stop)
                elif alike:
                    reached = tally_alike(table, head, scratch, row, stop)
                elif guessing:
                    reached = tally_familiar(table, head, scratch, row, stop)
                else:
                    reached = tally_short(table, head, scratch, batch[3], start, row, stop)
                wanted = _ZERO
                if reached < stop:
                    signature = signature_of(scratch, reached)
                    wanted = _settle(table, head, state, signature, batch, start + reached)
                    reached += not wanted
                state["rows"] += reached - row
                row = reached
                pausing = wanted > 0 or state["rows"] >= state["frame_end"]
                if pausing and pace(table, head, pacing, wanted):
                    relink(table, head)
                    era += _ERA
            if recalling:
                remember(table, head, scratch, batch, era, start, size)
            strangers += (get_real(table, COUNT) - strangers * size) / (8 * BLOCK)
            start += size


@inline
def _due(state: Any, rows: int) -> int:
    """Return how many of these rows belong to the present frame."""
    return max(math.ceil(min(state["frame_end"] - state["rows"], rows)), 1)


@inline
def _settle(
    table: Bytes, head: Head, state: Any, signature: Signature, batch: Batch, row: int
) -> int:
    """Count any one row and return 0, or return the bytes that must first be freed for it."""
    data, at, weight = batch[0], key_span(batch, row)[0], weight_of(batch, row)
    record = find(table, head, signature, data, at)
    cell = cell_of(head, signature, data, at)
    room = get_byte(table, cell) - cost_of(weight, head["unit"])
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


# Each loop below adds rows to their counters, and stops at the first row that needs more.


@inline
def recall(table: Bytes, batch: Batch, era: int, row: int, stop: int) -> int:
    """Count rows while their codes remember a record. Return the first that does not."""
    while row < stop:
        record = get_word(batch[6], 8 * code_of(batch, row)) - era
        if record <= 0:
            break
        set_real(table, record + COUNT, get_real(table, record + COUNT) + weight_of(batch, row))
        row += 1
    return row


@inline
def remember(
    table: Bytes, head: Head, scratch: Bytes, batch: Batch, era: int, start: int, size: int
) -> None:
    for row in range(size):
        place = 8 * code_of(batch, start + row)
        if get_word(batch[6], place) <= era:
            at = key_span(batch, start + row)[0]
            record = find(table, head, signature_of(scratch, row), batch[0], at)
            set_word(batch[6], place, era + record)


@inline
def _probe(table: Bytes, mask: int, scratch: Bytes, row: int) -> tuple[int, int]:
    """Return the likely record (0: surely none), and how its signature differs from the row's."""
    bucket, tag = get_half(scratch, BUCKETS + 4 * row), get_half(scratch, TAGS + 4 * row)
    record = get_half(table, bucket + 4 * first_slot(table, bucket, ~mask, tag)) & mask
    first, second = signature_of(scratch, row)
    return record, get_word(table, record + FIRST) ^ first | get_word(
        table, record + SECOND
    ) ^ second


@inline
def tally_alike(table: Bytes, head: Head, scratch: Bytes, row: int, stop: int) -> int:
    """Count rows that have one short key, if it has a counter, with no store to wait on."""
    record, differing = _probe(table, int(head["mask"]), scratch, row)
    if differing:
        return row
    seen = get_real(table, record + COUNT)
    for _ in range(row, stop):  # one by one, since a count with a fraction is rounded each time
        seen += 1
    set_real(table, record + COUNT, seen)
    return stop


@inline
def tally_familiar(table: Bytes, head: Head, scratch: Bytes, row: int, stop: int) -> int:
    """As `tally_short`, but branching on the guess that each key has a counter."""
    mask, cost, filtering = int(head["mask"]), cost_of(1.0, head["unit"]), head["bar"] > 0
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if not differing:
            set_real(table, record + COUNT, get_real(table, record + COUNT) + 1)
        else:
            cell = short_cell(head, signature_of(scratch, row))
            if not (filtering and _tally(table, record, differing, cell, 1.0, cost)):
                break
        row += 1
    return row


@inline
def tally_short(
    table: Bytes, head: Head, scratch: Bytes, weights: Bytes, start: int, row: int, stop: int
) -> int:
    """Count short keys while each has a counter or room in its cell. Return the first not."""
    mask, unit = int(head["mask"]), float(head["unit"])
    weight, cost = 1.0, cost_of(1.0, unit)
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        if len(weights):
            weight = get_real(weights, 8 * (start + row))
            cost = cost_of(weight, unit)
        if not _tally(table, record, differing, get_half(scratch, CELLS + 4 * row), weight, cost):
            break
        row += 1
    return row


@inline
def tally_long(
    table: Bytes, head: Head, scratch: Bytes, batch: Batch, start: int, row: int, stop: int
) -> int:
    """As `tally_familiar`, for keys of any length and weight."""
    data, mask = batch[0], int(head["mask"])
    while row < stop:
        record, differing = _probe(table, mask, scratch, row)
        signature, at = signature_of(scratch, row), key_span(batch, start + row)[0]
        weight = weight_of(batch, start + row)
        if signature[1] < 0 and not differing:
            differing = text_difference(table, record, data, at, signed_length(signature[1]))
        if not differing:
            set_real(table, record + COUNT, get_real(table, record + COUNT) + weight)
        else:
            cell, cost = cell_of(head, signature, data, at), cost_of(weight, head["unit"])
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
def cost_of(weight: float, unit: float) -> int:
    return math.ceil(min(weight / unit, FULL_CELL + 1.0))
