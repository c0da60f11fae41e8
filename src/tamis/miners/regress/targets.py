"""The numbers that a model is to predict, from whatever the caller gave."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import frozen, is_text, present
from tamis.columns.numbers import to_numbers
from tamis.columns.roles import MISSING_WORDS
from tamis.columns.tables import to_column
from tamis.core.errors import InputError

LARGEST_TARGET = 1e140
"""A larger value counts as missing, as it does in a column."""


def is_plain(value: Any) -> bool:
    """Tell whether a kernel can take one value as it is."""
    return isinstance(value, float) or (type(value) in (int, np.int64) and -(2**62) < value < 2**62)


def to_targets(values: Any, name: str | None = None) -> NDArray[np.float64]:
    """Return read-only numbers, NaN where one is missing or infinite. Other text is refused."""
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = np.asarray(values)[:, 0]
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "fiub":
        numbers = values.astype(np.float64)
    else:
        numbers = _read(to_column(values), "the target" if name is None else f"column {name!r}")
    return frozen(np.where(np.abs(numbers) < LARGEST_TARGET, numbers, math.nan))


def _read(column: pa.Array, what: str) -> NDArray[np.float64]:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        raise InputError(f"{what} must hold numbers, not {column.type}")
    numbers = to_numbers(column)
    if is_text(column.type):
        for text in column.filter(np.isnan(numbers) & present(column)).unique().to_pylist():
            if text.strip() and text.strip().lower() not in MISSING_WORDS:
                raise InputError(f"{what} must hold numbers, not {text[:40]!r}")
    return numbers
