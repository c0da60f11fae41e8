"""A running mean and spread for each number column, which spikes do not move.

A value is set aside as a spike if it is 25 yardsticks from the mean. The yardstick is the mean
squared gap over the mean gap: 1.25 standard deviations for a bell curve, and more for a column
with a long tail or rare flags, whose large values belong to it. Once spikes are 3% of a column
they are no spikes but the column itself, and widen its spread.

The scaler is one array, with a row for each name below. Points are stored as
`(value - OFFSET) * FACTOR`, and a miner adopts the running figures only now and then.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.core.budget import require
from tamis.jit import inline, lean

COUNT, MEAN, SQUARES, GAPS, SPIKES, SPIKE_LOGS, OFFSET, FACTOR = range(8)
SCALER_ROWS = 8
FARTHEST = 1e15  # scaled values are cut here, so that their squares fit float32

Scaler = NDArray[np.float64]
_Column = NDArray[np.float64]
_SPIKE_YARDSTICKS = 25.0
_SPIKE_SHARE = 0.03
_SEED_TRIM = 0.05  # the first rows can hold more than their share of spikes by chance
_SEED_WEIGHT = 0.01  # of a row: enough to steady the yardstick, too little to move the spread
LARGEST = 1e140  # a larger value would overflow the squares, and counts as missing
_ROUNDING = 1e-13  # a spread this small beside the mean is a constant with rounding noise


@lean
def observe(scaler: Scaler, rows: Features, row: int, weight: float) -> bool:
    """Add one row. A constant column that begins to vary gets a factor; return whether one did.

    Stored points stay valid, since they are all 0 in that column.
    """
    woke = False
    for column in range(scaler.shape[1]):
        value = rows[row, column]
        if not abs(value) < LARGEST:
            continue
        count, squares = scaler[COUNT, column], scaler[SQUARES, column]
        gap = value - scaler[MEAN, column]
        if _is_wild(scaler, column, gap):
            _set_aside(scaler, column, abs(gap), weight)
            continue
        if count > 0 and abs(gap) > _ROUNDING * abs(value):
            scaler[GAPS, column] += weight * abs(gap)
        if scaler[FACTOR, column] == 0:
            scaler[OFFSET, column] = scaler[MEAN, column] if count > 0 else value
        count += weight
        mean = scaler[MEAN, column] + gap * (weight / count) if count > weight else value
        squares += weight * gap * (value - mean)
        scaler[COUNT, column], scaler[MEAN, column], scaler[SQUARES, column] = count, mean, squares
        noise = 2 * _ROUNDING * mean
        if scaler[FACTOR, column] == 0 and squares > count * (noise * noise + 1e-280):
            scaler[FACTOR, column] = math.sqrt(count / squares)
            woke = True
    return woke


@inline
def is_spike(scaler: Scaler, rows: Features, row: int) -> bool:
    """Tell whether any of a row's values is a spike."""
    wild = False
    for column in range(scaler.shape[1]):
        wild |= _is_wild(scaler, column, rows[row, column] - scaler[MEAN, column])
    return wild


@inline
def _is_wild(scaler: Scaler, column: int, gap: float) -> bool:
    return bool(abs(gap) * scaler[GAPS, column] > _SPIKE_YARDSTICKS * scaler[SQUARES, column])


@inline
def _set_aside(scaler: Scaler, column: int, gap: float, weight: float) -> None:
    spikes = scaler[SPIKES, column] + weight
    logs = scaler[SPIKE_LOGS, column] + weight * math.log(gap)
    most = _SPIKE_SHARE * scaler[COUNT, column]
    if spikes > most + math.sqrt(most) + 4:  # with a margin, since this is never undone
        # The geometric mean, so that one true spike among them does not set the spread.
        typical = math.exp(logs / spikes)
        scaler[COUNT, column] += spikes
        scaler[SQUARES, column] += spikes * typical * typical
        scaler[GAPS, column] += spikes * typical
        spikes = logs = 0.0
    scaler[SPIKES, column], scaler[SPIKE_LOGS, column] = spikes, logs


@inline
def standardise(scaler: Scaler, rows: Features, row: int, point: NDArray[np.float32]) -> int:
    """Write a row's scaled features into `point`, NaN where missing. Return how many are."""
    missing = 0
    for column in range(np.uint64(rows.shape[1])):
        offset, factor = scale_of(scaler, column)
        point[column] = value = scaled(rows[row, column], offset, factor)
        missing += value != value
    return missing


@inline
def scale_of(scaler: Scaler, column: int) -> tuple[float, float]:
    """Return a feature's offset and factor. Those of categories change nothing."""
    if column < np.uint64(scaler.shape[1]):
        return scaler[OFFSET, column], scaler[FACTOR, column]
    return 0.0, 1.0


@inline
def scaled(value: float, offset: float, factor: float) -> float:
    """Scale one cell, NaN if it is missing. Cells go missing at random, so it has no branch."""
    moved = (value - offset) * factor
    moved = moved if moved < FARTHEST else FARTHEST
    moved = moved if moved > -FARTHEST else -FARTHEST
    return moved if abs(value) < LARGEST else math.nan


def seed(scaler: Scaler, first: Features, each_column: bool) -> None:
    """Take the first scale, and what counts as a spike, from the bulk of the first rows."""
    scaler[:] = 0
    if len(first):
        ranked = np.sort(first[:, : scaler.shape[1]].T)
        _seed(scaler, frozen(first), frozen(ranked), np.zeros_like(scaler), each_column)


