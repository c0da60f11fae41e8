"""One row for each key in each window of time."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

import msgspec
import numpy as np
import pyarrow as pa

from tamis.columns.buffers import text_array
from tamis.columns.tables import fold_name
from tamis.core.budget import require
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.pipeline.account import Account
from tamis.pipeline.stages.base import RECEIVED_AT, Stage, Tick, spelt_as
from tamis.sieving.aggregates import Floats, Ints
from tamis.sieving.blocks import Cells, StepBlock, width_of
from tamis.sieving.clock import Clock
from tamis.sieving.groups import Key, Keys
from tamis.sieving.query import parse_query
from tamis.sieving.runs import Runs

_WITNESSES = 3
_MOST_AHEAD = 16
_SET_BACK_ROWS = 32
_NEVER = -(2**62)


class _State(msgspec.Struct):
    cells: list[tuple[int, Key]] = []
    """The step and key of each open cell."""
    newest: list[int] = []
    """The steps of the last rows."""
    open_from: int = _NEVER
    rows: int = 0
    behind: int = 0
    """How many rows running have come far too late."""


class Aggregate(Stage):
    """Sums rows up in windows that follow each other, by SQL aggregates.

    A window closes once three rows running are past its end and the `grace` steps after it, so one
    wild time closes nothing. It also closes when the stream is idle. Rows that come later are late,
    until a run of them from far back shows that the clock was wrong.
    By time of arrival, none is late.

    >>> stage = Aggregate({"mean": "avg(x)"}, Clock.of("t", 10), by=[])
    >>> rows = pa.record_batch({"t": [1, 2, 11, 12, 13], "x": [1, 2, 7, 7, 7]})
    >>> stage.apply(rows, Account()).to_pylist()
    [{'t': 0, 'mean': 1.5}]
    """

    needs_every_row = combines_rows = True

    def __init__(
        self,
        outputs: Mapping[str, str],
        clock: Clock,
        by: Sequence[str],
        grace: int = 0,
        most_keys: int = 10_000,
    ) -> None:
        self._queries = [parse_query(text, per_step=True) for text in outputs.values()]
        self._queries.append(parse_query("count(*)"))
        self._clock, self._by, self._most_keys = clock, list(by), most_keys
        self._grace = min(grace, -_NEVER // 2)  # so that it can be taken from any step
        times = [clock.time] if clock.time else []
        self._names = [*times, *by, *outputs]
        if not outputs or len(set(map(fold_name, self._names))) < len(self._names):
            raise InputError("aggregate needs outputs, named apart from its time and its keys")
        columns = [name for query in self._queries for name in query.columns]
        verbatim = [name for query in self._queries for name in query.verbatim]
        self._needs = Needs(columns=columns, verbatim=[*by, *verbatim], times=times)
        self.reads = self._needs.named
        edges = list(accumulate(map(width_of, self._queries), initial=0))
        self._spans = [slice(start, end) for start, end in pairwise(edges)]
        self._state, self._planes = _State(), self._empty(0)

    def needs(self, after: Needs) -> Needs:
        self._names = spelt_as(self._names, after)
        return self._needs if self.reads else Needs()

    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        closed, state = [], self._state
        while True:
            runs = self._clock.runs(batch, state.rows)
            if (turn := self._rows_to_set_back(runs)) is None:
                closed.append(self._sum_up(batch, runs, account))
                return pa.concat_batches(closed) if len(closed) > 1 else closed[0]
            early, batch = batch[:turn], batch[turn:]
            if turn:
                closed.append(self._sum_up(early, self._clock.runs(early, state.rows), account))
            state.open_from, state.newest, state.behind = _NEVER, [], 0

    def _rows_to_set_back(self, runs: Runs) -> int | None:
        """Return how many rows come before the one that sets the clock back, if one does."""
        steps = runs.steps[runs.row_places()]
        open_from, behind = self._follow(steps)
        # No row arrives before the last one did, so one that seems to shows the clock's step.
        is_arrival = self._clock.time == RECEIVED_AT
        if not len(
            turns := np.flatnonzero(steps < open_from if is_arrival else behind > _SET_BACK_ROWS)
        ):
            return None
        return int(turns[0] if runs.timed is None else np.flatnonzero(runs.timed)[turns[0]])

    def _sum_up(self, batch: pa.RecordBatch, runs: Runs, account: Account) -> pa.RecordBatch:
        state, keys = self._state, Keys(self._by, batch.num_rows)
        steps = runs.steps[runs.row_places()]
        values = [[each.values(runs.rows) for each in query.aggregates] for query in self._queries]
        codes = keys.of_rows(runs.rows) if self._by else np.zeros(len(steps), np.int64)
        state.rows += batch.num_rows
        on_time = steps >= self._advance(steps)
        cells = self._cells_of(steps[on_time], codes[on_time], list(keys.known) or [()])
        taken, cells = np.flatnonzero(on_time)[cells >= 0], cells[cells >= 0]
        account.late += len(steps) - int(on_time.sum())
        account.rejected += batch.num_rows - len(steps) + int(on_time.sum()) - len(taken)
        account.hold(len(taken))
        counts = np.bincount(cells, minlength=len(state.cells))
        by_cell = runs._replace(counts=counts, places=cells, bounds=None)
        for query, span, columns in zip(self._queries, self._spans, values, strict=True):
            sums = Cells(query, 0)
            sums.planes = self._planes[span]
            # Row by row, so that the sums do not depend on where batches end.
            columns = [column[taken] if len(column) else column for column in columns]
            sums.add_runs(columns, by_cell)
        return self._close(account)

    def release(self, tick: Tick, account: Account) -> pa.RecordBatch | None:
        state, clock = self._state, self._clock
        if not state.cells:
            return None
        seconds = clock.width / 1e9 if clock.timed else np.finfo(float).max / (self._grace + 2)
        if tick.idle > seconds * (self._grace + 1):
            state.open_from = max(state.open_from, sorted(state.newest)[-2:][0] + 1)
            return self._close(account, everything=True)
        if clock.time == RECEIVED_AT:
            state.open_from = max(state.open_from, int(tick.now / seconds) - self._grace)
        closed = self._close(account)
        return closed if closed.num_rows else None

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode((self._state, self._planes.astype("<f8").tobytes()))

    def restore(self, data: bytes) -> None:
        state, planes = msgspec.msgpack.decode(data, type=tuple[_State, bytes])
        shape = len(self._planes), len(state.cells)
        steps = [*(step for step, _ in state.cells), *state.newest, state.open_from]
        require(
            all(len(key) == len(self._by) for _, key in state.cells)
            and all(abs(number) <= -_NEVER for number in (*steps, state.rows, state.behind))
            and (state.newest or not state.cells),
            "its windows do not fit the aggregate",
        )
        self._state, self._planes = state, np.frombuffer(planes, "<f8").reshape(shape).copy()

    def _empty(self, cells: int) -> Floats:
        return np.concatenate([Cells(query, cells).planes for query in self._queries])

    def _advance(self, steps: Ints) -> Ints:
        """Move the clock on. Return the first open step at each row's arrival."""
        state, (open_from, behind) = self._state, self._follow(steps)
        if len(steps):
            state.newest = (state.newest + steps[-_WITNESSES:].tolist())[-self._witnesses :]
            state.open_from, state.behind = int(open_from[-1]), int(behind[-1])
        return open_from

    @property
    def _witnesses(self) -> int:
        return _WITNESSES if self._clock.time else 1

    def _follow(self, steps: Ints) -> tuple[Ints, Ints]:
        """Return at each row the first open step, and how many rows running are far behind it."""
        state, witnesses = self._state, self._witnesses
        earlier = np.array(([_NEVER] * witnesses + state.newest)[-witnesses:], np.int64)
        seen = np.concatenate([earlier[1:], steps])
        agreed = np.minimum.reduce([seen[at : at + len(steps)] for at in range(witnesses)])
        open_from: Ints = np.maximum.accumulate(np.maximum(agreed - self._grace, state.open_from))
        far, places = steps < open_from - _MOST_AHEAD, np.arange(len(steps))
        if not far.any():
            return open_from, np.zeros(len(steps), np.int64)
        return open_from, places - np.maximum.accumulate(np.where(far, -1 - state.behind, places))

    def _cells_of(self, steps: Ints, codes: Ints, keys: list[Key]) -> Ints:
        """Return each row's cell, or -1 where its window has too many keys."""
        windows, places = np.unique(steps, return_inverse=True)
        pairs = places * len(keys) + codes
        distinct, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
        known: dict[int, dict[Key, int]] = {}
        for cell, (step, key) in enumerate(cells := self._state.cells):
            known.setdefault(step, {})[key] = cell
        found, before = np.full(len(distinct), -1), len(cells)
        for index in np.argsort(first).tolist():
            place, code = divmod(int(distinct[index]), len(keys))
            step, key = int(windows[place]), keys[code]
            window = known.setdefault(step, {})
            if key not in window and len(window) < self._most_keys:
                window[key] = len(cells)
                cells.append((step, key))
            found[index] = window.get(key, -1)
        self._planes = np.concatenate([self._planes, self._empty(len(cells) - before)], axis=1)
        return found[inverse]

    def _close(self, account: Account, everything: bool = False) -> pa.RecordBatch:
        """Return a row for each cell that is closed, in order of time."""
        state = self._state
        steps = np.array([step for step, _ in state.cells], np.int64)
        closing = (steps < state.open_from) | everything
        if len(ahead := np.unique(steps[~closing])[self._grace + _MOST_AHEAD :]):
            closing |= steps >= ahead[0]  # the windows of wild times would otherwise pile up
        order = np.flatnonzero(closing)[np.argsort(steps[closing], kind="stable")]
        answers = [self._answers(place, order) for place in range(len(self._queries))]
        account.release(int(answers.pop().sum()), len(order))
        keys = [state.cells[cell][1] for cell in order.tolist()]
        columns = [self._clock.starts(steps[order])] if self._clock.time else []
        columns += [text_array(key[part] for key in keys) for part in range(len(self._by))]
        columns += [pa.array(answer, mask=~np.isfinite(answer)) for answer in answers]
        state.cells = [state.cells[cell] for cell in np.flatnonzero(~closing).tolist()]
        self._planes = np.ascontiguousarray(self._planes[:, ~closing])
        return pa.RecordBatch.from_arrays(columns, self._names)

    def _answers(self, place: int, cells: Ints) -> Floats:
        if not len(cells):
            return np.empty(0)
        block = StepBlock(self._queries[place], 1, len(cells))
        block.planes[:] = self._planes[self._spans[place], cells]
        return block.each_step().astype(np.float64)
