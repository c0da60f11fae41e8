"""SQL's operators on whole columns.

A number is float64 with NaN for NULL, and a condition is the number 0, 1 or NaN. A column stays in
Arrow until an operator needs numbers, so text, times and long integers are compared exactly.
"""

import operator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.batch.buffers import is_text, present, text_array, text_scalar, truths, values_of
from tamis.batch.numbers import to_numbers
from tamis.batch.times import NO_TIME, looks_like_time, to_nanos
from tamis.errors import InputError

Numbers = NDArray[np.float64]
Value = Any  # an Arrow array, NumPy numbers, or a literal: str, int, float or bool

_COMPARISONS = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt,
    "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip


def number(value: Value) -> Numbers:
    """Return a value as numbers."""
    if isinstance(value, pa.Array):
        return to_numbers(value)
    try:
        return np.asarray(value, np.float64)
    except (ValueError, OverflowError):
        raise InputError(f"{value!r} is used as a number, and is not one") from None


def condition(value: Value) -> Numbers:
    """Return a value as 0, 1 or NaN."""
    if _is_text_column(value):
        words = pc.utf8_lower(value)
        value = np.select(
            [truths(pc.equal(words, text_scalar(word))) for word in ("true", "false")],
            [1.0, 0.0],
            to_numbers(value),
        )
    return np.abs(np.sign(number(value)))


def is_null(value: Value) -> Numbers:
    """IS NULL; a NaN is missing too."""
    if isinstance(value, pa.Array) and not pa.types.is_floating(value.type):
        return number(~present(value))
    return number(not isinstance(value, str) and np.isnan(number(value)))


def both(left: Value, right: Value) -> Numbers:
    """AND, where false outweighs NULL."""
    left, right = condition(left), condition(right)
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def either(left: Value, right: Value) -> Numbers:
    """OR, where true outweighs NULL."""
    left, right = condition(left), condition(right)
    return np.where((left == 1) | (right == 1), 1.0, left + right)


def compare(how: str, left: Value, right: Value) -> Numbers:
    """Compare as times, text, whole numbers or numbers, whichever both sides are."""
    sides, holds = (left, right), _COMPARISONS[how]
    if any(_is_time(side, ordered=how not in ("equal", "not_equal")) for side in sides):
        early, late = _nanos(left), _nanos(right)
        return np.where((early == NO_TIME) | (late == NO_TIME), np.nan, holds(early, late))
    if all(isinstance(side, str) for side in sides):
        return number(holds(left, right))
    if all(isinstance(side, str) or _is_text_column(side) for side in sides):
        texts = [text_scalar(side) if isinstance(side, str) else side for side in sides]
        return to_numbers(pc.call_function(how, texts))
    if all(type(side) is int or _is_whole_column(side) for side in sides):
        answer = holds(*(side if type(side) is int else _wholes(side) for side in sides))
    else:
        convert = condition if any(isinstance(side, bool) for side in sides) else number
        left, right = convert(left), convert(right)
        answer = holds(left, right)
    return np.where(is_null(left) + is_null(right), np.nan, answer)


def among(value: Value, *choices: Value) -> Numbers:
    """IN."""
    if _is_text_column(value) and all(isinstance(choice, str) for choice in choices):
        found = pc.is_in(value, text_array(choices).cast(value.type))
        return np.where(present(value), truths(found), np.nan)
    answer = number(0)
    for choice in choices:
        answer = either(answer, compare("equal", value, choice))
    return answer


def like(value: Value, pattern: Value, *, ignore_case: bool) -> Numbers:
    """LIKE and ILIKE."""
    if not isinstance(value, pa.Array) or not isinstance(pattern, str):
        raise InputError("LIKE takes a column and a pattern in quotes")
    literal_backslashes = pattern.replace("\\", "\\\\")
    texts = value.cast(pa.large_string())
    return to_numbers(pc.match_like(texts, literal_backslashes, ignore_case=ignore_case))


def first_present(*values: Value) -> Numbers:
    """COALESCE, of numbers."""
    answer = number(values[0])
    for value in values[1:]:
        answer = np.where(np.isnan(answer), number(value), answer)
    return answer


def _is_text_column(value: Value) -> bool:
    return isinstance(value, pa.Array) and is_text(value.type)


def _is_whole_column(value: Value) -> bool:
    return isinstance(value, pa.Array) and pa.types.is_integer(value.type)


def _wholes(column: pa.Array) -> NDArray[Any]:
    return values_of(column, str(column.type), 0)


def _is_time(value: Value, ordered: bool) -> bool:
    if isinstance(value, str):
        return ordered and looks_like_time(value)
    return isinstance(value, pa.Array) and pa.types.is_temporal(value.type)


def _nanos(value: Value) -> NDArray[np.int64]:
    if not isinstance(value, str):
        return to_nanos(value if isinstance(value, pa.Array) else np.atleast_1d(value))
    nanos = to_nanos(text_array([value]))
    if nanos[0] == NO_TIME:
        raise InputError(f"{value!r} is compared with a time; write it as '2024-01-31 12:00:00'")
    return nanos
