"""Items as the bytes that counters hold, and back. Unlike items never share their bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import frozen, present, text_array, values_of, whole
from tamis.columns.codes import codes_of
from tamis.core.errors import InputError
from tamis.jit import lean
from tamis.jit.bytewise import LINE, Bytes, set_byte, set_half
from tamis.miners.frequent.batches import NO_WEIGHTS, Batch, key_span
from tamis.miners.frequent.splitting import copy_bytes, find_all
from tamis.miners.frequent.table import Packed, Reals

Kind = Literal["text", "bytes", "number"]
Mask = NDArray[np.bool_]
Indices = NDArray[np.int64]

# A whole number that fits int64 is its 8 bytes. Any other number has one of these after them.
UNSIGNED, _REAL = 1, 2
_TEXTS = pa.StringArray, pa.LargeStringArray
_MOST_REMEMBERED = 2**16
_NO_BYTES, _NO_CODES = np.frombuffer(b"", np.uint8), np.frombuffer(b"", np.uint32)
_NO_MEMORY = np.empty(0, np.int64)


@dataclass(slots=True)
class Keys:
    """Key `i` is `data[offsets[i] + gap : offsets[i + 1]]`, or `width` bytes without offsets."""

    data: Bytes
    offsets: NDArray[Any] | None
    present: Mask | None = None
    gap: int = 0
    width: int = 0

    def __len__(self) -> int:
        return len(self.data) // self.width if self.offsets is None else len(self.offsets) - 1

    @classmethod
    def of_binary(cls, array: pa.Array) -> Self:
        """View an array of strings or bytes."""
        large = isinstance(array, pa.LargeStringArray | pa.LargeBinaryArray)
        if not len(array):
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, "i8" if large else "i4", array.offset + len(array) + 1)
        mask = present(array) if array.null_count else None
        return cls(np.frombuffer(data or b"", np.uint8), ends[array.offset :], mask)

    @classmethod
    def of_separated(cls, data: bytes, separator: int, most: int) -> Self:
        """Split bytes that begin and end with the separator. Past `most` keys, it may stop."""
        view, offsets = np.frombuffer(data, np.uint8), np.empty(most + 2 * LINE, np.int64)
        return cls(view, offsets[: find_all(view, separator, offsets)], gap=1)

    def packed(self) -> Packed:
        offsets = np.arange(len(self) + 1) * self.width if self.offsets is None else self.offsets
        return frozen(self.data), frozen(offsets.astype(np.int64, copy=False))

    def batch(self, weights: Reals, start: int = 0, picked: Mask | None = None) -> Batch:
        """Return the keys from `start` on, or those of them that are picked, to be counted."""
        codes = _NO_CODES if picked is None else frozen(np.flatnonzero(picked).astype(np.uint32))
        if self.offsets is None:
            data = self.data[start * self.width :]
            return frozen(data), _NO_BYTES, 0, weights, self.width, codes, _NO_MEMORY
        offsets, step = frozen(self.offsets[start:].view(np.uint8)), self.offsets.itemsize
        return frozen(self.data), offsets, self.gap, weights, step, codes, _NO_MEMORY

    def lengths(self) -> Indices:
        if self.offsets is None:
            return np.full(len(self), self.width)
        lengths: Indices = np.subtract(self.offsets[1:], self.offsets[:-1], dtype=np.int64)
        return lengths - self.gap if self.gap else lengths

    def total_length(self) -> int:
        """Return the bytes of all keys, and of any gaps between them."""
        return len(self.data) if self.offsets is None else int(self.offsets[-1] - self.offsets[0])

    def at(self, places: NDArray[Any]) -> "Coded":
        return Coded(self, places.astype(np.uint32), None)

    def none_longer_than(self, longest: int) -> bool:
        """Tell from a few offsets that every key is within a limit, if that is easy to see."""
        offsets = self.offsets
        if offsets is None:
            return self.width <= longest
        if offsets[-1] - offsets[0] <= longest:
            return True
        marks = np.append(offsets[:: max(longest // 128, 1)], offsets[-1])
        return bool((marks[1:] - marks[:-1]).max() <= longest)

    def without_gaps(self) -> "Keys":
        if not self.gap:
            return self
        data, offsets = self.packed()
        return Keys(np.delete(data, offsets), offsets - np.arange(len(offsets)))

    def binary(self) -> pa.Array:
        """View keys that have no gaps as an Arrow array."""
        data, offsets = self.packed()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)


@dataclass(slots=True)
class Coded:
    """Rows as places in a dictionary of keys."""

    entries: Keys
    codes: NDArray[np.uint32]
    present: Mask | None

    def __len__(self) -> int:
        return len(self.codes)

    def batch(self, weights: Reals, start: int = 0, picked: Mask | None = None) -> Batch:
        """As `Keys.batch`."""
        codes = self.codes[start:]
        codes = codes if picked is None else codes[: len(picked)].compress(picked)
        remembered = len(self.entries) if len(self.entries) <= _MOST_REMEMBERED else 0
        return *self.entries.batch(weights)[:5], frozen(codes), np.zeros(remembered, np.int64)

    def lengths(self) -> Indices:
        return self.entries.lengths().take(self.codes)

    def total_length(self) -> int:
        return int(self.lengths().sum())

    def none_longer_than(self, longest: int) -> bool:
        return self.entries.none_longer_than(longest)


def keys_of(items: Sequence[bytes]) -> Keys:
    return Keys(np.frombuffer(b"".join(items), np.uint8), np.cumsum([0, *map(len, items)]))


def both(first: Mask | None, second: Mask | None) -> Mask | None:
    """Return where two masks hold; None holds everywhere."""
    return second if first is None else first if second is None else first & second


def encode(column: pa.Array) -> tuple[Kind | None, Keys]:
    """Return what a column holds, or None if all is missing, and its keys."""
    if type(column) in _TEXTS and column.null_count < len(column):
        return "text", Keys.of_binary(column)
    column = whole(column)
    kind = column.type
    if column.null_count == len(column):
        return None, encode_numbers(np.zeros(len(column), np.int64), np.zeros(len(column), bool))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        wide = "f8" if pa.types.is_floating(kind) else "u8" if kind == pa.uint64() else "i8"
        numbers = values_of(column.cast(pa.type_for_alias(wide)), wide, 0)
        keys = encode_numbers(numbers, present(column) if column.null_count else None)
        return "number" if keys.present is None or keys.present.any() else None, keys
    if kind in (pa.binary(), pa.large_binary()):
        return "bytes", Keys.of_binary(column)
    if pa.types.is_fixed_size_binary(kind) or pa.types.is_binary_view(kind):
        return "bytes", Keys.of_binary(column.cast(pa.large_binary()))
    if isinstance(kind, pa.BaseExtensionType):
        return encode(column.storage)
    if pa.types.is_nested(kind):
        raise InputError(f"an item cannot be a {kind}; for lists of items, count baskets")
    return "text", Keys.of_binary(column.cast(pa.large_string()))


def encode_rows(column: pa.Array) -> tuple[Kind | None, Keys | Coded]:
    """As `encode`, but a dictionary that is shorter than its rows stays one."""
    if not isinstance(column, pa.DictionaryArray) or not 0 < len(column.dictionary) < len(column):
        return encode(column)
    (kind, entries), codes = encode(column.dictionary), codes_of(column)
    mask = present(column) if column.null_count else None
    mask = both(mask, None if entries.present is None else entries.present[codes])
    return kind if mask is None or mask.any() else None, Coded(entries, codes, mask)


def encode_numbers(numbers: NDArray[Any], mask: Mask | None = None) -> Keys:
    """Encode int64, uint64 or float64, so that equal numbers have equal keys."""
    words, tags = numbers, None
    if numbers.dtype.kind == "u":
        tags = (numbers >= 2**63) * UNSIGNED
    elif numbers.dtype.kind == "f":
        if (missing := np.isnan(numbers)).any():
            mask, numbers = both(mask, ~missing), np.where(missing, 0, numbers)
        is_whole = (numbers == np.floor(numbers)) & (numbers >= -(2.0**63)) & (numbers < 2.0**64)
        sizes = np.abs(np.where(is_whole, numbers, 0)).astype(np.uint64)
        words = np.where(is_whole, np.where(numbers < 0, -sizes, sizes), numbers.view(np.uint64))
        tags = np.where(is_whole, (numbers >= 2.0**63) * UNSIGNED, _REAL)
    data = np.ascontiguousarray(words).view(np.uint8)
    if tags is None or not tags.any():
        return Keys(data, None, mask, width=8)
    tagged = np.column_stack([data.reshape(-1, 8), tags.astype(np.uint8)])
    kept = np.ones(tagged.shape, bool)
    kept[:, 8] = tags > 0
    return Keys(tagged[kept], np.append(0, np.cumsum(8 + (tags > 0))), mask)


def decode(kind: Kind, keys: pa.Array) -> pa.Array:
    """Return the values of keys."""
    if kind == "bytes":
        return keys.cast(pa.binary())
    if kind == "text":
        try:
            return keys.cast(pa.string())
        except pa.ArrowInvalid:  # Arrow hands over invalid UTF-8 unchecked
            return text_array(item.decode(errors="replace") for item in keys.to_pylist())
    items = keys.to_pylist()
    words = np.frombuffer(b"".join(item[:8].ljust(8, b"\0") for item in items), np.int64)
    tags = np.array([item[8] if len(item) > 8 else 0 for item in items])
    if not tags.any():
        return pa.array(words)
    if (tags != _REAL).all() and (words[tags == 0] >= 0).all():
        return pa.array(words.view(np.uint64))
    others = np.where(tags == _REAL, words.view(np.float64), words.view(np.uint64))
    return pa.array(np.where(tags == 0, words, others))


_LONG_PREFIX = 255


def join(left: Keys | Coded, right: Keys | Coded) -> Keys:
    """Make one key of each row's two: the left one's length, then both."""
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


@lean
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
