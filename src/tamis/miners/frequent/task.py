"""The frequent-items task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from cyclopts import Parameter

from tamis.core.errors import InputError
from tamis.core.needs import LINE, Needs
from tamis.core.task import DEFAULT_MEMORY, Comparison, Distance, Measure, Mined, Task, split_names
from tamis.core.units import parse_count, parse_share, parse_span
from tamis.core.view import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt
    from tamis.miners.frequent.basket_formats import SeenIds
    from tamis.miners.frequent.model import FrequentItems


@dataclass(frozen=True, kw_only=True)
class FrequentTask(Task["FrequentItems"]):
    """The options of `tamis frequent`."""

    kind: ClassVar[str] = "frequent"
    result_options: ClassVar[tuple[str, ...]] = (
        "top", "share", "certain", "min_support", "min_confidence",
    )  # fmt: skip

    item: str | None = None
    """The column to count, or several as A,B. Without it, each line of the input is an item."""
    weight: Annotated[str | None, Parameter(name=["--weight", "--weights"])] = None
    """A column of weights, such as bytes or a price. By default each row counts 1."""
    top: Annotated[int, Parameter(name=["--top", "-n"])] = 10
    """How many items to give."""
    share: float | None = None
    """Give instead every item above this share of the total, from 0 to 1."""
    certain: bool = False
    """With a share, give only the items that are surely above it."""
    time: str | None = None
    """The column of event times."""
    window: str | None = None
    """Count only the last so many rows, or the last stretch of time, such as 1h."""
    half_life: str | None = None
    """Fade instead: a row's weight halves after this many rows, or a time such as 1h."""
    tolerance: float | None = None
    """Let numbers or vectors within this distance share a counter, at their mean."""
    baskets: bool = False
    """Find pairs and rules. The item column holds a list, or several columns make a basket."""
    separator: str = ","
    """What stands between the items of a basket written as text."""
    per: str | None = None
    """Give pairs and rules for each "hour" of the day or each "weekday"."""
    timezone: Annotated[str | None, Parameter(parse=False)] = None
    """The zone of those hours and weekdays, and of times that have none. By default, UTC."""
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

    def named_columns(self) -> dict[str, str | None]:
        return {"time": self.time, "weight": self.weight}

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
            filled=weights + ([] if settings.baskets or len(items) > 1 else items),
            non_negative=weights,
            separator=self.separator if settings.baskets and len(items) == 1 else None,
            timezone=settings.timezone,
            lines=not settings.item,
        )

    def mine(self, miner: FrequentItems, batch: pa.RecordBatch) -> Mined:
        from tamis.miners.frequent.basket_formats import baskets_in

        items, time, weights = self._columns(miner, batch)
        if miner.settings.baskets:
            items = baskets_in(items, self.separator)
        rows, late = miner.rows, miner.late
        miner.update(items, time, weights, skip_long=True)
        rows, late = miner.rows - rows, miner.late - late
        return Mined(late=late, rejected=batch.num_rows - rows - late)

    def mine_keys(self, dealt: Dealt[FrequentItems]) -> Mined | None:
        first = dealt.miners[0]
        missing = first._count_keys(dealt, *self._columns(first, dealt.batch))
        return None if missing is None else Mined(rejected=missing)

    def _columns(self, miner: FrequentItems, batch: pa.RecordBatch) -> tuple[Any, Any, Any]:
        """Return the items, the times and the weights."""
        from tamis.columns.tables import find_column

        find = partial(find_column, batch.schema.names)
        time, weights = (name and batch.column(find(name)) for name in (self.time, self.weight))
        return batch.select(list(map(find, miner.settings.item or [LINE]))), time, weights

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
            miner.advance(np.array([later, later]).view(np.int64))

    def conflicts(self, miner: FrequentItems) -> list[str]:
        from tamis.columns.tables import fold_name
        from tamis.miners.frequent.settings import Settings

        given = self._settings()
        item, saved = given.pop("item", None), miner.settings
        same_item = not item or list(map(fold_name, item)) == list(map(fold_name, saved.item))
        asked = Settings.parse(**given)
        differing = [name for name in given if getattr(asked, name) != getattr(saved, name)]
        return ["item"] * (not same_item) + differing

    def adapt(self, miner: FrequentItems, option: str) -> FrequentItems:
        from tamis.miners.frequent.merging import with_half_life

        if option == "half_life" and not miner.settings.window and not self.window:
            span = None if self.half_life is None else parse_span(self.half_life, "half_life")
            return miner._of(with_half_life(miner._current(), span))
        if option in ("time", "separator"):  # they say only where a row's parts are found
            return miner
        return super().adapt(miner, option)

    def result(self, miner: FrequentItems) -> dict[str, Any]:
        return miner.result(
            self.top,
            share=self.share,
            certain=self.certain,
            min_support=self.min_support,
            min_confidence=self.min_confidence,
        ) | ({"weight": self.weight} if self.weight else {})

    def measures(self, result: Result) -> list[Measure]:
        first = result["items"][0]["count"] / (result["total"] or 1) if result["items"] else 0
        return [Measure("total", result["total"]), Measure("top_item_share", first)]

    @property
    def changes_while_idle(self) -> bool:
        return bool(self.window)

    def option_needing_order(self, miner: FrequentItems) -> str | None:
        spans = {"window": miner.settings.window, "half_life": miner.settings.half_life}
        return next((name for name, span in spans.items() if span and not span.timed), None)

    def distance(self, comparison: Comparison[FrequentItems]) -> Distance:
        """It is the worst error of a count that the device lists, as a share of the total."""
        theirs, ours = self.result(comparison.device), self.result(comparison.server)
        if not (top := ours["items"]):
            raise InputError("no item came")
        wider = comparison.server.result(8 * len(top))
        listed, counts = (
            {repr(r["item"]): r["count"] for r in s["items"]} for s in (theirs, wider)
        )
        found = sum(repr(row["item"]) in listed for row in top) / len(top)
        errors = [abs(count - counts[item]) for item, count in listed.items() if item in counts]
        worst = max(errors, default=top[0]["count"]) / (ours["total"] or 1)
        return Distance("share of the top items found", found, 1.0, worst)

    @classmethod
    def for_command(cls) -> type[FrequentTask]:
        return FrequentCommand

    def advice(self, miner: FrequentItems) -> str | None:
        if self.time and not miner.settings.time_need:
            return "all rows are counted; --time needs a --window or --half-life such as 1h"
        return None

    @classmethod
    def examples(cls) -> Sequence[FrequentTask]:
        modes: list[dict[str, Any]] = [{}, {"published": True}, {"window": "5m"}, {"window": "500"}]
        modes += [{"half_life": "1s"}, {"half_life": "50"}]
        return [
            cls(memory="16KiB", item=item, time="time", weight=weight, **mode)
            for mode in modes
            for item in ("integer", "text", "integer,text")
            for weight in (None, "weight")
        ] + [
            cls(memory="16KiB", item="number", tolerance=0.01),
            cls(memory="16KiB", item="integer,text", baskets=True),
        ]

    def exercise(self, miner: FrequentItems, batch: pa.RecordBatch) -> None:
        from tamis.miners.per_key.model import PerKey

        row = batch[-1:].to_pylist()[0]
        if self.baskets:
            return
        if not miner.settings.span:
            PerKey(miner, batch.schema.names[0]).update(batch[:9])
        if self.item == "text" and not miner.settings.span:
            miner.update(batch["text"].to_pylist())
        miner.estimate(row)
        for _ in range(3):
            miner.update_one(row.get(self.item, row), time=row.get("time"))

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


