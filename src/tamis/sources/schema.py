"""Gives each column its kind, once, from the first rows and from what the job needs."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import array_of, is_text, truths
from tamis.columns.numbers import to_numbers
from tamis.columns.times import NO_TIME, looks_like_time, text_nanos
from tamis.core.errors import InputError
from tamis.core.needs import NOMINAL, UNTYPED, Needs
from tamis.sources.blocks import Cells, Parsed, Reject, Splitter, quoted
from tamis.sources.kinds import TRUTHS, Kind, Numbers, Texts, Ticks, Times, Truths, Untyped, Vectors
from tamis.sources.numerals import MISSING_TEXTS, Numerals, Survey, survey
from tamis.sources.options import ReadOptions

_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?$"
_SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2099


class Schema:
    """The kinds of a source's columns. `splitter` is None for a file with types of its own."""

    def __init__(
        self, sample: Cells, needs: Needs, options: ReadOptions, splitter: Splitter | None
    ) -> None:
        self._sample, self._needs, self._options = sample, needs, options
        self._splitter = splitter
        self.notes = list(splitter.notes) if splitter else []
        self.evident = splitter is None or splitter.evident
        """Whether more first rows could not have changed a kind."""
        declared = splitter.declared if splitter else {}
        self._roles = dict(declared)
        if needs.others_verbatim:
            self._roles = dict.fromkeys(sample.columns, "verbatim")
        for role in ("texts", "numbers", "times", "verbatim"):
            self._roles |= dict.fromkeys(getattr(needs, role), role)
        self._plain = {name for name, role in declared.items() if role == "numbers"}
        self._surveys = {
            name: survey(cells)
            for name, cells in sample.columns.items()
            if is_text(cells.type)
            and self._roles.get(name, None if splitter else "texts") not in ("texts", "verbatim")
        }
        marks = Counter(
            found.mark
            for name, found in self._surveys.items()
            if found.mark and found.numeric and name not in self._plain
        )
        self._file_mark = marks.most_common(1)[0][0] if marks else None
        self.kinds = {name: self._kind(name, cells) for name, cells in sample.columns.items()}
        self._notices = {name: NOMINAL for name, role in declared.items() if role == "texts"}
        self._notices |= {
            name: UNTYPED for name, kind in self.kinds.items() if type(kind) is Untyped
        }

    @property
    def undecided(self) -> dict[str, Times]:
        """The time columns whose order of day and month needs more rows."""
        return {
            name: kind
            for name, kind in self.kinds.items()
            if isinstance(kind, Times) and not kind.order and not kind.votes.settled
        }

    def decide_dates(self, usual_order: str | None = None) -> None:
        """Fix the order of day and month by the votes so far, or else as `usual_order`."""
        for name, kind in self.kinds.items():
            if not isinstance(kind, Times) or kind.order:
                continue
            kind.order = kind.votes.order or usual_order
            if kind.order is None and kind.votes.example:
                raise InputError(
                    f"the order of day, month and year in {quoted(kind.votes.example)} in column "
                    f"{name!r} is ambiguous; give --date-order dmy, mdy or ymd"
                )

    def convert(self, cells: Cells) -> Parsed:
        """Type the cells, and reject the rows with a cell that does not fit."""
        columns: dict[str, pa.Array] = {}
        rejects: dict[int, Reject] = {}
        for name, kind in self.kinds.items():
            written = cells.columns[name]
            columns[name], bad = kind.convert(written)
            if bad is None or not bad.any():
                continue
            rows = np.flatnonzero(bad)
            texts = written.take(array_of(rows)).cast(pa.string()).to_pylist()
            reasons = {text: _reason(name, kind, text) for text in set(texts)}
            for row, text in zip(rows.tolist(), texts, strict=True):
                if row not in rejects:
                    rejects[row] = cells.reject(row, reasons[text])
        fields = [
            pa.field(name, columns[name].type, metadata=self._notices.get(name))
            for name in self.kinds
        ]
        batch = pa.RecordBatch.from_arrays(list(columns.values()), schema=pa.schema(fields))
        if rejects:
            keep = np.ones(len(batch), np.bool_)
            keep[list(rejects)] = False
            batch = batch.filter(array_of(keep))
        return Parsed(batch, sorted([*cells.rejects, *rejects.values()]), cells.notes)

    def _kind(self, name: str, cells: pa.Array) -> Kind:
        role = self._roles.get(name)
        if role == "times":
            return self._time_kind(name, cells)
        if role == "numbers" and is_text(cells.type):
            return Truths() if _are_truths(cells) else Numbers(self._numerals(name))
        if role == "numbers" and cells.type == pa.list_(pa.string()):
            return Vectors()
        if self._splitter is None or not is_text(cells.type):
            return Kind()
        if role == "verbatim":
            return self._verbatim(name, cells) if name in self._needs.verbatim else Kind()
        self.evident &= role is not None
        if role is None and self._surveys[name].numeric:
            return Numbers(self._numerals(name))
        words = Texts().convert(cells).values.drop_null()
        if len(words) == 0 and role is None:
            return Untyped(decimal_comma=(self._options.decimal or self._file_mark) == ",")
        return Truths() if _are_truths(words) else _texts(words)

    def _verbatim(self, name: str, cells: pa.Array) -> Kind:
        seen: dict[str, str] = {}
        for cell in [] if self._needs.lines else cells.drop_null().unique().to_pylist():
            twin = seen.setdefault(
                " ".join(unicodedata.normalize("NFKC", cell.lower()).split()), cell
            )
            if twin != cell:
                self.notes.append(
                    f"{twin[:40]!a} and {cell[:40]!a} in column {name!r} look alike, but are "
                    "written differently and so are kept apart"
                )
                break
        return Kind()

    def _numerals(self, name: str) -> Numerals:
        if name in self._plain or name not in self._surveys:
            return Numerals()
        found = self._surveys[name]
        mark = self._options.decimal or found.mark or self._file_mark
        delimiter = self._splitter.delimiter if self._splitter else ""
        if mark is None and delimiter != "," and (found.doubtful or delimiter == ";"):
            self.evident = False
        if mark is None and found.doubtful:
            mark = self._doubtful_mark(name, found, delimiter)
        return Numerals(mark or (None if delimiter == ";" else "."), found.unit)

    def _doubtful_mark(self, name: str, found: Survey, delimiter: str) -> str:
        """Settle numbers such as 1,234 by the custom of files like this one, or refuse them."""
        cell = found.doubtful or ""
        if "," not in cell and delimiter != ";":
            return "."
        where = f"{quoted(cell)} in column {name!r}"
        if delimiter == ",":
            self.notes.append(f"the comma of {where} is read as thousands; see --decimal")
            return "."
        if delimiter == ";" and found.fixed and "," in cell:
            self.notes.append(f"the comma of {where} is read as decimal; see --decimal")
            return ","
        raise InputError(
            f"{where} is ambiguous, as its mark could be decimal or part thousands; "
            "give --decimal . or --decimal ,"
        )

    def _time_kind(self, name: str, cells: pa.Array) -> Kind:
        options = self._options
        if pa.types.is_temporal(cells.type):
            return Times()
        if not (is_text(cells.type) or _is_number(cells.type)):
            raise InputError(f"column {name!r} holds {cells.type}, not times or numbers")
        texts = cells.cast(pa.string()).drop_null()
        dated = sum(map(looks_like_time, texts.to_pylist()))
        numbers = self._surveys[name].numbers if name in self._surveys else len(texts)
        self.evident &= dated + numbers > 0
        if numbers > dated or (not is_text(cells.type) and not len(texts)):
            if options.time_unit is None and _are_compact_dates(texts):
                return Times()
            ticks = Ticks(self._numerals(name), options.time_unit)
            from_spreadsheet = self._splitter is None or self._splitter.delimiter
            if from_spreadsheet and options.time_unit is None and not self._needs.plain_times:
                _refuse_serial_days(name, to_numbers(ticks.convert(cells).values))
            return ticks
        times = Times(options.date_order)
        times.votes.add(texts)
        readable = times.votes.example or (text_nanos(texts) != NO_TIME).any()
        if len(texts) > 2 and not readable:
            raise InputError(
                f"column {name!r} holds {quoted(texts[0].as_py())}, not dates or numbers; "
                "write times such as 2024-01-31 10:00:00"
            )
        return times


