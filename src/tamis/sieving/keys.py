"""Numbers for the keys of groups and joins."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tamis.batch.buffers import array_of, only, values_of
from tamis.batch.numbers import to_numbers
from tamis.errors import InputError
from tamis.sieving.expressions import Rows, column_of
from tamis.sieving.tally_kernels import Ints

Key = tuple[str | None, ...]


class Keys:
    """Numbers keys in order of arrival, as text, so that 7 in one file meets 7.0 in another.

    Past `most` keys, a new one gets the number -1.
    """

    def __init__(self, columns: Sequence[str], most: int) -> None:
        self.columns, self.most = tuple(columns), most
        self.known: dict[Key, int] = {}

    def of_rows(self, rows: Rows) -> Ints:
        """Return the number of each row's key."""
        codes = np.zeros(rows.num_rows, np.int64)
        parts: list[list[str | None]] = []
        for name in self.columns:
            indices, texts = _encode(column_of(rows, name), name)
            if not parts:
                codes, parts = indices, [texts]
                continue
            codes, pairs = _distinct(array_of(codes * len(texts) + indices))
            earlier, latest = np.divmod(values_of(pairs, np.int64, 0), len(texts))
            parts = [_take(part, earlier) for part in parts] + [_take(texts, latest)]
        return self.of_keys(zip(*parts, strict=True))[codes]

    def of_keys(self, keys: Iterable[Key]) -> Ints:
        """Return the number of each key."""
        known, most = self.known, self.most
        return np.fromiter(
            (
                known.setdefault(key, len(known)) if len(known) < most else known.get(key, -1)
                for key in keys
            ),
            np.int64,
        )

    def ranks(self) -> Ints:
        """Return each key's place in the order of text, with NULL last."""
        keys = [[(part is None, part) for part in key] for key in self.known]
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _take(texts: list[str | None], indices: Ints) -> list[str | None]:
    return [texts[index] for index in indices.tolist()]


def _distinct(column: pa.Array) -> tuple[Ints, pa.Array]:
    encoded = column.dictionary_encode(null_encoding="encode")
    return values_of(encoded.indices, np.int32, 0).astype(np.int64), encoded.dictionary


def _encode(column: pa.Array, name: str) -> tuple[Ints, list[str | None]]:
    if pa.types.is_floating(column.type):
        column = only(column, ~np.isnan(to_numbers(column)))
    try:
        indices, distinct = _distinct(column)
        return indices, distinct.cast(pa.large_string()).to_pylist()
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, which cannot be a key") from None
