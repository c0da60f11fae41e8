"""Text of any format, from whole lines to typed batches. It opens no file."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, Cells, Parsed, Splitter
from tamis.sources.joined_times import JoinedTimes
from tamis.sources.logs import LogSplitter, is_web_log
from tamis.sources.options import Format, ReadOptions
from tamis.sources.schema import Schema

_BATCH_BYTES = 8 << 20
_BATCH_CELLS = 1 << 21
_BATCH_LINES = 1 << 19
_PIECES = 32
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 31)])
_PREAMBLE = re.compile(rb"(?:\s++|[#%](?:[ #%].*+)?\r?\n)*+")
_JSON = re.compile(rb'(?:\s*+(?://|#|```).*+\n)*+\s*+\{\s*+["}]')
_ARFF = re.compile(rb"(?:\s*+%.*+\n)*+\s*+@(?i:relation|attribute)\b")
_ARFF_DATA = re.compile(rb"(?im)^[ \t]*@data\b")


class TextParser:
    r"""Reads blocks of lines in the format, and with the types, that the first lines show.

    `head` is those lines. Pass to `parse` the lines from `splitter.lines_above` on, in order, in
    blocks that `splitter.cut` allows. With `patient`, a JSON key that looks misspelt may yet come.

    >>> parser = TextParser(Block(b'{"t": {"c": 20.5}}\n'), Needs(), ReadOptions())
    >>> batch, rejects, *_ = parser.parse(Block(b'{"t": {"c": 21}}\n{"t": \n', first_line=2))
    >>> batch.to_pydict(), rejects[0].line
    ({'t.c': [21.0]}, 3)
    """

    def __init__(
        self, head: Block, needs: Needs, options: ReadOptions, *, patient: bool = False
    ) -> None:
        skipped = options.skip_lines or 0
        table = head.part(skipped)
        form = "lines" if needs.lines else _format_of(table, options)
        if form == "lines":
            needs = replace(needs, others_verbatim=True)
        self.splitter = splitter = _splitter(form, table, needs, options, patient)
        splitter.lines_above += skipped
        rows, sample = head.part(splitter.lines_above), {}
        if needs.times:
            splitter.select(Needs(others_verbatim=True))
            sample = splitter.split(rows).columns
        self._times = JoinedTimes(sample, needs, options.time_format)
        splitter.select(self._times.needs)
        self.schema = Schema(self.split(rows), needs, options, splitter)
        self.schema.notes += self._times.notes

    def split(self, block: Block) -> Cells:
        """Return a block's cells, as text."""
        return self._times.join(self.splitter.split(block))

    def parse(self, block: Block) -> Parsed:
        """Return a block's typed rows and its rejects."""
        return self._parse_regular(block) or self.schema.convert(self.split(block))

    def batches(self, block: Block) -> Iterator[Parsed]:
        """Like `parse`, in parts of a bounded size however large or bad the block is."""
        for part in self.parts(block):
            if parsed := self._parse_regular(part):
                yield parsed
            elif len(part) <= self.splitter.few_lines:
                yield self.schema.convert(self.split(part))
            else:  # only the lines near a bad one need to be read the slow way
                few = self.splitter.few_lines
                lines = min(max(len(part) // _PIECES, few), 8 * few)
                yield from map(self.parse, self._pieces(part, lines))

    def parts(self, block: Block) -> Iterator[Block]:
        """Cut a block to the size of a batch, in which each cell counts, though it be absent."""
        fitting = len(block) * _BATCH_BYTES // max(len(block.data), 1) + 1
        return self._pieces(block, min(fitting, _BATCH_CELLS // self.splitter.width, _BATCH_LINES))

    def _parse_regular(self, block: Block) -> Parsed | None:
        forms = self.schema.plain_forms
        forms = {name: forms[name] for name in forms if name not in self._times.parts}
        cells = self.splitter.split_regular(block, forms)
        return self.schema.convert(self._times.join(cells)) if cells else None

    def _pieces(self, block: Block, lines: int) -> Iterator[Block]:
        start = 0
        while start + lines < len(block):
            piece = block.part(start, start + lines)
            if end := self.splitter.cut(piece.data):
                piece = (
                    piece if end == len(piece.data) else Block(piece.data[:end], piece.first_line)
                )
                start += len(piece)
                yield piece
            else:  # one row has more lines than that
                lines *= 2
        yield block.part(start)


def lines_before_rows(data: bytes) -> int:
    """Count the comments or ARFF declarations at the top, which are no part of a sample."""
    found = _ARFF_DATA.search(data) if _ARFF.match(data) else _PREAMBLE.match(data)
    return data.count(b"\n", 0, found.end() if found else len(data))


def _format_of(table: Block, options: ReadOptions) -> Format:
    if given := "log" if options.pattern else options.format:
        return given
    head, start = table.data, table.data[:2000]
    if len(start) - len(start.translate(None, _CONTROLS)) > 2 + 0.05 * len(start):
        raise InputError(
            "it is not text, Parquet or Arrow; "
            "if it is UTF-16 without a byte-order mark, give --encoding utf-16-le"
        )
    if options.delimiter_mark in (None, " ") and is_web_log(table):
        return "log"
    # A stream that is joined midway, or has a banner, begins with a line that is not JSON.
    mostly_json = 2 * head.count(b'\n{"') >= head.count(b"\n") > 0
    return "jsonl" if _JSON.match(head) or mostly_json else "arff" if _ARFF.match(head) else "csv"


def _splitter(
    form: Format, head: Block, needs: Needs, options: ReadOptions, patient: bool
) -> Splitter:
    if form == "lines":
        from tamis.sources.lines import LineSplitter

        return LineSplitter()
    if form == "jsonl":
        from tamis.sources.jsonlines import JsonSplitter

        return JsonSplitter(head, needs, patient)
    if form == "log":
        return LogSplitter(options.pattern)
    if form == "arff":
        from tamis.sources.arff import ArffSplitter

        return ArffSplitter(head)
    from tamis.sources.delimited import open_delimited

    return open_delimited(head, needs, options)
