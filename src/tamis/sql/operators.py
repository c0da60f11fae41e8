"""SQL's operators on whole columns.

A number is float64 with NaN for NULL, and a condition is 0, 1 or NaN, or booleans if it has no
NULL. A column stays in Arrow until an operator needs numbers, so text, times and long integers are
compared exactly.
"""

import operator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, present, text_array, text_scalar, truths, values_of
from tamis.columns.numbers import to_numbers
from tamis.columns.times import NO_TIME, looks_like_time, to_nanos
from tamis.core.errors import InputError
from tamis.sieving.short_texts import as_words

Numbers = NDArray[np.float64]
Truths = NDArray[Any]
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


def condition(value: Value) -> Truths:
    """Return a value as a condition."""
    if are_booleans(value):
        return np.asarray(value)
    if _is_text_column(value):
        words = pc.utf8_lower(value)
        value = np.select(
            [truths(pc.equal(words, text_scalar(word))) for word in ("true", "false")],
            [1.0, 0.0],
            to_numbers(value),
        )
    return np.abs(np.sign(number(value)))


def are_booleans(value: Value) -> bool:
    """Tell a condition that has no NULL."""
    return isinstance(value, np.ndarray | np.bool_) and value.dtype == np.bool_


def is_null(value: Value) -> Truths:
    """IS NULL; a NaN is missing too."""
    return np.asarray(_nulls(value))


def both(left: Value, right: Value) -> Truths:
    """AND, where false outweighs NULL."""
    left, right = condition(left), condition(right)
    if are_booleans(left) and are_booleans(right):
        return np.asarray(left & right)
    return np.where((left == 0) | (right == 0), 0.0, left * right)


def either(left: Value, right: Value) -> Truths:
    """OR, where true outweighs NULL."""
    left, right = condition(left), condition(right)
    if are_booleans(left) and are_booleans(right):
        return np.asarray(left | right)
    return np.where((left == 1) | (right == 1), 1.0, left + right)


def compare(how: str, left: Value, right: Value) -> Truths:
    """Compare as times, text, whole numbers or numbers, whichever both sides are."""
    sides, holds = (left, right), _COMPARISONS[how]
    if any(_is_time(side, ordered=how not in ("equal", "not_equal")) for side in sides):
        early, late = _nanos(left), _nanos(right)
        return np.where((early == NO_TIME) | (late == NO_TIME), np.nan, holds(early, late))
    if all(isinstance(side, str) for side in sides):
        return number(holds(left, right))
    if all(isinstance(side, str) or _is_text_column(side) for side in sides):
        return _compare_texts(how, *sides)
    if all(type(side) is int or _is_whole_column(side) for side in sides):
        answer = holds(*(side if type(side) is int else _wholes(side) for side in sides))
    else:
        convert = condition if any(isinstance(side, bool) for side in sides) else number
        left, right = convert(left), convert(right)
        answer = holds(left, right)
    return _unless_null(answer, left, right)


def among(value: Value, *choices: Value) -> Truths:
    """IN."""
    if _is_text_column(value) and all(isinstance(choice, str) for choice in choices):
        found = pc.is_in(value, text_array(choices).cast(value.type))
        return _unless_null(truths(found), value)
    answer = np.asarray(False)
    for choice in choices:
        answer = either(answer, compare("equal", value, choice))
    return answer


def like(value: Value, pattern: Value, *, ignore_case: bool) -> Truths:
    """LIKE and ILIKE."""
    if not isinstance(value, pa.Array) or not isinstance(pattern, str):
        raise InputError("LIKE takes a column and a pattern in quotes")
    literal_backslashes = pattern.replace("\\", "\\\\")
    texts = value.cast(pa.large_string())
    found = pc.match_like(texts, literal_backslashes, ignore_case=ignore_case)
    return _unless_null(truths(found), found)


def first_present(*values: Value) -> Numbers:
    """COALESCE, of numbers."""
    answer = number(values[0])
    for value in values[1:]:
        answer = np.where(np.isnan(answer), number(value), answer)
    return answer


def _compare_texts(how: str, left: Value, right: Value) -> Truths:
    column, other = (right, left) if isinstance(left, str) else (left, right)
    if how in ("equal", "not_equal") and isinstance(other, str):
        word = as_words(text_array([other]))
        if word is not None and (words := as_words(column)) is not None:
            return _unless_null(_COMPARISONS[how](words, word), column)
    texts = [text_scalar(side) if isinstance(side, str) else side for side in (left, right)]
    found = pc.call_function(how, texts)
    return _unless_null(truths(found), found)


def _nulls(value: Value) -> Any:
    if isinstance(value, pa.Array) and not pa.types.is_floating(value.type):
        return value.null_count > 0 and ~present(value)
    return not isinstance(value, str) and np.isnan(number(value))


def _unless_null(answer: Any, *operands: Value) -> Truths:
    """Return booleans as a condition that is NULL wherever an operand is."""
    for nulls in map(_nulls, operands):
        if np.any(nulls):
            answer = np.where(nulls, np.nan, answer)
    return np.asarray(answer)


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
