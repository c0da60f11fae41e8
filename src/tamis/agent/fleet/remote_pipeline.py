"""A pipeline whose calls can go to a server, instead or as well."""

from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import pyarrow as pa

from tamis.core.errors import BudgetError
from tamis.core.task import Mined
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import Tick
from tamis.pipeline.step import Pipeline
from tamis.wire.rows import encode_rows
from tamis.wire.work import Call

Mode = Literal["here", "rows", "preprocessed", "both"]
_SAMPLE_ROWS = 512


class RemotePipeline(Pipeline):
    """While rows are offloaded they count as queued, and the miner is the last one to come back."""

    def __init__(self, pipeline: Pipeline, place: int) -> None:
        super().__init__(
            pipeline.task, pipeline.miner, pipeline.stages, pipeline.account, pipeline.sieve
        )
        self.labels, self.answers = pipeline.labels, pipeline.answers
        self.mode: Mode = "here"
        self.forward: Callable[[Call, pa.RecordBatch | None], None] = lambda call, rows: None
        self._place, self._away = place, 0.0
        self._sample: pa.RecordBatch | None = None

    @property
    def passed(self) -> float:
        return super().passed + self._away

    @property
    def kept(self) -> float:
        """The share of its rows that the stages have let through."""
        account = self.account
        dropped = account.filtered + account.aggregated if self.stages else 0
        dropped *= self.labels is None or not self.labels.joins  # the join needs the rows as read
        return 1 - dropped / (dropped + super().passed + 1)

    def row_bytes(self) -> float:
        """Return the size of a recent row, as it would be sent."""
        if not self._sample:
            return 1
        data = encode_rows(self._sample)
        return max(len(pa.Codec("zstd", 1).compress(data)) / len(self._sample), 1)

    def step(self, batch: pa.RecordBatch, *, sieved: bool = False) -> Mined:
        if not self._sample or len(batch) >= min(len(self._sample) // 2, _SAMPLE_ROWS):
            self._sample = batch[:_SAMPLE_ROWS]
        if self.mode == "rows":
            self.account.received += len(batch)
            return self._send(batch, self.kept)
        if self.mode == "both":
            self.forward(Call(self._place, "step"), batch)
        return super().step(batch, sieved=sieved)

    def release(self, tick: Tick) -> list[Mined]:
        mode = self.mode
        if mode in ("rows", "both") and self.stages:
            idle = None if tick.idle == float("inf") else tick.idle
            self.forward(Call(self._place, "release", idle, tick.now), None)
        return [] if mode == "rows" else super().release(tick)

    def skip(self, rows: int) -> None:
        if self.mode == "both":
            self.forward(Call(self._place, "unseen", rows), None)
        super().skip(rows)

    def unseen(self, rows: pa.RecordBatch | int) -> None:
        if self.mode in ("here", "both"):
            super().unseen(rows)
        else:  # only tasks that need no more than a count are sieved while offloaded
            self.forward(
                Call(self._place, "unseen", rows if isinstance(rows, int) else len(rows)), None
            )

    def idle(self, seconds: float) -> None:
        mode = self.mode
        if mode != "here":
            self.forward(Call(self._place, "idle", seconds), None)
        if mode in ("here", "both"):
            super().idle(seconds)

    def absorb(self, snapshot: bytes, from_server: bool) -> None:
        """Become the twin that has taken every call forwarded so far."""
        account, memory = self.account, self.miner.memory
        if self.mode == "rows":
            self.restore(snapshot)
        else:
            twin = Pipeline.opened(self.task, snapshot)
            self.miner, self.account = twin.miner, twin.account
        done, self.account, self._away = self.account, account, 0
        if from_server:
            done.offloaded, done.mined = done.mined, 0
        account.queued -= done.received
        for fate in Account.__struct_fields__[1:]:
            setattr(account, fate, getattr(account, fate) + getattr(done, fate))
        with suppress(BudgetError):
            self.miner.resize(memory)

    def _learn(self, batch: pa.RecordBatch) -> Mined:
        return self._send(batch, 1) if self.mode == "preprocessed" else super()._learn(batch)

    def _send(self, batch: pa.RecordBatch, kept: float) -> Mined:
        self.account.queued += len(batch)
        self._away += kept * len(batch)
        self.forward(Call(self._place, "step"), batch)
        return Mined()
