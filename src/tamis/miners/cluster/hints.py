"""Each centre's likely cluster, so that one row can be labelled without clustering anew.

Hints are no part of a model. The first `predict_one` after an integration works them out, and a
centre born since takes the hint of the one beside it. One far from all others is a stranger.
"""

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.macro_clusters import MacroClusters
from tamis.miners.cluster.outliers import radii

_CROWD = 1e-3  # of all the weight
_LEAST_CROWD = 2.5


class Hints:
    """For each slot, 1 + the place of its cluster among `ids`; negative for a stranger."""

    __slots__ = ("crowd", "ids", "marks", "near", "rows")

    def __init__(self, centres: Centres, macro: MacroClusters, threshold: float, rows: int) -> None:
        clusters = macro.found.clusters
        self.ids: Labels = macro.tracked.ids
        self.rows, self.near = rows, max(2 * threshold, radii(clusters).min()) ** 2
        strange = np.ones(centres.size, np.bool_)
        strange[macro.used] = macro.found.labels < 0
        marks = 1 + lloyd(centres, clusters.points, rounds=1).labels
        self.marks = np.where(strange, -marks, marks).astype(np.min_scalar_type(-len(self.ids) - 1))
        strangers = centres.weights @ strange
        self.crowd = strangers + max(strangers / 8, _CROWD * centres.weights.sum(), _LEAST_CROWD)

    def add_newborn(self, centres: Centres) -> None:
        """Mark the centres that have been born since, by the nearest one that has a mark."""
        known = len(self.marks)
        fit = lloyd(centres.take(np.arange(known, centres.size)), centres.points[:known], rounds=1)
        marks = self.marks[fit.labels]
        self.marks = np.append(self.marks, np.where(fit.squared > self.near, -np.abs(marks), marks))

    def has_crowd(self, weights: NDArray[np.float64]) -> bool:
        """Tell whether strangers have gained enough weight to be a new cluster."""
        return bool(weights[: len(self.marks)] @ (self.marks < 0) >= self.crowd)
