"""Which keys have a miner, and how the budget is shared among them."""

import copy
from contextlib import suppress
from typing import Any, Self

import msgspec

from tamis.columns.tables import fold_name
from tamis.core.budget import least_budget, too_small
from tamis.core.dealt import Key
from tamis.core.errors import BudgetError, TamisError
from tamis.core.miner import Undo
from tamis.core.registry import from_bytes
from tamis.core.units import format_size
from tamis.miners.per_key.keys import LONGEST_KEY, check_key

LEAST_SHARE = 4096
IDLE_ROWS_A_KEY = 1000
_HEADER_BYTES = 232
_KEY_BYTES = LONGEST_KEY + 64


class Seat(msgspec.Struct, gc=False):
    """A key's miner. `first` and `last` count the rows of all keys."""

    miner: Any
    first: int = 0
    last: int = 0
    partial: bool = False
    """Whether some of the key's rows may have gone to the miner of the others."""


class Roster:
    """Equal shares for `room` keys, and one more for the miner of all other rows, at None."""

    def __init__(self, template: bytes, by: Key, memory: int, most_keys: int | None) -> None:
        self.by, self.memory, self.most_keys = by, memory, most_keys
        self.take_template(template)
        model = self._new_miner()
        self.kind, self._most_share = model.kind, model.memory
        counted = set(map(fold_name, model._counted_columns))
        self.unused = [name for name in by if fold_name(name) not in counted]
        """The key columns that the miners do not see."""
        self.seat_bytes = _KEY_BYTES + model.object_bytes
        """What a key costs beside its share. It is stored, since releases may differ in it."""
        self.seats: dict[Key | None, Seat] = {None: Seat(model)}
        self.room = self.clock = 0
        self.full = False
        """Whether the shares can be cut no further."""
        self.spilled = self.crowded = False
        """Whether a key's rows went to the others: ever, and since the last sweep."""

    @property
    def keys(self) -> int:
        return len(self.seats) - 1

    @property
    def share(self) -> int:
        return self._share(self.room)

    @property
    def nbytes(self) -> int:
        held = sum(seat.miner._reserved for seat in self.seats.values())
        return int(self._fixed + self.keys * self.seat_bytes + held)

    def take_template(self, template: bytes) -> None:
        """Make new keys' miners from this snapshot."""
        self.template = template
        self._blank: Any = None
        self._fixed = _HEADER_BYTES + len(template) + len(msgspec.json.encode(self.by))

    def next_sweep(self, after: int = 0) -> int:
        """Return how many rows from now a period ends, at the first end past so many rows."""
        return after + self._period - (self.clock + after) % self._period

    def fork(self) -> Self:
        """Return a twin that holds the same miners."""
        twin = copy.copy(self)
        twin.seats = self.seats.copy()
        return twin

    def checkpoint(self) -> Undo:
        """Return what goes back to these seats and counts. Their miners are not put back."""
        seats, counts = self.seats.copy(), (self.room, self.clock)
        flags = self.full, self.spilled, self.crowded

        def undo() -> None:
            self.seats, (self.room, self.clock) = seats, counts
            self.full, self.spilled, self.crowded = flags

        return undo

    def admit(self, key: Key, row: int) -> None:
        """Seat a key that first comes at this row. There is room."""
        check_key(key)
        if self._blank is None or self._blank.memory != self.share:
            self._blank = _resized(self._new_miner(), self.share)
        self.seats[key] = Seat(self._blank.copy(), row, row, self.spilled)

    def saw(self, keys: list[Key | None], rows: list[int]) -> None:
        """Note the last row of these seats. They are replaced, so that a checkpoint holds."""
        seats = self.seats
        for key, row in zip(keys, rows, strict=True):
            seat = seats[key]
            seats[key] = Seat(seat.miner, seat.first, row, seat.partial)

    def grow(self) -> None:
        """Make room for more keys, or find that there can be none."""
        before = self.room
        with suppress(BudgetError):
            self._cut(2 * before + 1, least=before + 1)
        self.full = self.room == before

    def refit(self, memory: int) -> None:
        """Share a budget among the seats, retiring the keys with fewest rows if it must."""
        self.memory, self.full = memory, self.most_keys is not None
        self._cut(self.most_keys or self.keys, least=0)

    def advance(self, rows: int) -> None:
        """Count rows. After each period in which keys lacked room, retire those that were idle."""
        self.clock += rows
        if self.clock % self._period or not self.crowded:
            return
        self.crowded = False
        for key, seat in list(self.seats.items()):
            if key is not None and seat.last < self.clock - self._period:
                # A miner that took a column for another kind cannot merge, and so keeps its seat.
                with suppress(TamisError):
                    others = self.seats[None].miner.copy()
                    others.merge(seat.miner)
                    seats = {kept: seat for kept, seat in self.seats.items() if kept != key}
                    self.seats = seats | {None: msgspec.structs.replace(seats[None], miner=others)}

    def _new_miner(self) -> Any:
        miner = from_bytes(self.template)
        miner._take_one_key()
        return miner

    @property
    def _period(self) -> int:
        return IDLE_ROWS_A_KEY * (self.room + 1)

    def _share(self, room: int) -> int:
        spare = self.memory - self._fixed - room * self.seat_bytes
        return int(min(spare // (room + 1), self._most_share))

    def _cut(self, wanted: int, least: int) -> None:
        """Take the most room, up to `wanted`, whose shares all miners can live in."""
        # Where memory allows, a crowd of rare keys must not press every model to its least.
        ample = 0 if self.most_keys else min(self.memory // 16, 2 * LEAST_SHARE)
        floor = min(max(LEAST_SHARE, ample), self._most_share)
        room = min(wanted, max(self.memory - self._fixed - floor, 0) // (floor + self.seat_bytes))
        while room >= least:
            try:
                return self._take_room(room)
            except BudgetError:
                if not room:
                    raise self._too_small() from None
            room = room * 3 // 4
        return None

    def _take_room(self, room: int) -> None:
        """Move to new shares, or raise and change nothing."""
        share = max(self._share(room), 0)
        keys = sorted(filter(None, self.seats), key=lambda key: -self.seats[key].miner.rows)
        if room and share < self._most_share:
            # A miner that only just fits would fail at its next class or category.
            self.seats[keys[0] if keys else None].miner.copy().resize(share * 3 // 4)
        miners = {key: _resized(self.seats[key].miner, share) for key in [None, *keys[:room]]}
        if retired := keys[room:]:
            miners[None] = miners[None].copy()
        for key in retired:
            miners[None].merge(self.seats[key].miner)
        self.room, self.spilled = room, self.spilled or bool(retired)
        self.seats = {
            key: msgspec.structs.replace(seat, miner=miners[key])
            for key, seat in self.seats.items()
            if key in miners
        }

    def _too_small(self) -> BudgetError:
        def needed(memory: int) -> int:
            try:
                for seat in self.seats.values():
                    _resized(seat.miner, max(memory - self._fixed, 0))
            except BudgetError:
                return max(memory * 9 // 8, LEAST_SHARE)
            return memory

        if self.memory - self._fixed >= self._most_share:
            return BudgetError(f"the keys' miners cannot merge in {format_size(self._most_share)}")
        return too_small(self.memory, "a model by key", least_budget(needed, self.memory + 1))


def _resized(miner: Any, memory: int) -> Any:
    return miner if miner.memory == memory else miner._in_budget(memory)
