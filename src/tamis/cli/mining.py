"""The run that the mining commands share: resume, read, mine, save, print."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from tamis.cli.output import explain_compiling, print_result
from tamis.cli.reading import Reading, reading
from tamis.cli.reporting import Report, check, reporting
from tamis.cli.spreading import Spreading
from tamis.core.files import check_folder
from tamis.core.task import Mined, Task
from tamis.miners.per_key.task import per_key

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.pipeline.step import Pipeline

Sources = Annotated[str, Parameter(help="Files, or - for standard input.", required=True)]
Json = Annotated[bool, Parameter(help="Print one JSON object.")]


@Parameter(name="*", group="Model and result")
@dataclass(frozen=True, kw_only=True)
class Mining(Spreading):
    """The options of every mining command."""

    save: Path | None = None
    """Save the model to this file."""
    resume: Path | None = None
    """Go on from a saved model."""
    report: Report = None
    json: Json = False


def mine(
    task: Task,
    sources: Sequence[str],
    mining: Mining | None,
    options: Reading | None,
    outputs: Sequence[Path | None] = (),
    after_step: Callable[[Pipeline, pa.RecordBatch, Mined], None] | None = None,
    recut: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]] = iter,
) -> None:
    """Mine the sources and print the result.

    `outputs` are further files that the caller writes. `recut` can regroup the batches read.
    """
    from tamis.core.registry import load
    from tamis.pipeline.step import Pipeline

    mining = mining or Mining()
    explain_compiling()
    check_folder(mining.save)
    check(mining.report, [*sources, mining.resume])
    miner = load(mining.resume) if mining.resume else None
    task = per_key(task, miner)
    if miner is not None:
        task.resume(miner)
    else:
        miner = task.start()
    pipeline = Pipeline(task, miner)
    written = [mining.save, mining.report, *outputs]
    spread = {}
    if mining.spreads:
        spread["parts"] = mining.mine(pipeline, sources, options, written)
    else:
        with reading(sources, task.needs(miner), options, written) as reader:
            for batch in recut(reader):
                mined = pipeline.step(batch)
                if after_step:
                    after_step(pipeline, batch, mined)
        pipeline.reject(reader.rejected)
    task.finish(pipeline.miner)
    pipeline.account.check_usable()
    if mining.save:
        pipeline.miner.save(mining.save)
    result = pipeline.result() | spread
    with reporting(mining.report, [result], sources):
        print_result(result, mining.json)
