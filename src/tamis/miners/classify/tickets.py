"""Packing predicted rows into tickets, and unpacking them when their labels come."""

import datetime
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from tamis.columns.encoding import Features
from tamis.columns.rows import TIME, Cell, Rows
from tamis.core.budget import require
from tamis.miners.classify.state import BALLOT, NO_CLASS, Records
from tamis.miners.classify.waiting import Ticket

_CELLS = msgspec.msgpack.Decoder(dict[str, Cell])
_SOME_TIME = datetime.datetime(2000, 1, 1)


def of_features(position: int, ballots: Records, features: Features) -> list[Ticket]:
    """Return tickets for encoded rows, the first of which is at `position`."""
    cast, size = ballots.tobytes(), BALLOT.itemsize
    return [
        Ticket(position + row, False, cast[row * size : (row + 1) * size] + values.tobytes())
        for row, values in enumerate(features)
    ]


def of_cells(
    position: int, ballots: Records, names: Sequence[str], cells: Sequence[Sequence[Cell]]
) -> list[Ticket]:
    """Return tickets for rows whose columns have no roles yet."""
    packed = (msgspec.msgpack.encode(dict(zip(names, row, strict=True))) for row in cells)
    return [
        Ticket(position + row, True, ballots[row].tobytes() + data)
        for row, data in enumerate(packed)
    ]


def ballots_of(tickets: Sequence[Ticket]) -> Records:
    """Return the tickets' ballots."""
    return np.frombuffer(bytearray().join(t.data[: BALLOT.itemsize] for t in tickets), BALLOT)


def features_of(tickets: Sequence[Ticket]) -> Features:
    """Return the rows of tickets that are not raw."""
    data = b"".join(ticket.data[BALLOT.itemsize :] for ticket in tickets)
    return np.frombuffer(data, np.float64).reshape(len(tickets), -1)


def rows_of(tickets: Sequence[Ticket]) -> Rows:
    """Return the rows of raw tickets."""
    cells = (_CELLS.decode(ticket.data[BALLOT.itemsize :]) for ticket in tickets)
    rows = [{name: _value(cell) for name, cell in row.items()} for row in cells]
    return Rows.of_one(rows[0]) if len(rows) == 1 else Rows(rows)


def check(tickets: Sequence[Ticket], width: int, classes: int) -> None:
    """Refuse loaded tickets that would lead a kernel out of bounds. `width` is 0 without roles."""
    for _, raw, data in tickets:
        if raw:
            _CELLS.decode(data[BALLOT.itemsize :])
        require(raw or (width and len(data) == BALLOT.itemsize + 8 * width), "a row is cut")
    check_ballots(ballots_of(tickets), classes)


def check_ballots(ballots: Records, classes: Any) -> None:
    """Refuse ballots that name unknown classes. `classes` is one count, or one for each."""
    codes = [ballots[name].T for name in ("guess", "last", "majority", "candidates")]
    require(
        all(((code >= NO_CLASS) & (code < classes)).all() for code in codes)
        and np.isfinite(ballots["votes"]).all(),
        "a waiting row names an unknown class",
    )


def _value(cell: Cell) -> Any:
    """Return a value that `to_cell` turns back into this cell."""
    if isinstance(cell, bool):
        return _SOME_TIME if cell is TIME else b""
    return cell
