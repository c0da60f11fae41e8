"""Which step each row falls in."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen, is_text, values_of
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import to_column
from tamis.columns.times import NANOS_IN, NO_TIME, looks_like_time, to_nanos
from tamis.core.errors import InputError
from tamis.core.units import parse_count, parse_duration
from tamis.sieving.aggregates import Ints
from tamis.sieving.runs import LAST_STEP, Runs, round_down, sort_out
from tamis.sql.expressions import Rows, column_of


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
            step = int(step) if step.isdecimal() and len(step) < 40 else float(step)
        if time is None:
            if isinstance(step, str | timedelta):
                raise InputError(f"a step of {step} needs `time`, the column that holds the times")
            return cls(None, min(parse_count(1 if step is None else step, "step"), LAST_STEP))
        if not isinstance(time, str):
            raise InputError(f"`time` is the name of a column, not {type(time).__name__}")
        if step is None:
            raise InputError("`time` needs `step`: a duration such as '1m', or a number")
        if isinstance(step, str | timedelta):
            seconds = parse_duration(step) if isinstance(step, str) else step.total_seconds()
            if not 1 <= round(seconds * 1e9) < LAST_STEP:
                raise InputError(f"a step is from 1ns to 70 years long, not {step}")
            return cls(time, round(seconds * 1e9), timed=True)
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < LAST_STEP:
            raise InputError(f"`step` is a duration such as '1m' or a number above 0, not {step!r}")
        return cls(time, int(step) if int(step) == step else float(step))

    def steps_in(self, length: int | str, what: str) -> int:
        """Return a number of steps, given as such or as a duration."""
        if isinstance(length, str) and length.strip().isdecimal() and len(length) < 40:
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
            return sort_out(rows, np.arange(first_row, first_row + rows.num_rows), int(self.width))
        return sort_out(rows, *self._ticks(column_of(rows, self.time)))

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
        return pa.array(steps * self.width, kind)

    def describe(self, step: int) -> str:
        """Write for people when a step begins."""
        if not self.timed:
            return f"{step * self.width:.15g}"
        try:
            start = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=step * self.width / 1e9)
        except OverflowError:
            return "a time outside the calendar"
        return start.isoformat(sep=" ")

    def _ticks(self, column: pa.Array) -> tuple[Ints, int]:
        """Return whole numbers for times, NO_TIME for none, and how many make a step."""
        kind, width = column.type, self.width
        if self.timed:
            if pa.types.is_timestamp(kind) and width % NANOS_IN[kind.unit] == 0:
                return values_of(column, np.int64, NO_TIME), int(width // NANOS_IN[kind.unit])
            return to_nanos(column), int(width)
        if pa.types.is_temporal(kind) or (is_text(kind) and _starts_with_time(column)):
            raise InputError(f"column {self.time!r} holds times, so write `step` as, say, '1m'")
        if pa.types.is_integer(kind) and isinstance(width, int):
            return values_of(column.cast(pa.int64(), safe=False), np.int64, NO_TIME), width
        steps = np.empty(len(column), np.int64)
        round_down(frozen(to_numbers(column)), float(width), steps)
        return steps, 1


def _starts_with_time(texts: pa.Array) -> bool:
    return any(looks_like_time(cell or "") for cell in texts[:1].to_pylist())
