"""A model as a snapshot. It holds entries, not positions: loading builds the tables afresh."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.times import NO_TIME
from tamis.core import budget as layout
from tamis.core.budget import require
from tamis.core.granularity import CONTROL, check_control
from tamis.core.snapshot import Arrays
from tamis.core.trace import TRACE, read_trace
from tamis.miners.frequent.counters import Counters, Entries, Geometry, record_sizes
from tamis.miners.frequent.items import Form
from tamis.miners.frequent.keys import Keys
from tamis.miners.frequent.merging import combined
from tamis.miners.frequent.reset import HIGHEST_THRESHOLD
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.state import Model
from tamis.miners.frequent.timeline import Timeline, timeline_shapes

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


def dump(model: Model) -> tuple[Any, Arrays]:
    counters = model.counters
    tables = [counters.entries(index) for index in range(len(counters.heads))]
    filters = [counters.cells(index) for index in _filtered(counters)]
    return _Meta(model.memory, model.settings, model.form), {
        **model.timeline.arrays,
        "control": counters.control,
        "trace": read_trace(counters.control, counters.trace),
        "levels": np.array([counters.heads[name] for name in _LEVELS], np.float64),
        "lengths": _narrow([table.keys.lengths() for table in tables]),
        "keys": np.concatenate([table.keys.data for table in tables]),
        "counts": _narrow([table.counts for table in tables]),
        "errors": _narrow([table.errors for table in tables]),
        "cells": np.concatenate([_NO_CELLS, *filters]),
    }


def restore(meta: Any, arrays: Arrays) -> Model:
    stored = msgspec.convert(meta, _Meta)
    model = Model(stored.settings, stored.form, layout.parse_budget(stored.memory))
    items = _items(arrays)
    moves = _take_stored_sizes(model, arrays, items)
    shapes = timeline_shapes(stored.settings, len(model.timeline.panes))
    layout.check_shapes(shapes, {name: arrays[name] for name in shapes})
    model.timeline.take(arrays)
    _check_timeline(model.timeline)
    _restore_controller(model.counters, arrays)
    require(stored.form or not any(items.levels[0] + items.levels[1]), "it has items of no kind")
    _restore_tables(model.counters, items, arrays["cells"])
    return combined([model], model.memory) if moves else model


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


def _take_stored_sizes(model: Model, arrays: Arrays, items: _Items) -> bool:
    """If other rules sized the snapshot, give the model tables to move it from, and say so."""
    settings, counters, fullest = model.settings, model.counters, items.fullest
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
        fullest <= 2 * model.memory / tables - cells
        and fullest <= geometry.room
        and items.longest <= geometry.longest
        and (1 + settings.timed) * bool(settings.window) < tables
        and 16 <= control["interval"] <= 2**50,
        "its tables do not fit its budget",
    )
    model.timeline = Timeline(settings, tables)
    model.counters = Counters(settings, model.memory, tables, geometry, counters.width)
    model.counters.interval = int(control["interval"])
    model.counters.trace = np.zeros(frames + 1, TRACE)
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
