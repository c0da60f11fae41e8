"""Fitting a miner's arrays to its columns and its budget."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Encoding, Stored
from tamis.columns.scaler import SCALER_ROWS, check_scaler
from tamis.core import budget as layout
from tamis.core import snapshot
from tamis.core.granularity import check_control, control_shapes
from tamis.core.miner import Miner
from tamis.core.snapshot import Arrays, Shapes
from tamis.jit.lanes import LANES
from tamis.miners.features.first_rows import Columns

S = TypeVar("S", bound=msgspec.Struct)


class Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A snapshot's header, which also counts against the budget."""

    memory: int
    settings: Any
    columns: Columns | None = None
    held: int = 0
    encoding: Stored | None = None
    capacity: int = 0


class SizedMiner(Miner, Generic[S]):
    """A miner with arrays for `_capacity` entries. They include the controller's and `scaler`."""

    _budgeted: ClassVar[tuple[str, ...]]  # own arrays whose lengths follow from a sizing rule
    _settings: S
    _encoding: Encoding
    _arrays: dict[str, NDArray[Any]]
    _capacity: int

    @classmethod
    @abstractmethod
    def _blank(cls, memory: int, settings: Any) -> Self:
        """Return a miner with no rows and no arrays."""

    @abstractmethod
    def _own_shapes(self, encoding: Encoding, memory: int, capacity: int) -> Shapes:
        """Return the miner's own arrays for this many entries, a multiple of 16."""

    @abstractmethod
    def _most_entries(self, memory: int) -> int:
        """Return how many entries can still help, whatever room there is."""

    def _least_entries(self) -> int:
        return LANES

    @abstractmethod
    def _check(self) -> None:
        """Refuse loaded arrays that break what the kernels trust, and bind them for use."""

    @abstractmethod
    def _refill(self, old: Self) -> None:
        """Fill the zeroed arrays of a new budget from `old`, which has the same encoding."""

    def _allocated(self, encoding: Encoding, memory: int, encoding_for: Any = None) -> Self:
        """Return a twin with zeroed arrays for as many entries as fit and help."""
        capacity = self._fitting_entries(encoding, memory)
        if capacity < self._least_entries():
            raise self._too_small(memory, encoding_for or (lambda _: encoding))
        twin = self._blank(memory, self._settings)
        twin._encoding, twin._capacity = encoding, capacity
        twin._arrays = layout.allocate(self._shapes(encoding, memory, capacity))
        return twin

    def _fitting_entries(self, encoding: Encoding, memory: int) -> int:
        return layout.largest(
            lambda entries: self._size(encoding, memory, entries) <= memory,
            max(self._most_entries(memory), self._least_entries()),
            LANES,
        )

    def _shapes(self, encoding: Encoding, memory: int, capacity: int) -> Shapes:
        scaler = (np.dtype("<f8"), (SCALER_ROWS, encoding.numbers))
        own = self._own_shapes(encoding, memory, capacity)
        return {**control_shapes(memory), "scaler": scaler, **own}

    def _size(self, encoding: Encoding, memory: int, capacity: int) -> int:
        shapes = self._shapes(encoding, memory, capacity)
        stored = encoding.stored(with_names=False)
        meta = Meta(memory, self._settings, encoding=stored, capacity=capacity)
        header = snapshot.overhead(self.kind, meta, shapes)
        return header + layout.layout_bytes(shapes) + encoding.nbytes

    def _too_small(self, memory: int, encoding_for: Any) -> Exception:
        def needed(size: int) -> int:
            return self._size(encoding_for(size), size, self._least_entries())

        count = len(encoding_for(memory).features)
        what = "one column" if count == 1 else f"{count} columns"
        return layout.too_small(memory, what, layout.least_budget(needed, memory))

    def _holding(self, arrays: Arrays) -> Self:
        """Take stored arrays. If other rules sized them, move them as `resize` would."""
        capacity = self._capacity
        layout.require(capacity > 0 and capacity % LANES == 0, "its capacity is out of range")
        planned = self._shapes(self._encoding, self._memory, capacity)
        shapes = layout.as_stored(planned, arrays, ("trace", *self._budgeted))
        self._arrays = layout.adopt(shapes, arrays)
        check_control(self._arrays["control"], self._arrays["trace"])
        check_scaler(self._arrays["scaler"])
        self._check()
        if shapes == planned and capacity >= self._least_entries() and self.nbytes <= self._memory:
            return self
        twin = self._allocated(self._encoding, self._memory)
        twin._refill(self)
        twin._check()
        return twin
