"""`--every`: printing the result so far, while a command mines."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Self

import numpy as np
import pyarrow as pa

from tamis.cli.output import note, print_result, say
from tamis.columns.times import NO_TIME, to_nanos
from tamis.core.errors import TamisError
from tamis.core.units import parse_span
from tamis.pipeline.step import Pipeline

_DISORDER = 100
"""How many periods a row may lag before the stream is taken to have gone back."""


class Every:
    """Prints after so many rows, so much event time, or without a time column, so many seconds.

    With `--json` these results go to standard error, and standard output keeps its one object.
    """

    def __init__(self, pipeline: Pipeline, every: str, time: str | None, as_json: bool) -> None:
        self._span, self._time, self._json = parse_span(every, "--every"), time, as_json
        self._pipeline = pipeline
        self._rows = self._shown = 0
        self._period = NO_TIME
        self._mining, self._done = threading.Lock(), threading.Event()
        self._by_wall_clock = self._span.timed and not time

    def __enter__(self) -> Self:
        if self._by_wall_clock:
            threading.Thread(target=self._tick, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def cut(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Hand on the rows, and print at each point that is due, once the rows before are mined."""
        for batch in batches:
            start = 0
            with self._mining:
                for stop in self._due(batch):
                    if stop > start:
                        yield batch[start:stop]
                    self._show()
                    start = stop
                if start < len(batch):
                    yield batch[start:]
            self._rows += len(batch)
        with self._mining:
            self._done.set()

    def _due(self, batch: pa.RecordBatch) -> Iterable[int]:
        if self._by_wall_clock:
            return ()
        if not self._span.timed:
            step = int(self._span.length)
            return range(step - self._rows % step, len(batch) + 1, step)
        periods = to_nanos(batch.column(self._time)) // max(round(self._span.length * 1e9), 1)
        due = []
        for row in np.flatnonzero(np.append(True, periods[1:] != periods[:-1])).tolist():
            period = int(periods[row])
            if period > self._period:
                due.append(row)
            if not 0 <= self._period - period <= _DISORDER:
                self._period = period
        return due

    def _tick(self) -> None:
        while not self._done.wait(min(self._span.length, threading.TIMEOUT_MAX)):
            with self._mining, suppress(BrokenPipeError):  # the last print will report it
                if not self._done.is_set():
                    self._show()

    def _show(self) -> None:
        pipeline = self._pipeline
        if pipeline.account.received == self._shown:
            return
        self._shown = pipeline.account.received
        try:
            result = pipeline.result()
        except TamisError as error:  # later rows may make the question answerable
            note(f"tamis: {error}")
            return
        with redirect_stdout(sys.stderr) if self._json else nullcontext():
            print_result(result, self._json)
            if not self._json:
                say()
            sys.stdout.flush()
