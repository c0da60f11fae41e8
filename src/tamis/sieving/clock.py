"""Which step each row falls in."""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import frozen, is_text, values_of
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import to_column
from tamis.columns.times import NANOS_IN, NO_TIME, looks_like_time, to_nanos
from tamis.columns.zones import LocalTime
from tamis.core.errors import InputError
from tamis.core.units import parse_count, parse_duration, parse_months, parse_zone
from tamis.sieving.aggregates import Ints
from tamis.sieving.runs import LAST_STEP, Runs, round_down, sort_out
from tamis.sql.expressions import Rows, column_of

_HOUR = 3600 * 10**9
_MONTH = 2_629_746 * 10**9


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
    months: int = 0
    """A step's length in months, if it follows the calendar. `width` is then their mean length."""
    zone: str | None = None
    """The zone of times that have none. Steps of over an hour follow its clocks."""

    @classmethod
    def of(
        cls, time: str | None, step: str | float | timedelta | None, zone: str | None = None
    ) -> "Clock":
        """Read the options `time`, `step` and `timezone`."""
        zone = zone if zone is not None and parse_zone(zone) is not UTC else None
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
        if isinstance(step, str) and (months := parse_months(step)):
            return cls(time, months * _MONTH, timed=True, months=months, zone=zone)
        if isinstance(step, str | timedelta):
            seconds = parse_duration(step) if isinstance(step, str) else step.total_seconds()
            if not 1 <= round(seconds * 1e9) < LAST_STEP:
                raise InputError(f"a step is from 1ns to 70 years long, not {step}")
            return cls(time, round(seconds * 1e9), timed=True, zone=zone)
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < LAST_STEP:
            raise InputError(f"`step` is a duration such as '1m' or a number above 0, not {step!r}")
        return cls(time, int(step) if int(step) == step else float(step))

    def steps_in(self, length: int | str, what: str) -> int:
        """Return a number of steps, given as such or as a duration."""
        if isinstance(length, str) and length.strip().isdecimal() and len(length) < 40:
            length = int(length)
        if not (isinstance(length, str) and self.timed):
            return parse_count(length, what)
        months = parse_months(length) if self.months else 0
        steps = (months * _MONTH or parse_duration(length) * 1e9) / self.width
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
        clock = replace(self, time="at")
        steps = clock.runs(pa.table({"at": to_column([moment])})).steps
        if not len(steps):
            raise InputError(f"`since` and `until` are {'times' if self.timed else 'numbers'}")
        return int(steps[0])

    def starts(self, steps: Ints) -> pa.Array:
        """Return when steps begin."""
        if not self.timed:
            return pa.array(steps * self.width)
        if self.months:
            starts = (steps * self.months).astype("datetime64[M]").astype("datetime64[ns]")
        nanos = starts.view(np.int64) if self.months else steps * int(self.width)
        return pa.array(
            self._wall.to_utc(nanos) if self._wall else nanos, pa.timestamp("ns", "UTC")
        )

    def describe(self, step: int) -> str:
        """Write for people when a step begins."""
        if not self.timed:
            return f"{step * self.width:.15g}"
        try:
            zone = parse_zone(self.zone or "UTC")
            years, month = divmod(step * self.months, 12)
            start = datetime(1970 + years, month + 1, 1, tzinfo=zone if self._wall else UTC)
            start += timedelta(seconds=0 if self.months else step * self.width / 1e9)
            return start.astimezone(zone).isoformat(sep=" ")
        except (OverflowError, ValueError):
            return "a time outside the calendar"

    @property
    def _wall(self) -> LocalTime | None:
        """The clocks that steps follow. Shorter steps would repeat when the clocks go back."""
        return LocalTime(self.zone) if self.zone and self.width > _HOUR else None

    def _ticks(self, column: pa.Array) -> tuple[Ints, int]:
        """Return whole numbers for times, NO_TIME for none, and how many make a step."""
        kind, width = column.type, self.width
        if self.months or self.zone:
            nanos = to_nanos(column, LocalTime(self.zone) if self.zone else None)
            nanos = self._wall.to_wall(nanos) if self._wall else nanos
            if self.months:
                return nanos.view("datetime64[ns]").astype("datetime64[M]").view(
                    np.int64
                ), self.months
            return nanos, int(width)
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
