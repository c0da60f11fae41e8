"""One table of counters: a run of bytes that holds records, their index, and a filter.

A record is a `count` (the weight seen since the item got its counter), an `error` (the most it
can have had before), its signature, and its bytes if it is long. So the true count lies between
`count` and `count + error`.

The index is buckets of 16 slots. A slot is 0, or a record's position with hash bits around it.

The filter speaks for the items with no counter. Each hashes to a one-byte cell, and none has a
true count above `bar - cell * unit`. Such an item's row wears its cell down; only when the cell
is spent does the item get a counter. Rare items therefore seldom displace anything.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import helper, inline, lean
from tamis.jit.bytewise import (
    BUCKET_BYTES,
    Bytes,
    first_slot,
    get_byte,
    get_half,
    get_real,
    get_word,
    set_byte,
    set_half,
    set_real,
    set_word,
)
from tamis.miners.frequent.hashing import (
    SHORT,
    cell_hash,
    index_hash,
    long_cell_hash,
    sign,
    signed_length,
    spread,
)

COUNT, ERROR, FIRST, SECOND, TEXT = 0, 8, 16, 24, 32
RECORD = TEXT
"""The size of a short record. The table starts with a dummy one, which empty slots lead to."""
FULL_CELL = 255

HEAD = np.dtype(
    [
        ("bar", "f8"),
        ("unit", "f8"),
        ("typical", "f8"),  # the weight of the rows that lately won a counter
        ("secret", "i8"),
        ("used", "i4"),  # where the records end
        ("entries", "i4"),
        ("index_at", "i4"),  # where they must end
        ("buckets", "i4"),
        ("cells_at", "i4"),
        ("cells", "i4"),
        ("mask", "i4"),  # the bits of a slot that hold the position
        ("published", "i4"),
    ]
)
Head = Any
Signature = tuple[int, int]


@inline
def record_size(length: int) -> int:
    return RECORD if length <= SHORT else RECORD + (length + 7 & -8)


@inline
def size_at(table: Bytes, record: int) -> int:
    return record_size(signed_length(get_word(table, record + SECOND)))


@inline
def key_at(record: int, length: int) -> int:
    return record + (FIRST if length <= SHORT else TEXT)


@inline
def upper_at(table: Bytes, record: int) -> float:
    return get_real(table, record + COUNT) + get_real(table, record + ERROR)


@inline
def signature_at(table: Bytes, record: int) -> Signature:
    return get_word(table, record + FIRST), get_word(table, record + SECOND)


@inline
def short_cell(head: Head, signature: Signature) -> int:
    return int(head["cells_at"]) + spread(cell_hash(*signature), int(head["cells"]))


@inline
def cell_of(head: Head, signature: Signature, data: Bytes, at: int) -> int:
    """Return the position of the cell for the key at `data[at]`."""
    if not head["bar"]:  # all cells are spent, so one stands for them and spares the cache
        return int(head["cells_at"])
    if signature[1] >= 0:
        return short_cell(head, signature)
    hashed = long_cell_hash(data, at, signed_length(signature[1]))
    return int(head["cells_at"]) + spread(hashed, int(head["cells"]))


@inline
def uncounted(table: Bytes, head: Head, cell: int) -> float:
    """Return the most that an item of this cell can have had, if it has no counter."""
    return max(float(head["bar"] - get_byte(table, cell) * head["unit"]), 0.0)


@inline
def home(head: Head, signature: Signature) -> tuple[int, int]:
    """Return the position of a key's bucket, and the tag that its slot bears."""
    hashed = index_hash(signature[0], signature[1], int(head["secret"]))
    bucket = int(head["index_at"]) + BUCKET_BYTES * spread(hashed, int(head["buckets"]))
    return bucket, (hashed & ~int(head["mask"]) | 1) & 2**32 - 1


@inline
def text_difference(table: Bytes, record: int, data: Bytes, at: int, length: int) -> int:
    """Return 0 if a long key is that of a record of the same length."""
    held, last = record + TEXT, length - 16
    differing = _difference(table, held, data, at) | _difference(
        table, held + last, data, at + last
    )
    step = 16
    while step < last:
        differing |= _difference(table, held + step, data, at + step)
        step = min(step + 16, last)  # which also keeps the loop from being vectorised
    return differing


@inline
def _difference(table: Bytes, held: int, data: Bytes, at: int) -> int:
    first = get_word(table, held) ^ get_word(data, at)
    return first | get_word(table, held + 8) ^ get_word(data, at + 8)


@inline
def find(table: Bytes, head: Head, signature: Signature, data: Bytes, at: int) -> int:
    """Return the record of the key at `data[at]`, or 0."""
    place, tag = home(head, signature)
    mask = int(head["mask"])
    place += 4 * first_slot(table, place, ~mask, tag)
    while get_half(table, place):
        slot = get_half(table, place)
        record = slot & mask
        if slot & ~mask == tag and signature_at(table, record) == signature:
            length = signed_length(signature[1])
            if length <= SHORT or not text_difference(table, record, data, at, length):
                return record
        place = _wrapped(head, place + 4)
    return 0


@inline
def append(table: Bytes, head: Head, signature: Signature, data: Bytes, at: int) -> int:
    """Write the key of a new record, for which there is room, and return its position."""
    record, length = int(head["used"]), signed_length(signature[1])
    set_word(table, record + FIRST, signature[0])
    set_word(table, record + SECOND, signature[1])
    if length > SHORT:
        for step in range(length):
            set_byte(table, record + TEXT + step, get_byte(data, at + step))
    head["used"] += record_size(length)
    head["entries"] += 1
    return record


