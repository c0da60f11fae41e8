"""`tamis.Regressor` under scikit-learn's conventions."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.validation import check_is_fitted

from tamis.core.errors import InputError
from tamis.miners.regress import model as regress
from tamis.miners.regress.intervals import LEVEL
from tamis.sklearn.inputs import checked_rows, roles_for


class Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Learns rows in the order given, in one pass and inside a memory budget.

    The parameters are those of `tamis.Regressor`, which `model_` holds after a fit.

    >>> sizes = [[size % 17] for size in range(200)]
    >>> model = Regressor(memory="16KiB").fit(sizes, [3 * size + 1 for (size,) in sizes])
    >>> model.predict([[2], [10]]).round().tolist()
    [7.0, 31.0]
    """

    def __init__(self, memory: int | str = "64KiB", *, roles: Mapping[str, str] | None = None):
        self.memory, self.roles = memory, roles

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh, and learn the rows."""
        return self._learn(X, y, afresh=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn further rows."""
        return self._learn(X, y, afresh=not hasattr(self, "model_"))

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return a number for each row. The rows may be in any order."""
        check_is_fitted(self, "model_")
        return self.model_.predict(checked_rows(self, X, reset=False))

    def predict_interval(
        self, X: Any, level: float = LEVEL
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the lower and the upper ends between which this share of targets will fall."""
        check_is_fitted(self, "model_")
        return self.model_.predict_interval(checked_rows(self, X, reset=False), level)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: Any, y: Any, afresh: bool) -> Self:
        if y is None:
            raise InputError("Regressor requires y to be passed, but the target y is None")
        rows = checked_rows(self, X, reset=afresh)
        targets = column_or_1d(y, dtype=np.float64, warn=True)
        assert_all_finite(targets, input_name="y")
        roles = roles_for(rows, self.roles)
        model = regress.Regressor(self.memory, roles=roles) if afresh else self.model_
        model.update(rows, targets)
        self.model_: regress.Regressor = model
        return self
