"""Lines that were acknowledged to their sender, kept on disk until a checkpoint covers them."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tamis.core.errors import InputError
from tamis.sources.blocks import Block

# The lock comes first: once a log has been opened without it, it needs a file of shared memory.
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA page_size = 1024;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 2097152;
    PRAGMA cache_size = -512;
    PRAGMA secure_delete = OFF;
    CREATE TABLE IF NOT EXISTS lines (stop INTEGER PRIMARY KEY, count INTEGER, data BLOB);
"""
_SPARE_PAGES = 4096


class Spool:
    """A queue of lines, numbered for life. New ones can be read before they are committed.

    >>> spool = Spool(getfixture("tmp_path") / "spool", position=0)
    >>> spool.append([b"a", b"b"])
    >>> spool.commit()
    >>> spool.read(size=2), spool.position, spool.end
    (b'a\\n', 1, 2)
    """

    def __init__(self, path: Path, position: int) -> None:
        self._path = path
        with self._using("open"):
            self._database = sqlite3.connect(path, isolation_level=None)
            self._database.executescript(_SETUP)
            query = "SELECT min(stop - count), max(stop), total(length(data)) FROM lines"
            start, stop, self.nbytes = self._one(query)
        # A checkpoint that was deleted, or restored from a backup, is behind what was forgotten.
        self.position = max(start or 0, position)
        self.end = max(stop or 0, position)
        self._committed = self.end
        self._fresh: list[bytes] = []
        self.fresh_bytes = self.read_bytes = 0
        """The bytes not yet committed, and those read since the last `forget`."""

    def append(self, lines: list[bytes]) -> None:
        """Add lines, which are safe only after the next `commit`."""
        self._fresh += lines
        self.end += len(lines)
        self.fresh_bytes += sum(map(len, lines)) + len(lines)

    def commit(self) -> None:
        """Put the new lines on disk, or raise an InputError and keep them."""
        if self._fresh:
            entry = self.end, len(self._fresh), b"\n".join([*self._fresh, b""])
            with self._using("write"):
                self._database.execute("INSERT INTO lines VALUES (?, ?, ?)", entry)
            self.nbytes += self.fresh_bytes
            self._committed, self._fresh, self.fresh_bytes = self.end, [], 0

    def read(self, size: int) -> bytes:
        """Return the next lines: one at least, and then up to `size` bytes."""
        block = Block(self.peek(size))
        if len(block.data) > size:
            block = block.part(0, max(int(block.edges.searchsorted(size, "right")) - 1, 1))
        self.position += len(block)
        self.read_bytes += len(block.data)
        return block.data

    def peek(self, size: float) -> bytes:
        """Return `size` bytes or more of the unread lines, or all of them."""
        parts, total = [], 0
        if self.position < self._committed:
            query = "SELECT stop - count, data FROM lines WHERE stop > ? ORDER BY stop"
            # A cursor that is left open would keep the log from being reused.
            with self._using("read"), closing(self._database.cursor()) as cursor:
                for start, data in cursor.execute(query, [self.position]):
                    skipped = self.position - start
                    parts.append(Block(data).part(skipped).data if skipped > 0 else data)
                    if (total := total + len(parts[-1])) >= size:
                        return b"".join(parts)
        fresh = self._fresh[max(self.position - self._committed, 0) :]
        return b"".join([*parts, b"\n".join([*fresh, b""])])

    def forget(self, position: int) -> None:
        """Delete the lines before `position`."""
        with self._using("write"):
            (size,) = self._one("SELECT total(length(data)) FROM lines WHERE stop <= ?", position)
            if size:
                self._database.execute("DELETE FROM lines WHERE stop <= ?", [position])
                self.nbytes -= size
                if (spare := self._one("PRAGMA freelist_count")[0] - _SPARE_PAGES) > 0:
                    self._database.executescript(f"PRAGMA incremental_vacuum({spare})")
        self.read_bytes = 0

    def close(self) -> None:
        """Close the file."""
        self._database.close()

    @contextmanager
    def _using(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"cannot {verb} the spool {self._path}: {error}") from error

    def _one(self, query: str, *values: int) -> tuple[int, ...]:
        row: tuple[int, ...] = self._database.execute(query, values).fetchone()
        return row
