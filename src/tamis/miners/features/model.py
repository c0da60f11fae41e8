"""What a miner on features holds once its columns have roles: arrays that fit its budget."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from operator import attrgetter
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding, Features, Stored
from tamis.columns.scaler import COUNT, SCALER_ROWS, check_scaler, seed
from tamis.core import budget, snapshot
from tamis.core.buffer import Buffer, address_of, allocate
from tamis.core.errors import BudgetError
from tamis.core.granularity import check_control, control_shapes
from tamis.core.miner import Undo
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.trace import read_trace
from tamis.jit.lanes import LANES
from tamis.miners.features.columns import Columns
from tamis.miners.features.held import Extra

S = TypeVar("S", bound=msgspec.Struct)
EncodingFor = Callable[[int], Encoding]
"""Gives the encoding that a budget would have, since categories get more slots in a larger one."""
_SIZINGS: dict[Any, tuple[int, Shapes]] = {}
_MOST_REMEMBERED = 64


class Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A snapshot's header, which also counts against the budget."""

    memory: int
    settings: Any
    columns: Columns | None = None
    held: int = 0
    encoding: Stored | None = None
    capacity: int = 0


@dataclass(eq=False, repr=False)
class Model(ABC, Generic[S]):
    """Encoded rows in, arrays for `capacity` entries out. The arrays are views of `buffer`.

    A new instance only knows its sizes; `allocated` or `holding` gives it arrays. A subclass is
    a dataclass too, and its own fields are what else the sizes depend on.
    """

    kind: ClassVar[str]
    settings_type: ClassVar[type[msgspec.Struct]]
    step: ClassVar[int] = LANES
    """The capacity is a multiple of this."""
    budgeted: ClassVar[tuple[str, ...]] = ("trace",)
    """The arrays whose lengths follow from a sizing rule, which another release may change."""
    header_bytes: ClassVar[int] = 0
    """The most that its miner adds to a snapshot's header."""
    answers_first_rows: ClassVar[bool] = False
    """Whether `learn` answers each row, so that the first rows need a stand-in."""

    settings: S
    memory: int
    encoding: Encoding
    capacity: int = field(init=False, default=0)
    buffer: Buffer = field(init=False)
    whereabouts: bytes = field(init=False)
    """The buffer's address and size, for a kernel that serves many models."""
    arrays: dict[str, NDArray[Any]] = field(init=False)

    # What each miner defines

    @abstractmethod
    def shapes(self, capacity: int) -> Shapes:
        """Return all its arrays for this many entries."""

    @abstractmethod
    def most_entries(self) -> int:
        """Return how many entries can still help, whatever room there is."""

    def least_entries(self) -> int:
        """Return how many entries it cannot do without."""
        return self.step

    def sized_by(self) -> Any:
        """Return, as plain values, all of its own fields that its sizes depend on."""

    def bind(self) -> None:
        """Note whatever is quicker to keep than to look up, now that `arrays` are new."""

    @abstractmethod
    def begin(self, first: Features) -> None:
        """Prepare the zeroed arrays, and seed the scaler from the rows about to be replayed."""

    @abstractmethod
    def learn(self, features: Features, extras: Any) -> NDArray[Any] | None:
        """Mine rows. `extras` is a slice of what `_feed` got, or a list for the first rows."""

    @abstractmethod
    def refill(self, old: Self) -> None:
        """Fill the zeroed arrays of a new budget from `old`, which has the same encoding."""

    @abstractmethod
    def absorb(self, other: Self) -> None:
        """Merge another model into this one."""

    def widen(self, old: Self, places: NDArray[np.int64]) -> None:
        """Like `refill`, where feature `i` of `old` is now `places[i]`, and the others are new."""
        self.begin(self.encoding.of_held({}, 0))
        self.absorb(old)

    def seed_late(self, first: Features) -> None:
        """Take the first scale of late columns from their first cells. Other cells are missing."""
        if "scaler" in self.arrays:
            scaler = self.arrays["scaler"]
            new = np.isfinite(first[:, : scaler.shape[1]]).any(axis=0) & (scaler[COUNT] == 0)
            seed(seeded := scaler.copy(), first, each_column=True)
            scaler[:, new] = seeded[:, new]

    def other_columns(self) -> Sequence[str]:
        """Return the columns, such as the label's, that a row may carry and that are no feature."""
        return ()

    def check(self) -> None:
        """Refuse loaded arrays that break what the kernels trust."""
        check_control(self.arrays["control"], self.arrays["trace"])
        check_scaler(self.arrays["scaler"])

    @property
    def rows(self) -> int:
        """How many rows it has learnt."""
        return int(self.arrays["control"][0]["rows"])

    def frames(self) -> NDArray[Any]:
        """Return the controller's trace."""
        return read_trace(self.arrays["control"], self.arrays["trace"])

    def flush(self) -> None:
        """Mine any rows that it has put off, so that the arrays can be read."""

    def checkpoint(self) -> Undo:
        """Return what puts it back as it is now. Extend it for state that changes in place."""
        return partial(self.go_back, self.mark())

    def mark(self) -> tuple[Any, ...]:
        """Return all that `go_back` needs: the buffer's bytes, what was encoded, and its fields."""
        return self.buffer.tobytes(), *self.encoding.mark(), *_fields(type(self))[1](self)

    def go_back(self, mark: tuple[Any, ...]) -> None:
        """Be as it was at a `mark`."""
        data, arriving, counts, *values = mark
        for name, value in zip(_fields(type(self))[0], values, strict=True):
            setattr(self, name, value)
        self.buffer.data[:] = data
        self.encoding.go_back(arriving, counts)
        self.bind()

    # The first rows

    @classmethod
    def for_first_rows(
        cls, settings: S, memory: int, encoding: Encoding, extras: Sequence[Extra]
    ) -> Self:
        """Return a model, with no arrays yet, that is sized for rows that came with `extras`."""
        return cls(settings, memory, encoding)

    @classmethod
    def no_answers(cls, count: int) -> NDArray[Any]:
        """Return what stands for the answers to rows that came before any model."""
        return np.full(count, np.nan)

    @classmethod
    def joined_answers(cls, first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
        """Return the answers to rows that follow each other."""
        return np.concatenate([first, second])

    def inherit(self, stand_in: Self) -> None:
        """Take over the record of the answers that a stand-in gave to the same rows."""

    # Sizes

    @property
    def nbytes(self) -> int:
        """The bytes that it holds."""
        return self.size(self.capacity)

    def usual_shapes(self) -> Shapes:
        """Return the arrays of the controller and the scaler."""
        scaler = (np.dtype("<f8"), (SCALER_ROWS, self.encoding.numbers))
        return {**control_shapes(self.memory), "scaler": scaler}

    def size(self, capacity: int) -> int:
        """Return the bytes that it would hold with this many entries."""
        shapes, stored = self.shapes(capacity), self.encoding.stored(with_names=False)
        meta = Meta(self.memory, self.settings, encoding=stored, capacity=capacity)
        header = snapshot.overhead(self.kind, meta, shapes) + self.header_bytes
        return header + budget.layout_bytes(shapes) + self.encoding.nbytes

    def fits(self) -> bool:
        """Tell whether the budget holds its least entries."""
        return self._sizing()[0] >= self.least_entries()

    def fitting_entries(self) -> int:
        """Return as many entries as fit and help."""
        most = max(self.most_entries(), self.least_entries())
        return budget.largest(lambda entries: self.size(entries) <= self.memory, most, self.step)

    def least_memory(self, encoding_for: EncodingFor | None = None) -> int:
        """Return the least budget that would hold it."""

        def needed(memory: int) -> int:
            encoding = encoding_for(memory) if encoding_for else self.encoding
            return replace(self, memory=memory, encoding=encoding).size(self.least_entries())

        return budget.least_budget(needed, self.memory)

    def too_small(self, encoding_for: EncodingFor | None = None) -> BudgetError:
        """Build the error for a budget that does not hold it."""
        count = len(self.encoding.features)
        what = "one column" if count == 1 else f"{count} columns"
        return budget.too_small(self.memory, what, self.least_memory(encoding_for))

    # Arrays

    def allocated(self, encoding_for: EncodingFor | None = None) -> Self:
        """Take zeroed arrays for as many entries as fit and help."""
        capacity, shapes = self._sizing()
        if capacity < self.least_entries():
            raise self.too_small(encoding_for)
        self.take(capacity, *allocate(shapes))
        return self

    def _sizing(self) -> tuple[int, Shapes]:
        """Return `fitting_entries` and their shapes, which are alike for most keys."""
        options = msgspec.msgpack.encode([self.settings, self.encoding.arriving, self.sized_by()])
        sizes = type(self), self.memory, self.encoding.layout, options
        if (sizing := _SIZINGS.get(sizes)) is None:
            if len(_SIZINGS) >= _MOST_REMEMBERED:
                _SIZINGS.clear()
            entries = self.fitting_entries()
            sizing = _SIZINGS[sizes] = entries, self.shapes(max(entries, self.least_entries()))
        return sizing

    def take(self, capacity: int, buffer: Buffer, arrays: dict[str, NDArray[Any]]) -> None:
        """Go on in these arrays."""
        self.capacity, self.buffer, self.arrays = capacity, buffer, arrays
        self.whereabouts = struct.pack("2q", address_of(buffer), len(buffer))
        self.encoding.pass_over(self.other_columns())
        self.bind()

    def resized(self, memory: int) -> Self:
        """Return a twin in another budget."""
        twin = replace(self, memory=memory).allocated()
        twin.refill(self)
        return twin

    def with_encoding(self, encoding: Encoding, places: NDArray[np.int64]) -> Self:
        """Return this model, or a twin, in an encoding that has its features at `places`."""
        twin, same = replace(self, encoding=encoding), encoding.width == self.encoding.width
        fits = same and twin.size(self.capacity) <= self.memory
        if fits and twin.shapes(self.capacity) == self.shapes(self.capacity):
            self.encoding = encoding
            self.take(self.capacity, self.buffer, self.arrays)
            return self
        if same:
            twin.allocated().refill(self)
        else:
            twin.allocated().widen(self, places)
        return twin

    def holding(self, capacity: int, stored: Arrays) -> Self:
        """Take a snapshot's arrays. If other rules sized them, move them as `resize` would."""
        budget.require(capacity > 0 and capacity % self.step == 0, "its capacity is out of range")
        planned = self.shapes(capacity)
        shapes = budget.as_stored(planned, stored, planned.keys() & self.budgeted)
        budget.check_shapes(shapes, stored)
        buffer, arrays = allocate(shapes)
        for name, array in arrays.items():
            budget.copy_into(array, stored[name])
        self.take(capacity, buffer, arrays)
        self.check()
        if shapes == planned and capacity >= self.least_entries() and self.nbytes <= self.memory:
            return self
        twin = self.resized(self.memory)
        twin.check()
        return twin

    def stored(self) -> tuple[Meta, Arrays]:
        """Return what a snapshot holds."""
        stored = self.encoding.stored()
        meta = Meta(self.memory, self.settings, encoding=stored, capacity=self.capacity)
        return meta, self.arrays


@cache
def _fields(kind: type[Any]) -> tuple[list[str], Callable[[Any], tuple[Any, ...]]]:
    names = [each.name for each in fields(kind)]
    return names, attrgetter(*names)
