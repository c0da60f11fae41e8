"""Telling from a column's first cells whether it is a feature, and of which kind."""

import math
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tamis.columns.rows import TIME, Cell, to_number
from tamis.columns.times import looks_like_time

_EVIDENCE = 8  # fewer cells than this do not show that a column is a counter or an id
MISSING_WORDS = {"na", "n/a", "nan", "null", "none", "?", "-"}
_ID_NAME = re.compile(r"(?i:^|unnamed.*|(.*[\W_])?(id|idx|index|row|seq|rownum))|.*[a-z]I[dD]")
_TIME_NAME = re.compile(
    r"(.*[\W_])?(ts|date|datetime|timestamp|epoch)([\W_].*)?|.*_at|time|t", re.I
)
_EPOCH_SECONDS = (0.9e9, 4.2e9)  # the years 1998 to 2103


class Role(StrEnum):
    """What a column is. Only numbers and categories are features."""

    NUMBER = "number"
    CATEGORY = "category"
    TIME = "time"
    COUNTER = "counter"
    ID = "id"
    IGNORE = "ignore"


def infer_role(name: str, cells: Sequence[Cell]) -> Role:
    """Return the role that most of the cells suggest."""
    if set(map(type, cells)) == {float}:
        return _role_of_numbers(name, cast("list[float]", list(cells)))
    present = [cell for cell in cells if cell is not None]
    if len(floats := [cell for cell in present if type(cell) is float]) == len(present):
        return _role_of_numbers(name, floats)
    texts = [cell for cell in present if isinstance(cell, str)]
    if sum(isinstance(cell, bool) for cell in present) > len(present) / 2:
        return Role.TIME if any(cell is TIME for cell in present) else Role.IGNORE
    numbers = [number for cell in present if math.isfinite(number := to_number(cell))]
    words = [
        text
        for text in texts
        if not math.isfinite(to_number(text)) and text.strip().lower() not in MISSING_WORDS
    ]
    if len(numbers) >= len(words):
        return _role_of_numbers(name, numbers)
    if sum(map(looks_like_time, words)) > len(words) / 2:
        return Role.TIME
    unique = len(words) >= _EVIDENCE and len(set(words)) > 0.8 * len(words)
    return Role.ID if unique else Role.CATEGORY


def _role_of_numbers(name: str, numbers: list[float]) -> Role:
    if len(numbers) < _EVIDENCE:
        return Role.NUMBER
    first = numbers[:_EVIDENCE]
    wanders = sorted(first) not in (first, first[::-1])
    if wanders and not (_TIME_NAME.fullmatch(name) or _ID_NAME.fullmatch(name)):
        return Role.NUMBER
    values = np.array(numbers)
    with np.errstate(over="ignore"):
        steps = np.diff(values)
    rising = steps.min() >= 0
    if _TIME_NAME.fullmatch(name) and (
        (rising and name.lower() != "t" and steps.any()) or _are_epochs(values)
    ):
        return Role.TIME
    # Sorted measurements can be as large as epochs, but their steps are seldom so even.
    if rising and _are_epochs(values) and _is_paced(values, steps):
        return Role.TIME
    if steps[0] != 0 and abs(steps - steps[0]).max() <= 1e-6 * abs(steps[0]):
        return Role.COUNTER
    if _ID_NAME.fullmatch(name) and len(set(numbers)) == len(numbers) and not (values % 1).any():
        return Role.ID
    return Role.NUMBER


def _are_epochs(values: NDArray[np.float64]) -> bool:
    low, high = values.min(), values.max()
    return bool(low < high) and any(
        _EPOCH_SECONDS[0] * unit <= low and high <= _EPOCH_SECONDS[1] * unit
        for unit in (1, 1e3, 1e6, 1e9)
    )


def _is_paced(values: NDArray[np.float64], steps: NDArray[np.float64]) -> bool:
    return not (values % 1).any() or bool(steps.std() < 0.5 * steps.mean())
