"""`tamis frequent`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tamis.cli.mining import Mining, Sources, mine
from tamis.cli.output import budget_line, note, print_table, say
from tamis.cli.reading import Reading
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.core.wording import frequent_remarks, item_rows, rule_rows
from tamis.miners.features.task import split_names
from tamis.miners.frequent.task import FrequentTask

if TYPE_CHECKING:
    import pyarrow as pa

_TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".arff", ".parquet", ".arrow", ".feather"}


@Parameter(name="*", group="Counting")
@dataclass(frozen=True, kw_only=True)
class _Options(FrequentTask):
    top: Annotated[int, Parameter(name=["--top", "-n"])] = 10
    weight: Annotated[str | None, Parameter(name=["--weight", "--weights"])] = None
    window: str | None = None
    half_life: str | None = None
    basket_id: str | None = None
    """Find pairs and rules in rows of one item each: rows in a run with this id are a basket."""
    every: str | None = None
    """Print as it goes: after so many rows, or a time such as 10s (event time, with --time)."""

    def needs(self, miner: Any) -> Needs:
        needs = super().needs(miner)
        if self.time and not (miner.settings.time_need or self.every):
            note("tamis: all rows are counted; --time needs a --window or --half-life such as 1h")
        return replace(needs, verbatim=[*needs.verbatim, *filter(None, [self.basket_id])])


def frequent(
    *source: Sources,
    task: _Options | None = None,
    mining: Mining | None = None,
    reading: Reading | None = None,
) -> None:
    """Count the commonest items, with true bounds."""
    from tamis.cli.every import Every

    task, mining = task or _Options(), mining or Mining()
    mining.refuse(every=task.every, basket_id=task.basket_id)
    tables = [name for name in source if _TABLES.intersection(Path(name.lower()).suffixes[-2:])]
    if tables and not (task.item or mining.resume or (reading and reading.format == "lines")):
        raise InputError(
            f"name the column of {tables[0]} to count with --item, or give --format lines"
        )
    items = split_names(task.item)
    if task.basket_id and (len(items) != 1 or task.basket_id in items):
        raise InputError("--basket-id needs one other column as --item")
    task = replace(task, baskets=task.baskets or bool(task.basket_id))
    with ExitStack() as stack:
        every = task.every and stack.enter_context(Every(task.every, task.time, mining.json))

        def recut(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
            if task.basket_id:
                from tamis.miners.frequent.basket_formats import gather_orders

                batches = gather_orders(batches, task.basket_id, items[0])
            return every.cut(batches) if every else batches

        mine(task, source, mining, reading, after_step=every.step if every else None, recut=recut)


def show(result: Mapping[str, Any]) -> None:
    """Print the items, and any rules, for people."""
    count = len(result["items"])
    say(f"{count} item{'s' * (count != 1)} from {budget_line(result)}")
    for line in frequent_remarks(result):
        say(line)
    if result["items"]:
        say()
        header, rows = item_rows(result)
        print_table(header, rows, names=len(header) - 4)
    if result.get("rules"):
        say()
        print_table(*rule_rows(result), names=2)
