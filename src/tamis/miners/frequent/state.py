"""All that a `FrequentItems` holds, how its budget is shared out, and the checks on loading."""

import math
from collections.abc import Callable, Iterable
from copy import copy
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.times import NO_TIME
from tamis.core import budget as layout
from tamis.core.budget import require
from tamis.core.granularity import CONTROL, check_control
from tamis.core.miner import Undo
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE, read_trace
from tamis.miners.frequent.batches import NO_WEIGHTS
from tamis.miners.frequent.counters import (
    Counters,
    Entries,
    Geometry,
    counters_overhead,
    most_near_bytes,
    record_sizes,
)
from tamis.miners.frequent.encoding import Keys
from tamis.miners.frequent.items import Form
from tamis.miners.frequent.reset import HIGHEST_THRESHOLD
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.table import Reals
from tamis.miners.frequent.timeline import Timeline, table_count, timeline_shapes

_LEAST_MEMORY = 2048
_LEAST_RECORDS = 128
_MOST_BUFFER = 8 * 1024
# A snapshot leaves out the index and the waiting rows, which pays for most of its header.
_HEADER = 256


class Sizes(NamedTuple):
    geometry: Geometry
    buffer: int
    """The room for single rows that are not counted yet."""
    fixed: int
    """All but the counters."""


def vector_width(settings: Settings, form: Form | None) -> int:
    return 8 * len(form.kinds) if settings.tolerance and form else 0


