"""Each centre's likely cluster, so that one row can be labelled without clustering anew.

A centre that the last integration put in a cluster has that cluster's id as its `owner`. Any other
has a hint there, which tracking ignores. It comes from the nearest cluster whenever the clusters
are worked out, or from the centre beside which it was born. One born far from all is a stranger.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.macro_clusters import MacroClusters
from tamis.miners.cluster.state import HINTED, NO_OWNER

_CROWD = 1e-3  # of all the weight
_LEAST_CROWD = 2.5


def write_hints(tallies: NDArray[Any], macro: MacroClusters) -> None:
    """Give each of a model's centres that has no owner the hint of its nearest cluster."""
    centres = macro.centres
    unowned = np.flatnonzero(centres.owners < 0)
    if len(unowned) and macro.found.clusters.size:
        nearest = lloyd(centres.take(unowned), macro.found.clusters.points, rounds=1).labels
        tallies["owner"][unowned] = HINTED - macro.tracked.ids[nearest]


def likely_cluster(owner: int) -> int:
    """Return the id that an owner or a hint names. A stranger's stays `NO_OWNER`."""
    return owner if owner >= 0 else HINTED - owner


def cluster_of_stranger(centres: Centres, slot: int, near: float) -> int:
    """Return the cluster nearest to a stranger, or `NO_OWNER` if it may be in a new cluster."""
    strange = centres.owners == NO_OWNER
    squared = np.square(centres.points - centres.points[slot], dtype=np.float64).sum(axis=1)
    crowd = centres.weights[strange & (squared <= 4 * near)].sum()
    if crowd >= max(_CROWD * centres.weights.sum(), _LEAST_CROWD):
        return NO_OWNER
    return likely_cluster(int(centres.owners[np.where(strange, np.inf, squared).argmin()]))
