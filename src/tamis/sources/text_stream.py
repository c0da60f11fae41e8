"""A stream of text, as its lines arrive. This is the one place that decides its columns.

The first lines, the head, give the format, the columns and their types. A file or pipe is held
back until the head is complete, and then until whatever is ambiguous has shown itself. A live
stream cannot wait, so its parsers are built again while the head grows.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.tables import fold_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources.blocks import MAX_LINE_BYTES, SAMPLE_LINES, Block, Parsed, Reject
from tamis.sources.options import ReadOptions
from tamis.sources.schema import LOOKAHEAD_BYTES
from tamis.sources.text import TextParser, lines_before_rows

LIVE_HEAD_BYTES = 256 << 10
_HEAD_BYTES = 2 * MAX_LINE_BYTES
_MOST_HEAD_BYTES = 10 * MAX_LINE_BYTES  # three lines, which UTF-8 can make three times as long
_USUAL_HEAD_BYTES = 1 << 17
_PATIENCE_SECONDS = 2
_KEY_AND_KIND = re.compile(rb'"([^"\n]*)"\s*:\s*(?:(["\[{n])|([tf]))?')
_Nanos = Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]


class _State(msgspec.Struct):
    head: bytes = b""
    """The first lines, compressed."""
    complete: bool = False
    held: bytes = b""
    line: Annotated[int, msgspec.Meta(ge=1, le=2**53)] = 1
    """The number of the first line held."""
    choices: dict[str, str] = {}
    """What lines past the head showed of each column that was ambiguous."""
    recent: dict[int, dict[str, list[_Nanos]]] = {}
    """Each job's latest local times, which tell an hour that comes twice."""


