"""Results in words, the same in a terminal and on a page."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tamis.core.units import format_size

Result = Mapping[str, Any]
Rows = tuple[list[str], list[list[Any]]]
"""A table's header and its rows."""

HYPOTHESIS_HEADER = ("hypothesis", "bound", "error", "later", "p95")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MANY_CLASSES = 12
_LISTED_COLUMNS = 30


def plain(text: str) -> str:
    """Escape the characters with which users' text could steer a terminal or break a page."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_cell(value: Any) -> str:
    """Write a value for people: four significant digits, but every digit of a whole part."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else plain(str(value))


def natural_order(label: Any) -> tuple[int, str]:
    """Sort 2 before 10."""
    return len(str(label)) * str(label).isdigit(), str(label)


def roles_lines(roles: Mapping[str, str]) -> list[str]:
    """Say which columns are features, and why the others are not."""
    numbers, categories = (
        [name for name, role in roles.items() if role == kind] for kind in ("number", "category")
    )
    unused = [f"{n} ({role})" for n, role in roles.items() if role not in ("number", "category")]
    groups = {"Numbers": numbers, "Categories": categories, "Not features": unused}
    return [
        f"{title}: {', '.join(names[:_LISTED_COLUMNS])}"
        + f" and {len(names) - _LISTED_COLUMNS} more" * (len(names) > _LISTED_COLUMNS)
        for title, names in groups.items()
        if names
    ]


def cluster_remarks(result: Result) -> Iterator[str]:
    """Say what a clustering used, and what it left out."""
    yield from roles_lines(result["roles"])
    if result["clusters"] and result["missing"]:
        yield f"Missing cells: {result['missing']:,}"
    if result["clusters"] and result["outliers"] >= 0.5:
        yield f"Outlying rows, left out of the means: about {result['outliers']:,.0f}"
    for spikes in result.get("spikes", [])[:3]:
        yield (
            f"Spikes in {spikes['column']!r}, which get no cluster: about {spikes['rows']:,}, "
            f"around {spikes['median']:.6g}"
        )


def classify_remarks(result: Result) -> Iterator[str]:
    """Say what a classifier used, and what befell it."""
    yield from roles_lines(result["roles"])
    if not (classes := result["classes"]):
        return
    if result.get("parts", 1) > 1:
        yield (
            f"Scores pool {result['parts']} parts: each row was predicted by its own part's "
            "model, before the merge"
        )
    if unlabelled := result.get("account", {}).get("filtered"):
        yield f"Predicted but not learnt, for lack of a label: {unlabelled:,} rows"
    if len(classes) > max(result["rows"] / 2, _MANY_CLASSES):
        yield "Most labels come only once: is the label a measurement or an id?"
    if events := result["events"]:
        latest = ", ".join(f"{event['rows']:,}" for event in events[-5:])
        yield f"Drift events: {result['drifts']:,}; the latest at rows {latest}"
    predicted = sum(row["predicted"] for row in classes)
    if unlisted := predicted - sum(cell["rows"] for cell in result["confusion"]):
        yield f"{unlisted:,} more mistakes are of kinds that the budget had no room to list"


def mistakes_of(result: Result) -> list[Result]:
    """Return a classifier's mistakes, the commonest first."""
    mistakes = (cell for cell in result["confusion"] if cell["actual"] != cell["predicted"])
    return sorted(mistakes, key=lambda cell: -cell["rows"])


def frequent_remarks(result: Result) -> Iterator[str]:
    """Say which rows the counts cover."""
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


def item_parts(item: Any) -> list[str]:
    """Write each column of an item as text: a year has no comma, and numbers must not round."""
    return list(map(str, item.values() if isinstance(item, dict) else [item]))


def item_rows(result: Result) -> Rows:
    """Return the items, of which there is at least one, each followed by four figures."""
    first, columns = result["items"][0]["item"], result["item_columns"]
    names = list(first) if isinstance(first, dict) else columns if len(columns) == 1 else ["item"]
    total = result["total"] or 1
    return [*names, "count", "share", "lower", "upper"], [
        [*item_parts(row["item"]), count, f"{count / total:.1%}", row["lower"], row["upper"]]
        for row in result["items"]
        for count in [row["count"]]
    ]


def rule_rows(result: Result) -> Rows:
    """Return the rules, of which there is at least one."""
    return list(result["rules"][0]), list(map(_rule_cells, result["rules"]))


def sieve_remarks(result: Result) -> Iterator[str]:
    """Say what a sieve saw, and how far its error can be trusted."""
    line = f"{result['rows']:,} rows in {result['steps']:,} steps"
    if result["empty_steps"]:
        line += f"; {result['empty_steps']:,} are empty, at most {result['longest_gap']:,} in a row"
    for key, what in (("rejected", "rejected"), ("outside", "outside --since and --until")):
        line += f"; {result[key]:,} rows {what}" if result[key] else ""
    yield line
    error, bound = (format_error(result[name], result) for name in ("error", "bound"))
    yield f"Error of {result['query']}: {error}, with a bound of {bound}"
    if result["later"]["mean"] is not None:
        yield f"On the last 30%: {_later(result['later'], result)}"
        forward = result["forward"]
        if forward["k"] != result["k"]:
            yield f"The first 70% alone gives k = {forward['k']}; unseen, {_later(forward, result)}"
    for unit, cost in result["resources"].items():
        needed, limit = (format_cost(unit, cost[which]) for which in ("needed", "limit"))
        yield f"The fullest window needs {needed}, with a limit of {limit}"


def format_cost(unit: str, amount: float) -> str:
    """Write rows, bytes or CPU time for people."""
    if unit == "cpu":
        return f"{amount * 1000:.3g}ms of CPU"
    return f"{amount:,.0f} rows" if unit == "rows" else format_size(int(amount))


def format_error(error: float | None, hypothesis: Result) -> str:
    """Write an error in the units of its hypothesis's distance."""
    share = hypothesis["distance"] != "absolute"
    return f"{error:.2%}" if share and error is not None else format_cell(error)


def hypothesis_row(hypothesis: Result) -> list[str]:
    """Return the cells under `HYPOTHESIS_HEADER`."""
    errors = [hypothesis["bound"], hypothesis["error"], *hypothesis["later"].values()]
    return [hypothesis["name"], *(format_error(error, hypothesis) for error in errors)]


def _later(later: Result, result: Result) -> str:
    tail = "" if later["p95"] is None else f", 95th percentile {format_error(later['p95'], result)}"
    return f"mean {format_error(later['mean'], result)}{tail}"


def _rule_cells(rule: Result) -> list[Any]:
    written = {name: str(rule[name]) for name in ("antecedent", "consequent")}
    written |= {name: f"{rule[name]:.1%}" for name in ("support", "confidence")}
    return list({**rule, **written}.values())


def _span(span: Result) -> str:
    if not span["timed"]:
        return f"{span['length']:,.0f} rows"
    units = {"d": 86400, "h": 3600, "m": 60}
    unit = next((name for name, seconds in units.items() if span["length"] % seconds == 0), "s")
    return f"{span['length'] / units.get(unit, 1):g}{unit}"
