"""The clustering task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Mined
from tamis.core.units import parse_span
from tamis.miners.features.task import FeatureTask

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.miners.cluster.model import Clusterer


@dataclass(frozen=True, kw_only=True)
class ClusterTask(FeatureTask):
    """The options of `tamis cluster`."""

    kind: ClassVar[str] = "cluster"

    k: int | None = None
    """How many clusters to give. By default the number is found."""
    scale: bool | None = None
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

    def column_options(self) -> dict[str, Any]:
        options = super().column_options()
        if self.time and not self.columns:
            options["roles"][self.time] = "ignore"
        return options

    def needs(self, miner: Clusterer) -> Needs:
        return self.feature_needs(miner, times=[self.time] if self.time else [])

    def mine(self, miner: Clusterer, batch: pa.RecordBatch) -> Mined:
        miner.update(batch, time=batch.column(self.time) if self.time else None)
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

    def result(self, miner: Clusterer) -> dict[str, Any]:
        return miner.result(self.k)

    def predictor(
        self, miner: Clusterer
    ) -> tuple[Needs, Callable[[pa.RecordBatch], pa.RecordBatch]]:
        return self.feature_needs(miner), miner.clustering(self.k).label
