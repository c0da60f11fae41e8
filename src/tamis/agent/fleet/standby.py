"""A device whose job may come and go: it stands by, mines, hands over, and stands by again."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

import psutil
from msgspec.structs import replace

from tamis.agent.fleet.copies import begin_own_lineage, is_copy
from tamis.agent.fleet.link import Link, enrolment_key, open_links
from tamis.agent.fleet.member import Member
from tamis.agent.fleet.reports import first_report
from tamis.agent.governor import probe_for
from tamis.agent.ingest import Ingest
from tamis.agent.job import Job, Server, load_job
from tamis.agent.log import Complaints, log
from tamis.agent.optimizer import Resources, first_plan, next_plan
from tamis.agent.probes import Probe
from tamis.agent.state import Checkpoint, StateFolder, read_checkpoint
from tamis.agent.warming import shed_compiler, warm
from tamis.core.errors import InputError, TamisError
from tamis.pipeline.settings import within
from tamis.wire.client import Client, Unreachable
from tamis.wire.messages import Claim, Parcel, Refusal, Report, Status
from tamis.wire.packets import pack, unpack

_PARCEL_SECONDS = 60
_RETRY_SECONDS = 1.0
_NAP_SECONDS = 0.1


def check_membership(job: Job, server: Server) -> None:
    """Refuse, before anything is written, a `[server]` table that cannot work."""
    with within("[server]"):
        for url in server.url:
            Client(url, ca=job.folder / server.ca if server.ca else None).close()
        if server.standby and not (feed := Ingest(job).feed).portable:
            raise InputError(f"no job can move here: only one device can read {feed.name}")


def lacks_token(job: Job, server: Server) -> str | None:
    """Say why the agent could not enrol from this environment, if it could not."""
    try:
        enrolment_key(job, server)
    except InputError as error:
        return str(error)
    return None


def members(job: Job, server: Server, stopping: Callable[[], bool]) -> Iterator[Member]:
    """Yield an agent whenever this device holds the job. Enter and run each before the next."""
    with within("[server]"):
        enrolment_key(job, server)
    probe = _ContinuousProbe(probe_for(job))
    while _await_job(job, server, probe, stopping):
        yield (member := Member(job, server, probe))
        if member.given_to is None and (stopping() or not member.is_copy):
            return
        with suppress(TamisError):  # its budget may have been changed while it ran
            job = load_job(job.path)


def _await_job(job: Job, server: Server, probe: Probe, stopping: Callable[[], bool]) -> bool:
    """Finish any move, and stand by while there is no job. Return whether there is one."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(StateFolder(job.state)))
        saved = read_checkpoint(job.state)
        if not saved and not server.standby:
            return True
        links = [
            stack.enter_context(closing(one)) for one in open_links(job, server, folder.identity)
        ]
        if saved and saved.header.given_to is None:
            if is_copy(job, saved, links[0], stopping):
                begin_own_lineage(job, server, folder, saved)
            return True
        standby = Standby(job, folder, links[0], probe, stopping)
        if saved and saved.header.given_to and not standby.send(saved):
            return False
        return standby.receive()


class Standby:
    """An agent that holds its state folder and mines nothing."""

    def __init__(
        self, job: Job, folder: StateFolder, link: Link, probe: Probe, stopping: Callable[[], bool]
    ) -> None:
        self._job, self._folder, self._link, self._probe = job, folder, link, probe
        self._stopping, self._complaints = stopping, Complaints()
        self._report = first_report(job, Ingest(job).feed, link.name)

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
            warm(task)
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
        if not (changes := Ingest(self._job).restore(checkpoint)).is_same:
            raise InputError(f"refusing a job that differs: {'; '.join(changes.notes)}")

    def _wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._stopping() and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_SECONDS))
        return not self._stopping()


class _ContinuousProbe:
    """A probe whose time goes on from one turn to the next, so that a trace is played once."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._began = probe, 0.0

    def measure(self, seconds: float, held: int) -> Resources:
        self._began = self._began or time.monotonic()
        return self._probe.measure(time.monotonic() - self._began, held)
