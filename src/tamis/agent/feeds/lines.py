"""Bytes as they arrive, cut into whole lines."""

import numpy as np

from tamis.agent.feeds.base import Chunk
from tamis.agent.job import Source
from tamis.core.errors import InputError
from tamis.core.units import format_size, parse_size
from tamis.sources.blocks import MAX_LINE_BYTES, Block


def size_limit(source: Source) -> int:
    """Return the bytes that one message or line may have."""
    if not 0 < (limit := parse_size(source.max_message)) <= MAX_LINE_BYTES:
        raise InputError(f"max_message is at most {format_size(MAX_LINE_BYTES)}")
    return limit


def too_long(limit: int) -> str:
    """Say why an oversized message or line is rejected."""
    return f"it is longer than max_message, {format_size(limit)}"


class LineCutter:
    r"""Holds back an unfinished line. One that is too long is rejected, and never held whole.

    >>> cutter = LineCutter(limit=4)
    >>> cutter.cut(b"ab\nlonger").rows, cutter.cut(b"\ncd\ne").rows, cutter.pending
    (b'ab\n', b'\ncd\n', 1)
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._held = limit, b""
        self.pending = 0
        """The bytes of the unfinished line."""

    def cut(self, data: bytes) -> Chunk:
        """Return the lines that `data` completes, with an empty line for each that is rejected."""
        rejected, end = 0, data.rfind(b"\n") + 1
        lines, rest = b"", data[end:]
        if end:
            rejected = int(self.pending > self._limit)
            lines = self._held + memoryview(data)[data.index(b"\n") * rejected : end]
            self._held, self.pending = b"", 0
        self.pending += len(rest)
        self._held = self._held + rest if self.pending <= self._limit else b""
        if self._may_hold_long_line(lines):
            block = Block(lines)
            long = np.flatnonzero(np.diff(block.edges) > self._limit + 1).tolist()
            rejected, lines = rejected + len(long), block.emptied(long).data
        return Chunk(lines, [f"a line: {too_long(self._limit)}"] * rejected if rejected else ())

    def finish(self) -> Chunk | None:
        """Return a last line that has no line end."""
        return self.cut(b"\n") if self.pending else None

    def _may_hold_long_line(self, lines: bytes) -> bool:
        step = max(self._limit // 2, 1)
        starts = range(0, len(lines) - step + 1, step)
        return any(lines.find(b"\n", start, start + step) < 0 for start in starts)
