"""Kernels over a block in which every row has the same count of cells.

`ends` has the place of each delimiter and line feed, after a leading -1. `tail` is the bytes
past the last whole 64, filled up with zeros.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.columns.separated import copy_bytes, write_places
from tamis.jit import inline, lean
from tamis.jit.bytewise import (
    LINE,
    get_byte,
    matches,
    plus,
    set_bits,
    times,
)

Bytes = NDArray[np.uint8]
Places = NDArray[np.int32]

_QUOTE, _FEED, _RETURN, _SPACE = b'"\n\r '


@inline
def _within(quotes: int, before: int) -> int:
    """Set the bits from each opening quote up to its closing one, given those of the last bytes."""
    for level in range(6):
        quotes ^= times(quotes, 1 << (1 << level))
    return quotes ^ before >> 63


@inline
def _next_to(bits: int, before: int) -> int:
    """Return the bits of the bytes that follow these, given those of the last 64 bytes."""
    return plus(bits, bits) | before >> 63 & 1


@lean
def find_ends(data: Bytes, tail: Bytes, delimiter: int, ends: Places) -> tuple[int, int, bool]:
    """Fill `ends`. Return the counts of cells and of rows, and whether a quote is doubled.

    It finds none if a quote is out of place, or once under 80 places are left.
    """
    found, rows, ends[0] = 1, 0, -1
    within, closing, doubled, edges = 0, 0, 0, -1
    for at in range(0, len(data), LINE):
        part, start = (data, at) if at + LINE <= len(data) else (tail, 0)
        feeds, quotes = matches(part, start, _FEED), matches(part, start, _QUOTE)
        bits = matches(part, start, delimiter) | feeds
        if quotes or (within | closing) < 0:
            within = _within(quotes, within)
            closed, closing = _next_to(quotes & ~within, closing), quotes & ~within
            stray = quotes & within & ~_next_to(bits | quotes, edges)
            stray |= closed & ~(bits | quotes | matches(part, start, _RETURN))
            if stray:
                return 0, 0, False
            doubled |= closed & quotes
            bits &= ~within
        found, edges = write_places(bits, at, ends, found, 12), bits | quotes
        rows += set_bits(bits & feeds)
        if found + 80 > len(ends):
            return 0, 0, False
    return found - 1, rows, doubled != 0


@inline
def cell_at(data: Bytes, ends: Places, index: int) -> tuple[int, int]:
    """Return where a cell's text starts and stops, without any quotes around it."""
    start, stop = int(ends[np.uint64(index)]) + 1, int(ends[np.uint64(index + 1)]) + 0
    if stop > start and get_byte(data, stop - 1) == _RETURN:
        stop -= 1
    if get_byte(data, start) == _QUOTE and stop > start + 1 and get_byte(data, stop - 1) == _QUOTE:
        return start + 1, stop - 1
    return start, stop


@inline
def _is_row(data: Bytes, start: int, stop: int, delimiter: int, header: Bytes) -> bool:
    """Tell whether a line has more than blanks, and begins otherwise than the header."""
    at, like, most = start, 0, min(len(header), stop - start)
    while at < stop and (data[at] <= _SPACE or data[at] == _QUOTE or data[at] == delimiter):
        at += 1
    while like < most and header[like] == data[start + like]:
        like += 1
    return at < stop and not 0 < like == len(header)


@lean
def has_only_rows(data: Bytes, ends: Places, width: int, delimiter: int, header: Bytes) -> bool:
    """Tell whether each row has `width` cells, and is neither blank nor the header."""
    for first in range(0, len(ends) - 1, width):
        start, stop = int(ends[np.uint64(first)]) + 1, int(ends[np.uint64(first + width)]) + 0
        if get_byte(data, stop) != _FEED or not _is_row(data, start, stop, delimiter, header):
            return False
    return True


@lean
def room_for(ends: Places, cells: Places) -> int:
    """Return how many bytes `copy_cells` may write."""
    size = 16
    for row in range(len(cells)):
        size += int(ends[np.uint64(cells[row] + 1)]) - int(ends[np.uint64(cells[row])])
    return size


@lean
def copy_cells(data: Bytes, ends: Places, cells: Places, offsets: Places, out: Bytes) -> int:
    """Copy some cells end to end, as Arrow holds strings, and return how many are empty."""
    size = empty = 0
    for row in range(len(cells)):
        start, stop = cell_at(data, ends, cells[row])
        size = copy_bytes(data, start, stop, out, size)
        empty += stop == start
        offsets[row + 1] = size
    return empty
