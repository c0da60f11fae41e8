"""A caller's rows, lined up with the columns that a model knows."""

import copy
import datetime
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.batch.buffers import whole
from tamis.batch.tables import SPARSE, find_column, is_missing, position_names, to_table
from tamis.errors import InputError

Cell = float | str | bool | None
"""A number, text, `TIME`, `OTHER`, or None where it is missing."""
TIME = True
OTHER = False
_DOUBLE = pa.float64().id
_PLAIN = {kind.id for kind in (pa.float64(), pa.float32(), pa.int64(), pa.int32())}


class Rows:
    """A batch. A matrix of numbers stays as it is; all else is an Arrow table."""

    def __init__(self, rows: Any) -> None:
        self.matrix: Any = None
        self.table: Any = None
        # The keys of dict rows come and go, while a table that lacks a column is a mistake.
        self.sparse = isinstance(rows, list | tuple) and bool(rows) and isinstance(rows[0], Mapping)
        self.sparse |= isinstance(rows, pa.RecordBatch) and rows.schema.metadata == SPARSE
        if type(rows) is np.ndarray and rows.ndim == 2 and rows.dtype.kind in "biuf":
            self.matrix = rows
            self.count, self.names = len(rows), position_names(rows.shape[1])
        else:
            self.table = to_table(rows)
            self.count, self.names = self.table.num_rows, self.table.column_names
            if self.sparse and not self.names:
                self.count = len(rows)

    @classmethod
    def of_one(cls, row: Any) -> "Rows":
        """Wrap one row: a dict, or a flat sequence."""
        if hasattr(row, "to_dict"):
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

    def find(self, wanted: Sequence[str]) -> list[int | None]:
        """Return where each wanted column is. It is None for a key that dict rows lack."""
        places = {name: index for index, name in enumerate(self.names)}
        if self.sparse:
            return [places.get(name) for name in wanted]
        return [
            places[name if name in places else find_column(self.names, name)] for name in wanted
        ]

    def part(self, start: int, stop: int) -> "Rows":
        """Return some of the rows."""
        if (start, stop) == (0, self.count):
            return self
        part = copy.copy(self)
        part.count = stop - start
        if self.matrix is not None:
            part.matrix = self.matrix[start:stop]
        else:
            part.table = self.table.slice(start, stop - start)
        return part

    def column(self, index: int) -> Any:
        """Return a column as it came."""
        return self.table.column(index) if self.matrix is None else self.matrix[:, index]

    def plain_numbers(self, places: Sequence[int | None]) -> pa.Table | None:
        """Return these columns of a table if Arrow can make one float64 matrix of them."""
        if self.matrix is not None or None in places:
            return None
        chosen = self.table.select(places)
        kinds = {kind.id for kind in chosen.schema.types}
        return chosen if _DOUBLE in kinds and kinds <= _PLAIN else None

    def without(self, name: str) -> "Rows":
        """Return the other columns, under the names that they have here."""
        rest = copy.copy(self)
        table = self.table if self.matrix is None else to_table(self.matrix)
        rest.matrix, rest.table = None, table.drop_columns(name)
        rest.names = rest.table.column_names
        return rest

    def cells(self, index: int | None, start: int, stop: int) -> list[Cell]:
        """Return part of a column as plain values."""
        if index is None:
            return [None] * (stop - start)
        if self.matrix is not None:
            part = self.matrix[start:stop, index].astype(np.float64)
            values: list[Any] = part.tolist()
            if np.isfinite(part).all():
                return values
        else:
            column = whole(self.table.column(index).slice(start, stop - start))
            if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
                return [TIME if valid else None for valid in column.is_valid().to_pylist()]
            values = column.to_pylist()
        return [to_cell(value) for value in values]


class _OneRow(Rows):
    """A row that becomes a table only if asked: that takes far longer than reading its cells."""

    def __init__(self, row: Any) -> None:
        self.matrix, self.count, self.sparse = None, 1, isinstance(row, Mapping)
        keys = row if self.sparse else getattr(row, "_fields", None) or position_names(len(row))
        self.names = [str(key) for key in keys]
        self._row, self._values = row, list(row.values() if self.sparse else row)

    @cached_property
    def table(self) -> Any:
        return to_table([self._row])

    def without(self, name: str) -> Rows:
        cells = zip(self.names, self._values, strict=True)
        return _OneRow({key: value for key, value in cells if key != name})

    def cells(self, index: int | None, start: int, stop: int) -> list[Cell]:
        return [None if index is None else to_cell(self._values[index])][start:stop]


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
