"""Bringing known clusters up to date, which takes a tenth of the time of a search for them.

A search at an integration notes what it found in the model's state. Its clusters are followed
only if they were clear, rested on many rows or had held since the search before, and only while
the stream is much as it was then. Both reads and integrations decide that from the state alone, so
no answer depends on what was read earlier.
"""

import math
from typing import Any

import numpy as np

from tamis.columns.scaler import FACTOR, Scaler
from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.kmeans import lloyd
from tamis.miners.cluster.macro_clusters import MacroClusters, Sorted
from tamis.miners.cluster.outliers import NEGLIGIBLE, Partition, around_means, without_outliers
from tamis.miners.cluster.spikes import far_groups
from tamis.miners.cluster.tracking import Tracked

_SLACK = 0.06  # of the squared error, and of each column's scale
_WIDER = 1.25
_ROWS_A_CLUSTER = 100
_CLEAR_STEP = 5.0
_RESOLVED = 16
_CLEAR_GROWTH = 32
_MOST_FOLLOWED = 2**20


def rows_to_trust(k: int) -> int:
    """Return how many rows it takes for a thorough search to place k clusters for good."""
    return _ROWS_A_CLUSTER * k


def note_search(
    state: Any, macro: MacroClusters, scaler: Scaler, rows: int, thorough: bool
) -> None:
    """Note what a search found, for `follow` to compare with."""
    k = macro.found.clusters.size
    held = not macro.tracked.events
    # With many rows to a centre, further rows show no more of the same clusters.
    rows_a_centre = macro.bulk.weights.sum() / max(macro.bulk.size, 1)
    resolved = rows_a_centre > (_RESOLVED if held else 4 * _RESOLVED)
    clear = resolved or (macro.tree is not None and macro.tree.is_sharp(k, _CLEAR_STEP))
    trusted = clear or thorough or held
    state["trusted"], state["blur"] = k * trusted, macro.found.blur
    state["next_search"] = rows + clear * min(_CLEAR_GROWTH * rows, _MOST_FOLLOWED)
    if k:
        state["error"], state["widest"], state["strays"] = _fit_of(
            macro.bulk, macro.found, macro.spikes
        )
        state["log_scale"] = _log_scale(scaler)


def follow(parts: Sorted, scaler: Scaler, k: int | None, state: Any) -> MacroClusters | None:
    """Return the clusters that the centres' owners name, or None if they must be searched for."""
    count, slack = int(state["trusted"]), _SLACK * math.sqrt(scaler.shape[1])
    if not count or not abs(_log_scale(scaler) - state["log_scale"]) <= slack:
        return None
    _, bulk, spikes, used = parts[:4]
    if spikes.size:
        groups = far_groups(spikes, parts.beyond, bulk)
        if {*groups[spikes.owners >= 0].tolist()} != {*groups.tolist()} - {-1}:
            return None
        used = used.copy()
        used[parts.is_far] = groups >= 0
        bulk, spikes = parts.centres.take(used), spikes.take(groups < 0)
    # The centres are in the order of their tree, so an owner seldom differs from the one before.
    owners = bulk.owners
    ids = np.array(sorted({*owners[:1].tolist(), *owners[1:][owners[1:] != owners[:-1]].tolist()}))
    if len(ids := ids[ids >= 0]) != count:
        return None
    clusters = bulk.pooled(ids.searchsorted(owners, "right") - 1)
    if k is None:
        found = without_outliers(bulk, clusters, float(state["blur"]))
    else:
        found = around_means(bulk, lloyd(bulk, clusters.points).labels, float(state["blur"]))
    weights, total = found.clusters.weights, bulk.weights.sum() + spikes.weights.sum()
    least = NEGLIGIBLE * total / count
    error, widest, strays = _fit_of(bulk, found, spikes)
    if (
        len(weights) != count
        or (k is None and weights.min() < least)
        or not abs(error - state["error"]) <= _SLACK * state["error"]
        or widest > _WIDER * state["widest"]
        or (strays - state["strays"]) * total > max(least, 2)
    ):
        return None
    return MacroClusters(bulk, used, None, found, Tracked(ids, [], int(state["next_id"])), spikes)


def _fit_of(bulk: Centres, found: Partition, spikes: Centres) -> tuple[float, ...]:
    """Return the mean and the largest squared radius, and the share of rows in no cluster."""
    weights = found.clusters.weights
    inside, total = weights.sum(), bulk.weights.sum() + spikes.weights.sum()
    spreads = np.minimum(found.clusters.spreads, 1e35) + 1e-9
    return weights @ spreads / inside, spreads.max(), 1 - inside / total


def _log_scale(scaler: Scaler) -> float:
    factors = scaler[FACTOR]
    return float(np.log(factors[factors > 0]).sum())
