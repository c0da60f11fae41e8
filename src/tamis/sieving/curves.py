"""The error of every sieve, window by window and summed over parts of a stream."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tamis.sieving import distance_kernels
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.blocks import Block
from tamis.sieving.query import Query
from tamis.sieving.window_kernels import BY_K, follow_clock
from tamis.sieving.windows import Mesh

_ANSWERS_AT_ONCE = 2**15
_LISTS_AT_ONCE = 480  # not a power of two, so that a list's places do not share cache sets


class Steps(Protocol):
    """A query's steps, a block at a time."""

    query: Query

    def block(self, start: int, length: int) -> Block:
        """Return a stretch of steps."""

    def block_windows(self, window: int) -> int:
        """Return how many windows to take at a time."""

    def breadth(self, window: int) -> float:
        """Estimate how many groups or keys one answer goes through."""


@dataclass(frozen=True)
class Curve:
    """The errors of each k, summed over each part of a stream, and the weight of each part."""

    sums: Floats
    weights: Floats
    ceiling: float
    fault: str | None = None
    """Why nothing could be measured."""

    def mean(self, parts: slice = slice(None)) -> Floats:
        """Return each k's mean error over some parts; NaN where they hold no answer."""
        weight = self.weights[parts].sum() or np.nan
        return self.capped(self.sums[:, parts].sum(axis=1) / weight)

    def capped(self, errors: Floats) -> Floats:
        """Keep errors between 0, which a sieved forecast can beat, and the ceiling."""
        capped: Floats = np.minimum(np.maximum(errors, 0), self.ceiling)
        return capped


class Windows(NamedTuple):
    """Consecutive windows, the first of which starts at step `start`."""

    block: Block
    mesh: Mesh
    start: int
    size: int

    def answers(self, ks: Ints) -> Floats:
        """Return [k, group, window]."""
        mesh, window = self.mesh, self.mesh.window
        scaled_to = BY_K if mesh.weighted else window if mesh.scaled else 0
        if mesh.anchor != "clock":
            return self.block.answers(mesh.sieves.take(ks - 1, axis=0), self.size, scaled_to)
        sieves = np.stack([ks, window // ks, 0 * ks, ks, mesh.holes(ks), 0 * ks], axis=1)
        pairs = self.block.answers(sieves.reshape(-1, 3), self.size + window - 1, scaled_to)
        answers = np.empty((len(ks), self.block.groups, self.size))
        follow_clock(pairs, ks, self.start, window, answers)
        return answers

    def batches(self, ks: Ints) -> Iterator[slice]:
        """Cut sieves into batches whose answers fit in the cache."""
        size = max(_ANSWERS_AT_ONCE // (self.block.groups * self.size), 1)
        return (slice(start, start + size) for start in range(0, len(ks), size))


def steps_needed(mesh: Mesh, windows: int) -> int:
    """Return the length of the block that answers this many windows."""
    return windows + (mesh.window - 1) * (2 if mesh.anchor == "clock" else 1)


def walk(steps: Steps, mesh: Mesh, start: int, stop: int) -> Iterator[Windows]:
    """Yield the windows that start at steps `start` to `stop`, a block at a time."""
    most = steps.block_windows(mesh.window)
    for first in range(start, stop, most):
        size = min(most, stop - first)
        yield Windows(steps.block(first, steps_needed(mesh, size)), mesh, first, size)


class Distances:
    """Measures sieved answers against the full answers of some windows."""

    def __init__(self, windows: Windows, query: Query, distance: str) -> None:
        self._windows, self._top = windows, query.top
        self._grouped, self._absolute = bool(query.groups), distance == "absolute"
        self._full = full = windows.answers(np.ones(1, np.int64))[0]
        self._inverse, self.weights = np.empty((2, windows.size))
        """1 for a window that has a full answer. The others are left out of every mean."""
        distance_kernels.inverse_sizes(full, self._inverse, self.weights)
        if self._top:
            self._full = full if self._top > 0 else -full
            self._full_ends = self._list_ends(self._full)

    def errors(self, ks: Ints) -> Floats:
        """Return [k, window]."""
        full, sieved = self._full, self._windows.answers(ks)
        if not (self._grouped or self._absolute):
            distance_kernels.relative_errors(full, self._inverse, sieved)
            return sieved[:, 0]
        errors = np.empty((len(ks), self._windows.size))
        if self._top:
            for answers, out in zip(sieved if self._top > 0 else -sieved, errors, strict=True):
                ends = self._list_ends(answers)
                distance_kernels.missed_shares(full, self._full_ends, answers, ends, out)
        else:
            scales, most = (self.weights, np.inf) if self._absolute else (self._inverse, 1.0)
            distance_kernels.summed_gaps(full, sieved, scales, most, errors)
        return errors

    def _list_ends(self, answers: Floats) -> Floats:
        work = np.empty((min(abs(self._top), len(answers)) + 1, _LISTS_AT_ONCE))
        ends = np.empty((3, self._windows.size))
        distance_kernels.list_ends(answers, work, ends)
        return ends


def measure(stretches: Iterator[Windows], query: Query, edges: Ints, distance: str) -> Curve:
    """Return the curve over windows, for parts whose windows start at the steps in `edges`."""
    sums, weights = np.zeros((0, 0)), np.zeros((1, len(edges) - 1))
    for windows in stretches:
        ks, distances = windows.mesh.ks, Distances(windows, query, distance)
        sums = sums if sums.size else np.zeros((len(ks), len(edges) - 1))
        local = edges - windows.start
        distance_kernels.add_by_part(distances.weights[None], local, weights)
        if not windows.block.is_empty:
            for batch in windows.batches(ks):
                distance_kernels.add_by_part(distances.errors(ks[batch]), local, sums[batch])
    return Curve(sums, weights[0], np.inf if distance == "absolute" else 1)


def percentile(
    stretches: Iterator[Windows], query: Query, k: int, distance: str, count: int
) -> float:
    """Return the 95th percentile of one k's error over `count` answered windows."""
    rank = 0.05 * (count - 1)  # from the top, so only the largest twentieth need be held
    needed, largest = min(int(rank) + 2, count), [np.empty(0)]
    for windows in stretches:
        distances = Distances(windows, query, distance)
        largest.append(distances.errors(np.array([k]))[0, distances.weights > 0])
        if sum(map(len, largest)) > 4 * needed:
            largest = [np.partition(np.concatenate(largest), -needed)[-needed:]]
    pair = np.partition(
        np.partition(np.concatenate(largest), -needed)[-needed:], min(1, needed - 1)
    )
    low, high = pair[0], pair[min(1, needed - 1)]
    return float(high - (high - low) * (rank - int(rank)))
