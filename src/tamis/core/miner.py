"""What every miner offers."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import pyarrow as pa
from numpy.typing import NDArray

from tamis.core import snapshot
from tamis.core.budget import parse_budget
from tamis.core.dealt import Arguments, Dealt
from tamis.core.display import Pictured
from tamis.core.errors import InputError
from tamis.core.files import StrPath, replacing
from tamis.core.trace import TRACE
from tamis.core.units import format_size

if TYPE_CHECKING:
    from tamis.export import Exported

Undo = Callable[[], None]
HAS_GIL = sys.version_info < (3, 13) or sys._is_gil_enabled()
"""Whether threads switch only at calls and loops, so that a test and an append are one step.

The lock costs more than a row that is only queued. So a queue can be `open` to rows that come
without it: whoever holds the lock shuts the queue first, and only a locked single row reopens it.
"""
_M = TypeVar("_M", bound="Miner")
_P = ParamSpec("_P")
_T = TypeVar("_T")


def locked(method: Callable[Concatenate[_M, _P], _T]) -> Callable[Concatenate[_M, _P], _T]:
    """Have a method that reads a miner wait for other threads' calls."""

    @wraps(method)
    def in_turn(miner: _M, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with miner._lock:
            return method(miner, *args, **kwargs)

    return in_turn


def atomic(method: Callable[Concatenate[_M, _P], _T]) -> Callable[Concatenate[_M, _P], _T]:
    """Like `locked`, for a change, which is undone if an error or an interrupt cuts it short."""

    @wraps(method)
    def whole(miner: _M, /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        with miner._lock:
            undo = miner._checkpoint()
            try:
                return method(miner, *args, **kwargs)
            except BaseException:
                undo()
                raise

    return whole


class Miner(Pictured):
    """A model of a stream that stays inside a memory budget.

    The same rows give the same bytes however they are batched. Reading never changes the model,
    a call that raises leaves it whole, and the calls of several threads take turns.
    """

    kind: ClassVar[str]
    """Names the miner in snapshots, and is the command that makes it."""
    infers_roles: ClassVar[bool] = False
    """Whether its first rows decide its `roles`, which all parts of a stream must then share."""
    object_bytes: ClassVar[int] = 7168
    """What Python's own objects take beside the budget. A model by key counts it for each key."""

    serves_keys_in_one_step: ClassVar[bool] = False
    """Whether its hooks for many keys either change them all in one kernel call, which sets
    `Dealt.served`, or go through `Dealt.spans`. It is then spared a checkpoint for each key."""

    _memory: int
    _lock: RLock

    def __new__(cls, *_given: object, **_named: object) -> Self:
        miner = super().__new__(cls)
        miner._lock = RLock()
        return miner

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
    def settings(self) -> Any:
        """The options that it was made with."""
        return None

    @property
    def roles(self) -> dict[str, str]:
        """Each column's role, if it takes columns as features."""
        return {}

    @property
    def optional_columns(self) -> list[str]:
        """The columns among `roles` that a table may lack."""
        return []

    @property
    def by(self) -> tuple[str, ...]:
        """The key columns, if it keeps a model for each key."""
        return ()

    @property
    @locked
    def integrations(self) -> int:
        """How many times it has integrated its entries, as of its last frame."""
        return int(self._frames()["integrations"].max(initial=0))

    @abstractmethod
    def update(self, rows: Any, /) -> None:
        """Learn from a batch of rows. Each miner names what else may come with them."""

    def compact(self) -> None:
        """Integrate entries now, as the end of an interval does."""

    @locked
    def trace(self) -> pa.Table:
        """Return the threshold, entries, rates and integrations of frames across the stream."""
        frames = self._frames()
        return pa.table({name: frames[name].copy() for name in TRACE.names or ()})

    @locked
    def resize(self, memory: int | str) -> None:
        """Move to a larger or smaller budget."""
        self._resize(parse_budget(memory))

    def merge(self, other: Self) -> None:
        """Take in what `other` has learnt, inside this miner's budget. `other` is unchanged."""
        if type(other) is not type(self):
            raise InputError(f"a {type(self).__name__} cannot merge a {type(other).__name__}")
        # One lock at a time, so that two threads can merge two miners both ways.
        atomic(type(self)._merge)(self, other.copy())

    @locked
    def to_bytes(self) -> bytes:
        """Return a snapshot, from which `tamis.from_bytes` goes on exactly as this miner would."""
        return snapshot.encode(snapshot.Snapshot(self.kind, *self._state()))

    def save(self, path: StrPath) -> None:
        """Write a snapshot for `tamis.load`. A failure leaves the old file whole."""
        data = self.to_bytes()
        with replacing(path) as file:
            file.write(data)

    def export(self, target: str, out: StrPath, name: str = "model") -> "Exported":
        """Write NAME.h and NAME.o into a folder, for a target such as "cortex-m4"."""
        from tamis.export import export

        return export(self, target, out, name)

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

    def _checkpoint(self) -> Undo:
        """Return what puts it back as it is now. A miner that changes in one step needs none."""
        return lambda: None

    @abstractmethod
    def _frames(self) -> NDArray[Any]:
        """Return the controller's trace, from `read_trace`."""

    @abstractmethod
    def _resize(self, memory: int) -> None:
        """Build the state for this budget, and take it in one step."""

    @abstractmethod
    def _merge(self, other: Self) -> None:
        """Take in `other`, which is a copy of the user's."""

    @abstractmethod
    def _state(self) -> tuple[Any, snapshot.Arrays]:
        """Return the snapshot's JSON and its arrays."""

    @classmethod
    @abstractmethod
    def _restore(cls, meta: Any, arrays: snapshot.Arrays) -> Self:
        """Rebuild a miner from `_state`, checking all that its kernels take on trust."""

    # What a model by key asks of its miners

    @property
    def _reserved(self) -> int:
        """The bytes that it may hold now, with any cache that `nbytes` leaves out."""
        return self.nbytes

    @property
    def _counted_columns(self) -> Collection[str]:
        """The columns that it must be given even if they are keys."""
        return ()

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        """Have each miner `update` with its rows. Override it to serve many in one kernel call."""
        for miner, rows, places in dealt.each():
            values, named = given.of_rows(places)
            miner.update(rows, *values, **named)

    def _in_budget(self, memory: int) -> Self:
        """Return a twin with another budget."""
        twin = self.copy()
        twin.resize(memory)
        return twin

    @classmethod
    def _checkpoint_keys(cls, miners: Sequence[Self]) -> Undo:
        """Like `_checkpoint`, for many."""
        undos = [miner._checkpoint() for miner in miners]

        def undo_all() -> None:
            for undo in undos:
                undo()

        return undo_all

    def _take_one_key(self) -> None:
        """Note, once it is made or loaded, that its rows are those of one key among many."""

    @property
    def _can_answer(self) -> bool:
        """Whether it has learnt enough to predict from."""
        return self.rows > 0

    def _answers(self, rows: pa.RecordBatch, /) -> pa.RecordBatch:
        """Return its predictions for rows, as columns. Keywords that it adds are the user's."""
        raise InputError(f"a {type(self).__name__} makes no predictions")

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Return the main figures of all keys, from their results. Each has rows, and its `key`."""
        return {}


def _revive(cls: type[Any], data: bytes) -> Any:
    return snapshot.restored(cls, *snapshot.decode(data)[1:])
