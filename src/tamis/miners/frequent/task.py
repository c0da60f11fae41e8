"""The frequent-items task."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from tamis.core.errors import InputError
from tamis.core.needs import LINE, Needs
from tamis.core.task import DEFAULT_MEMORY, Mined, Task
from tamis.core.units import parse_count, parse_share, parse_span
from tamis.miners.features.task import split_names

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.miners.frequent.model import FrequentItems


@dataclass(frozen=True, kw_only=True)
class FrequentTask(Task):
    """The options of `tamis frequent`."""

    kind: ClassVar[str] = "frequent"

    item: str | None = None
    """The column to count, or several as A,B. Without it, each line of the input is an item."""
    weight: str | None = None
    """A column of weights, such as bytes or a price. By default each row counts 1."""
    top: int = 10
    """How many items to give."""
    share: float | None = None
    """Give instead every item above this share of the total, from 0 to 1."""
    certain: bool = False
    """With a share, give only the items that are surely above it."""
    time: str | None = None
    """The column of event times."""
    window: str | int | None = None
    """Count only the last so many rows, or the last stretch of time, such as 1h."""
    half_life: str | int | None = None
    """Fade instead: a row's weight halves after this many rows, or a time such as 1h."""
    tolerance: float | None = None
    """Let numbers or vectors within this distance share a counter, at their mean."""
    baskets: bool = False
    """Find pairs and rules. The item column holds a list, or several columns make a basket."""
    separator: str = ","
    """What stands between the items of a basket written as text."""
    per: str | None = None
    """Give pairs and rules for each "hour" of the day or each "weekday"."""
    timezone: str | None = None
    """The zone of those hours and weekdays, such as Europe/Paris. By default, UTC."""
    min_support: float = 0.0
    """Give only rules whose pair is in at least this share of the baskets."""
    min_confidence: float = 0.0
    """Give only rules that hold at least this often."""
    interval: int | None = None
    """The rows between timed resets of the rarest counters. By default, 64 for each counter."""
    published: bool = False
    """Follow the paper's rule as printed."""

    def __post_init__(self) -> None:
        parse_count(self.top, "top")
        for name in ("share", "min_support", "min_confidence"):
            parse_share(getattr(self, name) or 0, name)
        if not self.separator:
            raise InputError("the separator cannot be empty")
        if self.item is not None and not split_names(self.item):
            raise InputError("item names no column")

    def start(self) -> FrequentItems:
        from tamis.miners.frequent.model import FrequentItems

        return FrequentItems(self.memory or DEFAULT_MEMORY, **self._settings())

    def needs(self, miner: FrequentItems) -> Needs:
        settings = miner.settings
        if settings.time_need and not self.time:
            raise InputError(f"{settings.time_need} needs a time column; name it with --time")
        items, weights = list(settings.item or [LINE]), [self.weight] if self.weight else []
        if not settings.item and (self.time or self.weight):
            raise InputError("plain lines have no columns; name the one to count with --item")
        near = items if settings.tolerance else []
        return Needs(
            columns=items,
            verbatim=[name for name in items if name not in (*near, *weights, self.time)],
            numbers=near + weights,
            times=[self.time] if self.time else [],
            lines=not settings.item,
        )

    def mine(self, miner: FrequentItems, batch: pa.RecordBatch) -> Mined:
        from tamis.columns.tables import find_column
        from tamis.miners.frequent.basket_formats import baskets_in

        find = partial(find_column, batch.schema.names)
        items: Any = batch.select(list(map(find, miner.settings.item or [LINE])))
        if miner.settings.baskets:
            items = baskets_in(items, self.separator)
        time, weights = (name and batch.column(find(name)) for name in (self.time, self.weight))
        rows, late = miner.rows, miner.late
        miner.update(items, time, weights, skip_long=True)
        rows, late = miner.rows - rows, miner.late - late
        return Mined(late=late, rejected=batch.num_rows - rows - late)

    @property
    def sieving(self) -> Literal["never", "parsed", "unparsed"]:
        spans = [parse_span(span, "a span") for span in (self.window, self.half_life) if span]
        if self.baskets or self.per or not all(span.timed for span in spans):
            return "never"
        return "parsed" if self.weight or self.time else "unparsed"

    def skip(self, miner: FrequentItems, rows: pa.RecordBatch | int) -> None:
        import numpy as np

        from tamis.columns.numbers import to_numbers

        if isinstance(rows, int):
            miner.add_unseen([rows])
            return
        weights = to_numbers(rows.column(self.weight)) if self.weight else np.ones(len(rows))
        weights = np.where(np.isfinite(weights) & (weights > 0), weights, 0)
        miner.add_unseen(weights, self.time and rows.column(self.time))

    def idle(self, miner: FrequentItems, seconds: float) -> None:
        import numpy as np

        if self.time and not self.per and (now := miner.now) is not None:
            later = now + np.timedelta64(int(seconds * 1e9), "ns")
            miner.advance(np.array([later, later]))

    def conflicts(self, miner: FrequentItems) -> list[str]:
        from tamis.columns.tables import fold_name
        from tamis.miners.frequent.settings import Settings

        given = self._settings()
        item, saved = given.pop("item", None), miner.settings
        same_item = not item or list(map(fold_name, item)) == list(map(fold_name, saved.item))
        asked = Settings.parse(**given)
        differing = [name for name in given if getattr(asked, name) != getattr(saved, name)]
        return ["item"] * (not same_item) + differing

    def result(self, miner: FrequentItems) -> dict[str, Any]:
        return miner.result(
            self.top,
            share=self.share,
            certain=self.certain,
            min_support=self.min_support,
            min_confidence=self.min_confidence,
        )

    def _settings(self) -> dict[str, Any]:
        """Return the options of the miner that were given."""
        names = "window", "half_life", "tolerance", "per", "timezone", "interval"
        given = {name: getattr(self, name) for name in names}
        given |= {
            "item": split_names(self.item) or None,
            "baskets": self.baskets or bool(self.per) or None,
            "published": self.published or None,
        }
        return {name: value for name, value in given.items() if value is not None}
