"""Files that are read in parts, as they would be in one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.scale.parts import Digest, Join, Part, runs_of
from tamis.scale.workers import Workers
from tamis.sources.options import ReadOptions
from tamis.sources.reader import Reader

T = TypeVar("T")
_KEPT_REJECTS = 5


class Spread(Reader):
    """A reader whose first rows settle the types, and whose workers then read all the files."""

    def __init__(
        self, workers: Workers, paths: Sequence[str], needs: Needs, options: ReadOptions
    ) -> None:
        self._workers, self._paths = workers, paths
        super().__init__(paths, needs, options)
        for path in (path for path in paths if not is_file(path)):
            raise InputError(f"workers read files, and {path} is a pipe; save it to a file first")
        if options.pivot:
            raise InputError("--pivot sorts all the files together, so workers cannot share them")
        self.parts = 0
        """How many parts the files were cut into."""

    @property
    def progress(self) -> float | None:
        return self._workers.progress

    @property
    def rows(self) -> int:
        """The rows that workers have read."""
        return self._workers.rows

    @rows.setter
    def rows(self, rows: int) -> None:
        """Ignore the count of a reader that reads no row itself."""

    def interrupt(self) -> None:
        """Give up, since the first rows of every part are not the first rows of the stream."""
        raise KeyboardInterrupt

    def scout(self, satisfied: Callable[[pa.RecordBatch], bool] = lambda _: True) -> None:
        """Read first rows, until `satisfied` with a batch. The workers will read them again."""
        with Reader(self._paths, self._needs, self._options) as reader:
            any(map(satisfied, reader))
            self._precedent = reader.precedent

    def digest(self, first: Digest[T], later: Digest[T], join: Join[T]) -> T:
        """Digest each part's rows, and join the values in the order of the files."""
        workers, precedent = self._workers, self._precedent
        assert precedent is not None
        options = ReadOptions(
            **{name: getattr(self._options, name) for name in vars(ReadOptions())}
        )
        most = None if getattr(self._options, "rejects", None) else _KEPT_REJECTS
        parts = [
            Part(list(map(workers.locate, run)), precedent, options, later, most)
            for run in runs_of(self._paths, workers.parts)
        ]
        leading = replace(precedent, needs=self._needs, choices={}, later=False)
        parts[0] = replace(parts[0], precedent=leading, digest=first)
        self.parts = len(parts)
        outcome = workers.run(parts, join)
        self.rejected = len(outcome.rejects)  # as `on_rejects` expects to find it
        self.notes = outcome.notes
        for note in outcome.notes:
            self.on_note(note)
        if outcome.rejects:
            self.first_reject = outcome.rejects[0]
            self.tally.add(outcome.rejects)
            self.on_rejects(outcome.rejects)
        self.rejected, self.refused = outcome.rejected, outcome.refused
        return outcome.value


def is_file(path: str) -> bool:
    """Tell a file, which can be read twice, from a pipe."""
    return path != "-" and Path(path).is_file()
