"""Training records on their way to files: each one once, whatever step a crash follows.

Records are appended to a journal, whose length the checkpoint holds. A restart cuts the journal
back to that length, and the rows after the checkpoint make those records again. Only right after a
checkpoint does a journal become files:

1. The files are written under hidden names.
2. The journal is deleted, which is the commit.
3. The files are renamed. A restart finishes this step if it finds no journal, and else undoes 1.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from tamis.agent.branch import Branch
from tamis.agent.job import Job
from tamis.core.errors import InputError
from tamis.core.files import sync, sync_folder
from tamis.core.task import Mined
from tamis.core.units import parse_size

Position = tuple[int, int]
"""A journal's serial number and length."""

_LONGEST_HOLD, _UPTIME_PER_FILE = 3600, 4
_MOST_BATCHES = 1024


class Records:
    """The files of those of a job's miners that make records."""

    def __init__(self, job: Job, branches: list[Branch]) -> None:
        folder, most = job.folder / job.output.records, parse_size(job.output.max_size)
        self._new = partial(_RecordFiles, state=job.state, folder=folder, most=most)
        writing = (branch.name for branch in branches if branch.pipeline.task.writes_records)
        self._files = {name: self._new(name) for name in writing}

    def __bool__(self) -> bool:
        return bool(self._files)

    def open(self, lineage: str, positions: dict[str, Position]) -> None:
        """Go on from the last checkpoint's `positions`.

        What a crash left in a journal becomes files first, since the job may have changed.
        """
        for name, files in ({name: self._new(name) for name in positions} | self._files).items():
            files.open(lineage, positions.get(name, (0, 0)))
            files.make()

    def write(self, branch: Branch, mined: Mined) -> None:
        """Take a miner's new records. A failure stops the agent, which then saves nothing."""
        if mined.records:
            self._files[branch.name].write(mined.records)

    def positions(self) -> dict[str, Position]:
        """Make the records so far safe, and return what a checkpoint must hold."""
        return {name: files.position() for name, files in self._files.items()}

    @property
    def due(self) -> bool:
        """Whether files wait for a checkpoint."""
        return any(files.due for files in self._files.values())

    def saved(self, *, last: bool = False) -> None:
        """Hear that a checkpoint with these positions is safe, and make the files that are due."""
        for files in self._files.values():
            if files.due or last:
                files.make()


class _RecordFiles:
    """Writes one miner's records as Parquet files of at most `most` bytes."""

    def __init__(self, name: str, state: Path, folder: Path, most: int) -> None:
        self._name = quote(name, safe="").replace(".", "%2E")[:80]
        self._state, self._folder, self._most = state, folder, most
        self._serial = self._length = 0
        self._began = self._oldest = time.monotonic()

    def open(self, lineage: str, position: Position) -> None:
        self._mark, (self._serial, self._length) = lineage[:8], position
        with self._writing():
            self._folder.mkdir(parents=True, exist_ok=True)
            if self._length and not self._journal.exists():
                self._serial, self._length = self._serial + 1, 0
            self._settle_drafts()
            with self._journal.open("ab") as journal:
                if journal.tell() < self._length:
                    raise InputError(f"{self._journal} is shorter than its checkpoint says")
                journal.truncate(self._length)

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        with self._writing(), self._journal.open("ab") as journal:
            self._oldest = self._oldest if self._length else time.monotonic()
            for table in _by_part(batches):
                with pa.ipc.new_stream(journal, table.schema) as writer:
                    writer.write_table(table.combine_chunks())
            self._length = journal.tell()

    def position(self) -> Position:
        if self._length:
            with self._writing(), self._journal.open("ab") as journal:
                sync(journal.fileno())
                sync_folder(self._state)
        return self._serial, self._length

    @property
    def due(self) -> bool:
        """Whether files should be made. A young agent makes them sooner, for whoever watches."""
        hold = min((self._oldest - self._began) / _UPTIME_PER_FILE, _LONGEST_HOLD)
        is_old = time.monotonic() - self._oldest > hold + 1
        return self._length >= self._most or (self._length > 0 and is_old)

    def make(self) -> None:
        """Turn the journal into files."""
        if not self._length:
            return
        stem = f"{self._name}-{datetime.now(UTC):%Y%m%dT%H%M%S}-{self._mark}-{self._serial:06}"
        with self._writing():
            self._settle_drafts()
            for number, (part, data) in enumerate(self._files()):
                name = f"{self._drafts}{self._serial}.{stem}-{number:04}-{part}"
                with (self._folder / name).open("wb") as file:
                    file.write(data)
                    file.flush()
                    sync(file.fileno())
            sync_folder(self._folder)
            self._journal.unlink()
            self._serial, self._length = self._serial + 1, 0
            sync_folder(self._state)
            self._settle_drafts()

    @property
    def _journal(self) -> Path:
        return self._state / f"{self._name}.{self._serial}.journal"

    @property
    def _drafts(self) -> str:
        return f".{self._name}.{self._mark}."

    def _settle_drafts(self) -> None:
        """Show the files of journals that are gone, and delete those of an attempt that failed."""
        for draft in sorted(self._folder.glob(f"{self._drafts}[0-9]*")):
            serial, _, name = draft.name.removeprefix(self._drafts).partition(".")
            if int(serial) < self._serial:
                draft.rename(draft.with_name(f"{name}.parquet"))
            else:
                draft.unlink()

    def _files(self) -> Iterator[tuple[str, pa.Buffer]]:
        """Yield the journal as files, holding no more than about one in memory."""
        held: list[pa.RecordBatch] = []
        with pa.OSFile(str(self._journal)) as journal:
            start = 0
            while journal.tell() < self._length:
                held += pa.ipc.open_stream(journal)
                if len(held) % _MOST_BATCHES == 0:  # a trickle's batches are mostly overhead
                    held = [b for t in _by_part(held) for b in t.combine_chunks().to_batches()]
                if journal.tell() >= min(start + self._most, self._length):
                    for table in _by_part(held):
                        part = table.schema.metadata[b"part"].decode()
                        yield from ((part, data) for data in self._encoded(table))
                    held, start = [], journal.tell()

    def _encoded(self, table: pa.Table) -> Iterator[pa.Buffer]:
        """Write records as Parquet, in as many files as keep each within the limit."""
        from pyarrow import parquet

        sink = pa.BufferOutputStream()
        parquet.write_table(table, sink, write_page_checksum=True, write_statistics=False)
        if sink.tell() <= self._most or table.num_rows == 1:
            yield sink.getvalue()
            return
        size = max(table.num_rows // (sink.tell() // self._most + 1), 1)
        for start in range(0, table.num_rows, size):
            yield from self._encoded(table.slice(start, size))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot write the records of {self._name}: {error}") from error


def _by_part(batches: Iterable[pa.RecordBatch]) -> list[pa.Table]:
    parts = defaultdict(list)
    for batch in batches:
        parts[batch.schema.metadata[b"part"]].append(batch)
    return list(map(pa.Table.from_batches, parts.values()))
