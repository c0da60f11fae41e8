"""One key made of two: the left one's length, then both."""

import numpy as np

from tamis.columns.separated import copy_bytes
from tamis.jit import rolled
from tamis.jit.bytewise import Bytes, set_byte, set_half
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
        at = copy_bytes(left[0], start, stop, data, at)
        start, stop = key_span(right, row)
        at = offsets[row + 1] = copy_bytes(right[0], start, stop, data, at)
