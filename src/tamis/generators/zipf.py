"""Items of which a few are common and most are rare."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.batch.buffers import array_of
from tamis.errors import InputError
from tamis.generators.blocks import bounded, endless, shape_random


def zipf(
    items: int = 100_000, exponent: float = 1.1, seed: int = 0, start: int = 0
) -> Iterator[pa.RecordBatch]:
    """Return the column `item`, where item-N comes in proportion to 1 / N ** exponent.

    >>> next(zipf(items=1))["item"][0].as_py()
    'item-1'
    """
    if not 0 <= exponent <= 10:
        raise InputError(f"the exponent is from 0 to 10, not {exponent}")
    shape_random(seed)
    reach = np.cumsum(np.arange(1.0, bounded(items, "items", 10_000_000) + 1) ** -exponent)

    def make(rows: NDArray[np.int64], random: np.random.Generator) -> dict[str, Any]:
        ranks = reach.searchsorted(random.random(len(rows)) * reach[-1]) + 1
        return {"item": pc.utf8_replace_slice(array_of(ranks).cast(pa.string()), 0, 0, "item-")}

    return endless(make, 1, seed, start)
