"""Dropping repeated messages, and counting missed ones, by their publisher's own numbers."""

import math

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.numbers import to_numbers
from tamis.columns.tables import find_column, fold_name
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import TOPIC, Stage, also_needing

MOST_PUBLISHERS = 10_000
MOST_GAPS = 32
_REACH = 100_000


class _Publisher(msgspec.Struct, array_like=True):
    first: int
    highest: int
    gaps: list[tuple[int, int]] = []
    """The newest ranges of numbers that were skipped, each without its end."""


class _State(msgspec.Struct):
    publishers: dict[str, _Publisher] = {}
    missed: int = 0


class Deduplicate(Stage):
    """Drops a row whose number its publisher has sent before.

    A publisher has begun again if its number is 0 or 1 and no higher than its first, or falls by
    over 100,000. A row without a whole number passes.

    >>> stage, account = Deduplicate("n", by=[]), Account()
    >>> kept = stage.apply(pa.record_batch({"n": [5, 6, 6, 9, 7]}), account)
    >>> kept.num_rows, account.duplicate, stage.missed
    (4, 1, 1)
    """

    needs_every_row = True

    def __init__(self, column: str, by: list[str]) -> None:
        self._column, self._by, self._state = column, by, _State()
        self.reads = (column, *by)
        self._unwanted: list[str] = []

    @property
    def missed(self) -> int:
        """How many numbers were skipped and have not come since."""
        return self._state.missed

    def needs(self, after: Needs) -> Needs:
        wanted = set(map(fold_name, after.named))
        own = [self._column, *{TOPIC} & {*self._by}]
        self._unwanted = [name for name in own if fold_name(name) not in wanted]
        return also_needing(after, self.reads, verbatim=self.reads)

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        names = batch.schema.names
        numbers, *parts = (batch[find_column(names, name)] for name in self.reads)
        keys = [
            "\0".join(map(str, key)) for key in zip(*(p.to_pylist() for p in parts), strict=True)
        ]
        pairs = zip(keys or [""] * len(batch), to_numbers(numbers).tolist(), strict=True)
        keep = np.fromiter((self._is_new(*pair) for pair in pairs), np.bool_, len(batch))
        account.duplicate += len(keep) - int(keep.sum())
        batch = batch.drop_columns([find_column(names, name) for name in self._unwanted])
        return batch if keep.all() else batch.filter(keep)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def restore(self, data: bytes) -> None:
        self._state = msgspec.msgpack.decode(data, type=_State)

    def _is_new(self, key: str, written: float) -> bool:
        if not (math.isfinite(written) and written.is_integer() and 0 <= written < 2**53):
            return True
        number, publishers = int(written), self._state.publishers
        known = publishers.pop(key, None)
        if known is None or number <= min(known.first, 1) or abs(known.highest - number) > _REACH:
            publishers[key] = _Publisher(number, number)
            if len(publishers) > MOST_PUBLISHERS:
                del publishers[next(iter(publishers))]
            return True
        publishers[key] = known  # last in the order, so that the longest silent is forgotten first
        if number > known.highest:
            if skipped := number - known.highest - 1:
                self._state.missed += skipped
                known.gaps = [*known.gaps[1 - MOST_GAPS :], (known.highest + 1, number)]
            known.highest = number
            return True
        if number < known.first:
            known.gaps.insert(0, (number + 1, known.first))
            self._state.missed += known.first - number - 1
            known.first = number
            del known.gaps[:-MOST_GAPS]
            return True
        return self._fills_gap(known, number)

    def _fills_gap(self, known: _Publisher, number: int) -> bool:
        for place, (start, end) in enumerate(known.gaps):
            if start <= number < end:
                halves = [(start, number), (number + 1, end)]
                known.gaps[place : place + 1] = [half for half in halves if half[0] < half[1]]
                del known.gaps[:-MOST_GAPS]
                self._state.missed -= 1
                return True
        return False
