"""What every miner offers."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import pyarrow as pa
from numpy.typing import NDArray

from tamis.core import snapshot
from tamis.core.budget import parse_budget
from tamis.core.display import Pictured
from tamis.core.errors import InputError
from tamis.core.files import StrPath, replacing
from tamis.core.trace import TRACE
from tamis.core.units import format_size


class Miner(Pictured):
    """A model of a stream that stays inside a memory budget.

    The same rows give the same bytes however they are batched. Reading never changes the model,
    and a call that raises leaves it as it was. One thread at a time may use a miner.
    """

    kind: ClassVar[str]
    """Names the miner in snapshots, and is the command that makes it."""

    _memory: int

    @property
    def memory(self) -> int:
        """The budget, in bytes."""
        return self._memory

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The bytes held: never above the budget, nor below the size of a snapshot."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many rows it has learnt from."""

    @property
    def integrations(self) -> int:
        """How many times it has integrated its entries, as of its last frame."""
        return int(self._frames()["integrations"].max(initial=0))

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> None:
        """Learn from a batch of rows."""

    @abstractmethod
    def update_one(self, *args: Any, **kwargs: Any) -> None:
        """Learn from one row."""

    @abstractmethod
    def compact(self) -> None:
        """Integrate entries now, as the end of an interval does."""

    def trace(self) -> pa.Table:
        """Return the threshold, entries, rates and integrations of frames across the stream."""
        frames = self._frames()
        return pa.table({name: frames[name].copy() for name in TRACE.names or ()})

    def resize(self, memory: int | str) -> None:
        """Move to a larger or smaller budget."""
        self._resize(parse_budget(memory))

    def merge(self, other: Self) -> None:
        """Take in what `other` has learnt, inside this miner's budget. `other` is unchanged."""
        if type(other) is not type(self):
            raise InputError(f"a {type(self).__name__} cannot merge a {type(other).__name__}")
        merged = self.copy()
        merged._merge(other)
        self._become(merged)

    def to_bytes(self) -> bytes:
        """Return a snapshot, from which `tamis.from_bytes` goes on exactly as this miner would."""
        return snapshot.encode(snapshot.Snapshot(self.kind, *self._state()))

    def save(self, path: StrPath) -> None:
        """Write a snapshot for `tamis.load`. A failure leaves the old file whole."""
        data = self.to_bytes()
        with replacing(path) as file:
            file.write(data)

    def copy(self) -> Self:
        """Return an independent twin."""
        twin: Self = _revive(type(self), self.to_bytes())
        return twin

    @abstractmethod
    def blank(self) -> Self:
        """Return a miner with no rows, and this one's budget, options and column roles."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (type(self), self.to_bytes())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.rows:,} rows in {format_size(self.memory)}>"

    def _summary(self) -> dict[str, Any]:
        """Return the part of `result` that all miners share."""
        frames = self._frames()
        return {
            "task": self.kind,
            "rows": self.rows,
            "nbytes": self.nbytes,
            "memory": self.memory,
            "trace": [dict(zip(TRACE.names or (), row, strict=True)) for row in frames.tolist()],
        }

    def _become(self, other: Self) -> None:
        """Take over the state of a twin, so that a change is made whole or not at all."""
        self.__dict__ = other.__dict__

    @abstractmethod
    def _frames(self) -> NDArray[Any]:
        """Return the controller's trace, from `read_trace`."""

    @abstractmethod
    def _resize(self, memory: int) -> None: ...

    @abstractmethod
    def _merge(self, other: Self) -> None:
        """Merge into this miner, which is a scratch twin of the user's."""

    @abstractmethod
    def _state(self) -> tuple[Any, snapshot.Arrays]:
        """Return the snapshot's JSON and its arrays."""

    @classmethod
    @abstractmethod
    def _restore(cls, meta: Any, arrays: snapshot.Arrays) -> Self:
        """Rebuild a miner from `_state`, checking all that its kernels take on trust."""


def _revive(cls: type[Any], data: bytes) -> Any:
    _, meta, arrays = snapshot.decode(data)
    return cls._restore(meta, arrays)
