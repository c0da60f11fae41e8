"""Numbering the distinct values of an array."""

import secrets

import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.jit import lean
from tamis.jit.bytewise import fold, lowest_bit, plus, times
from tamis.sieving.tally_kernels import Ints

_SECRET = secrets.randbits(63)
"""Keeps anyone from preparing values that crowd the slots. No number depends on it."""
_MIX = 0x1F83D9ABFB41BD6B


def number_by_arrival(columns: list[Ints]) -> tuple[Ints, Ints]:
    """Number the distinct rows as they first appear. Return each row's, and each one's first row.

    >>> number_by_arrival([np.array([7, 3, 7, 7]), np.array([0, 0, 0, 1])])
    (array([0, 1, 0, 2]), array([0, 1, 3]))
    """
    rows, count = len(columns[0]), 0
    numbers, found = np.zeros(rows, np.int64), np.empty((rows, 3), np.int64)
    for column in columns:
        slots = np.zeros(2 << (rows - 1).bit_length(), np.int32)
        count = _refine(frozen(column), _SECRET, slots, found, numbers)
    return numbers, found[:count, 2].copy()


@lean
def _refine(values: Ints, secret: int, slots: NDArray[np.int32], found: Ints, numbers: Ints) -> int:
    """Number the pairs of a row's number and value; `found` gets each pair and its first row."""
    count, mask, shift = 0, len(slots) - 1, 64 - lowest_bit(len(slots))
    for row in range(len(values)):
        value, earlier = values[row], numbers[row]
        slot = times(fold(value ^ secret, _MIX) ^ earlier, _MIX) >> shift
        while True:
            number = np.int64(slots[np.uint64(slot & mask)]) - 1
            if number < 0:
                found[count, 0], found[count, 1], found[count, 2] = earlier, value, row
                number, count = np.int64(count), count + 1
                slots[slot & mask] = count
            pair = np.uint64(number)
            if found[pair, 0] == earlier and found[pair, 1] == value:
                break
            slot = plus(slot, 1)
        numbers[row] = number
    return count


def number_distinct(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values in order, and each value's place among them."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least >= 4 * len(values):
        return np.unique(values, return_inverse=True)
    # Where values lie close together, marking them is many times faster than sorting.
    ranks = np.zeros(most - least + 1, np.int64)
    distinct, places = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = _mark(values, least, ranks, distinct, places)
    return distinct[:count], places


@lean
def _mark(values: Ints, least: int, ranks: Ints, distinct: Ints, places: Ints) -> int:
    for index in range(len(values)):
        ranks[values[index] - least] = 1
    count = 0
    for offset in range(len(ranks)):
        distinct[count] = least + offset
        ranks[offset], count = count, count + ranks[offset]
    for index in range(len(values)):
        places[index] = ranks[values[index] - least]
    return count
