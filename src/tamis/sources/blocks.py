"""What passes between the reader's stages, and the limits on it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core.errors import InputError
from tamis.sources.numerals import Numerals

SAMPLE_LINES = 256  # as many as a miner looks at to give columns their roles
MAX_LINE_BYTES = 8 << 20
MAX_COLUMNS = 20_000
MAX_NESTING = 100
NEWLINE = ord("\n")
# Only a file's blocks are larger, and a small file would not repay a kernel.
_KERNEL_BYTES = 3 << 19


class Reject(NamedTuple):
    """A row that was left out, and why."""

    line: int
    reason: str
    text: str
    source: str = ""
    unit: str = "line"
    """What `line` counts: lines, or the rows of a file that has no lines."""

    @property
    def place(self) -> str:
        """Where the row is, for people."""
        return f"{self.source}, {self.unit} {self.line}"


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
            self._count = _count_lines(self.codes)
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
        edges, count = self.edges, len(self)
        start, stop = min(start, count), count if stop is None else min(stop, count)
        return Block(self.data[edges[start] : edges[stop]], self.first_line + start)

    def reject(self, index: int, reason: str, lines: int = 1) -> Reject:
        """Describe the row that starts on a line."""
        text = self.part(index, index + lines).data.rstrip(b"\r\n")
        return Reject(self.first_line + index, reason, text.decode(errors="backslashreplace"))

    def emptied(self, indices: Collection[int]) -> "Block":
        """Return the block with some lines made empty, so that the others keep their numbers."""
        if not indices:
            return self
        lines = self.data.split(b"\n")
        for index in indices:
            lines[index] = b""
        return Block(b"\n".join(lines), self.first_line)

    def decodable(self) -> tuple["Block", list[Reject]]:
        """Empty and reject the lines that are not UTF-8."""
        if is_ascii(self.data) or _is_utf8(self.data):
            return self, []
        bad = [index for index, line in enumerate(self.data.split(b"\n")) if not _is_utf8(line)]
        reason = "its bytes do not fit the file's encoding, which --encoding sets"
        return self.emptied(bad), [self.reject(index, reason) for index in bad]


def _count_lines(codes: NDArray[np.uint8]) -> int:
    if len(codes) < _KERNEL_BYTES:
        return int(np.count_nonzero(codes == NEWLINE))
    from tamis.columns.separated import count_all

    return count_all(codes, NEWLINE)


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
    text_bytes: int = 0
    """The size of the text that `reject` keeps hold of."""


class Parsed(NamedTuple):
    """Typed rows, the rows left out among them, and what the user should be told."""

    batch: pa.RecordBatch
    rejects: list[Reject]
    notes: list[str]


class Splitter:
    """Splits the blocks of one text format into cells. Several threads may call it at once."""

    open_ended = False
    """Whether later rows may bring further columns."""

    def __init__(self, width: int) -> None:
        self.width = check_width(width)
        self.lines_above = 0
        """How many lines stand before the first row."""
        self.delimiter = ""
        self.declared: Mapping[str, str] = {}
        """The columns that the file itself calls "numbers" or "texts"."""
        self.evident = True
        """Whether more lines could not have changed what the first ones showed."""
        self.notes: list[str] = []

    def cut(self, data: bytes) -> int:
        """Return how many bytes of these whole lines can be split without seeing what follows."""
        return len(data)

    def split(self, block: Block) -> Cells:
        """Split a block into the columns that the job needs."""
        raise NotImplementedError

    def sample(self, block: Block) -> Cells:
        """Split the first rows, with every cell as text."""
        return self.split(block)

    def hasten(self, numbers: Mapping[str, Numerals]) -> None:
        """Prepare for a large input, in which these columns are numbers."""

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
