"""The task that writes a live training set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Measure, Mined, Task
from tamis.core.view import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.sieving.model import LiveSieve


@dataclass(frozen=True, kw_only=True)
class SieveTask(Task["LiveSieve"]):
    """The keys of `task = "sieve"`. All but `grace` are options of `tamis sieve` too."""

    kind: ClassVar[str] = "sieve"

    time: str | None = None
    step: str | int | float | None = None
    window: int | str = 60
    query: str | None = None
    error: float | None = None
    measure: str | None = field(default=None, metadata={"key": "distance"})
    k: int | None = None
    target: str | None = None
    predictors: list[str] | None = None
    horizon: int | str = 1
    grace: int | str = 1
    timezone: str | None = None

    def start(self) -> LiveSieve:
        from tamis.sieving.model import LiveSieve

        return LiveSieve(self.memory or DEFAULT_MEMORY, **self._options())

    def needs(self, miner: LiveSieve) -> Needs:
        from tamis.sieving.state import plan_of

        return plan_of(miner.settings).needs()

    def mine(self, miner: LiveSieve, batch: pa.RecordBatch) -> Mined:
        rows, late = miner.rows, miner.late
        records = miner.records(batch)
        rows, late = miner.rows - rows, miner.late - late
        return Mined(late=late, rejected=batch.num_rows - rows - late, records=records)

    @property
    def writes_records(self) -> bool:
        return True

    def last_records(self, miner: LiveSieve) -> Sequence[pa.RecordBatch]:
        return miner.last_records()

    def measures(self, result: Result) -> list[Measure]:
        return [Measure("k", result["k"]), Measure("records_total", result["records"])]

    def conflicts(self, miner: LiveSieve) -> list[str]:
        asked, saved = self.start().settings, miner.settings
        return [name for name in self._options() if getattr(asked, name) != getattr(saved, name)]

    @property
    def sieving(self) -> Literal["never"]:
        return "never"

    def option_needing_order(self, miner: LiveSieve) -> str | None:
        return "window"

    @classmethod
    def examples(cls) -> Sequence[SieveTask]:
        return [cls(time="time", step="1s", window=12, query="avg(a)", target="a")]

    def exercise(self, miner: LiveSieve, batch: pa.RecordBatch) -> None:
        from tamis.sieving.warmup import warm_up

        warm_up()

    def _options(self) -> dict[str, Any]:
        common = {option.name for option in fields(Task)}
        own = (option for option in fields(self) if option.name not in common)
        return {each.metadata.get("key", each.name): getattr(self, each.name) for each in own}
