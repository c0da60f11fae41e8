"""The sieve that stands before a job's miner when no query is named."""

from collections.abc import Sized

import numpy as np
from numpy.typing import NDArray

from tamis.pipeline.stages.base import Sieve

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
