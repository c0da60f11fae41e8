"""A caller's rows, lined up with the columns that a model knows."""

import datetime
import math
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, present, whole, without_empty
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import (
    SPARSE,
    distinct_names,
    find_column,
    fold_name,
    is_missing,
    is_pandas,
    position_names,
    to_table,
)
from tamis.core.errors import InputError
from tamis.core.needs import NOMINAL, UNTYPED

Cell = float | str | bool | None
"""A number, text, `TIME`, `OTHER`, or None where it is missing."""
Places = Sequence[int | None]
"""Where columns are in a batch; None for a key that dict rows lack. All in order is a range."""
TIME = True
OTHER = False
_DOUBLE = pa.float64().id
_PLAIN = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


class _Heading(NamedTuple):
    """A schema's names, and its types' ids."""

    schema: pa.Schema
    names: list[str]
    kinds: list[int]


# A stream's batches share a schema, and asking Arrow about it costs more than mining ten rows.
_latest = [_Heading(pa.schema([]), [], [])]


def _heading_of(table: pa.Table) -> _Heading:
    heading, schema = _latest[0], table.schema
    if not heading.schema.equals(schema):
        heading = _Heading(schema, distinct_names(schema), [kind.id for kind in schema.types])
        _latest[0] = heading
    return heading


