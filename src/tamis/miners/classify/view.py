"""A classifier: accuracy over time beside the baselines, drift events and confusion."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tamis.core.view import HEIGHT, Chart, Result, Table, View
from tamis.core.wording import counted, natural_order, roles_lines
from tamis.pictures import budget, style
from tamis.pictures.bars import Bar, bar_chart
from tamis.pictures.style import BLUE, GREEN, INK, ORANGE, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLASSES, _MOST_WRITTEN = 16, 10
_MANY_CLASSES = 12
_PRINTED = range(20)
_BY_CLASS = ("recall", "precision", "average_precision")
_LINES: dict[str, dict[str, Any]] = {
    "accuracy": {"label": "model", "color": BLUE, "linewidth": 2.2, "zorder": 4},
    "last_label": {"label": "last label", "color": ORANGE, "linewidth": 1.2},
    "majority": {"label": "majority", "color": INK, "alpha": 0.45, "linewidth": 1.2},
}
_THRESHOLD = "The squared distance from every prototype past which a row can start a new one."


def view(result: Result) -> View:
    """Describe a classifier's scores."""
    headline, remarks = counted(len(result["classes"]), "class", "classes"), list(_remarks(result))
    if not result["classes"]:
        return View("Classification", headline, remarks=remarks)
    facts = {
        "accuracy": f"{result['accuracy']:.2%}",
        "baseline: last label": f"{result['baselines']['last_label']:.2%}",
        "baseline: majority": f"{result['baselines']['majority']:.2%}",
        "balanced accuracy": f"{result['balanced_accuracy']:.2%}",
        "kappa": f"{result['kappa']:.3f}",
    }
    if result.get("log_loss") is not None:
        facts["log loss"] = f"{result['log_loss']:.3g}"
        facts["baseline: log loss of the base rates"] = f"{result['base_rate_log_loss']:.3g}"
    if len(result["classes"]) == 2:
        for name in ("precision", "recall", "average precision"):
            if (share := result.get(name.replace(" ", "_"))) is not None:
                facts[f"{name} for {result['rarest']}"] = f"{share:.2%}"
    charts, traits = partial(_charts, result), {"accuracy": result["accuracy"]}
    spreads = {"accuracy": max(result["accuracy"] * (1 - result["accuracy"]), 0.01) ** 0.5}
    return View(
        "Classification", headline, facts, remarks, _tables(result), charts, traits, spreads=spreads
    )


def across_keys(result: Result) -> View:
    """Describe the accuracy over all keys."""
    known = result.get("accuracy") is not None
    return View("", "", {"accuracy": f"{result['accuracy']:.2%}"} if known else {})


def _remarks(result: Result) -> Iterator[str]:
    """Say what a classifier used, and what befell it."""
    yield from roles_lines(result["roles"])
    if not (classes := result["classes"]):
        return
    column = f" in column {result['label']!r}" if result.get("label") else ""
    yield f"Each row was predicted before its label{column} was learnt"
    if result.get("parts", 1) > 1:
        yield (
            f"Scores pool {result['parts']} parts: each row was predicted by its own part's "
            "model, before the merge"
        )
    if unlabelled := result.get("account", {}).get("filtered"):
        yield f"Predicted but not learnt, for lack of a label: {unlabelled:,} rows"
    if result.get("threshold"):
        yield f"Any class but the commonest is predicted from a chance of {result['threshold']:g}"
    if (weights := result.get("class_weights")) == "balanced":
        yield "Predictions treat all classes as equally common"
    elif weights:
        yield "Class weights: " + ", ".join(
            f"{name} {weight:g}" for name, weight in weights.items()
        )
    if result.get("recalls"):
        yield f"An earlier concept came back and was recalled {counted(result['recalls'], 'time')}"
    if events := result["events"]:
        latest = ", ".join(f"{event['rows']:,}" for event in events[-5:])
        yield f"Drift events: {result['drifts']:,}; the latest at rows {latest}"
    predicted = sum(row["predicted"] for row in classes)
    if unlisted := predicted - sum(cell["rows"] for cell in result["confusion"]):
        yield f"{unlisted:,} more mistakes are of kinds that the budget had no room to list"


def _mistakes(result: Result) -> list[Result]:
    """Return a classifier's mistakes, the commonest first."""
    mistakes = (cell for cell in result["confusion"] if cell["actual"] != cell["predicted"])
    return sorted(mistakes, key=lambda cell: -cell["rows"])


def _charts(result: Result) -> list[Chart]:
    caption = (
        "Each row is predicted before its label is learnt. The baselines repeat the last label,"
        " or the commonest so far."
    )
    if result["drifts"] > len(result["events"]):
        caption += f" The latest {len(result['events'])} of {result['drifts']:,} drifts are marked."
    if result.get("history_start"):
        caption += " The history starts where models were merged."
    history = Chart("Accuracy over time", caption, partial(_draw_accuracy, result))
    return [
        *[history] * bool(result["history"]),
        _confusion(result),
        *budget.charts(result, "prototypes", _THRESHOLD),
        *_relevance(result),
    ]


