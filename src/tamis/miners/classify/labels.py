"""Labels as users give them, and the codes that kernels know them by."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import array_of, text_array, values_of, whole
from tamis.columns.tables import is_missing, to_column
from tamis.core.errors import BudgetError, InputError
from tamis.miners.classify.state import NO_CLASS, Codes

Label = str | int | float | bool
MOST_CLASSES = 4096
_OBJECT_BYTES = 48
_FEW = 32  # labels that Python codes sooner than Arrow does
_PLAIN = ({int}, {str})
_ADVICE = "is the label a measurement or an id? For a measurement, use `tamis regress`"


def to_label(value: Any) -> Label | None:
    """Bring a value to one form. Whole floats are integers, as in a column with gaps."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str | bytes):
        text = value.encode(errors="replace") if isinstance(value, str) else value
        return text.decode(errors="backslashreplace") or None
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    if is_missing(value):
        return None
    if isinstance(value, float) and np.isfinite(value):
        return value
    raise InputError(f"a label is text or an integer, not {value!r:.60}")


def too_many(count: int, reason: str) -> BudgetError:
    """Build the error for a label column that has more classes than can be held."""
    return BudgetError(f"the labels have {count:,} classes, more than {reason}; {_ADVICE}")


class Labels:
    """The classes, in order of first appearance. An instance never changes.

    Labels that read the same, such as 7 and "7", are one class.
    """

    __slots__ = ("_bytes", "_met", "_text", "values")

    def __init__(self, values: Iterable[Label] = ()) -> None:
        self.values = tuple(values)
        self._bytes = sum(map(_size, self.values))
        self._text = ""
        self._met: dict[tuple[type, Any], int] = {}

    def __len__(self) -> int:
        return len(self.values)

    @property
    def slots(self) -> int:
        """How many classes to make room for, so that few new ones move the arrays."""
        return max(_rounded_up(len(self)), 2)

    @property
    def nbytes(self) -> int:
        """The bytes set aside for the labels themselves, as objects or as JSON."""
        return self.slots * -(-self._bytes // (8 * max(len(self), 1))) * 8

    @property
    def text(self) -> str:
        """What is equal for equal labels in the same order."""
        self._text = self._text or sys.intern(repr(self.values))
        return self._text

    def plus(self, label: Label) -> "Labels":
        """Return these labels and one more."""
        longer = Labels()
        longer.values, longer._bytes = (*self.values, label), self._bytes + _size(label)
        return longer

    def known_code(self, value: Any) -> int:
        """Return a value's code, or `NO_CLASS` if it is missing or new."""
        label = value if type(value) in (int, str, bool) else to_label(value)
        return NO_CLASS if label is None else _look_up(self).codes.get(str(label), NO_CLASS)

    def code_of(self, value: Any) -> int:
        """Like `known_code`, and quicker for a value met before. Raise `KeyError` for no code."""
        try:
            return self._met[type(value), value]
        except (KeyError, TypeError):
            if (code := self.known_code(value)) == NO_CLASS:
                raise KeyError(value) from None
        if len(self._met) < _FEW:
            self._met[type(value), value] = code
        return code

    def code(self, values: Iterable[Any]) -> tuple[Codes, list[Label]]:
        """Return the code of each value, and the labels that are new, whose codes follow on."""
        if type(values) is list and len(values) > _FEW and set(map(type, values)) <= {int, str}:
            places = {value: place for place, value in enumerate(dict.fromkeys(values))}
            distinct, new = self.code(places)
            return distinct.take(list(map(places.__getitem__, values))), new
        known = _look_up(self).codes
        added: dict[str, int] = {}
        codes, new = [], []
        for value in values:
            code = known.get(str(value)) if type(value) in (int, str) else None
            if code is None and (label := to_label(value)) is not None:
                code = known.get(text := str(label), added.get(text))
                if code is None:
                    code = added[text] = len(self.values) + len(new)
                    new.append(label)
            codes.append(NO_CLASS if code is None else code)
        if new and len(self) + len(new) > MOST_CLASSES:
            raise too_many(len(self) + len(new), f"the limit of {MOST_CLASSES:,}")
        return np.array(codes, np.int16), new

    def code_column(self, labels: Any, rows: int) -> tuple[Codes, list[Label]]:
        """Like `code`, for a column that must have this many rows."""
        if (
            type(labels) is list
            and len(labels) == rows <= _FEW
            and set(map(type, labels)) in _PLAIN
        ):
            return self.code(labels)
        if getattr(labels, "ndim", 1) == 2 and labels.shape[1] == 1:
            labels = np.asarray(labels)[:, 0]
        is_numbers = type(labels) is np.ndarray and labels.ndim == 1 and labels.dtype.kind in "biu"
        if is_numbers and len(labels) == rows <= _FEW:
            return self.code(labels.tolist())
        column = array_of(labels) if is_numbers else whole(to_column(labels))
        if len(column) != rows:
            raise InputError(f"there are {rows:,} rows but {len(column):,} labels")
        if column.null_count == rows:
            return np.full(rows, NO_CLASS, np.int16), []
        if pa.types.is_nested(column.type):
            raise InputError(f"a label is text or an integer, not {column.type}")
        distinct = column.dictionary_encode()
        if len(distinct.dictionary) > 2 * MOST_CLASSES:
            raise too_many(len(distinct.dictionary), f"the limit of {MOST_CLASSES:,}")
        codes, new = self.code(distinct.dictionary.to_pylist())
        return np.append(codes, np.int16(NO_CLASS))[values_of(distinct.indices, np.int32, -1)], new

    def to_numpy(self, codes: Codes) -> NDArray[Any]:
        """Return labels for codes. Where there is none, integers have -1 and others None."""
        table = _look_up(self)
        if table.kinds == {bool} and (codes != NO_CLASS).all():
            return np.array(self.values)[codes]
        return table.labels.take(codes)

    def to_arrow(self, codes: Codes) -> pa.Array:
        """Return labels for codes, null where there is none. Mixed types become text."""
        is_numbers = _look_up(self).kinds in ({int}, {bool}, {float})
        labels = (
            array_of(np.array(self.values)) if is_numbers else text_array(map(str, self.values))
        )
        return labels.take(array_of(codes, codes != NO_CLASS))


class _Table(NamedTuple):
    codes: dict[str, int]
    labels: NDArray[Any]  # and last, what stands for no label
    kinds: set[type]


@lru_cache(8)
def _look_up(labels: Labels) -> _Table:
    """Index the labels in use. It is kept for the latest few only, so no model has to hold it."""
    values, kinds = labels.values, set(map(type, labels.values))
    by_code = (
        np.array([*values, -1], np.int64) if kinds == {int} else np.array([*values, None], object)
    )
    return _Table({str(label): code for code, label in enumerate(values)}, by_code, kinds)


def _size(label: Label) -> int:
    if isinstance(label, int) and -5 <= label <= 256:
        return 8  # Python shares these objects
    return _OBJECT_BYTES + len(msgspec.json.encode(label))


def _rounded_up(count: int) -> int:
    power = 1 << (count - 1).bit_length()
    step = min(power, max(power // 8, 8 if count > 16 else 4))
    return -(-count // step) * step
