"""Which worker mines for which agent.

A session lives in memory only. Its agent keeps every row until it has a model that holds it, so
when a session is lost the agent mines those rows itself.
"""

import asyncio
import os
import time
from dataclasses import dataclass, field
from typing import Any

from tamis.server.limits import Limits
from tamis.server.records import Agent
from tamis.server.workers import Worker
from tamis.wire.messages import Refusal
from tamis.wire.work import Terms

_IDLE_SECONDS = 120
_MOST_WORKERS = 8


@dataclass
class Session:
    """An offload or a comparison."""

    terms: Terms
    worker: Worker
    used: float = field(default_factory=time.monotonic)


class Sessions:
    """The open sessions, by agent and id."""

    def __init__(self, limits: Limits) -> None:
        count = min(os.cpu_count() or 1, limits.max_sessions, _MOST_WORKERS)
        self.workers = [
            Worker("tamis.server.mining:Mine", limits, niceness=5) for _ in range(count)
        ]
        self.open: dict[tuple[str, str], Session] = {}
        self.rows = 0
        self._limits, self._lock = limits, asyncio.Lock()

    async def start(self, agent: Agent, id: str, terms: Terms, packet: bytes) -> None:
        """Open a session, which ends the agent's last of its kind. An older epoch cannot."""
        async with self._lock:
            if (key := (agent.id, id)) in self.open:
                return
            for other, session in list(self.open.items()):
                old = session.terms
                is_own = other[0] == agent.id and bool(old.compare) == bool(terms.compare)
                if is_own and old.lineage == terms.lineage and old.epoch > terms.epoch:
                    raise Refusal(409, "the job has gone on since this snapshot")
                if is_own or time.monotonic() > session.used + _IDLE_SECONDS:
                    self.end(other)
            if len(self.open) >= self._limits.max_sessions:
                raise Refusal(429, f"the server mines {len(self.open)} jobs (--max-sessions)")
            busy = [session.worker for session in self.open.values()]
            self.open[key] = session = Session(terms, min(self.workers, key=busy.count))
        await self._call(key, "open", packet)

    async def work(self, agent: Agent, id: str, number: int, packet: bytes) -> bytes:
        """Mine a numbered packet, unless it was mined before. Return the answer."""
        answer, rows = await self._call((agent.id, id), "work", number, packet)
        self.rows += rows
        return bytes(answer)

    async def judge(self, agent: Agent, id: str, packet: bytes) -> tuple[Terms, Any]:
        """End a comparison. Return its terms, and its rows and distances."""
        terms = self._session(key := (agent.id, id)).terms
        verdict = await self._call(key, "judge", packet)
        self.end(key)
        return terms, verdict

    def end(self, key: tuple[str, str]) -> None:
        """Drop a session, if it is open."""
        if session := self.open.pop(key, None):
            session.worker.tell("close", key)

    def end_all(self, agent: str) -> None:
        """Drop an agent's sessions."""
        for key in [key for key in self.open if key[0] == agent]:
            self.end(key)

    def _session(self, key: tuple[str, str]) -> Session:
        if key not in self.open:
            raise Refusal(404, "there is no such session; it has ended, or the server restarted")
        return self.open[key]

    async def _call(self, key: tuple[str, str], method: str, *arguments: Any) -> Any:
        session = self._session(key)
        session.used = time.monotonic()
        try:
            return await session.worker.call(method, key, *arguments)
        except Refusal as refusal:
            # Work that failed may be half done; work that was never begun changed nothing.
            if method == "open" or refusal.status not in (400, 409, 413, 429):
                self.end(key)
            raise
