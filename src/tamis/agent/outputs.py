"""Results, events, predictions and alerts, as lines of JSON."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from tamis.agent.access import read_secret
from tamis.agent.branch import Branch
from tamis.agent.job import Job
from tamis.agent.log import Complaints
from tamis.agent.pacing import Periodic
from tamis.agent.sinks import MqttSink, Receiver, RotatingFile, Sink, StandardOutput, publisher_for
from tamis.columns.tables import beside
from tamis.columns.text_forms import json_lines
from tamis.core.errors import InputError
from tamis.core.task import Mined
from tamis.core.units import parse_duration, parse_size
from tamis.pipeline.settings import within

_KEYS = ("results", "events", "predictions")
_LONG_PARTS = ("trace", "history", "events", "map")
_ROWS_A_WRITE = 2048


class Outputs:
    """The sinks of a job. Building it checks them, and `open` touches them."""

    def __init__(self, job: Job, branches: list[Branch]) -> None:
        self._job, self._branches, self._complaints = job, branches, Complaints()
        self._sinks: dict[str, Sink] = {}
        with within("[output]"):
            self._results_timer = Periodic(parse_duration(job.output.every))
            by_target: dict[object, Sink] = {}
            for key in _KEYS:
                if (target := getattr(job.output, key)) is not None:
                    place = target if "://" in target else (job.folder / target).resolve()
                    with within(key):
                        self._sinks[key] = by_target.setdefault(place, self._sink(key, target))
            self.alerts: Receiver | None = None
            if job.output.has_alerts:
                with within("alerts"):
                    self.alerts = self._receiver(by_target)
            predicting = any(task.predicts or task.answers_as_it_learns for task in job.tasks)
            if "predictions" in self._sinks and not predicting:
                raise InputError("none of the job's tasks makes predictions")
        self._all: set[Receiver] = {*self._sinks.values(), *filter(None, [self.alerts])}
        self._events_timer = Periodic()
        self._events_seen: dict[str, int] = {}
        self._written: object = None
        self.cpu = 1.0
        self.beside: Callable[[Branch], dict[str, Any]] = lambda branch: {}
        """Gives further results, by name, to write within a miner's own."""

    @property
    def dropped(self) -> int:
        """The lines that could not be delivered."""
        return sum(sink.dropped for sink in self._all if isinstance(sink, Sink))

    @property
    def uses_standard_output(self) -> bool:
        """Whether standard output is one of the sinks."""
        return any(isinstance(sink, StandardOutput) for sink in self._all)

    @property
    def reader_left(self) -> bool:
        """Whether standard output is a sink, and its pipe was closed."""
        return any(getattr(sink, "closed", False) for sink in self._all)

    def open(self) -> None:
        """Open the sinks."""
        self._events_seen = {branch.name: branch.pipeline.miner.rows for branch in self._branches}
        for sink in sorted(self._all, key=lambda sink: not isinstance(sink, RotatingFile)):
            sink.open()  # files first, as only they can refuse

    def close(self) -> None:
        """Deliver what can still be delivered."""
        for sink in self._all:
            sink.close()

    def renew(self) -> None:
        """Write the results when they are next due, even if no row has come."""
        self._written = None

    def event(self, event: str, **about: Any) -> None:
        """Write one event."""
        self._write("events", {"event": event} | about)

    def report(self, queued: int, last: bool = False) -> None:
        """Write the miners' new events, and their results if those are due and have changed."""
        state = [
            (queued, *msgspec.structs.astuple(branch.pipeline.account)) for branch in self._branches
        ]
        if "events" in self._sinks and (last or self._events_timer.due):
            with self._events_timer.doing(self.cpu):
                for branch in self._branches:
                    self._new_events(branch, last)
        timed = any(branch.pipeline.task.changes_while_idle for branch in self._branches)
        changed = state != self._written or timed
        if "results" in self._sinks and changed and (last or self._results_timer.due):
            self._written = state
            with self._results_timer.doing(self.cpu):
                for branch in self._branches:
                    found = _short(self.result_of(branch, queued))
                    found |= {name: _short(other) for name, other in self.beside(branch).items()}
                    topic = partial(self._job.results_topic, miner=branch.name)
                    self._write("results", {"miner": branch.name} | found, topic)

    def result_of(self, branch: Branch, queued: int = 0) -> dict[str, Any]:
        """Return a miner's result, or the reason why it has none yet."""
        result = branch.pipeline.result_or_fault(queued)
        if "fault" in result:
            self._complaints.warn(f"{branch.name} has no result: {result['fault']}")
        return result

    def predictions(self, branch: Branch, mined: Mined) -> None:
        """Write each row that reached a miner, with its answer beside it."""
        if "predictions" not in self._sinks or not mined.rows or mined.predictions is None:
            return
        answers = mined.predictions
        if len(self._branches) > 1:
            answers = answers.append_column("miner", pa.repeat(branch.name, len(answers)))
        rows = beside(mined.rows, answers)
        for start in range(0, len(rows), _ROWS_A_WRITE):
            self._sinks["predictions"].write(json_lines(rows[start : start + _ROWS_A_WRITE]))

    def _new_events(self, branch: Branch, last: bool) -> None:
        seen, rows = self._events_seen[branch.name], branch.pipeline.miner.rows
        if rows == seen and not last:
            return
        self._events_seen[branch.name] = rows
        # Events at the newest row are a reading's guesses, which the next rows may undo.
        for event in self.result_of(branch).get("events", ()):
            if seen <= event["rows"] < rows + last:
                self._write("events", {"miner": branch.name} | event)

    def _write(self, key: str, record: dict[str, Any], topic: Callable[[str], str] = str) -> None:
        if sink := self._sinks.get(key):
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            sink.write(
                msgspec.json.encode({"at": now, "job": self._job.name} | record) + b"\n", topic
            )

    def _receiver(self, shared: dict[object, Sink]) -> Receiver:
        job, output = self._job, self._job.output
        if not any(task.raises_alerts or task.by for task in job.tasks):
            raise InputError('none of the job\'s tasks raises any; add task = "detect"')
        if output.alerts is not None and output.alerts_env is not None:
            raise InputError("give alerts or alerts_env, not both")
        target = output.alerts or read_secret(output.alerts_env, None, job.folder, "alerts") or ""
        if output.alerts is None or target.lower().startswith(("http:", "https:")):
            from tamis.agent.alerts.webhook import Webhook

            token = read_secret(output.token_env, output.token_file, job.folder, "token")
            return Webhook(target, token, job.folder / output.ca if output.ca else None)
        sink = self._sink("alerts", target)
        return sink if "://" in target else shared.get((job.folder / target).resolve(), sink)

    def _sink(self, key: str, target: str) -> Sink:
        job = self._job
        if target == "-":
            return StandardOutput()
        if "://" in target:
            return MqttSink(*publisher_for(job, target), retain=key == "results")
        if (cap := parse_size(job.output.max_size)) < 4096:
            raise InputError("max_size is 4KiB or more")
        sink = RotatingFile((job.folder / target).resolve(), cap)
        logins = [getattr(job.source, key) for key in ("password_file", "ca", "certificate", "key")]
        for name in filter(None, [job.path, job.source.file, job.budget.trace, *logins]):
            for path in (sink.path, sink.older):
                with suppress(OSError):
                    if path == (job.folder / name).resolve() or path.samefile(job.folder / name):
                        raise InputError(f"{path} is also an input; write to another file")
        if sink.path.parent == job.state.resolve() and sink.path.suffix not in (".jsonl", ".json"):
            raise InputError("an output in the state folder must end in .jsonl")
        return sink


def _short(result: dict[str, Any]) -> dict[str, Any]:
    return {key: result[key] for key in result if key not in _LONG_PARTS}