@lean
def _seed(
    scaler: Scaler, first: Features, ranked: Features, trial: Scaler, each_column: bool
) -> None:
    for column in range(len(ranked)):
        start = count = 0
        for value in ranked[column]:
            start += value <= -LARGEST
            count += abs(value) < LARGEST
        if not count:
            continue
        cut = math.ceil(_SEED_TRIM * count) if count >= 8 else 0
        low, high = ranked[column, start + cut], ranked[column, start + count - 1 - cut]
        middle, gaps, squares = ranked[column, start + count // 2], 0.0, 0.0
        for value in first[:, column]:
            gap = abs(min(max(value, low), high) - middle) if abs(value) < LARGEST else 0.0
            gaps, squares = gaps + gap, squares + gap * gap
        trial[MEAN, column] = scaler[MEAN, column] = middle
        trial[GAPS, column] = scaler[GAPS, column] = _SEED_WEIGHT * (gaps / len(first))
        trial[SQUARES, column] = scaler[SQUARES, column] = _SEED_WEIGHT * (squares / len(first))
    for row in range(len(first)):
        observe(trial, first, row, 1.0)
    shared = -1.0 if each_column else shared_factor(trial)
    for column in range(len(ranked)):
        scaler[OFFSET, column], factor = running_scale_of(trial, column)
        scaler[FACTOR, column] = factor if each_column else shared


def check_scaler(scaler: Scaler) -> None:
    """Refuse a loaded scaler that no stream could have left."""
    signed = (scaler[COUNT] < 0) | (scaler[FACTOR] < 0)
    require(np.isfinite(scaler).all() and not signed.any(), "its scale is out of range")


@inline
def running_scale_of(scaler: Scaler, column: int) -> tuple[float, float]:
    """Return the offset and factor that the rows so far call for. A constant's factor is 0."""
    count, mean = scaler[COUNT, column], scaler[MEAN, column]
    spread = math.sqrt(abs(scaler[SQUARES, column]) / count) if count > 0 else 0.0
    return mean, 1 / spread if spread > _ROUNDING * abs(mean) else 0.0


@inline
def shared_factor(scaler: Scaler) -> float:
    """Return the one factor under which columns keep the weight of their units."""
    variance = 0.0
    for column in range(np.uint64(scaler.shape[1])):
        factor = running_scale_of(scaler, column)[1]
        variance += 1 / (factor * factor * scaler.shape[1]) if factor else 0.0
    return 1 / math.sqrt(variance) if variance else 0.0


def unscale(scaler: Scaler, points: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return scaled points, one a row, in the input's units."""
    numbers, factor = scaler.shape[1], scaler[FACTOR]
    values = points.astype(np.float64)
    values[:, :numbers] *= np.divide(1, factor, out=np.zeros(numbers), where=factor > 0)
    values[:, :numbers] += scaler[OFFSET]
    return values


def readable(scaler: Scaler, points: NDArray[np.floating]) -> NDArray[np.float64]:
    """Like `unscale`, less the digits below a millionth of a column's spread: they are noise."""
    values = unscale(scaler, points)
    for column in np.flatnonzero(scaler[FACTOR] > 0):
        digits = 6 + math.floor(math.log10(scaler[FACTOR, column]))
        values[:, column] = [round(value, digits) + 0.0 for value in values[:, column].tolist()]
    return values


def rescale(scaler: Scaler, values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Undo `unscale`. A NaN becomes its column's mean."""
    numbers = scaler.shape[1]
    points = values.copy()
    points[:, :numbers] = (values[:, :numbers] - scaler[OFFSET]) * scaler[FACTOR]
    points[np.isnan(points)] = 0
    return points.clip(-FARTHEST, FARTHEST).astype(np.float32)


def spike_limits(scaler: Scaler) -> _Column:
    """Return how far from 0 each scaled column can be before it is a spike."""
    gaps = scaler[GAPS]
    yardstick = np.divide(scaler[SQUARES], gaps, out=_spread(scaler), where=gaps > 0)
    limit = _SPIKE_YARDSTICKS * yardstick
    limits: _Column = (limit + np.abs(scaler[MEAN] - scaler[OFFSET])) * scaler[FACTOR]
    return limits


@lean
def fade(scaler: Scaler, share: float) -> None:
    """Keep this share of the weight of the rows so far."""
    for row in (COUNT, SQUARES, GAPS, SPIKES, SPIKE_LOGS):
        for column in range(scaler.shape[1]):
            scaler[row, column] *= share


def combine(scaler: Scaler, names: list[str], other: Scaler, other_names: list[str]) -> None:
    """Add another scaler's rows, for the columns that both have. Offsets and factors stay."""
    places = {name: place for place, name in enumerate(other_names[: other.shape[1]])}
    mine = [place for place, name in enumerate(names[: scaler.shape[1]]) if name in places]
    a, b = scaler[:, mine], other[:, [places[names[place]] for place in mine]]
    share = b[COUNT] / np.maximum(a[COUNT] + b[COUNT], 1e-300)
    gap = np.where(b[COUNT] > 0, b[MEAN] - a[MEAN], 0)
    a[SQUARES] += b[SQUARES] + gap * gap * a[COUNT] * share
    a[GAPS] += b[GAPS] + np.abs(gap) * a[COUNT] * share
    a[MEAN] += gap * share
    a[[COUNT, SPIKES, SPIKE_LOGS]] += b[[COUNT, SPIKES, SPIKE_LOGS]]
    scaler[:, mine] = a


def describe(scaler: Scaler, names: list[str]) -> dict[str, dict[str, float]]:
    """Return each number column's mean and standard deviation, spikes aside."""
    columns = zip(names, scaler[MEAN].tolist(), _spread(scaler).tolist(), strict=False)
    return {name: {"mean": mean, "std": spread} for name, mean, spread in columns}


def _spread(scaler: Scaler) -> _Column:
    counts = scaler[COUNT]
    spread: _Column = np.sqrt(np.abs(scaler[SQUARES]) / np.where(counts > 0, counts, np.inf))
    return spread
