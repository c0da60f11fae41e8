"""A stream's time: which table each row goes to, and how much of each is in the answer.

Time is nanoseconds, or the row's number. `now` is the newest time believed. A row further ahead
than the horizon is believed only when the next row is too, so one wild timestamp moves nothing.
If `now` rests on a few rows and many more then come from far behind it, it steps back. If it rests
on more, it does so only for rows that go on from where it leapt.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tamis.columns.times import NO_TIME
from tamis.core.budget import copy_into
from tamis.core.snapshot import Arrays, Shapes
from tamis.jit import inline, lean
from tamis.miners.frequent.batches import NO_WEIGHTS
from tamis.miners.frequent.lwf import RUN, one_run
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.table import Reals

CLOCK = np.dtype(
    [
        ("now", "<i8"),
        ("suspect", "<i8"),  # the time of the last row, if it was too far ahead
        ("support", "<i8"),  # rows believed since `now` last leapt
        ("strays", "<i8"),  # rows in a run from far behind a doubtful `now`
        ("stray_time", "<i8"),  # their newest time, or else the time that `now` leapt from
        ("rows", "<i8"),
        ("late", "<i8"),
        ("wild", "<i8"),  # rows dropped while their time was still far ahead
        ("missing", "<i8"),
        ("too_long", "<i8"),
        ("fractional", "<i8"),  # whether any weight was not a whole number
        ("suspect_weight", "<f8"),
        ("stray_weight", "<f8"),
    ]
)
PANE = np.dtype(
    [("id", "<i8"), ("first", "<i8"), ("last", "<i8"), ("rows", "<i8"), ("unseen", "<f8")]
)
"""The stretch of time that a table holds. When counts fade, `first` is the time of weight 1."""

PROVEN = 8
FADING_HORIZON = 16
_RESCALE_AFTER = 256
FAR = 4 * 10**18
_BELIEVED, _LEAPT, _AHEAD, _BEHIND, _STRAY, _RESUMING, _STEPPED_BACK = range(7)

Clock = Any
Times = NDArray[np.int64]
State = tuple[NDArray[Any], NDArray[Any], NDArray[np.float64]]
"""The clock, the panes, and the weight of each group in each pane."""
Rows = tuple[Times, NDArray[np.float64], NDArray[np.uint8], int]
"""Times (`NO_TIME`: skip), weights and groups (either may be empty), and 0 for unseen rows."""


@lean
def plan_window(
    state: State, rows: Rows, runs: NDArray[Any], window: int, width: int, horizon: int
) -> int:
    """Send rows to panes `width` wide. Return how many runs were written."""
    clock, panes, totals = state[0][0], state[1], state[2]
    times, weights, groups, seen = rows
    planned, table, pane_start = 0, -1, 0
    for row in range(len(times)):
        time = int(times[row])
        if time == NO_TIME:
            continue
        verdict = _tick(clock, time, window, width, horizon, seen)
        if verdict in (_BEHIND, _STRAY, _RESUMING):
            clock["late"] += seen
            if verdict != _STRAY:
                continue
        elif verdict == _STEPPED_BACK:
            returned = min(clock["strays"], clock["late"])
            clock["rows"] += returned + seen
            clock["late"] -= returned
            clock["strays"] = 0
        else:
            clock["rows"] += seen
        factor = 1.0
        if table < 0 or verdict != _BELIEVED or not 0 <= apart(time, pane_start) < width:
            table, factor = _pane_for(clock, panes, time, window, width, verdict == _AHEAD)
            pane_start = time - time % width if time > NO_TIME + width else time
            for group in range(totals.shape[1] if factor == 0 else 0):
                totals[table, group] = 0
        pane = panes[table]
        pane["first"], pane["last"] = min(pane["first"], time), max(pane["last"], time)
        pane["rows"] += seen
        _add(pane, totals, table, groups[row] if len(groups) else 0, _weight(weights, row), seen)
        planned = _extend(runs, planned, row, table, factor)
        if verdict in (_AHEAD, _STRAY):
            table = -1
        elif pane["id"] == pane_start // width if pane["last"] > clock["now"] else False:
            clock["now"] = pane["last"]  # the stream has caught up with rows that were ahead
    return planned


@lean
def plan_fading(
    state: State, rows: Rows, runs: NDArray[Any], half_life: float, horizon: int
) -> int:
    """Scale weights up as time passes, in place, and now and then scale everything down.

    With an infinite half-life it only keeps the totals. Return how many runs were written.
    """
    clock, pane, totals = state[0][0], state[1][0], state[2]
    times, weights, groups, seen = rows
    planned = 0
    for row in range(len(times)):
        time, weight, factor = int(times[row]), _weight(weights, row), 1.0
        if time == NO_TIME:
            continue
        clock["rows"] += seen
        if half_life < math.inf:
            if clock["now"] == NO_TIME:
                pane["first"] = time
            suspect, before = int(clock["suspect"]), int(clock["now"])
            verdict = _tick(clock, time, horizon, 0, horizon, seen)
            now = int(clock["now"])
            leapt = suspect != NO_TIME and now != before and verdict in (_LEAPT, _AHEAD)
            if leapt:
                clock["stray_weight"] = pane["unseen"]
                for group in range(totals.shape[1]):
                    clock["stray_weight"] += totals[0, group]
                clock["stray_weight"] *= _growth(pane, before, -half_life)
            if verdict == _STEPPED_BACK or apart(now, pane["first"]) > _RESCALE_AFTER * half_life:
                factor = 0.0 if verdict == _STEPPED_BACK else _growth(pane, now, -half_life)
                pane["first"] = now
                pane["unseen"] *= factor
                for group in range(totals.shape[1]):
                    totals[0, group] *= factor
            # Rows that were misjudged have faded away, so the upper bounds must answer for them.
            if verdict == _STEPPED_BACK:
                pane["unseen"] += clock["stray_weight"]
                clock["strays"], clock["stray_weight"] = 0, 0.0
            elif verdict in (_STRAY, _RESUMING):
                clock["stray_weight"] += weight
            elif leapt and apart(suspect, now) <= 0:
                pane["unseen"] += clock["suspect_weight"] * _growth(pane, suspect, half_life)
            clock["suspect_weight"] = weight if verdict == _AHEAD else 0.0
            weights[row] = weight = weight * _growth(pane, min(time, now), half_life)
        _add(pane, totals, 0, groups[row] if len(groups) else 0, weight, seen)
        planned = _extend(runs, planned, row, 0, factor)
    return planned


@inline
def apart(time: int, other: int) -> int:
    """Subtract two times, without overflow."""
    rough = float(time) - float(other)
    return FAR if rough > FAR else -FAR if rough < -FAR else int(time) - int(other)


@inline
def _tick(clock: Clock, time: int, window: int, edge: int, horizon: int, seen: int) -> int:
    if clock["now"] == NO_TIME:
        clock["now"] = clock["stray_time"] = time
    lead, suspect, verdict = apart(time, clock["now"]), int(clock["suspect"]), _BELIEVED
    clock["suspect"] = NO_TIME
    if lead <= -window:
        if lead > -window - edge:
            return _BEHIND
        if clock["support"] >= PROVEN:
            return _resume(clock, time, seen)
        clock["stray_time"] = max(clock["stray_time"], time) if clock["strays"] else time
        if clock["strays"] < 4 * clock["support"] + 4:
            clock["strays"] += seen
            return _STRAY
        clock["now"], clock["support"] = clock["stray_time"], clock["strays"]
        return _STEPPED_BACK
    clock["strays"] = 0
    if lead > horizon and suspect != NO_TIME:
        if clock["support"] >= PROVEN:
            clock["stray_time"] = clock["now"]
        clock["now"], clock["support"], verdict = min(suspect, time), 1, _LEAPT
        if apart(suspect, time) <= horizon and time < suspect:
            clock["now"] = suspect
        lead = apart(time, clock["now"])
    if lead > horizon:
        clock["suspect"] = time
        return _AHEAD
    clock["now"] = max(clock["now"], time)
    clock["support"] += 1
    return verdict


@inline
def _resume(clock: Clock, time: int, seen: int) -> int:
    """Judge a row far behind a proven `now`. It is never stored, since that would cost a pane."""
    if time < clock["stray_time"]:
        return _BEHIND
    if clock["strays"] < 4 * clock["support"] + 4:
        clock["strays"] += seen
        return _RESUMING
    clock["now"], clock["support"], clock["strays"] = time, clock["strays"], 0
    return _STEPPED_BACK


@inline
def _pane_for(
    clock: Clock, panes: NDArray[Any], time: int, window: int, width: int, ahead: bool
) -> tuple[int, float]:
    """Return the table for a time, and 0.0 if it must first be emptied.

    A new pane takes the oldest table if that has left the window, else the one furthest ahead.
    """
    wanted, oldest, newest = time // width, 0, 0
    for table in range(len(panes)):
        if panes[table]["id"] == wanted:
            return table, 1.0
        oldest = table if panes[table]["id"] < panes[oldest]["id"] else oldest
        newest = table if panes[table]["id"] > panes[newest]["id"] else newest
    table = oldest if apart(clock["now"], panes[oldest]["last"]) >= window else newest
    table = oldest if panes[oldest]["id"] == NO_TIME else table
    pane = panes[table]
    if table != oldest:
        if ahead and abs(apart(time, pane["last"])) <= window:
            pane["id"] = max(pane["id"], wanted)
            return table, 1.0
        clock["wild"] += pane["rows"]
    pane["id"], pane["first"], pane["last"] = wanted, time, time
    pane["rows"], pane["unseen"] = 0, 0.0
    return table, 0.0


@inline
def _growth(pane: Any, time: int, half_life: float) -> float:
    return math.exp2(apart(time, pane["first"]) / half_life)


@inline
def _weight(weights: NDArray[np.float64], row: int) -> float:
    return float(weights[row]) if len(weights) else 1.0


@inline
def _add(
    pane: Any, totals: NDArray[np.float64], table: int, group: int, weight: float, seen: int
) -> None:
    if seen:
        totals[table, group] += weight
    else:
        pane["unseen"] += weight


@inline
def _extend(runs: NDArray[Any], planned: int, row: int, table: int, factor: float) -> int:
    last = runs[max(planned - 1, 0)]
    if planned and last["stop"] == row and last["table"] == table and factor == 1:
        last["stop"] = row + 1
        return planned
    run = runs[planned]
    run["start"], run["stop"], run["table"], run["factor"] = row, row + 1, table, factor
    return planned + 1


_NO_GROUPS = np.empty(0, np.uint8)
_MOST_PANES = 60
_ROWS, _FRACTIONAL = map(list(CLOCK.names or ()).index, ("rows", "fractional"))


def pane_count(settings: Settings, memory: int) -> int:
    """Return how many panes a window is cut into: finer edges, against counters in each."""
    return int(min(max(math.isqrt(memory // 256) - 1, 2), _MOST_PANES, settings.ticks))


def table_count(settings: Settings, memory: int) -> int:
    """A window has one more table for its edge, and one for rows that are far ahead."""
    return pane_count(settings, memory) + 1 + settings.timed if settings.window else 1


def timeline_shapes(settings: Settings, tables: int) -> Shapes:
    return {
        "clock": (CLOCK, (1,)),
        "panes": (PANE, (tables,)),
        "totals": (np.dtype("<f8"), (tables, settings.groups)),
    }


class Timeline:
    """The clock, and the stretch of time and total weight of each table."""

    def __init__(self, settings: Settings, tables: int) -> None:
        self.settings = settings
        shapes = timeline_shapes(settings, tables)
        self.arrays = {name: np.zeros(shape, dtype) for name, (dtype, shape) in shapes.items()}
        self.clock, self.panes = self.arrays["clock"][0], self.arrays["panes"]
        self.totals = self.arrays["totals"]
        self._tallies = self.arrays["clock"].view(np.int64)  # much faster than by name
        self.clock["now"] = self.clock["suspect"] = self.panes["id"] = NO_TIME
        self.window = round(settings.ticks) if settings.window else 0
        self.width = -(-self.window // (tables - 1 - settings.timed)) if self.window else 0

    def take(self, arrays: Arrays) -> None:
        """Go on from the arrays of another timeline of these shapes."""
        for name, array in self.arrays.items():
            copy_into(array, arrays[name])

    @property
    def now(self) -> int:
        return int(self.clock["now"])

    @property
    def ahead(self) -> int:
        """How many rows were dropped, or still wait, because their time is too far ahead."""
        if not self.window:
            return 0
        waiting = (self.panes["id"] != NO_TIME) & (self.panes["first"] > self.now)
        return int(self.clock["wild"] + self.panes["rows"][waiting].sum())

    def plan(
        self,
        count: int,
        present: NDArray[np.bool_] | None = None,
        times: NDArray[np.int64] | None = None,
        weights: Reals | None = None,
        groups: NDArray[np.uint8] | None = None,
        seen: bool = True,
    ) -> tuple[NDArray[Any], Reals]:
        """Enter rows. Return their runs, and their weights as the tables take them.

        A run may cover rows that are not `present`, so those must have no keys.
        """
        settings = self.settings
        if seen and weights is None and groups is None and self.only_counts():
            rows = count if present is None else int(np.count_nonzero(present))
            self._tallies[_ROWS] += rows
            self.totals[0, 0] += rows
            return one_run(count), NO_WEIGHTS
        if times is None or not settings.timed:
            times = self._row_numbers(count, present, seen)
        times = times.copy() if present is None else np.where(present, times, NO_TIME)
        if weights is None:
            weights = np.ones(count) if settings.half_life else NO_WEIGHTS
        weights = weights.copy()
        state = self.arrays["clock"], self.panes, self.totals
        rows_in = times, weights, _NO_GROUPS if groups is None else groups, int(seen)
        runs = np.empty(count, RUN)
        if self.window:
            horizon = self.window if settings.timed else FAR
            planned = plan_window(state, rows_in, runs, self.window, self.width, horizon)
        else:
            horizon = min(int(FADING_HORIZON * settings.ticks), FAR) if settings.timed else FAR
            planned = plan_fading(state, rows_in, runs, settings.ticks or math.inf, horizon)
        return runs[:planned], weights

    def shares(self) -> Reals:
        """Return what each table's counts are multiplied by for count, lower and upper."""
        shares = np.ones((3, len(self.panes)))
        if self.settings.half_life:
            shares *= self.faded(self.now)
        elif self.window:
            now = self.now
            start = now - self.window + 1
            for table, (pane, first, last, *_) in enumerate(self.panes.tolist()):
                inside = max(min(last, now) - max(first, start) + 1, 0) * (pane != NO_TIME)
                length = last - first + 1
                shares[:, table] = inside / length, inside == length, inside > 0
        return shares

    def faded(self, now: int) -> float:
        """Return what a count in the table is worth at `now`."""
        if self.now == NO_TIME:
            return 1.0
        return math.exp2(min(int(self.panes[0]["first"]) - now, 0) / self.settings.ticks)

    def only_counts(self) -> bool:
        """Whether a batch can be added at once, with the very result of adding row by row."""
        plain = not (self.window or self.settings.half_life or self._tallies[_FRACTIONAL])
        return plain and self.totals.item(0) < 2**52

    def _row_numbers(
        self, count: int, present: NDArray[np.bool_] | None, seen: bool
    ) -> NDArray[np.int64]:
        now = 0 if self.now == NO_TIME else self.now
        if not seen:
            return np.full(count, now)
        return np.arange(now + 1, now + count + 1) if present is None else now + np.cumsum(present)
