"""How rare a row is as a whole, and the score that it gets.

No one measure suits every table, so rarity is a geometric mean of several: distances to the sample
at three reaches, the Mahalanobis distance, and the depth of each value in its column's tails.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.gauges import forget, largest_deviation, renew
from tamis.miners.detect.habits import fastest_fading
from tamis.miners.detect.neighbours import distances
from tamis.miners.detect.signals import ignored_rows, is_relation
from tamis.miners.detect.state import (
    COLUMN,
    COLUMNS_AT,
    COUNT,
    DOWNWARD,
    GAUGES_AT,
    MEAN,
    NOVELTY,
    OFFSET,
    POINT,
    RARITY,
    ROW_WEIGHT,
    SIGNAL,
    STATE,
    STATE_AT,
    UPWARD,
    VARIANCE,
    VECTORS_AT,
    F,
    Records,
)

_SHARES = np.array([0.5, 0.9, 0.99], F)
_GAINS = np.array([2.5, 6, 48], F)
_CENTRAL_SHARE = F(0.9)
IGNORED_ROWS = F(48)
_RARITY_WEIGHT, _NOVELTY_WEIGHT = F(0.6), F(0.6)  # their tails are far longer than a normal law's
_CENTRAL_FROM = F(64)  # before so many rows, the Mahalanobis distance says which are central
_NOTABLE = F(5)  # a lower score of a column's signal is mere chance, and would blur the ranking
_TAIL_SCORE = F(2.9)
_DEPTH_FLOOR, _FLOOR = F(0.02), F(0.05)
_ROW_FADING = F(1 / 50_000)
_LN_10 = F(np.log(10))
_EVEN_TO = F(12)
_ROW_FLOOR, _STEP_FLOOR = F(0.1), F(0.4)


@helper
def measure_row(buffer: Buffer, mahalanobis: F) -> None:
    """Work out the signals of the row as a whole."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    width, depth = len(columns), F(0)
    if np.isnan(mahalanobis) or state["sampled"] == 0:
        return
    for at in range(width):
        value, weight = vectors[POINT * width + at], vectors[ROW_WEIGHT * width + at]
        vectors[OFFSET * width + at] = -value * weight
        if weight > 0 and at < state["numbers"]:
            depth += _tail_depth(columns, at, value, weight) ** 2
        elif weight > 0:
            depth += min(F(2) * gauges[SIGNAL, at], F(12))
    nearest, near, middle, wide = distances(buffer)
    floor = _FLOOR * np.sqrt(F(width))
    # Of eight parts the depth has three, the wide reach two, and each of the others one.
    depth = np.sqrt(depth) + floor
    rest = np.sqrt((near + floor) * (middle + floor)) * np.sqrt((mahalanobis + floor) * depth)
    rarity = np.sqrt(np.sqrt((wide + floor) * depth) * np.sqrt(rest))
    gauges[SIGNAL, state["signals"] * width + RARITY] = rarity
    gauges[SIGNAL, state["signals"] * width + NOVELTY] = nearest


