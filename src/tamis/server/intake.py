"""Who may write a lineage, and which of its snapshots is kept."""

import logging
import time
from collections import Counter

from msgspec.structs import replace

from tamis.server.limits import Limits
from tamis.server.presence import Presence, unfit
from tamis.server.records import Agent, Lineage, Stored
from tamis.server.store import Store
from tamis.server.workers import Worker
from tamis.wire.messages import Enrolment, Refusal, Reply, Report, Upload

log = logging.getLogger("tamis.server")
_CONFLICT_SECONDS = 60
_MOST_TRIED = 4


class Intake:
    """Takes agents' enrolments, reports and uploads. Each may be repeated, late or reordered."""

    def __init__(self, store: Store, presence: Presence, limits: Limits) -> None:
        self._store, self._presence, self._limits = store, presence, limits
        self.checker = Worker("tamis.server.models:Checker", limits)
        self.outcomes = Counter[str]()

    async def enrol(self, wish: Enrolment) -> None:
        """Add an agent. One that is known cannot be given another token this way."""
        store = self._store
        async with store.lock:
            if known := store.agents.get(wish.id):
                if known.revoked:
                    raise Refusal(403, "this agent was revoked")
                if known.token_sha256 != wish.token_sha256:
                    advice = "an admin must forget it first"
                    raise Refusal(409, f"agent {wish.id} has another token; {advice}")
                return
            if wish.token_sha256 in store.by_token:
                raise Refusal(409, "another agent has this token")
            if len(store.agents) >= self._limits.max_agents:
                raise Refusal(409, f"the server has {len(store.agents)} agents (--max-agents)")
            await store.put_agent(
                Agent(
                    id=wish.id, name=wish.name, token_sha256=wish.token_sha256, enrolled=time.time()
                )
            )
        log.info("enrolled %r as %s", wish.name, wish.id)

    async def report(self, agent: Agent, report: Report) -> Reply:
        """Note an agent's state, and return what the server has for it."""
        store = self._store
        if report.name != agent.name and not report.starting:
            async with store.lock:
                if current := store.agents.get(agent.id):
                    await store.put_agent(replace(current, name=report.name))
        if report.lineage is None:
            self._presence.see(agent.id, report)
            return replace(self._reply(), parcel=self._parcel_for(agent, report))
        lineage = self.held(agent, report)
        if _is_copy(lineage, report):
            log.warning("a copy of the state folder of %r was started elsewhere", agent.name)
            return replace(self._reply(), is_copy=True)
        if report.starting:
            return replace(self._reply(), rival=self._presence.rival(agent.id, report))
        is_news = time.time() > (lineage.conflict or 0) + _CONFLICT_SECONDS
        if lineage.id not in store.lineages or (is_news and _has_forked(lineage, report)):
            async with store.lock:
                lineage = self.held(agent, report)
                if _has_forked(lineage, report):
                    lineage = replace(lineage, conflict=time.time())
                    log.warning("lineage %s of %r has gone back", lineage.id, agent.name)
                await store.put(lineage)
        self._presence.see(agent.id, report)
        accepted = sorted(self._presence.accepted.get(agent.id, ()))
        return replace(self._reply_about(lineage, report), accept=accepted)

    async def upload(self, agent: Agent, upload: Upload, packet: bytes) -> Reply:
        """Keep a snapshot if it is sound and its lineage's newest. It is on disk on return."""
        is_new = _is_newest(upload, self.held(agent, upload.report))
        self.outcomes[
            "stored" if is_new and await self._keep(agent, upload, packet) else "old"
        ] += 1
        return await self.report(agent, upload.report)

    def held(self, agent: Agent, report: Report) -> Lineage:
        """Return the lineage of a report, new or known, if this agent may write it."""
        store, limits = self._store, self._limits
        if report.lineage is None:
            raise Refusal(422, "the report names no lineage")
        if (lineage := store.lineages.get(report.lineage)) is not None:
            check_holder(lineage, agent)
            if lineage.job != report.job:
                advice = "an admin must delete it there before it can join another"
                raise Refusal(409, f"this lineage belongs to job {lineage.job!r}; {advice}")
            return lineage
        if report.job not in store.jobs and len(store.jobs) >= limits.max_jobs:
            raise Refusal(409, f"the server has {len(store.jobs)} jobs (--max-jobs)")
        if sum(one.holder == agent.id for one in store.lineages.values()) >= limits.max_lineages:
            raise Refusal(409, f"the agent has {limits.max_lineages} lineages (--max-lineages)")
        return Lineage(
            id=report.lineage, job=report.job, began=time.time(), holder=agent.id, report=report
        )

    async def _keep(self, agent: Agent, upload: Upload, packet: bytes) -> bool:
        store, report, tried = self._store, upload.report, list[str]()
        shape, has_rows = await self.checker.call("inspect", packet)
        while True:  # the job may gain its first model while this one is being tried
            async with store.lock:
                if not _is_newest(upload, lineage := self.held(agent, report)):
                    return False
                if (models := self._to_try(lineage, shape)) in ([], tried):
                    about = time.time(), report.run, shape, has_rows, report.device
                    stored = Stored(upload.stamp, *about)
                    await store.put(_with_snapshot(lineage, report, stored), snapshot=packet)
                    return True
            references = [await store.packet("snapshots", model) for model in models]
            await self.checker.call("try_merging", packet, list(filter(None, references)))
            tried = models

    def _to_try(self, lineage: Lineage, shape: str) -> list[str]:
        """Return the lineages with one of which a newcomer must be seen to share a miner.

        A member may change its job, since in any change some member is the first.
        """
        members = self._store.jobs.get(lineage.job, {}).values()
        others = [(one.stored, one.id) for one in members if one.stored and not one.kept_out]
        others = [(stored, id) for stored, id in others if stored.has_rows] or others
        shapes = {stored.shape: id for stored, id in reversed(others)}
        return [] if lineage.stored or shape in shapes else list(shapes.values())[:_MOST_TRIED]

    def _parcel_for(self, agent: Agent, offer: Report) -> str | None:
        for lineage in self._store.jobs.get(offer.job, {}).values():
            if lineage.transit is None:
                continue
            is_invited = lineage.holder is None and agent.id in lineage.transit.to
            if lineage.holder == agent.id or (is_invited and not unfit(offer, lineage.report)):
                return lineage.id
        return None

    def _reply(self) -> Reply:
        return Reply(
            now=time.time(),
            pause=self._presence.pause,
            most_body=self._limits.body,
            most_unpacked=self._limits.unpacked,
        )

    def _reply_about(self, lineage: Lineage, report: Report) -> Reply:
        return replace(
            self._reply(),
            stamp=lineage.stored and lineage.stored.stamp,
            conflict=time.time() < (lineage.conflict or 0) + 2 * _CONFLICT_SECONDS,
            fleet=self._store.versions[lineage.job] ^ lineage.version,
            members=len(self._store.jobs[lineage.job]),
            peers=self._presence.peers(report) if report.portable else [],
            move_to=lineage.move_to,
            compare=lineage.compare,
        )


