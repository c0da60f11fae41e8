"""Moving what a detector knows into other arrays: for a new budget, new columns, or a merge."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import copy_into
from tamis.core.granularity import count_merged
from tamis.core.trace import copy_trace
from tamis.jit.lanes import LANES
from tamis.miners.detect.state import (
    COUNT,
    DOWNWARD,
    GAPS_FROM,
    GAUGE_FIELDS,
    HIGH,
    HOUR_SUM,
    LARGEST,
    LAST,
    LEVEL,
    LOW,
    MEAN,
    MOST_TICKS,
    QUICK,
    SIGNAL,
    SLOW,
    SOUND_HIGH,
    SOUND_LOW,
    STEP_VARIANCE,
    UPWARD,
    VALUE,
    VARIANCE,
    WEEK_FROM,
    WEIGHT,
    Floats,
    sample_room,
)

if TYPE_CHECKING:
    from tamis.miners.detect.learner import Learner

_Reals = NDArray[np.float64]
_IN_UNITS = [SIGNAL, LAST, MEAN, HIGH, LOW, SOUND_HIGH, SOUND_LOW]
_LEVELS = (VALUE, LEVEL, SLOW, QUICK)  # the other signals are differences, which have no origin
_OF_SIZES = ("signals", "numbers", "sampled", "entries", "span_bits")


def move(old: Learner, new: Learner) -> None:
    """Carry all over to a learner that has just begun, and has the same columns or more."""
    places = _places(old, new)
    mine, theirs = np.flatnonzero(places >= 0), places[places >= 0]
    sizes = {name: new.state[name] for name in _OF_SIZES}
    copy_into(new.arrays["control"], old.arrays["control"])
    copy_trace(new.arrays["control"], old.arrays["trace"], new.arrays["trace"])
    copy_into(new.arrays["state"], old.arrays["state"])
    for name, size in sizes.items():
        new.state[name] = size
    new.apply(new.settings)
    new.arrays["columns"][mine] = old.arrays["columns"][theirs]
    signals = min(old.state["signals"], new.state["signals"])
    by_column(new)[:, :signals, mine] = by_column(old)[:, :signals, theirs]
    # Distances grow with more columns or fewer kept rows, so they are then learnt afresh.
    if len(mine) == new.width == old.width and new.capacity >= old.capacity:
        of_rows(new)[...] = of_rows(old)
    hours = min(old.arrays["hours"].shape[1], new.arrays["hours"].shape[1])
    new.arrays["hours"][mine, :hours] = old.arrays["hours"][theirs, :hours]
    _add_counts(old, new, places)
    sample, entries = (_translated(rows, old, new, places) for rows in kept_rows(old))
    _keep(new, sample, entries, old.arrays["vectors"][WEIGHT * old.width + places] * (places >= 0))
    _move_alerts(old, new, dict(zip(theirs.tolist(), mine.tolist(), strict=True)))
    _move_timeline(old, new, [*theirs, -2, -1], [*mine, -2, -1])


def pool(other: Learner, model: Learner) -> None:
    """Make what is normal to `other` normal to `model` too. Alerts stay with their own stream."""
    places, own = _places(other, model), model.state
    share = other.rows / max(model.rows + other.rows, 1)
    with np.errstate(all="ignore"):
        for at, place in enumerate(places.tolist()):
            if place >= 0 and other.arrays["columns"][place]["unit"] > 0:
                _pool_column(other, place, model, at)
        _add_counts(other, model, places)
        _pool_gauges(of_rows(model), of_rows(other).astype(np.float64))
        sample, entries = kept_rows(model)
        more, others = (_translated(rows, other, model, places) for rows in kept_rows(other))
        room = sample_room(model.capacity)
        taken = min(len(more), max(round(room * share), room - len(sample)))
        weights = model.arrays["vectors"][WEIGHT * model.width :][: model.width]
        pooled = np.concatenate([_evenly(sample, room - taken), _evenly(more, taken)])
        mixed = pooled[np.random.default_rng(0).permutation(len(pooled))]
        # What the sample has no room for must still be known.
        _keep(model, mixed, np.concatenate([entries, others, sample, more]), weights)
        for name in ("rarities", "central", "phase"):
            own[name] += share * (other.state[name] - own[name])
    for name in ("learnt", "offered"):
        own[name] = min(int(own[name]) + int(other.state[name]), 1 << 29)
    own["taught"] |= other.state["taught"]
    own["margin"] = max(own["margin"], other.state["margin"])
    if other.state["time"] - other.state["first_time"] > 0 and np.isnan(own["time"]):
        own["first_time"], own["time"] = other.state["first_time"], other.state["time"]
    count_merged(model.arrays["control"], other.rows, frames_count_rows=True)
    _lay_timeline(model, model.arrays["timeline"].copy(), int(own["span_bits"]), slice(None))


def by_column(model: Learner) -> Floats:
    """Return the gauges of the columns, by field, signal and column."""
    signals = int(model.state["signals"])
    gauges: Floats = model.arrays["gauges"][:, : signals * model.width]
    return gauges.reshape(GAUGE_FIELDS, signals, model.width)


def of_rows(model: Learner) -> Floats:
    """Return the gauges of the row as a whole."""
    return model.arrays["gauges"][:, int(model.state["signals"]) * model.width :][:, :2]


def kept_rows(model: Learner) -> tuple[_Reals, _Reals]:
    """Return the sample and the entries, scaled."""
    rows = model.arrays["kept"].transpose(0, 2, 1).reshape(-1, model.width).astype(np.float64)
    entries = rows[sample_room(model.capacity) :]
    return rows[: model.state["sampled"]], entries[: model.state["entries"]]


def _places(other: Learner, model: Learner) -> NDArray[np.intp]:
    """Return where the other has each of the model's columns, or -1."""
    theirs = {name: place for place, name in enumerate(other.encoding.features)}
    return np.array([theirs.get(name, -1) for name in model.encoding.features])


