"""Each frame: measure, ask the optimizer, and carry its plan out."""

import time
from typing import Any, NamedTuple

import msgspec
import psutil

from tamis.agent.ingest import Ingest
from tamis.agent.job import Job
from tamis.agent.log import log
from tamis.agent.optimizer import Load, Resources, first_plan, next_plan
from tamis.agent.pacing import Throttle
from tamis.agent.probes import Device, Probe, Trace
from tamis.core.units import parse_duration
from tamis.jit import before_compiling
from tamis.pipeline.settings import within

_SATURATED = 0.95


class _Totals(NamedTuple):
    wall: float
    cpu: float
    waited: float
    arrived: float
    handled: float
    mining: float
    sievable: float


def probe_for(job: Job) -> Probe:
    """Return the job's recorded trace, or else the device."""
    with within("[budget]"):
        return Trace(job.folder / job.budget.trace) if job.budget.trace else Device()


class Governor:
    """Holds the mining to its job's budget."""

    def __init__(self, job: Job, ingest: Ingest, probe: Probe | None = None) -> None:
        self.job, self._ingest = job, ingest
        self._probe, self.decide = probe or probe_for(job), next_plan
        self.throttle, self._process = Throttle(), psutil.Process()
        self.plan, self.resources, self.load = (
            first_plan(job.limits, Resources()),
            Resources(),
            Load(),
        )
        self._compiled = False

    @property
    def frame_seconds(self) -> float:
        """The time between two plans."""
        return parse_duration(self.job.budget.frame)

    def start(self) -> None:
        """Set the first parameters."""
        before_compiling.append(self._note_compiling)
        self._began, self._totals = time.monotonic(), self._read_totals()
        self.resources = self._probe.measure(0, self._held())
        if self.job.limits.battery is not None and self.resources.battery is None:
            log.warning("no battery can be read here, so the job's battery floor has no effect yet")
        self.plan = first_plan(self.job.limits, self.resources)
        self._follow()
        self.throttle.forgive()

    def stop(self) -> None:
        """Undo `start`."""
        if self._note_compiling in before_compiling:
            before_compiling.remove(self._note_compiling)

    def rest(self) -> bool:
        """Sleep if the process is ahead of its share of the CPU. Return whether it did."""
        if self._compiled:  # that happens once, and could take minutes to sleep off
            self.throttle.forgive()
        return self.throttle.rest(self.plan.cpu)

    def end_frame(self) -> None:
        """Plan the next frame. The plan's `reasons` say what changed."""
        before, self._totals = self._totals, self._read_totals()
        spent = _Totals(*(new - old for new, old in zip(self._totals, before, strict=True)))
        whole = spent.wall > 0.4 * self.frame_seconds  # a new budget cuts a frame short
        self.load = self._load(spent) if whole else self.load
        self.resources = self._probe.measure(self._totals.wall - self._began, self._held())
        load = self.load if whole and not self._compiled else None
        self.plan = self.decide(self.plan, self.job.limits, self.resources, load)
        self._follow()
        if self._compiled:
            self.throttle.forgive()
            self._totals, self._compiled = self._read_totals(), False

    def status(self) -> dict[str, Any]:
        """Return the last frame's measurements, the plan, and each miner's size and account."""
        plan, ingest, frame = self.plan, self._ingest, self.frame_seconds
        stages = ingest.branches[0].pipeline.stages
        return {
            "cpu": self.load.cpu,
            "cpu_allowed": plan.cpu,
            "rss": self._process.memory_info().rss,
            "battery": self.resources.battery,
            "rate": self.load.handled / frame,
            "capacity": plan.capacity / frame or None,
            "backlog": ingest.feed.backlog,
            "coarsened": plan.coarsened,
            "k": plan.k,
            "asks_for": plan.asks_for,
            "connected": ingest.feed.connected,
            "overloaded": ingest.feed.overloaded,
            "missed": sum(getattr(stage, "missed", 0) for stage in stages),
            "miners": [
                {
                    "name": branch.name,
                    "nbytes": branch.pipeline.miner.nbytes,
                    "memory": branch.pipeline.miner.memory,
                    "account": msgspec.structs.asdict(
                        branch.pipeline.account.with_queue(ingest.queued)
                    ),
                }
                for branch in ingest.branches
            ],
        }

    def _note_compiling(self, kernel: str) -> None:
        self._compiled = True

    def _held(self) -> int:
        return sum(branch.pipeline.miner.nbytes for branch in self._ingest.branches)

    def _follow(self) -> None:
        for branch in self._ingest.branches:
            branch.follow(self.plan, self.plan.memory / self.job.limits.memory)

    def _read_totals(self) -> _Totals:
        feed, branches = self._ingest.feed, self._ingest.branches
        return _Totals(
            time.monotonic(),
            time.process_time(),
            feed.waited + self._ingest.paused,
            feed.arrived or 0,
            self._ingest.rows,
            sum(branch.mining for branch in branches),
            sum(branch.sievable for branch in branches if branch.pipeline.sieve),
        )

    def _load(self, spent: _Totals) -> Load:
        feed, limits = self._ingest.feed, self.job.limits
        per_frame, cpu = self.frame_seconds / spent.wall, max(spent.cpu, 1e-9)
        busy = max(1 - spent.waited / spent.wall, 0)
        handled, offered, backlog = (
            spent.handled * per_frame,
            spent.arrived * per_frame,
            feed.backlog,
        )
        if feed.arrived is None:
            # A pipe does not tell how much waits behind it, only that it never runs dry. Without a
            # budget to keep, its writer is left to wait.
            pressed = busy > _SATURATED and bool(limits.cpu or limits.error)
            offered, backlog = (handled * 2, int(handled * 1.5)) if pressed else (handled, 0)
        span = parse_duration(self.job.budget.over)
        return Load(
            offered=0 if feed.waits else offered,
            handled=handled,
            backlog=backlog,
            cpu=spent.cpu / spent.wall,
            busy=busy,
            guessed=feed.arrived is None,
            mining=min(spent.mining / cpu, 1),
            sievable=min(spent.sievable / cpu, 1),
            most_k=max(branch.most_k(self._totals.wall, span) for branch in self._ingest.branches),
        )
