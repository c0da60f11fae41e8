"""The agent's loop: rest, mine a moment, and once a frame plan, report and save."""

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from msgspec.structs import replace as replace_fields

from tamis.agent.governor import Governor
from tamis.agent.ingest import Ingest
from tamis.agent.job import Job, load_job
from tamis.agent.log import Complaints, log
from tamis.agent.outputs import Outputs
from tamis.agent.probes import Probe
from tamis.agent.state import Checkpoint, Header, StateFolder, read_checkpoint, summary
from tamis.agent.warming import shed_compiler, warm
from tamis.core.errors import InputError, TamisError
from tamis.core.units import parse_size

_LONGEST_WAIT = 0.5
_DRAIN_SECONDS = 10
_UPTIME_PER_CHECKPOINT = 20
_LIVE_BUDGET = ("memory", "cpu", "battery", "error", "over", "frame")


class Agent:
    r"""Runs a job. Building one checks the job; entering it takes the state folder and the source.

    >>> folder = getfixture("tmp_path")
    >>> _ = (folder / "doors.csv").write_text("door\nA\nB\nA\n")
    >>> _ = (folder / "job.toml").write_text(
    ...     'source.file = "doors.csv"\n[[mine]]\ntask = "frequent"\nitem = "door"'
    ... )
    >>> with Agent(load_job(folder / "job.toml")) as agent:
    ...     agent.run()
    ...     agent.summary()["miners"][0]["items"][0]
    {'item': 'A', 'count': 2, 'lower': 2, 'upper': 2}
    """

    def __init__(self, job: Job, probe: Probe | None = None) -> None:
        self.job, self.ingest = job, Ingest(job)
        self.governor = Governor(job, self.ingest, probe)
        self.outputs = Outputs(job, self.ingest.branches)
        self.ingest.on_mined = self.outputs.predictions
        self.on_frame: list[Callable[[Agent], None]] = []
        """Called after each plan, when models, accounts and the source's position agree."""
        self.status: dict[str, Any] = {}
        """The last frame's measurements. It is replaced whole, so any thread may read it."""
        self.stopping = False
        self._metrics = None
        if job.output.metrics is not None:
            from tamis.agent.metrics import Metrics

            self._metrics = Metrics(job.output.metrics, job.name, lambda: self.status)
        self._resources, self._complaints = ExitStack(), Complaints()
        self._saved_state: object = None
        self._job_stamp, self._saved_at = self._stamp(), 0.0

    def check_state(self) -> Checkpoint | None:
        """Take the models of the last checkpoint, if there is one and the job still fits it."""
        if saved := read_checkpoint(self.job.state):
            self.ingest.restore(saved)
        return saved

    def __enter__(self) -> Self:
        job, ingest = self.job, self.ingest
        with ExitStack() as stack:
            self.folder = StateFolder(job.state)
            stack.callback(self.folder.close)
            saved = self.check_state()
            if saved and saved.header.given_to is not None:
                raise InputError(f"the job in {job.state} has been given to another device")
            fresh = Header(job=job.name, lineage=uuid.uuid4().hex, recipe=job.recipe, source="")
            self.header = replace_fields(
                saved.header if saved else fresh,
                job=job.name,
                recipe=job.recipe,
                source=ingest.feed.name,
            )
            ingest.open(self.header.lineage, saved.unmined if saved else b"")
            stack.callback(ingest.feed.close)
            self.outputs.open()
            stack.callback(self.outputs.close)
            # A broker's session is named after the lineage, which must therefore outlive a crash.
            if saved.unmined if saved else ingest.feed.of_messages:
                self.save()
            ingest.feed.subscribe()  # before any compiling, so that the broker keeps what comes
            self._warm()
            self.governor.start()
            stack.callback(self.governor.stop)
            self._began = time.monotonic()
            self._announce()
            if self._metrics:
                log.info("serving metrics on port %d", self._metrics.open())
                stack.callback(self._metrics.close)
            self._resources = stack.pop_all()
        log.info("%s %s", "going on with" if saved else "mining", ingest.feed.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def stop(self) -> None:
        """Have `run` drain, save and return. A signal handler or another thread may call it."""
        self.stopping = True

    def run(self) -> None:
        """Mine until the source ends or `stop` is called. After an error, nothing more is saved."""
        governor, ingest, feed = self.governor, self.ingest, self.ingest.feed
        feed.checkpoint = self._mine_and_save
        frame_end = time.monotonic() + governor.frame_seconds
        while not (self.stopping or feed.ended or self.outputs.reader_left):
            if self._reload():
                frame_end = time.monotonic()
            elif governor.rest() and time.monotonic() < frame_end + governor.frame_seconds / 4:
                continue
            if (left := frame_end - time.monotonic()) > 0:
                ingest.step(min(left, _LONGEST_WAIT), governor.plan.cpu, governor.plan.k)
            else:
                self._end_frame()
                frame_end = max(frame_end, time.monotonic() - 0.5 * governor.frame_seconds)
                frame_end += governor.frame_seconds
            if feed.wants_checkpoint and time.monotonic() > self._saved_at + 0.05:
                self._try_saving()
        self._finish()

    def checkpoint(self, *, with_unmined: bool = False) -> Checkpoint:
        """Return the job as it stands. `with_unmined` adds the queued rows, for another device."""
        ingest, header = self.ingest, self.header
        status = {key: value for key, value in self.status.items() if key != "miners"}
        header.position, header.status = ingest.feed.position(), {"status": status}
        header.queued, header.sequence = ingest.queued, header.sequence + 1
        return Checkpoint(
            replace_fields(header),
            [branch.pipeline.to_bytes() for branch in ingest.branches],
            ingest.decoder.to_bytes(),
            ingest.feed.unmined() if with_unmined else b"",
        )

    def save(self) -> None:
        """Commit, in the one order that loses nothing whatever step a crash follows.

        1. The feed makes safe what it has taken in, and gives its position.
        2. Models and position replace the last checkpoint, atomically.
        3. Only then does the feed forget what lies before that position.
        """
        self._saved_at = time.monotonic()
        self.folder.write(self.checkpoint())
        self.ingest.feed.saved()
        self._saved_state = self._state()

    def summary(self) -> dict[str, Any]:
        """Return what `tamis inspect` would print after a checkpoint now."""
        header = replace_fields(self.header, queued=self.ingest.queued)
        return summary(header, [branch.pipeline for branch in self.ingest.branches])

    def _mine_and_save(self) -> None:
        self.ingest.mine_gathered()
        self._try_saving()

    def _warm(self) -> None:
        shed_compiler()
        if self.ingest.feed.live:
            for branch in self.ingest.branches:
                warm(branch.pipeline.task)
            shed_compiler()

    def _end_frame(self) -> None:
        self.ingest.tick()
        power = self.governor.plan.power
        self.governor.end_frame()
        self._announce()
        self.outputs.report(self.ingest.queued)
        # A young agent saves often, for whoever is watching; an old one seldom, to spare flash.
        now = time.monotonic()
        due = min((now - self._began) / _UPTIME_PER_CHECKPOINT, self.job.checkpoint_seconds)
        if power != self.governor.plan.power == "floor" or (
            now - self._saved_at >= due and self._state() != self._saved_state
        ):
            self._try_saving()
        for hook in self.on_frame:
            hook(self)

    def _announce(self) -> None:
        plan, overloaded = self.governor.plan, self.status.get("overloaded", False)
        self.outputs.cpu = plan.cpu
        self.status = self.governor.status() | {"dropped_output": self.outputs.dropped}
        for reason in plan.reasons:
            log.info("%s", reason)
            fields = ("memory", "cpu", "coarsened", "k", "asks_for")
            self.outputs.event("plan", reason=reason, **{key: getattr(plan, key) for key in fields})
        if overloaded != self.status["overloaded"]:
            self.outputs.event("overload over" if overloaded else "overload")

    def _finish(self) -> None:
        ingest, plan, deadline = self.ingest, self.governor.plan, time.monotonic() + _DRAIN_SECONDS
        if not ingest.feed.ended:
            ingest.feed.stop()
            if ingest.feed.backlog:
                self._try_saving()  # in case whoever stops the agent has less patience
            while ingest.step(0, 1.0, plan.k) and time.monotonic() < deadline:
                pass
        ingest.tick()
        tally, account = ingest.branches[0].tally, ingest.branches[0].pipeline.account
        if ingest.feed.ended:
            tally.check_any_used(account.rejected, account.received)
        self.governor.plan = replace_fields(plan, reasons=())
        self._announce()
        self.save()
        self.outputs.report(ingest.queued, last=True)
        if ingest.feed.ended:
            tally.check_most_used(account.rejected, account.received)

    def _state(self) -> object:
        """Return what changes whenever a checkpoint would."""
        plain = [self.status.get(key) for key in ("overloaded", "asks_for", "k")]
        for branch in self.ingest.branches:
            plain += [replace_fields(branch.pipeline.account), branch.pipeline.miner.memory]
        return self.ingest.queued, plain

    def _try_saving(self) -> None:
        try:
            self.save()
        except InputError as error:
            self._complaints.warn(f"{error}; the last checkpoint is kept")

    def _stamp(self) -> object:
        try:
            status = self.job.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _reload(self) -> bool:
        """Take a new budget from the job file, if that has changed. Return whether it did."""
        if (stamp := self._stamp()) in (self._job_stamp, None):
            return False
        self._job_stamp, old = stamp, self.job
        try:
            new = load_job(old.path)
            if changes := new.recipe.changes_from(old.recipe):
                raise InputError(f"it changes {' and '.join(changes)}")
            sieves = [old.recipe.sieve_for(task, new.limits.error) for task in new.tasks]
        except TamisError as error:
            log.warning("the job file's change is not taken: %s", error)
            return False
        budget = replace(old.budget, **{key: getattr(new.budget, key) for key in _LIVE_BUDGET})
        self.job = self.governor.job = replace(old, budget=budget, limits=new.limits)
        for branch, task, sieve in zip(self.ingest.branches, new.tasks, sieves, strict=True):
            branch.budget = parse_size(task.memory or 0)
            if new.limits.error != old.limits.error:
                branch.pipeline.sieve = sieve
        log.info("took the job file's [budget]; any other change needs a restart")
        return True
