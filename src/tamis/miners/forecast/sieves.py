"""Choosing a window's holes, by the kSiEved Window method (Surdu).

A sieve k keeps every k-th step. The method measures the error of every k, and chooses on that
curve. Two kinds of sieve are laid over the window here. A season is a k whose holes agree with each
other far better than chance would have them. The recent steps get the largest k that forecasts
nearly as well as all of them do. Both curves follow from the window's autocovariance.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tamis.jit import helper, lean
from tamis.miners.forecast.state import (
    FADING,
    MOST_SIEVE,
    NEAREST_HOLES,
    RECENT_HOLES,
    SEASON_HOLES,
)

Series = NDArray[np.float64]
ERROR_BOUND = 0.01
"""The paper's δ: how much more a sieved window may lose than the full one."""
_EVIDENCE = 5.5  # standard errors, since any of a few thousand k may look like a season by chance
_EXPECTED = 3.5  # for a day, a week, or a season that is already in use
_WIDTHS = (1, 5, 24)
_FARTHEST = 4.0  # mean gaps, at which a value is cut so that it cannot make a season alone
_LEAD_EVIDENCE = 4.5  # standard errors


def recent_lags(sieve: int, holes: int = RECENT_HOLES) -> list[int]:
    """Return how far the recent holes are from the newest step, which is the first of them.

    >>> recent_lags(3)
    [0, 1, 2, 5, 8, 11, 14]
    """
    return [hole + max(hole - NEAREST_HOLES, 0) * (sieve - 1) for hole in range(holes + 1)]


@lean
def _remove_season(values: Series, season: int, profile: Series) -> None:
    """Take from each value the fading mean at the holes before it. `profile` starts as zeros."""
    for turn in range((len(values) + season - 1) // season):
        share = max(1 / (turn + 1), 1 - FADING)
        for phase in range(min(season, len(values) - turn * season)):
            at = turn * season + phase
            if values[at]:
                gap = values[at] - profile[phase]
                values[at] = gap if profile[phase] else 0.0
                profile[phase] += gap * (share if profile[phase] else 1.0)


def without_seasons(values: Series, seasons: Sequence[int]) -> Series:
    """Return what the seasons' holes leave unexplained. A gap is 0, which adds to no product."""
    left = values.copy()
    for season in seasons:
        _remove_season(left, season, np.zeros(season))
    return left


def centred(values: Series) -> Series:
    """Take off the mean, and make gaps 0."""
    if (mean := values.sum() / len(values)) == mean:
        return values - float(mean)
    gaps = np.isnan(values)
    filled = np.where(gaps, 0.0, values)
    return np.where(gaps, 0.0, filled - filled.sum() / max(len(values) - gaps.sum(), 1))


def surprises(values: Series) -> Series:
    """Return what each step adds to the one before, or 0 for a gap.

    This takes out levels that wander, which would otherwise look like long seasons.
    """
    steps, found = np.flatnonzero(values == values), np.zeros(len(values))
    if len(steps) > 1:
        known = centred(values[steps])
        earlier, later = known[:-1], known[1:]
        new = centred(later - earlier * max(float(later @ earlier / (earlier @ earlier or 1)), 0))
        limit = _FARTHEST * np.abs(new).sum() / len(new)
        found[steps[1:]] = centred(np.minimum(np.maximum(new, -limit), limit))
    return found


def lagged_products(values: Series, lags: int, others: Series | None = None) -> Series:
    """Return the sums of `values[t] * others[t - lag]`, for each lag below `lags`."""
    least = len(values) + lags
    size = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))  # quick lengths
    spectrum = np.fft.rfft(values, size)
    other = spectrum if others is None else np.fft.rfft(others, size)
    return np.fft.irfft(spectrum * other.conj(), size)[:lags]


@helper
def _smooth(products: Series, width: int, smooth: Series, sums: Series) -> None:
    """Write the products that the series would have if each step were a sum of `width`."""
    last, slope = len(products) - 1, -products[0]
    smooth[0] = width * products[0]
    for lag in range(1, width):
        smooth[0] += 2 * (width - lag) * products[lag]
    slope += products[width]
    sums[0] = smooth[0]
    for lag in range(1, last + 1):
        smooth[lag] = smooth[lag - 1] + slope
        sums[lag] = sums[lag - 1] + smooth[lag]
        slope += products[min(lag + width, last)] - 2 * products[lag] + products[abs(lag - width)]


@lean
def _season_curves(products: Series, count: int, scratch: Series, curves: Series) -> None:
    """For each k, write by how many standard errors its holes agree better than nearby steps.

    There is a curve for each smoothing, since a slow, smooth season shows only in a wide one.
    """
    steps, smooth, sums = len(products), scratch[0], scratch[1]
    for at in range(len(curves)):
        width, inflation = _WIDTHS[at], 1.0
        _smooth(products, width, smooth, sums)
        for lag in range(1, min(4 * width, steps)):
            # Steps that resemble their neighbours are fewer than they seem.
            inflation += 2 * (smooth[lag] / smooth[0]) ** 2
        for k in range(4 * width if at else 2, curves.shape[1] if smooth[0] > 0 else 0):
            agreement = before = after = variance = 0.0
            weight, lag, end = 1.0, k, min(steps, k * SEASON_HOLES + 1)
            while lag < end:
                here = np.uintp(lag)
                agreement += weight * smooth[here]
                before += weight * (sums[here] - sums[np.uintp(lag - k)])
                after += weight * (
                    sums[np.uintp(min(lag + k, steps) - 1)] - sums[here] + smooth[here]
                )
                variance += weight * weight * (steps - lag)
                weight, lag = weight * FADING, lag + k
            agreement = (agreement - max(before, after, 0.0) / k) / smooth[0]
            curves[at, k] = agreement * np.sqrt(count * steps / (variance * inflation))


