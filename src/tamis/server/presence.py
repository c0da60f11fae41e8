"""Who is running now, and what has been wrong with each, since when."""

import time
from functools import lru_cache
from typing import NamedTuple

import msgspec

from tamis.core.errors import TamisError
from tamis.pipeline.recipe import Recipe
from tamis.server.records import Lineage, Sighting
from tamis.wire.messages import MOST_PEERS, Peer, Report

_REPORTS_A_SECOND = 100
_LEAST_PAUSE = 1.0
_GRACE_SECONDS = 3.0
_LATELY_SECONDS = 300
_TROUBLING_SHARE = 0.01


class Refused(NamedTuple):
    """Why the server turns an agent's reports or uploads down."""

    path: str
    cause: str
    since: float


class Presence:
    """The last report of each agent."""

    def __init__(self, last: dict[str, Sighting]) -> None:
        self.last = last
        self.refused: dict[str, Refused] = {}
        self.accepted: dict[str, set[str]] = {}
        """The alerts that an operator has accepted, until their agent has closed them."""
        self._standing_by: dict[str, None] = {}
        self._started: dict[str, Sighting] = {}
        self._began = time.time()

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
        self.last[agent] = _after(last, report)
        if agent in self.accepted:
            self.accepted[agent] &= {alert.id for alert in report.status.alerts}
        if report.lineage is None and not report.stopped:
            self._standing_by[agent] = None
        else:
            self._standing_by.pop(agent, None)

    def answer(self, agent: str, path: str, refusal: str | None) -> None:
        """Note how a report or an upload was answered."""
        last = self.refused.get(agent)
        if refusal is not None:
            self.refused[agent] = Refused(path, refusal, last.since if last else time.time())
        elif last and last.path == path:
            del self.refused[agent]

    def drop(self, agent: str) -> None:
        """Forget an agent."""
        for known in (self.last, self.refused, self.accepted, self._standing_by, self._started):
            known.pop(agent, None)

    def is_online(self, agent: str | None) -> bool:
        """Tell whether an agent has reported lately, and to this run of the server."""
        return agent in self.last and self._is_current(self.last[agent])

    def _is_current(self, seen: Sighting) -> bool:
        since = max(time.time() - 2 * self.pause - _GRACE_SECONDS, self._began)
        return seen.at >= since and not seen.report.stopped

    def report_of(self, lineage: Lineage) -> Report:
        """Return the newest report about a lineage."""
        seen = self.last.get(lineage.holder or "")
        return seen.report if seen and seen.report.lineage == lineage.id else lineage.report

    def rival(self, agent: str, report: Report) -> float | None:
        """Return when a copy of a starting agent on another device was last heard, if just now."""
        heard = [self._started[agent]] if agent in self._started else []
        heard += [self.last[agent]] if agent in self.last else []
        last = max(heard, key=lambda seen: seen.at, default=None)
        is_other = last and last.report.device not in ("", report.device)
        if last and is_other and last.report.lineage == report.lineage and self._is_current(last):
            return last.at
        self._started[agent] = Sighting(report, time.time())
        return None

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


def _after(last: Sighting | None, report: Report) -> Sighting:
    """Return the sighting that follows another. Earlier rows count for less and less."""
    now, status = time.time(), report.status
    received, rejected = _rows(report)
    if last and last.report.lineage == report.lineage:
        before, kept = _rows(last.report), 0.5 ** (max(now - last.at, 0) / _LATELY_SECONDS)
        received = last.received * kept + max(received - before[0], 0)
        rejected = last.rejected * kept + max(rejected - before[1], 0)
    troubles = {
        "overloaded": status.overloaded or (status.asks_for, status.route) == ("server", "model"),
        "battery": status.asks_for == "device",
        "rejecting": rejected >= max(received * _TROUBLING_SHARE, 0.5),
    }
    began = last.since if last else {}
    since = {kind: began.get(kind, now) for kind, is_so in troubles.items() if is_so}
    return Sighting(report, now, since, received, rejected)


def _rows(report: Report) -> tuple[float, float]:
    worst = report.status.worst_account
    return worst.received, worst.rejected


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
