"""`tamis.Detector` as a scikit-learn outlier detector."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from tamis.core.errors import InputError
from tamis.miners.detect import model as detect
from tamis.sklearn.inputs import checked_rows, roles_for

_ONE_IN_FIFTY = 1.7


class Detector(OutlierMixin, BaseEstimator):  # type: ignore[misc]
    """Finds the outlying rows of a table, in one pass and inside a memory budget.

    `contamination` is the share of the latest fit's rows that are outliers. With "auto", an outlier
    is as unusual as one row in fifty. The other parameters are those of `tamis.Detector`, which
    `model_` holds after a fit.

    >>> rows = np.random.default_rng(0).normal(size=(500, 2))
    >>> Detector().fit(rows).predict([[0, 0], [9, 9]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        contamination: float | str = "auto",
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.contamination, self.roles = memory, contamination, roles

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh, and learn the rows."""
        return self._learn(X, afresh=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn further rows."""
        return self._learn(X, afresh=not hasattr(self, "model_"))

    def score_samples(self, X: Any) -> NDArray[np.float64]:
        """Return each row's score, negated: the lower, the more unusual."""
        check_is_fitted(self, "model_")
        return -self.model_.score(checked_rows(self, X, reset=False))

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return `score_samples` less `offset_`, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Return -1 for each outlier, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: Any, afresh: bool) -> Self:
        share = self.contamination
        if share != "auto" and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise InputError(f"contamination is 'auto' or a share up to 0.5, not {share!r}")
        rows = checked_rows(self, X, reset=afresh)
        if afresh:
            self.model_: detect.Detector = detect.Detector(
                self.memory, roles=roles_for(rows, self.roles)
            )
        self.model_.update(rows)
        self.offset_: float = -_ONE_IN_FIFTY
        if share != "auto":
            self.offset_ = float(np.quantile(-self.model_.score(rows), float(share)))
        return self
