"""Intervals from the misses that were really made.

A miss is an error over the size that was expected of it. Recent misses are counted in bins that
widen away from 0, and an interval's ends are their quantiles, so no shape is assumed.
"""

from collections.abc import Sequence

import numpy as np

from tamis.core.budget import require, within
from tamis.core.errors import InputError
from tamis.jit import helper, lean
from tamis.miners.regress.matrices import HALF, ONE, ZERO, Float, Floats

LEVEL = 0.9
"""The level of the intervals that results show and score."""
REFRESHED_EVERY = 32
_KEPT = np.float32(1 - REFRESHED_EVERY / 1024)
_MIDDLE = np.float32(2)  # half of the bins are for misses below this
_FARTHEST = np.float32(0.995)


def parse_level(level: float) -> float:
    """Check the share of values that an interval is to cover."""
    if isinstance(level, bool) or not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise InputError(f"an interval's level is between 0 and 1, such as 0.9, not {level!r}")
    return float(level)


def start(misses: Floats) -> None:
    """Begin with four rows' worth of misses, spread widely."""
    places = (np.arange(misses.shape[-1]) + 0.5) / misses.shape[-1]
    misses[:] = 24 * places * (1 - places) / misses.shape[-1]


def pool(misses: Floats, parts: Sequence[Floats]) -> None:
    """Set the counts to the mean of others, which may have more or fewer bins."""
    edges = np.linspace(0, 1, len(misses) + 1)
    below = [
        np.interp(edges, np.linspace(0, 1, len(part) + 1), np.append(0.0, part).cumsum())
        for part in parts
    ]
    misses[:] = np.diff(np.mean(below, axis=0)).clip(0)


def check(misses: Floats) -> None:
    """Refuse loaded counts that no stream could have left."""
    require(misses.shape[-1] and within(misses, 0, 1e9), "a count of misses is out of range")


def ends(misses: Floats, level: float) -> Floats:
    """Return the lower and the upper misses between which this share falls, for rows of counts."""
    found = np.empty((2, len(misses)), np.float32)
    _find_ends(misses, level, found)
    return found


@lean
def _find_ends(misses: Floats, level: float, found: Floats) -> None:
    for row in range(len(misses)):
        found[0, row], found[1, row] = _ends(misses[row], Float(level))


@helper
def _ends(misses: Floats, level: Float) -> tuple[Float, Float]:
    """They take in 0, so that an interval holds its prediction."""
    low, high = quantile(misses, HALF - HALF * level), quantile(misses, HALF + HALF * level)
    return min(low, ZERO), max(high, ZERO)


@helper
def count(misses: Floats, miss: Float) -> None:
    """Count one miss."""
    place = (HALF + HALF * miss / (_MIDDLE + abs(miss))) * Float(len(misses))
    misses[min(int(place), len(misses) - 1) if place > 0 else 0] += ONE


@helper
def fade(misses: Floats) -> None:
    """Count the misses so far for less, as is due every `REFRESHED_EVERY` values."""
    for at in range(len(misses)):
        misses[at] = misses[at] * _KEPT + Float(1e-12)  # never so small as to be slow


@helper
def refresh(misses: Floats) -> tuple[Float, Float]:
    """Let older misses `fade`, and return the `ends` at `LEVEL`."""
    fade(misses)
    return _ends(misses, Float(LEVEL))


@helper
def quantile(misses: Floats, share: Float) -> Float:
    """Return the miss that this share of them are below."""
    wanted = ZERO
    for counted in misses:
        wanted += share * counted
    at = 0
    while at < len(misses) - 1 and wanted > misses[at]:
        wanted -= misses[at]
        at += 1
    inside = min(wanted / misses[at], ONE) if misses[at] > 0 else HALF
    place = (Float(at) + inside) / Float(len(misses)) * Float(2) - ONE
    return Float(_MIDDLE * place / (ONE - min(abs(place), _FARTHEST)))
