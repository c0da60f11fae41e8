"""Endless streams in which each row follows from its number, so any can be made alone."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tamis.core.errors import InputError
from tamis.core.units import parse_count

Numbers = NDArray[np.int64]
_BATCH_BYTES = 1 << 20
_POOL = 1 << 15


class Numbered:
    """A stream. `make` gives the columns of the rows with some numbers."""

    def __init__(self, make: Callable[[Numbers], dict[str, pa.Array]]) -> None:
        self._make = make
        self.row_bytes = int(self.at(np.zeros(1, np.int64)).nbytes)

    def at(self, numbers: Numbers) -> pa.RecordBatch:
        """Return the rows with these numbers."""
        columns = self._make(numbers)
        return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        size = min(_BATCH_BYTES // self.row_bytes, 1 << 14)
        return (self.at(np.arange(start, start + size)) for start in count(0, size))


class Dice:
    """Chance that depends only on a seed and a row's number."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(parse_count(seed, "seed", least=0))
        """For what all rows share."""
        self._salts = self.random.integers(2**64, size=8, dtype=np.uint64)
        self._pool = self.random.normal(scale=0.5**0.5, size=2 * _POOL)

    def uniform(self, numbers: Numbers, throw: int) -> NDArray[np.float64]:
        """Return a value from 0 up to 1 for each row, by SplitMix64. Throws are independent."""
        bits = numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + self._salts[throw]
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        values: NDArray[np.float64] = (bits >> np.uint64(11)).view(np.int64) * 2.0**-53
        return values

    def below(self, limit: int, numbers: Numbers, throw: int) -> Numbers:
        """Return a whole number from 0 up to `limit` for each row."""
        return (self.uniform(numbers, throw) * limit).astype(np.int64)

    def normal(self, numbers: Numbers, width: int) -> NDArray[np.float64]:
        """Return standard normal values, [row, width], as sums of two stretches of a pool."""
        stretches = sliding_window_view(self._pool, width)
        first, second = (self.below(len(stretches), numbers, throw) for throw in (6, 7))
        values: NDArray[np.float64] = stretches[first] + stretches[second]
        return values


def bounded(number: int, what: str, most: int, least: int = 1) -> int:
    """Return a whole number within limits."""
    if parse_count(number, what, least) > most:
        raise InputError(f"{what} is at most {most:,}, not {number:,}")
    return number
