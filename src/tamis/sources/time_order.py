"""Rows sorted by time in bounded memory, through a temporary file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PIECE_ROWS = 1 << 10
_MERGED_PIECES = 64
_ORDER = [("time", "ascending"), ("arrival", "ascending")]


class TimeOrder:
    """Keeps batches with a column `time` of whole numbers. Rows of one time keep their order.

    >>> with TimeOrder(pa.schema({"time": pa.int64()})) as order:
    ...     order.add([pa.array([3, 1])]), order.add([pa.array([2])])
    ...     [table["time"].to_pylist() for table in order]
    (None, None)
    [[1, 2, 3]]
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema.append(pa.field("arrival", pa.int64()))
        self._starts: list[int] = []
        """The first time in each sorted piece of the file."""
        self._rows = 0

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory()
        self._path = str(Path(self._folder.name, "rows"))
        self._sink = pa.OSFile(self._path, "wb")
        self._writer = pa.ipc.new_file(self._sink, self._schema)
        return self

    def __exit__(self, *_: object) -> None:
        self._sink.close()
        self._folder.cleanup()

    def add(self, columns: list[pa.Array]) -> None:
        """Keep more rows."""
        start, self._rows = self._rows, self._rows + len(columns[0])
        arrivals = pa.array(np.arange(start, self._rows))
        batch = pa.record_batch([*columns, arrivals], schema=self._schema).sort_by(_ORDER)
        for first in range(0, len(batch), _PIECE_ROWS):
            self._starts.append(batch["time"][first].as_py())
            self._writer.write_batch(batch[first : first + _PIECE_ROWS])

    def __iter__(self) -> Iterator[pa.Table]:
        """Give all the rows. Those before the start of the next piece are in their place."""
        self._writer.close()
        order, held = np.argsort(self._starts, kind="stable").tolist(), self._schema.empty_table()
        with pa.OSFile(self._path) as file:
            pieces = pa.ipc.open_file(file)
            for first in range(0, len(order), _MERGED_PIECES):
                stop = first + _MERGED_PIECES
                more = pa.Table.from_batches(map(pieces.get_batch, order[first:stop]))
                held = pa.concat_tables([held, more]).sort_by(_ORDER)
                ready = len(held)
                if stop < len(order):
                    ready = pc.sum(pc.less(held["time"], self._starts[order[stop]])).as_py()
                yield held[:ready]
                held = held[ready:]
