"""The classification task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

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
from tamis.core.units import parse_count
from tamis.core.view import Result
from tamis.miners.features.task import FeatureTask

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt
    from tamis.miners.classify.model import Classifier

_ROOMY = 1 << 20
_MEASURES = ("accuracy", "drifts", "log_loss", "precision", "recall", "average_precision")
_FREE_OPTIONS = (
    "threshold",
    "class_weights",
    "probability_of",
)  # that the learning does not hang on


@dataclass(frozen=True, kw_only=True)
class ClassifyTask(FeatureTask["Classifier"]):
    """The options of `tamis classify`."""

    kind: ClassVar[str] = "classify"
    answers_as_it_learns: ClassVar[bool] = True

    label: str | None = None
    """The column to predict. A row with no label is predicted and not learnt."""
    label_delay: int = 0
    """Learn each label only after this many more rows have been predicted."""
    threshold: float | None = None
    """Predict any class but the commonest once its probability reaches this, such as 0.05."""
    class_weights: str | None = None
    """What it costs to miss each class, as fault=50,warning=5; or `balanced`."""
    weight: str | None = None
    """A column of weights. A row of weight 2 counts as two."""
    probability_of: str | None = None
    """Write the probability of this class, and not that of each row's prediction."""
    published: bool = False
    """Follow the paper's rule as printed."""

    def start(self) -> Classifier:
        from tamis.columns.tables import fold_name
        from tamis.miners.classify.model import Classifier

        if self.label is None:
            raise InputError("name the column to predict with --label")
        parse_count(self.label_delay, "the label delay", least=0)
        for option, names in (super().named_columns() | {"weight": self.weight}).items():
            if fold_name(self.label) in map(fold_name, split_names(names)):
                raise InputError(f"{self.label!r} is the label, so --{option} cannot name it")
        options = self.column_options()
        options["roles"] |= {self.weight: "ignore"} if self.weight else {}
        return Classifier(
            self.memory or DEFAULT_MEMORY,
            **self._decision(),
            published=self.published,
            target=self.label,
            **options,
        )

    def named_columns(self) -> dict[str, str | None]:
        return {"label": self.label, "weight": self.weight, **super().named_columns()}

    def check_by_key(self) -> None:
        if self.label_delay:
            raise InputError(
                "--label-delay holds rows outside the budget, so it cannot go with --by"
            )

    def needs(self, miner: Classifier) -> Needs:
        needs = self.feature_needs(miner, verbatim=[self._label(miner)])
        if (weight := self.weight) is None:
            return needs
        return replace(
            needs,
            numbers=[*needs.numbers, weight],
            verbatim=[name for name in needs.verbatim if name != weight],
            optional=[name for name in needs.optional if name != weight],
            non_negative=[weight],
        )

    def mine(self, miner: Classifier, batch: pa.RecordBatch) -> Mined:
        answers = miner.test_then_train_table(
            batch,
            self._label(miner),
            delay=self.label_delay,
            weights=self._weights(batch),
            probability_of=self.probability_of,
        )
        unlabelled = answers["labelled"].false_count
        return Mined(filtered=unlabelled, predictions=answers.drop_columns("labelled"))

    def mine_keys(self, dealt: Dealt[Classifier]) -> Mined | None:
        from tamis.miners.classify.labels import Labels
        from tamis.miners.classify.results import answers_table

        first = dealt.miners[0]
        plain = self._weights(dealt.batch) is None and self.probability_of is None
        if not (taken := plain and first._take_keys(dealt, self._label(first), answer=True)):
            return None
        answers, labels = taken
        predictions = answers_table(answers, Labels(labels.values), None)
        return Mined(filtered=int((labels.codes < 0).sum()), predictions=predictions)

    def learn_late(self, miner: Classifier, batch: pa.RecordBatch, predicted: pa.Array) -> Mined:
        before = miner.rows
        miner.learn_late(batch, self._label(miner), predicted, weights=self._weights(batch))
        return Mined(filtered=batch.num_rows - (miner.rows - before))

    @property
    def label_column(self) -> str | None:
        return self.label

    def finish(self, miner: Classifier) -> None:
        miner.flush()
        if not miner.rows:
            raise InputError(f"no row has a label in column {self._label(miner)!r}")

    def resume(self, miner: Classifier) -> None:
        super().resume(miner)
        if self.threshold is not None or self.class_weights is not None:
            miner.decide_by(**self._decision())

    def adapt(self, miner: Classifier, option: str) -> Classifier:
        if option in ("threshold", "class_weights"):
            miner.decide_by(**self._decision())
        return miner if option in _FREE_OPTIONS else super().adapt(miner, option)

    def conflicts(self, miner: Classifier) -> list[str]:
        from tamis.columns.tables import fold_name

        target = miner.settings.target
        differs = {
            "label": self.label and target and fold_name(self.label) != fold_name(target),
            "rule": self.published and not miner.settings.published,
        }
        return super().conflicts(miner) + [name for name, other in differs.items() if other]

    def predictor(self, miner: Classifier) -> tuple[Needs, Predictor]:
        label = [miner.settings.target] if miner.settings.target else []
        needs = self.feature_needs(miner, verbatim=label)
        needs = replace(needs, optional=[*needs.optional, *label])
        return needs, lambda batch: miner.predict_table(self.features_of(miner, batch))

    def measures(self, result: Result) -> list[Measure]:
        known = [name for name in _MEASURES if result["classes"] and result.get(name) is not None]
        return [Measure(name, result[name]) for name in known]

    def merged_memory(self, first: Classifier, second: Classifier) -> int:
        """Those that saw unlike rows need all their prototypes, so budgets add, to a point."""
        return max(first.memory, second.memory, min(first.memory + second.memory, _ROOMY))

    def distance(self, comparison: Comparison[Classifier]) -> Distance:
        """Each row was predicted before it was learnt; rows before the comparison do not count."""
        start, scores = comparison.start, []
        earlier = (start.get("accuracy") or 0) * start["rows"]
        for result in (comparison.device.result(), comparison.server.result()):
            if (rows := result["rows"] - start["rows"]) <= 0:
                raise InputError("no labelled row came")
            scores.append(round(result["accuracy"] * result["rows"] - earlier) / rows)
        return Distance("accuracy", scores[0], scores[1], scores[1] - scores[0])

    @classmethod
    def examples(cls) -> Sequence[ClassifyTask]:
        modes: list[dict[str, Any]] = [{}, {"label_delay": 5}, {"by": "key"}]
        return [cls(label="label", **more) for more in modes]

    def exercise(self, miner: Classifier, batch: pa.RecordBatch) -> None:
        row = batch[:1].to_pylist()[0]
        miner.observe(batch[:2], ids=[1, 2])
        miner.label([1, 2], [row["label"]] * 2)
        miner.update_one(row, row["label"])
        miner.predict_proba(batch[:9])
        miner.predict_one(row)
        miner.compact()
        miner.explain(row)

    def _decision(self) -> dict[str, Any]:
        weights: Any = self.class_weights
        if weights not in (None, "balanced"):
            pairs = [pair.rpartition("=") for pair in split_names(weights)]
            if not all(name for name, _, _ in pairs):
                raise InputError("--class-weights is `balanced`, or such as fault=50,warning=5")
            weights = {name.strip(): weight for name, _, weight in pairs}
        return {"threshold": self.threshold, "class_weights": weights}

    def _weights(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Return the rows' weights. A row with none, as one with no label yet may be, has 1."""
        from tamis.columns.buffers import array_of
        from tamis.columns.numbers import to_numbers
        from tamis.columns.tables import find_column

        if self.weight is None:
            return None
        weights = to_numbers(batch.column(find_column(batch.schema.names, self.weight)))
        return array_of(weights, weights == weights).fill_null(1.0)

    def _label(self, miner: Classifier) -> str:
        if (label := miner.settings.target or self.label) is None:
            raise InputError("name the column to predict with --label")
        return label
