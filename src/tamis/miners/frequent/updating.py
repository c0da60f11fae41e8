"""Checking a batch as a whole, and then counting it a part at a time."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import is_text
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import find_column, in_parts, to_column, to_table
from tamis.columns.times import NO_TIME, to_nanos
from tamis.columns.zones import LocalTime
from tamis.core.budget import too_small
from tamis.core.errors import InputError
from tamis.miners.frequent.baskets import LARGEST_BASKET, Baskets, groups_of
from tamis.miners.frequent.encoding import Coded, Keys, Mask, both
from tamis.miners.frequent.items import LIST_PART, Columns, columns_of, is_table, read_items
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.state import Sketch, budget_for
from tamis.miners.frequent.table import Reals

HEAVIEST_ROW = 1e30
_ROWS_AT_ONCE = 2**16


class Extras(NamedTuple):
    """What comes with each row, beside its item. None stands for the same in every row."""

    present: Mask | None = None
    times: NDArray[np.int64] | None = None
    weights: Reals | None = None

    def part(self, start: int, stop: int) -> "Extras":
        if self.present is None and self.times is None and self.weights is None:
            return self
        parts: Any = (None if column is None else column[start:stop] for column in self)
        return Extras(*parts)


_NO_EXTRAS = Extras()


def count_batch(sketch: Sketch, values: Any, time: Any, weights: Any, skip_long: bool) -> Sketch:
    """Count a batch. Return the model, which may be a new one."""
    settings = sketch.settings
    if hasattr(values, "__next__"):
        parts = in_parts(values, time, weights)
        if isinstance(parts, list):
            values = parts[0]
        else:  # they go to a twin, since a later table may be refused
            sketch = sketch.copy()
            for table in parts:
                sketch = count_batch(sketch, table, time, weights, skip_long)
            return sketch
    if time is None and weights is None and _is_long_list_of_text(values, sketch):
        # Parts are encoded within the cache. They go to a twin, since a later one may be refused.
        sketch = sketch.copy()
        for start in range(0, len(values), LIST_PART):
            sketch = count_batch(sketch, values[start : start + LIST_PART], None, None, skip_long)
        return sketch
    columns, time, weights = split_columns(settings, values, time, weights)
    pieces: Sequence[Any]
    if settings.baskets:
        pieces = [Baskets(columns)]
        form = pieces[0].form
    else:
        form, pieces = read_items(columns, sketch.form, bool(settings.tolerance))
    extras = _NO_EXTRAS
    if weights is not None or settings.time_need:
        extras = read_extras(settings, sum(map(len, pieces)), time, weights)
    sketch = sketch.with_form(form)
    count_pieces(sketch, pieces, extras, skip_long)
    return sketch


def count_pieces(
    sketch: Sketch, pieces: Sequence[Any], extras: Extras, skip_long: bool = False
) -> None:
    """Count keys or baskets of the model's form, once all are known to fit."""
    checked, start, longest = [], 0, sketch.sizes.geometry.longest
    for piece in pieces:
        stop = start + len(piece)
        part, start = extras.part(start, stop), stop
        present = both(piece.present, part.present)
        fits = not sketch.settings.baskets and piece.none_longer_than(longest)
        too_long = None if fits else _too_long(sketch, piece, present, skip_long)
        checked.append((piece, part, present, too_long))
    clock = sketch.timeline.clock
    for piece, part, present, too_long in checked:
        if present is not None:
            clock["missing"] += len(present) - np.count_nonzero(present)
        if too_long is not None:
            clock["too_long"] += np.count_nonzero(too_long)
            present = both(present, ~too_long)
        note_fractions(sketch, part.weights, present)
        counter: Any = _count_baskets if sketch.settings.baskets else _count_keys
        counter(sketch, piece, part if present is None else part._replace(present=present))


def read_extras(settings: Settings, rows: int, time: Any, weights: Any) -> Extras:
    """Check the times and weights of some rows. A row that lacks one is missing."""
    present = times = None
    if settings.time_need and rows:
        if time is None:
            raise InputError(f"{settings.time_need} needs a time column; give it as time=")
        given = time if _is_column(time) else [time]
        times = _one_a_row(_read_times(given, settings.timezone), time, rows, "times")
        present = times != NO_TIME
    if weights is not None:
        weights = _one_a_row(read_weights(weights), weights, rows, "weights")
        present = both(present, ~np.isnan(weights))
    return Extras(None if present is None or present.all() else present, times, weights)


def _read_times(values: Any, zone: str) -> NDArray[np.int64]:
    times = to_nanos(values, None if zone == "UTC" else LocalTime(zone))
    if len(times) and times.max() == NO_TIME:
        given = to_column(values).drop_null()
        if len(given) and is_text(given.type):
            raise InputError(f"{given[0].as_py()!r:.60} is not a time")
    return times


