"""Prequential learning: each row is predicted, then scored, then learnt."""

from typing import Any

import numpy as np

from tamis.columns.encoding import Features
from tamis.columns.scaler import observe, standardise
from tamis.core.granularity import end_frame, next_interval
from tamis.jit import inline, lean
from tamis.jit.lanes import LANES, splat, store
from tamis.miners.classify import mixing, networks, prototypes, scoring, voting
from tamis.miners.classify.scratch import (
    BARRED,
    FAR,
    LINEAR_SHARES,
    POINT,
    SHARES,
    Scratch,
    Work,
    begin_work,
    widen,
)
from tamis.miners.classify.state import (
    EXPERTS,
    MIXERS,
    NO_CLASS,
    SHARP,
    UNCAST,
    Codes,
    Floats,
    Model,
    Records,
)

_CONTEST = 30.0  # past this ratio of distances to two classes, a row says little about features
_FEW_ROWS = 256  # so early, a far row says nothing against the prototype nearest to it
_NEAR = 4.0  # times the usual distance to the nearest prototype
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


@lean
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


@lean
def poll_first(arrays: tuple[Any, ...], scratch: Scratch, rows: Features) -> None:
    """Leave the first row's voters in the scratch space."""
    model = Model(*arrays)
    work = begin_work(scratch, widen(model.state[0]["classes"]))
    poll(model, work, rows, 0, mixing.ANY_ORDER)


@lean
def learn_rows(
    arrays: tuple[Any, ...],
    scratch: Scratch,
    rows: Features,
    labels: Codes,
    ballots: Records,
    guesses: Codes,
    idle: int,
) -> tuple[int, int, bool]:
    """Predict, score and learn rows, until they end or the scale is due a look.

    With `ballots`, rows are scored by those. Return how many rows were taken, `idle` after them,
    and whether the scale is due.
    """
    model = Model(*arrays)
    state = model.state
    work, recalled = begin_work(scratch, widen(state[0]["classes"])), scratch[3]
    row, scored = 0, False
    while row < len(rows):
        label, idle = widen(labels[row]), ballots[row]["idle"] if len(ballots) else idle
        nearest, unanimous = poll(model, work, rows, row, idle)
        clear = is_clear(state, unanimous)
        if not scored:
            if len(ballots) and UNCAST < ballots[row]["rows"] < model.control[0]["rows"]:
                guess = _judge_late(state, model.mixers, recalled, ballots, row, label)
            else:
                guess = _judge(state, model.mixers, work.votes, idle, unanimous, label)
            guesses[row] = guess
            if label == NO_CLASS:
                row, idle = row + 1, idle + 1
                continue
            _score(model, label, guess, nearest)
            work.votes[BARRED, label] = 0
            # A column that has only now begun to vary was left out of the poll.
            scored = observe(model.scaler, rows, row, 1.0)
            if scored:
                continue
        _learn(model, work, label, nearest, clear)
        row, idle, scored = row + 1, 0, False
        if model.control[0]["rows"] >= state[0]["next_scaling"]:
            return row, idle, True
    return row, idle, False


@inline
def _judge(
    state: Records, mixers: Records, votes: Floats, idle: int, unanimous: int, label: int
) -> int:
    """Return the prediction for a row that has just been polled, and learn how good it was."""
    guess, classes = unanimous, widen(state[0]["classes"])
    if classes and not is_clear(state, unanimous):
        if label == NO_CLASS:
            return mixing.mix(votes, mixers, mixing.mixer_to_use(state, mixers, idle), classes)
        guess = mixing.train_mixers(votes, state, mixers, idle, label, classes)
    if label != NO_CLASS:
        scoring.tally_rivals(state, label, state[0]["last"], state[0]["majority"], unanimous)
    return guess


@inline
def _judge_late(
    state: Records, mixers: Records, votes: Floats, ballots: Records, row: int, label: int
) -> int:
    """Like `_judge`, by the votes that the row got when it came. `votes` is scratch."""
    late = ballots[row]
    place, candidates = mixing.recall_votes(votes, ballots, row, label)
    if place != NO_CLASS:
        mixing.train_mixers(votes, state, mixers, late["idle"], place, candidates)
    scoring.tally_rivals(state, label, late["last"], late["majority"], widen(late["unanimous"]))
    return int(late["guess"])


