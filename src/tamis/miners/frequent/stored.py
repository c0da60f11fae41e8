"""A model as a snapshot. It holds entries, not positions: loading builds the tables afresh."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.batch.times import NO_TIME
from tamis.budget import layout
from tamis.budget.granularity import CONTROL, check_control
from tamis.budget.layout import require
from tamis.budget.trace import TRACE, read_trace
from tamis.miners.frequent.counters import Counters, Entries, Geometry, record_sizes
from tamis.miners.frequent.items import Form
from tamis.miners.frequent.keys import Keys
from tamis.miners.frequent.merging import combined
from tamis.miners.frequent.model import Model
from tamis.miners.frequent.reset import HIGHEST_THRESHOLD
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.timeline import Timeline, timeline_shapes
from tamis.snapshot import Arrays

_LEVELS = ("entries", "bar", "unit", "typical")
_HEAVIEST = 1e200
_MOST_TABLES = 1024


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    memory: int
    settings: Settings
    form: Form | None = None


def dump(model: Model) -> tuple[Any, Arrays]:
    counters, heads = model.counters, model.counters.heads
    tables = [counters.entries(index) for index in range(len(heads))]
    filters = [counters.cells(index) for index in _filtered(counters)]
    return _Meta(model.memory, model.settings, model.form), {
        **model.timeline.arrays,
        "control": counters.control,
        "trace": read_trace(counters.control, counters.trace),
        "levels": np.array([heads[name] for name in _LEVELS], np.float64),
        "lengths": _narrow(np.concatenate([table.keys.lengths() for table in tables])),
        "keys": np.concatenate([table.keys.data for table in tables]),
        "counts": _narrow(np.concatenate([table.counts for table in tables])),
        "errors": _narrow(np.concatenate([table.errors for table in tables])),
        "cells": np.concatenate([np.empty(0, np.uint8), *filters]),
    }


def restore(meta: Any, arrays: Arrays) -> Model:
    stored = msgspec.convert(meta, _Meta)
    model = Model(stored.settings, stored.form, layout.parse_budget(stored.memory))
    moves = _take_stored_sizes(model, arrays)
    shapes = timeline_shapes(stored.settings, len(model.timeline.panes))
    for name, array in layout.adopt(shapes, {name: arrays[name] for name in shapes}).items():
        model.timeline.arrays[name][...] = array
    _check_timeline(model.timeline)
    _restore_controller(model.counters, arrays)
    require(stored.form or not arrays["levels"][:2].any(), "it has items of no kind")
    _restore_tables(model.counters, arrays)
    return combined([model], model.memory) if moves else model


def _take_stored_sizes(model: Model, arrays: Arrays) -> bool:
    """If other rules sized the snapshot, give the model tables to move it from, and say so."""
    settings, counters, levels = model.settings, model.counters, arrays["levels"]
    tables, frames = len(arrays["panes"]), len(arrays["trace"])
    require(
        levels.shape == (len(_LEVELS), tables) and (settings.window or tables == 1),
        "its tables do not fit its settings",
    )
    lengths, filters = arrays["lengths"].astype(np.int64), np.count_nonzero(levels[1])
    ends = np.append(0, np.cumsum(record_sizes(lengths)))[np.cumsum(levels[0]).astype(np.int64)]
    fullest = int(np.diff(ends, prepend=0).max())
    cells = int(arrays["cells"].size // filters) if filters else counters.geometry.cells
    control = arrays["control"].view(CONTROL)[0]
    if (
        (tables, cells, control["interval"])
        == (len(counters.heads), counters.geometry.cells, counters.interval)
        and fullest <= counters.geometry.room
        and lengths.max(initial=0) <= counters.geometry.longest
        and control["traced"] < len(counters.trace) >= frames
    ):
        return False
    geometry = Geometry.within(3 * fullest + 512, filtered=False)._replace(cells=cells)
    require(
        0 <= fullest <= 2 * model.memory / tables - cells
        and (1 + settings.timed) * bool(settings.window) < tables <= _MOST_TABLES
        and 16 <= control["interval"] <= 2**50,
        "its tables do not fit its budget",
    )
    model.timeline = Timeline(settings, tables)
    model.counters = Counters(settings, model.memory, tables, geometry, counters.width)
    model.counters.interval = int(control["interval"])
    model.counters.trace = np.zeros(frames + 1, TRACE)
    return True


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    """Return whole numbers in the fewest bytes."""
    most = values.max(initial=0)
    if most >= 2**32 or (values != np.floor(values)).any():
        return values
    return values.astype(np.min_scalar_type(int(most)))


def _filtered(counters: Counters) -> list[int]:
    """Return the tables whose filter says anything."""
    tables: list[int] = np.flatnonzero(counters.heads["bar"] * counters.geometry.cells).tolist()
    return tables


def _are_weights(*arrays: Any) -> bool:
    return all((~np.signbit(values) & (values < _HEAVIEST)).all() for values in arrays)


def _check_timeline(line: Timeline) -> None:
    clock, panes = line.clock, line.panes
    tallies = ["support", "strays", "rows", "late", "wild", "missing", "too_long", "fractional"]
    counts = [*(clock[name] for name in tallies), *panes["rows"]]
    require(all(0 <= count < 2**56 for count in counts), "a count of rows is out of range")
    weights = line.totals, panes["unseen"], clock["suspect_weight"], clock["stray_weight"]
    require(_are_weights(*weights), "a total is out of range")
    times = line.now, int(clock["suspect"]), int(clock["stray_time"])
    by_rows = all(time == NO_TIME or 0 <= time < 2**56 for time in times)
    require(line.settings.timed or by_rows, "the clock is out of range")
    require(clock["suspect"] == NO_TIME or clock["suspect"] > line.now, "the clock is out of order")
    require((panes["first"] <= panes["last"]).all() or not line.window, "a pane is out of order")
    used = panes[panes["id"] != NO_TIME]
    require(not line.window or (used["last"] // line.width == used["id"]).all(), "a pane is astray")
    if line.settings.half_life and line.now != NO_TIME:
        age = (line.now - int(panes[0]["first"])) / line.settings.ticks
        require(0 <= age <= 257, "its counts have faded out of range")


def _restore_controller(counters: Counters, arrays: Arrays) -> None:
    frames = arrays["trace"].view(TRACE)
    counters.control[:], counters.trace[: len(frames)] = arrays["control"].view(CONTROL), frames
    check_control(counters.control, counters.trace)
    state = counters.control[0]
    require(
        state["least_threshold"] == 1
        and state["threshold"] <= HIGHEST_THRESHOLD
        and state["interval"] == counters.interval
        and -1 <= state["frame_end"] - state["rows"] <= counters.interval
        and -1 <= state["interval_end"] - state["rows"] <= counters.interval,
        "the controller is out of range",
    )


def _restore_tables(counters: Counters, arrays: Arrays) -> None:
    heads, geometry, data = counters.heads, counters.geometry, arrays["keys"]
    levels = arrays["levels"].astype(np.float64)
    require(_are_weights(levels) and levels[2].all(), "a filter is out of range")
    heads["bar"], heads["unit"], heads["typical"] = levels[1:]
    lengths = arrays["lengths"].astype(np.int64)
    counts, errors = arrays["counts"].astype(np.float64), arrays["errors"].astype(np.float64)
    require(
        lengths.shape == counts.shape == errors.shape == (levels[0].sum(),)
        and (levels[0] == np.floor(levels[0])).all()
        and ((lengths >= 0) & (lengths <= geometry.longest)).all()
        and data.dtype == np.uint8
        and data.shape == (lengths.sum(),),
        "its items do not fit their counters",
    )
    require(_are_weights(counts, errors), "a count is out of range")
    if counters.tolerance:
        require((lengths == counters.width).all(), "a mean has the wrong width")
        require((np.abs(data.copy().view(np.float64)) < 1e300).all(), "a mean is out of range")
    filtered = _filtered(counters)
    for index, cells in zip(
        filtered, arrays["cells"].reshape(len(filtered), geometry.cells), strict=True
    ):
        counters.cells(index)[:] = cells
    offsets, start = np.append(0, np.cumsum(lengths)), 0
    for index, stop in enumerate(np.cumsum(levels[0]).astype(np.int64).tolist()):
        keys = Keys(data, offsets[start : stop + 1])
        require(record_sizes(lengths[start:stop]).sum() <= geometry.room, "a table is overfull")
        distinct = counters.tolerance or len(keys.binary().unique()) == len(keys)
        require(distinct, "an item has two counters")
        counters.fill(index, Entries(keys, counts[start:stop], errors[start:stop]), len(keys))
        start = stop
