"""A few rows' cells, column by column, from which roles and first features are worked out."""

import struct
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from tamis.columns.rows import Cell, to_number

Cells = Mapping[str, Sequence[Cell]]


class Floats(tuple[float, ...]):
    """A column in which every cell is a number, as most are. None need be looked at again."""

    array: NDArray[np.float64]


def by_column(rows: Sequence[Sequence[Cell]], names: Sequence[str]) -> Cells:
    """Return the cells of each column. A row may end before its last cells, if they are missing.

    >>> by_column([[1.0, "on"], [2.0]], ["flow", "state", "late"])
    {'flow': (1.0, 2.0), 'state': ('on', None), 'late': (None, None)}
    """
    columns = dict.fromkeys(names, (None,) * len(rows))
    return columns | dict(zip(names, map(_marked, zip_longest(*rows)), strict=False))


def numbers_in(cells: Sequence[Cell]) -> NDArray[np.float64]:
    """Return each cell's value in a column of numbers, or NaN."""
    if isinstance(cells, Floats):
        return cells.array
    gappy = {*map(type, cells)} <= {float, type(None)}
    return np.fromiter(cells if gappy else map(to_number, cells), np.float64)


def _marked(cells: tuple[Cell, ...]) -> Sequence[Cell]:
    if {*map(type, cells)} != {float}:
        return cells
    floats = Floats(cells)  # type: ignore[arg-type]
    floats.array = np.frombuffer(struct.pack(f"{len(cells)}d", *cells))
    return floats
