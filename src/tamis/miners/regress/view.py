"""A regressor: its error over time beside the baselines', and the columns that matter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import format_cell, roles_lines
from tamis.pictures import style
from tamis.pictures.bars import Bar, bar_chart
from tamis.pictures.style import BLUE, INK, ORANGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINES = {"last_value": "last value", "mean": "mean"}
_LOOKS: tuple[dict[str, Any], ...] = (
    {"color": BLUE, "linewidth": 2.2, "zorder": 4},
    {"color": ORANGE, "linewidth": 1.2},
    {"color": INK, "alpha": 0.45, "linewidth": 1.2},
)
_PRINTED = range(10)
_EVIDENCE = 100  # scored values, before a model is said to be no better than a baseline


def view(result: Result) -> View:
    """Describe a regressor's scores."""
    remarks = list(_remarks(result))
    if not result["scored"]:
        return View("Regression", "no score yet", remarks=remarks)
    ranked = sorted(result["relevance"].items(), key=lambda pair: -pair[1])
    shares = [[name, f"{share:.1%}"] for name, share in ranked]
    printed = _PRINTED if len(ranked) > 1 else ()
    return View(
        "Regression",
        f"mean absolute error {format_cell(result['mae'])}",
        error_facts(result, _BASELINES),
        remarks,
        [Table("Columns that matter", ["column", "share"], shares, printed=printed)],
        partial(_charts, result, ranked),
        {"error": result["mae"]},
        findings=error_findings(result, _BASELINES),
    )


def across_keys(result: Result) -> View:
    """Describe the error over all keys."""
    return View("", "", {} if result.get("mae") is None else {"error": format_cell(result["mae"])})


def error_facts(result: Result, baselines: Mapping[str, str]) -> dict[str, str]:
    """Return the error beside those of the baselines, and how often the intervals held."""
    errors = result["baselines"]
    return {
        "error": format_cell(result["mae"]),
        **{f"baseline: {words}": format_cell(errors[name]) for name, words in baselines.items()},
        "90% intervals held": f"{result['coverage']:.1%}",
    }


def error_findings(result: Result, baselines: Mapping[str, str]) -> list[str]:
    """Say so if a baseline has done as well."""
    best = min(baselines, key=result["baselines"].__getitem__)
    beaten = result["scored"] >= _EVIDENCE and result["mae"] > result["baselines"][best]
    return [f"So far the model has not beaten the {baselines[best]}."] * beaten


def error_chart(result: Result, baselines: Mapping[str, str], caption: str, unit: str) -> Chart:
    """Chart the mean absolute errors along the stream."""

    def draw(axes: Axes) -> None:
        history = result["history"]
        edges = [0, *(stretch["scored"] for stretch in history)]
        for (name, label), look in zip({"mae": "model", **baselines}.items(), _LOOKS, strict=False):
            errors = [stretch[name] for stretch in [history[0], *history]]
            axes.step(edges, errors, label=label, clip_on=False, **look)
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(style.compact)
        style.along_rows(axes, edges[-1])
        axes.set_xlabel(unit)
        style.legend(axes)

    if result["parts"] > 1:
        caption += f" The {result['parts']} merged parts are laid side by side."
    return Chart("Error over time", caption, draw)


def _remarks(result: Result) -> Iterator[str]:
    if result["target"] is not None:
        yield f"Target: {result['target']}"
    yield from roles_lines(result["roles"])
    if not result["scored"]:
        return
    yield "Each row was predicted before its target was learnt"
    if result["parts"] > 1:
        yield f"Scores pool {result['parts']} parts, each predicted by its own model"
    if unlabelled := result.get("account", {}).get("filtered"):
        yield f"Predicted but not learnt, for lack of a target: {unlabelled:,} rows"
    if result["drifts"]:
        latest = f"; the latest at row {result['drifted_at']:,}" * (result["parts"] == 1)
        yield f"Drift events: {result['drifts']:,}{latest}"


def _charts(result: Result, ranked: list[tuple[str, float]]) -> list[Chart]:
    over_time = (
        "Each row is predicted before its target is learnt. The baselines repeat the last target,"
        " or the mean so far."
    )
    bars = [Bar(name, f"{share:.1%}", share) for name, share in ranked]
    by_column = "How far each column moves the predictions, as a share of all."
    return [
        error_chart(result, _BASELINES, over_time, "rows"),
        *[bar_chart("Columns that matter", by_column, bars)] * (len(bars) > 1),
    ]
