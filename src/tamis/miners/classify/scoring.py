"""Keeping the score of predictions made before their labels were known, and noticing drift."""

from tamis.jit import inline
from tamis.miners.classify.state import NO_CLASS, Records

_ALARM = 3e5  # the likelihood ratio that raises an event; about as many calm rows pass between
_LEAST_CALM_ROWS = 50
_MOST_CALM_ROWS = 1000
_LEAST_ERROR = 0.01


@inline
def tally(state: Records, classes: Records, mistakes: Records, label: int, guess: int) -> None:
    """Count one prediction. A kind of mistake that finds the table full is counted by class."""
    counts = state[0]
    classes[label]["actual"] += 1
    majority = counts["majority"]
    if majority == NO_CLASS or classes[label]["actual"] > classes[majority]["actual"]:
        counts["majority"] = label
    if guess == NO_CLASS:
        return
    classes[guess]["predicted"] += 1
    if guess == label:
        classes[label]["right"] += 1
        counts["right"] += 1
        return
    for place in range(min(counts["mistakes"] + 1, len(mistakes))):
        mistake = mistakes[place]
        if place == counts["mistakes"]:
            mistake["actual"], mistake["predicted"] = label, guess
            counts["mistakes"] += 1
        if mistake["actual"] == label and mistake["predicted"] == guess:
            mistake["rows"] += 1
            return


@inline
def tally_rivals(state: Records, label: int, last: int, majority: int, unanimous: int) -> None:
    """Count how the two baselines did, and the prototypes if they all but agreed."""
    counts = state[0]
    counts["last_right"] += last == label
    counts["majority_right"] += majority == label
    if unanimous != NO_CLASS and not counts["published"]:
        counts["unanimous_error"] += ((unanimous != label) + 1e-9 - counts["unanimous_error"]) / 256


@inline
def mark_progress(state: Records, marks: Records, rows: int) -> None:
    """Note the score at even steps. A full list drops every other mark and doubles the step."""
    counts = state[0]
    if rows < counts["next_mark"]:
        return
    mark = marks[counts["marks"]]
    mark["rows"], mark["right"] = rows, counts["right"]
    mark["majority_right"], mark["last_right"] = counts["majority_right"], counts["last_right"]
    counts["marks"] += 1
    if counts["marks"] == len(marks):
        counts["marks"] //= 2
        counts["mark_stride"] *= 2
        for place in range(counts["marks"]):
            marks[place] = marks[2 * place + 1]
    counts["next_mark"] = rows + counts["mark_stride"]


@inline
def watch_error(state: Records, drifts: Records, wrong: bool, near: bool, rows: int) -> bool:
    """Return whether the error has jumped, by CUSUM tests of odds 2 and 8 times the usual.

    `near` says that the row fell among the prototypes, not in new territory.
    """
    watch = state[0]
    watch["recent_error"] += (wrong + 1e-9 - watch["recent_error"]) / 20
    watch["recent_near_error"] += ((wrong and near) + 1e-9 - watch["recent_near_error"]) / 20
    if watch["calm_rows"] >= _LEAST_CALM_ROWS:
        usual, evidence = max(watch["usual_error"], _LEAST_ERROR), watch["evidence"]
        evidence[0] = max(evidence[0] * (1 + wrong) / (1 + usual), 1.0)
        evidence[1] = max(evidence[1] * (1 + 7 * wrong) / (1 + 7 * usual), 1.0)
        if max(evidence[0], evidence[1]) > _ALARM:
            drift = drifts[watch["drifts"] % len(drifts)]
            drift["rows"], drift["error_before"] = rows, watch["usual_error"]
            drift["error_after"] = watch["recent_error"]
            watch["drifts"] += 1
            watch["calm_rows"] = evidence[0] = evidence[1] = 0.0
            return True
    watch["calm_rows"] = min(watch["calm_rows"] + 1, _MOST_CALM_ROWS)
    watch["usual_error"] += (wrong + 1e-9 - watch["usual_error"]) / max(watch["calm_rows"], 1)
    return False
