"""Combining two classifiers, whose scales, categories and classes may all differ."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler as scaling
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Encoding, Features
from tamis.miners.classify import resizing
from tamis.miners.classify.mixing import ANY_ORDER
from tamis.miners.classify.prequential import predict_rows, rehearse
from tamis.miners.classify.scratch import scratch_for
from tamis.miners.classify.state import (
    LINEAR,
    MISTAKE,
    NETWORK,
    NO_BALLOTS,
    NO_SHARES,
    TIMELESS,
    TIMELESS_EXPERTS,
    Codes,
    Floats,
    Model,
    Records,
)

_SAMPLE = 192
_LESSONS = 3000
_EVEN_TRUST = (2.2, 2.0, 0.5, 0.5)


def merge(model: Model, encoding: Encoding, other: Model, theirs: Encoding, codes: Codes) -> None:
    """Add `other` to `model`. `codes` gives the class here of each of its classes."""
    points, entries = resizing.prototypes_of(other)
    values = encoding.translate(theirs, scaling.unscale(other.scaler, points))
    entries["label"] = codes[entries["label"]]
    rows, labels = _sample(model)
    their_rows, their_labels = _sample(other)
    apart = _errors(model, rows, labels) + _errors(other, their_rows, their_labels)

    scaling.combine(model.scaler, encoding.features, other.scaler, theirs.features)
    share = other.control[0]["rows"] / (model.control[0]["rows"] + other.control[0]["rows"])
    _add_scores(model, other, codes)
    resizing.follow_scale(model, always=True)
    _blend_weights(model, other, _input_map(model, encoding, other, theirs), codes, share)

    rows = frozen(np.concatenate([rows, encoding.translate(theirs, their_rows)]))
    together = _errors(model, rows, np.concatenate([labels, codes[their_labels]]))
    spoilt = together > 1.2 * apart + 0.02 * len(rows)
    _blend_mixers(model, other, share)

    own_points, own_entries = resizing.prototypes_of(model)
    points = np.concatenate([own_points, scaling.rescale(model.scaler, values)])
    entries = np.concatenate([own_entries, entries])
    if not model.state[0]["published"]:
        model.state[0]["unanimous_error"] = resizing.UNPROVEN
        if spoilt[0] and len(points):
            _retrain(model, points, entries)
        elif spoilt[1]:
            model.mixers["weights"][:, NETWORK] = 0
    resizing.set_prototypes(model, points, entries)


def _add_scores(model: Model, other: Model, codes: Codes) -> None:
    state, added, control = model.state[0], other.state[0], model.control[0]
    for name in ("rows", "rows_before_frame", "interval_end", "frame_start", "frame_end"):
        control[name] += other.control[0]["rows"]
    for name in ("right", "majority_right", "last_right"):
        state[name] += added[name]
    for name in ("actual", "predicted", "right"):
        model.classes[name][codes] += other.classes[name][: len(codes)]
    state["classes"] = max(state["classes"], codes.max() + 1)
    state["majority"] = model.classes["actual"].argmax()
    state["last"] = max(state["last"], 0)
    counts: Counter[tuple[int, int]] = Counter()
    for rows, actual, predicted in model.mistakes[: state["mistakes"]].tolist():
        counts[actual, predicted] += rows
    for rows, actual, predicted in other.mistakes[: added["mistakes"]].tolist():
        counts[int(codes[actual]), int(codes[predicted])] += rows
    resizing.set_mistakes(model, np.array([(n, *pair) for pair, n in counts.items()], MISTAKE))


def _input_map(
    model: Model, encoding: Encoding, other: Model, theirs: Encoding
) -> NDArray[np.float64]:
    """Return the matrix that takes this model's inputs, with their constant, to the other's."""
    corners = scaling.unscale(model.scaler, np.eye(encoding.width + 1, encoding.width))
    scratch = Encoding.restore(theirs.stored())  # translating would teach it categories
    moved = scaling.rescale(other.scaler, scratch.translate(encoding, corners)).astype(np.float64)
    moved[:-1] -= moved[-1]
    return np.column_stack([moved.clip(-4, 4), np.arange(len(moved)) == encoding.width])


def _blend_weights(
    model: Model, other: Model, inputs: NDArray[np.float64], codes: Codes, share: float
) -> None:
    mine, theirs = inputs.shape
    if len(model.linear) and len(other.linear):
        model.linear[:] *= 1 - share
        model.linear[codes, :mine] += share * other.linear[: len(codes), :theirs] @ inputs.T
    if len(model.network) and len(other.network):
        model.network[:] *= 1 - share
        model.network[:mine] += share * inputs @ other.network[:theirs]
        model.network[mine + codes.astype(int)] += share * other.network[theirs:][: len(codes)]
    logs = model.relevance[0, : mine - 1]
    links = np.abs(inputs[:-1, :-1])
    their_logs = np.where(links.any(axis=1), other.relevance[0, links.argmax(axis=1)], logs)
    logs += share * (their_logs - logs)
    model.relevance[1, : mine - 1] = np.exp(logs / 2)


def _blend_mixers(model: Model, other: Model, share: float) -> None:
    mine, theirs = model.mixers[TIMELESS:], other.mixers[TIMELESS:]
    shares = np.where(theirs["energy"] > 0, np.where(mine["energy"] > 0, share, 1), 0)
    mine["weights"] += shares[:, None] * (theirs["weights"] - mine["weights"])
    mine["energy"] += shares * (theirs["energy"] - mine["energy"])


def _retrain(model: Model, points: Floats, entries: Records) -> None:
    """Teach the networks from the prototypes, where their average knows neither model's rows.

    There are no fresh rows to train the mixers on, so they start again from an even trust.
    """
    weights = np.cumsum(np.maximum(entries["weight"], 0.01), dtype=np.float64)
    evenly_scattered = np.arange(_LESSONS) * (5**0.5 - 1) / 2 % 1
    drawn = np.searchsorted(weights, evenly_scattered * weights[-1])
    rows = frozen(scaling.unscale(model.scaler, points[drawn]))
    model.state[0]["linear_energy"] = 0
    rehearse(tuple(model), scratch_for(model), rows, entries["label"][drawn], True)
    model.mixers[TIMELESS:] = 0
    model.mixers["weights"][TIMELESS, :TIMELESS_EXPERTS] = _EVEN_TRUST


def _sample(model: Model) -> tuple[Features, Codes]:
    """Return some of the rows that a model holds, in the input's units."""
    held = zip(resizing.recent_rows(model), resizing.prototypes_of(model), strict=True)
    points, entries = (np.concatenate(parts) for parts in held)
    step = len(points) // _SAMPLE + 1
    return frozen(scaling.unscale(model.scaler, points[::step])), entries["label"][::step].copy()


def _errors(model: Model, rows: Features, labels: Codes) -> NDArray[np.int64]:
    """Count the errors of the linear model alone, and of the network alone."""
    errors, guesses = [], np.empty(len(rows), np.int16)
    for expert in (LINEAR, NETWORK):
        alone = model._replace(state=model.state.copy(), mixers=np.zeros_like(model.mixers))
        alone.state["prototypes"], alone.mixers["weights"][:, expert] = 0, 1
        predict_rows(
            tuple(alone), scratch_for(model), rows, ANY_ORDER, guesses, NO_SHARES, NO_BALLOTS
        )
        errors.append((guesses != labels).sum())
    return np.array(errors)