def check_holder(lineage: Lineage, agent: Agent) -> None:
    """Refuse an agent that does not hold a lineage. Status 410 tells one to stop mining it."""
    if lineage.holder == agent.id:
        return
    if agent.id in lineage.former:
        raise Refusal(410, "this job has moved to another agent")
    raise Refusal(403, "this lineage is another agent's")


def _is_newest(upload: Upload, lineage: Lineage) -> bool:
    if lineage.stored is None:
        return True
    return upload.stamp > lineage.stored.stamp and not _is_copy(lineage, upload.report)


def _is_copy(lineage: Lineage, report: Report) -> bool:
    """Tell whether another device has written what a state folder does not descend from."""
    stored = lineage.stored
    if stored is None or stored.device in ("", report.device) or not report.device:
        return False
    return report.arrived < stored.stamp[:2]


def _has_forked(lineage: Lineage, report: Report) -> bool:
    """Tell whether a run is alive after another run has written what it does not descend from.

    A restart begins at or after the stored checkpoint, and a late message was made before the
    snapshot was stored, so neither is taken for a second writer.
    """
    stored = lineage.stored
    if stored is None or stored.run == report.run:
        return False
    return report.heard > stored.at and report.began < stored.stamp[:2]


def _with_snapshot(lineage: Lineage, report: Report, stored: Stored) -> Lineage:
    # An upload follows a checkpoint, so the receiver no longer needs the parcel.
    arrived = lineage.transit and stored.stamp[0] >= lineage.transit.epoch
    return replace(
        lineage,
        report=report,
        stored=stored,
        transit=None if arrived else lineage.transit,
        conflict=stored.at if _has_forked(lineage, report) else lineage.conflict,
    )
