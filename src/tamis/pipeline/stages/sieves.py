"""The two sieves that a job can put before its miner."""

from collections.abc import Sized
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core.errors import SnapshotError
from tamis.core.needs import Needs
from tamis.pipeline.stages.base import Sieve, also_needing

_SIGMAS = 2


class RandomSieve(Sieve):
    """Keeps each row with a chance of 1 in k, which no cycle in the stream can bias.

    Among n rows, the mean of any column then moves by sqrt((k - 1) / n) of its standard deviation,
    and `most_k` holds twice that to `error`. Needing no cell, it can choose among unparsed lines.

    >>> sieve = RandomSieve(error=0.05)
    >>> round(sieve.most_k(rows=16_000))
    11
    >>> sieve.limit(10)
    >>> 900 < sieve.keeps(range(10_000)).sum() < 1100
    np.True_
    """

    name = "random sieve"

    def __init__(self, error: float) -> None:
        self.error, self._k = error, 1.0
        self._random = np.random.default_rng()

    @property
    def k(self) -> float:
        return self._k

    def most_k(self, rows: float) -> float:
        return 1 + rows * (self.error / _SIGMAS) ** 2

    def limit(self, k: float) -> None:
        self._k = k

    def keeps(self, rows: Sized) -> NDArray[np.bool_]:
        if self._k == 1:
            return np.ones(len(rows), np.bool_)
        return self._random.random(len(rows)) * self._k < 1


class AuditedSieve(Sieve):
    """The online kSiEved Window sieve, which measures a query's error on the stream itself."""

    name = "audited sieve"

    def __init__(
        self,
        query: str,
        error: float,
        time: str | None,
        step: str | float | None,
        window: int | str,
    ) -> None:
        from tamis.sieving.online import OnlineSieve
        from tamis.sieving.plan import Plan

        plan = Plan(query=query, error=error, time=time, step=step, window=window)
        self._sieve = OnlineSieve(plan.clock, plan.mesh.window, plan.stated)
        self._needs = plan.needs()
        self.reads = self._needs.named
        self.limit(1)

    @property
    def k(self) -> float:
        return self._sieve.k

    def most_k(self, rows: float) -> float:
        return self._sieve.possible_k

    def limit(self, k: float) -> None:
        self._sieve.limit(int(np.ceil(k)))

    def needs(self, after: Needs) -> Needs:
        own = self._needs
        return also_needing(after, self.reads, own.verbatim, own.times)

    def keeps(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        return self._sieve.weigh(rows) > 0

    def to_bytes(self) -> bytes:
        return self._sieve.to_bytes()

    def restore(self, data: bytes) -> None:
        with suppress(SnapshotError):  # after a change of query, the audits begin again
            self._sieve.restore(data)
        self.limit(1)
