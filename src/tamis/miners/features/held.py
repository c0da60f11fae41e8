"""First rows as they are held: packed inside the budget, and unpacked while a model is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.cells import Cells, by_column, part_of
from tamis.columns.rows import Cell

Extra = float | int | str | bool | list[float | int | str | bool | None] | None
"""What comes with a row beside its cells, such as a label or a time."""
HeldRow = tuple[list[Cell], Extra]
_ROWS = msgspec.msgpack.Decoder(list[HeldRow])


@dataclass(slots=True)
class Held:
    """Unpacked rows: the `cells` of each named column, and each row's `extras`."""

    cells: Cells
    extras: list[Extra]

    @classmethod
    def of(cls, rows: Sequence[HeldRow], names: Sequence[str]) -> Self:
        """Turn rows, whose cells follow `names`, into columns."""
        return cls(by_column([cells for cells, _ in rows], names), [extra for _, extra in rows])

    def __len__(self) -> int:
        return len(self.extras)

    def __getitem__(self, rows: slice) -> "Held":
        cells = {name: part_of(each, rows) for name, each in self.cells.items()}
        return Held(cells, self.extras[rows])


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
