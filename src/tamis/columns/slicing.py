"""Parts of a stream of batches."""

from collections.abc import Iterable, Iterator

import pyarrow as pa


def rows_between(
    batches: Iterable[pa.RecordBatch], start: int, stop: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield the rows from `start` up to `stop`, counted across batches, in no empty batch."""
    at = 0
    for batch in batches:
        end = len(batch) if stop is None else min(stop - at, len(batch))
        if (first := max(start - at, 0)) < end:
            yield batch[first:end]
        at += len(batch)
        if stop is not None and at >= stop:
            return
