"""Which step each time falls in, and the step that a stream's first times suggest.

Times are handled as whole ticks: nanoseconds for moments, millionths for plain numbers, and the
row's number where there are no times.
"""

from datetime import timedelta
from numbers import Real
from typing import Any, Literal, Self, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import is_text
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import to_column
from tamis.columns.times import NO_TIME, to_nanos
from tamis.columns.zones import LocalTime
from tamis.core.errors import InputError
from tamis.core.units import parse_duration, parse_months, parse_zone
from tamis.core.wording import counted

Ints = NDArray[np.int64]
Scale = Literal["rows", "numbers", "moments"]
_TICKS_IN_ONE = 10**6
_LARGEST_NUMBER = 4e12
_EPOCH_SECONDS = 5e8  # larger numbers are moments, unless the step is a number
_SECOND = 10**9
_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_DAY, _WEEK = _UNITS["d"] * _SECOND, _UNITS["w"] * _SECOND
_FIRST_MONDAY = 4 * _DAY
_USUAL_SECONDS = [
    *(size * 10.0**power for power in range(-6, 0) for size in (1, 2, 2.5, 5)),
    *(size * unit for unit in (1, 60) for size in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(hours * 3600 for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168)),
]


class Step(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """Steps of `width` ticks, or calendar months, of which one starts at `origin`.

    A step that was not given but found takes the times nearest to its start, so that a clock's
    jitter leaves no step empty.

    >>> step = Step.parse("1h", "moments")
    >>> step.index(to_nanos(["1970-01-01 02:59"])).tolist(), step.describe(48)
    ([2], '2d')
    """

    scale: Scale
    width: int = 1
    origin: int = 0
    months: bool = False
    nearest: bool = False
    zone: str | None = None
    """The zone whose clocks steps of over an hour follow."""

    def __post_init__(self) -> None:
        most = 1200 if self.months else 2**61
        if not (0 < self.width <= most and abs(self.origin) <= most):
            raise InputError("a step is longer than 0, and at most 70 years")
        parse_zone(self.zone or "UTC")

    @classmethod
    def parse(cls, step: str | float, scale: Scale, zone: str | None = None) -> Self:
        """Read a step as `given_step` left it, for times of this scale."""
        if not isinstance(step, str):
            if scale == "moments":
                raise InputError(f"the times are dates, so give a step such as '1h', not {step:g}")
            if scale == "rows" and step % 1:
                raise InputError(f"without times a step is a number of rows, not {step:g}")
            return cls(scale, round(step * (_TICKS_IN_ONE if scale == "numbers" else 1)))
        if scale == "rows":
            raise InputError(f"a step of {step} needs times (--time)")
        if months := parse_months(step):
            return cls(scale, months, months=True, zone=zone)
        width = round(parse_duration(step) * _SECOND)
        zone = zone if width > _UNITS["h"] * _SECOND else None
        return cls(scale, width, 0 if width % _WEEK else _FIRST_MONDAY, zone=zone)

    @classmethod
    def suggested(cls, ticks: Ints, scale: Scale) -> Self:
        """Return the usual gap between these times, made round where it nearly is."""
        gaps = np.sort(np.diff(np.unique(ticks) // 2)).tolist() if len(ticks) else []
        if not gaps:
            return cls(scale, _SECOND if scale == "moments" else _TICKS_IN_ONE, nearest=True)
        width = min(max(2 * gaps[(len(gaps) - 1) // 2], 1), 2**61)
        if scale == "moments":
            months = round(width / _DAY / 30.44)
            if months and abs(width / _DAY - 30.44 * months) < 2.6:
                first = cls(scale, months=True, nearest=True).index_of(int(ticks[0]))
                return cls(scale, months, first % months, months=True, nearest=True)
            usual = min(_USUAL_SECONDS, key=lambda seconds: abs(np.log(seconds * _SECOND / width)))
            width = round(usual * _SECOND) if abs(usual * _SECOND / width - 1) < 0.08 else width
        origin = int(ticks[0]) % width
        aligned = min(origin, width - origin) < width / 20 and len(set(ticks % width)) > 1
        return cls(scale, width, 0 if aligned else origin, nearest=True)

    def index(self, ticks: Ints) -> Ints:
        """Return the step of each time."""
        if self.zone:
            ticks = LocalTime(self.zone).to_wall(ticks)
        if self.months:
            # Half a day on, so that midnight on the 1st in a zone east of UTC is in its own month.
            months = (ticks + self.nearest * _DAY // 2).view("M8[ns]").astype("M8[M]")
            return (months.view(np.int64) - self.origin) // self.width
        if self.width == 1 and not self.origin:
            return ticks
        return (ticks - (self.origin - self.nearest * (self.width // 2))) // self.width

    def index_of(self, tick: int) -> int:
        """Like `index`, for one time."""
        if self.months or self.zone:
            return int(self.index(np.array([tick]))[0])
        return int(self.index(cast(Ints, tick)))

    def ticks(self, steps: Ints) -> Ints:
        """Return when steps start."""
        ticks = steps * self.width + self.origin
        if self.months:
            ticks = ticks.astype("M8[M]").astype("M8[ns]").view(np.int64)
        return LocalTime(self.zone).to_utc(ticks) if self.zone else ticks

    def starts(self, steps: Ints) -> pa.Array:
        """Like `ticks`, as the user's kind of time."""
        if self.scale == "moments":
            return pa.array(self.ticks(steps), pa.timestamp("ns", self.zone or "UTC"))
        return pa.array(self.ticks(steps) / _TICKS_IN_ONE)

    def written(self, steps: Ints) -> list[str | float]:
        """Like `starts`, as plain values. Moments are text, no finer than they need."""
        ticks = self.ticks(steps)
        if self.scale != "moments":
            return list((ticks / _TICKS_IN_ONE).tolist())
        if self.zone:
            return [start.isoformat() for start in self.starts(steps).to_pylist()]
        unit: Any = "D" if not (ticks % _DAY).any() else "us" if (ticks % _SECOND).any() else "s"
        return list(np.datetime_as_string(ticks.view("M8[ns]"), unit, "UTC").tolist())

    def calendar_seasons(self) -> list[int]:
        """Return the steps in a day and a week, or in a year of months, where they are whole."""
        lengths = (12,) if self.months else (_DAY, _WEEK) if self.scale == "moments" else ()
        return [
            size // self.width for size in lengths if size % self.width == 0 < size - self.width
        ]

    def describe(self, count: int = 1) -> str:
        """Write the length of so many steps."""
        length = count * self.width
        if self.months:
            return f"{length}mo" if length % 12 else f"{length // 12}y"
        if self.scale != "moments":
            return (
                f"{length / _TICKS_IN_ONE:g}" if self.scale == "numbers" else counted(length, "row")
            )
        unit = next((unit for unit, size in _UNITS.items() if length % (size * _SECOND) == 0), "s")
        return f"{length / (_UNITS[unit] * _SECOND):g}{unit}"


def given_step(step: str | float | timedelta | None) -> str | float | None:
    """Check a user's step, and return it as a number or as the text of a duration."""
    if isinstance(step, timedelta):
        step = f"{step.total_seconds():f}s"
    if isinstance(step, str) and not step.strip().replace(".", "", 1).isdecimal():
        Step.parse(step, "moments")
        return step
    if step is None:
        return None
    if isinstance(step, bool) or not isinstance(step, str | Real) or not 0 < float(step) < 1e12:
        raise InputError(f"a step is a duration such as '1h' or a number above 0, not {step!r}")
    return float(step)


def read_times(
    values: Any, step: str | float | None, scale: Scale | None, zone: str | None
) -> tuple[Ints, Scale]:
    """Return the ticks of times, and their scale, which is `scale` if that is known."""
    column = to_column(values)
    numbers = None
    if scale != "moments" and not isinstance(step, str) and not pa.types.is_temporal(column.type):
        numbers = to_numbers(column)
        dated = is_text(column.type) and np.isnan(numbers[0])
        if scale is None and (dated or (step is None and numbers[0] > _EPOCH_SECONDS)):
            numbers = None
    if numbers is None:
        ticks = to_nanos(column, LocalTime(zone) if zone else None)
    else:
        usable = np.abs(numbers) < _LARGEST_NUMBER
        parts, wholes = np.modf(np.where(usable, numbers, 0))  # as floats, ticks would be rounded
        ticks = wholes.astype(np.int64) * _TICKS_IN_ONE + np.rint(parts * _TICKS_IN_ONE).astype(int)
        ticks[~usable] = NO_TIME
    if (unread := ticks == NO_TIME).any():
        row = int(unread.argmax())
        raise InputError(f"the time of row {row} is missing or unreadable: {column[row]}")
    return ticks, "moments" if numbers is None else "numbers"
