"""Gives each column its kind, once, from the first rows and from what the job needs."""

import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, present, truths
from tamis.columns.dates import ORDERS, zone_in
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import SPARSE
from tamis.columns.times import NO_TIME, OrderVotes, iso_type, looks_like_time, text_nanos, to_nanos
from tamis.columns.zones import LocalTime
from tamis.core.errors import InputError
from tamis.core.needs import NOMINAL, UNTYPED, Needs
from tamis.sources.blocks import Cells, Parsed, PlainForm, Reject, Splitter, listed, quoted
from tamis.sources.kinds import (
    TRUTHS,
    Kind,
    Mixed,
    Numbers,
    Texts,
    Ticks,
    Times,
    Truths,
    Untyped,
    Vectors,
)
from tamis.sources.numerals import MISSING_TEXTS, Numerals, Survey, survey
from tamis.sources.options import ReadOptions

LOOKAHEAD_BYTES = 256 << 20
_COMPACT_DATE = r"^(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?$"
_SYSLOG_TIME = re.compile(r"[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(\.\d+)?")
_SPREADSHEET_DAYS = (25_569, 73_050)  # 1970 to 2099
_Where = NDArray[np.bool_] | None
_Fault = Callable[[str], str]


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
        self.kinds: dict[str, Kind] = {}
        self._weighed = False
        self._roles: dict[str, str] = {}
        self._surveys: dict[str, Survey] = {}
        self._file_mark: str | None = None
        self._doubts: dict[str, Numerals] = {}
        """The columns of numbers such as 1.234, whose mark a later cell must settle."""
        self._add(sample.columns)

    @property
    def _declared(self) -> Mapping[str, str]:
        return self._splitter.declared if self._splitter else {}

    def _add(self, sample: Mapping[str, pa.Array]) -> None:
        """Give columns their kinds, by their first cells."""
        needs, roles = self._needs, self._roles
        roles |= dict.fromkeys(sample, "verbatim") if needs.others_verbatim else self._declared
        for role in ("texts", "numbers", "times", "verbatim"):
            roles |= dict.fromkeys(getattr(needs, role), role)
        self._surveys |= {
            name: survey(cells)
            for name, cells in sample.items()
            if is_text(cells.type)
            and roles.get(name, None if self._splitter else "texts") not in ("texts", "verbatim")
        }
        marks = Counter(
            found.mark
            for name, found in self._surveys.items()
            if found.mark and found.numeric and self._declared.get(name) != "numbers"
        )
        self._file_mark = marks.most_common(1)[0][0] if marks else None
        for name, cells in sample.items():
            kind = self._kind(name, cells)
            self._note_units(name)
            is_free = name not in needs.with_roles and self._declared.get(name) != "texts"
            if needs.mixed and is_free and isinstance(kind, Texts):
                kind = self._untyped(kind)
            elif needs.mixed and is_free and isinstance(kind, Numbers | Truths):
                kind = Mixed(kind, self._untyped(Texts()))
            self.kinds[name] = kind

    def _note_units(self, name: str) -> None:
        if (found := self._surveys.get(name)) and len(found.units) > 1:
            fate = f"all are read in {found.unit}" if found.unit else "it is not read as numbers"
            self.notes.append(f"column {name!r} mixes the units {listed(found.units)}, so {fate}")

    def _untyped(self, words: Texts) -> Untyped:
        mark = self._options.decimal or self._file_mark
        may_be_comma = mark is None and self._splitter and self._splitter.delimiter == ";"
        return Untyped(Numerals(mark) if mark == "," or may_be_comma else None, words)

    @property
    def undecided(self) -> bool:
        """Whether a decimal mark, or an order of day and month, needs more rows."""
        return bool(self._unordered or self._doubts)

    @property
    def _unordered(self) -> dict[str, Times]:
        return {
            name: kind
            for name, kind in self.kinds.items()
            if isinstance(kind, Times) and not kind.order and not kind.votes.settled
        }

    def weigh(self, cells: Cells) -> None:
        """Take a stream's next rows, from its first on, as evidence on what is undecided."""
        for name, kind in self._unordered.items():
            kind.votes = kind.votes if self._weighed else OrderVotes()
            kind.votes.add(cells.columns[name])
        self._weighed = True
        for name, first in self._surveys.items():
            if self._doubts and first.numeric and (mark := survey(cells.columns[name]).mark):
                self._settle_marks(dict.fromkeys(self._doubts, mark))

    def _settle_marks(self, marks: Mapping[str, str]) -> None:
        for name in [name for name in self._doubts if marks.get(name) in (".", ",")]:
            self._doubts.pop(name).mark = self.choices[name] = marks[name]

    def adopt(self, choices: Mapping[str, str], recent: dict[str, list[int]]) -> None:
        """Read ambiguous columns as an earlier run over the same stream decided.

        `recent` has the latest times of each column of local times, and is kept up from now on.
        """
        self._settle_marks(choices)
        for name, kind in self.kinds.items():
            if isinstance(kind, Times | Ticks) and kind.local:
                kind.local.recent = recent.setdefault(name, [])
            if isinstance(kind, Times) and choices.get(name) in ORDERS:
                kind.order = kind.order or choices[name]

    def decide(self, usual: Mapping[str, str]) -> dict[str, str]:
        """Fix what is ambiguous by the evidence so far, or else as is `usual`, or refuse it."""
        self._settle_marks(usual)
        for name in self._doubts:
            raise InputError(
                f"{quoted(self._surveys[name].doubtful or '')} in column {name!r} is ambiguous, as "
                "its mark could be decimal or part thousands; give --decimal . or --decimal ,"
            )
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
        typed = {} if needs.mixed else free
        return replace(
            needs,
            columns=list(self.kinds),
            others=needs.reads_all,
            numbers=[*needs.numbers, *(name for name in typed if isinstance(free[name], Numbers))],
            texts=[
                *needs.texts,
                *(name for name in typed if isinstance(free[name], Texts | Truths)),
            ],
            optional=[*needs.optional, *(free.keys() - {*needs.named} if open_ended else ())],
        )

    def convert(self, cells: Cells) -> Parsed:
        """Type the cells, and reject the rows with a cell that does not fit."""
        # A late column's first cell alone gives its kind, so that it is the same in any batch.
        if late := [name for name in cells.columns if name not in self.kinds]:
            self._add({name: cells.columns[name].drop_null()[:1] for name in late})
        columns, fields, rejects, notes = [], [], dict[int, Reject](), list(cells.notes)
        for name, kind in self.kinds.items():
            if (written := cells.columns.get(name)) is None:
                continue
            values, bad = kind.convert(written)
            columns.append(values)
            if isinstance(kind, Mixed) and is_text(values.type) and not self._options.pivot:
                notes.append(f"column {name!r} holds words as well as numbers")
            fields.append(pa.field(name, values.type, metadata=self._notice(name, values)))
            for where, fault in [(bad, kind.fault), *self._unwanted(name, values)]:
                for row, reason in _reasons(name, written, where, fault):
                    if row not in rejects:
                        rejects[row] = cells.reject(row, reason)._replace(column=name)
        # Where rows of many devices have keys of their own, a column with no cell means nothing.
        sparse = self._needs.mixed and self._splitter and self._splitter.open_ended
        schema = pa.schema(fields, SPARSE if sparse else None)
        batch = pa.RecordBatch.from_arrays(columns, schema=schema)
        if not rejects:
            return Parsed(batch, sorted(cells.rejects), notes, cells.reject)
        kept = np.delete(np.arange(len(batch)), list(rejects))
        return Parsed(
            batch.take(kept),
            sorted([*cells.rejects, *rejects.values()]),
            notes,
            lambda row, reason: cells.reject(int(kept[row]), reason),
        )

    def _notice(self, name: str, values: pa.Array) -> dict[bytes, bytes] | None:
        if isinstance(self.kinds[name], Untyped | Mixed) and is_text(values.type):
            return UNTYPED
        return NOMINAL if self._declared.get(name) == "texts" else None

    def _unwanted(self, name: str, values: pa.Array) -> Iterator[tuple[_Where, _Fault]]:
        """Give the rows whose cell can be read, but not used by the job."""
        if name in self._needs.filled and values.null_count:
            yield ~present(values), lambda cell: "stands for no value"
        if name in self._needs.non_negative:
            numbers = to_numbers(values)
            yield numbers < 0, lambda cell: "is below 0"
            yield numbers == np.inf, lambda cell: "is infinite"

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
            return self._untyped(Texts())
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
        if self._declared.get(name) == "numbers" or name not in self._surveys:
            return Numerals()
        found = self._surveys[name]
        mark = self._options.decimal or found.mark or self._file_mark
        delimiter = self._splitter.delimiter if self._splitter else ""
        if mark is None and delimiter != "," and (found.doubtful or delimiter == ";"):
            self.evident = False
        if mark is None and found.doubtful and not (mark := self._usual_mark(name, delimiter)):
            return self._doubts.setdefault(name, Numerals(None, found.unit))
        return Numerals(mark or (None if delimiter == ";" else "."), found.unit)

    def _usual_mark(self, name: str, delimiter: str) -> str | None:
        """Settle numbers such as 1,234 by the custom of files like this one, if there is one.

        A point is decimal except between semicolons. A comma parts thousands between commas, and is
        decimal between semicolons if every cell has three digits after it.
        """
        found = self._surveys[name]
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
        return None

    def _time_kind(self, name: str, cells: pa.Array) -> Kind:
        options = self._options
        zone = options.timezone or self._needs.timezone
        local = LocalTime(zone, in_order=True) if zone and zone != "UTC" else None
        if pa.types.is_temporal(cells.type):
            return Times(local=local)
        if not (is_text(cells.type) or _is_number(cells.type)):
            raise InputError(f"column {name!r} holds {cells.type}, not times or numbers")
        texts = cells.cast(pa.string()).drop_null()
        declared = self._splitter.time_formats.get(name) if self._splitter else None
        if form := options.time_format or declared:
            return _checked(name, Times(form=form, local=local), texts)
        if len(texts) and _SYSLOG_TIME.fullmatch(texts[0].as_py()):
            return Times(form="%b %d %H:%M:%S" + ".%f" * ("." in texts[0].as_py()), local=local)
        dated = sum(map(looks_like_time, texts.to_pylist()))
        numbers = self._surveys[name].numbers if name in self._surveys else len(texts)
        self.evident &= dated + numbers > 0
        if numbers > dated or (not is_text(cells.type) and not len(texts)):
            if options.time_unit is None and _are_compact_dates(texts):
                return Times(local=local)
            ticks = Ticks(self._numerals(name), options.time_unit, local)
            from_spreadsheet = self._splitter is None or self._splitter.delimiter
            if from_spreadsheet and options.time_unit is None and not self._needs.plain_times:
                _refuse_serial_days(name, to_numbers(ticks.convert(cells).values))
            return ticks
        times = Times(
            options.date_order, iso=iso_type(texts) if self._splitter else None, local=local
        )
        times.votes.add(texts)
        return times if times.votes.example else _checked(name, times, texts)


