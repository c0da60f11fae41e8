"""From votes to probabilities, and from those to a decision.

A mixer weighs the votes by online softmax regression. It is trained only on predictions made at
its own label delay, so the latest rows and labels count for as much as they have earned at that
delay. Its answer is then blended with the classes' base rates, in the proportion that has had the
least log loss: votes that know nothing leave the base rates as they are.
"""

import numpy as np

from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import (
    LANES,
    divide,
    load,
    multiply_add,
    splat,
    square_root,
    store,
    total,
    where_less,
)
from tamis.miners.classify.softmax import LANE_NUMBERS, LOG_VOTE, exp_minus, f32, thinned, to_shares
from tamis.miners.classify.state import (
    BROAD,
    CANDIDATES,
    CLEAR,
    DELAY_BANDS,
    FAR,
    FINAL,
    FIRST_DELAY,
    FIXED,
    LIFT,
    MIXED,
    NO_CLASS,
    RATE,
    RECENT,
    RECENT_NEAREST,
    RULES,
    SHARP,
    TIMELESS,
    TIMELESS_ASKED,
    TRUST,
    VOTERS,
    Floats,
    Records,
    classes_of,
    control_of,
    mixers_of,
    poll_of,
    shares_of,
    state_of,
    votes_of,
    widen,
)

ANY_ORDER = 2**62
"""The delay of rows that have no place in the stream."""
LONG_DELAY = 4 ** (DELAY_BANDS - 2)
"""From this delay on, the latest rows and labels have no vote."""
_STICKY = 0.3
_MOST_TRUST = 0.9999
_PRIOR_DRIFTS = 0.25  # expected in as many rows as have been seen
_STEADY_ROWS = 2000  # without a drift, after which a stream is taken for steady
_DECIDING_TRUST = 0.8
_FEW_ROWS = 32  # which only prototypes can learn from
_TRUST_MEMORY = 500.0
# A mixer's rate, and the share of its record that an error displaces. Only a mixer that is told at
# once how it did can afford to be quick.
_STREAM_PACE, _STEADY_PACE = (0.5, 0.012), (0.3, 0.003)
_VOTE_STEPS = 2048  # to the unit, on a ballot


def seed_mixers(mixers: Floats, published: bool) -> None:
    """Begin by trusting the prototypes and the base rates."""
    mixers[:] = 0
    weights = mixers[:FIRST_DELAY, 0]
    if published:
        weights[:, SHARP], weights[:, TRUST] = 5, 1
        return
    weights[:, [SHARP, BROAD, LIFT, RATE, TRUST]] = 4, 1, 0.5 / LOG_VOTE, 0.5 / LOG_VOTE, 0.98
    weights[TIMELESS, [SHARP, BROAD, LIFT, RATE, RULES, TRUST]] = 2, 0.5, 2, 3, 3, 0.9
    weights[CLEAR, [RATE, TRUST]] = 1 / LOG_VOTE, _MOST_TRUST


@inline
def in_runs(buffer: Buffer, least_repeats: float) -> bool:
    """Tell whether labels repeat far more often than by chance, and at least this often."""
    repeats, chance = state_of(buffer)["repeats"], state_of(buffer)["chance_repeats"]
    return bool(repeats >= least_repeats and repeats - chance > f32(_STICKY) * (f32(1.1) - chance))


@inline
def timeless_mixer(buffer: Buffer) -> int:
    """Return the mixer for rows in any order.

    While labels come in runs, the other voters echo the current run, and would be paid for that.
    """
    young = control_of(buffer)[0]["rows"] < _FEW_ROWS
    return FIXED if young or in_runs(buffer, 0.0) or state_of(buffer)["published"] else TIMELESS


@inline
def delay_mixer(buffer: Buffer, idle: int) -> int:
    """Return the mixer for a row that follows `idle` rows with no label yet."""
    mixer = FIRST_DELAY
    while idle > 0 and mixer < len(mixers_of(buffer)) - 1:
        mixer += 1
        idle //= 4
    return mixer


@inline
def mixer_to_use(buffer: Buffer, idle: int) -> int:
    """Return the mixer of this delay if it has been tried, or else of the next longer one."""
    mixers = mixers_of(buffer)
    mixer = len(mixers) if idle >= ANY_ORDER else delay_mixer(buffer, idle)
    while mixer < len(mixers) and not mixers[mixer, 1, TRUST]:
        mixer = mixer + 1 if idle else len(mixers)
    return mixer if mixer < len(mixers) else timeless_mixer(buffer)


