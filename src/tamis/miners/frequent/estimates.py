"""Reading a model: its items, with their counts and bounds."""

import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tamis.core.budget import MOST_MEMORY
from tamis.core.errors import BudgetError, InputError
from tamis.core.units import format_size
from tamis.miners.frequent.baskets import alone, in_groups
from tamis.miners.frequent.counters import Counted, union
from tamis.miners.frequent.encoding import Keys, keys_of, split
from tamis.miners.frequent.items import write_items
from tamis.miners.frequent.state import Sketch, budget_for
from tamis.miners.frequent.table import RECORD, Reals

FIGURES = ("count", "lower", "upper")
# A reset keeps at least three quarters of the counters, and lifts can double the bar.
_COUNTERS_A_SHARE = 3


class Estimate(NamedTuple):
    """The true count lies between `lower` and `upper`; `count` is the best guess."""

    count: float  # type: ignore[assignment]
    lower: float
    upper: float


class Estimates:
    """A view of a model at this moment."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch, line = sketch, sketch.timeline
        self.shares = line.shares()
        seen, unseen = self.shares @ line.totals.sum(axis=1), self.shares @ line.panes["unseen"]
        self.totals: Reals = seen + unseen
        """The weight of all rows: its estimate and its bounds."""
        self.scale = float(self.totals[0] / seen[0]) if seen[0] > 0 else 1.0
        self._unseen = float(unseen[2])
        rounded = sketch.settings.half_life or line.clock["fractional"]
        self.whole = not rounded and self.totals[2] < 2**53
        # Sums of floats are rounded, in whatever order they are taken.
        self._slack = 0.0 if self.whole else max(1e-11, int(line.clock["rows"]) * 2.0**-52)

    def held(self) -> Counted:
        """Return every key that has a counter, with figures that `finished` has yet to see."""
        return union([(self.sketch.counters, self.shares)])

    def items(self) -> Counted:
        """Return every item that has a counter."""
        found = self.held()
        if self.sketch.settings.baskets:
            keys = found.keys.to_pylist()
            pairs = (split(split(key)[1] if self.sketch.settings.per else key) for key in keys)
            items = keys_of(list(dict.fromkeys(left for left, right in pairs if not right)))
            return Counted(items.binary(), self.of_keys(items))
        return Counted(found.keys, self.finished(found.figures))

    def of_keys(self, keys: Keys) -> Reals:
        """Return the count and bounds of any items."""
        settings, counters = self.sketch.settings, self.sketch.counters
        if settings.tolerance:
            return self.finished(self._of_nearest(keys, settings.tolerance))
        keys = alone(keys) if settings.baskets else keys
        if not settings.per:
            return self.finished(counters.measure(keys, self.shares))
        groups = (in_groups(keys, np.full(len(keys), group)) for group in range(settings.groups))
        return self.finished(np.sum([counters.measure(part, self.shares) for part in groups], 0))

    def of_groups(self) -> Reals:
        """Return the weight of the rows of each hour or weekday, or of all, with its bounds."""
        weights: Reals = self.shares @ self.sketch.timeline.totals
        weights[0] *= self.scale
        weights[1] *= 1 - self._slack
        weights[2] = (weights[2] + self._unseen) * (1 + self._slack)
        return weights

    def finished(self, figures: Reals) -> Reals:
        """Allow for unseen rows and for rounding."""
        count, lower, upper = figures
        upper = np.minimum(upper + self._unseen, self.totals[2]) * (1 + self._slack)
        lower, count = lower * (1 - self._slack), count * self.scale
        if self.whole:
            count, upper = np.rint(count), np.floor(upper)
        return np.array([np.minimum(np.maximum(count, lower), upper), lower, upper])

    def unlisted(self) -> float:
        """Return the most that an item with no counter can have had."""
        floor = self.sketch.counters.floor(self.shares[2]) * self.sketch.settings.groups
        return float(self.finished(np.array([[0], [0], [floor]]))[2, 0])

    def above(self, share: float, certain: bool) -> Counted:
        found = self.items()
        if certain:
            return found.take(np.flatnonzero(found.figures[1] > share * self.totals[2]))
        if self.unlisted() > share * self.totals[1]:
            raise self._unanswerable(share)
        return found.take(np.flatnonzero(found.figures[2] > share * self.totals[1]))

    def table(self, found: Counted, count: int | None = None) -> pa.Table:
        """Return the commonest items first."""
        found = best_first(found, count)
        near = bool(self.sketch.settings.tolerance)
        items = write_items(self.sketch.form, found.keys, near)
        return pa.Table.from_arrays([items, *self.columns(found.figures)], ["item", *FIGURES])

    def columns(self, figures: Reals) -> list[pa.Array]:
        return [pa.array(row.astype(np.int64) if self.whole else row) for row in figures]

    def number(self, figure: Any) -> float:
        return round(float(figure)) if self.whole else float(figure)

    def _of_nearest(self, keys: Keys, tolerance: float) -> Reals:
        found, vector = self.held(), keys.data.view(np.float64)
        means = np.frombuffer(b"".join(found.keys.to_pylist())).reshape(-1, len(vector))
        with np.errstate(over="ignore"):
            distances = np.linalg.norm((means - vector) / tolerance, axis=1)
        if distances.min(initial=math.inf) <= 1:
            return found.figures[:, [distances.argmin()]]
        return np.array([[0], [0], [self.sketch.counters.floor(self.shares[2])]])

    def _unanswerable(self, share: float) -> Exception:
        sketch, heads = self.sketch, self.sketch.counters.heads
        spare = share * self.totals[1] - self._unseen
        other_way = "or ask only for the items that are certainly above it"
        if spare <= 0:
            return InputError(
                f"an item above a share of {share:g} could hide in the rows that went unseen or "
                f"at the window's edge; ask for a larger share, {other_way}"
            )
        record = max((heads["used"] - RECORD).sum() / max(heads["entries"].sum(), 1), RECORD)
        # Baskets make many keys of each row, and all of them compete for counters.
        keys = int(sketch.counters.control[0]["rows"]) / max(int(sketch.timeline.clock["rows"]), 1)
        keys = max(keys, 1) * sketch.settings.groups if sketch.settings.baskets else 1
        room = _COUNTERS_A_SHARE * record * keys * self.totals[2] / spare
        least = budget_for(sketch.settings, sketch.form, 2 * sketch.memory, room=room)
        needed = format_size(least) if least <= MOST_MEMORY else "more than a miner takes"
        return BudgetError(
            f"{format_size(sketch.memory)} cannot be sure of every item above a share of "
            f"{share:g}; the budget needed is {needed}. Count again in that, {other_way}"
        )


def best_first(found: Counted, count: int | None = None) -> Counted:
    """Return the `count` best: by count, then upper bound, then key."""
    counts = found.figures[0]
    if count is not None and count < len(counts):
        found = found.take((counts >= np.partition(counts, -count)[-count]).nonzero()[0])
    by_key = pc.sort_indices(found.keys).to_numpy().view(np.int64)
    return found.take(by_key[np.lexsort(-found.figures[::-2, by_key])[:count]])


def plain(value: Any) -> Any:
    """Return a value as JSON can hold it. Bytes become text with backslash escapes."""
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return [plain(part) for part in value]
    if isinstance(value, bytes):
        return value.replace(b"\\", b"\\\\").decode(errors="backslashreplace")
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
