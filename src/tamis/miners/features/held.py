"""First rows as they are held: packed inside the budget, and unpacked while a model is made."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.cells import by_column
from tamis.columns.rows import Cell

Extra = float | int | str | bool | list[float | int | str | bool | None] | None
"""What comes with a row beside its cells, such as a label or a time."""
HeldRow = tuple[list[Cell], Extra]
_ROWS = msgspec.msgpack.Decoder(list[HeldRow])


class Held:
    """Unpacked rows: the `cells` of each named column, and each row's `extras`."""

    def __init__(self, rows: Sequence[HeldRow], names: Sequence[str]) -> None:
        cells, extras = zip(*rows, strict=True) if rows else ((), ())
        self.cells, self.extras = by_column(cells, names), list(extras)


def pack(row: HeldRow) -> bytes:
    """Return a held row's bytes, which do not depend on keys that later rows bring."""
    cells, extra = row
    end = len(cells)
    while end and cells[end - 1] is None:
        end -= 1
    return msgspec.msgpack.encode(row if end == len(cells) else (cells[:end], extra))


def pack_all(rows: list[HeldRow]) -> bytes:
    """Return the `pack` bytes of rows, one after the other."""
    if not rows[0][0] or any(cells[-1] is None for cells, _ in rows):
        return b"".join(map(pack, rows))
    return msgspec.msgpack.encode(rows)[1 if len(rows) < 16 else 3 :]  # less the array's header


def unpack(data: bytes, count: int) -> list[HeldRow]:
    """Return the rows whose `pack` bytes follow each other in `data`."""
    return _ROWS.decode(b"\xdc" + count.to_bytes(2, "big") + data)  # MessagePack's array header


def to_extras(values: Any, start: int, stop: int) -> list[Extra]:
    """Return part of a batch's labels or times as plain values."""
    if values is None:
        return [None] * (stop - start)
    part = values[start:stop]
    return list(part.tolist() if isinstance(part, pa.Array | np.ndarray) else part)
