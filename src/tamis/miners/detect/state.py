"""A detector's settings, its arrays, and what a snapshot of them must hold.

Kernels see each number column as `(value - origin) * unit` in float32, so that neither a large
offset nor a tiny unit costs precision.
"""

from enum import IntEnum
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import fields_of, require, within
from tamis.core.granularity import control_shapes
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import Span
from tamis.jit.lanes import LANES

F = np.float32
"""Kernels wrap their constants in this, since a plain one would make the arithmetic double."""
Floats = NDArray[np.float32]
Records = NDArray[Any]

DEFAULT_SENSITIVITY, LEAST_SENSITIVITY, MOST_SENSITIVITY = 1e-5, 1e-12, 0.1
DEFAULT_SETTLE = Span(1000.0, timed=False)


class Settings(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The options of a `Detector`. A `settle` of None is never."""

    sensitivity: Annotated[float, msgspec.Meta(ge=LEAST_SENSITIVITY, le=MOST_SENSITIVITY)] = (
        DEFAULT_SENSITIVITY
    )
    settle: Span | None = DEFAULT_SETTLE


# What is done with a row.
LEARN, WATCH, SCORE = range(3)

# The arrays, by their places in the buffer.
CONTROL_AT, TRACE_AT, STATE_AT, COLUMNS_AT, ALERTS_AT = range(5)
GAUGES_AT, KEPT_AT, VECTORS_AT, PRECISION_AT, COUNTS_AT, HOURS_AT, TIMELINE_AT = range(5, 12)

# The signals of a column, most useful first: a small budget has only the first few.
VALUE, LEVEL, JUMP, SHIFT, RELATION, NOISE, HOUR, SLOW, RELATION_LEVEL, QUICK, HOUR_LEVEL = range(
    11
)
SIGNALS = 11
STUCK, COMBINATION = SIGNALS, SIGNALS + 1  # further causes of blame, which have no column's gauge
RATES = np.array([1, 1 / 16, 1, 1 / 16, 1, 1 / 32, 1, 1 / 64, 1 / 16, 1 / 4, 1 / 8], F)
"""The weight of the newest row in each signal."""
RARITY, NOVELTY = range(2)  # the signals of a whole row, whose gauges follow those of the columns

# The fields of a gauge, which knows what is usual for one signal.
SIGNAL, LAST, COUNT, MEAN, VARIANCE, STEP_VARIANCE = range(6)
HIGH, LOW, SOUND_HIGH, SOUND_LOW, UPWARD, DOWNWARD = range(6, 12)
GAUGE_FIELDS = 12

# The vectors, which have a cell for each column.
POINT, WEIGHT, CENTRE, ROW_WEIGHT, OFFSET, PULL = range(6)
VECTOR_FIELDS = 6

LARGEST = F(1e12)  # of a scaled value, so that sums of squares stay finite
DAY, WEEK = 24, 168
# A column's row of hours has its mean at each hour of the day, its mean gap from what was usual at
# each, four cells on the present hour, the stream's age in days when it last settled, and perhaps
# its mean at each hour of the week.
GAPS_FROM = DAY
HOUR_SUM, HOUR_GAPS, HOUR_ROWS, HOUR_WEIGHT, SETTLED_DAY, WEEK_FROM = range(2 * DAY, 2 * DAY + 6)

MOST_BLAMED = 3
TICK, MOST_TICKS = 32, 255
"""A count of rows that must fit a byte is kept in ticks of so many rows."""


class Status(IntEnum):
    """How an alert stands."""

    OPEN = 0
    CLOSED = 1
    SETTLED = 2
    ACCEPTED = 3
    DAILY = 4


STATE = np.dtype(
    [
        ("settle", "<f8"),  # infinite for never
        ("first_time", "<f8"),
        ("time", "<f8"),
        ("raised", "<i8"),
        ("alarm_rows", "<i8"),
        ("threshold", "<f4"),  # the score that opens an alert
        ("limit", "<f4"),  # the deviation that has this score
        ("log_tests", "<f4"),
        ("rarities", "<f4", (3,)),  # the median, and the 90th and 99th percentiles
        ("central", "<f4"),  # nine rows in ten are nearer to the centre than this
        ("margin", "<f4"),  # the widest that a column's tails ask for on its records
        ("coarsest", "<f4"),  # the longest distance that a usual step of one column makes
        ("phase", "<f4"),  # where in its hour the average row comes
        ("unjudged", "<f4"),  # the rows for which some columns still learn a daily cycle
        ("hour", "<i4"),
        ("signals", "<i4"),
        ("numbers", "<i4"),
        ("learnt", "<i4"),  # this count and the next do not grow without end
        ("offered", "<i4"),
        ("sampled", "<i4"),
        ("entries", "<i4"),
        ("calm", "<i4"),
        ("patience", "<i4"),
        ("span_bits", "u1"),  # a stretch of the timeline has 2 ** span_bits rows
        ("settle_timed", "u1"),
        ("taught", "u1"),
        ("stale", "u1"),
        ("open", "u1"),
        ("relations_held", "u1"),  # the open alert blames a column that others explain
        ("whole_row", "u1"),  # the open alert rests on the row as a whole
    ],
    align=True,
)
COLUMN = np.dtype(
    [
        ("origin", "<f8"),
        ("unit", "<f4"),  # 0 until it has had a value
        ("quantiles", "<f4", (5,)),  # those that are 2 and 1 deviations out in a normal law
        ("sides", "<f4", (2,)),  # factors on its weight, for a value below and above the median
        ("slack", "<f4"),  # its gap from what others imply, over its pull; NaN if they say little
        ("baseline", "<f4"),
        ("reach", "<f4"),  # how far from its level one value may pull its means
        ("step", "<f4"),  # the least change seen; negative while that is only a guess
        ("changes", "<f4"),  # the share of rows that differ from the one before
        ("run", "<f4"),
        ("longest_run", "<f4"),
        ("displacement", "<f4"),
        ("returned", "<f4"),  # the evidence that the displacement is over
        ("former", "<f4"),  # another normal level: the one before the last settling, or accepted
        ("blamed", "<u2"),  # a bit for each cause
        ("displaced_rows", "u1"),
        ("seeded", "u1"),
        ("settlings", "u1"),
        ("relearning", "u1"),  # it is one of those that learn a daily cycle
        ("awaited", "u1"),  # the ticks at an accepted level that it has yet to learn
        ("related", "u1"),  # the ticks in which other columns have explained it
    ],
    align=True,
)
ALERT = np.dtype(
    [
        ("serial", "<i8"),
        ("start_row", "<i8"),
        ("end_row", "<i8"),
        ("start", "<f8"),
        ("end", "<f8"),
        ("seen", "<f8", (MOST_BLAMED,)),
        ("usual", "<f8", (MOST_BLAMED,)),
        ("strength", "<f4", (MOST_BLAMED,)),  # 0 where the place is free
        ("peak", "<f4"),
        ("column", "<u2", (MOST_BLAMED,)),
        ("cause", "u1", (MOST_BLAMED,)),
        ("status", "u1"),
    ],
    align=True,
)
_FLOAT = np.dtype("<f4")
_FIXED_BYTES = 3072
_MOST_RELATED = 64
_MOST_ALERTS, _MOST_STRETCHES, _LEAST_STRETCHES = 4096, 512, 16
BUDGETED = ("trace", "alerts")


def signals_for(memory: int, width: int) -> int:
    """Return how many signals of each column a budget affords. Spare lanes come free."""
    wanted = (memory - _FIXED_BYTES) // (4 * GAUGE_FIELDS * _FLOAT.itemsize * width)
    return min((_padded(max(wanted, 2) * width + 2) - 2) // width, SIGNALS)


def sample_room(capacity: int) -> int:
    """Return how many of the kept rows are the sample. The rest are entries."""
    return (capacity - _padded(capacity // 8)) if capacity else 0


def shapes(memory: int, numbers: int, slots: list[int], capacity: int) -> Shapes:
    """Return the arrays for so many number columns, and columns of categories with these slots."""
    width, spare = numbers + len(slots), max(memory - _FIXED_BYTES, 0)
    related = 1 < numbers <= _MOST_RELATED and 4 * numbers**2 <= memory // 8
    hours = next(h for h in (WEEK_FROM + WEEK, WEEK_FROM, 0) if 4 * h * width <= spare // 8)
    hours *= signals_for(memory, width) > HOUR
    stretches = min(spare // 10 // (16 * (width + 2)) * 2, _MOST_STRETCHES)
    return {
        **control_shapes(memory),
        "state": (STATE, (1,)),
        "columns": (COLUMN, (width,)),
        "alerts": (ALERT, (min(1 + spare // 8 // ALERT.itemsize, _MOST_ALERTS),)),
        "gauges": (_FLOAT, (GAUGE_FIELDS, _padded(signals_for(memory, width) * width + 2))),
        "kept": (_FLOAT, (capacity // LANES, width, LANES)),
        # Lanes may run past the last column of these two.
        "vectors": (_FLOAT, ((VECTOR_FIELDS - 1) * width + _padded(width),)),
        "precision": (_FLOAT, ((numbers**2 + -numbers % LANES) * related,)),
        "counts": (_FLOAT, (len(slots), max(slots, default=0) + 2)),
        "hours": (_FLOAT, (width, hours)),
        "timeline": (_FLOAT, (stretches * (stretches >= _LEAST_STRETCHES), width + 2, 2)),
    }


def check(arrays: Arrays, numbers: int, signals: int) -> None:
    """Refuse loaded arrays that would take a kernel out of bounds, or that no result could show."""
    state, columns, alerts = fields_of(arrays["state"]), arrays["columns"], arrays["alerts"]
    rows, capacity = int(arrays["control"][0]["rows"]), len(arrays["kept"]) * LANES
    room, stretches = sample_room(capacity), len(arrays["timeline"])
    require(room > 0, "its capacity is out of range")
    require((state["numbers"], state["signals"]) == (numbers, signals), "its signals are wrong")
    require(
        0 <= state["sampled"] <= room and 0 <= state["entries"] < capacity - room,
        "it keeps more rows than it has room for",
    )
    require(
        0 <= state["open"] <= min(state["raised"], 1)
        and all(0 <= state[name] <= rows for name in ("raised", "alarm_rows"))
        and all(0 <= state[name] < 2**30 for name in ("learnt", "offered", "calm", "patience")),
        "a count is out of range",
    )
    require(0 <= state["hour"] < WEEK and 0 <= state["phase"] <= 1, "its hour is out of range")
    require(
        state["span_bits"] < 63 and (not stretches or rows >> state["span_bits"] <= stretches),
        "its timeline is out of range",
    )
    require(
        within(np.abs(columns["origin"]), 0, np.inf) and within(columns["unit"], 0, np.inf),
        "a column's scale is out of range",
    )
    require(
        len(alerts) > 0
        and within(alerts["column"], 0, len(columns))
        and within(alerts["cause"], 0, COMBINATION + 1)
        and within(alerts["status"], 0, len(Status))
        and all(within(alerts[name], 0, np.inf) for name in ("peak", "strength", "serial"))
        and all(within(alerts[name], 0, rows + 1) for name in ("start_row", "end_row")),
        "an alert is out of range",
    )


def _padded(count: int) -> int:
    return count + -count % LANES