def _rescaling(theirs: Any, mine: Any) -> tuple[float, float]:
    """Return the factor and the offset from the scaled values of one column to another's."""
    unit = float(mine["unit"])
    return unit / (float(theirs["unit"]) or np.inf), float(theirs["origin"] - mine["origin"]) * unit


def _codes(other: Learner, place: int, model: Learner, at: int) -> NDArray[np.intp]:
    """Learn another column's names, and return the model's code for each of its codes."""
    mine = model.encoding.categories[at - model.encoding.numbers]
    theirs = other.encoding.categories[place - other.encoding.numbers]
    named = mine.mapping_from(theirs)[: theirs.slots + 1, : mine.slots]
    return np.where(named.any(axis=1), named.argmax(axis=1), mine.slots)


def _translated(rows: _Reals, other: Learner, model: Learner, places: NDArray[np.intp]) -> _Reals:
    moved, columns = np.zeros((len(rows), model.width)), model.arrays["columns"]
    moved[:, model.encoding.numbers :] = -1
    rows = np.nan_to_num(rows)
    for at, place in enumerate(places.tolist()):
        if place >= 0 and at < model.encoding.numbers:
            factor, offset = _rescaling(other.arrays["columns"][place], columns[at])
            moved[:, at] = rows[:, place] * factor + offset
        elif place >= 0:
            codes = _codes(other, place, model, at)
            known = codes[rows[:, place].clip(0, len(codes) - 1).astype(np.intp)]
            moved[:, at] = np.where(rows[:, place] < 0, -1, known)
    return moved.clip(-LARGEST, LARGEST)


def _add_counts(other: Learner, model: Learner, places: NDArray[np.intp]) -> None:
    for at, counts in enumerate(model.arrays["counts"], model.encoding.numbers):
        if (place := int(places[at])) >= 0:
            codes = _codes(other, place, model, at)
            theirs = other.arrays["counts"][place - other.encoding.numbers]
            np.add.at(counts, codes, theirs[: len(codes)])
            counts[-1] += theirs[-1]


def _pool_column(other: Learner, place: int, model: Learner, at: int) -> None:
    mine, theirs = model.arrays["columns"][at], other.arrays["columns"][place]
    if mine["unit"] == 0:
        mine["origin"], mine["unit"], mine["step"] = theirs["origin"], theirs["unit"], -1
    factor, offset = _rescaling(theirs, mine)
    signals = min(model.state["signals"], other.state["signals"])
    gauges, own = by_column(other)[:, :signals, place].astype(np.float64), by_column(model)[..., at]
    if other.arrays["columns"][place]["blamed"]:
        gauges[[HIGH, LOW]] = gauges[[SOUND_HIGH, SOUND_LOW]]
    gauges[_IN_UNITS] = gauges[_IN_UNITS] * factor + offset * np.isin(np.arange(signals), _LEVELS)
    gauges[[VARIANCE, STEP_VARIANCE]] *= factor * factor
    fresh, share = own[COUNT, VALUE] < 1, _pool_gauges(own[:, :signals], gauges)[VALUE]
    mine["quantiles"] += share * (theirs["quantiles"] * factor + offset - mine["quantiles"])
    mine["changes"] += share * (theirs["changes"] - mine["changes"])
    mine["longest_run"] = max(mine["longest_run"], theirs["longest_run"])
    mine["seeded"] |= theirs["seeded"]
    mine["related"] = min(int(mine["related"]) + int(theirs["related"]), MOST_TICKS)
    if fresh:
        mine["baseline"] = theirs["baseline"] * factor + offset
    if (step := theirs["step"] * factor) > 0 and not 0 < mine["step"] < step:
        mine["step"] = step
    hours = model.arrays["hours"][at, : other.arrays["hours"].shape[1]]
    usual = other.arrays["hours"][place, : len(hours)] * factor
    usual[:GAPS_FROM] += offset
    usual[WEEK_FROM:] += offset
    usual[HOUR_SUM:WEEK_FROM] = np.nan  # the present hour is each stream's own
    hours[...] = np.where(np.isnan(hours), usual, hours + np.nan_to_num(share * (usual - hours)))


