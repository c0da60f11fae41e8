"""What an agent tells its server about itself."""

import hashlib
import socket
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tamis.agent.feeds.base import Feed
from tamis.agent.fleet.link import Link
from tamis.agent.job import Job
from tamis.agent.optimizer import Plan
from tamis.pipeline.account import Account
from tamis.wire.client import is_loopback
from tamis.wire.messages import MOST_ALERTS, Alert, Reply, Report, Status

_LONGEST_TEXT = 250
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def first_report(job: Job, feed: Feed, name: str) -> Report:
    """Return the report of a new run, which holds no lineage yet."""
    return Report(
        name=name,
        job=job.name,
        recipe=job.recipe,
        source=_source_of(job, feed)[:4096],
        portable=feed.portable,
        run=uuid.uuid4().hex,
        device=device_of(job),
        status=Status(),
    )


def device_of(job: Job) -> str:
    """Name the place of a state folder. A cloned disk differs only in its network address."""
    place = f"{uuid.getnode()} {job.state.resolve()}".encode(errors="replace")
    return hashlib.sha256(place).hexdigest()[:32]


def status_of(status: dict[str, Any], plan: Plan, reason: str) -> Status:
    """Return an agent's status as a message."""
    shared = {key: status[key] for key in Status.__struct_fields__ if key in status}
    accounts = {miner["name"][:4096]: Account(**miner["account"]) for miner in status["miners"]}
    shared["alerts"] = list(map(_alert, status["alerts"][-MOST_ALERTS:]))
    shared["open_alerts"] = sum(miner["open_alerts"] for miner in status["miners"])
    return Status(**shared, memory=plan.memory, reason=reason[:4096], accounts=accounts)


def context_of(links: list[Link], reply: Reply | None) -> dict[str, Any]:
    """Return which servers and peers answer, and the bytes a second that can be sent to each.

    A peer is reached through the first server, so the way to it is the slower of the two links.
    """
    own = links[0].bandwidth
    servers = [
        {"url": link.url, "answers": link.answers, "bandwidth": link.bandwidth} for link in links
    ]
    peers = [
        {
            "name": peer.name,
            "bandwidth": own and peer.bandwidth and min(own, peer.bandwidth),
            "unfit": peer.unfit,
        }
        for peer in (reply.peers if reply else ())
    ]
    return {"servers": servers, "peers": peers}


def _alert(listed: dict[str, Any]) -> Alert:
    """Texts are cut, so that the most alerts fit a report. A row's time may be any number."""
    texts = {name: str(listed[name])[:_LONGEST_TEXT] for name in ("miner", "message")}
    key = None if listed["key"] is None else str(listed["key"])[:_LONGEST_TEXT]
    return Alert(id=listed["id"], key=key, since=min(max(listed["since"], 0), 1e18), **texts)


def _source_of(job: Job, feed: Feed) -> str:
    """Name a source so that two devices' own brokers, both on loopback, are not taken for one."""
    addresses = (job.source.mqtt or job.source.kafka or "").rpartition("://")[2].split(",")
    with suppress(ValueError):
        if any(is_loopback(urlsplit(f"//{one.strip()}").hostname or "") for one in addresses):
            boot = _BOOT_ID.read_text()[:8] if _BOOT_ID.exists() else ""
            return f"{feed.name} on {socket.gethostname()} {boot}".strip()
    return feed.name