def _evidence(new: Series, count: int) -> Series:
    widths = sum(width == 1 or 12 * width < count for width in _WIDTHS)
    curves = np.zeros((widths, len(new) * 5 // 9 + 1))
    _season_curves(lagged_products(new, len(new)), count, np.empty((2, len(new))), curves)
    return curves


def find_seasons(
    values: Series, most: int, calendar: Sequence[int], now: Sequence[int]
) -> list[int]:
    """Return up to `most` seasons, the shorter first. Those in use `now` stay while they hold."""
    new, seasons = surprises(values), list[int]()
    whole = new @ new
    while (
        len(seasons) < most and (count := np.count_nonzero(new)) >= 6 and new @ new > 1e-6 * whole
    ):
        curves, last = _evidence(new, int(count)), len(seasons) == most - 1
        for season in seasons:  # what is left of a season is no second one
            curves[:, season - season // 20 : season + season // 20 + 1] = 0
        if not (season := _best_season(curves, calendar, now, last)):
            break
        seasons.append(season)
        if not last:
            new = without_seasons(new, [season])
    return sorted(seasons)


def _best_season(curves: Series, calendar: Sequence[int], now: Sequence[int], last: bool) -> int:
    strongest, summed = curves.max(axis=0), curves.sum(axis=0)

    def held(seasons: Iterable[int], share: float) -> list[int]:
        known = (k for k in seasons if k < len(summed) and strongest[k] >= least)
        return [k for k in known if summed[k] >= share * summed[best]]

    # Few steps cannot give much evidence, and have few k that could give it by chance.
    best, least = int(summed.argmax()), _EXPECTED if len(summed) > 60 else 0.7 * _EXPECTED
    if expected := held(calendar, 0.5 if last else 0.2):
        return max(expected, key=summed.__getitem__) if last else min(expected)
    if strongest[best] < _EVIDENCE:
        return min(held(now, 0), default=0)
    # A multiple of a season agrees as well as the season does, and has fewer holes to go by. A
    # season within it that explains less, as a day does of a week, is taken first.
    parts = [k for k in range(2, math.isqrt(best) + 1) if best % k == 0]
    parts = [
        k
        for k in held({*parts, *(best // k for k in parts)}, 0)
        if curves[0, k] / max(curves[0, best], _EVIDENCE)
        >= (0.9 if last or 2 * k == best else 0.25 + 0.75 * k / best)
    ]
    best = max(parts, key=summed.__getitem__, default=best)
    # One in use stays if it is nearly as good, unless it is a multiple or a near miss of the best.
    return min((k for k in held(now, 0.95) if k % best and abs(k - best) > best / 20), default=best)


def recent_errors(values: Series, seasons: Sequence[int], horizon: int) -> Series:
    """Return for each k how much more a linear forecast loses on its holes than on every step.

    The seasons are taken out first. Losses are root mean squares, one step and a horizon ahead.
    """
    left = without_seasons(centred(values), seasons)
    span, sieved = _recent_holes()
    products = lagged_products(left, len(span) + horizon)
    if not products[0] > 0:
        return np.zeros(MOST_SIEVE)
    products /= products[0]
    products[0] += 1e-6
    losses = []
    for holes in (span[None], sieved):
        between = products[np.abs(holes[:, :, None] - holes[:, None])]
        ahead = products[holes[:, :, None] + np.array([1, horizon], np.intp)]
        losses.append(products[0] - (np.linalg.solve(between, ahead) * ahead).sum(axis=1))
    errors: Series = np.sqrt(np.abs(losses[1] / losses[0])).mean(axis=1) - 1
    return errors.clip(0, 1)


@lru_cache(1)
def _recent_holes() -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    sieved = np.array([recent_lags(k) for k in range(1, MOST_SIEVE + 1)])
    return np.arange(sieved.max() + 1), sieved


def choose_sieve(errors: Series, now: int) -> int:
    """Return the largest k within the bound, or else the best. One in use stays if it will do."""
    allowed = errors <= max(ERROR_BOUND, errors.min())
    if errors[now - 1] <= errors.min() + ERROR_BOUND:
        return now
    return int(np.flatnonzero(allowed)[-1]) + 1


def find_lead(target: Series, predictor: Series, seasons: Sequence[int], now: int) -> int:
    """Return by how many steps a predictor's changes come before the target's."""
    changes = [without_seasons(surprises(values), seasons) for values in (target, predictor)]
    sizes = np.abs(lagged_products(changes[0], max(len(target) // 4, 2), changes[1]))
    chance = np.sqrt((changes[0] @ changes[0]) * (changes[1] @ changes[1]) / len(target))
    lead = 1 + int(sizes[1:].argmax())
    held = sizes[now] if 0 < now < len(sizes) else 0
    return lead if sizes[lead] > max(_LEAD_EVIDENCE * chance, 1.2 * held) else now
