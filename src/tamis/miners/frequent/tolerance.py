"""The kernel for a tolerance: a row joins the nearest counter within reach, at their mean.

The key of a record is its mean. The index lists the records in the order of their first
coordinate, so that a search reads only those that are near along it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline, kernel
from tamis.jit.bytewise import Bytes, get_half, get_real, set_half, set_real
from tamis.miners.frequent.batches import Batch, key_span, weight_of
from tamis.miners.frequent.hashing import sign
from tamis.miners.frequent.lwf import admit
from tamis.miners.frequent.reset import Pacing, decrement, pace
from tamis.miners.frequent.table import (
    COUNT,
    RECORD,
    Head,
    fade,
    key_at,
    record_size,
)

MOST_MEANS = 2**16
"""A new mean shifts half of the index, which bounds how many are worth holding."""


@kernel
def count_near(
    tables: Bytes,
    heads: NDArray[Any],
    pacing: Pacing,
    batch: Batch,
    runs: NDArray[Any],
    tolerance: float,
    width: int,
) -> NDArray[np.int64]:
    """Count vectors of `width` bytes. Return the record that each joined, as it then stood."""
    data, state = batch[0], pacing[0][0]
    joined = np.zeros(runs[-1]["stop"] if len(runs) else 0, np.int64)
    size = record_size(width)
    for index in range(len(runs)):
        run = runs[index]
        table, head = tables[run["table"]], heads[run["table"]]
        if run["factor"] != 1:
            fade(table, head, run["factor"])
            order(table, head, width)
        for row in range(run["start"], run["stop"]):
            at, weight = key_span(batch, row)[0], weight_of(batch, row)
            state["rows"] += 1
            rank = _nearest(table, head, data, at, width, tolerance)
            full = rank < 0 and weight > 0 and head["used"] + size > head["index_at"]
            moved = full
            if full and head["published"]:
                weight, full = decrement(table, head, weight, size), False
            if rank >= 0 and weight:
                joined[row] = _join(table, head, rank, data, at, width, weight)
            if full or state["rows"] >= state["frame_end"]:
                moved |= pace(table, head, pacing, size * full)
            if moved:
                order(table, head, width)
            if rank < 0 and weight:
                signature = sign(data, at, width, int(head["secret"]))
                joined[row] = admit(table, head, state, signature, data, at, weight)
                _insert(table, head, joined[row], width)
    return joined


@kernel
def order(table: Bytes, head: Head, width: int) -> None:
    """Build the index afresh."""
    size = record_size(width)
    leading = np.empty(head["entries"], np.float64)
    for entry in range(len(leading)):
        leading[entry] = get_real(table, key_at(RECORD + entry * size, width))
    ranked = np.argsort(leading, kind="mergesort")
    for rank in range(len(ranked)):
        _rank(table, head, rank, RECORD + ranked[rank] * size)


@inline
def _record(table: Bytes, head: Head, rank: int) -> int:
    return get_half(table, int(head["index_at"]) + 4 * rank)


@inline
def _rank(table: Bytes, head: Head, rank: int, record: int) -> None:
    set_half(table, int(head["index_at"]) + 4 * rank, record)


@inline
def _leading(table: Bytes, head: Head, rank: int, width: int) -> float:
    return get_real(table, key_at(_record(table, head, rank), width))


@inline
def _first_from(table: Bytes, head: Head, ranks: int, width: int, value: float) -> int:
    """Return the first of `ranks` whose leading coordinate is at least `value`."""
    low = 0
    while ranks > 1:
        half = ranks // 2
        low += half * (_leading(table, head, low + half - 1, width) < value)
        ranks -= half
    return low + (ranks == 1 and _leading(table, head, low, width) < value)


@inline
def _nearest(table: Bytes, head: Head, data: Bytes, at: int, width: int, tolerance: float) -> int:
    """Return the rank of the nearest mean within `tolerance`, the oldest of equals, or -1."""
    value, entries = get_real(data, at), int(head["entries"])
    best, best_record, least = -1, int(head["used"]), 1.0
    for rank in range(_first_from(table, head, entries, width, value - tolerance), entries):
        record = _record(table, head, rank)
        key = key_at(record, width)
        if get_real(table, key) > value + tolerance:
            break
        distance = 0.0  # squared, in tolerances
        for step in range(0, width, 8):
            gap = (get_real(table, key + step) - get_real(data, at + step)) / tolerance
            distance += gap * gap
            if step & 24 == 24 and distance > least:  # a test at each step is mispredicted
                break
        if distance <= least and (distance < least or record < best_record):
            best, best_record, least = rank, record, distance
    return best


@inline
def _join(
    table: Bytes, head: Head, rank: int, data: Bytes, at: int, width: int, weight: float
) -> int:
    record = _record(table, head, rank)
    key, total = key_at(record, width), get_real(table, record + COUNT) + weight
    set_real(table, record + COUNT, total)
    pull = 0.5 if head["published"] else weight / total
    for step in range(0, width, 8):
        mean = get_real(table, key + step)
        set_real(table, key + step, mean + pull * (get_real(data, at + step) - mean))
    value = get_real(table, key)
    while rank > 0 and _leading(table, head, rank - 1, width) > value:
        _rank(table, head, rank, _record(table, head, rank - 1))
        rank -= 1
    while rank + 1 < head["entries"] and _leading(table, head, rank + 1, width) < value:
        _rank(table, head, rank, _record(table, head, rank + 1))
        rank += 1
    _rank(table, head, rank, record)
    return record


@inline
def _insert(table: Bytes, head: Head, record: int, width: int) -> None:
    others, start = int(head["entries"]) - 1, int(head["index_at"])
    rank = _first_from(table, head, others, width, get_real(table, key_at(record, width)))
    for later in range(others, rank, -1):
        set_half(table, start + 4 * later, get_half(table, start + 4 * later - 4))
    _rank(table, head, rank, record)
