"""Columns as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tamis.columns.buffers import is_text, only, truths, values_of, whole

PLAIN_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"


def to_numbers(column: pa.Array | pa.ChunkedArray) -> NDArray[np.float64]:
    """Return float64 values, NaN where a cell is missing or unreadable. It may be a view.

    >>> to_numbers(pa.array(["1.5", " 2", "n/a", None]))
    array([1.5, 2. , nan, nan])
    """
    array = whole(column)
    if array.type == pa.float64():
        return values_of(array, np.float64, np.nan)
    try:
        numbers = parse_plain(array) if is_text(array.type) else array.cast("float64", safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return np.full(len(array), np.nan)
    return values_of(numbers, np.float64, np.nan)


def parse_plain(texts: pa.Array) -> pa.Array:
    """Read text as programs write numbers; any other cell is null."""
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        texts = pc.utf8_trim_whitespace(texts)
        return only(texts, truths(pc.match_substring_regex(texts, PLAIN_NUMBER))).cast(pa.float64())
