"""The forecasting task."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from cyclopts import Parameter

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Comparison, Distance, Measure, Mined, Task, split_names
from tamis.core.view import Result
from tamis.miners.regress.task import error_distance, error_measures

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.miners.forecast.model import Forecaster


@dataclass(frozen=True, kw_only=True)
class ForecastTask(Task["Forecaster"]):
    """The options of `tamis forecast`."""

    kind: ClassVar[str] = "forecast"
    answers_as_it_learns: ClassVar[bool] = True
    name_lists: ClassVar[tuple[str, ...]] = ("by", "predictors")

    target: str | None = None
    """The column of numbers to forecast."""
    time: str | None = None
    """The column of times. Without it, each row is the next step."""
    step: str | None = None
    """The length of a step, such as 15m, 1h or 1mo. By default, the gap between the first times."""
    horizon: int | None = None
    """Forecast this many steps: by default 12."""
    predictors: str | None = None
    """Also learn from the past of these columns, as A,B."""
    aggregate: Literal["mean", "sum", "count"] | None = None
    """How a step's rows combine: by default their mean. An empty step has a sum and count of 0."""
    timezone: Annotated[str | None, Parameter(parse=False)] = None
    """The zone of times that have none, and of the days and months that steps follow."""

    def start(self) -> Forecaster:
        from tamis.miners.forecast.model import Forecaster

        if self.target is None and self.aggregate != "count":
            raise InputError("name the column to forecast with --target, or give --aggregate count")
        if self.time is None and (self.aggregate == "count" or _is_duration(self.step)):
            raise InputError("steps of time need the column of times: name it with --time")
        return Forecaster(
            self.memory or DEFAULT_MEMORY,
            horizon=12 if self.horizon is None else self.horizon,
            step=self.step,
            target=self.target,
            predictors=split_names(self.predictors),
            aggregate=self.aggregate or "mean",
            timezone=self.timezone,
        )

    def named_columns(self) -> dict[str, str | None]:
        return {"target": self.target, "time": self.time, "predictors": self.predictors}

    def needs(self, miner: Forecaster) -> Needs:
        settings = miner.settings
        target = [] if settings.aggregate == "count" else [settings.target or self.target]
        if None in target:
            raise InputError("name the column to forecast with --target")
        return Needs(
            columns=[],
            numbers=[*filter(None, target), *settings.predictors],
            times=[self.time] if self.time else [],
            plain_times=not _is_duration(settings.step),
            timezone=settings.timezone,
        )

    def mine(self, miner: Forecaster, batch: pa.RecordBatch) -> Mined:
        import pyarrow as pa

        rows, late = miner.rows, miner.late
        unnamed = miner.settings.target is None and self.target is not None
        found = miner.test_then_train(
            batch.column(self.target) if unnamed else batch,
            batch.column(self.time) if self.time else None,
        )
        late = min(miner.late - late, batch.num_rows)
        filtered = max(batch.num_rows - late - (miner.rows - rows), 0)
        answers = pa.record_batch([pa.array(found, from_pandas=True)], ["forecast"])
        return Mined(late=late, filtered=filtered, predictions=answers)

    def finish(self, miner: Forecaster) -> None:
        if not miner.rows:
            raise InputError(f"no row has a number in column {miner.settings.target!r}")

    def regrouped(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A file that starts with its newest row is read whole, and mined from its end."""
        import numpy as np

        rest = (batch for batch in batches if batch.num_rows)
        if (first := next(rest, None)) is None:
            return
        times = first.column(self.time).to_numpy(zero_copy_only=False) if self.time else np.empty(0)
        if (times[1:] < times[:-1]).sum() > max(10 * (times[1:] > times[:-1]).sum(), 2):
            yield from (batch[::-1] for batch in reversed([first, *rest]))
        else:
            yield from chain([first], rest)

    def conflicts(self, miner: Forecaster) -> list[str]:
        from tamis.columns.tables import fold_name
        from tamis.miners.forecast.steps import given_step

        saved, predictors = miner.settings, tuple(split_names(self.predictors))
        differs = {
            "target": self.target
            and fold_name(self.target) != fold_name(saved.target or self.target),
            "step": self.step and given_step(self.step) != saved.step,
            "horizon": self.horizon not in (None, saved.horizon),
            "choice of predictors": predictors and predictors != saved.predictors,
            "aggregate": self.aggregate not in (None, saved.aggregate),
            "time zone": self.timezone not in (None, saved.timezone),
        }
        return [name for name, other in differs.items() if other]

    def measures(self, result: Result) -> list[Measure]:
        ends = zip(
            ("next", "last"), (*result["forecast"][:1], *result["forecast"][-1:]), strict=False
        )
        ahead = [Measure("forecast", row["value"], end) for end, row in ends]
        return [*(error_measures(result) if result["scored"] else []), *ahead]

    @property
    def sieving(self) -> Literal["never", "parsed", "unparsed"]:
        """A mean in time survives the loss of rows. A sum does not, nor do steps that are rows."""
        return "unparsed" if self.time and self.aggregate in (None, "mean") else "never"

    def option_needing_order(self, miner: Forecaster) -> str | None:
        return None if self.time else "horizon"

    def distance(self, comparison: Comparison[Forecaster]) -> Distance:
        device, server = comparison.device.result(), comparison.server.result()
        return error_distance(comparison.start, device, server)

    @classmethod
    def examples(cls) -> Sequence[ForecastTask]:
        return [cls(target="value", time="time")]


def _is_duration(step: str | float | None) -> bool:
    return isinstance(step, str) and not step.strip().replace(".", "", 1).isdecimal()
