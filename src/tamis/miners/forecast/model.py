"""The public face of the forecaster."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.rows import Rows
from tamis.columns.tables import in_parts
from tamis.columns.times import NO_TIME, nanos_of
from tamis.core import budget, snapshot
from tamis.core.errors import InputError, unknown_name
from tamis.core.miner import Miner, Undo, atomic, locked
from tamis.core.snapshot import Arrays, Shapes
from tamis.core.units import parse_count, parse_zone
from tamis.jit.lanes import LANES
from tamis.miners.forecast import results
from tamis.miners.forecast.learner import Learner
from tamis.miners.forecast.state import AGGREGATES, LEAST_WINDOW, MOST_WINDOW, Plan
from tamis.miners.forecast.stepping import Numbers
from tamis.miners.forecast.steps import Ints, Scale, Step, given_step, read_times
from tamis.miners.regress import intervals, scores
from tamis.miners.regress.targets import is_plain, to_targets

MOST_HORIZON, MOST_PREDICTORS, MOST_FULL_WINDOW = 10_000, 100, 2048
_FIRST_TIMES = 8  # from which the step is found


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """A forecaster's options."""

    horizon: int
    step: str | float | None = None
    target: str | None = None
    predictors: tuple[str, ...] = ()
    aggregate: str = "mean"
    timezone: str | None = None
    full_window: int | None = None

    def __post_init__(self) -> None:
        if parse_count(self.horizon, "the horizon") > MOST_HORIZON:
            raise InputError(f"the longest horizon is {MOST_HORIZON:,} steps")
        if len(self.predictors) > MOST_PREDICTORS:
            raise InputError(f"a forecaster takes at most {MOST_PREDICTORS} predictors")
        if self.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", str(self.aggregate), AGGREGATES)
        if self.predictors and self.target is None and self.aggregate != "count":
            raise InputError("with predictors, also name the target's column")
        if self.target in self.predictors:
            raise InputError(f"{self.target!r} is the target, so it cannot also be a predictor")
        if self.full_window is not None and not 2 <= self.full_window <= MOST_FULL_WINDOW:
            raise InputError(f"a full window is from 2 to {MOST_FULL_WINDOW:,} steps")
        given_step(self.step)
        parse_zone(self.timezone or "UTC")


