"""What every miner shows: its rows, and its memory and threshold over time."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tamis.pictures.style import BLUE, PURPLE, along_rows, compact
from tamis.pictures.view import Chart, Result
from tamis.units import format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEIGHT = 2.3


def facts(result: Result) -> dict[str, str]:
    """Return the rows mined and the bytes held."""
    rejected = {"rows rejected": f"{result['rejected']:,}"} if result.get("rejected") else {}
    memory = {f"of a {format_size(result['memory'])} budget": format_size(result["nbytes"])}
    return {"rows": f"{result['rows']:,}"} | rejected | memory


def charts(result: Result, entries: str, threshold: str) -> list[Chart]:
    """Chart the trace. `entries` names what the miner holds, and `threshold` explains its own."""
    if not result["trace"]:
        return []
    integrations = result["trace"][-1]["integrations"]
    held = (
        f"The {entries} held, inside {format_size(result['memory'])}. "
        f"Integrations to make room: {integrations:,}."
    )
    return [
        Chart("Memory over time", held, partial(_memory, result, entries), _HEIGHT),
        Chart("Threshold over time", threshold, partial(_threshold, result), _HEIGHT),
    ]


def _memory(result: Result, entries: str, axes: Axes) -> None:
    rows, held = _line(result, "entries", BLUE, axes)
    axes.fill_between(rows, held, color=BLUE, alpha=0.14, linewidth=0)
    axes.locator_params(axis="y", integer=True)
    axes.set_ylabel(entries)


def _threshold(result: Result, axes: Axes) -> None:
    _line(result, "threshold", PURPLE, axes)
    axes.set_ylabel("threshold")


def _line(result: Result, name: str, colour: str, axes: Axes) -> tuple[list[int], list[float]]:
    rows, values = ([frame[key] for frame in result["trace"]] for key in ("rows", name))
    axes.plot(rows, values, ".-" if len(rows) < 20 else "-", color=colour, clip_on=False)
    along_rows(axes, max(result["rows"], *rows))
    axes.set_ylim(0, 1.1 * max(values) or 1)
    axes.yaxis.set_major_formatter(compact)
    return rows, values
