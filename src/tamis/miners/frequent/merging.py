"""Building a model from others: a merge, or a move to another budget."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tamis.columns.times import NO_TIME
from tamis.core.granularity import count_merged, next_interval
from tamis.core.trace import copy_trace
from tamis.miners.frequent.state import Model
from tamis.miners.frequent.survey import rebuild

_TALLIES = ("rows", "late", "wild", "missing", "too_long")
Source = tuple[Model, int, int]
"""A model, one of its tables, and how far its times move."""


def combined(models: Sequence[Model], memory: int) -> Model:
    """Return a model of all these models' rows, which goes on as the first of them."""
    first = models[0]
    target = Model(first.settings, None, memory)
    for model in models:
        target = target.with_form(model.form)
    clock, now = target.timeline.clock, _common_now(models)
    target.timeline.arrays["clock"][:] = first.timeline.arrays["clock"]
    for model in models[1:]:
        for name in _TALLIES:
            clock[name] += model.timeline.clock[name]
        for name in ("fractional", "support"):
            clock[name] = max(clock[name], model.timeline.clock[name])
        clock["suspect"], clock["strays"] = NO_TIME, 0
    clock["now"] = now
    # Spans of rows are laid side by side, so that each stream's last row is the newest.
    shifts = [0 if first.settings.timed else now - model.timeline.now for model in models]
    if first.settings.window:
        _fill_panes(target, list(zip(models, shifts, strict=True)))
    else:
        _fill(target, 0, [(model, 0, shift) for model, shift in zip(models, shifts, strict=True)])
        target.timeline.panes[0]["first"] = 0 if now == NO_TIME else now
    _carry_controller(models, target)
    return target


def _common_now(models: Sequence[Model]) -> int:
    """Return the newest time, unless it rests on a single row and another does not."""
    timelines = [model.timeline for model in models]
    if models[0].settings.timed and models[0].settings.window:
        timelines = [line for line in timelines if line.clock["support"] > 1] or timelines
    now = max(line.now for line in timelines)
    near = (model.timeline for model in models)
    return max(line.now for line in near if line.now - now <= line.window)


def _fill_panes(target: Model, models: Sequence[tuple[Model, int]]) -> None:
    """Put each table in the pane of its last row; a pane's own extent keeps the bounds true."""
    line = target.timeline
    by_pane: dict[int, list[Source]] = defaultdict(list)
    for model, shift in models:
        for table, (pane, _, last, *_) in enumerate(model.timeline.panes.tolist()):
            if pane != NO_TIME and last + shift > line.now - line.window:
                by_pane[(last + shift) // line.width].append((model, table, shift))
    for index, pane in enumerate(sorted(by_pane)):
        sources = by_pane[pane]
        old = [(model.timeline.panes[table], shift) for model, table, shift in sources]
        rows = sum(int(record["rows"]) for record, _ in old)
        if index >= len(line.panes):
            line.clock["wild"] += rows
            continue
        first = min(int(record["first"]) + shift for record, shift in old)
        last = max(int(record["last"]) + shift for record, shift in old)
        line.panes[index] = pane, first, last, rows, 0
        _fill(target, index, sources)


def _fill(target: Model, index: int, sources: Sequence[Source]) -> None:
    line, parts = target.timeline, []
    for model, table, shift in sources:
        theirs = model.timeline
        factor = theirs.faded(line.now - shift) if target.settings.half_life else 1.0
        line.totals[index] += factor * theirs.totals[table]
        line.panes[index]["unseen"] += factor * theirs.panes[table]["unseen"]
        if model.form:
            shares = np.zeros((3, len(theirs.panes)))
            shares[:, table] = factor
            parts.append((model.counters, shares))
    if parts:
        rebuild(target.counters, index, parts)


def _carry_controller(models: Sequence[Model], target: Model) -> None:
    old, new = models[0].counters, target.counters
    new.control[:] = old.control
    copy_trace(new.control, old.trace, new.trace)
    for model in models[1:]:
        count_merged(new.control, int(model.counters.control[0]["rows"]), frames_count_rows=True)
    new.control["interval"] = new.control["longest_interval"] = new.interval
    next_interval(new.control, float(new.control[0]["rows"]), 1.0)
