"""A result as text, for a terminal."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from tamis.core.units import format_size
from tamis.core.view import Result, view_of
from tamis.core.wording import counted, format_cell, plain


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


def table_text(header: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> str:
    """Write a table, never cutting a cell. One too wide goes on below, `names` columns repeated."""
    # Rich's own tables take a tenth of a millisecond a cell.
    values = list(rows)
    lines = [list(map(plain, header)), *([format_cell(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for column, width in enumerate(widths):
        is_text = all(isinstance(row[column], str) for row in values)
        is_figure = all(row[column][:1].isdigit() for row in values) if is_text else True
        for line in lines:
            spaces = " " * (width - cell_len(line[column]))
            line[column] = spaces + line[column] if is_figure else line[column] + spaces
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 120
    dash = "─" if (sys.stdout.encoding or "utf").lower().startswith("utf") else "-"
    shown = []
    for part in _parts([width + 2 for width in widths], names, room):
        titles, *body = ("  ".join(line[column] for column in part) for line in lines)
        shown += ["", titles, dash * cell_len(titles), *body]
    return "\n".join(line.rstrip(" ") for line in shown[1:])


def _parts(widths: Sequence[int], names: int, room: int) -> list[list[int]]:
    parts = [list(range(names))]
    for column in range(names, len(widths)):
        if len(parts[-1]) > names and sum(widths[c] for c in parts[-1]) + widths[column] > room:
            parts.append(list(range(names)))
        parts[-1].append(column)
    return parts