def read_weights(weights: Any) -> Reals:
    if type(weights) is np.ndarray and weights.ndim == 1 and weights.dtype.kind in "iuf":
        numbers = weights.astype(np.float64, copy=False)
    else:
        column = to_column(weights if _is_column(weights) else [weights])
        if is_text(column.type) or pa.types.is_nested(column.type):
            raise InputError(f"weights must be numbers, not {column.type}")
        numbers = to_numbers(column)
    if (numbers < 0).any():
        raise InputError(f"a weight cannot be negative, but one is {numbers[numbers < 0][0]:g}")
    if (numbers > HEAVIEST_ROW).any():
        raise InputError(f"a weight must be finite, and at most {HEAVIEST_ROW:g}")
    return numbers


def note_fractions(sketch: Sketch, weights: Reals | None, present: Mask | None) -> None:
    if weights is not None and not sketch.timeline.clock["fractional"]:
        fractions: Any = both(weights != np.floor(weights), present)
        sketch.timeline.clock["fractional"] = fractions.any()


def _count_keys(sketch: Sketch, keys: Keys | Coded, extras: Extras) -> None:
    rows, step = len(keys), _ROWS_AT_ONCE
    if extras.present is None and extras.weights is None and sketch.timeline.only_counts():
        step = max(rows, 1)  # nothing is then made for each row
    for start in range(0, rows, step):
        present, times, weights = extras.part(start, start + step)
        count = min(step, rows - start)
        if present is not None:
            count = int(np.count_nonzero(present))
            times = times if times is None else times.compress(present)
            weights = weights if weights is None else weights.compress(present)
        mend = sketch.before_counting()
        try:
            runs, weights = sketch.timeline.plan(count, None, times, weights)
            if sketch.form and count:
                sketch.counters.count(keys.batch(weights, start, present), runs)
        except BaseException:
            mend()
            raise


def _count_baskets(sketch: Sketch, baskets: Baskets, extras: Extras) -> None:
    wanted: Any = extras.present
    for start, stop in baskets.slices(wanted):
        part = extras.part(start, stop)
        by_time = sketch.settings.per and part.times is not None
        groups = groups_of(np.asarray(part.times), sketch.settings) if by_time else None
        keys, counts = baskets.keys(start, stop, wanted, groups)
        firsts, mend = np.append(0, np.cumsum(counts)), sketch.before_counting()
        try:
            runs, weights = sketch.timeline.plan(stop - start, *part, groups)
            runs["start"], runs["stop"] = firsts[runs["start"]], firsts[runs["stop"]]
            weights = np.repeat(weights, counts) if len(weights) else weights
            if sketch.form:
                sketch.counters.count(keys.batch(weights), runs)
        except BaseException:
            mend()
            raise


def split_columns(
    settings: Settings, values: Any, time: Any, weights: Any
) -> tuple[Columns, Any, Any]:
    """Take the item's columns from a table, and the times and weights that are given by name."""
    of_lists = settings.baskets and isinstance(values, list | tuple | np.ndarray)
    if of_lists and not (len(values) and isinstance(values[0], Mapping)):
        return {"x0": values}, time, weights
    given, others = [time, weights], []
    if (isinstance(time, str) or isinstance(weights, str)) and is_table(values):
        values = to_table(values)
        for index, extra in enumerate(given):
            if isinstance(extra, str) and not extra[:1].isdigit():
                others.append(find_column(values.column_names, extra))
                given[index] = values[others[-1]]
    return columns_of(values, settings.item, others), given[0], given[1]


def _is_long_list_of_text(values: Any, sketch: Sketch) -> bool:
    long = type(values) is list and len(values) > max(LIST_PART, sketch.memory // 16)
    return long and type(values[0]) is str


def _is_column(values: Any) -> bool:
    return (
        isinstance(values, Sized) and not isinstance(values, str) and getattr(values, "ndim", 1) > 0
    )


def _one_a_row(column: NDArray[Any], given: Any, rows: int, what: str) -> NDArray[Any]:
    if not _is_column(given):
        return np.repeat(column, rows)
    if len(column) != rows:
        raise InputError(f"there are {rows:,} items but {len(column):,} {what}")
    return column


def _too_long(sketch: Sketch, piece: Any, present: Mask | None, skip: bool) -> Mask:
    """Return the rows that the tables cannot take, or refuse them."""
    lengths = piece.lengths() * (True if present is None else present)
    too_long: Mask = lengths > sketch.sizes.geometry.longest
    if too_long.any() and not skip:
        length = int(lengths.max())
        least = budget_for(sketch.settings, sketch.form, sketch.memory, longest=length)
        what = "a pair of items" if sketch.settings.baskets else "an item"
        raise too_small(sketch.memory, f"{what} of {length:,} bytes", least)
    if isinstance(piece, Baskets):
        crowded: Any = both(piece.sizes > LARGEST_BASKET, present)
        if crowded.any() and not skip:
            raise InputError(
                f"a basket has {piece.sizes.max():,} items; the most taken is {LARGEST_BASKET:,}"
            )
        too_long |= crowded
    return too_long
