"""A query's aggregates for each step that holds rows, and for each group in it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tamis.errors import InputError
from tamis.sieving.blocks import Cells, StepBlock, width_of
from tamis.sieving.keys import Keys
from tamis.sieving.numbering import number_distinct
from tamis.sieving.query import Query
from tamis.sieving.runs import Runs
from tamis.sieving.shelf import Kept, Shelf, fetch
from tamis.sieving.tally_kernels import Floats, Ints

MOST_KEYS = 5_000_000
MOST_IN_BLOCK = 2**27
"""Numbers in the dense form of one stretch of windows: 1 GiB."""

_BLOCK_WINDOWS = 8192
_BLOCK_ANSWERS = 2**19


class Chunk(NamedTuple):
    """The cells of one batch of rows, in order of step."""

    first: int
    last: int
    cells: int
    steps: Kept | None
    """Counted from `first`; None where each step from first to last has one cell."""
    groups: Kept | None
    planes: Kept


class Piece(NamedTuple):
    """The cells of a chunk that lie in a stretch of steps: those of `planes` from `first` on."""

    places: Ints
    groups: Ints
    planes: Floats
    first: int


class Tally:
    """Holds chunks as they came. They may overlap, so gaps and disorder cost nothing."""

    def __init__(self, query: Query, shelf: Shelf) -> None:
        self.query, self._shelf = query, shelf
        self.keys = Keys(query.groups, MOST_KEYS)
        self.chunks: list[Chunk] = []
        self._index: tuple[Ints, Ints] | None = None

    def read(self, runs: Runs) -> Chunk:
        """Sum up rows, ready for `add`."""
        values = [aggregate.values(runs.rows) for aggregate in self.query.aggregates]
        if self.query.groups:
            codes = self._checked(self.keys.of_rows(runs.rows))
            size = int(codes.max()) + 1
            pairs, cells = number_distinct(runs.row_places() * size + codes)
            steps, groups, sums = (
                runs.steps[pairs // size],
                pairs % size,
                Cells(self.query, len(pairs)),
            )
            sums.add_rows(values, cells)
        else:
            steps, groups, sums = runs.steps, None, Cells(self.query, len(runs.steps))
            sums.add_runs(values, runs)
        first, last = int(steps[0]), int(steps[-1])
        unbroken = groups is None and last - first + 1 == len(steps)
        return Chunk(
            first, last, len(steps), None if unbroken else steps - first, groups, sums.planes
        )

    def add(self, chunk: Chunk) -> None:
        """Keep a chunk."""
        steps, groups = (part if part is None else self._keep(part) for part in chunk[3:5])
        self.chunks.append(
            chunk._replace(steps=steps, groups=groups, planes=self._keep(chunk.planes))
        )
        self._index = None

    def merge(self, other: "Tally", shift: int) -> None:
        """Take in another tally of the same query, `shift` steps later than it says."""
        codes = self._checked(self.keys.of_keys(list(other.keys.known)))
        for chunk in list(other.chunks):
            groups = None if chunk.groups is None else codes[fetch(chunk.groups)]
            self.add(
                chunk._replace(first=chunk.first + shift, last=chunk.last + shift, groups=groups)
            )

    def pieces(self, start: int, length: int) -> Iterator[Piece]:
        """Yield the cells in a stretch of steps, with places counted from its start."""
        spans, _ = self._indexed()
        for index in np.flatnonzero((spans[0] < start + length) & (spans[1] >= start)):
            chunk = self.chunks[index]
            offset = start - chunk.first
            if chunk.steps is None:
                low, high = max(offset, 0), min(offset + length, chunk.cells)
                places = np.arange(low - offset, high - offset)
            else:
                steps = fetch(chunk.steps)
                low, high = steps.searchsorted([offset, offset + length]).tolist()
                places = steps[low:high] - offset
            groups = _NONE if chunk.groups is None else fetch(chunk.groups)[low:high]
            yield Piece(places, groups, fetch(chunk.planes), low)

    def block(self, start: int, length: int) -> StepBlock:
        """Return a stretch of steps, with the groups that it holds in order of their keys."""
        if not self.query.groups:
            block = StepBlock(self.query, 1, length)
            for piece in self.pieces(start, length):
                block.add_cells(piece.planes, piece.first, piece.places)
            return block
        pieces, ranks = list(self.pieces(start, length)), self._indexed()[1]
        held, rows = number_distinct(ranks[np.concatenate([_NONE, *(p.groups for p in pieces)])])
        if len(held) * length * width_of(self.query) > MOST_IN_BLOCK:
            raise InputError(
                f"{self.query.text!r} has {len(held):,} groups within {length:,} steps, which is "
                "too many to compare; group by fewer or coarser columns"
            )
        block = StepBlock(self.query, max(len(held), 1), length)
        for piece in pieces:
            mine, rows = np.split(rows, [len(piece.places)])
            block.add_cells(piece.planes, piece.first, mine * length + piece.places)
        return block

    def block_windows(self, window: int) -> int:
        """Return how many windows to take at a time, so that the work stays in the cache."""
        fitting = _BLOCK_ANSWERS // max(len(self.keys.known), 1)
        return max(min(_BLOCK_WINDOWS, fitting), window, 16)

    def breadth(self, window: int) -> float:
        """Estimate how many groups one answer goes through."""
        return max(min(len(self.keys.known), self.density * 2 * window), 1)

    @property
    def density(self) -> float:
        """About how many cells a step has."""
        steps = sum(min(chunk.last - chunk.first + 1, chunk.cells) for chunk in self.chunks)
        return sum(chunk.cells for chunk in self.chunks) / max(steps, 1)

    def _keep(self, part: Kept) -> Kept:
        return self._shelf.keep(fetch(part))

    def _indexed(self) -> tuple[Ints, Ints]:
        if self._index is None:
            spans = np.array([chunk[:2] for chunk in self.chunks], np.int64).reshape(-1, 2).T
            ranks = self.keys.ranks() if self.query.top else np.arange(len(self.keys.known))
            self._index = spans, ranks
        return self._index

    def _checked(self, codes: Ints) -> Ints:
        if codes.min(initial=0) < 0:
            raise InputError(f"{', '.join(self.query.groups)} has more than {MOST_KEYS:,} values")
        return codes


_NONE = np.empty(0, np.int64)
