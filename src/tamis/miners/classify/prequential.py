"""Prequential learning: each row is predicted, then scored, then learnt.

`run_rows` does all of that, and all the upkeep that falls between rows. It allocates nothing.
"""

import numpy as np

from tamis.columns.encoding import Features
from tamis.columns.scaler import observe, standardise
from tamis.core.buffer import Buffer
from tamis.core.granularity import end_frame, next_interval
from tamis.jit import helper, inline, lean
from tamis.miners.classify import concepts, mixing, prototypes, rules, scoring, softmax, voting
from tamis.miners.classify.mixing import ANY_ORDER, LONG_DELAY
from tamis.miners.classify.scaling import follow_scale
from tamis.miners.classify.softmax import f32
from tamis.miners.classify.state import (
    BY_TREND,
    CHANGE,
    CLEAR,
    FINAL,
    FIXED,
    LEARNT,
    MIXED,
    NO_CLASS,
    POINT,
    PROTOTYPES_ASKED,
    SEEN,
    STREAM_ASKED,
    TIMELESS,
    TIMELESS_ASKED,
    UNASKED,
    UNCAST,
    Codes,
    Floats,
    Records,
    control_of,
    poll_of,
    raw_of,
    row_of,
    scaler_of,
    shares_of,
    shelves_of,
    state_of,
    trace_of,
    trend_of,
    weights_of,
    widen,
)

GUESS, SURENESS, SHARES = range(3)
"""The columns of `answers`: the class, its probability, and as many probabilities as fit."""
ASKING = -1
"""As a delay: the rows are only asked about, and do not pass by in the stream."""
Weighing = tuple[np.float32, np.float32]

_NEAR = 4.0  # times the usual distance to the nearest prototype
_CLEAR_ERROR = 0.008
_HEAVIEST = 64.0  # times the mean weight
_TREND_PACE = 0, 0.0, 2.0, 0.02


@lean
def run_rows(
    buffer: Buffer,
    rows: Features,
    labels: Codes,
    weights: Floats,
    ballots: Records,
    answers: Floats,
    idle: int,
    delay: int,
) -> int:
    """Predict rows that follow `idle` unlabelled ones, learn those with labels, and return `idle`.

    `weights`, `ballots` and `answers` may each be empty. A row with no label casts its ballot, and
    one with a label is scored by its ballot, if that has been cast. With a `delay`, there are more
    rows than labels: each label is learnt after the row that many more places on is predicted.
    """
    state, lag = state_of(buffer), len(rows) - len(labels)
    for row in range(len(labels)):
        label = widen(labels[row])
        if lag or label == NO_CLASS:
            take_row(buffer, rows, row + lag)
            guess = _answer(buffer, idle, _poll(buffer, idle == 0 or idle >= ANY_ORDER), SEEN)[0]
            _report(buffer, answers, row + lag, guess)
            if len(ballots):
                mixing.cast_ballot(buffer, ballots, row + lag, idle, guess)
            if delay != ASKING:
                voting.follow_level(buffer, SEEN)
                poll_of(buffer)["depth"] = UNASKED
            idle += 1
        if label == NO_CLASS:
            continue

        learnt, waited, given, cast, late = (
            control_of(buffer)[0]["rows"],
            idle,
            f32(1),
            False,
            False,
        )
        if len(ballots):
            waited, given = widen(ballots[row]["idle"]), ballots[row]["weight"]
            cast = ballots[row]["rows"] != UNCAST
            late = cast and ballots[row]["rows"] < learnt
        given = weights[row] if len(weights) else given
        weight = given * f32(learnt) / f32(state["mass"]) if learnt else f32(1)
        weighing = min(weight, f32(_HEAVIEST)), softmax.draw_boost(buffer)
        if late:
            _judge_ballot(buffer, ballots, row, label, weighing)

        # A late row is polled again, for what the voters would say of it now.
        take_row(buffer, rows, row)
        clear, level = _poll(buffer, waited == 0 and not late), LEARNT if cast else SEEN
        fresh, mixer = _answer(buffer, ANY_ORDER if late else waited, clear, level)
        guess = widen(ballots[row]["guess"]) if late else fresh
        if not lag:
            _report(buffer, answers, row, guess)
        if not late:
            scoring.tally_poll(buffer, label)
        if label < state["classes"] and not state["published"]:
            _train_mixers(buffer, mixer, ANY_ORDER if late else waited, label, weighing)
            if not clear:
                _train_voters(buffer, label, waited, late, weighing)
        if not cast:
            voting.follow_level(buffer, SEEN)
        _learn(buffer, label, guess, given, weighing[0])

        if state["recalling"]:
            _try_shelves(buffer, label, fresh == label)
        _watch_drift(buffer, label, fresh)
        _follow_budget(buffer)
        if learnt + 1 >= state["next_scaling"]:
            follow_scale(buffer, False)
        poll_of(buffer)["depth"] = UNASKED
        idle = min(idle, delay) if lag else idle if len(ballots) else 0
    return idle


