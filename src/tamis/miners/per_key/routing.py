"""Giving each row to its key's miner, with the same outcome however rows are batched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import proxy

import numpy as np
import pyarrow as pa

from tamis.core.dealt import Dealt, Key, Places
from tamis.core.errors import BudgetError
from tamis.core.miner import Undo
from tamis.miners.per_key.keys import first_rows
from tamis.miners.per_key.roster import Roster

_MOST_ROWS = 2**20  # at a time, since they are copied in the order of their keys
_LOOK_AHEAD = 65_536  # rows; while all keys have room, a period's end need not cut a batch


def deal(
    roster: Roster,
    keys: list[Key | None],
    codes: Places,
    batch: pa.RecordBatch,
    learn: Callable[[Dealt[Any], int], None],
) -> None:
    """Have `learn` take each stretch of rows in which seats stay, with the row that it starts at.

    If it fails, all miners are put back as they were.
    """
    unsaved, undo_roster, undos = roster.seats.copy(), roster.checkpoint(), list[Undo]()
    start, in_one_step = 0, None

    def protect(dealt: Dealt[Any]) -> None:
        dealt.protect = lambda: None
        seated = zip(dealt.keys, dealt.miners, strict=True)
        if old := [
            each for key, each in seated if (seat := unsaved.pop(key, None)) and seat.miner is each
        ]:
            undos.append(old[0]._checkpoint_keys(old))

    def advance(dealt: Dealt[Any]) -> None:
        lasts = np.empty(len(dealt.keys), np.int64)
        lasts[dealt.seats] = np.arange(roster.clock, roster.clock + len(dealt.seats))
        roster.saw(dealt.keys, lasts.tolist())
        roster.advance(len(dealt.seats))

    try:
        while start < len(codes):
            stop = start + _seat_newcomers(roster, keys, codes[start:])
            dealt = by_seat(roster, keys, codes[start:stop], batch[start:stop])
            if (
                stop == len(codes)
                and not roster.crowded
                and dealt.miners[0].serves_keys_in_one_step
            ):
                # Nothing is left to do after the kernel, so once it has run nothing need be undone.
                in_one_step, dealt.protect = dealt, partial(protect, proxy(dealt))
                advance(dealt)
            else:
                protect(dealt)
            try:
                learn(dealt, start)
            except BudgetError:
                if dealt.turn is None:
                    raise
                with naming(dealt.keys[dealt.turn]):
                    raise
            if not in_one_step:
                advance(dealt)
            start = stop
    except BaseException:
        if not (in_one_step and in_one_step.served[0]):
            undo_roster()
            for undo in undos:
                undo()
        raise


def by_seat(
    roster: Roster, keys: list[Key | None], codes: Places, batch: pa.RecordBatch
) -> Dealt[Any]:
    """Part rows by their seats. Keys with no seat are the others'."""
    seats, seated = roster.seats, dict[Key | None, int]()
    used = np.flatnonzero(np.bincount(codes))
    places = np.zeros(len(keys), np.int64)
    places[used] = [
        seated.setdefault(key if (key := keys[code]) in seats else None, len(seated))
        for code in used.tolist()
    ]
    codes = codes if len(seated) == len(keys) else places[codes]
    return Dealt(list(seated), [seats[key].miner for key in seated], batch, codes)


@contextmanager
def naming(key: Key | None) -> Iterator[None]:
    """Say whose share was too small."""
    try:
        yield
    except BudgetError as error:
        whose = "the other keys" if key is None else f"key {', '.join(key)!r}"
        raise BudgetError(
            f"in the share of {whose}, {error}; give more memory, or fewer keys (--max-keys)"
        ) from error


def _seat_newcomers(roster: Roster, keys: list[Key | None], codes: Places) -> int:
    """Seat new keys. Return how many rows come before shares must be cut, or a sweep is due."""
    if not roster.crowded and all(map(roster.seats.__contains__, keys)):
        return min(len(codes), _MOST_ROWS)
    codes = codes[: roster.next_sweep(0 if roster.crowded else _LOOK_AHEAD)]
    for row in first_rows(codes).tolist():
        key = keys[codes[row]]
        if key is None or key in roster.seats:
            continue
        if roster.keys >= roster.room and not roster.full:
            if row:
                return int(row)
            roster.grow()
            return _seat_newcomers(roster, keys, codes)
        if roster.keys >= roster.room:
            roster.spilled = roster.crowded = True
            return min(len(codes), roster.next_sweep(row))
        roster.admit(key, roster.clock + row)
    return len(codes)
