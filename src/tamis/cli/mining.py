"""The command of every miner: resume, read, mine, save, print."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tamis.cli.output import explain_compiling, note, print_result
from tamis.cli.reading import Reading, check_outputs, reading
from tamis.cli.reporting import Report, check, reporting
from tamis.cli.spreading import Spreading
from tamis.core.errors import InputError
from tamis.core.files import check_folder
from tamis.core.registry import KINDS, load, task_type
from tamis.core.task import Task
from tamis.miners.per_key.task import per_key

if TYPE_CHECKING:
    from tamis.pipeline.step import Pipeline
    from tamis.sources.reader import Reader

Sources = Annotated[str, Parameter(help="Files, or - for standard input.", required=True)]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]
_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".arff", ".parquet", ".arrow", ".feather"}
_TABLES |= {".xlsx", ".xls", ".ods"}


@Parameter(name="*", group="Model and result")
@dataclass(frozen=True, kw_only=True)
class Mining(Spreading):
    """The options of every mining command."""

    save: Path | None = None
    """Save the model to this file."""
    resume: Path | None = None
    """Go on from a saved model."""
    every: str | None = None
    """Print as it goes: after so many rows, or a time such as 10s (event time, with --time)."""
    report: Report = None
    json: Json = False
    out: Annotated[Path | None, Parameter(parse=False)] = None


@dataclass(frozen=True, kw_only=True)
class _Answering(Mining):
    """The options of a command whose miner answers each row before it learns it."""

    out: Path | None = None
    """Write each row with its answer to this .csv, .jsonl, .parquet or .arrow file."""


def __getattr__(kind: str) -> Callable[..., None]:
    """Build a kind's command when it is asked for, so that a run imports only its own task."""
    if kind not in KINDS:
        raise AttributeError(kind)
    options = task_type(kind).for_command()
    flags = Annotated[options, Parameter(name="*", group="Mining")]  # type: ignore[valid-type]
    common = _Answering if options.answers_as_it_learns else Mining

    def command(*source: str, task: Any = None, mining: Any = None, reading: Any = None) -> None:
        mine(task or options(), source, mining or common(), reading or Reading())

    command.__doc__ = KINDS[kind].summary
    command.__annotations__ = {
        "source": Sources,
        "task": flags | None,
        "mining": common | None,
        "reading": Reading | None,
    }
    return command


def mine(task: Task, sources: Sequence[str], mining: Mining, options: Reading) -> None:
    """Mine the sources and print the result."""
    from tamis.pipeline.step import Pipeline
    from tamis.sources.reader import column_names

    mining.refuse(out=mining.out, every=mining.every)
    if str(mining.out) == "-":
        raise InputError("--out takes a file, since the result goes to standard output")
    explain_compiling()
    check_folder(mining.save)
    check_outputs([mining.out], [mining.resume] if mining.resume else [])
    check(mining.report, [*sources, mining.resume])
    task = task.fitted(lambda: column_names(sources[0], options), options.timezone)
    has_features = hasattr(task, "categories")
    miner = load(mining.resume) if mining.resume else None
    asked, task = task, per_key(task, miner)
    if miner is not None:
        task.resume(miner)
    else:
        miner = task.start()
    pipeline = Pipeline(task, miner)
    if task.needs(miner).lines and not mining.resume and options.format != "lines":
        _refuse_tables(sources)
    if not mining.every and (advice := task.advice(miner)):
        note(f"tamis: {advice}")
    spread = {}
    with ExitStack() as outputs:
        if mining.spreads:
            written = [mining.save, mining.report]
            reader, spread["parts"] = mining.mine(pipeline, sources, options, written)
        else:
            reader = _mine_in_order(pipeline, sources, mining, options, outputs)
        pipeline.reject(reader.rejected - reader.refused)
        counts = pipeline.account.rejected, pipeline.account.received
        reader.tally.check_any_used(*counts)
        task.finish(pipeline.miner)
    if mining.save:
        pipeline.miner.save(mining.save)
    result = pipeline.result() | spread
    result |= {"interrupted": True} if reader.interrupted else {}
    with reporting(mining.report, [result], sources, task.kind, [asked, mining, options]):
        print_result(result, mining.json)
    is_feature = has_features and reader.tally.worst != task.label_column
    reader.tally.check_most_used(*counts, can_ignore=is_feature)


def _mine_in_order(
    pipeline: "Pipeline",
    sources: Sequence[str],
    mining: Mining,
    options: Reading,
    outputs: ExitStack,
) -> "Reader":
    """`outputs` holds `--out` open, so that a run that fails at its end leaves no file."""
    from tamis.cli.every import Every
    from tamis.cli.writing import writing
    from tamis.columns.tables import beside

    needs = pipeline.task.needs(pipeline.miner)
    with reading(sources, needs, options, [mining.save, mining.report, mining.out]) as reader:
        batches = pipeline.task.regrouped(reader)
        if mining.every:
            every = Every(pipeline, mining.every, next(iter(needs.times), None), mining.json)
            batches = outputs.enter_context(every).cut(batches)
        write = outputs.enter_context(writing(mining.out)) if mining.out else None
        for batch in batches:
            mined = pipeline.step_or_reject(batch, reader.refuser())
            if write and mined.predictions is not None:
                write(beside(mined.rows, mined.predictions))
    return reader


def _refuse_tables(sources: Sequence[str]) -> None:
    for name in sources:
        if _TABLES.intersection(Path(name.lower()).suffixes[-2:]):
            raise InputError(
                f"name the column of {name} to count with --item, or give --format lines"
            )
