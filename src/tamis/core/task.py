"""What a command or a job file asks of a miner."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from tamis.core.errors import InputError
from tamis.core.needs import Needs

if TYPE_CHECKING:
    import pyarrow as pa

DEFAULT_MEMORY = "64KiB"


class Mined(NamedTuple):
    """What became of a batch: the rows that were not learnt, and any answers for its rows."""

    late: int = 0
    rejected: int = 0
    filtered: int = 0
    predictions: pa.RecordBatch | None = None
    rows: pa.RecordBatch | None = None
    """The rows that reached the miner, which the pipeline fills in."""

    @classmethod
    def joined(cls, parts: list[Mined]) -> Mined:
        """Return what became of batches that followed each other."""
        import pyarrow as pa

        counts = (sum(part[place] for part in parts) for place in range(3))  # type: ignore[misc]
        found = ([b for part in parts if (b := part[place]) is not None] for place in (3, 4))
        return cls(*counts, *(pa.concat_batches(each) if each else None for each in found))


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A miner's options. The fields are a command's flags and a job file's keys.

    A task's module imports its miner inside methods, so that `--help` does not load Numba.
    """

    kind: ClassVar[str]

    memory: str | None = None
    """The model's budget, such as 16KiB or 1MB. A new model gets 64KiB, or 16MiB with --by."""
    by: str | None = None
    """Keep a model for each key in this column, or in several as A,B, all inside the budget."""
    max_keys: int | None = None
    """Give this many keys a model, and equal shares from the start. Further keys share one."""

    @abstractmethod
    def start(self) -> Any:
        """Return a new miner."""

    @abstractmethod
    def needs(self, miner: Any) -> Needs:
        """Return what to ask of the reader for this miner."""

    @abstractmethod
    def mine(self, miner: Any, batch: pa.RecordBatch) -> Mined:
        """Give a batch to the miner."""

    @abstractmethod
    def conflicts(self, miner: Any) -> list[str]:
        """Return the options given here that a saved miner was not made with."""

    def finish(self, miner: Any) -> None:  # noqa: B027
        """Mine what the miner has held back, now that the input has ended."""

    @property
    def sieving(self) -> Literal["never", "parsed", "unparsed"]:
        """Whether a sieve may drop its rows, and if so whether `skip` must see their cells."""
        return "unparsed"

    def skip(self, miner: Any, rows: pa.RecordBatch | int) -> None:  # noqa: B027
        """Tell the miner of rows that a sieve dropped, or only how many they were."""

    def idle(self, miner: Any, seconds: float) -> None:  # noqa: B027
        """Tell the miner that so much more time has passed without a row."""

    def result(self, miner: Any) -> dict[str, Any]:
        """Return what the miner has found."""
        found: dict[str, Any] = miner.result()
        return found

    def predictor(self, miner: Any) -> tuple[Needs, Callable[[pa.RecordBatch], pa.RecordBatch]]:
        """Return what to read, and a function that answers each row of a batch."""
        raise InputError(f"a model made by 'tamis {self.kind}' makes no predictions")

    def resume(self, miner: Any) -> None:
        """Make a saved miner ready to go on under this task."""
        if miner.kind != self.kind:
            raise InputError(f"the saved model is from 'tamis {miner.kind}', not '{self.kind}'")
        if conflicts := self.conflicts(miner):
            raise InputError(f"the saved model was made with another {' and '.join(conflicts)}")
        if self.memory is not None:
            miner.resize(self.memory)
