"""The ways in which files write baskets, brought to one column of lists."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import is_text, truths, whole
from tamis.core.errors import InputError
from tamis.miners.frequent.baskets import LARGEST_BASKET
from tamis.miners.frequent.items import is_list

_JSON_LIST = msgspec.json.Decoder(list[str | int | float | bool | None])
_MOST_OPEN_ROWS = 100 * LARGEST_BASKET
_REMEMBERED_IDS = 2**16


def baskets_in(batch: pa.RecordBatch, separator: str) -> Any:
    """Read a list, a JSON list or separated text. Several columns give items such as `size=L`."""
    if batch.num_columns > 1:
        named = [
            pc.binary_join_element_wise(name, _as_text(column), "=")
            for name, column in zip(batch.schema.names, batch.columns, strict=True)
        ]
        by_row = np.arange(len(named) * len(batch)).reshape(len(named), -1).T.ravel()
        cells = pa.concat_arrays(named).take(by_row)
        return pa.FixedSizeListArray.from_arrays(cells, len(named))
    column = whole(batch.column(0))
    if is_list(column.type):
        return column
    texts = column if is_text(column.type) else _as_text(column)
    if truths(pc.starts_with(texts, "[")).any():
        return [_parsed(text, separator) for text in texts.to_pylist()]
    lists = pc.split_pattern(texts, separator)
    items = pc.ascii_trim_whitespace(lists.values)
    return pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())


class SeenIds:
    """Notices a basket's id that comes again after others, in bounded memory.

    It remembers the first ids, which catches a file sorted by item, and the latest, which catches
    tills that write side by side.
    """

    def __init__(self) -> None:
        self._first = self._latest = pa.array([], pa.string())
        self._waiting: list[pa.Array] = []
        self._again = self._count = 0

    def add(self, ids: pa.Array) -> None:
        """Take the id of each run of rows."""
        self._waiting.append(ids.drop_null())
        self._count += len(ids)
        if self._count >= _REMEMBERED_IDS or len(self._waiting) >= 1024:
            self._look()

    @property
    def again(self) -> int:
        """At least how many runs had the id of an earlier one."""
        self._look()
        return self._again

    def _look(self) -> None:
        known = pa.concat_arrays([self._first, self._latest])
        distinct = pa.concat_arrays([known, *self._waiting]).unique()
        self._again += sum(map(len, self._waiting)) - (len(distinct) - len(known))
        self._first, later = distinct[:_REMEMBERED_IDS], distinct[_REMEMBERED_IDS:]
        self._latest, self._waiting, self._count = later[-_REMEMBERED_IDS:], [], 0


def gather_orders(
    batches: Iterable[pa.RecordBatch], key: str, item: str, seen: SeenIds
) -> Iterator[pa.RecordBatch]:
    """Turn each run of rows with one key into a row, with a list of the run's items."""
    open_rows = None
    for batch in batches:
        columns = [_as_text(column) if name in (key, item) else column for name, column in
                   zip(batch.schema.names, batch.columns, strict=True)]  # fmt: skip
        batch = pa.RecordBatch.from_arrays(columns, batch.schema.names)
        if open_rows is not None:
            batch = pa.concat_batches([open_rows, batch.cast(open_rows.schema)])
        keys = batch.column(key)
        starts = np.flatnonzero(np.append(True, ~truths(pc.equal(keys[1:], keys[:-1]))))
        open_rows = batch[starts[-1] :]
        if len(open_rows) > _MOST_OPEN_ROWS:
            raise InputError(f"one {key} has more than {_MOST_OPEN_ROWS:,} rows, the limit")
        if len(starts) > 1:
            seen.add(keys.take(starts[:-1]))
            yield _gathered(batch, starts, item)
    if open_rows is not None:
        seen.add(open_rows.column(key)[:1])
        yield _gathered(open_rows, np.array([0, len(open_rows)]), item)


def _gathered(batch: pa.RecordBatch, edges: Any, item: str) -> pa.RecordBatch:
    lists = pa.ListArray.from_arrays(pa.array(edges.astype(np.int32)), batch.column(item))
    firsts = batch.take(edges[:-1])
    return firsts.set_column(batch.schema.get_field_index(item), item, lists)


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return whole(column).cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"{column.type} cannot be the item of a basket") from error


def _parsed(text: str | None, separator: str) -> list[str] | None:
    if text is None:
        return None
    try:
        return [str(item) for item in _JSON_LIST.decode(text) if item is not None]
    except msgspec.DecodeError:
        return [item.strip(" \t\n\r\v\f") for item in text.split(separator)]
