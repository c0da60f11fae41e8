"""What the routes share: roles, bounded bodies, and msgspec's types in OpenAPI."""

import asyncio
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Path, Request, Response, Security
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect, HTTPConnection

from tamis.core.units import format_size
from tamis.server.access import Role
from tamis.server.hub import Hub
from tamis.server.records import Agent
from tamis.wire.messages import ID_PATTERN, Refusal
from tamis.wire.packets import unpack

T = TypeVar("T")
IdPath = Annotated[str, Path(pattern=ID_PATTERN)]
BYTES = "application/octet-stream"

_MOST_JSON = 256 << 10
_MOST_INLINE = 256 << 10
_STALL_SECONDS = 30
_REFERENCE = "#/components/schemas/{name}"
_TOKENS = {
    "admin": "TAMIS_ADMIN_TOKEN",
    "enrolment": "TAMIS_TOKEN",
    "agent": "an agent's own token",
}
schemas: dict[str, Any] = {}
"""The components that `described` has referred to."""


class Fault(msgspec.Struct):
    """Why a request was refused."""

    detail: str


class _Only(HTTPBearer):
    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name=role, description=_TOKENS[role])
        self._role = role

    async def __call__(self, request: HTTPConnection) -> None:
        if request.scope["caller"].role != self._role:
            raise Refusal(403, f"this needs {_TOKENS[self._role]}")


def router_for(role: Role) -> APIRouter:
    """Return a router that only one role may call."""
    refused = {"description": "Refused, with the cause", "content": _content(Fault)}
    return APIRouter(tags=[role], dependencies=[Security(_Only(role))], responses={"4XX": refused})


def described(takes: Any = None, gives: Any = None) -> dict[str, Any]:
    """Return a route's arguments for what it takes and gives: a type, `bytes`, or nothing."""
    body = takes and {"requestBody": {"required": True, "content": _content(takes)}}
    return {
        "openapi_extra": body,
        "response_class": Response,
        "status_code": 200 if gives else 204,
        "responses": {200: {"content": _content(gives)}} if gives else None,
    }


def hub_of(request: Request) -> Hub:
    """Return the server's state."""
    hub: Hub = request.app.state.hub
    return hub


def agent_of(request: Request) -> Agent:
    """Return the agent that sent a request."""
    agent: Agent = request.scope["caller"].agent
    return agent


def as_json(value: object) -> Response:
    """Answer with JSON."""
    return Response(msgspec.json.encode(value), media_type="application/json")


def as_bytes(data: bytes) -> Response:
    """Answer with a packet or a snapshot."""
    return Response(data, media_type=BYTES)


async def read_body(request: Request, most: int | None = None) -> bytes:
    """Return a request's body. One that is too long is refused as soon as that is known."""
    limit = hub_of(request).limits.body
    most, flag = (most, "") if most and most < limit else (limit, " (--max-body)")
    too_long = Refusal(413, f"the body is over the limit of {format_size(most)}{flag}")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_long
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_STALL_SECONDS) as patience:
            async for chunk in request.stream():
                if (size := size + len(chunk)) > most:
                    raise too_long
                chunks.append(chunk)
                # Each byte buys time, so only a link below 100 bytes a second runs out of it.
                latest = asyncio.get_running_loop().time() + _STALL_SECONDS
                patience.reschedule(min((patience.when() or 0) + len(chunk) / 100, latest))
    except (TimeoutError, ClientDisconnect) as error:
        raise Refusal(408, "the body did not come whole") from error
    return b"".join(chunks)


async def read_json(request: Request, kind: type[T]) -> T:
    """Return a request's message."""
    try:
        return msgspec.json.decode(await read_body(request, _MOST_JSON) or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(422, f"the body is not a {kind.__name__}: {error}") from error


async def read_packet(request: Request, kind: type[T]) -> tuple[T, list[bytes], bytes]:
    """Return the header and parts of a request's packet, and the packet itself."""
    packet, most = await read_body(request), hub_of(request).limits.unpacked
    if int.from_bytes(packet[:8], "little") <= _MOST_INLINE:
        return *unpack(packet, kind, most), packet
    return *await asyncio.to_thread(unpack, packet, kind, most), packet


def _content(kind: Any) -> dict[str, Any]:
    if kind is bytes:
        return {BYTES: {"schema": {"type": "string", "format": "binary"}}}
    (schema,), components = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
    schemas.update(components)
    return {"application/json": {"schema": schema}}
