"""Frequent items: bars with their bounds, and the rules of baskets."""

from typing import Any

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import format_cell, frequent_remarks, item_parts, item_rows, rule_rows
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
    facts = budget.facts(result) | {"counters": f"{result['counters']:,}"}
    charts = budget.charts(result, "counters", _THRESHOLD)
    tables = []
    if rules := result.get("rules"):
        header, rows = rule_rows(result)
        texts = range(header.index("consequent") + 1)
        charts, tables = [_rules(rules), *charts], [Table("Rules", header, rows, texts)]
    if items := result["items"]:
        listed = sum(row["count"] for row in items) / (result["total"] or 1)
        if "rules" not in result:  # the items of baskets overlap, so their shares do not add up
            facts = {f"in the top {len(items):,}": f"{min(listed, 1):.1%}"} | facts
        header, rows = item_rows(result)
        charts = [_items(items), *charts]
        tables = [Table("Items", header, rows, range(len(header) - 4)), *tables]
    return View("Frequent items", facts, list(frequent_remarks(result)), charts, tables)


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
    return " · ".join(item_parts(item)) or '""'
