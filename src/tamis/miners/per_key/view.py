"""A result by key: the keys least like the others, and what each one's miner has found."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tamis.core.units import format_size
from tamis.core.view import Chart, Result, Table, View, view_of
from tamis.core.wording import counted, format_cell
from tamis.pictures.bars import Bar, bar_chart
from tamis.pictures.names import shorten
from tamis.pictures.style import ORANGE

_PRINTED_KEYS, _OWN_REMARKS, _MOST_TRAITS = 20, 5, 256
_FEWEST_KEYS = 3  # of two keys, neither is the odd one
_UNUSUAL = 3.5  # robust standard deviations from the median key


class _Key(NamedTuple):
    name: str
    rows: int
    view: View
    distance: float = 0.0
    """How far its most unusual trait is from the median key's, in robust standard deviations."""
    why: str = ""


def view(result: Result) -> View:
    """Describe the keys."""
    by, count = ",".join(result["by"]), len(result["keys"])
    keys = _most_unusual_first([_key(part, result) for part in result["keys"]])
    keys += [_key(result["others"], result)] if result.get("others") else []
    title = keys[0].view.title if keys else result["task"]
    facts = {} if result.get("accuracy") is None else {"accuracy": f"{result['accuracy']:.2%}"}
    return View(
        f"{title} by {by}",
        f"{counted(count, 'key')} of {by}",
        facts,
        [*_findings(keys), *_remarks(result)],
        [_key_table(by, keys), *_stacked_tables(by, keys)],
        partial(_charts, keys),
    )


def _key(part: Result, whole: Result) -> _Key:
    key = part["key"]
    name = "(others)" if key is None else key if isinstance(key, str) else ",".join(key)
    name += " *" * bool(key is not None and part.get("partial"))
    # A key's result leaves out its long lists, which read here as empty.
    return _Key(name, part["rows"], view_of(defaultdict(list, part, task=whole["task"])))


def _most_unusual_first(keys: list[_Key]) -> list[_Key]:
    """Rank keys by the trait in which each is farthest from the median key that has it."""
    holders: dict[str, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        for trait, value in key.view.traits.items():
            if value is not None and np.isfinite(value):
                holders[trait].append(place)
    shared = sorted(holders, key=lambda trait: -len(holders[trait]))[:_MOST_TRAITS]
    for trait in (trait for trait in shared if len(holders[trait]) >= _FEWEST_KEYS):
        values = np.array([keys[place].view.traits[trait] for place in holders[trait]])
        gaps = np.abs(values - (usual := float(np.median(values))))
        # A key with few rows is noisy by chance, so its gap counts for less.
        rows = np.array([keys[place].rows for place in holders[trait]])
        gaps *= np.sqrt(np.minimum(rows / (np.median(rows) or 1), 1))
        if not (spread := max(1.4826 * np.median(gaps), 0.5 * gaps.mean())):
            continue
        for place, value, distance in zip(holders[trait], values, gaps / spread, strict=True):
            if distance > max(keys[place].distance, _UNUSUAL):
                seen, median = format_cell(float(value)), format_cell(usual)
                why = f"{shorten(trait, 48)} is {seen}, against {median} for most"
                keys[place] = keys[place]._replace(distance=float(distance), why=why)
    return sorted(keys, key=lambda key: -key.distance)


def _findings(keys: Sequence[_Key]) -> Iterator[str]:
    """Name the most unusual keys, and pass on the keys' remarks: once where they agree."""
    for key in keys[:3]:
        if key.why:
            yield f"Unlike the other keys: {key.name}, whose {key.why}"
    used = [key for key in keys if key.rows]
    said: dict[str, list[str]] = defaultdict(list)
    for key in used:
        for remark in key.view.findings:
            said[remark].append(key.name)
    for key in used:
        for remark in key.view.remarks:
            said[remark].append(key.name)
    yield from (remark for remark, names in said.items() if len(names) == len(used))
    own = [(remark, names) for remark, names in said.items() if len(names) < len(used)]
    for remark, (name, *more) in own[:_OWN_REMARKS]:
        yield f"{name}{f' and {len(more):,} more' * bool(more)}: {remark}"
    if len(own) > _OWN_REMARKS:
        yield f"inspect --key shows one key in full, with its own of {len(own):,} such remarks"


def _remarks(result: Result) -> Iterator[str]:
    """Say how the budget is shared, and which rows have no model of their own."""
    if "share" not in result:
        return
    yield f"Each key's model has up to {format_size(result['share'])}"
    if others := result["others"]:
        yield (
            f"{others['rows']:,} rows have no key, or a key with no room for a model; "
            "they share the model (others). More --memory holds more keys"
        )
    if any(part["partial"] for part in result["keys"]):
        yield "* Some of this key's rows may be in (others), and not in its own figures"
    if len(result["keys"]) > _PRINTED_KEYS:
        yield (
            f"Unusual keys come first, and then the busiest. A terminal shows {_PRINTED_KEYS}; "
            "--json has all, and inspect --key shows one"
        )


def _key_table(by: str, keys: Sequence[_Key]) -> Table:
    facts = list(dict.fromkeys(name for key in keys for name in key.view.facts))
    why = ["unlike the others"] * any(key.why for key in keys)
    rows = [
        [key.name, key.rows, key.view.headline, *map(key.view.facts.get, facts)]
        + [key.why] * len(why)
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
    if odd := [Bar(key.name, f"{key.distance:,.1f}", key.distance) for key in keys if key.why]:
        caption = "How many robust standard deviations a key's oddest figure is from the median."
        charts.append(bar_chart("Keys least like the others", caption, odd, ORANGE))
    busiest = sorted(keys, key=lambda key: -key.rows)
    if bars := [Bar(key.name, f"{key.rows:,}", key.rows) for key in busiest]:
        charts.append(bar_chart("Rows of each key", "The busiest keys come first.", bars))
    return charts
