"""The count of an equi-join of sieved windows, from each stream's rows per key and step."""

from math import perm

import numpy as np

from tamis.errors import InputError
from tamis.sieving import kinds
from tamis.sieving.blocks import ONE_STEP
from tamis.sieving.join_kernels import count_matches
from tamis.sieving.join_query import Join
from tamis.sieving.numbering import number_distinct
from tamis.sieving.query import Aggregate, Query
from tamis.sieving.tally import Tally
from tamis.sieving.tally_kernels import Floats, Ints

MOST_CELLS = 30_000_000
"""Pairs of a step and a joined key in one stretch of windows."""

_BLOCK_CELLS = 1_000_000
_Cells = tuple[Ints, Ints, Floats]  # places, keys, rows


def side_queries(join: Join) -> list[Query]:
    """Return what must be tallied of each stream: its rows, by key."""
    count = (Aggregate(kinds.COUNT),)
    return [Query("count(*)", count, groups=tuple(key.values())) for key in join.keys]


class JoinTally:
    """The tallies of a join's streams. No joined row is ever built."""

    def __init__(self, query: Query, join: Join, sides: list[Tally]) -> None:
        self.query, self._sides, self._hub = query, sides, join.hub
        self._links = [self._link(join, side) for side in range(len(sides))]

    def _link(self, join: Join, side: int) -> Ints:
        """Return the key in one stream that meets each of the hub's keys, or -1."""
        attributes = list(join.keys[self._hub])
        shared = [attributes.index(attribute) for attribute in join.keys[side]]
        known = self._sides[side].keys.known
        return np.fromiter(
            (
                -1 if None in key else known.get(tuple(key[part] for part in shared), -1)
                for key in self._sides[self._hub].keys.known
            ),
            np.int64,
        )

    def block_windows(self, window: int) -> int:
        """Return how many windows to take at a time."""
        return max(int(min(_BLOCK_CELLS / self.breadth(window), 8192)), 2 * window)

    def breadth(self, window: int) -> float:
        """Estimate how many keys a step has, once each is spread over the hub's."""
        keys = len(self._links[0])
        return 1 + sum(s.density * max(keys / max(len(s.keys.known), 1), 1) for s in self._sides)

    def block(self, start: int, length: int) -> "JoinBlock":
        """Return a stretch of steps, with only the keys that every stream has in it."""
        cells = [_cells(side, start, length) for side in self._sides]
        matched = np.unique(cells[self._hub][1])
        for (_, keys, _), link in zip(cells, self._links, strict=True):
            matched = matched[np.isin(link[matched], keys)]
        spread = [
            _spread(side, link[matched]) for side, link in zip(cells, self._links, strict=True)
        ]
        size = max(len(matched), 1)
        pairs, slots = number_distinct(np.concatenate([p * size + key for p, key, _ in spread]))
        counts = np.empty((len(pairs), len(spread)))
        for side, (_, _, rows) in enumerate(spread):
            mine, slots = np.split(slots, [len(rows)])
            counts[:, side] = np.bincount(mine, rows, len(pairs))
        bounds = pairs.searchsorted(np.arange(length + 1) * size)
        return JoinBlock(bounds, pairs % size, counts, size)


def _cells(tally: Tally, start: int, length: int) -> _Cells:
    places, keys, rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
    for piece in tally.pieces(start, length):
        places.append(piece.places)
        keys.append(piece.groups)
        rows.append(piece.planes[0, piece.first : piece.first + len(piece.places)])
    return np.concatenate(places), np.concatenate(keys), np.concatenate(rows)


def _spread(cells: _Cells, link: Ints) -> _Cells:
    """Repeat each cell for every joined key that its own key is a part of."""
    places, keys, rows = cells
    order = np.argsort(link, kind="stable")
    per_key = np.bincount(link, minlength=keys.max(initial=0) + 1)
    first, repeats = (np.cumsum(per_key) - per_key)[keys], per_key[keys]
    if (total := int(repeats.sum())) > MOST_CELLS:
        raise InputError(
            f"this join has over {MOST_CELLS:,} pairs of a step and a key in a few windows; "
            "use a shorter window or coarser keys"
        )
    joined = order[np.arange(total) + np.repeat(first - (np.cumsum(repeats) - repeats), repeats)]
    return np.repeat(places, repeats), joined, np.repeat(rows, repeats)


class JoinBlock:
    """A stretch of steps of a join."""

    groups = 1

    def __init__(self, bounds: Ints, keys: Ints, counts: Floats, distinct: int) -> None:
        self._bounds, self._keys, self._counts = bounds, keys, counts
        self._sums = np.zeros((distinct, 8))
        self.is_empty = not len(keys)

    def answers(self, sieves: Ints, windows: int, scaled_to: int) -> Floats:
        """Return [sieve, 1, window]; see `Block`."""
        answers, matches = np.empty((len(sieves), 1, windows)), np.empty((windows, 3))
        for sieve, out in zip(sieves, answers, strict=True):
            count_matches(self._bounds, self._keys, self._counts, sieve, self._sums, matches)
            holes = int(sieve[1])
            out[0] = (matches * _scales(holes, scaled_to or holes, self._counts.shape[1])).sum(
                axis=1
            )
        return answers

    def each_step(self) -> Floats:
        """Return the matches within each step."""
        answers: Floats = self.answers(ONE_STEP, len(self._bounds) - 1, 0)[0, 0]
        return answers


def _scales(holes: int, window: int, streams: int) -> list[float]:
    """Return how many matches of the full window one that spans 1, 2 or 3 steps stands for."""
    ways = [1, 2 ** (streams - 1) - 1, streams - 2]  # to deal the streams out to that many steps
    full = [way * perm(window, span) for span, way in enumerate(ways, start=1)]
    # Too few holes show no wide match, so the widest that they can show stands for those too.
    widest = min(holes, streams)
    full[widest - 1] = sum(full[widest - 1 :])
    return [
        full[span - 1] / (ways[span - 1] * perm(holes, span)) if span <= widest else 0.0
        for span in (1, 2, 3)
    ]
