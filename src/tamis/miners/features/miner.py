"""What the miners of raw columns share: first rows, and the roles that they give."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.encoding import Encoding, Features
from tamis.columns.rows import Rows
from tamis.core import budget as layout
from tamis.core import snapshot
from tamis.core.errors import BudgetError, InputError
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE, read_trace
from tamis.core.units import format_size
from tamis.jit.lanes import LANES
from tamis.miners.features.first_rows import FIRST_ROWS, Columns, HeldRow, pack, to_extras, unpack
from tamis.miners.features.sized import Meta, S, SizedMiner
from tamis.miners.features.widening import widened

_ROOMY = 96  # entries that new columns must leave


class FeatureMiner(SizedMiner[S]):
    """A miner that holds its first rows until its columns have roles, and then replays them.

    It holds 256 rows, or as many as fit the budget. Until then `_capacity` is 0, and reads work
    on the twin that `_settled` makes. After it, `_encoding` and `_arrays` are set.
    """

    _settings_type: ClassVar[type[msgspec.Struct]]

    def __init__(
        self,
        memory: int | str,
        settings: S,
        columns: Sequence[str] | None,
        roles: Mapping[str, str] | None,
    ) -> None:
        self._memory, self._settings = layout.parse_budget(memory), settings
        self._columns = Columns.wished(columns, roles)
        self._held, self._held_rows, self._capacity = b"", 0, 0
        self._check_room_when_empty()

    @property
    def rows(self) -> int:
        return int(self._arrays["control"][0]["rows"]) if self._capacity else self._held_rows

    @property
    def nbytes(self) -> int:
        if not self._capacity:
            return self._held_size(self._columns) + len(self._held)
        return self._size(self._encoding, self._memory, self._capacity)

    @property
    def roles(self) -> dict[str, str]:
        """Each column's role: number, category, time, counter, id or ignore."""
        if not self._capacity and not self._held_rows:
            return {}
        encoding = self._encoding if self._capacity else self._first_encoding(self._memory)
        return dict(zip(encoding.names, map(str, encoding.roles), strict=True))

    def blank(self) -> Self:
        if not self._capacity and not self._held_rows:
            return self.copy()
        encoding = self._encoding if self._capacity else self._first_encoding(self._memory)
        names, twin = tuple(encoding.names), self._blank(self._memory, self._settings)
        roles = dict(zip(names, encoding.roles, strict=True))
        twin._columns = Columns(names if encoding.chosen else None, roles, names)
        return twin

    def add_columns(self, examples: Any) -> None:
        """Take on the new columns of these rows, which give their roles and are not learnt.

        Earlier rows count as average in them. Clusters get new ids.
        """
        old, rows = self._settled().copy(), Rows(examples)
        wide, old._encoding = widened(old._encoding, rows, self._memory)
        twin = old._allocated(wide, self._memory)
        if twin._capacity < min(old._capacity, _ROOMY):
            raise BudgetError(f"more columns would crowd a model of {format_size(self._memory)}")
        twin._begin(frozen(np.concatenate(list(wide.chunks(rows, learn=True)))))
        twin._absorb(old)
        self._become(twin)

    @abstractmethod
    def _begin(self, first: Features) -> None:
        """Prepare the zeroed arrays, and seed the scaler from the rows about to be replayed."""

    @abstractmethod
    def _learn(self, features: Features, extras: Any) -> None:
        """Mine encoded rows. `extras` is a slice of what `_feed` got, or a list in a replay."""

    @abstractmethod
    def _absorb(self, other: Self) -> None:
        """Merge, when both models have their roles."""

    def _feed(self, rows: Rows, extras: Any = None) -> None:
        """Learn a batch. `extras` is None, or a sliceable value for each row."""
        start = 0 if self._capacity else self._hold(rows, extras)
        if self._capacity:
            for features in self._encoding.chunks(rows, learn=True, start=start):
                stop = start + len(features)
                self._learn(features, None if extras is None else extras[start:stop])
                start = stop

    def _settled(self, evidence: int = FIRST_ROWS) -> Self:
        """Return this model, or a twin settled on its first `evidence` rows that has seen all."""
        if self._capacity:
            return self
        if not self._held_rows:
            raise InputError("the model has not learnt from any row yet")
        return self._replayed(self._columns, unpack(self._held, self._held_rows), evidence)

    def _hold(self, rows: Rows, extras: Any) -> int:
        """Keep first rows, and settle once there are enough. Return how many were taken."""
        count = min(rows.count, FIRST_ROWS - self._held_rows)
        if not count:
            return 0
        columns, cells = self._columns.read(rows, 0, count)
        new = list(zip(cells, to_extras(extras, 0, count), strict=True))
        packed = list(map(pack, new))
        data = b"".join(packed)
        room = self._memory - self._held_size(columns) - len(self._held)
        if len(data) > room or self._held_rows + count == FIRST_ROWS:
            count = min(bisect_right(list(accumulate(map(len, packed))), room) + 1, count)
            held = unpack(self._held, self._held_rows) + new[:count]
            self._become(self._replayed(columns, held, FIRST_ROWS))
            return count
        if not self._held_rows:
            self._check_room_early(columns, new)
        self._columns, self._held = columns, self._held + data
        self._held_rows += count
        return count

    def _replayed(self, columns: Columns, held: list[HeldRow], evidence: int) -> Self:
        evident = held[:evidence]
        encoding = columns.encoding(evident, self._memory)
        twin = self._allocated(encoding, self._memory, lambda size: columns.encoding(evident, size))
        features = encoding.of_held([cells for cells, _ in held])
        twin._begin(features[:evidence])
        twin._learn(features, [extra for _, extra in held])
        return twin

    @classmethod
    def _blank(cls, memory: int, settings: Any) -> Self:
        miner = cls.__new__(cls)
        miner._memory, miner._settings = memory, settings
        miner._columns, miner._held, miner._held_rows, miner._capacity = Columns(), b"", 0, 0
        return miner

    def _held_size(self, columns: Columns) -> int:
        meta = Meta(self._memory, self._settings, columns, FIRST_ROWS)
        return snapshot.overhead(self.kind, meta, {"held": (np.dtype("u1"), (self._memory,))})

    def _check_room_when_empty(self) -> None:
        """Refuse only what cannot hold even the settings: the least budget hangs on the columns."""
        if (size := self._held_size(self._columns)) > self._memory:
            self._check_room_early(Columns(names=("x0",)), [])
            raise layout.too_small(self._memory, "the names of these columns", size + LANES)

    def _check_room_early(self, columns: Columns, held: list[HeldRow]) -> None:
        """Fail at the first rows, not the 256th, if the budget cannot hold the columns."""
        try:
            encoding = columns.encoding(held, self._memory)
        except InputError:
            if len(held) == 1:  # later dict rows may bring the keys that this one lacks
                return
            raise
        if self._size(encoding, self._memory, self._least_entries()) > self._memory:
            raise self._too_small(self._memory, lambda size: columns.encoding(held, size))

    def _first_encoding(self, memory: int) -> Encoding:
        return self._columns.encoding(unpack(self._held, self._held_rows), memory)

    def _frames(self) -> NDArray[Any]:
        if not self._capacity and not self._held_rows:
            return np.empty(0, TRACE)
        arrays = self._settled()._arrays
        return read_trace(arrays["control"], arrays["trace"])

    def _resize(self, memory: int) -> None:
        if memory == self._memory:
            return
        if self._capacity:
            twin = self._allocated(self._encoding, memory)
            twin._refill(self)
        else:
            twin = self.copy()
            twin._memory = memory
            if self._held_rows:
                settled = twin._settled()
                twin = twin if twin.nbytes <= memory else settled
            else:
                twin._check_room_when_empty()
        self._become(twin)

    def _merge(self, other: Self) -> None:
        if not other._capacity and not other._held_rows:
            return
        other = other._settled()
        if not self._capacity and not self._held_rows:
            encoding = Encoding.restore(other._encoding.stored())
            self._become(self._allocated(encoding, self._memory))
            self._begin(encoding.of_held([]))
        self._become(self._settled())
        self._absorb(other)

    def _state(self) -> tuple[Any, Arrays]:
        if not self._capacity:
            meta = Meta(self._memory, self._settings, self._columns, self._held_rows)
            return meta, {"held": np.frombuffer(self._held, np.uint8)}
        stored = self._encoding.stored()
        meta = Meta(self._memory, self._settings, encoding=stored, capacity=self._capacity)
        return meta, self._arrays

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays, **known: Any) -> Self:
        """`known` holds attributes of the subclass that its shapes depend on."""
        stored = msgspec.convert(meta, Meta)
        settings = msgspec.convert(stored.settings, cls._settings_type)
        miner = cls._blank(layout.parse_budget(stored.memory), settings)
        vars(miner).update(known)
        if stored.encoding is None:
            layout.require(0 <= stored.held < FIRST_ROWS, "it holds too many first rows")
            miner._columns = stored.columns or Columns()
            miner._held, miner._held_rows = arrays["held"].tobytes(), stored.held
            unpack(miner._held, stored.held)
            layout.require(miner.nbytes <= miner._memory, "it is larger than its budget")
            return miner
        miner._encoding, miner._capacity = Encoding.restore(stored.encoding), stored.capacity
        return miner._holding(arrays)
