"""Groups that single columns make, when the columns have nothing to do with each other.

Standardising gives a column of noise as much weight as a column with gaps, which can hide the gaps
from k-means. If the columns are unrelated, each can be looked at alone.
"""

import numpy as np

from tamis.jit.lanes import LANES
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.separation import are_unrelated, standard_scores
from tamis.miners.cluster.silhouette import try_each_k
from tamis.miners.cluster.ward import Tree

_BELL_LIKE = 2.1  # kurtosis less squared skewness: 3 for a bell, 1.8 if even, 1 for two values
_LONG_TAILED = 4.5  # a kurtosis that may come from a small group far out
_CLEAR = 5.0  # the least separation between a column's groups
_LEAST_CENTRES = 24


def groups_by_column(centres: Centres) -> Labels | None:
    """Return each centre's group, if some columns are like bells and the rest have clear gaps."""
    if centres.size < _LEAST_CENTRES:
        return None
    scores, columns = standard_scores(centres)
    if not are_unrelated(centres, scores):
        return None
    shares, squares = centres.weights / centres.weights.sum(), scores * scores
    second, third, fourth = shares @ squares, shares @ (squares * scores), shares @ squares**2
    flat = fourth * second - third**2 < _BELL_LIKE * second**3
    lumpy = columns[flat | (fourth > _LONG_TAILED * second**2)]
    if not 0 < len(lumpy) < len(columns):
        return None
    groups = np.zeros(centres.size, np.int64)
    for column in lumpy:
        weights = centres.weights * centres.presence()[:, column]
        spreads = centres.spreads / centres.points.shape[1]
        line = Centres(
            centres.points[:, column, np.newaxis].copy(), weights, spreads, centres.owners
        )
        if (known := line.take(weights > 0)).size < _LEAST_CENTRES:
            return None
        trials = try_each_k(known, Tree.of(known), LANES)
        clear = trials.silhouettes * (trials.separations > _CLEAR)
        if not clear.any():
            return None
        labels = lloyd(line, trials.means(int(clear.argmax()) + 2), rounds=1).labels
        groups = np.unique(groups * LANES + labels, return_inverse=True)[1]
    return groups
