"""A stretch of steps of a join: a grid where most steps hold most keys, and else a list."""

from abc import ABC, abstractmethod
from functools import lru_cache
from math import perm

import numpy as np

from tamis.sieving.blocks import ONE_STEP
from tamis.sieving.join_kernels import add_products, count_matches
from tamis.sieving.numbering import number_distinct
from tamis.sieving.tally_kernels import Floats, Ints
from tamis.sieving.window_kernels import work_for

Listed = tuple[Ints, Ints, Floats]
"""The step, the key and the rows of each cell."""


class JoinBlock(ABC):
    """Scales the matches that a sieve lets through."""

    groups = 1
    is_empty: bool

    def __init__(self, streams: int, length: int) -> None:
        self._streams, self._length = streams, length

    def answers(self, sieves: Ints, windows: int, scaled_to: int) -> Floats:
        """Return [sieve, 1, window]; see `Block`."""
        holes = sieves[:, 1].tolist()
        scales = np.array([_scales(each, scaled_to or each, self._streams) for each in holes])
        answers: Floats = np.einsum("ks,skw->kw", scales, self._matches(sieves, windows))
        return answers[:, None]

    def each_step(self) -> Floats:
        """Return the matches within each step."""
        answers: Floats = self.answers(ONE_STEP, self._length, 0)[0, 0]
        return answers

    @abstractmethod
    def _matches(self, sieves: Ints, windows: int) -> Floats:
        """Return [span, sieve, window]: the matches in one step, across two, across three."""


class ListBlock(JoinBlock):
    """The cells that hold rows, in order of step."""

    def __init__(self, streams: list[Listed], keys: int, length: int) -> None:
        super().__init__(len(streams), length)
        pairs, slots = number_distinct(np.concatenate([p * keys + key for p, key, _ in streams]))
        self._counts = np.empty((len(pairs), len(streams)))
        for side, (_, _, rows) in enumerate(streams):
            mine, slots = np.split(slots, [len(rows)])
            self._counts[:, side] = np.bincount(mine, rows, len(pairs))
        self._bounds, self._keys = pairs.searchsorted(np.arange(length + 1) * keys), pairs % keys
        self._sums = np.zeros((keys, 8))
        self.is_empty = not len(pairs)

    def _matches(self, sieves: Ints, windows: int) -> Floats:
        matches = np.empty((len(sieves), 3, windows))
        for sieve, out in zip(sieves, matches, strict=True):
            count_matches(self._bounds, self._keys, self._counts, sieve, self._sums, out)
        return matches.swapaxes(0, 1)[: self._streams]


class GridBlock(JoinBlock):
    """Each stream's rows as [key, step]."""

    is_empty = False

    def __init__(self, grids: list[Floats], length: int) -> None:
        super().__init__(len(grids), length)
        self._every = np.array(grids)
        self._same = np.einsum(",".join(["ks"] * len(grids)) + "->s", *grids)[None, None]
        # Of three streams, each in turn meets the other two within one step.
        turns = range(3) if len(grids) == 3 else ()
        pairs = [(grids[side], grids[side - 1] * grids[side - 2]) for side in turns]
        self._paired = np.hstack(pairs) if pairs else None

    def _matches(self, sieves: Ints, windows: int) -> Floats:
        matches = np.zeros((self._streams, len(sieves), windows))
        work = work_for(self._length, windows)
        add_products(self._same, sieves, work, matches[0])
        add_products(self._every, sieves, work, matches[-1])
        matches[-1] -= matches[0]
        if self._paired is not None:
            add_products(self._paired, sieves, work, matches[1])
            matches[1] -= 3 * matches[0]
            matches[2] -= matches[1]
        return matches


@lru_cache(maxsize=1024)
def _scales(holes: int, window: int, streams: int) -> list[float]:
    """Return how many matches of the full window one that spans 1, 2 or 3 steps stands for."""
    ways = [1, 2 ** (streams - 1) - 1, streams - 2]  # to deal the streams out to that many steps
    full = [way * perm(window, span) for span, way in enumerate(ways, start=1)]
    # Too few holes show no wide match, so the widest that they can show stands for those too.
    widest = min(holes, streams)
    full[widest - 1] = sum(full[widest - 1 :])
    return [
        full[span - 1] / (ways[span - 1] * perm(holes, span)) if span <= widest else 0.0
        for span in range(1, streams + 1)
    ]
