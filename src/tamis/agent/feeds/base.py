"""What every source of rows offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.generators.numbered import Numbered, Numbers
from tamis.sources.blocks import Reject


@dataclass(frozen=True)
class Unmade:
    """A generator's rows, by their numbers. Those that a sieve drops need never be made."""

    stream: Numbered
    numbers: Numbers

    def __len__(self) -> int:
        return len(self.numbers)


class Chunk(NamedTuple):
    """What a feed hands over."""

    rows: bytes | pa.RecordBatch | Unmade = b""
    """Whole lines of text, or typed rows."""
    rejects: Sequence[str] = ()
    """Each row that the feed itself left out: where it was, and why it is bad."""
    duplicates: int = 0
    starts_file: bool = False
    filtered: int = 0


class Feed(ABC):
    """A source. One thread calls it, and no call blocks for long."""

    name: str
    """Tells it from other sources, in logs and checkpoints. It holds no secret."""
    waits = False
    """Whether it waits for its reader without loss, so that it never presses."""
    live = True
    """Whether rows may come that are not there yet."""
    of_text = True
    of_messages = False
    """Whether its lines come from many senders, none of whom may stop the agent."""
    portable = False
    """Whether another device could read it."""
    shared = False
    """Whether other agents may go on from its last `saved` position."""

    most_bytes = 1 << 19
    """The largest `size` to read: what stays in a processor's cache."""

    ended = stopped = False
    arrived: int | None = None
    """The rows that have come so far, read or not, where that can be known."""
    backlog = 0
    """The rows known to be waiting."""
    queued = 0
    """Those of them that this device has taken charge of."""
    waited = 0.0
    """The seconds spent so far in waiting for rows."""
    overloaded = False
    wants_checkpoint = False
    checkpoint: Callable[[], None] | None = None
    """Mines the chunks read so far and saves, for a feed that cannot wait until `read` returns."""

    can_replay = True
    """Whether, after a crash, it gives again the rows since the last checkpoint."""

    @property
    def connected(self) -> bool:
        """Whether a row that was sent now would reach it."""
        return True

    def follows(self, name: str, position: Any) -> bool:
        """Tell whether it is the source that had this name and position, however it is spelt."""
        return name == self.name

    def restore(self, position: Any, received: int) -> None:  # noqa: B027
        """Take the `position` that was saved after so many rows, or raise a ValueError."""

    @abstractmethod
    def open(self, lineage: str) -> None:
        """Start after the restored position, or at the beginning."""

    def subscribe(self) -> None:  # noqa: B027
        """Have a broker begin to keep rows, if it answers at once."""

    @abstractmethod
    def read(self, size: int, wait: float) -> Chunk | None:
        """Return about `size` bytes at most, or None if nothing came in `wait` seconds."""

    def origin(self, row: pa.RecordBatch, reason: str) -> Reject | None:
        """Describe a refused row by its place, if the feed has parsed it and knows that."""
        return None

    def position(self) -> Any:
        """Return, as plain values, the place after the last chunk."""
        return None

    def saved(self) -> None:  # noqa: B027
        """Learn that the last `position` is safely in a checkpoint."""

    def unmined(self) -> bytes:
        """Return the queued rows, for a checkpoint that is to leave this device."""
        return b""

    def adopt(self, unmined: bytes) -> None:
        """Queue what another device's `unmined` returned. Call it right after `open`."""
        raise InputError(f"{self.name} has no queue for another device's rows")

    def stop(self) -> None:
        """Take nothing new, so that `read` gives only what would otherwise be left waiting."""
        self.stopped = True

    def close(self) -> None:  # noqa: B027
        """Release what `open` took."""
