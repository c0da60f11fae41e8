"""Which of a delimited file's first rows is its header, and what its columns are called.

One rule serves every logger. The rows of values show the table's width and which columns hold
numbers or times. Above them, the row that looks most like names is the header. What stands above
that is a preamble, and rows of words between it and the values are annotations such as units.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, dropwhile, takewhile
from typing import NamedTuple

from tamis.columns.tables import fold_name, position_names, unique_name
from tamis.columns.times import looks_like_time
from tamis.core.needs import Needs
from tamis.sources.kinds import TRUTHS
from tamis.sources.numerals import MISSING_NUMBERS

_JUDGED_COLUMNS = 100
_RULE = re.compile(r"[-=_*+|: ]*")
_UNIT = re.compile(r"[\[(].*[\])]|.*[°%/²³µ].*")
_FIELDS = re.compile(r"#(?i:fields:?)?")
_VALUE = re.compile(r"(?:[-+(−] *)?[$€£¥]?[.,]?\d[\d.,\s']*(?:[eE][-+]?\d+)?[-)%]?|[-+]?(?i:inf)")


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
    least: int
    """The fewest cells that a row may have. It is less if the rows leave out their last cells."""
    annotations: Sequence[Row] = ()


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
        return Layout(None, first.start, list(position_names(table.width)), table.width)
    below = [row for row in rows if row.start > header.start]
    annotations = list(takewhile(table.is_annotation, below))
    body = below[len(annotations) :]
    names = _names(header.cells, body, table.width, needs)
    end = [header, *annotations][-1].end
    return Layout(header, end, names, table.least_cells(body, len(names)), annotations)


class _Table:
    """What the first rows show: the usual width, and which columns hold values and not words."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        plain = list(dropwhile(lambda row: row.cells[0].startswith("#"), rows)) or rows
        later = plain[len(plain) // 2 :] if len(plain) > 16 else plain
        widths = Counter(len(row.cells) for row in reversed(later))
        self.width = widths.most_common(1)[0][0]
        self._widths = {self.width, *(width for width, count in widths.items() if count > 2)}
        usual = [row.cells for row in plain if len(row.cells) == self.width]
        self.body = usual[min(len(usual) // 2, 3) :]
        self.used = max(_filled(cells) for cells in usual)
        self.typed = [
            place
            for place in range(min(self.width, _JUDGED_COLUMNS))
            if sum(_vote(cells[place]) for cells in self.body[-30:]) > 0
        ]
        places = range(min(self.width, _JUDGED_COLUMNS))
        filled = (at for at in places if any(cells[at] for cells in self.body[-30:]))
        self._judged = 1 + max(filled, default=0)
        """How many columns there are, but for empty ones at the end."""
        self._start = self._first_values()

    def _first_values(self) -> int:
        """Return where the rows of values begin. A preamble's numbers have words beside them."""
        data = (place for place, row in enumerate(self.rows) if self._is_data(row))
        if (first := next(data, None)) is None:
            return len(self.rows)
        start = next((at for at in chain([first], data) if self._is_pure(self.rows[at])), first)
        while start and (self._is_data(above := self.rows[start - 1]) or self._is_longer(above)):
            start -= 1
        return start

    def _is_pure(self, row: Row) -> bool:
        votes = self._votes(row)
        return votes[:1] == [1] and -1 not in votes

    def _is_longer(self, row: Row) -> bool:
        """Tell whether a row has the last cells that most leave out, as a first row often does."""
        return len(row.cells) > self.width and self._is_pure(row)

    def naming(self, rows: Sequence[Row], needs: Needs) -> Row | None:
        """Return the row that holds the most of the names that the job asks for."""
        wanted = {fold_name(part) for name in needs.named for part in (name, *name.split(","))}

        def count(row: Row) -> int:
            return len(wanted & set(map(fold_name, _uncommented(row.cells))))

        naming = filter(count, rows[: max(self._start, 1)])
        return max(
            naming, key=lambda row: (count(row), self.is_full(row), self._rank(row)), default=None
        )

    def likely_header(self, rows: Sequence[Row], needs: Needs) -> Row | None:
        """Return the row that looks most like names, among those above the first values."""
        if not self.typed:
            return self._header_of_words(rows, needs)
        candidates: list[Row] = []
        for place, row in enumerate(rows[: self._start + 1]):
            if not candidates and self._is_numbered(row):
                return row
            if place < self._start and -1 in self._votes(row) and self.is_full(row):
                candidates.append(row)
        ordered = reversed(candidates) if self.width == 1 else candidates
        return max(ordered, key=self._rank, default=None)

    def _rank(self, row: Row) -> tuple[int, ...]:
        """Tell how much a row is like names. Of two alike, the first is, and the next has units."""
        cells = row.cells[: self._judged]
        words = [cell for cell in cells if cell and _vote(cell) <= 0]
        # A blank line parts a title from the table.
        is_parted = all(other.end != row.start for other in self.rows)
        return (
            not self._is_comment(row),
            len(words) + (not cells[0]),
            2 * len(set(words)) > len(words),
            self._leads_to_values(row),
            self._fits(row),
            row.start * is_parted,
        )

    def _leads_to_values(self, row: Row) -> bool:
        """Tell whether only words stand between a row and the table's values."""
        between = (other.cells for other in self.rows[: self._start] if other.start > row.start)
        return not self.typed or not any(map(_has_values, between))

    def _fits(self, row: Row) -> bool:
        cells = row.cells[bool(_FIELDS.fullmatch(row.cells[0])) :]
        return not any(cells[max(self._widths) :])

    def _is_comment(self, row: Row) -> bool:
        return self._is_remark(row) or _is_comment(row)

    def _is_remark(self, row: Row) -> bool:
        """Tell whether a row has a mark in a first column that is kept empty for such marks."""
        firsts = (cells[0] for cells in self.body[-30:] if not cells[0].startswith("#"))
        return row.cells[0].startswith("#") and set(firsts) == {""}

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
        if not self._fits(row) and (_has_values(row.cells) or not self._leads_to_values(row)):
            return False
        return len(row.cells) >= self.width and 2 * (filled + (not row.cells[0])) > self.used

    def is_annotation(self, row: Row) -> bool:
        """Tell units, types or a rule below the header from a row that merely has bad cells."""
        cells, votes = row.cells[:_JUDGED_COLUMNS], self._votes(row)
        if self.width == 1 or 1 in votes:
            return False
        if all(map(_RULE.fullmatch, cells)):
            return True
        if cells[0].startswith("#") and cells[0] not in MISSING_NUMBERS:
            return not any(other[0].startswith("#") for other in self.body[1:])
        recurs = (
            other[place] == cell and _has_values(other)
            for place, cell in enumerate(cells[: self.width])
            if cell not in MISSING_NUMBERS
            for other in self.body
        )
        if -1 not in votes or any(recurs):
            return False
        words = [cell for cell in cells if cell not in MISSING_NUMBERS]
        return votes.count(-1) > 1 or len(words) == 1 or any(map(_UNIT.fullmatch, words))

    def least_cells(self, body: Sequence[Row], width: int) -> int:
        """Return the fewest cells of a row. A few short rows are damage, and many are a habit."""
        short = Counter(
            len(row.cells)
            for row in body
            if 1 < len(row.cells) < width and (_has_values(row.cells) or not self.typed)
        )
        if short.total() < max(3, len(body) // 50) and 2 * short.total() <= len(body):
            return width
        return min((size for size, count in short.items() if count > 1), default=min(short))

    def _is_data(self, row: Row) -> bool:
        fits = len(row.cells) in self._widths
        return fits and sum(self._votes(row)) > 0 and not self._is_remark(row)

    def _votes(self, row: Row) -> list[int]:
        # R's header has no name for the column of row names.
        lacks_first = len(row.cells) == self.width - 1 and len(row.cells) not in self._widths
        cells = [""] * lacks_first + row.cells
        return [_vote(cells[place]) if place < len(cells) else 0 for place in self.typed]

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


def _has_values(cells: list[str]) -> bool:
    return any(_vote(cell) > 0 for cell in cells[:_JUDGED_COLUMNS])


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
    if len(cells) == width + 1 and _FIELDS.fullmatch(cells[0]):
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
