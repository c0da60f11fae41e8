"""Columns that first come after a model's others have their roles.

A late column's cells are kept in the encoding until they show its role. Only rows that also have
a cell of one of the model's features count, so that a stray message shapes nothing. All happens at
a row of the stream, and so does not depend on batching.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding
from tamis.columns.roles import FEATURES, MISSING_WORDS, NUMERIC, Role, infer_roles
from tamis.columns.rows import Cell, Rows, untyped_cell
from tamis.core.errors import BudgetError
from tamis.core.units import format_size
from tamis.miners.features.columns import MOST_COLUMNS, feature_role
from tamis.miners.features.first_rows import M
from tamis.miners.features.widening import (
    NO_COLUMN,
    Column,
    column_of,
    most_slots,
    renamed,
    with_columns,
)

_CELLS_FOR_A_FEATURE = 8
_MOST_CELLS = 32  # what looks like an id or a counter is watched for this long
_LONGEST_TEXT = 40
_BYTES_AN_ARRIVAL = 1024  # of the budget, for each column whose cells may be kept at once
_ROOMY = 4  # times its least entries, which late columns must leave a model
_WINDOW = 8192  # rows searched at a time


def refusal(name: str, memory: int) -> str:
    """Say that a column did not fit."""
    return (
        f"The budget of {format_size(memory)} is full, so the late column {name!r} is not used, "
        "nor any after it. Give the model more memory."
    )


class Search:
    """Finds the rows of a batch that have a cell in a column with no role."""

    def __init__(self, rows: Rows, keyed: bool) -> None:
        self._rows, self._keyed, self._window = rows, keyed, (0, 0)
        self._encoding: Encoding | None = None
        self._filled: dict[int, NDArray[np.bool_]] = {}

    def next(self, encoding: Encoding, start: int) -> tuple[int, dict[str, int]]:
        """Return the first such row from `start`, and where those columns are; or the end."""
        rows = self._rows
        while start < rows.count:
            if start >= self._window[1]:
                self._window, self._filled = (start, min(start + _WINDOW, rows.count)), {}
                self._encoding = None
            if encoding is not self._encoding:
                self._look(encoding)
            if not self._unknown:
                break
            first, stop = self._window
            if (at := int(self._found.searchsorted(start - first))) < len(self._found):
                row = int(self._found[at])
                places = {n: p for n, p in self._unknown.items() if self._filled[p][row]}
                return first + row, places
            start = stop
        return rows.count, {}

    def _look(self, encoding: Encoding) -> None:
        rows, known = self._rows, encoding.locate(self._rows)
        unknown = encoding.unknown(rows).items()
        self._encoding = encoding
        self._unknown = {name: place for name, place in unknown if rows.has_cells(place)}
        found = np.zeros(self._window[1] - self._window[0], np.bool_)
        for place in self._unknown.values():
            found |= self._has_cell(place)
        if found.any() and not self._keyed:  # a key's rows are all its own
            shared = np.zeros_like(found)
            for feature in known:
                shared |= feature is not None and self._has_cell(feature)
            found &= shared
        self._found = np.flatnonzero(found)

    def _has_cell(self, place: int) -> NDArray[np.bool_]:
        if place not in self._filled:
            self._filled[place] = self._rows.filled(place, *self._window)
        return self._filled[place]


def having_seen(model: M, rows: Rows, row: int, places: Mapping[str, int]) -> M:
    """Note one row's cells in columns with no role. Return the model, which may be a new one."""
    encoding, names = model.encoding, sorted(places)
    (cells,) = rows.cells([places[name] for name in names], row, row + 1)
    arriving, ready = dict(encoding.arriving), dict[str, Column]()
    for name, cell in zip(names, map(_kept, cells), strict=True):
        if cell is None:
            continue
        if name not in arriving and len(arriving) >= max(model.memory // _BYTES_AN_ARRIVAL, 4):
            if (oldest := next(iter(arriving))) in places:
                continue
            del arriving[oldest]
        arriving[name] = seen = [*arriving.pop(name, ()), cell]
        if column := _column(encoding, model.memory, name, seen, rows.is_coded(places[name])):
            ready[name] = column
    encoding.arriving = arriving
    for name, column in ready.items():
        if (wider := _if_roomy(model, {name: column})) is None:
            return _refusing(model, name)
        model = wider
    if model.nbytes <= model.memory:
        return model
    return _if_roomy(model, {}) or _refusing(model, names[0])


def widened(model: M, new: Mapping[str, Column]) -> M:
    """Return a model with further columns, which were missing in all its rows so far."""
    old = encoding = model.encoding
    number = next((name for name, column in new.items() if column.role is Role.NUMBER), None)
    if NO_COLUMN in old.names and number is not None and number not in old.names:
        encoding = renamed(old, {NO_COLUMN: number})
    encoding = with_columns(encoding, new)
    wider = model.with_encoding(encoding, places_of(old, encoding))
    for name in old.arriving:
        if name in new and new[name].role in NUMERIC:
            wider.seed_late(encoding.of_held({name: old.arriving[name]}, len(old.arriving[name])))
    return wider


def places_of(old: Encoding, new: Encoding) -> NDArray[np.int64]:
    """Return where each feature of an encoding is in one with more columns."""
    if NO_COLUMN in old.names and NO_COLUMN not in new.names:
        old = renamed(old, {NO_COLUMN: new.names[old.names.index(NO_COLUMN)]})
    return new.places_of(old)


def reopened(encoding: Encoding) -> Encoding:
    """Return an encoding that takes late columns again."""
    return Encoding(msgspec.structs.replace(encoding.stored(), refused=None))


def _kept(cell: Cell) -> Cell:
    if not isinstance(cell, str):
        return cell
    if cell.strip().lower() in MISSING_WORDS:
        return None
    cell = untyped_cell(cell)
    # Long ids tend to differ at their ends, and times show at their starts.
    is_long = isinstance(cell, str) and len(cell) > _LONGEST_TEXT
    return f"{cell!s:.28}…{str(cell)[-11:]}" if is_long else cell


def _column(
    encoding: Encoding, memory: int, name: str, cells: list[Cell], coded: bool
) -> Column | None:
    """Return a late column as its cells so far show it, if they are enough."""
    wishes = encoding.stored().wishes
    if len(cells) < _CELLS_FOR_A_FEATURE:
        return None
    role = wishes.get(name) or (Role.CATEGORY if coded else None)
    role = role or infer_roles({name: cells}, Role.TIME in encoding.roles)[name]
    if encoding.chosen and not any(isinstance(cell, bool) for cell in cells):
        role = feature_role(name, role, cells)
    if role not in FEATURES and len(cells) < _MOST_CELLS:
        return None
    column = column_of(name, role, cells, most_slots(memory, len(encoding.categories) + 1))
    # Names get their slots as rows come, since those kept here may be cut.
    return column._replace(detail=(column.detail[0], [])) if role is Role.CATEGORY else column


def _if_roomy(model: M, new: Mapping[str, Column]) -> M | None:
    """Like `widened`, unless that would crowd the model."""
    least = min(model.capacity, _ROOMY * model.least_entries())
    twin = replace(model, encoding=with_columns(model.encoding, new))
    if twin.size(least) > model.memory or len(twin.encoding.names) > MOST_COLUMNS:
        return None
    return widened(model, new)


def _refusing(model: M, name: str) -> M:
    warnings.warn(refusal(name, model.memory), stacklevel=1)
    stored = msgspec.structs.replace(model.encoding.stored(), arriving={}, refused=name[:24])
    try:
        return model.with_encoding(Encoding(stored), np.arange(model.encoding.width))
    except BudgetError:  # not even the name fits
        model.encoding.arriving = {}
        return model