@inline
def set_bounds(table: Bytes, record: int, count: float, error: float) -> None:
    set_real(table, record + COUNT, count)
    set_real(table, record + ERROR, error)


@inline
def link(table: Bytes, head: Head, record: int) -> None:
    bucket, tag = home(head, signature_at(table, record))
    while get_half(table, bucket + BUCKET_BYTES - 4):
        bucket = _wrapped(head, bucket + BUCKET_BYTES)
    set_half(table, bucket + 4 * first_slot(table, bucket, -1, 0), tag | record)


@helper
def relink(table: Bytes, head: Head) -> None:
    """Build the index afresh."""
    start = int(head["index_at"])
    for word in range(int(head["buckets"]) * BUCKET_BYTES // 8):
        set_word(table, start + 8 * word, 0)
    record = RECORD
    while record < head["used"]:
        link(table, head, record)
        record += size_at(table, record)


@inline
def let_go(table: Bytes, head: Head, cell: int, upper: float) -> None:
    """Leave an item to the filter. The bar is at least `upper`."""
    room = min(float((head["bar"] - upper) / head["unit"]), float(get_byte(table, cell)))
    set_byte(table, cell, int(max(room, 0.0)))


@helper
def fade(table: Bytes, head: Head, factor: float) -> None:
    """Multiply every count by `factor`. Those that vanish go, so the index is left stale."""
    if factor == 0:
        start = int(head["cells_at"])
        for cell in range(int(head["cells"]) if head["bar"] else 0):
            set_byte(table, start + cell, 0)
        head["used"], head["entries"], head["bar"] = RECORD, 0, 0.0
        return
    record = kept = RECORD
    while record < head["used"]:
        count, error = get_real(table, record + COUNT), get_real(table, record + ERROR)
        size = size_at(table, record)
        if (count + error) * factor > 0:
            set_bounds(table, record, count * factor, error * factor)
            move(table, record, kept, size)
            kept += size
        else:
            head["entries"] -= 1
        record += size
    head["used"] = kept
    head["bar"] *= factor
    head["unit"] = max(head["unit"] * factor, 1e-300)
    head["typical"] *= factor


@inline
def move(table: Bytes, source: int, target: int, size: int) -> None:
    for step in range(0, RECORD, 8):  # apart, so that it unrolls
        set_word(table, target + step, get_word(table, source + step))
    for step in range(RECORD, size, 8):
        set_word(table, target + step, get_word(table, source + step))


@inline
def _wrapped(head: Head, place: int) -> int:
    start = int(head["index_at"])
    return start if place == start + BUCKET_BYTES * int(head["buckets"]) else place


Reals = NDArray[np.float64]
Packed = tuple[Bytes, NDArray[np.int64]]
"""Key `i` is `data[offsets[i] : offsets[i + 1]]`."""


@lean
def export(table: Bytes, head: Head, keys: Packed, counts: Reals, errors: Reals) -> None:
    """Write out the records, oldest first."""
    data, offsets = keys
    record = RECORD
    for entry in range(head["entries"]):
        length = signed_length(get_word(table, record + SECOND))
        for index in range(length):
            data[offsets[entry] + index] = table[key_at(record, length) + index]
        offsets[entry + 1] = offsets[entry] + length
        counts[entry] = get_real(table, record + COUNT)
        errors[entry] = get_real(table, record + ERROR)
        record += record_size(length)


@lean
def store(table: Bytes, head: Head, keys: Packed, bounds: tuple[Reals, Reals], kept: int) -> bool:
    """Append the first `kept` keys, which fit, and leave the rest to the filter.

    Return whether the keys are distinct. The index leads only to the first of equal ones.
    """
    (data, offsets), (counts, errors), distinct = keys, bounds, True
    for entry in range(len(counts)):
        at = int(offsets[entry])
        signature = sign(data, at, int(offsets[entry + 1]) - at, int(head["secret"]))
        if entry < kept:
            record = append(table, head, signature, data, at)
            set_bounds(table, record, counts[entry], errors[entry])
            if find(table, head, signature, data, at):
                distinct = False
            else:
                link(table, head, record)
        else:
            let_go(table, head, cell_of(head, signature, data, at), counts[entry] + errors[entry])
    return distinct


@lean
def measure(tables: Bytes, heads: NDArray[Any], shares: Reals, keys: Packed, sums: Reals) -> None:
    """Add each key's count, lower and upper bound in each table, times that table's shares."""
    data, offsets = keys
    for index in range(len(heads)):
        table, head = tables[index], heads[index]
        for entry in range(len(offsets) - 1 if shares[2, index] else 0):
            at = int(offsets[entry])
            signature = sign(data, at, int(offsets[entry + 1]) - at, int(head["secret"]))
            record = find(table, head, signature, data, at)
            if record:
                count, error = get_real(table, record + COUNT), get_real(table, record + ERROR)
            else:
                count, error = 0.0, uncounted(table, head, cell_of(head, signature, data, at))
            sums[0, entry] += shares[0, index] * _guess(head, count, error)
            sums[1, entry] += shares[1, index] * count
            sums[2, entry] += shares[2, index] * (count + error)


@inline
def _guess(head: Head, count: float, error: float) -> float:
    """Add the rows that wore down the item's cell: its own, the more surely the commoner it is."""
    if not (error and head["cells"]):
        return count
    worn = min(error, FULL_CELL * float(head["unit"]))
    return count + worn * count / max(float(head["bar"]), count, error)
