"""One key made of two: the left one's length, then both."""

import numpy as np

from tamis._jit import inline, rolled
from tamis._raw import Bytes, get_byte, get_word, set_byte, set_half, set_word
from tamis.miners.frequent.batches import NO_WEIGHTS, Batch, key_span
from tamis.miners.frequent.keys import Coded, Indices, Keys, both

_LONG_PREFIX = 255


def join(left: Keys | Coded, right: Keys | Coded) -> Keys:
    """Join each row's two keys."""
    rows, size = len(left), left.total_length()
    size += rows + 4 * (size // _LONG_PREFIX) + right.total_length()
    data, offsets = np.empty(size + 16, np.uint8), np.empty(rows + 1, np.int64)
    _join(left.batch(NO_WEIGHTS), right.batch(NO_WEIGHTS), data, offsets)
    return Keys(data[: offsets[-1]], offsets, both(left.present, right.present))


def split(key: bytes) -> tuple[bytes, bytes]:
    """Undo `join`."""
    length, start = key[0] if key else 0, 1
    if length == _LONG_PREFIX:
        length, start = int.from_bytes(key[1:5], "little"), 5
    return key[start : start + length], key[start + length :]


@rolled
def _join(left: Batch, right: Batch, data: Bytes, offsets: Indices) -> None:
    at = offsets[0] = 0
    for row in range(len(offsets) - 1):
        start, stop = key_span(left, row)
        set_byte(data, at, min(stop - start, _LONG_PREFIX))
        at += 1
        if stop - start >= _LONG_PREFIX:
            set_half(data, at, stop - start)
            at += 4
        at = _copy(left[0], start, stop, data, at)
        start, stop = key_span(right, row)
        at = offsets[row + 1] = _copy(right[0], start, stop, data, at)


@inline
def _copy(source: Bytes, start: int, stop: int, target: Bytes, at: int) -> int:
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
