"""`tamis.sieve` as a transformer that makes lag features."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from tamis.columns.tables import position_names
from tamis.core.errors import InputError
from tamis.core.units import parse_count
from tamis.sieving.api import sieve
from tamis.sieving.windows import Mesh, sieve_windows

_NEIGHBOURS = "a row's features come from the rows before it"


class Sieve(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a series, one row a step, into the sieved window that ends at each row.

    `fit` finds the largest `k_` that keeps each column's mean over `window` rows within `error`,
    or keeps `query` if there is one. `transform` gives each column at every k-th row back, with
    `fill_value` for steps before the first row; "first" repeats that row instead.

    >>> series = np.arange(100.0, 106.0).reshape(-1, 1)
    >>> lags = Sieve(window=4, k=2).fit(series)
    >>> lags.get_feature_names_out().tolist(), lags.transform(series)[-1].tolist()
    (['x0_lag2', 'x0_lag0'], [103.0, 105.0])
    """

    EXPECTED_FAILED_CHECKS = dict.fromkeys(
        ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], _NEIGHBOURS
    )
    """The checks of `check_estimator` that cannot apply, as it takes them."""

    def __init__(
        self,
        window: int = 60,
        *,
        error: float = 0.05,
        query: str | None = None,
        distance: str = "relative",
        k: int | None = None,
        fill_value: float | str = np.nan,
    ) -> None:
        self.window, self.error, self.query, self.distance = window, error, query, distance
        self.k, self.fill_value = k, fill_value

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose k, and keep `curve_`: the error of each k, for the query or the first column."""
        mesh = Mesh(parse_count(self.window, "window"))
        if isinstance(self.fill_value, str) and self.fill_value != "first":
            raise InputError(f"fill_value is a number or 'first', not {self.fill_value!r}")
        series = self._series(X, reset=True, ensure_min_samples=mesh.window)
        names = position_names(series.shape[1]) if self.query is None else self._names(None)
        queries = [f"avg({name})" for name in names] if self.query is None else [self.query]
        bound = {"error": self.error, "distance": self.distance}
        found = sieve(
            dict(zip(names, series.T, strict=True)),
            window=mesh.window,
            hypotheses=[{"query": query, **bound} for query in queries],
            k=self.k,
        )
        self.k_, self.curve_ = found.k, found.curve
        self.lags_ = np.arange(0, mesh.window, found.k)[::-1]
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return a row for each row, with each column's lags side by side, oldest first."""
        check_is_fitted(self, "k_")
        series, reach = self._series(X, reset=False), int(self.lags_[0])
        fill = series[0] if self.fill_value == "first" else self.fill_value
        padded = np.concatenate([np.full((reach, series.shape[1]), fill, np.float64), series])
        windows = sieve_windows(padded, reach + 1, min(self.k_, reach + 1))
        return np.array(windows.swapaxes(1, 2), order="C").reshape(len(series), -1)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """Return names such as `load_lag20`, for the column `load` 20 rows back."""
        check_is_fitted(self, "k_")
        names = self._names(input_features)
        return np.array([f"{name}_lag{lag}" for name in names for lag in self.lags_], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _series(self, X: Any, **options: Any) -> Any:
        return validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", **options)

    def _names(self, given: Any) -> list[str]:
        return list(OneToOneFeatureMixin.get_feature_names_out(self, given))
