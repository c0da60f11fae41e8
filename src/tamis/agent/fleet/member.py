"""An agent that belongs to a fleet."""

import time
from contextlib import ExitStack
from typing import Any, Self

from msgspec.structs import replace

from tamis.agent.branch import Branch
from tamis.agent.fleet.fleet_models import FleetModels
from tamis.agent.fleet.link import open_links
from tamis.agent.fleet.migration import Migration
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.agent.fleet.reports import context_of, device_of, first_report, status_of
from tamis.agent.fleet.router import Router
from tamis.agent.fleet.uploader import Snapshots, Uploader
from tamis.agent.job import Job, Server
from tamis.agent.log import log
from tamis.agent.orders import Order
from tamis.agent.pacing import Periodic
from tamis.agent.probes import Probe
from tamis.agent.runner import Agent
from tamis.agent.state import Checkpoint
from tamis.core.errors import TamisError
from tamis.core.task import Mined
from tamis.core.units import parse_duration
from tamis.wire.messages import ComparisonOrder

_UPLOADS_A_PERIOD = 2  # at most, however often the miners integrate
_VERDICT_SECONDS = 60


class Member(Agent):
    """Mines as any agent does, whether or not a server answers."""

    def __init__(self, job: Job, server: Server, probe: Probe | None = None) -> None:
        super().__init__(job, probe)
        self._server, self._every = server, parse_duration(server.every)
        self._pipelines = [
            RemotePipeline(branch.pipeline, branch.place) for branch in self.ingest.branches
        ]
        for branch, pipeline in zip(self.ingest.branches, self._pipelines, strict=True):
            branch.pipeline = pipeline
        self.given_to: list[str] | None = None
        """Set once it is to give the job up: the agents that may take it."""
        self.is_copy = False
        """Whether it stops since its lineage goes on from another copy of its state folder."""
        self._joined, self._reason, self._turn = False, "", 0
        self._upload_timer, self._offered_at = Periodic(self._every / _UPLOADS_A_PERIOD), 0.0
        self._offered: object = None
        self._migration = Migration(server.peers)
        self._integrations: list[int] = []
        self._fleet: list[bytes] | None = None

    def __enter__(self) -> Self:
        super().__enter__()
        with ExitStack() as stack:
            stack.push(self._resources)
            self._join(stack)
            self._resources = stack.pop_all()
        return self

    def checkpoint(self, *, with_unmined: bool = False) -> Checkpoint:
        if self._joined and self._router.offload:
            self._router.offload.settle()
        return super().checkpoint(with_unmined=with_unmined)

    def save(self) -> None:
        super().save()
        # An upload is stamped by a checkpoint that is on disk, so no restart can go behind it.
        self._durable, self._turn = (self.header.epoch, self.header.sequence), 0
        if self._joined:
            self._fleet_models.save()

    def obey(self, order: Order) -> str:
        self._router.take_back()
        self._offered = None
        return super().obey(order)

    def summary(self) -> dict[str, Any]:
        state = super().summary()
        self._fleet_models.add_results(state, self._pipelines)
        return state

    def _join(self, stack: ExitStack) -> None:
        job, server, feed, header = self.job, self._server, self.ingest.feed, self.header
        header.arrived, header.device = header.arrival_at(device_of(job)), device_of(job)
        self._given_room(self.save)  # a lineage that a server has heard of must outlive a crash
        links = open_links(job, server, self.folder.identity)
        for link in links:
            stack.callback(link.close)
        report = replace(first_report(job, feed, links[0].name), lineage=header.lineage)
        probes = server.offload == "always" or not feed.waits
        self._uploader = Uploader(
            links,
            replace(report, began=self._began_at, arrived=header.arrived),
            self._every,
            probes,
        )
        if not self.changes.is_same:  # its miners stand at the old job's places
            (job.state / "fleet").unlink(missing_ok=True)
        self._fleet_models = FleetModels(job.state, header.lineage, len(self._pipelines))
        policy = "never" if self.ingest.records else server.offload  # records are written here
        self._router = Router(self, self._pipelines, self._uploader, policy, self._new_epoch)
        stack.callback(self._router.close)
        self.governor.decide = self._router.decide
        self.outputs.beside = lambda branch: self._fleet_models.result(
            branch.place, branch.pipeline
        )
        self._joined, self._offered_at = True, time.monotonic() if feed.waits else 0
        self._fold()
        self._report()
        if header.epoch or self._pipelines[0].account.received:
            self._offer()
        self._uploader.wants_bandwidth = server.offload == "always"
        self._uploader.start()
        stack.callback(self._uploader.stop)
        if server.compare:
            self._router.compare(ComparisonOrder(server.compare))

    def check_state(self) -> Checkpoint | None:
        saved = super().check_state()
        self._began_at = (saved.header.epoch, saved.header.sequence) if saved else (0, 0)
        return saved

    def _end_frame(self) -> None:
        self._router.before_frame()
        super()._end_frame()
        self._router.follow()
        self._fold()
        self._report()
        if self._upload_timer.due and self._has_news():
            with self._upload_timer.doing(self.governor.plan.cpu):
                self._offer()
        if reply := self._uploader.reply:
            for alert in {one["id"] for one in self.status["alerts"]}.intersection(reply.accept):
                self.accept(alert)
            self.is_copy |= reply.is_copy
            self.stopping |= self.is_copy
        self._consider_moving()

    def _announce(self) -> None:
        super()._announce()
        if self._joined:
            uploader, reasons = self._uploader, self.governor.plan.reasons
            self._reason = reasons[-1] if reasons else self._reason
            context = context_of(uploader.links, uploader.reply)
            self.status = self.status | context | {"route": self._router.route.way}

    def _try_saving(self) -> None:
        # It would wait for the server, and all that while the source would not be read.
        offload = self._router.offload
        if not (offload and offload.is_cold) or self.ingest.feed.wants_checkpoint:
            super()._try_saving()

    def _finish(self) -> None:
        uploader = self._uploader
        uploader.stop()
        self._router.take_back()
        if self.given_to is not None:
            self._give_up(self.given_to)
            return
        super()._finish()
        self._report()
        self._offer()
        uploader.deliver_last()
        self._router.finish_comparing(_VERDICT_SECONDS if uploader.home.answers else 0)
        if self.ingest.feed.ended:
            self._fold()
            uploader.fetch_last()
            self._fold()
            if any(self._fleet_models.miners):
                self.save()
                self.outputs.report(self.ingest.queued, last=True)

    def _new_epoch(self) -> None:
        self.header.epoch += 1
        self._try_saving()

    def _report(self) -> None:
        status = status_of(self.status, self.governor.plan, self._reason)
        self._uploader.report = replace(self._uploader.report, status=status)

    def _progress(self) -> object:
        return [(replace(pipeline.account), pipeline.miner.memory) for pipeline in self._pipelines]

    def _has_news(self) -> bool:
        """Whether the models have changed, and either the timer is up or one has integrated."""
        is_timed = any(pipeline.task.changes_while_idle for pipeline in self._pipelines)
        if not self._pipelines[0].account.received or (
            self._progress() == self._offered and not is_timed
        ):
            return False
        if (waited := time.monotonic() - self._offered_at) >= self._every:
            return True
        integrations = [pipeline.miner.integrations for pipeline in self._pipelines]
        return waited >= self._every / _UPLOADS_A_PERIOD and integrations != self._integrations

    def _offer(self) -> None:
        # If this agent is lost, another goes on from its last commit: no upload may be past that.
        if self.ingest.feed.shared and self._state() != self._saved_state:
            self._try_saving()
            if self._state() != self._saved_state:
                return
        self._turn += 1
        self._offered, self._offered_at = self._progress(), time.monotonic()
        self._integrations = [pipeline.miner.integrations for pipeline in self._pipelines]
        pipelines = [pipeline.to_bytes() for pipeline in self._pipelines]
        self._uploader.snapshots = Snapshots((*self._durable, self._turn), pipelines)
        self._uploader.wake()

    def _fold(self) -> None:
        """Take in a new download, and share each budget between the two models."""
        fleet_models, plan, share = self._fleet_models, self.governor.plan, self._server.fold
        if (fleet := self._uploader.fleet) is not self._fleet and fleet is not None:
            self._fleet = fleet
            try:
                fleet_models.take(fleet)
            except TamisError as error:
                log.warning("the fleet's model cannot be used: %s", error)
            self.outputs.renew()
        part = plan.memory / self.job.limits.memory
        budgets = [int(branch.budget * part) for branch in self.ingest.branches]
        # A file's model must not depend on when a download happens to come.
        if self.ingest.feed.live or self.ingest.feed.ended:
            self._uploader.fleet_sizes = [int(budget * share) for budget in budgets if share]
        for branch, budget in zip(self.ingest.branches, budgets, strict=True):
            fleet_models.fit(branch.place, int(budget * share))
            if (own := 1 - share * bool(fleet_models.miners[branch.place])) != branch.own_share:
                log.info(
                    "%s: the fleet's model has %.0f%% of the memory", branch.name, 100 - 100 * own
                )
                branch.own_share = own
                branch.follow(plan, part)
            fleet_models.fit(branch.place, budget - branch.pipeline.miner.memory)

    def _mined(self, branch: Branch, mined: Mined) -> None:
        if self.job.output.predictions is not None and branch.pipeline.task.label_column:
            mined = self._fleet_models.advise(branch.place, branch.pipeline, mined)
        super()._mined(branch, mined)

    def _consider_moving(self) -> None:
        if self._uploader.has_lost_job:
            log.warning("this job has moved to another agent, so this copy of it stops")
            self.given_to = []
        elif (reply := self._uploader.reply) and (peers := self._migration.peers(self, reply)):
            cause = "it was asked to" if reply.move_to else "the battery is at its floor"
            log.info("moving the job to %s: %s", " or ".join(peer.name for peer in peers), cause)
            self.outputs.event("moving", to=[peer.name for peer in peers], reason=cause)
            # If no peer comes for it, this device may take it again once it has recovered.
            itself = [] if reply.move_to else [self.folder.identity]
            self.given_to = [*(peer.id for peer in peers), *itself]
            self.header.epoch = max(self.header.epoch, reply.stamp[0] if reply.stamp else 0)
        self.stopping |= self.given_to is not None

    def _give_up(self, to: list[str]) -> None:
        self.ingest.feed.stop()
        if to:
            self.save()  # so that a source which others share learns what the job has mined
            self.ingest.records.saved(last=True)
        self.header.epoch += 1
        self.header.given_to = to
        self.folder.write(self.checkpoint(with_unmined=True))
