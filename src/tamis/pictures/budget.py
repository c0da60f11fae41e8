"""What every miner shows: its rows, and its memory and threshold over time."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from tamis.core.units import format_size
from tamis.core.view import Chart, Result
from tamis.pictures.style import BLUE, FAINT, PURPLE, along_rows, compact, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEIGHT = 1.9
_WIDE_RANGE = 300


def facts(result: Result) -> dict[str, str]:
    """Return the rows mined."""
    rejected = {"rows rejected": f"{result['rejected']:,}"} if result.get("rejected") else {}
    return {"row" + "s" * (result["rows"] != 1): f"{result['rows']:,}"} | rejected


def memory_line(result: Result) -> str:
    """Say how much of its budget the model holds."""
    held, memory = format_size(result["nbytes"]), format_size(result["memory"])
    return f"The model holds {held} of a {memory} budget."


def charts(result: Result, entries: str, threshold: str) -> list[Chart]:
    """Chart the trace. `entries` is the key of what the miner holds; `threshold` is a caption."""
    if not result["rows"] or result.get("lineages", 1) > 1:  # a fleet's trace is only one device's
        return []
    trace = result["trace"]
    held = {0: 0} | {frame["rows"]: frame["entries"] for frame in trace}
    sliced = bool(result.get("window") and trace)  # the controller sees one slice at a time
    if not sliced and entries in result:
        held[result["rows"]] = result[entries]
    caption = (
        f"The {entries} {'in the newest slice of the window' if sliced else 'held'}, "
        f"inside a budget of {format_size(result['memory'])}."
    )
    if trace and (integrations := trace[-1]["integrations"]):
        caption += f" They were integrated {integrations:,} time{'s' * (integrations != 1)}."
    return [
        Chart("Memory over time", caption, partial(_memory, result, held, entries), _HEIGHT, True),
        Chart("Threshold over time", threshold, partial(_threshold, result), _HEIGHT, last=True),
    ]


def _memory(result: Result, held: Mapping[int, float], entries: str, axes: Axes) -> None:
    _line(result, held, BLUE, axes)
    axes.fill_between(list(held), list(held.values()), color=BLUE, alpha=0.14, linewidth=0)
    axes.locator_params(axis="y", integer=True)
    axes.set_ylabel(entries)


def _threshold(result: Result, axes: Axes) -> None:
    if not (thresholds := {frame["rows"]: frame["threshold"] for frame in result["trace"]}):
        write(
            axes,
            0.5,
            0.5,
            "Too few rows so far to adjust it",
            color=FAINT,
            transform=axes.transAxes,
        )
        axes.set_axis_off()
        return
    _line(result, thresholds, PURPLE, axes)
    axes.set_ylabel("threshold")
    lowest, highest = min(thresholds.values()), max(thresholds.values())
    if highest > _WIDE_RANGE * lowest > 0:
        axes.set(ylim=(lowest / 2, highest * 2), yscale="log", ylabel="threshold (log)")
        axes.yaxis.set_major_formatter(compact)
        axes.minorticks_off()


def _line(result: Result, values: Mapping[int, float], colour: str, axes: Axes) -> None:
    marked = ".-" if len(values) < 20 else "-"
    axes.plot(list(values), list(values.values()), marked, color=colour, clip_on=False)
    along_rows(axes, max(result["rows"], *values))
    axes.set_ylim(0, 1.1 * max(values.values()) or 1)
    axes.yaxis.set_major_formatter(compact)
