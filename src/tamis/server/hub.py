"""Everything that a running server holds."""

import secrets
import time
from pathlib import Path

from msgspec.structs import replace

from tamis.server import database
from tamis.server.fleets import Fleets
from tamis.server.intake import Intake, check_holder
from tamis.server.limits import Limits
from tamis.server.moves import Moves
from tamis.server.presence import Presence
from tamis.server.records import Agent, Lineage
from tamis.server.sessions import Sessions
from tamis.server.store import Store
from tamis.server.tokens import load_tokens
from tamis.wire.messages import Comparison, ComparisonOrder, Refusal
from tamis.wire.packets import pack


class Hub:
    """The parts of a server, and the few operations that span several."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.limits, self.tokens = limits, load_tokens(folder)
        self.store = Store(folder / database.FILE)
        self.presence = Presence(self.store.first_sightings)
        self.intake = Intake(self.store, self.presence, limits)
        self.moves = Moves(self.store, self.presence, self.intake)
        self.sessions = Sessions(limits)
        self.fleets = Fleets(self.store, limits)

    def close(self) -> None:
        """End the workers, and close the store."""
        for worker in (self.intake.checker, self.fleets.merger, *self.sessions.workers):
            worker.close()
        self.store.close()

    def agent(self, called: str) -> Agent:
        """Return the agent with an id or a name."""
        agents = self.store.agents
        named = [agents[called]] if called in agents else []
        named = named or [agent for agent in agents.values() if agent.name == called]
        named = [agent for agent in named if not agent.revoked] or named
        if not named:
            raise Refusal(404, f"there is no agent {called[:255]!r}")
        if len(named) > 1:
            ids = ", ".join(agent.id for agent in named[:8])
            raise Refusal(409, f"{len(named)} agents are called {called!r}; give an id: {ids}")
        return named[0]

    async def others(self, agent: Agent, id: str, sizes: list[int]) -> bytes:
        """Return a packet of what the other lineages of a job have learnt."""
        check_holder(lineage := self.store.lineage(id), agent)
        self.limits.check_memory(sum(sizes))
        return pack({}, await self.fleets.others(lineage, self.presence.report_of(lineage), sizes))

    def accept(self, called: str, alert: str) -> None:
        """Have an agent take what one of its alerts has seen as normal."""
        seen = self.presence.last.get(agent := self.agent(called).id)
        if seen is None or alert not in (one.id for one in seen.report.status.alerts):
            raise Refusal(404, "the agent has no such alert open")
        self.presence.accepted.setdefault(agent, set()).add(alert)

    async def keep_out(self, id: str, is_out: bool) -> None:
        """Leave a lineage out of its fleet's merge, or let it in. Its uploads are still kept."""
        async with self.store.lock:
            lineage = self.store.lineage(id)
            since = (lineage.kept_out or time.time()) if is_out else None
            await self.store.put(replace(lineage, kept_out=since))

    async def revoke(self, called: str, forget: bool) -> None:
        """End an agent's token. One that is forgotten may enrol again."""
        async with self.store.lock:
            agent = self.agent(called)
            if forget:
                await self.store.forget_agent(agent)
            else:
                await self.store.put_agent(replace(agent, revoked=True))
        self.presence.drop(agent.id)
        self.sessions.end_all(agent.id)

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
