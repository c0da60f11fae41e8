"""Kernels that move whole entries into and out of tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline, lean
from tamis.jit.bytewise import Bytes, get_real, get_word
from tamis.miners.frequent.hashing import sign, signed_length
from tamis.miners.frequent.table import (
    COUNT,
    ERROR,
    FULL_CELL,
    RECORD,
    SECOND,
    Head,
    append,
    cell_of,
    find,
    key_at,
    let_go,
    link,
    record_size,
    set_bounds,
    uncounted,
)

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
