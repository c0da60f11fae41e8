"""Kernels over a block in which every line has the same count of cells.

`ends` has the place of each delimiter and line feed, after a leading -1.
"""

import numpy as np
from numpy.typing import NDArray

from tamis._jit import inline, lean
from tamis._raw import (
    LINE,
    choose,
    get_byte,
    get_half,
    get_word,
    lowest_bit,
    matches,
    plus,
    set_bits,
    set_word,
    times,
)
from tamis.batch.separated import write_places

Bytes = NDArray[np.uint8]
Places = NDArray[np.int32]

_QUOTE, _FEED, _RETURN, _SPACE, _MINUS, _ZERO = b'"\n\r -0'
_MISSING = tuple(int.from_bytes(word, "little") for word in (b"NA", b"NaN", b"nan", b"null"))
_EXACT_DIGITS = 15
_POWERS = 10.0 ** np.arange(_EXACT_DIGITS + 2)
_EACH_BYTE = 0x0101010101010101


@inline
def _odd_so_far(bits: int) -> int:
    """Set each bit at which an odd count of bits has been met, that one included."""
    for level in range(6):
        bits ^= times(bits, 1 << (1 << level))
    return bits


@lean
def find_ends(data: Bytes, delimiter: int, ends: Places) -> tuple[int, int]:
    """Fill `ends`, passing over delimiters within quotes. Return the counts of cells and quotes.

    It stops once under 80 places are left.
    """
    found, quotes, tail, ends[0] = 1, 0, len(data) - len(data) % LINE, -1
    for at in range(0, tail, LINE):
        bits, marks = matches(data, at, delimiter), matches(data, at, _QUOTE)
        if marks or quotes & 1:
            bits &= ~(_odd_so_far(marks) ^ -(quotes & 1))
            quotes += set_bits(marks)
        found = write_places(bits | matches(data, at, _FEED), at, ends, found, 12)
        if found + 80 > len(ends):
            return found - 1, quotes
    for at in range(tail, len(data)):
        ends[found] = at
        quotes += int(data[at] == _QUOTE)
        found += int(data[at] == _FEED or (data[at] == delimiter and quotes & 1 == 0))
    return found - 1, quotes


@inline
def _cell(data: Bytes, ends: Places, index: int) -> tuple[int, int, bool]:
    """Return where a cell's text starts and stops, and whether quotes were around it."""
    start, stop = int(ends[np.uint64(index)]) + 1, int(ends[np.uint64(index + 1)]) + 0
    if stop > start and get_byte(data, stop - 1) == _RETURN:
        stop -= 1
    if get_byte(data, start) == _QUOTE and stop > start + 1 and get_byte(data, stop - 1) == _QUOTE:
        return start + 1, stop - 1, True
    return start, stop, False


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
    """Tell whether each line is a row of `width` cells."""
    for first in range(0, len(ends) - 1, width):
        start, stop = int(ends[np.uint64(first)]) + 1, int(ends[np.uint64(first + width)]) + 0
        if get_byte(data, stop) != _FEED or not _is_row(data, start, stop, delimiter, header):
            return False
    return True


@lean
def count_quoted(data: Bytes, ends: Places) -> int:
    """Count the cells that start and end with a quote."""
    count = 0
    for index in range(len(ends) - 1):
        count += _cell(data, ends, index)[2]
    return count


@inline
def not_digits(word: int) -> int:
    """Return 1 in each byte that is no digit. Past a byte that is not ASCII it may err."""
    values = word ^ _ZERO * _EACH_BYTE
    return (plus(values, 0x76 * _EACH_BYTE) | values) >> 7 & _EACH_BYTE


@inline
def _eight_digits(word: int, length: int, mark: int) -> tuple[int, int, int]:
    """Read a word's last bytes, from 1 to 8, all at once.

    Return their digits as a whole number, how many follow the mark, and how many marks there are.
    Any other byte counts as two marks.
    """
    digits = (word ^ _ZERO * _EACH_BYTE) & (-1 << 64 - 8 * length)
    others = not_digits(digits ^ _ZERO * _EACH_BYTE)
    their_bytes = times(others, 0xFF)
    marks = choose(digits & their_bytes == times(others, mark ^ _ZERO), set_bits(others), 2)
    before = choose(others != 0, others - 1, 0)
    digits = digits & ~(before | their_bytes) | (digits & before) << 8
    digits = (times(digits, 1 + (10 << 8)) >> 8) & 0x00FF00FF00FF00FF
    digits = (times(digits, 1 + (100 << 16)) >> 16) & 0x0000FFFF0000FFFF
    return times(digits, 1 + (10_000 << 32)) >> 32, (63 - lowest_bit(others | -1 << 63)) >> 3, marks


@inline
def _is_missing(data: Bytes, start: int, stop: int) -> bool:
    """Tell whether a cell is one of the commonest words for a missing number."""
    if not stop - start <= 4 <= len(data) - start:
        return False
    word = get_half(data, start) & (1 << 8 * (stop - start)) - 1
    return start == stop or (get_byte(data, stop - 1) > 0 and word in _MISSING)


@lean
def read_decimals(
    data: Bytes, ends: Places, width: int, mark: int, out: NDArray[np.float64]
) -> int:
    """Read every `width`th cell. Return how many are neither short plain decimals nor missing.

    Both kinds are NaN. With 15 digits at most, the digits and their power of ten are exact, and so
    is the rounding.
    """
    others = 0
    for row in range(len(out)):
        start, stop, _ = _cell(data, ends, row * width)
        negative = int(get_byte(data, start) == _MINUS)
        length = stop - start - negative
        whole, decimals, marks = 0, 0, 2
        if 0 < length <= 8 <= stop:
            whole, decimals, marks = _eight_digits(get_word(data, stop - 8), length, mark)
        elif 8 < length <= 16 <= stop:
            whole, decimals, marks = _eight_digits(get_word(data, stop - 8), 8, mark)
            high, its_decimals, its = _eight_digits(get_word(data, stop - 16), length - 8, mark)
            whole += high * choose(marks > 0, 10**7, 10**8)
            decimals += choose(its > 0, its_decimals + 8, 0)
            marks += its
        if marks < 2 and 0 < length - marks <= _EXACT_DIGITS:
            out[row] = (1 - 2 * negative) * (whole / _POWERS[np.uint64(decimals)])
        else:
            out[row] = np.nan
            others += 1 - _is_missing(data, start, stop)
    return others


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
        start, stop, _ = _cell(data, ends, cells[row])
        at = start
        while at < stop and at + 16 <= len(data):  # junk past the end is overwritten
            set_word(out, size + at - start, get_word(data, at))
            set_word(out, size + at - start + 8, get_word(data, at + 8))
            at += 16
        while at < stop:
            out[size + at - start] = data[at]
            at += 1
        size += stop - start
        empty += stop == start
        offsets[row + 1] = size
    return empty