@helper
def take_row(buffer: Buffer, rows: Features, row: int) -> None:
    """Make this the row in hand. If it has just been asked about, its votes are kept."""
    raw, same = raw_of(buffer), True
    for feature in range(np.uint64(rows.shape[1])):
        old, new = raw[0, feature], rows[np.uint64(row), feature]
        same = same and (old == new or (old != old and new != new))
        raw[0, feature] = new
    poll_of(buffer)["depth"] *= same


@inline
def _report(buffer: Buffer, answers: Floats, row: int, guess: int) -> None:
    if len(answers):
        shares = shares_of(buffer)
        answers[row, GUESS] = guess
        answers[row, SURENESS] = f32(np.nan) if guess == NO_CLASS else shares[FINAL, guess]
        for label in range(min(widen(state_of(buffer)["classes"]), answers.shape[1] - SHARES)):
            answers[row, SHARES + label] = shares[FINAL, label]


@helper
def _judge_ballot(
    buffer: Buffer, ballots: Records, row: int, label: int, weighing: Weighing
) -> None:
    ballot = ballots[row]
    if ballot["candidates"][0] != NO_CLASS:
        mixing.learn_from_ballot(buffer, ballots, row, label, weighing[0], weighing[1])
        scoring.tally_probabilities(buffer, label)
    last, majority = widen(ballot["last"]), widen(ballot["majority"])
    scoring.tally_rivals(buffer, label, last, majority, widen(ballot["unanimous"]))
    poll_of(buffer)["depth"] = UNASKED


@inline
def _train_voters(buffer: Buffer, label: int, idle: int, late: bool, weighing: Weighing) -> None:
    """Train the rules and the trend. Of the rows that all together got right, few are needed."""
    (weight, boost), miss = weighing, f32(1) - shares_of(buffer)[FINAL, label]
    sampled = softmax.thinned(miss, weight, boost)
    if sampled == 0:
        return
    boost = boost if sampled == weight else f32(1)
    if len(weights_of(buffer)):
        rules.learn(buffer, label, sampled, boost)
    if idle < LONG_DELAY and len(trend_of(buffer)):
        if late:
            voting.poll_trend(buffer, LEARNT)
        changes, trend = row_of(buffer)[CHANGE], trend_of(buffer)
        softmax.train(
            buffer, trend, changes, len(changes), BY_TREND, label, (sampled, boost), _TREND_PACE
        )


@helper
def ask_prototypes(buffer: Buffer, first_slot: int, count: int) -> None:
    """Scale the row in hand, and let some prototypes vote on it."""
    raw = raw_of(buffer)
    blank = standardise(scaler_of(buffer), raw, 0, row_of(buffer)[POINT]) == raw.shape[1]
    voting.prepare_row(buffer)
    voting.poll_prototypes(buffer, first_slot, 0 if blank else count)
    poll_of(buffer)["depth"] = PROTOTYPES_ASKED


@helper
def ask_rules(buffer: Buffer) -> None:
    """Let the rules vote, if the budget has room for them."""
    if len(weights_of(buffer)):
        rules.vote(buffer)
    poll_of(buffer)["depth"] = TIMELESS_ASKED


@helper
def _poll(buffer: Buffer, may_be_clear: bool) -> bool:
    """Gather the timeless votes that the row in hand lacks. Return whether it is clear.

    It is if the prototypes agree, at a time when such agreement is hardly ever wrong about any
    class. No one else is asked then, which halves the time of an easy stream.
    """
    state, polled = state_of(buffer), poll_of(buffer)
    if polled["depth"] == UNASKED:
        ask_prototypes(buffer, widen(state["recent_slots"]), widen(state["prototypes"]))
    reliable = state["unanimous_error"] < _CLEAR_ERROR and not state["neglected"]
    if may_be_clear and reliable and polled["unanimous"] != NO_CLASS:
        return True
    if polled["depth"] == PROTOTYPES_ASKED and not state["published"]:
        ask_rules(buffer)
    return False


