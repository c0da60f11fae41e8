"""Frequent items: bars with their bounds, and the rules of baskets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import counted, format_cell
from tamis.pictures import budget
from tamis.pictures.bars import MOST_BARS, Bar, bar_chart
from tamis.pictures.names import shorten
from tamis.pictures.style import GREEN

_THRESHOLD = "It rises with the rate of new items, and then each reset frees more counters."
_BOUNDS = (
    "The true count is at least the solid bar, and at most the end of the pale one."
    " A line marks the estimate."
)


def view(result: Result) -> View:
    """Describe the commonest items."""
    items, total = result["items"], result["total"] or 1
    facts, tables = {"total": format_cell(result["total"])}, []
    if items and "rules" not in result:  # the items of baskets overlap, so shares do not add up
        listed = sum(row["count"] for row in items) / total
        facts["share of those listed"] = f"{min(listed, 1):.1%}"
    if items:
        tables.append(_item_table(result))
    if rules := result.get("rules"):
        tables.append(_rule_table(rules))
    shares = {f"share of {_name(row['item'])}": row["count"] / total for row in items}
    headline, charts = counted(len(items), "item"), partial(_charts, result)
    return View("Frequent items", headline, facts, list(_remarks(result)), tables, charts, shares)


def _remarks(result: Result) -> Iterator[str]:
    """Say which rows the counts cover."""
    if result["window"]:
        yield f"Window: the last {_span(result['window'])}"
    if result["half_life"]:
        yield f"Counts halve every {_span(result['half_life'])}"
    if result["now"] and (result["window"] or result["half_life"]):
        yield f"Up to {result['now'][:19].replace('T', ' ')} UTC"
    skipped = {
        "late": "Too late for the window",
        "ahead": "Left out, with a time far ahead of the rest",
        "missing": "Skipped, with no item, time or weight",
        "too_long": "Skipped, with an item too long for this --memory or too large a basket",
    }
    for name, cause in skipped.items():
        if result[name]:
            yield f"{cause}: {counted(result[name], 'row')}"
    if result["unlisted"]:
        yield f"An item with no counter has at most {format_cell(result['unlisted'])}"


def _span(span: Result) -> str:
    if not span["timed"]:
        return f"{span['length']:,.0f} rows"
    units = {"d": 86400, "h": 3600, "m": 60}
    unit = next((name for name, seconds in units.items() if span["length"] % seconds == 0), "s")
    return f"{span['length'] / units.get(unit, 1):g}{unit}"


def _parts(item: Any) -> list[str]:
    """Write each column of an item as text: a year has no comma, and numbers must not round."""
    return list(map(str, item.values() if isinstance(item, dict) else [item]))


def _item_table(result: Result) -> Table:
    first, columns = result["items"][0]["item"], result["item_columns"]
    names = list(first) if isinstance(first, dict) else columns if len(columns) == 1 else ["item"]
    total = result["total"] or 1
    rows = [
        [*_parts(row["item"]), count, f"{count / total:.1%}", row["lower"], row["upper"]]
        for row in result["items"]
        for count in [row["count"]]
    ]
    return Table("Items", [*names, "count", "share", "lower", "upper"], rows, range(len(names)))


def _rule_table(rules: list[Result]) -> Table:
    header = list(rules[0])
    return Table(
        "Rules", header, list(map(_rule_cells, rules)), range(header.index("consequent") + 1)
    )


def _rule_cells(rule: Result) -> list[Any]:
    written = {name: str(rule[name]) for name in ("antecedent", "consequent")}
    written |= {name: f"{rule[name]:.1%}" for name in ("support", "confidence")}
    return list({**rule, **written}.values())


def _charts(result: Result) -> list[Chart]:
    charts = [_items(result["items"])] if result["items"] else []
    charts += [_rules(result["rules"])] if result.get("rules") else []
    return charts + budget.charts(result, "counters", _THRESHOLD)


def _items(items: list[Result]) -> Chart:
    bars = [
        Bar(_name(row["item"]), _written(row), row["count"], (row["lower"], row["upper"]))
        for row in items
    ]
    exact = all(_written(row) == format_cell(row["count"]) for row in items[:MOST_BARS])
    return bar_chart(
        "Commonest items", "Each count's lower and upper bounds agree." if exact else _BOUNDS, bars
    )


def _written(row: Result) -> str:
    count, lower, upper = (format_cell(row[name]) for name in ("count", "lower", "upper"))
    return count if lower == upper else f"{lower} – {upper}"


def _rules(rules: list[Result]) -> Chart:
    bars = [
        Bar(_rule(rule), f"{rule['confidence']:.0%}, lift {rule['lift']:.3g}", rule["confidence"])
        for rule in sorted(rules, key=lambda rule: -rule["confidence"])
    ]
    caption = "Of the baskets with the first item, the share that also hold the second."
    return bar_chart("Rules, by confidence", caption, bars, GREEN)


def _rule(rule: Result) -> str:
    when = f"{rule['hour']:02}h: " if "hour" in rule else ""
    when += f"{rule['weekday'][:3]}: " if "weekday" in rule else ""
    first, second = (shorten(_name(rule[end]), 16) for end in ("antecedent", "consequent"))
    return f"{when}{first} → {second}"


def _name(item: Any) -> str:
    return " · ".join(_parts(item)) or '""'
