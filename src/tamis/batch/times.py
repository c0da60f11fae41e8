"""Columns as times: nanoseconds since 1970, in UTC."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.batch.buffers import is_text, values_of, whole
from tamis.batch.numbers import to_numbers

NO_TIME = int(np.iinfo(np.int64).min)
_TIME = re.compile(r"\s*\d{1,4}[-/.]\d\d?[-/.]\d{2,4}([T ]\d\d?:\d\d.*)?\s*")


def looks_like_time(text: str) -> bool:
    """Tell whether text is written as a date."""
    return _TIME.fullmatch(text) is not None


def to_nanos(values: Any) -> NDArray[np.int64]:
    """Return UTC nanoseconds, `NO_TIME` where a time is missing."""
    array = whole(values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values))
    if is_text(array.type) or pa.types.is_temporal(array.type):
        return values_of(array.cast(pa.timestamp("ns")), np.int64, NO_TIME)
    numbers = to_numbers(array)
    size = np.abs(numbers)
    nanos = numbers * np.select([size < 1e11, size < 1e14, size < 1e17], [1e9, 1e6, 1e3], 1)
    return np.where(np.isfinite(nanos), nanos, NO_TIME).astype(np.int64)
