"""From a model's centres to its clusters, with their ids."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.columns.scaler import Scaler
from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.outliers import DIFFUSE, Partition
from tamis.miners.cluster.partition import partition
from tamis.miners.cluster.spikes import beyond_limits, far_groups
from tamis.miners.cluster.tracking import Tracked, track
from tamis.miners.cluster.ward import Tree

_FORGOTTEN = 1e-3  # of one row's weight

_Mask = NDArray[np.bool_]


class Sorted(NamedTuple):
    """All centres; the bulk and the far ones, less any that have faded; and which those are.

    `beyond` marks the far centres' cells that are out as far as spikes.
    """

    centres: Centres
    bulk: Centres
    far: Centres
    in_bulk: _Mask
    is_far: _Mask
    beyond: _Mask


class MacroClusters(NamedTuple):
    """The centres that can be in a cluster, and which those are; their clusters; and the spikes.

    Clusters that were followed, and not searched for, have no tree.
    """

    bulk: Centres
    used: _Mask
    tree: Tree | None
    found: Partition
    tracked: Tracked
    spikes: Centres


def sort_out(centres: Centres, scaler: Scaler) -> Sorted:
    """Set the far centres apart."""
    alive, beyond = centres.weights > _FORGOTTEN, beyond_limits(centres, scaler)
    far = alive & beyond.any(axis=1) if beyond.any() else np.zeros(centres.size, np.bool_)
    if not (near := alive & ~far).any():
        near, far = alive, near
    return Sorted(centres, centres.take(near), centres.take(far), near, far, beyond[far.nonzero()])


def search(
    parts: Sorted, scaler: Scaler, k: int | None, next_id: int, thorough: bool
) -> MacroClusters:
    """Cluster the centres afresh, and name the clusters after the owners of their centres."""
    centres, bulk, spikes, used = parts[:4]
    tree, found = Tree.of(bulk), None
    if spikes.size and (groups := far_groups(spikes, parts.beyond, bulk)).max() >= 0:
        # The bulk's clusters are found alone, since beside a far group they would look like one.
        found, used = _with_groups(parts, partition(bulk, tree, scaler, None, thorough), groups)
        bulk, spikes = centres.take(used), centres.take(parts.is_far & ~used)
        tree = Tree.of(bulk)
    if found is None or k is not None:
        found = partition(bulk, tree, scaler, k, thorough)
    tracked = track(bulk, found, next_id, centres.owners[~used])
    return MacroClusters(bulk, used, tree, found, tracked, spikes)


def _with_groups(parts: Sorted, near: Partition, groups: Labels) -> tuple[Partition, _Mask]:
    """Add far groups to the bulk's clusters. Return them all, and which centres they are of."""
    pooled = parts.far.pooled(groups)
    # Rows from every cluster with one cell shifted are a fault, and as wide as the whole bulk.
    widest = max(DIFFUSE**2 * near.clusters.spreads.max(), parts.bulk.variances().sum() / 4)
    real = pooled.spreads <= widest
    labels, numbers = np.full(parts.centres.size, -1), near.clusters.size + real.cumsum() - 1
    labels[parts.is_far] = np.append(np.where(real, numbers, -1), -1)[groups]
    labels[parts.in_bulk] = near.labels
    used = parts.in_bulk | (labels >= 0)
    return Partition(near.clusters.joined(pooled.take(real)), labels[used], near.blur), used