@lru_cache(maxsize=32)
def sizes_for(settings: Settings, form: Form | None, memory: int) -> Sizes:
    # Single rows get a sixteenth of a small budget, rising to an eighth of 64 KiB.
    buffer = min(memory // 16 + memory**2 // 2**20, _MOST_BUFFER)
    tables = table_count(settings, memory)
    fixed = _HEADER + len(msgspec.json.encode(settings)) + buffer
    fixed += len(msgspec.json.encode(form)) if form and len(form.kinds) > 1 else 0
    fixed += layout.layout_bytes(timeline_shapes(settings, tables))
    size = max(memory - fixed - counters_overhead(memory, tables), 0) // tables
    if settings.tolerance:
        size = min(size, most_near_bytes(tables, vector_width(settings, form)))
    filtered = not (settings.tolerance or settings.published)
    return Sizes(Geometry.within(size, filtered), buffer, fixed)


@lru_cache(maxsize=32)
def budget_for(
    settings: Settings, form: Form | None, memory: int, longest: int = 0, room: float = 0
) -> int:
    """Return the first budget from `memory` up whose tables take such a key and have such room."""
    longest = max(longest, vector_width(settings, form))

    def needed(size: int) -> int:
        geometry = sizes_for(settings, form, size).geometry
        enough = geometry.records >= _LEAST_RECORDS and size >= _LEAST_MEMORY
        enough = enough and geometry.longest >= longest and geometry.room >= room
        return size if enough or size > layout.MOST_MEMORY else size + size // 32 + 64

    return layout.least_budget(needed, memory)


class Sketch:
    """Counters and their timeline. `form` is None until there is an item."""

    def __init__(self, settings: Settings, form: Form | None, memory: int) -> None:
        if (least := budget_for(settings, form, memory)) > memory:
            what = "a window" if settings.window else "counters"
            raise layout.too_small(memory, f"{what} of these items" if form else what, least)
        self.settings, self.form, self.memory = settings, form, memory
        self.sizes = sizes_for(settings, form, memory)
        self.timeline = Timeline(settings, table_count(settings, memory))
        tables, width = len(self.timeline.panes), vector_width(settings, form)
        self.counters = Counters(settings, memory, tables, self.sizes.geometry, width)

    @property
    def nbytes(self) -> int:
        return self.sizes.fixed + self.counters.nbytes

    def copy(self) -> "Sketch":
        twin = copy(self)
        twin.counters = self.counters.copy()
        twin.timeline = Timeline(self.settings, len(self.timeline.panes))
        twin.timeline.take(self.timeline.arrays)
        return twin

    def checkpoint(self) -> Undo:
        """Return what puts all its arrays back as they are now."""
        counters = self.counters
        return _saved([*self.timeline.arrays.values(), *counters.arrays])

    def before_counting(self) -> Callable[[], bool]:
        """Return what mends the model if one plan and its count are cut short.

        Tables can be too large to copy, but a kernel is never interrupted. So it tells whether the
        kernel ran, and if not takes the plan back.
        """
        control, heads = self.counters.control, self.counters.heads
        counts, undo = control.tobytes() + heads.tobytes(), _saved(self.timeline.arrays.values())

        def mend() -> bool:
            if not (counted := control.tobytes() + heads.tobytes() != counts):
                undo()
            return counted

        return mend

    def with_form(self, form: Form | None) -> "Sketch":
        """Return this model, or if these are its first items, one sized for them."""
        if form is None or form is self.form:
            return self
        if self.form:
            self.form.check(form)
            return self
        if len(form.kinds) == 1 and not self.settings.tolerance:
            sketch = copy(self)
            sketch.form = form
        else:
            sketch = Sketch(self.settings, form, self.memory)
            sketch.timeline = self.timeline
        return sketch

    def add_unseen(self, weights: Reals, times: NDArray[np.int64] | None) -> None:
        nothing, mend = Keys(np.empty(0, np.uint8), np.zeros(2, np.int64)), self.before_counting()
        try:
            runs, _ = self.timeline.plan(len(weights), None, times, weights, seen=False)
            runs["stop"] = runs["start"]  # no keys, but tables may have to be emptied or scaled
            self.counters.count(nothing.batch(NO_WEIGHTS), runs)
        except BaseException:
            mend()
            raise


def _saved(arrays: Iterable[NDArray[Any]]) -> Undo:
    saved = [(array, array.tobytes()) for array in arrays]

    def undo() -> None:
        for array, data in saved:
            np.ndarray(len(data), np.uint8, array)[:] = np.frombuffer(data, np.uint8)

    return undo


_LEVELS = ("entries", "bar", "unit", "typical")
_HEAVIEST = 1e200
_MOST_TABLES = 1024
_NO_CELLS = np.empty(0, np.uint8)


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    memory: int
    settings: Settings
    form: Form | None = None


class _Items(NamedTuple):
    levels: list[list[float]]
    tables: list[Entries]
    longest: int
    fullest: int
    """The bytes that the records of the fullest table take."""


def dump(sketch: Sketch) -> tuple[Any, Arrays]:
    """Return what a snapshot holds: entries, and not their positions."""
    counters = sketch.counters
    tables = [counters.entries(index) for index in range(len(counters.heads))]
    filters = [counters.cells(index) for index in _filtered(counters)]
    return _Meta(sketch.memory, sketch.settings, sketch.form), {
        **sketch.timeline.arrays,
        "control": counters.control,
        "trace": read_trace(counters.control, counters.trace),
        "levels": np.array([counters.heads[name] for name in _LEVELS], np.float64),
        "lengths": _narrow([table.keys.lengths() for table in tables]),
        "keys": np.concatenate([table.keys.data for table in tables]),
        "counts": _narrow([table.counts for table in tables]),
        "errors": _narrow([table.errors for table in tables]),
        "cells": np.concatenate([_NO_CELLS, *filters]),
    }


def restore(meta: Any, arrays: Arrays) -> tuple[Sketch, bool]:
    """Build the tables afresh. Also tell whether they must be moved to today's sizes."""
    stored = msgspec.convert(meta, _Meta)
    sketch = Sketch(stored.settings, stored.form, layout.parse_budget(stored.memory))
    items = _items(arrays)
    moves = _take_stored_sizes(sketch, arrays, items)
    shapes = timeline_shapes(stored.settings, len(sketch.timeline.panes))
    layout.check_shapes(shapes, {name: arrays[name] for name in shapes})
    sketch.timeline.take(arrays)
    _check_timeline(sketch.timeline)
    _restore_controller(sketch.counters, arrays)
    require(stored.form or not any(items.levels[0] + items.levels[1]), "it has items of no kind")
    _restore_tables(sketch.counters, items, arrays["cells"])
    return sketch, moves


def _items(arrays: Arrays) -> _Items:
    """Read the stored counters, and check that their parts agree."""
    require(arrays["levels"].shape == (len(_LEVELS), len(arrays["panes"])), "its tables differ")
    require(0 < len(arrays["panes"]) <= _MOST_TABLES, "its tables do not fit its budget")
    levels, data = arrays["levels"].astype(np.float64).tolist(), arrays["keys"]
    require(all(map(_are_weights, levels)) and all(levels[2]), "a filter is out of range")
    lengths, bounds = arrays["lengths"].astype(np.int64), [arrays["counts"], arrays["errors"]]
    offsets = np.zeros(lengths.size + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    longest = int(lengths.view(np.uint64).max(initial=0))  # a negative one is too long
    require(
        lengths.shape == bounds[0].shape == bounds[1].shape == (sum(levels[0]),)
        and all(map(float.is_integer, levels[0]))
        and data.dtype == np.uint8
        and data.shape == (offsets[-1],)
        and longest <= len(data),
        "its items do not fit their counters",
    )
    counts, errors = (part.astype(np.float64) for part in bounds)
    for part, values in zip(bounds, (counts, errors), strict=True):
        in_range = part.dtype.kind == "u" or (~np.signbit(values) & (values < _HEAVIEST)).all()
        require(in_range, "a count is out of range")
    spans = list(pairwise(accumulate(map(int, levels[0]), initial=0)))
    sizes = record_sizes(lengths)
    tables = [Entries(Keys(data, offsets[a : b + 1]), counts[a:b], errors[a:b]) for a, b in spans]
    return _Items(levels, tables, longest, max(int(sizes[a:b].sum()) for a, b in spans))


def _take_stored_sizes(sketch: Sketch, arrays: Arrays, items: _Items) -> bool:
    """If other rules sized the snapshot, give the model tables to move it from, and say so."""
    settings, counters, fullest = sketch.settings, sketch.counters, items.fullest
    tables, frames = len(items.tables), len(arrays["trace"])
    require(settings.window or tables == 1, "its tables do not fit its settings")
    filters = sum(map(bool, items.levels[1]))
    cells = int(arrays["cells"].size // filters) if filters else counters.geometry.cells
    control = arrays["control"].view(CONTROL)[0]
    if (
        (tables, cells, control["interval"])
        == (len(counters.heads), counters.geometry.cells, counters.interval)
        and fullest <= counters.geometry.room
        and items.longest <= counters.geometry.longest
        and control["traced"] < len(counters.trace) >= frames
    ):
        return False
    geometry = Geometry.within(3 * fullest + 512, filtered=False)._replace(cells=cells)
    require(
        fullest <= 2 * sketch.memory / tables - cells
        and fullest <= geometry.room
        and items.longest <= geometry.longest
        and (1 + settings.timed) * bool(settings.window) < tables
        and 16 <= control["interval"] <= 2**50,
        "its tables do not fit its budget",
    )
    sketch.timeline = Timeline(settings, tables)
    sketch.counters = Counters(settings, sketch.memory, tables, geometry, counters.width)
    sketch.counters.interval = int(control["interval"])
    sketch.counters.trace = np.zeros(frames + 1, TRACE)
    return True


def _narrow(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Join numbers, whole ones in the fewest bytes."""
    values = np.concatenate(parts)
    if (most := values.max(initial=0)) >= 2**32:
        return values
    narrow = values.astype(np.min_scalar_type(int(most)))
    return narrow if values.dtype.kind == "i" or (narrow == values).all() else values


def _filtered(counters: Counters) -> list[int]:
    """Return the tables whose filter says anything."""
    return counters.heads["bar"].nonzero()[0].tolist() if counters.geometry.cells else []


def _are_weights(values: Iterable[float]) -> bool:
    return all(math.copysign(1, value) > 0 and value < _HEAVIEST for value in values)


def _check_timeline(line: Timeline) -> None:
    clock, panes = layout.fields_of(line.arrays["clock"]), line.panes.tolist()
    _, _, _, rows, unseen = zip(*panes, strict=True)
    tallies = ["support", "strays", "rows", "late", "wild", "missing", "too_long", "fractional"]
    counts = [*map(clock.__getitem__, tallies), *rows]
    require(0 <= min(counts) <= max(counts) < 2**56, "a count of rows is out of range")
    weights = *line.totals.ravel().tolist(), *unseen, clock["suspect_weight"], clock["stray_weight"]
    require(_are_weights(weights), "a total is out of range")
    times = line.now, clock["suspect"], clock["stray_time"]
    by_rows = all(time == NO_TIME or 0 <= time < 2**56 for time in times)
    require(line.settings.timed or by_rows, "the clock is out of range")
    require(clock["suspect"] == NO_TIME or clock["suspect"] > line.now, "the clock is out of order")
    for pane, first, last, _, _ in panes if line.window else ():
        require(first <= last, "a pane is out of order")
        require(pane in (NO_TIME, last // line.width), "a pane is astray")
    if line.settings.half_life and line.now != NO_TIME:
        age = (line.now - int(line.panes[0]["first"])) / line.settings.ticks
        require(0 <= age <= 257, "its counts have faded out of range")


def _restore_controller(counters: Counters, arrays: Arrays) -> None:
    layout.copy_into(counters.control, arrays["control"])
    layout.copy_into(counters.trace[: len(arrays["trace"])], arrays["trace"])
    check_control(counters.control, counters.trace)
    state = layout.fields_of(counters.control)
    require(
        state["least_threshold"] == 1
        and state["threshold"] <= HIGHEST_THRESHOLD
        and state["interval"] == counters.interval
        and -1 <= state["frame_end"] - state["rows"] <= counters.interval
        and -1 <= state["interval_end"] - state["rows"] <= counters.interval,
        "the controller is out of range",
    )


def _restore_tables(counters: Counters, items: _Items, cells: NDArray[Any]) -> None:
    heads = counters.heads
    heads["bar"], heads["unit"], heads["typical"] = items.levels[1:]
    filtered = _filtered(counters)
    filters = cells.reshape(len(filtered), counters.geometry.cells)
    for index, stored in zip(filtered, filters, strict=True):
        counters.cells(index)[:] = stored
    if counters.tolerance:
        widths = np.concatenate([table.keys.lengths() for table in items.tables])
        require((widths == counters.width).all(), "a mean has the wrong width")
        means = items.tables[0].keys.data.copy().view(np.float64)
        require((np.abs(means) < 1e300).all(), "a mean is out of range")
    for index, table in enumerate(items.tables):
        require(counters.fill(index, table, len(table.keys)), "an item has two counters")