class Rows:
    """A batch. A matrix of numbers stays as it is; all else is an Arrow table.

    `names` is shared between batches, and must not be changed in place.
    """

    matrix: Any = None
    sparse = False
    """The keys of dict rows come and go, while a table that lacks a column is a mistake."""
    dicts: Sequence[Mapping[Any, Any]] | None = None
    """The rows as they came, if they are dicts."""

    def __init__(self, rows: Any) -> None:
        self.table: Any = None
        if type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype.kind in "biuf":
            self.matrix = rows
            self.count, self.names = len(rows), position_names(rows.shape[1])
            return
        self.table = rows if type(rows) is pa.Table else to_table(rows)
        self.count, self.names = self.table.num_rows, _heading_of(self.table).names
        if isinstance(rows, pa.RecordBatch):
            self.sparse = rows.schema.metadata == SPARSE
        elif isinstance(rows, (list, tuple)):
            self.sparse = bool(rows) and isinstance(rows[0], Mapping)
            self.dicts = rows if self.sparse else None
        if self.sparse and not self.names:
            self.count = len(rows)

    @classmethod
    def of_one(cls, row: Any) -> "Rows":
        """Wrap one row: a dict, a flat sequence, or a table of one row."""
        if type(row) is dict:
            return _OneRow(row)
        if not isinstance(row, Mapping | list | tuple | Real) and len(shape := np.shape(row)) == 2:
            if shape[0] != 1:
                raise InputError(f"one row was expected, and this table has {shape[0]:,}")
            return cls(row)
        if is_pandas(row, "Series"):
            row = row.to_dict()
        if isinstance(row, np.ndarray) and row.ndim == 1:
            row = row.tolist()
        if isinstance(row, Real):
            row = [row]
        if not isinstance(row, Mapping | list | tuple) or not (row or isinstance(row, Mapping)):
            raise InputError(f"a row is a dict or a flat sequence of cells, not {row!r:.60}")
        return _OneRow(row)

    @property
    def unnamed(self) -> bool:
        """Whether the columns are known only by position."""
        return not self.sparse and self.names == position_names(len(self.names))

    def find(self, wanted: Sequence[str], optional: Collection[str] = ()) -> Places:
        """Return where each wanted column is. A table may lack only the optional ones."""
        if list(wanted) == self.names:
            return range(len(wanted))
        places = {name: index for index, name in enumerate(self.names)}
        if self.sparse:
            return [places.get(name) for name in wanted]
        if optional and not places.keys() >= {*wanted}:
            spare = {fold_name(name) for name in {*self.names} - {*wanted}}
            optional = {name for name in optional if fold_name(name) not in spare}
        return [
            places.get(
                name if name in places or name in optional else find_column(self.names, name)
            )
            for name in wanted
        ]

    def part(self, start: int, stop: int) -> "Rows":
        """Return some of the rows."""
        if (start, stop) == (0, self.count):
            return self
        part = self._like(stop - start)
        part.dicts = self.dicts and self.dicts[start:stop]
        if self.matrix is not None:
            part.matrix = self.matrix[start:stop]
        else:
            part.table = self.table.slice(start, stop - start)
        return part

    def take(self, numbers: NDArray[np.int64]) -> "Rows":
        """Return the rows with these numbers. Plain numbers become a matrix, which cuts faster."""
        taken, everything = self._like(len(numbers)), range(len(self.names))
        plain = self.names and 2 * len(numbers) >= self.count
        if plain and (matrix := self.numbers(everything, 0, self.count)) is not None:
            taken.matrix = matrix.take(numbers, axis=0)
        elif self.matrix is not None:
            taken.matrix = self.matrix.take(numbers, axis=0)
        else:
            taken.table = self.table.take(numbers) if self.names else self.table
        return taken

    def _like(self, count: int) -> "Rows":
        """Return rows of these columns that are yet to be given their cells."""
        rows = Rows.__new__(Rows)
        rows.count, rows.names, rows.sparse, rows.table = count, self.names, self.sparse, None
        return rows

    def column(self, index: int) -> Any:
        """Return a column as it came."""
        return self.table.column(index) if self.matrix is None else self.matrix[:, index]

    def has_cells(self, place: int) -> bool:
        """Tell quickly whether a column may have any cell."""
        return self.matrix is not None or self.table.column(place).null_count < self.count

    def filled(self, place: int, start: int, stop: int) -> NDArray[np.bool_]:
        """Return where part of a column has a cell."""
        if self.matrix is not None:
            return np.isfinite(self.matrix[start:stop, place])  # type: ignore[no-any-return]
        column = self.table.column(place).slice(start, stop - start)
        if column.null_count == len(column):
            return np.zeros(len(column), np.bool_)
        if pa.types.is_floating((cells := whole(column)).type):
            return np.isfinite(to_numbers(cells))
        return present(without_empty(cells))

    def is_untyped(self, place: int) -> bool:
        """Tell whether a column is text only because some other row's cell is."""
        return self.matrix is None and self.table.schema.field(place).metadata == UNTYPED

    def is_coded(self, place: int) -> bool:
        """Tell whether a column is declared as categories, so that even its numbers are names."""
        if self.matrix is not None or self.dicts is not None:
            return False
        field = self.table.schema.field(place)
        return bool(pa.types.is_dictionary(field.type) or field.metadata == NOMINAL)

    def numbers(self, places: Places, start: int, stop: int) -> NDArray[np.float64] | None:
        """Return part of these columns as a C-ordered matrix, if all are plain numbers."""
        whole_rows = places == range(len(self.names))
        if not whole_rows and None in places:
            return None
        if self.matrix is not None:
            part = self.matrix[start:stop] if whole_rows else self.matrix[start:stop, places]
            return part if is_packed(part) else np.require(part, np.float64, ["C", "A"])
        kinds = _heading_of(self.table).kinds
        found = set(kinds) if whole_rows else {kinds[place or 0] for place in places}
        # Without a column of doubles, Arrow could bring unlike types to a narrower one.
        if not found <= _PLAIN or (_DOUBLE not in found and len(found) != 1):
            return None
        chosen = self.table if whole_rows else self.table.select(places)
        return matrix_of(chosen if stop - start == self.count else chosen[start:stop])

    def without(self, name: str) -> "Rows":
        """Return the other columns, under the names that they have here."""
        rest, place = self._like(self.count), self.names.index(name)
        table = self.table if self.matrix is None else to_table(self.matrix)
        rest.table, rest.dicts = table.remove_column(place), self.dicts
        rest.names = [other for other in self.names if other != name]
        return rest

    def cells(self, places: Places, start: int, stop: int) -> list[list[Cell]]:
        """Return part of these columns as plain values, row by row."""
        if (numbers := self.numbers(places, start, stop)) is not None:
            usable = np.isfinite(numbers)
            plain: list[list[Cell]] = (
                numbers if usable.all() else np.where(usable, numbers, np.array(None))
            ).tolist()
            return plain
        columns = [self._cells_of(place, start, stop) for place in places]
        by_row = zip(*columns, strict=True) if columns else [()] * (stop - start)
        return [list(cells) for cells in by_row]

    def _cells_of(self, place: int | None, start: int, stop: int) -> list[Cell]:
        if place is None:
            return [None] * (stop - start)
        if self.matrix is not None:
            return list(map(to_cell, self.matrix[start:stop, place].tolist()))
        column = whole(self.table.column(place).slice(start, stop - start))
        if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
            return [TIME if valid else None for valid in column.is_valid().to_pylist()]
        values = column.to_pylist()
        if column.type.id == _DOUBLE and not column.null_count and math.isfinite(sum(values)):
            return cast("list[Cell]", values)
        read = untyped_cell if self.is_untyped(place) else to_cell
        if is_text(column.type):  # which repeats, and is slow to rule out as a number
            return list(map({text: read(text) for text in set(values)}.__getitem__, values))
        return list(map(read, values))


