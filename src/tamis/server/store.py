"""Agents and lineages: read from memory, and changed there only once the change is on disk."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from tamis.core.errors import InputError
from tamis.server import history
from tamis.server.database import Statement, open_database, read_packet
from tamis.server.records import Agent, Lineage, Sighting
from tamis.wire.messages import Refusal

T = TypeVar("T")
_ENDED_PASSES = "SELECT until FROM ended_passes"


class Store:
    """Use it from the event loop, and hold `lock` from reading a record until writing it."""

    def __init__(self, path: Path) -> None:
        self.path, self._database = path, open_database(path)
        self._thread = ThreadPoolExecutor(1, "store")
        self.lock = asyncio.Lock()
        self.agents: dict[str, Agent] = {}
        self.by_token: dict[str, Agent] = {}
        self.lineages: dict[str, Lineage] = {}
        self.jobs: dict[str, dict[str, Lineage]] = {}
        self.versions: dict[str, int] = defaultdict(int)
        """For each job, the XOR of its lineages' versions."""
        try:
            for (record,) in self._database.execute("SELECT record FROM agents"):
                self._index_agent(msgspec.json.decode(record, type=Agent))
            for (record,) in self._database.execute("SELECT record FROM lineages ORDER BY rowid"):
                self._index(msgspec.json.decode(record, type=Lineage))
            self.first_sightings = {
                agent: msgspec.json.decode(record, type=Sighting)
                for agent, record in self._database.execute("SELECT * FROM sightings")
                if self.has_agent(agent)
            }
            """The agents' last reports before this server started."""
            self.ended_passes = {until for (until,) in self._database.execute(_ENDED_PASSES)}
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged: {error}") from error

    def lineage(self, id: str) -> Lineage:
        """Return a lineage, or refuse the request."""
        if id not in self.lineages:
            raise Refusal(404, f"there is no lineage {id}")
        return self.lineages[id]

    def members(self, job: str) -> list[Lineage]:
        """Return a job's lineages, oldest first, or refuse the request."""
        if job not in self.jobs:
            raise Refusal(404, f"there is no job {job[:255]!r}")
        return list(self.jobs[job].values())

    def has_agent(self, id: str) -> bool:
        """Tell whether an agent is enrolled, and not revoked."""
        return id in self.agents and not self.agents[id].revoked

    def name_of(self, agent: str | None) -> str | None:
        """Return an agent's name, or its id if it was forgotten."""
        return self.agents[agent].name if agent in self.agents else agent

    async def put_agent(self, agent: Agent) -> None:
        """Add or replace an agent."""
        await self._commit([_upsert("agents", agent)])
        self._index_agent(agent)

    async def forget_agent(self, agent: Agent) -> None:
        """Delete an agent. Its lineages stay."""
        forgotten = history.forgetting(history.of_agent(agent.id))
        await self._commit([("DELETE FROM agents WHERE id = ?", [agent.id]), forgotten])
        del self.by_token[agent.token_sha256], self.agents[agent.id]

    async def put(self, lineage: Lineage, snapshot: bytes = b"", parcel: bytes = b"") -> None:
        """Add or replace a lineage, and with it any packet. A parcel lasts as long as a transit."""
        statements = [_upsert("lineages", lineage)]
        for table, packet in (("snapshots", snapshot), ("parcels", parcel)):
            if packet:
                statements.append((f"REPLACE INTO {table} VALUES (?, ?)", [lineage.id, packet]))
        if lineage.transit is None:
            statements.append(("DELETE FROM parcels WHERE lineage = ?", [lineage.id]))
        await self._commit(statements)
        self._index(lineage)

    async def delete(self, lineages: list[Lineage]) -> None:
        """Delete some of one job's lineages, and with the last its history."""
        statements = [("DELETE FROM lineages WHERE id = ?", [one.id]) for one in lineages]
        if len(lineages) == len(self.jobs[job := lineages[0].job]):
            statements.append(history.forgetting(history.of_job(job)))
        await self._commit(statements)
        for lineage in lineages:
            self.versions[lineage.job] ^= lineage.version
            del self.lineages[lineage.id], self.jobs[lineage.job][lineage.id]
            if not self.jobs[lineage.job]:
                del self.jobs[lineage.job], self.versions[lineage.job]

    async def packet(self, table: str, lineage: str) -> bytes | None:
        """Return a lineage's row of `snapshots` or `parcels`."""
        return await self._call(lambda: read_packet(self._database, table, lineage))

    async def record(self, sightings: dict[str, Sighting], points: list[Statement]) -> None:
        """Keep agents' last reports, and points of history."""
        kept: list[Statement] = [
            ("REPLACE INTO sightings VALUES (?, ?)", [agent, msgspec.json.encode(seen).decode()])
            for agent, seen in sightings.items()
        ]
        await self._commit(kept + points)

    async def points(self, subject: str) -> list[history.Point]:
        """Return what is kept of a job's or an agent's figures, the oldest first."""
        return await self._call(lambda: history.read(self._database, subject))

    async def end_pass(self, until: int) -> None:
        """Remember that a browser has signed out, until its pass would have run out."""
        self.ended_passes.add(until)
        await self._commit(
            [
                ("DELETE FROM ended_passes WHERE until < ?", [time.time() * 1e6]),
                ("REPLACE INTO ended_passes VALUES (?)", [until]),
            ]
        )

    def close(self) -> None:
        """Close the file."""
        self._thread.shutdown()
        self._database.close()

    def _index_agent(self, agent: Agent) -> None:
        self.agents[agent.id] = self.by_token[agent.token_sha256] = agent

    def _index(self, lineage: Lineage) -> None:
        old = self.lineages.get(lineage.id)
        self.versions[lineage.job] ^= lineage.version ^ (old.version if old else 0)
        self.lineages[lineage.id] = self.jobs.setdefault(lineage.job, {})[lineage.id] = lineage

    async def _commit(self, statements: list[Statement]) -> None:
        def commit() -> None:
            with self._database:
                for statement in statements:
                    self._database.execute(*statement)

        await self._call(commit)

    async def _call(self, function: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function)


def _upsert(table: str, record: Agent | Lineage) -> Statement:
    sql = f"INSERT INTO {table} VALUES (?, ?) "
    sql += "ON CONFLICT (id) DO UPDATE SET record = excluded.record"
    return sql, [record.id, msgspec.json.encode(record).decode()]
