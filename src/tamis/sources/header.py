"""Which of a delimited file's first rows is its header, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

from tamis.columns.tables import fold_name, position_names, unique_name
from tamis.columns.times import looks_like_time
from tamis.core.needs import Needs
from tamis.sources.kinds import TRUTHS
from tamis.sources.numerals import MISSING_NUMBERS

_JUDGED_COLUMNS = 100
_VALUE = re.compile(r"[-+(−]?[$€£¥]?[.,]?\d[\d.,\s']*(?:[eE][-+]?\d+)?[-)%]?|[-+]?(?i:inf)")


class Row(NamedTuple):
    """One of the first rows that is not blank."""

    start: int
    """Its first line, counted from 0."""
    end: int
    cells: list[str]


class Layout(NamedTuple):
    """A table's place in its file."""

    header: Row | None
    lines_above: int
    names: list[str | None]
    """A name for each cell of a row, or None where the column holds row names or nothing."""
    units: Row | None = None


def find_layout(rows: Sequence[Row], needs: Needs, has_header: bool | None, at_top: bool) -> Layout:
    """Find the header below any titles. If `at_top`, the user says that there are no titles."""
    table = _Table(rows)
    if has_header is False:
        header = None
    elif at_top and has_header:
        header = rows[0]
    else:
        above = rows[:1] if at_top else rows
        header = table.naming(above, needs) or table.likely_header(above, needs)
        if header is None and has_header:
            header = next((row for row in above if table.is_full(row)), rows[0])
    if header is None:
        first = rows[0] if at_top else table.first_of_body()
        return Layout(None, first.start, list(position_names(table.width)))
    body = [row for row in rows if row.start > header.start]
    units = body[0] if body and table.is_units(body[0]) else None
    return Layout(header, header.end, _names(header.cells, body, table.width, needs), units)


