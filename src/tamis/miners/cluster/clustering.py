"""One answer of a clusterer: its clusters, and the means to apply them to rows."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis._jit import kernel
from tamis.batch.buffers import array_of
from tamis.batch.tables import unique_name
from tamis.errors import InputError
from tamis.miners.cluster.centres import Labels
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.model import Survey
from tamis.miners.cluster.partition import OUTLIER_SCORE, radii
from tamis.miners.features.encoding import Encoding, Features
from tamis.miners.features.neighbours import Blocks, nearest, to_blocks
from tamis.miners.features.rows import Rows
from tamis.miners.features.scaler import Scaler, readable, standardise


class Clustering:
    """The clusters at one moment, from `Clusterer.clustering`. Later rows do not change it.

    Keep one to label many batches without working out the clusters for each.
    """

    def __init__(self, survey: Survey, ids: Labels, scaler: Scaler, encoding: Encoding) -> None:
        by_id = np.argsort(ids)
        self._ids, self._clusters = ids[by_id], survey.found.clusters.take(by_id)
        self._scaler, self._encoding = scaler, encoding
        self._blocks, self._radii = to_blocks(self._clusters.points), radii(self._clusters)
        centres = survey.bulk.joined(survey.spikes)
        self._weights: NDArray[Any] = np.zeros(0)
        if len(ids):
            labels = lloyd(centres, self._clusters.points, rounds=1).labels
            self._weights = np.bincount(labels, centres.weights, len(ids)).round(6)
        strays = survey.bulk.weights[survey.found.labels < 0]
        self.outliers = float(strays.sum() + survey.spikes.weights.sum())
        """About how many of the rows learnt are outliers. Each counts in its nearest cluster."""

    def __len__(self) -> int:
        return len(self._ids)

    def columns(self) -> dict[str, list[Any]]:
        """Return `cluster`, `weight`, and each feature's mean in the input's units."""
        columns = {"cluster": self._ids.tolist(), "weight": self._weights.tolist()}
        means = self._encoding.decode(readable(self._scaler, self._clusters.points))
        for name, values in means.items():
            columns[unique_name(name, {*columns, *means}) if name in columns else name] = values
        return columns

    def predict(self, rows: Any) -> Labels:
        """Return the id of each row's nearest cluster."""
        return self._measure(Rows(rows), scored=False)[0]

    def predict_one(self, row: Any) -> int | None:
        """Like `predict` for a dict or a flat sequence, and None if there is no cluster."""
        if not len(self):
            return None
        slot, features = np.empty(1, np.int64), self._encoding.one(row, False)
        assign(features, self._scaler, self._blocks, len(self), slot, np.empty(1))
        return int(self._ids[slot[0]])

    def outlier_score(self, rows: Any) -> NDArray[np.float64]:
        """Return each row's distance from its cluster, in radii. Above 3 it is an outlier."""
        return self._measure(Rows(rows), scored=True)[1]

    def label(self, rows: Any) -> pa.RecordBatch:
        """Return `cluster`, `outlier_score` and `outlier` for each row."""
        ids, scores = self._measure(Rows(rows), scored=True)
        columns = {"cluster": ids, "outlier_score": scores, "outlier": scores > OUTLIER_SCORE}
        return pa.RecordBatch.from_arrays(list(map(array_of, columns.values())), list(columns))

    def _measure(self, rows: Rows, scored: bool) -> tuple[Labels, NDArray[np.float64]]:
        if not len(self):
            raise InputError("the model has no clusters: no row so far had a usable cell")
        labels, squared = np.empty(rows.count, np.int64), np.empty(rows.count)
        at = 0
        for features in self._encoding.chunks(rows, learn=False):
            assign(features, self._scaler, self._blocks, len(self), labels[at:], squared[at:])
            at += len(features)
        return self._ids[labels], np.sqrt(squared) / self._radii[labels] if scored else squared


@kernel
def assign(
    rows: Features,
    scaler: Scaler,
    blocks: Blocks,
    count: int,
    slots: Labels,
    squared: NDArray[np.float64],
) -> None:
    """Write each row's nearest slot and squared distance, scaled up for its missing cells."""
    width = rows.shape[1]
    point = np.empty(width, np.float32)
    for row in range(len(rows)):
        missing = standardise(scaler, rows, row, point)
        if missing == width:
            for feature in range(width):
                point[feature] = 0
        slots[row], distance = nearest(blocks, 0, count, point)
        squared[row] = distance * width / (width - missing) if 0 < missing < width else distance
