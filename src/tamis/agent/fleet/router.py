"""Carrying out the choice of a route, and orders to compare."""

import time
from collections.abc import Callable

from msgspec.structs import asdict, replace

from tamis.agent.fleet.comparison import ComparisonRun
from tamis.agent.fleet.link import Link
from tamis.agent.fleet.offload import Offload
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.agent.fleet.routing import Context, Policy, Route, next_route
from tamis.agent.fleet.uploader import Uploader
from tamis.agent.log import log
from tamis.agent.optimizer import Limits, Load, Plan, Resources, next_plan
from tamis.agent.runner import Agent
from tamis.core.errors import TamisError
from tamis.wire.messages import ComparisonOrder, Refusal
from tamis.wire.work import Answer, Terms

_SHUN_SECONDS = (2.0, 120.0)
_ORDER_RETRY_SECONDS = 30


class Router:
    """What servers mine for an agent. `new_epoch` is called whenever the miner changes."""

    def __init__(
        self, agent: Agent, pipelines: list[RemotePipeline], uploader: Uploader, policy: Policy,
        new_epoch: Callable[[], None],
    ) -> None:  # fmt: skip
        self._agent, self._pipelines, self._uploader = agent, pipelines, uploader
        self._policy, self._new_epoch = policy, new_epoch
        self.route = Route()
        self.offload: Offload | None = None
        self._comparing: ComparisonRun | None = None
        self._link: Link | None = None
        self._shun, self._order_at, self._last_order = _SHUN_SECONDS[0], 0.0, ""

    def decide(self, plan: Plan, limits: Limits, resources: Resources, load: Load | None) -> Plan:
        """Plan the next frame. While a server mines, the load says nothing of a model's cost."""
        was_away = self.route.way != "model"
        plan = next_plan(plan, limits, resources, None if was_away else load)
        wants = self._policy == "always" or (plan.wants_server and self._policy == "auto")
        self._uploader.wants_bandwidth = wants and not was_away
        if load is None:
            return plan
        self._link = self._best_link() if wants else None
        context = self._context(self._link, load) if self._link else None
        self.route = route = next_route(self.route, plan, load, context, self._policy)
        plan = replace(plan, reasons=(*plan.reasons, *filter(None, [route.reason])))
        if route.way != "model":
            return replace(plan, coarsened=0, k=route.k, wants_server=True)
        return replace(plan, k=1, wants_server=False, strained=0, calm=0) if was_away else plan

    def before_frame(self) -> None:
        """Hear from the server, so that the frame's plan and outputs see what it has done."""
        if self.offload:
            self.offload.tick()
            if failure := self.offload.failure:
                self._note_failure(self.offload.session.link, failure)

    def follow(self) -> None:
        """Start, change or end the offload as the route says."""
        way, offload = self.route.way, self.offload
        preprocess = way == "rows"
        if offload and (way == "model" or offload.session.terms.preprocess != preprocess):
            self.take_back()
        if self.offload is None and way != "model" and self._link:
            if self._comparing:
                self._comparing.finish()
            self._new_epoch()
            terms = replace(self._terms(), preprocess=preprocess)
            self.offload = Offload(self._link, terms, self._pipelines, self._on_answer)
        self._follow_orders()

    def take_back(self) -> None:
        """End any offload."""
        if offload := self.offload:
            offload.end(link_is_lost=not offload.session.link.answers)
            self.offload = None
            self._shun = self._shun if offload.failure else _SHUN_SECONDS[0]
            self._new_epoch()

    def compare(self, order: ComparisonOrder) -> None:
        """Start a comparison."""
        self._comparing = ComparisonRun(self._uploader.home, self._terms(), order, self._pipelines)
        log.info("comparing the next %s rows with the server", f"{order.rows:,}")

    def finish_comparing(self, wait: float) -> None:
        """End a comparison with the rows so far, and wait a while for its outcome."""
        if self._comparing:
            self._comparing.finish()
            self._tell_outcome(wait)

    def close(self) -> None:
        """Drop what is still open."""
        if self.offload:
            self.offload.session.close()
        if self._comparing:
            self._comparing.close()

    def _follow_orders(self) -> None:
        reply = self._uploader.reply
        if self._comparing:
            self._comparing.tick()
            self._tell_outcome(0)
            return
        order = reply.compare if reply and self.offload is None else None
        if order and (order.id != self._last_order or time.monotonic() > self._order_at):
            self._last_order = order.id
            self.compare(order)

    def _tell_outcome(self, wait: float) -> None:
        if self._comparing is None or (outcome := self._comparing.outcome(wait)) is None:
            return
        self._comparing.close()
        self._comparing, self._order_at = None, time.monotonic() + _ORDER_RETRY_SECONDS
        if isinstance(outcome, TamisError):
            log.warning("the comparison failed: %s", outcome)
            return
        self._agent.outputs.event("comparison", **asdict(outcome))
        for miner in outcome.miners:
            figures = "{measure}: {device:.4g} here, {server:.4g} there; distance {distance:.3g}"
            found = miner.get("fault") or figures.format(**miner)
            log.info("compared %s on %s rows: %s", miner["name"], f"{outcome.rows:,}", found)

    def _best_link(self) -> Link | None:
        now = time.monotonic()
        if self.offload:
            link = self.offload.session.link
            return link if link.answers and not self.offload.failure else None
        links = [link for link in self._uploader.links if link.answers and now > link.shunned_until]
        measured = [link for link in links if link.is_measured]
        return max(measured, key=lambda link: link.bandwidth or 0, default=None)

    def _context(self, link: Link, load: Load) -> Context:
        sizes = [pipeline.row_bytes() for pipeline in self._pipelines]
        kept = sum(
            size * pipeline.kept for size, pipeline in zip(sizes, self._pipelines, strict=True)
        )
        # A miner that must see the cells of dropped rows would still have them sent.
        can_sieve = all(
            pipeline.sieve and pipeline.task.sieving == "unparsed" for pipeline in self._pipelines
        )
        return Context(
            bandwidth=(link.bandwidth or 1) * self._agent.governor.frame_seconds,
            row_bytes=sum(sizes),
            kept=kept / sum(sizes),
            most_k=load.most_k if can_sieve else 1,
        )

    def _note_failure(self, link: Link, failure: TamisError) -> None:
        log.warning("the offload has failed, so the device mined its last rows itself: %s", failure)
        is_lasting = isinstance(failure, Refusal) and failure.status != 404
        self._shun = _SHUN_SECONDS[1] if is_lasting else min(2 * self._shun, _SHUN_SECONDS[1])
        link.shunned_until = time.monotonic() + self._shun / 2

    def _terms(self) -> Terms:
        job, header = self._agent.job, self._agent.header
        return Terms(
            job=job.name,
            lineage=header.lineage,
            epoch=header.epoch,
            recipe=job.recipe,
            error=job.limits.error,
            forgiving=self._pipelines[0].on_refusal is not None,
            predictions=job.output.predictions is not None,
        )

    def _on_answer(self, answer: Answer) -> None:
        ingest = self._agent.ingest
        ingest.on_mined(ingest.branches[answer.place], answer.mined)
