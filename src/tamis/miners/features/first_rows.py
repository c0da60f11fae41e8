"""The rows that a miner holds, inside its budget, until its columns have their roles."""

from __future__ import annotations

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, Generic, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding
from tamis.columns.roles import Role
from tamis.columns.rows import Rows, to_cell
from tamis.core import budget, snapshot
from tamis.core.errors import BudgetError, InputError
from tamis.core.snapshot import Arrays
from tamis.jit.lanes import LANES
from tamis.miners.features.columns import Columns
from tamis.miners.features.held import Extra, Held, HeldRow, pack, pack_all, to_extras, unpack
from tamis.miners.features.model import Meta, Model

FIRST_ROWS = 256
M = TypeVar("M", bound=Model[Any])
_EVIDENCE = (1, 16, FIRST_ROWS + 1)


class StandIn(Generic[M]):
    """The model that answers for the held rows. It can be rebuilt from them at any time.

    It takes its roles from the first row, then from the first 16, and learns each row as it is
    held. Its answers are the ones that count, so they do not depend on batching.
    """

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start again from no row."""
        self.model: M | None = None
        self.answers: Any = ()
        self._bytes_seen = 0

    def catch_up(self, first: FirstRows[M], held: Held | None = None) -> Self:
        """Learn the rows that are new, taking new roles on the way. `held` saves unpacking all."""
        if (seen := len(self.answers)) == first.count:
            return self
        try:
            if held is None and not any(seen < evidence <= first.count for evidence in _EVIDENCE):
                new = unpack(first.data[self._bytes_seen :], first.count - seen)
                self._learn(first, Held.of(new, first.columns.names))
            else:
                self._learn_all(first, held or first.held())
            self._bytes_seen = len(first.data)
        except BaseException:
            self.forget()
            raise
        return self

    def _learn_all(self, first: FirstRows[M], held: Held) -> None:
        for evidence in _EVIDENCE:
            if len(self.answers) < evidence:
                self._learn(first, held[len(self.answers) : evidence])
                if len(self.answers) == evidence:
                    self._rebuild(first, held[:evidence])

    def _learn(self, first: FirstRows[M], new: Held) -> None:
        if not new:
            return
        answers: Any = None
        if self.model is not None:
            features = self.model.encoding.of_held(new.cells, len(new))
            try:
                answers = self.model.learn(features, new.extras)
            except BudgetError:
                self.model = None
        if answers is None:
            answers = first.model_type.no_answers(len(new))
        join = first.model_type.joined_answers
        self.answers = join(self.answers, answers) if len(self.answers) else answers

    def _rebuild(self, first: FirstRows[M], held: Held) -> None:
        columns = first.columns
        if unseen := [name for name, cells in held.cells.items() if {*cells} <= {None}]:
            roles = columns.roles | dict.fromkeys(unseen, Role.IGNORE)
            first = replace(first, columns=msgspec.structs.replace(columns, roles=roles))
        # So few rows may show no feature, or make an id look like a costly category.
        with suppress(InputError, BudgetError):
            self.model = first.model_of(held, self.model)


@dataclass(eq=False, repr=False, slots=True)
class FirstRows(Generic[M]):
    """Up to 256 rows, or as many as fit the budget, and what a model of them is made with.

    An instance never changes, but for its `stand_in`, which is only a cache.
    """

    model_type: type[M]
    settings: Any
    memory: int
    columns: Columns
    data: bytes = b""
    count: int = 0
    stand_in: StandIn[M] = field(default_factory=StandIn)
    room: int = field(init=False, default=0)
    """The bytes that the budget has for `data`, if they have been worked out."""

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        return self._header_size(self.columns) + len(self.data)

    def rows(self) -> list[HeldRow]:
        """Return the rows."""
        return unpack(self.data, self.count)

    def held(self) -> Held:
        """Return the rows as columns."""
        return Held.of(self.rows(), self.columns.names)

    def encoding(self) -> Encoding:
        """Return the roles that the rows so far call for."""
        return self.columns.encoding(self.held().cells, self.memory)

    def emptied(self, memory: int, columns: Columns | None = None) -> FirstRows[M]:
        """Return one with the same options and no rows."""
        columns = (columns or Columns()).with_keyed(self.columns.keyed)
        return FirstRows(self.model_type, self.settings, memory, columns)

    def plus(self, rows: Rows, extras: Any) -> tuple[FirstRows[M], M | None]:
        """Hold further rows. Once there are enough, stop there, and return their model too."""
        first, model = self, None
        while model is None and (done := first.count - self.count) < rows.count:
            rest = rows.part(done, rows.count)
            first, model = first._plus_alike(rest, None if extras is None else extras[done:])
        return first, model

    def plus_plain(self, row: Any, extra: Extra) -> FirstRows[M] | None:
        """Like `plus`, and much quicker, for a dict of numbers like the rows before it.

        Return None for any other row, and for one that would be the last.
        """
        columns = self.columns
        if type(row) is not dict or tuple(row) != columns.names or columns.typed_text:
            return None
        if not 0 < self.count < FIRST_ROWS - 1 or not {*map(type, row.values())} <= {float, int}:
            return None
        data = self.data + pack((list(map(to_cell, row.values())), extra))
        if len(data) > (room := self.room or self.memory - self._header_size(columns)):
            return None
        return self._longer(columns, data, 1, room)

    def _longer(self, columns: Columns, data: bytes, more: int, room: int) -> FirstRows[M]:
        kept = self.model_type, self.settings, self.memory
        longer = FirstRows(*kept, columns, data, self.count + more, self.stand_in)
        longer.room = room
        return longer

    def _plus_alike(self, rows: Rows, extras: Any) -> tuple[FirstRows[M], M | None]:
        """Stop before a row that brings a column, whose name takes room only from then on."""
        count = self.columns.rows_alike(rows, min(rows.count, FIRST_ROWS - self.count))
        lacks = self.count and not rows.sparse and not {*self.columns.names} <= {*rows.names}
        late = self.columns.late(self.held().cells) if lacks else ()
        columns, cells = self.columns.read(rows, 0, count, late)
        new = list(zip(cells, to_extras(extras, 0, count), strict=True))
        data = pack_all(new)
        whole = (columns is self.columns and self.room) or self.memory - self._header_size(columns)
        room = whole - len(self.data)
        enough = len(data) > room or self.count + count == FIRST_ROWS
        if len(data) > room:
            packed = list(map(pack, new))
            count = min(bisect_right(list(accumulate(map(len, packed))), room) + 1, count)
            data = b"".join(packed[:count])
        elif not enough and not self.count:
            self._check_room(columns, new, rows.sparse)
        longer = self._longer(columns, self.data + data, count, whole)
        if not enough:
            return longer, None
        return longer, longer.settled(Held.of(self.rows() + new[:count], columns.names))

    def settled(self, held: Held | None = None) -> M:
        """Return a model that has learnt the rows. `held` saves unpacking them."""
        if not self.count:
            raise InputError("the model has not learnt from any row yet")
        held = held or self.held()
        answering = self.model_type.answers_first_rows
        return self.model_of(held, self.stand_in.catch_up(self, held).model if answering else None)

    def model_of(self, held: Held, stand_in: M | None = None) -> M:
        """Return a model of these rows, with the scores of the stand-in that answered them."""
        encoding_for = partial(self.columns.encoding, held.cells)
        encoding = encoding_for(self.memory)
        model = self.model_type.for_first_rows(self.settings, self.memory, encoding, held.extras)
        model.allocated(encoding_for)
        features = encoding.of_held(held.cells, len(held))
        model.begin(features)
        model.learn(features, held.extras)
        if stand_in is not None:
            model.inherit(stand_in)
        return model

    def answers(self) -> NDArray[Any]:
        """Return the answer to each row, given before that row was learnt."""
        answers: NDArray[Any] = self.stand_in.catch_up(self).answers
        return answers

    def check_room(self) -> None:
        """Refuse a budget that cannot hold a model of the rows so far, or even the settings."""
        if self.count:
            self._check_room(self.columns, self.rows(), True)
        elif (size := self._header_size(self.columns)) > self.memory:
            self._check_room(Columns(names=("x0",)), [], False)
            raise budget.too_small(self.memory, "the names of these columns", size + LANES)

    def stored(self) -> tuple[Meta, Arrays]:
        """Return what a snapshot holds."""
        meta = Meta(self.memory, self.settings, self.columns.with_keyed(False), self.count)
        return meta, {"held": np.frombuffer(self.data, np.uint8)}

    def holding(self, meta: Meta, arrays: Arrays) -> FirstRows[M]:
        """Return one with a snapshot's rows."""
        budget.require(0 <= meta.held < FIRST_ROWS, "it holds too many first rows")
        first = self.emptied(self.memory, meta.columns)
        first.data, first.count = arrays["held"].tobytes(), meta.held
        first.rows()
        budget.require(first.nbytes <= self.memory, "it is larger than its budget")
        return first

    def _header_size(self, columns: Columns) -> int:
        meta = Meta(self.memory, self.settings, columns.with_keyed(False), FIRST_ROWS)
        shapes = {"held": (np.dtype("u1"), (self.memory,))}
        return snapshot.overhead(self.model_type.kind, meta, shapes) + self.model_type.header_bytes

    def _check_room(self, columns: Columns, held: list[HeldRow], sparse: bool) -> None:
        """Fail at the first rows, not the 256th, if the budget cannot hold the columns."""
        extras = [extra for _, extra in held]
        sized = partial(self.model_type.for_first_rows, self.settings, self.memory)
        if columns.keyed and (widest := columns.widest(held)) and sized(widest, extras).fits():
            return  # which spares most keys a look at their roles
        encoding_for = partial(columns.encoding, Held.of(held, columns.names).cells)
        try:
            encoding = encoding_for(self.memory)
        except InputError:
            if len(held) == 1 or sparse:  # later dict rows may bring the keys that these lack
                return
            raise
        if not (model := sized(encoding, extras)).fits():
            raise model.too_small(encoding_for)
