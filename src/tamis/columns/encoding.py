"""Rows as float64 features: the number columns first, then each column of categories."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns import raw
from tamis.columns.buffers import frozen, values_of, whole
from tamis.columns.categories import OBJECT_BYTES_A_SLOT, TEXT_BYTES_A_SLOT, Categories
from tamis.columns.cells import Cells, numbers_in
from tamis.columns.numbers import to_numbers
from tamis.columns.roles import FEATURES, NUMERIC, Role
from tamis.columns.rows import (
    Cell,
    Places,
    Rows,
    is_packed,
    matrix_of,
    to_category,
    to_cell,
    to_number,
    untyped_cell,
)
from tamis.columns.tables import fold_name, position_names
from tamis.core.budget import require
from tamis.core.errors import InputError

Features = NDArray[np.float64]
"""Rows by features, C-ordered and read-only: the one form that kernels are compiled for."""

LETTERS = dict(zip(Role, "nclatruxe", strict=True))
"""A number that looks like a `log` or an `angle` has that letter as a capital."""
_SCRATCH_CELLS = 2**17
FEW_ROWS = 16
_DOUBLE = np.dtype(np.float64)
_NOT_PLAIN = (KeyError, TypeError, OverflowError, struct.error)  # from a cell that is no number
_HINTS = {"L": Role.LOG, "A": Role.ANGLE}
_ROLES = {letter: role for role, letter in LETTERS.items()} | dict.fromkeys(_HINTS, Role.NUMBER)
_KINDS = {Role.NUMBER: raw.AS_IS, Role.LOG: raw.LOGARITHM, Role.ANGLE: raw.DIRECTION}
_SUFFIXES = {Role.LOG: [" (log)"], Role.ANGLE: [" (cos)", " (sin)"]}


class NewColumns(Exception):
    """A single row to be learnt has a cell in a column with no role, and must go as a batch."""


class Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An encoding in a snapshot. `roles` has one letter a column."""

    names: list[str]
    roles: str
    chosen: bool = False
    """Whether the user named the columns, so that no other is taken."""
    categories: list[tuple[int, list[str]]] = []
    """The slots and names of each column of categories."""
    floors: list[float] = []
    """What stands for the logarithm of 0, in each `log` column."""
    optional: list[int] = []
    """The places of the columns that came late, and that a table may therefore lack."""
    wishes: dict[str, Role] = {}
    """The roles that the user gave to columns that are yet to come."""
    arriving: dict[str, list[Cell]] = {}
    """The first cells of late columns, until they are enough to give a role."""
    refused: str | None = None
    """The first late column that the budget could not hold. None is taken after it."""