@inline
def begin_mixer(buffer: Buffer, mixer: int) -> None:
    """Let an untried mixer start from the timeless one, with half the trust."""
    mixers, source = mixers_of(buffer), FIXED if in_runs(buffer, 0.0) else TIMELESS
    if not mixers[mixer, 1, TRUST]:
        store(mixers, 2 * LANES * mixer, load(mixers, 2 * LANES * source))
        mixers[mixer, 0, TRUST], mixers[mixer, 1, TRUST] = min(mixers[mixer, 0, TRUST], 0.5), 1e-3
        if mixer == FIRST_DELAY:
            mixers[mixer, 0, RECENT] = mixers[mixer, 0, RECENT_NEAREST] = 1


@helper
def mix(buffer: Buffer, mixer: int, classes: int) -> int:
    """Write each class's probability into `MIXED`, and return the likeliest."""
    votes, shares = votes_of(buffer), shares_of(buffer)
    weights, highest, best = load(mixers_of(buffer), 2 * LANES * mixer), f32(-FAR), 0
    for label in range(classes):
        shares[MIXED, np.uint64(label)] = logit = total(weights * load(votes, label * LANES))
        best = label if logit > highest else best
        highest = max(highest, logit)
    to_shares(buffer, MIXED, classes, highest)
    return best


@inline
def base_rate(buffer: Buffer, label: int) -> np.float32:
    """Return a class's share of the rows so far."""
    state = state_of(buffer)
    return f32(classes_of(buffer)[np.uint64(label)]["mass"]) / f32(state["mass"])


@inline
def _most_trust(buffer: Buffer, idle: int) -> np.float32:
    """Return how far a mixer may be believed, given that `idle` rows' labels are still unknown.

    The concept may have changed in those rows. On a stream that has changed before, they also
    stake no more log loss than has been gained over the base rates.
    """
    state, unknown = state_of(buffer), f32(idle)
    rows = f32(control_of(buffer)[0]["rows"])
    most = rows / (rows + unknown * (f32(_PRIOR_DRIFTS) + f32(state["drifts"])))
    if not state["drifts"] and not in_runs(buffer, 0.0):
        return max(most, f32(_DECIDING_TRUST) * min(rows * f32(1 / _STEADY_ROWS), f32(1)))
    usual = (f32(state["base_loss"]) + f32(1)) / f32(state["scored"] + 1)
    stake = state["lead"] / (unknown * min(f32(1.5) * usual, f32(1)))
    return min(most, f32(1) - exp_minus(stake))


@helper
def decide(buffer: Buffer, mixer: int, idle: int) -> int:
    """Mix the votes, write the probabilities into `FINAL`, and return the class to predict."""
    state, classes, shares = state_of(buffer), classes_of(buffer), shares_of(buffer)
    mix(buffer, mixer, widen(state["classes"]))
    trust = deciding = mixers_of(buffer)[mixer, 0, TRUST]
    if 0 < idle < ANY_ORDER and not state["published"]:
        trust = min(trust, _most_trust(buffer, idle))
        # However long labels have been missing, the votes are still the best guess.
        deciding = max(trust, min(deciding, f32(_DECIDING_TRUST)))
    scale, best, highest = f32(1) / f32(state["mass"]), 0, f32(-1)
    for label in range(state["classes"]):
        known, mixed = classes[np.uint64(label)], shares[MIXED, np.uint64(label)]
        base = scale * f32(known["mass"])
        shares[FINAL, np.uint64(label)] = trust * mixed + (f32(1) - trust) * base
        share = deciding * mixed + (f32(1) - deciding) * base
        stake = share * known["cost"]
        if state["balanced"]:
            stake /= f32(known["mass"])
        if state["threshold"] and label != state["majority"]:
            stake = stake * f32(FAR) if share >= state["threshold"] else f32(0)
        best = label if stake > highest else best
        highest = max(highest, stake)
    return best


@helper
def train_weights(
    buffer: Buffer, mixer: int, label: int, classes: int, weight: np.float32, boost: np.float32
) -> None:
    """Step down the log loss of `MIXED`, more gently for a voter that has swayed it of late."""
    votes, shares, mixers = votes_of(buffer), shares_of(buffer), mixers_of(buffer)
    error = f32(1) - shares[MIXED, label]
    weight = thinned(error, weight, boost)
    if weight == 0 or mixer == FIXED:
        return
    slopes, at = load(votes, label * LANES), 2 * LANES * mixer
    for other in range(classes):
        share = splat(-shares[MIXED, np.uint64(other)])
        slopes = multiply_add(share, load(votes, other * LANES), slopes)
    voters = splat(VOTERS if mixer >= FIRST_DELAY else RULES if mixer == CLEAR else RECENT)
    rate, fading = _STREAM_PACE if mixer == FIRST_DELAY else _STEADY_PACE
    slopes = where_less(load(LANE_NUMBERS, 0), voters, slopes * splat(weight), splat(0.0))
    # Only errors age the record, or a rare class would meet a new mixer each time.
    kept = splat(f32(1) - error * error * f32(fading))
    kept = where_less(load(LANE_NUMBERS, 0), voters, kept, splat(1.0))
    energy = multiply_add(slopes, slopes, load(mixers, at + LANES) * kept) + splat(1e-12)
    step = divide(slopes * splat(rate), square_root(energy + splat(0.3)))
    store(mixers, at, load(mixers, at) + step)
    store(mixers, at + LANES, energy)


