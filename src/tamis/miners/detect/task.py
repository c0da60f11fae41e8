"""The detection task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Comparison, Distance, Event, Measure, Mined, Predictor
from tamis.core.view import Result
from tamis.miners.features.task import TimedTask

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt
    from tamis.miners.detect.model import Detector

_SENSITIVITY, _SETTLE = 1e-5, 1000


@dataclass(frozen=True, kw_only=True)
class DetectTask(TimedTask["Detector"]):
    """The options of `tamis detect`."""

    kind: ClassVar[str] = "detect"
    answers_as_it_learns: ClassVar[bool] = True

    time: str | None = None
    """The column of event times. Alerts then have times, and rows are judged by their hour."""
    sensitivity: float | None = None
    """The false alerts to put up with for each normal row. The default is 1e-5."""
    settle: str | None = None
    """A state is the new normal after this many rows (1000), a time such as 2h, or never."""

    def start(self) -> Detector:
        from tamis.miners.detect.model import Detector

        options = {"sensitivity": self.sensitivity, "settle": self.settle}
        given: dict[str, Any] = {name: one for name, one in options.items() if one is not None}
        return Detector(self.memory or DEFAULT_MEMORY, **given, **self.column_options())

    def mine(self, miner: Detector, batch: pa.RecordBatch) -> Mined:
        events: list[Event] = []
        answers = miner.watch(batch, self.times_of(batch), events=events)
        return Mined(predictions=next(iter(answers.to_batches()), None), events=events)

    def mine_keys(self, dealt: Dealt[Detector]) -> Mined:
        from tamis.miners.detect.model import answer_columns
        from tamis.miners.detect.state import WATCH

        events: list[Event] = []
        answers = dealt.miners[0]._run_keys(dealt, self.times_of(dealt.batch), WATCH, events)
        return Mined(predictions=answer_columns(answers), events=events)

    @property
    def raises_alerts(self) -> bool:
        return True

    def open_alerts(self, miner: Detector) -> list[Event]:
        return miner.open_alerts()

    def accept(self, miner: Detector, alert: Event) -> list[Event]:
        return miner.accept(alert["alert"])

    def resume(self, miner: Detector) -> None:
        super().resume(miner)
        miner.adjust(sensitivity=self.sensitivity, settle=self.settle)

    def adapt(self, miner: Detector, option: str) -> Detector:
        if option not in ("sensitivity", "settle", "time"):
            return super().adapt(miner, option)
        sensitivity = _SENSITIVITY if self.sensitivity is None else self.sensitivity
        miner.adjust(sensitivity=sensitivity, settle=self.settle or _SETTLE)
        return miner

    @property
    def sieving(self) -> Literal["never"]:
        return "never"

    def predictor(self, miner: Detector) -> tuple[Needs, Predictor]:
        return self.feature_needs(miner), lambda rows: miner.score_table(
            self.features_of(miner, rows)
        )

    def measures(self, result: Result) -> list[Measure]:
        return [
            Measure("alerts_total", result["alerts_raised"]),
            Measure("open_alerts", len(result["open"])),
            Measure("alarm_rows_total", result["alarm_rows"]),
        ]

    def option_needing_order(self, miner: Detector) -> str | None:
        return "settle"

    def distance(self, comparison: Comparison[Detector]) -> Distance:
        """Compare the rows in alarm since the start, as a share of the rows."""
        start, shares = comparison.start, []
        for result in (comparison.device.result(), comparison.server.result()):
            alarms = result["alarm_rows"] - start.get("alarm_rows", 0)
            shares.append(alarms / max(result["rows"] - start["rows"], 1))
        return Distance("share in alarm", shares[0], shares[1], abs(shares[0] - shares[1]))

    @classmethod
    def examples(cls) -> Sequence[DetectTask]:
        return [cls(time="time"), cls(time="time", by="key")]

    def exercise(self, miner: Detector, batch: pa.RecordBatch) -> None:
        miner.watch_one(batch[:1].to_pylist()[0])
