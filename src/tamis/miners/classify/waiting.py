"""Rows that have been predicted and wait for their labels, inside a budget of their own."""

import io
from collections import OrderedDict, deque
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tamis.core.budget import require
from tamis.miners.classify.labels import Label

_OBJECT_BYTES = 288  # an entry's place in the dict, and the objects that hold it


class Ticket(NamedTuple):
    """A waiting row: its place in the stream, and its ballot followed by its features.

    A row that came before the columns had roles is `raw`, and has its cells instead.
    """

    position: int
    raw: bool
    data: bytes


class Stored(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The waiting rows in a snapshot: id or label, rows since, whether raw, length of data."""

    rows: list[tuple[str, int, bool, int]] = []
    delayed: list[tuple[Label | None, int, bool, int]] = []
    expired: int = 0
    unmatched: int = 0


class Waiting:
    """Tickets by id. When they pass the budget, the oldest expire.

    `delayed` is apart from them: the rows of a replay that holds back labels it already has.
    """

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.nbytes = self.expired = self.unmatched = 0
        self.clock = 0  # rows of the stream so far; only differences matter
        self.tickets: OrderedDict[str, Ticket] = OrderedDict()
        self.delayed: deque[tuple[Ticket, Label | None]] = deque()

    def fork(self) -> "Waiting":
        """Return a twin with a clock and delayed rows of its own."""
        twin = Waiting.__new__(Waiting)
        twin.__dict__ = self.__dict__ | {"delayed": self.delayed.copy()}
        return twin

    def all_tickets(self) -> list[Ticket]:
        """Return the tickets with ids, then the delayed ones."""
        return [*self.tickets.values(), *(ticket for ticket, _ in self.delayed)]

    def add(self, key: str, ticket: Ticket) -> None:
        """Keep a ticket. An earlier one with this id expires."""
        if key in self.tickets:
            self.remove(key)
            self.expired += 1
        self.tickets[key] = ticket
        self.nbytes += _size(key, ticket)
        while self.nbytes > self.budget:
            self.remove(next(iter(self.tickets)))
            self.expired += 1

    def remove(self, key: str) -> None:
        """Let a ticket go."""
        self.nbytes -= _size(key, self.tickets.pop(key))

    def stored(self) -> tuple[Stored, NDArray[np.uint8]]:
        """Return what a snapshot holds."""
        rows = [(key, *self._outline(ticket)) for key, ticket in self.tickets.items()]
        delayed = [(label, *self._outline(ticket)) for ticket, label in self.delayed]
        data = b"".join(ticket.data for ticket in self.all_tickets())
        return Stored(rows, delayed, self.expired, self.unmatched), np.frombuffer(data, np.uint8)

    def _outline(self, ticket: Ticket) -> tuple[int, bool, int]:
        return self.clock - ticket.position, ticket.raw, len(ticket.data)

    @classmethod
    def restore(cls, budget: int, stored: Stored, data: bytes) -> "Waiting":
        """Rebuild the store from `stored`."""
        require(budget >= 0, "the budget of waiting rows is negative")
        waiting, stream = cls(budget), io.BytesIO(data)

        def read(since: int, raw: bool, size: int) -> Ticket:
            require(0 < since < 2**61 and 0 < size <= len(data), "a waiting row is out of range")
            return Ticket(-since, raw, stream.read(size))

        for key, since, raw, size in stored.rows:
            waiting.add(key, read(since, raw, size))
        waiting.delayed.extend((read(*row[1:]), row[0]) for row in stored.delayed)
        require(not stream.read(1), "the waiting rows do not add up")
        waiting.expired, waiting.unmatched = waiting.expired + stored.expired, stored.unmatched
        return waiting


def _size(key: str, ticket: Ticket) -> int:
    # JSON may take six bytes for a character that is not plain.
    plain = key.isascii() and key.isprintable()
    return _OBJECT_BYTES + len(key) * (2 if plain else 12) + len(ticket.data)
