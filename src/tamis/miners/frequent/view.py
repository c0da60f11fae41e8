"""Frequent items: bars with their bounds, and the rules of baskets."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tamis.core.view import Chart, Result, Table, View
from tamis.core.wording import counted, format_cell, format_column, format_span
from tamis.pictures import budget
from tamis.pictures.bars import MOST_BARS, Bar, bar_chart
from tamis.pictures.names import tell_apart
from tamis.pictures.style import GREEN, percent

_THRESHOLD = "It rises with the rate of new items, and then each reset frees more counters."
_BOUNDS = (
    "The true {} is at least the solid bar, and at most the end of the pale one."
    " A line marks the estimate."
)
_SKIPPED = {
    "late": "Too late for the window",
    "ahead": "Left out, with a time far ahead of the rest",
    "missing": "Skipped, with no item, time or weight",
    "too_long": "Skipped, with an item too long for this --memory or too large a basket",
}


def view(result: Result) -> View:
    """Describe the commonest items."""
    items, total = result["items"], result["total"] or 1
    facts, tables = {}, [_item_table(result)] if items else []
    if result["total"] != result["rows"]:
        name = f"total of {result['weight']}" if result.get("weight") else "total"
        facts[name] = format_cell(result["total"])
    if items and "rules" not in result:  # the items of baskets overlap, so shares do not add up
        listed = sum(row["count"] for row in items) / total
        facts["share of those listed"] = f"{min(listed, 1):.1%}"
    headline = counted(len(items), "item")
    if rules := result.get("rules"):
        tables.append(_rule_table(rules))
        headline += f" and {counted(len(rules), 'rule')}"
    return View(
        "Frequent items",
        headline,
        facts,
        list(_remarks(result)),
        tables,
        partial(_charts, result),
        findings=list(_findings(result)),
        shares={f"share of {_name(row['item'])}": row["count"] / total for row in items},
    )


def _findings(result: Result) -> Iterator[str]:
    """Say why items or rules may be missing."""
    asked = result.get("asked") or {}
    if "share" in asked and result["rows"] and not result["items"]:
        surely = "surely " * ("certain" in asked)
        yield f"No item is {surely}above {percent(asked['share'])} of the total"
    if doubtful := sum(row["lower"] < result["unlisted"] for row in result["items"]):
        yield (
            f"An item with no counter could be commoner than {doubtful:,} of these. "
            "More --memory narrows the bounds"
        )
    if (ids := result.get("basket_id")) and ids["again"]:
        yield (
            f"An id in {ids['column']} came again after a gap at least "
            f"{counted(ids['again'], 'time')}, and each run of rows was counted as a basket of its "
            f"own. Sort the rows by {ids['column']}, unless its ids are used again"
        )
    if unsure := result.get("unsure_rules"):
        yield (
            f"Left out, with bounds too wide to be sure of: {counted(unsure, 'rule')}. "
            "More --memory narrows them"
        )
    elif "rules" in result and result["rows"] and not result["rules"]:
        held = "No pair has a counter" if result["unlisted"] else "No basket holds two items"
        yield "No rule meets the support and confidence asked for" if result["pairs"] else held


def _remarks(result: Result) -> Iterator[str]:
    """Say what was counted, and which rows the counts cover."""
    asked = result.get("asked") or {}
    if "share" in asked and result["items"]:
        which = "are surely" if "certain" in asked else "may be"
        yield f"These are all the items that {which} above {percent(asked['share'])} of the total"
    if result.get("weight"):
        yield f"Each row is weighted by {result['weight']}, so a count is a sum of it"
    if "tolerance" in asked:
        yield f"Values within {asked['tolerance']:g} of a counter's mean are one item"
    if floors := [f"a {n[4:]} of {percent(asked[n])}" for n in asked if n.startswith("min_")]:
        yield f"Rules have at least {' and '.join(floors)}"
    if "timezone" in asked:
        yield f"Hours and weekdays are those of {asked['timezone']}"
    if result["window"]:
        yield f"Window: the last {format_span(result['window'])}"
    if result["half_life"]:
        yield f"Counts halve every {format_span(result['half_life'])}"
    if result["now"] and (result["window"] or result["half_life"]):
        yield f"Up to {result['now'][:19].replace('T', ' ')} UTC"
    for name, cause in _SKIPPED.items():
        if result[name]:
            yield f"{cause}: {counted(result[name], 'row')}"
    if result["unlisted"]:
        yield f"An item with no counter has at most {format_cell(result['unlisted'])}"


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
    names = [name for name in ("hour", "weekday", "antecedent", "consequent") if name in rules[0]]
    rows = [
        [
            *(str(rule[name]) for name in names),
            _written(rule),
            f"{rule['support']:.1%}",
            _between(rule, "confidence", ".1%"),
            _between(rule, "lift", ".3g"),
        ]
        for rule in rules
    ]
    return Table(
        "Rules", [*names, "count", "support", "confidence", "lift"], rows, range(len(names))
    )


def _between(rule: Result, name: str, form: str) -> str:
    """Write a measure as its bounds, unless they agree."""
    bounds = (rule.get(f"{name}_{end}", rule[name]) for end in ("lower", "upper"))
    return " – ".join(dict.fromkeys(format(bound, form) for bound in bounds))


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
    caption = "Each count's lower and upper bounds agree." if exact else _BOUNDS.format("count")
    return bar_chart("Commonest items", caption, bars)


def _written(row: Result) -> str:
    count, lower, upper = (format_cell(row[name]) for name in ("count", "lower", "upper"))
    return count if lower == upper else " – ".join(format_column([row["lower"], row["upper"]]))


def _rules(rules: list[Result]) -> Chart:
    rules = sorted(rules, key=lambda rule: -rule.get("confidence_lower", rule["confidence"]))
    items = list({_name(rule[end]) for rule in rules for end in ("antecedent", "consequent")})
    short, bars = dict(zip(items, tell_apart(items, 15), strict=True)), []
    for rule in rules:
        when = f"{rule['hour']:02}h: " if "hour" in rule else ""
        when += f"{rule['weekday'][:3]}: " if "weekday" in rule else ""
        name = f"{when}{short[_name(rule['antecedent'])]} → {short[_name(rule['consequent'])]}"
        value = rule["confidence"]
        bounds = rule.get("confidence_lower", value), rule.get("confidence_upper", value)
        bars.append(Bar(name, _between(rule, "confidence", ".0%"), value, bounds))
    caption = "Of the baskets with the first item, the share that also hold the second."
    if any("–" in bar.written for bar in bars):
        caption += f" {_BOUNDS.format('share')}"
    return bar_chart("Rules, by confidence", caption, bars, GREEN)


def _name(item: Any) -> str:
    return " · ".join(_parts(item)) or '""'
