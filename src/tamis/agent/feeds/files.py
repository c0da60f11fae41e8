"""Files that are read to their end, whatever their format."""

import codecs
import os
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.tail import TailFeed
from tamis.agent.job import Job
from tamis.columns.slicing import rows_between
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.sources import workbooks
from tamis.sources.blocks import Reject
from tamis.sources.jsonarray import NOT_BY_LINE
from tamis.sources.options import ReadOptions
from tamis.sources.streams import CHUNK_BYTES, source_status
from tamis.wire.messages import Count

_TYPED_STARTS = (b"PAR1", b"ARROW1", b"BZh", *workbooks.STARTS)


def file_feed(job: Job, needs: list[Needs]) -> Feed:
    """Return the feed for a job's file: by lines if it is plain text, else through the reader."""
    source, path = job.source, job.folder / str(job.source.file)
    name = f"file {os.path.normpath(str(source.file))}"
    if source.follow and not path.exists():
        return TailFeed(name, path, source)
    source_status(str(path))
    if not path.is_file():
        raise InputError(f"{path} is not a regular file; give a pipe as standard input")
    try:
        with path.open("rb") as stream:
            start = stream.read(CHUNK_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    binary = b"\0" in start[:16] or start.startswith(_TYPED_STARTS) or NOT_BY_LINE.match(start)
    if source.follow and binary:
        raise InputError(f"{path} cannot be followed, as it is not plain text with a row a line")
    is_plain = not (binary or source.encoding or source.pivot) and _is_utf8_lines(start)
    if source.follow or is_plain:
        return TailFeed(name, path, source)
    return WholeFeed(name, path, source, _joined(needs), zlib.crc32(start))


class _Place(msgspec.Struct):
    mark: int
    rows: Count
    rejected: Count


class WholeFeed(Feed):
    """Parquet, Arrow, or text that is compressed or not UTF-8. To resume, it skips rows."""

    waits, live, of_text = True, False, False

    def __init__(
        self, name: str, path: Path, options: ReadOptions, needs: Needs, mark: int
    ) -> None:
        self.name, self._path, self._options, self._needs = name, path, options, needs
        self._mark, self._rows, self._rejected = mark, 0, 0
        self._resources, self._reasons = ExitStack(), list[str]()
        self._rest: pa.RecordBatch | None = None

    def follows(self, name: str, position: Any) -> bool:
        return name == self.name or (
            isinstance(position, dict) and position.get("mark") == self._mark
        )

    def restore(self, position: Any, received: int) -> None:
        mark, self._rows, self._rejected = msgspec.structs.astuple(
            msgspec.convert(position, _Place)
        )
        if mark != self._mark:
            raise InputError(f"{self._path} is not the file that the saved model has read")

    def open(self, lineage: str) -> None:
        from tamis.sources.reader import read

        reader = self._resources.enter_context(read(self._path, self._needs, self._options))

        def keep(rejects: list[Any]) -> None:
            new = max(reader.rejected - self._rejected - len(self._reasons), 0)
            self._reasons += [f"{one.place}: {one.reason}" for one in rejects[len(rejects) - new :]]

        reader.on_rejects, self._reader = keep, reader
        self._batches = rows_between(reader, self._rows)

    def read(self, size: int, wait: float) -> Chunk | None:
        if self.stopped:
            return None
        batch = self._rest or next(self._batches, None)
        self.ended, reasons, self._reasons = batch is None, self._reasons, []
        self._rejected += len(reasons)
        if batch is None:
            return Chunk(rejects=reasons)
        count = min(size * len(batch) // max(batch.nbytes, 1) + 1, len(batch))
        self._rest, self._rows = batch[count:], self._rows + count
        return Chunk(batch[:count], reasons)

    def origin(self, row: pa.RecordBatch, reason: str) -> Reject:
        return self._reader.origin(row, reason)

    def position(self) -> Any:
        return msgspec.to_builtins(_Place(self._mark, self._rows, self._rejected))

    def close(self) -> None:
        self._resources.close()


def _is_utf8_lines(start: bytes) -> bool:
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(start)
    # A few bad bytes among good UTF-8 are bad rows, while in plain ASCII they are another encoding.
    strays = text.count("\ufffd")
    is_json = text.lstrip("\ufeff \r\n").startswith("{")
    return (is_json or not strays) and ("\n" in text or "\r" not in text)


def _joined(needs: list[Needs]) -> Needs:
    """Return what to read for several miners at once."""
    if len(needs) == 1:
        return needs[0]
    roles: dict[str, Any] = {
        role: list(dict.fromkeys(name for each in needs for name in getattr(each, role) or ()))
        for role in ("columns", "verbatim", "times", "numbers", "texts", "optional")
    }
    return Needs(
        **roles,
        others=any(each.reads_all for each in needs),
        mixed=any(each.mixed for each in needs),
        timezone=next((each.timezone for each in needs if each.timezone), None),
        lines=all(each.lines for each in needs),
    )
