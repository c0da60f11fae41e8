"""The table behind `--out`, written batch by batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tamis.files import StrPath, replacing

if TYPE_CHECKING:
    import pyarrow as pa


@contextmanager
def writing(path: StrPath) -> Iterator[Callable[[pa.RecordBatch | pa.Table], None]]:
    """Give a function that appends rows to `path`, which changes only if the block succeeds."""
    from pyarrow import csv

    first = True
    with replacing("/dev/stdout" if str(path) == "-" else path) as stream:

        def write(rows: pa.RecordBatch | pa.Table) -> None:
            nonlocal first
            csv.write_csv(rows, stream, csv.WriteOptions(include_header=first))
            first = False

        yield write
