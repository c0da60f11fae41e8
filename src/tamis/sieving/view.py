"""A sieve: the error curve with δ and the chosen k, and the holes of each k."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import counted, format_cell, format_cost
from tamis.pictures import style
from tamis.pictures.names import shorten
from tamis.pictures.style import BLUE, GREEN, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 7
_MOST_DOTS = 120
_PRINTED_SIEVES = 20
_STEEP = 12  # a curve this many times δ would press δ against the axis
_PASSED_OVER = {
    False: " Unless k is given, it must meet δ on the stream's worst quarter, with a margin.",
    True: " The published rule stops at the first k above δ.",
}


def view(result: Result) -> View:
    """Describe a sieve."""
    if "records" in result:
        return _live(result)
    headline = (
        f"k = {result['k']:,} keeps {result['holes']:,} of a window's {result['window']:,} steps "
        f"and leaves out {result['saved']:.1%} of its rows"
    )
    if result["k"] == 1:
        headline = f"k = 1 keeps all {result['window']:,} steps of a window"
    hypotheses = [
        [each["name"], *(format_error(error, each) for error in errors), each.get("largest_k")]
        for each in result["hypotheses"]
        for errors in [(each["bound"], each["error"], *each["later"].values())]
    ]
    header = ["hypothesis", "bound", "error", "on the last 30%", "its 95th percentile", "largest k"]
    allowed = set(result.get("allowed", ()))
    curve = [
        [row["k"], row["holes"], _worst(row["k"], result), _verdict(row["k"], result, allowed)]
        for row in result["curve"]
    ]
    error = "worst error" if len(_each(result)) > 1 else "error"
    tables = [
        Table("Hypotheses", header, hypotheses),
        Table("Each sieve", ["k", "holes", error, "verdict"], curve, [3], _printed(result)),
    ]
    findings, remarks = list(_findings(result)), list(_remarks(result))
    if "key" in result:  # it is one line in a table of keys
        facts = {"holes": f"{result['holes']:,}", "error": _worst(result["k"], result)}
        findings = findings if result["given_k"] and _broken(result["k"], result) else []
        findings += [
            f"Not judged: {each['unjudged']}" for each in _each(result) if each["unjudged"]
        ]
        traits = {"k": result["k"]} if not result["given_k"] else {}
        return View("Sieve", f"k = {result['k']:,}", facts, [], [], list, traits, findings)
    return View("Sieve", headline, {}, remarks, tables, partial(_charts, result), {}, findings)


def across_keys(result: Result) -> View:
    """Describe the one sieve that suits every key."""
    judged = [part for part in result["keys"] if "allowed" in part]
    judged = [p for p in judged if not any(each["unjudged"] for each in _each(p))] or judged
    if not judged or "k" not in result:
        return View("Sieve", "")
    line = f"k = {result['k']:,} keeps {result['holes']:,} of a window's {result['window']:,} steps"
    if not judged[0]["given_k"]:
        key = min(judged, key=lambda part: part["k"])["key"]
        line += " and is the largest that suits every key"
        line += f"; {key if isinstance(key, str) else ','.join(key)} allows the least" * (
            result["k"] < result["window"]
        )
    bounds = [f"{_name(each)} is held to δ = {_bound(each)}" for each in _each(judged[0])]
    return View("Sieve", "", remarks=[*bounds, *_written(result)], findings=[line])


def _each(result: Result) -> list[Result]:
    """Return the hypotheses. The result itself describes a lone one."""
    return result["hypotheses"] or [result]


def _name(hypothesis: Result) -> str:
    usual = "forecast of " * (hypothesis["distance"] == "model") + hypothesis["query"]
    return str(hypothesis.get("name") or usual)


def _findings(result: Result) -> Iterator[str]:
    """Give the verdict over all hypotheses, and name the one that decided."""
    k, hypotheses = result["k"], _each(result)
    for each in hypotheses:
        if each.get("unjudged"):
            yield (
                f"The {_name(each)} could not be judged, since {each['unjudged']}."
                + " So every step is kept; --distance relative or -k chooses otherwise"
                * (not result["given_k"])
            )
    for each in _broken(k, result):
        figures = f"{format_error(each['error'], each)} against {_bound(each)}"
        yield f"k = {k:,} was given, and is past δ for {_name(each)}: {figures}"
    if _broken(k, result) or any(each.get("unjudged") for each in hypotheses):
        return
    if len(hypotheses) == 1:
        error = format_error(result["error"], result)
        what = "Loss added to the" if result["distance"] == "model" else "Error of"
        yield f"{what} {_name(result)}: {error}, with a bound of {_bound(result)}"
        return
    line = f"Within δ for {'both' if len(hypotheses) == 2 else f'all {len(hypotheses)}'} hypotheses"
    if not result.get("given_k", True) and k < result["window"]:
        line += f"; {_name(min(hypotheses, key=lambda each: each['largest_k']))} decided k"
    yield line


def _live(result: Result) -> View:
    """Describe a live training set."""
    holes = f"{result['holes']:,} of a window's {result['window']:,} steps"
    facts = {"k": f"{result['k']:,}", "holes": f"{result['holes']:,}"}
    findings = [f"k is 1, since {result['unjudged']}"] if result["unjudged"] else []
    if result["reviews"] < 2 and not (findings or result["given_k"]):
        findings.append("k is 1 until there are enough steps to judge the others")
    remarks = [
        f"Each record has {', '.join(result['predictors'])} at {holes} of {result['step']}, "
        f"and {result['target']} {counted(result['horizon'], 'step')} later"
    ]
    for name, what in (("left_out", "Windows left out for gaps"), ("late", "Rows out of time")):
        remarks += [f"{what}: {result[name]:,}"] * bool(result[name])
    rows = [
        [each["name"], format_error(each["bound"], each), format_error(each["error"], each)]
        for each in result["hypotheses"]
    ]
    table = Table("Error of the records", ["hypothesis", "bound", "error"], rows)
    headline, traits = counted(result["records"], "record"), {"k": result["k"]}
    return View("Training set", headline, facts, remarks, [table], list, traits, findings)


def _remarks(result: Result) -> Iterator[str]:
    """Say what a sieve saw, and how far its error can be trusted."""
    line = f"{result['rows']:,} rows in {result['steps']:,} steps"
    if result["empty_steps"]:
        line += f"; {result['empty_steps']:,} are empty, at most {result['longest_gap']:,} in a row"
    for key, what in (("rejected", "rejected"), ("outside", "outside --since and --until")):
        line += f"; {result[key]:,} rows {what}" if result[key] else ""
    yield line
    yield f"From {result['first']} to {result['last']}, in steps of {result['step']}"
    if result.get("target"):
        yield (
            f"The target is {result['target']}, {counted(result['horizon'], 'step')} past a window "
            f"of {', '.join(result['predictors'])}"
        )
    if result["later"]["mean"] is not None and len(_each(result)) == 1:
        yield f"On the last 30%: {_later(result['later'], result)}"
        forward = result["forward"]
        if forward["k"] != result["k"]:
            yield f"The first 70% alone gives k = {forward['k']}; unseen, {_later(forward, result)}"
    for unit, cost in result["resources"].items():
        needed, limit = (format_cost(unit, cost[which]) for which in ("needed", "limit"))
        yield f"The fullest window needs {needed}, with a limit of {limit}"
    yield from _written(result)


def _written(result: Result) -> Iterator[str]:
    if written := result.get("written"):
        gaps = written.get("left_out")
        yield f"Wrote {written['rows']:,} rows to {', '.join(written['files'])}" + (
            f"; {gaps:,} windows with gaps are left out" if gaps else ""
        )


def format_error(error: float | None, hypothesis: Result) -> str:
    """Write an error in the units of its hypothesis's distance."""
    share = hypothesis["distance"] != "absolute"
    return f"{error:.2%}" if share and error is not None else format_cell(error)


