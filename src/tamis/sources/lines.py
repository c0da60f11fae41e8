"""Plain lines, as one column."""

from functools import cache

import numpy as np
import pyarrow.compute as pc

from tamis.batch.buffers import array_of, values_of
from tamis.batch.needs import LINE, Needs
from tamis.sources.blocks import Block, Cells, Reject, Splitter
from tamis.sources.naming import choose


class LineSplitter(Splitter):
    """Gives each line that is not empty, as it is written."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(width=1)
        self._names = choose([LINE], needs)

    def split(self, block: Block) -> Cells:
        """Split a block at its line ends."""
        valid, rejects = block.decodable()
        lines = pc.ascii_rtrim(valid.lines(), "\r\n")
        filled = values_of(pc.binary_length(lines), np.int32, 0) > 0
        if not filled.all():
            lines = lines.filter(array_of(filled))
        rows = cache(lambda: np.flatnonzero(filled))

        def reject(row: int, reason: str) -> Reject:
            return block.reject(int(rows()[row]), reason)

        return Cells(dict.fromkeys(self._names, lines), reject, rejects)
