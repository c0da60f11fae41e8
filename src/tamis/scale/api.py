"""Mining many files, from Python."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.core.files import StrPath
from tamis.core.registry import task_type
from tamis.miners.per_key.task import per_key
from tamis.pipeline.settings import settings_of
from tamis.pipeline.step import Pipeline
from tamis.scale.mining import check_order, mine_files
from tamis.scale.spread import Spread
from tamis.scale.workers import workers_for
from tamis.sources import ReadOptions, read

Files = StrPath | Iterable[StrPath]


def cluster(files: Files, scheduler: Any = None, *, jobs: int | None = None, **options: Any) -> Any:
    r"""Return a `Clusterer` of the rows in `files`, or a `PerKey` of them with `by`.

    `scheduler` is a Dask client, a cluster or an address. Without one, `jobs` of this machine's
    cores are used. `options` are those of `tamis cluster`, including those for reading.

    >>> folder = getfixture("tmp_path")
    >>> for day, rows in enumerate(["20\n81\n22\n", "80\n21\n"]):
    ...     _ = (folder / f"{day}.csv").write_text("celsius\n" + rows)
    >>> model = cluster(sorted(folder.glob("*.csv")), jobs=2, k=2)
    >>> model.rows, sorted(model.clusters()["celsius"].to_pylist())
    (5, [21.0, 80.5])
    """
    return _mine("cluster", files, scheduler, jobs, options)


def job(kind: str) -> Callable[..., Any]:
    """Return the function that, like `cluster`, runs any other kind of miner."""

    def run(files: Files, scheduler: Any = None, *, jobs: int | None = None, **options: Any) -> Any:
        return _mine(kind, files, scheduler, jobs, options)

    run.__name__, run.__doc__ = kind, f"Like `cluster`, with the options of `tamis {kind}`."
    return run


def sieve(
    files: Files | Mapping[str, Files],
    scheduler: Any = None,
    *,
    jobs: int | None = None,
    **options: Any,
) -> Any:
    """Like `cluster`, with the options and the outcome of `tamis.sieve`.

    For a join, `files` is a dict of each stream's files.
    """
    from tamis.scale.sieving import summarise_files
    from tamis.sieving.api import outcome_of, plan_of, stream_of
    from tamis.sieving.by_key import summary_for

    reading = _reading(options)
    plan = plan_of(options)
    paths = {name: _paths(stream_of(files, name)) for name in plan.streams}
    summary = summary_for(plan)
    with workers_for(jobs, scheduler) as workers:
        for name in plan.streams:
            spread = Spread(workers, paths[name], plan.needs(name), reading)
            summarise_files(plan, name, spread, summary)
            _warn(spread, stacklevel=3)

    def again(name: str) -> Iterator[pa.RecordBatch]:
        with read(paths[name], plan.needs(name, every_column=True), reading) as reader:
            yield from reader

    return outcome_of(plan, summary, again)


def _mine(kind: str, files: Files, scheduler: Any, jobs: int | None, options: Any) -> Any:
    reading = _reading(options)
    task = per_key(settings_of(options, task_type(kind)))
    pipeline = Pipeline(task, task.start())
    check_order(pipeline)
    with workers_for(jobs, scheduler) as workers:
        spread = Spread(workers, _paths(files), task.needs(pipeline.miner), reading)
        mine_files(pipeline, spread)
    _warn(spread, stacklevel=4)
    task.finish(pipeline.miner)
    return pipeline.miner


def _reading(options: dict[str, Any]) -> ReadOptions:
    """Take the options for reading out of `options`."""
    names = [option.name for option in fields(ReadOptions) if option.name in options]
    return settings_of({name: options.pop(name) for name in names}, ReadOptions)


def _paths(files: Any) -> list[str]:
    try:
        listed = [files] if isinstance(files, str | os.PathLike) else files
        return list(map(os.fsdecode, listed))
    except TypeError as error:
        raise InputError(f"files is a list of paths: {error}") from error


def _warn(spread: Spread, stacklevel: int) -> None:
    notes = list(spread.notes)
    if reject := spread.first_reject:
        notes.append(f"{spread.rejected:,} rows rejected; first {reject.place}: {reject.reason}")
    for note in notes:
        warnings.warn(note, stacklevel=stacklevel)
