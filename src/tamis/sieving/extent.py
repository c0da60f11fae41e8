"""Where a stream's rows lie in time: its span, its gaps, and its parts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tamis.core.errors import InputError
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.spill import fetch
from tamis.sieving.summary import Summary
from tamis.sieving.tally import Chunk

PARTS = 40
MOST_EMPTY_STEPS = 100_000_000

_PAGE = 2**15
_SAMPLE = 100_000
_FAR = 100


@dataclass(frozen=True)
class Extent:
    """The steps from `first` to `last`."""

    first: int
    last: int
    rows: int
    empty_steps: int
    longest_gap: int
    usual_rows: int
    """The rows that nearly every step holds, or 0 where steps differ."""
    edges: Ints
    """The step at which each part's first window starts, and one past the last window's."""

    @property
    def steps(self) -> int:
        """How many steps there are, empty ones too."""
        return self.last - self.first + 1


def extent_of(summary: Summary, window: int, since: int | None, until: int | None) -> Extent:
    """Look over the steps from `since` up to `until`; refuse a stream that cannot be sieved."""
    first, last = _span(summary, window, since, until)
    starts, stop = range(first, last + 1, _PAGE), last - window + 2

    @lru_cache(1)
    def page_at(start: int) -> tuple[Floats, Ints]:
        rows = summary.counts.block(start, min(_PAGE, last + 1 - start)).planes[0]
        return rows, (rows > 0).nonzero()[0]

    held, opening, rows, longest, previous = 0, [], 0, 0, first
    usual, like_usual = 0, 0
    for start in starts:
        page, places = page_at(start)
        held += len(places)
        opening.append(int(places.searchsorted(stop - start)))
        if len(places):
            unbroken = places[-1] - places[0] < len(places)
            inside = 1 if unbroken else int(np.diff(places).max())
            longest = max(longest, start + int(places[0]) - previous - 1, inside - 1)
            previous, rows = start + int(places[-1]), rows + int(page.sum())
            usual = usual or int(page[places[len(places) // 2]])
            like_usual += int(np.count_nonzero(page == usual))
    steps = last - first + 1
    # The first and last steps are usually cut short, so they may differ.
    regular = like_usual == steps or (steps > 10 and like_usual >= 0.99 * (steps - 2))
    edges = _edges(opening, lambda page: starts[page] + page_at(starts[page])[1], stop)
    return Extent(first, last, rows, steps - held, longest, usual * regular, edges)


def _edges(held: list[int], steps_of: Callable[[int], Ints], stop: int) -> Ints:
    """Cut the windows into parts with as many occupied steps each, so that no gap fills one."""
    total, before, edges = sum(held), 0, []
    ranks = [total * part // PARTS for part in range(PARTS)]
    for page, count in enumerate(held):
        if here := [rank - before for rank in ranks if before <= rank < before + count]:
            edges += steps_of(page)[here].tolist()
        before += count
    return np.array([*edges, stop])


def _inside(chunk: Chunk, since: int | None, until: int | None) -> range | Ints:
    """Return a chunk's steps from `since` up to `until`, counted from its first."""
    low = 0 if since is None else max(since - chunk.first, 0)
    high = (chunk.last + 1 if until is None else min(until, chunk.last + 1)) - chunk.first
    if chunk.steps is None:
        return range(low, high)
    steps = fetch(chunk.steps)
    return steps[slice(*steps.searchsorted([low, high]))]


def _span(summary: Summary, window: int, since: int | None, until: int | None) -> tuple[int, int]:
    """Return the first and last steps that hold rows."""
    chunks, describe = summary.counts.chunks, summary.clock.describe
    ends, cells = [], 0
    for chunk in chunks:
        if len(steps := _inside(chunk, since, until)):
            ends += [chunk.first + int(steps[0]), chunk.first + int(steps[-1])]
            cells += len(steps)
    if not ends:
        where = " between `since` and `until`" if chunks else ""
        timeless = f" with a time in column {summary.clock.time!r}" if summary.timeless else ""
        raise InputError(f"there are no rows{timeless}{where}")
    first, last = min(ends), max(ends)
    stray = None
    if last - first > max(cells, _FAR * window):
        stride = cells // _SAMPLE + 1
        picks = [np.array(_inside(c, since, until)[::stride], np.int64) + c.first for c in chunks]
        stray = _stray(np.sort(np.concatenate(picks)), first, last, window, stride)
    if stray is not None:
        raise InputError(
            f"a stray time, {describe(stray)}, lies far from the other rows and would make "
            f"{last - first + 1:,} steps, nearly all empty; correct it, or leave it out with "
            f"`{'since' if stray == first else 'until'}`"
        )
    if last - first - cells > MOST_EMPTY_STEPS:
        raise InputError(
            f"the rows from {describe(first)} to {describe(last)} would make {last - first + 1:,} "
            "steps, nearly all empty; use a longer step, or leave stray times out with `since` "
            "and `until`"
        )
    if last - first + 1 < window:
        raise InputError(
            f"the stream is shorter than one window: {last - first + 1:,} steps from "
            f"{describe(first)} to {describe(last)}, and the window is {window:,}; use a shorter "
            "window or step"
        )
    return first, last


def _stray(sample: Ints, first: int, last: int, window: int, stride: int) -> int | None:
    """Return an end of the stream that is far from its bulk, and has too few steps to matter."""
    low, high = (int(sample[(len(sample) - 1) * quarter // 4]) for quarter in (1, 3))
    reach = _FAR * max(high - low, window)
    for end, beyond in ((first, sample < low - reach), (last, sample > high + reach)):
        few = np.count_nonzero(beyond) < max(window / stride, len(sample) / 100)
        if few and not low - reach <= end <= high + reach:
            return end
    return None
