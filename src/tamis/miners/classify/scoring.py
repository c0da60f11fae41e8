"""Keeping the score of predictions made before their labels were known, and noticing drift."""

import numpy as np

from tamis.core.buffer import Buffer
from tamis.jit import helper, inline
from tamis.jit.lanes import tag_of
from tamis.miners.classify.mixing import base_rate
from tamis.miners.classify.softmax import f32, logarithm
from tamis.miners.classify.state import (
    FINAL,
    NO_CLASS,
    classes_of,
    control_of,
    drifts_of,
    marks_of,
    mistakes_of,
    poll_of,
    ranks_of,
    shares_of,
    state_of,
    widen,
)

_ALARM = 3e5  # the likelihood ratio that raises an event; about as many calm rows pass between
_LEAST_CALM_ROWS = 50
MOST_CALM_ROWS = 1000
_LEAST_ERROR = 0.01
_LEAST_ODDS, _OCTAVES = 2.0**-20, 32
_GRACE = 0.01  # of the base rates' loss, so that a lead can be started
_FULL_BIN = 2**32 - 1
NEGLECT = 0.05  # of a class's rows


@inline
def tally(buffer: Buffer, label: int, guess: int, weight: np.float32) -> None:
    """Count one prediction. A kind of mistake that finds the table full is counted by class."""
    state, classes, mistakes = state_of(buffer), classes_of(buffer), mistakes_of(buffer)
    known, majority = classes[label], state["majority"]
    control_of(buffer)[0]["rows"] += 1
    state["classes"] = max(state["classes"], label + 1)
    known["actual"] += 1
    known["mass"] += weight
    state["mass"] += weight
    known["log_mass"] = logarithm(f32(known["mass"]))
    if majority == NO_CLASS or known["actual"] > classes[majority]["actual"]:
        state["majority"] = label
    if guess == NO_CLASS:
        return
    classes[guess]["predicted"] += 1
    if guess == label:
        known["right"] += 1
        state["right"] += 1
        return
    for place in range(min(state["mistakes"] + 1, len(mistakes))):
        mistake = mistakes[place]
        if place == state["mistakes"]:
            mistake["actual"], mistake["predicted"] = label, guess
            state["mistakes"] += 1
        if mistake["actual"] == label and mistake["predicted"] == guess:
            mistake["rows"] += 1
            return


@inline
def tally_poll(buffer: Buffer, label: int) -> None:
    """Score all but the guess of a row that has just been predicted."""
    state, unanimous = state_of(buffer), widen(poll_of(buffer)["unanimous"])
    if state["classes"]:
        tally_probabilities(buffer, label)
    tally_rivals(buffer, label, widen(state["last"]), widen(state["majority"]), unanimous)


@helper
def tally_rivals(buffer: Buffer, label: int, last: int, majority: int, unanimous: int) -> None:
    """Count how the two baselines did, and the prototypes if they all but agreed."""
    state, known = state_of(buffer), classes_of(buffer)[label]
    state["last_right"] += last == label
    state["majority_right"] += majority == label
    wrong = f32(unanimous != NO_CLASS and unanimous != label) + f32(1e-9)
    if unanimous != NO_CLASS and not state["published"]:
        state["unanimous_error"] += (wrong - state["unanimous_error"]) * f32(1 / 256)
    before = known["overlooked"]
    known["overlooked"] += (wrong - before) / f32(min(known["actual"] + 1, 128))
    state["neglected"] += np.int16(known["overlooked"] > f32(NEGLECT)) - np.int16(
        before > f32(NEGLECT)
    )


