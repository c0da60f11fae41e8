"""The map of a clustering, from the `map` of its result."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tamis.core.view import Chart, Result
from tamis.pictures.names import label
from tamis.pictures.style import INK, PALETTE, compact, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 40
_HEIGHT = 3.4


def map_chart(result: Result) -> Chart:
    """Chart each cluster among the small centres that it is made of."""
    plane = result["map"]
    caption = "Solid discs are clusters. Pale dots are the model's small centres, sized by weight"
    caption += "; grey ones are outliers." if None in plane["centres"]["cluster"] else "."
    if plane["projected"]:
        caption += (
            " The columns are blended into the two directions that best part the clusters,"
            f" which show {plane['shown']:.0%} of how they differ."
            if len(result["clusters"]) > 1
            else " The columns are blended into the two directions in which the rows vary most."
        )
    if len(result["clusters"]) > _MOST_NUMBERED:
        caption += " The largest clusters are numbered."
    return Chart("Map of the clusters", caption, partial(_draw, result), _HEIGHT)


def _draw(result: Result, axes: Axes) -> None:
    plane, ids = result["map"], [row["cluster"] for row in result["clusters"]]
    centres, weights = plane["centres"], np.array([row["weight"] for row in result["clusters"]])
    colours = {cluster: PALETTE[place % len(PALETTE)] for place, cluster in enumerate(ids)}
    small = np.array(centres["weight"], np.float64)
    xs, ys = np.array(plane["x"], np.float64), np.array(plane.get("y", weights), np.float64)
    axes.scatter(
        centres["x"], centres.get("y", small), 12 + 110 * small / (small.max(initial=0) or 1),
        [colours.get(cluster, INK) for cluster in centres["cluster"]], alpha=0.36, linewidths=0,
    )  # fmt: skip
    if "y" not in plane:
        axes.vlines(xs, 0, ys, list(colours.values()), linewidth=1, alpha=0.6)
    crowded = len(ids) > _MOST_NUMBERED
    numbered = np.argsort(-weights, kind="stable")[: 16 if crowded else None]
    if crowded:
        axes.scatter(xs, ys, 22, list(colours.values()), linewidths=0)
    # Each number lies on its own disc, so a larger cluster hides both of a smaller one.
    for depth, place in enumerate(numbered[::-1]):
        x, y, cluster = xs[place], ys[place], ids[place]
        size = 12 + 1.6 * len(str(cluster))
        axes.plot(x, y, "o", ms=size, mew=0, color=colours[cluster], zorder=3 + depth)
        write(
            axes, x, y, str(cluster), color="white", weight="bold", fontsize=8, zorder=3.5 + depth
        )
    _name_axes(plane, axes)


def _name_axes(plane: Result, axes: Axes) -> None:
    names = [label(name, 38) for name in plane["axes"]]
    axes.margins(0.08)
    axes.set(xlabel=names[0], ylabel=names[1] if len(names) > 1 else "weight")
    if plane["projected"]:
        axes.set(xticks=[], yticks=[])
        axes.spines["left"].set(visible=True, color=axes.spines["bottom"].get_edgecolor())
    else:
        axes.ticklabel_format(scilimits=(-5, 8), useOffset=False)
        axes.locator_params(axis="x", nbins=4)
        axes.grid(color=INK, alpha=0.1, linewidth=0.8)
    if len(names) == 1:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(compact)
