"""What commands print. Results go to standard output, and all else to standard error."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from tamis.units import format_size

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED_WIDTH = 100_000


def plain(text: str) -> str:
    """Escape the characters with which users' text could steer a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    """Print a line of a result."""
    print(plain(text))


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    print("\n".join(map(plain, text.split("\n"))), file=sys.stderr, flush=True)


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a result as one JSON object, or through the `show` of its task's command."""
    if as_json:
        import msgspec

        sys.stdout.flush()
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    else:
        resolve_name(f"tamis.cli.{result['task']}:show")(result)


def budget_line(result: Mapping[str, Any]) -> str:
    """Say how many rows a miner took, and in how much memory."""
    rejected = f" ({result['rejected']:,} rejected)" if result.get("rejected") else ""
    used, budget = format_size(result["nbytes"]), format_size(result["memory"])
    return f"{result['rows']:,} rows{rejected} in {used} of {budget}"


def roles_lines(roles: Mapping[str, str]) -> list[str]:
    """Say which columns are features, and why the others are not."""
    numbers, categories = (
        [name for name, role in roles.items() if role == kind] for kind in ("number", "category")
    )
    unused = [f"{n} ({role})" for n, role in roles.items() if role not in ("number", "category")]
    groups = {"Numbers": numbers, "Categories": categories, "Not features": unused}
    return [
        f"{title}: {', '.join(names[:30])}" + (f" and {len(names) - 30} more" * (len(names) > 30))
        for title, names in groups.items()
        if names
    ]


def format_cell(value: Any) -> str:
    """Write a value for people: four significant digits, but every digit of a whole part."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else plain(str(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> None:
    """Print a table, never cutting a cell. One too wide goes on below, `names` columns repeated."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    values = list(rows)
    lines = [list(map(plain, header)), *([format_cell(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*lines, strict=True)]
    room = Console().width if sys.stdout.isatty() else 120
    for number, part in enumerate(_parts(widths, names, room)):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in part:
            is_text = all(isinstance(row[column], str) for row in values)
            is_figure = all(row[column][:1].isdigit() for row in values) if is_text else True
            table.add_column(Text(lines[0][column]), justify="right" if is_figure else "left")
        for line in lines[1:]:
            table.add_row(*(Text(line[column]) for column in part))
        console = Console(width=_UNLIMITED_WIDTH)
        with console.capture() as capture:
            console.print(table)
        print("\n" * bool(number) + re.sub(r" +\n", "\n", capture.get()), end="")


def _parts(widths: Sequence[int], names: int, room: int) -> list[list[int]]:
    parts = [list(range(names))]
    for column in range(names, len(widths)):
        if len(parts[-1]) > names and sum(widths[c] for c in parts[-1]) + widths[column] > room:
            parts.append(list(range(names)))
        parts[-1].append(column)
    return parts


def explain_compiling() -> None:
    """Say so, once, if this run has to compile kernels."""
    from tamis._jit import before_compiling

    def explain() -> None:
        before_compiling.clear()
        note("tamis: compiling for this machine; later runs start at once")

    before_compiling[:] = [explain]
