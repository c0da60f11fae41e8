"""Where the rows of delimited text begin and end, given that a quoted cell may hold line ends.

A row spans lines only if its quotes close properly and it then has the table's width. Otherwise
its first line is broken, so one stray quote costs one row.
"""

import re
from typing import NamedTuple

import numpy as np

from tamis.sources.blocks import MAX_COLUMNS, Block
from tamis.sources.dialect import Dialect

MAX_RECORD_BYTES = 1 << 20


class Scan(NamedTuple):
    """The lines of a block that are not rows by themselves, counted from 0."""

    spans: dict[int, int]
    """How many lines each longer row takes, by its first line."""
    broken: list[int]
    unfinished: int | None
    """The first broken line that further input could still complete."""


class Records:
    """Reads tidy lines of one dialect. Without a `width`, a row may have any."""

    def __init__(self, dialect: Dialect, width: int | None = None) -> None:
        self.quote = dialect.quote.encode()
        self._escaped = dialect.escaped
        self._delimiter = dialect.delimiter.encode()
        mark, quote = re.escape(self._delimiter), self.quote or b'"'
        opened = rb"%s[^%s]*+(?:%s%s[^%s]*+)*+" % ((quote,) * 5)
        rest = rb"[^%s\n]*+" % mark
        loose = rb"(?:%s%s|(?!%s))%s" % (opened, quote, quote, rest)
        strict = rb"(?:%s%s *+\r?|(?!%s)%s)" % (opened, quote, quote, rest)
        more = b"*+" if width is None else b"{%d}+" % (width - 1)
        self._line = re.compile(rb"%s(?:%s%s)*+\n" % (loose, mark, loose))
        self._record = re.compile(rb"%s(?:%s%s)%s\n" % (strict, mark, strict, more))
        self._start = re.compile(rb"(?:%s%s)*+%s" % (strict, mark, opened))
        self._cell = re.compile(rb"(?:(%s)%s)?(%s)(?:%s|\n)" % (opened, quote, rest, mark))

    def may_end_in_quotes(self, data: bytes) -> bool:
        """Tell at little cost whether the last quote could be one that opens a cell."""
        quote = self.quote
        if not quote or (last := data.rfind(quote, -MAX_RECORD_BYTES)) < 0:
            return False
        before = data[max(last - 256, 0) : last + 1].replace(quote * 2, b"").rpartition(quote)[0]
        return self._escaped or before[-1:] in b" \t\n" + self._delimiter

    def scan(self, block: Block, thorough: bool = False) -> Scan:
        """Look at the lines with an odd count of quotes, or if `thorough` at all with any."""
        spans: dict[int, int] = {}
        broken: list[int] = []
        unfinished, data, done = None, block.data, 0
        for index in self._suspects(block, thorough):
            start, end = block.edges[index : index + 2].tolist()
            if index < done or self._line.fullmatch(data, start, end):
                continue
            limit = start + MAX_RECORD_BYTES
            if record := self._record.match(data, start, limit):
                spans[index] = data.count(b"\n", start, record.end())
                done = index + spans[index]
                continue
            broken.append(index)
            if unfinished is None and len(data) < limit and self._start.fullmatch(data, start):
                unfinished = index
        return Scan(spans, broken, unfinished)

    def _suspects(self, block: Block, thorough: bool) -> list[int]:
        if not self.quote or self.quote not in block.data:
            return []
        quotes = (block.codes == self.quote[0]).view(np.uint8)
        combine = np.bitwise_or if thorough else np.bitwise_xor
        suspect = combine.reduceat(quotes, block.edges[:-1])
        suspect[-1] = 1  # Arrow closes a quote that is open at the end of its input
        return list(np.flatnonzero(suspect).tolist())

    def cells(self, record: bytes) -> list[str]:
        """Split one row and trim its cells, stopping just past the limit on columns."""
        if not self.quote or self.quote not in record:
            cells = record.split(self._delimiter, MAX_COLUMNS)
        else:
            cells = [
                (hit[1] or b"")[1:].replace(self.quote * 2, self.quote) + hit[2]
                for hit, _ in zip(self._cell.finditer(record), range(MAX_COLUMNS + 1), strict=False)
            ]
        return [cell.decode(errors="replace").strip() for cell in cells]
