"""Everything that a running server holds."""

import asyncio
import secrets
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tamis.server import database
from tamis.server.keys import load_keys
from tamis.server.limits import Limits
from tamis.server.moves import Moves
from tamis.server.presence import Presence
from tamis.server.records import Agent, Lineage
from tamis.server.registry import Registry, check_holder
from tamis.server.sessions import Sessions
from tamis.server.store import Store
from tamis.server.workers import Worker
from tamis.wire.messages import Comparison, ComparisonOrder, Refusal
from tamis.wire.packets import pack

_MOST_CACHED = 16
_MOST_AGENTS_WAITING = 8


class Hub:
    """The parts of a server, and the few operations that span several."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.limits, self.keys = limits, load_keys(folder)
        self.store, self.presence = Store(folder / database.FILE), Presence()
        self.registry = Registry(self.store, self.presence, limits)
        self.moves = Moves(self.store, self.presence, self.registry)
        self.sessions = Sessions(limits)
        self.merger = Worker("tamis.server.drawing:Drawer", self.store.path, limits, niceness=10)
        self._cached = OrderedDict[object, asyncio.Future[Any]]()

    def close(self) -> None:
        """End the workers, and close the store."""
        for worker in (self.registry.checker, self.merger, *self.sessions.workers):
            worker.close()
        self.store.close()

    async def fleet(self, job: str, method: str) -> Any:
        """Return the merger's `results` or `picture` of a job, or None before any upload."""
        if not (members := [one for one in self.store.members(job) if one.stored]):
            return None
        # A picture may show older parts of a large fleet, so it is drawn again in time.
        key = job, self.store.versions[job], method == "picture" and time.time() // 60
        if key not in self._cached:
            recipe = next(
                (m for m in members if m.stored and m.stored.has_rows), members[0]
            ).report.recipe
            call = self.merger.call(method, _leaves(members), recipe)
            self._cached[key] = asyncio.ensure_future(call)
        future = self._cached[key]
        while len(self._cached) > _MOST_CACHED:
            self._cached.popitem(last=False)
        try:
            return await asyncio.shield(future)
        finally:
            if future.done() and (future.cancelled() or future.exception()):
                self._cached.pop(key, None)

    async def model(self, job: str, place: int) -> bytes:
        """Return the snapshot of one of a fleet's miners."""
        if not (leaves := _leaves(self.store.members(job))):
            raise Refusal(404, "no agent of this job has uploaded yet")
        snapshot: bytes = await self.merger.call("model", leaves, place)
        return snapshot

    async def others(self, agent: Agent, id: str, sizes: list[int]) -> bytes:
        """Return a packet of what the other lineages of a job have learnt."""
        check_holder(lineage := self.store.lineage(id), agent)
        self.limits.check_memory(sum(sizes))
        if self.merger.waiting >= _MOST_AGENTS_WAITING:
            raise Refusal(429, "the server is busy merging; try again later")
        leaves = _leaves(self.store.members(lineage.job))
        return pack({}, leaves and await self.merger.call("others", leaves, int(id, 16), sizes))

    async def revoke(self, id: str, forget: bool) -> None:
        """End an agent's token. One that is forgotten may enrol again."""
        async with self.store.lock:
            if (agent := self.store.agents.get(id)) is None:
                raise Refusal(404, f"there is no agent {id}")
            if forget:
                await self.store.forget_agent(agent)
            else:
                await self.store.put_agent(replace(agent, revoked=True))
        self.presence.drop(id)
        self.sessions.end_all(id)

    async def delete(self, lineages: list[Lineage]) -> None:
        """Take lineages out of their fleet. Hold the store's lock."""
        if any(lineage.transit for lineage in lineages):
            raise Refusal(409, "a job is between two agents, and the server's copy is the only one")
        await self.store.delete(lineages)

    async def order_comparison(self, id: str, order: ComparisonOrder) -> ComparisonOrder:
        """Ask a lineage's holder to send its next rows too."""
        order = replace(order, id=secrets.token_hex(8))
        async with self.store.lock:
            lineage = self.store.lineage(id)
            self.limits.check_memory((order.memory or 0) * len(lineage.report.recipe.mine))
            await self.store.put(replace(lineage, compare=order))
        return order

    async def keep_comparison(self, agent: Agent, id: str, comparison: Comparison) -> None:
        """Store the outcome of a comparison."""
        async with self.store.lock:
            check_holder(lineage := self.store.lineage(id), agent)
            is_done = lineage.compare and lineage.compare.id == comparison.order
            order = None if is_done else lineage.compare
            await self.store.put(replace(lineage, compare=order, comparison=comparison))


def _leaves(members: list[Lineage]) -> list[tuple[int, int]]:
    return [(int(one.id, 16), one.version) for one in members if one.stored]
