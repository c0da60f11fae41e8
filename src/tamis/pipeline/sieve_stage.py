"""The online sieve as a stage before a miner."""

import math
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import unique_name
from tamis.core.errors import SnapshotError
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import Sieve, also_needing
from tamis.sieving.online import OnlineSieve
from tamis.sieving.plan import Plan
from tamis.sql.expressions import rows_at


class SieveStage(Sieve):
    """Drops rows within the plan's error bounds, and enters them in the account as sieved.

    With `weight`, the rows that go on gain a column of that name: how many rows each stands for.

    >>> stage = SieveStage(Plan(window=10, query="avg(x)", error=0.05), weight="stands_for")
    >>> account = Account()
    >>> kept = stage.apply(pa.record_batch({"x": 100 + np.sin(np.arange(1000))}), account)
    >>> kept.num_rows, account.sieved, kept["stands_for"][-1].as_py()
    (136, 864, 10)
    """

    name = "audited sieve"

    def __init__(self, plan: Plan, *, audit_every: int = 4, weight: str | None = None) -> None:
        self.sieve = OnlineSieve(plan.clock, plan.mesh.window, plan.stated, audit_every)
        self.weights = np.empty(0, np.int64)
        """How many rows each row that was last kept stands for."""
        self._needs, self._weight = plan.needs(), weight
        self.reads = self._needs.named

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        """Return the rows that pass the sieve."""
        kept = np.flatnonzero(self.keeps(batch))
        if dropped := batch.num_rows - len(kept):
            account.sieved += dropped
            batch = rows_at(batch, kept)
        if self._weight is None:
            return batch
        name = unique_name(self._weight, batch.schema.names)
        return batch.append_column(name, pa.array(self.weights))

    def keeps(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        weights = self.sieve.weigh(rows)
        self.weights = weights.compress(kept := weights > 0)
        return kept

    @property
    def k(self) -> float:
        return self.sieve.k

    def most_k(self, rows: float) -> float:
        return self.sieve.possible_k

    def limit(self, k: float) -> None:
        self.sieve.limit(math.ceil(k))

    def needs(self, after: Needs) -> Needs:
        return also_needing(after, self.reads, self._needs.verbatim, self._needs.times)

    def to_bytes(self) -> bytes:
        return self.sieve.to_bytes()

    def restore(self, data: bytes) -> None:
        """Go on from a job's checkpoint, dropping nothing until `limit` says so."""
        with suppress(SnapshotError):  # after a change of query, the audits begin again
            self.sieve.restore(data)
        self.limit(1)
