"""Columns that have no roles yet, and how the first rows give them theirs."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import chain

import msgspec

from tamis.columns.cells import Cells, Floats
from tamis.columns.encoding import LETTERS, Encoding, Stored
from tamis.columns.roles import FEATURES, Role, infer_roles
from tamis.columns.rows import Cell, Places, Rows, to_number
from tamis.columns.tables import find_column, fold_name, position_names
from tamis.core.errors import InputError, unknown_name
from tamis.miners.features.held import HeldRow
from tamis.miners.features.widening import (
    EMPTY,
    NO_COLUMN,
    Column,
    column_of,
    encoding_of,
    most_slots,
)

MOST_COLUMNS = 20_000
_CHOICES = (*FEATURES, Role.IGNORE)
_FEW_CELLS = 8


class Columns(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """What the user said about the columns, and what has been seen of them."""

    chosen: tuple[str, ...] | None = None
    roles: dict[str, Role] = {}
    names: tuple[str, ...] = ()
    typed_text: tuple[str, ...] = ()  # declared as categories, though no cell has shown it yet
    optional: tuple[str, ...] = ()  # late in the model that these roles were taken from
    keyed: bool = False  # then a column with no cell is another key's; it is never stored

    @classmethod
    def wished(cls, chosen: Sequence[str] | None, roles: Mapping[str, str] | None) -> "Columns":
        """Check a constructor's `columns` and `roles`."""
        if isinstance(chosen, str):
            chosen = [chosen]
        if chosen is not None and not len(chosen):
            raise InputError("columns names no column")
        if not isinstance(roles, Mapping | None):
            raise InputError("roles is a dict such as {'zip': 'category'}")
        for role in (roles or {}).values():
            if role not in _CHOICES:
                raise unknown_name("role", str(role), map(str, _CHOICES))
        return cls(
            None if chosen is None else tuple(dict.fromkeys(map(str, chosen))),
            {str(name): Role(role) for name, role in (roles or {}).items()},
        )

    @classmethod
    def like(cls, encoding: Encoding) -> "Columns":
        """Return the columns of a model that is to have the roles of this one."""
        stored, names = encoding.stored(), tuple(encoding.names)
        roles = {n: r for n, r in zip(names, encoding.roles, strict=True) if r is not Role.EMPTY}
        chosen, optional = names if encoding.chosen else None, tuple(encoding.optional)
        return cls(chosen, stored.wishes | roles, names, (), optional)

    def with_keyed(self, keyed: bool) -> "Columns":
        """Return these columns as those of one key's rows, or not."""
        return self if keyed == self.keyed else msgspec.structs.replace(self, keyed=keyed)

    def read(
        self, rows: Rows, start: int, stop: int, late: Collection[str] = ()
    ) -> tuple["Columns", list[list[Cell]]]:
        """Return these columns with any that the rows bring, and the rows' cells in their order."""
        if self.names and tuple(rows.names) == self.names and not self.typed_text:
            return self, rows.cells(range(len(self.names)), start, stop)
        if (
            self.chosen is None
            and self.names
            and not rows.sparse
            and _by_position(rows, self.names)
        ):
            if len(rows.names) != len(self.names):
                raise InputError(f"rows have {len(rows.names)} columns, and had {len(self.names)}")
            names, places = self.names, list[int | None](range(len(self.names)))
        else:
            names = self.chosen or (*self.names, *self._new_names(rows, start, stop))
            if len(names) > MOST_COLUMNS:
                raise InputError(f"there are {len(names):,} columns; the limit is {MOST_COLUMNS:,}")
            places = list(rows.find(names, late or self.optional))
        if not self.names and not rows.sparse:
            self._check_wishes(names)
        in_order: Places = range(len(names))
        cells = rows.cells(in_order if places == [*range(len(rows.names))] else places, start, stop)
        known = set(self.names)
        typed_text = tuple(
            name
            for at, (name, place) in enumerate(zip(names, places, strict=True))
            if name in self.typed_text
            or (name not in known and place is not None and rows.is_coded(place))
            if all(row[at] is None or math.isfinite(to_number(row[at])) for row in cells)
        )
        return msgspec.structs.replace(self, names=names, typed_text=typed_text), cells

    def late(self, cells: Cells) -> set[str]:
        """Return the columns that a table may lack, since the stream began without them."""
        unseen = [name for name, each in cells.items() if {*each[:_FEW_CELLS]} <= {None}]
        nameless = list(self.names) == position_names(len(self.names))
        return {*self.optional, *(() if self.chosen or nameless else unseen)}

    def rows_alike(self, rows: Rows, stop: int) -> int:
        """Return how many of the first rows bring no other column than the very first does."""
        if not rows.sparse or self.chosen is not None or stop == 1:
            return stop
        return min([stop, *filter(None, self._first_rows(rows, 0, stop).values())])

    def encoding(self, cells: Cells, memory: int) -> Encoding:
        """Give each column its role, and each column of categories its slots."""
        folded = {fold_name(name): name for name in self.names} if self.roles else {}
        wished = {
            name if name in cells else folded.get(fold_name(name), name): role
            for name, role in self.roles.items()
        }
        roles = self._roles(cells, wished)
        slots = most_slots(memory, list(roles.values()).count(Role.CATEGORY))
        optional = self.late(cells)
        columns = {
            name: EMPTY
            if role is Role.EMPTY
            else column_of(name, role, cells[name], slots, name in optional)
            for name, role in roles.items()
            if role is not Role.EMPTY or self.chosen or not self.keyed
        }
        if not any(role in FEATURES for role in roles.values()):
            if not self.keyed:
                found = ", ".join(f"{name!r} ({role})" for name, role in [*roles.items()][:8])
                raise InputError(
                    f"no column is a feature: {found or 'there are none'}; "
                    "name the ones to use in columns (--columns)"
                )
            columns[NO_COLUMN] = Column(LETTERS[Role.NUMBER], optional=True)
        wishes = {n: role for n, role in wished.items() if n in cells or self.chosen is None}
        like = Stored([], "", self.chosen is not None, wishes=wishes)
        return encoding_of(columns, like)

    def widest(self, held: Sequence[HeldRow]) -> Encoding | None:
        """Return the encoding in which every column is a number, if no other can be larger."""
        plain = not self.typed_text and {*self.roles.values()} <= {Role.NUMBER, Role.IGNORE}
        if not plain or str in map(type, chain.from_iterable(cells for cells, _ in held)):
            return None
        return _all_numbers(self.names or (NO_COLUMN,))

    def _roles(self, cells: Cells, wished: dict[str, Role]) -> dict[str, Role]:
        given = dict.fromkeys(self.typed_text, Role.CATEGORY) | wished
        inferred = infer_roles({name: each for name, each in cells.items() if name not in given})
        roles = {name: given.get(name) or inferred[name] for name in self.names}
        if self.chosen is not None:
            roles |= {
                name: feature_role(name, role, cells[name]) for name, role in inferred.items()
            }
            lacking = [name for name in roles if not any(c is not None for c in cells[name])]
            return roles | dict.fromkeys(lacking if self.keyed else (), Role.EMPTY)
        if list(self.names) != position_names(len(self.names)):
            thin = [n for n in _thin(cells) if n not in wished or self.keyed]
            rest = {role for name, role in roles.items() if name not in thin}
            if not self.keyed and rest.isdisjoint([*FEATURES, Role.COUNTER]):
                thin = []
            roles |= dict.fromkeys(thin, Role.EMPTY)
        if set(roles.values()).isdisjoint(FEATURES):
            return {n: Role.NUMBER if role is Role.COUNTER else role for n, role in roles.items()}
        return roles

    def _new_names(self, rows: Rows, start: int, stop: int) -> list[str]:
        if not rows.sparse:
            lacking = {fold_name(name) for name in {*self.names} - {*rows.names}}
            known = set(self.names)
            return [n for n in rows.names if n not in known and fold_name(n) not in lacking]
        firsts = self._first_rows(rows, start, stop)
        # In a batch of many keys' rows, the order of the columns hangs on the other keys.
        names = sorted(firsts) if self.keyed and rows.dicts is None else firsts
        return sorted(names, key=firsts.__getitem__)

    def _first_rows(self, rows: Rows, start: int, stop: int) -> dict[str, int]:
        """Return the row in which each new column of sparse rows first comes."""
        known, firsts = set(self.names), dict[str, int]()
        new = {name: place for place, name in enumerate(rows.names) if name not in known}
        if rows.dicts is not None:
            for at, row in enumerate(rows.dicts[start:stop] if new else ()):
                firsts |= {name: at for name in map(str, row) if new.pop(name, -1) >= 0}
                if not new:
                    break
            return firsts
        filled = {n: rows.filled(at, start, stop) for n, at in new.items() if rows.has_cells(at)}
        return {name: int(cells.argmax()) for name, cells in filled.items() if cells.any()}

    def _check_wishes(self, names: Sequence[str]) -> None:
        for name, role in self.roles.items():
            if self.chosen is None or role is not Role.IGNORE:
                find_column(names, name)


