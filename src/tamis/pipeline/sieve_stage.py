"""The online sieve as a stage before a miner."""

import numpy as np
import pyarrow as pa

from tamis.columns.tables import unique_name
from tamis.pipeline.account import Account
from tamis.sieving.online import OnlineSieve
from tamis.sieving.plan import Plan
from tamis.sql.expressions import rows_at


class SieveStage:
    """Drops rows within the plan's error bounds, and enters them in the account as sieved.

    With `weight`, the rows that go on gain a column of that name: how many rows each stands for.

    >>> stage = SieveStage(Plan(window=10, query="avg(x)", error=0.05), weight="stands_for")
    >>> account = Account()
    >>> kept = stage.apply(pa.record_batch({"x": 100 + np.sin(np.arange(1000))}), account)
    >>> kept.num_rows, account.sieved, kept["stands_for"][-1].as_py()
    (136, 864, 10)
    """

    def __init__(self, plan: Plan, *, audit_every: int = 4, weight: str | None = None) -> None:
        self.sieve = OnlineSieve(plan.clock, plan.mesh.window, plan.stated, audit_every)
        self.needs = plan.needs()
        self.weights = np.empty(0, np.int64)
        """How many rows each row of the last batch returned stands for."""
        self._weight = weight

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        """Return the rows that pass the sieve."""
        weights = self.sieve.weigh(batch)
        self.weights = weights[kept := np.flatnonzero(weights > 0)]
        if dropped := len(weights) - len(self.weights):
            account.sieved += dropped
            batch = rows_at(batch, kept)
        if self._weight is None:
            return batch
        name = unique_name(self._weight, batch.schema.names)
        return batch.append_column(name, pa.array(self.weights))
