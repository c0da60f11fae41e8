"""A result by key: how keys compare, and what each one's miner has found."""

from tamis.core.view import Result, Table, View
from tamis.miners.per_key.wording import detail_rows, key_name, key_remarks, key_rows, parts_of
from tamis.pictures import budget
from tamis.pictures.bars import Bar, bar_chart
from tamis.pictures.style import GREEN

_TITLES = {"cluster": "Clusters", "classify": "Classification", "frequent": "Frequent items"}


def view(result: Result) -> View:
    """Describe the keys."""
    title, parts = _TITLES[result["task"]], parts_of(result)
    by_rows = sorted(parts, key=lambda part: -part["rows"])
    bars = [Bar(key_name(part), f"{part['rows']:,}", part["rows"]) for part in by_rows]
    charts = [bar_chart("Rows of each key", "The busiest keys come first.", bars)] if bars else []
    if scored := sorted(
        (p["accuracy"], key_name(p)) for p in parts if p.get("accuracy") is not None
    ):
        bars = [Bar(name, f"{accuracy:.1%}", accuracy) for accuracy, name in scored]
        charts.insert(0, bar_chart("Accuracy of each key", "The lowest come first.", bars, GREEN))
    header, rows = detail_rows(result)
    texts = [place for place in range(len(header)) if any(isinstance(r[place], str) for r in rows)]
    return View(
        f"{title} by {','.join(result['by'])}",
        {"keys": f"{len(result['keys']):,}"} | budget.facts(result),
        list(key_remarks(result)),
        charts,
        [Table("Keys", *key_rows(result)), Table(title, header, rows, texts)],
    )
