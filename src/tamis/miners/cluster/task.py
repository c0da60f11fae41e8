"""The clustering task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from cyclopts import Parameter

from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Comparison, Distance, Measure, Mined, Predictor
from tamis.core.units import parse_span
from tamis.core.view import Result
from tamis.miners.features.task import TimedTask

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt
    from tamis.miners.cluster.model import Clusterer

_MEASURED_CLUSTERS = 16


@dataclass(frozen=True, kw_only=True)
class ClusterTask(TimedTask["Clusterer"]):
    """The options of `tamis cluster`."""

    kind: ClassVar[str] = "cluster"
    result_options: ClassVar[tuple[str, ...]] = ("k",)

    k: Annotated[int | None, Parameter(name=["-k", "--k"])] = None
    """How many clusters to give. By default the number is found."""
    scale: Annotated[bool | None, Parameter(negative="--no-scale")] = None
    """Standardise each column (the default), or keep the weight of its units."""
    half_life: str | None = None
    """Forget: a row's weight halves after this many rows, or a time such as 1h."""
    interval: str | None = None
    """Integrate after this many rows, or this time. By default it adapts."""
    time: str | None = None
    """The column of event times, for a half-life or an interval in time."""
    max_centers: int | None = None
    """Hold at most this many centres."""
    published: bool = False
    """Follow the paper's rule as printed."""

    def start(self) -> Clusterer:
        from tamis.miners.cluster.model import Clusterer

        return Clusterer(
            self.memory or DEFAULT_MEMORY,
            k=self.k,
            scale=self.scale is not False,
            half_life=self.half_life,
            interval=self.interval,
            max_centers=self.max_centers,
            published=self.published,
            **self.column_options(),
        )

    def mine(self, miner: Clusterer, batch: pa.RecordBatch) -> Mined:
        miner.update(batch, time=self.times_of(batch))
        return Mined()

    def mine_keys(self, dealt: Dealt[Clusterer]) -> Mined:
        from tamis.core.dealt import Arguments

        dealt.miners[0]._update_keys(dealt, Arguments((), {"time": self.times_of(dealt.batch)}))
        return Mined()

    def conflicts(self, miner: Clusterer) -> list[str]:
        given = {
            "scale": self.scale,
            "half_life": self.half_life and parse_span(self.half_life, "half_life"),
            "interval": self.interval and parse_span(self.interval, "interval"),
            "max_centers": self.max_centers,
            "published": self.published or None,
        }
        return super().conflicts(miner) + [
            name
            for name, value in given.items()
            if value is not None and value != getattr(miner.settings, name)
        ]

    def adapt(self, miner: Clusterer, option: str) -> Clusterer:
        if option == "half_life":
            return miner.with_half_life(self.half_life)
        return miner if option == "time" else super().adapt(miner, option)

    def result(self, miner: Clusterer) -> dict[str, Any]:
        return miner.result(self.k)

    def predictor(self, miner: Clusterer) -> tuple[Needs, Predictor]:
        return self.feature_needs(miner), miner.clustering(self.k).label

    def measures(self, result: Result) -> list[Measure]:
        heaviest = sorted(result["clusters"], key=lambda row: -row["weight"])
        weight = sum(row["weight"] for row in heaviest) or 1
        return [Measure("clusters", len(heaviest))] + [
            Measure("cluster_share", row["weight"] / weight, str(row["cluster"]))
            for row in heaviest[:_MEASURED_CLUSTERS]
        ]

    def option_needing_order(self, miner: Clusterer) -> str | None:
        return "half_life" if miner.settings.half_life else None

    def distance(self, comparison: Comparison[Clusterer]) -> Distance:
        from tamis.miners.cluster.comparing import distance

        return distance(comparison, self.k)

    @classmethod
    def examples(cls) -> Sequence[ClusterTask]:
        return [cls(), cls(half_life="10m", time="time", k=3), cls(published=True), cls(by="key")]

    def exercise(self, miner: Clusterer, batch: pa.RecordBatch) -> None:
        row = batch[:1].to_pylist()[0]
        miner.update_one(row, time=row.get("time"))
        miner.predict(batch[:9])
        miner.predict_one(row)
