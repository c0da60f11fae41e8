"""The agent's loop: rest, mine a moment, and once a frame plan, report and save."""

import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from msgspec.structs import replace as replace_fields

from tamis.agent.alerts.delivery import Alerting
from tamis.agent.alerts.incidents import Alerts
from tamis.agent.branch import Branch
from tamis.agent.changes import Changes
from tamis.agent.governor import Governor
from tamis.agent.ingest import Ingest
from tamis.agent.job import Job, load_job
from tamis.agent.log import Complaints, log
from tamis.agent.orders import Accept, Order, answer_orders, carry_out
from tamis.agent.outputs import Outputs
from tamis.agent.probes import Probe
from tamis.agent.requests import Requests
from tamis.agent.saving import SaveSchedule
from tamis.agent.state import Checkpoint, Header, StateFolder, read_checkpoint, summary
from tamis.agent.warming import shed_compiler, warm
from tamis.core.errors import InputError, TamisError
from tamis.core.files import is_disk_full
from tamis.core.task import Mined
from tamis.core.units import parse_size

T = TypeVar("T")
_LONGEST_WAIT, _LONGEST_WAIT_IF_ASKED = 0.5, 0.025
_DRAIN_SECONDS = 10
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
        self.ingest.on_mined, self._requests = self._mined, None
        if job.output.requests is not None:
            self._requests = Requests(job, job.output.requests, self.ingest.branches)
        self.changes = Changes([], is_same=True)
        """What it has kept of the checkpoint that it started from."""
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
        self._job_stamp, self._saved_alerts = self._stamp(), 0

    def check_state(self) -> Checkpoint | None:
        """Take what still applies of the last checkpoint, if there is one. Nothing is written."""
        if saved := read_checkpoint(self.job.state):
            self.changes = self.ingest.restore(saved)
        return saved

    def __enter__(self) -> Self:
        job, ingest = self.job, self.ingest
        with ExitStack() as stack:
            self.folder = self._given_room(lambda: StateFolder(job.state))
            stack.callback(self.folder.close)
            saved = self._take_state()
            self._given_room(lambda: ingest.open(self.header.lineage, saved.unmined))
            stack.callback(ingest.feed.close)
            self._given_room(lambda: ingest.records.open(self.header.lineage, self.header.records))
            self._given_room(self.outputs.open)
            stack.callback(self.outputs.close)
            self._start_alerting(saved.alerts)
            stack.callback(self.alerting.close)
            self._saves = SaveSchedule(job.checkpoint_seconds, ingest.feed.can_replay)
            # The lineage names a broker's session and the alerts, so it must outlive a crash.
            is_named = ingest.feed.of_messages or job.output.has_alerts
            if saved.unmined or not self.changes.is_same or (is_named and not saved.pipelines):
                self._given_room(self.save)
            ingest.feed.subscribe()  # before any compiling, so that the broker keeps what comes
            self._warm()
            self.governor.start()
            stack.callback(self.governor.stop)
            self._announce()
            if self._requests:
                self._requests.open()
                stack.callback(self._requests.close)
            if self._metrics:
                self._metrics.measure(ingest.pipelines, self.governor.plan.cpu)
                log.info("serving metrics on port %d", self._metrics.open())
                stack.callback(self._metrics.close)
            self._resources = stack.pop_all()
        log.info("%s %s", "going on with" if saved.pipelines else "mining", ingest.feed.name)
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
        longest = _LONGEST_WAIT_IF_ASKED if self._requests else _LONGEST_WAIT
        look_at = 0.0
        frame_end = time.monotonic() + governor.frame_seconds
        while not (self.stopping or feed.ended or self.outputs.reader_left):
            if is_time_to_look := time.monotonic() >= look_at:
                look_at = time.monotonic() + min(governor.frame_seconds, _LONGEST_WAIT) / 2
                self.alerting.tick(feed.connected)
                answer_orders(self.job.state, self.obey)
            if self._requests:
                self._requests.answer()
            if is_time_to_look and self._reload():
                frame_end = time.monotonic()
            elif governor.rest() and time.monotonic() < frame_end + governor.frame_seconds / 4:
                continue
            if (left := frame_end - time.monotonic()) > 0:
                ingest.step(min(left, longest), governor.plan.cpu, governor.plan.k)
            else:
                self._end_frame()
                frame_end = max(frame_end, time.monotonic() - 0.5 * governor.frame_seconds)
                frame_end += governor.frame_seconds
            if feed.wants_checkpoint and time.monotonic() > self._saves.saved_at + 0.05:
                self._try_saving()
        self._finish()

    def checkpoint(self, *, with_unmined: bool = False) -> Checkpoint:
        """Return the job as it stands. `with_unmined` adds the queued rows, for another device."""
        ingest, header = self.ingest, self.header
        (alerts := self.alerting.alerts).follow(ingest.pipelines)
        status = {key: self.status[key] for key in self.status if key not in ("miners", "alerts")}
        header.position, header.status = ingest.feed.position(), {"status": status}
        header.taken, header.queued = ingest.rows, ingest.queued
        header.sequence, header.records = header.sequence + 1, ingest.records.positions()
        return Checkpoint(
            replace_fields(header),
            [branch.pipeline.to_bytes() for branch in ingest.branches],
            ingest.decoder.to_bytes(),
            ingest.feed.unmined() if with_unmined else b"",
            alerts.to_bytes(),
        )

    def save(self) -> None:
        """Commit, in the one order that loses nothing whatever step a crash follows.

        1. The feed makes safe what it has taken in, and gives its position.
        2. Models and position replace the last checkpoint, atomically.
        3. Only then does the feed forget what lies before that position, and do training
           records become files.
        """
        self._saves.saved_at = time.monotonic()
        self._saves.saved(self.folder.write(self.checkpoint()))
        self.ingest.feed.saved()
        self.ingest.records.saved()
        self._saved_state, self._saved_alerts = self._state(), self.alerting.alerts.changes
        try:
            self.folder.history.keep_if_due(self.job.history_bytes)
        except (InputError, OSError) as error:
            self._complaints.warn(f"no copy is kept to roll back to: {error}")

    def obey(self, order: Order) -> str:
        """Carry out an operator's order between two steps, and save. Say what was done."""
        self.save()
        pipelines, alerts = self.ingest.pipelines, self.alerting.alerts
        done = carry_out(order, self.job.recipe, pipelines, alerts, self.folder.history)
        log.info("%s", done)
        self.outputs.event("order", message=done)
        self.outputs.renew()
        self._try_saving()
        return done

    def accept(self, id: str) -> bool:
        """Take an alert as normal. Return whether it was open."""
        try:
            return bool(self.obey(Accept(id)))
        except InputError:
            return False

    def summary(self) -> dict[str, Any]:
        """Return what `tamis inspect` would print after a checkpoint now."""
        header = replace_fields(self.header, queued=self.ingest.queued)
        found = summary(header, list(self.ingest.pipelines.values()))
        return found | {"alerts": self.alerting.alerts.listed()}

    def _take_state(self) -> Checkpoint:
        """Return the checkpoint that it goes on from, which for a new job is empty."""
        job, source = self.job, self.ingest.feed.name
        fresh = Header(job=job.name, lineage=uuid.uuid4().hex, recipe=job.recipe, source="")
        saved = self.check_state() or Checkpoint(fresh, [])
        if saved.header.given_to is not None:
            raise InputError(f"the job in {job.state} has been given to another device")
        if not self.changes.is_same:
            copy = self._given_room(self.folder.history.keep)
            notes = "; ".join(self.changes.notes)
            log.warning("the job has changed, and copy %d has it as it was: %s", copy.number, notes)
        self.header = replace_fields(saved.header, job=job.name, recipe=job.recipe, source=source)
        return saved

    def _start_alerting(self, saved: bytes) -> None:
        alerts = Alerts(self.job.name, self.header.lineage, saved)
        self.alerting = Alerting(self.job, alerts, self.outputs, self.ingest.feed.live)
        alerts.follow(self.ingest.pipelines, replaced=not self.changes.is_same)
        for branch in self.ingest.branches:
            branch.on_rows = partial(self.alerting.hear, branch)
        self.alerting.open()

    def _given_room(self, action: Callable[[], T]) -> T:
        """Do something that writes, as soon as the disk has room for it."""
        while True:
            try:
                return action()
            except InputError as error:
                if self.stopping or not is_disk_full(error):
                    raise
                self._complaints.warn(f"{error}; waiting for room on the disk")
            time.sleep(_LONGEST_WAIT)

    def _mined(self, branch: Branch, mined: Mined) -> None:
        if mined.rows and any(stage.combines_rows for stage in branch.pipeline.stages):
            self.alerting.hear(branch, mined.rows)  # a pivot is the first to name its devices
        self.alerting.alerts.take(branch.name, mined.events)
        self.outputs.predictions(branch, mined)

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
        self.alerting.look_for_silences()
        power = self.governor.plan.power
        self.governor.end_frame()
        self._announce()
        self.outputs.report(self.ingest.queued)
        if self._metrics:
            self._metrics.measure(self.ingest.pipelines, self.governor.plan.cpu)
        if (
            power != self.governor.plan.power == "floor"
            or self.ingest.records.due
            or (self._saves.is_due() and self._state() != self._saved_state)
            or (self.alerting.alerts.changes != self._saved_alerts and self._saves.may_hurry())
        ):
            self._try_saving()
        for hook in self.on_frame:
            hook(self)

    def _announce(self) -> None:
        plan, overloaded = self.governor.plan, self.status.get("overloaded", False)
        self.outputs.cpu = plan.cpu
        status, alerts = self.governor.status(), self.alerting.alerts
        for miner in status["miners"]:
            miner |= alerts.counts(miner["name"])
        self.status = status | {
            "dropped_output": self.outputs.dropped + alerts.outbox.dropped,
            "undelivered_alerts": len(alerts.outbox),
            "alerts": alerts.listed(),
        }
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
            self.alerting.look_for_silences()
        self.alerting.drain()
        self.governor.plan = replace_fields(plan, reasons=())
        self._announce()
        self.save()
        ingest.records.saved(last=True)
        self.outputs.report(ingest.queued, last=True)

    def _state(self) -> object:
        """Return what changes whenever a checkpoint would."""
        plain = [self.status.get(key) for key in ("overloaded", "asks_for", "k")]
        plain += [self.alerting.alerts.changes, len(self.alerting.alerts.outbox)]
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
                raise InputError(f"it changes {' and '.join(changes)}, which needs a restart")
            sieves = [old.recipe.sieve_for(at, new.limits.error) for at in range(len(new.tasks))]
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
