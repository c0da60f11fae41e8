"""Any task, with a miner for each key."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal, Self

from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.task import (
    Comparison,
    Distance,
    Event,
    Measure,
    Mined,
    Predictor,
    Task,
    split_names,
)
from tamis.core.view import Result

if TYPE_CHECKING:
    import pyarrow as pa

    from tamis.core.dealt import Dealt, Places
    from tamis.core.miner import Miner
    from tamis.miners.per_key.model import PerKey


def per_key(task: Task, saved: Miner | None = None) -> Task:
    """Return the task to run: by key if it has `by`, or goes on from a model that is."""
    by = task.by if task.by is not None or saved is None else ",".join(saved.by) or None
    if by is None and task.max_keys is not None:
        raise InputError("--max-keys goes with --by")
    if by is None or isinstance(task, KeyedTask):
        return task
    return KeyedTask(each=task, by=by, memory=task.memory, max_keys=task.max_keys)


@dataclass(frozen=True, kw_only=True)
class KeyedTask(Task["PerKey"]):
    """Runs `each` on the rows of each key."""

    each: Task

    def __post_init__(self) -> None:
        from tamis.columns.tables import fold_name

        self.each.check_by_key()
        keys = set(map(fold_name, split_names(self.by)))
        for option, names in self.each.named_columns().items():
            for name in split_names(names):
                if fold_name(name) in keys:
                    raise InputError(f"{name!r} is the key, so --{option} cannot name it")

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.each.kind

    @property
    def changes_while_idle(self) -> bool:
        return self.each.changes_while_idle

    @property
    def predicts(self) -> bool:
        return self.each.predicts

    def start(self) -> PerKey:
        from tamis.miners.per_key.model import DEFAULT_TOTAL, PerKey

        miner = replace(self.each, memory=self.memory).start()
        by = split_names(self.by)
        return PerKey(miner, by, self.memory or DEFAULT_TOTAL, max_keys=self.max_keys)

    def needs(self, miner: PerKey) -> Needs:
        """Columns get no type from the keys so far, since the next key's cells may differ."""
        needs = self.each.needs(miner.template)
        return _with_keys(replace(needs, mixed=needs.mixed or miner.infers_roles), miner)

    def mine(self, miner: PerKey, batch: pa.RecordBatch) -> Mined:
        task = self.each
        return _each_key(miner, batch, lambda each, rows, _: task.mine(each, rows), task.mine_keys)

    def deal(
        self,
        miner: PerKey,
        batch: pa.RecordBatch,
        mine: Callable[[Task, Any, pa.RecordBatch], Mined],
    ) -> Mined:
        return _each_key(miner, batch, lambda each, rows, _: mine(self.each, each, rows))

    @property
    def label_column(self) -> str | None:
        return self.each.label_column

    def learn_late(self, miner: PerKey, batch: pa.RecordBatch, predicted: pa.Array) -> Mined:
        learn = self.each.learn_late
        return _each_key(miner, batch, lambda each, rows, at: learn(each, rows, predicted.take(at)))

    @property
    def raises_alerts(self) -> bool:
        return self.each.raises_alerts

    def open_alerts(self, miner: PerKey) -> list[Event]:
        return [
            alert | {"key": key}
            for key in (*miner.keys(), None)
            for alert in self.each.open_alerts(miner.others if key is None else miner[key])
        ]

    def accept(self, miner: PerKey, alert: Event) -> list[Event]:
        key = alert.get("key")
        events = self.each.accept(miner.others if key is None else miner[key], alert)
        return [event | {"key": key} for event in events]

    @property
    def writes_records(self) -> bool:
        return self.each.writes_records

    def last_records(self, miner: PerKey) -> list[pa.RecordBatch]:
        from tamis.miners.per_key.keys import with_key

        return [
            with_key(batch, miner.settings.by, key)
            for key in (*miner.keys(), None)
            for batch in self.each.last_records(miner.others if key is None else miner[key])
        ]

    def conflicts(self, miner: PerKey) -> list[str]:
        from tamis.columns.tables import fold_name

        by = list(map(fold_name, split_names(self.by)))
        if by != list(map(fold_name, miner.by)):
            return ["key (--by)"]
        other_most = self.max_keys not in (None, miner.settings.max_keys)
        return self.each.conflicts(_any_key(miner)) + ["max_keys"] * other_most

    def adapt(self, miner: PerKey, option: str) -> PerKey:
        if option in ("by", "max_keys"):
            return super().adapt(miner, option)
        return miner.changed(lambda each: self.each.adapt(each, option))

    def finish(self, miner: PerKey) -> None:
        for each in [each for each in miner.miners() if each.rows] or [miner.others]:
            self.each.finish(each)
        if miner.rows and miner.infers_roles and not any(e._can_answer for e in miner.miners()):
            raise InputError(
                "no key has a column that is a feature; name the ones to use with --columns"
            )

    @property
    def sieving(self) -> Literal["never"]:
        return "never"

    def idle(self, miner: PerKey, seconds: float) -> None:
        for each in miner.miners():
            self.each.idle(each, seconds)

    def result(self, miner: PerKey) -> dict[str, Any]:
        return self.each.result(miner)

    def showing(self, **options: Any) -> Self:
        return replace(self, each=self.each.showing(**options))

    def measures(self, result: Result) -> list[Measure]:
        """Each figure that is of a whole model becomes its mean over the keys, by their rows."""
        found: dict[str, list[tuple[float, int]]] = {}
        for part in filter(lambda part: part["rows"], result["keys"]):
            for name, value, of in self.each.measures(part):
                if not of:
                    found.setdefault(name, []).append((value, part["rows"]))
        means = (Measure(name, fmean(*zip(*each, strict=True))) for name, each in found.items())
        return [Measure("keys", len(result["keys"])), *means]

    def option_needing_order(self, miner: PerKey) -> str | None:
        return self.each.option_needing_order(miner.others)

    def merged_memory(self, first: PerKey, second: PerKey) -> int:
        return self.each.merged_memory(first, second)

    def distance(self, comparison: Comparison[PerKey]) -> Distance:
        raise InputError("models by key are not compared")

    def regrouped(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        return self.each.regrouped(batches)

    def advice(self, miner: PerKey) -> str | None:
        return self.each.advice(miner.others)

    def predictor(self, miner: PerKey) -> tuple[Needs, Predictor]:
        answer_of = cache(lambda each: self.each.predictor(each)[1])
        busiest = max(miner.miners(), key=lambda each: (each._can_answer, each.rows))
        needs = _with_keys(self.each.needs(_any_key(miner)), miner)
        used = {*needs.numbers, *needs.texts}
        optional = self.each.predictor(busiest)[0].optional
        needs = replace(needs, optional=[*needs.optional, *(n for n in optional if n not in used)])
        return needs, lambda batch: miner.answer(batch, lambda each, rows: answer_of(each)(rows))


def _each_key(
    miner: PerKey,
    batch: pa.RecordBatch,
    mine: Callable[[Any, pa.RecordBatch, Places], Mined],
    mine_all: Callable[[Dealt[Any]], Mined | None] = lambda _: None,
) -> Mined:
    """Mine each key's rows. Put their answers in the rows' order, and name the key in the rest."""
    import numpy as np

    from tamis.core.dealt import plain_key
    from tamis.miners.per_key.answers import in_row_order
    from tamis.miners.per_key.keys import with_key

    answered, parts = [], []

    def keep(part: Mined, places: Places) -> None:
        if part.predictions is not None:
            answered.append((places, part.predictions))
        parts.append(part._replace(predictions=None))

    def mine_stretch(dealt: Dealt[Any], start: int) -> None:
        if part := mine_all(dealt):
            keep(part, np.arange(start, start + len(dealt.seats)))
            return
        for key, (each, rows, places) in zip(dealt.keys, dealt.each(), strict=True):
            part = mine(each, rows, places + start)
            events = [event | {"key": plain_key(key)} for event in part.events]
            records = [with_key(record, miner.by, key) for record in part.records]
            keep(part._replace(events=events, records=records), places + start)

    miner.deal(batch, mine_stretch)
    answers = in_row_order(answered, len(batch)) if answered else None
    return Mined.joined(parts)._replace(predictions=answers)


def _any_key(miner: PerKey) -> Any:
    """Return what stands for a key's miner, where a task asks only about its columns."""
    roles, each = miner.roles, miner.template
    if not roles:
        return each
    return SimpleNamespace(
        settings=each.settings, roles=roles, optional_columns=miner.optional_columns
    )


def _with_keys(needs: Needs, miner: PerKey) -> Needs:
    from tamis.columns.tables import fold_name

    if needs.lines:
        raise InputError("plain lines have no key; name the column to count with --item")
    named = set(map(fold_name, needs.with_roles))
    keys = [name for name in miner.settings.by if fold_name(name) not in named]
    return replace(needs, verbatim=[*needs.verbatim, *keys])
