"""Kernels that split bytes at a separator, several times faster than NumPy and Arrow do."""

from typing import Any

import numpy as np
import pyarrow as pa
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

_FEED, _RETURN = b"\n\r"


def filled_lines(data: bytes, count: int) -> pa.Array:
    """Return the lines that are not empty, without their ends, of `count` that end in LF or CRLF.

    >>> filled_lines(b"a\\r\\n\\nb c\\n", 3).to_pylist()
    ['a', 'b c']
    """
    codes, ends = np.frombuffer(data, np.uint8), np.empty(count + 2 * LINE, np.int64)
    text, offsets = np.empty(len(data) + 16, np.uint8), np.empty(count + 1, np.int32)
    filled = _gather(codes, ends[: find_all(codes, _FEED, ends)], text, offsets)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), filled, buffers)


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
def count_all(data: Bytes, byte: int) -> int:
    """Return how often a byte occurs."""
    count, tail = 0, len(data) - len(data) % LINE
    for at in range(0, tail, LINE):
        count += set_bits(matches(data, at, byte))
    for at in range(tail, len(data)):
        count += int(data[at] == byte)
    return count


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


@lean
def _gather(data: Bytes, ends: NDArray[np.int64], text: Bytes, offsets: NDArray[np.int32]) -> int:
    start = written = filled = offsets[0] = 0
    for line in range(len(ends)):
        end = get_word(ends, 8 * line)
        length = end - start - (end > start and get_byte(data, end - 1) == _RETURN)
        written = copy_bytes(data, start, start + length, text, written)
        filled += length > 0
        offsets[filled] = written
        start = end + 1
    return filled
