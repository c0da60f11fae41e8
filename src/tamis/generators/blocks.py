"""Endless streams in blocks that are seeded apart, so that any row can be reached at once."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.batch.slicing import rows_between
from tamis.errors import InputError
from tamis.units import parse_count

_BLOCK_CELLS = 2**17
Maker = Callable[[NDArray[np.int64], np.random.Generator], dict[str, Any]]
"""Gives the columns of the rows with these numbers."""


def endless(make: Maker, width: int, seed: int, start: int) -> Iterator[pa.RecordBatch]:
    """Return the batches of a stream from row `start` on."""
    size = min(max(_BLOCK_CELLS // width, 64), 2**14)

    def blocks() -> Iterator[pa.RecordBatch]:
        for block in count(start // size):
            rows = np.arange(block * size, (block + 1) * size)
            columns = make(rows, np.random.default_rng([seed, 1, block]))
            yield pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

    return rows_between(blocks(), start % size)


def shape_random(seed: int, *part: int) -> np.random.Generator:
    """Return the source of what all blocks of a stream share."""
    return np.random.default_rng([parse_count(seed, "seed", least=0), 2, *part])


def bounded(number: int, what: str, most: int, least: int = 1) -> int:
    """Return a whole number within limits."""
    if parse_count(number, what, least) > most:
        raise InputError(f"{what} is at most {most:,}, not {number:,}")
    return number
