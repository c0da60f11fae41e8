"""The step that files, agents, servers and workers all take."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.core import snapshot
from tamis.core.errors import BudgetError, InputError, SnapshotError, TamisError, UnknownNameError
from tamis.core.miner import Miner
from tamis.core.needs import Needs
from tamis.core.registry import from_bytes
from tamis.core.task import Mined, Predictor, Task
from tamis.miners.per_key.task import per_key
from tamis.pipeline.account import Account
from tamis.pipeline.answers import Answers
from tamis.pipeline.late_labels import PREDICTED, LateLabels
from tamis.pipeline.stages.base import Sieve, Stage, Tick
from tamis.pipeline.stages.stateless import Compute

_KIND = "pipeline"
_SETTLED_ROWS = 256
_HOPELESS_ROWS = 10_000
Refusal = Callable[[TamisError, pa.RecordBatch], None]


class Pipeline:
    """Stages, a sieve and one miner, with the account of their rows.

    It does no I/O and reads no clock.

    >>> from tamis.pipeline.stages.stateless import Filter
    >>> from tamis.miners.cluster.task import ClusterTask
    >>> pipeline = Pipeline(ClusterTask(), ClusterTask().start(), [Filter("heat > 0")])
    >>> _ = pipeline.step(pa.record_batch({"heat": [20.5, -273.0, 21.5]}))
    >>> pipeline.account.mined, pipeline.account.filtered
    (2, 1)
    """

    def __init__(
        self,
        task: Task,
        miner: Miner,
        stages: Sequence[Stage] = (),
        account: Account | None = None,
        sieve: Sieve | None = None,
    ) -> None:
        self.task = per_key(task, miner)
        self.miner, self.stages, self.sieve = miner, stages, sieve
        self.account = account or Account()
        self.on_refusal: Refusal | None = None
        """If set, rows that a stage or the miner refuses are rejected, and it hears of them."""
        self._refused = 0
        self.labels: LateLabels | None = None
        self.answers: Answers | None = None
        """If set, `step` returns predictions though the miner gives none as it learns."""
        self._unopened: dict[str, bytes] = {}
        self._learnt: list[str] = []

    @staticmethod
    def opened(task: Task, data: bytes) -> "Pipeline":
        """Return the miner and account of a snapshot, with its stages' rows left as bytes."""
        pipeline = Pipeline(task, None)  # type: ignore[arg-type]
        pipeline.restore(data)
        return pipeline

    @property
    def passed(self) -> float:
        """How many rows have come through the stages and were of use."""
        return self.account.mined + self.account.offloaded + self.account.sieved

    def plan_reading(self) -> Needs:
        """Tell each stage what those after it use. Return what to ask of the reader."""
        needs = self.task.needs(self.miner)
        needs = self.labels.needs(needs) if self.labels is not None else needs
        needs = self.sieve.needs(needs) if self.sieve else needs
        if self.stages:  # a filter may drop the rows that the miner could not use
            needs = replace(needs, filled=(), non_negative=())
        for stage in reversed(self.stages):
            needs = stage.needs(needs)
        return self.labels.raw_needs(needs) if self.labels is not None else needs

    def predictor(self, stages: Sequence[Stage]) -> tuple[Needs, Predictor]:
        """Like the task's, for rows as they are after any pivot or aggregate among `stages`."""
        needs, answer = self.task.predictor(self.miner)
        computed: list[Stage] = []
        for stage in reversed(stages):
            if stage.combines_rows:
                break
            if isinstance(stage, Compute):
                needs, computed = stage.needs(needs), [stage, *computed]

        def predict(batch: pa.RecordBatch) -> pa.RecordBatch:
            for stage in computed:
                batch = stage.apply(batch, Account())
            return answer(batch)

        return needs, predict

    def step(self, batch: pa.RecordBatch, *, sieved: bool = False) -> Mined:
        """Take one batch through the stages and into the miner.

        With `sieved`, the caller has sieved these rows, and told `skip` of the others.
        """
        self.account.received += batch.num_rows
        if self.labels is None or not batch.num_rows:
            return self._through(self.stages, batch, sieved)
        parts = [
            self._join(self.labels, rows) if is_bare else self._through(self.stages, rows, sieved)
            for rows, is_bare in self.labels.runs(batch, self._features)
        ]
        return parts[0] if len(parts) == 1 else Mined.joined(parts)

    def give_way_to(self, other: "Pipeline") -> None:
        """Take on the stages of a changed job. Those that it lacks first pass on what they hold."""
        stages, kept, wanted = self.stages, {}, list(other.stages)
        self.on_refusal = lambda error, rows: None
        for place, stage in enumerate(stages):
            heirs = (at for at, new in enumerate(wanted) if new.terms == stage.terms != "")
            if (heir := next((at for at in heirs if at not in kept), None)) is not None:
                kept[heir] = stage
            elif (batch := stage.release(Tick(0, float("inf")), self.account)) is not None:
                self._through(stages[place + 1 :], batch, sieved=False)
        self._unopened = {name: data for name, data in self._unopened.items() if other.sieve}
        self.stages = [kept.get(at, stage) for at, stage in enumerate(wanted)]
        if self.labels and (other.labels is None or other.labels.terms != self.labels.terms):
            self.labels.give_up(self.account)

    def step_or_reject(
        self, batch: pa.RecordBatch, reject: Callable[[pa.RecordBatch, str], None]
    ) -> Mined:
        """Like `step`, but give `reject` each row that is refused, with the reason."""

        def hear(error: TamisError, rows: pa.RecordBatch) -> None:
            self.blame_job(error)
            reject(rows, str(error))

        self.on_refusal = hear
        return self.step(batch)

    def blame_job(self, error: TamisError) -> None:
        """Raise a refusal that is the job's fault and no row's, so that no row could mend it."""
        self._refused += 1
        rows = self.miner.rows
        stuck = rows <= _SETTLED_ROWS <= self._refused or max(rows, _HOPELESS_ROWS) < self._refused
        if stuck or isinstance(error, UnknownNameError):
            raise error

    def release(self, tick: Tick) -> list[Mined]:
        """Mine the rows that stages have held for long enough."""
        return [
            self._through(self.stages[place + 1 :], batch, sieved=False)
            for place, stage in enumerate(self.stages)
            if (batch := stage.release(tick, self.account)) is not None
        ]

    def skip(self, rows: int) -> None:
        """Enter rows that were sieved before they were parsed."""
        self.unseen(rows)
        self.account.enter("sieved", rows)

    def unseen(self, rows: pa.RecordBatch | int) -> None:
        """Tell the miner of rows that a sieve dropped."""
        self.task.skip(self.miner, rows)

    def idle(self, seconds: float) -> None:
        """Tell the miner that so much more time has passed without a row."""
        self.task.idle(self.miner, seconds)

    def reject(self, rows: int) -> None:
        """Enter rows that the source could not read."""
        self.account.enter("rejected", rows)

    def result(self, waiting: int = 0) -> dict[str, Any]:
        """Return the object that `--json` prints. `waiting` rows are still in the source."""
        return self.task.result(self.miner) | self._counts(waiting)

    def result_or_fault(self, waiting: int = 0) -> dict[str, Any]:
        """Like `result`, but if the rows so far cannot answer the task, `fault` says why."""
        try:
            return self.result(waiting)
        except TamisError as error:
            miner = self.miner
            size = {"rows": miner.rows, "nbytes": miner.nbytes, "memory": miner.memory}
            return {"task": miner.kind, "fault": str(error)} | size | self._counts(waiting)

    def to_bytes(self) -> bytes:
        """Return a snapshot of the miner, the account and the rows that stages hold."""
        parts = self._unopened | {name: part.to_bytes() for name, part in self._parts().items()}
        parts["miner"] = self.miner.to_bytes()
        arrays = {name: np.frombuffer(data, np.uint8) for name, data in parts.items()}
        return snapshot.encode(snapshot.Snapshot(_KIND, self.account, arrays))

    def restore(self, data: bytes) -> None:
        """Go on from the snapshot of a pipeline whose stages that hold rows were the same."""
        kind, meta, arrays = snapshot.decode(data)
        try:
            account = msgspec.convert(meta, Account)
            if kind != _KIND or not account.balanced:
                raise ValueError("it is not a pipeline whose account balances")
            miner = from_bytes(arrays["miner"].tobytes())
            for name, part in self._parts().items():
                if name in arrays:
                    part.restore(arrays[name].tobytes())
        except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
            raise SnapshotError(f"the saved pipeline cannot be used: {error}") from error
        self.miner, self.account = miner, account
        unopened = arrays.keys() - {"miner", *self._parts()}
        self._unopened = {name: arrays[name].tobytes() for name in sorted(unopened)}
        self._learnt = self._features() if self.stages else []

    def _counts(self, waiting: int) -> dict[str, Any]:
        account = msgspec.structs.asdict(self.account.with_queue(waiting))
        return {"rejected": self.account.rejected, "account": account}

    def _parts(self) -> dict[str, Stage | Sieve | LateLabels]:
        stateful = [stage for stage in self.stages if stage.needs_every_row]
        parts: dict[str, Stage | Sieve | LateLabels] = {
            f"stage {place}": stage for place, stage in enumerate(stateful)
        }
        parts |= {} if self.labels is None else {"labels": self.labels}
        return parts | ({self.sieve.name: self.sieve} if self.sieve else {})

    def _features(self) -> list[str]:
        needs = self.task.needs(self.miner)
        return [*needs.numbers, *needs.texts]

    def _join(self, labels: LateLabels, bare: pa.RecordBatch) -> Mined:
        """Learn the rows that these labels are for. They were answered when they came."""
        if labels.joins:
            joined = labels.join(bare, self.account)
            return Mined(events=self._learn(joined).events if joined else ())
        self.account.rejected += len(bare)
        labels.on_stray(len(bare))
        return Mined()

    def _through(self, stages: Sequence[Stage], batch: pa.RecordBatch, sieved: bool) -> Mined:
        account = self.account
        for place, stage in enumerate(stages):
            try:
                batch = stage.apply(batch, account) if batch.num_rows else batch
            except InputError as error:
                if self.on_refusal is None:
                    raise
                if halves := _halves(batch, error):
                    return Mined.joined([self._through(stages[place:], h, sieved) for h in halves])
                self.on_refusal(error, batch)
                account.rejected += batch.num_rows
                return Mined()
        if self.sieve and batch.num_rows and not sieved:
            keep = self.sieve.keeps(batch)
            if dropped := batch.num_rows - int(keep.sum()):
                unparsed = self.task.sieving == "unparsed"
                self.unseen(dropped if unparsed else batch.filter(~keep))
                account.sieved += dropped
                batch = batch.filter(keep)
        mined = self._learn(batch) if batch.num_rows else Mined()
        if self.labels is not None and (joined := self.labels.hold(mined, account)):
            return mined._replace(events=[*mined.events, *self._learn(joined).events])
        return mined

    def _learn(self, batch: pa.RecordBatch) -> Mined:
        account, mined = self.account, self._mine(batch)
        account.late += mined.late
        account.rejected += mined.rejected
        account.filtered += mined.filtered
        account.mined += batch.num_rows - mined.late - mined.rejected - mined.filtered
        return mined

    def _give(self, batch: pa.RecordBatch) -> Mined:
        task, miner, names = self.task, self.miner, batch.schema.names
        for name in self._learnt:
            if name not in names:  # the job's stages no longer make it
                batch = batch.append_column(name, pa.nulls(len(batch)))
        if PREDICTED in names:
            return task.learn_late(miner, batch.drop_columns(PREDICTED), batch[PREDICTED])
        batch = batch if self.labels is None else self.labels.for_miner(batch)
        return (
            task.deal(miner, batch, self.answers.mine) if self.answers else task.mine(miner, batch)
        )

    def _mine(self, batch: pa.RecordBatch) -> Mined:
        """Mine a batch. If the miner refuses it, look for the rows at fault by halving."""
        try:
            return self._give(batch)._replace(rows=batch)
        except (InputError, BudgetError) as error:
            if self.on_refusal is None:
                raise
            if not (halves := _halves(batch, error)):
                if isinstance(error, BudgetError) and self.miner.rows < _SETTLED_ROWS:
                    raise  # a budget that fails on the first rows is the job's fault
                self.on_refusal(error, batch)
                return Mined(rejected=batch.num_rows)
        return Mined.joined([self._mine(half) for half in halves])


def _halves(batch: pa.RecordBatch, error: TamisError) -> list[pa.RecordBatch]:
    """Cut a refused batch in two, unless all of it is at fault."""
    middle = 0 if isinstance(error, UnknownNameError) else batch.num_rows // 2
    return [batch[:middle], batch[middle:]] if middle else []