def _refuse_serial_days(name: str, numbers: NDArray[np.float64]) -> None:
    numbers = numbers[~np.isnan(numbers)]
    least, most = _SPREADSHEET_DAYS
    if len(numbers) and least <= numbers.min() and numbers.max() <= most:
        raise InputError(
            f"{numbers[0]:g} in column {name!r} is ambiguous, as it could count a spreadsheet's "
            "days or seconds; give --time-unit excel or --time-unit s"
        )


def _reason(name: str, kind: Kind, cell: str | None) -> str:
    if cell is None:
        return f"column {name!r} is empty"
    return f"{quoted(cell)} in column {name!r} {kind.fault(cell)}"


def _texts(words: pa.Array) -> Texts:
    """Keep NA among other codes of two capitals, where it is Namibia or North America."""
    distinct = words.unique().to_pylist()
    codes = len(distinct) > 0 and all(re.fullmatch("[A-Z]{2}", word) for word in distinct)
    return Texts(MISSING_TEXTS - {"NA"} if codes else MISSING_TEXTS)


def _are_truths(cells: pa.Array) -> bool:
    words = {cell.strip() for cell in cells.drop_null().unique().to_pylist()} - MISSING_TEXTS
    return bool(words) and {word.lower() for word in words} <= set(TRUTHS)


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _are_compact_dates(texts: pa.Array) -> bool:
    """Tell dates such as 20240131 from counts of seconds."""
    shaped = truths(pc.match_substring_regex(texts, _COMPACT_DATE))
    return bool(shaped.any() and (shaped & (text_nanos(texts) != NO_TIME)).mean() > 0.95)
