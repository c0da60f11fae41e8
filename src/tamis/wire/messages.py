"""The messages. A field that a later release adds has a default, and older ones ignore it."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from tamis.core.errors import TamisError
from tamis.pipeline.account import Account
from tamis.pipeline.recipe import MOST_MINERS, Recipe

ID_PATTERN = "^[0-9a-f]{32}$"
MOST_PEERS = 32
MOST_ALERTS = 50
MOST_PROBE_BYTES = 1 << 20
_MOST_DEPTH = 6

Id = Annotated[str, Meta(pattern=ID_PATTERN, max_length=32)]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+$", max_length=255)]
Text = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Stamp = tuple[Count, Count, Count]
"""Orders a lineage's snapshots: owner epoch, checkpoint, and uploads since that checkpoint."""
Route = Literal["model", "rows", "aggregated", "sieved"]


class Refusal(TamisError):
    """A request that the server turned down, with its HTTP status."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(status, cause)
        self.status, self.cause = status, cause

    def __str__(self) -> str:
        return self.cause


def digest_of(token: str) -> str:
    """Return what is stored in place of a token."""
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


class Enrolment(Struct):
    """An agent makes its own token and sends its SHA-256, so that enrolling twice is harmless."""

    id: Id
    name: Name
    token_sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]


class Alert(Struct, kw_only=True):
    """An alert that is open."""

    id: Text
    miner: Text
    key: Text | None = None
    since: Amount
    message: Text


class Status(Struct, kw_only=True):
    """An agent's resources, plan and accounts. Rates are per second."""

    cpu: Amount = 0
    cpu_allowed: Amount = 1
    rss: Count = 0
    battery: Amount | None = None
    bandwidth: Amount | None = None
    rate: Amount = 0
    backlog: Count = 0
    memory: Count = 0
    coarsened: Count = 0
    k: Amount = 1
    asks_for: Literal["server", "device"] | None = None
    overloaded: bool = False
    route: Route = "model"
    reason: Text = ""
    accounts: Annotated[dict[Text, Account], Meta(max_length=MOST_MINERS)] = {}
    alerts: Annotated[list[Alert], Meta(max_length=MOST_ALERTS)] = []
    """The newest of the `open_alerts`."""
    open_alerts: Count = 0

    def __post_init__(self) -> None:
        if any(abs(rows) >> 62 for account in self.accounts.values() for rows in astuple(account)):
            raise ValueError("a count of rows is out of range")

    @property
    def worst_account(self) -> Account:
        """The account of the miner that has rejected the most rows."""
        return max(self.accounts.values(), key=lambda account: account.rejected, default=Account())


class Report(Struct, kw_only=True):
    """An agent's sign of life. One with no lineage stands by for its job."""

    name: Name
    job: Name
    recipe: Recipe
    source: Text
    """Equal on two devices if they read the same stream."""
    portable: bool = False
    lineage: Id | None = None
    run: Id
    """Names this run of the agent's process."""
    device: Text = ""
    """Differs between copies of a state folder, and not between its runs in one place."""
    arrived: tuple[Count, Count] = (0, 0)
    """The epoch and checkpoint at which the state came to this device."""
    starting: bool = False
    """It only asks whether it is a copy, and has no status yet."""
    began: tuple[Count, Count] = (0, 0)
    """The epoch and checkpoint that this run started from."""
    heard: Amount = 0
    """The server's `now` in the last reply that this run got."""
    stopped: bool = False
    status: Status

    def __post_init__(self) -> None:
        # It is stored, and must be readable again however deep the stack is then.
        level: list[Any] = [self.recipe.mine, self.recipe.preprocess, self.recipe.sieve]
        for _ in range(_MOST_DEPTH):
            nests = (each for each in level if isinstance(each, list | dict))
            level = [part for n in nests for part in (n.values() if isinstance(n, dict) else n)]
        if level:
            raise ValueError("the recipe is nested too deeply")


class Peer(Struct):
    """An agent that stands by for a job."""

    id: str
    name: str
    bandwidth: float | None = None
    unfit: str | None = None
    """Why it cannot take the job now."""


class Reply(Struct, kw_only=True):
    """What the server has for an agent."""

    now: float
    pause: float
    """The seconds to leave before the next report."""
    stamp: Stamp | None = None
    conflict: bool = False
    is_copy: bool = False
    """The lineage has gone on from another copy of this state folder."""
    rival: float | None = None
    """When another copy last reported, if it may still be running."""
    accept: list[str] = []
    """The open alerts that an operator has accepted as normal."""
    fleet: int = 0
    """Changes when the other lineages of the job do; 0 while there are none."""
    members: int = 0
    peers: list[Peer] = []
    move_to: str | None = None
    compare: "ComparisonOrder | None" = None
    parcel: Id | None = None
    """A lineage that waits for this agent."""
    most_body: int = 0
    most_unpacked: int = 0


class Upload(Struct):
    """Heads a packet whose parts are the snapshots of a job's pipelines."""

    report: Report
    stamp: Stamp


class Parcel(Struct):
    """Heads a packet whose one part is the checkpoint of a job that has been given up."""

    report: Report
    epoch: Count
    to: Annotated[list[Id], Meta(min_length=1, max_length=MOST_PEERS + 1)]


class Claim(Struct):
    """Asks for the parcel that was sent at this epoch."""

    epoch: Count


class MoveOrder(Struct):
    """Asks that a job move, to an agent given by name or id, or else to the best there is."""

    to: Name | None = None


class ComparisonOrder(Struct):
    """Asks that the server mine a lineage's next rows too."""

    rows: Annotated[int, Meta(ge=1, le=10**9)] = 100_000
    memory: Annotated[int, Meta(ge=1, le=2**32)] | None = None
    """Each miner's budget on the server. By default, 16 times the device's."""
    id: Text = ""


class Comparison(Struct):
    """How far a device's models are from the server's."""

    order: str
    at: float
    rows: int
    miners: list[dict[str, Any]]
