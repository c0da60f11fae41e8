"""Rows made from the readings that sensors send one to a topic."""

import math
from collections.abc import Mapping

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import text_array
from tamis.columns.numbers import to_numbers
from tamis.columns.tables import find_column, fold_name
from tamis.columns.times import NO_TIME, to_nanos
from tamis.core.budget import require
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import KEY, RECEIVED_AT, TOPIC, VALUE, Stage, Tick, spelt_as

_Cell = float | str | None
_Row = tuple[int, str, list[_Cell]]


class _Device(msgspec.Struct, array_like=True):
    cells: list[_Cell]
    times: list[int]
    unsent: list[int] = []
    """The columns whose readings are in no row yet."""


class Pivot(Stage):
    """Gives each topic a column, and makes a row of each round of readings.

    A round ends when every column has a new reading, or one is about to get its second. The other
    columns keep their last reading unless it is stale. The levels that `+` matches name a device,
    which has rounds of its own, and become the column `key`.

    >>> pivot = Pivot({"heat": "+/t", "damp": "+/h"}, stale=60)
    >>> readings = {"topic": ["a/t", "b/t", "a/h"], "value": [20, 5, 45], "received_at": [1, 2, 3]}
    >>> pivot.apply(pa.record_batch(readings), Account()).drop_columns("received_at").to_pylist()
    [{'key': 'a', 'heat': 20.0, 'damp': 45.0}]
    """

    needs_every_row = combines_rows = True

    def __init__(
        self,
        topics: Mapping[str, str],
        stale: float,
        time: str = RECEIVED_AT,
        value: str = VALUE,
        most_keys: int = 10_000,
    ) -> None:
        self._patterns = [topic.split("/") for topic in topics.values()]
        wildcards = {levels.count("+") for levels in self._patterns}
        if len(wildcards) != 1 or any("#" in levels for levels in self._patterns):
            raise InputError("a pivot needs topics with no # and the same number of + in each")
        self._keyed = wildcards != {0}
        self._names = [time, *[KEY] * self._keyed, *topics]
        if len(set(map(fold_name, self._names))) < len(self._names):
            raise InputError(
                f"a pivot's columns need different names, not {', '.join(self._names)}"
            )
        self.reads = (TOPIC, value, time)
        self._stale, self._most_keys = round(stale * 1e9), most_keys
        self._is_text = [False] * len(topics)
        self._devices: dict[str, _Device] = {}

    def needs(self, after: Needs) -> Needs:
        self._names = spelt_as(self._names, after)
        texts = {*after.verbatim, *after.texts}
        self._is_text = [name in texts for name in self._names[-len(self._patterns) :]]
        return Needs(columns=[], verbatim=self.reads[:2], times=self.reads[2:])

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        topics, values, times = (batch[find_column(batch.schema.names, n)] for n in self.reads)
        names = topics.cast(pa.string()).to_pylist()
        places = {name: self._place(name or "") for name in set(names)}
        texts, numbers = values.cast(pa.string()).to_pylist(), to_numbers(values).tolist()
        rows: list[_Row] = []
        for name, text, number, time in zip(
            names, texts, numbers, to_nanos(times).tolist(), strict=True
        ):
            if (place := places[name]) is None:
                account.filtered += 1
                continue
            key, column = place
            cell = text if self._is_text[column] else number if math.isfinite(number) else None
            if cell is None or time == NO_TIME:
                account.rejected += 1
                continue
            device = self._device(key, rows, account)
            if column in device.unsent or self._is_stale(device, time):
                rows.append(self._send(key, device, account))
            device.cells[column], device.times[column] = cell, time
            device.unsent.append(column)
            account.hold(1)
            if len(device.unsent) == len(self._patterns):
                rows.append(self._send(key, device, account))
        return self._batch(rows)

    def release(self, tick: Tick, account: Account) -> pa.RecordBatch | None:
        now = round(tick.now * 1e9) if self.reads[2] == RECEIVED_AT else None
        rows = [
            self._send(key, device, account)
            for key, device in self._devices.items()
            if device.unsent
            and (tick.idle * 1e9 > self._stale or (now and self._is_stale(device, now)))
        ]
        return self._batch(rows) if rows else None

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self._devices)

    def restore(self, data: bytes) -> None:
        devices = msgspec.msgpack.decode(data, type=dict[str, _Device])
        for device in devices.values():
            require(
                len(device.cells) == len(device.times) == len(self._patterns)
                and set(device.unsent) <= set(range(len(self._patterns)))
                and all(NO_TIME < time < -NO_TIME for time in device.times),
                "its readings do not fit the pivot",
            )
            cells = zip(self._is_text, device.cells, strict=True)
            require(all(text or type(cell) is not str for text, cell in cells), "a reading is text")
        self._devices = devices

    def _place(self, topic: str) -> tuple[str, int] | None:
        """Return the device and the column of a topic."""
        levels = topic.split("/")
        for column, pattern in enumerate(self._patterns):
            pairs = list(zip(pattern, levels, strict=False))
            if len(pattern) == len(levels) and all(want in ("+", got) for want, got in pairs):
                return "/".join(got for want, got in pairs if want == "+"), column
        return None

    def _device(self, key: str, rows: list[_Row], account: Account) -> _Device:
        """Find a device. Past the limit, the one that has been silent longest is forgotten."""
        width = len(self._patterns)
        device = self._devices.pop(key, None) or _Device([None] * width, [0] * width)
        self._devices[key] = device
        if len(self._devices) > self._most_keys:
            silent = next(iter(self._devices))
            if (forgotten := self._devices.pop(silent)).unsent:
                rows.append(self._send(silent, forgotten, account))
        return device

    def _is_stale(self, device: _Device, now: int) -> bool:
        return bool(device.unsent) and abs(now - device.times[device.unsent[0]]) > self._stale

    def _send(self, key: str, device: _Device, account: Account) -> _Row:
        now = device.times[device.unsent[-1]]
        cells = [
            cell if column in device.unsent or abs(now - time) <= self._stale else None
            for column, (cell, time) in enumerate(zip(device.cells, device.times, strict=True))
        ]
        account.release(len(device.unsent), 1)
        device.unsent = []
        return now, key, cells

    def _batch(self, rows: list[_Row]) -> pa.RecordBatch:
        times = np.array([time for time, _, _ in rows], np.int64)
        columns = [pa.array(times, pa.timestamp("ns", "UTC"))]
        columns += [text_array(key for _, key, _ in rows)] * self._keyed
        for column, is_text in enumerate(self._is_text):
            cells = [row[2][column] for row in rows]
            if is_text:
                columns.append(text_array(None if cell is None else str(cell) for cell in cells))
            else:
                numbers = np.array(cells, np.float64)
                columns.append(pa.array(numbers, from_pandas=True))
        return pa.RecordBatch.from_arrays(columns, self._names)
