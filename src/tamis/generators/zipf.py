"""Items of which a few are common and most are rare."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis.core.errors import InputError
from tamis.generators.numbered import Dice, Numbered, Numbers, bounded


def zipf(items: int = 100_000, exponent: float = 1.1, seed: int = 0) -> Numbered:
    """Return the column `item`, where item-N comes in proportion to 1 / N ** exponent.

    >>> zipf(items=1).at(np.arange(2)).to_pydict()
    {'item': ['item-1', 'item-1']}
    """
    if not 0 <= exponent <= 10:
        raise InputError(f"the exponent is from 0 to 10, not {exponent}")
    dice = Dice(seed)
    reach = np.cumsum(np.arange(1.0, bounded(items, "items", 10_000_000) + 1) ** -exponent)

    def make(numbers: Numbers) -> dict[str, pa.Array]:
        ranks = reach.searchsorted(dice.uniform(numbers, 0) * reach[-1]) + 1
        return {"item": pc.utf8_replace_slice(pa.array(ranks).cast(pa.string()), 0, 0, "item-")}

    return Numbered(make)