@helper
def tally_probabilities(buffer: Buffer, label: int) -> None:
    """Score `FINAL`: add up the log loss, and count each class's odds in bins of equal ratio.

    A class that was yet to come counts as having had half a row's share.
    """
    state, shares, ranks = state_of(buffer), shares_of(buffer), ranks_of(buffer)
    share = base = f32(0.5) / f32(control_of(buffer)[0]["rows"] + 1)
    if label < state["classes"] and shares[FINAL, label] > 0:
        share, base = shares[FINAL, label], base_rate(buffer, label)
    state["scored"] += 1
    loss, base_loss = -logarithm(share), -logarithm(base)
    state["loss"] += loss
    state["base_loss"] += base_loss
    state["lead"] = max(state["lead"] + base_loss * f32(1 + _GRACE) - loss, f32(0))
    bins = ranks.shape[2]
    for other in range(min(state["classes"], len(ranks))):
        share = shares[FINAL, np.uint64(other)]
        ratio = f32(1) + share / (f32(1.0000001) - share) * f32(1 / _LEAST_ODDS)
        # The bits of a float rise almost as its logarithm does.
        octaves = tag_of(ratio, 0x7FFF_FFFF) - tag_of(f32(1), 0x7FFF_FFFF)
        place = np.uint64(min(max(octaves, 0) * bins // (_OCTAVES << 23), bins - 1))
        where = np.uint64(other), np.uint64(other == label), place
        ranks[where] += np.uint32(1)
        if ranks[where] == _FULL_BIN:
            _halve_ranks(buffer, other)


@helper
def _halve_ranks(buffer: Buffer, label: int) -> None:
    ranks = ranks_of(buffer)
    for place in range(ranks.shape[2]):
        ranks[label, 0, place] //= 2
        ranks[label, 1, place] //= 2


@inline
def mark_progress(buffer: Buffer) -> None:
    """Note the score at even steps. A full list drops every other mark and doubles the step."""
    state, marks, rows = state_of(buffer), marks_of(buffer), control_of(buffer)[0]["rows"]
    if rows < state["next_mark"]:
        return
    mark = marks[state["marks"]]
    mark["rows"], mark["right"] = rows, state["right"]
    mark["majority_right"], mark["last_right"] = state["majority_right"], state["last_right"]
    state["marks"] += 1
    if state["marks"] == len(marks):
        state["marks"] //= 2
        state["mark_stride"] *= 2
        for place in range(state["marks"]):
            marks[place] = marks[2 * place + 1]
    state["next_mark"] = rows + state["mark_stride"]


@inline
def watch_error(buffer: Buffer, is_wrong: bool, near: bool) -> bool:
    """Return whether the error has jumped, by CUSUM tests of odds 2 and 8 times the usual.

    `near` says that the row fell among the prototypes, not in new territory.
    """
    watch, wrong, one = state_of(buffer), f32(is_wrong) + f32(1e-9), f32(1)
    watch["recent_error"] += (wrong - watch["recent_error"]) * f32(1 / 20)
    watch["recent_near_error"] += (
        wrong * f32(near) + f32(1e-9) - watch["recent_near_error"]
    ) * f32(1 / 20)
    if watch["calm_rows"] >= _LEAST_CALM_ROWS:
        usual, evidence = max(watch["usual_error"], f32(_LEAST_ERROR)), watch["evidence"]
        evidence[0] = max(evidence[0] * (one + wrong) / (one + usual), one)
        evidence[1] = max(evidence[1] * (one + f32(7) * wrong) / (one + f32(7) * usual), one)
        if max(evidence[0], evidence[1]) > _ALARM:
            drift = drifts_of(buffer)[watch["drifts"] % len(drifts_of(buffer))]
            drift["rows"], drift["error_before"] = (
                control_of(buffer)[0]["rows"],
                watch["usual_error"],
            )
            drift["error_after"] = watch["recent_error"]
            watch["drifts"] += 1
            watch["calm_rows"] = evidence[0] = evidence[1] = 0.0
            return True
    watch["calm_rows"] = min(watch["calm_rows"] + one, f32(MOST_CALM_ROWS))
    watch["usual_error"] += (wrong - watch["usual_error"]) / max(watch["calm_rows"], one)
    return False
