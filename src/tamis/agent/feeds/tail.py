"""A file of lines that may grow, and be rotated by renaming or by copying and truncating."""

import os
import re
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.lines import LineCutter, size_limit
from tamis.agent.job import Source
from tamis.agent.log import log
from tamis.core.errors import InputError
from tamis.wire.messages import Count

_MARK_BYTES = 1024
_POLL_SECONDS = 0.04


class _Place(msgspec.Struct, frozen=True):
    inode: int
    offset: Count
    mark: int
    """A checksum of the file's first bytes and of those before `offset`."""


_START = _Place(0, 0, 0)


class TailFeed(Feed):
    """Knows its file by content, so it finds the place again in a file that was moved or copied."""

    waits = True

    def __init__(self, name: str, path: Path, source: Source) -> None:
        self.name, self._path, self.live = name, path, source.follow
        self._limit, self._place = size_limit(source), _START
        self._cutter, self._descriptor, self._seen = LineCutter(self._limit), -1, (0, 0)
        stem, suffix = map(re.escape, (path.stem, path.suffix))
        self._rotated = re.compile(
            rf"{stem}(?:{suffix}[.\-_]([\d\-_.T:]+)|[.\-_]([\d\-_.T:]+){suffix})"
        )

    def follows(self, name: str, position: Any) -> bool:
        if name == self.name:
            return True
        with suppress(OSError, msgspec.ValidationError), self._path.open("rb") as file:
            place = msgspec.convert(position, _Place)
            return place.offset > 0 and _mark(file.fileno(), place.offset) == place.mark
        return False

    def restore(self, position: Any, received: int) -> None:
        self._place = msgspec.convert(position, _Place)

    def open(self, lineage: str) -> None:
        try:
            if self._place != _START and not self._find_place():
                raise InputError(f"{self._path} is not the file that the saved model has read")
            if self._descriptor < 0 and not self._path.exists():
                log.info("waiting for %s to appear", self._path)
        except OSError as error:
            raise InputError(f"cannot go on in {self._path}: {error}") from error

    def read(self, size: int, wait: float) -> Chunk | None:
        deadline = time.monotonic() + wait
        while not self.stopped:
            try:
                if (chunk := self._next(size)) is not None or self.ended:
                    return chunk
            except OSError as error:
                raise InputError(f"cannot read {self._path}: {error.strerror}") from error
            if (pause := min(deadline - time.monotonic(), _POLL_SECONDS)) <= 0:
                break
            time.sleep(pause)
            self.waited += pause
        return None

    def position(self) -> Any:
        return msgspec.to_builtins(self._place)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def _next(self, size: int) -> Chunk | None:
        if self._descriptor < 0 and not self._start(self._path, _START):
            self.ended = not self.live
            return None
        status, place = os.fstat(self._descriptor), self._place
        at = place.offset + self._cutter.pending
        if (status.st_size, status.st_mtime_ns) != self._seen or status.st_size != at:
            self._seen = status.st_size, status.st_mtime_ns
            data = os.pread(self._descriptor, size, at)
            # Checked after the read, so that no bytes of a rewritten file pass as the old one's.
            if status.st_size < at or _mark(self._descriptor, place.offset) != place.mark:
                if not self._find_place():
                    raise InputError(f"{self._path} was rewritten while it was being read")
                return Chunk()
            if data:
                return self._advance(self._cutter.cut(data), at + len(data))
        following = self._following(status)
        if following is None and self.live:
            return None
        if os.fstat(self._descriptor).st_size > at:  # written just before the rotation
            return Chunk()
        if (last := self._cutter.finish()) is not None:
            return self._advance(last, at)
        self.ended = following is None
        return Chunk() if following and self._start(following, _START) else None

    def _advance(self, chunk: Chunk, end: int) -> Chunk:
        before, offset = self._place, end - self._cutter.pending
        self._place = _Place(before.inode, offset, _mark(self._descriptor, offset))
        return chunk._replace(starts_file=before.offset == 0 < offset)

    def _start(self, path: Path, place: _Place) -> bool:
        """Go on in a file, if it exists and has the bytes that were read up to `place`."""
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        status = os.fstat(descriptor)
        if status.st_size < place.offset or _mark(descriptor, place.offset) != place.mark:
            os.close(descriptor)
            return False
        self.close()
        self._descriptor, self._cutter, self._seen = descriptor, LineCutter(self._limit), (-1, 0)
        self._place = _Place(status.st_ino, place.offset, place.mark)
        return True

    def _find_place(self) -> bool:
        place, files = self._place, self._files()
        renamed = [path for path, status in files.items() if status.st_ino == place.inode]
        copies = [path for path in files if path.name.startswith(self._path.stem) and place.offset]
        if any(self._start(path, place) for path in [*renamed, self._path, *copies]):
            return True
        self.close()
        self._place = _START
        if self.live and place.offset:
            log.warning("%s was replaced and the old file is gone; reading the new one", self._path)
        return self.live or not place.offset

    def _following(self, current: os.stat_result) -> Path | None:
        """Return the file after the current one, once its writer has moved on."""
        try:
            newest = self._path.stat()
        except FileNotFoundError:
            return None
        if os.path.samestat(newest, current):
            return None
        ages, own = {}, (current.st_mtime_ns, 0)
        for path, status in self._files().items():
            if match := self._rotated.fullmatch(path.name):
                number = int(re.sub(r"\D", "", match[1] or match[2]) or 0)
                # Counted rotations grow older with their number, and dated ones newer.
                ages[path] = status.st_mtime_ns, -number if number < 10_000 else number
                own = ages[path] if os.path.samestat(status, current) else own
        later = sorted((age, path) for path, age in ages.items() if age > own)
        return later[0][1] if later else self._path if newest.st_size else None

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        with suppress(FileNotFoundError):
            for path in self._path.parent.iterdir():
                with suppress(OSError):
                    if path.is_file() and os.access(path, os.R_OK):
                        files[path] = path.stat()
        return files


def _mark(descriptor: int, offset: int) -> int:
    size = min(offset, _MARK_BYTES)
    return zlib.crc32(os.pread(descriptor, size, 0) + os.pread(descriptor, size, offset - size))
