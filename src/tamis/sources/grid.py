"""A short cut through the regular blocks of a large CSV file, at over twice Arrow's speed.

It takes a block only if each line has the right count of cells and no quote hides a delimiter.
Every other block, and every unusual number, is read the usual way.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tamis.batch.buffers import array_of, only
from tamis.sources.blocks import NEWLINE, Block
from tamis.sources.dialect import Dialect
from tamis.sources.grid_kernels import Places, copy_cells, count_quoted, list_bits, read_decimals
from tamis.sources.numerals import Numerals


def read_grid(
    block: Block, dialect: Dialect, width: int, wanted: Mapping[int, Numerals | None]
) -> pa.Table | None:
    """Return the wanted columns, named by their places, or None if the block is not regular."""
    data, rows = block.codes, len(block)
    marks = data == NEWLINE
    marks |= data == ord(dialect.delimiter)
    if rows == 0 or np.count_nonzero(marks) != rows * width:
        return None
    words = np.zeros(len(data) // 64 + 1, "<u8")
    words.view(np.uint8)[: -(-len(data) // 8)] = np.packbits(marks, bitorder="little")
    ends = np.empty(rows * width + 1, np.int32)
    ends[0] = -1
    list_bits(words, ends[1:])
    if (data[ends[width::width]] != NEWLINE).any():
        return None
    if b'"' in block.data and np.count_nonzero(data == ord('"')) != 2 * count_quoted(data, ends):
        return None
    columns = []
    for place, numerals in wanted.items():
        cells = np.arange(place, rows * width, width, dtype=np.int32)
        numbers = _numbers(block, ends, cells, width, numerals) if numerals else None
        columns.append(_texts(block, ends, cells) if numbers is None else numbers)
    return pa.Table.from_arrays(columns, list(map(str, wanted)))


def _numbers(
    block: Block, ends: Places, cells: Places, width: int, numerals: Numerals
) -> pa.Array | None:
    """Return a column as numbers, unless it has a cell that must be shown as it was written."""
    numbers = np.empty(len(cells))
    mark = ord(numerals.mark) if numerals.mark else -1
    if not read_decimals(block.codes, ends[cells[0] :], width, mark, numbers):
        return array_of(numbers)
    others = np.flatnonzero(np.isnan(numbers))
    numbers[others], strays = numerals.read(_texts(block, ends, cells[others]))
    return None if strays.any() else array_of(numbers, ~np.isnan(numbers))


def _texts(block: Block, ends: Places, cells: Places) -> pa.Array:
    offsets = np.zeros(len(cells) + 1, np.int32)
    data = np.empty(int((ends[1:].take(cells) - ends.take(cells)).sum()), np.uint8)
    copy_cells(block.codes, ends, cells, offsets, data)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return only(pa.Array.from_buffers(pa.string(), len(cells), buffers), np.diff(offsets) > 0)
