"""Several sources, read one after another as one stream of typed batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePath
from threading import Event, Lock
from typing import Self

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import is_text
from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.needs import LINE, Needs
from tamis.sources import workbooks
from tamis.sources.blocks import SAMPLE_LINES, Block, Parsed, Reject
from tamis.sources.decoding import to_utf8, whole_lines
from tamis.sources.jsonarray import one_object_a_line
from tamis.sources.options import Format, ReadOptions
from tamis.sources.prefetch import prefetched
from tamis.sources.rejects import Origins, Tally
from tamis.sources.schema import Schema, typed_batches
from tamis.sources.streams import CHUNK_BYTES, IDLE_SECONDS, Chunks, Source, first_lines, seekable
from tamis.sources.text_stream import TextStream

_COLUMNAR = {"parquet": (b"PAR1",), "arrow": (b"ARROW1", b"\xff\xff\xff\xff")}
_SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet", ".arrow": "arrow", ".feather": "arrow", ".arff": "arff",
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl",
}  # fmt: skip


class _NamedError(InputError):
    """Its message names the source."""


@dataclass(frozen=True)
class Precedent:
    """What a stream's first file has settled, for a reader of only some of its files."""

    needs: Needs
    choices: Mapping[str, str]
    """How each ambiguous column was read."""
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
        self._results = prefetched(
            self._pivoted() if options.pivot else self._parse_all(needs), self._stop
        )
        self._part_of = part_of
        self._first_types: pa.Schema | None = part_of and part_of.types
        self._settled: tuple[Needs, Mapping[str, str]] | None = None
        self.rows = self.rejected = 0
        self.refused = 0
        """The rows that were given out and then rejected, and so count in both of those."""
        self.interrupted = False
        self.first_reject: Reject | None = None
        self.tally, self._rejecting = Tally(), Lock()
        self._latest: tuple[Source, Origins] | None = None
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

    def check_most_used(self) -> None:
        """Fail a run that has rejected most of its rows, once its result is out."""
        self.tally.check_most_used(self.rejected, self.rows + self.rejected - self.refused)

    def refuser(self) -> Callable[[pa.RecordBatch, str], None]:
        """Return what rejects a row of the latest batch after all, given the row and a reason."""
        assert self._latest is not None
        source, origins = self._latest
        return lambda row, reason: self._reject(source, [origins.reject(row, reason)], refused=1)

    def origin(self, row: pa.RecordBatch, reason: str) -> Reject:
        """Describe a row of the latest batch, without rejecting it."""
        return self._latest[1].reject(row, reason) if self._latest else Reject(0, reason, "")

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for source, parsed in self._results:
            batch, rejects, notes, _ = parsed
            if self.interrupted and self.rows and not source.live:
                return
            for note in (f"{source.name}: {note}" for note in notes):
                if note not in self.notes:
                    self.notes.append(note)
                    self.on_note(note)
            if rejects:
                self._reject(source, rejects)
            if len(batch):
                self.rows += len(batch)
                batch = self._like_the_first(batch)
                self._latest = source, Origins(parsed._replace(batch=batch))
                yield batch
        if self.rows == 0 and not self.interrupted and not self._part_of:
            raise self._nothing_usable()

    def _pivoted(self) -> Iterator[tuple[Source, Parsed]]:
        """Read all the sources as one long table, and then give its wide rows."""
        from tamis.sources.long_tables import READINGS, LongTable
        from tamis.sources.time_order import TimeOrder

        first, options = self._sources[0], self._options
        sample = preview(first.path, options)
        with _naming(first):
            table = LongTable(options.pivot or "", sample, self._needs)
        with _naming(first), TimeOrder(READINGS) as order:
            for source, parsed in self._parse_all(table.needs):
                if len(parsed.batch):
                    order.add(table.readings(parsed.batch))
                yield source, parsed._replace(batch=parsed.batch[:0])
            ended_early = self._stop.is_set()
            for _, parsed in typed_batches(table.rows(order), self._needs, ReadOptions(), {}):
                yield first, parsed
                if self._stop.is_set() and not ended_early:
                    return

    def _parse_all(self, needs: Needs) -> Iterator[tuple[Source, Parsed]]:
        # Once glibc has freed this much at once, it stops giving each block's scratch memory back
        # to the system, which cost a fifth of the time in page faults.
        np.empty(16 * CHUNK_BYTES, np.uint8)
        part = self._part_of
        choices = dict(part.choices if part else {})
        is_first = not (part and part.later)
        for source in self._sources:
            with _naming(source):
                told = None
                for schema, parsed in _parse(source, needs, self._options, dict(choices)):
                    if schema is not told:
                        told, choices = schema, choices | schema.choices
                        parsed = parsed._replace(
                            notes=[*source.notes, *schema.notes, *parsed.notes]
                        )
                    if is_first:
                        needs, is_first = schema.needs_of_later_files(), False
                        self._settled = needs, choices
                    yield source, parsed
            if self._stop.is_set():
                return

    def _reject(self, source: Source, rejects: list[Reject], refused: int = 0) -> None:
        rejects = rejects[:1] if self._options.strict else rejects
        rejects = [Reject(*one[:3], source.name, source.unit, one.column) for one in rejects]
        with self._rejecting:
            self.rejected += len(rejects)
            self.refused += refused
            self.first_reject = self.first_reject or rejects[0]
            self.tally.add(rejects)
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
        found = {field.name: field for field in [*self._first_types, *batch.schema]}
        columns += [batch[name] for name in list(found)[len(columns) :]]
        fields = [
            field.with_type(column.type)
            for field, column in zip(found.values(), columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields, batch.schema.metadata))

    def _nothing_usable(self) -> InputError:
        names = self._sources[0].name + (" and the others" if len(self._sources) > 1 else "")
        if not self.rejected:
            return InputError(f"there are no rows in {names}")
        cause = self.tally.cause(self.rejected)
        return InputError(f"there is no usable row in {names}: {self.rejected:,} rejected; {cause}")


