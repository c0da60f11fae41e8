"""The classification task."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import DEFAULT_MEMORY, Mined
from tamis.core.units import parse_count
from tamis.miners.features.task import FeatureTask, split_names

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.miners.classify.model import Classifier


@dataclass(frozen=True, kw_only=True)
class ClassifyTask(FeatureTask):
    """The options of `tamis classify`."""

    kind: ClassVar[str] = "classify"

    label: str | None = None
    """The column to predict. A row with no label is predicted and not learnt."""
    label_delay: int = 0
    """Learn each label only after this many more rows have been predicted."""
    published: bool = False
    """Follow the paper's rule as printed."""

    def start(self) -> Classifier:
        from tamis.columns.tables import fold_name
        from tamis.miners.classify.model import Classifier

        if self.label is None:
            raise InputError("name the column to predict with --label")
        parse_count(self.label_delay, "the label delay", least=0)
        for option in ("columns", "ignore", "categories"):
            if fold_name(self.label) in map(fold_name, split_names(getattr(self, option))):
                raise InputError(f"{self.label!r} is the label, so --{option} cannot name it")
        return Classifier(
            self.memory or DEFAULT_MEMORY,
            published=self.published,
            target=self.label,
            **self.column_options(),
        )

    def needs(self, miner: Classifier) -> Needs:
        return self.feature_needs(miner, verbatim=[self._label(miner)])

    def mine(self, miner: Classifier, batch: pa.RecordBatch) -> Mined:
        label = self._label(miner)
        answers = miner.test_then_train_table(batch, label, delay=self.label_delay)
        unlabelled = answers["labelled"].false_count
        return Mined(filtered=unlabelled, predictions=answers.select(["prediction"]))

    def finish(self, miner: Classifier) -> None:
        miner.flush()
        if not miner.rows:
            raise InputError(f"no row has a label in column {self._label(miner)!r}")

    def conflicts(self, miner: Classifier) -> list[str]:
        from tamis.columns.tables import fold_name

        target = miner.settings.target
        differs = {
            "label": self.label and target and fold_name(self.label) != fold_name(target),
            "rule": self.published and not miner.settings.published,
        }
        return super().conflicts(miner) + [name for name, other in differs.items() if other]

    def predictor(
        self, miner: Classifier
    ) -> tuple[Needs, Callable[[pa.RecordBatch], pa.RecordBatch]]:
        label = [miner.settings.target] if miner.settings.target else []
        needs = self.feature_needs(miner, verbatim=label)
        features = [*needs.numbers, *needs.texts]
        features = [name for name in miner.roles if name in features]
        needs = replace(needs, optional=[*needs.optional, *label])
        return needs, lambda batch: miner.predict_table(batch.select(features))

    def _label(self, miner: Classifier) -> str:
        if (label := miner.settings.target or self.label) is None:
            raise InputError("name the column to predict with --label")
        return label
