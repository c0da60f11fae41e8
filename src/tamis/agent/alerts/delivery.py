"""A running agent's alerts: hearing the devices, and delivering lines at least once."""

import threading
import time
from typing import Any

import pyarrow as pa

from tamis.agent.alerts.incidents import Alerts, Outbox
from tamis.agent.alerts.silence import Silences, Watched
from tamis.agent.branch import Branch
from tamis.agent.job import Job
from tamis.agent.log import Complaints, log
from tamis.agent.outputs import Outputs
from tamis.agent.publisher import Undelivered
from tamis.agent.sinks import Receiver
from tamis.columns.times import NO_TIME, to_nanos
from tamis.core.task import split_names
from tamis.core.wording import plain

_RETRY_SECONDS = (0.25, 15.0)
_PARTING_SECONDS = 2.0
_LONGEST_TICK = 2.0


class Alerting:
    """Joins a job's `Alerts` to its rows and its outputs."""

    def __init__(self, job: Job, alerts: Alerts, outputs: Outputs, live: bool) -> None:
        self.alerts, self._outputs, self._live = alerts, outputs, live
        self._by: dict[str, list[str]] = {}
        named = sorted(
            zip(job.recipe.names, job.tasks, strict=True),
            key=lambda each: not each[1].raises_alerts,
        )
        for name, task in named:
            is_wanted = task.raises_alerts or job.output.has_alerts
            if is_wanted and (by := split_names(task.by)) and by not in self._by.values():
                self._by[name] = by
        alerts.silences = {n: alerts.silences.get(n) or Silences(Watched()) for n in self._by}
        alerts.tell = self._tell
        if not outputs.alerts:
            alerts.outbox = Outbox([])
        self._ticked, self._closed = time.monotonic(), threading.Event()
        self._complaints = Complaints()

    def open(self) -> None:
        """Start delivering."""
        if sink := self._outputs.alerts:
            threading.Thread(target=self._deliver, args=[sink], name="alerts", daemon=True).start()

    def drain(self) -> None:
        """Deliver what the receiver takes promptly. The rest stays for the next run."""
        if self._outputs.alerts:
            self.alerts.outbox.drain(_PARTING_SECONDS)
            if waiting := len(self.alerts.outbox):
                log.warning("%d alerts are undelivered, and wait for the next run", waiting)

    def close(self) -> None:
        """Stop delivering."""
        self._closed.set()

    def hear(self, branch: Branch, rows: pa.RecordBatch) -> None:
        """Note the devices that have sent rows."""
        by = self._by.get(branch.name)
        if not (by and len(rows) and set(by) <= set(rows.schema.names)):
            return
        from tamis.miners.per_key.keys import read_keys

        silences, (keys, codes) = self.alerts.silences[branch.name], read_keys(rows, tuple(by))
        named = [key and (key[0] if len(key) == 1 else list(key)) for key in keys]
        if self._live:
            for key in filter(None, named):
                self.alerts.take(branch.name, silences.hear(key, time.time()), is_silence=True)
        elif times := [name for name in branch.needs.times if name in rows.schema.names]:
            for code, nanos in zip(codes.tolist(), to_nanos(rows[times[0]]).tolist(), strict=True):
                if (key := named[code]) and nanos != NO_TIME:
                    silences.state.clock = max(silences.state.clock, nanos / 1e9)
                    if events := silences.hear(key, nanos / 1e9):
                        self.alerts.take(branch.name, events, is_silence=True)

    def tick(self, is_listening: bool) -> None:
        """Move the clock of silences on. It stands while the agent is busy or cut off."""
        before, self._ticked = self._ticked, time.monotonic()
        for silences in self.alerts.silences.values() if self._live and is_listening else ():
            silences.state.clock += min(self._ticked - before, _LONGEST_TICK)

    def look_for_silences(self) -> None:
        """Raise an alert for each device that is overdue."""
        for name, silences in self.alerts.silences.items():
            self.alerts.take(name, silences.overdue(), is_silence=True)

    def _tell(self, line: dict[str, Any]) -> None:
        about = "" if line.get("key") is None else f" [{line['key']}]"
        text = plain(f"{line['miner']}{about}: {line.get('message', '')}")
        log.info("alert %s: %s", line["id"], text)
        if self._outputs.alerts:
            self.alerts.outbox.add(line)
        else:
            self._outputs.event(**line)

    def _deliver(self, sink: Receiver) -> None:
        outbox, pause = self.alerts.outbox, _RETRY_SECONDS[0]
        while not self._closed.is_set():
            if (line := outbox.first(wait=1)) is None or self._closed.is_set():
                continue
            try:
                sink.deliver(line)
            except Undelivered as fault:
                if not fault.lasting:
                    self._complaints.warn(f"alerts wait: {fault}")
                    self._closed.wait(pause)
                    pause = min(2 * pause, _RETRY_SECONDS[1])
                    continue
                outbox.dropped += 1
                self._complaints.warn(f"an alert is dropped: {fault}")
            outbox.done(line)
            pause = _RETRY_SECONDS[0]
