"""Columns that have no roles yet, and the rows that are held until they do."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import is_text
from tamis.columns.encoding import Encoding
from tamis.columns.roles import Role, infer_role
from tamis.columns.rows import Cell, Places, Rows, to_category, to_number
from tamis.columns.tables import find_column, position_names
from tamis.core.errors import InputError, unknown_name
from tamis.core.needs import NOMINAL, UNTYPED

MOST_COLUMNS = 20_000

Extra = float | int | str | bool | list[float | int | str | bool | None] | None
"""What comes with a row beside its cells, such as a label or a time."""
HeldRow = tuple[list[Cell], Extra]
_CHOICES = (Role.NUMBER, Role.CATEGORY, Role.IGNORE)
_ROWS = msgspec.msgpack.Decoder(list[HeldRow])


class Columns(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """What the user said about the columns, and what has been seen of them."""

    chosen: tuple[str, ...] | None = None
    roles: dict[str, Role] = {}
    names: tuple[str, ...] = ()
    typed_text: tuple[str, ...] = ()  # typed as text, though no cell has shown it yet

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

    def read(self, rows: Rows, start: int, stop: int) -> tuple["Columns", list[list[Cell]]]:
        """Return these columns with any new keys, and the rows' cells in their order."""
        if self.names and tuple(rows.names) == self.names and not self.typed_text:
            return self, rows.cells(range(len(self.names)), start, stop)
        if self.chosen is not None:
            names = self.chosen
        elif rows.sparse:
            names = tuple(dict.fromkeys([*self.names, *rows.names]))
        else:
            names = self.names or tuple(rows.names)
        if len(names) > MOST_COLUMNS:
            raise InputError(f"there are {len(names):,} columns; the limit is {MOST_COLUMNS:,}")
        if self.chosen is None and not rows.sparse and _by_position(rows, names):
            if len(rows.names) != len(names):
                raise InputError(f"rows have {len(rows.names)} columns, and had {len(names)}")
            places: Places = range(len(names))
        else:
            places = rows.find(names)
        cells, known = rows.cells(places, start, stop), set(self.names)
        typed_text = tuple(
            name
            for at, (name, place) in enumerate(zip(names, places, strict=True))
            if (name in self.typed_text or (name not in known and _is_text(rows, place)))
            and not any(_shows_text(row[at], _is_coded(rows, place)) for row in cells)
        )
        return Columns(self.chosen, self.roles, names, typed_text), cells

    def encoding(self, held: Sequence[HeldRow], memory: int) -> Encoding:
        """Give each column its role, and each column of categories its slots."""
        named = zip_longest(self.names, *(cells for cells, _ in held))
        columns = [cells for _, *cells in named][: len(self.names)]
        wished = {find_column(self.names, name): role for name, role in self.roles.items()}
        roles = [
            wished.get(name) or self._role(name, cells)
            for name, cells in zip(self.names, columns, strict=True)
        ]
        if Role.NUMBER not in roles and Role.CATEGORY not in roles:
            roles = [Role.NUMBER if role is Role.COUNTER else role for role in roles]
        if Role.NUMBER not in roles and Role.CATEGORY not in roles:
            found = ", ".join(f"{n!r} ({r})" for n, r in zip(self.names[:8], roles, strict=False))
            raise InputError(
                f"no column is a feature: {found or 'there are none'}; "
                "name the ones to use in columns (--columns)"
            )
        most = min(max(memory // (1024 * max(roles.count(Role.CATEGORY), 1)), 2), 32)
        encoding = Encoding(list(self.names), roles, chosen=self.chosen is not None)
        for role, cells in zip(roles, columns, strict=True):
            if role is Role.CATEGORY:
                counts = Counter(name for cell in cells if (name := to_category(cell)))
                slots = min(max(2 * len(counts) + 2, 8), most)
                encoding.add_categories(slots, [name for name, _ in counts.most_common()])
        return encoding

    def _role(self, name: str, cells: list[Cell]) -> Role:
        role = Role.CATEGORY if name in self.typed_text else infer_role(name, cells)
        if self.chosen is None or role in (Role.NUMBER, Role.CATEGORY):
            return role
        if any(isinstance(cell, bool) for cell in cells):
            raise InputError(f"column {name!r} holds times or nested values, which are no features")
        return Role.CATEGORY if any(isinstance(cell, str) for cell in cells) else Role.NUMBER


def pack(row: HeldRow) -> bytes:
    """Return a held row's bytes, which do not depend on keys that later rows bring."""
    cells, extra = row
    end = len(cells)
    while end and cells[end - 1] is None:
        end -= 1
    return msgspec.msgpack.encode(row if end == len(cells) else (cells[:end], extra))


def unpack(data: bytes, count: int) -> list[HeldRow]:
    """Return the rows whose `pack` bytes follow each other in `data`."""
    return _ROWS.decode(b"\xdc" + count.to_bytes(2, "big") + data)  # MessagePack's array header


def to_extras(values: Any, start: int, stop: int) -> list[Extra]:
    """Return part of a batch's labels or times as plain values."""
    if values is None:
        return [None] * (stop - start)
    part = values[start:stop]
    return list(part.tolist() if isinstance(part, pa.Array | np.ndarray) else part)


def _by_position(rows: Rows, names: Sequence[str]) -> bool:
    return rows.unnamed or list(names) == position_names(len(names))


def _is_text(rows: Rows, place: int | None) -> bool:
    if place is None or rows.sparse or rows.table is None:
        return False
    field = rows.table.schema.field(place)
    if field.metadata == UNTYPED:
        return False
    return is_text(field.type) or _is_coded(rows, place)


def _is_coded(rows: Rows, place: int | None) -> bool:
    """Tell whether a column is declared as categories, so that even its numbers are names."""
    if place is None or rows.sparse or rows.table is None:
        return False
    field = rows.table.schema.field(place)
    return bool(pa.types.is_dictionary(field.type) or field.metadata == NOMINAL)


def _shows_text(cell: Cell, coded: bool) -> bool:
    """Tell whether a cell says more about its column than the column's type does."""
    return cell is not None and not (coded and math.isfinite(to_number(cell)))
