"""The answers of many keys' miners, put together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.batch.buffers import array_of
from tamis.batch.tables import unique_name
from tamis.miners.keyed.keys import Key, Places
from tamis.miners.keyed.roster import Roster
from tamis.miners.keyed.routing import naming

_BULKY = ("task", "trace", "map", "history")


def in_row_order(parts: list[tuple[Places, pa.RecordBatch]]) -> pa.RecordBatch:
    """Join the answers for some rows each. Where their types differ, they become text."""
    columns = {}
    for name in parts[0][1].schema.names:
        pieces = [answers[name] for _, answers in parts]
        kinds = {piece.type for piece in pieces if piece.null_count < len(piece)}
        kind = kinds.pop() if len(kinds) == 1 else pa.string()
        columns[name] = pa.concat_arrays([piece.cast(kind) for piece in pieces])
    rows = np.concatenate([rows for rows, _ in parts])
    places = np.empty_like(rows)
    places[rows] = np.arange(len(rows))
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns)).take(array_of(places))


def results(roster: Roster, result_of: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    """Return each key's result, the busiest first, and the main figures of all."""

    def brief(key: Key | None) -> dict[str, Any]:
        seat = roster.seats[key]
        with naming(key):
            found = result_of(seat.miner)
        about = {"key": plain_key(key), "partial": seat.partial}
        return about | {name: value for name, value in found.items() if name not in _BULKY}

    keys, others = list(map(brief, busiest_first(roster))), brief(None)
    used = [found for found in (*keys, others) if found["rows"]]
    whole = {
        "by": list(roster.by),
        "share": roster.share,
        "keys": keys,
        "others": others if others["rows"] else None,
    }
    for name in others.keys() & {"clusters", "items"}:
        whole[name] = [
            {unique_name("key", row): found["key"]} | row for found in used for row in found[name]
        ]
    if "accuracy" in others:
        right = sum(row["right"] for found in used for row in found["classes"])
        whole["accuracy"] = right / sum(found["rows"] for found in used) if used else None
    return whole


def busiest_first(roster: Roster) -> list[Key]:
    """Return the keys that have a miner."""
    return sorted(filter(None, roster.seats), key=lambda key: (-roster.seats[key].miner.rows, key))


def plain_key(key: Key | None) -> str | list[str] | None:
    """Return a key as results give it."""
    return None if key is None else key[0] if len(key) == 1 else list(key)
