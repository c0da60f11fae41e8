"""Keeping each cluster's id for its life, by the weight that old and new clusters share."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.miners.cluster.centres import Centres, Labels
from tamis.miners.cluster.outliers import Partition
from tamis.miners.cluster.state import BORN, ID_LIMIT, NO_OWNER, Kind

_FADED = 0.05  # a cluster this light beside the one that takes its place has died, not merged


class Tracked(NamedTuple):
    """Each cluster's id, and the events (kind, cluster, other) that explain the change."""

    ids: Labels
    events: list[tuple[Kind, int, int]]
    next_id: int


def track(centres: Centres, found: Partition, next_id: int, departed: Labels) -> Tracked:
    """Name the clusters. `departed` are the owners of centres that are not among `centres`."""
    count = found.clusters.size
    owners = np.concatenate([centres.owners, departed])
    old = np.array(sorted(set(owners[owners >= 0].tolist())), np.int64)
    both = (centres.owners >= 0) & (found.labels >= 0)
    pairs = np.searchsorted(old, centres.owners[both]) * count + found.labels[both]
    shared = np.bincount(pairs, centres.weights[both], len(old) * count).reshape(len(old), count)
    ids = np.full(count, NO_OWNER)
    if shared.size:
        heirs, ancestors = shared.argmax(axis=1), shared.argmax(axis=0)
        goes_on = (heirs[ancestors] == np.arange(count)) & shared.any(axis=0)
        ids[goes_on] = old[ancestors[goes_on]]
    events = []
    # Oldest centre first, so that reads between two integrations agree on the new ids.
    new = np.flatnonzero(ids == NO_OWNER).tolist()
    births = np.where(centres.owners > BORN, np.arange(-centres.size, 0), BORN - centres.owners)
    for cluster in sorted(new, key=lambda at: births[found.labels == at].min(initial=ID_LIMIT)):
        ids[cluster] = next_id
        if shared[:, cluster].sum() > found.clusters.weights[cluster] / 2:
            events.append((Kind.SPLIT, next_id, int(old[ancestors[cluster]])))
        else:
            events.append((Kind.BIRTH, next_id, NO_OWNER))
        next_id = (next_id + 1) % ID_LIMIT
    for gone in old.searchsorted(sorted({*old.tolist()} - {*ids.tolist()})):
        if count and shared[gone].max() > _FADED * found.clusters.weights[heirs[gone]]:
            events.append((Kind.MERGE, int(old[gone]), int(ids[heirs[gone]])))
        else:
            events.append((Kind.DEATH, int(old[gone]), NO_OWNER))
    return Tracked(ids, events, next_id)


def log_events(ring: NDArray[Any], logged: int, events: list[tuple[Any, ...]]) -> int:
    """Add (rows, kind, cluster, other) records to a ring of `logged`, and return the new count."""
    for number, event in enumerate(events, start=logged):
        ring[number % len(ring)] = event
    return logged + len(events)


def read_events(ring: NDArray[Any], logged: int) -> list[tuple[Any, ...]]:
    """Return the ring's records, oldest first."""
    events: list[tuple[Any, ...]] = ring[
        np.arange(max(logged - len(ring), 0), logged) % len(ring)
    ].tolist()
    return events