def _checked(name: str, times: Times, texts: pa.Array) -> Times:
    """Return a kind of times, unless it can read none of the first cells."""
    local = times.local and LocalTime(times.local.zone)
    if (
        len(texts) <= 2
        or to_nanos(replace(times, local=local).convert(texts).values).max() != NO_TIME
    ):
        return times
    cell = texts[0].as_py()
    if times.form or zone_in(cell):
        raise InputError(f"{quoted(cell)} in column {name!r} {times.fault(cell)}")
    raise InputError(
        f"column {name!r} holds {quoted(cell)}, not dates or numbers; write times such as "
        "2024-01-31 10:00:00, or give their --time-format, such as '%d.%m.%Y %Hh%M'"
    )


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


def _reasons(name: str, cells: pa.Array, bad: _Where, fault: _Fault) -> Iterator[tuple[int, str]]:
    """Give each bad row, with what is wrong with it."""
    if bad is None or not bad.any():
        return
    rows = np.flatnonzero(bad)
    written = pa.nulls(len(rows)) if pa.types.is_nested(cells.type) else cells.take(rows)
    texts = written.cast(pa.string()).to_pylist()
    reasons = {
        text: f"{quoted(text)} in column {name!r} {fault(text)}"
        for text in set(texts)
        if text is not None
    }
    reasons[None] = f"column {name!r} is empty"
    yield from zip(rows.tolist(), map(reasons.__getitem__, texts), strict=True)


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
