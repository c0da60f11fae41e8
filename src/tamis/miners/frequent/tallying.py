"""The loops that add rows to their counters. Each stops at the first row that needs more."""

import math

from tamis.jit import inline
from tamis.jit.bytewise import (
    Bytes,
    choose,
    first_slot,
    get_byte,
    get_half,
    get_real,
    get_word,
    set_byte,
    set_real,
    set_word,
)
from tamis.miners.frequent.batches import (
    BUCKETS,
    CELLS,
    TAGS,
    Batch,
    code_of,
    key_span,
    signature_of,
    weight_of,
)
from tamis.miners.frequent.hashing import signed_length
from tamis.miners.frequent.table import (
    COUNT,
    FIRST,
    FULL_CELL,
    SECOND,
    Head,
    cell_of,
    find,
    short_cell,
    text_difference,
)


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
