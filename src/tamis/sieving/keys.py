"""Numbers for the keys of groups and joins."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import whole
from tamis.columns.tables import find_column
from tamis.core.errors import InputError
from tamis.sieving.short_texts import encode_texts
from tamis.sieving.tally_kernels import Ints
from tamis.sql.expressions import Rows
from tamis.sql.operators import known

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
            codes, values = encode_texts(column := whole(column)) or _encode(column)
        texts = known(values).cast(pa.large_string()).to_pylist()
    except pa.ArrowException:
        raise InputError(f"column {name!r} holds {column.type}, which cannot be a key") from None
    return codes.to_numpy().astype(np.int64), [(text,) for text in texts]


def _encode(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    coded = column.dictionary_encode("encode")
    return coded.indices, coded.dictionary
