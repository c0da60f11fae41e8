"""Gives each column its kind, once, from the first rows and from what the job needs."""

import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, truths
from tamis.columns.dates import ORDERS
from tamis.columns.numbers import to_numbers
from tamis.columns.times import NO_TIME, OrderVotes, iso_type, looks_like_time, text_nanos
from tamis.core.errors import InputError
from tamis.core.needs import NOMINAL, UNTYPED, Needs
from tamis.sources.blocks import Cells, Parsed, PlainForm, Reject, Splitter, quoted
from tamis.sources.kinds import (
    TRUTHS,
    Kind,
    Numbers,
    Texts,
    Ticks,
    Times,
    Truths,
    Typed,
    Untyped,
    Vectors,
)
from tamis.sources.numerals import MISSING_TEXTS, Numerals, Survey, survey
from tamis.sources.options import ReadOptions

LOOKAHEAD_BYTES = 256 << 20
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?$"
_SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2099


class Schema:
    """The kinds of a source's columns. `splitter` is None for a file with types of its own."""

    def __init__(
        self, sample: Cells, needs: Needs, options: ReadOptions, splitter: Splitter | None
    ) -> None:
        self._needs, self._options = needs, options
        self._splitter = splitter
        self.notes = list(splitter.notes) if splitter else []
        self.evident = splitter is None or splitter.evident
        """Whether more first rows could not have changed a kind."""
        self.choices: dict[str, str] = {}
        """How each column that could be read in several ways is read, once that is decided."""
        self._weighed = False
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

    def weigh(self, cells: Cells) -> None:
        """Take a stream's next rows, from its first on, as evidence on what is undecided."""
        for name, kind in self.undecided.items():
            kind.votes = kind.votes if self._weighed else OrderVotes()
            kind.votes.add(cells.columns[name])
        self._weighed = True

    def adopt(self, choices: Mapping[str, str]) -> None:
        """Read ambiguous columns as an earlier run over the same stream decided."""
        for name, kind in self.kinds.items():
            if isinstance(kind, Times) and choices.get(name) in ORDERS:
                kind.order = kind.order or choices[name]

    def decide(self, usual: Mapping[str, str]) -> dict[str, str]:
        """Fix the order of day and month by the evidence so far, or else as is `usual`."""
        for name, kind in self.kinds.items():
            if not isinstance(kind, Times):
                continue
            kind.order = kind.order or kind.votes.order or usual.get(name)
            if kind.order:
                self.choices[name] = kind.order
            elif kind.votes.example:
                raise InputError(
                    f"the order of day, month and year in {quoted(kind.votes.example)} in column "
                    f"{name!r} is ambiguous; give --date-order dmy, mdy or ymd"
                )
        return self.choices

    @property
    def plain_forms(self) -> dict[str, PlainForm]:
        """The columns that Arrow can parse as it splits them."""
        return {name: form for name, kind in self.kinds.items() if (form := kind.plain_form)}

    def needs_of_later_files(self) -> Needs:
        """Ask later files for this one's columns, under its names and of its kinds."""
        needs = self._needs
        free = {name: kind for name, kind in self.kinds.items() if name not in needs.with_roles}
        open_ended = self._splitter and self._splitter.open_ended
        return replace(
            needs,
            columns=list(self.kinds),
            numbers=[*needs.numbers, *(name for name in free if isinstance(free[name], Numbers))],
            texts=[
                *needs.texts,
                *(name for name in free if isinstance(free[name], Texts | Truths)),
            ],
            optional=[*needs.optional, *(free.keys() - {*needs.named} if open_ended else ())],
        )

    def convert(self, cells: Cells) -> Parsed:
        """Type the cells, and reject the rows with a cell that does not fit."""
        return self._parsed(cells, self._typed(cells))

    def convert_if_clean(self, cells: Cells) -> Parsed | None:
        """Like `convert`, but return None if some cell does not fit."""
        typed = self._typed(cells)
        is_clean = not any(bad is not None and bad.any() for _, bad in typed.values())
        return self._parsed(cells, typed) if is_clean else None

    def _typed(self, cells: Cells) -> dict[str, Typed]:
        return {name: kind.convert(cells.columns[name]) for name, kind in self.kinds.items()}

    def _parsed(self, cells: Cells, typed: dict[str, Typed]) -> Parsed:
        columns: dict[str, pa.Array] = {}
        rejects: dict[int, Reject] = {}
        for name, kind in self.kinds.items():
            columns[name], bad = typed[name]
            if bad is None or not bad.any():
                continue
            rows = np.flatnonzero(bad)
            texts = cells.columns[name].take(rows).cast(pa.string()).to_pylist()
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
            batch = batch.filter(keep)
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
        times = Times(options.date_order, iso=iso_type(texts) if self._splitter else None)
        times.votes.add(texts)
        readable = times.votes.example or (text_nanos(texts) != NO_TIME).any()
        if len(texts) > 2 and not readable:
            raise InputError(
                f"column {name!r} holds {quoted(texts[0].as_py())}, not dates or numbers; "
                "write times such as 2024-01-31 10:00:00"
            )
        return times


def typed_batches(
    batches: Iterator[Cells], needs: Needs, options: ReadOptions, usual: Mapping[str, str]
) -> Iterator[tuple[Schema, Parsed]]:
    """Convert the rows of a file with types of its own, reading ahead while any is undecided."""
    if (first := next(batches, None)) is None:
        return
    schema, held, size = Schema(first.sample(), needs, options, None), deque[Cells](), 0
    for cells in chain([first], batches):
        held.append(cells)
        size += sum(column.nbytes for column in cells.columns.values())
        schema.weigh(cells)
        if not schema.undecided or size >= LOOKAHEAD_BYTES:
            break
    schema.decide(usual)
    for cells in chain((held.popleft() for _ in range(len(held))), batches):
        yield schema, schema.convert(cells)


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
