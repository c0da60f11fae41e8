"""A batch whose rows have been dealt to the miners of their keys."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

M = TypeVar("M")
Places = NDArray[np.int64]
Key = tuple[str, ...]
"""A cell of each key column as text, so that 7 and "7" are one key. None is all other keys."""


class Dealt(Generic[M]):
    """Row `r` of `batch` is for `miners[seats[r]]`. Each miner has a row, and is there once.

    >>> batch = pa.record_batch({"x": [5, 6, 7]})
    >>> dealt = Dealt([("pump",), None], ["a", "b"], batch, np.array([1, 0, 1]))
    >>> [(miner, rows["x"].to_pylist()) for miner, rows, _ in dealt.each()]
    [('a', [6]), ('b', [5, 7])]
    """

    def __init__(
        self, keys: list[Key | None], miners: list[M], batch: pa.RecordBatch, seats: Places
    ) -> None:
        self.keys, self.miners, self.batch, self.seats = keys, miners, batch, seats
        self.turn: int | None = None
        """The place of the miner that is being served, so that an error can name its key."""
        self.protect: Callable[[], None] = lambda: None
        """Makes sure that the miners can be put back, before they are served one by one."""
        self.served = np.zeros(1, np.bool_)
        """Set by a kernel that has served them all, which no interrupt can come between."""

    @cached_property
    def order(self) -> Places:
        """The numbers of the first miner's rows, then those of the second, and so on."""
        return sorting(self.seats, len(self.miners))

    @cached_property
    def ends(self) -> Places:
        """Where each miner's rows end in `order`."""
        return np.bincount(self.seats, minlength=len(self.miners)).cumsum()

    def spans(self) -> Iterator[tuple[M, int, int]]:
        """Yield each miner, with where its rows start and stop in `order`."""
        self.protect()
        start = 0
        for self.turn, (miner, stop) in enumerate(  # noqa: B020
            zip(self.miners, self.ends.tolist(), strict=True)
        ):
            yield miner, start, stop
            start = stop
        self.turn = None

    def each(self) -> Iterator[tuple[M, pa.RecordBatch, Places]]:
        """Yield each miner, with its rows and their numbers."""
        rows = self.batch if len(self.miners) == 1 else self.batch.take(self.order)
        for miner, start, stop in self.spans():
            yield miner, rows.slice(start, stop - start), self.order[start:stop]


class Arguments(NamedTuple):
    """What `update` is given beside its rows. An Arrow array has a value for each row."""

    values: Sequence[Any]
    named: Mapping[str, Any]

    def of_rows(self, rows: Places | slice) -> "Arguments":
        """Return those that go with some of the rows."""

        def part(value: Any) -> Any:
            if not isinstance(value, pa.Array):
                return value
            return value[rows] if isinstance(rows, slice) else value.take(rows)

        named = {name: part(value) for name, value in self.named.items()}
        return Arguments(list(map(part, self.values)), named)


def sorting(places: Places, count: int) -> Places:
    """Return the order that sorts places below `count`, and keeps equal ones as they came."""
    # NumPy sorts 16-bit numbers by radix, several times faster.
    return np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")


def plain_key(key: Key | None) -> str | list[str] | None:
    """Return a key as results give it."""
    return None if key is None else key[0] if len(key) == 1 else list(key)
