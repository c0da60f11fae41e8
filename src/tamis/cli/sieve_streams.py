"""The streams that `tamis sieve` reads: one, or those of a join."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from tamis.cli.reading import Reading, check_outputs, reading
from tamis.cli.spreading import Spreading
from tamis.core.errors import InputError
from tamis.generators.telescopes import telescopes
from tamis.sieving.by_key import KeyedSummary
from tamis.sieving.plan import Plan
from tamis.sieving.summary import Summary
from tamis.sources import Reader, read


def files_by_stream(out: Path, streams: Sequence[str]) -> dict[str, Path]:
    """Name a file for each stream: for a join, rows.a.csv, rows.b.csv, …"""
    return {
        name: out.with_stem(f"{out.stem}.{Path(name).name}") if name else out for name in streams
    }


class Streams:
    """Reads each stream once for the summary, and again for its raw rows."""

    def __init__(
        self, plan: Plan, sources: Sequence[str], options: Reading | None, stack: ExitStack
    ) -> None:
        self._plan, self._options, self._stack = plan, options or Reading(), stack
        self._all, self._paths = sources, _by_stream(sources, plan.streams)
        self._rows: dict[str, int] = {}
        self._piped: dict[str, tuple[IO[bytes], int]] = {}
        self.readers: list[Reader] = []
        self.interrupted = False

    def first(self, name: str, written: list[Path | None], raw: bool) -> Iterator[pa.RecordBatch]:
        if not (paths := self._paths[name]):
            yield from telescopes()
            return
        options = self._checked_options(name, written)
        piped = not all(Path(path).is_file() for path in paths)
        # A pipe cannot be looked at again, for raw rows or for a column to suggest.
        every_column = raw or (piped and self._plan.stated[0].query.only_counts_rows)
        needs = self._plan.needs(name, every_column=every_column)
        with reading(paths, needs, options, written) as reader:
            for index, batch in enumerate(reader):
                if piped and (raw or index == 0):
                    self._spool(name, batch)
                yield batch
        self._rows[name] = reader.rows
        self.readers.append(reader)
        self.interrupted |= reader.interrupted

    def spread(
        self,
        name: str,
        written: list[Path | None],
        where: Spreading,
        summary: Summary | KeyedSummary,
    ) -> None:
        from tamis.scale.sieving import summarise_files

        options = self._checked_options(name, written)
        with where.reading(self._paths[name], self._plan.needs(name), options, written) as reader:
            summarise_files(self._plan, name, reader, summary)
        self._rows[name] = reader.rows
        self.readers.append(reader)

    def again(self, name: str) -> Iterator[pa.RecordBatch]:
        if not self._paths[name]:
            yield from telescopes()
        elif name in self._piped:
            file, batches = self._piped[name]
            file.seek(0)
            for _ in range(batches):
                yield from pa.ipc.open_stream(file)
        else:
            # No more rows than the first time, should the file have grown or Ctrl-C have come.
            left, needs = self._rows[name], self._plan.needs(name, every_column=True)
            with read(self._paths[name], needs, self._options) as reader:
                for batch in reader:
                    yield batch.slice(0, min(left, batch.num_rows))
                    if (left := left - batch.num_rows) <= 0:
                        return

    def _checked_options(self, name: str, written: list[Path | None]) -> Reading:
        options = self._options
        check_outputs(written, self._all)
        if name and options.rejects:
            return replace(options, rejects=files_by_stream(options.rejects, [name])[name])
        return options

    def _spool(self, name: str, batch: pa.RecordBatch) -> None:
        if name not in self._piped:
            self._piped[name] = self._stack.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115
        file, batches = self._piped[name]
        try:
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
        except OSError as error:
            raise InputError(f"cannot keep the rows in {tempfile.gettempdir()}: {error}") from error
        self._piped[name] = file, batches + 1


def _by_stream(sources: Sequence[str], streams: Sequence[str]) -> dict[str, Sequence[str]]:
    """Give a join's files to the streams that they are named after, or else in query order."""
    if not any(streams):
        return {"": sources}
    named = {
        name: [
            path for path in sources if Path(path).name.split(".")[0].casefold() == name.casefold()
        ]
        for name in streams
    }
    if all(named.values()) and sum(map(len, named.values())) == len(sources):
        return dict(named)
    if len(sources) != len(streams):
        raise InputError(f"the join needs one file for each of {', '.join(streams)}, in that order")
    return {name: [path] for name, path in zip(streams, sources, strict=True)}
