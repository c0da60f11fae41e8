"""Results that are by key in words, the same in a terminal and on a page."""

from collections.abc import Iterator
from typing import Any

from tamis.core.units import format_size
from tamis.core.wording import Result, Rows, item_rows, roles_lines

_SKIPPED = {
    "late": "too late for their key's window",
    "too_long": "with an item too long for a share",
}


def parts_of(result: Result) -> list[Result]:
    """Return the result of each key, and then that of the others."""
    return [*result["keys"], *filter(None, [result["others"]])]


def key_name(part: Result) -> str:
    """Write a key, marked if its miner may lack some of its rows."""
    key = part["key"]
    if key is None:
        return "(others)"
    name = key if isinstance(key, str) else ",".join(key)
    return f"{name} *" if part["partial"] else name


def key_remarks(result: Result) -> Iterator[str]:
    """Say how the budget is shared, and which rows have no model of their own."""
    parts = parts_of(result)
    if result.get("accuracy") is not None:
        yield f"Accuracy over all keys: {result['accuracy']:.2%}"
    yield from roles_lines(parts[0].get("roles", {}) if parts else {})
    yield f"Each key's model has up to {format_size(result['share'])}"
    if others := result["others"]:
        yield (
            f"{others['rows']:,} rows have no key, or a key with no room for a model; "
            "they share the model (others). More --memory holds more keys"
        )
    if any(part["partial"] for part in result["keys"]):
        yield "* Some of this key's rows may be in (others), and not in its own figures"
    for name, cause in _SKIPPED.items():
        if rows := sum(part.get(name, 0) for part in parts):
            yield f"Skipped, {cause}: {rows:,} rows"


def key_rows(result: Result) -> Rows:
    """Return a line for each key."""
    return _table(
        result, [(part, {"rows": part["rows"]} | _figures(part)) for part in parts_of(result)]
    )


def detail_rows(result: Result) -> Rows:
    """Return a line for each cluster or item of each key."""
    parts = parts_of(result)
    if counted := [(part, item_rows(part)) for part in parts if part.get("items")]:
        header = [",".join(result["by"]), *counted[0][1][0]]
        return header, [[key_name(part), *row] for part, (_, rows) in counted for row in rows]
    clusters = [(part, row) for part in parts for row in part.get("clusters", ())]
    return _table(
        result, [(part, row | {"weight": round(row["weight"])}) for part, row in clusters]
    )


def _figures(part: Result) -> dict[str, Any]:
    if "clusters" in part:
        return {"clusters": len(part["clusters"]), "outliers": round(part["outliers"])}
    if "items" in part:
        until = {"until": part["now"][:19].replace("T", " ")} if part["now"] else {}
        return {"total": part["total"], "counters": part["counters"]} | until
    shares = {"accuracy": part["accuracy"], **part["baselines"]}
    written = {
        name.replace("_", " "): "-" if share is None else f"{share:.2%}"
        for name, share in shares.items()
    }
    return written | {"classes": len(part["classes"]), "drifts": part["drifts"]}


def _table(result: Result, lines: list[tuple[Result, dict[str, Any]]]) -> Rows:
    names = list(dict.fromkeys(name for _, line in lines for name in line))
    rows = [[key_name(part), *map(line.get, names)] for part, line in lines]
    return [",".join(result["by"]), *names], rows
