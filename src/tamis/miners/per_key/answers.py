"""The answers of many keys' miners, put together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.core.dealt import Key, Places, plain_key
from tamis.core.trace import TRACE, trace_length
from tamis.miners.per_key.roster import Roster
from tamis.miners.per_key.routing import by_seat, naming

_BULKY = ("task", "trace", "map", "history")


def ask_each(
    roster: Roster,
    keys: list[Key | None],
    codes: Places,
    rows: pa.RecordBatch,
    ask: Callable[[Any, pa.RecordBatch], pa.RecordBatch],
) -> pa.RecordBatch:
    """Have each row answered by the miner of its seat, or with nulls if that has learnt nothing."""
    dealt = by_seat(roster, keys, codes, rows)
    parts = []
    for key, (miner, own, places) in zip(dealt.keys, dealt.each(), strict=True):
        if miner._can_answer:
            with naming(key):
                parts.append((places, ask(miner, own)))
    if not parts:
        miners = [seat.miner for seat in roster.seats.values()]
        able = max(miners, key=lambda miner: (miner._can_answer, miner.rows))
        parts = [(codes[:0], ask(able, rows[:0]))]
    return in_row_order(parts, len(codes))


def in_row_order(parts: list[tuple[Places, pa.RecordBatch]], count: int) -> pa.RecordBatch:
    """Join the answers to some of `count` rows each. A row with none gets nulls.

    Where their types differ, they become text.
    """
    columns = {}
    for name in parts[0][1].schema.names:
        pieces = [answers[name] for _, answers in parts]
        kinds = {piece.type for piece in pieces if piece.null_count < len(piece)} or {
            pieces[0].type
        }
        kind = kinds.pop() if len(kinds) == 1 else pa.string()
        columns[name] = pa.concat_arrays([p if p.type == kind else p.cast(kind) for p in pieces])
    rows = np.concatenate([rows for rows, _ in parts])
    places = np.full(count, -1)
    places[rows] = np.arange(len(rows))
    wanted = pa.array(places, mask=places < 0 if len(rows) < count else None)
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns)).take(wanted)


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
    return whole | dict(roster.seats[None].miner._across_keys(used))


def arrivals(roster: Roster) -> NDArray[Any]:
    """Return a trace of how the keys now seated came, with their share as the threshold."""
    firsts = sorted(seat.first for key, seat in roster.seats.items() if key)
    frames = np.zeros(len(firsts) + 1, TRACE)
    frames["rows"], frames["threshold"] = [*firsts, roster.clock], roster.share
    frames["entries"] = np.minimum(np.arange(len(frames)) + 1, len(firsts))
    step = -(-len(frames) // trace_length(roster.memory))
    return frames[::-step][::-1] if roster.clock else frames[:0]


def busiest_first(roster: Roster) -> list[Key]:
    """Return the keys that have a miner."""
    return sorted(filter(None, roster.seats), key=lambda key: (-roster.seats[key].miner.rows, key))
