"""The server's figures for Prometheus."""

import time
from collections import Counter
from collections.abc import Iterator

import msgspec
from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tamis.core.task import Measure
from tamis.pipeline.metrics import account_metrics, result_metrics
from tamis.pipeline.recipe import MOST_MINERS
from tamis.server.hub import Hub
from tamis.server.troubles import troubles
from tamis.server.views import AgentView, agent_views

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
            uploads.add_metric([outcome], hub.intake.outcomes[outcome])
        yield from (agents, uploads, *self._jobs(views))
        yield GaugeMetricFamily(
            "tamis_sessions", "Offloads and comparisons.", len(hub.sessions.open)
        )
        yield CounterMetricFamily("tamis_mined_rows", "Rows mined here.", hub.sessions.rows)

    def _jobs(self, views: list[AgentView]) -> Iterator[Metric]:
        def family(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"tamis_fleet_{name}", text, labels=["job_name", *labels])

        hub, accounts = self._hub, dict[tuple[str, ...], Counter[str]]()
        lineages = family("lineages", "The running jobs of a fleet.")
        conflicts = family("conflicts", "The lineages that were seen to have two writers.")
        for job, members in hub.store.jobs.items():
            lineages.add_metric([job], len(members))
            conflicts.add_metric([job], sum(bool(one.conflict) for one in members.values()))
            fates = accounts[job,] = Counter()
            for lineage in members.values():
                for account in list(lineage.report.status.accounts.values())[:1]:
                    fates.update(msgspec.structs.asdict(account))
        attention = family("troubles", "What needs attention. The dashboard names each.", "kind")
        # A job with only standbys is not counted against --max-jobs, so it gets no label.
        jobs = {job: job for job in hub.store.jobs}
        kinds = Counter((jobs.get(one.job or "", ""), one.kind) for one in troubles(hub, views))
        for labels, count in kinds.items():
            attention.add_metric(labels, count)
        alerts = family("agent_alerts", "The alerts that were open at the agents' last reports.")
        opened = dict.fromkeys(jobs, 0)
        for view in views:
            if view.job in opened and view.status and view.state != "revoked":
                opened[view.job] += view.status.open_alerts
        for job, count in opened.items():
            alerts.add_metric([job], count)
        results: dict[tuple[str, ...], list[Measure]] = {
            (job, miner): measures
            for job, found in hub.fleets.latest.items()
            for miner, measures in list(found.measures.items())[:MOST_MINERS]
            if job in jobs
        }
        yield from (lineages, conflicts, alerts, attention)
        yield from account_metrics("tamis_fleet", ["job_name"], accounts)
        yield from result_metrics("tamis_fleet", ["job_name", "miner"], results)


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
