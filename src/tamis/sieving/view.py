"""A sieve: the error curve with δ and the chosen k, and the holes of each k."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import HYPOTHESIS_HEADER, format_error, hypothesis_row, sieve_remarks
from tamis.pictures import style
from tamis.pictures.names import shorten
from tamis.pictures.style import BLUE, GREEN, RED

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES = 7
_MOST_DOTS = 120
_STEEP = 12  # a curve this many times δ would press δ against the axis
_PASSED_OVER = {
    False: " Unless k is given, it must meet δ on the stream's worst quarter, with a margin.",
    True: " The published rule stops at the first k above δ.",
}


def view(result: Result) -> View:
    """Describe a sieve."""
    facts = {
        "chosen sieve": f"k = {result['k']:,}",
        "steps kept in a window": f"{result['holes']:,} of {result['window']:,}",
        "of its rows saved": f"{result['saved']:.1%}",
        f"error, with δ = {_bound(result)}": format_error(result["error"], result),
        "rows": f"{result['rows']:,}",
    }
    hypotheses = result["hypotheses"][:_MOST_CURVES] or [result]
    holes = f"The steps that each k keeps of a window of σ = {result['window']:,}."
    charts = [_errors(result, hypothesis) for hypothesis in hypotheses]
    charts.append(Chart("Holes in the sieve", holes, partial(_draw_holes, result)))
    curve = [
        [row["k"], row["holes"], format_error(row["error"], result), _verdict(row, result)]
        for row in result["curve"]
    ]
    tables = [
        Table("Hypotheses", HYPOTHESIS_HEADER, list(map(hypothesis_row, result["hypotheses"]))),
        Table("Each sieve", ["k", "holes", "error", ""], curve, [3]),
    ]
    return View("Sieve", facts, list(sieve_remarks(result)), charts, tables)


def _verdict(row: Result, result: Result) -> str:
    return "chosen" if row["k"] == result["k"] else "within δ" * _is_within(row, result)


def _is_within(row: Result, hypothesis: Result) -> bool:
    return row["error"] is not None and bool(row["error"] <= hypothesis["bound"])


def _bound(hypothesis: Result) -> str:
    bound = hypothesis["bound"]
    return f"{bound:,.10g}" if _is_absolute(hypothesis) else style.percent(bound)


def _is_absolute(hypothesis: Result) -> bool:
    return bool(hypothesis["distance"] == "absolute")


def _errors(result: Result, hypothesis: Result) -> Chart:
    title = f"Error curve of {shorten(hypothesis.get('name', hypothesis['query']), 28)}"
    caption = (
        f"How far {shorten(hypothesis['query'], 120)} is from its full answer when a window keeps"
        f" one step in k: the {hypothesis['distance']} distance, averaged over all windows."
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
