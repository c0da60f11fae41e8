"""What the server remembers. These are stored as JSON, so a new field needs a default."""

import hashlib

from msgspec import Struct

from tamis.wire.messages import Comparison, ComparisonOrder, Report, Stamp


class Agent(Struct, frozen=True, kw_only=True):
    """An enrolled device."""

    id: str
    name: str
    token_sha256: str
    enrolled: float
    revoked: bool = False


class Sighting(Struct, frozen=True):
    """An agent's last report, with what only several reports can tell."""

    report: Report
    at: float
    since: dict[str, float] = {}
    """When each trouble that it has now began."""
    received: float = 0
    rejected: float = 0
    """Of the rows `received` lately, those that some miner rejected."""


class Stored(Struct, frozen=True):
    """About the newest snapshot of a lineage."""

    stamp: Stamp
    at: float
    run: str
    shape: str
    """Equal for snapshots that are known to merge alike."""
    has_rows: bool
    device: str = ""


class Transit(Struct, frozen=True, kw_only=True):
    """A job that its sender has given up, and that no receiver has yet shown to be safe."""

    epoch: int
    to: list[str]
    since: float | None = None


class Lineage(Struct, frozen=True, kw_only=True):
    """One running job, wherever it runs."""

    id: str
    job: str
    began: float
    holder: str | None
    """The one agent that may write it; None from its being given up until it is claimed."""
    former: list[str] = []
    """The latest agents to have given it up."""
    report: Report
    """As of its last upload or move."""
    stored: Stored | None = None
    conflict: float | None = None
    """When a second writer was last seen."""
    kept_out: float | None = None
    """Since when an operator has kept it out of its fleet's merge."""
    move_to: str | None = None
    move_ordered: float | None = None
    transit: Transit | None = None
    compare: ComparisonOrder | None = None
    comparison: Comparison | None = None

    @property
    def last_holder(self) -> str | None:
        """The agent that holds it or, while none does, that gave it up."""
        return self.holder or next(reversed(self.former), None)

    @property
    def version(self) -> int:
        """Tells this snapshot from all others. A set of them is named by the XOR of theirs."""
        if self.stored is None or self.kept_out:
            return 0
        named = f"{self.id} {self.stored.stamp} {self.stored.at}".encode()
        return int.from_bytes(hashlib.blake2b(named, digest_size=6).digest())
