"""A clustering: the map, and what sets each cluster apart."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tamis.core.needs import FEATURE_ROLES
from tamis.core.view import HEIGHT, Chart, Result, Table, View
from tamis.core.wording import counted, format_column, format_span, roles_lines
from tamis.miners.cluster.map_chart import map_chart
from tamis.pictures import budget
from tamis.pictures.names import literal, shared_start, tell_apart
from tamis.pictures.style import BLUE, ORANGE, PURPLE, compact, heatmap, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_TRAITS = 16, 6, 3
_NAME_ROOM = 30
_NOTABLE, _STRONG = 0.5, 2.0  # standard deviations
_THRESHOLD = "A row farther than this from every centre, in scaled units, starts a new one."


class _Profile:
    """The clusters, heaviest first, with how far each one's columns are from the usual."""

    def __init__(self, result: Result) -> None:
        self.clusters = sorted(result["clusters"], key=lambda row: -row["weight"])
        self.columns: list[str] = list(self.clusters[0])[2:]
        weights = np.array([row["weight"] for row in self.clusters])
        self.shares = weights / (weights.sum() or 1)
        # By position, since a feature that is called "weight" has a suffix in the table.
        features = [n for n, role in result["roles"].items() if role in FEATURE_ROLES]
        logs = [result["roles"][name] == "log" for name in features]
        scales = [
            result["scales"].get(n + " (log)" * log) for n, log in zip(features, logs, strict=True)
        ]
        self.names = tell_apart(self.columns, _NAME_ROOM)
        self.numeric = [scale is not None for scale in scales]
        self._categories = [
            [] if numeric else tell_apart([str(row[name]) for row in self.clusters], _NAME_ROOM)
            for name, numeric in zip(self.columns, self.numeric, strict=True)
        ]
        self.gaps = np.column_stack(list(map(self._gaps, self.columns, scales, logs)))

    def traits(self, place: int) -> str:
        """Name the columns in which a cluster is most unusual."""
        gaps, traits = self.gaps[place], []
        for column in np.argsort(-np.abs(gaps), kind="stable")[:_MOST_TRAITS]:
            name = self.names[column]
            if abs(gaps[column]) < _NOTABLE:
                break
            if self.numeric[column]:
                traits.append(f"{'high' if gaps[column] > 0 else 'low'} {name}")
            else:
                traits.append(f"{name} = {self._categories[column][place]}")
        return ", ".join(traits) or "near the average"

    def _gaps(self, name: str, scale: Result | None, log: bool) -> Any:
        values = [row[name] for row in self.clusters]
        if scale is not None:
            numbers = np.array(values, np.float64)
            numbers = np.log(np.maximum(numbers, 1e-300)) if log else numbers
            gaps = (numbers - scale["mean"]) / (scale["std"] or np.inf)
            return np.nan_to_num(gaps)
        alike: dict[Any, float] = dict.fromkeys(values, 0.0)
        for value, share in zip(values, self.shares, strict=True):
            alike[value] += share
        return np.array([_STRONG * (1 - alike[value]) * (value is not None) for value in values])


def view(result: Result) -> View:
    """Describe a clustering."""
    headline, remarks = counted(len(result["clusters"]), "cluster"), list(_remarks(result))
    findings = list(_findings(result))
    if not result["clusters"]:
        return View("Clusters", headline, remarks=remarks, findings=findings)
    profile = _Profile(result)

    def charts() -> list[Chart]:
        return [map_chart(result), _apart(profile), *budget.charts(result, "centres", _THRESHOLD)]

    tables = [_table(profile), _events(result)]
    means = {f"mean of {name}": scale["mean"] for name, scale in result["scales"].items()}
    spreads = {f"mean of {name}": scale["std"] for name, scale in result["scales"].items()}
    return View("Clusters", headline, {}, remarks, tables, charts, means, findings, {}, spreads)


def _findings(result: Result) -> Iterator[str]:
    """Say how far the number of clusters can be trusted."""
    count, asked = len(result["clusters"]), result.get("k") or 0
    if result["rows"] and not count:
        yield "No row had a usable cell."
    elif 0 < count < asked:
        yield f"There are fewer than the {asked:,} asked for, since too few rows differ."
    if result.get("weak"):
        yield "The grouping is weak: some clusters run into each other, with no gap between."
    if "key" not in result and (others := result.get("other_k")):
        yield f"Other good numbers of clusters, best first: {', '.join(map(str, others))}"


