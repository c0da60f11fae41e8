"""Which step each row falls in."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.batch.buffers import array_of, is_text, values_of
from tamis.batch.numbers import to_numbers
from tamis.batch.tables import to_column
from tamis.batch.times import NO_TIME, looks_like_time, to_nanos
from tamis.errors import InputError
from tamis.sieving.expressions import Rows, column_of
from tamis.sieving.tally_kernels import Ints, find_runs
from tamis.units import parse_count, parse_duration

_NANOS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_LAST_STEP = 2**61


class Runs(NamedTuple):
    """Rows in stretches that share a step: run r is rows bounds[r] to bounds[r + 1]."""

    rows: Rows
    steps: Ints
    bounds: Ints
    timed: NDArray[np.bool_] | None = None
    """Which of the rows given had a time, if any lacked one."""

    def by_row(self) -> Ints:
        """Return the step of each row."""
        if len(self.steps) == self.rows.num_rows:
            return self.steps
        return np.repeat(self.steps, np.diff(self.bounds))


@dataclass(frozen=True)
class Clock:
    """Cuts a stream into steps, counted from 1970 in UTC, from 0, or from the first row.

    >>> Clock.of("at", 10).runs(pa.table({"at": [3, 7, 31]})).steps
    array([0, 3])
    """

    time: str | None
    width: int | float
    """A step's length: nanoseconds if `timed`, rows without `time`, else the column's units."""
    timed: bool = False

    @classmethod
    def of(cls, time: str | None, step: str | float | timedelta | None) -> "Clock":
        """Read the options `time` and `step`."""
        if isinstance(step, str) and step.replace(".", "", 1).isdecimal():
            step = int(step) if step.isdecimal() else float(step)
        if time is None:
            if isinstance(step, str | timedelta):
                raise InputError(f"a step of {step} needs `time`, the column that holds the times")
            return cls(None, min(parse_count(1 if step is None else step, "step"), _LAST_STEP))
        if not isinstance(time, str):
            raise InputError(f"`time` is the name of a column, not {type(time).__name__}")
        if step is None:
            raise InputError("`time` needs `step`: a duration such as '1m', or a number")
        if isinstance(step, str | timedelta):
            seconds = parse_duration(step) if isinstance(step, str) else step.total_seconds()
            if not 1 <= round(seconds * 1e9) < _LAST_STEP:
                raise InputError(f"a step is from 1ns to 70 years long, not {step}")
            return cls(time, round(seconds * 1e9), timed=True)
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < _LAST_STEP:
            raise InputError(f"`step` is a duration such as '1m' or a number above 0, not {step!r}")
        return cls(time, int(step) if int(step) == step else float(step))

    def steps_in(self, length: int | str, what: str) -> int:
        """Return a number of steps, given as such or as a duration."""
        if isinstance(length, str) and length.strip().isdecimal():
            length = int(length)
        if not (isinstance(length, str) and self.timed):
            return parse_count(length, what)
        steps = parse_duration(length) * 1e9 / self.width
        if not math.isclose(steps, round(steps)):
            raise InputError(f"a {what} of {length} is not a whole number of steps")
        return round(steps)

    def runs(self, rows: Rows, first_row: int = 0) -> Runs:
        """Return the rows that have a time, in runs."""
        if self.time is None:
            return self._by_position(rows, first_row)
        ticks, width, timeless = self._ticks(column_of(rows, self.time))
        timed = ticks != NO_TIME if timeless else None
        if timed is not None:
            rows, ticks = rows.filter(array_of(timed)), ticks[timed]
        steps, bounds = np.empty(len(ticks), np.int64), np.empty(len(ticks) + 1, np.int64)
        count = find_runs(frozen(ticks), width, steps, bounds)
        return Runs(rows, steps[:count], bounds[: count + 1], timed)

    def step_at(self, moment: Any) -> int:
        """Return the step that holds one time, number or row number."""
        if not self.timed and isinstance(moment, str):
            moment = to_numbers(to_column([moment]))[0]
        clock = Clock("at", self.width, self.timed)
        steps = clock.runs(pa.table({"at": to_column([moment])})).steps
        if not len(steps):
            raise InputError(f"`since` and `until` are {'times' if self.timed else 'numbers'}")
        return int(steps[0])

    def starts(self, steps: Ints) -> pa.Array:
        """Return when steps begin."""
        kind = pa.timestamp("ns", "UTC") if self.timed else None
        return array_of(steps * self.width, kind=kind)

    def describe(self, step: int) -> str:
        """Write for people when a step begins."""
        if not self.timed:
            return f"{step * self.width:.15g}"
        try:
            start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=step * self.width / 1e9)
        except OverflowError:
            return "a time outside the calendar"
        return start.isoformat(sep=" ")

    def _by_position(self, rows: Rows, first_row: int) -> Runs:
        width, stop = int(self.width), first_row + rows.num_rows
        steps = np.arange(first_row // width, -(-stop // width) if rows.num_rows else 0)
        bounds = np.append(np.maximum(steps * width - first_row, 0), rows.num_rows)
        return Runs(rows, steps, bounds)

    def _ticks(self, column: pa.Array) -> tuple[Ints, int, bool]:
        """Return whole numbers for times, how many make a step, and whether any may be NO_TIME."""
        kind, width = column.type, self.width
        if self.timed:
            if pa.types.is_timestamp(kind) and width % _NANOS_IN[kind.unit] == 0:
                ticks = values_of(column, np.int64, NO_TIME)
                return ticks, int(width // _NANOS_IN[kind.unit]), column.null_count > 0
            ticks = to_nanos(column)
        elif pa.types.is_temporal(kind) or (is_text(kind) and _starts_with_time(column)):
            raise InputError(f"column {self.time!r} holds times, so write `step` as, say, '1m'")
        elif pa.types.is_integer(kind) and isinstance(width, int):
            ticks = values_of(column.cast(pa.int64(), safe=False), np.int64, NO_TIME)
            return ticks, width, column.null_count > 0
        else:
            ticks, width = _round_down(to_numbers(column) / width), 1
        return ticks, int(width), bool((ticks == NO_TIME).any())


def _starts_with_time(texts: pa.Array) -> bool:
    return any(looks_like_time(cell or "") for cell in texts[:1].to_pylist())


def _round_down(steps: Any) -> Ints:
    # 0.3 / 0.1 is just under 3, yet 0.3 begins step 3.
    lifted = np.floor(steps + np.abs(steps) * 4e-16).clip(-_LAST_STEP, _LAST_STEP)
    ticks: Ints = np.where(np.isfinite(steps), lifted, NO_TIME).astype(np.int64)
    return ticks


def frozen(array: Any) -> Any:
    """Return a read-only view, so that a kernel is compiled once for NumPy's arrays and Arrow's."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
