"""A key's signature and its two hashes.

A signature is two words. A key of up to 15 bytes is its own signature, with its length in the
last byte. A longer key has a digest and its length there, and a negative second word; equal
signatures then only say that the bytes are worth comparing.

The hash that picks a filter cell is part of the snapshot format. The hash that picks a place in
the index takes a secret of this process, so nobody can prepare items that crowd the index; no
answer and no snapshot depends on it.
"""

import secrets

import numpy as np

from tamis.jit import inline
from tamis.jit.bytewise import Bytes, fold, get_byte, get_word, plus, prefetch, times

SHORT = 15
READ_AHEAD = 2048
SECRET = secrets.randbits(63)

_LOW = 2**32 - 1
_LONG = -(2**63)
_MIX = 0x1F83D9ABFB41BD6B
_FIRST, _SECOND = 0x6A09E667F3BCC909, 0x510E527FADE682D1
_MASKS = np.array([[255] * kept + [0] * (16 - kept) for kept in range(16)], np.uint8).ravel()


@inline
def sign_short(data: Bytes, at: int, length: int) -> tuple[int, int]:
    """Sign a short key that has 16 readable bytes from its start."""
    first = get_word(data, at) & get_word(_MASKS, 16 * length)
    return first, get_word(data, at + 8) & get_word(_MASKS, 16 * length + 8) | length << 56


@inline
def sign(data: Bytes, at: int, length: int, secret: int) -> tuple[int, int]:
    if length > SHORT:
        return digest(data, at, length, secret), _LONG | length
    if at + 16 <= len(data):
        return sign_short(data, at, length)
    first, second = 0, length << 56
    for index in range(length):
        byte = times(get_byte(data, at + index), 1 << 8 * (index % 8))
        first, second = (first | byte, second) if index < 8 else (first, second | byte)
    return first, second


@inline
def digest(data: Bytes, at: int, length: int, seed: int) -> int:
    """Hash a long key, 16 bytes at a time; the last 16 may overlap the ones before."""
    state, last = times(seed, _MIX) ^ length, at + length - 16
    while True:
        state = fold(get_word(data, at) ^ seed, get_word(data, at + 8) ^ state)
        prefetch(data, at + READ_AHEAD)
        at += 16
        if at >= last:
            return fold(get_word(data, last) ^ seed, get_word(data, last + 8) ^ state)


@inline
def signed_length(second: int) -> int:
    return second >> 56 if second >= 0 else second & _LOW


@inline
def index_hash(first: int, second: int, secret: int) -> int:
    return _mix(first ^ secret, second ^ times(secret, _MIX))


@inline
def cell_hash(first: int, second: int) -> int:
    """Hash a short key for the filter."""
    return _mix(first ^ _FIRST, second ^ _SECOND)


@inline
def long_cell_hash(data: Bytes, at: int, length: int) -> int:
    return times(digest(data, at, length, _FIRST), _MIX)


@inline
def spread(hashed: int, places: int) -> int:
    """Map a hash to one of `places`, in order, so that filters of any two sizes line up."""
    return (hashed >> 32 & _LOW) * (places & _LOW) >> 32


@inline
def _mix(x: int, y: int) -> int:
    # Products of 32-bit halves, because those are what vector units multiply.
    both = plus(times(x & _LOW, x >> 32 & _LOW), times(y & _LOW, y >> 32 & _LOW))
    return times(both ^ both >> 32 & _LOW, _MIX)
