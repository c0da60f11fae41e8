"""`tamis frequent`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from tamis.batch.needs import Needs
from tamis.cli.mining import Mining, Sources, mine
from tamis.cli.output import budget_line, format_cell, print_table, say
from tamis.cli.reading import Reading
from tamis.errors import InputError
from tamis.pipeline.tasks.features import split_names
from tamis.pipeline.tasks.frequent import FrequentTask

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
                from tamis.miners.frequent.shopping import gather_orders

                batches = gather_orders(batches, task.basket_id, items[0])
            return every.cut(batches) if every else batches

        mine(task, source, mining, reading, after_step=every.step if every else None, recut=recut)


def show(result: Mapping[str, Any]) -> None:
    """Print the items, and any rules, for people."""
    count = len(result["items"])
    say(f"{count} item{'s' * (count != 1)} from {budget_line(result)}")
    for line in _remarks(result):
        say(line)
    if result["items"]:
        say()
        _print_items(result)
    if rules := result.get("rules"):
        say()
        print_table(list(rules[0]), (_rule_cells(rule) for rule in rules), names=2)


def _remarks(result: Mapping[str, Any]) -> Iterator[str]:
    until = f" up to {result['now'][:19].replace('T', ' ')} UTC" if result["now"] else ""
    if result["window"]:
        total = format_cell(result["total"])
        yield f"Window: the last {_span(result['window'])}{until}, {total} in all"
    if result["half_life"]:
        yield f"Counts halve every {_span(result['half_life'])}{until}"
    skipped = {
        "late": "Too late for the window",
        "ahead": "Left out, with a time far ahead of the rest",
        "missing": "Skipped, with no item, time or weight",
        "too_long": "Skipped, with an item too long for this --memory or too large a basket",
    }
    for name, cause in skipped.items():
        if result[name]:
            yield f"{cause}: {result[name]:,} row{'s' * (result[name] != 1)}"
    if result["unlisted"]:
        yield f"An item with no counter has at most {format_cell(result['unlisted'])}"


def _print_items(result: Mapping[str, Any]) -> None:
    first, columns = result["items"][0]["item"], result["item_columns"]
    names = list(first) if isinstance(first, dict) else columns if len(columns) == 1 else ["item"]
    rows = (
        [
            # As text, since a year has no comma and two numbers must not round to one.
            *map(str, _parts(row["item"])),
            row["count"],
            f"{row['count'] / (result['total'] or 1):.1%}",
            row["lower"],
            row["upper"],
        ]
        for row in result["items"]
    )
    print_table([*names, "count", "share", "lower", "upper"], rows, names=len(names))


def _rule_cells(rule: Mapping[str, Any]) -> Sequence[Any]:
    written = {name: str(rule[name]) for name in ("antecedent", "consequent")}
    written |= {name: f"{rule[name]:.1%}" for name in ("support", "confidence")}
    return list({**rule, **written}.values())


def _parts(item: Any) -> list[Any]:
    return list(item.values()) if isinstance(item, dict) else [item]


def _span(span: Mapping[str, Any]) -> str:
    if not span["timed"]:
        return f"{span['length']:,.0f} rows"
    units = {"d": 86400, "h": 3600, "m": 60}
    unit = next((name for name, seconds in units.items() if span["length"] % seconds == 0), "s")
    return f"{span['length'] / units.get(unit, 1):g}{unit}"
