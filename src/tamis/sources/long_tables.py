"""Long tables, which have a row for each reading, as tables with a column for each name.

Exports list one series after another, so the readings are first sorted by time. Where they share
their times, each time makes a row. Otherwise they come in rounds, and each holds until the next.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, only, present, text_array, truths, whole
from tamis.columns.numbers import to_numbers
from tamis.columns.rounds import Round, Rounds, round_columns
from tamis.columns.tables import find_column, fold_name, unique_name
from tamis.columns.times import NO_TIME, epoch_nanos, looks_like_time, to_nanos
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import split_names
from tamis.sources.blocks import MAX_LATE_COLUMNS, Cells, Reject, listed, quoted
from tamis.sources.naming import choose
from tamis.sources.numerals import MISSING_TEXTS
from tamis.sources.time_order import TimeOrder

READINGS = pa.schema(
    {
        "time": pa.int64(),
        "key": pa.string(),
        "column": pa.int32(),
        "number": pa.float64(),
        "word": pa.string(),
    }
)
_TIMES = ("time", "timestamp", "lastchanged", "lastupdated", "datetime", "ts", "t", "date")
_VALUES = ("value", "state", "v", "val", "reading")
_NO_VALUES = text_array([*MISSING_TEXTS, "unavailable", "unknown"])
_SENML = {"verbatim": ["bn", "n", "vs", "vb"], "numbers": ["bt", "t", "bv", "v"]}
_HELD_NANOS = 86_400 * 10**9
_JUDGED_READINGS = 4096
_BATCH_CELLS = 1 << 18


class LongTable:
    """Finds the columns of times, names and values, given some of them and the first rows.

    The job's other columns that the long table has, such as a key, tell its devices apart.
    """

    def __init__(self, pivot: str, sample: pa.RecordBatch, needs: Needs) -> None:
        columns, self._job = sample.schema.names, needs
        given = [find_column(columns, name) for name in split_names(pivot)]
        self._is_senml = "n" in given and not {"bn", "bt"}.isdisjoint(columns)
        self._bases: dict[str, pa.Array] = {}
        self._columns: dict[str, int] = {}
        self._numbers, self._words = Counter[int](), Counter[int]()
        if self._is_senml:
            self._time, self._keys, self._others = next(iter(needs.times), "time"), [], []
            self.needs = Needs(columns=[], optional=[*chain(*_SENML.values())], **_SENML)  # type: ignore[arg-type]
            return
        self._time = next(iter(needs.times), None) or _time_column(sample, given)
        times = {fold_name(part) for part in (self._time, *self._time.split(","))}
        given, rest = (
            [n for n in names if fold_name(n) not in times] for names in (given, columns)
        )
        self._value = _value_column(sample, given, rest)
        self._names = [name for name in given if name != self._value]
        if not self._names:
            raise InputError("--pivot takes the column that names each reading")
        rest = [name for name in rest if name not in (*given, self._value)]
        named = set(map(fold_name, needs.verbatim))
        self._keys = [name for name in rest if fold_name(name) in named]
        self._others = [name for name in rest if name not in self._keys]
        self.needs = Needs(
            columns=[self._value],
            verbatim=[*self._names, *self._keys],
            filled=self._names,
            times=[self._time],
            mixed=True,
            timezone=needs.timezone,
        )
        """What to read of the long table."""

    def readings(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Return rows of the long table as the columns of `READINGS`."""
        if self._is_senml:
            times, names, values = self._resolved(batch)
        else:
            parts = [_text(batch[name]) for name in self._names]
            times, values = to_nanos(batch[self._time]), whole(batch[self._value])
            names = pc.binary_join_element_wise(*parts, ".")
        numbers = to_numbers(values)
        words = _text(values) if is_text(values.type) else pa.nulls(len(values), pa.string())
        words = only(words, np.isnan(numbers) & ~truths(pc.is_in(words, _NO_VALUES)))
        coded = names.dictionary_encode()
        places = np.array(list(map(self._column, coded.dictionary.to_pylist())), np.int32)
        columns = places[coded.indices.to_numpy()]
        for counts, where in ((self._numbers, ~np.isnan(numbers)), (self._words, present(words))):
            counts.update(dict(enumerate(np.bincount(columns[where]).tolist())))
        keys = [_text(batch[name]).fill_null("") for name in self._keys]
        key = pc.binary_join_element_wise(*keys, "\0") if keys else pa.repeat("", len(times))
        return [pa.array(times), key, pa.array(columns), pa.array(numbers), words]

    def _column(self, name: str) -> int:
        if name not in self._columns and len(self._columns) == MAX_LATE_COLUMNS:
            raise InputError(f"--pivot finds more than {MAX_LATE_COLUMNS:,} names, the limit")
        return self._columns.setdefault(name, len(self._columns))

    def _resolved(self, batch: pa.RecordBatch) -> tuple[NDArray[np.int64], pa.Array, pa.Array]:
        """Return the times, names and values of SenML records, as RFC 8428 resolves them."""

        def field(name: str) -> pa.Array:
            cells = (
                _text(batch[name]) if name in batch.schema.names else _text(pa.nulls(len(batch)))
            )
            if name.startswith("b"):  # a base holds until the next
                before = self._bases.get(name, pa.nulls(1, pa.string()))
                cells = pc.fill_null_forward(pa.concat_arrays([before, cells]))[1:]
                self._bases[name] = cells[-1:]
            return cells

        def total(base: str, own: str) -> NDArray[np.float64]:
            return np.nan_to_num(to_numbers(field(base))) + to_numbers(field(own))

        times = epoch_nanos(total("bt", "t"), 10**9)
        times = np.where(present(field("t")), times, epoch_nanos(to_numbers(field("bt")), 10**9))
        names = pc.binary_join_element_wise(field("bn").fill_null(""), field("n").fill_null(""), "")
        numbers = _text(pa.array(total("bv", "v"), from_pandas=True))
        values = pc.coalesce(numbers, field("vs"), field("vb"))
        kept = present(values) & (times != NO_TIME)
        return times[kept], names.filter(kept), values.filter(kept)

    def rows(self, order: TimeOrder) -> Iterator[Cells]:
        """Give the wide table, once `order` has all the readings."""
        tables, first = iter(order), list[pa.Table]()
        while sum(map(len, first)) < _JUDGED_READINGS and (table := next(tables, None)) is not None:
            first.append(table)
        if not self._columns:
            return
        in_step = self._are_in_step(pa.concat_tables(first)[:_JUDGED_READINGS])
        as_text = [self._words[at] > self._numbers[at] for at in self._columns.values()]
        rounds, notes = Rounds(len(as_text), 0 if in_step else _HELD_NANOS), self._notes(as_text)
        most = _BATCH_CELLS // rounds.width
        for table in chain(first, tables):
            readings = zip(*(table[name].to_pylist() for name in READINGS.names), strict=True)
            for time, key, column, number, word in readings:
                if as_text[column]:
                    number = word or (f"{number:.15g}" if number == number else None)
                rounds.add(key, column, number, time)
                if len(rounds.ended) >= most:
                    yield self._cells(rounds.take(), as_text, notes)
        rounds.end_stale()
        yield self._cells(rounds.take(), as_text, notes)

    def _are_in_step(self, first: pa.Table) -> bool:
        """Tell whether most readings share their time with others. Refuse series that clash."""
        series = first.group_by(["time", "key", "column"]).aggregate([])
        if len(series) < 0.8 * len(first):
            example = f", such as {listed(self._others)}" if self._others else ""
            raise InputError(
                "a name has several readings at one time; add to --pivot the column that tells "
                f"them apart{example}"
            )
        return bool(len(first.group_by(["time", "key"]).aggregate([])) <= 0.75 * len(series))

    def _notes(self, as_text: Sequence[bool]) -> list[str]:
        return [
            f"{self._words[at]:,} of the readings of {quoted(name)} are no numbers, and so missing"
            for name, at in self._columns.items()
            if self._words[at] and not as_text[at]
        ][:5]

    def _cells(self, rounds: list[Round], as_text: Sequence[bool], notes: list[str]) -> Cells:
        times, keys, *readings = round_columns(rounds, as_text)
        parts = pc.split_pattern(keys, "\0")
        columns = {self._time: times}
        columns |= {name: pc.list_element(parts, place) for place, name in enumerate(self._keys)}
        for name, column in zip(self._columns, readings, strict=True):
            columns[unique_name(name, columns)] = column
        found = list(columns.values())
        chosen = {name: found[place] for name, place in choose(list(columns), self._job).items()}

        def reject(row: int, reason: str) -> Reject:
            return Reject(0, reason, str(times[row].cast(pa.string())))

        return Cells(chosen, reject, notes=notes)


