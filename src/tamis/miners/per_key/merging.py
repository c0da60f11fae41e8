"""Joining two rosters, key by key."""

from tamis.columns.tables import fold_name
from tamis.core.errors import InputError
from tamis.miners.per_key.roster import Roster, Seat
from tamis.miners.per_key.routing import naming


def merge_into(mine: Roster, theirs: Roster) -> None:
    """Merge like keys and copy the rest. A key that one side may have spilled is marked partial."""
    if list(map(fold_name, mine.by)) != list(map(fold_name, theirs.by)):
        raise InputError(
            f"one model is by {','.join(mine.by)} and the other by {','.join(theirs.by)}"
        )
    mine.seats[None].miner.merge(theirs.seats[None].miner)
    for key in mine.seats.keys() - theirs.seats.keys():
        mine.seats[key].partial |= theirs.spilled
    for key, seat in theirs.seats.items():
        if key not in mine.seats:
            mine.seats[key] = Seat(seat.miner.copy(), mine.clock + seat.first, 0, mine.spilled)
        elif key is not None:
            with naming(key):
                mine.seats[key].miner.merge(seat.miner)
        mine.seats[key].last = mine.clock + seat.last
        mine.seats[key].partial |= seat.partial
    mine.clock, mine.spilled = mine.clock + theirs.clock, mine.spilled or theirs.spilled
    mine.refit(mine.memory)
