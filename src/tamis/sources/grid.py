"""A short cut through the regular blocks of a large CSV file, at over twice Arrow's speed.

It takes a block only if each row has the right count of cells, and quotes are used as in RFC 4180.
Every other block, and every unusual number, is read the usual way.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import array_of, only, text_bytes
from tamis.jit.bytewise import LINE
from tamis.sources.blocks import Block
from tamis.sources.decimal_kernels import COLUMN, read_decimals
from tamis.sources.grid_kernels import Places, copy_cells, find_ends, has_only_rows, room_for
from tamis.sources.numerals import Numerals
from tamis.sources.records import MAX_RECORD_BYTES


class Decimals(NamedTuple):
    """A column's numbers, and how many of its NaN stand for a cell that was not read."""

    values: NDArray[np.float64]
    unread: int


@dataclass(frozen=True)
class Grid:
    """Reads rows of one shape. `wanted` has the columns by place, and how numbers are written."""

    delimiter: str
    width: int
    wanted: Mapping[int, Numerals | None]
    header: bytes = b""

    def regular_bytes(self, block: Block) -> int:
        """Return the size of a block's whole rows if they are regular, and else 0."""
        found = self._ends(block)
        return int(found[0][-1]) + 1 if found else 0

    def read(self, block: Block) -> tuple[dict[int, pa.Array], Places] | None:
        """Return the wanted columns and where each row starts, or None for an irregular block."""
        found = self._ends(block)
        if found is None or found[0][-1] + 1 < len(block.data):
            return None
        (ends, doubled), columns = found, {}
        firsts = np.arange(0, len(ends) - 1, self.width, dtype=np.int32)
        marks = {place: numerals.mark for place, numerals in self.wanted.items() if numerals}
        decimals = plain_decimals(block, ends, self.width, marks) if marks else {}
        for place, numerals in self.wanted.items():
            column = numerals and _numbers(block, ends[place:], firsts, decimals[place], numerals)
            if column is None:
                column = cell_texts(block, ends[place:], firsts)
                column = _undoubled(column) if doubled else column
            columns[place] = column
        return columns, ends[:: self.width] + 1

    def _ends(self, block: Block) -> tuple[Places, bool] | None:
        data, width, delimiter = block.codes, self.width, ord(self.delimiter)
        tail = block.data[len(data) // LINE * LINE :].ljust(LINE, b"\0")
        ends = np.empty(len(block) * width + 128, np.int32)
        cells, rows, doubled = find_ends(data, np.frombuffer(tail, np.uint8), delimiter, ends)
        if not 0 < rows * width <= cells:
            return None
        ends = ends[: rows * width + 1]
        if rows < len(block) and np.diff(ends[::width]).max() > MAX_RECORD_BYTES:
            return None
        regular = has_only_rows(data, ends, width, delimiter, np.frombuffer(self.header, np.uint8))
        return (ends, doubled) if regular else None


def _undoubled(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(texts, '""', '"') if b'"' in text_bytes(texts)[1] else texts


def plain_decimals(
    block: Block, ends: Places, width: int, marks: Mapping[int, str | None]
) -> dict[int, Decimals]:
    """Read the columns at some places, each with its decimal mark."""
    columns = np.array([(at, ord(mark) if mark else -1, 0) for at, mark in marks.items()], COLUMN)
    values = np.empty((len(columns), (len(ends) - 1) // width))
    read_decimals(block.codes, ends, width, columns, values)
    return dict(zip(marks, map(Decimals, values, columns["unread"].tolist()), strict=True))


def _numbers(
    block: Block, ends: Places, firsts: Places, found: Decimals, numerals: Numerals
) -> pa.Array | None:
    """Return a column as numbers, unless it has a cell that must be shown as it was written."""
    numbers, unread = found
    if unread:
        others = np.flatnonzero(np.isnan(numbers))
        numbers[others], strays = numerals.read(cell_texts(block, ends, firsts[others]))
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
