"""Encodings made column by column: the first, and those with more or other columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tamis.columns.cells import numbers_in
from tamis.columns.encoding import LETTERS, Encoding, Stored
from tamis.columns.roles import FEATURES, Role, looks_like
from tamis.columns.rows import Cell, to_category
from tamis.columns.tables import fold_name, unique_name
from tamis.core.errors import InputError

NO_COLUMN = "(no column)"
"""The one feature of a key whose rows have had none, so that its model can count them."""
_FORMER = "(was "


class Column(NamedTuple):
    """One column of an encoding. `detail` is a category's slots and names, or a log's floor."""

    letter: str
    detail: Any = None
    optional: bool = False

    @property
    def role(self) -> Role:
        """Its role."""
        return _ROLES.get(self.letter, Role.NUMBER)


_ROLES = {letter: role for role, letter in LETTERS.items()}
EMPTY = Column(LETTERS[Role.EMPTY], optional=True)
_CATEGORY, _LOG = LETTERS[Role.CATEGORY], LETTERS[Role.LOG]


def is_unused(name: str) -> bool:
    """Tell whether a feature stands for no column, and so is always missing."""
    return name == NO_COLUMN or name.startswith(_FORMER)


def column_of(
    name: str, role: Role, cells: Sequence[Cell], most_slots: int, optional: bool = False
) -> Column:
    """Return the column that its first cells call for."""
    if role is Role.CATEGORY:
        counts = Counter(text for cell in cells if (text := to_category(cell)))
        slots = min(max(2 * len(counts) + 2, 8), most_slots)
        return Column(LETTERS[role], (slots, [text for text, _ in counts.most_common()]), optional)
    if role not in (Role.NUMBER, Role.LOG):
        return Column(LETTERS[role], None, optional)
    if role is Role.LOG:
        numbers = numbers_in(cells)
        least = numbers[numbers > 0].min(initial=np.inf)
        floor = round(math.log(least if least < np.inf else 1) - 0.7, 2)
        return Column(LETTERS[role], floor, optional)
    hint = looks_like(name, cells)
    return Column(LETTERS[hint].upper() if hint else LETTERS[role], None, optional)


def most_slots(memory: int, categories: int) -> int:
    """Return how many names each of so many columns of categories may keep."""
    return min(max(memory // (1024 * max(categories, 1)), 2), 32)


def columns_of(encoding: Encoding) -> dict[str, Column]:
    """Take an encoding apart."""
    stored = encoding.stored()
    details: dict[str, Any] = {"c": iter(stored.categories), "l": iter(stored.floors)}
    optional = set(stored.optional)
    return {
        name: Column(letter, next(details[letter]) if letter in details else None, at in optional)
        for at, (name, letter) in enumerate(zip(stored.names, stored.roles, strict=True))
    }


def encoding_of(columns: Mapping[str, Column], like: Stored) -> Encoding:
    """Return the encoding of these columns, with the options of `like`."""
    each, waiting = columns.values(), {n for n, c in columns.items() if c.letter == EMPTY.letter}

    def still(of: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in of.items() if name not in columns or name in waiting}

    return Encoding(
        msgspec.structs.replace(
            like,
            names=list(columns),
            roles="".join(column.letter for column in each),
            categories=[column.detail for column in each if column.letter == _CATEGORY],
            floors=[column.detail for column in each if column.letter == _LOG],
            optional=[at for at, column in enumerate(each) if column.optional],
            wishes=still(like.wishes),
            arriving=still(like.arriving),
        )
    )


def with_columns(old: Encoding, new: Mapping[str, Column]) -> Encoding:
    """Return an encoding with further columns. An empty one of that name keeps its place."""
    late = {name: column._replace(optional=True) for name, column in new.items()}
    return encoding_of(columns_of(old) | late, old.stored())


def renamed(old: Encoding, names: Mapping[str, str]) -> Encoding:
    """Return the same features under other names, which a table may lack."""
    columns = {
        names.get(name, name): column._replace(optional=column.optional or name in names)
        for name, column in columns_of(old).items()
    }
    return encoding_of(columns, old.stored())


def without(old: Encoding, names: Iterable[str]) -> Encoding:
    """Return the same features, but for no longer reading these columns into theirs."""
    return renamed(old, {name: unique_name(f"{_FORMER}{name})", old.names) for name in names})


def united(
    mine: Encoding, theirs: Encoding, keyed: bool
) -> tuple[Encoding, dict[str, Column], dict[str, Column]]:
    """Return `theirs` as it can merge, and the features that each of the two then lacks."""
    own, other = _features(mine), _features(theirs)
    clashing = [name for name in own if name in other and own[name].role != other[name].role]
    if keyed:  # a model for many keys must take in any of them
        theirs, other = without(theirs, clashing), {n: other[n] for n in other if n not in clashing}
    elif clashing:
        name = clashing[0]
        kinds = [
            {Role.NUMBER: "numbers", Role.CATEGORY: "text"}.get(role, f"a {role} column")
            for role in (own[name].role, other[name].role)
        ]
        raise InputError(f"column {name!r} is {kinds[0]} in one model and {kinds[1]} in the other")
    elif own and other and own.keys().isdisjoint(other):
        raise InputError(
            "the models have different columns: "
            f"only one has {min(own.keys() | other.keys())!r}, and they share none"
        )
    return theirs, _lacking(mine, other), _lacking(theirs, own)


def rechosen(old: Encoding, chosen: Sequence[str] | None, ignored: Sequence[str]) -> Encoding:
    """Return the same features under a new choice of columns. Those added come as late ones."""
    left_out = set(map(fold_name, ignored))
    wanted = {fold_name(name): name for name in chosen or old.names}
    wanted = {folded: name for folded, name in wanted.items() if folded not in left_out}
    dropped = [name for name in _features(old) if fold_name(name) not in wanted]
    columns = columns_of(without(old, dropped))
    known = {fold_name(name): name for name in columns}
    for folded, name in wanted.items():
        column = columns.get(known.get(folded, name), EMPTY)
        if column.role is Role.IGNORE or (chosen and column.role not in FEATURES):
            columns[known.get(folded, name)] = EMPTY
    for folded, name in known.items():
        if folded not in wanted and columns[name].role is Role.EMPTY:
            columns[name] = Column(LETTERS[Role.IGNORE], optional=True)
    stored = old.stored()
    kept = {name: role for name, role in stored.wishes.items() if role is not Role.IGNORE}
    wishes = {**kept, **dict.fromkeys(ignored, Role.IGNORE)}
    like = msgspec.structs.replace(stored, chosen=bool(chosen), wishes=wishes, arriving={})
    return encoding_of(columns, like)


def _features(encoding: Encoding) -> dict[str, Column]:
    columns = columns_of(encoding).items()
    return {name: each for name, each in columns if each.role in FEATURES and not is_unused(name)}


def _lacking(encoding: Encoding, features: Mapping[str, Column]) -> dict[str, Column]:
    """Return the features for which an encoding has no role, and would take one."""
    roles, stored = dict(zip(encoding.names, encoding.roles, strict=True)), encoding.stored()
    return {
        name: column
        for name, column in features.items()
        if roles.get(name, None if stored.chosen else Role.EMPTY) is Role.EMPTY
        and stored.wishes.get(name) is not Role.IGNORE
    }