def feature_role(name: str, role: Role, cells: Sequence[Cell]) -> Role:
    """Return the role of a column that the user has named as a feature."""
    if role in FEATURES:
        return role
    if any(isinstance(cell, bool) for cell in cells):
        raise InputError(f"column {name!r} holds times or nested values, which are no features")
    return Role.CATEGORY if any(isinstance(cell, str) for cell in cells) else Role.NUMBER


@lru_cache(8)
def _all_numbers(names: tuple[str, ...]) -> Encoding:
    everything = list(range(len(names)))
    return Encoding(Stored(list(names), LETTERS[Role.NUMBER] * len(names), optional=everything))


def _thin(columns: Cells) -> list[str]:
    """Return the columns with hardly a cell, or with a few in rows that are unlike the rest."""
    counts = {
        name: len(cells) - (0 if isinstance(cells, Floats) else cells.count(None))
        for name, cells in columns.items()
    }
    most, thin = max(counts.values(), default=0), []
    for name, count in counts.items():
        if count < (3 if most >= 2 * _FEW_CELLS else 1):
            thin.append(name)
        elif count < _FEW_CELLS and 4 * count <= most:
            rows = [row for row, cell in enumerate(columns[name]) if cell is not None]
            common = (columns[other] for other in counts if counts[other] >= 4 * count)
            if all(cells[row] is None for cells in common for row in rows):
                thin.append(name)
    return thin


def _by_position(rows: Rows, names: Sequence[str]) -> bool:
    return rows.unnamed or list(names) == position_names(len(names))
