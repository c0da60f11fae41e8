"""Charts as Matplotlib figures, to look at or to save."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tamis.core.errors import InputError
from tamis.core.files import StrPath, replacing
from tamis.core.view import WIDTH, Chart, Result, view_of
from tamis.pictures.canvas import draw, drawing, need_matplotlib
from tamis.pictures.names import label
from tamis.pictures.style import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")
_TITLE_HEIGHT = 0.45


def plot(result: Result, axes: Axes | None = None) -> Figure:
    """Draw a result's charts in a new pyplot figure, or only its main chart on `axes`."""
    need_matplotlib()
    charts = view_of(result).charts() or [Chart("Nothing to draw yet", "", _blank, 0.5)]
    if axes is None:
        from tamis.pictures.shown import new_figure

        figure = new_figure()
        with drawing():
            _arrange(charts, figure)
        return figure
    with drawing():
        _draw_titled(charts[0], axes)
    return axes.get_figure(root=True)  # type: ignore[return-value]


def check_figures(path: StrPath) -> None:
    """Refuse, before any work, figures that could not be drawn."""
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"figures are written as {', '.join(FORMATS)}, not as {Path(path).name}")
    need_matplotlib()


def save_figures(results: Sequence[Result], path: StrPath) -> None:
    """Write the charts of one result, or the main chart of each of several, to an image file."""
    check_figures(path)
    from matplotlib.figure import Figure

    most = None if len(results) == 1 else 1
    with drawing(), replacing(path) as stream:
        figure = Figure(layout="constrained")
        _arrange([chart for result in results for chart in view_of(result).charts()[:most]], figure)
        if (kind := Path(path).suffix[1:].lower()) == "png":
            _save_with_palette(figure, stream)
        else:
            figure.savefig(stream, format=kind)


def _save_with_palette(figure: Figure, stream: BinaryIO) -> None:
    """Charts have few colours, and a palette makes their file a third of the size."""
    from PIL import Image

    figure.savefig(full := BytesIO(), format="png", dpi=144)
    Image.open(full).convert("RGB").quantize(dither=Image.Dither.NONE).save(
        stream, "png", optimize=True
    )


def _arrange(charts: Sequence[Chart], figure: Figure) -> None:
    """Lay charts out two abreast."""
    across = min(len(charts), 2)
    heights = [
        _TITLE_HEIGHT + max(chart.height for chart in charts[at : at + across])
        for at in range(0, len(charts), across)
    ]
    figure.set_size_inches((WIDTH + 0.3) * across, sum(heights))
    cells = figure.subfigures(len(heights), across, squeeze=False, height_ratios=heights)
    for chart, cell in zip(charts, cells.flat, strict=False):
        cell.suptitle(label(chart.title, 50), x=0.03, ha="left", color=INK, weight="bold", size=11)
        draw(chart, cell.add_subplot())
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.08)


def _draw_titled(chart: Chart, axes: Axes) -> None:
    draw(chart, axes)
    axes.set_title(label(chart.title, 50), pad=20 if axes.get_legend() else 6)


def _blank(axes: Axes) -> None:
    axes.set_axis_off()
