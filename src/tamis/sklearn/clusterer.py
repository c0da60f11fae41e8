"""`tamis.Clusterer` under scikit-learn's conventions."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from tamis.miners.cluster import model as cluster
from tamis.miners.cluster.clustering import Clustering
from tamis.sklearn.inputs import checked_rows, roles_for

Labels = NDArray[np.int64]


class Clusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Clusters rows in one pass, inside a memory budget.

    `n_clusters` is found if left out. Without `compute_labels`, `fit` saves the second pass that
    makes `labels_`. The other parameters are those of `tamis.Clusterer`, which `model_` holds.

    >>> model = Clusterer(n_clusters=2).fit([[20], [22], [21], [80], [82]])
    >>> model.labels_.tolist(), model.cluster_centers_.round().tolist()
    ([0, 0, 0, 1, 1], [[21.0], [81.0]])
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        n_clusters: int | None = None,
        scale: bool = True,
        half_life: float | None = None,
        max_centers: int | None = None,
        published: bool = False,
        roles: Mapping[str, str] | None = None,
        compute_labels: bool = True,
    ) -> None:
        self.memory, self.n_clusters, self.scale = memory, n_clusters, scale
        self.half_life, self.max_centers, self.published = half_life, max_centers, published
        self.roles, self.compute_labels = roles, compute_labels

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh, and learn the rows."""
        rows = self._learn(X, afresh=True)
        if self.compute_labels:
            self.labels_ = self._numbering.close_gaps(rows)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn further rows. The `labels_` of an earlier fit go, since clusters may change."""
        self._learn(X, afresh=not hasattr(self, "model_"))
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Labels:
        """Start afresh, and return the cluster of each row."""
        rows = self._learn(X, afresh=True)
        self.labels_ = self._numbering.close_gaps(rows)
        return self.labels_

    def predict(self, X: Any) -> Labels:
        """Return each row's nearest cluster, as its row in `cluster_centers_`."""
        check_is_fitted(self, "model_")
        return self._numbering.predict(checked_rows(self, X, reset=False))

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return each row's distance from each centre; with `scale`, in standard deviations."""
        check_is_fitted(self, "model_")
        return self._numbering.distances(checked_rows(self, X, reset=False))

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the sum of the rows' squared distances from their centres, as `KMeans`."""
        check_is_fitted(self, "model_")
        distances = self._numbering.distances(checked_rows(self, X, reset=False))
        return -float(np.square(distances.min(axis=1)).sum())

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    @property
    def n_clusters_(self) -> int:
        """How many clusters there are."""
        check_is_fitted(self, "model_")
        return len(self._numbering.ids)

    @property
    def cluster_centers_(self) -> NDArray[Any]:
        """Each cluster's mean of each feature. With categories, an array of objects."""
        check_is_fitted(self, "model_")
        ids, _, *features = self._numbering.clustering.columns().values()
        is_numbers = not any(isinstance(mean, str) for feature in features for mean in feature)
        means = np.array(features, np.float64 if is_numbers else object).T
        return means[np.searchsorted(ids, self._numbering.ids)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: Any, afresh: bool) -> Any:
        rows = checked_rows(self, X, reset=afresh)
        model = self._new(rows) if afresh else self.model_
        model.update(rows)
        self.model_: cluster.Clusterer = model
        self._numbering = _Numbering(model)
        self.__dict__.pop("labels_", None)
        return rows

    def _new(self, rows: Any) -> cluster.Clusterer:
        return cluster.Clusterer(
            self.memory,
            k=self.n_clusters,
            scale=self.scale,
            half_life=self.half_life,
            max_centers=self.max_centers,
            published=self.published,
            roles=roles_for(rows, self.roles),
        )


class _Numbering:
    """Numbers from 0 for a model's cluster ids, worked out when first asked for."""

    def __init__(self, model: cluster.Clusterer) -> None:
        self._model = model

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "clustering"}

    @cached_property
    def clustering(self) -> Clustering:
        return self._model.clustering()

    @cached_property
    def ids(self) -> Labels:
        return np.array(self.clustering.columns()["cluster"], np.int64)

    def predict(self, rows: Any) -> Labels:
        return self._numbered(self.clustering.predict(rows))

    def distances(self, rows: Any) -> NDArray[np.float64]:
        by_id = self.clustering.distances(rows, self._model.settings.scale)
        return by_id[:, self.ids.argsort().argsort()]

    def close_gaps(self, rows: Any) -> Labels:
        """Label the rows, giving the last numbers to any clusters that none of them is in."""
        found = self.clustering.predict(rows)
        unused = np.bincount(found, minlength=self.ids.max() + 1)[self.ids] == 0
        self.ids = self.ids[np.argsort(unused, kind="stable")]
        return self._numbered(found)

    def _numbered(self, found: Labels) -> Labels:
        if np.array_equal(self.ids, np.arange(len(self.ids))):
            return found
        numbers = np.zeros(self.ids.max() + 1, np.int64)
        numbers[self.ids] = np.arange(len(self.ids))
        return numbers.take(found)
