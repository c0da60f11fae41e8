"""A query's aggregates for each step that holds rows, and for each group in it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import require, within
from tamis.core.errors import InputError
from tamis.core.snapshot import Arrays
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.blocks import Cells, StepBlock, width_of
from tamis.sieving.groups import Key, Keys, number_distinct
from tamis.sieving.query import Query
from tamis.sieving.runs import Runs
from tamis.sieving.spill import Kept, Spill, fetch

MOST_KEYS = 5_000_000
MOST_IN_BLOCK = 2**27
"""Numbers in the dense form of one stretch of windows: 1 GiB."""

_GRID_CELLS = 2
"""The most cells of a grid for each that holds rows."""
_FEW_CHUNKS = 64
_BLOCK_WINDOWS = 8192
_BLOCK_ANSWERS = 2**16
_ASTRAY = "a cell lies outside its steps or groups"


class Chunk(NamedTuple):
    """The cells of one batch of rows, in order of step.

    It lists the step and group of each cell, or is a grid: each of its groups in every step.
    """

    first: int
    last: int
    cells: int
    steps: Kept | None
    """Counted from `first`; None for a grid."""
    groups: Kept | None
    planes: Kept


class Piece(NamedTuple):
    """The cells of a chunk that lie in a stretch of steps: those of `planes` from `first` on.

    `places` and `groups` broadcast against each other, to a value for each cell.
    """

    places: Ints
    groups: Ints
    planes: Floats
    first: int


class Tally:
    """Holds chunks as they came. They may overlap, so gaps and disorder cost nothing."""

    def __init__(self, query: Query, spill: Spill) -> None:
        self.query, self._spill = query, spill
        self.keys = Keys(query.groups, MOST_KEYS)
        self.chunks: list[Chunk] = []
        self._spans: Ints | None = None
        self._ranks = _NONE

    def read(self, runs: Runs) -> Chunk:
        """Sum up rows, ready for `add`."""
        values = [aggregate.values(runs.rows) for aggregate in self.query.aggregates]
        first, last = int(runs.steps[0]), int(runs.steps[-1])
        unbroken = last - first + 1 == len(runs.steps)
        if not self.query.groups:
            sums = Cells(self.query, len(runs.steps))
            sums.add_runs(values, runs)
            steps = None if unbroken else runs.steps - first
            return Chunk(first, last, len(runs.steps), steps, None, sums.planes)
        cells, size = self.keys.of_rows(runs.rows), len(self.keys.known)
        self._check_keys(cells)
        cells += runs.row_places(times=size)
        count, pairs = len(runs.steps) * size, None
        if count > 2 * len(cells):
            pairs, cells = number_distinct(cells)
        sums = Cells(self.query, count if pairs is None else len(pairs))
        sums.add_rows(values, cells)
        planes = sums.planes
        if pairs is None:
            held = planes[-1] > 0
            if unbroken and count <= _GRID_CELLS * np.count_nonzero(held):
                return Chunk(first, last, count, None, np.arange(size), planes)
            pairs, planes = np.flatnonzero(held), planes.compress(held, axis=1)
        places, groups = np.divmod(pairs, size)
        return Chunk(first, last, len(pairs), runs.steps[places] - first, groups, planes)

    def add(self, chunk: Chunk) -> None:
        """Keep a chunk."""
        steps, groups = (part if part is None else self._keep(part) for part in chunk[3:5])
        self.chunks.append(Chunk(*chunk[:3], steps, groups, self._keep(chunk.planes)))
        self._spans = None

    def merge(self, other: "Tally", shift: int) -> None:
        """Take in another tally of the same query, `shift` steps later than it says."""
        codes = self.keys.of_keys(list(other.keys.known))
        self._check_keys(codes)
        for chunk in list(other.chunks):
            groups = None if chunk.groups is None else codes[fetch(chunk.groups)]
            self.add(
                chunk._replace(first=chunk.first + shift, last=chunk.last + shift, groups=groups)
            )

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the chunks for a snapshot, end to end. A part that a chunk lacks has length -1."""
        spans = [
            (*chunk[:3], *(-1 if part is None else part.shape[0] for part in chunk[3:5]))
            for chunk in self.chunks
        ]
        steps, groups = (
            np.concatenate([_NONE, *(fetch(part) for part in parts if part is not None)])
            for parts in ([c.steps for c in self.chunks], [c.groups for c in self.chunks])
        )
        planes = np.concatenate([np.empty(0), *(fetch(c.planes).ravel() for c in self.chunks)])
        chunks = np.array(spans, np.int64).reshape(-1, 5)
        return {"chunks": chunks, "steps": steps, "groups": groups, "planes": planes}

    def restore(self, keys: list[Key], arrays: Arrays) -> None:
        """Fill an empty tally from `arrays`, checking all that kernels take on trust."""
        self.keys.of_keys(keys)
        width, taken = width_of(self.query), {"steps": 0, "groups": 0, "planes": 0}

        def take(name: str, count: int, dtype: type) -> Any:
            if count < 0:
                return None
            part: NDArray[Any] = arrays[name][taken[name] : taken[name] + count].astype(dtype)
            require(part.shape == (count,), f"its {name} are cut short")
            taken[name] += count
            return part

        for first, last, cells, *counts in arrays["chunks"].astype(np.int64).tolist():
            steps, groups = take("steps", counts[0], np.int64), take("groups", counts[1], np.int64)
            span, breadth = last - first + 1, 1 if groups is None else len(groups)
            if steps is None:
                fits = cells == span * breadth
            else:
                fits = len(steps) == cells and (groups is None or len(groups) == cells)
                fits = fits and within(steps, 0, span) and bool((steps[1:] >= steps[:-1]).all())
            require(fits and cells > 0 and (groups is not None) == bool(self.query.groups), _ASTRAY)
            require(groups is None or within(groups, 0, len(self.keys.known)), _ASTRAY)
            planes = take("planes", width * cells, np.float64).reshape(width, cells)
            self.add(Chunk(first, last, cells, steps, groups, planes))

    def pieces(self, start: int, length: int) -> Iterator[Piece]:
        """Yield the cells in a stretch of steps, with places counted from its start."""
        for chunk in self._chunks_in(start, length):
            offset, planes = start - chunk.first, fetch(chunk.planes)
            groups = _NONE if chunk.groups is None else fetch(chunk.groups)
            if chunk.steps is None:
                places = np.arange(max(-offset, 0), min(length, chunk.last + 1 - start))
                first = max(offset, 0) * max(len(groups), 1)
                yield Piece(places[:, None] if len(groups) else places, groups, planes, first)
            else:
                steps = fetch(chunk.steps)
                low, high = steps.searchsorted([offset, offset + length]).tolist()
                yield Piece(steps[low:high] - offset, groups[low:high], planes, low)

    def block(self, start: int, length: int) -> StepBlock:
        """Return a stretch of steps, with the groups that it holds in order of their keys."""
        if not self.query.groups:
            block = StepBlock(self.query, 1, length)
            for piece in self.pieces(start, length):
                block.add_cells(piece.planes, piece.first, piece.places)
            return block
        pieces = list(self.pieces(start, length))
        groups = np.concatenate([_NONE, *(piece.groups for piece in pieces)])
        held, rows = number_distinct(self._ranked()[groups] if self.query.top else groups)
        if len(held) * length * width_of(self.query) > MOST_IN_BLOCK:
            raise InputError(
                f"{self.query.text!r} has {len(held):,} groups within {length:,} steps, which is "
                "too many to compare; group by fewer or coarser columns"
            )
        block = StepBlock(self.query, max(len(held), 1), length)
        for piece in pieces:
            mine, rows = rows[: len(piece.groups)], rows[len(piece.groups) :]
            block.add_cells(piece.planes, piece.first, (mine * length + piece.places).ravel())
        return block

    def block_windows(self, window: int) -> int:
        """Return how many windows to take at a time, so that the work stays in the cache."""
        fitting = _BLOCK_ANSWERS // max(len(self.keys.known), 1)
        # Blocks overlap by a window, so where the cache is too small anyway they are made longer.
        return max(min(_BLOCK_WINDOWS, max(fitting, min(4 * window, 8 * fitting))), window, 16)

    def breadth(self, window: int) -> float:
        """Estimate how many groups one answer goes through."""
        return max(min(len(self.keys.known), self.density * 2 * window), 1)

    @property
    def density(self) -> float:
        """About how many cells a step has."""
        steps = sum(min(chunk.last - chunk.first + 1, chunk.cells) for chunk in self.chunks)
        return sum(chunk.cells for chunk in self.chunks) / max(steps, 1)

    def _keep(self, part: Kept) -> Kept:
        return self._spill.keep(fetch(part))

    def _chunks_in(self, start: int, length: int) -> list[Chunk]:
        if len(self.chunks) <= _FEW_CHUNKS:
            return [one for one in self.chunks if one.first - length < start <= one.last]
        if self._spans is None:
            self._spans = np.array([chunk[:2] for chunk in self.chunks], np.int64).T.copy()
        inside = (self._spans[0] < start + length) & (self._spans[1] >= start)
        return [self.chunks[index] for index in inside.nonzero()[0].tolist()]

    def _ranked(self) -> Ints:
        if len(self._ranks) != len(self.keys.known):
            self._ranks = self.keys.ranks()
        return self._ranks

    def _check_keys(self, codes: Ints) -> None:
        if len(self.keys.known) == MOST_KEYS and codes.min(initial=0) < 0:
            raise InputError(f"{', '.join(self.query.groups)} has more than {MOST_KEYS:,} values")


_NONE = np.empty(0, np.int64)
