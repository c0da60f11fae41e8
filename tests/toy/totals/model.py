import numpy as np
import pyarrow.compute as pc

from tamis.core.budget import parse_budget
from tamis.core.miner import Miner
from tamis.core.trace import TRACE


class Totals(Miner):
    """The sum of the column `amount`."""

    kind = "total"

    def __init__(self, memory="64KiB", rows=0, total=0.0):
        self._memory, self._sums = parse_budget(memory), (rows, total)

    @property
    def nbytes(self):
        return 512

    @property
    def rows(self):
        return self._sums[0]

    def update(self, rows, /):
        self._add(len(rows), pc.sum(rows["amount"], min_count=0).as_py())

    def result(self):
        return self._summary() | {"sum": self._sums[1]}

    def blank(self):
        return Totals(self.memory)

    def _add(self, rows, total):
        self._sums = self._sums[0] + rows, self._sums[1] + total

    def _frames(self):
        return np.zeros(0, TRACE)

    def _resize(self, memory):
        self._memory = memory

    def _merge(self, other):
        self._add(*other._sums)

    def _state(self):
        return [self.memory, *self._sums], {}

    @classmethod
    def _restore(cls, meta, arrays):
        return cls(*meta)
