"""`FrequentItems`: the public face of the counters."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import unique_name
from tamis.columns.times import NO_TIME
from tamis.core.budget import parse_budget
from tamis.core.dealt import Arguments, Dealt
from tamis.core.errors import InputError
from tamis.core.miner import HAS_GIL, Miner, Undo, locked
from tamis.core.snapshot import Arrays
from tamis.core.trace import read_trace
from tamis.core.units import parse_count, parse_share
from tamis.miners.frequent import state
from tamis.miners.frequent.encoding import Keys, both
from tamis.miners.frequent.estimates import Estimate, Estimates, plain
from tamis.miners.frequent.items import columns_of, read_items
from tamis.miners.frequent.many_keys import addresses_of, count_keys
from tamis.miners.frequent.merging import combined
from tamis.miners.frequent.row_buffer import UNPACKABLE, RowBuffer, pack_into
from tamis.miners.frequent.rules import Pairs, Rules
from tamis.miners.frequent.settings import Settings
from tamis.miners.frequent.state import Sketch, sizes_for
from tamis.miners.frequent.updating import (
    count_batch,
    note_fractions,
    read_extras,
    read_weights,
    split_columns,
)

_PACKED = 9  # the most bytes of a packed number, or of the length before text


class FrequentItems(Miner):
    """Counts the commonest items of a stream, with true bounds (LWF).

    Each item has a counter while there is room. When there is none, the rarest counters are reset,
    and a new item must first wear down its cell of a small filter. `published=True` follows the
    paper instead: the new item is ignored and every counter goes down by one.

    >>> items = FrequentItems(memory="16KiB")
    >>> items.update(["door", "lamp", "door", "fan", "door", "lamp"])
    >>> items.top(2).to_pydict()
    {'item': ['door', 'lamp'], 'count': [3, 2], 'lower': [3, 2], 'upper': [3, 2]}

    Args:
        memory: The budget, which also holds the items' own text.
        item: The columns that make an item, when rows come as a table. By default, all.
        window: Count only the last so many rows, or the last stretch of event time, such as "1h".
        half_life: Fade instead: a row's weight halves after so many rows, or so much time.
        tolerance: Let numbers or vectors within this distance share a counter, at their mean.
        baskets: Take each row as a list of items, and count their pairs too.
        per: Keep pairs and rules apart for each "hour" of the day or each "weekday".
        timezone: The zone of those hours and weekdays.
        interval: The rows between timed resets. By default, 64 for each counter.
        published: Follow the rule as Gaber, Krishnaswamy and Zaslavsky print it.
    """

    kind: ClassVar[str] = "frequent"
    serves_keys_in_one_step: ClassVar[bool] = True
    _sketch: Sketch
    object_bytes = 3584

    def __init__(
        self,
        memory: int | str = "64KiB",
        *,
        item: str | Sequence[str] | None = None,
        window: int | str | None = None,
        half_life: float | str | None = None,
        tolerance: float | None = None,
        baskets: bool = False,
        per: str | None = None,
        timezone: str = "UTC",
        interval: int | None = None,
        published: bool = False,
    ) -> None:
        flags = {"baskets": bool(baskets), "published": bool(published)}
        settings = Settings.parse(
            item, window, half_life, tolerance, interval, per=per, timezone=timezone, **flags
        )
        self._take(Sketch(settings, None, parse_budget(memory)))

    @property
    def settings(self) -> Settings:
        return self._sketch.settings

    @property
    def nbytes(self) -> int:
        return self._sketch.nbytes

    @property
    def rows(self) -> int:
        return self._tally("rows")

    @property
    def late(self) -> int:
        """How many rows came too late for the window."""
        return self._tally("late")

    @property
    @locked
    def ahead(self) -> int:
        """How many of `rows` are kept out of the window because their time is far ahead of it."""
        return self._current().timeline.ahead

    @property
    def missing(self) -> int:
        """How many rows were skipped for lack of an item, a time or a weight."""
        return self._tally("missing")

    @property
    def too_long(self) -> int:
        """How many rows `skip_long` has skipped."""
        return self._tally("too_long")

    @property
    @locked
    def now(self) -> np.datetime64 | None:
        """The event time at which a window ends, or to which counts have faded, in UTC."""
        now = self._current().timeline.now
        return np.datetime64(now, "ns") if self.settings.timed and now != NO_TIME else None

    @property
    @locked
    def counters(self) -> int:
        """How many counters are in use."""
        return int(self._current().counters.heads["entries"].sum())

    @property
    @locked
    def total(self) -> Estimate:
        """The weight of all rows in the window, or as faded."""
        estimates = Estimates(self._current())
        return Estimate(*map(estimates.number, estimates.totals))

    def update(
        self, values: Any, time: Any = None, weights: Any = None, *, skip_long: bool = False
    ) -> None:
        """Count a sequence of items, or a table whose rows are items.

        `time` and `weights` hold a value for each row or one for all, or name a column of the
        table. An item too long for the budget is an error, unless `skip_long`.
        """
        with self._lock:
            if time is None and weights is None and self._buffer.add_few(values):
                return
            # The first items give the model its form, which is more than one step.
            undo = None if self._sketch.form else self._checkpoint()
            try:
                sketch = count_batch(self._current(), values, time, weights, skip_long)
                if sketch is not self._sketch:
                    self._take(sketch)
            except BaseException:
                if undo:
                    undo()
                raise

    def update_one(self, item: Any, time: Any = None, weight: float | None = None) -> None:
        """Count one item: a value, a tuple or dict of columns, or a basket."""
        buffer, kind = self._buffer, type(item)
        most = 4 * len(item) + _PACKED if kind is str else _PACKED
        if len(buffer.packed) + most <= buffer.room and weight is None and kind is buffer.open:
            try:  # written out here, since one more call would take a third longer
                pack_into(item, buffer.packed, -1)
            except UNPACKABLE:
                pass
            else:
                return
        with self._lock:
            if (buffer := self._buffer).open and len(
                buffer.packed
            ) + most > buffer.room >= 2 * most:
                buffer.flush()
            if not buffer.add(item, time, weight):
                self.update([item], time, weight)
            elif HAS_GIL:
                buffer.open = buffer.bare

    @locked
    def add_unseen(self, weights: Any, time: Any = None) -> None:
        """Say that rows of these weights passed uncounted, as when a stream is sampled.

        Counts are scaled up to stand for them, and upper bounds grow by their weight. `weights`
        is a total, or one for each `time`. With no time they belong to the newest row.
        """
        sketch, amounts = self._current(), np.nan_to_num(read_weights(weights))
        times = None
        if sketch.settings.timed and (time is not None or sketch.timeline.now == NO_TIME):
            times = read_extras(sketch.settings, len(amounts), time, None).times
        note_fractions(sketch, amounts, None)
        sketch.add_unseen(amounts, times)

    def advance(self, time: Any) -> None:
        """Move a window or half-life in time on to `time`, for a stream that has gone idle."""
        if self.settings.timed:
            self.add_unseen([0.0, 0.0], time)  # two rows, since one alone is not believed

    @locked
    def top(self, n: int = 10) -> pa.Table:
        """Return the `n` commonest items: item, count, lower and upper."""
        estimates = Estimates(self._current())
        return estimates.table(estimates.items(), parse_count(n, "the number of items"))

    @locked
    def estimate(self, item: Any) -> Estimate:
        """Return the count and bounds of any item, whether or not it has a counter."""
        sketch = self._current()
        near, estimates = bool(sketch.settings.tolerance), Estimates(sketch)
        form, pieces = read_items(columns_of([item], sketch.settings.item), sketch.form, near)
        if form is None:
            raise InputError("a missing value is not an item")
        if sketch.form:
            sketch.form.check(form)
        keys = pieces[0]
        assert isinstance(keys, Keys)
        return Estimate(*map(estimates.number, estimates.of_keys(keys.without_gaps())[:, 0]))

    @locked
    def above(self, share: float, *, certain: bool = False) -> pa.Table:
        """Return the items with more than `share` (0 to 1) of the total.

        No such item is left out, but some listed may fall short; if the budget cannot promise
        that, the error names the one needed. With `certain`, every item listed is above the
        share, but some that are may be left out.
        """
        estimates = Estimates(self._current())
        return estimates.table(estimates.above(parse_share(share, "a share"), certain))

    @locked
    def pairs(self, n: int | None = 10) -> pa.Table:
        """Return the `n` commonest pairs, of each hour or weekday if they are kept apart."""
        count = None if n is None else parse_count(n, "the number of pairs")
        return Pairs(Estimates(self._current())).table(count)

    @locked
    def rules(
        self, n: int | None = None, *, min_support: float = 0.0, min_confidence: float = 0.0
    ) -> pa.Table:
        """Return association rules, best supported first, with bounds on confidence and lift.

        A rule is listed only if its lower bounds meet both floors. With no `min_confidence`, the
        bounds of its confidence must lie within 0.3 of each other.
        """
        return self._rules(n, min_support, min_confidence).table

    @locked
    def result(
        self,
        top: int = 10,
        *,
        share: float | None = None,
        certain: bool = False,
        min_support: float = 0.0,
        min_confidence: float = 0.0,
    ) -> dict[str, Any]:
        estimates, settings = Estimates(self._current()), self.settings
        items = self.top(top) if share is None else self.above(share, certain=certain)
        result = self._summary() | {
            "items": plain(items.to_pylist()),
            "item_columns": list(settings.item),
            "total": estimates.number(estimates.totals[0]),
            "unlisted": estimates.number(estimates.unlisted()),
            "window": settings.window and settings.window._asdict(),
            "half_life": settings.half_life and settings.half_life._asdict(),
            "now": None if self.now is None else f"{self.now}Z",
        }
        asked: dict[str, Any] = {"share": share, "certain": certain and share is not None}
        asked |= {"min_support": min_support, "min_confidence": min_confidence}
        asked |= {"tolerance": settings.tolerance, "timezone": settings.per and settings.timezone}
        result["asked"] = {name: value for name, value in asked.items() if value}
        for name in ("counters", "late", "ahead", "missing", "too_long"):
            result[name] = getattr(self, name)
        if settings.baskets:
            rules, unsure = self._rules(top, min_support, min_confidence)
            result["pairs"] = plain(self.pairs(top).to_pylist())
            result["rules"] = plain(rules.to_pylist())
            result["unsure_rules"] = unsure
        return result

    def blank(self) -> Self:
        return self._of(Sketch(self.settings, None, self._memory))

    @locked
    def copy(self) -> Self:
        return self._of(self._current().copy())

    @locked
    def compact(self) -> None:
        self._current().counters.compact()

    def _rules(self, n: int | None, min_support: float, min_confidence: float) -> Rules:
        count = None if n is None else parse_count(n, "the number of rules")
        floors = (
            parse_share(min_support, "min_support"),
            parse_share(min_confidence, "min_confidence"),
        )
        return Pairs(Estimates(self._current())).rules(count, *floors)

    @classmethod
    def _update_keys(cls, dealt: Dealt[Self], given: Arguments) -> None:
        time, weights = [*given.values, None, None][:2]
        time, weights = given.named.get("time", time), given.named.get("weights", weights)
        usual = len(given.values) <= 2 and given.named.keys() <= {"time", "weights", "skip_long"}
        if not usual or cls._count_keys(dealt, dealt.batch, time, weights) is None:
            super()._update_keys(dealt, given)

    @classmethod
    def _count_keys(cls, dealt: Dealt[Self], values: Any, time: Any, weights: Any) -> int | None:
        """Count all keys' rows in one call, and return how many were missing.

        Return None, with nothing counted, if the keys must be served in turn.
        """
        miners, settings = dealt.miners, dealt.miners[0].settings
        if settings.span or settings.tolerance or settings.baskets or len(dealt.seats) >= 2**32:
            return None
        sketches = [miner._current() if miner._buffer.packed else miner._sketch for miner in miners]
        known = next((sketch.form for sketch in sketches if sketch.form), None)
        columns, _, weights = split_columns(settings, values, time, weights)
        form, pieces = read_items(columns, known, near=False)
        others = (each for each in sketches if each.form is not form and each.form is not None)
        if form is None or len(pieces) != 1 or any(each.form != form for each in others):
            return None
        extras = read_extras(settings, len(pieces[0]), None, weights)
        present = both(pieces[0].present, extras.present)
        if unformed := [place for place, each in enumerate(sketches) if each.form is None]:
            has_item = np.bincount(dealt.seats, pieces[0].present, len(miners))
            for dealt.turn in filter(has_item.__getitem__, unformed):
                miners[dealt.turn]._take(sketches[dealt.turn].with_form(form))
            dealt.turn = None
        longest = sizes_for(settings, form, min(miner._memory for miner in miners)).geometry.longest
        if not (pieces[0].none_longer_than(longest) or pieces[0].lengths().max() <= longest):
            return None
        models = [miner._addresses or miner._locate() for miner in miners]
        count_keys(models, dealt.seats, pieces[0], present, extras.weights, dealt.served)
        return 0 if present is None else len(present) - int(np.count_nonzero(present))

    def _locate(self) -> bytes:
        self._addresses = addresses_of(self._sketch)
        return self._addresses

    def _in_budget(self, memory: int) -> Self:
        return self._of(combined([self._current()], memory))

    def _take(self, sketch: Sketch) -> None:
        self._addresses = b""
        self._sketch, self._memory, self._buffer = sketch, sketch.memory, RowBuffer(sketch)

    def _current(self) -> Sketch:
        """Return the model, once the single rows that wait have been counted."""
        self._buffer.flush()
        return self._sketch

    def _checkpoint(self) -> Undo:
        sketch = self._current()
        undo_arrays = sketch.checkpoint()

        def undo() -> None:
            undo_arrays()
            self._take(sketch)

        return undo

    @locked
    def _tally(self, name: str) -> int:
        return int(self._current().timeline.clock[name])

    def _frames(self) -> NDArray[Any]:
        counters = self._current().counters
        frames = read_trace(counters.control, counters.trace).copy()
        if self.settings.baskets:  # the controller counts their items and pairs
            frames["rows"] = frames["rows"] * (self.rows / max(counters.control[0]["rows"], 1))
        return frames

    def _resize(self, memory: int) -> None:
        if memory != self._memory:
            self._take(combined([self._current()], memory))

    def _merge(self, other: Self) -> None:
        if differing := self.settings.differences(other.settings):
            raise InputError(f"models with a different {' and '.join(differing)} cannot merge")
        self._take(combined([self._current(), other._current()], self._memory))

    def _state(self) -> tuple[Any, Arrays]:
        return state.dump(self._current())

    @classmethod
    def _restore(cls, meta: Any, arrays: Arrays) -> Self:
        sketch, misfit = state.restore(meta, arrays)
        return cls._of(combined([sketch], sketch.memory) if misfit else sketch)

    @property
    def _counted_columns(self) -> Sequence[str]:
        return self.settings.item

    @classmethod
    def _across_keys(cls, results: Sequence[dict[str, Any]]) -> dict[str, Any]:
        rows = [(found["key"], row) for found in results for row in found["items"]]
        return {"items": [{unique_name("key", row): key} | row for key, row in rows]}

    @classmethod
    def _of(cls, sketch: Sketch) -> Self:
        miner = cls.__new__(cls)
        miner._take(sketch)
        return miner
