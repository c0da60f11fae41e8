"""Telling the keys of rows, and parting rows by them."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import values_of, whole
from tamis.columns.tables import find_column, to_column, unique_name
from tamis.core.dealt import Key, Places, sorting
from tamis.core.errors import InputError

LONGEST_KEY = 240  # bytes, as JSON


def read_keys(rows: pa.RecordBatch, by: Sequence[str]) -> tuple[list[Key | None], Places]:
    """Return the distinct keys in order of appearance, and each row's place among them.

    A key with an empty cell is None.
    """
    columns = [_distinct(rows.column(find_column(rows.schema.names, name))) for name in by]
    if len(columns) == 1:
        texts, codes = columns[0]
        return [(text,) if text else None for text in texts], codes
    codes = columns[0][1]
    for texts, more in columns[1:]:
        pairs = pa.array(codes * len(texts) + more).dictionary_encode()
        codes = values_of(pairs.indices, np.int32, 0).astype(np.int64)
    firsts = first_rows(codes)
    cells = ([texts[code] for code in own[firsts].tolist()] for texts, own in columns)
    return [key if all(key) else None for key in zip(*cells, strict=True)], codes


def key_of(cells: Sequence[Any]) -> Key | None:
    """Return the key that `read_keys` gives for these values."""
    texts = [
        str(cell) if type(cell) in (str, int) else _distinct(to_column([cell]))[0][0]
        for cell in cells
    ]
    return tuple(texts) if all(texts) else None


def with_key(
    rows: pa.RecordBatch, by: Sequence[str], key: str | Sequence[str] | None
) -> pa.RecordBatch:
    """Put the key's columns before rows. With no key, they are empty."""
    cells = [None] * len(by) if key is None else [key] if isinstance(key, str) else key
    for place, (name, cell) in enumerate(zip(by, cells, strict=True)):
        column = pa.repeat(pa.scalar(cell, pa.string()), len(rows))
        rows = rows.add_column(place, unique_name(name, rows.schema.names), column)
    return rows


def check_key(key: Key) -> None:
    """Refuse a key that is too long to keep."""
    if len(msgspec.json.encode(key)) > LONGEST_KEY:
        raise InputError(f"the key {', '.join(key)[:40]!r}… is over {LONGEST_KEY} bytes long")


def first_rows(codes: Places) -> Places:
    """Return the first row of each code that occurs, in order."""
    firsts = np.full(codes.max() + 1, len(codes))
    np.minimum.at(firsts, codes, np.arange(len(codes)))
    return np.sort(firsts[firsts < len(codes)])


def parted(places: Places) -> Iterator[tuple[int, Places]]:
    """Yield each place that occurs, with its rows in order."""
    counts = np.bincount(places)
    order, ends = sorting(places, len(counts)), counts.cumsum().tolist()
    for place in np.flatnonzero(counts).tolist():
        yield place, order[ends[place] - counts[place] : ends[place]]


def _distinct(column: pa.Array) -> tuple[list[str], Places]:
    if pa.types.is_null(column.type):
        return [""], np.zeros(len(column), np.int64)
    try:
        coded = whole(column).dictionary_encode("encode")
        texts = coded.dictionary.cast(pa.large_string()).to_pylist()
    except pa.ArrowException as error:
        raise InputError(f"a key is text, a number or a time, not {column.type}") from error
    codes = values_of(coded.indices, np.int32, 0).astype(np.int64)
    if pa.types.is_floating(column.type):  # whole numbers come so from a column with gaps
        texts = list(map(_number_text, coded.dictionary.to_pylist()))
    return [text or "" for text in texts], codes


def _number_text(number: float | None) -> str:
    if number is None or number != number:
        return ""
    return str(int(number)) if number.is_integer() else repr(number)
