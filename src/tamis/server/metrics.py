"""The server's figures for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator

import msgspec
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tamis.server.hub import Hub
from tamis.server.views import agent_views

_SAFE_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class Figures(Collector):
    """What is read from the server's state at each scrape. No label grows with the agents."""

    def __init__(self, hub: Hub) -> None:
        self._hub, self.registry = hub, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.requests = Histogram(
            "tamis_request_seconds",
            "The time to answer a request.",
            ["route", "status"],
            registry=self.registry,
            buckets=(0.002, 0.01, 0.05, 0.25, 1, 5, 30),
        )

    def collect(self) -> Iterator[Metric]:
        hub, views = self._hub, agent_views(self._hub)
        agents = GaugeMetricFamily("tamis_agents", "The agents in each state.", labels=["state"])
        for state, count in Counter(view.state for view in views).items():
            agents.add_metric([state], count)
        uploads = CounterMetricFamily("tamis_uploads", "Sound uploads.", labels=["outcome"])
        for outcome in ("stored", "old"):
            uploads.add_metric([outcome], hub.registry.outcomes[outcome])
        yield from (agents, uploads, *self._jobs())
        yield GaugeMetricFamily(
            "tamis_sessions", "Offloads and comparisons.", len(hub.sessions.open)
        )
        yield CounterMetricFamily("tamis_mined_rows", "Rows mined here.", hub.sessions.rows)

    def _jobs(self) -> Iterator[Metric]:
        def family(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tamis_fleet_{name}", text, labels=["job_name", *labels])

        lineages = family("lineages", "The running jobs of a fleet.")
        conflicts = family("conflicts", "The lineages that were seen to have two writers.")
        rows = family("rows", "The first miner's account, as of the last uploads.", "fate")
        for job, members in self._hub.store.jobs.items():
            lineages.add_metric([job], len(members))
            conflicts.add_metric([job], sum(bool(one.conflict) for one in members.values()))
            fates = Counter[str]()
            for lineage in members.values():
                for account in list(lineage.report.status.accounts.values())[:1]:
                    fates.update(msgspec.structs.asdict(account))
            for fate, count in fates.items():
                rows.add_metric([job, fate], count)
        yield from (lineages, conflicts, rows)


class Timer:
    """Times each request, and keeps browsers from guessing at or storing its answer."""

    def __init__(self, app: ASGIApp, figures: Figures) -> None:
        self._app, self._requests = app, figures.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SAFE_HEADERS]
                route = getattr(scope.get("route"), "name", "none")
                self._requests.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, timed)
