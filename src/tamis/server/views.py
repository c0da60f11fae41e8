"""What people are told of agents, jobs and lineages."""

from typing import Any

from msgspec import Struct

from tamis.server.hub import Hub
from tamis.server.records import Agent, Lineage
from tamis.wire.messages import Comparison, ComparisonOrder, Stamp, Status


class AgentView(Struct, kw_only=True):
    """An agent. Times are seconds since 1970."""

    id: str
    name: str
    state: str
    """One of mining, standing by, stopped, offline and revoked."""
    enrolled: float
    seen: float | None
    job: str | None
    lineage: str | None
    status: Status | None
    """As of its last report."""

    @property
    def live(self) -> Status | None:
        """Its status, only while that is current."""
        return self.status if self.state in ("mining", "standing by") else None


class LineageView(Struct, kw_only=True):
    """One running job."""

    id: str
    job: str
    source: str
    agent: str | None
    agent_name: str | None
    state: str
    """One of mining, offloaded, moving, stopped and offline."""
    stamp: Stamp | None
    uploaded: float | None
    conflict: float | None
    """When it was last seen to have two writers."""
    kept_out: float | None
    """Since when it has been kept out of the merge."""
    move_to: str | None
    compare: ComparisonOrder | None
    comparison: Comparison | None


class JobView(Struct):
    """A fleet."""

    name: str
    miners: list[dict[str, Any]]
    """The merged results, as the commands' `--json` gives them."""
    lineages: list[LineageView]
    conflicts: list[str]
    """The lineages that were seen to have two writers."""
    left_out: dict[str, str]
    """The lineages that could not be merged, and why."""


class JobLine(Struct):
    """A fleet in brief."""

    name: str
    lineages: int


def agent_views(hub: Hub) -> list[AgentView]:
    """Describe every agent: by its last report, or else by its last upload."""
    held = {lineage.holder: lineage for lineage in hub.store.lineages.values()}
    return [_agent_view(hub, agent, held.get(agent.id)) for agent in hub.store.agents.values()]


def lineage_view(hub: Hub, lineage: Lineage) -> LineageView:
    """Describe a lineage."""
    seen = hub.presence.last.get(lineage.holder or "")
    report = seen.report if seen and seen.report.lineage == lineage.id else None
    if lineage.transit:
        state = "moving"
    elif report and hub.presence.is_online(lineage.holder):
        state = "mining" if report.status.route == "model" else "offloaded"
    else:
        state = "stopped" if (report or lineage.report).stopped else "offline"
    return LineageView(
        id=lineage.id,
        job=lineage.job,
        source=lineage.report.source,
        agent=lineage.holder,
        agent_name=hub.store.name_of(lineage.holder),
        state=state,
        stamp=lineage.stored.stamp if lineage.stored else None,
        uploaded=lineage.stored.at if lineage.stored else None,
        conflict=lineage.conflict,
        kept_out=lineage.kept_out,
        move_to=hub.store.name_of(lineage.move_to),
        compare=lineage.compare,
        comparison=lineage.comparison,
    )


async def job_view(hub: Hub, name: str) -> JobView:
    """Describe a fleet, with every upload acknowledged so far merged in."""
    lineages = [lineage_view(hub, lineage) for lineage in hub.store.members(name)]
    found = await hub.fleets.results(name)
    conflicts = [lineage.id for lineage in lineages if lineage.conflict]
    return JobView(name, found.miners, lineages, conflicts, found.left_out)


def _agent_view(hub: Hub, agent: Agent, lineage: Lineage | None) -> AgentView:
    uploaded = lineage and (lineage.report, lineage.stored.at if lineage.stored else lineage.began)
    sighting = hub.presence.last.get(agent.id)
    report, seen = (sighting.report, sighting.at) if sighting else uploaded or (None, None)
    if report and hub.presence.is_online(agent.id):
        state = "mining" if report.lineage else "standing by"
    else:
        state = (
            "revoked" if agent.revoked else "stopped" if report and report.stopped else "offline"
        )
    return AgentView(
        id=agent.id,
        name=agent.name,
        state=state,
        enrolled=agent.enrolled,
        seen=seen,
        job=report.job if report else None,
        lineage=report.lineage if report else None,
        status=report.status if report else None,
    )
