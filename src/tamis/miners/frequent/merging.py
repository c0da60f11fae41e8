"""Building a model from others: a merge, or a move to another budget."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tamis.columns.times import NO_TIME
from tamis.core.granularity import count_merged, next_interval
from tamis.core.trace import copy_trace
from tamis.core.units import Span
from tamis.miners.frequent.counters import Counters, Entries, Part, record_sizes, union
from tamis.miners.frequent.encoding import Keys
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.state import Sketch
from tamis.miners.frequent.table import Reals

_TALLIES = ("rows", "late", "wild", "missing", "too_long")
Source = tuple[Sketch, int, int]
"""A model, one of its tables, and how far its times move."""


def combined(sketches: Sequence[Sketch], memory: int, settings: Settings | None = None) -> Sketch:
    """Return a model of all these models' rows, which goes on as the first of them."""
    first = sketches[0]
    target = Sketch(settings or first.settings, None, memory)
    for sketch in sketches:
        target = target.with_form(sketch.form)
    clock, now = target.timeline.clock, _common_now(sketches)
    target.timeline.arrays["clock"][:] = first.timeline.arrays["clock"]
    for sketch in sketches[1:]:
        for name in _TALLIES:
            clock[name] += sketch.timeline.clock[name]
        for name in ("fractional", "support"):
            clock[name] = max(clock[name], sketch.timeline.clock[name])
        clock["suspect"], clock["strays"] = NO_TIME, 0
    clock["now"] = now
    # Spans of rows are laid side by side, so that each stream's last row is the newest.
    shifts = [0 if first.settings.timed else now - sketch.timeline.now for sketch in sketches]
    if first.settings.window:
        _fill_panes(target, list(zip(sketches, shifts, strict=True)))
    else:
        _fill(
            target, 0, [(sketch, 0, shift) for sketch, shift in zip(sketches, shifts, strict=True)]
        )
        target.timeline.panes[0]["first"] = 0 if now == NO_TIME else now
    _carry_controller(sketches, target)
    return target


def with_half_life(sketch: Sketch, half_life: Span | None) -> Sketch:
    """Return a model whose counts, as they have faded so far, fade at another rate from now."""
    old, settings = sketch.settings, replace(sketch.settings, half_life=half_life)
    # The first move makes the counts those of now, which they then are at any rate.
    target = combined([combined([sketch], sketch.memory)], sketch.memory, settings)
    clock = target.timeline.clock
    clock["fractional"] |= bool(old.half_life)
    if not (half_life and old.half_life and half_life.timed == old.timed):
        clock["now"] = clock["suspect"] = NO_TIME
        clock["support"] = clock["strays"] = clock["stray_time"] = 0
    return target


def _common_now(sketches: Sequence[Sketch]) -> int:
    """Return the newest time, unless it rests on a single row and another does not."""
    timelines = [sketch.timeline for sketch in sketches]
    if sketches[0].settings.timed and sketches[0].settings.window:
        timelines = [line for line in timelines if line.clock["support"] > 1] or timelines
    now = max(line.now for line in timelines)
    near = (sketch.timeline for sketch in sketches)
    return max(line.now for line in near if line.now - now <= line.window)


def _fill_panes(target: Sketch, sketches: Sequence[tuple[Sketch, int]]) -> None:
    """Put each table in the pane of its last row; a pane's own extent keeps the bounds true."""
    line = target.timeline
    by_pane: dict[int, list[Source]] = defaultdict(list)
    for sketch, shift in sketches:
        for table, (pane, _, last, *_) in enumerate(sketch.timeline.panes.tolist()):
            if pane != NO_TIME and last + shift > line.now - line.window:
                by_pane[(last + shift) // line.width].append((sketch, table, shift))
    for index, pane in enumerate(sorted(by_pane)):
        sources = by_pane[pane]
        old = [(sketch.timeline.panes[table], shift) for sketch, table, shift in sources]
        rows = sum(int(record["rows"]) for record, _ in old)
        if index >= len(line.panes):
            line.clock["wild"] += rows
            continue
        first = min(int(record["first"]) + shift for record, shift in old)
        last = max(int(record["last"]) + shift for record, shift in old)
        line.panes[index] = pane, first, last, rows, 0
        _fill(target, index, sources)


def _fill(target: Sketch, index: int, sources: Sequence[Source]) -> None:
    line, parts = target.timeline, []
    for sketch, table, shift in sources:
        theirs = sketch.timeline
        factor = theirs.faded(line.now - shift) if target.settings.half_life else 1.0
        line.totals[index] += factor * theirs.totals[table]
        line.panes[index]["unseen"] += factor * theirs.panes[table]["unseen"]
        if sketch.form:
            shares = np.zeros((3, len(theirs.panes)))
            shares[:, table] = factor
            parts.append((sketch.counters, shares))
    if parts:
        _rebuild(target.counters, index, parts)


def _carry_controller(sketches: Sequence[Sketch], target: Sketch) -> None:
    old, new = sketches[0].counters, target.counters
    new.control[:] = old.control
    copy_trace(new.control, old.trace, new.trace)
    for sketch in sketches[1:]:
        count_merged(new.control, int(sketch.counters.control[0]["rows"]), frames_count_rows=True)
    new.control["interval"] = new.control["longest_interval"] = new.interval
    next_interval(new.control, float(new.control[0]["rows"]), 1.0)


def _rebuild(target: Counters, index: int, parts: Sequence[Part]) -> None:
    """Fill an empty table with the best of other tables. The rest go into its filter."""
    if len(parts) == 1 and _moved_whole(target, index, *parts[0]):
        return
    found = union(parts)
    sizes = Keys.of_binary(found.keys).lengths()
    too_long = sizes > target.geometry.longest
    ranked = np.lexsort((-found.figures[1], -found.figures[2], too_long))
    fitting = np.cumsum(record_sizes(sizes[ranked])) <= target.geometry.room
    kept = int(np.count_nonzero(fitting & ~too_long[ranked]))
    keys, (_, lower, upper) = found.take(ranked)
    bounds, unit = np.zeros(max(target.geometry.cells, 1)), 0.0
    for counters, shares in parts:
        for source in np.flatnonzero(shares[2]).tolist():
            share = shares[2, source]
            bounds += share * _resampled(counters.cell_bounds(source), len(bounds))
            unit = max(unit, share * counters.heads[source]["unit"])
    bar = max(bounds.max(), upper[kept:].max(initial=0))
    target.set_filter(index, bounds, bar, max(unit, 1e-300) if unit else 1.0)
    target.fill(index, Entries(Keys.of_binary(keys), lower.copy(), upper - lower), kept)


def _moved_whole(target: Counters, index: int, source: Counters, shares: Reals) -> bool:
    """Move a lone table's counters as they are, if they are exact and surely fit."""
    head, geometry = source.heads[0], target.geometry
    if shares.size != 3 or shares[2, 0] != 1 or head["bar"] or head["used"] > geometry.longest:
        return False
    entries = source.entries(0)
    target.heads[index]["unit"] = target.heads[index]["typical"] = head["unit"]
    return target.fill(index, entries, len(entries.counts))


def _resampled(bounds: Reals, cells: int) -> Reals:
    """Give each new cell the highest bound among the old cells whose hashes it shares."""
    if cells == len(bounds):
        return bounds
    edges = np.arange(cells + 1) * len(bounds)
    highest: Reals = np.maximum.reduceat(bounds, edges[:-1] // cells)
    return np.maximum(highest, bounds[(edges[1:] - 1) // cells])
