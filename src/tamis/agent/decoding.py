"""A stream's text as typed rows, through the reader's parser.

The reader settles columns on a file's first 256 lines. A live stream cannot wait for those, so
here the parsers are built again while the first lines come in. Those lines are saved, so that a
restart reads as the first run did.
"""

import codecs
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any
from weakref import WeakSet

import msgspec
import numpy as np
import pyarrow as pa

from tamis.agent.log import Complaints, log
from tamis.columns.buffers import array_of, present
from tamis.columns.tables import SPARSE, fold_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import MAX_LINE_BYTES, SAMPLE_LINES, Block, Cells, Parsed, Reject
from tamis.sources.decoding import to_utf8, with_line_feeds
from tamis.sources.naming import choose
from tamis.sources.options import ReadOptions
from tamis.sources.schema import Schema
from tamis.sources.text import TextParser

HEAD_BYTES = 256 << 10
_MOST_HEAD_BYTES = 10 * MAX_LINE_BYTES  # three lines, which UTF-8 can make three times as long
_BULK_BYTES = 256 << 10  # only a fast stream fills such a block, and repays loading more kernels
_KEY_AND_KIND = re.compile(rb'"([^"\n]*)"\s*:\s*(?:(["\[{n])|([tf]))?')


class _State(msgspec.Struct):
    head: bytes = b""
    """The first lines, compressed."""
    complete: bool = False
    held: bytes = b""
    line: Annotated[int, msgspec.Meta(ge=1, le=2**53)] = 1
    """The number of the first line held."""


