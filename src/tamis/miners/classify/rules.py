"""Rules: tests on one feature each, grown inside each other by boosting, a row at a time.

They form an alternating decision tree (Freund and Mason). A rule parts a region in two, and each
part is a region for further rules; region 0 is all rows, and rule `r` makes `2r + 1` (inside its
bounds) and `2r + 2`. One softmax regression weighs the features and the rules together.

A row that the regression gets wrong starts a trial: a region that holds the row, a feature, and
15 thresholds about the row's value. The trial sums the slopes of the loss below each threshold,
and becomes a rule once the gain is beyond chance. When there is no room, the rule that matters
least among those with none inside them goes.
"""

import numpy as np

from tamis.core.budget import require, within
from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import (
    LANES,
    at_most,
    divide,
    first_bit,
    lane,
    load,
    lowest,
    splat,
    store,
    where_less,
)
from tamis.miners.classify import softmax
from tamis.miners.classify.softmax import LANE_NUMBERS, draw, f32, logarithm, newton_terms
from tamis.miners.classify.state import (
    BY_RULES,
    FAR,
    FEATURE,
    HIGH,
    LOW,
    POINT,
    REGION,
    RULES,
    SHARE,
    Floats,
    control_of,
    inputs_of,
    points_of,
    reach_of,
    row_of,
    rules_of,
    scaler_of,
    shares_of,
    state_of,
    trial_sums_of,
    trials_of,
    weights_of,
    widen,
)

# In standard deviations from a trial's centre. Errors lie near borders, so most are close by.
_OFFSETS = np.array(
    [-2, -1.2, -0.7, -0.4, -0.2, -0.08, -0.01, 0.01, 0.08, 0.2, 0.4, 0.7, 1.2, 2, 3, FAR],
    np.float32,
)
_MOST_TRIAL_ROWS = 8000
_RULE_RATE, _FADING = 2.2, 0.002
_LEAST_MISS = 0.15  # of a row that starts trials
_AT_ROOT, _TESTED_ALREADY, _BY_WEIGHT = 25, 17, 35  # per cent of the trials
_PRIOR = 1.2  # curvature on each side of a threshold
_RANGE_COST = 0.5
_LEAST_GAIN = 6.0
_LIFE, _RANGES_LIFE, _LIFE_A_GAIN = 5.0, 15.0, 4.0  # in curvature
_FIRST_STEP = 0.55  # of a Newton step, since other trials have seen the same errors


@inline
def vote(buffer: Buffer) -> None:
    """Find the regions that hold the row, and vote."""
    rules, reach, inputs, row = (
        rules_of(buffer),
        reach_of(buffer),
        inputs_of(buffer),
        row_of(buffer),
    )
    first, count = np.uint64(row.shape[1]), state_of(buffer)["rules"]
    reach[0] = 1
    if count % LANES:  # what a rule that has gone left in the last block
        store(inputs, row.shape[1] + count - count % LANES, splat(0.0))
    for rule in range(np.uint64(count)):
        reached = reach[np.uint32(rules[REGION, rule])]
        value = row[POINT, np.uint32(rules[FEATURE, rule])]
        inside = reached * f32((value >= rules[LOW, rule]) & (value < rules[HIGH, rule]))
        reach[rule + rule + np.uint64(1)] = inside
        reach[rule + rule + np.uint64(2)] = reached - inside
        # Centred in its region, so that it hardly disturbs the weights of the rules around it.
        inputs[first + rule] = inside - reached * rules[SHARE, rule]
    softmax.vote(buffer, weights_of(buffer), inputs, row.shape[1] + count, RULES, BY_RULES)


