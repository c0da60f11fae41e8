"""Sizes, durations and counts as users write them."""

import math
import re
from datetime import UTC, datetime, tzinfo
from numbers import Integral, Real
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tamis.core.errors import InputError

_QUANTITY = re.compile(r"\s*(\d{1,20}(?:\.\d*)?|\.\d+)\s*([a-zµ]*)\s*", re.IGNORECASE)
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_SECONDS = {
    "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0,
    "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0,
}  # fmt: skip


class Span(NamedTuple):
    """A stretch of a stream: seconds of event time if `timed`, else rows."""

    length: float
    timed: bool


def parse_size(size: int | str) -> int:
    """Return bytes for a whole number or text.

    >>> parse_size("64KiB"), parse_size("1MB")
    (65536, 1000000)
    """
    match = _QUANTITY.fullmatch(str(size))
    if not match or match[2].lower() not in _BYTES:
        raise InputError(f"{size!r} is not a size; write bytes, or text such as '64KiB' or '1MB'")
    return int(float(match[1]) * _BYTES[match[2].lower()])


def format_size(size: int) -> str:
    """Write bytes for people, rounded up, so that a size named as the least is enough.

    >>> format_size(65536), format_size(4200)
    ('64KiB', '4.2KiB')
    """
    for unit in ("GiB", "MiB", "KiB"):
        if size >= (step := _BYTES[unit.lower()]):
            return f"{math.ceil(size * 10 / step) / 10:g}{unit}"
    return f"{size}B"


def parse_duration(duration: str) -> float:
    """Return seconds for text such as "90s" or "1h"."""
    match = _QUANTITY.fullmatch(str(duration))
    # "1M" could be a minute, a month or a million rows.
    if not match or match[2] == "M" or match[2].lower() not in _SECONDS or float(match[1]) == 0:
        raise InputError(
            f"{duration!r} is not a duration; write text such as '90s', '5m', '1h' or '7d'"
        )
    return float(match[1]) * _SECONDS[match[2].lower()]


def parse_months(step: str) -> int:
    """Return how many months a step of the calendar has, or 0 if it is no such step.

    >>> parse_months("3mo"), parse_months("1 year"), parse_months("5m")
    (3, 12, 0)
    """
    match = re.fullmatch(
        r"\s*([1-9]\d{0,2}) ?(?:(mo(?:n|nths?)?)|(q|quarters?)|y|yr|years?)\s*", step.lower()
    )
    return int(match[1]) * (1 if match[2] else 3 if match[3] else 12) if match else 0


def parse_zone(name: str) -> tzinfo:
    """Return the time zone for a name such as "Europe/Paris", or an offset such as "+01:00"."""
    try:
        if re.fullmatch(r"[-+]\d\d:\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name == "UTC" else ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError) as error:
        raise InputError(
            f"there is no time zone {name!r}; write a name such as Europe/Paris, or +01:00"
        ) from error


def parse_span(span: float | str, what: str) -> Span:
    """Read a number as rows, and text with a unit as event time."""
    if isinstance(span, str):
        if not span.strip().isdecimal():
            return Span(parse_duration(span), timed=True)
        span = float(span)
    if isinstance(span, bool) or not isinstance(span, Real) or not 1 <= float(span) < 2**62:
        raise InputError(f"{what} is a number of rows or a duration such as '1h', not {span!r}")
    return Span(float(span), timed=False)


def parse_count(count: object, what: str, least: int = 1) -> int:
    """Return a whole number that is at least `least`."""
    if isinstance(count, bool) or not isinstance(count, (int, Integral)) or int(count) < least:
        raise InputError(f"{what} must be a whole number, {least} or more, not {count!r}")
    return int(count)


def parse_share(share: object, what: str) -> float:
    """Return a number from 0 to 1."""
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
        raise InputError(f"{what} must lie between 0 and 1, not {share!r}")
    return float(share)
