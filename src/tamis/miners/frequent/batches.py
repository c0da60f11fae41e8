"""A batch of keys as kernels read it, and a block of it signed and hashed in scratch space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.jit import inline
from tamis.jit.bytewise import Bytes, get_half, get_word, prefetch, set_half, set_word
from tamis.miners.frequent.hashing import READ_AHEAD, SHORT, sign, sign_short
from tamis.miners.frequent.reset import RESET_SCRATCH
from tamis.miners.frequent.table import Head, Signature, home, short_cell

Batch = tuple[Bytes, Bytes, int, NDArray[np.float64], int, NDArray[Any], NDArray[np.int64]]
"""Data, offsets, gap, weights, the size of an offset, codes, and zeros.

Key `i` is `data[offsets[i] + gap : offsets[i + 1]]`, and without offsets all keys have that size.
Row `r` has key `codes[r]`, or without codes key `r`. Without weights, all are 1. Where codes
repeat, there is a zero for each key, in which to remember its record.
"""

NO_WEIGHTS = np.empty(0)
BLOCK = 128
_FIRSTS = RESET_SCRATCH
_SECONDS = _FIRSTS + 8 * BLOCK
BUCKETS = _SECONDS + 8 * BLOCK
TAGS = BUCKETS + 4 * BLOCK
CELLS = TAGS + 4 * BLOCK
SCRATCH = CELLS + 4 * BLOCK


@inline
def code_of(batch: Batch, row: int) -> int:
    return get_half(batch[5], 4 * row) if len(batch[5]) else row


@inline
def key_span(batch: Batch, row: int) -> tuple[int, int]:
    """Return where a row's key starts and ends."""
    key = code_of(batch, row)
    return _offset(batch, key) + batch[2], _offset(batch, key + 1)


@inline
def weight_of(batch: Batch, row: int) -> float:
    return float(batch[3][np.uint64(row)]) if len(batch[3]) else 1.0


@inline
def _offset(batch: Batch, key: int) -> int:
    if not len(batch[1]):
        return key * batch[4]
    return get_word(batch[1], 8 * key) if batch[4] == 8 else get_half(batch[1], 4 * key)


@inline
def sign_block(head: Head, scratch: Bytes, batch: Batch, start: int, size: int, wary: bool) -> bool:
    """Sign rows, and return whether any key is long. Unless `wary`, first hope that none is."""
    if not (wary or len(batch[5])) and _sign_short_rows(scratch, batch, start, size):
        return False
    lengths = 0
    for row in range(size):
        at, end = key_span(batch, start + row)
        lengths |= end - at
        _note(scratch, row, sign(batch[0], at, end - at, int(head["secret"])))
    return lengths > SHORT


@inline
def _sign_short_rows(scratch: Bytes, batch: Batch, start: int, size: int) -> bool:
    """Sign rows that lie side by side, without a branch. Return whether all were short enough."""
    data, offsets, gap, step = batch[0], batch[1], batch[2], batch[4]
    first, last = _offset(batch, start), _offset(batch, start + size)
    if last + 16 > len(data) or last - first > 16 * size or (first ^ last) >> 32:
        return False
    for ahead in range(first + READ_AHEAD, last + READ_AHEAD, 64):
        prefetch(data, ahead)
    if not len(offsets):
        for row in range(size):
            _note(scratch, row, sign_short(data, first + row * step, step & SHORT))
        return step <= SHORT
    for ahead in range(0, step * BLOCK, 64):
        prefetch(offsets, step * start + READ_AHEAD + ahead)
    lengths, end, high = 0, first, first >> 32 << 32  # so that offsets of both sizes read alike
    for row in range(size):
        at, end = end + gap, high + get_half(offsets, step * (start + row + 1))
        lengths |= end - at
        _note(scratch, row, sign_short(data, at, end - at & SHORT))
    return lengths <= SHORT


@inline
def place_block(head: Head, scratch: Bytes, size: int, with_cells: bool) -> None:
    """Find where signed rows belong."""
    for row in range(size):
        bucket, tag = home(head, signature_of(scratch, row))
        set_half(scratch, BUCKETS + 4 * row, bucket)
        set_half(scratch, TAGS + 4 * row, tag)
    for row in range(size if with_cells else 0):
        set_half(scratch, CELLS + 4 * row, short_cell(head, signature_of(scratch, row)))


@inline
def all_alike(scratch: Bytes, size: int) -> bool:
    """Tell whether signed rows have one signature."""
    differing, (first, second) = 0, signature_of(scratch, 0)
    for start in range(0, size, 16):
        for row in range(start, min(start + 16, size)):
            signature = signature_of(scratch, row)
            differing |= signature[0] ^ first | signature[1] ^ second
        if differing:
            return False
    return True


@inline
def signature_of(scratch: Bytes, row: int) -> Signature:
    return get_word(scratch, _FIRSTS + 8 * row), get_word(scratch, _SECONDS + 8 * row)


@inline
def _note(scratch: Bytes, row: int, signature: Signature) -> None:
    set_word(scratch, _FIRSTS + 8 * row, signature[0])
    set_word(scratch, _SECONDS + 8 * row, signature[1])