@helper
def learn(buffer: Buffer, label: int, weight: np.float32, boost: np.float32) -> None:
    """Train the weights on the row that has just been voted on, and go on with the trials."""
    state = state_of(buffer)
    miss = f32(1) - shares_of(buffer)[BY_RULES, label]
    if softmax.thinned(miss, weight, boost) == 0:
        return
    used = row_of(buffer).shape[1] + state["rules"]
    width = points_of(buffer).shape[1]
    pace = width, 0.25 + 6 / width, _RULE_RATE, _FADING  # the more features, the more are noise
    softmax.train(
        buffer, weights_of(buffer), inputs_of(buffer), used, BY_RULES, label, (weight, boost), pace
    )
    _feed_trials(buffer, label, weight, boost)
    if miss * weight > _LEAST_MISS:
        for _ in range(widen(1 + f32(2) * miss)):
            if state["trials"] < len(trials_of(buffer)):
                _start_trial(buffer, label)
    if state["trials"]:
        _judge_trial(buffer, draw(buffer, state["trials"]))


@inline
def _feed_trials(buffer: Buffer, label: int, weight: np.float32, boost: np.float32) -> None:
    trials, sums, reach = trials_of(buffer), trial_sums_of(buffer), reach_of(buffer)
    shares, row, reached = shares_of(buffer), row_of(buffer), 0
    for place in range(state_of(buffer)["trials"]):
        reached |= widen(reach[np.uint16(trials[np.uint64(place)]["region"])] > 0) << place
    while reached:
        place = first_bit(reached)
        reached &= reached - 1
        trial, at = trials[np.uint64(place)], 2 * LANES * place
        value, share = (
            row[POINT, np.uint16(trial["feature"])],
            shares[BY_RULES, np.uint16(trial["label"])],
        )
        slope, bend = newton_terms(share, trial["label"] == label, weight, boost)
        slopes, bends, zero = load(sums, at), load(sums, at + LANES), splat(0.0)
        if trial["rows"] == trial["repeats"]:
            # Where most rows have one value, such as 0, what can be learnt lies among the others.
            if value == trial["centre"]:
                trial["repeats"] += 1
            elif trial["rows"]:
                trial["centre"], slopes, bends = value, zero, zero
        trial["rows"] += 1
        gap, offsets = splat(value - trial["centre"]), load(_OFFSETS, 0)
        store(sums, at, slopes + where_less(gap, offsets, splat(slope), zero))
        store(sums, at + LANES, bends + where_less(gap, offsets, splat(bend), zero))


@helper
def _start_trial(buffer: Buffer, label: int) -> None:
    state, reach, region, seen = state_of(buffer), reach_of(buffer), 0, f32(0)
    if draw(buffer, 100) >= _AT_ROOT:
        for other in range(2 * state["rules"] + 1):
            seen += reach[other]
        seen = f32(draw(buffer, widen(seen)))
        while region < 2 * state["rules"] and (seen > 0 or reach[region] == 0):
            seen -= reach[region]
            region += 1
    feature, trial = _draw_feature(buffer, label), trials_of(buffer)[state["trials"]]
    trial["region"], trial["feature"], trial["label"] = region, feature, label
    trial["centre"], trial["rows"], trial["repeats"] = row_of(buffer)[POINT, feature], 0, 0
    store(trial_sums_of(buffer), 2 * LANES * state["trials"], splat(0.0))
    store(trial_sums_of(buffer), 2 * LANES * state["trials"] + LANES, splat(0.0))
    state["trials"] += 1


