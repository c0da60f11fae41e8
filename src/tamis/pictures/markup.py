"""A result as HTML. It is built as a tree, so users' text cannot become markup."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from itertools import starmap
from typing import Any
from xml.etree.ElementTree import Element, tostring

from tamis.core.view import Chart, Result, Table, view_of
from tamis.core.wording import format_column, plain
from tamis.pictures import budget
from tamis.pictures.names import shorten, tell_apart, width
from tamis.pictures.svg import to_svgs

MOST_ROWS, MOST_COLUMNS, LONGEST_CELL, LONGEST_TEXT = 500, 50, 300, 2000
_NARROW, _WRAPPED, _UNWRAPPED, _OPEN_ROWS = 10, 16, 24, 20
_WIDTHS, _HALF_PAGE = (70, 60, 50, 42, 35, 29, 25, 22), 29  # in ems, as in section.css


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
    drawn = view.charts() if charts else ()
    figures = list(zip(drawn, map(_figure, drawn, to_svgs(drawn)), strict=True)) if drawn else []
    findings = view.findings if result["rows"] else ["No rows have been mined yet", *view.findings]
    cards = [figure for chart, figure in figures if not chart.last]
    cards += [table_card(table) for table in view.tables if table.rows]
    parts = [
        tag("h2", view.title),
        tag("p", view.headline, "headline"),
        tag("ul", (tag("li", finding) for finding in findings), "findings"),
        tag("dl", starmap(_fact, {**view.facts, **budget.facts(result)}.items()), "facts"),
        tag("ul", (tag("li", remark) for remark in view.remarks), "remarks"),
        tag("div", cards, "cards"),
    ]
    if "nbytes" in result:
        parts.append(tag("p", budget.memory_line(result), "budget"))
    parts.append(tag("div", (figure for chart, figure in figures if chart.last), "cards"))
    return tag("section", (part for part in parts if part.text or len(part)), "tamis")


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


def _fact(name: str, value: str) -> Element:
    return tag("div", [tag("dt", name), tag("dd", value)])


def table_card(table: Table) -> Element:
    """Return a titled table, for a section's cards. A long one opens to show the rest.

    Its class says how wide it is. Where that does not fit, the style sheet stacks each row's cells.
    """
    header, rows = table.header[:MOST_COLUMNS], table.rows[:MOST_ROWS]
    columns = [_texts([row[at] for row in rows]) for at in range(len(header))]
    names = tell_apart(header, LONGEST_CELL)
    lengths = [max(map(len, texts), default=0) for texts in columns]
    ems = sum(map(_ems, names, columns))
    size = next((f"over-{least}" for least in _WIDTHS if ems > least), "")

    def cell(name: str, at: int, text: str) -> Element:
        longest = max([lengths[at], *map(len, text.split())])
        kind = "text" * (at in table.texts) + " broad" * (lengths[at] > _NARROW)
        kind = "text long" if longest > _UNWRAPPED else kind.strip()
        about = {"scope": "col"} if name == "th" else {"data-label": shorten(names[at], 60)}
        return tag(name, text, kind, **about)

    def part(places: Sequence[int]) -> Element:
        head = tag("thead", [tag("tr", (cell("th", *pair) for pair in enumerate(names)))])
        body = (
            tag("tr", (cell("td", at, texts[place]) for at, texts in enumerate(columns)))
            for place in places
        )
        about = {"tabindex": "0", "role": "group", "aria-label": shorten(table.title, 100)}
        return tag("div", [tag("table", [head, tag("tbody", body)], size)], "scroll", **about)

    parts = [tag("h3", table.title)]
    if len(rows) <= _OPEN_ROWS * 3 // 2:
        parts.append(part(range(len(rows))))
    else:
        picked = list(table.printed or ()) != list(range(len(table.printed or ())))
        first = (
            [at for at in table.printed or () if at < len(rows)] if picked else range(_OPEN_ROWS)
        )
        rest = range(0 if picked else _OPEN_ROWS, len(rows))
        label = f"Show all {len(rest):,} rows" if picked else f"Show {len(rest):,} more rows"
        parts += [part(first), tag("details", [tag("summary", label), part(rest)])]
    sizes = (len(table.rows), MOST_ROWS, "rows"), (len(table.header), MOST_COLUMNS, "columns")
    for count, most, what in sizes:
        if count > most:
            parts.append(tag("p", f"The first {most} of {count:,} {what}; --json has all.", "more"))
    return tag("div", parts, "wide" * (ems > _HALF_PAGE))


def _texts(values: Sequence[Any]) -> list[str]:
    texts = format_column(values)
    return (
        tell_apart(texts, LONGEST_CELL) if max(map(len, texts), default=0) > _UNWRAPPED else texts
    )


def _ems(title: str, cells: Sequence[str]) -> float:
    """Estimate the least width of a column, in a wide font. Titles and long text wrap."""
    longest = max(map(width, cells), default=0)
    word = max(map(width, title.split()), default=0)
    least = max(longest if longest <= _UNWRAPPED else 0, min(word, _UNWRAPPED))
    return 0.62 * max(least, _WRAPPED * (longest > _UNWRAPPED)) + 1