class TextStream:
    r"""Gives each of several jobs the columns that it needs. `admit` lines once; `parse` for each.

    >>> stream = TextStream([Needs(times=["day"])], ReadOptions())
    >>> len(stream.admit(b"day,kg\n01/02/2024,5\n"))
    0
    >>> (parsed,) = stream.parse(stream.admit(b"13/02/2024,6\n", last=True))
    >>> [str(day.date()) for day in parsed.batch["day"].to_pylist()]
    ['2024-02-01', '2024-02-13']
    """

    def __init__(
        self, needs: Sequence[Needs], options: ReadOptions, *, messages: bool = False
    ) -> None:
        self._needs, self.messages = needs, messages
        """Whether the lines come from many senders, none of whom may end the stream."""
        self._options = replace(options, format="jsonl") if messages else options
        self.live = False
        """Whether rows are wanted as soon as they can be read at all."""
        self.usual: Mapping[str, str] = {}
        """The choices of the file before, for a column that stays ambiguous."""
        self.on_note: Callable[[str], None] = lambda note: None
        self.on_doubt: Callable[[str], None] = lambda doubt: None
        """Hears why a live stream cannot be read so far."""
        self._recent: dict[int, dict[str, list[int]]] = {}
        self._forget()

    def _forget(self) -> None:
        self.parsers: list[TextParser] = []
        """One for each job, once lines can be parsed."""
        self.choices: dict[str, str] = {}
        self._head, self._complete, self._packed = Block(b""), False, (Block(b""), b"")
        self._held, self._held_lines, self._line = bytearray(), 0, 1
        self._deciding, self._weighed = False, (0, 1)
        self._built_on, self._keys, self._fault = 0, set[Any](), "it is not a JSON object"

    @property
    def settled(self) -> bool:
        """Whether the head is complete and read."""
        return self._complete and bool(self.parsers) and not self._deciding

    @property
    def held_lines(self) -> int:
        """The lines that wait for what follows them."""
        return self._held_lines

    @property
    def at_start(self) -> bool:
        """Whether no line of this file has come yet."""
        return self._line == 1 and not self._held

    def admit(self, lines: bytes, *, last: bool = False, idle: float = 0) -> Block:
        """Take whole lines of UTF-8, and return those that can be parsed now.

        `last` says that the file ends with them, and `idle` for how many seconds none has come.
        """
        if not self._complete:
            self._extend_head(lines, last, bool(idle))
        if self._deciding or not (self.parsers or last or self.messages):
            self._held += lines
            self._held_lines += len(Block(lines))
            if self._deciding:
                self._look_ahead(enough=last or self.live or idle >= _PATIENCE_SECONDS)
            if self._deciding or not self.parsers:
                return Block(b"", self._line)
            lines = b""
        data = b"".join([self._held, lines]) if self._held else lines
        cuts = () if last else (parser.splitter.cut(data) for parser in self.parsers)
        end = min(cuts, default=len(data))
        block = Block(data[:end], self._line, last)
        self._held, self._line = bytearray(data[end:]), self._line + len(block)
        self._held_lines = self._held.count(b"\n")
        return block

    def parse(self, block: Block, job: int = 0) -> Iterator[Parsed]:
        """Give the rows of admitted lines, as one of the jobs needs them."""
        if not self.parsers:
            lines = block.data.decode(errors="replace").split("\n")
            rejects = [Reject(0, self._fault, line) for line in lines if line.strip()]
            yield Parsed(pa.record_batch({}), rejects, [])
        elif (rows := _below_header(self.parsers[job], block)).data:
            yield from self.parsers[job].batches(rows)

    def finish(self) -> None:
        """Refuse, at the end of a file, a column that no line had."""
        for parser in self.parsers:
            parser.splitter.finish()

    def start_file(self, lines: bytes) -> None:
        """Begin another file with these lines. A table with another header is read afresh."""
        if self.parsers and (splitter := self.parsers[0].splitter).header:
            top = Block(lines).part(0, splitter.lines_above).data
            if not self._head.data.startswith(top):
                self._forget()
        self._line = 1

    def has_a_row_a_line(self, block: Block) -> bool:
        """Tell whether lines can be dropped from a block without harm to the others."""
        if not self.settled or block.first_line <= self.parsers[0].splitter.lines_above:
            return False
        if not self.parsers[0].splitter.delimiter or b'"' not in block.data:
            return True
        quotes = (block.codes == ord('"')).view(np.uint8)
        return not np.bitwise_xor.reduceat(quotes, block.edges[:-1]).any()

    def lacking(self, lines: bytes, columns: Sequence[str]) -> list[str]:
        """Return the `columns` that a new stream of JSON lacks, unless they may yet come."""
        head, complete = self._head_of(lines)
        try:
            parser = TextParser(head, Needs(), self._options)
        except InputError:
            return []
        known = set(map(fold_name, parser.schema.kinds))
        absent = [name for name in columns if fold_name(name) not in known]
        sure = complete or 2 * len(absent) >= len(columns)
        return absent if sure and parser.splitter.open_ended else []

    def to_bytes(self) -> bytes:
        """Return the state, from which a restart reads as this run would have."""
        if self._packed[0] is not self._head:
            self._packed = self._head, zlib.compress(self._head.data, 1) if self._head.data else b""
        state = _State(
            self._packed[1],
            self._complete,
            bytes(self._held),
            self._line,
            self.choices,
            self._recent,
        )
        return msgspec.msgpack.encode(state)

    def restore(self, data: bytes) -> None:
        """Go on from `to_bytes`, or raise a ValueError."""
        state = msgspec.msgpack.decode(data, type=_State)
        head = Block(_inflated(state.head) if state.head else b"")
        too_many = len(head) > self._head_lines(head.data)
        if too_many or any(text[-1:].strip(b"\n") for text in (head.data, state.held)):
            raise ValueError("its lines are cut or too many")
        self._head, self._complete, self.choices = head, state.complete, state.choices
        self._recent = state.recent
        self._held, self._held_lines = bytearray(state.held), state.held.count(b"\n")
        self._line, self._keys = state.line, set(_KEY_AND_KIND.findall(head.data))
        if head.data and (state.complete or not state.held or state.line > 1):
            with suppress(InputError):
                self._build(head, final=False, look_ahead=state.line == 1 and bool(state.held))
        if state.complete and not self.parsers:
            raise InputError(f"the stream's saved first lines do not suit the job: {self._fault}")

    def _head_lines(self, data: bytes) -> int:
        above = 0 if self.messages else (self._options.skip_lines or 0) + lines_before_rows(data)
        return SAMPLE_LINES + above

    def _head_of(self, data: bytes) -> tuple[Block, bool]:
        """Return a stream's head, and whether it is complete."""
        most, start = self._head_lines(data), data[: data.rfind(b"\n", 0, _USUAL_HEAD_BYTES) + 1]
        block = Block(start if len(Block(start)) > most else data)
        room = LIVE_HEAD_BYTES if self.live else _HEAD_BYTES
        fitting = max(int(block.edges.searchsorted(room, "right")) - 1, len(self._head), 3)
        head = block.part(0, min(fitting, most))
        return head, len(head) < len(block) or (self.live and len(head) == most)

    def _extend_head(self, lines: bytes, last: bool, idle: bool) -> None:
        head, complete = self._head_of(self._head.data + lines) if lines else (self._head, False)
        head.last, final = last and not complete, complete or last
        hurried = self.live or bool(self.parsers)
        keys = self._keys
        if hurried:
            keys = keys | set(_KEY_AND_KIND.findall(head.data, len(self._head.data)))
        due = final or keys != self._keys or len(head) >= 2 * self._built_on or not self.parsers
        if not head.data.strip() and not complete:
            pass
        elif hurried:
            if due and not self._try_to_build(head, final) and self.messages:
                return  # the lines at fault must not stay among the first
        elif final:
            self._build(head, final, look_ahead=True)
        elif idle and len(head) > self._built_on:
            complete = self._build_if_evident(head)
        self._head, self._keys, self._complete = head, keys, complete

    def _try_to_build(self, head: Block, final: bool) -> bool:
        try:
            return self._build(head, final, look_ahead=final and not self.messages)
        except InputError:
            if final and not self.messages:
                raise
            if not self.messages and len(head) > 2:
                self.on_doubt(f"waiting for more lines, since so far {self._fault}")
            return False

    def _build(self, head: Block, final: bool, look_ahead: bool) -> bool:
        """Make the parsers from a head, which is `final` if no line will be added to it."""
        patient = self.messages or not final
        try:
            parsers = [TextParser(head, n, self._options, patient=patient) for n in self._needs]
            splitter = parsers[0].splitter
            if splitter.delimiter and len(head) <= max(splitter.lines_above, 1) and not final:
                return False  # a table shows its header only beside a row
            for job, parser in enumerate(parsers):
                parser.schema.adopt(self.choices, self._recent.setdefault(job, {}))
                if not look_ahead:
                    parser.schema.decide(self.usual)
        except InputError as error:
            self._fault = str(error)
            raise
        self.parsers, self._built_on = parsers, len(head)
        self._deciding, self._weighed = look_ahead, (0, self._line)
        for doubt in dict.fromkeys(doubt for each in parsers for doubt in each.splitter.doubts):
            self.on_doubt(f"so far, {doubt}")
        if not look_ahead:
            self._tell_notes()
        return True

    def _build_if_evident(self, head: Block) -> bool:
        """Stop waiting for an idle pipe, if the lines so far settle all that the jobs need."""
        self._built_on = len(head)
        try:
            parsers = [TextParser(head, needs, self._options) for needs in self._needs]
        except InputError:
            return False
        if all(parser.schema.evident and not parser.schema.undecided for parser in parsers):
            self.parsers, self._deciding = parsers, True
        return bool(self.parsers)

    def _look_ahead(self, enough: bool) -> None:
        """Weigh the newest held lines, and decide what is ambiguous if it has shown or must."""
        start, line = self._weighed
        if waiting := [parser for parser in self.parsers if parser.schema.undecided]:
            data = bytes(self._held[start:])
            block = Block(data[: waiting[0].splitter.cut(data)], line)
            self._weighed = start + len(block.data), line + len(block)
            for parser in waiting:
                for part in parser.parts(_below_header(parser, block)):
                    if parser.schema.undecided:
                        parser.schema.weigh(parser.split(part))
        enough |= len(self._held) >= LOOKAHEAD_BYTES
        if enough or not any(parser.schema.undecided for parser in waiting):
            for parser in self.parsers:
                choices = parser.schema.decide(self.usual)
                self.choices |= choices if self._complete else {}
            self._deciding = False
            self._tell_notes()

    def _tell_notes(self) -> None:
        for note in self.parsers[0].schema.notes:
            self.on_note(note)


def _below_header(parser: TextParser, block: Block) -> Block:
    return block.part(max(parser.splitter.lines_above + 1 - block.first_line, 0))


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    with suppress(zlib.error):
        lines = inflater.decompress(data, _MOST_HEAD_BYTES)
        if inflater.eof:
            return lines
    raise ValueError("its first lines are damaged")
