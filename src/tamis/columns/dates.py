"""Dates and times as people write them.

Cells that differ only in their digits have one shape. A pattern reads each shape once, and NumPy
then gathers the digits of all its cells.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import text_bytes, translated, values_of

NO_TIME = int(np.iinfo(np.int64).min)
ORDERS = ("dmy", "mdy", "ymd")
# Only abbreviations with one meaning. CST, IST and BST each have several.
_ZONE_HOURS = {
    -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT", -4: "EDT",
    0: "UTC GMT WET", 1: "CET MEZ WEST", 2: "CEST MESZ EET SAST", 3: "EEST MSK", 8: "AWST HKT SGT",
    9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
}  # fmt: skip
ZONE_MINUTES = {
    name: round(60 * hours) for hours, names in _ZONE_HOURS.items() for name in names.split()
}
_LONGEST = 64
_ZEROED = bytes.maketrans(b"123456789", b"0" * 9)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_FRACTION = r"(?:[.,](?P<fraction>0+))?"
_ZONE = (
    r"(?: ?(?P<utc>z|utc|gmt))?(?: ?(?P<sign>[+-])(?P<zone_hour>00?)(?::?(?P<zone_minute>00))?)?"
    r"(?: \(?(?P<zone>(?-i:[A-Z]{2,4}[TZ]|UTC|MSK))\)?)?"
)
_CLOCK = (
    rf"(?P<hour>00?)(?::|\.(?=00\.))(?P<minute>00)(?:[:.](?P<second>00){_FRACTION})?"
    rf"(?:(?: |\xe2\x80\xaf)?(?P<half>[ap])(?:\.?m\.?)?)?{_ZONE}"
)
_THEN_CLOCK = rf"(?:(?:[t_:]|,? +){_CLOCK})?"
_FORMS = (
    rf"(?P<y>0000)(?P<cut>[-/.])(?P<m>00?)(?P=cut)(?P<d>00?){_THEN_CLOCK}",
    rf"(?P<a>00?)(?P<cut>[-/.])(?P<b>00?)(?P=cut)(?P<c>0000){_THEN_CLOCK}",
    rf"(?P<a>00?)/(?P<b>00?)/(?P<c>00){_THEN_CLOCK}",
    # Not 1.2.10, which is a version.
    rf"(?P<a>00)(?P<cut>[-.])(?P<b>00)(?P=cut)(?P<c>00){_THEN_CLOCK}",
    rf"{_WEEKDAY}(?P<d>00?)\.?[-/ ]?{_NAME}[-/ ]?(?P<y>0000|00){_THEN_CLOCK}",
    rf"{_WEEKDAY}{_NAME} +(?P<d>00?),? (?P<y>0000){_THEN_CLOCK}",
    rf"{_WEEKDAY}{_NAME} +(?P<d>00?) {_CLOCK} (?P<y>0000)",
    r"(?P<y>0000)-(?P<m>00)",
    r"(?P<y>0000)(?P<m>00)(?P<d>00)"
    rf"(?:[t_: ]?(?P<hour>00):?(?P<minute>00)(?::?(?P<second>00){_FRACTION})?{_ZONE})?",
    r"(?P<y>0000)(?P<m>00)(?P<d>00)(?P<hour>00)",
)


class Reading(NamedTuple):
    """Cells read in one order of day, month and year."""

    nanos: NDArray[np.int64]
    by_order: NDArray[np.bool_]
    """Where the cell's shape left the order open, and this order fits it."""
    zoned: NDArray[np.bool_]
    """Where the cell gave its zone."""


def is_date_or_clock(text: str) -> bool:
    """Tell whether text has the shape of a date, or of a time of day."""
    shape = text.encode(errors="replace").translate(_ZEROED)
    if len(shape) > _LONGEST or shape.strip().replace(b".", b"", 1).isdigit():
        return False
    return bool(_match(shape)) or (":" in text and is_clock(text))


def is_clock(text: str) -> bool:
    """Tell whether text has the shape of a time of day, such as 9:30 pm or 21.30.00."""
    shape = text.encode(errors="replace").translate(_ZEROED).strip()
    return bool(re.fullmatch(_CLOCK.encode(), shape[: _LONGEST + 1], re.IGNORECASE))


def zone_in(text: str) -> str | None:
    """Return the abbreviation of a zone, if a time has one."""
    match = _match(text.encode(errors="replace").translate(_ZEROED)[: _LONGEST + 1])
    return (match.groupdict().get("zone") or b"").decode() or None if match else None


