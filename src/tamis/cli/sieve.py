"""`tamis sieve`."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from tamis.cli.mining import Json
from tamis.cli.output import explain_compiling, print_result
from tamis.cli.reading import Reading, check_outputs
from tamis.cli.reporting import Report, check, reporting
from tamis.cli.spreading import Spreading
from tamis.core.errors import InputError
from tamis.core.files import check_folder

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.sieving.by_key import SieveByKey
    from tamis.sieving.outcome import Sieve
    from tamis.sieving.plan import Plan
    from tamis.sources.reader import Reader


@Parameter(name="*", group="Sieving")
@dataclass(frozen=True, kw_only=True)
class _Options:
    time: str | None = None
    """The column of times or numbers. Without it, steps are counted in rows."""
    step: str | None = None
    """A step's length: a duration such as 1m, or a number."""
    window: str = "60"
    """The steps in a window."""
    query: str | None = None
    """What the sieve must keep, such as avg(value). By default the target, or count(*)."""
    error: float | None = None
    """The greatest mean error, δ. By default 0.05, and 0.5 with --published."""
    distance: Literal["relative", "absolute", "model"] | None = None
    """How error is measured. By default a query's is relative, and a target's is model: the loss
    that the sieve adds to its forecast."""
    hypotheses: Path | None = None
    """A TOML file of queries, each with its own error bound."""
    anchor: Literal["end", "start", "clock"] | None = None
    """Count holes back from the newest step (the default), from the oldest, or on the clock."""
    published: bool = False
    """Follow the paper to the letter. With no SOURCE, repeat its experiment."""
    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None
    """Take this sieve, whatever its error."""
    max_rows: int | None = None
    """The most rows in a sieved window."""
    max_bytes: str | None = None
    """The most bytes in a sieved window, such as 1MB."""
    max_cpu: str | None = None
    """The most CPU time for the queries on a sieved window, such as 2ms."""
    since: str | None = None
    """Leave out the steps before this time."""
    until: str | None = None
    """Leave out the steps from this time on."""
    target: str | None = None
    """What the training set predicts: a column or a query. By default the query."""
    predictors: Annotated[list[str] | None, Parameter(name=["--predictor", "--predictors"])] = None
    """A column or query to predict from; repeat it for more. By default the target's past."""
    horizon: str = "1"
    """The steps from a window's end to its target."""
    by: str | None = None
    """Sieve each key in this column apart, or in several as A,B. --out has one k for them all."""


@Parameter(name="*", group="Result")
@dataclass(frozen=True, kw_only=True)
class Outputs(Spreading):
    """What `tamis sieve` writes."""

    out: Path | None = None
    """Write the training set to a .parquet, .arrow, .csv or .jsonl file."""
    raw: bool = False
    """Write the sieved rows themselves, each with its window's id."""
    keep_gaps: bool = False
    """Keep the records that have a missing predictor."""
    figures: Path | None = None
    """Draw the holes and the error of each k to a .png, .svg or .pdf file."""
    report: Report = None
    json: Json = False


def sieve(
    *source: Annotated[
        str, Parameter(help="Files, or - for standard input. For a join, a file for each stream.")
    ],
    options: _Options | None = None,
    outputs: Outputs | None = None,
    reading: Reading | None = None,
) -> None:
    """Find how many steps a window can do without, and build a training set from the rest."""
    from tamis.sieving.plan import Plan

    chosen, outputs = asdict(options or _Options()), outputs or Outputs()
    if not source and not chosen["published"]:
        raise InputError(
            "give a file, or - for standard input; or --published for the paper's data"
        )
    if not source:
        chosen |= {"time": "time", "step": chosen["step"] or "1s"}
    check(outputs.report, [*source, chosen["hypotheses"]])
    explain_compiling()
    chosen["timezone"] = reading.timezone if reading else None
    result, readers = _run(Plan(**chosen), source, outputs, reading)
    named = source or ["the paper's experiment"]
    with reporting(outputs.report, [result], named, "sieve", [options or {}, reading or {}]):
        print_result(result, outputs.json)
    for reader in readers:
        reader.check_most_used()


def _run(
    plan: "Plan", sources: Sequence[str], outputs: Outputs, options: Reading | None
) -> tuple[dict[str, Any], list["Reader"]]:
    """Sieve the sources and write the outputs. Return the result, and the streams' readers."""
    from tamis.cli.sieve_streams import Streams, files_by_stream
    from tamis.pictures.figures import save_figures
    from tamis.sieving.api import outcome_of
    from tamis.sieving.by_key import summary_for
    from tamis.sieving.search import summarise

    plan = _checked(plan, outputs)
    raw_files = files_by_stream(outputs.out, plan.streams) if outputs.out and outputs.raw else {}
    written = [outputs.figures, outputs.report, *(raw_files.values() or [outputs.out])]
    with ExitStack() as stack:
        streams = Streams(plan, sources, options, stack)
        summary = summary_for(plan)
        if outputs.spreads and sources and outputs.by_file(sources, least=2):
            for name in plan.streams:
                streams.spread(name, written, outputs, summary)
        else:
            summarise(summary, lambda name: streams.first(name, written, outputs.raw))
        found = outcome_of(plan, summary, streams.again)
        result = found.result()
        result["rejected"] += sum(reader.rejected for reader in streams.readers)
        result |= {"interrupted": True} if streams.interrupted else {}
        if outputs.out:
            result |= _write_out(found, outputs.out, raw_files, outputs.keep_gaps)
    if outputs.figures:
        save_figures([result], outputs.figures)
    return result, streams.readers


def _checked(plan: "Plan", outputs: Outputs) -> "Plan":
    from tamis.pictures.figures import check_figures

    if (outputs.raw or outputs.keep_gaps) and not outputs.out:
        raise InputError("--raw and --keep-gaps need --out FILE")
    if outputs.raw and plan.keys:
        raise InputError("--raw cannot go with --by; the training set of --out can")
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


def _write_out(
    found: "Sieve | SieveByKey", out: Path, raw_files: dict[str, Path], keep_gaps: bool
) -> dict[str, Any]:
    """Write the raw rows or the training set, and return what the result says of them."""
    from tamis.sieving.by_key import SieveByKey

    written: dict[str, Any] = {"files": list(map(str, raw_files.values() or [out]))}
    if isinstance(found, SieveByKey):
        written["rows"] = _write(out, found.batches(keep_gaps=keep_gaps))
    elif raw_files:
        written["rows"] = sum(_write(at, found.sieved_rows(name)) for name, at in raw_files.items())
    else:
        training = found.training(keep_gaps=keep_gaps)
        written["rows"] = _write(out, training.batches())
        written["left_out"] = training.windows - written["rows"]
        newest = zip(training.names, training.newest()[0].tolist(), strict=True)
        return {"written": written, "newest": dict(newest)}
    return {"written": written}


def _write(path: Path, batches: Iterable["pa.RecordBatch"]) -> int:
    from tamis.cli.writing import writing

    rows = 0
    with writing(path) as write:
        for batch in batches:
            write(batch)
            rows += batch.num_rows
    return rows
