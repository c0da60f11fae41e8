"""The count of an equi-join of sieved windows, from each stream's rows per key and step."""

import numpy as np

from tamis.core.errors import InputError
from tamis.sieving import kinds
from tamis.sieving.blocks import Cells
from tamis.sieving.join_blocks import GridBlock, JoinBlock, ListBlock, Listed
from tamis.sieving.join_query import Join
from tamis.sieving.numbering import number_distinct
from tamis.sieving.query import Aggregate, Query
from tamis.sieving.tally import Piece, Tally
from tamis.sieving.tally_kernels import Floats, Ints

MOST_CELLS = 30_000_000
"""Pairs of a step and a joined key in one stretch of windows."""

_BLOCK_CELLS = 1_000_000
_GRID_CELLS = 4
"""The most cells of a grid for each that the streams have."""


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