class _Table:
    """What the first rows show: the usual width, and which columns hold values and not words."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        plain = list(dropwhile(lambda row: row.cells[0].startswith("#"), rows)) or rows
        widths = Counter(len(row.cells) for row in reversed(plain))
        self.width = widths.most_common(1)[0][0]
        usual = [row.cells for row in plain if len(row.cells) == self.width]
        self.body = usual[min(len(usual) // 2, 3) :]
        self.used = max(_filled(cells) for cells in usual)
        self.typed = [
            place
            for place in range(min(self.width, _JUDGED_COLUMNS))
            if sum(_vote(cells[place]) for cells in self.body[-30:]) > 0
        ]

    def naming(self, rows: Sequence[Row], needs: Needs) -> Row | None:
        """Return the row that holds the most of the names that the job asks for."""
        wanted = set(map(fold_name, needs.named))

        def rank(row: Row) -> tuple[int, bool]:
            return len(wanted & set(map(fold_name, _uncommented(row.cells)))), self.is_full(row)

        above = takewhile(lambda row: not self._is_data(row), rows[1:])
        best = max([rows[0], *above], key=rank)
        return best if rank(best)[0] else None

    def likely_header(self, rows: Sequence[Row], needs: Needs) -> Row | None:
        """Return the row that looks most like names, among those above the first values."""
        if not self.typed:
            return self._header_of_words(rows, needs)
        candidates: list[Row] = []
        for row in rows:
            if not candidates and self._is_numbered(row):
                return row
            if self._is_data(row):
                break
            if -1 in self._votes(row) and self.is_full(row):
                candidates.append(row)
        if not candidates:
            return None
        # A blank line parts a title from the table.
        starts = {row.end for row in rows}
        return max(
            reversed(candidates) if self.width == 1 else candidates,
            key=lambda row: (
                not _is_comment(row),
                _filled(row.cells) + (not row.cells[0]),
                0 if row.start in starts else row.start,
            ),
        )

    def _header_of_words(self, rows: Sequence[Row], needs: Needs) -> Row | None:
        first = next((row for row in rows if self.is_full(row) and not _is_comment(row)), None)
        if first is None or any(re.fullmatch(r"x\d+", name) for name in needs.named):
            return None
        below = [row.cells for row in self.rows if row.start > first.start]
        below = [cells for cells in below if self.width == 1 or cells != first.cells]
        recurring = sum(
            any(cells[place : place + 1] == [cell] for cells in below)
            for place, cell in enumerate(first.cells[:_JUDGED_COLUMNS])
            if cell
        )
        return None if recurring else first

    def first_of_body(self) -> Row:
        """Return the first row below the titles of a table without a header."""
        fitting = (row for row in self.rows if len(row.cells) == self.width)
        return next(
            (
                row
                for row in fitting
                if self._is_data(row) or (self.is_full(row) and not _is_comment(row))
            ),
            self.rows[0],
        )

    def is_full(self, row: Row) -> bool:
        """Tell a row that could name the columns from a title."""
        filled = _filled(row.cells)
        if len(row.cells) == self.width - 1:
            return not _is_comment(row) and not row.cells[0].startswith("sep=")
        return len(row.cells) >= self.width and 2 * (filled + (not row.cells[0])) > self.used

    def is_units(self, row: Row) -> bool:
        """Tell whether a row holds only marks such as "kg" or "-", and those above numbers."""
        marks = [place for place, cell in enumerate(row.cells[:_JUDGED_COLUMNS]) if cell]
        dashed = any(row.cells[place] == "-" for place in marks)
        return dashed and set(marks) <= set(self.typed) and 1 not in self._votes(row)

    def _is_data(self, row: Row) -> bool:
        return len(row.cells) == self.width and sum(self._votes(row)) > 0

    def _votes(self, row: Row) -> list[int]:
        cells = [""] * (self.width - len(row.cells)) + row.cells
        return [_vote(cells[place]) for place in self.typed]

    def _is_numbered(self, row: Row) -> bool:
        """Tell whether a row counts up from 0, as pandas names columns, or through years."""
        others = [other.cells for other in self.rows if other.start > row.start]
        if len(row.cells) != self.width or not others or not (run := _counted(row.cells)):
            return False
        fractions = not any(cells[-1].isdecimal() for cells in others)
        telling = run[0] >= 1900 or (run[0] == 0 and (len(run) > 3 or fractions))
        return telling and not any(map(_counted, others))


def _counted(cells: list[str]) -> list[int]:
    """Return the whole numbers that end a row, if there are several and each is one more."""
    numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 6]
    values = sum(_vote(cell) > 0 for cell in cells[:_JUDGED_COLUMNS])
    counting = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return numbers if counting and len(numbers) >= values else []


def _vote(cell: str) -> int:
    """Return 1 for a number, time or truth, 0 for a missing cell and -1 for words."""
    if cell in MISSING_NUMBERS:
        return 0
    is_value = len(cell) < 80 and (_VALUE.fullmatch(cell) or looks_like_time(cell))
    return 1 if is_value or cell.lower() in TRUTHS else -1


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _is_comment(row: Row) -> bool:
    first = row.cells[0]
    return first.startswith(("# ", "##", "//", "```")) or (first == "#" and len(row.cells) == 1)


def _uncommented(cells: list[str]) -> list[str]:
    """Drop the mark before a header that NumPy wrote."""
    return [cells[0].removeprefix("# "), *cells[1:]]


def _names(header: list[str], body: list[Row], width: int, needs: Needs) -> list[str | None]:
    cells = _uncommented(header)
    usual = [row.cells for row in body if len(row.cells) == width]
    if len(cells) == width + 1 and cells[0] == "#":
        cells = cells[1:]
    elif len(cells) > width and not any(cells[width:]):
        cells = cells[:width]
    elif len(cells) < width and usual:
        if not any(any(row[len(cells) :]) for row in usual):
            cells = cells + [""] * (width - len(cells))
        elif len(cells) == width - 1 and _are_row_names([row[0] for row in usual], times=True):
            cells = ["", *cells]
    usual = [row.cells for row in body if len(row.cells) == len(cells)]
    named = [cell for cell in cells if cell]
    if named == [str(place) for place in range(len(named))]:
        cells = [cell and f"x{cell}" for cell in cells]
    names: list[str | None] = []
    given, taken = set(cells), set[str]()
    for place, cell in enumerate(cells):
        name = cell or f"x{place}"
        if name in taken or (not cell and name in given):
            name = unique_name(f"{name}_{place}", given)
        taken.add(name)
        unused = not cell and name not in needs.named and _is_unused(usual, place)
        names.append(None if unused else name)
    return names


def _is_unused(rows: list[list[str]], place: int) -> bool:
    cells = [row[place] for row in rows]
    return not any(cells) or (place == 0 and _are_row_names(cells, times=False))


def _are_row_names(cells: list[str], times: bool) -> bool:
    if any(map(looks_like_time, cells[:3])):
        return times
    measured = any(_VALUE.fullmatch(cell[:80]) and not cell.isdecimal() for cell in cells)
    # R's rbind and sample give names such as 12.1 among whole ones.
    fractions = measured and sum(cell.isdecimal() for cell in cells) < len(cells) / 2
    return len(set(cells)) == len(cells) and not fractions