def _pool_gauges(mine: Floats, theirs: _Reals) -> _Reals:
    """Pool moments and extremes in place. Return the share that the other's rows have in each."""
    count, more = np.maximum(mine[COUNT], 0), np.maximum(theirs[COUNT], 0)
    share: _Reals = more / np.maximum(count + more, 1)
    fresh, both = (count < 1) & (more >= 1), (count >= 1) & (more >= 1)
    pooled, gap = mine.astype(np.float64), theirs[MEAN] - mine[MEAN]
    for field in (MEAN, VARIANCE, STEP_VARIANCE):
        pooled[field] += share * (theirs[field] - mine[field])
    pooled[VARIANCE] += share * (1 - share) * gap * gap
    pooled[COUNT] += more
    pooled[[HIGH, SOUND_HIGH]] = np.maximum(pooled[[HIGH, SOUND_HIGH]], theirs[SOUND_HIGH])
    pooled[[LOW, SOUND_LOW]] = np.minimum(pooled[[LOW, SOUND_LOW]], theirs[SOUND_LOW])
    theirs[[UPWARD, DOWNWARD]] = 0
    mine[...] = np.where(fresh, theirs, np.where(both, pooled, mine)).clip(-1e30, 1e30)
    return share


def _evenly(rows: _Reals, count: int) -> _Reals:
    return rows[np.arange(count) * len(rows) // count] if 0 < count < len(rows) else rows[:count]


def _spread_out(rows: _Reals, count: int, weights: _Reals, numbers: int) -> _Reals:
    """Return up to `count` rows, each as far as can be from those chosen before it."""
    if len(rows) <= count:
        return rows
    chosen, nearest = [0], np.full(len(rows), np.inf)
    while len(chosen) < count:
        gaps = np.abs(rows - rows[chosen[-1]])
        gaps[:, numbers:] = np.minimum(gaps[:, numbers:], 1)
        nearest = np.minimum(nearest, ((gaps * weights) ** 2).sum(axis=1))
        chosen.append(int(nearest.argmax()))
    return rows[chosen]


def _keep(model: Learner, sample: _Reals, entries: _Reals, weights: Any) -> None:
    """Lay rows out as `keep_row` would have."""
    room, own = sample_room(model.capacity), model.state
    most = (model.capacity - room) * 3 // 4
    if len(sample) > room:
        entries = np.concatenate([entries, sample])
    weights = np.where(weights > 0, np.nan_to_num(weights), 1.0)
    parts = _evenly(sample, room), _spread_out(entries, most, weights, model.encoding.numbers)
    rows = np.zeros((model.capacity, model.width))
    for start, part in zip((0, room), parts, strict=True):
        padded = np.concatenate([part, np.repeat(part[-1:], -len(part) % LANES, axis=0)])
        rows[start : start + len(padded)] = padded
    model.arrays["kept"][...] = rows.reshape(-1, LANES, model.width).transpose(0, 2, 1)
    model.arrays["vectors"][WEIGHT * model.width :][: model.width] = weights
    own["sampled"], own["entries"], own["stale"] = *map(len, parts), 1


def _move_alerts(old: Learner, new: Learner, places: dict[int, int]) -> None:
    theirs, mine, raised = old.arrays["alerts"], new.arrays["alerts"], int(old.state["raised"])
    for number in range(max(raised - min(len(theirs), len(mine)), 0), raised):
        mine[number % len(mine)] = theirs[number % len(theirs)]
        alert = mine[number % len(mine)]
        moved = np.array([places.get(column, -1) for column in alert["column"].tolist()])
        alert["column"], alert["strength"] = moved.clip(0), alert["strength"] * (moved >= 0)


def _move_timeline(old: Learner, new: Learner, theirs: list[int], mine: list[int]) -> None:
    _lay_timeline(new, old.arrays["timeline"][:, theirs], int(old.state["span_bits"]), mine)


def _lay_timeline(model: Learner, ranges: Floats, bits: int, columns: Any) -> None:
    """Fill the timeline from stretches of 2 ** bits rows, joined until all the model's rows fit."""
    timeline, wider = model.arrays["timeline"], 0
    while len(timeline) and model.rows >> (bits + wider) >= len(timeline):
        wider += 1
    model.state["span_bits"], timeline[...] = bits + wider, (np.inf, -np.inf)
    if len(timeline) and len(ranges):
        starts = np.arange(0, len(ranges), 1 << wider)[: len(timeline)]
        timeline[: len(starts), columns, 0] = np.minimum.reduceat(ranges[..., 0], starts)
        timeline[: len(starts), columns, 1] = np.maximum.reduceat(ranges[..., 1], starts)
