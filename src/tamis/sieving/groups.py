"""Numbers for the keys of groups and joins, and for the distinct values of an array."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen, present, whole
from tamis.columns.tables import find_column
from tamis.core.errors import InputError
from tamis.jit import lean
from tamis.jit.bytewise import Bytes, get_byte, get_half, get_word, times
from tamis.sieving.aggregates import Ints
from tamis.sql.expressions import Rows
from tamis.sql.operators import known

Key = tuple[str | None, ...]
_LONGEST = 7


class Keys:
    """Numbers keys in order of arrival, as text, so that 7 in one file meets 7.0 in another.

    Past `most` keys, a new one gets the number -1.
    """

    def __init__(self, columns: Sequence[str], most: int) -> None:
        self.columns, self.most = tuple(columns), most
        self.known: dict[Key, int] = {}

    def of_rows(self, rows: Rows) -> Ints:
        """Return the number of each row's key."""
        codes, keys = _encoded(rows, self.columns[0])
        for name in self.columns[1:]:
            more, parts = _encoded(rows, name)
            pairs, found = _encode(pa.array(codes * len(parts) + more))
            codes = pairs.to_numpy().astype(np.int64)
            keys = [keys[at // len(parts)] + parts[at % len(parts)] for at in found.to_pylist()]
        return self.of_keys(keys).take(codes)

    def of_keys(self, keys: Iterable[Key]) -> Ints:
        """Return the number of each key."""
        seen, most = self.known, self.most
        return np.fromiter(
            (
                seen.setdefault(key, len(seen)) if len(seen) < most else seen.get(key, -1)
                for key in keys
            ),
            np.int64,
        )

    def ranks(self) -> Ints:
        """Return each key's place in the order of text, with NULL last."""
        keys = [[(part is None, part) for part in key] for key in self.known]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _encoded(rows: Rows, name: str) -> tuple[Ints, list[Key]]:
    """Return each row's place among a column's values, which are in order of arrival."""
    column = rows.column(find_column(rows.schema.names, name))
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    try:
        if isinstance(column, pa.DictionaryArray):
            codes, used = _encode(column.indices)
            values = whole(column.dictionary).take(used)
        else:
            codes, values = _encode_short_texts(column := whole(column)) or _encode(column)
        texts = known(values).cast(pa.large_string()).to_pylist()
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, which cannot be a key") from None
    return codes.to_numpy().astype(np.int64), [(text,) for text in texts]


def _encode(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    coded = column.dictionary_encode("encode")
    return coded.indices, coded.dictionary


def _encode_short_texts(column: pa.Array) -> tuple[pa.Array, pa.Array] | None:
    """Return what `dictionary_encode` does, as indices and bytes; None unless all is short text.

    Arrow hashes numbers four times as fast as text of mixed lengths.

    >>> [part.to_pylist() for part in _encode_short_texts(pa.array(["a", None, "", "a"]))]
    [[0, 1, 2, 0], [b'a', None, b'']]
    """
    if column.type not in (pa.string(), pa.large_string()) or not len(column):
        return None
    step, (_, offsets, data) = 4 if column.type == pa.string() else 8, column.buffers()
    ends = frozen(np.frombuffer(offsets, np.uint8)[step * column.offset :])
    words = np.empty(len(column), np.int64)
    if not _pack(frozen(np.frombuffer(data or b"", np.uint8)), ends, step, words):
        return None
    nulls = ~present(column) if column.null_count else None
    coded = pa.array(words, mask=nulls).dictionary_encode("encode")
    texts = [
        None if word is None else (word >> 3).to_bytes(_LONGEST, "little")[: word & 7]
        for word in coded.dictionary.to_pylist()
    ]
    return coded.indices, pa.array(texts, pa.binary())


@lean
def _pack(data: Bytes, offsets: Bytes, step: int, words: Ints) -> bool:
    end = get_word(offsets, 0) if step == 8 else get_half(offsets, 0)
    for row in range(len(words)):
        at, place = end, step * (row + 1)
        end = get_word(offsets, place) if step == 8 else get_half(offsets, place)
        if end - at > _LONGEST:
            return False
        if at + 8 <= len(data):
            word = get_word(data, at) & (1 << 8 * (end - at)) - 1
        else:
            word = 0
            for index in range(end - at):
                word |= get_byte(data, at + index) << 8 * index
        words[row] = times(word, 8) | end - at
    return True


def number_distinct(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values in order, and each value's place among them."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least >= 4 * len(values):
        return np.unique(values, return_inverse=True)
    # Where values lie close together, marking them is many times faster than sorting.
    ranks = np.zeros(most - least + 1, np.int64)
    distinct, places = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = _mark(values, least, ranks, distinct, places)
    return distinct[:count], places


@lean
def _mark(values: Ints, least: int, ranks: Ints, distinct: Ints, places: Ints) -> int:
    for index in range(len(values)):
        ranks[values[index] - least] = 1
    count = 0
    for offset in range(len(ranks)):
        distinct[count] = least + offset
        ranks[offset], count = count, count + ranks[offset]
    for index in range(len(values)):
        places[index] = ranks[values[index] - least]
    return count