def _time_column(sample: pa.RecordBatch, given: Sequence[str]) -> str:
    def is_dated(name: str) -> bool:
        cells = _text(sample[name]).drop_null()[:8].to_pylist()
        return bool(cells) and all(map(looks_like_time, cells))

    for names in (given, sample.schema.names):
        if found := _called(names, _TIMES) or next(filter(is_dated, names), None):
            return found
    raise InputError("--pivot finds no column of times; name it with --time")


def _value_column(sample: pa.RecordBatch, given: Sequence[str], columns: Sequence[str]) -> str:
    """Return the column that is named or called so, or else the only one that is left."""
    if len(given) > 1 and (found := _called(given, _VALUES)):
        return found
    rest = [name for name in columns if name not in given]
    if found := _called(rest, _VALUES):
        return found
    if len(given) > 1:
        return given[-1]
    numeric = [name for name in rest if not np.isnan(to_numbers(sample[name])).all()]
    if len(rest) == 1 or len(numeric) == 1:
        return (numeric or rest)[0]
    raise InputError("--pivot finds no column of values; give it last, as in --pivot NAME,VALUE")


def _called(names: Sequence[str], usual: Sequence[str]) -> str | None:
    folded = {fold_name(name): name for name in names}
    return next((folded[name] for name in usual if name in folded), None)


def _text(column: pa.Array) -> pa.Array:
    return whole(column).cast(pa.string())
