"""`PerKey`: the public face of a roster."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import find_column, fold_name
from tamis.core import snapshot
from tamis.core.budget import parse_budget
from tamis.core.dealt import Arguments, Dealt, Key, plain_key
from tamis.core.errors import BudgetError, InputError, unknown_name
from tamis.core.miner import Miner, locked
from tamis.core.needs import FEATURE_ROLES
from tamis.core.registry import from_bytes
from tamis.core.units import format_size, parse_count
from tamis.miners.per_key import answers, stored
from tamis.miners.per_key.arguments import are_dicts, as_batch, for_rows
from tamis.miners.per_key.keys import key_of, read_keys
from tamis.miners.per_key.merging import merge_into
from tamis.miners.per_key.roster import Roster
from tamis.miners.per_key.routing import deal

DEFAULT_TOTAL = "16MiB"
_ONE = np.zeros(1, np.int64)
_NO_CELLS = pa.record_batch({"row": [0]}).select([])


class Settings(NamedTuple):
    """What a `PerKey` was made with. `each` is the settings of its miners."""

    by: Key
    max_keys: int | None
    each: Any


class PerKey(Miner):
    """Keeps a miner like `miner` for each key in the columns `by`, all inside `memory`.

    Keys get equal shares, none larger than the budget of `miner`, and halved as keys arrive. Once
    shares can shrink no more, or `max_keys` have one, the rows of further keys all go to the miner
    `others`. A key that then stays idle is merged into it, and the next new key takes its place.

    >>> import tamis
    >>> doors = PerKey(tamis.FrequentItems(), by="site", memory="1MiB")
    >>> doors.update({"site": ["north", "south", "north"], "door": ["A", "B", "A"]})
    >>> doors.keys(), doors["north"].top(1).select(["item", "count"]).to_pylist()
    (['north', 'south'], [{'item': 'A', 'count': 2}])
    """

    def __init__(
        self,
        miner: Miner,
        by: str | Sequence[str],
        memory: int | str = DEFAULT_TOTAL,
        *,
        max_keys: int | None = None,
    ) -> None:
        if not isinstance(miner, Miner) or isinstance(miner, PerKey):
            raise InputError(f"each key gets a miner such as Clusterer(), not {miner!r:.60}")
        names = tuple(map(str, by)) if isinstance(by, list | tuple) else (str(by),)
        if not names or len(set(map(fold_name, names))) < len(names):
            raise InputError("by names one column, or several different ones")
        most = None if max_keys is None else parse_count(max_keys, "max_keys")
        self._roster = Roster(miner.blank().to_bytes(), names, 0, most)
        self._roster.refit(parse_budget(memory))
        if most and self._roster.room < most:
            raise BudgetError(
                f"{format_size(self.memory)} is too small for {most:,} keys; "
                f"it holds {self._roster.room:,}"
            )

    @property
    def kind(self) -> str:  # type: ignore[override]
        """The kind of its miners."""
        return str(self._roster.kind)

    @property
    def memory(self) -> int:
        return self._roster.memory

    @property
    @locked
    def nbytes(self) -> int:
        return self._roster.nbytes

    @property
    @locked
    def rows(self) -> int:
        return sum(miner.rows for miner in self.miners())

    @property
    def settings(self) -> Settings:
        """The options that it was made with."""
        return Settings(self._roster.by, self._roster.most_keys, self.others.settings)

    @property
    @locked
    def roles(self) -> dict[str, str]:
        """Each column's role: a feature's if any key uses it, or "mixed" if keys differ."""
        roles: dict[str, str] = {}
        for miner in self.miners():
            for name, role in miner.roles.items():
                if roles.get(name) not in (*FEATURE_ROLES, "mixed"):
                    roles[name] = role
                elif role in FEATURE_ROLES and role != roles[name]:
                    roles[name] = "mixed"
        return {name: role for name, role in roles.items() if role != "unused"}

    @property
    @locked
    def optional_columns(self) -> list[str]:
        needed = [{*each.roles} - {*each.optional_columns} for each in self.miners() if each.rows]
        return [name for name in self.roles if not all(name in names for names in needed)]

    @property
    def template(self) -> Any:
        """A new miner like those of its keys."""
        return from_bytes(self._roster.template)

    @property
    def by(self) -> Key:
        return self._roster.by

    @property
    def infers_roles(self) -> bool:  # type: ignore[override]
        """Whether its miners do."""
        return bool(self.others.infers_roles)

    @property
    def others(self) -> Any:
        """The miner of the rows with no key, and of the keys with no miner of their own."""
        return self._lent(self._roster.seats[None].miner)

    @locked
    def keys(self) -> list[Any]:
        """Return the keys that have a miner, the busiest first: text, or lists of text."""
        return list(map(plain_key, answers.busiest_first(self._roster)))

    @locked
    def miners(self) -> list[Any]:
        """Return all its miners, to read."""
        return [self._lent(seat.miner) for seat in self._roster.seats.values()]

    def __contains__(self, key: Any) -> bool:
        return (self._key(key) or ()) in self._roster.seats

    @locked
    def __getitem__(self, key: Any) -> Any:
        """Return a key's miner, to read. Change only a `copy` of it."""
        if key not in self:
            known = (",".join(key) for key in answers.busiest_first(self._roster))
            raise unknown_name("model for the key", ",".join(self._key(key) or ()), known)
        return self._lent(self._roster.seats[self._key(key)].miner)

    def update(self, rows: Any, *values: object, **named: object) -> None:
        """Learn from a table with the key columns. Other arguments are the miner's own.

        Those that hold a value for each row, such as labels, are parted with the rows.
        """
        batch = self._keys_of(rows) if are_dicts(rows) else as_batch(rows)
        given = Arguments(
            [for_rows(value, len(batch)) for value in values],
            {name: for_rows(value, len(batch)) for name, value in named.items()},
        )

        def learn(dealt: Dealt[Any], start: int) -> None:
            own = given.of_rows(slice(start, start + len(dealt.seats)))
            if not are_dicts(rows):
                dealt.miners[0]._update_keys(dealt, own)
                return
            # As one table, the dicts of all keys would share their columns and their types.
            for miner, first, stop in dealt.spans():
                places = dealt.order[first:stop]
                dicts = [_without(rows[start + at], unused) for at in places.tolist()]
                arguments = own.of_rows(places)
                miner.update(dicts, *arguments.values, **arguments.named)

        unused = self._unused(batch.schema.names)
        self.deal(batch, learn)

    def update_one(self, row: Mapping[str, Any], *values: object, **named: object) -> None:
        """Learn from a dict that has the key. Other arguments are the miner's own."""
        if not isinstance(row, dict | Mapping):
            raise InputError(f"a row is a dict that holds its key, not {row!r:.60}")
        with self._lock:
            roster = self._roster
            key = key_of([row.get(name) for name in roster.by])
            row = _without(row, roster.unused)
            no_room = roster.crowded and roster.full and roster.keys >= roster.room
            if (seat := roster.seats.get(key, roster.seats[None] if no_room else None)) is None:

                def learn(dealt: Dealt[Any], _: int) -> None:
                    for miner, *_span in dealt.spans():
                        miner.update_one(row, *values, **named)

                deal(roster, [key], _ONE, _NO_CELLS, learn)
                return
            seat.miner.update_one(row, *values, **named)
            seat.last = roster.clock
            roster.advance(1)

    @locked
    def deal(self, batch: pa.RecordBatch, learn: Callable[[Dealt[Any], int], None]) -> None:
        """Call `learn` with each stretch of the rows, dealt to miners, and where it starts."""
        if len(batch):
            keys = read_keys(batch, self._roster.by)
            deal(self._roster, *keys, self._without_keys(batch), learn)

    @locked
    def answer(
        self, rows: Any, ask: Callable[[Any, pa.RecordBatch], pa.RecordBatch]
    ) -> pa.RecordBatch:
        """Have each row answered by its key's miner or else `others`; null if that has no rows."""
        batch = as_batch(rows)
        if not self.rows:
            raise InputError("the model has not learnt from any row yet")
        keyed = read_keys(batch, self._roster.by) if len(batch) else ([], _ONE[:0])
        return answers.ask_each(self._roster, *keyed, self._without_keys(batch), ask)

    def predict(self, rows: Any, **options: object) -> pa.Table:
        """Return the columns with which each row's miner answers it. Options are the miner's."""
        found = self.answer(rows, lambda miner, part: miner._answers(part, **options))
        return pa.Table.from_batches([found])

    @locked
    def result(self, /, *values: object, **named: object) -> dict[str, Any]:
        """Return the result of each of `keys` and of `others`. Arguments are the miner's own."""
        found = answers.results(self._roster, lambda miner: miner.result(*values, **named))
        return self._summary() | found

    @locked
    def compact(self) -> None:
        for miner in self.miners():
            miner.compact()

    @locked
    def changed(self, change: Callable[[Any], Any]) -> Self:
        """Return a twin in which `change` has replaced each miner, and the template of new ones."""
        twin = self.copy()
        roster = twin._roster
        roster.take_template(change(self.template).to_bytes())
        for seat in roster.seats.values():
            seat.miner = change(seat.miner)
        roster.refit(roster.memory)
        return twin

    def blank(self) -> Self:
        old, twin = self._roster, type(self).__new__(type(self))
        twin._roster = Roster(old.template, old.by, 0, old.most_keys)
        twin._roster.refit(old.memory)
        return twin

    @locked
    def to_bytes(self) -> bytes:
        return snapshot.encode(snapshot.Snapshot(stored.KIND, *self._state()))

    def _key(self, key: Any) -> Key | None:
        return key_of(key if isinstance(key, list | tuple) else [key])

    def _keys_of(self, rows: Sequence[Mapping[Any, Any]]) -> pa.RecordBatch:
        """Return the key columns of dict rows."""
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("some rows are dicts and some are not")
        known = {str(name): name for name in dict.fromkeys(chain.from_iterable(rows))}
        names = [find_column(list(known), name) for name in self._roster.by]
        return as_batch({name: [row.get(known[name]) for row in rows] for name in names})

    def _unused(self, names: Sequence[str]) -> list[str]:
        """Return the key columns that the miners do not see, as they are named here."""
        return [find_column(names, name) for name in self._roster.unused]

    def _without_keys(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.drop_columns(self._unused(batch.schema.names))

    def _lent(self, miner: Any) -> Any:
        """Return a key's miner for a caller to read, who then waits for this model's calls."""
        miner._lock = self._lock
        return miner

    def _frames(self) -> NDArray[Any]:
        return answers.arrivals(self._roster)

    def _resize(self, memory: int) -> None:
        if memory != self.memory:
            roster = self._roster.fork()
            roster.refit(memory)
            self._roster = roster

    def _merge(self, other: Self) -> None:
        roster = self.copy()._roster
        merge_into(roster, other._roster)
        self._roster = roster

    def _state(self) -> tuple[Any, snapshot.Arrays]:
        return stored.dump(self._roster)

    @classmethod
    def _restore(cls, meta: Any, arrays: snapshot.Arrays) -> Self:
        miner = cls.__new__(cls)
        miner._roster = stored.restore(meta, arrays)
        return miner


def _without(row: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    rest = dict(row)
    for name in names:
        rest.pop(name, None)
    return rest
