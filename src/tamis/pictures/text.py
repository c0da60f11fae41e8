"""A result as text, for a terminal."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from rich.cells import cell_len, chop_cells

from tamis.core.units import format_size
from tamis.core.view import Result, view_of
from tamis.core.wording import counted, format_column, plain

_PIPE_WIDTH, _NARROWEST, _GAP = 120, 20, 2


def to_text(result: Result) -> str:
    """Return what a command prints of a result."""
    view = view_of(result)
    lines = [view.headline + _budget(result), *view.findings, *view.remarks]
    blocks = ["\n".join(map(plain, lines))]
    if view.facts:
        width = max(map(cell_len, view.facts))
        blocks.append(
            "\n".join(plain(f"{name:{width}}  {view.facts[name]}") for name in view.facts)
        )
    tables = [table for table in view.tables if table.rows and table.printed != ()]
    for table in tables:
        places = range(len(table.rows)) if table.printed is None else table.printed
        rows = [table.rows[place] for place in places if place < len(table.rows)]
        names = next(at for at in range(1, len(table.header) + 1) if at not in table.texts)
        title = f"{plain(table.title)}\n" * (len(tables) > 1)
        blocks.append(title + table_text(table.header, rows, names))
    return "\n\n".join(blocks)


def _budget(result: Result) -> str:
    if "nbytes" not in result:
        return ""
    rejected = f" ({result['rejected']:,} rejected)" if result.get("rejected") else ""
    used, budget = format_size(result["nbytes"]), format_size(result["memory"])
    return f" from {counted(result['rows'], 'row')}{rejected} in {used} of {budget}"


class _Column:
    """A title and its cells. Text stands on the left, and figures on the right."""

    def __init__(self, title: str, values: Sequence[Any]) -> None:
        self.cells = [plain(title), *format_column(values)]
        given = [value for value in values if value not in (None, "")]
        is_text = bool(given) and all(isinstance(value, str) for value in given)
        self._on_left = is_text and not all(value[0].isdigit() for value in given)
        self.width = max(map(cell_len, self.cells))
        self.least = min(self.width, _NARROWEST) if is_text else self.width

    def lines(self, row: int, wrap: bool) -> list[str]:
        text = self.cells[row]
        if not wrap or cell_len(text) <= self.width:
            return [text]
        if cell_len(text) == len(text):
            return textwrap.wrap(text, self.width, break_on_hyphens=False)
        return chop_cells(text, self.width)

    def padded(self, text: str) -> str:
        spaces = " " * (self.width - cell_len(text))
        return text + spaces if self._on_left else spaces + text


def table_text(header: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> str:
    """Write a table, never cutting a cell.

    Long text wraps, except into a pipe, where a row stays one line for the next program. Columns
    that still do not fit go on below, with the first `names` repeated.
    """
    # Rich's own tables take a tenth of a millisecond a cell.
    values = list(rows)
    columns = [_Column(title, [row[at] for row in values]) for at, title in enumerate(header)]
    wrap = sys.stdout.isatty() or "COLUMNS" in os.environ
    room = shutil.get_terminal_size().columns if wrap else _PIPE_WIDTH
    _narrow(columns, room)
    dash = "─" if (sys.stdout.encoding or "utf").lower().startswith("utf") else "-"
    shown = []
    for part in _parts(columns, names, room):
        titles, *body = (list(_lines(part, row, wrap)) for row in range(len(values) + 1))
        shown += ["", *titles, dash * _width(part), *(line for lines in body for line in lines)]
    return "\n".join(line.rstrip(" ") for line in shown[1:])


def _lines(columns: Sequence[_Column], row: int, wrap: bool) -> Iterator[str]:
    for texts in zip_longest(*(column.lines(row, wrap) for column in columns), fillvalue=""):
        yield (" " * _GAP).join(map(_Column.padded, columns, texts))


def _width(columns: Sequence[_Column]) -> int:
    return sum(column.width + _GAP for column in columns) - _GAP


def _narrow(columns: Sequence[_Column], room: int) -> None:
    """Take room from the widest text until the table fits, if it can."""
    full = [column.width for column in columns]
    for most in (*range(room, _NARROWEST - 1, -1), _NARROWEST + 10):
        for column, width in zip(columns, full, strict=True):
            column.width = max(min(width, most), column.least)
        if _width(columns) <= room:
            return


def _parts(columns: Sequence[_Column], names: int, room: int) -> list[list[_Column]]:
    parts = [list(columns[:names])]
    for column in columns[names:]:
        if len(parts[-1]) > names and _width([*parts[-1], column]) > room:
            parts.append(list(columns[:names]))
        parts[-1].append(column)
    return parts