def _later(later: Result, result: Result) -> str:
    tail = "" if later["p95"] is None else f", 95th percentile {format_error(later['p95'], result)}"
    return f"mean {format_error(later['mean'], result)}{tail}"


def _printed(result: Result) -> list[int]:
    """Pick the sieves around the chosen one, and some whose holes differ; --json has them all."""
    curve, k = result["curve"], result["k"]
    firsts = list({row["holes"]: row["k"] for row in reversed(curve)}.values())
    picked = {1, k - 1, k, k + 1, *firsts[:: len(firsts) // _PRINTED_SIEVES + 1]}
    return [place for place, row in enumerate(curve) if row["k"] in picked]


def _charts(result: Result) -> list[Chart]:
    holes = f"The steps that each k keeps of a window of σ = {result['window']:,}."
    charts = [_errors(result, each) for each in _each(result)[:_MOST_CURVES]]
    return [*charts, Chart("Holes in the sieve", holes, partial(_draw_holes, result))]


def _broken(k: int, result: Result) -> list[Result]:
    """Return the hypotheses whose mean error under k is past their bound."""
    rows = ((each, each["curve"][k - 1]) for each in _each(result))
    return [each for each, row in rows if row["error"] is not None and not _is_within(row, each)]


def _worst(k: int, result: Result) -> str:
    each = max(_each(result), key=lambda each: (each["curve"][k - 1]["error"] or 0) / each["bound"])
    return format_error(each["curve"][k - 1]["error"], each)


def _verdict(k: int, result: Result, allowed: set[int]) -> str:
    if broken := _broken(k, result):
        names = f" for {', '.join(map(_name, broken))}" * (len(_each(result)) > 1)
        return f"given, past δ{names}" if k == result["k"] else f"past δ{names}"
    if k == result["k"]:
        return "chosen"
    if any(each.get("unjudged") for each in _each(result)):
        return "not judged"
    return "within δ" if k in allowed else "within δ only on average"


def _is_within(row: Result, hypothesis: Result) -> bool:
    return row["error"] is not None and bool(row["error"] <= hypothesis["bound"] * (1 + 1e-9))


def _bound(hypothesis: Result) -> str:
    bound = hypothesis["bound"]
    return f"{bound:,.10g}" if _is_absolute(hypothesis) else style.percent(bound)


def _is_absolute(hypothesis: Result) -> bool:
    return bool(hypothesis["distance"] == "absolute")


def _errors(result: Result, hypothesis: Result) -> Chart:
    title = f"Error curve of {shorten(_name(hypothesis), 28)}"
    caption = (
        f"How far {shorten(hypothesis['query'], 120)} is from its full answer when a window keeps"
        f" one step in k: the {hypothesis['distance']} distance, averaged over all windows."
    )
    if hypothesis["distance"] == "model":
        caption = (
            f"How much more a forecast of {shorten(hypothesis['query'], 120)} loses when it is"
            " trained on one step in k, on windows that it has not seen."
        )
    later = hypothesis["curve"][result["k"] :]
    if any(_is_within(row, hypothesis) for row in later) and not result["hypotheses"]:
        caption += _PASSED_OVER[bool(result["published"])]
    return Chart(title, caption, partial(_draw_errors, result, hypothesis))


def _draw_errors(result: Result, hypothesis: Result, axes: Axes) -> None:
    bound = hypothesis["bound"]
    errors = _draw_curve(result, hypothesis["curve"], "error", axes)
    axes.axhline(bound, color=RED, linestyle="--", linewidth=1.2, label=f"δ = {_bound(hypothesis)}")
    axes.axhspan(0, bound, color=GREEN, alpha=0.08, linewidth=0)
    highest = np.max(errors, initial=bound, where=np.isfinite(errors))
    if highest > _STEEP * bound > 0:
        axes.set_yscale("symlog", linthresh=bound)
        powers = np.linspace(0, np.log10(highest / bound), 4)
        axes.set_yticks([0, bound, *(float(f"{bound * 10**power:.1g}") for power in powers[1:])])
        axes.minorticks_off()
        axes.set_ylabel("average distance (log above δ)")
    else:
        axes.set_ylabel("average distance")
    axes.set_ylim(0, 1.1 * highest or 1)
    axes.yaxis.set_major_formatter(style.compact if _is_absolute(hypothesis) else style.percent)
    style.legend(axes)


def _draw_holes(result: Result, axes: Axes) -> None:
    _draw_curve(result, result["curve"], "holes", axes)
    axes.set(ylabel="holes", ylim=(0, None))
    axes.locator_params(axis="y", integer=True)
    style.legend(axes)


def _draw_curve(result: Result, curve: list[Result], name: str, axes: Axes) -> Any:
    k, values = result["k"], np.array([row[name] for row in curve], np.float64)
    dotted = len(curve) <= _MOST_DOTS
    axes.plot([row["k"] for row in curve], values, ".-" if dotted else "-", color=BLUE, ms=4)
    axes.axvline(k, color=GREEN, linewidth=1, alpha=0.6)
    axes.plot(k, values[k - 1], "o", color=GREEN, ms=9, clip_on=False, label=f"chosen: k = {k:,}")
    if dotted:
        axes.locator_params(axis="x", integer=True, nbins=7, min_n_ticks=1)
    else:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(style.compact)
        axes.minorticks_off()
    axes.set_xlabel("k")
    return values