def read(
    paths: StrPath | Sequence[StrPath],
    needs: Needs | None = None,
    options: ReadOptions | None = None,
) -> Reader:
    """Open files, or "-" for standard input, as one stream."""
    sources = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    return Reader(sources, needs or Needs(), options or ReadOptions())


def preview(path: StrPath, options: ReadOptions) -> pa.RecordBatch:
    """Return a source's first rows, as written. A pipe gives them again when it is read."""
    source = Source(str(path), Event(), preview=True)
    with _naming(source):
        for _, parsed in _parse(source, Needs(others_verbatim=True), options, {}):
            if len(parsed.batch):
                return parsed.batch[:SAMPLE_LINES]
        raise InputError("it has no rows")


def column_names(path: StrPath, options: ReadOptions) -> list[str]:
    """Return the names of a source's columns, or none if they cannot be seen ahead."""
    with suppress(InputError):
        return list(preview(path, options).schema.names)
    return []


def _parse(
    source: Source, needs: Needs, options: ReadOptions, usual: Mapping[str, str]
) -> Iterator[tuple[Schema, Parsed]]:
    """Read one source, in the format that its first bytes, its name or the options give."""
    start, chunks = source.open()
    name = PurePath(source.path.lower())
    suffix = PurePath(name.stem).suffix if source.compressed else name.suffix
    form = options.format or _SUFFIXES.get(suffix)
    if form in _COLUMNAR and start and not start.startswith(_COLUMNAR[form]):
        raise InputError(f"it does not begin as {form.title()} files do; see --format")
    is_workbook, is_typed = map(start.startswith, (workbooks.STARTS, sum(_COLUMNAR.values(), ())))
    if options.sheet and not is_workbook:
        raise InputError("it is no workbook, so --sheet cannot go with it")
    if source.preview and not source.is_file and (is_workbook or is_typed):
        raise InputError("its columns cannot be seen ahead in a pipe; save it to a file first")
    if is_workbook:
        return _parse_workbook(source, chunks, needs, options, usual)
    if not is_typed:
        return _parse_text(source, chunks, needs, replace(options, format=form), usual)
    from tamis.sources.columnar import columnar_cells

    source.unit = "row"
    needs = replace(needs, columns=[LINE]) if needs.lines else needs
    return typed_batches(
        columnar_cells(source, start, chunks, needs, options.time_format), needs, options, usual
    )


def _parse_workbook(
    source: Source, chunks: Chunks, needs: Needs, options: ReadOptions, usual: Mapping[str, str]
) -> Iterator[tuple[Schema, Parsed]]:
    source.unit, as_csv = "row", replace(options, format="csv", encoding="utf-8", delimiter=",")
    with seekable(source, chunks) as path:
        rows = workbooks.sheet_as_csv(path, options.sheet, source.notes.append)
        with closing(rows):
            unstopped = takewhile(lambda _: not source.stop.is_set(), rows)
            yield from _parse_text(source, unstopped, needs, as_csv, usual)


def _parse_text(
    source: Source, chunks: Chunks, needs: Needs, options: ReadOptions, usual: Mapping[str, str]
) -> Iterator[tuple[Schema, Parsed]]:
    chunks = to_utf8(chunks, options.encoding, source.notes.append)
    if not (needs.lines or options.pattern) and options.format in (None, "jsonl"):
        chunks = one_object_a_line(chunks, source)
    stream = TextStream([needs], options)
    stream.usual = usual

    def admitted() -> Iterator[Block]:
        idle = 0.0
        arriving = whole_lines(chunks, source.stop)
        for lines in first_lines(arriving, SAMPLE_LINES) if source.preview else arriving:
            idle = 0 if lines else idle + IDLE_SECONDS
            if (block := stream.admit(lines, idle=idle)).data:
                yield block
        yield stream.admit(b"", last=True)

    # One thread finds the lines, while Arrow parses those before them on its own.
    with closing(prefetched(admitted(), source.stop)) as blocks:
        for block in blocks:
            for parsed in stream.parse(block) if stream.parsers else ():
                yield stream.parsers[0].schema, parsed
    if not source.stop.is_set():
        stream.finish()


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    """Name the source in whatever goes wrong with it."""
    try:
        yield
    except _NamedError:
        raise
    except InputError as error:
        raise _NamedError(f"{source.name}: {error}") from error
    except (OSError, UnicodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise _NamedError(f"cannot read {source.name}: {cause}") from error
