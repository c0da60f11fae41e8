"""Rows as float64 features: the number columns first, then each column of categories."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import array_of, frozen, values_of, whole
from tamis.columns.categories import OBJECT_BYTES_A_SLOT, TEXT_BYTES_A_SLOT, Categories
from tamis.columns.numbers import to_numbers
from tamis.columns.roles import Role
from tamis.columns.rows import (
    Cell,
    Places,
    Rows,
    is_packed,
    matrix_of,
    to_category,
    to_cell,
    to_number,
)
from tamis.columns.tables import position_names
from tamis.core.budget import require
from tamis.core.errors import InputError

Features = NDArray[np.float64]
"""Rows by features, C-ordered and read-only: the one form that kernels are compiled for."""

_SCRATCH_CELLS = 2**17
_LETTERS = dict(zip(Role, "nctrux", strict=True))
_ROLES = {letter: role for role, letter in _LETTERS.items()}


class Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An encoding in a snapshot. `roles` has one letter a column."""

    names: list[str]
    roles: str
    chosen: bool = False
    categories: list[tuple[int, list[str]]] = []


class Encoding:
    """The roles of a model's columns. A missing or unreadable cell is NaN."""

    def __init__(self, names: list[str], roles: list[Role], chosen: bool) -> None:
        self.names, self.roles, self.chosen = names, roles, chosen
        self.categories: list[Categories] = []
        self.numbers = self.width = roles.count(Role.NUMBER)
        self._places: Sequence[int] = [
            place
            for kind in (Role.NUMBER, Role.CATEGORY)
            for place, role in enumerate(roles)
            if role is kind
        ]
        self.features = [names[place] for place in self._places]
        if self.numbers == len(names):
            self._places = range(len(names))

    def add_categories(self, slots: int, names: Sequence[str]) -> None:
        """Give the next column of categories its slots."""
        self.categories.append(Categories(slots, names))
        self.width += self.categories[-1].width

    def stored(self, with_names: bool = True) -> Stored:
        """Return what a snapshot holds."""
        categories = [(c.slots, list(c.codes) if with_names else []) for c in self.categories]
        letters = "".join(_LETTERS[role] for role in self.roles)
        return Stored(self.names, letters, self.chosen, categories)

    @classmethod
    def restore(cls, stored: Stored) -> "Encoding":
        """Rebuild an encoding from `stored`."""
        encoding = cls(stored.names, [_ROLES[letter] for letter in stored.roles], stored.chosen)
        for slots, names in stored.categories:
            require(0 < slots <= 1024, "a column has too many categories")
            encoding.add_categories(slots, names)
        require(
            len(set(stored.names)) == len(stored.names) == len(stored.roles)
            and 0 < len(encoding.features) == encoding.numbers + len(encoding.categories),
            "its columns do not match their roles",
        )
        return encoding

    @property
    def nbytes(self) -> int:
        """The bytes kept for category names and for one row."""
        slots = sum(categories.slots for categories in self.categories)
        return slots * (TEXT_BYTES_A_SLOT + OBJECT_BYTES_A_SLOT) + 8 * self.width

    def checkpoint(self) -> Callable[[], None]:
        """Return what forgets the category names that are learnt from now on."""
        counts = [len(categories.codes) for categories in self.categories]

        def undo() -> None:
            for categories, count in zip(self.categories, counts, strict=True):
                categories.keep(count)

        return undo

    def chunks(self, rows: Rows, learn: bool, start: int = 0) -> Iterator[Features]:
        """Encode rows from `start`, about 1 MiB at a time. Bad columns fail before the first."""
        if start >= rows.count:
            return
        places = self._locate(rows)
        step = max(_SCRATCH_CELLS // self.width, 1024)
        if rows.count > step and places == range(len(rows.names)) and not self.categories:
            step = rows.count if rows.matrix is not None and is_packed(rows.matrix) else step
        for at in range(start, rows.count, step):
            stop = min(at + step, rows.count)
            numbers = None if self.categories else rows.numbers(places, at, stop)
            yield (
                self._encode(rows, places, at, stop, learn) if numbers is None else frozen(numbers)
            )

    def one(self, row: Any, learn: bool) -> Features:
        """Encode one row, into a buffer that the next call writes over."""
        memory, features = self._buffer
        memory[:] = self.packed(row, learn)
        return features

    def packed(self, row: Any, learn: bool) -> bytes:
        """Return the bytes of one row's features."""
        pack, pick = self._packing
        try:
            if pick is not None:
                if type(row) is dict:
                    return pack(*pick(row))
                if len(self.names) == self.width and type(row) in (list, tuple, np.ndarray):
                    return pack(*(row.tolist() if type(row) is np.ndarray else row))
        except (KeyError, TypeError, OverflowError, struct.error):
            pass  # some cell is not a plain number
        return pack(*self._point(self._cells_of_one(row), learn))

    def of_held(self, held: Sequence[Sequence[Cell]]) -> Features:
        """Encode the first rows, whose cells follow `names`."""
        if held and not self.categories and set(map(len, held)) == {len(self.names)}:
            numbers = held
            if self.numbers < len(self.names):
                numbers = [[cells[at] for at in self._places] for cells in held]
            flat = list(chain(*numbers))
            if set(map(type, flat)) <= {float, type(None)}:
                return frozen(np.fromiter(flat, np.float64, len(flat)).reshape(len(held), -1))
        points = [
            self._point([cells[at] if at < len(cells) else None for at in self._places], learn=True)
            for cells in held
        ]
        return frozen(np.array(points, np.float64).reshape(len(held), self.width))

    def decode(self, means: NDArray[np.float64]) -> dict[str, list[Any]]:
        """Return mean features as columns: numbers, and the commonest of each category."""
        columns: list[list[Any]] = means[:, : self.numbers].T.tolist()
        columns += [names.commonest(means[:, part]) for names, part in self._category_parts()]
        ordered = sorted(zip(self._places, self.features, columns, strict=True), key=itemgetter(0))
        return {name: column for _, name, column in ordered}

    def translate(self, other: "Encoding", points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Move another model's unscaled points into these features; NaN where it has none."""
        if set(self.names) != set(other.names):
            odd = sorted(set(self.names) ^ set(other.names))[0]
            raise InputError(f"the models have different columns: only one has {odd!r}")
        mine, theirs = self._parts(), other._parts()
        moved = np.full((len(points), self.width), np.nan)
        for name in (name for name in mine if name in theirs):
            (categories, part), (other_categories, other_part) = mine[name], theirs[name]
            if categories is None and other_categories is None:
                moved[:, part] = points[:, other_part]
            elif categories is None or other_categories is None:
                raise InputError(f"column {name!r} is numbers in one model and text in the other")
            else:
                moved[:, part] = points[:, other_part] @ categories.mapping_from(other_categories)
        return moved

    def _category_parts(self) -> Iterator[tuple[Categories, slice]]:
        at = self.numbers
        for categories in self.categories:
            yield categories, slice(at, at + categories.width)
            at += categories.width

    def _parts(self) -> dict[str, tuple[Categories | None, slice]]:
        numbers = [(None, slice(at, at + 1)) for at in range(self.numbers)]
        return dict(zip(self.features, [*numbers, *self._category_parts()], strict=True))

    def _locate(self, rows: Rows) -> Places:
        if rows.names == self.names:
            return self._places
        width = len(rows.names)
        nameless = self.names == position_names(len(self.names)) and not self.chosen
        if rows.unnamed and self.chosen and set(self.names) <= set(rows.names):
            return rows.find(self.features)
        if rows.unnamed or (nameless and not rows.sparse and "x0" not in rows.names):
            if width == len(self.names):
                return self._places
            if width == len(self._places) and not nameless:
                return [sorted(self._places).index(place) for place in self._places]
            raise InputError(f"rows have {width} columns, and the model has {len(self.names)}")
        return rows.find(self.features)

    def _encode(self, rows: Rows, places: Places, start: int, stop: int, learn: bool) -> Features:
        features = np.empty((stop - start, self.width))
        numbers = [_numbers_of(_column(rows, at, start, stop)) for at in places[: self.numbers]]
        if numbers:
            table = pa.Table.from_arrays(list(map(array_of, numbers)), position_names(len(numbers)))
            features[:, : self.numbers] = matrix_of(table)
        for (names, part), place in zip(
            self._category_parts(), places[self.numbers :], strict=True
        ):
            distinct, codes = _distinct(_column(rows, place, start, stop))
            points = [names.point(to_category(to_cell(cell)), learn) for cell in distinct]
            features[:, part] = np.array([*points, names.point(None, learn)]).take(codes, axis=0)
        return frozen(features)

    def _cells_of_one(self, row: Any) -> list[Cell]:
        if isinstance(row, Mapping):
            if not any(name in row for name in self.features):
                row = {str(key): value for key, value in row.items()}
            return [to_cell(row.get(name)) for name in self.features]
        if type(row) in (list, tuple) and len(row) == len(self.names) and not self.chosen:
            return [to_cell(row[place]) for place in self._places]
        rows = Rows.of_one(row)
        return rows.cells(self._locate(rows), 0, 1)[0]

    def _point(self, cells: Sequence[Cell], learn: bool) -> list[float]:
        point = [to_number(cell) for cell in cells[: self.numbers]]
        for categories, cell in zip(self.categories, cells[self.numbers :], strict=True):
            point += categories.point(to_category(cell), learn)
        return point

    @cached_property
    def _buffer(self) -> tuple[memoryview, Features]:
        buffer = np.empty((1, self.width))
        return buffer.data.cast("B"), frozen(buffer)

    @cached_property
    def _packing(self) -> tuple[Callable[..., bytes], Any]:
        first = self.features[0]
        pick = itemgetter(*self.features) if len(self.features) > 1 else lambda row: (row[first],)
        return struct.Struct(f"{self.width}d").pack, None if self.categories else pick


def _column(rows: Rows, place: int | None, start: int, stop: int) -> pa.Array:
    if place is None:
        return pa.nulls(stop - start)
    if rows.matrix is not None:
        return array_of(rows.matrix[start:stop, place].astype(np.float64))
    return whole(rows.table.column(place).slice(start, stop - start))


def _numbers_of(column: pa.Array) -> NDArray[np.float64]:
    if pa.types.is_duration(column.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return to_numbers(column.view(pa.int64())) / per_second
    return to_numbers(column)


def _distinct(column: pa.Array) -> tuple[list[Any], NDArray[Any]]:
    """Return the values in order of first appearance, and each row's place; -1 is missing."""
    if pa.types.is_nested(column.type) or column.null_count == len(column):
        return [], np.full(len(column), -1)
    coded = column.dictionary_encode()
    return coded.dictionary.to_pylist(), values_of(coded.indices, np.int32, -1)