@helper
def score_row(buffer: Buffer, stuck: F) -> F:
    """Return -log10 of the share of normal rows that are as unusual as this one."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    at = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1)) + RARITY
    rarity, score, knots = gauges[SIGNAL, at], F(0), state["rarities"]
    middle = max(knots[0], F(1e-6))
    tenth = max(knots[1], F(1.01) * middle)
    hundredth = max(knots[2], F(1.01) * tenth)
    if rarity < middle:
        score = F(0.3) * (rarity / middle) ** 4
    elif rarity < tenth:
        score = F(0.3) + F(0.7) * (rarity - middle) / (tenth - middle)
    elif rarity < hundredth:
        score = F(1) + (rarity - tenth) / (hundredth - tenth)
    elif rarity >= hundredth:
        # The tail goes on as a power law, but only the gauge may open an alert by default.
        beyond = np.log(rarity / hundredth) / np.log(hundredth / tenth) / _TAIL_SCORE
        score = F(2) + _TAIL_SCORE * beyond / np.sqrt(F(1) + beyond * beyond)
    if gauges[UPWARD, at] == 0:
        score = min(score, F(0.99) * state["threshold"])
    most = largest_deviation(gauges)
    if stuck >= 1:
        most = max(most, state["limit"] * (F(1.001) + np.log(stuck)))
    if most > 3:
        signalled = score_of(most, state["log_tests"])
        if signalled >= min(_NOTABLE, state["threshold"]):
            return max(score, signalled)
    return score


@inline
def score_of(deviation: F, log_tests: F) -> F:
    """Return -log10 of the chance that one of so many normal signals deviates as much.

    Far beyond any threshold it goes on as a logarithm, to stay a readable number.
    """
    far = min(max(deviation, F(1)), F(1e15))
    score = (far * far / F(2) + np.log(far) + F(0.226) - log_tests) / _LN_10
    return F(score if score <= _EVEN_TO else _EVEN_TO * (F(1) + np.log(score / _EVEN_TO)))


@helper
def learn_rarity(buffer: Buffer, mahalanobis: F) -> bool:
    """Learn how rare rows usually are. Return whether this one is central."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    first = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1))
    rarity, rows = gauges[SIGNAL, first + RARITY], gauges[COUNT, first + RARITY]
    if np.isnan(rarity):
        state["central"] = F(1.5) * mahalanobis + F(1)
    else:
        rate = F(1) / min(max(rows, F(0)) + F(16), F(2048))
        outer = F(mahalanobis > state["central"])
        state["central"] = max(state["central"], F(0.01))
        state["central"] *= F(1) + F(3) * rate * (outer - F(1) + _CENTRAL_SHARE)
        spread, rarities = np.sqrt(gauges[VARIANCE, first + RARITY]), state["rarities"]
        for place in range(3):
            if rows < 32:
                rarities[place] = gauges[MEAN, first + RARITY] + F(1.4) * F(place) * spread
            else:
                below = F(rarity < rarities[place])
                gap = max(spread, rarities[place] - rarities[max(place - 1, 0)])
                rarities[place] += rate * _GAINS[place] * gap * (_SHARES[place] - below)
        if rows >= _CENTRAL_FROM:
            return bool(rarity <= rarities[1])
    return bool(mahalanobis <= state["central"])


@helper
def renew_row(buffer: Buffer, rows: F) -> None:
    """Renew the scales of the row's signals, which only count upwards."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    first = state["signals"] * len(view(buffer, COLUMNS_AT, COLUMN, 1))
    fading = min(_ROW_FADING, fastest_fading(buffer))
    floor = max(_ROW_FLOOR, _STEP_FLOOR * state["coarsest"])
    for at in range(first, first + 2):
        renew(gauges, at, F(1), floor, F(0), state["margin"], rows * fading)
        gauges[DOWNWARD, at] = 0
    gauges[UPWARD, first + RARITY] *= _RARITY_WEIGHT
    gauges[UPWARD, first + NOVELTY] *= _NOVELTY_WEIGHT


@helper
def forget_rows(buffer: Buffer) -> None:
    """Drop the kept rows, and all that was learnt through them."""
    state, gauges = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, GAUGES_AT, F, 2)
    width = len(view(buffer, COLUMNS_AT, COLUMN, 1))
    state["offered"], state["sampled"], state["entries"], state["stale"] = 0, 0, 0, 1
    for signal in range(state["signals"]):
        for at in range(width * is_relation(signal)):
            forget(gauges, signal * width + at, ignored_rows(signal))
    forget(gauges, state["signals"] * width + RARITY, IGNORED_ROWS)
    forget(gauges, state["signals"] * width + NOVELTY, IGNORED_ROWS)


@inline
def _tail_depth(columns: Records, at: int, value: F, weight: F) -> F:
    """Return about how many deviations out a value would be in a normal law, up to 3.5."""
    quantiles, least = columns[at]["quantiles"], _DEPTH_FLOOR / (weight + F(1e-12))
    side = 1 if value > quantiles[2] else -1
    inner, outer = quantiles[2 + side], quantiles[2 + 2 * side]
    depth = min(abs(value - quantiles[2]) / max(abs(inner - quantiles[2]), least), F(1))
    depth += max(F(side) * (value - inner), F(0)) / max(abs(outer - inner), least)
    return F(min(depth, F(3.5) - F(2.25) / max(depth - F(0.5), F(1.5))))
