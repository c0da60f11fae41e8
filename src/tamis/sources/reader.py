"""Several sources, read one after another as one stream of typed batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from threading import Event
from typing import Self

import pyarrow as pa

from tamis.columns.buffers import is_text
from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.needs import Needs
from tamis.sources.ahead import ahead
from tamis.sources.blocks import Parsed, Reject, Splitter
from tamis.sources.kinds import Numbers, Texts, Truths
from tamis.sources.opening import OpenSource, Work
from tamis.sources.options import ReadOptions
from tamis.sources.schema import Schema
from tamis.sources.streams import Source

_Job = Callable[[], tuple[OpenSource, Parsed | None]]


@dataclass(frozen=True)
class Precedent:
    """What a stream's first file has settled, for a reader of only some of its files."""

    needs: Needs
    order: str | None
    """Of day and month."""
    types: pa.Schema
    later: bool = True
    """Whether the reader's files come after the first."""


class Reader:
    r"""Iterates batches, none of them empty, and accounts for the rows that it leaves out.

    >>> path = getfixture("tmp_path") / "doors.csv"
    >>> _ = path.write_text("Door;Kg\n007;1,5\nNA;2,25\n008;oops\n")
    >>> with read(path, Needs(verbatim=["door"])) as reader:
    ...     [batch.to_pydict() for batch in reader], reader.rejected
    ([{'door': ['007', 'NA'], 'Kg': [1.5, 2.25]}], 1)
    """

    def __init__(
        self,
        paths: Sequence[StrPath],
        needs: Needs,
        options: ReadOptions,
        part_of: Precedent | None = None,
    ) -> None:
        if not paths:
            raise InputError("name a file to read, or - for standard input")
        self._stop = Event()
        self._sources = [Source(str(path), self._stop) for path in paths]
        self._needs, self._options = needs, options
        self._results = ahead(self._jobs(), self._stop)
        self._part_of = part_of
        self._first_types: pa.Schema | None = part_of and part_of.types
        self._settled: tuple[Needs, str | None] | None = None
        self.rows = self.rejected = 0
        self.interrupted = False
        self.first_reject: Reject | None = None
        self.on_rejects: Callable[[list[Reject]], None] = lambda rejects: None
        """Called with the bad rows, in order."""
        self.notes: list[str] = []
        """Choices made in reading that the user should hear of."""
        self.on_note: Callable[[str], None] = lambda note: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._results.close()

    @property
    def progress(self) -> float | None:
        """The share of the input read so far, if its size is known."""
        if any(source.size is None for source in self._sources):
            return None
        size = sum(source.size or 0 for source in self._sources)
        return min(1.0, sum(source.position for source in self._sources) / max(size, 1))

    @property
    def precedent(self) -> Precedent | None:
        """How later files are read, once a batch has come."""
        if self._settled is None or self._first_types is None:
            return None
        return Precedent(*self._settled, self._first_types)

    def interrupt(self) -> None:
        """End the iteration soon. Rows already taken from a pipe still come out."""
        self.interrupted = True
        self._stop.set()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for opened, parsed in self._results:
            source = opened.source
            if self.interrupted and self.rows and not source.live:
                return
            self._tell(opened, parsed.notes if parsed else [])
            if parsed is None:
                if opened.splitter and not self.interrupted:
                    with _reading(source):
                        opened.splitter.finish()
                continue
            if parsed.rejects:
                self._reject(
                    [one._replace(source=source.name, unit=opened.unit) for one in parsed.rejects]
                )
            if len(parsed.batch):
                self.rows += len(parsed.batch)
                yield self._like_the_first(parsed.batch)
        if self.rows == 0 and not self.interrupted and not self._part_of:
            raise self._nothing_usable()

    def _jobs(self) -> Iterator[_Job]:
        part = self._part_of
        needs, order, first = self._needs, part.order if part else None, not (part and part.later)
        for source in self._sources:
            with _reading(source):
                opened = OpenSource(source, needs, self._options)
                order = opened.settle_dates(order)
                if opened.schema is not None and first:
                    needs = _needs_of_later_files(needs, opened.schema, opened.splitter)
                    self._settled, first = (needs, order), False
                for work in opened.work():
                    yield partial(_done, opened, work)
                    if self._stop.is_set() and opened.splitter is None:
                        break
            yield partial(_done, opened, None)
            if self._stop.is_set():
                return

    def _tell(self, opened: OpenSource, notes: list[str]) -> None:
        for note in (*opened.notes, *(opened.schema.notes if opened.schema else ()), *notes):
            if (line := f"{opened.source.name}: {note}") not in self.notes:
                self.notes.append(line)
                self.on_note(line)

    def _reject(self, rejects: list[Reject]) -> None:
        rejects = rejects[:1] if self._options.strict else rejects
        self.rejected += len(rejects)
        self.first_reject = self.first_reject or rejects[0]
        self.on_rejects(rejects)
        if self._options.strict:
            raise InputError(f"{rejects[0].place}: {rejects[0].reason}")

    def _like_the_first(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give items and labels one type, though one file holds 7 and the next "7"."""
        if self._first_types is None:
            self._first_types = batch.schema
        if (len(self._sources) == 1 and not self._part_of) or batch.schema == self._first_types:
            return batch
        columns = []
        for name, kind in zip(self._first_types.names, self._first_types.types, strict=True):
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            column = batch[name] if name in batch.schema.names else pa.nulls(len(batch), kind)
            if name in self._needs.verbatim or is_text(kind):
                with suppress(pa.ArrowException):
                    column = column.cast(kind)
            columns.append(column)
        return pa.RecordBatch.from_arrays(columns, self._first_types.names)

    def _nothing_usable(self) -> InputError:
        names = self._sources[0].name + (" and the others" if len(self._sources) > 1 else "")
        if (reject := self.first_reject) is None:
            return InputError(f"there are no rows in {names}")
        return InputError(
            f"there is no usable row in {names}: {self.rejected:,} rejected, "
            f"the first at {reject.unit} {reject.line}, where {reject.reason}"
        )


def _done(opened: OpenSource, work: Work | None) -> tuple[OpenSource, Parsed | None]:
    with _reading(opened.source):
        return opened, work() if work else None


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    """Name the source in whatever goes wrong with it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from error
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"cannot read {source.name}: {cause}") from error


def _needs_of_later_files(needs: Needs, schema: Schema, splitter: Splitter | None) -> Needs:
    """Ask later files for the first one's columns, under its names and of its kinds."""
    free = {name: kind for name, kind in schema.kinds.items() if name not in needs.with_roles}
    may_lack = free.keys() - {*needs.named} if splitter and splitter.open_ended else ()
    return replace(
        needs,
        columns=list(schema.kinds),
        numbers=[*needs.numbers, *(name for name in free if isinstance(free[name], Numbers))],
        texts=[*needs.texts, *(name for name in free if isinstance(free[name], Texts | Truths))],
        optional=[*needs.optional, *may_lack],
    )


def read(
    paths: StrPath | Sequence[StrPath],
    needs: Needs | None = None,
    options: ReadOptions | None = None,
) -> Reader:
    """Open files, or "-" for standard input, as one stream."""
    sources = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    return Reader(sources, needs or Needs(), options or ReadOptions())
