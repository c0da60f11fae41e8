"""Kernels that split bytes at a separator, several times faster than NumPy and Arrow do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline, lean
from tamis.jit.bytewise import (
    LINE,
    Bytes,
    get_byte,
    get_word,
    lowest_bit,
    matches,
    plus,
    set_bits,
    set_byte,
    set_word,
)


@inline
def write_places(bits: int, at: int, places: NDArray[Any], found: int, stride: int) -> int:
    """Write the place of each set bit, counted from `at`, after `found` others. Return the count.

    It writes `stride` at a time, with junk past the last, so that the branch is predictable.
    """
    stop = found + set_bits(bits)
    while found < stop:
        for step in range(stride):
            places[np.uint64(found + step)] = at + lowest_bit(bits)
            bits &= plus(bits, -1)
        found += stride
    return stop


@inline
def copy_bytes(source: Bytes, start: int, stop: int, target: Bytes, at: int) -> int:
    """Copy bytes, and return where they end. Up to 16 bytes of junk may follow."""
    end = at + stop - start
    while start < stop and start + 16 <= len(source):
        set_word(target, at, get_word(source, start))
        set_word(target, at + 8, get_word(source, start + 8))
        start, at = start + 16, at + 16
    while start < stop:
        set_byte(target, at, get_byte(source, start))
        start, at = start + 1, at + 1
    return end


@lean
def find_all(data: Bytes, byte: int, places: NDArray[np.int64]) -> int:
    """Write where a byte is, and return how often. It stops once under 64 places are left."""
    found, tail = 0, len(data) - len(data) % LINE
    for at in range(0, tail, LINE):
        found = write_places(matches(data, at, byte), at, places, found, 8)
        if found + LINE > len(places):
            return found
    for at in range(tail, len(data)):
        places[found] = at
        found += int(data[at] == byte)
    return found
