"""A short cut through JSON Lines that one program wrote, at several times Arrow's speed.

It takes a block only if every line is the first line with other values: the same keys, order and
spacing, no lists, and no escapes in the columns read.
Every other block is read the usual way.
"""

import json
import re
from collections.abc import Collection, Mapping
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of
from tamis.columns.numbers import to_numbers
from tamis.jit import inline, lean
from tamis.jit.bytewise import get_byte, get_word, lowest_bit
from tamis.sources.blocks import Block
from tamis.sources.decimal_kernels import not_digits
from tamis.sources.grid import Decimals, cell_texts, plain_decimals
from tamis.sources.grid_kernels import Bytes, Places
from tamis.sources.jsonkeys import leaves
from tamis.sources.naming import KeyPath

_KEY_OR_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*+"\s*:|("(?:[^"\\]|\\.)*+"|[-\w.+]+)')
_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _E, _U = b'"\\-+.0eu'
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_MOST_OBJECTS = 64
_NUMBER, _OTHER, _ESCAPED = 1, 2, 4
_SHORT_ESCAPE, _HEX_DIGIT = (
    np.isin(np.arange(256), list(codes)) for codes in (b'"\\/bfnrt', b"0123456789abcdefABCDEF")
)


class _Pattern(NamedTuple):
    """The text around a line's values, where each piece of it ends, and each key's value."""

    text: Bytes
    stops: Places
    places: dict[KeyPath, int]


def read_alike(
    block: Block,
    paths: Mapping[str, KeyPath],
    numbers: Collection[str],
    expected: Collection[KeyPath] | None,
) -> dict[str, pa.Array] | None:
    """Return `numbers` as numbers and other columns as written, or None if lines differ."""
    pattern = _pattern_of(block.data[: block.edges[1]])
    if pattern is None or any(path not in pattern.places for path in paths.values()):
        return None
    if expected is not None and any(path not in expected for path in pattern.places):
        return None
    rows, width = len(block), 2 * (len(pattern.stops) - 1)
    if rows * width > 2 * len(block.data):
        return None
    data = np.frombuffer(block.data + bytes(16), np.uint8)  # whole words can be read at the end
    ends, kinds = np.empty(rows * width + 1, dtype=np.int32), np.zeros(width // 2, np.int32)
    if not _find_values(data, pattern.text, pattern.stops, ends, kinds):
        return None
    places = {name: pattern.places[path] for name, path in paths.items()}
    if any(kinds[at] & (_OTHER if name in numbers else _ESCAPED) for name, at in places.items()):
        return None
    marks = {2 * at: "." for name, at in places.items() if name in numbers}
    decimals = plain_decimals(block, ends, width, marks) if marks else {}
    firsts = np.arange(0, rows * width, width, dtype=np.int32)
    return {
        name: _numbers(block, ends[2 * at :], firsts, decimals[2 * at])
        if name in numbers
        else cell_texts(block, ends[2 * at :], firsts)
        for name, at in places.items()
    }


def _numbers(block: Block, ends: Places, firsts: Places, found: Decimals) -> pa.Array:
    numbers, unread = found
    if unread:
        others = np.flatnonzero(np.isnan(numbers))
        numbers[others] = to_numbers(cell_texts(block, ends, firsts[others]))
    return array_of(numbers, ~np.isnan(numbers))


def _pattern_of(line: bytes) -> _Pattern | None:
    values = [match.span() for match in _KEY_OR_VALUE.finditer(line) if match[1]]
    edges = [0, *(edge for span in values for edge in span), len(line)]
    pieces = [line[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    text = b"".join(pieces)
    if not values or b"[" in text or text.count(b"{") > _MOST_OBJECTS:
        return None
    numbered = b"".join(b"%s%d" % pair for pair in zip(pieces[:-1], count())) + pieces[-1]
    try:
        places = json.loads(numbered.decode())
    except ValueError:
        return None
    if not isinstance(places, dict):
        return None
    stops = np.cumsum([len(piece) for piece in pieces], dtype=np.int32)
    found = {path: place for path, place in leaves(places) if isinstance(place, int)}
    return _Pattern(np.frombuffer(text + bytes(8), np.uint8), stops, found)


@lean
def _find_values(data: Bytes, text: Bytes, stops: Places, ends: Places, kinds: Places) -> bool:
    """Write the place before each value and the place after it. Return whether all lines fit."""
    at = cell = 0
    size = len(data) - 16
    while cell < len(ends) - 1:
        start = 0
        for place in range(len(stops)):
            stop = int(stops[place]) + 0
            if at + stop - start > size or not _same(data, at, text, start, stop - start):
                return False
            at, start = at + stop - start, stop
            if place == len(kinds):
                break
            first = get_byte(data, at)
            after, kind = (
                _string_end(data, at) if first == _QUOTE else (_number_end(data, at), _NUMBER)
            )
            ends[cell], ends[cell + 1] = at - 1, after
            if after < 0:
                word = get_word(data, at)
                if word & 0xFFFFFFFF == _NULL:
                    after, kind, ends[cell + 1] = at + 4, 0, at
                elif word & 0xFFFFFFFF == _TRUE or word & 0xFFFFFFFFFF == _FALSE:
                    after = at + 4 + (word & 0xFFFFFFFF != _TRUE)
                    kind, ends[cell + 1] = _OTHER, after
                else:
                    return False
            kinds[place] |= kind
            at, cell = after, cell + 2
    return at == size


@inline
def _same(data: Bytes, at: int, text: Bytes, start: int, length: int) -> bool:
    differs = 0
    while length >= 8:
        differs |= get_word(data, at) ^ get_word(text, start)
        at, start, length = at + 8, start + 8, length - 8
    differs |= (get_word(data, at) ^ get_word(text, start)) & ((1 << 8 * length) - 1)
    return differs == 0


@inline
def _string_end(data: Bytes, at: int) -> tuple[int, int]:
    """Return the place after a string, or -1, and its kind."""
    kind, escaped = _OTHER, -1
    for place in range(at + 1, len(data)):
        byte = get_byte(data, place)
        if byte == _QUOTE and place != escaped:
            return place + 1, kind
        if byte < 32:
            break
        if byte == _BACKSLASH and place != escaped:
            kind, escaped = _OTHER | _ESCAPED, place + 1
            if not _is_escape(data, escaped):
                break
    return -1, kind


@inline
def _is_escape(data: Bytes, at: int) -> bool:
    digits = 0
    for place in range(at + 1, at + 5):
        digits += _HEX_DIGIT[data[place]]
    return bool(_SHORT_ESCAPE[data[at]] or (data[at] == _U and digits == 4))


@inline
def _number_end(data: Bytes, at: int) -> int:
    """Return the place after a number as JSON writes them, or -1."""
    at += get_byte(data, at) == _MINUS
    after = at + 1 if get_byte(data, at) == _ZERO else _digits_end(data, at)
    if after >= 0 and get_byte(data, after) == _POINT:
        after = _digits_end(data, after + 1)
    if after >= 0 and get_byte(data, after) | 32 == _E:
        sign = get_byte(data, after + 1)
        after = _digits_end(data, after + 1 + (sign == _MINUS or sign == _PLUS))  # noqa: SIM109
    return after


@inline
def _digits_end(data: Bytes, start: int) -> int:
    for at in range(start, len(data) - 7, 8):
        others = not_digits(get_word(data, at))
        if others:
            end = at + (lowest_bit(others) >> 3)
            return end if end > start else -1
    return -1