def read_dates(
    texts: pa.Array, orders: tuple[str, ...], zones: Mapping[str, int] | None = None
) -> list[Reading]:
    """Read text once in each order. A time without a zone is taken as UTC.

    `zones` has the minutes of each abbreviation that is known. Without it, all are taken as UTC.
    """
    count, zoned = len(texts), np.zeros(len(texts), np.bool_)
    readings = [Reading(np.full(count, NO_TIME), np.zeros(count, np.bool_), zoned) for _ in orders]
    edges, data = text_bytes(texts)
    coded = translated(texts, _ZEROED).dictionary_encode()
    codes = values_of(coded.indices, np.int32, -1)
    rows_by_code = np.argsort(codes, kind="stable")
    bounds = np.searchsorted(codes[rows_by_code], np.arange(len(coded.dictionary) + 1))
    for code, shape in enumerate(coded.dictionary.cast(pa.large_binary()).to_pylist()):
        if len(shape) > _LONGEST or not (match := _match(shape)):
            continue
        rows = rows_by_code[bounds[code] : bounds[code + 1]]
        fields = _Fields(match, np.frombuffer(data, np.uint8), edges[rows])
        zoned[rows] = not fields.parts.keys().isdisjoint(("utc", "sign", "zone"))
        name = b"" if "sign" in fields.parts else fields.parts.get("zone", b"")
        if (minutes := zones.get(name.decode().upper()) if name and zones else 0) is None:
            continue
        for order, reading in zip(orders, readings, strict=True):
            nanos = fields.nanos(order, minutes)
            reading.nanos[rows] = nanos
            reading.by_order[rows] = (nanos != NO_TIME) & ("a" in fields.parts)
    return readings


@lru_cache(maxsize=1024)
def _match(shape: bytes) -> re.Match[bytes] | None:
    matches = (
        re.fullmatch(rf"\s*\[?{form}\]?\s*".encode(), shape, re.IGNORECASE) for form in _FORMS
    )
    return next(filter(None, matches), None)


class _Fields:
    """The numbers in cells of one shape."""

    def __init__(
        self, match: re.Match[bytes], data: NDArray[np.uint8], starts: NDArray[np.int64]
    ) -> None:
        self.parts = {name: part.lower() for name, part in match.groupdict().items() if part}
        self._match, self._data, self._starts = match, data, starts

    def nanos(self, order: str, zone_minutes: int) -> NDArray[np.int64]:
        y, m, d = ("abc"[order.index(part)] for part in "ymd") if "a" in self.parts else "ymd"
        year, month, day = self._number(y), self._number(m), self._number(d, absent=1)
        if "name" in self.parts:
            month += 1 + _MONTHS.index(self.parts["name"][:3].decode())
        if len(self.parts[y]) == 2:
            year += np.where(year < 69, 2000, 1900)
        months = (year - 1970) * 12 + month - 1
        first, after = (_first_day(months + ahead) for ahead in (0, 1))
        clock, valid = self._clock()
        clock -= zone_minutes * 60 * 10**9
        # Nanoseconds in 64 bits span these years.
        valid &= (year > 1677) & (year < 2262) & (month >= 1) & (month <= 12)
        valid &= (day >= 1) & (day <= after - first)
        return np.where(valid, (first + day - 1) * 86_400 * 10**9 + clock, NO_TIME)

    def _clock(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        zone = self._number("zone_hour") * 60 + self._number("zone_minute")
        valid = (minute < 60) & (second <= 60) & (zone < 24 * 60)
        valid &= (hour < 24) | ((hour == 24) & (minute + second == 0))
        if "half" in self.parts:
            valid &= hour <= 12
            hour = hour % 12 + (12 if self.parts["half"] == b"p" else 0)
        minutes = hour * 60 + minute + (zone if self.parts.get("sign") == b"-" else -zone)
        fraction = self._number("fraction") * 10 ** (9 - len(self.parts.get("fraction", b"")[:9]))
        return (minutes * 60 + second) * 10**9 + fraction, valid

    def _number(self, name: str, absent: int = 0) -> NDArray[np.int64]:
        if name not in self.parts:
            return np.full(len(self._starts), absent)
        number = np.zeros(len(self._starts), np.int64)
        for place in range(*self._match.span(name))[:9]:
            number *= 10
            number += self._data[place:].take(self._starts) & 15
        return number


def _first_day(months: NDArray[np.int64]) -> NDArray[np.int64]:
    least = int(months.min())
    table = np.arange(least, int(months.max()) + 1).astype("datetime64[M]").astype("datetime64[D]")
    days: NDArray[np.int64] = table.view(np.int64)[months - least]
    return days
