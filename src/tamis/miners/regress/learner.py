"""The regressor's state once its columns have roles: beginning, resizing, merging and loading."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.columns import scaler
from tamis.columns.buffers import frozen
from tamis.columns.encoding import Features
from tamis.core.budget import fields_of, require, within
from tamis.core.snapshot import Shapes
from tamis.jit.lanes import LANES
from tamis.miners.features.held import Extra
from tamis.miners.features.model import Model
from tamis.miners.regress import intervals, least_squares, network, scores, state
from tamis.miners.regress.neighbours import kept_points
from tamis.miners.regress.prequential import LATE, LEARN, Numbers, run_rows
from tamis.miners.regress.state import LINEAR, MIX_TALLY, MIX_WEIGHTS, RELEVANCE

DEFAULT_WAITING = 1 << 20
NO_TARGETS: Numbers = frozen(np.empty(0))
_MOST_KEPT = 4096  # each row searches them all
_PASSES = 3
_ERRORS = ("error", "network_error", "linear_error")
_HISTORY = ("rows", "idle", "drifts", "drifted_at", "parts", "mean", "last")


class Settings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """A regressor's options."""

    waiting: int = DEFAULT_WAITING
    target: str | None = None


@dataclass(eq=False, repr=False)
class Learner(Model[Settings]):
    """Its capacity is the rows that it keeps. When they are full, the oldest goes."""

    kind = "regress"
    settings_type = Settings
    budgeted = ("scores", "misses")
    header_bytes = 80
    answers_first_rows = True

    def shapes(self, capacity: int) -> Shapes:
        return state.shapes(self.memory, self.encoding.numbers, self.encoding.width, capacity)

    def most_entries(self) -> int:
        return min(max(self.memory // 32, 2048), _MOST_KEPT)

    def bind(self) -> None:
        self.one_answer, self.one_target = np.empty((1, 1)), np.empty(1)
        self.one_target_frozen = frozen(self.one_target)

    @property
    def rows(self) -> int:
        return int(self.arrays["state"]["rows"][0])

    def frames(self) -> NDArray[Any]:
        return scores.frames(self.arrays["scores"], self.capacity)

    def other_columns(self) -> list[str]:
        return [] if self.settings.target is None else [self.settings.target]

    def begin(self, first: Features) -> None:
        arrays, features = self.arrays, self.encoding.width
        scaler.seed(arrays["scaler"], first, each_column=True)
        scores.start(arrays["scores"])
        intervals.start(arrays["misses"])
        least_squares.start(arrays["inverse"], max(16 / features, 1))
        if units := arrays["weights"].shape[1]:
            arrays["weights"][:] = arrays["average"][:] = network.first_weights(features + 1, units)
        arrays["columns"][RELEVANCE, :features] = 0.05
        mixes = arrays["mixes"]
        mixes[:, :3], mixes[:, MIX_TALLY, 0] = 0.3 * np.eye(3), 1
        mixes[0, MIX_WEIGHTS] = 0.7, 0.2, 0  # the network is the last to become useful
        for name in (*_ERRORS, "reach", "parts"):
            arrays["state"][name] = 1
        self._keep_none()

    def learn(self, features: Features, extras: Any) -> Numbers:
        """`extras` are targets. Among the first rows, a late one is paired with its prediction."""
        if not isinstance(extras, list):
            return self.run(features, extras, LEARN)[:, 0]
        if list not in set(map(type, extras)):
            return self.run(features, frozen(np.array(extras, np.float64)), LEARN)[:, 0]
        return np.array([self._learn_held(features[at:][:1], e) for at, e in enumerate(extras)])

    def run(self, features: Features, targets: Numbers, mode: int, size: int = 1) -> Numbers:
        """Return answers of this size from `run_rows`."""
        answers = np.empty((len(features), size))
        run_rows(self.buffer, features, targets, answers, mode)
        return answers

    def learn_late(self, features: Features, targets: Numbers, answers: Numbers) -> None:
        """Learn rows, and score them by the answers that they were given earlier."""
        run_rows(self.buffer, features, targets, answers.copy(), LATE)

    def inherit(self, stand_in: Self) -> None:
        self.arrays["scores"][:] = stand_in.arrays["scores"]

    def relevance(self) -> dict[str, float]:
        """Return each column's share in how much the predictions vary."""
        points = kept_points(self.arrays["points"], self._kept_places())
        sizes = self.arrays["columns"][RELEVANCE, : points.shape[1]] * points.std(axis=0)
        numbers, widths = self.encoding.numbers, [each.width for each in self.encoding.categories]
        starts = [*range(numbers), *(numbers + np.cumsum([0, *widths])[:-1])]
        sizes = np.sqrt(np.add.reduceat(sizes**2, np.array(starts, int)))
        return dict(zip(self.encoding.features, (sizes / (sizes.sum() or 1)).tolist(), strict=True))

    def _learn_held(self, row: Features, extra: Extra) -> float:
        target, *earlier = extra if isinstance(extra, list) else [extra]
        targets, answers = frozen(np.array([target], np.float64)), np.array([earlier], np.float64)
        if not earlier:
            return float(self.run(row, targets, LEARN)[0, 0])
        self.learn_late(row, targets, answers[:, :1])
        return float(answers[0, 0])

    # Resizing and merging

    def refill(self, old: Self) -> None:
        self.begin(self.encoding.of_held({}, 0))
        if self._take_over(old):
            self._keep_rows_of(old)
        else:
            self._rehearse(*old._kept_rows())
        self._count([old])

    def absorb(self, other: Self) -> None:
        """Go on from the weights that have seen more rows, and teach them the kept rows of both."""
        mine = self.resized(self.memory)
        rows, targets = other._kept_rows()
        theirs = self.encoding.translate(other.encoding, rows), targets
        whole = other.rows > mine.rows and self._take_over(other)
        if whole and not mine.rows and other.encoding.stored() == self.encoding.stored():
            self._keep_rows_of(other)
        else:
            share = other.rows / max(other.rows + mine.rows, 1)
            self._rehearse(*_interleaved(mine._kept_rows(), theirs, share, self.capacity))
        self._count([part for part in (mine, other) if part.rows] or [mine])

    def _take_over(self, other: Self) -> bool:
        """Copy what another has learnt, but not its rows. Return whether its network fitted."""
        mine, theirs = self.arrays, other.arrays
        features, numbers = self.encoding.width, self.encoding.numbers

        def moved(values: NDArray[Any], missing: Any) -> NDArray[np.float64]:
            found = self.encoding.translate(other.encoding, values[:, : other.encoding.width])
            return np.where(np.isnan(found), missing, found)

        mine["state"][:], bias = theirs["state"], other.encoding.width
        padding = ((0, 0), (0, bias - other.encoding.numbers))
        own = np.pad(mine["scaler"], ((0, 0), (0, features - numbers)))
        mine["scaler"][:] = moved(np.pad(theirs["scaler"], padding), own)[:, :numbers]
        by_column = moved(theirs["columns"][[LINEAR, RELEVANCE]], [[0], [0.05]])
        mine["columns"][[LINEAR, RELEVANCE], :features] = by_column[0], abs(by_column[1]) + 1e-9
        mine["columns"][LINEAR, features] = theirs["columns"][LINEAR, bias]
        mine["mixes"][: len(theirs["mixes"])] = theirs["mixes"][: len(mine["mixes"])]
        alike = self.encoding.stored() == other.encoding.stored()
        if alike and mine["inverse"].shape == theirs["inverse"].shape:
            mine["inverse"][:] = theirs["inverse"]
        else:
            least_squares.start(mine["inverse"], 1 / 16)
            mine["state"]["evidence"] = 16
        if mine["weights"].shape[1] != theirs["weights"].shape[1]:
            mine["state"]["age"], mine["state"]["reach"] = 0, 1
            mine["state"]["network_error"] = 1
            return False
        for name in ("weights", "average") if mine["weights"].size else ():
            mine[name][:features] = moved(theirs[name].T, 0).T
            mine[name][features:] = theirs[name][bias:]
        mine["units"][:] = theirs["units"]
        return True

    def _keep_none(self) -> None:
        self.arrays["points"][:], self.arrays["targets"][:] = 0, 0
        self.arrays["residuals"][:] = np.nan
        self.arrays["state"]["kept"], self.arrays["state"]["newest"] = 0, -1

    def _kept_places(self) -> NDArray[np.intp]:
        """Return where the kept rows are, the oldest first."""
        now = fields_of(self.arrays["state"])
        places: NDArray[np.intp] = (now["newest"] + np.arange(1 - now["kept"], 1)) % self.capacity
        return places

    def _kept_rows(self) -> tuple[Numbers, Numbers]:
        """Return the kept rows and their targets, in the input's units."""
        arrays, places, now = self.arrays, self._kept_places(), fields_of(self.arrays["state"])
        rows = scaler.unscale(arrays["scaler"], kept_points(arrays["points"], places))
        return rows, now["centre"] + now["spread"] * arrays["targets"][places].astype(np.float64)

    def _keep_rows_of(self, other: Self) -> None:
        """Copy as many of the newest rows as fit, from a model with the same scales."""
        self._keep_none()
        mine, theirs, old = self.arrays, other.arrays, other._kept_places()[-self.capacity :]
        new = np.arange(len(old))
        mine["points"][new // LANES, :, new % LANES] = theirs["points"][
            old // LANES, :, old % LANES
        ]
        for name in ("targets", "residuals"):
            mine[name][new] = theirs[name][old]
        mine["state"]["kept"], mine["state"]["newest"] = len(old), len(old) - 1

    def _rehearse(self, rows: Numbers, targets: Numbers) -> None:
        """Learn rows a few times over. They take the place of those that it keeps."""
        self._keep_none()
        if not len(rows):
            return
        scales, rows = self.arrays["scaler"], frozen(np.ascontiguousarray(rows))
        in_use = scales[[scaler.OFFSET, scaler.FACTOR]]
        scaler.seed(scales, rows, each_column=True)
        scales[[scaler.OFFSET, scaler.FACTOR]] = in_use
        recency = self.arrays["mixes"][1:].copy()
        for _ in range(_PASSES):
            self._keep_none()
            self.run(rows, frozen(targets), LEARN)
        self.arrays["mixes"][1:] = recency

    def _count(self, parts: list[Self]) -> None:
        """Take the counts, scores and misses of these models, which rehearsal must not add to."""
        arrays, states = self.arrays, np.concatenate([part.arrays["state"] for part in parts])
        for name in _HISTORY:
            summed = name in ("rows", "drifts", "parts")
            arrays["state"][name] = states[name].sum() if summed else states[name][0]
        arrays["state"]["mean"] = np.average(states["mean"], weights=states["rows"] + 1e-300)
        scores.pool(arrays["scores"], [part.arrays["scores"] for part in parts])
        intervals.pool(arrays["misses"], [part.arrays["misses"] for part in parts])

    def check(self) -> None:
        arrays, now = self.arrays, fields_of(self.arrays["state"])
        scaler.check_scaler(arrays["scaler"])
        scores.check(arrays["scores"])
        intervals.check(arrays["misses"])
        counts = ("rows", "idle", "age", "drifts", "drifted_at", "parts", "run")
        require(all(0 <= now[name] < 2**60 for name in counts), "a count is out of range")
        require(
            0 <= now["kept"] <= self.capacity
            and -(not now["kept"]) <= now["newest"] < self.capacity,
            "the kept rows are out of place",
        )
        require(
            all(abs(value) < 1e151 for value in now.values())
            and min(now[name] for name in (*_ERRORS, "reach")) > 0
            and min(now["spread"], now["evidence"]) >= 0,
            "a scale is out of range",
        )
        learnt = ("targets", "weights", "average", "units", "inverse", "columns", "mixes")
        require(all(within(arrays[name], -1e20, 1e20) for name in learnt), "a weight is wrong")
        require(within(arrays["mixes"][:, MIX_TALLY], 0, 1e12), "a mix is out of range")
        kept = np.zeros(self.capacity, bool)
        kept[self._kept_places()] = True
        require((np.isfinite(arrays["residuals"]) == kept).all(), "a kept row has no residual")


def _interleaved(
    first: tuple[Numbers, Numbers], second: tuple[Numbers, Numbers], share: float, room: int
) -> tuple[Numbers, Numbers]:
    """Return the newest rows of two streams, in turn. The second fills about this share."""
    share = min(max(share, 1 / 16), 15 / 16)
    ages = [
        np.arange(len(targets), 0, -1) / part
        for (_, targets), part in ((first, 1 - share), (second, share))
    ]
    chosen = np.argsort(np.concatenate(ages), kind="stable")[: max(room, 512)]
    # Each stream's rows are spread over the whole, so that neither ends it alone.
    from_second = chosen >= len(ages[0])
    ranks = np.where(from_second, from_second.cumsum(), (~from_second).cumsum())
    sizes = np.where(from_second, from_second.sum(), (~from_second).sum())
    order = chosen[np.argsort(-ranks / sizes, kind="stable")]
    return np.concatenate([first[0], second[0]])[order], np.append(first[1], second[1])[order]