class Encoding:
    """The roles of a model's columns. A missing or unreadable cell is NaN.

    `features` has a name for each of the first `numbers` features, and then one for each column
    of `categories`. A `log` column gives "name (log)", and an `angle` "name (cos)" and "(sin)".
    """

    def __init__(self, stored: Stored) -> None:
        self._stored = msgspec.structs.replace(stored, categories=[], arriving={})
        self.names, self.chosen, self.arriving = stored.names, stored.chosen, stored.arriving
        self.roles = roles = [_ROLES[letter] for letter in stored.roles]
        self.categories = [Categories(slots, names) for slots, names in stored.categories]
        numeric = [place for place, role in enumerate(roles) if role in NUMERIC]
        coded = [place for place, role in enumerate(roles) if role is Role.CATEGORY]
        self._places: Sequence[int] = numeric + coded
        self._read = self.features = [self.names[place] for place in self._places]
        self._plain = Role.LOG not in roles and Role.ANGLE not in roles
        if not self._plain:
            self.features = [
                self.names[place] + suffix
                for place in self._places
                for suffix in _SUFFIXES.get(roles[place], [""])
            ]
        self._numeric, self.numbers = len(numeric), len(self.features) - len(coded)
        self.width = self.numbers + sum(categories.width for categories in self.categories)
        if len(numeric) == len(roles):
            self._places = range(len(roles))
        self.all_numbers = self._plain and not coded
        """Whether each feature is a column's cell as it stands."""
        has_empty = Role.EMPTY in roles
        self.is_open = stored.refused is None and (has_empty or not self.chosen)
        """Whether it takes further columns."""
        self._by_position = self.all_numbers and len(roles) == self.width
        self._row_shape = (self.width,)
        self._passed: tuple[str, ...] = ()

    @classmethod
    def restore(cls, stored: Stored) -> "Encoding":
        """Rebuild an encoding from a snapshot, checking it."""
        slots = [slots for slots, _ in stored.categories]
        require(all(0 < count <= 1024 for count in slots), "a column has too many categories")
        require(
            len(set(stored.names)) == len(stored.names) == len(stored.roles)
            and any(_ROLES[letter] in FEATURES for letter in stored.roles)
            and stored.roles.count(LETTERS[Role.CATEGORY]) == len(slots)
            and stored.roles.count(LETTERS[Role.LOG]) == len(stored.floors)
            and all(abs(floor) < 1e3 for floor in stored.floors)
            and all(0 <= place < len(stored.names) for place in stored.optional),
            "its columns do not match their roles",
        )
        return cls(stored)

    def stored(self, with_names: bool = True) -> Stored:
        """Return what a snapshot holds."""
        categories = [(c.slots, list(c.codes) if with_names else []) for c in self.categories]
        return msgspec.structs.replace(self._stored, categories=categories, arriving=self.arriving)

    @property
    def nbytes(self) -> int:
        """The bytes kept for category names and for one row."""
        slots = sum(categories.slots for categories in self.categories)
        return slots * (TEXT_BYTES_A_SLOT + OBJECT_BYTES_A_SLOT) + 8 * self.width

    @property
    def optional(self) -> list[str]:
        """The columns that a table may lack."""
        return [self.names[place] for place in self._stored.optional]

    @property
    def hints(self) -> dict[str, Role]:
        """The number columns that looked like another role."""
        letters = zip(self.names, self._stored.roles, strict=True)
        return {name: _HINTS[letter] for name, letter in letters if letter in _HINTS}

    @property
    def inputs(self) -> list[str]:
        """The columns that are features, in their own order: the cells of a raw row."""
        return [self.names[place] for place in sorted(self._places)]

    @property
    def plan(self) -> raw.Plan:
        """What `raw.encode_row` makes of each of `inputs`."""
        plan: raw.Plan = self._steps[np.argsort(self._places)]
        return plan

    @cached_property
    def layout(self) -> bytes:
        """What is equal for encodings that differ only in the names of their categories."""
        slots = [categories.slots for categories in self.categories]
        stored = msgspec.structs.replace(
            self._stored, roles="".join(map(LETTERS.__getitem__, self.roles))
        )
        return msgspec.msgpack.encode([stored, slots])

    def mark(self) -> tuple[dict[str, list[Cell]], Sequence[int]]:
        """Return what rows can change: the late cells, and how many names each category has."""
        return self.arriving, [len(each.codes) for each in self.categories] or ()

    def go_back(self, arriving: dict[str, list[Cell]], counts: Sequence[int]) -> None:
        """Forget what was learnt after a `mark`."""
        self.arriving = arriving
        for categories, count in zip(self.categories, counts, strict=True):
            categories.keep(count)

    # Rows in

    def chunks(self, rows: Rows, learn: bool, start: int = 0) -> Iterator[Features]:
        """Encode rows from `start`, about 1 MiB at a time. Bad columns fail before the first."""
        if start >= rows.count:
            return
        places = self.locate(rows)
        step = max(_SCRATCH_CELLS // self.width, 1024)
        if rows.count > step and places == range(len(rows.names)) and self.all_numbers:
            step = rows.count if rows.matrix is not None and is_packed(rows.matrix) else step
        for at in range(start, rows.count, step):
            stop = min(at + step, rows.count)
            numbers = rows.numbers(places, at, stop) if self.all_numbers else None
            yield (
                self._encode(rows, places, at, stop, learn) if numbers is None else frozen(numbers)
            )

    @staticmethod
    def encode_many(
        encodings: Sequence["Encoding"], rows: Rows, order: NDArray[np.int64], ends: Iterable[int]
    ) -> Features:
        """Encode rows to be learnt, in this order: up to each end for the next of one `layout`."""
        first = encodings[0]
        places, few = first.locate(rows), 2 * len(order) < rows.count
        numbers = rows.numbers(places, 0, rows.count) if first.all_numbers and not few else None
        if numbers is not None:
            features = numbers.take(order, axis=0)
        else:
            rows = rows.take(order)
            features = first._with_numbers(rows, places, 0, rows.count)
        for at, (_, part) in enumerate(first._category_parts()):
            names, codes = _names_of(rows, places[first._numeric + at], 0, rows.count)
            for encoding, span in zip(encodings, map(slice, [0, *ends], ends), strict=True):
                features[span, part] = encoding.categories[at].points(names, codes[span], True)
        return frozen(features)

    def one(self, row: Any, learn: bool) -> Features:
        """Encode one row, into a buffer that the next call writes over."""
        memory, features, write, pick, width = self._one_row
        if type(row) is dict and len(row) == width:
            try:  # the usual row is spared a further call, which is a third of its time
                write(*pick(row))
            except _NOT_PLAIN:
                pass
            else:
                return features
        memory[:] = self.packed(row, learn)
        return features

    def packed(self, row: Any, learn: bool) -> bytes:
        """Return the bytes of one row's features. With `learn`, it may raise `NewColumns`."""
        pack, pick, known = self._packing
        try:
            if type(row) is dict:
                if pick and (len(row) == self.width or not learn or known(row)):
                    return pack(*pick(row))
            elif self._by_position and type(row) in (list, tuple, np.ndarray):
                return pack(*(row.tolist() if type(row) is np.ndarray else row))
        except _NOT_PLAIN:
            pass
        return pack(*self._point(self._cells_of_one(row, learn), learn))

    def few(self, rows: Any) -> bytes | None:
        """Return the bytes of a short NumPy batch's features, if it needs no encoding."""
        if type(rows) is np.ndarray and self._by_position and rows.shape[1:] == self._row_shape:
            if rows.dtype is _DOUBLE:
                return rows.tobytes() if len(rows) <= FEW_ROWS else None
            if rows.dtype.kind in "fiu" and len(rows) <= FEW_ROWS:
                return rows.astype(_DOUBLE).tobytes()
        return None

    def few_features(self, rows: Any) -> Features | None:
        """Like `few`, as features. Those of one row go into the buffer of `one`."""
        if not (cells := self.few(rows)):
            return None
        if len(rows) > 1:
            return np.ndarray(rows.shape, _DOUBLE, cells)
        memory, features = self._one_row[:2]
        memory[:] = cells
        return features

    def of_held(self, cells: Cells, count: int) -> Features:
        """Encode so many first rows."""
        absent = (None,) * count
        columns = [cells.get(name, absent) for name in self._read]
        numbers = numbers_in(*columns[: self._numeric]).reshape(self._numeric, count).T
        if self.all_numbers:
            return frozen(numbers)
        features = self._with_room(numbers)
        for (categories, part), column in zip(
            self._category_parts(), columns[self._numeric :], strict=True
        ):
            texts = list(map(to_category, column))
            codes = {text: code for code, text in enumerate(dict.fromkeys(texts))}
            points = np.array([categories.point(text, learn=True) for text in codes])
            features[:, part] = points.reshape(-1, categories.width)[[codes[t] for t in texts]]
        return frozen(features)

    def locate(self, rows: Rows) -> Places:
        """Return where a batch has the columns that are features, in the order of `features`."""
        if rows.names == self.names:
            return self._places
        if not self._is_positional(rows):
            return rows.find(self._read, self.optional)
        width = len(rows.names)
        if width <= len(self.names) and {*range(width, len(self.names))} <= {
            *self._stored.optional
        }:
            return [place if place < width else None for place in self._places]
        if width == len(self._places) and self.names != position_names(len(self.names)):
            return [sorted(self._places).index(place) for place in self._places]
        raise InputError(f"rows have {width} columns, and the model has {len(self.names)}")

    def unknown(self, rows: Rows) -> dict[str, int]:
        """Return where a batch has columns that could still become features."""
        if not self.is_open or self._known.issuperset(rows.names):
            return {}
        empty = [name for name in self.names if name not in self._known]
        if self._is_positional(rows):
            places = {name: self.names.index(name) for name in empty}
            by_names = len(rows.names) != len(self._places) or len(rows.names) == len(self.names)
            return {name: at for name, at in places.items() if at < len(rows.names) and by_names}
        places = {name: at for at, name in enumerate(rows.names) if name not in self._known}
        if not rows.sparse:  # a table's names match whatever their letter case
            lacking = {fold_name(name): name for name in {*self.names} - {*rows.names}}
            places = {lacking.get(fold_name(name), name): at for name, at in places.items()}
        return {
            name: at
            for name, at in places.items()
            if name not in self._known and (name in empty or not self.chosen)
        }

    def pass_over(self, names: Iterable[str]) -> None:
        """Never take these columns, such as a label's, for new ones. Call it before any row."""
        self._passed = tuple(names)

    # Features out

    def decode(self, means: NDArray[np.float64]) -> dict[str, list[Any]]:
        """Return mean features as columns: numbers, and the commonest of each category."""
        columns = [
            _in_units(step, means[:, step["feature"] :]).tolist()
            for step in self._steps[: self._numeric]
        ]
        columns += [names.commonest(means[:, part]) for names, part in self._category_parts()]
        ordered = sorted(zip(self._places, self._read, columns, strict=True), key=itemgetter(0))
        return {name: column for _, name, column in ordered}

    def column_of(self, feature: str) -> str:
        """Return the column that one of `features` comes from."""
        return feature if feature in self._read else feature.rpartition(" (")[0]

    def translate(self, other: "Encoding", points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Move another model's unscaled points into these features; NaN where it has none."""
        mine, theirs = self._parts(), other._parts()
        moved = np.full((len(points), self.width), np.nan)
        for name in (name for name in mine if name in theirs):
            (categories, part), (other_categories, other_part) = mine[name], theirs[name]
            if categories is None and other_categories is None:
                moved[:, part] = points[:, other_part]
            elif categories is not None and other_categories is not None:
                moved[:, part] = points[:, other_part] @ categories.mapping_from(other_categories)
        return moved

    def places_of(self, old: "Encoding") -> NDArray[np.int64]:
        """Return where each feature of an encoding with fewer columns is among these."""
        parts = self._parts()
        return np.concatenate([np.arange(self.width)[parts[name][1]] for name in old.features])

    def _category_parts(self) -> Iterator[tuple[Categories, slice]]:
        at = self.numbers
        for categories in self.categories:
            yield categories, slice(at, at + categories.width)
            at += categories.width

    def _parts(self) -> dict[str, tuple[Categories | None, slice]]:
        numbers = [(None, slice(at, at + 1)) for at in range(self.numbers)]
        return dict(zip(self.features, [*numbers, *self._category_parts()], strict=True))

    def _is_positional(self, rows: Rows) -> bool:
        if rows.unnamed:
            return not (self.chosen and set(self.names) <= set(rows.names))
        nameless = self.names == position_names(len(self.names)) and not self.chosen
        return nameless and not rows.sparse and "x0" not in rows.names

    def _encode(self, rows: Rows, places: Places, start: int, stop: int, learn: bool) -> Features:
        features = self._with_numbers(rows, places, start, stop)
        for (categories, part), place in zip(
            self._category_parts(), places[self._numeric :], strict=True
        ):
            features[:, part] = categories.points(*_names_of(rows, place, start, stop), learn)
        return frozen(features)

    def _with_numbers(self, rows: Rows, places: Places, start: int, stop: int) -> Features:
        """Return room for the rows' features, in which the numbers are written."""
        if not (numeric := places[: self._numeric]):
            return np.empty((stop - start, self.width))
        if (numbers := rows.numbers(numeric, start, stop)) is None:
            columns = [pa.array(_numbers_of(_column(rows, at, start, stop))) for at in numeric]
            numbers = matrix_of(pa.Table.from_arrays(columns, position_names(len(columns))))
        return self._with_room(numbers)

    def _with_room(self, numbers: NDArray[np.float64]) -> Features:
        """Return the features of the number columns, with room for those of the categories."""
        features = np.empty((len(numbers), self.width))
        if self._plain:
            features[:, : self.numbers] = numbers
        else:
            raw.encode_rows(self._steps[: self._numeric], frozen(numbers), features)
        return features

    def _cells_of_one(self, row: Any, learn: bool) -> list[Cell]:
        if isinstance(row, dict | Mapping) and self._known.issuperset(row):
            return [to_cell(row.get(name)) for name in self._read]
        rows = Rows.of_one(row)
        for place in self.unknown(rows).values() if learn else ():
            if rows.filled(place, 0, 1)[0]:
                raise NewColumns
        return rows.cells(self.locate(rows), 0, 1)[0]

    def _point(self, cells: Sequence[Cell], learn: bool) -> list[float]:
        point = [to_number(cell) for cell in cells[: self._numeric]]
        if not self._plain:
            numbers, point = point, [0.0] * self.numbers
            raw.encode_row(self._steps[: self._numeric], numbers, point)  # type: ignore[arg-type]
        for categories, cell in zip(self.categories, cells[self._numeric :], strict=True):
            point += categories.point(to_category(cell), learn)
        return point

    @cached_property
    def _known(self) -> frozenset[str]:
        with_roles = zip(self.names, self.roles, strict=True)
        ignored = (name for name, role in self._stored.wishes.items() if role is Role.IGNORE)
        named = (name for name, role in with_roles if role is not Role.EMPTY)
        return frozenset([*named, *ignored, *self._passed])

    @cached_property
    def _steps(self) -> raw.Plan:
        """The plan, in the order of `features`."""
        steps, at, floors = [], 0, iter(self._stored.floors)
        for role in (self.roles[place] for place in self._places[: self._numeric]):
            steps.append((_KINDS[role], 0, at, next(floors) if role is Role.LOG else 0.0))
            at += 2 if role is Role.ANGLE else 1
        steps += [(raw.CODE, each.slots, part.start, 0.0) for each, part in self._category_parts()]
        return np.array(steps, raw.STEP)

    @cached_property
    def _one_row(self) -> tuple[memoryview, Features, Callable[..., None], Any, int]:
        """The buffer in two forms, what writes to it, and what picks a dict of so many numbers."""
        buffer, pick = np.empty((1, self.width)), self._packing[1]
        memory = buffer.data.cast("B")
        write = partial(struct.Struct(f"{self.width}d").pack_into, memory, 0)
        return memory, frozen(buffer), write, pick, self.width if pick else -1

    @cached_property
    def _packing(self) -> tuple[Callable[..., bytes], Any, Callable[[Any], bool]]:
        """What packs features, picks them from a dict, and tells that it has no new key."""
        first = self._read[0]
        pick = itemgetter(*self._read) if len(self._read) > 1 else lambda row: (row[first],)
        known = self._known.issuperset if self.is_open else bool
        return struct.Struct(f"{self.width}d").pack, pick if self.all_numbers else None, known


def _in_units(step: Any, features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the mean of a number column, from its features and any that follow them."""
    first = features[:, 0]
    if step["kind"] == raw.LOGARITHM:
        with np.errstate(over="ignore"):
            means = np.where(abs(first - step["floor"]) < 1e-3, 0.0, np.exp(first))
        return np.array([float(f"{mean:.6g}") for mean in means])
    if step["kind"] == raw.DIRECTION:
        degrees: NDArray[np.float64] = np.arctan2(features[:, 1], first) * (180 / math.pi)
        return (degrees % 360).round(4) % 360
    return first


def _column(rows: Rows, place: int | None, start: int, stop: int) -> pa.Array:
    if place is None:
        return pa.nulls(stop - start)
    if rows.matrix is not None:
        return pa.array(rows.matrix[start:stop, place].astype(np.float64))
    return whole(rows.table.column(place).slice(start, stop - start))


def _numbers_of(column: pa.Array) -> NDArray[np.float64]:
    if pa.types.is_duration(column.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return to_numbers(column.view(pa.int64())) / per_second
    return to_numbers(column)


def _names_of(
    rows: Rows, place: int | None, start: int, stop: int
) -> tuple[list[str | None], NDArray[Any]]:
    """Return the distinct names of a column, and each row's place among them. -1 is missing."""
    column = _column(rows, place, start, stop)
    if place is None or pa.types.is_nested(column.type) or column.null_count == len(column):
        return [None], np.full(len(column), -1)
    coded, read = column.dictionary_encode(), untyped_cell if rows.is_untyped(place) else to_cell
    names = [to_category(read(cell)) for cell in coded.dictionary.to_pylist()]
    return [*names, None], values_of(coded.indices, np.int32, -1)
