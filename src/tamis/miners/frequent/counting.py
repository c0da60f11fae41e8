"""The kernel that counts keys.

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
    get_byte,
    get_half,
    get_real,
    prefetch,
    set_byte,
    set_real,
)
from tamis.miners.frequent.batches import (
    BLOCK,
    BUCKETS,
    Batch,
    all_alike,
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
    uncounted,
)
from tamis.miners.frequent.tallying import (
    cost_of,
    recall,
    remember,
    tally_alike,
    tally_familiar,
    tally_long,
    tally_short,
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
