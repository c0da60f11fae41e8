"""The classifier, the clusterer and the regressor under River's conventions."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

from river import base

from tamis.miners.classify import model as classify
from tamis.miners.classify.settings import ClassWeights
from tamis.miners.cluster import model as cluster
from tamis.miners.cluster.clustering import Clustering
from tamis.miners.features.miner import FeatureMiner
from tamis.miners.regress import model as regress

Row = dict[Any, Any]

_MOST_STALE_ROWS = 500


class Classifier(base.Classifier):
    """Classifies a drifting stream inside a memory budget, with nothing to tune.

    With `in_order`, a row to predict is the stream's next, so the latest labels may count. Turn it
    off to score a holdout set. The other parameters are those of `tamis.Classifier`, which `model`
    holds.

    >>> model = Classifier(memory="16KiB")
    >>> model.predict_one({"celsius": 20}) is None
    True
    >>> for celsius, state in [(20, "ok"), (90, "hot"), (23, "ok"), (88, "hot")]:
    ...     model.learn_one({"celsius": celsius}, state)
    >>> model.predict_one({"celsius": 21})
    'ok'
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        in_order: bool = True,
        threshold: float | None = None,
        class_weights: ClassWeights = None,
        published: bool = False,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.in_order, self.published = memory, in_order, published
        self.threshold, self.class_weights = threshold, class_weights
        self.columns, self.roles = columns, roles
        self.model: classify.Classifier = classify.Classifier(
            memory,
            threshold=threshold,
            class_weights=class_weights,
            published=published,
            columns=columns,
            roles=roles,
        )

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: Row, y: Any, w: float = 1.0) -> None:
        """Learn one row."""
        self.model.update_one(_to_learn(self.model, x), y, None if w == 1 else w)

    def predict_one(self, x: Row, **_: Any) -> Any:
        """Return the likeliest class, or None before any learning."""
        return self.model.predict_one(x, next_in_stream=self.in_order)

    def predict_proba_one(self, x: Row, **_: Any) -> dict[Any, float]:
        """Return the probability of each class seen so far."""
        return self.model.predict_proba_one(x, next_in_stream=self.in_order)


class Clusterer(base.Clusterer):
    """Clusters a stream inside a memory budget, with no radius to choose.

    `n_clusters` is found if left out. The other parameters are those of `tamis.Clusterer`, which
    `model` holds. Answers may lag the stream by an eighth of its rows, and by 500 at most.

    >>> model = Clusterer(n_clusters=2)
    >>> for celsius in [20, 22, 21, 80, 82]:
    ...     model.learn_one({"celsius": celsius})
    >>> round(model.centers[model.predict_one({"celsius": 79})]["celsius"])
    81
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
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.n_clusters, self.scale = memory, n_clusters, scale
        self.half_life, self.max_centers, self.published = half_life, max_centers, published
        self.columns, self.roles = columns, roles
        self.model: cluster.Clusterer = cluster.Clusterer(
            memory,
            k=n_clusters,
            scale=scale,
            half_life=half_life,
            max_centers=max_centers,
            published=published,
            columns=columns,
            roles=roles,
        )
        self._clustering: Clustering | None = None
        self._fresh_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clustering": None}

    @property
    def centers(self) -> dict[int, dict[str, Any]]:
        """Each cluster's mean, in the input's units."""
        if (clustering := self._recent()) is None:
            return {}
        (_, ids), _, *means = clustering.columns().items()
        return {id: {name: values[at] for name, values in means} for at, id in enumerate(ids)}

    def learn_one(self, x: Row) -> None:
        """Learn one row."""
        self.model.update_one(_to_learn(self.model, x))
        self._fresh_rows -= 1

    def predict_one(self, x: Row) -> Any:
        """Return the row's cluster, or None before any learning."""
        clustering = self._recent()
        return None if clustering is None else clustering.predict_one(x)

    def _recent(self) -> Clustering | None:
        """Return the clusters as they lately were, since working them out takes a millisecond."""
        if (self._clustering is None or self._fresh_rows < 0) and (rows := self.model.rows):
            self._clustering = self.model.clustering()
            self._fresh_rows = min(rows // 8, _MOST_STALE_ROWS)
        return self._clustering


class Regressor(base.Regressor):
    """Predicts a number from a drifting stream inside a memory budget, with nothing to tune.

    With `in_order`, a row to predict is the stream's next, so the latest targets may count. Turn it
    off to score a holdout set. The other parameters are those of `tamis.Regressor`, which `model`
    holds.

    >>> model = Regressor(memory="16KiB")
    >>> for celsius in range(300):
    ...     model.learn_one({"celsius": celsius % 41}, celsius % 41 * 1.8 + 32)
    >>> round(model.predict_one({"celsius": 20}))
    68
    """

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        in_order: bool = True,
        columns: Sequence[str] | None = None,
        roles: Mapping[str, str] | None = None,
    ) -> None:
        self.memory, self.in_order, self.columns, self.roles = memory, in_order, columns, roles
        self.model: regress.Regressor = regress.Regressor(memory, columns=columns, roles=roles)

    def learn_one(self, x: Row, y: Any) -> None:
        """Learn one row."""
        self.model.update_one(_to_learn(self.model, x), y)

    def predict_one(self, x: Row) -> float:
        """Return the prediction. Before any learning it is 0, as River's metrics need a number."""
        return self.model.predict_one(x, next_in_stream=self.in_order) or 0.0


def _to_learn(miner: FeatureMiner[Any], x: Row) -> Row:
    """River's keys come in any order, and the first rows would give that order to the columns."""
    if miner.has_roles:
        return x
    return dict(sorted(((str(key), value) for key, value in x.items()), key=itemgetter(0)))
