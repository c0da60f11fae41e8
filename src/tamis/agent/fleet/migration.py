"""Whether a running job should move to another device. See `tamis.server.moves`."""

import time

from tamis.agent.log import log
from tamis.agent.runner import Agent
from tamis.wire.messages import Peer, Reply
from tamis.wire.packets import pack

_PARCEL_SHARE = 0.75


class Migration:
    """Decides whether a running job should leave now."""

    def __init__(self, allowed: list[str] | None) -> None:
        self._allowed, self._said, self._retry_at = allowed, "", 0.0

    def peers(self, agent: Agent, reply: Reply) -> list[Peer]:
        """Return the agents to give the job to, or none if it stays."""
        is_wanted = reply.move_to or agent.governor.plan.asks_for == "device"
        if not is_wanted or time.monotonic() < self._retry_at:
            return []
        peers = [
            peer for peer in reply.peers if not peer.unfit and reply.move_to in (None, peer.id)
        ]
        if self._allowed is not None:
            peers = [peer for peer in peers if {peer.id, peer.name} & set(self._allowed)]
        if not agent.ingest.feed.portable:
            cause = f"only this device can read {agent.ingest.feed.name}"
        elif not peers:
            cause = "no agent that may take it stands by"
        elif _fits_a_parcel(agent, reply):
            return peers
        else:
            cause, self._retry_at = "it is larger than the server takes", time.monotonic() + 5
        if cause != self._said:
            log.warning("the job cannot move, and goes on here: %s", cause)
        self._said = cause
        return []


def _fits_a_parcel(agent: Agent, reply: Reply) -> bool:
    """Once a job is given up it cannot be taken back, so there is a margin for its last rows."""
    ingest = agent.ingest
    parts = [ingest.feed.unmined(), *(branch.pipeline.to_bytes() for branch in ingest.branches)]
    if sum(map(len, parts)) > _PARCEL_SHARE * reply.most_unpacked:
        return False
    return len(pack({}, parts)) <= _PARCEL_SHARE * reply.most_body