@inline
def _draw_feature(buffer: Buffer, label: int) -> int:
    """Favour features that rules test already, or that have weight, since most may be noise."""
    rules, way = state_of(buffer)["rules"], draw(buffer, 100)
    numbers, width = scaler_of(buffer).shape[1], points_of(buffer).shape[1]
    if rules and way < _TESTED_ALREADY:
        return int(rules_of(buffer)[FEATURE, draw(buffer, rules)])
    # A number counts for six of the features that make up a column of categories.
    if draw(buffer, 5 * numbers + width) >= 6 * numbers:
        feature = numbers + draw(buffer, width - numbers)
        while feature < width - 1 and row_of(buffer)[POINT, feature] == 0:
            feature += 1
        return int(feature)
    weights, feature = weights_of(buffer), draw(buffer, numbers)
    for _ in range(numbers // 8 if way >= 100 - _BY_WEIGHT else 0):
        rival = draw(buffer, numbers)
        feature = (
            rival if abs(weights[0, label, rival]) > abs(weights[0, label, feature]) else feature
        )
    return int(feature)


@helper
def _judge_trial(buffer: Buffer, place: int) -> None:
    """Make a rule of a trial whose gain is beyond chance, and end one that has had its time."""
    trial, sums = trials_of(buffer)[place], trial_sums_of(buffer)
    slopes, bends = load(sums, 2 * LANES * place), load(sums, 2 * LANES * place + LANES)
    slope, bend, prior = lane(slopes, LANES - 1), lane(bends, LANES - 1), splat(f32(_PRIOR))
    # A column whose values repeat may give each its own meaning, so it is tried for ranges too.
    ranges = trial["repeats"] > 0 and trial["feature"] < scaler_of(buffer).shape[1]
    gain, low, high, commonest = f32(0), -1, 0, sums[place, 1, 0]
    for start in range(-1, LANES - 2 if ranges else 0):
        inside, weight = slopes, bends
        if start >= 0:
            commonest = max(commonest, sums[place, 1, start + 1] - sums[place, 1, start])
            inside, weight = (
                slopes - splat(sums[place, 0, start]),
                bends - splat(sums[place, 1, start]),
            )
        outside = splat(slope) - inside
        gains = divide(inside * inside, weight + prior)
        gains = gains + divide(outside * outside, splat(bend) - weight + prior)
        costs = splat(_RANGE_COST if start >= 0 else 0.0) - gains
        costs = where_less(splat(start), load(LANE_NUMBERS, 0), costs, splat(0.0))
        least = lowest(costs)
        if least < -gain:
            gain, low, high = -least, start, first_bit(at_most(costs, least))
    gain -= slope * slope / (bend + f32(_PRIOR))
    if (
        gain > _LEAST_GAIN
        and gain > _chance(buffer, trial["feature"])
        and _add_rule(buffer, place, low, high)
    ):
        return
    spent = (
        bend - commonest * ranges
        > f32(_RANGES_LIFE if ranges else _LIFE) + f32(_LIFE_A_GAIN) * gain
    )
    if spent or trial["rows"] > _MOST_TRIAL_ROWS:
        _end_trial(buffer, place)


@inline
def _chance(buffer: Buffer, feature: int) -> float:
    """Return the gain that luck could give. It grows with the trials and the features tried."""
    rules, known = rules_of(buffer), False
    for rule in range(state_of(buffer)["rules"]):
        known |= rules[FEATURE, rule] == feature
    rows = min(control_of(buffer)[0]["rows"] - state_of(buffer)["concept_start"], 100_000)
    features = 1 if known else scaler_of(buffer).shape[1] + 1
    return float(_LEAST_GAIN + 0.8 * logarithm(f32(1 + rows / 500)) + logarithm(f32(features)))


@helper
def _end_trial(buffer: Buffer, place: int) -> None:
    state, trials, sums = state_of(buffer), trials_of(buffer), trial_sums_of(buffer)
    state["trials"] -= 1
    trials[place] = trials[state["trials"]]
    for part in range(0, 2 * LANES, LANES):
        store(sums, 2 * LANES * place + part, load(sums, 2 * LANES * state["trials"] + part))


@helper
def _add_rule(buffer: Buffer, place: int, low: int, high: int) -> bool:
    """Make a rule of a trial, between two of its thresholds. Without room, only make some."""
    state, rules, weights = state_of(buffer), rules_of(buffer), weights_of(buffer)
    trials, sums = trials_of(buffer), trial_sums_of(buffer)
    if state["rules"] == rules.shape[1]:
        _prune(buffer)
        return True
    trial, rule = trials[place], widen(state["rules"])
    inside, weight = sums[place, 0, high], sums[place, 1, high]
    rules[LOW, rule], rules[HIGH, rule] = -FAR, trial["centre"] + _OFFSETS[high]
    if low >= 0:
        inside, weight = inside - sums[place, 0, low], weight - sums[place, 1, low]
        rules[LOW, rule] = trial["centre"] + _OFFSETS[low]
    outside, rest = sums[place, 0, LANES - 1] - inside, sums[place, 1, LANES - 1] - weight
    region, feature = trial["region"], trial["feature"]
    rules[REGION, rule], rules[FEATURE, rule] = region, feature
    rules[SHARE, rule] = (weight + 0.1) / (weight + rest + 0.2)
    step = f32(_FIRST_STEP) * (inside / (weight + f32(_PRIOR)) - outside / (rest + f32(_PRIOR)))
    column = row_of(buffer).shape[1] + rule
    for label in range(weights.shape[1]):
        weights[0, label, column] = step * (label == trial["label"])
        weights[1, label, column] = weight * rest / (weight + rest + 1e-6)
    state["rules"] += 1
    # Trials like it end too, since what their sums show has just been mended.
    centre = trial["centre"]
    for other in range(state["trials"] - 1, -1, -1):
        alike = trials[other]["region"] == region and trials[other]["feature"] == feature
        if alike and (trials[other]["repeats"] == 0 or trials[other]["centre"] == centre):
            _end_trial(buffer, other)
    return True


@helper
def _prune(buffer: Buffer) -> None:
    """Remove the rule that matters least, of those that have no rule inside them."""
    state, rules, weights = state_of(buffer), rules_of(buffer), weights_of(buffer)
    first, count, parents = row_of(buffer).shape[1], widen(state["rules"]), reach_of(buffer)
    for region in range(2 * count + 1):
        parents[region] = 0
    gone, least = count - 1, f32(FAR)
    for rule in range(count - 1, -1, -1):
        parents[widen(rules[REGION, rule])], worth = 1, f32(0)
        for label in range(state["classes"]):
            worth += weights[0, label, first + rule] ** 2 * weights[1, label, first + rule]
        if worth < least and parents[2 * rule + 1] + parents[2 * rule + 2] == 0:
            gone, least = rule, worth
    for rule in range(gone, count - 1):
        for part in range(len(rules)):
            rules[part, rule] = rules[part, rule + 1]
        rules[REGION, rule] -= 2 * (rules[REGION, rule] > 2 * gone)
        for label in range(weights.shape[1]):
            weights[0, label, first + rule] = weights[0, label, first + rule + 1]
            weights[1, label, first + rule] = weights[1, label, first + rule + 1]
    state["rules"] -= 1
    trials = trials_of(buffer)
    for place in range(state["trials"] - 1, -1, -1):
        if trials[place]["region"] > 2 * gone + 2:
            trials[place]["region"] -= 2
        elif trials[place]["region"] > 2 * gone:
            _end_trial(buffer, place)


@helper
def restart(buffer: Buffer, kept: float, curvature: float) -> None:
    """End the trials, scale the weights by `kept`, and let them move as if they were young."""
    weights, state = weights_of(buffer), state_of(buffer)
    half = weights.size // 2
    for at in range(0, half, LANES):
        store(weights, at, load(weights, at) * splat(kept))
        store(weights, half + at, splat(curvature))
    state["trials"] = 0


def check_rules(rules: Floats, count: int, width: int) -> None:
    """Refuse loaded rules that would lead a kernel out of bounds."""
    regions, features = rules[REGION, :count], rules[FEATURE, :count]
    nested = ((regions >= 0) & (regions <= 2 * np.arange(count))).all()
    require(nested and within(features, 0, width), "a rule is out of range")
