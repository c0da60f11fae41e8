"""Plain lines, as one column."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from tamis.columns.buffers import whole
from tamis.core.needs import LINE, Needs
from tamis.sources.blocks import Block, Cells, PlainForm, Splitter
from tamis.sources.naming import choose


class LineSplitter(Splitter):
    """Gives each line that is not empty, as it is written."""

    def __init__(self) -> None:
        super().__init__(width=1)

    def select(self, needs: Needs) -> None:
        """Name the one column."""
        self._names = choose([LINE], needs)

    def split_regular(self, block: Block, forms: Mapping[str, PlainForm]) -> Cells | None:
        """Read the lines as a table with a delimiter that they lack."""
        try:
            table = csv.read_csv(
                pa.BufferReader(block.data),
                csv.ReadOptions(column_names=[LINE], **block.arrow_options(1)),
                csv.ParseOptions(delimiter="\x1f", quote_char=False),
                csv.ConvertOptions(column_types={LINE: pa.string()}, check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if not block.is_sound:
            return None
        places = cache(lambda: filled_lines(block)[1])
        columns = dict.fromkeys(self._names, whole(table[LINE]))
        return Cells(columns, lambda row, reason: block.reject(int(places()[row]), reason))

    def split(self, block: Block) -> Cells:
        """Split a block at its line ends."""
        valid, rejects = block.decodable()
        lines, places = filled_lines(valid)
        columns = dict.fromkeys(self._names, lines)
        return Cells(columns, lambda row, reason: block.reject(int(places[row]), reason), rejects)


def filled_lines(block: Block) -> tuple[pa.Array, NDArray[np.intp]]:
    """Return the lines that are not empty, without their ends, and their places in the block."""
    lines = pc.ascii_rtrim(block.lines(), "\r\n")
    places = np.flatnonzero(pc.binary_length(lines).to_numpy())
    return lines if len(places) == len(lines) else lines.take(places), places
