"""A forecaster: the forecast with its band, its errors, and the holes that it chose."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import counted, format_cell
from tamis.miners.regress.view import across_keys as across_keys
from tamis.miners.regress.view import error_chart, error_facts, error_findings
from tamis.pictures import style
from tamis.pictures.names import literal, tell_apart
from tamis.pictures.style import BLUE, INK, ORANGE, PALETTE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BASELINES = {"last_value": "last value", "last_season": "last season"}
_PRINTED, _WRITTEN_HOLES = 24, 7


def view(result: Result) -> View:
    """Describe a forecast."""
    remarks = list(_remarks(result))
    if not (forecast := result["forecast"]):
        return View("Forecast", "no forecast yet", remarks=remarks)
    facts, findings = {"next value": format_cell(forecast[0]["value"])}, []
    traits = {"next value": forecast[0]["value"]}
    if result["scored"]:
        facts |= error_facts(result, _BASELINES)
        findings, traits["error"] = error_findings(result, _BASELINES), result["mae"]
    if result["late"] > result["rows"] / 20:
        late = counted(result["late"], "row")
        findings.append(f"{late} came too late for their steps: sort them by time, or use --by.")
    if result["gaps"] > 3 * result["steps"]:
        findings.append("Most steps have no value: a longer step would forecast better.")
    headline = f"a forecast of {counted(len(forecast), 'step')}"
    charts = partial(_charts, result)
    return View("Forecast", headline, facts, remarks, _tables(result), charts, traits, findings)


def _remarks(result: Result) -> Iterator[str]:
    if result["step"] is None:
        return
    what = "rows" if result["aggregate"] == "count" else result["target"] or "the values"
    yield f"Each step of {result['step']} is the {result['aggregate']} of {what}"
    seasons = [sieve["length"] for sieve in result["sieves"] if sieve["kind"] == "season"]
    yield f"Seasons: {' and '.join(seasons) or 'none found'}"
    if result["gaps"]:
        yield f"Gaps: {counted(result['gaps'], 'step')} with no value, beside {result['steps']:,}"
    if result["scored"]:
        ahead = counted(result["horizon"], "step")
        yield f"Errors are mean absolute errors of forecasts made {ahead} before"
    if result["parts"] > 1:
        yield f"Scores pool {result['parts']} parts, each forecast by its own model"


def _tables(result: Result) -> list[Table]:
    names = [
        name
        for name in ("ahead", "time", "value", "lower", "upper")
        if name in result["forecast"][0]
    ]
    steps = [[row[name] for name in names] for row in result["forecast"]]
    printed = None if len(steps) <= _PRINTED else [*range(_PRINTED - 1), len(steps) - 1]
    sieves = [[_name(sieve), sieve["k"], _listed(sieve["holes"])] for sieve in result["sieves"]]
    read = f"Holes in the window of {result['window']:,} steps"
    return [
        Table("Forecast, with 90% intervals", names, steps, (1,) * ("time" in names), printed),
        Table(read, ["sieve", "k", "steps back"], sieves, (0, 2), range(len(sieves))),
    ]


def _name(sieve: Result) -> str:
    names = {"season": f"season of {sieve['length']}", "predictor": sieve["column"]}
    return str(names.get(sieve["kind"], "recent steps"))


def _listed(holes: list[int]) -> str:
    shown = [*holes[:3], "…", holes[-1]] if len(holes) > _WRITTEN_HOLES else holes
    return " ".join(map(str, shown))


def _charts(result: Result) -> list[Chart]:
    ahead = "The latest steps, and the forecast. Nine values in ten should fall in the band."
    holes = (
        "Of the whole window, only these steps are read for the next forecast. A season's holes"
        " move along with the step that is forecast."
    )
    curve = (
        "How much more a linear forecast loses on the recent sieve's holes than on every recent"
        " step. A sieve stays in use while it is within δ of the best."
    )
    errors = "Each step is forecast a whole horizon before. So are the baselines."
    height = 0.9 + 0.35 * len(result["sieves"])
    charts = [Chart("Forecast", ahead, partial(_draw_forecast, result))]
    if result["scored"]:
        charts.append(error_chart(result, _BASELINES, errors, "steps"))
    charts.append(Chart("Holes", holes, partial(_draw_holes, result), height))
    if result["sieve_errors"]:
        charts.append(Chart("Error of each sieve", curve, partial(_draw_curve, result), last=True))
    return charts


def _draw_forecast(result: Result, axes: Axes) -> None:
    latest, forecast = np.array(result["latest"], float), result["forecast"]
    aheads, values, lower, upper = (
        [row[name] for row in forecast] for name in ("ahead", "value", "lower", "upper")
    )
    steps, few = np.arange(1 - len(latest), 1), len(forecast) < 4
    dotted = "." if np.isnan(latest).any() else ""  # a value between two gaps has no line
    axes.plot(steps, latest, dotted + "-", color=INK, linewidth=1.2, markersize=3, label="values")
    axes.plot(aheads, values, ".-" if few else "-", color=BLUE, linewidth=2.2, label="forecast")
    edges = [0.6, *aheads, aheads[-1] + 0.4]
    lower, upper = ([ends[0], *ends, ends[-1]] for ends in (lower, upper))
    axes.fill_between(edges, lower, upper, color=BLUE, alpha=0.2, linewidth=0, label="90% interval")
    start = f" from {forecast[0]['time']}" if "time" in forecast[0] else ""
    axes.set(xlabel=f"steps of {result['step']}{start}", xlim=(steps[0], aheads[-1] + 0.5))
    axes.locator_params(axis="x", integer=True)
    style.legend(axes)


def _draw_holes(result: Result, axes: Axes) -> None:
    sieves = result["sieves"]
    for row, sieve in enumerate(sieves):
        colour = PALETTE[row % len(PALETTE)]
        axes.plot(sieve["holes"], [row] * len(sieve["holes"]), "|", color=colour, ms=12, mew=1.6)
    axes.set(xscale="log", xlabel="steps back", ylim=(len(sieves) - 0.5, -0.5))
    axes.set_xlim(max(result["window"], 2) * 1.1, 0.85)
    axes.set_yticks(
        range(len(sieves)), list(map(literal, tell_apart(list(map(_name, sieves)), 16)))
    )
    axes.xaxis.set_major_formatter(style.compact)
    axes.minorticks_off()


def _draw_curve(result: Result, axes: Axes) -> None:
    errors, chosen = result["sieve_errors"], result["sieves"][0]["k"]
    axes.plot(range(1, len(errors) + 1), errors, ".-", color=BLUE, label="error")
    axes.axhline(result["error_bound"], color=INK, alpha=0.45, linestyle="--", label="δ")
    axes.plot([chosen], [errors[chosen - 1]], "o", color=ORANGE, label="in use", clip_on=False)
    axes.set_xlabel("k")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(style.percent)
    axes.locator_params(axis="x", integer=True)
    style.legend(axes)
