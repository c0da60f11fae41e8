"""What each fleet has found, as the worker that merges gives it."""

import asyncio
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tamis.core.task import Measure
from tamis.pipeline.recipe import Recipe
from tamis.server.limits import Limits
from tamis.server.records import Lineage
from tamis.server.store import Store
from tamis.server.workers import Worker
from tamis.wire.messages import Refusal, Report

Leaves = list[tuple[int, int]]
"""Lineages' ids and versions."""

_MOST_CACHED = 16
_MOST_AGENTS_WAITING = 8


class Results(NamedTuple):
    """What a fleet has found."""

    miners: list[dict[str, Any]]
    measures: dict[str, list[Measure]]
    """The figures that are worth watching, by the miner's name."""
    left_out: dict[str, str]
    """The lineages whose snapshots cannot be opened, and why."""
    version: int = 0
    """The XOR of the versions of the snapshots that it was made from."""


class Fleets:
    """Asks the merger, and no more often than its answers can change."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store = store
        self.merger = Worker("tamis.server.drawing:Drawer", store.path, limits, niceness=10)
        self.latest: dict[str, Results] = {}
        """Each job's last results, without the miners' own, for whoever cannot wait for a merge."""
        self._cached = OrderedDict[object, asyncio.Future[Any]]()

    async def results(self, job: str, exact: bool = True) -> Results:
        """Return a job's results. Unless `exact`, parts of a large fleet may be minutes old."""
        found: Results = await self._ask(job, "results", exact) or Results([], {}, {})
        if job in self._store.jobs:
            self.latest[job] = found._replace(miners=[])
        return found

    async def refresh(self, seconds: float) -> None:
        """Bring `latest` up to date, as far as that can be done in so long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                for job, version in list(self._store.versions.items()):
                    if job not in self.latest or self.latest[job].version != version:
                        with suppress(Refusal):
                            await self.results(job, exact=False)

    async def picture(self, job: str) -> str | None:
        """Return a job's results as HTML, or None before any upload."""
        html: str | None = await self._ask(job, "picture", False, job)
        return html

    async def model(self, job: str, place: int) -> bytes:
        """Return the snapshot of one of a fleet's miners."""
        if not (members := self._merged(job)):
            raise Refusal(404, "no agent of this job has uploaded yet")
        snapshot: bytes = await self.merger.call("model", _leaves(members), _usual(members), place)
        return snapshot

    async def others(self, lineage: Lineage, report: Report, sizes: list[int]) -> list[bytes]:
        """Return what the other lineages of a job have learnt, for each miner of a report."""
        if self.merger.waiting >= _MOST_AGENTS_WAITING:
            raise Refusal(429, "the server is busy merging; try again later")
        leaves, own = _leaves(self._merged(lineage.job)), int(lineage.id, 16)
        if all(id == own for id, _ in leaves):
            return []
        snapshots: list[bytes] = await self.merger.call("others", leaves, report.recipe, own, sizes)
        return snapshots

    def _merged(self, job: str) -> list[Lineage]:
        return [one for one in self._store.members(job) if one.version]

    async def _ask(self, job: str, method: str, exact: bool, *more: str) -> Any:
        if not (members := self._merged(job)):
            return None
        # What may hold older parts is made again in time.
        key = job, self._store.versions[job], method, exact or time.time() // 60
        if key not in self._cached:
            call = self.merger.call(method, _leaves(members), _usual(members), exact, *more)
            self._cached[key] = asyncio.ensure_future(call)
        future = self._cached[key]
        while len(self._cached) > _MOST_CACHED:
            self._cached.popitem(last=False)
        try:
            return await asyncio.shield(future)
        finally:
            if future.done() and (future.cancelled() or future.exception()):
                self._cached.pop(key, None)


def _leaves(members: list[Lineage]) -> Leaves:
    return [(int(one.id, 16), one.version) for one in members]


def _usual(members: list[Lineage]) -> Recipe:
    """Return the recipe that most members have, and of several the oldest member's."""
    members = [one for one in members if one.stored and one.stored.has_rows] or members
    recipes = Counter(msgspec.json.encode(one.report.recipe) for one in members)
    return msgspec.json.decode(recipes.most_common(1)[0][0], type=Recipe)
