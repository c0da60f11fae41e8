"""Polling the experts on a row, and the loop that only predicts."""

from typing import Any

import numpy as np

from tamis.columns.encoding import Features
from tamis.columns.scaler import standardise
from tamis.jit import inline, rolled
from tamis.jit.lanes import LANES, splat, store
from tamis.miners.classify import mixing, networks, voting
from tamis.miners.classify.state import (
    EXPERTS,
    MIXERS,
    NO_CLASS,
    SHARP,
    Codes,
    Floats,
    Model,
    Records,
)
from tamis.miners.classify.work import (
    FAR,
    POINT,
    SHARES,
    Scratch,
    Work,
    begin_work,
    widen,
)

_CLEAR_ERROR = 0.008


@inline
def poll(model: Model, work: Work, rows: Features, row: int, idle: int) -> tuple[np.float32, int]:
    """Gather the experts' votes on a row. Return what `poll_prototypes` does.

    Where `is_clear`, only the prototypes are asked, which halves the time of an easy stream.
    """
    state, width, votes = model.state, rows.shape[1], work.votes
    classes = widen(state[0]["classes"])
    for at in range(0, EXPERTS * votes.shape[1], LANES):
        store(votes, at, splat(0.0))
    blank = standardise(model.scaler, rows, row, work.row[POINT]) == width
    voting.prepare_row(work.row, model.relevance, width)
    turned = (model.control[0]["rows"] + idle) % 2 == 1
    points, entries = model.points, model.entries
    nearest, unanimous = voting.poll_prototypes(state, points, entries, work, blank, turned)
    if classes and nearest == np.float32(FAR):
        votes[SHARP, state[0]["majority"]] = 0.25
    if not classes or state[0]["published"] or is_clear(state, unanimous):
        return nearest, unanimous
    if len(model.linear):
        networks.poll_linear(model.linear, work, classes)
    if len(model.network):
        networks.poll_network(model.network, work, width, classes)
    if mixing.delay_mixer(state, idle) < MIXERS:
        voting.poll_labels(state, model.classes, votes)
        if not blank:
            voting.poll_recent(state, points, entries, work, nearest)
    return nearest, unanimous


@inline
def is_clear(state: Records, unanimous: int) -> bool:
    """Tell whether the prototypes agree, at a time when such agreement is hardly ever wrong."""
    return bool(unanimous != NO_CLASS and state[0]["unanimous_error"] < _CLEAR_ERROR)


@rolled
def predict_rows(
    arrays: tuple[Any, ...],
    scratch: Scratch,
    rows: Features,
    idle: int,
    guesses: Codes,
    shares: Floats,
    ballots: Records,
) -> None:
    """Predict rows that follow `idle` unlabelled ones. `shares` and `ballots` may be empty."""
    model = Model(*arrays)
    state, classes = model.state, widen(model.state[0]["classes"])
    work = begin_work(scratch, classes)
    for row in range(len(rows)):
        _, unanimous = poll(model, work, rows, row, idle + row)
        clear = is_clear(state, unanimous)
        guess = unanimous
        if not clear:
            mixer = mixing.mixer_to_use(state, model.mixers, idle + row)
            guess = mixing.mix(work.votes, model.mixers, mixer, classes)
        guesses[row] = guess
        for label in range(classes if len(shares) else 0):
            doubt = _CLEAR_ERROR / 2
            sure = (label == guess) * (1 - doubt) + doubt / classes
            shares[row, label] = sure if clear else work.votes[SHARES, label]
        if len(ballots):
            ballot = ballots[row]
            ballot["rows"], ballot["idle"] = model.control[0]["rows"], idle + row
            ballot["last"], ballot["majority"] = state[0]["last"], state[0]["majority"]
            ballot["guess"], ballot["unanimous"] = guess, unanimous
            mixing.keep_votes(work.votes, 0 if clear else classes, ballots, row)


@rolled
def poll_first(arrays: tuple[Any, ...], scratch: Scratch, rows: Features) -> None:
    """Leave the first row's voters in the scratch space."""
    model = Model(*arrays)
    work = begin_work(scratch, widen(model.state[0]["classes"]))
    poll(model, work, rows, 0, mixing.ANY_ORDER)
