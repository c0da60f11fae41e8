"""The small pieces that the dashboard's pages share."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import urlencode
from xml.etree.ElementTree import Element

from tamis.pictures.markup import tag
from tamis.pictures.names import shorten

T = TypeVar("T")
Query = Mapping[str, str]
Content = str | Element

_LONGEST_NAME = 40


def address(query: Query, path: str = "./", **changes: str) -> str:
    """Return a relative address, so that the pages also work under a proxy's prefix."""
    return f"{path}?{urlencode({k: v for k, v in {**query, **changes}.items() if v})}".rstrip("?")


def link(name: str, **query: str) -> Element:
    """Return a link to a job's or a device's page."""
    return tag("a", shorten(name, _LONGEST_NAME), href=address(query))


def mixed(name: str, contents: Iterable[Content], kind: str = "") -> Element:
    """Return an element that holds both text and elements."""
    return tag(name, (tag("span", one) if isinstance(one, str) else one for one in contents), kind)


def action(label: str, method: str, path: str, question: str, done: str) -> Element:
    """Return a button that asks a question, calls the API, and then says what is done."""
    return tag("button", label, **{f"hx-{method}": path, "hx-confirm": question, "data-done": done})


def section(title: str, parts: Iterable[Element], id: str) -> Element:
    """Return a titled part of a page."""
    return tag("section", [tag("h2", title), *parts], "tamis", id=id)


def facts(figures: Mapping[str, str | None]) -> Element:
    """Return the figures that are known, each above its name."""
    known = ((name, value) for name, value in figures.items() if value)
    return tag("dl", (tag("div", [tag("dt", n), tag("dd", value)]) for n, value in known), "facts")


def listing(
    name: str, header: Sequence[Content], rows: Mapping[str, Sequence[Content]], texts: int
) -> Element:
    """Return a table whose first columns are `texts`. A row's id keeps its focus as rows move."""

    def cells(kind: str, contents: Sequence[Content]) -> list[Element]:
        found = [
            one if isinstance(one, Element) and one.tag == kind else mixed(kind, [one])
            for one in contents
        ]
        for cell in found[:texts]:
            cell.set("class", "text")
        return found

    head = tag("thead", [tag("tr", cells("th", header))])
    body = tag("tbody", (tag("tr", cells("td", row), id=id) for id, row in rows.items()))
    about = {"tabindex": "0", "role": "region", "aria-label": name}
    return tag("div", [tag("table", [head, body])], "scroll listing", **about)


def paged(items: list[T], size: int, query: Query, key: str, what: str) -> tuple[list[T], Element]:
    """Return the page of items that the query asks for, or the nearest, and links to the others."""
    last, asked = (len(items) - 1) // size + 1, query.get(key, "")
    number = max(min(int(asked) if asked.isdecimal() and len(asked) < 9 else 1, last), 1)
    start, parts = (number - 1) * size, []
    if last > 1:
        parts = [
            tag("span", f"{start + 1:,} to {min(start + size, len(items)):,} of {len(items):,}")
        ]
        for word, other in (("Previous", number - 1), ("Next", number + 1)):
            if 1 <= other <= last:
                href = address(query, "./", **{key: str(other)}) + f"#{what}"
                parts.append(tag("a", f"{word} {what}", href=href, id=f"{word}-{what}"))
    return items[start : start + size], tag("nav", parts)


def ago(moment: float | None) -> str:
    """Say how long ago something was."""
    if moment is None:
        return "never"
    seconds = max(time.time() - moment, 0)
    units = {"d": 86400, "h": 3600, "min": 60}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "s")
    return f"{seconds // units.get(unit, 1):.0f} {unit} ago"


def since(moment: float) -> str:
    """Say when something began. A device's clock may give any time."""
    began = datetime.fromtimestamp(min(moment, time.time()), UTC)
    return f"since {began:%Y-%m-%d %H:%M:%S} UTC, {ago(moment)}"
