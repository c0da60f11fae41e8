"""A pipeline's calls as data, and the replica that carries them out away from their caller."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import pyarrow as pa
from msgspec import Meta, Struct

from tamis.core.errors import InputError
from tamis.core.task import Event, Mined
from tamis.pipeline.account import Account
from tamis.pipeline.answers import Answers
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.stages.base import Tick
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import Amount, ComparisonOrder, Count, Id, Name
from tamis.wire.rows import decode_rows, encode_rows

MOST_CALLS = 4096


class Terms(Struct, kw_only=True):
    """Heads the packet that opens a session. Its parts are the pipelines to go on from."""

    job: Name
    lineage: Id
    epoch: Count
    recipe: Recipe
    error: Annotated[float, Meta(gt=0, le=1)] | None = None
    preprocess: bool = True
    """Whether the server runs the stages. If not, it is sent what comes out of them."""
    forgiving: bool = False
    """Whether a row that a miner refuses is rejected, where otherwise the session ends."""
    predictions: bool = False
    compare: ComparisonOrder | None = None


class Call(Struct, array_like=True):
    """One call on one pipeline. Each `step` takes the next part of its packet as its rows."""

    place: Count
    verb: Literal["step", "unseen", "release", "idle"]
    amount: Amount | None = None
    """The rows unseen, or the seconds idle; None once the stream has ended."""
    now: Amount = 0


class Work(Struct):
    """Heads a numbered packet of calls. With `settle`, the pipelines come back after them."""

    calls: Annotated[list[Call], Meta(max_length=MOST_CALLS)]
    settle: bool = False


class Done(Struct):
    """Heads the answer: rows and predictions for each place in `answered`, then any pipelines."""

    answered: list[int] = []
    seconds: float = 0
    events: list[tuple[int, list[Event]]] = []
    """The events of alerts, each list with its miner's place."""


class Answer(NamedTuple):
    """Rows that reached a miner, with their predictions."""

    place: int
    mined: Mined


class Replica:
    """A twin of a job's pipelines. Its accounts hold only what it has done since it settled."""

    def __init__(self, terms: Terms, snapshots: Sequence[bytes]) -> None:
        self.terms, self.pipelines = terms, list[Pipeline]()
        tasks = terms.recipe.tasks
        if len(snapshots) != len(tasks):
            raise InputError(f"the job has {len(tasks)} miners, and {len(snapshots)} were sent")
        for place, (task, data) in enumerate(zip(tasks, snapshots, strict=True)):
            pipeline = terms.recipe.pipeline(place, terms.error, task)
            pipeline.plan_reading()
            if not terms.preprocess:
                pipeline.stages, pipeline.sieve, pipeline.labels = (), None, None
            pipeline.answers = Answers.for_task(task) if terms.predictions else None
            pipeline.restore(data)
            if pipeline.miner.kind != task.kind:
                raise InputError(f"miner {place + 1} is not one of '{task.kind}'")
            pipeline.account = Account()
            pipeline.on_refusal = (lambda error, rows: None) if terms.forgiving else None
            self.pipelines.append(pipeline)

    def run(
        self, calls: Sequence[Call], parts: Sequence[bytes], trusted: bool = False
    ) -> list[Answer]:
        """Carry calls out, in order. Return the rows that reached a miner."""
        if sum(call.verb == "step" for call in calls) != len(parts):
            raise InputError("each step needs one batch of rows")
        if any(call.place >= len(self.pipelines) for call in calls):
            raise InputError("a call names a miner that the job does not have")
        batches = iter([decode_rows(part, trusted) for part in parts])
        answers = []
        for call in calls:
            pipeline, mined = self.pipelines[call.place], []
            if call.verb == "step":
                mined = [pipeline.step(next(batches))]
            elif call.verb == "release":
                idle = float("inf") if call.amount is None else call.amount
                mined = pipeline.release(Tick(call.now, idle))
            elif call.verb == "unseen":
                pipeline.unseen(int(call.amount or 0))
            else:
                pipeline.idle(call.amount or 0)
            answers += [Answer(call.place, each) for each in mined if each.rows or each.events]
        return answers

    def settle(self) -> list[bytes]:
        """Return the pipelines' snapshots, and start their accounts again."""
        snapshots = [pipeline.to_bytes() for pipeline in self.pipelines]
        for pipeline in self.pipelines:
            pipeline.account = Account()
        return snapshots


def encode_answers(answers: Sequence[Answer]) -> list[pa.Buffer]:
    """Return two parts for each answer."""
    return [encode_rows(rows) for _, mined in answers for rows in (mined.rows, mined.predictions)]


def decode_answers(places: Sequence[int], parts: Sequence[bytes]) -> list[Answer]:
    """Open what `encode_answers` returned."""
    return [
        Answer(place, Mined(rows=decode_rows(rows), predictions=decode_rows(predictions)))
        for place, rows, predictions in zip(places, parts[::2], parts[1::2], strict=True)
    ]
