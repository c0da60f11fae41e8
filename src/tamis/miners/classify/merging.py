"""Combining two classifiers, whose scales, categories and classes may all differ."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Encoding, Features
from tamis.miners.classify import resizing
from tamis.miners.classify.mixing import seed_mixers
from tamis.miners.classify.rehearsal import adopt_scale, rehearse
from tamis.miners.classify.scoring import NEGLECT
from tamis.miners.classify.state import (
    BROAD,
    FAR,
    FEATURE,
    HIGH,
    LIFT,
    LOW,
    MISTAKE,
    RATE,
    REGION,
    RULES,
    SHARP,
    TIMELESS,
    TRUST,
    Codes,
    Floats,
    Records,
    State,
)

_SAMPLE = 192
_LESSONS = 6000
_SPOILT = 0.005
_EVEN_TRUST = {SHARP: 2, BROAD: 3, LIFT: 0, RATE: 2, RULES: 1.5, TRUST: 0.98}
_MEANS = ("claims", "hits", "lift", "overlooked")
Matrix = NDArray[np.float64]


def merge(model: State, encoding: Encoding, other: State, theirs: Encoding, codes: Codes) -> None:
    """Add `other` to `model`. `codes` gives the class here of each of its classes."""
    points, entries = resizing.prototypes_of(other)
    values = encoding.translate(theirs, scaling.unscale(other.scaler, points))
    entries["label"] = codes[entries["label"]]
    (rows, labels), (their_rows, their_labels) = _sample(model), _sample(other)
    apart = _errors(model, rows, labels) + _errors(other, their_rows, their_labels)

    scaling.combine(model.scaler, encoding.features, other.scaler, theirs.features)
    share = other.control[0]["rows"] / (model.control[0]["rows"] + other.control[0]["rows"])
    _add_scores(model, other, codes)
    adopt_scale(model.buffer)
    inputs = _input_map(model, encoding, other, theirs)
    _blend_relevance(model, other, inputs, share)
    _blend_rules(model, other, inputs, codes, share)
    _blend_mixers(model, other, share)

    rows = frozen(np.concatenate([rows, encoding.translate(theirs, their_rows)]))
    together = _errors(model, rows, np.concatenate([labels, codes[their_labels]]))
    own_points, own_entries = resizing.prototypes_of(model)
    points = np.concatenate([own_points, scaling.rescale(model.scaler, values)])
    entries = np.concatenate([own_entries, entries])
    if not model.state[0]["published"]:
        model.state[0]["unanimous_error"] = resizing.UNPROVEN
        if together > 1.1 * apart + _SPOILT * len(rows) and len(points):
            _retrain(model, points, entries)
    resizing.share_entries(model, int(model.state[0]["recent_slots"]))
    resizing.set_prototypes(model, points, entries)


def _add_scores(model: State, other: State, codes: Codes) -> None:
    state, added, control = model.state[0], other.state[0], model.control[0]
    classes, theirs, alone = model.classes, other.classes[: len(codes)], not control["rows"]
    for name in ("rows", "rows_before_frame", "interval_end", "frame_start", "frame_end"):
        control[name] += other.control[0]["rows"]
    for name in (*resizing.TOTALS, "mass"):
        state[name] += added[name]
    for name in ("actual", "predicted", "right", "mass"):
        classes[name][codes] += theirs[name]
    classes["log_mass"][codes] = np.log(classes["mass"][codes])
    for name in _MEANS:
        gaps = theirs[name] - classes[name][codes]
        classes[name][codes] += gaps * (theirs["mass"] / classes["mass"][codes])
    state["classes"] = max(state["classes"], codes.max() + 1)
    state["majority"], state["last"] = classes["actual"].argmax(), max(state["last"], 0)
    state["neglected"] = (classes["overlooked"] > np.float32(NEGLECT)).sum()
    resizing.add_ranks(model, other, codes)
    counts: Counter[tuple[int, int]] = Counter()
    for rows, actual, predicted in model.mistakes[: state["mistakes"]].tolist():
        counts[actual, predicted] += rows
    for rows, actual, predicted in other.mistakes[: added["mistakes"]].tolist():
        counts[int(codes[actual]), int(codes[predicted])] += rows
    resizing.set_mistakes(model, np.array([(n, *pair) for pair, n in counts.items()], MISTAKE))
    if alone and (codes == np.arange(len(codes))).all():
        resizing.copy_scores(model, other)
        return
    # Two streams have no one history, so it starts again here.
    state["origin"] = control["rows"], *state[["right", "majority_right", "last_right"]].tolist()
    state["marks"], state["mark_stride"] = 0, resizing.FIRST_MARK
    state["next_mark"], model.marks[:], model.drifts[:] = (
        control["rows"] + resizing.FIRST_MARK,
        0,
        0,
    )


def _input_map(model: State, encoding: Encoding, other: State, theirs: Encoding) -> Matrix:
    """Return the matrix that takes this model's inputs, with their constant, to the other's."""
    corners = scaling.unscale(model.scaler, np.eye(encoding.width + 1, encoding.width))
    scratch = Encoding.restore(theirs.stored())  # translating would teach it categories
    moved = scaling.rescale(other.scaler, scratch.translate(encoding, corners)).astype(np.float64)
    moved[:-1] -= moved[-1]
    return np.column_stack([moved, np.arange(len(moved)) == encoding.width])


def _blend_relevance(model: State, other: State, inputs: Matrix, share: float) -> None:
    logs, links = model.relevance[0, : len(inputs) - 1], np.abs(inputs[:-1, :-1])
    their_logs = np.where(links.any(axis=1), other.relevance[0, links.argmax(axis=1)], logs)
    logs += share * (their_logs - logs)
    model.relevance[1, : len(logs)] = np.exp(logs / 2)


def _blend_rules(model: State, other: State, inputs: Matrix, codes: Codes, share: float) -> None:
    """Average the two regressions. If their rules do not fit side by side, the larger one stays."""
    if not len(model.weights) or not len(other.weights):
        return
    state, room, (mine, theirs) = model.state[0], model.rules.shape[1], inputs.shape
    if state["rules"] and state["rules"] + other.state[0]["rules"] > room:
        if share <= 0.5:
            return
        share, state["rules"] = 1.0, 0
    own, added = int(state["rules"]), min(int(other.state[0]["rules"]), room)
    weights, curvatures = model.weights
    their_weights, their_curvatures = other.weights[:, : len(codes)]
    weights *= 1 - share
    weights[codes, :mine] += share * their_weights[:, :theirs] @ inputs.clip(-4, 4).T
    curvatures[codes, :mine] += (
        their_curvatures[:, :theirs] @ (inputs * (inputs > 0)).clip(0, 1).T * share
    )

    first, their_first = model.relevance.shape[1] + own, other.relevance.shape[1]
    model.weights[:, :, first:] = 0
    weights[codes, first : first + added] = share * their_weights[:, their_first:][:, :added]
    curvatures[codes, first : first + added] = their_curvatures[:, their_first:][:, :added]
    model.rules[:, own : own + added] = _translated(other.rules[:, :added], inputs, own)
    state["rules"], state["trials"] = own + added, 0


def _translated(rules: Floats, inputs: Matrix, before: int) -> Floats:
    """Return rules in this model's features and scale, to follow `before` rules of its own."""
    moved, theirs = rules.copy(), rules[FEATURE].astype(int)
    moved[FEATURE] = features = inputs[:-1, theirs].argmax(axis=0)
    slopes, shifts = np.maximum(inputs[features, theirs], 1e-12), inputs[-1, theirs]
    moved[[LOW, HIGH]] = ((rules[[LOW, HIGH]] - shifts) / slopes).clip(-FAR, FAR)
    moved[REGION] += 2 * before * (rules[REGION] > 0)
    return moved


