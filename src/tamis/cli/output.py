"""What commands print. Results go to standard output, and all else to standard error."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from tamis.core.units import format_size
from tamis.core.wording import format_cell, plain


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
        resolve_name(f"tamis.cli.{'keyed' if 'by' in result else result['task']}:show")(result)


def budget_line(result: Mapping[str, Any]) -> str:
    """Say how many rows a miner took, and in how much memory."""
    rejected = f" ({result['rejected']:,} rejected)" if result.get("rejected") else ""
    used, budget = format_size(result["nbytes"]), format_size(result["memory"])
    return f"{result['rows']:,} rows{rejected} in {used} of {budget}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], names: int = 1) -> None:
    """Print a table, never cutting a cell. One too wide goes on below, `names` columns repeated."""
    # Rich's own tables take a tenth of a millisecond a cell.
    from rich.cells import cell_len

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
    for number, part in enumerate(_parts([width + 2 for width in widths], names, room)):
        titles, *body = ("  ".join(line[column] for column in part) for line in lines)
        shown = ["\n" * bool(number) + titles, dash * cell_len(titles), *body]
        print("\n".join(line.rstrip(" ") for line in shown))


def _parts(widths: Sequence[int], names: int, room: int) -> list[list[int]]:
    parts = [list(range(names))]
    for column in range(names, len(widths)):
        if len(parts[-1]) > names and sum(widths[c] for c in parts[-1]) + widths[column] > room:
            parts.append(list(range(names)))
        parts[-1].append(column)
    return parts


def explain_compiling() -> None:
    """Say so, once, if this run has to compile kernels."""
    from tamis.jit import before_compiling, cache_folder

    def explain() -> None:
        before_compiling.clear()
        nowhere = "set NUMBA_CACHE_DIR to a folder that can be written, or every run will"
        later = "later runs start at once" if cache_folder() else nowhere
        note(f"tamis: compiling for this machine; {later}")

    before_compiling[:] = [explain]
