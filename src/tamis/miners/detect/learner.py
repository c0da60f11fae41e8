"""A detector's arrays once its columns have roles, and the calls into its kernels."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.core import granularity
from tamis.core.budget import require
from tamis.core.buffer import view
from tamis.core.snapshot import Shapes
from tamis.core.task import Event
from tamis.jit import pinned
from tamis.jit.lanes import LANES
from tamis.miners.detect import pooling, state
from tamis.miners.detect.describing import describe
from tamis.miners.detect.habits import SHARES
from tamis.miners.detect.neighbours import integrate_now
from tamis.miners.detect.rarity import IGNORED_ROWS, score_of
from tamis.miners.detect.signals import ignored_rows, set_scale
from tamis.miners.detect.state import ALERT, COUNT, LEARN, SCORE, F, Records, Settings
from tamis.miners.detect.watching import ANSWER, is_ready, watch_few, watch_rows
from tamis.miners.features.model import Model

# Each row is compared with all that are kept, and more than these would cost more than they help.
_MOST_KEPT, _BYTES_A_KEPT_ROW, _BYTES_A_CELL = 2048, 128, 16
_TESTS_A_COLUMN = 10
_LEAST_SEEDS = 16
NO_EVENTS = np.empty(0, ALERT)
_watch_rows, _watch_few = pinned(watch_rows), pinned(watch_few)


@dataclass(slots=True)
class Asked:
    """Each row's time and mode, and a list that takes the events if they are wanted."""

    cells: NDArray[np.float64]
    events: list[Event] | None = None

    @classmethod
    def of(cls, count: int, seconds: Any, mode: int, events: list[Event] | None = None) -> "Asked":
        """Ask the same of `count` rows."""
        cells = np.empty((count, 2))
        cells[:, 0], cells[:, 1] = np.nan if seconds is None else seconds, mode
        return cls(cells, events)

    def __getitem__(self, rows: slice) -> "Asked":
        return Asked(self.cells[rows], self.events)

    def __iter__(self) -> Iterator[list[float | int | None]]:
        """Return the cells in few bytes, to be held with the first rows."""
        return ([None if math.isnan(at) else at, int(mode)] for at, mode in self.cells.tolist())


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Its capacity counts the rows that it keeps: the sample and the entries."""

    kind = "detect"
    settings_type = Settings
    budgeted = state.BUDGETED

    def shapes(self, capacity: int) -> Shapes:
        slots = [categories.slots for categories in self.encoding.categories]
        return state.shapes(self.memory, self.encoding.numbers, slots, capacity)

    def most_entries(self) -> int:
        return min(self.memory // max(_BYTES_A_KEPT_ROW, _BYTES_A_CELL * self.width), _MOST_KEPT)

    def least_entries(self) -> int:
        return 2 * LANES

    @property
    def state(self) -> Any:
        """The record of its counts and of its open alert."""
        return self.arrays["state"][0]

    @property
    def width(self) -> int:
        """How many columns it watches."""
        return len(self.encoding.features)

    @property
    def judging(self) -> bool:
        """Whether it has learnt enough to judge rows."""
        return bool(is_ready(self.arrays["state"]))

    @classmethod
    def no_answers(cls, count: int) -> Records:
        return np.zeros(count, ANSWER)

    def begin(self, first: Features) -> None:
        arrays, own, columns = self.arrays, self.state, self.arrays["columns"]
        entries = self.capacity - state.sample_room(self.capacity)
        granularity.start(arrays["control"], 1.0, 0.05, 8.0 * entries, 128.0 * entries)
        own["numbers"], own["signals"] = self.encoding.numbers, self._signals
        own["first_time"] = own["time"] = np.nan
        own["margin"] = own["stale"] = columns["sides"] = 1
        columns["unit"][self.encoding.numbers :] = 1
        arrays["gauges"][COUNT, : self._signals * self.width + 2] = _ignored(
            self._signals, self.width
        )
        arrays["hours"][...] = columns["slack"] = np.nan
        arrays["hours"][:, state.HOUR_SUM : state.HOUR_WEIGHT] = 0
        arrays["hours"][:, state.SETTLED_DAY : state.WEEK_FROM] = 0
        arrays["timeline"][...] = np.inf, -np.inf
        self.apply(self.settings)
        self.seed(first, range(self.encoding.numbers))

    def seed(self, first: Features, places: Any) -> None:
        """Give these columns their scales and quantiles from some rows."""
        columns, usable = self.arrays["columns"], np.isfinite(first)
        ranked = np.sort(np.where(usable, first, np.nan), axis=0)
        for at, count in zip(places, usable.sum(axis=0)[places].tolist(), strict=True):
            if count and not columns[at]["unit"]:
                found = ranked[(SHARES * (count - 1)).round().astype(int), at].tolist()
                low, high = ranked[[0, count - 1], at].tolist()
                set_scale(columns, at, found[2], (found[4] - found[0]) / 4 or (high - low) / 4)
                unit = float(columns[at]["unit"])
                scaled = [min(max((value - found[2]) * unit, -1e12), 1e12) for value in found]
                columns[at]["quantiles"], columns[at]["seeded"] = scaled, count >= _LEAST_SEEDS

    def seed_late(self, first: Features) -> None:
        self.seed(first, range(self.encoding.numbers))

    def apply(self, settings: Settings) -> None:
        """Go on under these settings."""
        own, self.settings = self.state, settings
        own["settle"], own["settle_timed"] = settings.settle or (np.inf, False)
        if settings.settle is None and own["unjudged"]:  # frozen, it would never be done learning
            own["unjudged"], own["stale"] = 0, 1
        own["log_tests"] = math.log(_TESTS_A_COLUMN * self.width)
        own["threshold"] = -math.log10(settings.sensitivity)
        own["limit"] = _limit(float(own["threshold"]), float(own["log_tests"]))

    def learn(self, features: Features, extras: Any, few: bool = False) -> Records:
        """Answer and learn rows. A program that gives them `few` at a time has its own kernel."""
        if isinstance(extras, list):
            extras = Asked(np.array(extras, np.float64).reshape(len(features), 2))
        answers = np.empty(len(features), ANSWER)
        wanted = extras.events is not None
        events = np.empty(2 * len(features), ALERT) if wanted else NO_EVENTS
        watch = _watch_few if few else _watch_rows
        written = watch(self.buffer, self.raw(features), extras.cells, answers, events)
        if written:
            extras.events.extend(describe(alert, self.encoding) for alert in events[:written])
        return answers

    def scores(
        self, features: Features, mode: int = SCORE, few: bool = False
    ) -> NDArray[np.float64]:
        """Return the rows' scores and change nothing: the kernel works on a copy."""
        answers, asked = np.empty(len(features), ANSWER), Asked.of(len(features), None, mode)
        watch = _watch_few if few else _watch_rows
        copy = np.frombuffer(bytearray(self.buffer.data), np.uint8)  # NumPy's would free the GIL
        watch(copy, self.raw(features), asked.cells, answers, NO_EVENTS)
        return answers["score"].copy()

    def extremes_after(self, rows: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return the gauges as they would be once these raw rows had been learnt as normal."""
        asked, buffer = Asked.of(len(rows), self.state["time"], LEARN), self.buffer.copy()
        _watch_rows(buffer, frozen(rows), asked.cells, np.empty(len(rows), ANSWER), NO_EVENTS)
        return view(buffer, state.GAUGES_AT, F, 2)

    def raw(self, features: Features) -> Features:
        """Return rows with a code in place of each category's features. `slots` is any other."""
        encoding = self.encoding
        if not encoding.categories:
            return features
        rows, start = features[:, : self.width].copy(), encoding.numbers
        for at, categories in enumerate(encoding.categories, start):
            places = np.arange(-categories.slots, 0.0)
            rows[:, at] = features[:, start : start + categories.slots] @ places + categories.slots
            start += categories.width
        return frozen(rows)

    def compact(self) -> None:
        """Integrate the entries now."""
        integrate_now(self.buffer)

    def refill(self, old: Self) -> None:
        self.begin(self.encoding.of_held({}, 0))
        pooling.move(old, self)

    def widen(self, old: Self, places: NDArray[np.int64]) -> None:
        self.refill(old)

    def absorb(self, other: Self) -> None:
        pooling.pool(other, self)

    def check(self) -> None:
        granularity.check_control(self.arrays["control"], self.arrays["trace"])
        state.check(self.arrays, self.encoding.numbers, self._signals)
        span = self.settings.settle
        require(span is None or 0 < span.length < 2**62, "its settings are out of range")
        self.apply(self.settings)

    @property
    def _signals(self) -> int:
        return state.signals_for(self.memory, self.width)


@cache
def _limit(threshold: float, log_tests: float) -> float:
    """Return the deviation whose score is the threshold."""

    def reaches(step: int) -> bool:
        return bool(score_of(F(step / 4096), F(log_tests)) >= threshold)

    return bisect_left(range(65536), True, key=reaches) / 4096


@cache
def _ignored(signals: int, width: int) -> NDArray[np.float32]:
    counts = np.repeat([ignored_rows(signal) for signal in range(signals)], width)
    return -np.array([*counts, IGNORED_ROWS, IGNORED_ROWS], F)