@dataclass(frozen=True, kw_only=True)
class FrequentCommand(FrequentTask):
    """The command also gathers baskets from rows, which takes the whole stream in its order."""

    basket_id: str | None = None
    """Find pairs and rules in rows of one item each: rows in a run with this id are a basket."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.basket_id:
            if len(items := split_names(self.item)) != 1 or self.basket_id in items:
                raise InputError("--basket-id needs one other column as --item")
            object.__setattr__(self, "baskets", True)

    def needs(self, miner: FrequentItems) -> Needs:
        needs = super().needs(miner)
        return replace(needs, verbatim=[*needs.verbatim, *filter(None, [self.basket_id])])

    def option_needing_order(self, miner: FrequentItems) -> str | None:
        return "basket_id" if self.basket_id else super().option_needing_order(miner)

    def regrouped(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        from tamis.miners.frequent.basket_formats import gather_orders

        if not self.basket_id:
            return batches
        return gather_orders(batches, self.basket_id, split_names(self.item)[0], self._seen)

    def result(self, miner: FrequentItems) -> dict[str, Any]:
        if not self.basket_id:
            return super().result(miner)
        ids = {"column": self.basket_id, "again": self._seen.again}
        return super().result(miner) | {"basket_id": ids}

    @cached_property
    def _seen(self) -> SeenIds:
        from tamis.miners.frequent.basket_formats import SeenIds

        return SeenIds()
