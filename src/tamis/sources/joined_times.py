"""Times that a table spreads over several columns, such as a date and a time of day."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import whole
from tamis.columns.dates import is_clock, is_date_or_clock
from tamis.columns.tables import find_column, fold_name
from tamis.core.needs import Needs
from tamis.sources.blocks import Cells

_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_JUDGED_ROWS = 32


class JoinedTimes:
    """Joins the columns of a time named as `Date,Time`, or a date with the clock beside it.

    `sample` has the first cells of every column. With a `form`, the parts are joined by spaces.

    >>> sample = {"day": pa.array(["2024-01-31"]), "at": pa.array(["10:00"])}
    >>> times = JoinedTimes(sample, Needs(times=["day"]))
    >>> times.join(Cells(sample, print)).columns["day"].to_pylist()
    ['2024-01-31 10:00']
    """

    def __init__(
        self, sample: Mapping[str, pa.Array], needs: Needs, form: str | None = None
    ) -> None:
        self._sample, self._kept = sample, set(needs.named)
        self.notes: list[str] = []
        found = {name: self._parts_of(name, bool(form)) for name in needs.times}
        self.parts = {name: parts for name, parts in found.items() if parts}
        """The columns that make up each time."""
        self._counted = {
            name: not form and self._mostly(parts[-1], re.compile(r"\d\d?").fullmatch)
            for name, parts in self.parts.items()
        }
        kept = [name for name in needs.named if name not in self.parts]
        further = [part for parts in self.parts.values() for part in parts if part not in kept]
        self.needs = replace(
            needs,
            columns=needs.columns and [name for name in needs.columns if name in kept],
            times=[name for name in needs.times if name in kept],
            verbatim=[*needs.verbatim, *further],
        )
        """What to ask of the table, so as to get those columns."""

    def join(self, cells: Cells) -> Cells:
        """Put each time in the place of its parts."""
        columns = cells.columns
        for name, parts in self.parts.items():
            texts = [pc.utf8_trim_whitespace(_text(cells.columns[part])) for part in parts]
            time = self._from_counts(parts, texts) if self._counted[name] else _joined(texts, " ")
            before, columns = columns, {}
            for key, column in before.items():
                columns |= {name: time} if key == parts[0] else {}
                if key != name and (key not in parts or key in self._kept):
                    columns[key] = column
        return replace(cells, columns=columns)

    def _from_counts(self, parts: list[str], texts: list[pa.Array]) -> pa.Array:
        """Join a year, month and day, or a date, with any hour, minute and second."""
        length = 1 if self._mostly(parts[0], _is_date) else 3
        date, clock = texts[:length], texts[length:]
        date, clock = ([pc.utf8_lpad(text, 2, "0") for text in part] for part in (date, clock))
        clock += [pa.repeat("00", len(texts[0]))] * (len(clock) == 1)
        return _joined([_joined(date, "-"), *([_joined(clock, ":")] if clock else [])], " ")

    def _parts_of(self, name: str, is_formatted: bool) -> list[str]:
        names = list(self._sample)
        if fold_name(name) not in map(fold_name, names):
            parts = name.split(",") if "," in name else []
            return [find_column(names, part.strip()) for part in parts]
        place = names.index(own := find_column(names, name))
        beside = [*names[place + 1 : place + 2], *names[max(place - 1, 0) : place]]
        beside += [other for other in names if fold_name(other) in ("date", "time")]
        for other in [] if is_formatted else beside:
            for date, clock in ((own, other), (other, own)):
                if self._mostly(date, _is_date) and self._is_clock(clock):
                    self.notes.append(f"columns {date!r} and {clock!r} are joined as the time")
                    return [date, clock]
        return []

    def _is_clock(self, name: str) -> bool:
        # 10.30.00 could be a date too, and 1:30 a duration.
        if re.search("dur|elapsed|length", name.lower()):
            return False
        return self._mostly(
            name, lambda cell: is_clock(cell) and (":" in cell or "time" in name.lower())
        )

    def _mostly(self, name: str, test: Callable[[str], object]) -> bool:
        """Tell whether most of a column's first cells pass a test."""
        cells = _text(self._sample[name][:_JUDGED_ROWS]).drop_null().to_pylist()
        return sum(bool(test(cell.strip())) for cell in cells) > len(cells) / 2


def _is_date(cell: str) -> bool:
    return (":" not in cell and is_date_or_clock(cell)) or bool(_COMPACT_DATE.fullmatch(cell))


def _text(column: pa.Array) -> pa.Array:
    try:
        return whole(column).cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.nulls(len(column), pa.string())


def _joined(texts: list[pa.Array], mark: str) -> pa.Array:
    return pc.binary_join_element_wise(*texts, mark)
