"""The step that files, agents, servers and workers all take."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
import pyarrow as pa

from tamis.miners.contract import Miner
from tamis.pipeline.account import Account
from tamis.pipeline.tasks.base import Mined, Task


class Stage(Protocol):
    """Work before the miner. It enters each row that it drops or holds in the account."""

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        """Return the rows that go on."""


class Pipeline:
    """Stages, then one miner, with the account of their rows."""

    def __init__(
        self,
        task: Task,
        miner: Miner,
        stages: Sequence[Stage] = (),
        account: Account | None = None,
    ) -> None:
        self.task, self.miner, self.stages = task, miner, stages
        self.account = account or Account()

    def step(self, batch: pa.RecordBatch) -> Mined:
        """Take one batch through the stages and into the miner."""
        account = self.account
        account.received += batch.num_rows
        for stage in self.stages:
            batch = stage.apply(batch, account)
        mined = self.task.mine(self.miner, batch) if batch.num_rows else Mined()
        account.late += mined.late
        account.rejected += mined.rejected
        account.filtered += mined.filtered
        account.mined += batch.num_rows - mined.late - mined.rejected - mined.filtered
        return mined

    def reject(self, rows: int) -> None:
        """Enter rows that the source could not read."""
        self.account.received += rows
        self.account.rejected += rows

    def result(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return self.task.result(self.miner) | {
            "rejected": self.account.rejected,
            "account": msgspec.structs.asdict(self.account),
        }
