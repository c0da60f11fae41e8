"""One answer of a clusterer: its clusters, and the means to apply them to rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding
from tamis.columns.neighbours import from_blocks, to_blocks
from tamis.columns.rows import Rows
from tamis.columns.scaler import FACTOR, Scaler, readable
from tamis.columns.tables import unique_name
from tamis.core.errors import InputError
from tamis.miners.cluster.assign import assign, nearest_to
from tamis.miners.cluster.centres import Labels
from tamis.miners.cluster.gaps import first_features, spreads_of_present
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.macro_clusters import MacroClusters
from tamis.miners.cluster.outliers import OUTLIER_SCORE, radii


class Clustering:
    """The clusters at one moment, from `Clusterer.clustering`. Later rows do not change it.

    Keep one to label many batches without working out the clusters for each.
    """

    def __init__(
        self,
        macro: MacroClusters,
        ids: Labels,
        scaler: Scaler,
        encoding: Encoding,
        weighed: bool = True,
    ) -> None:
        """One that is not `weighed` is quicker to make, and only predicts and scores batches."""
        by_id, found = np.argsort(ids), macro.found
        self._ids, clusters = ids[by_id], found.clusters.take(by_id)
        self._scaler, self.encoding = scaler, encoding
        self._absent: list[list[int]] = []  # the clusters and columns that have no mean
        if len(ids) and macro.bulk.present is not None:
            spreads = spreads_of_present(macro.bulk, found, encoding.numbers)
            clusters = clusters._replace(spreads=spreads[by_id])
        self._blocks, self._radii = to_blocks(clusters.points), radii(clusters)
        self._weights: NDArray[Any] = np.zeros(0)
        self.outliers = 0.0
        """About how many of the rows learnt are outliers. Each counts in its nearest cluster."""
        if len(ids) and weighed:
            centres = macro.bulk.joined(macro.spikes)
            self._usual_gap = 2 * float(macro.bulk.variances().sum())  # squared, of two rows
            labels = lloyd(centres, clusters.points, rounds=1).labels
            self._weights = np.bincount(labels, centres.weights, len(ids)).round(6)
            self.outliers = float(
                macro.bulk.weights @ (found.labels < 0) + macro.spikes.weights.sum()
            )
            self._absent = np.argwhere(
                clusters.presence()[:, first_features(encoding)] == 0
            ).tolist()

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def nbytes(self) -> int:
        """The bytes of its arrays."""
        return sum(array.nbytes for array in self.arrays().values()) + self._weights.nbytes

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return all that it takes to label a row's features."""
        return {
            "scaler": self._scaler,
            "means": self._blocks,
            "ids": self._ids,
            "radii": self._radii,
        }

    def columns(self) -> dict[str, list[Any]]:
        """Return `cluster`, `weight`, and each feature's mean in the input's units, or None."""
        columns = {"cluster": self._ids.tolist(), "weight": self._weights.tolist()}
        means = self.encoding.decode(readable(self._scaler, from_blocks(self._blocks, len(self))))
        for cluster, column in self._absent:
            means[self.encoding.column_of(self.encoding.features[column])][cluster] = None
        for name, values in means.items():
            columns[unique_name(name, {*columns, *means}) if name in columns else name] = values
        return columns

    def predict(self, rows: Any) -> Labels:
        """Return the id of each row's nearest cluster."""
        return self._measure(Rows(rows), scored=False)[0]

    def predict_one(self, row: Any) -> int | None:
        """Like `predict` for a dict or a flat sequence, and None if there is no cluster."""
        return self.place(row)[0] if len(self) else None

    def place(self, row: Any) -> tuple[int, bool]:
        """Return one row's cluster, and whether the row is unlike any that were clustered."""
        self.require_clusters()
        features = self.encoding.one(row, False)
        slot, squared = nearest_to(features, self._scaler, self._blocks, len(self))
        reach = max((OUTLIER_SCORE * self._radii.item(slot)) ** 2, self._usual_gap)
        return self._ids.item(slot), squared > reach

    def outlier_score(self, rows: Any) -> NDArray[np.float64]:
        """Return each row's distance from its cluster, in radii. Above 3 it is an outlier."""
        return self._measure(Rows(rows), scored=True)[1]

    def distances(self, rows: Any, scaled: bool = True) -> NDArray[np.float64]:
        """Return each row's distance from each cluster, in order of id.

        If its columns were not standardised, turn `scaled` off to get the input's units.
        """
        self.require_clusters()
        given, at = Rows(rows), 0
        squared = np.empty((given.count, len(self)))
        means = from_blocks(self._blocks, len(self))
        for features in self.encoding.chunks(given, learn=False):
            for place, mean in enumerate(means):
                out = np.empty(len(features), np.int64), np.empty(len(features))
                assign(features, self._scaler, to_blocks(mean[np.newaxis]), self._ids[:1], out)
                squared[at : at + len(features), place] = out[1]
            at += len(features)
        factor = 1 if scaled else self._scaler[FACTOR].max(initial=0) or 1
        return np.sqrt(squared, out=squared) / factor

    def label(self, rows: Any) -> pa.RecordBatch:
        """Return `cluster`, `outlier_score` and `outlier` for each row."""
        ids, scores = self._measure(Rows(rows), scored=True)
        columns = {"cluster": ids, "outlier_score": scores, "outlier": scores > OUTLIER_SCORE}
        return pa.RecordBatch.from_arrays(list(map(pa.array, columns.values())), list(columns))

    def _measure(self, rows: Rows, scored: bool) -> tuple[Labels, NDArray[np.float64]]:
        self.require_clusters()
        ids, squared = np.empty(rows.count, np.int64), np.empty(rows.count * scored)
        names, at = np.arange(len(self)) if scored else self._ids, 0
        for features in self.encoding.chunks(rows, learn=False):
            assign(features, self._scaler, self._blocks, names, (ids[at:], squared[at:]))
            at += len(features)
        return (self._ids[ids], np.sqrt(squared) / self._radii[ids]) if scored else (ids, squared)

    def require_clusters(self) -> None:
        """Refuse to go on if there is no cluster to give a row."""
        if not len(self):
            raise InputError("the model has no clusters: no row so far had a usable cell")
