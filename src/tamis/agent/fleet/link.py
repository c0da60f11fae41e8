"""The way to one server: the agent's token for it, whether it answers, and how fast."""

import hmac
import os
import socket
import time
from typing import Any

from tamis.agent.access import read_secret
from tamis.agent.job import Job, Server
from tamis.core.errors import InputError
from tamis.core.files import write_secret
from tamis.core.units import parse_size
from tamis.wire.client import Client, Unreachable, check_token
from tamis.wire.messages import MOST_PROBE_BYTES, Enrolment, Refusal, Reply, Report, digest_of

TOKEN_VARIABLE = "TAMIS_TOKEN"
TOKEN_FILE = "token"
_FIRST_PROBE = 16 << 10
_TELLING_SECONDS = 0.05
_PING_SECONDS = 5.0
_USUAL_BODY = 32 << 20


class Link:
    """Any thread may call it. It enrols whenever the server does not know the agent."""

    def __init__(self, client: Client, enrolment: Enrolment, key: str | None, cap: int) -> None:
        self._client, self._enrolment, self._key, self._cap = client, enrolment, key, cap
        self.url, self.name = client.url, enrolment.name
        self.answers = False
        self.bandwidth: float | None = None
        """The bytes a second that it can send, as last measured."""
        self.is_measured = False
        """Whether that was measured closely enough to choose a route by."""
        self.measured_at = self.shunned_until = -float("inf")
        self.most_body = _USUAL_BODY
        self._round_trip = 0.0

    def send(self, method: str, path: str, body: Any = None, timeout: float = 15) -> bytes:
        """Call the server, no faster than the job allows."""
        if self._cap and isinstance(body, bytes):
            time.sleep(len(body) / self._cap)
        try:
            answer = self._send(method, path, body, timeout)
        except (Unreachable, Refusal) as error:
            self.answers = isinstance(error, Refusal) and error.status not in (401, 403)
            raise
        self.answers = True
        return answer

    def tell(self, path: str, body: Report | bytes, timeout: float = _PING_SECONDS) -> Reply:
        """Send a report or an upload."""
        reply = self._client.decode(self.send("POST", path, body, timeout), Reply)
        self.most_body = min(reply.most_body, reply.most_unpacked) or _USUAL_BODY
        return reply

    def ping(self) -> None:
        """Time a request with no body."""
        self._round_trip = self._time(b"")

    def measure(self, closely: bool) -> None:
        """Time a small body; or, `closely`, larger ones until the time says something."""
        self._time(b"")  # this one may have to connect, or enrol
        self.ping()
        size = _FIRST_PROBE
        while (seconds := self._time(os.urandom(size))) < self._round_trip + _TELLING_SECONDS:
            if not closely or 8 * size > MOST_PROBE_BYTES:
                break
            size *= 8
        self.bandwidth = size / max(seconds - self._round_trip, seconds / 4)
        self.is_measured |= closely

    def note_transfer(self, size: int, seconds: float) -> None:
        """Learn from bytes that were sent anyway, where they took long enough to tell."""
        if (seconds := seconds - self._round_trip) > _TELLING_SECONDS or size >= _FIRST_PROBE * 8:
            rate = size / max(seconds, 1e-4)
            self.bandwidth = rate if self.bandwidth is None else 0.75 * self.bandwidth + 0.25 * rate
            self.measured_at = time.monotonic()

    def close(self) -> None:
        """Close its connections."""
        self._client.close()

    def _time(self, body: bytes) -> float:
        start = time.monotonic()
        self.send("POST", "/api/probe", body, _PING_SECONDS + len(body) / 4096)
        return time.monotonic() - start

    def _send(self, method: str, path: str, body: Any, timeout: float) -> bytes:
        try:
            return self._client.send(method, path, body, timeout=timeout)
        except Refusal as refusal:
            if refusal.status != 401:
                raise
        if self._key is None:
            raise Refusal(401, f"it does not know this agent, and {TOKEN_VARIABLE} is not set")
        try:
            self._client.send("POST", "/api/agents", self._enrolment, token=self._key)
        except Refusal as refusal:
            status = 401 if refusal.status != 429 else 429
            raise Refusal(status, f"it does not let this agent enrol: {refusal}") from refusal
        return self._client.send(method, path, body, timeout=timeout)


def enrolment_key(job: Job, server: Server) -> str | None:
    """Return the token that enrols. An agent that has a token of its own can do without."""
    key = os.environ.get(TOKEN_VARIABLE) or None
    has_token = (job.state / TOKEN_FILE).exists()
    try:
        key = read_secret(server.token_env, server.token_file, job.folder, "token") or key
    except InputError:
        if not has_token:
            raise
    if key is None and not has_token:
        raise InputError(f"to enrol, the agent needs {TOKEN_VARIABLE}, or token_file")
    return key and check_token(key.strip(), "the token")


def open_links(job: Job, server: Server, identity: str) -> list[Link]:
    """Return the links of a job whose state folder is held. The first start makes the token."""
    key, path = enrolment_key(job, server), job.state / TOKEN_FILE
    if not path.exists():
        write_secret(path)
    token = check_token(path.read_text(errors="replace").strip(), f"the token in {path}")
    name = server.name or f"{socket.gethostname()}-{identity[:6]}"
    links = []
    for place, url in enumerate(server.url):
        # No other server learns the token that the first one takes.
        own = hmac.digest(token.encode(), url.encode(), "sha256").hex() if place else token
        client = Client(url, own, job.folder / server.ca if server.ca else None)
        enrolment = Enrolment(identity, name, digest_of(own))
        links.append(Link(client, enrolment, key, parse_size(server.bandwidth or 0)))
    return links
