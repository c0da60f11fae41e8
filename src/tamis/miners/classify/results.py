"""What a classifier has to say: its scores, and the reasons for a prediction."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.encoding import Encoding, Features
from tamis.columns.scaler import readable
from tamis.columns.tables import unique_name
from tamis.jit.lanes import LANES
from tamis.miners.classify.labels import Labels
from tamis.miners.classify.prequential import poll_first
from tamis.miners.classify.resizing import drift_events, prototypes_of
from tamis.miners.classify.scratch import BLOCKS, CLOSENESS, DISTANCES, Work, scratch_for
from tamis.miners.classify.state import Model


def scores(model: Model | None, labels: Labels) -> dict[str, Any]:
    """Return the scores of the predictions that were made before their labels were learnt."""
    if model is None:
        unknown = dict.fromkeys(("accuracy", "balanced_accuracy", "kappa"))
        none = {name: list[Any]() for name in ("classes", "confusion", "history", "events")}
        baselines = dict.fromkeys(("majority", "last_label"))
        return {**unknown, "baselines": baselines, **none, "drifts": 0, "prototypes": 0}
    state, rows = model.state[0], int(model.control[0]["rows"])
    counts = model.classes[["actual", "predicted", "right"]][: len(labels)].tolist()
    accuracy = int(state["right"]) / rows
    chance = sum(actual * predicted for actual, predicted, _ in counts) / rows**2
    recalls = [right / max(actual, 1) for actual, _, right in counts]
    classes = [
        {"label": label, "rows": actual, "predicted": predicted, "right": right}
        for label, (actual, predicted, right) in zip(labels.values, counts, strict=True)
    ]
    cells = [(right, code, code) for code, (_, _, right) in enumerate(counts) if right]
    cells += model.mistakes[: state["mistakes"]].tolist()
    return {
        "accuracy": accuracy,
        "balanced_accuracy": sum(recalls) / len(recalls),
        "kappa": (accuracy - chance) / (1 - chance) if chance < 1 else 0.0,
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
        "drifts": int(state["drifts"]),
        "prototypes": int(state["prototypes"]),
    }


def _history(model: Model) -> list[dict[str, Any]]:
    """Return the accuracy, and the baselines', over each stretch of rows up to `rows`."""
    state = model.state[0]
    marks = [(0, 0, 0, 0), *model.marks[: state["marks"]].tolist()]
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


def voters(model: Model, encoding: Encoding, labels: Labels, row: Features) -> pa.Table:
    """Return the prototypes that vote on a row, the strongest vote first."""
    scratch = scratch_for(model)
    poll_first(tuple(model), scratch, row)
    work = Work(*scratch[:3])
    points, entries = prototypes_of(model)
    voted = np.flatnonzero(work.near[CLOSENESS])
    places = work.near[BLOCKS, voted].astype(int) * LANES + voted - model.state[0]["recent_slots"]
    votes = work.near[CLOSENESS, voted].astype(np.float64) ** 4
    if model.state[0]["published"]:
        votes *= entries["weight"][places]
    order = np.argsort(-votes, kind="stable")
    voted, places = voted[order], places[order]
    columns = {
        "label": labels.to_arrow(entries["label"][places]),
        "vote": votes[order] / votes.sum(),
        "distance": np.sqrt(work.near[DISTANCES, voted], dtype=np.float64),
        "weight": entries["weight"][places].astype(np.float64),
    }
    features = encoding.decode(readable(model.scaler, points[places]))
    taken = {*columns, *features}
    for name, values in features.items():
        columns[unique_name(name, taken) if name in columns else name] = values
    return pa.table(columns)


def relevance(model: Model, encoding: Encoding) -> dict[str, float]:
    """Return the weight that each column has learnt in the distance, as shares of 1."""
    weights = model.relevance[1, : encoding.width].astype(np.float64) ** 2
    by_column, at = weights[: encoding.numbers].tolist(), encoding.numbers
    for categories in encoding.categories:
        by_column.append(float(weights[at : at + max(len(categories.codes), 1)].mean()))
        at += categories.width
    total = sum(by_column) or 1.0
    return {name: w / total for name, w in zip(encoding.features, by_column, strict=True)}
