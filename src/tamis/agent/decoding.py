"""A feed's text or typed rows, as each miner needs them. `tamis.sources` decides the columns."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tamis.agent.log import Complaints, log
from tamis.columns.buffers import present
from tamis.columns.tables import SPARSE
from tamis.core.needs import Needs
from tamis.sources.blocks import Block, Cells, Parsed, Reject
from tamis.sources.decoding import plain_lines, to_utf8
from tamis.sources.naming import choose
from tamis.sources.options import ReadOptions
from tamis.sources.schema import Schema
from tamis.sources.text_stream import TextStream


class Decoder(TextStream):
    """A text stream that takes a feed's bytes, logs its notes, and also fits typed rows."""

    def __init__(self, needs: Sequence[Needs], options: ReadOptions, *, messages: bool) -> None:
        super().__init__(needs, options, messages=messages)
        self.live, self.on_note, self.on_doubt = True, self._note, Complaints().warn
        self._noted = set[str]()
        self._schemas: dict[int, Schema] = {}

    def admit(self, lines: bytes, *, last: bool = False, idle: float = 0) -> Block:
        return super().admit(self._text(lines, self.at_start), last=last, idle=idle)

    def start_file(self, lines: bytes) -> None:
        super().start_file(self._text(lines, first=True))

    def lacking(self, lines: bytes, columns: Sequence[str]) -> list[str]:
        return super().lacking(self._text(lines, first=True), columns)

    def decode(self, rows: Block | pa.RecordBatch, job: int) -> Iterator[Parsed]:
        """Give admitted lines, or typed rows, as one miner needs them."""
        if not isinstance(rows, Block):
            yield self._fit(rows, job)
            return
        for batch, rejects, notes, describe in self.parse(rows, job):
            for note in notes:
                self._note(note)
            if self.messages and len(batch) and all(each.null_count for each in batch.columns):
                filled = np.logical_or.reduce([present(column) for column in batch.columns])
                rejects += [Reject(0, "it has none of the job's columns", "")] * int(sum(~filled))
                batch, describe = batch.filter(filled), lambda row, why: Reject(0, why, "")
            if self.live and self.parsers and self.parsers[job].splitter.open_ended:
                batch = batch.replace_schema_metadata(SPARSE)
            yield Parsed(batch, rejects, [], describe)

    def _fit(self, batch: pa.RecordBatch, job: int) -> Parsed:
        needs = self._needs[job]
        columns = {name: batch[at] for name, at in choose(batch.schema.names, needs).items()}
        cells = Cells(columns, lambda row, reason: Reject(0, reason, ""))
        if job not in self._schemas:
            self._schemas[job] = Schema(cells.sample(), needs, self._options, None)
        return self._schemas[job].convert(cells)

    def _text(self, data: bytes, first: bool) -> bytes:
        if self._options.encoding:
            data = b"".join(to_utf8(iter([data]), self._options.encoding, log.info))
        return plain_lines(data.removeprefix(codecs.BOM_UTF8) if first else data)

    def _note(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            log.info("%s", note)
