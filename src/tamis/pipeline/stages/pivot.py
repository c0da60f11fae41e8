"""Rows made from the readings that sensors send one to a topic."""

import math
from collections.abc import Mapping

import msgspec
import pyarrow as pa

from tamis.columns.numbers import to_numbers
from tamis.columns.rounds import Device, Rounds, round_columns
from tamis.columns.tables import find_column, fold_name
from tamis.columns.times import NO_TIME, to_nanos
from tamis.core.budget import require
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import KEY, RECEIVED_AT, TOPIC, VALUE, Stage, Tick, spelt_as


class Pivot(Stage):
    """Gives each topic a column, and makes a row of each round of readings.

    The topics are in the column `name`. The levels that `+` matches name a device, which has
    rounds of its own, and become the column `key`.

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
        name: str = TOPIC,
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
        self.reads = (name, value, time)
        self._rounds = Rounds(len(topics), round(stale * 1e9), most_keys)
        self._is_text = [False] * len(topics)

    def needs(self, after: Needs) -> Needs:
        self._names = spelt_as(self._names, after)
        texts = {*after.verbatim, *after.texts}
        self._is_text = [name in texts for name in self._names[-len(self._patterns) :]]
        return Needs(
            columns=[], verbatim=self.reads[:2], times=self.reads[2:], timezone=after.timezone
        )

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        topics, values, times = (batch[find_column(batch.schema.names, n)] for n in self.reads)
        names = topics.cast(pa.string()).to_pylist()
        places = {name: self._place(name or "") for name in set(names)}
        texts, numbers = values.cast(pa.string()).to_pylist(), to_numbers(values).tolist()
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
            self._rounds.add(key, column, cell, time)
            account.hold(1)
        return self._batch(account)

    def release(self, tick: Tick, account: Account) -> pa.RecordBatch | None:
        if tick.idle * 1e9 > self._rounds.stale:
            self._rounds.end_stale()
        elif self.reads[2] == RECEIVED_AT and tick.now:
            self._rounds.end_stale(round(tick.now * 1e9))
        return self._batch(account) if self._rounds.ended else None

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self._rounds.devices)

    def restore(self, data: bytes) -> None:
        devices = msgspec.msgpack.decode(data, type=dict[str, Device])
        for device in devices.values():
            require(
                len(device.cells) == len(device.times) == len(self._patterns)
                and set(device.unsent) <= set(range(len(self._patterns)))
                and all(NO_TIME < time < -NO_TIME for time in device.times),
                "its readings do not fit the pivot",
            )
            cells = zip(self._is_text, device.cells, strict=True)
            require(all(text or type(cell) is not str for text, cell in cells), "a reading is text")
        self._rounds.devices = devices

    def _place(self, topic: str) -> tuple[str, int] | None:
        """Return the device and the column of a topic."""
        levels = topic.split("/")
        for column, pattern in enumerate(self._patterns):
            pairs = list(zip(pattern, levels, strict=False))
            if len(pattern) == len(levels) and all(want in ("+", got) for want, got in pairs):
                return "/".join(got for want, got in pairs if want == "+"), column
        return None

    def _batch(self, account: Account) -> pa.RecordBatch:
        rounds = self._rounds.take()
        account.release(sum(row.readings for row in rounds), len(rounds))
        times, keys, *readings = round_columns(rounds, self._is_text)
        return pa.RecordBatch.from_arrays([times, *[keys] * self._keyed, *readings], self._names)
