"""Mixing the experts' votes by online softmax regression.

A mixer is trained only on predictions made at its own label delay, so the latest rows and labels
count for as much as they have earned at that delay, and for nothing where they are untried.
"""

import math

import numpy as np

from tamis.jit import helper, inline
from tamis.jit.lanes import (
    LANES,
    at_most,
    first_bit,
    load,
    lowest,
    minimum,
    multiply_add,
    splat,
    store,
    total,
)
from tamis.miners.classify.scratch import BARRED, FAR, SHARES, costs_to_shares, keep_costs
from tamis.miners.classify.state import (
    BROAD,
    CANDIDATES,
    EXPERTS,
    FIRST_DELAY,
    MIXERS,
    NO_CLASS,
    PRIOR,
    SHARP,
    TIMELESS,
    TIMELESS_EXPERTS,
    Floats,
    Records,
)

ANY_ORDER = 2**62
"""The delay of rows that have no place in the stream."""
_RATE = 0.5
_NEGLIGIBLE = 0.002
_STICKY = 0.3


def seed_mixers(mixers: Records, published: bool) -> None:
    """Begin by trusting the prototypes alone."""
    weights = mixers["weights"][PRIOR : TIMELESS + 1]
    weights[:, SHARP], weights[:, BROAD] = (5, 0) if published else (4, 1)


@inline
def in_runs(state: Records, least_repeats: float) -> bool:
    """Tell whether labels repeat far more often than by chance, and at least this often."""
    repeats, chance = state[0]["repeats"], state[0]["chance_repeats"]
    return bool(repeats >= least_repeats and repeats - chance > _STICKY * (1.1 - chance))


@inline
def timeless_mixer(state: Records) -> int:
    """Return the mixer for rows in any order.

    While labels come in runs, the networks echo the current run, and would be paid for that.
    """
    return PRIOR if in_runs(state, 0.0) or state[0]["published"] else TIMELESS


@inline
def delay_mixer(state: Records, idle: int) -> int:
    """Return the mixer for a row that follows `idle` rows with no label yet, or `MIXERS`."""
    mixer = MIXERS if state[0]["published"] else FIRST_DELAY
    while idle > 0 and mixer < MIXERS:
        mixer += 1
        idle //= 4
    return mixer


@helper
def mix(votes: Floats, mixers: Records, mixer: int, classes: int) -> int:
    """Write each class's probability into `SHARES`, and return the likeliest."""
    stride, weights = votes.shape[1], mixers[mixer]["weights"]
    leasts = splat(FAR)
    for at in range(0, classes, LANES):
        logits = splat(0.0)
        for expert in range(EXPERTS if mixer >= FIRST_DELAY else TIMELESS_EXPERTS):
            logits = multiply_add(load(votes, expert * stride + at), splat(weights[expert]), logits)
        leasts = minimum(keep_costs(votes, SHARES, at, logits), leasts)
    least, best = lowest(leasts), classes - 1
    for at in range(0, classes, LANES):
        found = first_bit(at_most(load(votes, SHARES * stride + at), least))
        best = min(best, at + found) if found < LANES else best
    costs_to_shares(votes, SHARES, classes, least)
    return best


@inline
def mixer_to_use(state: Records, mixers: Records, idle: int) -> int:
    """Return the mixer of this delay if it has been tried, or else the timeless one."""
    mixer = delay_mixer(state, idle)
    return mixer if mixer < MIXERS and mixers[mixer]["energy"] else timeless_mixer(state)


@inline
def train_mixers(
    votes: Floats, state: Records, mixers: Records, idle: int, label: int, classes: int
) -> int:
    """Train the mixer of this delay, and the timeless one, on the votes that a row got.

    Return what `mixer_to_use` predicted before that.
    """
    timeless, delayed, guess = timeless_mixer(state), delay_mixer(state, idle), NO_CLASS
    if delayed < MIXERS:
        if not mixers[delayed]["energy"]:
            mixers[delayed] = mixers[timeless]
            mixers[delayed]["energy"] = 1e-3
        guess = mix(votes, mixers, delayed, classes)
        _train(votes, mixers, delayed, label, classes)
    if timeless != PRIOR or guess == NO_CLASS:
        timeless_guess = mix(votes, mixers, timeless, classes)
        guess = timeless_guess if guess == NO_CLASS else guess
        _train(votes, mixers, timeless, label, classes)
    return guess


@helper
def _train(votes: Floats, mixers: Records, mixer: int, label: int, classes: int) -> None:
    if mixer == PRIOR or not 0 <= label < classes:
        return
    error, stride, trained = 1 - votes[SHARES, label], votes.shape[1], mixers[mixer]
    trained["energy"] += error * error + 1e-6 - 0.001 * trained["energy"]
    if error < _NEGLIGIBLE:
        return
    rate = np.float32(_RATE / math.sqrt(abs(trained["energy"]) + 1))
    for expert in range(EXPERTS if mixer >= FIRST_DELAY else TIMELESS_EXPERTS):
        expected = splat(0.0)
        for at in range(0, classes, LANES):
            shares = load(votes, SHARES * stride + at)
            expected = multiply_add(shares, load(votes, expert * stride + at), expected)
        trained["weights"][expert] += rate * (votes[expert, label] - total(expected))


@inline
def keep_votes(votes: Floats, classes: int, ballots: Records, row: int) -> None:
    """Write the votes for the likeliest classes on a ballot. This spoils `SHARES`."""
    for place in range(CANDIDATES):
        best = NO_CLASS
        for label in range(classes if place < classes else 0):
            if best == NO_CLASS or votes[SHARES, label] > votes[SHARES, best]:
                best = label
        ballots[row]["candidates"][place] = best
        if best != NO_CLASS:
            votes[SHARES, best] = -1.0
            for expert in range(EXPERTS):
                ballots[row]["votes"][place, expert] = votes[expert, best]


@inline
def recall_votes(votes: Floats, ballots: Records, row: int, label: int) -> tuple[int, int]:
    """Lay out a ballot's votes. Return the label's place among them, or -1, and their number."""
    found, count = NO_CLASS, 0
    store(votes, BARRED * LANES, splat(FAR))
    for place in range(CANDIDATES):
        candidate = ballots[row]["candidates"][place]
        found = place if candidate == label else found
        count += candidate != NO_CLASS
        votes[BARRED, place] = 0.0 if candidate != NO_CLASS else FAR
        for expert in range(EXPERTS):
            votes[expert, place] = ballots[row]["votes"][place, expert]
    return found, count
