"""The routes that people call."""

from typing import Annotated

from fastapi import Query, Request, Response

from tamis.server.routing import (
    IdPath,
    as_bytes,
    as_json,
    described,
    hub_of,
    read_json,
    router_for,
)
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


@router.get("/api/agents", **described(gives=list[AgentView]))
async def list_agents(request: Request) -> Response:
    """List the agents, with their resources, plans and accounts."""
    return as_json(agent_views(hub_of(request)))


@router.delete("/api/agents/{id}", **described())
async def revoke_agent(request: Request, id: IdPath, forget: bool = False) -> None:
    """Revoke an agent's token. With `forget`, it may enrol again. What it has uploaded stays."""
    await hub_of(request).revoke(id, forget)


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
    return as_bytes(await hub_of(request).model(name, miner))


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


@router.post("/api/lineages/{id}/move", **described(MoveOrder, Peer))
async def order_move(request: Request, id: IdPath) -> Response:
    """Have a job move to an agent that stands by for it."""
    to = (await read_json(request, MoveOrder)).to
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
