"""The routes that agents call."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Path, Query, Request, Response
from pydantic import Field

from tamis.pipeline.recipe import MOST_MINERS
from tamis.server.intake import check_holder
from tamis.server.moves import check_parcel
from tamis.server.routing import (
    IdPath,
    agent_of,
    as_bytes,
    as_json,
    described,
    hub_of,
    read_body,
    read_json,
    read_packet,
    router_for,
)
from tamis.wire.messages import (
    MOST_PROBE_BYTES,
    Claim,
    Comparison,
    Enrolment,
    Parcel,
    Refusal,
    Reply,
    Report,
    Upload,
)
from tamis.wire.work import Terms

enrolling, router = router_for("enrolment"), router_for("agent")
_Sizes = Annotated[list[Annotated[int, Field(ge=0, le=2**32)]], Query(max_length=MOST_MINERS)]


@contextmanager
def _noting_refusal(request: Request) -> Iterator[None]:
    """Remember a refusal that trying again will not mend, so that people are shown it."""
    presence, agent, path = hub_of(request).presence, agent_of(request).id, request.scope["path"]
    try:
        yield
    except Refusal as refusal:
        if refusal.status not in (408, 410, 429):
            presence.answer(agent, path, refusal.cause)
        raise
    presence.answer(agent, path, None)


@enrolling.post("/api/agents", **described(Enrolment))
async def enrol(request: Request) -> None:
    """Add an agent, with the SHA-256 of a token that it has made."""
    await hub_of(request).intake.enrol(await read_json(request, Enrolment))


@router.post("/api/uploads", **described(bytes, Reply))
async def upload(request: Request) -> Response:
    """Store a lineage's snapshots, unless newer ones are stored. The body is an Upload packet."""
    with _noting_refusal(request):
        header, _, packet = await read_packet(request, Upload)
        return as_json(await hub_of(request).intake.upload(agent_of(request), header, packet))


@router.post("/api/reports", **described(Report, Reply))
async def report(request: Request) -> Response:
    """Tell the agent's resources, plan and accounts, and learn what the server has for it."""
    with _noting_refusal(request):
        message = await read_json(request, Report)
        return as_json(await hub_of(request).intake.report(agent_of(request), message))


@router.post("/api/sessions/{id}/work/{number}", **described(bytes, bytes))
async def work(request: Request, id: IdPath, number: Annotated[int, Path(ge=1)]) -> Response:
    """Mine a Work packet. Packets are numbered from 1, and a repeated one is mined once."""
    packet = await read_body(request)
    return as_bytes(await hub_of(request).sessions.work(agent_of(request), id, number, packet))


@router.put("/api/sessions/{id}", **described(bytes))
async def open_session(request: Request, id: IdPath) -> None:
    """Take over from a device's snapshots, to offload or to compare. The body is a Terms packet."""
    hub, agent = hub_of(request), agent_of(request)
    terms, _, packet = await read_packet(request, Terms)
    if lineage := hub.store.lineages.get(terms.lineage):
        check_holder(lineage, agent)
    await hub.sessions.start(agent, id, terms, packet)


@router.delete("/api/sessions/{id}", **described())
async def close_session(request: Request, id: IdPath) -> None:
    """End a session."""
    hub_of(request).sessions.end((agent_of(request).id, id))


@router.post("/api/sessions/{id}/comparison", **described(bytes, Comparison))
async def judge(request: Request, id: IdPath) -> Response:
    """End a comparison with a packet of the device's snapshots, and learn how far they are."""
    hub, agent = hub_of(request), agent_of(request)
    terms, (rows, miners) = await hub.sessions.judge(agent, id, await read_body(request))
    comparison = Comparison(terms.compare.id if terms.compare else "", time.time(), rows, miners)
    await hub.keep_comparison(agent, terms.lineage, comparison)
    return as_json(comparison)


@router.get("/api/lineages/{id}/others", **described(gives=bytes))
async def others(request: Request, id: IdPath, size: _Sizes) -> Response:
    """Get a packet of what the rest of the fleet has learnt, with one `size` for each miner."""
    return as_bytes(await hub_of(request).others(agent_of(request), id, size))


@router.post("/api/parcels", **described(bytes))
async def send_parcel(request: Request) -> None:
    """Hand over a job that has been given up. The body is a Parcel packet."""
    parcel, parts, packet = await read_packet(request, Parcel)
    await asyncio.to_thread(check_parcel, parts)
    await hub_of(request).moves.send(agent_of(request), parcel, packet)


@router.get("/api/lineages/{id}/parcel", **described(gives=bytes))
async def fetch_parcel(request: Request, id: IdPath) -> Response:
    """Get the parcel of a job that was sent to this agent."""
    return as_bytes(await hub_of(request).moves.fetch(agent_of(request), id))


@router.post("/api/lineages/{id}/claim", **described(Claim))
async def claim(request: Request, id: IdPath) -> None:
    """Become the one holder of a job that was sent to this agent."""
    epoch = (await read_json(request, Claim)).epoch
    await hub_of(request).moves.claim(agent_of(request), id, epoch)


@router.post("/api/probe", **described(bytes))
async def probe(request: Request) -> None:
    """Drop up to 1MiB, so that an agent can time its link."""
    await read_body(request, MOST_PROBE_BYTES)
