"""The forecaster's state: sizing it, reviewing its sieves, resizing, merging and loading."""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import numpy as np

from tamis.columns.buffers import frozen
from tamis.core import budget
from tamis.core.budget import fields_of, require, within
from tamis.core.buffer import allocate
from tamis.core.errors import InputError
from tamis.core.snapshot import Arrays
from tamis.jit import pinned
from tamis.miners.forecast import sieves
from tamis.miners.forecast.inputs import AGE, ANOMALY, BASE, CHANGE
from tamis.miners.forecast.state import (
    AHEAD,
    CENTRE,
    COUNT,
    LEAD,
    LEVEL_INPUTS,
    MEAN,
    MOST_SIEVE,
    SEASON_INPUTS,
    SPREAD,
    STATE,
    SUM,
    USUAL,
    WEIGHTS,
    Plan,
)
from tamis.miners.forecast.stepping import (
    END,
    FEED,
    FLOOR_EVIDENCE,
    FORECAST,
    REPLAY,
    Numbers,
    run,
    run_few,
)
from tamis.miners.forecast.steps import Ints
from tamis.miners.regress import intervals, least_squares, scores

T = TypeVar("T")
_run, _run_few = pinned(run), pinned(run_few)
_NO_VALUES, _NO_STEPS = frozen(np.empty((0, 0))), frozen(np.empty(0, np.int64))
_FIRST_REVIEW = 12
_REPLAYED = 1500  # steps, which is about as far back as a fit remembers
_LATEST = 1024  # steps from which the scale and the recent sieve are taken
_WILD_RANGES = 3
_PLACES = ("newest", "kept", "issued_at", "origin_at", "outlook_at")
_COUNTS = ("rows", "late", "clock", "parts", "observed", "gaps")
_COUNT_AT = {name: field[1] // 8 for name, field in (STATE.fields or {}).items()}


class Learner:
    """A window of steps and the fits that forecast from it. When it is full, the oldest step goes.

    `calendar` holds the seasons that the length of a step suggests.
    """

    def __init__(
        self, plan: Plan, memory: int, window: int, aggregate: int, calendar: list[int]
    ) -> None:
        self.plan, self.window, self.calendar = plan, window, calendar
        self.buffer, self.arrays = allocate(plan.shapes(memory, window))
        arrays, self.state = self.arrays, self.arrays["state"]
        for name, value in (
            *(("parts", 1), ("sieve", 1), ("due", _FIRST_REVIEW), ("last", np.nan)),
            *(("lowest", -np.inf), ("highest", np.inf), ("aggregate", aggregate)),
            ("recent_holes", plan.recent_holes),
        ):
            self.state[name] = value
        arrays["columns"][CENTRE], arrays["columns"][LEAD] = np.nan, 1
        arrays["issued"][:] = np.nan
        scores.start(arrays["scores"])
        self._counts = self.state.view(np.int64).data
        self._adds_up = aggregate != MEAN
        self._one = np.empty((1, 1)), np.empty(1, np.int64), np.empty((1, 1))
        self._one_frozen = frozen(self._one[0]), frozen(self._one[1])
        self._start_fits(1.0)

    @property
    def seasons(self) -> list[int]:
        """The seasons in use, the shorter first."""
        return [season for season in self.state["seasons"][0].tolist() if season]

    def feed(self, values: Numbers, steps: Ints) -> Numbers:
        """Take rows of the target and the predictors. Return each one's forecast."""
        out = np.empty((len(steps), 1))
        at = _run(self.buffer, values, steps, out, FEED)
        while at < len(steps):
            self.review()
            at += _run(self.buffer, values[at:], steps[at:], out[at:], FEED)
        return out[:, 0]

    def feed_one(self, value: float, step: int) -> bool:
        """Take a row in one call, unless a review may fall due. Return whether it did."""
        if self.count("observed") + 1 >= self.count("due") or self._adds_up:
            return False
        self._one[0][0, 0], self._one[1][0] = value, step
        _run_few(self.buffer, *self._one_frozen, self._one[2], FEED)
        return True

    def count(self, name: str) -> int:
        """Return one of the state's counts, in a fraction of the time that a record takes."""
        return self._counts[_COUNT_AT[name]]

    def as_ended(self, read: Callable[[Self], T]) -> T:
        """Read the model as it would be if the stream ended here."""
        data = self.buffer.tobytes()
        try:
            while not _run_few(self.buffer, _NO_VALUES, _NO_STEPS, self._one[2], END):
                self.review()
            return read(self)
        finally:
            self.buffer.data[:] = data

    def predict(self) -> Numbers:
        """Return the value and the width of each step up to the horizon."""
        if not self.count("observed"):
            raise InputError("the forecaster has no whole step with a value yet")
        out = np.empty((self.plan.horizon, 2))
        _run_few(self.buffer, _NO_VALUES, _NO_STEPS, out, FORECAST)
        return out

    def forecast(self, level: float) -> tuple[Numbers, Numbers, Numbers]:
        """Return the values of the steps up to the horizon, and the ends of their intervals."""
        values, widths = self.predict().T
        age = self.arrays["origins"][self.state["origin_at"][0], AGE]
        aheads = np.arange(1, len(values) + 1) + age
        ends = intervals.ends(self.arrays["misses"], level)
        # The fits between have learnt steps that overlap the one that they are judged on, so their
        # misses flatter them. The first and the last are judged on true forecasts.
        places = np.log(self.plan.aheads)
        outer = (np.interp(places, places[[0, -1]], end[[0, -1]]) for end in ends)
        wider = np.minimum(ends[0], next(outer)), np.maximum(ends[1], next(outer))
        low, high = (np.interp(aheads, self.plan.aheads, end) for end in wider)
        floor = 0 if self.state["zeros"][0] >= FLOOR_EVIDENCE else -np.inf
        return values.copy(), np.maximum(values + low * widths, floor), values + high * widths

    def kept(self) -> Numbers:
        """Return each column's scaled steps, the oldest first."""
        window, end = self.arrays["window"], int(self.state["newest"][0]) + 1
        ordered = np.concatenate([window[:, end:], window[:, :end]], axis=1, dtype=np.float64)
        return ordered[:, self.window - int(self.state["kept"][0]) :]

    def kept_values(self) -> Numbers:
        """Like `kept`, in the input's units."""
        columns = self.arrays["columns"]
        values: Numbers = columns[CENTRE, :, None] + columns[SPREAD, :, None] * self.kept()
        return values

    # Reviews

    def review(self, anew: bool = False) -> None:
        """Choose the sieves and the scale again. If any has changed, learn the window again."""
        state, arrays, plan = self.state, self.arrays, self.plan
        observed, kept = int(state["observed"][0]), self.kept()
        wait = observed // 2 if observed < _LATEST else min(2 * observed, 4 * _LATEST)
        state["due"] = observed + (_FIRST_REVIEW if observed < 4 * _FIRST_REVIEW else wait)
        if (steps := np.flatnonzero(kept[0] == kept[0])).size < 2:
            if anew:
                self._replay(kept.shape[1], 1.0)
            return
        kept = kept[:, steps[0] :]
        anew |= self._follow_scale(kept)
        target = kept[0]
        before = self.seasons, arrays["columns"][LEAD].tolist()
        # Far values are drawn in, not left out: spikes that recur make a season.
        usual = _range_of(target, 1)
        tamed = target.clip(*_bounds([usual]))
        seasons = sieves.find_seasons(tamed, plan.seasons, self.calendar, before[0])
        state["seasons"] = [*seasons, 0, 0][:2]
        state["lowest"], state["highest"] = _bounds(
            [usual, *(_range_of(target, k) for k in seasons)]
        )
        if plan.seasons and len(steps) >= 20 * MOST_SIEVE:
            latest = tamed[-max(_LATEST, 3 * max(seasons, default=0)) :]
            arrays["sieve_errors"][:] = errors = sieves.recent_errors(latest, seasons, plan.horizon)
            state["sieve"] = sieves.choose_sieve(errors, int(state["sieve"][0]))
        leads = arrays["columns"][LEAD]
        for column in range(1, plan.columns):
            leads[column] = sieves.find_lead(tamed, kept[column], seasons, int(leads[column]))
        if anew or before != (seasons, leads.tolist()):
            first = tamed[steps[-_REPLAYED:][:64] - steps[0]]
            self._replay(len(target), float(np.abs(np.diff(first)).mean()) or 1.0)

    def _follow_scale(self, kept: Numbers) -> bool:
        """Centre and scale each column anew if it has left its scale. Return whether one had."""
        columns, window, moved = self.arrays["columns"], self.arrays["window"], False
        for column, values in enumerate(kept[:, -_LATEST:]):
            if not len(known := values[values == values]):
                continue
            middle = np.partition(known, len(known) // 2)[len(known) // 2]
            if not len(gaps := np.abs(known[known != middle] - middle)):
                continue
            spread = np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]
            if not (1 / 30 < spread < 30 and abs(middle) < 30 * spread):
                columns[CENTRE, column] += middle * columns[SPREAD, column]
                columns[SPREAD, column] *= spread
                for each in (window[column], kept[column]):
                    each[:] = ((each.astype(np.float64) - middle) / spread).clip(-1e9, 1e9)
                moved = True
        return moved

    def _start_fits(self, usual: float) -> None:
        arrays, plan = self.arrays, self.plan
        arrays["fits"][:], arrays["origins"][:], arrays["outlooks"][:] = 0, 0, 0
        arrays["origins"][:, BASE], arrays["origins"][:, AGE] = np.nan, 1e9
        arrays["outlooks"][:, :-1:3] = np.nan
        weights = arrays["fits"][:, WEIGHTS]
        weights[:, AHEAD], weights[:, USUAL] = plan.aheads, max(usual, 1e-4)
        if seasons := len(self.seasons):  # begin nearer to the last season than to the last value
            first = plan.recent_holes + LEVEL_INPUTS + (seasons - 1) * SEASON_INPUTS
            weights[:, first + CHANGE], weights[:, first + ANOMALY] = 0.8, 0.5
        for inverse in arrays["inverses"]:
            least_squares.start(inverse, min(2.5 / plan.inputs, 0.1))
        intervals.start(arrays["misses"])
        for name in ("origin_at", "outlook_at", "turn", "learnt"):
            self.state[name] = 0

    def _replay(self, steps: int, usual: float) -> None:
        self._start_fits(usual)
        count = min(steps, max(_REPLAYED, 4 * self.plan.horizon))
        _run(self.buffer, _NO_VALUES, _NO_STEPS, np.empty((count, 0)), REPLAY)

    # Resizing and merging

    def refill(self, old: Self) -> None:
        """Go on from a model in another budget, with the newest steps that fit."""
        mine, theirs = self.arrays, old.arrays
        for name in ("state", "columns", "issued", "sieve_errors"):
            mine[name][:] = theirs[name]
        scores.pool(mine["scores"], [theirs["scores"]])
        self._keep(old.kept())
        if self.plan == old.plan and 2 * max(self.seasons, default=0) <= self.window:
            for name in ("origins", "outlooks", "fits", "inverses"):
                mine[name][:] = theirs[name]
            for misses, earlier in zip(mine["misses"], theirs["misses"], strict=True):
                intervals.pool(misses, [earlier])
        else:
            self.state["seasons"] = 0
            self.review(anew=True)

    def absorb(self, parts: Sequence[tuple[Self, Ints]]) -> None:
        """Become the one series that these make. Each comes with the steps of its `all_values`.

        A step that several have is their mean, or their total for sums and counts.
        """
        states = np.concatenate([part.state for part, _ in parts])
        end = max(int(steps[-1]) for _, steps in parts)
        first = max(min(int(steps[0]) for _, steps in parts), end - self.window)
        sums, counts = np.zeros((2, self.plan.columns, end - first + 1))
        adds_up = self._adds_up
        for (part, steps), weight in zip(parts, states["parts"], strict=True):
            values, inside = part.all_values()[:, steps >= first], steps[steps >= first] - first
            weights = np.where(np.isnan(values), 0.0, weight)
            weights[0] = weights[0] > 0 if adds_up else weights[0]
            sums[:, inside] += np.nan_to_num(values) * weights
            counts[:, inside] += weights
        counts[0] = 1 if adds_up else counts[0]
        values = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
        for name in _COUNTS:
            self.state[name] = states[name].sum()
        self.state["zeros"] = -1 if states["zeros"].min() < 0 else states["zeros"].sum()
        scores.pool(self.arrays["scores"], [part.arrays["scores"] for part, _ in parts])
        self._take_series(values, end)

    def all_values(self) -> Numbers:
        """Return the kept steps in the input's units, and then the open one."""
        columns, counted = self.arrays["columns"], self.arrays["columns"][COUNT] > 0
        last = np.where(counted, columns[SUM] / np.maximum(columns[COUNT], 1), np.nan)
        if self._adds_up and counted[0]:
            last[0] = columns[SUM, 0]
        return np.column_stack([self.kept_values(), last])

    def all_steps(self) -> Ints:
        """Return the steps of `all_values`."""
        now = fields_of(self.state)
        last = now["open"] if now["open_rows"] else now["now"] + 1
        return np.append(now["now"] + np.arange(1 - now["kept"], 1), last)

    def _take_series(self, values: Numbers, end: int) -> None:
        """Keep steps up to `end`, which is open, and learn them."""
        columns, state, ended = self.arrays["columns"], self.state, values[:, :-1]
        columns[SUM], columns[COUNT] = np.nan_to_num(values[:, -1]), ~np.isnan(values[:, -1])
        state["now"], state["open"], state["open_rows"] = end - 1, end, 2
        for column, series in enumerate(ended):
            if len(known := series[series == series]):
                columns[CENTRE, column] = centre = np.median(known)
                gaps = np.abs(known[known != centre] - centre)
                columns[SPREAD, column] = np.median(gaps) if len(gaps) else 0
                state["last"] = state["last"] if column else known[-1]
        spreads = np.where(columns[SPREAD] > 0, columns[SPREAD], 1)
        self._keep(((ended - columns[CENTRE, :, None]) / spreads[:, None]).clip(-1e9, 1e9))
        self.review(anew=True)

    def _keep(self, steps: Numbers) -> None:
        count = min(steps.shape[1], self.window)
        self.arrays["window"][:, :count] = steps[:, steps.shape[1] - count :]
        self.state["kept"], self.state["newest"] = count, (count - 1) % self.window

    # Snapshots

    def hold(self, stored: Arrays) -> None:
        """Take a snapshot's arrays, once they are known not to break what the kernels trust."""
        arrays, plan = self.arrays, self.plan
        budget.check_shapes({name: (a.dtype, a.shape) for name, a in arrays.items()}, stored)
        aggregate = self.state["aggregate"][0]
        for name, array in arrays.items():
            budget.copy_into(array, stored[name])
        now, seasons = fields_of(self.state), self.state["seasons"][0]
        scores.check(arrays["scores"])
        intervals.check(arrays["misses"])
        counts = (*_COUNTS, "open_rows", "due", "turn", "learnt", "late_run")
        require(all(0 <= now[name] < 2**62 for name in counts), "a count is out of range")
        require(max(abs(now["now"]), abs(now["open"])) < 2**62, "a step is out of range")
        require(not now["open_rows"] or now["open"] > now["now"], "the open step has ended")
        rings = (len(arrays[name]) for name in ("issued", "origins", "outlooks"))
        lengths = zip(_PLACES, (self.window, self.window + 1, *rings), strict=True)
        require(all(0 <= now[name] < size for name, size in lengths), "a place is out of range")
        require(
            (now["aggregate"], now["recent_holes"]) == (aggregate, plan.recent_holes)
            and 1 <= now["sieve"] <= MOST_SIEVE
            and within(seasons, 0, self.window + 1)
            and (not seasons[1] or (plan.seasons == 2 and seasons[0] > 0))
            and within(arrays["columns"][LEAD], 1, 2**20)
            and arrays["fits"][:, WEIGHTS, AHEAD].tolist() == plan.aheads,
            "its sieves are out of range",
        )
        columns = arrays["columns"]
        require(
            all(within(arrays[name], -1e20, 1e20) for name in ("fits", "inverses", "sieve_errors"))
            and within(arrays["fits"][:, WEIGHTS, USUAL], 1e-9, 1e20)
            and within(arrays["origins"][:, AGE], 0, 1e20)
            and within(columns[[SPREAD, COUNT]], 0, 1e160)
            and columns[COUNT, 0] <= max(now["rows"], 1)
            and all(
                not (np.abs(values) > most).any()
                for values, most in (
                    (columns, 1e160), (arrays["issued"], 1e170), (arrays["window"], 1e9),
                    (arrays["origins"], 1e20), (arrays["outlooks"], 1e20), (now["last"], 1e160),
                )
            ),
            "a value is out of range",
        )  # fmt: skip


def _range_of(values: Numbers, lag: int) -> tuple[float, ...]:
    """Return the extremes that come twice, a step or a season apart. A few pairs are chance."""
    lesser, greater = (pick(values[lag:], values[:-lag]) for pick in (np.minimum, np.maximum))
    if not (count := np.count_nonzero(lesser == lesser)):
        return ()
    rank = count // (200 if lag == 1 else 2 * lag)
    greater.partition(rank)  # gaps sort last
    lesser.partition(count - 1 - rank)
    return greater[rank], lesser[count - 1 - rank]


def _bounds(ranges: Sequence[tuple[float, ...]]) -> tuple[float, float]:
    """Return the bounds past which a value is wild: far outside all these ranges."""
    ends = [end for found in ranges for end in found]
    if not ends or not (margin := _WILD_RANGES * (max(ends) - min(ends))) > 0:
        return -np.inf, np.inf
    return min(ends) - margin, max(ends) + margin
