"""Copies of one state folder, as on cloned SD cards. The fleet must count their rows once."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from tamis.agent.fleet.link import TOKEN_FILE, Link, enrolment_key
from tamis.agent.fleet.reports import first_report
from tamis.agent.ingest import Ingest
from tamis.agent.job import Job, Server
from tamis.agent.log import log
from tamis.agent.state import Checkpoint, StateFolder
from tamis.wire.client import Unreachable
from tamis.wire.messages import Refusal

_ANSWER_SECONDS = 2.0
_RIVAL_SECONDS = 30


def is_copy(job: Job, saved: Checkpoint, link: Link, stopping: Callable[[], bool]) -> bool:
    """Ask the server, before any row is mined, whether the lineage goes on somewhere else.

    A rival that reports once more is alive. One that does not was this agent, before a crash.
    """
    report = first_report(job, Ingest(job).feed, link.name)
    arrived = saved.header.arrival_at(report.device)
    report = replace(report, lineage=saved.header.lineage, arrived=arrived, starting=True)
    deadline, first = time.monotonic() + _RIVAL_SECONDS, None
    with suppress(Refusal, Unreachable):
        while time.monotonic() < deadline and not stopping():
            reply = link.tell("/api/reports", report, _ANSWER_SECONDS)
            if reply.is_copy or reply.rival is None:
                return reply.is_copy
            if reply.rival != (first := first or reply.rival):
                return True
            time.sleep(0.2)
    return False


def begin_own_lineage(job: Job, server: Server, folder: StateFolder, saved: Checkpoint) -> None:
    """Go on from the same place in the source, with none of the original's rows in a model."""
    kept, old = folder.history.keep(), saved.header
    taken = old.taken or saved.open_pipelines()[0].account.received
    header = replace(old, lineage=uuid.uuid4().hex, recipe=job.recipe, taken=taken)
    blank = [branch.pipeline.to_bytes() for branch in Ingest(job).branches]
    folder.write(replace(saved, header=header, pipelines=blank, alerts=b""))
    if enrolment_key(job, server):  # or else it could not enrol, and stays the same agent
        for name in ("identity", TOKEN_FILE):
            (folder.path / name).unlink()
    log.warning(
        "this state folder was cloned from one that is in use, so it takes a lineage of its own. "
        "Its models start afresh beside the fleet's, and copy %d has them as they were",
        kept.number,
    )
