"""Giving each row to its key's miner, with the same outcome however rows are batched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tamis.core.errors import BudgetError
from tamis.core.registry import from_bytes
from tamis.miners.per_key.keys import Key, Places, first_rows, parted
from tamis.miners.per_key.roster import Roster

T = TypeVar("T")
Visit = Callable[[Any, Places], T]
"""Is given a miner, and the numbers of its rows."""
_LOOK_AHEAD = 65_536  # rows; while all keys have room, a period's end need not cut a batch


def deal(
    roster: Roster, keys: list[Key | None], codes: Places, learn: Visit[T]
) -> list[tuple[Places, T]]:
    """Have miners learn their rows. If one refuses, all are put back as they were."""
    before, saved = roster.fork(), dict[Key | None, bytes]()
    done, start = list[tuple[Places, T]](), 0
    try:
        while start < len(codes):
            stop = start + _seat_newcomers(roster, keys, codes[start:])
            for key, rows in by_seat(roster, keys, codes[start:stop]):
                seat = roster.seats[key]
                is_old = key in before.seats and seat.miner is before.seats[key].miner
                # A lone call needs no copy: a miner that refuses it is unchanged.
                if is_old and key not in saved and len(rows) < len(codes):
                    saved[key] = seat.miner.to_bytes()
                with naming(key):
                    done.append((rows + start, learn(seat.miner, rows + start)))
                seat.last = roster.clock + int(rows[-1])
            roster.advance(stop - start)
            start = stop
    except BaseException:
        for key, data in saved.items():
            before.seats[key].miner = from_bytes(data)
        roster.return_to(before)
        raise
    return done


def by_seat(
    roster: Roster, keys: list[Key | None], codes: Places
) -> Iterator[tuple[Key | None, Places]]:
    """Yield the rows of each seat. Those of keys with none are the others'."""
    seats: dict[Key | None, int] = {}
    places = np.zeros(len(keys), np.int64)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        key = keys[code] if keys[code] in roster.seats else None
        places[code] = seats.setdefault(key, len(seats))
    ordered = list(seats)
    for place, rows in parted(places[codes]):
        yield ordered[place], rows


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
