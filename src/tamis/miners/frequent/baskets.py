"""Baskets as keys: each of a basket's items, and each pair of them.

A pair's key is `join` of its items, in order. An item alone is paired with the empty key, which is
why empty text is no item of a basket. Counts per hour or weekday have that joined in front.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import values_of
from tamis.core.errors import InputError
from tamis.jit import lean
from tamis.miners.frequent.encoding import Indices, Keys, Mask, encode, join
from tamis.miners.frequent.items import Columns, Form, column_of, is_list
from tamis.miners.frequent.settings import Settings

LARGEST_BASKET = 1000
_KEY_BYTES_AT_ONCE = 2**21
_MOST_PREFIX = 7


class Baskets:
    """Baskets without repeats, as positions in a sorted list of their items."""

    def __init__(self, columns: Columns) -> None:
        if len(columns) != 1:
            raise InputError("baskets come in one column, with a list of items in each row")
        sizes, items = _flattened(*columns.values())
        self.present: Mask | None = sizes >= 0
        kind, keys = encode(items)
        self.form = kind and Form((kind,))
        usable = keys.lengths() > 0
        usable &= True if keys.present is None else keys.present
        coded = keys.binary().dictionary_encode()
        ranked = pc.sort_indices(coded.dictionary)
        self.items = Keys.of_binary(coded.dictionary.take(ranked))
        ranks = np.argsort(values_of(ranked, np.uint64, 0))
        distinct = max(len(ranks), 1)
        owners = np.repeat(np.arange(len(sizes)), np.maximum(sizes, 0))
        members = np.sort((owners * distinct + ranks[values_of(coded.indices, "i4", 0)])[usable])
        owners, self.members = np.divmod(members[np.diff(members, prepend=-1) > 0], distinct)
        self.sizes = np.bincount(owners, minlength=len(sizes))
        self.starts = np.append(0, np.cumsum(self.sizes))
        self._longest_item = np.zeros(len(sizes), np.int64)
        np.maximum.at(self._longest_item, owners, self.items.lengths()[self.members])

    def __len__(self) -> int:
        return len(self.sizes)

    def lengths(self) -> Indices:
        """Return a bound on the longest key of each basket."""
        return self._longest_item * np.minimum(self.sizes, 2) + _MOST_PREFIX

    def slices(self, wanted: Mask) -> Iterator[tuple[int, int]]:
        """Cut the baskets into stretches whose keys take little room."""
        room = np.cumsum(self._key_counts(wanted, 0, len(self)) * (self.lengths() + 64) + 64)
        cuts = np.flatnonzero(np.diff(room // _KEY_BYTES_AT_ONCE)) + 1
        return zip([0, *cuts.tolist()], [*cuts.tolist(), len(self)], strict=True)

    def keys(
        self, start: int, stop: int, wanted: Mask, groups: NDArray[np.uint8] | None
    ) -> tuple[Keys, Indices]:
        """Return the keys of some baskets, and how many each has."""
        counts = self._key_counts(wanted, start, stop)
        members = self.members[self.starts[start] : self.starts[stop]]
        used = self.items.binary().take(members)
        lefts, rights = np.empty((2, counts.sum()), np.int64)
        _pair_up(self.sizes[start:stop], counts, lefts, rights)
        items = with_empty(Keys.of_binary(used))
        keys = join(items.at(lefts), items.at(rights))
        return keys if groups is None else in_groups(keys, np.repeat(groups, counts)), counts

    def _key_counts(self, wanted: Mask, start: int, stop: int) -> Indices:
        sizes = self.sizes[start:stop] * wanted[start:stop]
        return sizes * (sizes + 1) // 2


def with_empty(keys: Keys) -> Keys:
    """Return the keys, and an empty one after them."""
    data, offsets = keys.packed()
    return Keys(data, np.append(offsets, offsets[-1]))


def alone(items: Keys) -> Keys:
    """Return the keys under which items are counted by themselves."""
    return join(items, Keys(items.data[:0], np.zeros(len(items) + 1, np.int64)))


def in_groups(keys: Keys, groups: NDArray[Any]) -> Keys:
    return join(Keys(groups.astype(np.uint8), None, width=1), keys)


def groups_of(times: NDArray[np.int64], settings: Settings) -> NDArray[np.uint8]:
    """Return each time's hour of day, or its weekday from Monday as 0."""
    stamps = pa.array(times // 10**9, pa.timestamp("s", settings.timezone))
    groups = pc.hour(stamps) if settings.per == "hour" else pc.day_of_week(stamps)
    return values_of(groups, np.int64, 0).astype(np.uint8)


def _flattened(values: Any) -> tuple[Indices, pa.Array]:
    """Return each basket's size, -1 if it is missing, and all their items."""
    is_arrow = isinstance(values, pa.Array) or hasattr(values, "__arrow_c_stream__")
    if is_arrow and str(getattr(values, "dtype", "")) != "object":
        column = column_of(values)
        if pa.types.is_null(column.type):
            return np.full(len(column), -1), column
        if not is_list(column.type):
            raise InputError(f"a basket is a list of items, not {column.type}")
        sizes = pc.list_value_length(column).cast(pa.int64())
        return values_of(sizes, np.int64, -1), column.flatten()
    if not isinstance(values, Iterable):
        raise InputError(f"expected a sequence of baskets, not {type(values).__name__}")
    sizes, items = [], list[Any]()
    for basket in values:
        if basket is None or (isinstance(basket, float) and basket != basket):
            sizes.append(-1)
        elif isinstance(basket, str | bytes) or not isinstance(basket, Iterable):
            raise InputError(f"a basket is a list of items, not {basket!r:.60}")
        else:
            before = len(items)
            items.extend(basket.tolist() if isinstance(basket, np.ndarray) else basket)
            sizes.append(len(items) - before)
    return np.array(sizes, np.int64), column_of(items)


@lean
def _pair_up(sizes: Indices, counts: Indices, lefts: Indices, rights: Indices) -> None:
    nothing = start = key = 0
    for size in sizes:
        nothing += size
    for basket in range(len(sizes)):
        stop = start + sizes[basket]
        for left in range(start, stop if counts[basket] else start):
            for right in range(left, stop):
                lefts[key], rights[key] = left, nothing if right == left else right
                key += 1
        start = stop
