"""A few rows' cells, column by column, from which roles and first features are worked out."""

import struct
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from operator import countOf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.rows import Cell, to_number

Cells = Mapping[str, Sequence[Cell]]
_FEW_ROWS = 8  # which are looked at again sooner than they are marked


class Floats(tuple[float, ...]):
    """A column in which every cell is a number, as most are. None need be looked at again."""

    array: NDArray[np.float64]


def by_column(rows: Sequence[Sequence[Cell]], names: Sequence[str]) -> Cells:
    """Return the cells of each column. A row may end before its last cells, if they are missing.

    >>> by_column([[1.0, "on"], [2.0]], ["flow", "state", "late"])
    {'flow': (1.0, 2.0), 'state': ('on', None), 'late': (None, None)}
    """
    columns = dict.fromkeys(names, (None,) * len(rows))
    cells = zip_longest(*rows) if len(rows) < _FEW_ROWS else map(_marked, zip_longest(*rows))
    return columns | dict(zip(names, cells, strict=False))


def numbers_in(*columns: Sequence[Cell]) -> NDArray[np.float64]:
    """Return the values of columns of numbers, one column after the other. NaN is missing."""
    if arrays := [cells.array for cells in columns if isinstance(cells, Floats)]:
        whole = len(arrays) == len(columns)
        return np.concatenate(arrays if whole else list(map(numbers_in, columns)))
    cells = list(chain.from_iterable(columns))
    gappy = {*map(type, cells)} <= {float, type(None)}
    return np.fromiter(cells if gappy else map(to_number, cells), np.float64)


def part_of(cells: Sequence[Cell], rows: slice) -> Sequence[Cell]:
    """Return some of a column's cells."""
    return _floats(cells[rows], cells.array[rows]) if isinstance(cells, Floats) else cells[rows]


def _marked(cells: tuple[Cell, ...]) -> Sequence[Cell]:
    if countOf(map(type, cells), float) < len(cells):
        return cells
    return _floats(cells, np.frombuffer(struct.pack(f"{len(cells)}d", *cells)))


def _floats(cells: Sequence[Any], array: NDArray[np.float64]) -> Floats:
    floats = Floats(cells)
    floats.array = array
    return floats
