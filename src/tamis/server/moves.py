"""Carrying a job from one agent to another.

1. The sender marks its checkpoint as given up, and never mines from it again.
2. It sends the checkpoint as a parcel, until the server says that it has it. No one holds the job.
3. One receiver claims it, and from then on no other can.
4. The receiver writes it as its own checkpoint, and mines.
5. The receiver's first upload lets the server delete the parcel.

Each step is on disk before the next begins, and repeating one changes nothing.
"""

import logging
import time

from msgspec.structs import replace

from tamis.core import snapshot
from tamis.core.errors import SnapshotError
from tamis.server.intake import Intake, check_holder
from tamis.server.presence import Presence
from tamis.server.records import Agent, Lineage, Transit
from tamis.server.store import Store
from tamis.wire.messages import Parcel, Peer, Refusal

log = logging.getLogger("tamis.server")
_MOST_FORMER = 64


class Moves:
    """Orders, parcels and claims."""

    def __init__(self, store: Store, presence: Presence, intake: Intake) -> None:
        self._store, self._presence, self._intake = store, presence, intake

    async def order(self, id: str, to: str | None) -> Peer:
        """Ask a lineage's holder to move it, or readdress a parcel that no agent holds."""
        async with self._store.lock:
            lineage = self._store.lineage(id)
            report = self._presence.report_of(lineage)
            if not report.portable:
                raise Refusal(409, f"the job cannot move: only its device can read {report.source}")
            peer = _choose(self._presence.peers(report), to, lineage.job)
            holder = self._store.agents.get(lineage.holder or "")
            if lineage.transit and (holder is None or holder.revoked):
                transit = replace(lineage.transit, to=[peer.id])
                lineage = replace(lineage, holder=None, transit=transit)
            elif lineage.holder != peer.id:
                lineage = replace(lineage, move_to=peer.id, move_ordered=time.time())
            await self._store.put(lineage)
        return peer

    async def cancel(self, id: str) -> None:
        """Withdraw an order that the holder has not yet followed."""
        async with self._store.lock:
            await self._store.put(replace(self._store.lineage(id), move_to=None))

    async def send(self, agent: Agent, parcel: Parcel, packet: bytes) -> None:
        """Take a job that its holder has given up. It is on disk on return."""
        async with self._store.lock:
            lineage = self._intake.held(agent, parcel.report)
            reached = max(
                lineage.stored.stamp[0] if lineage.stored else 0,
                lineage.transit.epoch if lineage.transit else 0,
            )
            if parcel.epoch <= reached:
                raise Refusal(410, "the job has gone on since this parcel was made")
            lineage = replace(
                lineage,
                holder=None,
                former=[*(one for one in lineage.former if one != agent.id), agent.id][
                    -_MOST_FORMER:
                ],
                report=parcel.report,
                move_to=None,
                transit=Transit(epoch=parcel.epoch, to=parcel.to, since=time.time()),
            )
            await self._store.put(lineage, parcel=packet)
        log.info("%r gave up lineage %s", agent.name, lineage.id)

    async def fetch(self, agent: Agent, id: str) -> bytes:
        """Return a parcel to an agent that may claim it."""
        _transit_for(self._store.lineage(id), agent)
        if (packet := await self._store.packet("parcels", id)) is None:
            raise Refusal(409, "the job is not on its way anywhere")
        return packet

    async def claim(self, agent: Agent, id: str, epoch: int) -> None:
        """Make an agent the holder of a job in transit, if no other is."""
        async with self._store.lock:
            lineage = self._store.lineage(id)
            if _transit_for(lineage, agent).epoch != epoch:
                raise Refusal(409, "the job has moved again since that parcel")
            await self._store.put(replace(lineage, holder=agent.id))
        log.info("%r took lineage %s", agent.name, id)


def check_parcel(parts: list[bytes]) -> None:
    """Refuse a parcel that is not one whole checkpoint. Its receiver checks what is inside."""
    try:
        if len(parts) != 1 or snapshot.decode(parts[0]).kind != "checkpoint":
            raise SnapshotError("a parcel holds one checkpoint")
    except SnapshotError as error:
        raise Refusal(422, str(error)) from error


def _transit_for(lineage: Lineage, agent: Agent) -> Transit:
    if lineage.holder is not None:
        check_holder(lineage, agent)
    if lineage.transit is None:
        raise Refusal(409, "the job is not on its way anywhere")
    if agent.id not in lineage.transit.to:
        raise Refusal(403, "the job was sent to another agent")
    return lineage.transit


def _choose(peers: list[Peer], to: str | None, job: str) -> Peer:
    named = [peer for peer in peers if to in (None, peer.id, peer.name)]
    if not named:
        who = "no agent" if to is None else f"no agent called {to!r}"
        raise Refusal(409, f"{who} stands by for job {job!r}; start one with standby = true")
    if to is not None and len(named) > 1:
        raise Refusal(409, f"{len(named)} agents are called {to!r}; give an id")
    if named[0].unfit:
        raise Refusal(409, f"{named[0].name!r} cannot take the job: {named[0].unfit}")
    return named[0]