@helper
def _answer(buffer: Buffer, idle: int, clear: bool, level: int) -> tuple[int, int]:
    """Decide on a row that has been polled. Return the guess, and the mixer that was used."""
    state = state_of(buffer)
    mixer = CLEAR if clear else mixing.mixer_to_use(buffer, idle)
    if not state["classes"]:
        return NO_CLASS, FIXED
    if not clear and idle < LONG_DELAY and not state["published"]:
        polled = poll_of(buffer)
        if level != SEEN or polled["depth"] != STREAM_ASKED:
            voting.poll_stream(buffer, level)
        polled["depth"] = STREAM_ASKED if level == SEEN else TIMELESS_ASKED
    return mixing.decide(buffer, mixer, idle), mixer


@helper
def _train_mixers(buffer: Buffer, used: int, idle: int, label: int, weighing: Weighing) -> None:
    """Train the mixer of the row's delay, and the timeless one. `MIXED` is that of `used`."""
    classes, base = widen(state_of(buffer)["classes"]), mixing.base_rate(buffer, label)
    weight, boost = weighing
    for turn in range(1 if used == CLEAR or idle >= ANY_ORDER else 2):
        mixer = CLEAR if used == CLEAR else mixing.timeless_mixer(buffer)
        if turn == 0 and used != CLEAR and idle < ANY_ORDER:
            mixer = mixing.delay_mixer(buffer, idle)
            mixing.begin_mixer(buffer, mixer)
        if mixer != FIXED:
            if turn or mixer != used:
                mixing.mix(buffer, mixer, classes)
            mixing.train_trust(buffer, mixer, shares_of(buffer)[MIXED, label], base, weight)
            mixing.train_weights(buffer, mixer, label, classes, weight, boost)


@helper
def _learn(buffer: Buffer, label: int, guess: int, given: np.float32, weight: np.float32) -> None:
    """Count the row, and let the scaler, the ring and the prototypes learn it."""
    state = state_of(buffer)
    voting.follow_level(buffer, LEARNT)
    scoring.tally(buffer, label, guess, given)
    scoring.mark_progress(buffer)
    if not state["published"]:
        voting.remember_label(buffer, label)
    state["last"] = label
    if observe(scaler_of(buffer), raw_of(buffer), 0, 1.0):
        # A column that has only now begun to vary was left out of the poll.
        ask_prototypes(buffer, widen(state["recent_slots"]), widen(state["prototypes"]))
    # Prototypes cannot learn a part of a row, so a light one is only sometimes taken.
    taken = weight > 0.99 or softmax.draw(buffer, 1024) < f32(1024) * weight
    if taken and voting.has_cells(buffer):
        voting.remember_row(buffer, label)
        prototypes.learn(buffer, label, max(weight, f32(1)))


@helper
def _watch_drift(buffer: Buffer, label: int, guess: int) -> None:
    state, nearest = state_of(buffer), poll_of(buffer)["nearest"]
    usual, step = state["usual_distance"], f32(1) / f32(control_of(buffer)[0]["rows"])
    step = f32(1) + max(f32(0.003), step)  # it settles on the median
    usual = usual * step if nearest > usual else usual / step
    state["usual_distance"] = min(max(usual, f32(1e-9)), f32(1e9))
    if guess != NO_CLASS and scoring.watch_error(
        buffer, guess != label, nearest < f32(_NEAR) * usual
    ):
        # Errors among the prototypes mean that labels have changed, not that rows have moved on.
        overturned = state["recent_near_error"] > state["recent_error"] / 2
        if overturned and not state["published"]:
            concepts.leave(buffer)


@helper
def _follow_budget(buffer: Buffer) -> None:
    """End the frame if it is over or the room is full, and integrate if the controller says so."""
    state, control = state_of(buffer), control_of(buffer)
    held, room, now = widen(state["prototypes"]), widen(state["room"]), float(control[0]["rows"])
    due = held >= room or now >= control[0]["frame_end"]
    if due and end_frame(control, trace_of(buffer), held, room, now):
        prototypes.integrate(buffer)
        next_interval(control, now, 2.0)


@helper
def _try_shelves(buffer: Buffer, label: int, live_is_right: bool) -> None:
    """Let each shelved concept predict the row, in the rows that follow a drift."""
    state = state_of(buffer)
    state["recalling"] -= 1
    for shelf in range(len(shelves_of(buffer))):
        if state["recalling"] > 0 and concepts.is_on_trial(buffer, shelf):
            concepts.swap(buffer, shelf, False)
            count = widen(shelves_of(buffer)[shelf]["prototypes"])
            ask_prototypes(buffer, concepts.first_slot(buffer, shelf), count)
            ask_rules(buffer)
            guess = mixing.mix(buffer, TIMELESS, widen(state["classes"]))
            concepts.swap(buffer, shelf, False)
            concepts.judge(buffer, shelf, guess == label, live_is_right)
