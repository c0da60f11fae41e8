"""Who is running now. Nothing here outlives the server: agents report again within seconds."""

import time
from functools import lru_cache
from typing import NamedTuple

import msgspec

from tamis.core.errors import TamisError
from tamis.pipeline.recipe import Recipe
from tamis.wire.messages import MOST_PEERS, Peer, Report

_REPORTS_A_SECOND = 100
_LEAST_PAUSE = 1.0
_GRACE_SECONDS = 3.0


class Sighting(NamedTuple):
    """An agent's last report."""

    report: Report
    at: float


class Presence:
    """The last report of each agent."""

    def __init__(self) -> None:
        self.last: dict[str, Sighting] = {}
        self._standing_by: dict[str, None] = {}

    @property
    def pause(self) -> float:
        """The seconds between an agent's reports, so that a large fleet does not fill the day."""
        return min(max(len(self.last) / _REPORTS_A_SECOND, _LEAST_PAUSE), 60)

    def see(self, agent: str, report: Report) -> None:
        """Note a report, unless it is a late one."""
        if (last := self.last.get(agent)) and last.report.run == report.run:
            overtaken = report.heard < last.report.heard and self.is_online(agent)
            if overtaken or last.report.stopped:
                return
        self.last[agent] = Sighting(report, time.time())
        if report.lineage is None and not report.stopped:
            self._standing_by[agent] = None
        else:
            self._standing_by.pop(agent, None)

    def drop(self, agent: str) -> None:
        """Forget an agent."""
        self.last.pop(agent, None)
        self._standing_by.pop(agent, None)

    def is_online(self, agent: str | None) -> bool:
        """Tell whether an agent has reported lately."""
        if agent not in self.last or self.last[agent].report.stopped:
            return False
        return time.time() - self.last[agent].at < 2 * self.pause + _GRACE_SECONDS

    def peers(self, job: Report) -> list[Peer]:
        """Return the agents that stand by for a job: the fit first, and of those the best."""
        offers = [(agent, self.last[agent].report) for agent in self._standing_by]
        offers = [(a, offer) for a, offer in offers if offer.job == job.job and self.is_online(a)]
        offers.sort(key=lambda pair: _merit(pair[1]), reverse=True)
        peers = [
            Peer(a, offer.name, offer.status.bandwidth, unfit(offer, job)) for a, offer in offers
        ]
        return sorted(peers, key=lambda peer: peer.unfit is not None)[:MOST_PEERS]


def unfit(offer: Report, job: Report) -> str | None:
    """Say why an agent that stands by cannot take a job, if it cannot."""
    if offer.job != job.job:
        return "it stands by for another job"
    if offer.source != job.source:
        return "its job file names another source"
    if changes := _changes(*(msgspec.json.encode(each.recipe) for each in (offer, job))):
        return f"its job file differs in {changes}"
    return "its battery is at its floor" if offer.status.asks_for == "device" else None


def _merit(offer: Report) -> tuple[float, float]:
    status = offer.status
    return round(1 if status.battery is None else status.battery, 1), status.bandwidth or 0


@lru_cache(256)
def _changes(offered: bytes, running: bytes) -> str:
    new, old = (msgspec.json.decode(recipe, type=Recipe) for recipe in (offered, running))
    try:
        return " and ".join(new.changes_from(old))
    except TamisError as error:
        return f"what this server can check: {error}"
