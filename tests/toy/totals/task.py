from dataclasses import dataclass

from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Mined, Task
from tests.toy.totals.model import Totals


@dataclass(frozen=True, kw_only=True)
class TotalTask(Task):
    kind = "total"

    def start(self):
        return Totals(self.memory or DEFAULT_MEMORY)

    def needs(self, miner):
        return Needs(columns=("amount",), numbers=("amount",))

    def mine(self, miner, batch):
        miner.update(batch)
        return Mined()
