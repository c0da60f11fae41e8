"""Files and pipes as chunks of bytes, in the order and at the pace they arrive."""

import io
import os
import select
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from threading import Event
from typing import IO, Any, ClassVar

import pyarrow as pa

from tamis.core.errors import InputError

CHUNK_BYTES = 1 << 20
IDLE_SECONDS = 0.05
_GATHER_SECONDS = 0.01
_PREVIEW_BYTES = 1 << 16
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\0": "xz",
} | {b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)}

Chunks = Iterator[bytes]
"""Bytes as they arrive. An empty chunk says that a pipe has been idle for `IDLE_SECONDS`."""


def source_status(path: str) -> os.stat_result | None:
    """Look up a source, so that a missing one is known before any is read."""
    if path == "-":
        with suppress(OSError, AttributeError):
            return os.fstat(sys.stdin.fileno())
        return None
    try:
        status = Path(path).stat()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a folder; name the files in it, as in {Path(path, '*')}")
    return status


class Source:
    """A file or pipe. Setting `stop` ends it early.

    A `preview` gives only its first lines, which the next source of that pipe gives again.
    """

    _unread: ClassVar[dict[str, Chunks]] = {}

    def __init__(self, path: str, stop: Event, preview: bool = False) -> None:
        self.path, self.stop, self.preview = path, stop, preview
        self.name = "standard input" if path == "-" else path
        status = source_status(path)
        self.live = status is not None and not stat.S_ISREG(status.st_mode)
        self.size = None if status is None or self.live else status.st_size
        self.position = 0
        self.compressed = False
        self.unit = "line"
        """What its rows are counted in."""
        self.notes: list[str] = []

    def open(self) -> tuple[bytes, Chunks]:
        """Return the first few bytes, and all the bytes, unpacked if they are compressed."""
        start, chunks = _peek(self._chunks())
        for magic, codec in _CODECS.items():
            if start.startswith(magic):
                self.compressed = True
                return _peek(self._unpacked(chunks, codec))
        return start, chunks

    @property
    def is_file(self) -> bool:
        """Whether its bytes can be read again, in any order, by its path."""
        return self.path != "-" and not self.live

    def _chunks(self) -> Chunks:
        chunks, taken = self._unread.pop(self.path, None) or self._read(), list[bytes]()
        if keeps := self.preview and not self.is_file:
            self._unread[self.path] = chain(taken, chunks)
        for chunk in chunks:
            self.position += len(chunk)
            taken += [chunk] if keeps and chunk else []
            yield chunk
            if self.stop.is_set():
                return

    def _read(self) -> Chunks:
        with self._stream() as stream:
            # Windows cannot wait on a pipe, so there a read blocks.
            if self.live and sys.platform != "win32":
                yield from _arriving(stream.fileno())
            else:
                size = _PREVIEW_BYTES if self.preview and self.is_file else 4 * CHUNK_BYTES
                yield from iter(lambda: stream.read(size), b"")

    def _stream(self) -> AbstractContextManager[IO[bytes]]:
        if self.path != "-":
            return Path(self.path).open("rb", buffering=0)
        if sys.stdin is None:
            raise InputError("it is closed")
        return nullcontext(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))

    def _unpacked(self, chunks: Chunks, codec: str) -> Chunks:
        import lzma

        packed = as_file(chunks)
        with (
            lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, codec) as file
        ):
            try:
                while not self.stop.is_set() and (
                    chunk := file.read((1 if self.live else 4) * CHUNK_BYTES)
                ):
                    yield chunk
            except (OSError, EOFError, lzma.LZMAError) as error:
                if not self.stop.is_set():
                    raise InputError(f"its {codec} data is damaged or cut: {error}") from error


def first_lines(chunks: Chunks, count: int) -> Chunks:
    """End lines after so many, or where their pipe is idle after the first two."""
    seen = 0
    for chunk in chunks:
        yield chunk
        if (seen := seen + chunk.count(b"\n")) > (count if chunk else 1):
            return


@contextmanager
def seekable(source: Source, chunks: Chunks) -> Iterator[str]:
    """Give a path to a source's bytes, for a format that keeps its index at the end."""
    if source.is_file and not source.compressed:
        yield source.path
        return
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "input").open("wb") as file:
            file.writelines(chunks)
        yield file.name


def as_file(chunks: Chunks) -> IO[bytes]:
    """Offer chunks to a library that wants a file."""
    return io.BufferedReader(_ChunkFile(chunks))


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def _peek(chunks: Chunks) -> tuple[bytes, Chunks]:
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= 10 or b"\n" in start:
            break
    return start[:10], chain([start], chunks)


def widen_pipe(descriptor: int) -> None:
    """Let a pipe hold a whole chunk."""
    if sys.platform == "linux":
        import fcntl

        # With the usual 64 KiB, a fast writer spends its time waiting for this thread.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)


def _arriving(descriptor: int) -> Chunks:
    widen_pipe(descriptor)
    # `os.read` would allocate a whole chunk each time and shrink it, which fragments the heap.
    buffer = memoryview(bytearray(4 * CHUNK_BYTES))
    while True:
        filled, wait, deadline = 0, IDLE_SECONDS, 0.0
        while filled < len(buffer) and wait > 0 and select.select([descriptor], [], [], wait)[0]:
            if not (count := os.readv(descriptor, [buffer[filled:]])):
                yield bytes(buffer[:filled])
                return
            filled += count
            deadline = deadline or time.monotonic() + _GATHER_SECONDS
            wait = deadline - time.monotonic()
        yield bytes(buffer[:filled])
