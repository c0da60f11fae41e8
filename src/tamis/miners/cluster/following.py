"""Bringing known clusters up to date, which takes a tenth of the time of a search for them.

A search at an integration notes what it found in the model's state. Reads follow those clusters
while the stream is much as it was then. Later integrations do so too if the clusters were clear, or
rested on many rows. All of that is decided from the state alone, so no answer depends on what was
read earlier.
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

_SCALE_SLACK, _LONE_SCALE_SLACK = 0.25, 0.06  # for each column, in logs
_ERRORS = 0.8, 1.1  # times the error at the search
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
    resolved |= thorough and rows >= 4 * rows_to_trust(k)
    clear = resolved or (macro.tree is not None and macro.tree.is_sharp(k, _CLEAR_STEP))
    trusted = clear or held or k > 1  # further rows may soon part a lone cluster
    state["trusted"], state["blur"] = k * trusted, macro.found.blur
    state["next_search"] = rows + clear * min(_CLEAR_GROWTH * rows, _MOST_FOLLOWED)
    if k:
        state["error"], state["widest"], state["strays"] = _fit_of(
            macro.bulk, macro.found, macro.spikes
        )
        state["log_scale"] = _log_scale(scaler)


def follow(parts: Sorted, scaler: Scaler, k: int | None, state: Any) -> MacroClusters | None:
    """Return the clusters that the centres' owners name, or None if they must be searched for."""
    count = int(state["trusted"])
    # A lone cluster's error never changes in its own scale, so there the scale has to tell.
    slack = (_SCALE_SLACK if count > 1 else _LONE_SCALE_SLACK) * math.sqrt(scaler.shape[1])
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
        or not _ERRORS[0] * state["error"] <= error <= _ERRORS[1] * state["error"]
        or widest > _WIDER * state["widest"]
        or (strays - state["strays"]) * total > 2 * max(least, math.sqrt(max(strays * total, 1)))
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