def _blend_mixers(model: State, other: State, share: float) -> None:
    mine, theirs = model.mixers[: len(other.mixers)], other.mixers[: len(model.mixers)]
    shares = np.where(theirs[:, 1, TRUST] > 0, np.where(mine[:, 1, TRUST] > 0, share, 1), 0)
    mine += shares[:, None, None] * (theirs - mine)


def _retrain(model: State, points: Floats, entries: Records) -> None:
    """Teach the rules from the prototypes, where their average knows neither model's rows.

    There are no fresh rows to train the mixers on, so they start again too.
    """
    weights = np.cumsum(np.maximum(entries["weight"], 0.01), dtype=np.float64)
    evenly_scattered = np.arange(_LESSONS) * (5**0.5 - 1) / 2 % 1
    drawn = np.searchsorted(weights, evenly_scattered * weights[-1])
    rows = frozen(scaling.unscale(model.scaler, points[drawn]))
    model.weights[:], model.state["rules"], model.state["trials"] = 0, 0, 0
    rehearse(model.buffer, rows, entries["label"][drawn], True)
    seed_mixers(model.mixers, published=False)
    model.mixers[TIMELESS, 0, list(_EVEN_TRUST)] = list(_EVEN_TRUST.values())


def _sample(model: State) -> tuple[Features, Codes]:
    """Return some of the rows that a model holds, in the input's units."""
    held = zip(resizing.recent_rows(model), resizing.prototypes_of(model), strict=True)
    points, entries = (np.concatenate(parts) for parts in held)
    step = len(points) // _SAMPLE + 1
    return frozen(scaling.unscale(model.scaler, points[::step])), entries["label"][::step].copy()


def _errors(model: State, rows: Features, labels: Codes) -> int:
    # On a copy, since even a vote writes in the buffer, and `other` may be in use.
    return rehearse(model.buffer.copy(), rows, labels, False) if len(model.weights) else 0