@inline
def _score(model: Model, label: int, guess: int, nearest: np.float32) -> None:
    state = model.state
    model.control[0]["rows"] += 1
    rows = model.control[0]["rows"]
    state[0]["classes"] = max(state[0]["classes"], label + 1)
    scoring.tally(state, model.classes, model.mistakes, label, guess)
    scoring.mark_progress(state, model.marks, rows)
    usual = state[0]["usual_distance"]
    step = 1 + max(0.003, 1 / rows)  # it settles on the median
    state[0]["usual_distance"] = min(
        max(usual * step if nearest > usual else usual / step, 1e-9), 1e9
    )
    if guess == NO_CLASS:
        return
    drifted = scoring.watch_error(
        state, model.drifts, guess != label, nearest < _NEAR * usual, rows
    )
    # Errors among the prototypes mean that labels have changed, not that rows have moved on.
    overturned = state[0]["recent_near_error"] > state[0]["recent_error"] / 2
    if drifted and overturned and not state[0]["published"]:
        for slot in range(state[0]["recent_slots"], len(model.entries)):
            model.entries[slot]["weight"] = prototypes.DOUBTED
        state[0]["linear_energy"] = min(state[0]["linear_energy"], 5.0)
        for mixer in range(MIXERS):
            model.mixers[mixer]["energy"] = min(model.mixers[mixer]["energy"], 5.0)


@inline
def _learn(model: Model, work: Work, label: int, nearest: np.float32, clear: bool) -> None:
    state, control = model.state, model.control[0]
    if not state[0]["published"]:
        if not clear:
            _train_networks(model, work, label)
        shares = work.votes[LINEAR_SHARES if len(model.linear) and not clear else SHARP]
        voting.remember_label(state, model.classes, shares, label, control["rows"])
    state[0]["last"] = label
    if voting.has_cells(work.row, model.points.shape[1]):
        voting.remember_row(state, model.points, model.entries, work.row, label)
        _learn_prototypes(model, work, label, nearest > control["threshold"])
    held, room = widen(state[0]["prototypes"]), len(model.entries) - state[0]["recent_slots"]
    now = float(control["rows"])
    if (held >= room or now >= control["frame_end"]) and end_frame(
        model.control, model.trace, held, room, now
    ):
        prototypes.integrate(state, model.points, model.entries, model.classes)
        next_interval(model.control, now, 2.0)


@inline
def _train_networks(model: Model, work: Work, label: int) -> None:
    width, energy = model.points.shape[1], float(networks.input_energy(work.row))
    if len(model.linear):
        networks.train_linear(model.state, model.linear, work, label, energy / (width + 1))
    if len(model.network):
        classes = widen(model.state[0]["classes"])
        networks.train_network(model.network, work, width, classes, label, energy)


@inline
def _learn_prototypes(model: Model, work: Work, label: int, novel: bool) -> None:
    state, control = model.state, model.control[0]
    points, entries = model.points, model.entries
    pair = prototypes.friend_and_foe(work.near, label)
    friend, to_friend, foe, to_foe = pair
    agreed = friend >= 0 and to_friend <= to_foe
    control["births"] += novel
    stores = novel or (friend < 0 and foe < 0)
    if state[0]["published"]:
        if not stores:
            prototypes.follow_paper(entries, friend if agreed else foe, label)
    else:
        # In a long run of one class, as in a sorted file, the others cannot answer back.
        fair = not mixing.in_runs(state, prototypes.LONG_RUNS)
        stores = not agreed or prototypes.is_unsafe(work.votes, label)
        stores |= novel and not prototypes.is_inside(state, work.votes, label, control["rows"])
        stores &= not (agreed and fair and prototypes.is_crowded(state, entries))
        contested = max(to_friend, to_foe) < min(_CONTEST * min(to_friend, to_foe), FAR / 2)
        if fair and contested:
            prototypes.learn_relevance(state, points, model.relevance, work.row, pair)
        if agreed:
            prototypes.confirm(points, entries, work.row, friend, to_friend, to_foe, not stores)
        elif fair and foe >= 0 and (not novel or control["rows"] > _FEW_ROWS):
            prototypes.contradict(entries, work, foe, to_friend, label)
    if not agreed:
        prototypes.release_spent(state, points, entries, work)
    if stores:
        prototypes.store_row(state, points, entries, work.row, label)


@lean
def rehearse(
    arrays: tuple[Any, ...], scratch: Scratch, rows: Features, labels: Codes, for_networks: bool
) -> None:
    """Go over prototypes again: to teach the networks, or to fold in those that had no room.

    Each of these joins a neighbour, or is stored if the neighbours miss it.
    """
    model = Model(*arrays)
    state, points, entries = model.state, model.points, model.entries
    work = begin_work(scratch, widen(state[0]["classes"]))
    for row in range(len(rows)):
        poll(model, work, rows, row, mixing.ANY_ORDER)
        if for_networks:
            _train_networks(model, work, widen(labels[row]))
            continue
        friend, to_friend, _, to_foe = prototypes.friend_and_foe(work.near, labels[row])
        if friend >= 0 and to_friend <= to_foe:
            prototypes.confirm(points, entries, work.row, friend, to_friend, to_foe, True)
        else:
            prototypes.store_row(state, points, entries, work.row, labels[row])
        if state[0]["recent_slots"] + state[0]["prototypes"] == len(entries):
            prototypes.integrate(state, points, entries, model.classes)
