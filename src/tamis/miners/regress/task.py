"""The regression task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import (
    DEFAULT_MEMORY,
    Comparison,
    Distance,
    Measure,
    Mined,
    Predictor,
    split_names,
)
from tamis.core.view import Result
from tamis.miners.features.task import FeatureTask

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt
    from tamis.miners.regress.model import Regressor


@dataclass(frozen=True, kw_only=True)
class RegressTask(FeatureTask["Regressor"]):
    """The options of `tamis regress`."""

    kind: ClassVar[str] = "regress"
    answers_as_it_learns: ClassVar[bool] = True

    target: str | None = None
    """The column of numbers to predict. A row with no target is predicted and not learnt."""

    def start(self) -> Regressor:
        from tamis.columns.tables import fold_name
        from tamis.miners.regress.model import Regressor

        if self.target is None:
            raise InputError("name the column to predict with --target")
        for option, names in super().named_columns().items():
            if fold_name(self.target) in map(fold_name, split_names(names)):
                raise InputError(f"{self.target!r} is the target, so --{option} cannot name it")
        return Regressor(self.memory or DEFAULT_MEMORY, target=self.target, **self.column_options())

    def named_columns(self) -> dict[str, str | None]:
        return {"target": self.target, **super().named_columns()}

    def needs(self, miner: Regressor) -> Needs:
        needs = self.feature_needs(miner)
        return replace(needs, numbers=[*needs.numbers, self._target(miner)])

    def mine(self, miner: Regressor, batch: pa.RecordBatch) -> Mined:
        import pyarrow as pa

        before = miner.rows
        predictions = pa.array(miner.test_then_train(batch, self._target(miner)), from_pandas=True)
        answers = pa.record_batch([predictions], ["prediction"])
        return Mined(filtered=batch.num_rows - (miner.rows - before), predictions=answers)

    def mine_keys(self, dealt: Dealt[Regressor]) -> Mined:
        import numpy as np
        import pyarrow as pa

        first = dealt.miners[0]
        found, targets = first._take_keys(dealt, self._target(first), answer=True)
        answers = pa.record_batch([pa.array(found, from_pandas=True)], ["prediction"])
        return Mined(filtered=int(np.isnan(targets).sum()), predictions=answers)

    @property
    def label_column(self) -> str | None:
        return self.target

    def learn_late(self, miner: Regressor, batch: pa.RecordBatch, predicted: pa.Array) -> Mined:
        before = miner.rows
        miner.learn_late(batch, self._target(miner), predicted)
        return Mined(filtered=batch.num_rows - (miner.rows - before))

    def finish(self, miner: Regressor) -> None:
        if not miner.rows:
            raise InputError(f"no row has a number in column {self._target(miner)!r}")

    def conflicts(self, miner: Regressor) -> list[str]:
        from tamis.columns.tables import fold_name

        saved = miner.settings.target
        differs = bool(self.target and saved and fold_name(self.target) != fold_name(saved))
        return super().conflicts(miner) + ["target"] * differs

    def predictor(self, miner: Regressor) -> tuple[Needs, Predictor]:
        target = [miner.settings.target] if miner.settings.target else []
        needs = self.feature_needs(miner, verbatim=target)
        needs = replace(needs, optional=[*needs.optional, *target])
        return needs, lambda batch: miner.predict_table(self.features_of(miner, batch))

    def measures(self, result: Result) -> list[Measure]:
        if not result["scored"]:
            return []
        return [*error_measures(result), Measure("drifts_total", result["drifts"])]

    def distance(self, comparison: Comparison[Regressor]) -> Distance:
        device, server = comparison.device.result(), comparison.server.result()
        return error_distance(comparison.start, device, server)

    @classmethod
    def examples(cls) -> Sequence[RegressTask]:
        return [cls(target="target"), cls(target="target", by="key")]

    def exercise(self, miner: Regressor, batch: pa.RecordBatch) -> None:
        miner.predict_one(batch[:1].to_pylist()[0])

    def _target(self, miner: Regressor) -> str:
        if (target := miner.settings.target or self.target) is None:
            raise InputError("name the column to predict with --target")
        return target


def error_measures(result: Result) -> list[Measure]:
    """Return the figures of a result that has been scored."""
    return [Measure(name, result[name]) for name in ("mae", "coverage")]


def error_distance(start: Result, device: Result, server: Result) -> Distance:
    """Compare the errors since `start`, as the share of the device's that the server saves."""
    earlier, errors = (start.get("mae") or 0) * start.get("scored", 0), []
    for result in (device, server):
        if (count := result["scored"] - start.get("scored", 0)) <= 0:
            raise InputError("no value came that could be scored")
        errors.append(max(result["mae"] * result["scored"] - earlier, 0) / count)
    return Distance("mae", errors[0], errors[1], (errors[0] - errors[1]) / (max(errors) or 1))
