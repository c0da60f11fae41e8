"""Two experts that see the whole space: a linear model, and one layer of 16 rectifiers.

They carry wide or noisy rows, where neighbours say little. Both learn by gradient descent.
"""

import math

import numpy as np

from tamis.jit import inline
from tamis.jit.lanes import (
    LANES,
    load,
    lowest,
    minimum,
    multiply_add,
    splat,
    store,
    total,
    where_less,
    with_lane,
)
from tamis.miners.classify.scratch import (
    FAR,
    HIDDEN,
    INPUTS,
    LINEAR_SHARES,
    NETWORK_SHARES,
    Work,
    costs_to_shares,
    keep_costs,
)
from tamis.miners.classify.state import LINEAR, NETWORK, Floats, Records

_LINEAR_RATE = 0.5
_NETWORK_RATE = 0.5
_NEGLIGIBLE = 0.003  # a class whose share is off by less is left alone
_LOWEST_LOGIT = 4.6


def seed_network(network: Floats, width: int) -> None:
    """Give the hidden units fixed, scattered weights: the same in every model, so they merge."""
    if len(network):
        steps = np.arange(1, (width + 1) * LANES + 1, dtype=np.uint64)
        scattered = (steps * steps * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(40)
        weights = (scattered / 2**23 - 1) * math.sqrt(3 / (width + 1))
        network[: width + 1] = weights.reshape(-1, LANES)


@inline
def poll_linear(linear: Floats, work: Work, classes: int) -> None:
    """Vote by a weighted sum of the inputs."""
    votes, row, _ = work
    inputs = row.shape[1]
    least = splat(FAR)
    for first in range(0, classes, LANES):
        logits = splat(0.0)
        for label in range(first, min(first + LANES, classes)):
            sums = splat(0.0)
            for at in range(0, inputs, LANES):
                weights = load(linear, label * inputs + at)
                sums = multiply_add(weights, load(row, INPUTS * inputs + at), sums)
            logits = with_lane(logits, label - first, total(sums))
        least = minimum(keep_costs(votes, LINEAR_SHARES, first, logits), least)
    _cast(votes, LINEAR, LINEAR_SHARES, classes, lowest(least))


@inline
def poll_network(network: Floats, work: Work, width: int, classes: int) -> None:
    """Vote by a weighted sum of the hidden units."""
    votes, row, near = work
    hidden = splat(0.0)
    for feature in range(width + 1):
        hidden = multiply_add(load(network, feature * LANES), splat(row[INPUTS, feature]), hidden)
    hidden = where_less(splat(0.0), hidden, hidden, splat(0.0))
    store(near, HIDDEN * LANES, hidden)
    least = splat(FAR)
    for first in range(0, classes, LANES):
        logits = splat(0.0)
        for label in range(first, min(first + LANES, classes)):
            weights = load(network, (width + 1 + label) * LANES)
            logits = with_lane(logits, label - first, total(weights * hidden))
        least = minimum(keep_costs(votes, NETWORK_SHARES, first, logits), least)
    _cast(votes, NETWORK, NETWORK_SHARES, classes, lowest(least))


@inline
def _cast(votes: Floats, expert: int, shares: int, classes: int, least: np.float32) -> None:
    """Turn an expert's costs into shares, and into votes that no one class can dominate."""
    stride = votes.shape[1]
    for at in range(0, classes, LANES):
        behind = minimum(load(votes, shares * stride + at) - splat(least), splat(_LOWEST_LOGIT))
        store(votes, expert * stride + at, behind * splat(-0.5))
    costs_to_shares(votes, shares, classes, least)


@inline
def input_energy(row: Floats) -> np.float32:
    """Return the inputs' sum of squares."""
    sums = splat(0.0)
    for at in range(INPUTS * row.shape[1], (INPUTS + 1) * row.shape[1], LANES):
        sums = multiply_add(load(row, at), load(row, at), sums)
    return total(sums)


@inline
def train_linear(state: Records, linear: Floats, work: Work, label: int, energy: float) -> None:
    """Step down the log loss, more gently the more it has erred of late."""
    votes, row, _ = work
    inputs = row.shape[1]
    error = 1 - votes[LINEAR_SHARES, label]
    state[0]["linear_energy"] += error * error * energy + 1e-9 - 0.001 * state[0]["linear_energy"]
    if error < _NEGLIGIBLE:
        return
    rate = _LINEAR_RATE / math.sqrt(abs(state[0]["linear_energy"]) + 1)
    for other in range(state[0]["classes"]):
        miss = (other == label) - votes[LINEAR_SHARES, other]
        if abs(miss) >= _NEGLIGIBLE:
            for at in range(0, inputs, LANES):
                step = splat(miss * rate) * load(row, INPUTS * inputs + at)
                store(linear, other * inputs + at, load(linear, other * inputs + at) + step)


@inline
def train_network(
    network: Floats, work: Work, width: int, classes: int, label: int, energy: float
) -> None:
    """Step down the log loss, by steps that the size of the inputs does not change."""
    votes, row, near = work
    if 1 - votes[NETWORK_SHARES, label] < _NEGLIGIBLE:
        return
    hidden, blame = load(near, HIDDEN * LANES), splat(0.0)
    step = hidden * splat(_NETWORK_RATE / (total(hidden * hidden) + 9))
    for other in range(classes):
        miss = splat((other == label) - votes[NETWORK_SHARES, other])
        at = (width + 1 + other) * LANES
        blame = multiply_add(miss, load(network, at), blame)
        store(network, at, multiply_add(miss, step, load(network, at)))
    blame = where_less(splat(0.0), hidden, blame * splat(_NETWORK_RATE / (energy + 8)), splat(0.0))
    for feature in range(width + 1):
        weights = load(network, feature * LANES)
        store(network, feature * LANES, multiply_add(blame, splat(row[INPUTS, feature]), weights))
