"""Colours, numbers and axes that all charts share.

Greys are ink with some transparency, so that a page can swap the ink for a dark theme.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tamis.pictures.names import literal, tell_apart, width

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#1f2933"
FAINT = (INK, 0.72)
BLUE, ORANGE, GREEN, RED, PURPLE = "#2f7ed8", "#dd7a12", "#1f9d6b", "#dc4a52", "#9467d0"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, "#1a9cb0", "#d45aa6", "#8f9412", "#a9714b", "#5661d6")
TEXT, SMALL = 10.0, 9.0
_NAME_ROOM = 16


def compact(number: float, _: Any = None) -> str:
    """Write a number in few characters.

    >>> compact(1_250_000), compact(0.01234), compact(999.9)
    ('1.25M', '0.0123', '1k')
    """
    number = float(f"{number:.3g}")
    for suffix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if size <= abs(number) < 1e15:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.3g}"


def percent(share: float, _: Any = None) -> str:
    """Write a tick's share with no needless zeros."""
    return f"{100 * share:.6g}%"


def prepare(axes: Axes) -> None:
    """Give empty axes the common look."""
    axes.set_facecolor("none")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color((INK, 0.35))
    axes.tick_params(length=0, pad=5, labelsize=TEXT, labelcolor=FAINT)
    axes.grid(axis="y", color=INK, alpha=0.1, linewidth=0.8)
    axes.set_axisbelow(True)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=FAINT, fontsize=TEXT)


def along_rows(axes: Axes, rows: int) -> None:
    """Make x the rows of the stream."""
    axes.set(xlabel="rows", xlim=(0, max(rows, 1)))
    axes.locator_params(axis="x", integer=True)
    axes.xaxis.set_major_formatter(compact)


def legend(axes: Axes) -> None:
    """Name the lines above the chart, where the names hide nothing."""
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=SMALL,
        labelcolor=INK, borderaxespad=0.2, borderpad=0, handlelength=1.3, handletextpad=0.4,
        columnspacing=1.0,
    )  # fmt: skip


def write(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    """Put a label inside the axes. It takes no part in the layout, which keeps that quick."""
    style = {"color": INK, "fontsize": SMALL, "ha": "center", "va": "center_baseline", **style}
    axes.text(x, y, text, in_layout=False, **style)


def heatmap(
    axes: Axes,
    rows: Sequence[str],
    columns: Sequence[str],
    colours: NDArray[Any],
    strengths: NDArray[np.float64],
) -> None:
    """Tint the cell at (column, row) in its colour, by a strength from 0 to 1."""
    from matplotlib.colors import to_rgba_array

    tints = to_rgba_array(colours.ravel(), 0.04 + 0.62 * strengths.ravel())
    down, across = np.indices(strengths.shape).reshape(2, -1)
    corners = 0.47 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    boxes(axes, np.column_stack([across, down])[:, None] + corners, tints)
    names = tell_apart(columns, _NAME_ROOM)
    slant: dict[str, Any] = {}
    if max(map(width, names)) * len(names) > 36:
        slant = {"rotation": 30 if len(names) < 9 else 55, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), list(map(literal, names)), **slant)
    axes.set_yticks(range(len(rows)), list(map(literal, tell_apart(rows, _NAME_ROOM))))
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(labelsize=SMALL)
    axes.spines["bottom"].set_visible(False)
    axes.grid(False)


def boxes(axes: Axes, corners: Any, colours: Any, **style: Any) -> None:
    """Fill polygons as one artist, which draws far sooner than a patch for each."""
    from matplotlib.collections import PolyCollection

    axes.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0, **style))
