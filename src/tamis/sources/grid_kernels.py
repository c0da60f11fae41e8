"""Kernels over a block in which every line has the same count of cells.

`ends` has the place of each delimiter and line feed, after a leading -1.
"""

import numpy as np
from numpy.typing import NDArray

from tamis._jit import inline, lean

Bytes = NDArray[np.uint8]
Places = NDArray[np.int32]

_QUOTE, _RETURN, _MINUS, _ZERO = b'"\r-0'
_EXACT_DIGITS = 15
_POWERS = 10.0 ** np.arange(_EXACT_DIGITS + 1)
# Multiplying by this constant sends each power of two to a six-bit index of its own.
_DE_BRUIJN = 0x03F79D71B4CB0A89
_BIT_PLACES = np.argsort([(_DE_BRUIJN << bit) % 2**64 >> 58 for bit in range(64)]).astype(np.int32)


@lean
def list_bits(words: NDArray[np.uint64], places: Places) -> None:
    """Write the place of each set bit."""
    count = np.uint64(0)
    for index in range(len(words)):
        word = words[index]
        while word:
            rest = word & (word - np.uint64(1))
            bit = _BIT_PLACES[((word ^ rest) * np.uint64(_DE_BRUIJN)) >> np.uint64(58)]
            places[count] = 64 * index + bit
            count += np.uint64(1)
            word = rest


@inline
def _cell(data: Bytes, ends: Places, index: int) -> tuple[int, int, bool]:
    """Return where a cell's text starts and stops, and whether quotes were around it."""
    start, stop = ends[np.uint64(index)] + 1, ends[np.uint64(index + 1)] + 0
    if stop > start and data[np.uint64(stop - 1)] == _RETURN:
        stop -= 1
    if (
        data[np.uint64(start)] == _QUOTE
        and stop > start + 1
        and data[np.uint64(stop - 1)] == _QUOTE
    ):
        return start + 1, stop - 1, True
    return start, stop, False


@lean
def count_quoted(data: Bytes, ends: Places) -> int:
    """Count the cells that start and end with a quote."""
    count = 0
    for index in range(len(ends) - 1):
        count += _cell(data, ends, index)[2]
    return count


@lean
def read_decimals(
    data: Bytes, ends: Places, width: int, mark: int, out: NDArray[np.float64]
) -> int:
    """Read every `width`th cell. Return how many are NaN, for not being short plain decimals.

    With 15 digits at most, the digits and their power of ten are exact, and so is the rounding.
    """
    others = 0
    for row in range(len(out)):
        start, stop, _ = _cell(data, ends, row * width)
        negative = data[np.uint64(start)] == _MINUS
        start += negative
        whole, point, marks, plain = 0, stop - 1, 0, True
        for place in range(start, min(stop, start + _EXACT_DIGITS + 1)):
            code = int(data[np.uint64(place)])
            if code == mark:
                point, marks = place, marks + 1
            else:
                plain &= (code >= _ZERO) & (code <= _ZERO + 9)
                whole = whole * 10 + code - _ZERO
        if plain and marks < 2 and 0 < stop - start - marks <= _EXACT_DIGITS:
            out[row] = (1 - 2 * negative) * (whole / _POWERS[np.uint64(stop - 1 - point)])
        else:
            out[row] = np.nan
            others += 1
    return others


@lean
def copy_cells(data: Bytes, ends: Places, cells: Places, offsets: Places, out: Bytes) -> None:
    """Copy some cells end to end, as Arrow holds strings."""
    size = 0
    for row in range(len(cells)):
        start, stop, _ = _cell(data, ends, cells[row])
        for place in range(start, stop):
            out[np.uint64(size + place - start)] = data[np.uint64(place)]
        size += stop - start
        offsets[row + 1] = size
