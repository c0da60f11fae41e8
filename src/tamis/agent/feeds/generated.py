"""A generator as a source."""

import inspect
import time
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.agent.feeds.base import Chunk, Feed, Unmade
from tamis.agent.job import Source
from tamis.columns.slicing import rows_between
from tamis.core.errors import InputError, unknown_name
from tamis.core.units import parse_count
from tamis.generators.catalogue import generator_named
from tamis.generators.numbered import Numbered
from tamis.generators.pacing import checked_rate
from tamis.wire.messages import Count

_POLL_SECONDS = 0.01


class GeneratedFeed(Feed):
    """With a rate, rows fall due whether or not they are read. Without one, it waits."""

    of_text = False

    def __init__(self, source: Source) -> None:
        name = str(source.generate)
        self._generator = generator_named(name)
        known = set(inspect.signature(self._generator).parameters)
        self._options = {key.replace("-", "_"): value for key, value in source.options.items()}
        self._options |= {"seed": source.seed} if "seed" in known else {}
        for key in self._options.keys() - known:
            raise unknown_name("option", key, known)
        try:
            self._stream = self._generator(**self._options)
        except TypeError:
            raise InputError(f"an option of {name} has the wrong type") from None
        if isinstance(self._stream, Numbered):
            self.most_bytes = self._stream.row_bytes << 15
        self._rate = checked_rate(1.0 if name == "device" and source.rate is None else source.rate)
        self._most = float("inf") if source.rows is None else parse_count(source.rows, "rows")
        self.waits, self.live, self.portable = not self._rate, bool(self._rate), name != "device"
        self.can_replay = self.portable
        options = "".join(f" {key}={value}" for key, value in sorted(self._options.items()))
        self.name, self._rows = f"the generator {name}{options}", 0

    def restore(self, position: Any, received: int) -> None:
        self._rows = msgspec.convert(position, Count)
        if self._rows > received:
            raise ValueError("it is past the rows received")

    def open(self, lineage: str) -> None:
        self._first = self._rows
        self._batches = rows_between(self._stream, self._rows if self.portable else 0)
        self._rest: pa.RecordBatch | None = None
        self._began, self.arrived = time.monotonic(), self._rows

    def read(self, size: int, wait: float) -> Chunk | None:
        self.ended = self._rows >= self._most
        if self.stopped or self.ended:
            return None
        if self._rate and self._due() == self._rows:
            ahead = (self._rows - self._first) / self._rate - (time.monotonic() - self._began)
            time.sleep(pause := min(max(ahead, _POLL_SECONDS), wait))
            self.waited += pause
        if (due := self._due()) == self._rows:
            return None
        rows = self._next(due - self._rows, size)
        self._rows += len(rows)
        if self._rate:
            self.arrived, self.backlog = int(due), int(due) - self._rows
        return Chunk(rows)

    def position(self) -> Any:
        return self._rows

    def _next(self, most: float, size: int) -> Unmade | pa.RecordBatch:
        if isinstance(self._stream, Numbered):
            count = int(min(most, size // self._stream.row_bytes + 1))
            return Unmade(self._stream, np.arange(self._rows, self._rows + count))
        batch = self._rest or next(self._batches)
        count = int(min(most, size * len(batch) // batch.nbytes + 1, len(batch)))
        self._rest = batch[count:]
        return batch[:count]

    def _due(self) -> float:
        if not self._rate:
            return self._most
        return min(self._first + int((time.monotonic() - self._began) * self._rate) + 1, self._most)
