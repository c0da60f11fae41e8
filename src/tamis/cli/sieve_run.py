"""The reading and writing behind `tamis sieve`."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from tamis.cli.reading import Reading, check_outputs, reading
from tamis.cli.sieve import Outputs
from tamis.cli.spreading import Spreading
from tamis.cli.writing import writing
from tamis.core.errors import InputError
from tamis.core.files import check_folder
from tamis.generators.telescopes import telescopes
from tamis.pictures.figures import check_figures, save_figures
from tamis.sieving.outcome import Sieve
from tamis.sieving.plan import Plan
from tamis.sieving.search import summarise
from tamis.sieving.summary import Summary
from tamis.sources import read


def run(
    plan: Plan, sources: Sequence[str], outputs: Outputs, options: Reading | None
) -> dict[str, Any]:
    """Sieve the sources, write the outputs, and return the result."""
    plan = _checked(plan, outputs)
    raw_files = _raw_files(outputs.out, plan.streams) if outputs.out and outputs.raw else {}
    written = [outputs.figures, outputs.report, *(raw_files.values() or [outputs.out])]
    with ExitStack() as stack:
        streams = _Streams(plan, sources, options, stack)
        summary = plan.summary()
        if outputs.spreads and sources and outputs.by_file(sources, least=2):
            for name in plan.streams:
                summary.merge(streams.spread(name, written, outputs))
        else:
            summarise(summary, lambda name: streams.first(name, written, outputs.raw))
        found = Sieve(plan, summary, streams.again)
        result = found.result()
        result["rejected"] += streams.rejected
        if raw_files:
            rows = sum(_write(path, found.sieved_rows(name)) for name, path in raw_files.items())
            result["written"] = {"files": [str(path) for path in raw_files.values()], "rows": rows}
        elif outputs.out:
            training = found.training(keep_gaps=outputs.keep_gaps)
            rows = _write(outputs.out, training.batches())
            left_out = training.windows - rows
            result["written"] = {"files": [str(outputs.out)], "rows": rows, "left_out": left_out}
    if outputs.figures:
        save_figures([result], outputs.figures)
    return result


def _checked(plan: Plan, outputs: Outputs) -> Plan:
    if (outputs.raw or outputs.keep_gaps) and not outputs.out:
        raise InputError("--raw and --keep-gaps need --out FILE")
    if str(outputs.out) == "-":
        raise InputError("--out takes a file, since the result goes to standard output")
    if outputs.figures:
        check_figures(outputs.figures)
    for path in (outputs.out, outputs.figures):
        check_folder(path)
    if plan.hypotheses:
        check_outputs([outputs.out, outputs.figures], [str(plan.hypotheses)])
    if not outputs.out or outputs.raw:
        return plan
    if plan.target is None and plan.stated[0].query.groups:
        raise InputError("a grouped answer cannot be a target; give --target, or --raw")
    return plan.for_training()


def _raw_files(out: Path, streams: Sequence[str]) -> dict[str, Path]:
    """Name a file for each stream: for a join, rows.a.csv, rows.b.csv, …"""
    return {
        name: out.with_stem(f"{out.stem}.{Path(name).name}") if name else out for name in streams
    }


def _write(path: Path, batches: Iterable[pa.RecordBatch]) -> int:
    rows = 0
    with writing(path) as write:
        for batch in batches:
            write(batch)
            rows += batch.num_rows
    return rows


class _Streams:
    """Reads each stream once for the summary, and again for its raw rows."""

    def __init__(
        self, plan: Plan, sources: Sequence[str], options: Reading | None, stack: ExitStack
    ) -> None:
        self._plan, self._options, self._stack = plan, options or Reading(), stack
        self._all, self._paths = sources, _by_stream(sources, plan.streams)
        self._rows: dict[str, int] = {}
        self._piped: dict[str, tuple[IO[bytes], int]] = {}
        self.rejected = 0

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
        self.rejected += reader.rejected

    def spread(self, name: str, written: list[Path | None], where: Spreading) -> Summary:
        from tamis.scale.sieving import summarise_files

        options = self._checked_options(name, written)
        with where.reading(self._paths[name], self._plan.needs(name), options, written) as reader:
            summary = summarise_files(self._plan, name, reader)
        self._rows[name] = reader.rows
        self.rejected += reader.rejected
        return summary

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
            return replace(options, rejects=_raw_files(options.rejects, [name])[name])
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
