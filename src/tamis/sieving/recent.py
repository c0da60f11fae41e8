"""The newest steps of a live stream, in a fixed number of cells."""

from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec
import numpy as np

from tamis.core.budget import require
from tamis.core.snapshot import Arrays
from tamis.jit import lean
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.blocks import Cells
from tamis.sieving.clock import Clock
from tamis.sieving.query import Query
from tamis.sieving.summary import Summary
from tamis.sieving.tally import Chunk

_FAR = 2**62
Step = Annotated[int, msgspec.Meta(ge=-_FAR, le=_FAR)]


class Position(msgspec.Struct):
    """Where the stream stands. Steps before `closed` take no more rows."""

    first: Step = _FAR
    closed: Step = _FAR
    newest: Step = _FAR
    leapt_from: Step = -_FAR
    """The last step of a record before the last long gap. The stream may go back no further."""
    waiting: Step | None = None
    """The step of the last row, if it lies apart and only the next row can say it is right."""

    @property
    def begun(self) -> bool:
        return self.first != _FAR


class RecentSteps:
    """Sums up rows by step, and closes a step once a row comes more than `grace` steps later.

    It always holds the `reach` steps before the last one closed. A gap longer than its capacity
    starts it afresh. A row that lies apart counts only if the next row agrees, so one wild time
    moves nothing.
    """

    def __init__(self, queries: Sequence[Query], capacity: int, reach: int, grace: int) -> None:
        self.queries, self.capacity, self._reach, self._grace = queries, capacity, reach, grace
        self.cells = [Cells(query, capacity) for query in queries]
        self.waiting = np.zeros(sum(len(query.aggregates) for query in queries))
        """The values of the row that waits."""
        self.at = Position()

    def add(self, steps: Ints, values: list[Floats], close: Callable[[int], None]) -> int:
        """Take rows, with each aggregate's values. Return how many were out of time.

        `close(step)` is told that all steps before it are final, and moves `at.closed` there.
        """
        at = self.at
        if at.waiting is not None:
            steps = np.append(at.waiting, steps)
            pairs = zip(self.waiting, values, strict=True)
            values = [np.append(held, column) if len(column) else column for held, column in pairs]
        places, row, at.waiting = np.empty(len(steps), np.int64), 0, None
        if len(steps) and not at.begun:
            self._restart(int(steps[0]))
        while row < len(steps):
            bounds = at.first, at.closed, at.newest, at.leapt_from
            limits = self.capacity, self._reach, self._grace
            stop, at.newest, waits = _place(steps, row, bounds, limits, places)
            self._add(values, places, row, stop)
            close(at.newest - self._grace)
            if waits:
                at.waiting = int(steps[stop])
                self.waiting[:] = [column[stop] if len(column) else 0 for column in values]
                return int(np.count_nonzero(places[:stop] < 0))
            if (row := stop) < len(steps):
                self._make_room(int(steps[row]), close)
        self.waiting[:] = 0
        return int(np.count_nonzero(places < 0))

    def finish(self, close: Callable[[int], None]) -> None:
        """Believe the row that waits, and close every step."""
        at = self.at
        step, at.waiting = at.waiting, None
        if step is not None and at.newest < step <= at.newest + self.capacity:
            self._make_room(step, close)
            aggregates = (aggregate for query in self.queries for aggregate in query.aggregates)
            pairs = zip(aggregates, self.waiting, strict=True)
            values = [np.full(min(len(aggregate.reads), 1), held) for aggregate, held in pairs]
            self._add(values, np.array([step - at.first]), 0, 1)
            at.newest = step
        self.waiting[:] = 0
        if at.begun:
            close(at.newest + 1)

    def summary(self, clock: Clock, start: int, stop: int) -> Summary:
        """Return a stretch of the steps held, as a search takes them."""
        summary, low = Summary(clock, self.queries, spill=False), start - self.at.first
        for query, cells in zip(self.queries, self.cells, strict=True):
            planes = cells.planes[:, low : low + stop - start].copy()
            summary.add(query, Chunk(start, stop - 1, stop - start, None, None, planes))
        return summary

    def arrays(self) -> dict[str, Floats]:
        """Return the steps held, and the row that waits."""
        held = self.at.newest + 1 - self.at.first
        planes = {str(place): cells.planes[:, :held] for place, cells in enumerate(self.cells)}
        return planes | {"waiting": self.waiting}

    def take(self, at: Position, arrays: Arrays) -> None:
        """Fill empty steps from the `arrays` of others, keeping as many of the newest as fit."""
        held = at.newest + 1 - at.first
        in_order = held > 0 and at.first <= at.closed <= at.newest + 1
        require(in_order and at.newest - at.closed <= self._grace, "its steps are out of order")
        kept = min(held, self.capacity)
        self.at = msgspec.structs.replace(at, first=at.newest + 1 - kept)
        self.waiting[:] = arrays["waiting"]
        for place, cells in enumerate(self.cells):
            planes = arrays[str(place)]
            require(planes.shape == (len(cells.planes), held), "its steps do not fit its queries")
            cells.planes[:, :kept] = planes[:, -kept:]

    def _add(self, values: list[Floats], places: Ints, start: int, stop: int) -> None:
        places, columns = places[start:stop], [column[start:stop] for column in values]
        if places.min(initial=0) < 0:
            in_time = places >= 0
            places, columns = places[in_time], [c[in_time] if len(c) else c for c in columns]
        for cells in self.cells:
            count = len(cells.query.aggregates)
            # Row by row, so that the sums do not depend on where batches end.
            cells.add_rows(columns[:count], places)
            columns = columns[count:]

    def _make_room(self, step: int, close: Callable[[int], None]) -> None:
        at = self.at
        if not at.first <= step <= at.newest + self.capacity:
            close(at.newest + 1)
            if at.newest - at.first >= self._reach:
                at.leapt_from = at.newest
            self._restart(step)
        while step >= at.first + self.capacity:
            close(min(step - self._grace, at.first + self.capacity))
            old, at.first = self.cells, at.first + self.capacity // 4
            self.cells = [Cells(query, self.capacity) for query in self.queries]
            for new, held in zip(self.cells, old, strict=True):
                kept = held.planes[:, self.capacity // 4 :]
                new.planes[:, : kept.shape[1]] = kept

    def _restart(self, step: int) -> None:
        self.cells = [Cells(query, self.capacity) for query in self.queries]
        self.at.first = self.at.closed = self.at.newest = step


@lean
def _place(
    steps: Ints,
    start: int,
    bounds: tuple[int, int, int, int],
    limits: tuple[int, int, int],
    places: Ints,
) -> tuple[int, int, bool]:
    """Fill each row's cell, or -1 if it is out of time, up to one that has no cell or must wait.

    Return that row, the newest step, and whether the row waits.
    """
    (first, closed, newest, leapt_from), (capacity, reach, grace) = bounds, limits
    for row in range(start, len(steps)):
        step = steps[row]
        # Once a record has come of these steps, going back could write another for the same time.
        behind = leapt_from < step < first - capacity and newest - first < reach
        if behind or step > newest + grace + 1:
            if row + 1 == len(steps):
                return row, newest, True
            if steps[row + 1] >= first if behind else steps[row + 1] < step - grace:
                places[row] = -1
                continue
        if behind or step >= first + capacity:
            return row, newest, False
        places[row] = step - first if step >= max(closed, newest - grace) else -1
        newest = max(newest, step)
    return len(steps), newest, False
