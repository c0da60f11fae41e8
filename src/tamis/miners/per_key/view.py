"""A result by key: the keys least like the others, and what each one's miner has found."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from tamis.core.registry import KINDS
from tamis.core.units import format_size
from tamis.core.view import Chart, Result, Table, View, view_of
from tamis.core.wording import counted
from tamis.miners.per_key.unusual import FEWEST_KEYS, Oddity, oddities
from tamis.pictures.bars import Bar, bar_chart
from tamis.pictures.style import ORANGE

_PRINTED_KEYS, _NAMED_KEYS, _OWN_LINES = 20, 3, 5


class _Key(NamedTuple):
    name: str
    rows: int
    view: View
    oddity: Oddity = Oddity()


def view(result: Result) -> View:
    """Describe the keys."""
    by = ",".join(result["by"])
    keys = [_key(part, result) for part in result["keys"]]
    found = oddities([key.view for key in keys], [key.rows for key in keys])
    keys = [key._replace(oddity=oddity) for key, oddity in zip(keys, found, strict=True)]
    keys.sort(key=lambda key: (-key.oddity.distance, not key.view.findings))
    headline, findings = f"{counted(len(keys), 'key')} of {by}", list(_unusual(keys))
    compared = sum(bool(key.view.traits or key.view.shares) for key in keys) >= FEWEST_KEYS
    alike = ["No key's figures stand out from the others'"] * (compared and not findings)
    keys += [_key(result["others"], result)] if result.get("others") else []
    whole = _across_keys(result)
    title = next((key.view.title for key in keys if key.view.title != result["task"]), None)
    return View(
        f"{title or result['task']} by {by}",
        headline,
        whole.facts,
        [*whole.remarks, *_said(keys, lambda view: view.remarks), *_remarks(result)],
        [_key_table(by, keys), *_stacked_tables(by, keys)],
        partial(_charts, keys),
        findings=[
            *whole.findings,
            *findings,
            *_said(keys, lambda view: view.findings, True),
            *alike,
        ],
    )


def _key(part: Result, whole: Result) -> _Key:
    key = part["key"]
    name = "(others)" if key is None else key if isinstance(key, str) else ",".join(key)
    name += " *" * bool(key is not None and part.get("partial"))
    # A key's result leaves out its long lists, which read here as empty.
    return _Key(name, part["rows"], view_of(defaultdict(list, part, task=whole["task"])))


def _across_keys(result: Result) -> View:
    module = import_module(f"{KINDS[result['task']].folder}.view")
    found: View = module.across_keys(result) if hasattr(module, "across_keys") else View("", "")
    return found


def _unusual(keys: Sequence[_Key]) -> Iterator[str]:
    odd = [key for key in keys if key.oddity.why]
    for key in odd[:_NAMED_KEYS]:
        yield f"Unlike the other keys: {key.name}, whose {key.oddity.why}"
    if len(odd) > _NAMED_KEYS:
        yield f"{len(odd):,} keys in all are unlike the others, and come first in the tables"


def _said(
    keys: Sequence[_Key], lines_of: Callable[[View], Sequence[str]], urgent: bool = False
) -> Iterator[str]:
    """Pass on the keys' lines: once where they agree, and else a few after the keys' names."""
    used = [key for key in keys if key.rows]
    said: dict[str, list[str]] = defaultdict(list)
    for key in used:
        for line in lines_of(key.view):
            said[line].append(key.name)
    yield from (line for line, names in said.items() if len(names) == len(used))
    own = [(line, names) for line, names in said.items() if len(names) < len(used)]
    own.sort(key=lambda pair: -len(pair[1]))
    if len(own) > _OWN_LINES and not urgent:
        own = [(line, names) for line, names in own if 2 * len(names) > len(used)]
    for line, (name, *more) in own[:_OWN_LINES]:
        yield f"{name}{f' and {len(more):,} more' * bool(more)}: {line}"
    if others := {name for _, names in own[_OWN_LINES:] for name in names}:
        yield f"More such lines are left out, for {counted(len(others), 'key')}"


def _remarks(result: Result) -> Iterator[str]:
    """Say which rows have no model of their own, and how the budget is shared."""
    if others := result.get("others"):
        yield (
            f"{others['rows']:,} rows have no key, or a key with no room for a model; "
            "they share the model (others). More --memory holds more keys"
        )
    if any(part.get("partial") for part in result["keys"]):
        yield "* Some of this key's rows may be in (others), and not in its own figures"
    if len(result["keys"]) > _PRINTED_KEYS:
        yield f"Keys of note come first, and then the busiest. A terminal shows {_PRINTED_KEYS}"
    if "share" in result:
        share = format_size(result["share"])
        yield f"Each key's model has up to {share}; inspect --key shows a saved one in full"


def _key_table(by: str, keys: Sequence[_Key]) -> Table:
    facts = list(dict.fromkeys(name for key in keys for name in key.view.facts))
    why = ["unlike the others"] * any(key.oddity.why for key in keys)
    rows = [
        [key.name, key.rows, key.view.headline, *map(key.view.facts.get, facts)]
        + [key.oddity.why] * len(why)
        for key in keys
    ]
    header = [by, "rows", "found", *facts, *why]
    return Table("Keys", header, rows, (0, 2, 3 + len(facts)), range(_PRINTED_KEYS))


def _stacked_tables(by: str, keys: Sequence[_Key]) -> Iterator[Table]:
    """Put the keys' tables of one title below each other, matching their columns by name."""
    stacks: dict[str, list[tuple[int, Table]]] = defaultdict(list)
    for place, key in enumerate(keys):
        for table in key.view.tables:
            if table.printed is None:
                stacks[table.title].append((place, table))
    for title, stack in stacks.items():
        is_text = {_column(t, at): at in t.texts for _, t in stack for at in range(len(t.header))}
        rows, printed = [], 0
        for place, table in stack:
            columns = [_column(table, at) for at in range(len(table.header))]
            for row in table.rows:
                cells = dict(zip(columns, row, strict=True))
                rows.append([keys[place].name, *map(cells.get, is_text)])
            printed = len(rows) if place < _PRINTED_KEYS else printed
        texts = [0, *(at for at, text in enumerate(is_text.values(), 1) if text)]
        yield Table(title, [by, *(name for name, _ in is_text)], rows, texts, range(printed))


def _column(table: Table, place: int) -> tuple[str, int]:
    """Tell a column from another of the same name, as when a feature is called "share"."""
    return table.header[place], list(table.header[:place]).count(table.header[place])


def _charts(keys: Sequence[_Key]) -> list[Chart]:
    charts = []
    distances = ((key.name, key.oddity.distance) for key in keys if key.oddity.why)
    if odd := [Bar(name, f"{distance:,.1f}", distance) for name, distance in distances]:
        caption = "How many robust standard deviations a key's oddest figure is from the median."
        charts.append(bar_chart("Keys least like the others", caption, odd, ORANGE))
    busiest = sorted(keys, key=lambda key: -key.rows)
    if bars := [Bar(key.name, f"{key.rows:,}", key.rows) for key in busiest]:
        chart = bar_chart("Rows of each key", "The busiest keys come first.", bars)
        charts.append(chart._replace(last=True))
    return charts
