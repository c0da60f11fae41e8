"""Ranked bars, each under its name, so that long names fit a narrow screen."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from tamis.core.view import Chart
from tamis.pictures.names import literal, tell_apart
from tamis.pictures.style import BLUE, FAINT, INK, TEXT, boxes, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 15
_LINE = 50  # the characters across a chart
_TOP, _BOTTOM = 0.52, 0.84  # of a bar, within its row


class Bar(NamedTuple):
    """A named value as it is `written`, and the bounds of the truth if it is an estimate."""

    name: str
    written: str
    value: float
    bounds: tuple[float, float] | None = None


def bar_chart(title: str, caption: str, bars: Sequence[Bar], colour: str = BLUE) -> Chart:
    """Chart the first bars."""
    if len(bars) > MOST_BARS:
        caption += f" These are the first {MOST_BARS} of {len(bars):,}."
    bars = bars[:MOST_BARS]
    return Chart(title, caption, partial(_draw, bars, colour), 0.15 + 0.35 * len(bars))


def _draw(bars: Sequence[Bar], colour: str, axes: Axes) -> None:
    spans = [bar.bounds or (bar.value, bar.value) for bar in bars]
    longest = max(upper for _, upper in spans) or 1
    for ends, alpha in zip(zip(*spans, strict=True), (1.0, 0.3), strict=True):
        corners = [
            [(0, row + _TOP), (end, row + _TOP), (end, row + _BOTTOM), (0, row + _BOTTOM)]
            for row, end in enumerate(ends)
        ]
        boxes(axes, corners, colour, alpha=alpha)
    room = max(_LINE - max(len(bar.written) for bar in bars), 12)
    names = tell_apart([bar.name for bar in bars], room)
    for row, (bar, (lower, upper)) in enumerate(zip(bars, spans, strict=True)):
        write(axes, 0, row + 0.25, literal(names[row]), ha="left", fontsize=TEXT, clip_on=True)
        write(axes, longest, row + 0.25, bar.written, ha="right", color=FAINT)
        if upper - lower > longest / 200:
            mark = [row + _TOP - 0.04, row + _BOTTOM + 0.04]
            axes.plot([bar.value] * 2, mark, color=INK, linewidth=1.2, clip_on=False)
    axes.set(xlim=(0, longest), ylim=(len(bars), 0))
    axes.set_axis_off()
