"""What every stage offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.columns.tables import find_column, fold_name
from tamis.core.needs import Needs
from tamis.pipeline.account import Account

TOPIC, RECEIVED_AT, VALUE, KEY = "topic", "received_at", "value", "key"


class Tick(NamedTuple):
    """A moment at which no row is waiting."""

    now: float
    """Seconds since 1970."""
    idle: float
    """Seconds since the last row; infinite once the stream has ended."""


class Stage(ABC):
    """Work before the miner. It enters each row that it drops or holds in the account.

    If `apply` raises, the stage and the account are as they were.
    """

    needs_every_row: ClassVar[bool] = False
    """Whether it remembers rows, so that no sieve may stand before it."""
    combines_rows: ClassVar[bool] = False
    reads: tuple[str, ...] = ()
    """The columns that it uses."""
    terms = ""
    """Equal for two stages if one can go on with what the other remembers."""

    @abstractmethod
    def needs(self, after: Needs) -> Needs:
        """Return what must be read, given what those after this stage use."""

    @abstractmethod
    def apply(self, batch: pa.RecordBatch, account: Account) -> pa.RecordBatch:
        """Return the rows that go on."""

    def release(self, tick: Tick, account: Account) -> pa.RecordBatch | None:
        """Return the held rows that should wait no longer, if there are any."""
        return None

    def to_bytes(self) -> bytes:
        """Return what it remembers."""
        return b""

    def restore(self, data: bytes) -> None:  # noqa: B027
        """Go on from `to_bytes`."""


class Sieve(ABC):
    """Stands before a miner, and drops rows only as far as it is told to and its bound allows."""

    name: ClassVar[str]
    reads: tuple[str, ...] = ()

    @abstractmethod
    def keeps(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """Return which of the next rows to keep."""

    @property
    @abstractmethod
    def k(self) -> float:
        """One row in this many is kept."""

    @abstractmethod
    def most_k(self, rows: float) -> float:
        """Return the largest k within the bound, if this many rows came in its span of time."""

    @abstractmethod
    def limit(self, k: float) -> None:
        """Use this k from now on, or the nearest below it that the bound allows."""

    def needs(self, after: Needs) -> Needs:
        """Return what must be read, given what the miner uses."""
        return after

    def to_bytes(self) -> bytes:
        """Return what it has learnt of the stream."""
        return b""

    def restore(self, data: bytes) -> None:  # noqa: B027
        """Go on from `to_bytes`."""


def also_needing(
    needs: Needs,
    columns: Iterable[str] = (),
    verbatim: Iterable[str] = (),
    times: Iterable[str] = (),
) -> Needs:
    """Ask for more columns. One that has a role already keeps it."""

    def new(names: Iterable[str], known: Iterable[str]) -> list[str]:
        folded = set(map(fold_name, known))
        return [name for name in names if fold_name(name) not in folded]

    spelt = {fold_name(name): name for name in needs.named}
    needs = replace(needs, times=[*needs.times, *new(times, needs.with_roles)])
    verbatim = [spelt.get(fold_name(name), name) for name in new(verbatim, needs.with_roles)]
    needs = replace(needs, verbatim=[*needs.verbatim, *verbatim])
    if needs.columns is None:
        return needs
    return replace(needs, columns=[*needs.columns, *new(columns, needs.named)])


def spelt_as(names: list[str], needs: Needs) -> list[str]:
    """Spell the columns that a stage makes as those after it do. Refuse a name that it lacks."""
    wanted = {find_column(names, name): name for name in needs.named if name not in needs.optional}
    return [wanted.get(name, name) for name in names]
