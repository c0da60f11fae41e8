"""What every request passes before its body is read: who sends it, and how often."""

import hmac
import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tamis.server.dashboard.frame import login_page
from tamis.server.hub import Hub
from tamis.server.records import Agent
from tamis.wire.messages import Refusal, digest_of

Role = Literal["admin", "enrolment", "agent", "nobody"]
COOKIE, PROOF = "tamis", "x-tamis-proof"
HEALTH, LOGIN = "/healthz", "/login"

_BURST_SECONDS = 2
_MOST_AT_ONCE = {"agent": 8, "admin": 64, "enrolment": 256, "nobody": 64}


class Caller(NamedTuple):
    """Who sent a request."""

    role: Role
    agent: Agent | None = None


@dataclass
class _Allowance:
    requests: float
    at: float
    running: int = 0


class Gate:
    """Refuses a request with no token, or past its token's rate. It sets `scope["caller"]`."""

    def __init__(self, app: ASGIApp, hub: Hub) -> None:
        self._app, self._hub = app, hub
        self._digests = digest_of(hub.tokens.admin), digest_of(hub.tokens.enrolment)
        self._allowances: dict[str, _Allowance] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == HEALTH:
            await self._app(scope, receive, send)
            return
        try:
            caller = scope["caller"] = self._identify(HTTPConnection(scope))
            allowance = self._admit(caller)
            if caller.role == "nobody" and (scope["method"], scope["path"]) != ("POST", LOGIN):
                raise Refusal(401, "this needs a token that the server knows, as a Bearer")
        except Refusal as refusal:
            is_page = refusal.status == 401 and scope["path"] in ("/", LOGIN)
            await (login_page(scope["query_string"]) if is_page else refuse(refusal))(
                scope, receive, send
            )
            return
        allowance.running += 1
        try:
            await self._app(scope, receive, send)
        finally:
            allowance.running -= 1

    def _identify(self, request: HTTPConnection) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return Caller("admin" if self._is_signed_in(request) else "nobody")
        digest = digest_of(token.strip())
        if hmac.compare_digest(digest, self._digests[0]):
            return Caller("admin")
        if hmac.compare_digest(digest, self._digests[1]):
            return Caller("enrolment")
        if (agent := self._hub.store.by_token.get(digest)) is None:
            return Caller("nobody")
        if agent.revoked:
            raise Refusal(403, "this agent was revoked")
        return Caller("agent", agent)

    def _is_signed_in(self, request: HTTPConnection) -> bool:
        """A cookie alone only reads, so no other site can make a browser change anything."""
        tokens, cookie = self._hub.tokens, request.cookies.get(COOKIE, "")
        if (until := tokens.end_of_pass(cookie)) is None or until in self._hub.store.ended_passes:
            return False
        proof = request.headers.get(PROOF, "").encode()
        is_proven = hmac.compare_digest(proof, tokens.proof_for(cookie).encode())
        return request.scope["method"] == "GET" or is_proven

    def _admit(self, caller: Caller) -> _Allowance:
        rate, now = self._hub.limits.max_rate, time.monotonic()
        key, burst = caller.agent.id if caller.agent else caller.role, rate * _BURST_SECONDS
        allowance = self._allowances.setdefault(key, _Allowance(burst, now))
        allowance.requests = min(allowance.requests + (now - allowance.at) * rate, burst)
        allowance.at = now
        if allowance.requests < 1:
            raise Refusal(429, f"more than {rate} requests a second (--max-rate)")
        if allowance.running >= _MOST_AT_ONCE[caller.role]:
            raise Refusal(429, f"more than {allowance.running} requests at once")
        allowance.requests -= 1
        return allowance


def refuse(refusal: Refusal) -> Response:
    """Return the answer that names a refusal's cause."""
    headers = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}.get(refusal.status)
    cause = refusal.cause[:2000].encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": cause}, refusal.status, headers)
