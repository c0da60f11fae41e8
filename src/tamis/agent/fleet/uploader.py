"""The thread that talks to the servers, so that mining never waits for one."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from tamis.agent.fleet.link import Link
from tamis.agent.log import Complaints, log
from tamis.wire.client import Unreachable
from tamis.wire.messages import Refusal, Reply, Report, Stamp, Upload
from tamis.wire.packets import pack, unpack

_UPLOAD_SECONDS = 120
_LAST_FETCH_SECONDS = 15
_RETRY_SECONDS = (0.25, 5.0)
_REFUSED_SECONDS = 30
_LOOK_SECONDS = 30


class Snapshots(NamedTuple):
    """A job's pipelines at one moment."""

    stamp: Stamp
    pipelines: list[bytes]


class Uploader:
    """The agent sets what is to be sent and reads what came; each value is replaced whole.

    It keeps no queue. It compares what the server says that it has with the newest snapshots,
    so whatever was lost or missed while offline, one upload catches up.
    """

    def __init__(self, links: list[Link], report: Report, every: float, probes: bool) -> None:
        self.links, self.home, self.report = links, links[0], report
        self.snapshots: Snapshots | None = None
        self.fleet_sizes: list[int] = []
        """The bytes that each miner can spare for the fleet's model, if it wants one."""
        self.wants_bandwidth = False
        self.reply: Reply | None = None
        """The last one, while the server answers."""
        self.fleet: list[bytes] | None = None
        self.has_lost_job = self._has_rival = False
        self._every, self._probes = every, probes
        self._heard, self._fetched, self._was_reached = 0.0, -1, False
        self._fetch_at = self._upload_at = self._look_at = 0.0
        self._complaints, self._wake, self._stopping = Complaints(), threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="uploader", daemon=True)
        self._fetcher = threading.Thread()

    def start(self) -> None:
        """Start the thread."""
        self._thread.start()

    def wake(self) -> None:
        """Have it go now."""
        self._wake.set()

    def stop(self) -> None:
        """Let the thread end. What it is still sending can only be late, which is harmless."""
        self._stopping = True
        self.wake()

    def deliver_last(self) -> None:
        """After `stop`, send the last snapshots and report, from the caller's thread."""
        self.report, self._upload_at = replace(self.report, stopped=True), 0
        for patience in (1, 2, 4, 0):
            try:
                if not self._heard:  # only a run that has heard from the server can be its rival
                    self._tell("/api/reports", self._current())
                self._upload(self._tell("/api/reports", self._current()))
            except (Refusal, Unreachable) as error:
                if patience and isinstance(error, Refusal) and error.status == 429:
                    time.sleep(patience)
                    continue
                log.warning("the model is saved, but not uploaded: %s", self._about(error))
            return

    def fetch_last(self) -> None:
        """After `deliver_last`, take what the fleet has learnt, from the caller's thread."""
        if self.reply and self.fleet_sizes:
            self._fetch(self.reply, _LAST_FETCH_SECONDS)

    def _run(self) -> None:
        retry = _RETRY_SECONDS[0]
        while not self._stopping:
            self._wake.clear()
            try:
                pause, retry = self._round(), _RETRY_SECONDS[0]
            except (Refusal, Unreachable) as error:
                pause, retry = retry, min(2 * retry, _RETRY_SECONDS[1])
                self._trouble(error)
            self._look()
            self._wake.wait(pause)

    def _round(self) -> float:
        reply = self._tell("/api/reports", self._current())
        if not self._was_reached:
            self._was_reached = True
            log.info("reporting to %s as %s", self.home.url, self.home.name)
        self._upload(reply)
        is_due = self.fleet_sizes and time.monotonic() >= self._fetch_at
        if is_due and reply.fleet != self._fetched and not self._fetcher.is_alive():
            # Merging may take the server long, and reports must go on meanwhile.
            self._fetcher = threading.Thread(target=self._fetch, args=[reply], daemon=True)
            self._fetcher.start()
        return min(max(reply.pause, 0.1), 60)

    def _current(self) -> Report:
        report = self.report
        status = replace(report.status, bandwidth=self.home.bandwidth)
        return replace(report, heard=self._heard, status=status)

    def _tell(self, path: str, body: Report | bytes, *timeout: float) -> Reply:
        try:
            reply = self.home.tell(path, body, *timeout)
        except (Refusal, Unreachable):
            self.reply = None
            raise
        self.reply, self._heard = reply, reply.now
        if reply.conflict and not self._has_rival:
            log.warning(
                "the fleet has a newer model of this lineage, as when a state folder is restored; "
                "it keeps that one until this agent has passed it"
            )
        self._has_rival = reply.conflict
        return reply

    def _upload(self, reply: Reply) -> None:
        snapshots = self.snapshots
        if reply.is_copy or not snapshots or (reply.stamp and reply.stamp >= snapshots.stamp):
            return
        if time.monotonic() < self._upload_at:
            return
        packet = pack(Upload(self._current(), snapshots.stamp), snapshots.pipelines)
        try:
            self._tell("/api/uploads", packet, _UPLOAD_SECONDS)
        except Refusal as refusal:
            self._upload_at = time.monotonic() + _REFUSED_SECONDS * (refusal.status != 429)
            raise

    def _fetch(self, reply: Reply, timeout: float = _UPLOAD_SECONDS) -> None:
        sizes = self.fleet_sizes
        query = "&".join(f"size={size}" for size in sizes)
        path = f"/api/lineages/{self.report.lineage}/others?{query}"
        try:
            packet = self.home.send("GET", path, timeout=timeout) if reply.fleet else pack({})
            self.fleet, self._fetched = unpack(packet, dict, sum(sizes) + (1 << 20))[1], reply.fleet
        except (Refusal, Unreachable) as error:
            self._trouble(error)
        # Each answer costs the server some merges, so a large fleet asks seldom.
        self._fetch_at = time.monotonic() + max(self._every, reply.members - 2) * bool(reply.fleet)

    def _look(self) -> None:
        """Find which servers answer, and measure the way to each when that matters."""
        now = time.monotonic()
        if is_due := now >= self._look_at:
            self._look_at = now + _LOOK_SECONDS
        for link in self.links * (self._probes and not self._stopping):
            is_wanted = self.wants_bandwidth and now > link.measured_at + _LOOK_SECONDS
            if link is self.home and not link.answers:
                continue
            with suppress(Refusal, Unreachable):
                if is_wanted:
                    link.measured_at = now
                    link.measure(closely=True)
                elif link.bandwidth is None and (is_due or link.answers):
                    link.measure(closely=False)
                elif is_due:
                    link.ping()
            if is_wanted and not link.answers:
                link.measured_at -= _LOOK_SECONDS - _RETRY_SECONDS[1]

    def _trouble(self, error: Refusal | Unreachable) -> None:
        if isinstance(error, Refusal) and error.status == 410:
            self.has_lost_job = True
        elif isinstance(error, Refusal):
            if error.status != 429:
                self._complaints.warn(self._about(error))
        elif not self._stopping:
            self._was_reached = False
            self._complaints.warn(f"{error}; mining goes on")

    def _about(self, error: Refusal | Unreachable) -> str:
        return f"{self.home.url} refused: {error}" if isinstance(error, Refusal) else str(error)
