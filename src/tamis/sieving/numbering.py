"""Numbering the distinct values of an array."""

import numpy as np

from tamis.jit import lean
from tamis.sieving.tally_kernels import Ints


def number_distinct(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values in order, and each value's place among them."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least >= 4 * len(values):
        return np.unique(values, return_inverse=True)
    # Where values lie close together, marking them is many times faster than sorting.
    ranks = np.zeros(most - least + 1, np.int64)
    distinct, places = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    count = _mark(values, least, ranks, distinct, places)
    return distinct[:count], places


@lean
def _mark(values: Ints, least: int, ranks: Ints, distinct: Ints, places: Ints) -> int:
    for index in range(len(values)):
        ranks[values[index] - least] = 1
    count = 0
    for offset in range(len(ranks)):
        distinct[count] = least + offset
        ranks[offset], count = count, count + ranks[offset]
    for index in range(len(values)):
        places[index] = ranks[values[index] - least]
    return count
