"""A detector's result: the series with its alerts, and what each alert blames."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import counted, format_span, roles_lines
from tamis.pictures import budget
from tamis.pictures.names import shorten
from tamis.pictures.style import BLUE, FAINT, PURPLE, RED, along_rows, compact

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SERIES, _PRINTED_ALERTS, _HEIGHT = 5, 10, 2.1
_THRESHOLD = "A normal row farther than this from every kept row, in scaled units, is kept too."


def view(result: Result) -> View:
    """Describe a detector's alerts."""
    facts = {"Alerts": f"{result['alerts_raised']:,}", "Open": f"{len(result['open']):,}"}
    share = result["alarm_rows"] / max(result["rows"], 1)
    return View(
        "Alerts",
        _headline(result),
        facts | {"Rows in alarm": f"{share:.1%}"},
        list(_remarks(result)),
        [_table(result["alerts"], by_key="key" in result)] * bool(result["alerts"]),
        partial(_charts, result),
        {"number of alerts": result["alerts_raised"]},
        findings=[f"Open now: {alert['message']}" for alert in result["open"]],
    )


def across_keys(result: Result) -> View:
    """Describe the alerts of all keys together."""
    facts = {"Alerts": f"{result.get('alerts_raised', 0):,}"}
    return View("Alerts", "", facts | {"Open": f"{len(result.get('open', ())):,}"})


def _headline(result: Result) -> str:
    if not result["alerts_raised"]:
        return "no alerts" if result["judging"] else "still learning what is normal"
    return counted(result["alerts_raised"], "alert") + ", 1 open" * len(result["open"])


def _remarks(result: Result) -> Iterator[str]:
    yield from roles_lines(result["roles"])
    settle = result["settle"]
    settling = f"after {format_span(settle)}" if settle else "never"
    rows = counted(1 / result["sensitivity"], "row")
    yield f"Set for one false alert in {rows}; a lasting state becomes normal {settling}"
    if len(result["alerts"]) < result["alerts_raised"]:
        yield f"The budget has room for the latest {counted(len(result['alerts']), 'alert')}"


def _table(alerts: Sequence[Result], by_key: bool) -> Table:
    timed = any(isinstance(alert["start"], str) for alert in alerts)
    rows = [
        [
            alert["alert"],
            _moment(alert["start"]),
            None if alert["end_row"] is None else alert["end_row"] - alert["start_row"] + 1,
            round(alert["peak"], 1),
            alert["status"],
            alert["message"].split(": ", 1)[1] if alert["end"] is not None else alert["message"],
        ]
        for alert in alerts
    ]
    header = ["alert", "start (UTC)" if timed else "first row", "rows", "peak", "status", "cause"]
    latest = range(len(rows))[-_PRINTED_ALERTS:] if len(rows) > _PRINTED_ALERTS else None
    return Table(
        "Alerts, oldest first",
        header,
        rows,
        [1, 4, 5] if timed else [4, 5],
        None if by_key else latest,
    )


def _moment(start: str | int) -> str | int:
    return start[:19].replace("T", " ") if isinstance(start, str) else start


def _charts(result: Result) -> list[Chart]:
    charts = budget.charts(result, "entries", _THRESHOLD)
    if not (history := result.get("history")):
        return charts
    blamed = Counter(one["column"] for alert in result["alerts"] for one in alert["columns"])
    names = sorted(history["columns"], key=lambda name: -blamed[name])[:_MOST_SERIES]
    span = counted(history["span"], "row")
    about = f"The range of each {span}. " * (history["span"] > 1)
    series = [
        Chart(
            shorten(name, 40),
            about + "Red marks the alerts that blame this column, and grey the others.",
            partial(_draw_series, result, name),
            _HEIGHT,
        )
        for name in names
    ]
    caption = "A score of 3 is as unusual as one normal row in 1,000. An alert opens at the line."
    score = Chart("Score", caption, partial(_draw_score, result), _HEIGHT)
    return [*series[:1], score, *series[1:], *charts]


def _draw_series(result: Result, name: str, axes: Axes) -> None:
    ranges = result["history"]["columns"][name]
    low, high = (np.array(ranges[side], np.float64) for side in ("low", "high"))
    axes.fill_between(_middles(result), low, high, color=BLUE, linewidth=0.8)
    axes.ticklabel_format(axis="y", useOffset=False)
    _mark_alerts(result, name, axes)


def _draw_score(result: Result, axes: Axes) -> None:
    scores, threshold = (
        np.array(result["history"]["score"], float),
        -math.log10(result["sensitivity"]),
    )
    axes.plot(_middles(result), scores, color=PURPLE, linewidth=1)
    axes.axhline(threshold, color=FAINT, linewidth=0.8, linestyle="--")
    axes.set_ylim(0, None)
    axes.yaxis.set_major_formatter(compact)
    _mark_alerts(result, None, axes)


def _middles(result: Result) -> Any:
    history = result["history"]
    return (np.arange(len(history["score"])) + 0.5) * history["span"]


def _mark_alerts(result: Result, name: str | None, axes: Axes) -> None:
    """Shade the alerts, and name the rows by their times if they had them."""
    spans: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for alert in result["alerts"]:
        last = result["rows"] if alert["end_row"] is None else alert["end_row"]
        own = name is None or any(one["column"] == name for one in alert["columns"])
        width = max(last - alert["start_row"] + 1, result["rows"] / 250)
        spans[own].append((alert["start_row"], width))
    limits, whole_height = axes.get_ylim(), axes.get_xaxis_transform()
    for own, found in spans.items():
        style: dict[str, Any] = {"color": RED if own else FAINT[0], "alpha": 0.25 if own else 0.08}
        axes.broken_barh(found, (0, 1), transform=whole_height, linewidth=0, **style)
    axes.set_ylim(limits)
    along_rows(axes, result["rows"])
    times = np.array(result["history"]["times"], np.float64)
    if (known := np.isfinite(times) & (np.abs(times) < 1e10)).sum() > 1:
        rows, times = np.flatnonzero(known) * result["history"]["span"], times[known]
        form = "%H:%M" if np.ptp(times) < 86400 else "%d %b" if np.ptp(times) > 5e5 else "%a %H:%M"
        start = datetime.fromtimestamp(times[0], UTC)

        def time_at(row: float, _: object) -> str:
            return datetime.fromtimestamp(np.interp(row, rows, times), UTC).strftime(form)

        axes.xaxis.set_major_formatter(time_at)
        axes.set_xlabel(f"time (UTC), from {start:%Y-%m-%d}")
