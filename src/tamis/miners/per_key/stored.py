"""A roster as a snapshot, which holds the snapshots of its miners."""

from itertools import accumulate, pairwise
from typing import Annotated, Any

import msgspec
import numpy as np

from tamis.columns.tables import fold_name
from tamis.core import snapshot
from tamis.core.budget import parse_budget, require
from tamis.core.dealt import Key
from tamis.core.registry import from_bytes
from tamis.miners.per_key.roster import Roster, Seat

KIND = "keyed"
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**56)]


class _Seat(msgspec.Struct, array_like=True):
    key: Key | None
    size: _Count
    first: _Count
    last: _Count
    partial: bool


class _Meta(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    by: Key
    memory: int
    most_keys: _Count | None
    seat_bytes: Annotated[int, msgspec.Meta(ge=1024, le=2**20)]
    room: _Count
    clock: _Count
    full: bool
    spilled: bool
    crowded: bool
    seats: list[_Seat]


def dump(roster: Roster) -> tuple[Any, snapshot.Arrays]:
    models = [seat.miner.to_bytes() for seat in roster.seats.values()]
    seats = [
        _Seat(key, len(model), seat.first, seat.last, seat.partial)
        for (key, seat), model in zip(roster.seats.items(), models, strict=True)
    ]
    sizes = roster.memory, roster.most_keys, roster.seat_bytes, roster.room
    flags = roster.full, roster.spilled, roster.crowded
    meta = _Meta(roster.by, *sizes, roster.clock, *flags, seats)
    return meta, {"models": np.frombuffer(b"".join([*models, roster.template]), np.uint8)}


def restore(meta: Any, arrays: snapshot.Arrays) -> Roster:
    stored, data = msgspec.convert(meta, _Meta), arrays["models"].tobytes()
    edges = [0, *accumulate(seat.size for seat in stored.seats), len(data)]
    *models, template = (data[start:stop] for start, stop in pairwise(edges))
    kind = snapshot.decode(template).kind
    require(kind != KIND and stored.by, "its miners are of no kind that has keys")
    require(len(set(map(fold_name, stored.by))) == len(stored.by), "a key's columns repeat")
    roster = Roster(template, stored.by, parse_budget(stored.memory), stored.most_keys)
    roster.seat_bytes, roster.room, roster.clock = stored.seat_bytes, stored.room, stored.clock
    roster.full, roster.spilled, roster.crowded = stored.full, stored.spilled, stored.crowded
    roster.seats = {}
    require(len(models) <= stored.room + 1 and roster.share > 0, "it has too many keys")
    shared = 0
    for seat, model in zip(stored.seats, models, strict=True):
        require(snapshot.decode(model).kind == kind, "its miners are of several kinds")
        require(seat.key is None or len(seat.key) == len(stored.by), "a key is misshapen")
        roster.seats[seat.key] = Seat(
            miner := from_bytes(model), seat.first, seat.last, seat.partial
        )
        miner._take_one_key()
        require((shared := shared + miner.memory) <= 2 * roster.memory, "its shares are too large")
    require(None in roster.seats and len(roster.seats) == len(models), "its keys repeat")
    if any(seat.miner.memory != roster.share for seat in roster.seats.values()):
        roster.refit(roster.memory)  # another release's rules cut the shares
    return roster
