"""`tamis.Classifier` under scikit-learn's conventions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tamis.core.errors import InputError
from tamis.miners.classify import model as classify
from tamis.miners.classify.settings import ClassWeights
from tamis.sklearn.inputs import checked_rows, roles_for

_JUDGED_LABELS = 2048


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Learns rows in the order given, in one pass and inside a memory budget.

    The parameters are those of `tamis.Classifier`, which `model_` holds after a fit.

    >>> model = Classifier(memory="16KiB").fit([[1, 20], [2, 25], [8, 70]], ["cold", "cold", "hot"])
    >>> model.partial_fit([[30, 200]], ["fire"]).predict([[1, 22], [29, 190]]).tolist()
    ['cold', 'fire']
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        threshold: float | None = None,
        class_weight: ClassWeights = None,
        published: bool = False,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.published, self.roles = memory, published, roles
        self.threshold, self.class_weight = threshold, class_weight

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn the rows."""
        return self._learn(X, y, None, True, None)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn further rows. New classes may come at any time; `classes` only lists them early."""
        return self._learn(X, y, classes, not hasattr(self, "model_"), sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's class. The rows may be in any order."""
        check_is_fitted(self, "model_")
        labels = self.model_.predict(checked_rows(self, X, reset=False))
        return labels.astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each row's probabilities, with a column for each of `classes_`."""
        check_is_fitted(self, "model_")
        shares = self.model_.predict_proba(checked_rows(self, X, reset=False))
        places = np.full(len(self.classes_), -1)
        learnt = np.array(self.model_.classes, self.classes_.dtype)
        places[self.classes_.searchsorted(learnt)] = np.arange(len(learnt))
        ordered = shares.take(places, axis=1)
        ordered[:, places < 0] = 0
        return ordered

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: Any, y: Any, classes: Any, afresh: bool, weights: Any) -> Self:
        if y is None:
            raise InputError("Classifier requires y to be passed, but the target y is None")
        rows = checked_rows(self, X, reset=afresh)
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        if afresh or labels.dtype.kind == "f":
            # Sorting every label would take longer than learning it.
            check_classification_targets(labels[:: len(labels) // _JUDGED_LABELS + 1])
        model = self._new(rows) if afresh else self.model_
        model.update(rows, labels, weights=weights)
        known = [] if afresh else [self.classes_]
        known += [] if classes is None else [np.asarray(classes)]
        known += [np.array(model.classes, None if labels.dtype.kind == "U" else labels.dtype)]
        self.model_: classify.Classifier = model
        self.classes_: NDArray[Any] = np.unique(np.concatenate(known))
        return self

    def _new(self, rows: Any) -> classify.Classifier:
        roles = roles_for(rows, self.roles)
        return classify.Classifier(
            self.memory,
            threshold=self.threshold,
            class_weights=self.class_weight,
            published=self.published,
            roles=roles,
        )
