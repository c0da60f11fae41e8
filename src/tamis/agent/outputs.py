"""Results, events and predictions, as lines of JSON."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tamis.agent.access import Login, parse_broker
from tamis.agent.branch import Branch
from tamis.agent.job import Job
from tamis.agent.log import Complaints
from tamis.agent.pacing import Periodic
from tamis.agent.sinks import MqttSink, RotatingFile, Sink, StandardOutput
from tamis.columns.buffers import text_array
from tamis.columns.tables import beside
from tamis.columns.text_forms import json_lines
from tamis.core.errors import InputError, TamisError
from tamis.core.task import Mined
from tamis.core.units import parse_duration, parse_size
from tamis.pipeline.settings import within

_KINDS = ("results", "events", "predictions")
_LONG_PARTS = ("trace", "history", "events")
_ROWS_A_WRITE = 2048
_Predictor = Callable[[pa.RecordBatch], pa.RecordBatch]


class Outputs:
    """The sinks of a job. Building it checks them, and `open` touches them."""

    def __init__(self, job: Job, branches: list[Branch]) -> None:
        self._job, self._branches, self._complaints = job, branches, Complaints()
        self._sinks: dict[str, Sink] = {}
        with within("[output]"):
            self._results_timer = Periodic(parse_duration(job.output.every))
            by_target: dict[object, Sink] = {}
            for kind in _KINDS:
                if (target := getattr(job.output, kind)) is not None:
                    place = target if "://" in target else (job.folder / target).resolve()
                    with within(kind):
                        self._sinks[kind] = by_target.setdefault(place, self._sink(kind, target))
            predicting = any(branch.pipeline.task.predicts for branch in branches)
            if "predictions" in self._sinks and not predicting:
                raise InputError("none of the job's tasks makes predictions")
        self._events_timer, self._predictors = (
            Periodic(),
            dict[str, tuple[_Predictor, Periodic, int]](),
        )
        self._events_seen: dict[str, int] = {}
        self._written: object = None
        self.cpu = 1.0
        self.beside: Callable[[Branch], dict[str, Any]] = lambda branch: {}
        """Gives further results, by name, to write within a miner's own."""

    @property
    def dropped(self) -> int:
        """The lines that could not be delivered."""
        return sum(sink.dropped for sink in set(self._sinks.values()))

    @property
    def uses_standard_output(self) -> bool:
        """Whether standard output is one of the sinks."""
        return any(isinstance(sink, StandardOutput) for sink in self._sinks.values())

    @property
    def reader_left(self) -> bool:
        """Whether standard output is a sink, and its pipe was closed."""
        return any(getattr(sink, "closed", False) for sink in self._sinks.values())

    def open(self) -> None:
        """Open the sinks."""
        self._events_seen = {branch.name: branch.pipeline.miner.rows for branch in self._branches}
        for sink in set(self._sinks.values()):
            sink.open()

    def close(self) -> None:
        """Deliver what can still be delivered."""
        for sink in set(self._sinks.values()):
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
                    self._write("results", {"miner": branch.name} | found)

    def result_of(self, branch: Branch, queued: int = 0) -> dict[str, Any]:
        """Return a miner's result, or the reason why it has none yet."""
        result = branch.pipeline.result_or_fault(queued)
        if "fault" in result:
            self._complaints.warn(f"{branch.name} has no result: {result['fault']}")
        return result

    def predictions(self, branch: Branch, mined: Mined) -> None:
        """Write each row that reached a miner, with its answer beside it."""
        task = branch.pipeline.task
        if "predictions" not in self._sinks or mined.rows is None or not task.predicts:
            return
        try:
            answers = mined.predictions or self._predictor(branch)(mined.rows)
        except TamisError as error:
            self._complaints.warn(f"{branch.name} has no predictions: {error}")
            return
        if len(self._branches) > 1:
            names = text_array([branch.name]).take(np.zeros(len(answers), np.int32))
            answers = answers.append_column("miner", names)
        rows = beside(mined.rows, answers)
        for start in range(0, len(rows), _ROWS_A_WRITE):
            self._sinks["predictions"].write(json_lines(rows[start : start + _ROWS_A_WRITE]))

    def _predictor(self, branch: Branch) -> _Predictor:
        """Return a recent reading of a model, since a fresh one can cost more than the mining."""
        miner = branch.pipeline.miner
        answer, timer, rows = self._predictors.get(branch.name) or (None, Periodic(), 0)
        if answer is None or timer.due or miner.rows > 2 * rows:
            with timer.doing(self.cpu):
                answer = branch.pipeline.task.predictor(miner)[1]
            self._predictors[branch.name] = answer, timer, miner.rows
        return answer

    def _new_events(self, branch: Branch, last: bool) -> None:
        seen, rows = self._events_seen[branch.name], branch.pipeline.miner.rows
        if rows == seen and not last:
            return
        self._events_seen[branch.name] = rows
        # Events at the newest row are a reading's guesses, which the next rows may undo.
        for event in self.result_of(branch).get("events", ()):
            if seen <= event["rows"] < rows + last:
                self._write("events", {"miner": branch.name} | event)

    def _write(self, kind: str, record: dict[str, Any]) -> None:
        if sink := self._sinks.get(kind):
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            sink.write(msgspec.json.encode({"at": now, "job": self._job.name} | record) + b"\n")

    def _sink(self, kind: str, target: str) -> Sink:
        job = self._job
        if target == "-":
            return StandardOutput()
        if "://" in target:
            broker, topic = parse_broker(target)
            same = job.source.mqtt and parse_broker(job.source.mqtt)[0] == broker
            own = any(getattr(job.output, key) for key in vars(Login()))
            login = job.source if same and not own else job.output
            return MqttSink(broker, topic, login, job.folder, retain=kind == "results")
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
