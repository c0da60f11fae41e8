"""Telling a real group far from the bulk of the rows from spikes.

A group recurs, is about as tight as the bulk's clusters, has empty space around it, and is made of
measurements. Spikes are few, or scattered, or repeat one value, as a sentinel such as -9999 does.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.scaler import Scaler, readable, spike_limits
from tamis.miners.cluster.centres import Centres, Labels

_LEAST_ROWS = 5
_REACHES = (12, 6, 3)  # in the bulk's standard deviations
_ISOLATED = 4.5  # an even haze has a deviation of at least its reach over 3.5
_ROUNDING = 3e-6  # what rescaling float32 centres can do to equal values
_MOST_SEEDS = 256
_MOST_TRIES = 32

_Mask = NDArray[np.bool_]
_Reals = NDArray[np.float64]


def beyond_limits(centres: Centres, scaler: Scaler) -> _Mask:
    """Mark the centres' cells that are far enough out to be spikes."""
    limits = np.full(centres.points.shape[1], np.inf, np.float32)
    limits[: scaler.shape[1]] = np.minimum(spike_limits(scaler), 1e30)
    return np.abs(centres.points) > limits


def far_groups(far: Centres, beyond: _Mask, bulk: Centres) -> Labels:
    """Return each far centre's group, or -1. `beyond` marks its cells that are past the limit."""
    labels = np.full(far.size, -1)
    least = max(_LEAST_ROWS, np.sqrt(bulk.weights.sum()) / 10)
    if far.weights.sum() < least:
        return labels
    variances, points = bulk.variances(), far.points.astype(np.float64)
    radius, tried = np.sqrt(variances.sum()), np.zeros(far.size, np.bool_)
    for seed in _seeds(points, far.weights, _REACHES[1] * radius, least, tried):
        squares, columns = np.square(points - points[seed]), beyond[seed]
        # Along the far columns, unless it is another far column that sets a centre apart.
        gaps = np.sqrt(squares[:, columns].sum(axis=1))
        gaps = np.maximum(gaps, np.sqrt(squares.sum(axis=1)) - 4 * radius)
        for reach in np.sqrt(variances[columns].sum()) * np.array(_REACHES):
            members = gaps <= reach
            group = far.take(members)
            if group.weights.sum() < least or (labels[members] >= 0).any():
                continue
            deviation = np.sqrt(group.variances()[columns].sum())
            if deviation * _ISOLATED <= reach:
                widths = np.sqrt(np.maximum(far.spreads - variances[~columns].sum(), 0))
                alone = _is_alone(far.weights, members, gaps, widths, deviation)
                if alone and _is_measured(group, columns, variances):
                    labels[members] = labels.max() + 1
                break
        tried |= members
    return labels


def describe_spikes(spikes: Centres, scaler: Scaler, names: list[str]) -> list[dict[str, Any]]:
    """Return, for each column with spikes, about how many rows have one and their median."""
    values, beyond = readable(scaler, spikes.points), beyond_limits(spikes, scaler)
    found = []
    for column in np.flatnonzero(spikes.weights @ beyond >= 0.5):
        order = np.argsort(values[:, column], kind="stable")
        rows = np.cumsum((spikes.weights * beyond[:, column])[order])
        median = float(values[order[np.searchsorted(rows, rows[-1] / 2)], column])
        found.append({"column": names[column], "rows": round(rows[-1]), "median": median})
    return sorted(found, key=lambda column: -column["rows"])


def _seeds(
    points: _Reals, weights: _Reals, reach: float, least: float, tried: _Mask
) -> Iterator[int]:
    """Yield heavy centres with enough rows around them, passing over those tried meanwhile."""
    seeds = np.argsort(-weights, kind="stable")[:_MOST_SEEDS]
    lengths = np.square(points).sum(axis=1)
    squared = lengths[seeds, np.newaxis] + lengths - 2 * points[seeds] @ points.T
    seeds = seeds[(squared <= reach**2) @ weights >= least]
    for _ in range(_MOST_TRIES):
        if not len(seeds := seeds[~tried[seeds]]):
            return
        yield int(seeds[0])


def _is_alone(weights: _Reals, members: _Mask, gaps: _Reals, widths: _Reals, own: float) -> bool:
    """Tell whether few rows lie around a group. A centre made by merging counts with its width."""
    inside = weights[members]
    shell = _ISOLATED * np.hypot(own, inside @ widths[members] / inside.sum())
    shares = (gaps <= shell + 2 * widths) * np.minimum(shell / (widths + 1e-30), 1)
    return bool(weights @ (shares * ~members) <= inside.sum() / 4)


def _is_measured(group: Centres, columns: _Mask, variances: _Reals) -> bool:
    """Tell whether a group's far columns vary, where a sentinel would repeat itself."""
    heaviest, values = group.weights.argmax(), group.points[:, columns]
    rounding = _ROUNDING * np.abs(values[heaviest])
    alike = (np.abs(values - values[heaviest]) <= rounding).all(axis=1)
    spread, weight = group.spreads[heaviest], group.weights[heaviest]
    varies = spread > np.square(rounding).sum()
    if group.size == 1:
        # Beside a sentinel, the other cells are as varied as in any rows.
        others = variances[~columns].sum()
        return bool(varies and (group.owners[0] >= 0 or not others or spread < others / 4))
    rest = group.weights.sum() - weight
    return bool(group.weights[alike].sum() - weight < rest / 2 and (varies or weight <= rest))
