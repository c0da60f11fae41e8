"""A kernel call's scratch space, and the softmax over it."""

from functools import lru_cache
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from tamis.core.budget import allocate
from tamis.jit import inline
from tamis.jit.lanes import (
    LANES,
    Lanes,
    load,
    minimum,
    multiply_add,
    splat,
    store,
    total,
    where_less,
)
from tamis.miners.classify.state import EXPERTS, Floats, Model

widen: Any = np.int64
"""Brings an integer to the one type that kernels are compiled for; `int` would keep its width."""

# Rows of `Work.votes` after the experts'. `BARRED` is 0 for a class and huge for the padding.
BARRED, SHARES, LINEAR_SHARES, NETWORK_SHARES = range(EXPERTS, EXPERTS + 4)
VOTE_ROWS = EXPERTS + 4
FAR = 1e25
TOUCHING = 1e-9  # added to distances, so that their ratios are defined

# Rows of `Work.row`: the scaled row, its stretch (0 where a cell is missing), and so on.
POINT, STRETCH, SHIFT, INPUTS, SLOPES = range(5)
# Rows of `Work.near`: the prototype of each lane, and the hidden units.
DISTANCES, BLOCKS, CLOSENESS, LABELS, HIDDEN = range(5)
_CLASSES, _RELEVANCE = map(Model._fields.index, ("classes", "relevance"))


class Work(NamedTuple):
    """What is known of the row in hand. It takes 56 bytes a class and 20 a feature."""

    votes: Floats
    row: Floats
    near: Floats


Scratch = tuple[Floats, Floats, Floats, Floats]
"""The arrays of `Work`, and one for the votes on a ballot."""


def scratch_for(arrays: tuple[Any, ...]) -> Scratch:
    """Return this thread's scratch space for a model's arrays. Models of one shape share it."""
    return _scratch(get_ident(), len(arrays[_CLASSES]) // LANES, arrays[_RELEVANCE].shape[1])


@lru_cache(16)
def _scratch(_thread: int, class_lanes: int, inputs: int) -> Scratch:
    shapes = {
        "votes": (VOTE_ROWS, (class_lanes + 1) * LANES),
        "row": (SLOPES + 1, inputs),
        "near": (HIDDEN + 1, LANES),
        "recalled": (VOTE_ROWS, LANES),
    }
    floats = np.dtype(np.float32)
    arrays = allocate({name: (floats, shape) for name, shape in shapes.items()})
    return arrays["votes"], arrays["row"], arrays["near"], arrays["recalled"]


@inline
def voter_slot(near: Floats, index: int) -> int:
    """Return the slot of the prototype that a lane found."""
    return int(near[BLOCKS, index]) * LANES + index


@inline
def where_equal(numbers: Lanes, number: float | np.float32, then: Lanes, otherwise: Lanes) -> Lanes:
    """Pick from `then` in the lanes that hold this whole number."""
    gap = numbers - splat(number)
    return where_less(gap * gap, splat(0.5), then, otherwise)


@inline
def begin_work(scratch: Scratch, classes: int) -> Work:
    """Clear what an earlier call left, and let only the first `classes` columns win."""
    votes, row, near, recalled = scratch
    for floats in (votes, row, near, recalled):
        for at in range(0, floats.size, LANES):
            store(floats, at, splat(0.0))
    for label in range(classes, votes.shape[1]):
        votes[BARRED, label] = FAR
    return Work(votes, row, near)


@inline
def exp_minus(values: Lanes) -> Lanes:
    """Return about `exp(-values)`. It is only arithmetic, so every machine agrees."""
    power = multiply_add(minimum(values, splat(16.0)), splat(-1 / 64), splat(1.0))
    return _eighth_power(_eighth_power(power))


@inline
def _eighth_power(values: Lanes) -> Lanes:
    squares = values * values
    return (squares * squares) * (squares * squares)


@inline
def keep_costs(votes: Floats, row: int, first: int, logits: Lanes) -> Lanes:
    """Write and return the costs of 16 classes: minus their logits, and huge for the padding."""
    costs = load(votes, BARRED * votes.shape[1] + first) - logits
    store(votes, row * votes.shape[1] + first, costs)
    return costs


@inline
def costs_to_shares(votes: Floats, row: int, classes: int, least: np.float32) -> None:
    """Turn a row of costs, which are minus logits, into probabilities."""
    start = row * votes.shape[1]
    sums = splat(0.0)
    for at in range(start, start + classes, LANES):
        odds = exp_minus(load(votes, at) - splat(least))
        store(votes, at, odds)
        sums = sums + odds
    scale = splat(np.float32(1) / total(sums))
    for at in range(start, start + classes, LANES):
        store(votes, at, load(votes, at) * scale)