@inline
def train_trust(
    buffer: Buffer, mixer: int, mixed: np.float32, base: np.float32, weight: np.float32
) -> None:
    """Take a Newton step, given the probabilities that the mixer and the base rates gave."""
    mixers = mixers_of(buffer)
    if mixer != FIXED:
        trust = mixers[mixer, 0, TRUST]
        slope = weight * (mixed - base) / (base + trust * (mixed - base))
        energy = mixers[mixer, 1, TRUST] + slope * slope
        trust = trust + slope / (energy + f32(10))
        mixers[mixer, 0, TRUST] = min(trust, f32(_MOST_TRUST)) if trust > 0 else f32(0)
        mixers[mixer, 1, TRUST] = min(energy, f32(_TRUST_MEMORY))


@helper
def cast_ballot(buffer: Buffer, ballots: Records, row: int, idle: int, guess: int) -> None:
    """Write down a prediction, with the votes for the likeliest classes. This spoils `FINAL`."""
    state, votes, shares, ballot = (
        state_of(buffer),
        votes_of(buffer),
        shares_of(buffer),
        ballots[row],
    )
    ballot["rows"], ballot["idle"] = control_of(buffer)[0]["rows"], min(idle, LONG_DELAY)
    ballot["last"], ballot["majority"] = state["last"], state["majority"]
    ballot["guess"], ballot["unanimous"] = guess, poll_of(buffer)["unanimous"]
    for place in range(min(CANDIDATES, state_of(buffer)["classes"])):
        best = 0
        for label in range(state_of(buffer)["classes"]):
            best = label if shares[FINAL, label] > shares[FINAL, best] else best
        ballot["candidates"][place] = best
        ballot["final"][place], ballot["mixed"][place] = shares[FINAL, best], shares[MIXED, best]
        shares[FINAL, best] = -1.0
        for voter in range(VOTERS):
            ballot["votes"][place, voter] = min(
                max(votes[best, voter] * _VOTE_STEPS, -32_000), 32_000
            )
    if poll_of(buffer)["depth"] < TIMELESS_ASKED:
        ballot["mixed"][0] = 0  # too few have voted for a mixer to learn from it


@helper
def learn_from_ballot(
    buffer: Buffer, ballots: Records, row: int, label: int, weight: np.float32, boost: np.float32
) -> None:
    """Train the mixer of a ballot's delay, and write its probabilities into `FINAL`.

    The classes that were no candidates share what is left as they do the rows.
    """
    votes, shares, ballot = votes_of(buffer), shares_of(buffer), ballots[row]
    count, found, rest, final_rest, mixed_rest = 0, NO_CLASS, f32(1), f32(1), f32(1)
    while count < min(CANDIDATES, len(votes)) and ballot["candidates"][count] != NO_CLASS:
        found = count if ballot["candidates"][count] == label else found
        rest -= base_rate(buffer, widen(ballot["candidates"][count]))
        final_rest -= ballot["final"][count]
        mixed_rest -= ballot["mixed"][count]
        for voter in range(LANES):
            votes[count, voter] = ballot["votes"][count, voter] * f32(1 / _VOTE_STEPS)
        count += 1
    rest, classes = max(rest, f32(1e-9)), state_of(buffer)["classes"]
    if ballot["mixed"][0] and label < classes and not state_of(buffer)["published"]:
        mixer, base = delay_mixer(buffer, widen(ballot["idle"])), base_rate(buffer, label)
        begin_mixer(buffer, mixer)
        mixed = max(mixed_rest, f32(1e-7)) * min(base / rest, f32(1))
        if found != NO_CLASS:
            mix(buffer, mixer, count)
            mixed = shares[MIXED, found] * (f32(1) - mixed_rest)
            train_weights(buffer, mixer, found, count, weight, boost)
        train_trust(buffer, mixer, mixed, base, weight)
    for other in range(classes):
        shares[FINAL, other] = max(final_rest, f32(0)) * min(
            base_rate(buffer, other) / rest, f32(1)
        )
    for place in range(count):
        shares[FINAL, ballot["candidates"][place]] = ballot["final"][place]
