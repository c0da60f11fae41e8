"""What a classifier has to say: its scores, and the reasons for a prediction."""

from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import array_of
from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import to_number
from tamis.columns.scaler import readable
from tamis.columns.tables import unique_name
from tamis.jit.lanes import LANES
from tamis.miners.classify.labels import Labels
from tamis.miners.classify.prequential import GUESS, SHARES, SURENESS
from tamis.miners.classify.rehearsal import poll_first
from tamis.miners.classify.resizing import drift_events, prototypes_of
from tamis.miners.classify.settings import Settings
from tamis.miners.classify.state import (
    BLOCKS,
    DISTANCES,
    FAR,
    NO_CLASS,
    TOUCHING,
    Floats,
    State,
    near_of,
)

_OF_PROBABILITIES = ("log_loss", "base_rate_log_loss")
_OF_RAREST = ("rarest", "precision", "recall", "average_precision")
_STEPS = 16
_MANY_CLASSES = 12
_COUNTS = ("drifts", "recalls", "prototypes", "rules")


def scores(model: State | None, labels: Labels) -> dict[str, Any]:
    """Return the scores of the predictions that were made before their labels were learnt."""
    if model is None:
        unknown = dict.fromkeys(
            ("accuracy", "balanced_accuracy", "kappa", *_OF_PROBABILITIES, *_OF_RAREST)
        )
        none = {name: list[Any]() for name in ("classes", "confusion", "history", "events")}
        baselines = dict.fromkeys(("majority", "last_label"))
        return {
            **unknown,
            "baselines": baselines,
            **none,
            **dict.fromkeys(_COUNTS, 0),
            "history_start": 0,
        }
    state, rows = model.state[0], int(model.control[0]["rows"])
    counts = model.classes[["actual", "predicted", "right"]][: len(labels)].tolist()
    accuracy = int(state["right"]) / rows
    chance = sum(actual * predicted for actual, predicted, _ in counts) / rows**2
    recalls = [right / max(actual, 1) for actual, _, right in counts]
    classes = [
        {
            "label": label,
            "rows": actual,
            "predicted": predicted,
            "right": right,
            "precision": right / predicted if predicted else None,
            "recall": right / max(actual, 1),
            "average_precision": _average_precision(*model.ranks[code])
            if model.ranks.size
            else None,
        }
        for code, (label, (actual, predicted, right)) in enumerate(
            zip(labels.values, counts, strict=True)
        )
    ]
    rarest, scored = min(classes[::-1], key=itemgetter("rows")), int(state["scored"])
    cells = [(right, code, code) for code, (_, _, right) in enumerate(counts) if right]
    cells += model.mistakes[: state["mistakes"]].tolist()
    return {
        "accuracy": accuracy,
        "balanced_accuracy": sum(recalls) / len(recalls),
        "kappa": (accuracy - chance) / (1 - chance) if chance < 1 else 0.0,
        "log_loss": float(state["loss"]) / scored if scored else None,
        "base_rate_log_loss": float(state["base_loss"]) / scored if scored else None,
        "rarest": rarest["label"],
        **{name: rarest[name] for name in _OF_RAREST[1:]},
        "baselines": {
            "majority": int(state["majority_right"]) / rows,
            "last_label": int(state["last_right"]) / rows,
        },
        "classes": classes,
        "confusion": [
            {"actual": labels.values[actual], "predicted": labels.values[predicted], "rows": count}
            for count, actual, predicted in sorted(cells, key=lambda cell: cell[1:])
        ],
        "history": _history(model),
        "events": [
            {"rows": at, "event": "drift", "error_before": before, "error_after": after}
            for at, before, after in drift_events(model).tolist()
        ],
        "history_start": int(state["origin"][0]),
        **{name: int(state[name]) for name in _COUNTS},
    }


def notes(scores: dict[str, Any], settings: Settings) -> Iterator[str]:
    """Say what looks wrong with the labels."""
    names = [str(row["label"]) for row in scores["classes"]]
    subject = f"Column {settings.target!r}" if settings.target else "The label"
    if len(names) > _MANY_CLASSES:
        numbers = np.array([to_number(name.replace(",", ".")) for name in names])
        measured = numbers[np.isfinite(numbers)]
        if len(measured) > 0.9 * len(names) and ((measured % 1).any() or _is_ordered(scores)):
            yield (
                f"{subject} has {len(names):,} classes that are numbers. If it is a measurement, "
                "use `tamis regress` (tamis.Regressor), which knows that 20 is near 21"
            )
        elif 2 * len(names) > sum(row["rows"] for row in scores["classes"]):
            yield f"{subject} has most of its values only once: is it an id?"
    if isinstance(settings.class_weights, dict) and names:
        for name in sorted(settings.class_weights.keys() - {*names}):
            yield f"The class {name!r} has a weight, but no row has had it"


def _is_ordered(scores: dict[str, Any]) -> bool:
    """Tell whether numbers that are labels are mostly missed, or mistaken for their neighbours."""
    wrong = [cell for cell in scores["confusion"] if cell["actual"] != cell["predicted"]]
    gaps = [to_number(str(cell["actual"])) - to_number(str(cell["predicted"])) for cell in wrong]
    near = sum(cell["rows"] for cell, gap in zip(wrong, gaps, strict=True) if abs(gap) == 1)
    return bool(scores["accuracy"] < 0.5 or near > 0.6 * sum(cell["rows"] for cell in wrong) > 20)


