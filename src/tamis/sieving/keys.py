"""Numbers for the keys of groups and joins."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import array_of, only, values_of, whole
from tamis.columns.codes import codes_of
from tamis.columns.numbers import to_numbers
from tamis.core.errors import InputError
from tamis.sieving.numbering import number_by_arrival
from tamis.sieving.short_texts import as_words
from tamis.sieving.tally_kernels import Ints
from tamis.sql.expressions import Rows, coded_column_of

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
        columns = {name: coded_column_of(rows, name) for name in self.columns}
        codes, firsts = number_by_arrival(
            [_words(column, name) for name, column in columns.items()]
        )
        texts = [_texts(column, firsts, name) for name, column in columns.items()]
        return self.of_keys(zip(*texts, strict=True)).take(codes)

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


def _words(column: pa.Array, name: str) -> Ints:
    """Return a number for each row. Rows with the same number have the same key."""
    if isinstance(column, pa.DictionaryArray):
        return codes_of(column, missing=len(column.dictionary)).astype(np.int64)
    if pa.types.is_integer(column.type) and not column.null_count:
        return values_of(column, str(column.type), 0).astype(np.int64, copy=False)
    if (words := as_words(column)) is not None:
        return words
    try:
        return values_of(column.dictionary_encode("encode").indices, np.int32, 0).astype(np.int64)
    except pa.ArrowException:
        raise _no_key(column, name) from None


def _texts(column: pa.Array, rows: Ints, name: str) -> list[str | None]:
    values = whole(column.take(array_of(rows)))
    if pa.types.is_floating(values.type):
        values = only(values, ~np.isnan(to_numbers(values)))
    try:
        texts: list[str | None] = values.cast(pa.large_string()).to_pylist()
    except pa.ArrowException:
        raise _no_key(values, name) from None
    return texts


def _no_key(column: pa.Array, name: str) -> InputError:
    return InputError(f"column {name!r} holds {column.type}, which cannot be a key")
