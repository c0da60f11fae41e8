"""A fleet's results and its history in the pictures of the reports. It runs in a worker."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

from tamis.core.view import Chart
from tamis.core.wording import counted
from tamis.pictures import style
from tamis.pictures.markup import section, serialise, tag
from tamis.pictures.names import shorten
from tamis.pictures.svg import to_svgs
from tamis.pipeline.recipe import Recipe
from tamis.server.fleets import Leaves
from tamis.server.history import Point
from tamis.server.merging import Merger

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CHARTS = 12
_HEIGHT = 1.9
_Line = dict[float, float]


class Drawer(Merger):
    """A merger that can also draw."""

    def picture(self, leaves: Leaves, recipe: Recipe, exact: bool, job: str) -> str:
        """Return the fleet's results as HTML."""
        sections = []
        for place, miner in enumerate(self.results(leaves, recipe, exact).miners):
            among = f"Merged from {miner['lineages']:,} of {counted(len(leaves), 'device')}. "
            address = f"api/models/{quote(job, safe='')}?miner={place}"
            link = tag("a", "Download this model", href=address, download="model.tamis")
            (note := tag("p", among, "origin")).append(link)
            sections.append(drawn := section(miner))
            drawn.append(note)
        return "".join(map(serialise, sections))

    def history(self, points: list[Point]) -> str:
        """Return a chart of each figure. The parts of one, such as clusters, share a chart."""
        lines = defaultdict[str, dict[str, _Line]](lambda: defaultdict(dict))
        for point in points:
            for name, value in point.figures.items():
                part = name.rpartition("/")[2].partition("#")[2]
                lines[name.removesuffix(f"#{part}")][part][point.at] = value
        times = [point.at for point in points]
        charts = [
            Chart(shorten(_title(name), 60), "", partial(_over_time, name, times, parts), _HEIGHT)
            for name, parts in list(lines.items())[:_MOST_CHARTS]
        ]
        drawn = zip(charts, to_svgs(charts), strict=True)
        figures = (tag("figure", [tag("h3", chart.title), svg]) for chart, svg in drawn)
        return serialise(tag("div", figures, "cards"))


def _title(name: str) -> str:
    miner, _, figure = name.rpartition("/")
    for unit in ("_ratio", "_total"):
        figure = figure.removesuffix(unit)
    return f"{miner}: " * bool(miner) + figure.replace("_", " ")


def _over_time(name: str, times: list[float], lines: dict[str, _Line], axes: "Axes") -> None:
    """Points are not joined, since nothing is known of the time between them."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

    def places(moments: list[float]) -> list[float]:
        return list(date2num([datetime.fromtimestamp(at, UTC) for at in moments]))

    for place, line in enumerate(lines.values()):
        colour = style.PALETTE[place % len(style.PALETTE)]
        axes.plot(places(list(line)), list(line.values()), ".", color=colour, clip_on=False)
    axes.set_xlim(*places([times[0] - 5, times[-1] + 5]))
    axes.set_ylim(bottom=min(0, *(min(line.values()) for line in lines.values())))
    if not any(value for line in lines.values() for value in line.values()):
        axes.set_yticks([0, 1])
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    is_share = name.endswith(("_ratio", "_share", "accuracy"))
    axes.yaxis.set_major_formatter(style.percent if is_share else style.compact)
