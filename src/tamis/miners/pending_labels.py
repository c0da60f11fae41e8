"""Rows that have been predicted and wait for their labels, inside a budget of their own."""

import datetime
import io
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns.encoding import Features
from tamis.columns.rows import TIME, Cell, Rows
from tamis.columns.tables import is_missing, to_column
from tamis.core.budget import require
from tamis.core.errors import InputError
from tamis.core.miner import Undo

Label = str | int | float | bool
Records = NDArray[Any]
_OBJECT_BYTES = 288  # an entry's place in the dict, and the objects that hold it
_CELLS = msgspec.msgpack.Decoder(dict[str, Cell])
_SOME_TIME = datetime.datetime(2000, 1, 1)


class Pending(NamedTuple):
    """A waiting row: its place in the stream, and its record followed by its features.

    A row that came before the columns had roles is `raw`, and has its cells instead.
    """

    position: int
    raw: bool
    data: bytes


Delayed = tuple[Pending, Label | None]


class Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The waiting rows in a snapshot: id or label, rows since, whether raw, length of data."""

    rows: list[tuple[str, int, bool, int]] = []
    delayed: list[tuple[Label | None, int, bool, int]] = []
    expired: int = 0
    unmatched: int = 0


class _Removed:
    """What has left since a checkpoint. It lives only as long as the checkpoint does."""

    def __init__(self, clock: int) -> None:
        self.clock = clock
        self.rows: list[tuple[str, Pending]] = []
        self.delayed: list[Delayed] = []


class PendingLabels:
    """Rows by id, each with a `record` of how it was predicted. Past the budget the oldest expire.

    `delayed` is apart from them: the rows of a replay that holds back labels it already has.
    """

    def __init__(self, budget: int, record: np.dtype[Any]) -> None:
        self.budget, self.record = budget, record
        self.nbytes = self.expired = self.unmatched = 0
        self.clock = 0  # rows of the stream so far; only differences matter
        self.idle = 0  # rows of the stream that have come after the newest labelled one
        self.rows: OrderedDict[str, Pending] = OrderedDict()
        self.delayed: deque[Delayed] = deque()
        self._removed: Callable[[], _Removed | None] = type(None)

    @property
    def is_unused(self) -> bool:
        """Whether a snapshot would hold nothing of it."""
        return not (self.rows or self.delayed or self.expired or self.unmatched or self.idle)

    def add(self, key: str, row: Pending) -> None:
        """Keep a row. An earlier one with this id expires."""
        if key in self.rows:
            self.remove(key)
            self.expired += 1
        self.rows[key] = row
        self.nbytes += _size(key, row)
        while self.nbytes > self.budget:
            self.remove(next(iter(self.rows)))
            self.expired += 1

    def remove(self, key: str) -> Pending:
        """Let a row go."""
        row = self.rows[key]
        if (removed := self._removed()) and row.position < removed.clock:
            removed.rows.append((key, row))
        del self.rows[key]
        self.nbytes -= _size(key, row)
        return row

    def claim(self, ids: Any, labels: Sequence[Any]) -> tuple[list[Pending], list[Any]]:
        """Take out the rows with these ids, and return them with their labels.

        A label whose row has expired, or is unknown, is counted. One that is None is passed over.
        """
        keys = id_texts(ids)
        if len(labels) != len(keys):
            raise InputError(f"there are {len(keys):,} ids but {len(labels):,} labels")
        rows, found = [], []
        for key, label in zip(keys, labels, strict=True):
            if label is not None and key in self.rows:
                rows.append(self.remove(key))
                found.append(label)
            elif label is not None:
                self.unmatched += 1
        return rows, found

    def release(self, count: int) -> list[Delayed]:
        """Take out the oldest of the delayed rows."""
        due = list(islice(self.delayed, max(count, 0)))
        if removed := self._removed():
            removed.delayed += due[: max(removed.clock - due[0][0].position, 0)] if due else []
        for _ in due:
            self.delayed.popleft()
        return due

    def widen(self, places: NDArray[np.int64], width: int) -> None:
        """Give encoded rows this many features. Theirs go to `places`, and the rest are missing."""

        def wider(row: Pending) -> Pending:
            if row.raw:
                return row
            features = np.full(width, np.nan)
            features[places] = self.features_of([row])[0]
            return row._replace(data=row.data[: self.record.itemsize] + features.tobytes())

        for key, row in [(key, self.remove(key)) for key in list(self.rows)]:
            self.add(key, wider(row))
        self.delayed.extend([(wider(row), label) for row, label in self.release(len(self.delayed))])

    def checkpoint(self) -> Undo:
        """Return what puts it back as it is now, at a cost that does not grow with its rows."""
        counts = self.nbytes, self.expired, self.unmatched, self.clock, self.idle
        outer, removed = self._removed(), _Removed(self.clock)
        if outer is not None:
            return lambda: None  # the call that took the first checkpoint undoes this one too
        self._removed = weakref.ref(removed)

        def undo() -> None:
            self._removed = type(None)
            self.nbytes, self.expired, self.unmatched, self.clock, self.idle = counts
            rows = {pair[1].position: pair for pair in [*self.rows.items(), *removed.rows[::-1]]}
            self.rows = OrderedDict(rows[at] for at in sorted(rows) if at < self.clock)
            late = {pair[0].position: pair for pair in [*self.delayed, *removed.delayed[::-1]]}
            self.delayed = deque(late[at] for at in sorted(late) if at < self.clock)

        return undo

    # Packing and unpacking

    def of_features(self, position: int, records: Records, features: Features) -> list[Pending]:
        """Pack encoded rows, the first of which is at `position`."""
        data, size = records.tobytes(), self.record.itemsize
        return [
            Pending(position + row, False, data[row * size : (row + 1) * size] + values.tobytes())
            for row, values in enumerate(features)
        ]

    def of_cells(
        self, position: int, records: Records, names: Sequence[str], cells: Sequence[Sequence[Cell]]
    ) -> list[Pending]:
        """Pack rows whose columns have no roles yet."""
        packed = (msgspec.msgpack.encode(dict(zip(names, row, strict=True))) for row in cells)
        return [
            Pending(position + row, True, records[row].tobytes() + data)
            for row, data in enumerate(packed)
        ]

    def records_of(self, rows: Sequence[Pending]) -> Records:
        """Return how the rows were predicted."""
        size = self.record.itemsize
        return np.frombuffer(bytearray().join(row.data[:size] for row in rows), self.record)

    def features_of(self, rows: Sequence[Pending]) -> Features:
        """Return the features of rows that are not raw."""
        size = self.record.itemsize
        data = b"".join(row.data[size:] for row in rows)
        return np.frombuffer(data, np.float64).reshape(len(rows), -1)

    def rows_of(self, rows: Sequence[Pending]) -> Rows:
        """Return raw rows as a batch."""
        cells = (_CELLS.decode(row.data[self.record.itemsize :]) for row in rows)
        values = [{name: _value(cell) for name, cell in row.items()} for row in cells]
        return Rows.of_one(values[0]) if len(values) == 1 else Rows(values)

    # Snapshots

    def all_rows(self) -> list[Pending]:
        """Return the rows with ids, then the delayed ones."""
        return [*self.rows.values(), *(row for row, _ in self.delayed)]

    def stored(self) -> tuple[Stored, NDArray[np.uint8]]:
        """Return what a snapshot holds, but for `idle`."""
        rows = [(key, *self._outline(row)) for key, row in self.rows.items()]
        delayed = [(label, *self._outline(row)) for row, label in self.delayed]
        data = b"".join(row.data for row in self.all_rows())
        return Stored(rows, delayed, self.expired, self.unmatched), np.frombuffer(data, np.uint8)

    def restore(self, stored: Stored, data: bytes, width: int) -> None:
        """Fill an empty one from `stored`. Rows have `width` features, or 0 without roles."""
        require(self.budget >= 0, "the budget of waiting rows is negative")
        stream = io.BytesIO(data)

        def read(since: int, raw: bool, size: int) -> Pending:
            require(0 < since < 2**61 and 0 < size <= len(data), "a waiting row is out of range")
            row = Pending(-since, raw, stream.read(size))
            if raw:
                _CELLS.decode(row.data[self.record.itemsize :])
            whole = width and len(row.data) == self.record.itemsize + 8 * width
            require(raw or whole, "a row is cut")
            return row

        for key, since, raw, size in stored.rows:
            self.add(key, read(since, raw, size))
        self.delayed.extend((read(*row[1:]), row[0]) for row in stored.delayed)
        require(not stream.read(1), "the waiting rows do not add up")
        self.expired, self.unmatched = self.expired + stored.expired, stored.unmatched

    def _outline(self, row: Pending) -> tuple[int, bool, int]:
        return self.clock - row.position, row.raw, len(row.data)


def plain_values(values: Any) -> list[Any]:
    """Return any flat sequence as a list."""
    return values if type(values) is list else list(to_column(values).to_pylist())


def id_texts(ids: Any) -> list[str]:
    """Return ids as text, so that 7, 7.0 and "7" are one."""
    texts = list(map(_id_text, plain_values(ids)))
    if "" in texts:
        raise InputError(f"the id of row {texts.index('')} is missing")
    return texts


def _id_text(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | bytes):
        text = value.encode(errors="replace") if isinstance(value, str) else value
        return text.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if is_missing(value) else str(value)


def _size(key: str, row: Pending) -> int:
    # JSON may take six bytes for a character that is not plain.
    plain = key.isascii() and key.isprintable()
    return _OBJECT_BYTES + len(key) * (2 if plain else 12) + len(row.data)


def _value(cell: Cell) -> Any:
    """Return a value that `to_cell` turns back into this cell."""
    if isinstance(cell, bool):
        return _SOME_TIME if cell is TIME else b""
    return cell
