"""The page around the sections that `tamis.pictures` makes."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from xml.etree.ElementTree import Element

from tamis.core.errors import InputError
from tamis.core.files import StrPath, replacing
from tamis.core.view import Result
from tamis.pictures.canvas import need_matplotlib
from tamis.pictures.markup import section, serialise, style_tag, stylesheet, tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def check_report(path: StrPath) -> None:
    """Refuse, before any work, a report that could not be drawn."""
    # In `--report a.csv b.csv`, the first file was meant as a source.
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so its name ends in .html; {path} does not")
    need_matplotlib()


def write_report(
    results: Sequence[Result], path: StrPath, title: str = "Report", asked: str = ""
) -> None:
    """Write the page of some results. A failure leaves the old file whole."""
    check_report(path)
    page = to_page(results, title, asked).encode()
    with replacing(path) as stream:
        stream.write(page)


def to_page(results: Sequence[Result], title: str = "Report", asked: str = "") -> str:
    """Return a page that runs no script and loads nothing. `asked` is the command, if any.

    >>> import tamis
    >>> items = tamis.FrequentItems()
    >>> items.update(["<b>", "<b>", "i"])
    >>> "&lt;b&gt;" in to_page([items.result()])
    True
    """
    css = files("tamis.report").joinpath("page.css").read_text(encoding="utf-8")
    head = [
        Element("meta", charset="utf-8"),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("link", rel="icon", href="data:,"),
        tag("title", f"{title} · tamis"),
        style_tag(css + stylesheet()),
    ]
    body = [
        tag(
            "header", [tag("span", "tamis"), tag("h1", title), *[tag("code", asked)] * bool(asked)]
        ),
        tag("main", map(section, results)),
    ]
    page = tag("html", [tag("head", head), tag("body", body)], lang="en")
    return f"<!DOCTYPE html>\n{serialise(page)}\n"