class Decoder:
    """Gives each miner the columns that it needs. `admit` text once; `parse` it for each miner."""

    def __init__(self, needs: Sequence[Needs], options: ReadOptions, *, messages: bool) -> None:
        self._needs, self._messages = needs, messages
        self.live = True
        """Whether keys may yet come that no line has had."""
        self._options = replace(options, format="jsonl") if messages else options
        self._parsers: list[TextParser] = []
        self._state, self._head, self._keys = _State(), Block(b""), set[Any]()
        self._built_on, self._fault = 0, "it is not a JSON object"
        self._complaints, self._noted = Complaints(), set[str]()
        self._schemas: dict[int, Schema] = {}
        self._hastened = WeakSet[TextParser]()

    @property
    def settled(self) -> bool:
        """Whether the columns are final."""
        return self._state.complete and bool(self._parsers)

    @property
    def held_rows(self) -> int:
        """The lines that wait for what follows them."""
        return self._state.held.count(b"\n")

    def to_bytes(self) -> bytes:
        """Return the state, for a checkpoint."""
        return msgspec.msgpack.encode(self._state)

    def restore(self, data: bytes) -> None:
        """Go on from `to_bytes`, or raise a ValueError."""
        self._state = state = msgspec.msgpack.decode(data, type=_State)
        self._head = head = Block(_inflated(state.head) if state.head else b"")
        if len(head) > SAMPLE_LINES or any(
            text[-1:].strip(b"\n") for text in (head.data, state.held)
        ):
            raise ValueError("its lines are cut or too many")
        if state.head:
            self._keys = set(_KEY_AND_KIND.findall(head.data))
            self._build(head, final=False)
        if state.complete and not self._parsers:
            raise InputError(f"the stream's saved first lines do not suit the job: {self._fault}")

    def start_file(self, data: bytes) -> None:
        """Begin another file. A table with another header gets its columns afresh."""
        header = getattr(self._parsers[0].splitter, "header", b"") if self._parsers else b""
        above = self._parsers[0].splitter.lines_above if self._parsers else 0
        first = Block(self._text(data, True)).part(0, above).data
        if header and first != self._head.part(0, above).data[: len(first)]:
            self._state, self._head, self._parsers = _State(), Block(b""), []
        self._state.line = 1

    def admit(self, data: bytes, last: bool = False) -> Block:
        """Return the lines that can be parsed now. `last` says that the file ends with them."""
        state = self._state
        data = self._text(data, state.line == 1 and not state.held)
        if not state.complete:
            self._grow(data, last)
        data = state.held + data
        if self._parsers:
            end = len(data) if last else min(each.splitter.cut(data) for each in self._parsers)
        else:
            end = len(data) if last or self._messages else 0
        block = Block(data[:end], state.line, last)
        state.held, state.line = data[end:], state.line + len(block.edges) - 1
        return block

    def has_a_row_a_line(self, block: Block) -> bool:
        """Tell whether lines can be dropped from a block without harm to the others."""
        if not self.settled or block.first_line <= self._parsers[0].splitter.lines_above:
            return False
        splitter = self._parsers[0].splitter
        if not splitter.delimiter or b'"' not in block.data:
            return True
        quotes = (block.codes == ord('"')).view(np.uint8)
        return not np.bitwise_xor.reduceat(quotes, block.edges[:-1]).any()

    def parse(self, place: int, block: Block) -> Parsed:
        """Return the rows of a block as one miner needs them."""
        if not self._parsers:
            lines = [line for line in block.data.split(b"\n") if line.strip()]
            texts = [line.decode(errors="replace") for line in lines]
            return Parsed(pa.record_batch({}), [Reject(0, self._fault, text) for text in texts], [])
        parser = self._parsers[place]
        if (above := parser.splitter.lines_above + 1 - block.first_line) > 0:
            block, last = block.part(above), block.last
            block.last = last
        if len(block.data) >= _BULK_BYTES and parser not in self._hastened:
            parser.hasten()
            self._hastened.add(parser)
        batch, rejects, notes = parser.parse(block)
        self._tell(notes)
        if self._messages and all(column.null_count for column in batch.columns):
            filled = np.logical_or.reduce([present(column) for column in batch.columns])
            rejects += [Reject(0, "it has none of the job's columns", "")] * int((~filled).sum())
            batch = batch.filter(array_of(filled))
        if self.live and parser.splitter.open_ended:
            batch = batch.replace_schema_metadata(SPARSE)
        return Parsed(batch, rejects, [])

    def fit(self, place: int, batch: pa.RecordBatch) -> Parsed:
        """Return typed rows as one miner needs them."""
        needs = self._needs[place]
        columns = {name: batch[at] for name, at in choose(batch.schema.names, needs).items()}
        cells = Cells(columns, lambda row, reason: Reject(0, reason, ""))
        if place not in self._schemas:
            sample = Cells(
                {name: each[:SAMPLE_LINES] for name, each in columns.items()}, cells.reject
            )
            self._schemas[place] = Schema(sample, needs, self._options, None)
        return self._schemas[place].convert(cells)

    def lacking(self, data: bytes, columns: Sequence[str], ended: bool) -> list[str]:
        """Return the `columns` that a new stream of JSON lacks, unless they may yet come."""
        head = _first_lines(self._text(data, True), Block(b""))
        try:
            parser = TextParser(head, Needs(), self._options)
        except InputError:
            return []
        known = set(map(fold_name, parser.schema.kinds))
        absent = [name for name in columns if fold_name(name) not in known]
        sure = ended or len(head) == SAMPLE_LINES or 2 * len(absent) >= len(columns)
        return absent if sure and parser.splitter.open_ended else []

    def _text(self, data: bytes, first: bool) -> bytes:
        if self._options.encoding:
            data = b"".join(to_utf8(iter([data]), self._options.encoding, log.info))
        return with_line_feeds(data.removeprefix(codecs.BOM_UTF8) if first else data)

    def _grow(self, data: bytes, last: bool) -> None:
        head = _first_lines(data, self._head)
        new = head.data[len(self._head.data) :]
        complete = len(head) == SAMPLE_LINES or len(new) < len(data)
        if not head.data.strip() and not complete:
            self._head = head
            return
        keys = self._keys | set(_KEY_AND_KIND.findall(new))
        grown = len(head) >= 2 * self._built_on or keys != self._keys or complete or last
        if grown or not self._parsers:
            head.last = last and not complete
            if not self._build(head, final=complete or last) and self._messages:
                return  # the lines at fault must not stay among the first
        self._head, self._keys = head, keys
        self._state.head, self._state.complete = zlib.compress(head.data, 1), complete

    def _build(self, head: Block, final: bool) -> bool:
        try:
            parsers = [self._parser(head, needs, final) for needs in self._needs]
            splitter = parsers[0].splitter
            if splitter.delimiter and len(head) <= max(splitter.lines_above, 1) and not final:
                return False  # a table shows its header only beside a row
            for parser in parsers:
                parser.schema.decide_dates()
        except InputError as error:
            if final and not self._messages:
                raise
            self._fault = str(error)
            if not self._messages and len(head) > 2:
                self._complaints.warn(f"waiting for more lines, since so far {error}")
            return False
        self._parsers, self._built_on = parsers, len(head)
        self._tell(parsers[0].schema.notes)
        return True

    def _parser(self, head: Block, needs: Needs, final: bool) -> TextParser:
        """Build a parser. A key that looks misspelt may yet come, in a live stream."""
        try:
            return TextParser(head, needs, self._options)
        except InputError as error:
            if final and not self._messages:
                raise
            plain = TextParser(head, Needs(), self._options)
            known = set(map(fold_name, plain.schema.kinds))
            absent = [name for name in needs.named if fold_name(name) not in known]
            if not plain.splitter.open_ended or not absent:
                raise
            self._complaints.warn(f"so far, {error}")
        blanks = [msgspec.json.encode(_nested(name)) + b"\n" for name in absent]
        return TextParser(Block(head.data + b"".join(blanks)), needs, self._options)

    def finish(self) -> None:
        """Refuse, at the end of a file, a column that no line had."""
        for parser in self._parsers:
            parser.splitter.finish()

    def _tell(self, notes: list[str]) -> None:
        for note in set(notes) - self._noted:
            self._noted.add(note)
            log.info("%s", note)


def _first_lines(data: bytes, before: Block) -> Block:
    block = Block(before.data + data)
    fitting = int(block.edges.searchsorted(HEAD_BYTES, "right")) - 1
    return block.part(0, min(max(fitting, len(before), 3), SAMPLE_LINES))


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        lines = inflater.decompress(data, _MOST_HEAD_BYTES)
        if inflater.eof:
            return lines
    raise ValueError("its first lines are damaged")


def _nested(name: str) -> Any:
    key, dot, rest = name.partition(".")
    return {key: _nested(rest) if dot else None}
