"""A result as HTML. It is built as a tree, so users' text cannot become markup."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from tamis.core.view import Chart, Result, Table, view_of
from tamis.core.wording import format_cell, plain
from tamis.pictures import budget
from tamis.pictures.names import shorten
from tamis.pictures.svg import to_svgs

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 500, 50, 300, 2000
_UNWRAPPED = 28


def to_html(result: Result, *, charts: bool = True) -> str:
    """Return a result as one `<section class="tamis">`, for a page that has the `stylesheet`.

    It has no script and no inline style, and loads nothing. Only `charts` need Matplotlib.
    """
    return serialise(section(result, charts=charts))


def stylesheet() -> str:
    """Return the CSS of a section. It takes its ink from the page, so it suits any theme."""
    return files("tamis.pictures").joinpath("section.css").read_text(encoding="utf-8")


def section(result: Result, *, charts: bool = True) -> Element:
    """Return `to_html` as a tree."""
    view = view_of(result)
    figures = {**view.facts, **budget.facts(result)}
    facts = (tag("div", [tag("dt", name), tag("dd", value)]) for name, value in figures.items())
    parts = [tag("h2", view.title), tag("p", view.headline, "headline"), tag("dl", facts, "facts")]
    if not result["rows"]:
        parts.append(tag("p", "No rows have been mined yet.", "remarks"))
    parts.append(
        tag("ul", (tag("li", line) for line in (*view.findings, *view.remarks)), "remarks")
    )
    drawn = view.charts() if charts else ()
    cards = list(map(_figure, drawn, to_svgs(drawn))) if drawn else []
    cards += [table_card(table) for table in view.tables if table.rows]
    parts.append(tag("div", cards, "cards"))
    return tag("section", parts, "tamis")


def tag(name: str, content: str | Iterable[Element] = (), kind: str = "", **other: str) -> Element:
    """Return an element of the class `kind`, which holds text or other elements."""
    element = Element(name, other | ({"class": kind} if kind else {}))
    if isinstance(content, str):
        element.text = plain(content[:LONGEST_TEXT]) + "…" * (len(content) > LONGEST_TEXT)
    else:
        element.extend(list(content))
    return element


def style_tag(css: str) -> Element:
    """Return an element for our own CSS, which is not escaped."""
    element = Element("style")
    element.text = css
    return element


def serialise(element: Element) -> str:
    """Write a tree as HTML."""
    return tostring(element, "unicode", method="html")


def _figure(chart: Chart, svg: Element) -> Element:
    return tag("figure", [tag("h3", chart.title), svg, tag("figcaption", chart.caption)])


def _cell(name: str, value: Any, is_text: bool) -> Element:
    text = value if isinstance(value, str) else format_cell(value)
    if len(text) <= _UNWRAPPED:
        return tag(name, text, "text" * is_text)
    return tag(name, shorten(text, LONGEST_CELL), "text long")


def table_card(table: Table) -> Element:
    """Return a titled table, for a section's cards."""

    def line(name: str, cells: Sequence[Any]) -> Element:
        return tag("tr", (_cell(name, cell, at in table.texts) for at, cell in enumerate(cells)))

    head = tag("thead", [line("th", table.header[:MOST_COLUMNS])])
    body = tag("tbody", (line("td", row[:MOST_COLUMNS]) for row in table.rows[:MOST_ROWS]))
    scroller = tag("div", [tag("table", [head, body])], "scroll", tabindex="0")
    parts = [tag("h3", table.title), scroller]
    sizes = (len(table.rows), MOST_ROWS, "rows"), (len(table.header), MOST_COLUMNS, "columns")
    for size, most, what in sizes:
        if size > most:
            parts.append(tag("p", f"The first {most} of {size:,} {what}; --json has all.", "more"))
    return tag("div", parts, "wide" * (len(table.header) > 4))
