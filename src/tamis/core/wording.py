"""Values and names in words, the same in a terminal and on a page."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tamis.core.needs import FEATURE_ROLES, NUMBER_ROLES
from tamis.core.units import format_size

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LISTED_COLUMNS = 30
_DIGITS, _MOST_DIGITS, _SHORT_COLUMN = 4, 12, 20


def plain(text: str) -> str:
    """Escape the characters with which users' text could steer a terminal or break a page."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_cell(value: Any, digits: int = _DIGITS) -> str:
    """Write a value for people: four significant digits, but every digit of a whole part."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        whole = len(f"{abs(value):.0f}") if abs(value) < 1e15 else 0
        return f"{value:,.{max(digits, whole)}g}"
    return f"{value:,}" if type(value) is int else plain(str(value))


def format_column(values: Sequence[Any]) -> list[str]:
    """Write values that stand side by side, with the digits that it takes to tell them apart.

    In a long column a few may still look alike, since some always lie close by chance.

    >>> format_column([51.50012, 51.50031, 48.85])
    ['51.5001', '51.5003', '48.85']
    """
    floats = [value for value in values if isinstance(value, float)]
    distinct = len({f"{value:.{_MOST_DIGITS}g}" for value in floats})
    enough = distinct if distinct <= _SHORT_COLUMN else max(distinct // 2, _SHORT_COLUMN)
    digits = _DIGITS
    while digits < _MOST_DIGITS and len({format_cell(value, digits) for value in floats}) < enough:
        digits += 1
    return [format_cell(value, digits) for value in values]


def format_span(span: Mapping[str, Any]) -> str:
    """Write the `window` or `half_life` of a result.

    >>> format_span({"length": 5400, "timed": True}), format_span({"length": 2e3, "timed": False})
    ('90m', '2,000 rows')
    """
    if not span["timed"]:
        return counted(span["length"], "row")
    units = {"d": 86400, "h": 3600, "m": 60}
    unit = next((name for name, seconds in units.items() if span["length"] % seconds == 0), "s")
    return f"{span['length'] / units.get(unit, 1):g}{unit}"


def counted(count: float, one: str, many: str | None = None) -> str:
    """Write a count with its noun.

    >>> counted(1, "row"), counted(1200, "class", "classes")
    ('1 row', '1,200 classes')
    """
    return f"{count:,.0f} {one if count == 1 else many or one + 's'}"


def natural_order(label: Any) -> tuple[int, str]:
    """Sort 2 before 10."""
    return len(str(label)) * str(label).isdigit(), str(label)


def roles_lines(roles: Mapping[str, str]) -> list[str]:
    """Say which columns are features, and why the others are not."""
    numbers = [
        name if role == "number" else f"{name} ({role})"
        for name, role in roles.items()
        if role in NUMBER_ROLES
    ]
    categories = [name for name, role in roles.items() if role == "category"]
    unused = [
        f"{name} ({role})" for name, role in roles.items() if role not in (*FEATURE_ROLES, "mixed")
    ]
    mixed = [name for name, role in roles.items() if role == "mixed"]
    groups = {
        "Numbers": numbers,
        "Categories": categories,
        "Of several kinds": mixed,
        "Not features": unused,
    }
    return [
        f"{title}: {', '.join(names[:_LISTED_COLUMNS])}"
        + f" and {len(names) - _LISTED_COLUMNS} more" * (len(names) > _LISTED_COLUMNS)
        for title, names in groups.items()
        if names
    ]


def format_cost(unit: str, amount: float) -> str:
    """Write rows, bytes or CPU time for people."""
    if unit == "cpu":
        return f"{amount * 1000:.3g}ms of CPU"
    return f"{amount:,.0f} rows" if unit == "rows" else format_size(int(amount))
