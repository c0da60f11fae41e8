"""The commands on saved models: `predict`, `inspect` and `merge`."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter

from tamis.cli.mining import Json, Sources
from tamis.cli.output import explain_compiling, print_result, print_table, say
from tamis.cli.reading import Reading, check_outputs, reading
from tamis.cli.reporting import Report, check, reporting
from tamis.core.errors import InputError
from tamis.core.registry import load, task_type
from tamis.core.task import Task
from tamis.miners.per_key.task import per_key

T = TypeVar("T")
_Model = Annotated[Path, Parameter(help="A file written by --save, or an agent's state folder.")]
_K = Annotated[int | None, Parameter(name=["-k", "--k"], help="How many clusters to use.")]


def predict(
    model: _Model,
    /,
    *source: Sources,
    k: _K = None,
    out: Annotated[str, Parameter(help="A .csv, .jsonl, .parquet or .arrow file.")] = "-",
    miner: Annotated[str | None, Parameter(help="Which of a state folder's miners.")] = None,
    options: Reading | None = None,
) -> None:
    """Apply a saved model to rows. Each is written out with its answer beside it."""
    from tamis.cli.writing import writing
    from tamis.columns.tables import beside

    if model.is_dir():
        from tamis.cli.agent import state_predictor

        check_outputs(
            [out], [path for path in model.iterdir() if path.is_file() and not path.suffix]
        )
        needs, answer = state_predictor(model, miner, _given(k=k))
    elif miner is not None:
        raise InputError("--miner is for an agent's state folder")
    else:
        saved = _load(model)
        check_outputs([out], [model])
        needs, answer = _task(saved, k=k).predictor(saved)
    with reading(source, needs, options, [out]) as reader, writing(out) as write:
        for batch in reader:
            write(beside(batch, answer(batch)))
    reader.check_most_used()


def inspect(
    model: _Model,
    /,
    *,
    k: _K = None,
    top: Annotated[int | None, Parameter(help="How many frequent items to show.")] = None,
    key: Annotated[str | None, Parameter(help="Show in full one key of a model by key.")] = None,
    trace: Annotated[bool, Parameter(help="Also show the threshold and events over time.")] = False,
    report: Report = None,
    json: Json = False,
) -> None:
    """Show what a saved model, or an agent's state folder, has found."""
    check(report, [] if model.is_dir() else [model])
    if model.is_dir():
        if key is not None:
            raise InputError("--key is for a saved model; for a state folder, --json has every key")
        from tamis.cli.agent import inspect_state

        inspect_state(model, json, _given(k=k, top=top), report)
        return
    miner = _load(model)
    about = {}
    if key is not None:
        if not (by := miner.by):
            raise InputError("--key is for a model made with --by")
        miner = miner[key.split(",", len(by) - 1)]
        about = {"of_key": f"{','.join(by)} = {key}"}
    task = _task(miner, k=k, top=top)
    result: dict[str, Any] = {"rejected": 0} | task.result(miner) | about
    with reporting(report, [result], [model], "inspect", [_given(k=k, top=top, key=key)]):
        print_result(result, json)
    if trace and not json:
        for rows in filter(None, (result["trace"], result.get("events"))):
            say()
            print_table(list(rows[0]), (list(row.values()) for row in rows))


def merge(
    *model: Annotated[Path, Parameter(help="Files written by --save.", required=True)],
    out: Annotated[Path, Parameter(name=["--out", "--save", "-o"], help="The merged model.")],
    memory: Annotated[str | None, Parameter(help="Its budget; by default the largest.")] = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Combine saved models into one."""
    check_outputs([out], model)
    if len({path.resolve() for path in model}) < len(model):
        raise InputError("a model is named twice, which would count its rows twice")
    check(report, model, [out])
    merged = _load(model[0])
    for other in map(_load, model[1:]):
        merged.resize(max(merged.memory, other.memory))
        merged.merge(other)
    if memory is not None:
        merged.resize(memory)
    merged.save(out)
    result = {"rejected": 0} | merged.result()
    with reporting(report, [result], model, "merge"):
        print_result(result, json)


def _load(path: Path) -> Any:
    explain_compiling()
    return load(path)


def _given(**options: T | None) -> dict[str, T]:
    return {name: value for name, value in options.items() if value is not None}


def _task(miner: Any, **options: int | None) -> Task:
    """Return the task of a saved model, with the options of its result."""
    task, given = task_type(miner.kind)(), _given(**options)
    for name in given.keys() - task.result_options:
        flag = f"-{name}" if len(name) == 1 else f"--{name}"
        raise InputError(f"{flag} does not apply to this model, which is from 'tamis {miner.kind}'")
    return per_key(task.showing(**given), miner)
