"""Plain lines, as one column."""

from functools import cache

from tamis.core.needs import LINE, Needs
from tamis.sources.blocks import Block, Cells, Reject, Splitter
from tamis.sources.naming import choose


class LineSplitter(Splitter):
    """Gives each line that is not empty, as it is written."""

    def __init__(self, needs: Needs) -> None:
        super().__init__(width=1)
        self._names = choose([LINE], needs)

    def split(self, block: Block) -> Cells:
        """Split a block at its line ends."""
        from tamis.columns.separated import filled_lines  # no other format needs Numba

        valid, rejects = block.decodable()
        lines = filled_lines(valid.data, len(valid))

        @cache
        def rows() -> list[int]:
            return [
                index for index, line in enumerate(valid.data.split(b"\n")) if line.strip(b"\r")
            ]

        def reject(row: int, reason: str) -> Reject:
            return block.reject(rows()[row], reason)

        return Cells(dict.fromkeys(self._names, lines), reject, rejects)