class _OneRow(Rows):
    """A row that becomes a table only if asked: that takes far longer than reading its cells."""

    def __init__(self, row: Any) -> None:
        self.count, self.sparse = 1, isinstance(row, (dict, Mapping))
        keys = row if self.sparse else getattr(row, "_fields", None) or position_names(len(row))
        self.names = list(map(str, keys))
        self._row, self._values = row, list(row.values() if self.sparse else row)
        self.dicts = [row] if self.sparse else None

    @cached_property
    def table(self) -> Any:
        return to_table([self._row])

    def filled(self, place: int, start: int, stop: int) -> NDArray[np.bool_]:
        return np.array([to_cell(self._values[place]) is not None][start:stop], np.bool_)

    def has_cells(self, place: int) -> bool:
        return True

    def is_untyped(self, place: int) -> bool:
        return False

    def is_coded(self, place: int) -> bool:
        return False

    def without(self, name: str) -> Rows:
        cells = zip(self.names, self._values, strict=True)
        return _OneRow({key: value for key, value in cells if key != name})

    def cells(self, places: Places, start: int, stop: int) -> list[list[Cell]]:
        values = self._values
        return [[None if at is None else to_cell(values[at]) for at in places]][start:stop]


def is_packed(matrix: NDArray[Any]) -> bool:
    """Tell whether kernels can take a matrix as it is."""
    flags = matrix.flags
    return bool(matrix.dtype == np.float64 and flags.c_contiguous and flags.aligned)


def matrix_of(numbers: pa.Table) -> NDArray[np.float64]:
    """Return a table of plain numbers as a matrix, with NaN for nulls."""
    return np.asarray(numbers.to_tensor(null_to_nan=True, row_major=True).to_numpy(), np.float64)


def to_cell(value: Any) -> Cell:
    """Bring a Python or NumPy value to one form, whichever container it came from."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, str):
        return str(value) or None
    if is_missing(value):
        return None
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date | datetime.time | np.datetime64):
        return TIME
    if isinstance(value, Real | Decimal | np.bool_):
        return None if isinstance(value, int) and abs(value) > 1e300 else to_cell(float(value))
    return OTHER


def untyped_cell(value: Any) -> Cell:
    """Like `to_cell`, where text that reads as a number is one."""
    cell = to_cell(value)
    return number if isinstance(cell, str) and math.isfinite(number := to_number(cell)) else cell


def to_number(cell: Cell) -> float:
    """Return a cell's value in a column of numbers, or NaN."""
    try:
        return math.nan if cell is None or isinstance(cell, bool) else float(cell)
    except ValueError:
        return math.nan


def to_category(cell: Cell) -> str | None:
    """Return a cell's name in a column of categories."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return cell if isinstance(cell, str) else None
