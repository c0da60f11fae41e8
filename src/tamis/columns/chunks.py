"""Iterators of tables, such as pandas' chunked reader."""

from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from tamis.columns.tables import to_table


def in_parts(rows: Any, *beside: object) -> Iterable[Any]:
    """Return the tables of an iterator, to be taken one by one. Any other rows are a list of one.

    `beside` is what else the call was given. If any of it has a value for each row, rather than
    naming a column, the tables are joined.

    >>> [len(part) for part in in_parts(iter([pa.table({"a": [1, 2]})] * 2))], in_parts(iter("ab"))
    ([2, 2], [['a', 'b']])
    """
    if not hasattr(rows, "__next__") or hasattr(rows, "__arrow_c_stream__"):
        return [rows]
    first = list(islice(rows, 1))
    if not (first and hasattr(first[0], "columns")):
        return [[*first, *rows]]
    if all(value is None or isinstance(value, str) for value in beside):
        return chain(first, rows)
    return [pa.concat_tables(map(to_table, chain(first, rows)), promote_options="permissive")]
