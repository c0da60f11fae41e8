"""Sending a job that was given up, and standing by to take one. See `tamis.server.moves`."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil
from msgspec.structs import replace

from tamis.agent.fleet.link import Link
from tamis.agent.fleet.reports import first_report
from tamis.agent.intake import Intake
from tamis.agent.job import Job
from tamis.agent.log import Complaints, log
from tamis.agent.optimizer import first_plan, next_plan
from tamis.agent.probes import Probe
from tamis.agent.runner import Agent
from tamis.agent.state import Checkpoint, StateFolder
from tamis.agent.warming import shed_compiler, warm
from tamis.core.errors import InputError, TamisError
from tamis.wire.client import Unreachable
from tamis.wire.messages import Claim, Parcel, Peer, Refusal, Reply, Report, Status
from tamis.wire.packets import pack, unpack

_PARCEL_SECONDS = 60
_PARCEL_SHARE = 0.75
_RETRY_SECONDS = 1.0
_NAP_SECONDS = 0.1


class Departure:
    """Decides whether a running job should leave now."""

    def __init__(self, allowed: list[str] | None) -> None:
        self._allowed, self._said, self._retry_at = allowed, "", 0.0

    def peers(self, agent: Agent, reply: Reply) -> list[Peer]:
        """Return the agents to give the job to, or none if it stays."""
        is_wanted = reply.move_to or agent.governor.plan.asks_for == "device"
        if not is_wanted or time.monotonic() < self._retry_at:
            return []
        peers = [
            peer for peer in reply.peers if not peer.unfit and reply.move_to in (None, peer.id)
        ]
        if self._allowed is not None:
            peers = [peer for peer in peers if {peer.id, peer.name} & set(self._allowed)]
        if not agent.intake.feed.portable:
            cause = f"only this device can read {agent.intake.feed.name}"
        elif not peers:
            cause = "no agent that may take it stands by"
        elif _fits_a_parcel(agent, reply):
            return peers
        else:
            cause, self._retry_at = "it is larger than the server takes", time.monotonic() + 5
        if cause != self._said:
            log.warning("the job cannot move, and goes on here: %s", cause)
        self._said = cause
        return []


def _fits_a_parcel(agent: Agent, reply: Reply) -> bool:
    """Once a job is given up it cannot be taken back, so there is a margin for its last rows."""
    intake = agent.intake
    parts = [intake.feed.unmined(), *(lane.pipeline.to_bytes() for lane in intake.lanes)]
    if sum(map(len, parts)) > _PARCEL_SHARE * reply.most_unpacked:
        return False
    return len(pack({}, parts)) <= _PARCEL_SHARE * reply.most_body


class Idle:
    """An agent that holds its state folder and mines nothing."""

    def __init__(
        self, job: Job, folder: StateFolder, link: Link, probe: Probe, stopping: Callable[[], bool]
    ) -> None:
        self._job, self._folder, self._link, self._probe = job, folder, link, probe
        self._stopping, self._complaints = stopping, Complaints()
        self._report = first_report(job, Intake(job).feed, link.name)

    def send(self, checkpoint: Checkpoint) -> bool:
        """Hand the server a job that was given up. Return whether that is done."""
        header = checkpoint.header
        report = replace(self._report, lineage=header.lineage, job=header.job)
        packet = pack(Parcel(report, header.epoch, header.given_to or []), [checkpoint.to_bytes()])
        while True:
            try:
                self._link.send("POST", "/api/parcels", packet, _PARCEL_SECONDS)
                break
            except (Refusal, Unreachable) as error:
                if isinstance(error, Refusal) and error.status == 410:  # an earlier try arrived
                    break
                self._complaints.warn(f"the job is given up, and not yet sent: {error}")
            if not self._wait(_RETRY_SECONDS):
                return False
        self._folder.write(replace(checkpoint, header=replace(header, given_to=[])))
        log.info("the job has left this device")
        return True

    def receive(self) -> bool:
        """Stand by until a job is this agent's checkpoint. Return False if it was stopped first."""
        job, link = self._job, self._link
        for task in job.tasks:  # the job's source is not read while kernels load
            warm(task, predictions=job.output.predictions is not None)
        shed_compiler()
        plan, pause, is_known = first_plan(job.limits, self._probe.measure(0, 0)), 0.0, False
        while self._wait(pause):
            resources = self._probe.measure(0, 0)
            plan, pause = next_plan(plan, job.limits, resources, None), _RETRY_SECONDS
            status = Status(
                cpu_allowed=plan.cpu,
                rss=psutil.Process().memory_info().rss,
                battery=resources.battery,
                bandwidth=link.bandwidth,
                asks_for=plan.asks_for,
            )
            try:
                reply = link.tell("/api/reports", replace(self._report, status=status))
                if not is_known:
                    log.info("standing by for job %r at %s", job.name, link.url)
                if reply.parcel:
                    self._take(reply.parcel)
                    return True
                pause, is_known = min(max(reply.pause / 2, _NAP_SECONDS), 30), True
                if link.bandwidth is None:
                    link.measure(closely=False)
            except TamisError as error:
                self._complaints.warn(f"standing by: {error}")
        with suppress(TamisError):
            link.tell("/api/reports", replace(self._report, stopped=True), 1)
        return False

    def _take(self, lineage: str) -> None:
        path = f"/api/lineages/{lineage}"
        packet = self._link.send("GET", f"{path}/parcel", timeout=_PARCEL_SECONDS)
        parcel, parts = unpack(packet, Parcel)
        checkpoint = Checkpoint.from_bytes(b"".join(parts))
        self._check(checkpoint, parcel.report, lineage)
        self._link.send("POST", f"{path}/claim", Claim(parcel.epoch))
        for file in self._folder.path.glob("spool*"):  # of a job that has left
            file.unlink()
        header = replace(checkpoint.header, epoch=parcel.epoch, given_to=None)
        self._folder.write(replace(checkpoint, header=header))
        log.info("took the job from %s", parcel.report.name)

    def _check(self, checkpoint: Checkpoint, sender: Report, lineage: str) -> None:
        """Refuse all but this agent's own job. A parcel gives only models, rows and a position."""
        header, own = checkpoint.header, self._report
        if (header.job, header.lineage) != (own.job, lineage):
            raise InputError(f"refusing job {header.job!r}, which is not this agent's")
        if not own.portable or sender.source != own.source:
            raise InputError(f"refusing a job that reads {sender.source}")
        Intake(self._job).restore(checkpoint)

    def _wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._stopping() and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_SECONDS))
        return not self._stopping()
