"""What SQL adds to `pyarrow.compute`: operands brought to one type, and NaN taken as NULL."""

from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis.columns.buffers import is_text
from tamis.columns.numbers import to_numbers
from tamis.columns.times import NO_TIME, looks_like_time, to_nanos
from tamis.core.errors import InputError

Value = Any
"""An Arrow array, or an Arrow scalar for a literal and whatever is made of literals alone."""

ANY_INTEGER = pa.decimal128(21, 0)
"""Holds both int64 and uint64, which Arrow cannot compare with each other."""


def number(value: Value) -> Value:
    """Return a value as float64. A cell that is not a number is missing."""
    if isinstance(value, pa.Array) and is_text(value.type):
        return pa.array(to_numbers(value))
    try:
        return value.cast(pa.float64(), safe=False)
    except pa.ArrowException:
        if isinstance(value, pa.Array):
            return pa.nulls(len(value), pa.float64())
        raise InputError(f"{value.as_py()!r} is used as a number, and is not one") from None


def condition(value: Value) -> Value:
    """Return a value as booleans: the words true and false, or whether a number is not 0."""
    if pa.types.is_boolean(value.type):
        return value
    nonzero = pc.not_equal(known(number(value)), 0.0)
    if not is_text(value.type):
        return nonzero
    words = pc.index_in(pc.utf8_lower(value), pa.array(["false", "true"], value.type))
    return pc.coalesce(words.cast(pa.bool_()), nonzero)


def known(value: Value) -> Value:
    """Return a value with NULL in place of NaN."""
    if not pa.types.is_floating(value.type):
        return value
    is_whole = isinstance(value, pa.Array) and not value.null_count
    if is_whole and not np.isnan(value.to_numpy()).any():  # five times as fast as Arrow's search
        return value
    return pc.if_else(pc.is_nan(value), None, value)


def compare(how: str, *sides: Value) -> Value:
    """Compare as times, text, whole numbers, conditions or numbers, whichever both sides are."""
    kinds = [side.type for side in sides]
    if any(_is_time(side, ordered=how not in ("equal", "not_equal")) for side in sides):
        operands = [_nanos(side) for side in sides]
    elif all(map(is_text, kinds)):
        operands = list(sides)
    elif all(pa.types.is_integer(kind) or kind == ANY_INTEGER for kind in kinds):
        operands = [side.cast(ANY_INTEGER) if pa.uint64() in kinds else side for side in sides]
    elif any(isinstance(side, pa.BooleanScalar) for side in sides):
        operands = [condition(side) for side in sides]
    else:
        operands = [known(number(side)) for side in sides]
    return pc.call_function(how, operands)


def among(value: Value, *choices: Value) -> Value:
    """IN."""
    if is_text(value.type) and all(isinstance(choice, pa.StringScalar) for choice in choices):
        return pc.if_else(pc.is_valid(value), pc.is_in(value, pa.array(choices, pa.string())), None)
    matches = (compare("equal", value, choice) for choice in choices)
    return reduce(pc.or_kleene, matches, pa.scalar(False))


def between(value: Value, low: Value, high: Value) -> Value:
    """BETWEEN."""
    return pc.and_kleene(compare("greater_equal", value, low), compare("less_equal", value, high))


def like(value: Value, pattern: Value, *, ignore_case: bool) -> Value:
    """LIKE and ILIKE, where a backslash escapes nothing."""
    if not isinstance(value, pa.Array) or not isinstance(pattern, pa.StringScalar):
        raise InputError("LIKE takes a column and a pattern in quotes")
    literal = pattern.as_py().replace("\\", "\\\\")
    texts = value if value.type == pa.string() else value.cast(pa.large_string())
    return pc.match_like(texts, literal, ignore_case=ignore_case)


def _is_time(value: Value, ordered: bool) -> bool:
    if isinstance(value, pa.StringScalar):
        return ordered and looks_like_time(value.as_py())
    return bool(pa.types.is_temporal(value.type))


def _nanos(value: Value) -> Value:
    if isinstance(value, pa.Array):
        nanos = to_nanos(value)
        return pa.array(nanos, mask=nanos == NO_TIME)
    if (nanos := to_nanos(pa.repeat(value, 1))[0]) == NO_TIME and is_text(value.type):
        raise InputError(
            f"{value.as_py()!r} is compared with a time; write it as '2024-01-31 12:00:00'"
        )
    return pa.scalar(None if nanos == NO_TIME else nanos, pa.int64())
