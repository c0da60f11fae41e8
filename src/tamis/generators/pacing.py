"""Rows at a chosen rate of the wall clock."""

import time
from collections.abc import Iterator

import pyarrow as pa

from tamis.core.errors import InputError

_LEAST_PAUSE = 0.005


def checked_rate(rate: float | None) -> float | None:
    """Return a rate in rows a second, where None is as fast as they are taken."""
    if rate is not None and not 1e-5 <= rate <= 1e9:
        raise InputError(f"a rate is a number of rows a second, above 0, not {rate}")
    return rate


def paced(batches: Iterator[pa.RecordBatch], rate: float) -> Iterator[pa.RecordBatch]:
    """Yield rows as they fall due. After a stall it catches up, as a real backlog would."""
    began, rows, rest = time.monotonic(), 0, None
    while True:
        if (ahead := began + rows / rate - time.monotonic()) > 0:
            time.sleep(max(ahead, _LEAST_PAUSE))
        if (batch := rest or next(batches, None)) is None:
            return
        count = min(max(int((time.monotonic() - began) * rate) + 1 - rows, 1), len(batch))
        rest, rows = batch[count:], rows + count
        yield batch[:count]
