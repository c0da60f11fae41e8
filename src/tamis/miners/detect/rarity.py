"""How rare a row is as a whole, and the score that it gets.

No one measure suits every table, so rarity is a geometric mean of three: the distances to the
nearest sampled row, to about sixteen near ones, and to the centre.
"""

import numpy as np

from tamis.core.buffer import Buffer, view
from tamis.jit import helper, inline
from tamis.miners.detect.gauges import doubt, forget, largest_deviation, renew
from tamis.miners.detect.habits import fastest_fading
from tamis.miners.detect.neighbours import distances
from tamis.miners.detect.signals import ignored_rows, is_relation
from tamis.miners.detect.state import (
    CENTRE,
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
)

_SHARES = np.array([0.5, 0.9, 0.99], F)
_GAINS = np.array([2.5, 6, 48], F)
_CENTRAL_SHARE = F(0.9)
IGNORED_ROWS = F(48)
_RARITY_WEIGHT, _NOVELTY_WEIGHT = F(0.6), F(0.6)  # their tails are far longer than a normal law's
_CENTRAL_FROM = F(64)  # before so many rows, the Mahalanobis distance says which are central
_NOTABLE = F(5)  # a lower score of a column's signal is mere chance, and would blur the ranking
_TAIL_SCORE = F(2.9)
_FLOOR = F(0.1)
_ROW_FADING = F(1 / 50_000)
_LN_10 = F(np.log(10))
_EVEN_TO = F(12)
_ROW_FLOOR, _STEP_FLOOR = F(0.1), F(0.2)


@helper
def measure_row(buffer: Buffer, mahalanobis: F) -> None:
    """Work out the signals of the row as a whole."""
    state, columns = view(buffer, STATE_AT, STATE, 1)[0], view(buffer, COLUMNS_AT, COLUMN, 1)
    gauges, vectors = view(buffer, GAUGES_AT, F, 2), view(buffer, VECTORS_AT, F, 1)
    width, square = len(columns), F(0)
    if np.isnan(mahalanobis) or state["sampled"] == 0:
        return
    for at in range(width):
        value, weight = vectors[POINT * width + at], vectors[ROW_WEIGHT * width + at]
        if at < state["numbers"]:
            square += ((value - vectors[CENTRE * width + at]) * weight) ** 2
            weight *= columns[at]["sides"][int(value > columns[at]["quantiles"][2])]
        elif weight > 0:
            square += min(F(2) * gauges[SIGNAL, at], F(12))
        vectors[OFFSET * width + at], vectors[ROW_WEIGHT * width + at] = -value * weight, weight
    nearest, near, middle = distances(buffer)
    floor = _FLOOR * np.sqrt(F(width))
    # Of eight parts the sixteen near rows have five, the nearest two, and the centre one.
    rest = np.sqrt((middle + floor) * (np.sqrt(square) + floor))
    rarity = np.sqrt((middle + floor) * np.sqrt((near + floor) * rest))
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
    if gauges[UPWARD, at - RARITY + NOVELTY] == 0:  # too few rows are known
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
        widening = doubt(gauges, at, F(1))
        renew(gauges, at, widening, F(0), floor, F(0), state["margin"], rows * fading)
        gauges[UPWARD, at] *= F(state["unjudged"] == 0)
        gauges[DOWNWARD, at] = 0
    # A lone column's own gauges know better when it is far out.
    gauges[UPWARD, first + RARITY] *= _RARITY_WEIGHT * F(first > state["signals"])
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