def _average_precision(others: NDArray[Any], own: NDArray[Any]) -> float | None:
    """Return the mean precision over a class's rows, from counts in bins of rising probability.

    Inside a bin, the class's rows are taken to be spread evenly among the others.
    """
    if not own.any():
        return None
    hits, rows = own[::-1].astype(float), own[::-1].astype(float) + others[::-1]
    along = (np.arange(_STEPS)[:, None] + 0.5) / _STEPS
    along = np.minimum(along + 0.5 / np.maximum(hits, 1) * (1 - along), 1)
    found, taken = np.cumsum(hits) - (1 - along) * hits, np.cumsum(rows) - (1 - along) * rows
    return float((found / np.maximum(taken, 1e-9)).mean(axis=0) @ hits / hits.sum())


def _history(model: State) -> list[dict[str, Any]]:
    """Return the accuracy, and the baselines', over each stretch of rows up to `rows`."""
    state = model.state[0]
    marks = [tuple(state["origin"].tolist()), *model.marks[: state["marks"]].tolist()]
    totals = state[["right", "majority_right", "last_right"]].tolist()
    marks.append((int(model.control[0]["rows"]), *totals))
    if len(marks) > 2 and marks[-1][0] - marks[-2][0] < state["mark_stride"] // 4:
        del marks[-2]  # a few rows alone would be noise
    return [
        {"rows": after[0]}
        | {
            name: (after[place] - before[place]) / (after[0] - before[0])
            for place, name in enumerate(("accuracy", "majority", "last_label"), start=1)
        }
        for before, after in pairwise(marks)
        if after[0] > before[0]
    ]


def normalised(shares: Floats) -> NDArray[np.float64]:
    """Return probabilities that add up to 1 in double precision."""
    probabilities: NDArray[np.float64] = shares / shares.sum(1, np.float64, keepdims=True)
    return probabilities


def with_unseen(shares: Floats, known: NDArray[np.integer]) -> NDArray[np.float64]:
    """Like `normalised`, where the classes still to come after `known` rows share half a row."""
    if not shares.shape[1] or shares[:, -1].all():
        return normalised(shares)
    unseen = shares == 0
    reserve = 0.5 / (known + 0.5) / np.maximum(unseen.sum(axis=1), 1)
    return normalised(np.where(unseen, reserve[:, None], shares))


def answers_table(answers: Floats, labels: Labels, probability_of: Any) -> pa.RecordBatch:
    """Return each prediction with its probability, or with that of one class."""
    guesses, shares = answers[:, GUESS].astype(np.int16), answers[:, SURENESS].astype(np.float64)
    if probability_of is not None:
        code = labels.known_code(probability_of)
        shares = (
            np.zeros(len(answers))
            if code == NO_CLASS
            else answers[:, SHARES + code].astype(np.float64)
        )
    # Four digits, however small it is.
    scale = 10 ** (4 - np.ceil(np.log10(np.fmax(shares, 1e-12))).clip(None, 0))
    columns = [
        labels.to_arrow(guesses),
        array_of((shares * scale).round() / scale, guesses != NO_CLASS),
    ]
    return pa.RecordBatch.from_arrays(columns, ["prediction", "probability"])


def voters(model: State, encoding: Encoding, labels: Labels, row: Features) -> pa.Table:
    """Return the prototypes that vote on a row, the strongest vote first."""
    poll_first(model.buffer, row)
    near, (points, entries) = near_of(model.buffer), prototypes_of(model)
    voted = np.flatnonzero(near[DISTANCES] < FAR)
    places = near[BLOCKS, voted].astype(int) * LANES + voted - model.state[0]["recent_slots"]
    distances = near[DISTANCES, voted].astype(np.float64) + TOUCHING
    votes = (distances.min(initial=FAR) / distances) ** 4
    if model.state[0]["published"]:
        votes *= entries["weight"][places]
    order = np.argsort(-votes, kind="stable")
    voted, places = voted[order], places[order]
    columns = {
        "label": labels.to_arrow(entries["label"][places]),
        "vote": votes[order] / votes.sum(),
        "distance": np.sqrt(near[DISTANCES, voted], dtype=np.float64),
        "weight": entries["weight"][places].astype(np.float64),
    }
    features = encoding.decode(readable(model.scaler, points[places]))
    taken = {*columns, *features}
    for name, values in features.items():
        columns[unique_name(name, taken) if name in columns else name] = values
    return pa.table(columns)


def relevance(model: State, encoding: Encoding) -> dict[str, float]:
    """Return the weight that each column has learnt in the distance, as shares of 1."""
    weights = model.relevance[1, : encoding.width].astype(np.float64) ** 2
    by_column, at = weights[: encoding.numbers].tolist(), encoding.numbers
    for categories in encoding.categories:
        by_column.append(float(weights[at : at + max(len(categories.codes), 1)].mean()))
        at += categories.width
    total = sum(by_column) or 1.0
    return {name: w / total for name, w in zip(encoding.features, by_column, strict=True)}
