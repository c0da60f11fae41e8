"""Where a stream's rows lie in time: its span, its gaps, and its parts."""

from dataclasses import dataclass

import numpy as np

from tamis.errors import InputError
from tamis.sieving.shelf import fetch
from tamis.sieving.summary import Summary
from tamis.sieving.tally import Tally
from tamis.sieving.tally_kernels import Floats, Ints

PARTS = 40
MOST_EMPTY_STEPS = 100_000_000

_PAGE = 2**16
_SAMPLE = 100_000
_FAR = 100


@dataclass(frozen=True)
class Survey:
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


def survey(summary: Summary, window: int, since: int | None, until: int | None) -> Survey:
    """Look over the steps from `since` up to `until`; refuse a stream that cannot be sieved."""
    first, last = _span(summary, window, since, until)
    counts, starts = summary.counts, range(first, last + 1, _PAGE)
    held, rows, longest, previous = [], 0, 0, first
    usual, like_usual = 0, 0
    for start in starts:
        page = _page(counts, start, last)
        places = np.flatnonzero(page > 0)
        held.append(len(places))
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
    edges = _edges(counts, starts, held, last, window)
    return Survey(first, last, rows, steps - sum(held), longest, usual * regular, edges)


def _page(counts: Tally, start: int, last: int) -> Floats:
    page: Floats = counts.block(start, min(_PAGE, last + 1 - start)).planes[0]
    return page


def _edges(counts: Tally, starts: range, held: list[int], last: int, window: int) -> Ints:
    """Cut the windows into parts with as many occupied steps each, so that no gap fills one."""
    stop = last - window + 2
    total = sum(held) - int(np.count_nonzero(counts.block(stop, window - 1).planes))
    before = np.cumsum([0, *held])
    ranks = total * np.arange(PARTS) // PARTS
    pages = before.searchsorted(ranks, side="right") - 1
    edges = np.full(PARTS + 1, stop)
    for page in set(pages.tolist()):
        places, here = np.flatnonzero(_page(counts, starts[page], last) > 0), pages == page
        edges[:-1][here] = starts[page] + places[ranks[here] - before[page]]
    return edges


def _span(summary: Summary, window: int, since: int | None, until: int | None) -> tuple[int, int]:
    """Return the first and last steps that hold rows."""
    chunks, describe = summary.counts.chunks, summary.clock.describe
    stride = sum(chunk.cells for chunk in chunks) // _SAMPLE + 1
    samples, ends, cells = [], [], 0
    for chunk in chunks:
        low = 0 if since is None else max(since - chunk.first, 0)
        high = (chunk.last + 1 if until is None else min(until, chunk.last + 1)) - chunk.first
        steps = None if chunk.steps is None else fetch(chunk.steps)
        inside = (
            range(low, high) if steps is None else steps[slice(*steps.searchsorted([low, high]))]
        )
        if len(inside):
            picked = np.arange(low, high, stride) if steps is None else inside[::stride]
            samples.append(np.add(picked, chunk.first))
            ends += [chunk.first + int(inside[0]), chunk.first + int(inside[-1])]
            cells += len(inside)
    if not ends:
        where = " between `since` and `until`" if chunks else ""
        timeless = f" with a time in column {summary.clock.time!r}" if summary.timeless else ""
        raise InputError(f"there are no rows{timeless}{where}")
    first, last = min(ends), max(ends)
    if (stray := _stray(np.concatenate(samples), first, last, window, stride)) is not None:
        raise InputError(
            f"a stray time, {describe(stray)}, lies far from the other rows and would make "
            f"{last - first + 1:,} steps, nearly all empty; correct it, or leave it out with "
            f"`{'since' if stray == first else 'until'}`"
        )
    span = f"from {describe(first)} to {describe(last)}"
    if last - first - cells > MOST_EMPTY_STEPS:
        raise InputError(
            f"the rows {span} would make {last - first + 1:,} steps, nearly all empty; use a "
            "longer step, or leave stray times out with `since` and `until`"
        )
    if last - first + 1 < window:
        raise InputError(
            f"the stream is shorter than one window: {last - first + 1:,} steps {span}, and the "
            f"window is {window:,}; use a shorter window or step"
        )
    return first, last


def _stray(sample: Ints, first: int, last: int, window: int, stride: int) -> int | None:
    """Return an end of the stream that is far from its bulk, and has too few steps to matter."""
    if last - first <= _FAR * window:
        return None
    sample = np.sort(sample)
    low, high = (int(sample[(len(sample) - 1) * quarter // 4]) for quarter in (1, 3))
    reach = _FAR * max(high - low, window)
    for end, beyond in ((first, sample < low - reach), (last, sample > high + reach)):
        few = np.count_nonzero(beyond) < max(window / stride, len(sample) / 100)
        if few and not low - reach <= end <= high + reach:
            return end
    return None
