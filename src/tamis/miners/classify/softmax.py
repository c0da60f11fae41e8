"""Softmax regression, learnt a row at a time by Newton steps on each weight alone."""

import numpy as np

from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import (
    LANES,
    Lanes,
    divide,
    load,
    minimum,
    multiply_add,
    splat,
    store,
    tag_of,
    total,
    where_less,
)
from tamis.miners.classify.state import (
    FAR,
    Floats,
    classes_of,
    shares_of,
    state_of,
    votes_of,
)

f32 = np.float32
LOG_VOTE = 0.25  # what a vote is, for each unit of a logarithm of probability
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
_THINNING = 8
_LOWEST_LOGIT = 20.0
_LOWEST_VOTE = 12.0  # a logarithm
_NEGLIGIBLE = 0.02
_PRIOR_CURVATURE = 4.0


@inline
def draw(buffer: Buffer, count: int) -> int:
    """Return a pseudo-random number below `count`. The same rows always draw the same ones."""
    state = state_of(buffer)
    random = (np.int64(state["random"]) * 1_664_525 + 1_013_904_223) & 0xFFFF_FFFF
    state["random"] = random
    return int((random * count) >> 32)


@inline
def draw_boost(buffer: Buffer) -> np.float32:
    """Return 8 for one row in eight, and 0 for the others."""
    return f32(_THINNING if draw(buffer, _THINNING) == 0 else 0)


@inline
def thinned(miss: np.float32, weight: np.float32, boost: np.float32) -> np.float32:
    """Return a row's weight in a gradient step, given how far off its probability was.

    Near misses are mostly skipped, for speed. The few that are taken count for all, or the
    probability of a rare class would never fall below them.
    """
    return weight if abs(miss) >= f32(_NEGLIGIBLE) else weight * boost


@inline
def exp_minus(value: np.float32) -> np.float32:
    """Return about `exp(-value)`. It is only arithmetic, so every machine agrees."""
    part = (value if value < f32(_LOWEST_LOGIT) else f32(_LOWEST_LOGIT)) * f32(1 / 32)
    power = f32(1) - part + part * part * (f32(1 / 2) - part * f32(1 / 6))
    power *= power
    power *= power
    power *= power
    power *= power
    return power * power


@helper
def logarithm(value: np.float32) -> np.float32:
    """Return about `log(value)`, likewise by arithmetic alone."""
    bits = tag_of(value, 0x7FFF_FFFF)
    octaves, part = f32((bits >> 23) - 127), f32(1) + f32(bits & 0x7F_FFFF) * f32(1 / 8_388_608)
    high = f32(part > f32(1.414))
    part *= f32(1) - f32(0.5) * high
    ratio = (part - f32(1)) / (part + f32(1))
    series = f32(2) + ratio * ratio * (f32(2 / 3) + ratio * ratio * f32(2 / 5))
    return f32((octaves + high) * f32(0.693_147_18) + ratio * series)


@helper
def to_shares(buffer: Buffer, row: int, classes: int, highest: np.float32) -> None:
    """Turn a row of `shares` from logits into probabilities."""
    shares, whole = shares_of(buffer), f32(0)
    for label in range(np.uint64(classes)):
        odds = exp_minus(highest - shares[np.uint64(row), label])
        shares[np.uint64(row), label] = odds
        whole += odds
    scale = f32(1) / whole
    for label in range(np.uint64(classes)):
        shares[np.uint64(row), label] *= scale


@helper
def vote(buffer: Buffer, weights: Floats, inputs: Floats, used: int, lane: int, row: int) -> None:
    """Vote by how far the first `used` inputs move each class from its base rate.

    The probabilities go to this `row` of `shares`.
    """
    shares, votes, classes = shares_of(buffer), votes_of(buffer), classes_of(buffer)
    count, highest, offset = state_of(buffer)["classes"], f32(-FAR), f32(0)
    for label in range(np.uint64(count)):
        sums = splat(0.0)
        for at in range(0, used, LANES):
            known = load(weights, np.int64(label) * weights.shape[2] + at)
            sums = multiply_add(known, load(inputs, at), sums)
        evidence = total(sums)
        shares[np.uint64(row), label] = logit = evidence + classes[label]["log_mass"]
        offset = evidence if logit > highest else offset
        highest = max(highest, logit)
    for label in range(np.uint64(count)):
        behind = max(shares[np.uint64(row), label] - highest, f32(-_LOWEST_VOTE))
        evidence = behind + highest - classes[label]["log_mass"] - offset
        votes[label, np.uint64(lane)] = f32(LOG_VOTE) * evidence
    to_shares(buffer, row, count, highest)


@inline
def newton_terms(
    share: np.float32, is_label: bool, weight: np.float32, boost: np.float32
) -> tuple[np.float32, np.float32]:
    """Return the slope and the curvature of the log loss in one class's logit.

    Half of the curvature is the slope's square, so that a confident mistake makes no wild step.
    """
    miss = f32(is_label) - share
    weight = thinned(miss, weight, boost)
    slope = weight * miss
    return slope, f32(0.5) * (weight * share * (f32(1) - share) + slope * slope)


@helper
def train(
    buffer: Buffer,
    weights: Floats,
    inputs: Floats,
    used: int,
    row: int,
    label: int,
    weighing: tuple[np.float32, np.float32],
    pace: tuple[int, float, float, float],
) -> None:
    """Step down the log loss of the probabilities in this `row` of `shares`.

    `weighing` is the row's weight and boost. `pace` is the number of features, their rate, that
    of the inputs after them, and the share of a weight's curvature that each new unit displaces.
    """
    shares, (features, slow, fast, fading) = shares_of(buffer), pace
    stride, curvatures = weights.shape[2], weights.shape[1] * weights.shape[2]
    for other in range(state_of(buffer)["classes"]):
        slope, bend = newton_terms(
            shares[np.uint64(row), np.uint64(other)], other == label, weighing[0], weighing[1]
        )
        if slope == 0:
            continue
        # A rare class has few rows to learn from, so each moves its weights further.
        rate = f32(classes_of(buffer)[other]["mass"]) / f32(state_of(buffer)["mass"])
        haste = f32(1) + f32(3) / (f32(1) + f32(200) * rate)
        steps = splat(slope * f32(slow) * haste), splat(slope * f32(fast))
        for at in range(0, used, LANES):
            values, place = load(inputs, at), other * stride + at
            curvature = load(weights, curvatures + place)
            gain = splat(bend) * values * values
            curvature = multiply_add(
                gain, clipped(splat(1.0) - curvature * splat(fading), 1.0), curvature
            )
            store(weights, curvatures + place, curvature)
            step = where_less(load(LANE_NUMBERS, 0), splat(features - at), steps[0], steps[1])
            step = divide(step * values, curvature + splat(_PRIOR_CURVATURE))
            store(weights, place, load(weights, place) + step)


@inline
def clipped(values: Lanes, limit: float) -> Lanes:
    """Bring each lane within `limit` of 0. A NaN becomes `limit`."""
    below = minimum(values, splat(limit))
    return where_less(below, splat(-limit), splat(-limit), below)


@inline
def where_equal(numbers: Lanes, number: float | np.float32, then: Lanes, otherwise: Lanes) -> Lanes:
    """Pick from `then` in the lanes that hold this whole number."""
    gap = numbers - splat(number)
    return where_less(gap * gap, splat(0.5), then, otherwise)
