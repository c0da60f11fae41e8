"""The count of an equi-join of sieved windows, from each stream's rows per key and step."""

from abc import ABC, abstractmethod
from functools import lru_cache
from math import perm

import numpy as np

from tamis.core.errors import InputError
from tamis.sieving.aggregates import COUNT, Floats, Ints
from tamis.sieving.blocks import ONE_STEP, Cells
from tamis.sieving.groups import number_distinct
from tamis.sieving.join_kernels import add_products, count_matches
from tamis.sieving.query import Aggregate, Join, Query
from tamis.sieving.tally import Piece, Tally
from tamis.sieving.window_kernels import work_for

MOST_CELLS = 30_000_000
"""Pairs of a step and a joined key in one stretch of windows."""

_BLOCK_CELLS = 1_000_000
_GRID_CELLS = 4
"""The most cells of a grid for each that the streams have."""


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


def side_queries(join: Join) -> list[Query]:
    """Return what must be tallied of each stream: its rows, by key."""
    count = (Aggregate(COUNT),)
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

    def block(self, start: int, length: int) -> JoinBlock:
        """Return a stretch of steps, with only the keys that every stream has in it."""
        sides = [list(side.pieces(start, length)) for side in self._sides]
        shared = np.ones(len(self._links[0]), np.bool_)
        for tally, pieces, link in zip(self._sides, sides, self._links, strict=True):
            held = np.zeros(len(tally.keys.known) + 1, np.bool_)  # the last is for a link of -1
            for piece in pieces:
                held[piece.groups] = True
            shared &= held[link]
        links = [link[shared] for link in self._links]
        cells = sum(np.broadcast(p.places, p.groups).size for pieces in sides for p in pieces)
        grid = len(links[0]) * length
        if 0 < grid <= min(_GRID_CELLS * cells, MOST_CELLS // 8):
            each = zip(self._sides, sides, links, strict=True)
            return GridBlock([_grid(*side, length) for side in each], length)
        spread = [_spread(_cells(pieces), link) for pieces, link in zip(sides, links, strict=True)]
        return ListBlock(spread, max(len(links[0]), 1), length)


def _grid(tally: Tally, pieces: list[Piece], link: Ints, length: int) -> Floats:
    """Return a stream's rows as [joined key, step]."""
    own, places = number_distinct(link)
    rows = np.full(len(tally.keys.known), len(own))  # other keys go to a spare row
    rows[own] = np.arange(len(own))
    grid = Cells(tally.query, (len(own) + 1) * length)
    for piece in pieces:
        cells = rows[piece.groups] * length + piece.places
        grid.add_cells(piece.planes, piece.first, cells.ravel())
    return grid.planes.reshape(-1, length).take(places, axis=0)


def _cells(pieces: list[Piece]) -> Listed:
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for piece in pieces:
        places, keys = (part.ravel() for part in np.broadcast_arrays(piece.places, piece.groups))
        found.append((places, keys, piece.planes[0, piece.first : piece.first + len(places)]))
    places, keys, rows = map(np.concatenate, zip(*found, strict=True))
    return places, keys, rows


def _spread(cells: Listed, link: Ints) -> Listed:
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
