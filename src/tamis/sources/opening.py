"""One source, from its bytes to pieces of work that each give a typed batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import PurePath

import numpy as np

from tamis.columns.times import OrderVotes
from tamis.core.errors import InputError
from tamis.core.needs import LINE, Needs
from tamis.sources.blocks import SAMPLE_LINES, Block, Cells, Parsed, Splitter
from tamis.sources.decoding import to_utf8, whole_lines
from tamis.sources.jsonarray import NOT_BY_LINE, one_a_line
from tamis.sources.kinds import Times
from tamis.sources.options import Format, ReadOptions
from tamis.sources.schema import Schema
from tamis.sources.streams import CHUNK_BYTES, IDLE_SECONDS, Chunks, Source
from tamis.sources.text import TextParser, open_text

LOOKAHEAD_BYTES = 256 << 20
LARGE_BYTES = 8 << 20
_PATIENCE_SECONDS = 2
_COLUMNAR = {"parquet": (b"PAR1",), "arrow": (b"ARROW1", b"\xff\xff\xff\xff")}
_SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet", ".arrow": "arrow", ".feather": "arrow", ".arff": "arff",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
}  # fmt: skip
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Work = Callable[[], Parsed]
_Splits = Iterator[Callable[[], Cells] | None]


class OpenSource:
    """Reads a source's first rows, and then gives work that any thread can do."""

    def __init__(self, source: Source, needs: Needs, options: ReadOptions) -> None:
        self.source, self.notes = source, list[str]()
        self.unit = "line"
        self.schema: Schema | None = None
        """None if the source is empty."""
        self.splitter: Splitter | None = None
        self._splits: _Splits = iter(())
        start, chunks = source.open()
        name = PurePath(source.path.lower())
        suffix = PurePath(name.stem).suffix if source.compressed else name.suffix
        form = options.format or _SUFFIXES.get(suffix)
        if form in _COLUMNAR and start and not start.startswith(_COLUMNAR[form]):
            raise InputError(f"it does not begin as {form.title()} files do; see --format")
        if start.startswith(_ARCHIVES):
            raise InputError("it is a workbook or a zip archive; save or unpack the table as CSV")
        if start.startswith(sum(_COLUMNAR.values(), ())):
            self._open_columnar(start, chunks, needs, options)
        else:
            self._open_text(chunks, needs, replace(options, format=form))

    def _open_columnar(
        self, start: bytes, chunks: Chunks, needs: Needs, options: ReadOptions
    ) -> None:
        from tamis.sources.columnar import columnar_cells

        self.unit = "row"
        needs = replace(needs, columns=[LINE]) if needs.lines else needs
        batches = columnar_cells(self.source, start, chunks, needs)
        if first := next(batches, None):
            sample = {name: column[:SAMPLE_LINES] for name, column in first.columns.items()}
            self.schema = Schema(replace(first, columns=sample), needs, options, None)
            self._splits = (partial(_same, cells) for cells in chain([first], batches))

    def _open_text(self, chunks: Chunks, needs: Needs, options: ReadOptions) -> None:
        chunks = to_utf8(chunks, options.encoding, self.notes.append)
        if not needs.lines and options.format in (None, "jsonl"):
            chunks = self._by_line(chunks)
        if opened := open_text(whole_lines(chunks, self.source.stop), needs, options):
            parser, blocks = opened
            self.schema, self.splitter = parser.schema, parser.splitter
            split, blocks = partial(_split, parser.splitter), self._hastened(parser, blocks)
            self._splits = (None if block is None else partial(split, block) for block in blocks)

    def _hastened(
        self, parser: TextParser, blocks: Iterator[Block | None]
    ) -> Iterator[Block | None]:
        size = 0
        for block in blocks:
            size += len(block.data) if block else 0
            if max(size, self.source.size or 0) >= LARGE_BYTES:
                parser.hasten()
                # Once glibc has freed this much at once, it stops giving each block's scratch
                # memory back to the system, which cost a fifth of the time in page faults.
                np.empty(8 * CHUNK_BYTES, np.uint8)
                yield block
                break
            yield block
        yield from blocks

    def _by_line(self, chunks: Chunks) -> Chunks:
        start = b""
        for chunk in chunks:
            start += chunk
            text = start.removeprefix(b"\xef\xbb\xbf")
            if text.strip(b" \t\r\n[{\xef\xbb") or len(start) > 1000:
                if NOT_BY_LINE.match(text):
                    self.unit = "record"
                    return one_a_line(chain([start], chunks))
                break
        return chain([start], chunks)

    def settle_dates(self, usual_order: str | None) -> str | None:
        """Read ahead until the order of day and month shows. Return it, or else `usual_order`."""
        if (schema := self.schema) is None:
            return usual_order
        held: list[Cells] = []
        size, idle, waiting = 0, 0.0, schema.undecided
        for kind in waiting.values():
            kind.votes = OrderVotes()  # the first rows are about to come again
        while waiting and size < LOOKAHEAD_BYTES and idle < _PATIENCE_SECONDS:
            if (split := next(self._splits, False)) is False:
                break
            if not callable(split):
                idle += IDLE_SECONDS
                continue
            held.append(cells := split())
            size += cells.text_bytes + sum(column.nbytes for column in cells.columns.values())
            for name, kind in waiting.items():
                kind.votes.add(cells.columns[name])
            if all(kind.votes.order and kind.votes.settled for kind in waiting.values()):
                break
        self._splits = chain(_drained(held), self._splits)
        schema.decide_dates(usual_order)
        orders = (kind.order for kind in schema.kinds.values() if isinstance(kind, Times))
        return next(filter(None, orders), usual_order)

    def work(self) -> Iterator[Work]:
        """Give the work for each block, in order."""
        if (schema := self.schema) is not None:
            for split in filter(None, self._splits):
                yield partial(_parsed, schema, split)


def _parsed(schema: Schema, split: Callable[[], Cells]) -> Parsed:
    return schema.convert(split())


def _split(splitter: Splitter, block: Block) -> Cells:
    return replace(splitter.split(block), text_bytes=len(block.data))


def _same(cells: Cells) -> Cells:
    return cells


def _drained(held: list[Cells]) -> _Splits:
    held.reverse()
    while held:
        yield partial(_same, held.pop())
