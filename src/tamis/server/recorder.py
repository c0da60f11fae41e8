"""Writing the history of agents and fleets while the server runs."""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable

from tamis.server import history
from tamis.server.fleets import Results
from tamis.server.hub import Hub
from tamis.server.records import Sighting
from tamis.wire.messages import Refusal

log = logging.getLogger("tamis.server")
_ROUND_SECONDS = 1.0
_REST_PER_MERGE = 9  # times its length, so that the merger is mostly free for agents
_LONGEST_REST = 10


class Recorder:
    """Samples what has changed. An agent's last report is kept too, to outlive the server."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._sightings = dict(hub.presence.last)
        self._jobs: dict[str, tuple[int, float]] = {}
        """The version and time of each job's last point."""

    async def run(self) -> None:
        """Record until it is cancelled."""
        await asyncio.gather(_repeat(self._record_agents), _repeat(self._record_jobs))

    async def _record_agents(self) -> None:
        store, old = self._hub.store, self._sightings
        async with store.lock:
            now = {id: seen for id, seen in self._hub.presence.last.items() if store.has_agent(id)}
            due = {id: seen for id, seen in now.items() if _mark(seen) != _mark(old.get(id))}
            points = []
            for id, seen in due.items():
                point, last = history.Point(seen.at, health(seen)), old.get(id)
                points += history.adding(history.of_agent(id), point, last.at if last else None)
            if due:
                await store.record(due, points)
            self._sightings = {id: due.get(id) or old[id] for id in now}

    async def _record_jobs(self) -> None:
        store, fleets = self._hub.store, self._hub.fleets
        for known in (self._jobs, fleets.latest):
            for job in set(known) - set(store.jobs):
                del known[job]
        for job in list(store.jobs):
            version, last = self._jobs.get(job, (0, None))
            if store.versions.get(job, version) == version:
                continue
            began = time.monotonic()
            try:
                found = await fleets.results(job, exact=False)
            except Refusal:
                found = Results([], {}, {}, store.versions.get(job, 0))
            async with store.lock:
                point = history.Point(time.time(), figures_of(found))
                if job in store.jobs:
                    await store.record({}, history.adding(history.of_job(job), point, last))
            self._jobs[job] = found.version, point.at
            await asyncio.sleep(min((time.monotonic() - began) * _REST_PER_MERGE, _LONGEST_REST))


def health(seen: Sighting) -> dict[str, float]:
    """Return the figures of an agent's history."""
    status = seen.report.status
    figures = {
        "rows_per_second": status.rate,
        "backlog_rows": status.backlog,
        "cpu_ratio": status.cpu,
        "resident_memory_bytes": status.rss,
        "battery_ratio": status.battery,
        "received_rows": status.worst_account.received,
        "rejected_rows": status.worst_account.rejected,
        "open_alerts": status.open_alerts,
    }
    return {name: value for name, value in figures.items() if value is not None}


def figures_of(results: Results) -> dict[str, float]:
    """Return the figures of a job's history, as MINER/MEASURE or MINER/MEASURE#PART."""
    figures = {f"{miner['name']}/rows": miner["rows"] for miner in results.miners}
    for miner, measures in results.measures.items():
        for name, value, of in measures:
            if math.isfinite(value):
                figures[f"{miner}/{name}" + f"#{of}" * bool(of)] = value
    return figures


def _mark(seen: Sighting | None) -> object:
    """Return what changes when a sighting is worth writing."""
    return seen and (seen.at // history.FINEST_STEP, seen.report.run, seen.report.stopped)


async def _repeat(record: Callable[[], Awaitable[None]]) -> None:
    failed = False
    while True:
        await asyncio.sleep(_ROUND_SECONDS)
        try:
            await record()
        except sqlite3.Error as error:
            if not failed:
                log.warning("history cannot be written: %s", error)
            failed = True
        else:
            failed = False
