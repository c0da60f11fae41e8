"""Bad rows: finding the line of one that a miner refused, and judging a run by them all."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import truths, whole
from tamis.core.errors import InputError
from tamis.sources.blocks import Parsed, Reject

_FIRST_WINDOW = 256
_NO_NUMBER = "is not a number"


class Origins:
    """Traces rows back to their lines by their cells, so that no stage need carry a line along."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed, self._start = parsed, 0

    def reject(self, row: pa.RecordBatch, reason: str) -> Reject:
        """Describe the next refused row. One that a stage made has no line, but 0."""
        batch, start, size = self._parsed.batch, self._start, _FIRST_WINDOW
        while start < len(batch):
            if len(found := _places_of(row, batch[start : start + size])):
                self._start = start + int(found[0]) + 1
                return self._parsed.reject(self._start - 1, reason)
            start, size = start + size, 4 * size
        return Reject(0, reason, "")


def _places_of(row: pa.RecordBatch, batch: pa.RecordBatch) -> np.ndarray:
    matches = []
    for name in set(row.schema.names).intersection(batch.schema.names):
        with suppress(pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid):
            matches.append(truths(pc.is_in(whole(batch[name]), whole(row[name]))))
    return np.flatnonzero(np.logical_and.reduce(matches) if matches else [])


class Tally:
    """Counts bad rows by the column at fault, in memory that does not grow with them."""

    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._firsts: dict[str, Reject] = {}

    def add(self, rejects: Iterable[Reject]) -> None:
        """Count more bad rows."""
        for reject in rejects:
            self._counts[reject.column] += 1
            self._firsts.setdefault(reject.column, reject)

    @property
    def worst(self) -> str:
        """The column that cost the most rows, if one did."""
        return max(self._counts, key=self._counts.__getitem__, default="")

    def cause(self, rows: int, can_ignore: bool = False) -> str:
        """Say what cost the most of so many rows. With `can_ignore`, a column can be left out."""
        if not self._counts:
            return "they lack a needed cell, or hold one too long for the budget"
        column = self.worst
        first, count = self._firsts[column], self._counts[column]
        if count == rows and first.reason == f"column {column!r} is empty":
            return f"{first.reason} in every row"
        cause = f"{first.reason}, as at {first.place}" if first.line else first.reason
        if can_ignore and first.reason.endswith(_NO_NUMBER):
            return f"{cause}; give --categories {column!r} or --ignore {column!r}"
        return cause

    def check_any_used(self, rejected: int, rows: int) -> None:
        """Refuse a stream that has ended, if every row of it was rejected."""
        if 0 < rejected == rows:
            raise InputError(f"there is no usable row: {rows:,} rejected; {self.cause(rows)}")

    def check_most_used(self, rejected: int, rows: int, can_ignore: bool = False) -> None:
        """Fail a run that has rejected most of its rows, once its result is out."""
        if 2 * rejected > rows:
            raise InputError(
                f"most rows were rejected, {rejected:,} of {rows:,}: {self.cause(rows, can_ignore)}"
            )
