"""Which keys are least like the others, judged by the traits of their views."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core.view import View
from tamis.core.wording import format_column

FEWEST_KEYS = 3  # of two keys, neither is the odd one
_MOST_TRAITS = 256
_LEAST_GAP = 0.5  # of the rows' own standard deviation, or else of the usual value

Reals = NDArray[np.float64]


class Oddity(NamedTuple):
    """How many robust standard deviations a key's oddest trait is from the median key's."""

    distance: float = 0.0
    why: str = ""


class _Trait(NamedTuple):
    name: str
    values: Reals
    """One for each key, or NaN."""
    spreads: Reals
    """The standard deviation of each key's rows, or NaN."""
    at_most: NDArray[np.bool_] | None = None
    """For a share, the keys whose value is only a bound."""


def oddities(views: Sequence[View], rows: Sequence[int]) -> list[Oddity]:
    """Find each key's oddest trait, if chance cannot explain it and it is large."""
    found, counts = [Oddity()] * len(views), np.maximum(rows, 1)
    traits = [*_figures(views), *_shares(views, counts)]
    # Among many keys and traits, some lie far out by chance.
    least = 1 + math.sqrt(2 * math.log(max(len(views) * len(traits), 8)))
    for trait in traits:
        known = np.isfinite(trait.values) & (np.asarray(rows) > 0)
        if np.count_nonzero(known) < FEWEST_KEYS:
            continue
        usual = float(np.median(trait.values[known]))
        distances = _distances(trait, known, usual, counts)
        for place in np.flatnonzero(distances > least).tolist():
            if distances[place] > found[place].distance:
                found[place] = Oddity(float(distances[place]), _why(trait, place, usual))
    return found


def _distances(trait: _Trait, known: NDArray[np.bool_], usual: float, rows: Reals) -> Reals:
    gaps = np.where(known, np.abs(trait.values - usual), 0)
    between = 1.4826 * float(np.median(gaps[known]))
    if len(spreads := trait.spreads[known & np.isfinite(trait.spreads)]):
        within = float(np.median(spreads))
        chance, least = np.fmax(trait.spreads, within) / np.sqrt(rows), _LEAST_GAP * within
    else:
        # A key with few rows is noisy by chance, so its gap counts for less.
        between = max(between, 0.02 * abs(usual))
        chance, least = between * np.sqrt(np.median(rows[known]) / rows), 0.1 * abs(usual)
    if trait.at_most is not None:
        gaps[trait.at_most & (trait.values > usual)] = 0
        chance = gaps / np.maximum(_surprise(trait.values, usual, rows), 1e-9)
    noise = np.maximum(np.hypot(between, chance), max(1e-3 * gaps.max(), 1e-9 * abs(usual)))
    distances: Reals = np.divide(gaps, noise, out=np.zeros(len(gaps)), where=gaps > least)
    return distances


def _surprise(shares: Reals, usual: float, rows: Reals) -> Reals:
    """Return how many standard deviations shares of so many rows are from the usual one."""
    own, usual = np.clip(shares, 1e-9, 1 - 1e-9), min(max(usual, 0.005), 0.995)
    divergence = own * np.log(own / usual) + (1 - own) * np.log((1 - own) / (1 - usual))
    surprise: Reals = np.sqrt(2 * rows * np.abs(divergence))
    return surprise


def _why(trait: _Trait, place: int, usual: float) -> str:
    value = float(trait.values[place])
    if trait.at_most is None:
        own, others = format_column([value, usual])
    else:
        own = "at most " * bool(trait.at_most[place] and value) + f"{value:.1%}"
        others = "at most " * bool(trait.at_most.mean() >= 0.5 and usual) + f"{usual:.1%}"
    return f"{trait.name} is {own}, against {others} for most"


def _figures(views: Sequence[View]) -> Iterator[_Trait]:
    holders = Counter(name for view in views for name in view.traits)
    for name, _ in holders.most_common(_MOST_TRAITS):
        values = np.array([view.traits.get(name) for view in views], np.float64)
        yield _Trait(name, values, np.array([view.spreads.get(name) for view in views], np.float64))


def _shares(views: Sequence[View], rows: Reals) -> Iterator[_Trait]:
    """Yield the shares that most keys name, and those that some key has most of."""
    holders, largest = Counter[str](), defaultdict[str, float](float)
    if not any(view.shares for view in views):
        return
    for view, count in zip(views, rows.tolist(), strict=True):
        holders.update(view.shares.keys())
        for name, share in view.shares.items():
            largest[name] = max(largest[name], share * math.sqrt(count))
    yield _overlap(views, holders)
    # A share that a key does not name is below its smallest, and below what the others leave.
    listed = [list(view.shares.values()) or [np.nan] for view in views]
    floors = np.array([min(*each, _left(each)) for each in listed])
    rankings = holders, Counter(largest)
    for name in dict.fromkeys(n for each in rankings for n, _ in each.most_common(_MOST_TRAITS)):
        named = np.array([view.shares.get(name) for view in views], np.float64)
        values = np.where(np.isnan(named), floors, named)
        chances = np.clip(values, 0.005, 0.995)
        yield _Trait(name, values, np.sqrt(chances * (1 - chances)), np.isnan(named))


def _overlap(views: Sequence[View], holders: Counter[str]) -> _Trait:
    """Return how many of the other keys also name what each one names.

    It finds a key whose items are all its own, even if none of them has a large share.
    """
    others = max(sum(bool(view.shares) for view in views) - 1, 1)
    overlaps = np.full(len(views), np.nan)
    for place, view in enumerate(views):
        if total := sum(view.shares.values()):
            also = sum(share * (holders[name] - 1) for name, share in view.shares.items())
            overlaps[place] = also / total / others
    name = "overlap with their commonest items"
    return _Trait(name, overlaps, np.full(len(views), 0.5), np.zeros(len(views), np.bool_))


def _left(shares: Sequence[float]) -> float:
    """Return what shares leave of the whole, unless they overlap."""
    return max(round(1 - sum(shares), 9), 0) if sum(shares) < 1 + 1e-9 else 1
