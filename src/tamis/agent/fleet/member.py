"""An agent that belongs to a fleet."""

import time
from contextlib import ExitStack
from typing import Any, Self

from msgspec.structs import replace

from tamis.agent.fleet.courier import Courier, Snapshots
from tamis.agent.fleet.delegation import Delegation
from tamis.agent.fleet.folding import Folded
from tamis.agent.fleet.link import open_links
from tamis.agent.fleet.moving import Departure
from tamis.agent.fleet.relay import Relay
from tamis.agent.fleet.reports import context_of, first_report, status_of
from tamis.agent.fleet.settings import Server
from tamis.agent.job import Job
from tamis.agent.lane import Lane
from tamis.agent.log import log
from tamis.agent.meter import Chore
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
        self._relays = [Relay(lane.pipeline, lane.place) for lane in self.intake.lanes]
        for lane, relay in zip(self.intake.lanes, self._relays, strict=True):
            lane.pipeline = relay
        self.given_to: list[str] | None = None
        """Set once it is to give the job up: the agents that may take it."""
        self._joined, self._reason, self._turn = False, "", 0
        self._upload_chore, self._offered_at = Chore(self._every / _UPLOADS_A_PERIOD), 0.0
        self._offered: object = None
        self._departure = Departure(server.peers)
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
        if self._joined and self._delegation.offload:
            self._delegation.offload.settle()
        return super().checkpoint(with_unmined=with_unmined)

    def save(self) -> None:
        super().save()
        # An upload is stamped by a checkpoint that is on disk, so no restart can go behind it.
        self._durable, self._turn = (self.header.epoch, self.header.sequence), 0
        if self._joined:
            self._folded.save()

    def summary(self) -> dict[str, Any]:
        state = super().summary()
        self._folded.add_results(state, self._relays)
        return state

    def _join(self, stack: ExitStack) -> None:
        job, server, feed, header = self.job, self._server, self.intake.feed, self.header
        self.save()  # a lineage that a server has heard of must outlive a crash
        links = open_links(job, server, self.folder.identity)
        for link in links:
            stack.callback(link.close)
        report = replace(first_report(job, feed, links[0].name), lineage=header.lineage)
        probes = server.offload == "always" or not feed.waits
        self._courier = Courier(links, replace(report, began=self._began_at), self._every, probes)
        self._folded = Folded(job.state, header.lineage, len(self._relays))
        self._delegation = Delegation(
            self, self._relays, self._courier, server.offload, self._new_epoch
        )
        stack.callback(self._delegation.close)
        self.governor.decide, self.intake.on_mined = self._delegation.decide, self._predict
        self.outputs.beside = lambda lane: self._folded.result(lane.place, lane.pipeline)
        self._joined, self._offered_at = True, time.monotonic() if feed.waits else 0
        self._fold()
        self._report()
        if header.epoch or self._relays[0].account.received:
            self._offer()
        self._courier.wants_bandwidth = server.offload == "always"
        self._courier.start()
        stack.callback(self._courier.stop)
        if server.compare:
            self._delegation.compare(ComparisonOrder(server.compare))

    def check_state(self) -> Checkpoint | None:
        saved = super().check_state()
        self._began_at = (saved.header.epoch, saved.header.sequence) if saved else (0, 0)
        return saved

    def _end_frame(self) -> None:
        self._delegation.before_frame()
        super()._end_frame()
        self._delegation.follow()
        self._fold()
        self._report()
        if self._upload_chore.due and self._has_news():
            with self._upload_chore.doing(self.governor.plan.cpu):
                self._offer()
        self._consider_moving()

    def _announce(self) -> None:
        super()._announce()
        if self._joined:
            courier, reasons = self._courier, self.governor.plan.reasons
            self._reason = reasons[-1] if reasons else self._reason
            context = context_of(courier.links, courier.reply)
            self.status = self.status | context | {"route": self._delegation.route.way}

    def _try_saving(self) -> None:
        # It would wait for the server, and all that while the source would not be read.
        offload = self._delegation.offload
        if not (offload and offload.is_cold) or self.intake.feed.wants_checkpoint:
            super()._try_saving()

    def _finish(self) -> None:
        courier = self._courier
        courier.stop()
        self._delegation.take_back()
        if self.given_to is not None:
            self._give_up(self.given_to)
            return
        super()._finish()
        self._report()
        self._offer()
        courier.deliver_last()
        self._delegation.finish_comparing(_VERDICT_SECONDS if courier.home.answers else 0)
        if self.intake.feed.ended:
            self._fold()
            courier.fetch_last()
            self._fold()
            if any(self._folded.miners):
                self.save()
                self.outputs.report(self.intake.queued, last=True)

    def _new_epoch(self) -> None:
        self.header.epoch += 1
        self._try_saving()

    def _report(self) -> None:
        status = status_of(self.status, self.governor.plan, self._reason)
        self._courier.report = replace(self._courier.report, status=status)

    def _progress(self) -> object:
        return [(replace(relay.account), relay.miner.memory) for relay in self._relays]

    def _has_news(self) -> bool:
        """Whether the models have changed, and either the timer is up or one has integrated."""
        is_timed = any(getattr(relay.task, "window", None) for relay in self._relays)
        if not self._relays[0].account.received or (
            self._progress() == self._offered and not is_timed
        ):
            return False
        if (waited := time.monotonic() - self._offered_at) >= self._every:
            return True
        integrations = [relay.miner.integrations for relay in self._relays]
        return waited >= self._every / _UPLOADS_A_PERIOD and integrations != self._integrations

    def _offer(self) -> None:
        # If this agent is lost, another goes on from its last commit: no upload may be past that.
        if self.intake.feed.shared and self._state() != self._saved_state:
            self._try_saving()
            if self._state() != self._saved_state:
                return
        self._turn += 1
        self._offered, self._offered_at = self._progress(), time.monotonic()
        self._integrations = [relay.miner.integrations for relay in self._relays]
        pipelines = [relay.to_bytes() for relay in self._relays]
        self._courier.snapshots = Snapshots((*self._durable, self._turn), pipelines)
        self._courier.wake()

    def _fold(self) -> None:
        """Take in a new download, and share each budget between the two models."""
        folded, plan, share = self._folded, self.governor.plan, self._server.fold
        if (fleet := self._courier.fleet) is not self._fleet and fleet is not None:
            self._fleet = fleet
            try:
                folded.take(fleet)
            except TamisError as error:
                log.warning("the fleet's model cannot be used: %s", error)
            self.outputs.renew()
        part = plan.memory / self.job.limits.memory
        budgets = [int(lane.budget * part) for lane in self.intake.lanes]
        # A file's model must not depend on when a download happens to come.
        if self.intake.feed.live or self.intake.feed.ended:
            self._courier.fleet_sizes = [int(budget * share) for budget in budgets if share]
        for lane, budget in zip(self.intake.lanes, budgets, strict=True):
            folded.fit(lane.place, int(budget * share))
            if (own := 1 - share * bool(folded.miners[lane.place])) != lane.own_share:
                log.info(
                    "%s: the fleet's model has %.0f%% of the memory", lane.name, 100 - 100 * own
                )
                lane.own_share = own
                lane.follow(plan, part)
            folded.fit(lane.place, budget - lane.pipeline.miner.memory)

    def _predict(self, lane: Lane, mined: Mined) -> None:
        if self.job.output.predictions is not None:
            self.outputs.predictions(lane, self._folded.advise(lane.place, lane.pipeline, mined))

    def _consider_moving(self) -> None:
        if self._courier.has_lost_job:
            log.warning("this job has moved to another agent, so this copy of it stops")
            self.given_to = []
        elif (reply := self._courier.reply) and (peers := self._departure.peers(self, reply)):
            cause = "it was asked to" if reply.move_to else "the battery is at its floor"
            log.info("moving the job to %s: %s", " or ".join(peer.name for peer in peers), cause)
            self.outputs.event("moving", to=[peer.name for peer in peers], reason=cause)
            # If no peer comes for it, this device may take it again once it has recovered.
            itself = [] if reply.move_to else [self.folder.identity]
            self.given_to = [*(peer.id for peer in peers), *itself]
            self.header.epoch = max(self.header.epoch, reply.stamp[0] if reply.stamp else 0)
        self.stopping |= self.given_to is not None

    def _give_up(self, to: list[str]) -> None:
        self.intake.feed.stop()
        if to:
            self.save()  # so that a source which others share learns what the job has mined
        self.header.epoch += 1
        self.header.given_to = to
        self.folder.write(self.checkpoint(with_unmined=True))
