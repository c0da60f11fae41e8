"""One process's turns at a job that may come and go: stand by, mine, hand over, stand by again."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

from tamis.agent.fleet.link import enrolment_key, open_links
from tamis.agent.fleet.member import Member
from tamis.agent.fleet.moving import Idle
from tamis.agent.fleet.settings import Server
from tamis.agent.governor import probe_for
from tamis.agent.intake import Intake
from tamis.agent.job import Job, load_job
from tamis.agent.optimizer import Resources
from tamis.agent.probes import Probe
from tamis.agent.state import StateFolder, read_checkpoint
from tamis.core.errors import InputError, TamisError
from tamis.pipeline.settings import within
from tamis.wire.client import Client


def check_membership(job: Job, server: Server) -> None:
    """Refuse, before anything is written, a `[server]` table that cannot work."""
    with within("[server]"):
        for url in server.url:
            Client(url, ca=job.folder / server.ca if server.ca else None).close()
        if server.standby and not (feed := Intake(job).feed).portable:
            raise InputError(f"no job can move here: only one device can read {feed.name}")


def lacks_token(job: Job, server: Server) -> str | None:
    """Say why the agent could not enrol from this environment, if it could not."""
    try:
        enrolment_key(job, server)
    except InputError as error:
        return str(error)
    return None


def shifts(job: Job, server: Server, stopping: Callable[[], bool]) -> Iterator[Member]:
    """Yield an agent whenever this device holds the job. Enter and run each before the next."""
    with within("[server]"):
        enrolment_key(job, server)
    probe = _Unbroken(probe_for(job))
    while _await_job(job, server, probe, stopping):
        yield (member := Member(job, server, probe))
        if member.given_to is None:
            return
        with suppress(TamisError):  # its budget may have been changed while it ran
            job = load_job(job.path)


def _await_job(job: Job, server: Server, probe: Probe, stopping: Callable[[], bool]) -> bool:
    """Finish any move, and stand by while there is no job. Return whether there is one."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(StateFolder(job.state)))
        saved = read_checkpoint(job.state)
        if saved.header.given_to is None if saved else not server.standby:
            return True
        links = [
            stack.enter_context(closing(one)) for one in open_links(job, server, folder.identity)
        ]
        idle = Idle(job, folder, links[0], probe, stopping)
        if saved and saved.header.given_to and not idle.send(saved):
            return False
        return idle.receive()


class _Unbroken:
    """A probe whose time goes on from one turn to the next, so that a trace is played once."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self._began = probe, 0.0

    def measure(self, seconds: float, held: int) -> Resources:
        self._began = self._began or time.monotonic()
        return self._probe.measure(time.monotonic() - self._began, held)
