"""A short cut through the regular blocks of a large CSV file, at over twice Arrow's speed.

It takes a block only if each line has the right count of cells, and quotes are used as in RFC 4180.
Every other block, and every unusual number, is read the usual way.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis._raw import LINE
from tamis.batch.buffers import array_of, only, text_bytes
from tamis.sources.blocks import Block
from tamis.sources.decimal_kernels import read_decimals
from tamis.sources.dialect import Dialect
from tamis.sources.grid_kernels import (
    Bytes,
    Places,
    copy_cells,
    find_ends,
    has_only_rows,
    has_open_line,
    room_for,
)
from tamis.sources.numerals import Numerals


def read_grid(
    block: Block,
    dialect: Dialect,
    width: int,
    wanted: Mapping[int, Numerals | None],
    header: bytes = b"",
) -> pa.Table | None:
    """Return the wanted columns, named by their places, or None if the block is not regular."""
    data, rows, delimiter = block.codes, len(block), ord(dialect.delimiter)
    ends = np.empty(rows * width + 128, np.int32)
    cells, doubled = find_ends(data, _tail(block), delimiter, ends)
    if rows == 0 or cells != rows * width:
        return None
    ends = ends[: cells + 1]
    if not has_only_rows(data, ends, width, delimiter, np.frombuffer(header, np.uint8)):
        return None
    columns, firsts = [], np.arange(0, rows * width, width, dtype=np.int32)
    for place, numerals in wanted.items():
        column = _numbers(block, ends[place:], width, numerals) if numerals else None
        if column is None:
            column = cell_texts(block, ends[place:], firsts)
            column = _undoubled(column) if doubled else column
        columns.append(column)
    return pa.Table.from_arrays(columns, list(map(str, wanted)))


def has_balanced_quotes(block: Block) -> bool:
    """Tell whether each line has an even count of quotes."""
    return not has_open_line(block.codes, _tail(block))


def _tail(block: Block) -> Bytes:
    rest = block.data[len(block.data) // LINE * LINE :]
    return np.frombuffer(rest.ljust(LINE, b"\0"), np.uint8)


def _undoubled(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(texts, '""', '"') if b'"' in text_bytes(texts)[1] else texts


def _numbers(block: Block, ends: Places, width: int, numerals: Numerals) -> pa.Array | None:
    """Return a column as numbers, unless it has a cell that must be shown as it was written."""
    numbers = np.empty(len(block))
    mark = ord(numerals.mark) if numerals.mark else -1
    if read_decimals(block.codes, ends, width, mark, numbers):
        others = np.flatnonzero(np.isnan(numbers)).astype(np.int32)
        numbers[others], strays = numerals.read(cell_texts(block, ends, others * width))
        if strays.any():
            return None
    return array_of(numbers, ~np.isnan(numbers))


def cell_texts(block: Block, ends: Places, cells: Places) -> pa.Array:
    """Return some cells as written, without their quotes; an empty one is null."""
    offsets = np.zeros(len(cells) + 1, np.int32)
    data = np.empty(room_for(ends, cells), np.uint8)
    empty = copy_cells(block.codes, ends, cells, offsets, data)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    texts = pa.Array.from_buffers(pa.string(), len(cells), buffers)
    return only(texts, np.diff(offsets) > 0) if empty else texts