def _remarks(result: Result) -> Iterator[str]:
    """Say what a clustering used, and what it left out."""
    yield from roles_lines(result["roles"])
    if half_life := result.get("half_life"):
        yield f"Weights halve every {format_span(half_life)}"
    if result["clusters"] and result["missing"]:
        yield f"Missing cells: {result['missing']:,}"
    if result["clusters"] and result["outliers"] >= 0.5:
        yield f"Outlying rows, left out of the means: about {result['outliers']:,.0f}"
    for spikes in result.get("spikes", [])[:3]:
        yield (
            f"Spikes in {spikes['column']!r}, which get no cluster: about {spikes['rows']:,}, "
            f"around {spikes['median']:.6g}"
        )


def _apart(profile: _Profile) -> Chart:
    shown = np.abs(profile.gaps[:_MOST_CLUSTERS])
    columns = sorted(np.argsort(-shown.mean(axis=0), kind="stable")[:_MOST_COLUMNS].tolist())
    caption = "Each cluster's mean: orange above the mean of all rows, and blue below."
    if not all(profile.numeric[column] for column in columns):
        categories = "Each cluster's commonest category: the more purple, the fewer share it."
        caption = f"{caption} {categories}" if any(profile.numeric) else categories
    if len(shown) < len(profile.clusters):
        caption += f" These are the {len(shown)} largest of {len(profile.clusters):,} clusters."
    if len(columns) < len(profile.columns):
        caption += f" Of {len(profile.columns):,} columns, these {len(columns)} differ most."
    height = min(1.1 + 0.6 * len(shown), max(HEIGHT + 0.4, 0.8 + 0.23 * len(shown)))
    return Chart("What sets each apart", caption, partial(_draw_apart, profile, columns), height)


def _draw_apart(profile: _Profile, columns: list[int], axes: Axes) -> None:
    clusters, gaps = profile.clusters[:_MOST_CLUSTERS], profile.gaps[:_MOST_CLUSTERS, columns]
    names = [profile.columns[column] for column in columns]
    colours = np.where(np.take(profile.numeric, columns), np.where(gaps > 0, ORANGE, BLUE), PURPLE)
    rows = [str(row["cluster"]) for row in clusters]
    heatmap(axes, rows, names, colours, np.minimum(np.abs(gaps) / _STRONG, 1))
    axes.set_ylabel("cluster")
    room = 46 // len(columns)
    for across, name in enumerate(names):
        for down, text in enumerate(_fitted([row[name] for row in clusters], room)):
            write(axes, across, down, literal(text))


def _fitted(values: list[Any], room: int) -> list[str]:
    """Write a column in so many letters. Close numbers lose the digits that they share."""
    texts = format_column(values)
    if not any(isinstance(value, float) for value in values):
        return tell_apart(texts, room)
    if max(map(len, texts)) <= room:
        return texts
    short = [compact(value) if isinstance(value, float) else "-" for value in values]
    if len(set(short)) >= len(set(texts)) * 3 / 4:
        return short
    shared = shared_start([text for text in texts if text != "-"])
    return [
        brief if text == "-" or shared < 2 else f"…{text[shared:][: room - 1] or 0}"
        for text, brief in zip(texts, short, strict=True)
    ]


def _table(profile: _Profile) -> Table:
    rows = [
        [row["cluster"], round(row["weight"]), f"{share:.1%}", profile.traits(place)]
        + [row[name] for name in profile.columns]
        for place, (row, share) in enumerate(zip(profile.clusters, profile.shares, strict=True))
    ]
    texts = [3, *(4 + at for at, numeric in enumerate(profile.numeric) if not numeric)]
    header = ["cluster", "weight", "share", "set apart by", *profile.columns]
    return Table("Clusters, largest first", header, rows, texts)


def _events(result: Result) -> Table:
    words = {"birth": "appeared", "split": "split from", "merge": "merged into", "death": "faded"}
    rows = [
        [row["rows"], row["cluster"], words[row["event"]] + _other(row["other"])]
        for row in result["events"]
    ]
    changed = len({row["rows"] for row in result["events"]}) > 1
    header = ["at row", "cluster", "change"]
    return Table("Latest changes", header, rows[::-1] * changed, [2], printed=())


def _other(cluster: int | None) -> str:
    return "" if cluster is None else f" {cluster}"
