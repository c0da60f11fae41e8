"""Telling from a column's first cells whether it is a feature, and of which kind."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from tamis.columns.cells import Floats, numbers_in
from tamis.columns.rows import TIME, Cell, to_number
from tamis.columns.times import looks_like_time

_EVIDENCE = 8  # fewer cells than this do not show that a column is a counter or an id
MISSING_WORDS = {"na", "n/a", "nan", "null", "none", "?", "-"}
_ID_NAME = re.compile(r"(?i:^|unnamed.*|(.*[\W_])?(id|idx|index|row|seq|rownum))|.*[a-z]I[dD]")
_TIME_NAME = re.compile(
    r"(.*[\W_])?(ts|date|datetime|timestamp|epoch)([\W_].*)?|.*_at|time|t", re.I
)
_TIME_WORD = re.compile(
    r"time|date|seen|stamp|start|end$|updat|creat|modif|chang|when|clock|utc|unix|since|until", re.I
)
_AMOUNT_WORD = re.compile(r"byte|octet|packet|count|total|size|energy|k?wh\b|pulse|volume", re.I)
_ANGLE_NAME = re.compile(r"dir|head|bearing|azimuth|angle|course|yaw|wind.?deg|^wd$", re.I)
_EVIDENCE_OF_SHAPE = 32
_EPOCH_SECONDS = (0.9e9, 4.2e9)  # the years 1998 to 2103


class Role(StrEnum):
    """What a column is. Only the first four are features."""

    NUMBER = "number"
    CATEGORY = "category"
    LOG = "log"
    ANGLE = "angle"
    TIME = "time"
    COUNTER = "counter"
    ID = "id"
    IGNORE = "ignore"
    EMPTY = "empty"
    """It has had too few cells to tell, and gets its role as a late column does."""


NUMERIC = (Role.NUMBER, Role.LOG, Role.ANGLE)
FEATURES = (*NUMERIC, Role.CATEGORY)


def infer_roles(columns: Mapping[str, Sequence[Cell]], has_time: bool = False) -> dict[str, Role]:
    """Return each column's role. Beside a plain time, large numbers alone do not make another."""
    roles = {name: infer_role(name, cells) for name, cells in columns.items()}
    guessed = [
        name
        for name, role in roles.items()
        if role is Role.TIME
        and not (_TIME_NAME.fullmatch(name) or _TIME_WORD.search(name))
        and all(cell is None or math.isfinite(to_number(cell)) for cell in columns[name])
    ]
    if guessed and (has_time or len(guessed) < list(roles.values()).count(Role.TIME)):
        for name in guessed:
            numbers = [to_number(cell) for cell in columns[name] if cell is not None]
            roles[name] = _role_of_numbers(name, numbers, may_be_time=False)
    return roles


def looks_like(name: str, cells: Sequence[Cell]) -> Role | None:
    """Return the role that might suit a column of numbers better."""
    if len(cells) < _EVIDENCE_OF_SHAPE:
        return None
    numbers = np.sort(numbers_in(cells))
    numbers = numbers if isinstance(cells, Floats) else numbers[np.isfinite(numbers)]
    if (count := len(numbers)) < _EVIDENCE_OF_SHAPE:
        return None
    places = 0, count // 20, count // 4, count - 1 - count // 20, -1
    low, least, quartile, most, high = map(numbers.item, places)
    on_a_circle = (low >= 0 and high <= 360) or (low >= -180 and high <= 180)
    if on_a_circle and high - low > (180 if _ANGLE_NAME.search(name) else 352):
        return Role.ANGLE
    spans_decades = low >= 0 and quartile > 0 and most > max(100 * least, 12 * quartile)
    return Role.LOG if spans_decades else None


def infer_role(name: str, cells: Sequence[Cell]) -> Role:
    """Return the role that most of the cells suggest."""
    if isinstance(cells, Floats):
        return _role_of_numbers(name, cells)
    present = [cell for cell in cells if cell is not None]
    if len(floats := [cell for cell in present if type(cell) is float]) == len(present):
        return _role_of_numbers(name, floats)
    if sum(isinstance(cell, bool) for cell in present) > len(present) / 2:
        return Role.TIME if any(cell is TIME for cell in present) else Role.IGNORE
    texts = Counter(cell for cell in present if isinstance(cell, str))
    unread = {text for text in texts if not math.isfinite(to_number(text))}
    readable = (to_number(cell) for cell in present if cell not in unread)
    numbers = list(filter(math.isfinite, readable))
    words = {text: texts[text] for text in unread if text.strip().lower() not in MISSING_WORDS}
    if len(numbers) >= (count := sum(words.values())):
        return _role_of_numbers(name, numbers)
    if sum(words[word] for word in words if looks_like_time(word)) > count / 2:
        return Role.TIME
    return Role.ID if count >= _EVIDENCE and len(words) > 0.8 * count else Role.CATEGORY


def _role_of_numbers(name: str, numbers: Sequence[float], may_be_time: bool = True) -> Role:
    if len(numbers) < _EVIDENCE:
        return Role.NUMBER
    first = list(numbers[:_EVIDENCE])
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
    may_be_time = may_be_time and not _AMOUNT_WORD.search(name)
    if may_be_time and rising and _are_epochs(values) and _is_paced(values, steps):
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
