"""Readings that come one at a time, gathered into rows. Every pivot does this."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import text_array

Cell = float | str | None


class Device(msgspec.Struct, array_like=True):
    """The latest reading in each of a device's columns."""

    cells: list[Cell]
    times: list[int]
    unsent: list[int] = []
    """The columns whose readings are in no row yet."""


class Round(NamedTuple):
    """A device's row."""

    time: int
    key: str
    cells: list[Cell]
    readings: int
    """How many of the cells are new."""


class Rounds:
    """Ends a round when every column has a new reading, or one is about to get its second.

    The other columns keep their last reading, unless it is more than `stale` nanoseconds old.

    >>> rounds = Rounds(width=2, stale=10)
    >>> for column, cell, time in [(0, 20.0, 1), (1, 45.0, 2), (0, 21.0, 3), (0, 22.0, 4)]:
    ...     rounds.add("", column, cell, time)
    >>> [row.cells for row in rounds.take()]
    [[20.0, 45.0], [21.0, 45.0]]
    """

    def __init__(self, width: int, stale: int, most_keys: int = 10_000) -> None:
        self.width, self.stale, self._most_keys = width, stale, most_keys
        self.devices: dict[str, Device] = {}
        self.ended: list[Round] = []

    def add(self, key: str, column: int, cell: Cell, time: int) -> None:
        """Take a device's next reading."""
        device = self._device(key)
        if column in device.unsent or self._is_stale(device, time):
            self._end(key, device)
        device.cells[column], device.times[column] = cell, time
        device.unsent.append(column)
        if len(device.unsent) == self.width:
            self._end(key, device)

    def end_stale(self, now: int | None = None) -> None:
        """End the rounds that have waited too long by `now`, or without it, all."""
        for key, device in self.devices.items():
            if device.unsent and (now is None or self._is_stale(device, now)):
                self._end(key, device)

    def take(self) -> list[Round]:
        """Return the rounds that have ended since the last call."""
        ended, self.ended = self.ended, []
        return ended

    def _device(self, key: str) -> Device:
        """Find a device. Past the limit, the one that has been silent longest is forgotten."""
        device = self.devices.pop(key, None) or Device([None] * self.width, [0] * self.width)
        self.devices[key] = device
        if len(self.devices) > self._most_keys:
            silent = next(iter(self.devices))
            if (forgotten := self.devices.pop(silent)).unsent:
                self._end(silent, forgotten)
        return device

    def _is_stale(self, device: Device, now: int) -> bool:
        return bool(device.unsent) and abs(now - device.times[device.unsent[0]]) > self.stale

    def _end(self, key: str, device: Device) -> None:
        now, new = device.times[device.unsent[-1]], set(device.unsent)
        cells = [
            cell if column in new or abs(now - time) <= self.stale else None
            for column, (cell, time) in enumerate(zip(device.cells, device.times, strict=True))
        ]
        self.ended.append(Round(now, key, cells, len(new)))
        device.unsent = []


def round_columns(rounds: Sequence[Round], is_text: Sequence[bool]) -> list[pa.Array]:
    """Return the column of times, that of keys, and those of readings."""
    times = np.array([row.time for row in rounds], np.int64)
    columns = [pa.array(times, pa.timestamp("ns", "UTC")), text_array(row.key for row in rounds)]
    for column, as_text in enumerate(is_text):
        cells = [row.cells[column] for row in rounds]
        if as_text:
            columns.append(text_array(None if cell is None else str(cell) for cell in cells))
        else:
            columns.append(pa.array(np.array(cells, np.float64), from_pandas=True))
    return columns
