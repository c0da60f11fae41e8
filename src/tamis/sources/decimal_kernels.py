"""Kernels that read the plain decimals of a regular block, eight digits at a time."""

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline, lean
from tamis.jit.bytewise import (
    choose,
    fused,
    get_byte,
    get_half,
    get_word,
    lowest_bit,
    plus,
    set_bits,
    times,
)
from tamis.sources.grid_kernels import Bytes, Places, cell_at

COLUMN = np.dtype([("place", "i8"), ("mark", "i8"), ("unread", "i8")])
"""A column, its decimal mark, and how many of the cells left as NaN are not merely missing."""

_CACHED_CELLS = 4096
_MINUS, _ZERO = b"-0"
_MISSING = tuple(int.from_bytes(word, "little") for word in (b"NA", b"NaN", b"nan", b"null"))
_EACH_BYTE = 0x0101010101010101
_LONGEST = 23  # so that each power of ten is exact
_POWERS = np.array([float(10**power) for power in range(_LONGEST)])
_WHOLE_POWERS = 10 ** np.arange(17)
_DOUBT = 2.0**-30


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


@inline
def _quotient(whole: int, power: float) -> float:
    """Divide with one rounding, or return NaN if the quotient is too near a tie to be sure."""
    quotient = whole / power
    if whole < 1 << 53:
        return quotient
    rest = (fused(-quotient, power, float(whole)) + (whole - int(float(whole)))) / power
    rounded = quotient + rest * (1 - _DOUBT)
    return rounded if rounded == quotient + rest * (1 + _DOUBT) else np.nan


@inline
def _decimal(data: Bytes, stop: int, length: int, mark: int) -> float:
    """Read the digits before `stop`, with at most one mark among them. Anything else is NaN."""
    if not 0 < length <= _LONGEST or stop < (length + 7) & -8:
        return np.nan
    whole, decimals, marks = _eight_digits(get_word(data, stop - 8), min(length, 8), mark)
    done = 8
    while done < length:
        word = get_word(data, stop - done - 8)
        high, its_decimals, its_marks = _eight_digits(word, min(length - done, 8), mark)
        whole = plus(whole, times(high, _WHOLE_POWERS[np.uint64(done - min(marks, 1))]))
        decimals += choose(its_marks > 0, its_decimals + done, 0)
        marks += its_marks + choose(done == 16 and high >= 400, 2, 0)  # 400e16 fits in 62 bits
        done += 8
    return _quotient(whole, _POWERS[np.uint64(decimals)]) if marks < min(2, length) else np.nan


@lean
def read_decimals(
    data: Bytes, ends: Places, width: int, columns: NDArray[np.void], out: NDArray[np.float64]
) -> None:
    """Read each of `columns`, of the type `COLUMN`, into a row of `out`."""
    rows, few = out.shape[1], max(8, _CACHED_CELLS // width)
    for first in range(0, rows, few):
        for index in range(len(columns)):
            place, mark, unread = columns[index]["place"], columns[index]["mark"], 0
            for row in range(first, min(first + few, rows)):
                start, stop = cell_at(data, ends, row * width + place)
                negative = int(get_byte(data, start) == _MINUS)
                value = _decimal(data, stop, stop - start - negative, mark)
                out[index, np.uint64(row)] = (1 - 2 * negative) * value
                unread += value != value and not _is_missing(data, start, stop)
            columns[index]["unread"] += unread