def _draw_accuracy(result: Result, axes: Axes) -> None:
    history = result["history"]
    edges = [result.get("history_start", 0), *(row["rows"] for row in history)]
    for name, look in _LINES.items():
        # Steps, since a score belongs to the whole stretch of rows that ends at its mark.
        axes.step(edges, [row[name] for row in [history[0], *history]], clip_on=False, **look)
    if drifts := [event["rows"] for event in result["events"]]:
        across = axes.get_xaxis_transform()
        axes.vlines(drifts, 0, 1, RED, ":", linewidth=1, alpha=0.7, transform=across)
        marks = np.zeros(len(drifts))
        axes.plot(drifts, marks, "^", color=RED, label="drift", transform=across, clip_on=False)
    lowest = min(row[name] for row in history for name in _LINES)
    axes.set_ylim(max(np.floor(lowest * 10 - 0.3) / 10, 0), 1)
    axes.yaxis.set_major_formatter(style.percent)
    style.along_rows(axes, edges[-1])
    style.legend(axes)


def _confusion(result: Result) -> Chart:
    sizes = {row["label"]: row["rows"] for row in result["classes"]}
    caption = "How each class's rows were predicted: green is right, and red is wrong."
    labels = list(sizes)
    if len(labels) > _MOST_CLASSES:
        caption += f" Of {len(labels):,} classes, these are in the commonest mistakes."
        confused = [cell[end] for cell in _mistakes(result) for end in ("actual", "predicted")]
        largest = [label for label, _ in Counter(sizes).most_common(_MOST_CLASSES)]
        labels = list(dict.fromkeys(confused + largest))[:_MOST_CLASSES]
    shown = {label: sizes[label] for label in sorted(labels, key=natural_order)}
    height = HEIGHT if len(shown) <= _MOST_WRITTEN else 3.9
    return Chart("Confusion", caption, partial(_draw_confusion, result, shown), height)


def _draw_confusion(result: Result, sizes: dict[Any, int], axes: Axes) -> None:
    cells = {(cell["actual"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    counts = np.array([[cells.get((actual, guess), 0) for guess in sizes] for actual in sizes])
    shares = counts / np.maximum(list(sizes.values()), 1)[:, None]
    colours = np.where(counts == 0, INK, np.where(np.eye(len(sizes)), GREEN, RED))
    names = list(map(str, sizes))
    # The root, since mistakes of a few percent are the ones worth seeing.
    style.heatmap(axes, names, names, colours, np.sqrt(shares))
    axes.set(xlabel="predicted", ylabel="actual")
    for down, across in np.argwhere(counts) if len(sizes) <= _MOST_WRITTEN else ():
        count = counts[down, across]
        text = f"{count:,}" if len(sizes) <= 4 else style.compact(count)
        style.write(axes, across, down, text, fontsize=style.SMALL - (len(sizes) > 7))


def _relevance(result: Result) -> list[Chart]:
    ranked = sorted(result["relevance"].items(), key=lambda pair: -pair[1])
    bars = [Bar(name, f"{share:.1%}", share) for name, share in ranked]
    caption = "The weight that each column has learnt in the distance between rows."
    return [bar_chart("Columns that matter", caption, bars)] * (len(bars) > 1)


def _tables(result: Result) -> list[Table]:
    classes = [
        [str(row["label"]), row["rows"], *(_percent(row.get(name)) for name in _BY_CLASS)]
        for row in sorted(result["classes"], key=lambda row: -row["rows"])
    ]
    mistakes = [[str(m["actual"]), str(m["predicted"]), m["rows"]] for m in _mistakes(result)]
    drifts = [
        [event["rows"], f"{event['error_before']:.1%}", f"{event['error_after']:.1%}"]
        for event in reversed(result["events"])
    ]
    few = len(classes) <= _MANY_CLASSES
    by_class = ["class", "rows", *(name.replace("_", " ") for name in _BY_CLASS)]
    kinds = f"Confusion: the commonest of {counted(len(mistakes), 'kind')} of mistake"
    by_drift = ["at row", "error before", "error after"]
    return [
        Table("Classes, largest first", by_class, classes, printed=None if few else _PRINTED),
        _grid(result)
        if few
        else Table(kinds, ["actual", "predicted", "rows"], mistakes, (0, 1), _PRINTED),
        Table("Drift events, latest first", by_drift, drifts, (), printed=()),
    ]


def _grid(result: Result) -> Table:
    labels = sorted((row["label"] for row in result["classes"]), key=natural_order)
    cells = {(cell["actual"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    rows = [
        [str(actual), *(cells.get((actual, guess), 0) for guess in labels)] for actual in labels
    ]
    return Table("Confusion", ["actual \\ predicted", *map(str, labels)], rows, (0,), _PRINTED)


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
