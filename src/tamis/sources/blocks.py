"""What passes between the reader's stages, and the limits on it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core.errors import InputError
from tamis.core.needs import Needs

SAMPLE_LINES = 256  # as many as a miner looks at to give columns their roles
MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 20_000
MAX_LATE_COLUMNS = 1_000
MAX_NESTING = 100
NEWLINE = ord("\n")
_ARROW_BLOCK_BYTES = 1 << 19
_HAS_NUL = "it has NUL bytes, as a power failure leaves where it cut a line"
_MISFIT = "its bytes do not fit the file's encoding, which --encoding sets"


class Reject(NamedTuple):
    """A row that was left out, and why."""

    line: int
    reason: str
    text: str
    source: str = ""
    unit: str = "line"
    """What `line` counts: lines, or the rows of a file that has no lines."""
    column: str = ""
    """The column at fault, if one is."""

    @property
    def place(self) -> str:
        """Where the row is, for people."""
        place = f"{self.unit} {self.line}" if self.line else "a row"
        return f"{self.source}, {place}" if self.source else place


class Block:
    """Whole lines of UTF-8, each ending in a line feed."""

    def __init__(self, data: bytes, first_line: int = 1, last: bool = False) -> None:
        self.data, self.first_line = data, first_line
        self.last = last
        """Whether the input is known to end with these lines."""
        self._edges: NDArray[np.int32] | None = None
        self._count: int | None = None

    def __len__(self) -> int:
        if self._count is None:
            self._count = int(np.count_nonzero(self.codes == NEWLINE))
        return self._count

    @property
    def codes(self) -> NDArray[np.uint8]:
        """The bytes, as an array."""
        return np.frombuffer(self.data, np.uint8)

    @property
    def edges(self) -> NDArray[np.int32]:
        """Where each line starts, and where the last ends."""
        if self._edges is None:
            ends = np.flatnonzero(self.codes == NEWLINE)
            self._edges, self._count = np.zeros(len(ends) + 1, np.int32), len(ends)
            np.add(ends, 1, out=self._edges[1:], casting="unsafe")
        return self._edges

    def lines(self) -> pa.Array:
        """Return the lines with their ends, as strings that nobody has checked for UTF-8."""
        buffers = [None, pa.py_buffer(self.edges), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.string(), len(self), buffers)

    def part(self, start: int, stop: int | None = None) -> "Block":
        """Return some of the lines, counted from 0."""
        if start == 0 and stop is None:
            return self
        edges, count = self.edges, len(self)
        start, stop = min(start, count), count if stop is None else min(stop, count)
        data = self.data[edges[start] : edges[stop]]
        return Block(data, self.first_line + start, self.last and stop == count)

    def arrow_options(self, width: int) -> dict[str, Any]:
        """Return how Arrow is to share out these lines. Only a file's blocks repay its threads."""
        size = max(_ARROW_BLOCK_BYTES, width << 12)
        return {"block_size": size, "use_threads": len(self.data) > 3 * size and pa.cpu_count() > 1}

    def reject(self, index: int, reason: str, lines: int = 1) -> Reject:
        """Describe the row that starts on a line."""
        edges = self.edges
        text = self.data[edges[index] : edges[min(index + lines, len(self))]].rstrip(b"\r\n")
        return Reject(self.first_line + index, reason, text.decode(errors="backslashreplace"))

    def emptied(self, indices: Collection[int]) -> "Block":
        """Return the block with some lines made empty, so that the others keep their numbers."""
        if not indices:
            return self
        lines = self.data.split(b"\n")
        for index in indices:
            lines[index] = b""
        return Block(b"\n".join(lines), self.first_line)

    @cached_property
    def is_sound(self) -> bool:
        """Whether every line can be decoded, and none has a NUL byte."""
        is_plain = self.codes.view(np.int8).min(initial=1) > 0  # one pass tells both, for ASCII
        return bool(is_plain) or (b"\0" not in self.data and _is_utf8(self.data))

    def decodable(self) -> tuple["Block", list[Reject]]:
        """Empty and reject the lines that are not sound."""
        if self.is_sound:
            return self, []
        bad = {
            index: _HAS_NUL if b"\0" in line else _MISFIT
            for index, line in enumerate(self.data.split(b"\n"))
            if b"\0" in line or not _is_utf8(line)
        }
        return self.emptied(bad), [self.reject(index, reason) for index, reason in bad.items()]


def is_ascii(data: bytes) -> bool:
    """Like `bytes.isascii`, at several times its speed and without holding the GIL."""
    return bool(np.frombuffer(data, np.uint8).max(initial=0) < 128)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


@dataclass
class Cells:
    """Rows split into columns, which have no types yet."""

    columns: dict[str, pa.Array]
    reject: Callable[[int, str], Reject]
    """Describe a row, given its index and a reason."""
    rejects: list[Reject] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def sample(self) -> "Cells":
        """Return the first rows, which give the columns their types."""
        first = {name: column[:SAMPLE_LINES] for name, column in self.columns.items()}
        return replace(self, columns=first)


class PlainForm(NamedTuple):
    """How Arrow can parse a column's cells as it splits them, while they are all plain."""

    type: pa.DataType
    decimal_mark: str | None = None


class Parsed(NamedTuple):
    """Typed rows, the rows left out among them, and what the user should be told."""

    batch: pa.RecordBatch
    rejects: list[Reject]
    notes: list[str]
    reject: Callable[[int, str], Reject] = lambda row, reason: Reject(0, reason, "")
    """Describe a row of the batch, given its index and a reason."""


class Splitter:
    """Splits the blocks of one text format into cells, once `select` has said which."""

    open_ended = False
    """Whether later rows may bring further columns."""
    few_lines = 1 << 13
    """So many lines are not worth cutting further, to spare the good ones the slow way."""

    def __init__(self, width: int) -> None:
        self.width = check_width(width)
        self.lines_above = 0
        """How many lines stand before the first row."""
        self.delimiter = ""
        self.header = b""
        """The header's line, which is skipped where files were joined end to end."""
        self.declared: Mapping[str, str] = {}
        """The columns that the file itself calls "numbers" or "texts"."""
        self.time_formats: Mapping[str, str] = {}
        """How the file itself says that the times of a column are written."""
        self.evident = True
        """Whether more lines could not have changed what the first ones showed."""
        self.notes: list[str] = []
        self.doubts: list[str] = []
        """What would be errors, were no more lines to come."""

    def select(self, needs: Needs) -> None:
        """Choose the columns to give, or refuse a name that the text lacks."""
        raise NotImplementedError

    def cut(self, data: bytes) -> int:
        """Return how many bytes of these whole lines can be split without seeing what follows."""
        return len(data)

    def split_regular(self, block: Block, forms: Mapping[str, PlainForm]) -> Cells | None:
        """Split a block by one call of Arrow. Return None if some line needs a closer look."""
        return None

    def split(self, block: Block) -> Cells:
        """Split any block into the columns that the job needs, as text."""
        raise NotImplementedError

    def finish(self) -> None:
        """Raise what could only be known at the end of the input."""


def check_width(width: int) -> int:
    """Return a count of columns that is within the limit."""
    if width > MAX_COLUMNS:
        raise InputError(f"it has more than {MAX_COLUMNS:,} columns, which is the limit")
    return width


def quoted(text: str) -> str:
    """Show a cell in a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(names: Iterable[str]) -> str:
    """Show the first few of some names in a message."""
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:5]) + (", …" if len(shown) > 5 else "")
