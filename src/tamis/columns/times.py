"""Columns as times: nanoseconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, present, values_of, whole
from tamis.columns.dates import NO_TIME, ORDERS, ZONE_MINUTES, is_date_or_clock, read_dates
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import to_column
from tamis.columns.zones import LocalTime
from tamis.core.errors import InputError

__all__ = [
    "NO_TIME",
    "OrderVotes",
    "epoch_nanos",
    "looks_like_time",
    "nanos_of",
    "text_nanos",
    "to_nanos",
]

NANOS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Seconds reach the first of these in the year 5138, and milliseconds reached it in 1973.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
_FEW_VOTES = 3
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def looks_like_time(text: str) -> bool:
    """Tell whether text is written as a date or a time of day, in whichever order.

    >>> [looks_like_time(text) for text in ("01/02/03", "31 Jan 2024 10:00", "1.2.3", "2024")]
    [True, True, False, False]
    """
    return is_date_or_clock(text)


def to_nanos(values: Any, local: LocalTime | None = None) -> NDArray[np.int64]:
    """Return UTC nanoseconds, `NO_TIME` where a time is missing or unreadable. It may be a view.

    A time without a zone is `local`, or else UTC. A number counts seconds, milliseconds,
    microseconds or nanoseconds since 1970, by its size.

    >>> to_nanos(["1970-01-01T01:00:01+01:00", "2"]), to_nanos([1_700_000_000, 1_700_000_000_000])
    (array([1000000000, 2000000000]), array([1700000000000000000, 1700000000000000000]))
    """
    array = whole(values if isinstance(values, pa.ChunkedArray) else to_column(values))
    kind = array.type
    if pa.types.is_date(kind):
        return to_nanos(array.cast(pa.timestamp("ms"), safe=False), local)
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        nanos = _scaled(values_of(array, np.int64, NO_TIME), NANOS_IN[kind.unit])
        return local.to_utc(nanos) if local and is_naive(kind) else nanos
    if pa.types.is_integer(kind):
        counts = values_of(array.cast(pa.int64(), safe=False), np.int64, NO_TIME)
        return _scaled(counts, _unit_by_size(counts))
    if is_text(kind):
        return _any_text_nanos(array, local)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return epoch_nanos(to_numbers(array))
    raise InputError(f"times are timestamps, dates, text or numbers, not {kind}")


def is_naive(kind: pa.DataType) -> bool:
    """Tell whether a type holds dates or times that have no zone."""
    return bool(pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and kind.tz is None))


def nanos_of(time: Any) -> int:
    """Return `to_nanos([time])[0]`, far sooner for seconds since 1970 and for a datetime."""
    if type(time) in (int, float) and 0 <= time < 9e9:
        seconds = int(time)
        return seconds * 10**9 + int(round((time - seconds) * 1e9 / 1000, 0)) * 1000
    if type(time) is datetime and 1970 < time.year < 2200:
        aware = time.replace(tzinfo=UTC) if time.utcoffset() is None else time
        return (aware - _EPOCH) // timedelta(microseconds=1) * 1000
    return int(to_nanos([time])[0])


def epoch_nanos(numbers: NDArray[np.float64], unit: int | None = None) -> NDArray[np.int64]:
    """Read counts since 1970 of `unit` nanoseconds, or of the unit that their size suggests."""
    scale = _unit_by_size(numbers) if unit is None else unit
    valid = np.abs(numbers) < 9.2e18 / scale
    numbers = np.where(valid, numbers, 0)
    counts = np.floor(numbers)
    # A float holds today's time to a microsecond, so what lies below that is noise.
    rest = np.rint((numbers - counts) * scale / 1000).astype(np.int64) * 1000
    return np.where(valid, counts.astype(np.int64) * scale + rest, NO_TIME)


def text_nanos(
    texts: pa.Array, order: str | None = None, local: LocalTime | None = None
) -> NDArray[np.int64]:
    """Read dates. Without an `order`, a date that could be read in two ways is `NO_TIME`."""
    if (iso := _iso_times(texts)) is not None:
        return to_nanos(iso, local)
    found = read_dates(
        texts, (order,) if order else ORDERS, local.minutes if local else ZONE_MINUTES
    )
    readings = [reading.nanos for reading in found]
    nanos = np.maximum.reduce(readings)
    agreed = np.logical_and.reduce([(one == nanos) | (one == NO_TIME) for one in readings])
    nanos = np.where(agreed, nanos, NO_TIME)
    return local.to_utc(nanos, found[0].zoned) if local else nanos


def formatted_nanos(
    texts: pa.Array, form: str, local: LocalTime | None = None
) -> NDArray[np.int64]:
    """Read times that are written in a format of strptime's.

    A time without a year is the latest such that is not more than a day ahead.

    >>> formatted_nanos(pa.array(["002/70 0h00:01,5", "2 Jan"]), "%j/%y %Hh%M:%S,%f")[0].item()
    86401500000000
    """
    texts, form, fraction = _without_fraction(
        pc.utf8_trim_whitespace(texts.cast(pa.string())), form
    )
    if re.search(r"%[YyFDcxsG]", form):
        nanos = _strptime(texts, form)
    else:
        now = datetime.now(UTC)
        this, last = (
            _strptime(pc.utf8_replace_slice(texts, 0, 0, f"{year} "), f"%Y {form}")
            for year in (now.year, now.year - 1)
        )
        nanos = np.where((this == NO_TIME) | (this > nanos_of(now + timedelta(1))), last, this)
    nanos = np.where(nanos == NO_TIME, NO_TIME, nanos + fraction)
    return local.to_utc(nanos) if local and not re.search("%[zs]", form) else nanos


def _without_fraction(texts: pa.Array, form: str) -> tuple[pa.Array, str, NDArray[np.int64] | int]:
    """Take out what `%f` stands for, which Arrow does not read, and give it in nanoseconds."""
    before, found, after = form.partition("%f")
    if not found:
        return texts, form, 0
    mark = re.escape(before[-1:])
    rest = rf"(?:[^{mark}]*{mark}){{{after.count(before[-1:])}}}.*"
    parts = pc.extract_regex(texts, rf"^(?P<before>.*){mark}(?P<digits>\d+)(?P<after>{rest})$")
    digits = pc.utf8_slice_codeunits(pc.utf8_rpad(pc.struct_field(parts, 1), 9, "0"), 0, 9)
    texts = pc.binary_join_element_wise(pc.struct_field(parts, 0), pc.struct_field(parts, 2), "")
    return texts, before[:-1] + after, values_of(digits.cast(pa.int64()), np.int64, 0)


def _strptime(texts: pa.Array, form: str) -> NDArray[np.int64]:
    stamps = pc.strptime(texts, form, "s", error_is_null=True)
    nanos = to_nanos(stamps)
    # Arrow reads 31 April as 1 May. No such day is past the third, and Python tells which they are.
    day, month = (values_of(part(stamps), np.int64, 9) for part in (pc.day, pc.month))
    doubtful = np.flatnonzero(
        np.isin(month, (3, 5, 7, 10, 12)) & (day <= np.where(month == 3, 3, 1))
    )
    for row, text in zip(doubtful.tolist(), texts.take(doubtful).to_pylist(), strict=True):
        try:
            datetime.strptime(text, form)
        except (ValueError, re.error) as error:
            nanos[row] = NO_TIME if "range" in str(error) else nanos[row]
    return nanos


class OrderVotes:
    """Gathers what a column's dates show of the order of day, month and year.

    >>> votes = OrderVotes()
    >>> votes.add(pa.array(["01/02/2024"]))
    >>> votes.order, votes.example
    (None, '01/02/2024')
    >>> votes.add(pa.array(["13/02/2024"]))
    >>> votes.order
    'dmy'
    """

    def __init__(self) -> None:
        self.example: str | None = None
        """The first date that could be read in two ways."""
        self._fits = dict.fromkeys(ORDERS, 0)
        self._spans: dict[str, tuple[int, int]] = {}

    def add(self, texts: pa.Array) -> None:
        """Count the dates that each order fits."""
        if _iso_times(texts) is not None:
            return
        readings = read_dates(texts, ORDERS)
        latest = np.maximum.reduce([reading.nanos for reading in readings])
        for order, (nanos, fits, _) in zip(ORDERS, readings, strict=True):
            if not fits.any():
                continue
            self._fits[order] += int(fits.sum())
            ends = (int(nanos[fits].min()), int(nanos[fits].max()), *self._spans.get(order, ()))
            self._spans[order] = min(ends), max(ends)
            if self.example is None and (differs := fits & (nanos != latest)).any():
                self.example = texts[int(differs.argmax())].as_py()

    @property
    def order(self) -> str | None:
        """The one order that fits the most dates."""
        return self._leader(1)

    @property
    def settled(self) -> bool:
        """Whether there is nothing to decide, or more evidence than a typing slip could give."""
        return not self._spans or self._leader(_FEW_VOTES) is not None

    def _leader(self, margin: int) -> str | None:
        fits = dict(self._fits)
        lengths = {order: last - first for order, (first, last) in self._spans.items()}
        rival = max(ORDERS[:2], key=fits.__getitem__)
        # 13/02/24 and 14/02/24 also fit year-first, but as dates a year apart.
        if fits["ymd"] <= fits[rival] and lengths.get("ymd", 0) > lengths.get(rival, 0):
            fits["ymd"] = 0
        second, best = sorted(fits, key=fits.__getitem__)[-2:]
        return best if fits[best] - fits[second] >= margin else None


def _any_text_nanos(texts: pa.Array, local: LocalTime | None) -> NDArray[np.int64]:
    if (iso := _iso_times(texts)) is not None:
        return to_nanos(iso, local)
    votes = OrderVotes()
    votes.add(texts)
    if votes.example and not votes.order:
        raise InputError(
            f"the date {votes.example!r} could be day-first or month-first; "
            "give times as timestamps, or as text such as '2024-01-31 10:00'"
        )
    nanos, numbers = text_nanos(texts, votes.order, local), to_numbers(texts)
    return np.where(present(texts) & np.isnan(numbers), nanos, epoch_nanos(numbers))


def iso_type(texts: pa.Array) -> pa.DataType | None:
    """Return the type in which Arrow reads the first of these times, if it does."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            texts[:4].cast(kind)
            return kind
    return None


def _iso_times(texts: pa.Array) -> pa.Array | None:
    # A cast that fails is slow, so a few cells are tried first.
    if (kind := iso_type(texts)) is not None:
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    return None


def _unit_by_size(numbers: NDArray[Any]) -> NDArray[np.int64]:
    units = np.fromiter(NANOS_IN.values(), np.int64)
    if len(numbers) and numbers.min() >= 0:
        least, most = np.searchsorted(_UNIT_STARTS, [numbers.min(), numbers.max()], side="right")
        if least == most:
            return units[least : least + 1]
    return np.asarray(units[np.searchsorted(_UNIT_STARTS, np.abs(numbers), side="right")])


def _scaled(counts: NDArray[np.int64], unit: int | NDArray[np.int64]) -> NDArray[np.int64]:
    most = -(NO_TIME + 1) // unit
    return np.where((counts >= -most) & (counts <= most), counts * unit, NO_TIME)
