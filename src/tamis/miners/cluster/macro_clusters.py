"""From a model's centres to its clusters, with their ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.scaler import Scaler
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.partition import DIFFUSE, Partition, partition
from tamis.miners.cluster.spikes import beyond_limits, far_groups
from tamis.miners.cluster.state import NO_OWNER
from tamis.miners.cluster.tracking import Tracked, track
from tamis.miners.cluster.ward import Tree

_FORGOTTEN = 1e-3  # of one row's weight


class MacroClusters(NamedTuple):
    """All centres; those that can be in a cluster, their tree and clusters; and the spikes."""

    centres: Centres
    bulk: Centres
    tree: Tree
    found: Partition
    tracked: Tracked
    spikes: Centres


def macro_clusters(
    centres: Centres, scaler: Scaler, k: int | None, next_id: int, thorough: bool
) -> MacroClusters:
    """Cluster these centres, and name the clusters after the owners of their centres."""
    centres = centres._replace(owners=np.maximum(centres.owners, NO_OWNER))  # without the hints
    alive, beyond = centres.weights > _FORGOTTEN, beyond_limits(centres, scaler)
    far = alive & beyond.any(axis=1)
    far &= (alive & ~far).any()
    used = alive & ~far
    bulk = centres if used.all() else centres.take(used)
    tree, found = Tree.of(bulk), None
    if far.any() and (groups := far_groups(centres.take(far), beyond[far], bulk)).max() >= 0:
        # The bulk's clusters are found alone, since beside a far group they would look like one.
        near = partition(bulk, tree, None, thorough)
        found, used = _with_groups(centres, used, near, far, groups)
        bulk = centres.take(used)
        tree = Tree.of(bulk)
    if found is None or k is not None:
        found = partition(bulk, tree, k, thorough)
    tracked = track(bulk, found, next_id, centres.owners[~used])
    return MacroClusters(centres, bulk, tree, found, tracked, centres.take(alive & ~used))


def _with_groups(
    centres: Centres,
    used: NDArray[np.bool_],
    near: Partition,
    far: NDArray[np.bool_],
    groups: Labels,
) -> tuple[Partition, NDArray[np.bool_]]:
    """Add far groups to the bulk's clusters. Return them all, and which centres they are of."""
    pooled = centres.take(far).pooled(groups)
    # Rows from every cluster with one cell shifted are a fault, and as wide as the whole bulk.
    widest = max(DIFFUSE**2 * near.clusters.spreads.max(), centres.take(used).variances().sum() / 4)
    real = pooled.spreads <= widest
    labels = np.full(centres.size, -1)
    labels[far] = np.append(np.where(real, near.clusters.size + real.cumsum() - 1, -1), -1)[groups]
    labels[used] = near.labels
    used = used | (labels >= 0)
    return Partition(near.clusters.joined(pooled.take(real)), labels[used]), used