class _Meta(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    memory: int
    settings: Settings
    window: Annotated[int, msgspec.Meta(ge=LEAST_WINDOW, le=MOST_WINDOW)]
    scale: Scale | None = None
    step: Step | None = None


class Forecaster(Miner):
    """Forecasts a series inside a memory budget, with nothing to tune.

    Rows are binned into steps, of which it keeps as many as fit; then the oldest goes. Of that
    window it reads only the holes of a few sieves (Surdu's kSiEved Window method): one for the
    recent steps, and one for each season that it finds. A step with no value stays a gap.

    `step` is a duration such as "1h", or a number: of rows, or in the units of plain times. By
    default it is one row, or the usual gap between the first times. `aggregate` says how a step's
    rows combine: "mean", "sum" or "count". `timezone` is that of times with none, and of the days
    and months that steps follow. In tables, `target` names the column to forecast, and `predictors`
    others whose past may tell of it. `full_window` turns the sieves off, and reads every one of
    that many latest steps.

    >>> forecaster = Forecaster(horizon=3)
    >>> forecaster.update([10, 20, 40, 20] * 50)
    >>> forecaster.forecast_values().round().tolist(), forecaster.seasons
    ([10.0, 20.0, 40.0], [4])
    """

    kind = "forecast"
    _learner: Learner | None  # until a row has its step
    _scale: Scale | None
    _step: Step | None
    _first: tuple[Ints, Numbers]  # the times and the values of rows that wait for the step

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        horizon: int = 12,
        step: str | float | timedelta | None = None,
        target: str | None = None,
        predictors: Sequence[str] | None = None,
        aggregate: str = "mean",
        timezone: str | None = None,
        full_window: int | None = None,
    ) -> None:
        names = [predictors] if isinstance(predictors, str) else predictors
        settings = Settings(
            parse_count(horizon, "the horizon"),
            given_step(step),
            None if target is None else str(target),
            () if names is None else tuple(dict.fromkeys(map(str, names))),
            aggregate,
            timezone,
            None if full_window is None else parse_count(full_window, "a full window"),
        )
        self._start(budget.parse_budget(memory), settings)

    @property
    def settings(self) -> Settings:
        """What it was made with."""
        return self._settings

    @property
    def nbytes(self) -> int:
        return _size(self._memory, self._settings, self._window, self._learner is not None)

    @property
    @locked
    def rows(self) -> int:
        return self._count("rows")

    @property
    @locked
    def late(self) -> int:
        """How many rows came after their step had ended, and were not learnt."""
        return self._count("late")

    @property
    @locked
    def seasons(self) -> list[int]:
        """The lengths in steps of the seasons that it has found."""
        return self._settled()[0].as_ended(lambda learner: learner.seasons)

    @atomic
    def update(self, values: Any, time: Any = None) -> None:
        """Learn the next values: a sequence, or a table. A None or NaN leaves a gap.

        `time` is a value for each row, or the name of a column. Times must not go back.
        """
        for part in in_parts(values, time):
            self._take(*self._read(part, time))

    def update_one(self, value: Any, time: Any = None) -> None:
        """Learn one value, or a dict with the target and the predictors."""
        with self._lock:
            step, learner = self._step, self._learner
            if step and learner and is_plain(value) and self._takes_plain_values:
                tick = NO_TIME
                if step.scale == "rows" and time is None:
                    tick = learner.count("clock")
                elif step.scale == "moments" and time is not None:
                    tick = nanos_of(time)
                # A review is more than one call, so a row that may bring one takes the long way.
                if tick != NO_TIME and learner.feed_one(value, step.index_of(int(tick))):
                    return
        if isinstance(time, str) and isinstance(value, Mapping) and time in value:
            time = value[time]
        rows = (
            {name: [cell] for name, cell in value.items()} if isinstance(value, Mapping) else None
        )
        self.update([value] if rows is None else rows, None if time is None else [time])

    @atomic
    def test_then_train(self, values: Any, time: Any = None) -> Numbers:
        """Like `update`, and return each value's forecast from `horizon` steps before.

        It is NaN where there was none, as for the first steps. The rows of a step share one.
        """
        return np.concatenate(
            [self._take(*self._read(part, time)) for part in in_parts(values, time)]
        )

    @locked
    def forecast(self, level: float = intervals.LEVEL) -> pa.Table:
        """Return `ahead`, `value`, `lower` and `upper` for the next `horizon` steps.

        `level` is the share of values that will fall between the two. If the rows had times,
        `time` is when each step starts. A sum or a count starts with the step under way.
        """
        (learner, step), level = self._settled(), intervals.parse_level(level)
        return learner.as_ended(lambda ended: results.forecast_table(ended, step, level))

    def forecast_values(self) -> Numbers:
        """Return only the column `value` of `forecast`, which is much quicker."""
        with self._lock:
            return self._settled()[0].as_ended(Learner.predict)[:, 0].copy()

    @locked
    def result(self) -> dict[str, Any]:
        """Return the forecast, the latest steps, the holes chosen, and errors beside baselines."""
        settings, (learner, step) = self._settings, self._settled()
        names = settings.target, settings.predictors
        found = learner.as_ended(lambda ended: results.describe(ended, step, *names))
        asked = {"target": settings.target, "horizon": settings.horizon}
        return self._summary() | asked | {"aggregate": settings.aggregate} | found

    @locked
    def blank(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._start(self._memory, self._settings)
        twin._scale, twin._step = self._scale, self._step
        return twin

    # Reading rows

    def _read(self, values: Any, time: Any) -> tuple[Numbers, Ints | None]:
        """Return the target and the predictors as a matrix, and the ticks of the times."""
        settings, counting = self._settings, self._settings.aggregate == "count"
        named = isinstance(time, str) or settings.predictors
        if not named and not counting and _is_flat(values):
            columns = [to_targets(values, settings.target)]
        else:
            rows = Rows(values)
            if not rows.count:
                return frozen(np.empty((0, 1 + len(settings.predictors)))), None
            if isinstance(time, str):
                name, time = time, _column(rows, time)
                rows = rows.without(rows.names[rows.find([name])[0] or 0])
            target = np.ones(rows.count) if counting else self._target_of(rows)
            columns = [target, *(to_targets(_column(rows, n), n) for n in settings.predictors)]
        matrix = frozen(np.column_stack(columns) if len(columns) > 1 else columns[0][:, None])
        if not len(matrix):
            return matrix, None
        if self._scale is not None and (time is None) != (self._scale == "rows"):
            had = "had no times" if self._scale == "rows" else "had times"
            raise InputError(f"the earlier rows {had}, and so must these")
        if time is None:
            self._scale = "rows"
            return matrix, None
        ticks, self._scale = read_times(time, settings.step, self._scale, settings.timezone)
        if len(ticks) != len(matrix):
            raise InputError(f"there are {len(matrix):,} values but {len(ticks):,} times")
        return matrix, ticks

    def _target_of(self, rows: Rows) -> Numbers:
        name = self._settings.target
        if name is not None and not (rows.unnamed and len(rows.names) == 1):
            return to_targets(_column(rows, name), name)
        if len(rows.names) != 1:
            raise InputError(f"there are {len(rows.names)} columns, so name the target")
        return to_targets(rows.column(0))

    def _take(self, values: Numbers, ticks: Ints | None) -> Numbers:
        if not len(values) or self._scale is None:
            return np.empty(0)
        settings, answers = self._settings, list[float]()
        if ticks is None:
            ticks = self._count("clock") + np.arange(len(values))
        if self._step is None and (settings.step is not None or self._scale == "rows"):
            self._step = Step.parse(settings.step or 1, self._scale, settings.timezone)
        while self._step is None and len(answers) < len(values):
            answers.append(self._hold(values[len(answers)], ticks[len(answers)]))
        if self._step is None or len(answers) == len(values):
            return np.array(answers)
        self._learner = self._learner or self._new_learner(self._step)
        steps = frozen(self._step.index(ticks[len(answers) :]))
        found = self._learner.feed(values[len(answers) :], steps)
        return np.append(answers, found) if answers else found

    def _hold(self, values: Numbers, tick: int) -> float:
        """Keep a row until the times show their step. Return its forecast, by the step so far."""
        ticks, rows = np.append(self._first[0], tick), np.vstack([self._first[1], values])
        self._first = ticks, rows
        learner, step, answers = self._of_first_rows()
        if len(ticks) == _FIRST_TIMES:
            if len(set(ticks.tolist())) == 1:
                raise InputError(f"the first {len(ticks)} rows have one time, so give the step")
            self._learner, self._step, self._first = learner, step, _no_rows(self._settings)
        return float(answers[-1])

    def _of_first_rows(self) -> tuple[Learner, Step, Numbers]:
        ticks, rows = self._first
        learner = self._new_learner(step := Step.suggested(ticks, self._scale or "moments"))
        return learner, step, learner.feed(frozen(rows), frozen(step.index(ticks)))

    # Reading the model

    def _count(self, name: str) -> int:
        if self._learner is None and not len(self._first[0]):
            return 0
        return self._settled()[0].count(name)

    def _settled(self) -> tuple[Learner, Step | None]:
        """Return the model and its step, or those that the rows so far would make."""
        if len(self._first[0]):
            return self._of_first_rows()[:2]
        return self._learner or self._new_learner(self._step), self._step

    # The contract

    def _start(self, memory: int, settings: Settings, window: int | None = None) -> None:
        self._memory, self._settings = memory, settings
        self._window = window or _window(memory, settings)
        self._learner = self._scale = self._step = None
        self._first = _no_rows(settings)
        self._takes_plain_values = not (settings.predictors or settings.timezone)

    def _new_learner(self, step: Step | None) -> Learner:
        plan, aggregate = _plan(self._memory, self._settings), self._settings.aggregate
        calendar = step.calendar_seasons() if step else []
        return Learner(plan, self._memory, self._window, AGGREGATES.index(aggregate), calendar)

    def _checkpoint(self) -> Undo:
        members, learner = vars(self).copy(), self._learner
        data = learner.buffer.tobytes() if learner else b""

        def undo() -> None:
            vars(self).update(members)
            if learner:
                learner.buffer.data[:] = data

        return undo

    def _frames(self) -> NDArray[Any]:
        return scores.frames(self._settled()[0].arrays["scores"], self._window)

    @atomic
    def _resize(self, memory: int) -> None:
        if memory != self._memory:
            self._memory, self._window, old = memory, _window(memory, self._settings), self._learner
            if old is not None:
                self._learner = self._new_learner(self._step)
                self._learner.refill(old)

    def _merge(self, other: Self) -> None:
        """With times, each step goes to its place. Without, the other's steps follow these."""
        for name in ("horizon", "predictors", "aggregate", "timezone", "full_window"):
            if getattr(self._settings, name) != getattr(other._settings, name):
                raise InputError(f"the forecasters differ in their {name}")
        (mine, step), (theirs, other_step) = self._settled(), other._settled()
        if other_step is None or not other._count("clock"):
            return
        if step is None or not self._count("clock"):
            merged = self._new_learner(step := other_step)
            merged.refill(theirs)
        else:
            if (step.scale, step.describe()) != (other_step.scale, other_step.describe()):
                lengths = f"{step.describe()} and {other_step.describe()}"
                raise InputError(f"the forecasters have steps of {lengths}; give both the step")
            steps, others = mine.all_steps(), theirs.all_steps()
            follows = int(steps[-1]) + 1 if step.scale == "rows" else 0
            merged = self._new_learner(step)
            merged.absorb([(mine, steps), (theirs, step.index(other_step.ticks(others)) + follows)])
            if follows:
                merged.state["clock"] = follows * step.width + theirs.state["clock"]
        self._learner, self._step, self._scale = merged, step, step.scale
        self._first = _no_rows(self._settings)

    def _state(self) -> tuple[Any, Arrays]:
        meta = _Meta(self._memory, self._settings, self._window, self._scale, self._step)
        first = {"first_times": self._first[0], "first_rows": self._first[1]}
        return meta, first if self._learner is None else self._learner.arrays

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        stored, miner = msgspec.convert(meta, _Meta), cls.__new__(cls)
        memory, settings, step = budget.parse_budget(stored.memory), stored.settings, stored.step
        budget.require(_size(memory, settings, stored.window) <= memory, "it is over its budget")
        budget.require(
            step is None or (step.scale == stored.scale and step.zone in (None, settings.timezone)),
            "its step fits no time",
        )
        miner._start(memory, settings, stored.window)
        miner._scale, miner._step = stored.scale, step
        if "state" in arrays:
            budget.require(step, "it has no step")
            budget.check_shapes(_plan(memory, settings).shapes(memory, stored.window), arrays)
            miner._learner = miner._new_learner(step)
            miner._learner.hold(arrays)
        else:
            count = len(arrays["first_times"])
            budget.check_shapes(_first_shapes(settings, count), arrays)
            miner._first = arrays["first_times"].copy(), arrays["first_rows"].copy()
            waits = step is None and stored.scale in ("numbers", "moments")
            budget.require(count < (_FIRST_TIMES if waits else 1), "it holds too many first rows")
        return miner

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return scores.pooled_error(results)


def _plan(memory: int, settings: Settings) -> Plan:
    return Plan.of(memory, settings.horizon, 1 + len(settings.predictors), settings.full_window)


def _first_shapes(settings: Settings, rows: int) -> Shapes:
    return {
        "first_times": (np.dtype("<i8"), (rows,)),
        "first_rows": (np.dtype("<f8"), (rows, 1 + len(settings.predictors))),
    }


@lru_cache(64)
def _size(memory: int, settings: Settings, window: int, begun: bool = True) -> int:
    """Return the bytes of a model, or of the rows that come before it. Those are always fewer."""
    shapes = _first_shapes(settings, _FIRST_TIMES)
    shapes = _plan(memory, settings).shapes(memory, window) if begun else shapes
    longest = Step("moments", 2**61, -(2**61), nearest=True, zone=settings.timezone)
    meta = _Meta(memory, settings, window, "moments", longest)
    return snapshot.overhead(Forecaster.kind, meta, shapes) + budget.layout_bytes(shapes)


def _window(memory: int, settings: Settings) -> int:
    """Return as many steps as fit and help."""
    least = max(LEAST_WINDOW, settings.full_window or 0)
    spare = memory - _size(memory, settings, MOST_WINDOW)
    window = MOST_WINDOW + min(spare, 0) // (4 * (1 + len(settings.predictors)) * LANES) * LANES
    if window < least:
        needed = budget.least_budget(lambda size: _size(size, settings, least + 2 * LANES), memory)
        raise budget.too_small(memory, f"a horizon of {settings.horizon:,} steps", needed)
    return window


def _no_rows(settings: Settings) -> tuple[Ints, Numbers]:
    return np.empty(0, np.int64), np.empty((0, 1 + len(settings.predictors)))


def _is_flat(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return not values or not isinstance(values[0], Mapping | list | tuple | np.ndarray)
    return isinstance(values, pa.Array | pa.ChunkedArray | range) or getattr(values, "ndim", 0) == 1


def _column(rows: Rows, name: str) -> Any:
    (place,) = rows.find([name])
    return [None] * rows.count if place is None else rows.column(place)
