"""The routes that people call."""

from typing import Annotated

from fastapi import Path, Query, Request, Response

from tamis.server import history
from tamis.server.routing import (
    IdPath,
    as_bytes,
    as_json,
    described,
    hub_of,
    read_json,
    router_for,
)
from tamis.server.troubles import Trouble, troubles
from tamis.server.views import (
    AgentView,
    JobLine,
    JobView,
    LineageView,
    agent_views,
    job_view,
    lineage_view,
)
from tamis.wire.messages import ComparisonOrder, MoveOrder, Peer

router = router_for("admin")
_Agent = Annotated[str, Path(description="An agent's name or id.")]


@router.get("/api/agents", **described(gives=list[AgentView]))
async def list_agents(request: Request) -> Response:
    """List the agents, with their resources, plans and accounts."""
    return as_json(agent_views(hub_of(request)))


@router.get("/api/troubles", **described(gives=list[Trouble]))
async def list_troubles(request: Request) -> Response:
    """List what needs attention, across all jobs, the most urgent first."""
    return as_json(troubles(hub_of(request)))


@router.delete("/api/agents/{agent:path}", **described())
async def revoke_agent(request: Request, agent: _Agent, forget: bool = False) -> None:
    """Revoke an agent's token. With `forget`, it may enrol again. What it has uploaded stays."""
    await hub_of(request).revoke(agent, forget)


@router.post("/api/acceptances/{agent:path}", **described())
async def accept_alert(request: Request, agent: _Agent, alert: str) -> None:
    """Have an agent close an alert, and take what it has seen as normal."""
    hub_of(request).accept(agent, alert)


@router.get("/api/history/agents/{agent:path}", **described(gives=list[history.Point]))
async def get_agents_history(request: Request, agent: _Agent) -> Response:
    """Get an agent's health over time. Older points lie further apart."""
    hub = hub_of(request)
    return as_json(await hub.store.points(history.of_agent(hub.agent(agent).id)))


@router.get("/api/history/jobs/{name:path}", **described(gives=list[history.Point]))
async def get_jobs_history(request: Request, name: str) -> Response:
    """Get the figures of a fleet's results over time. Older points lie further apart."""
    (store := hub_of(request).store).members(name)
    return as_json(await store.points(history.of_job(name)))


@router.get("/api/jobs", **described(gives=list[JobLine]))
async def list_jobs(request: Request) -> Response:
    """List the fleets."""
    jobs = hub_of(request).store.jobs
    return as_json([JobLine(name, len(jobs[name])) for name in sorted(jobs)])


@router.get("/api/jobs/{name:path}", **described(gives=JobView))
async def get_job(request: Request, name: str) -> Response:
    """Get a fleet's merged `miners`, and its lineages."""
    return as_json(await job_view(hub_of(request), name))


@router.delete("/api/jobs/{name:path}", **described())
async def delete_job(request: Request, name: str) -> None:
    """Delete a fleet's snapshots. Agents that still run upload theirs again."""
    hub = hub_of(request)
    async with hub.store.lock:
        await hub.delete(hub.store.members(name))


@router.get("/api/models/{name:path}", **described(gives=bytes))
async def get_model(
    request: Request, name: str, miner: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """Download one of a fleet's merged miners, as a file for `tamis inspect` or `predict`."""
    return as_bytes(await hub_of(request).fleets.model(name, miner))


@router.get("/api/lineages", **described(gives=list[LineageView]))
async def list_lineages(request: Request, job: str | None = None) -> Response:
    """List the lineages, or those of one job."""
    hub = hub_of(request)
    lineages = hub.store.lineages.values() if job is None else hub.store.members(job)
    return as_json([lineage_view(hub, lineage) for lineage in lineages])


@router.get("/api/lineages/{id}", **described(gives=LineageView))
async def get_lineage(request: Request, id: IdPath) -> Response:
    """Get a lineage, with its last comparison."""
    hub = hub_of(request)
    return as_json(lineage_view(hub, hub.store.lineage(id)))


@router.delete("/api/lineages/{id}", **described())
async def delete_lineage(request: Request, id: IdPath) -> None:
    """Take a lineage's rows out of its fleet."""
    hub = hub_of(request)
    async with hub.store.lock:
        await hub.delete([hub.store.lineage(id)])


@router.put("/api/lineages/{id}/exclusion", **described())
async def keep_out(request: Request, id: IdPath) -> None:
    """Keep a lineage out of its fleet's merge, whatever it uploads, until it is let in."""
    await hub_of(request).keep_out(id, True)


@router.delete("/api/lineages/{id}/exclusion", **described())
async def let_in(request: Request, id: IdPath) -> None:
    """Merge a lineage that was kept out again, from its newest upload."""
    await hub_of(request).keep_out(id, False)


@router.post("/api/lineages/{id}/move", **described(MoveOrder, Peer))
async def order_move(request: Request, id: IdPath, to: str | None = None) -> Response:
    """Have a job move to an agent that stands by for it."""
    to = to or (await read_json(request, MoveOrder)).to
    return as_json(await hub_of(request).moves.order(id, to))


@router.delete("/api/lineages/{id}/move", **described())
async def cancel_move(request: Request, id: IdPath) -> None:
    """Withdraw an order to move, if the job has not yet left."""
    await hub_of(request).moves.cancel(id)


@router.post("/api/lineages/{id}/comparison", **described(ComparisonOrder, ComparisonOrder))
async def order_comparison(request: Request, id: IdPath) -> Response:
    """Have the server mine a lineage's next rows too. The outcome is its `comparison`."""
    order = await read_json(request, ComparisonOrder)
    return as_json(await hub_of(request).order_comparison(id, order))
