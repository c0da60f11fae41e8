"""The alerts of a job: which are open, and which lines its receiver has yet to take."""

import hashlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from tamis.agent.alerts.silence import Silences, Watched
from tamis.core.errors import SnapshotError, unknown_name
from tamis.core.task import Event
from tamis.pipeline.step import Pipeline
from tamis.wire.messages import Amount, Count

_MOST_UNDELIVERED = 10_000
_MOST_LISTED = 1000


class _Open(msgspec.Struct):
    miner: str
    since: Amount
    event: Event
    is_silence: bool


class _State(msgspec.Struct):
    open: dict[str, _Open] = {}
    """By incident."""
    undelivered: list[bytes] = []
    raised: dict[str, Count] = {}
    silences: dict[str, Watched] = {}
    era: Count = 0
    """How often a model was replaced, after which its alerts' numbers come again."""


class Alerts:
    """Turns miners' events into lines, and is saved in the checkpoint with those miners.

    An incident is named by a hash of the job's lineage, the miner, the key and where it began. So
    the rows that are mined again after a crash give the same ids, and a line that was not yet in a
    checkpoint is made again.
    """

    def __init__(self, job: str, lineage: str, saved: bytes = b"") -> None:
        try:
            state = msgspec.msgpack.decode(saved, type=_State) if saved else _State()
            msgspec.json.encode(state.open)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise SnapshotError(f"the saved alerts cannot be used: {error}") from error
        self._job, self._lineage, self._state = job, lineage, state
        self._incidents = {_slot(o.miner, o.event, o.is_silence): i for i, o in state.open.items()}
        self.outbox = Outbox(state.undelivered)
        self.silences = {name: Silences(watched) for name, watched in state.silences.items()}
        self.tell: Callable[[dict[str, Any]], None] = self.outbox.add
        """Takes each new line."""
        self.changes = 0

    def to_bytes(self) -> bytes:
        """Return the state, for a checkpoint."""
        self._state.undelivered = self.outbox.lines()
        self._state.silences = {name: each.state for name, each in self.silences.items()}
        return msgspec.msgpack.encode(self._state)

    def listed(self) -> list[dict[str, Any]]:
        """Return the open alerts, or the newest 1,000."""
        return [
            {
                "id": f"{incident}-open",
                "miner": each.miner,
                "key": ",".join(map(str, key)) if isinstance(key, list) else key,
                "since": each.since,
                "message": each.event.get("message", ""),
            }
            for incident, each in list(self._state.open.items())[-_MOST_LISTED:]
            for key in [each.event.get("key")]
        ]

    def counts(self, miner: str) -> dict[str, int]:
        """Return how many alerts a miner has open, and has ever raised."""
        count = sum(each.miner == miner for each in self._state.open.values())
        return {"open_alerts": count, "alerts_raised": self._state.raised.get(miner, 0)}

    def take(self, miner: str, events: Iterable[Event], is_silence: bool = False) -> None:
        """Enter a miner's events."""
        state = self._state
        for event in events:
            slot, now = _slot(miner, event, is_silence), time.time()
            origin = self._lineage, state.era, slot, event.get("start_row"), event.get("start")
            named = hashlib.sha256(repr(origin).encode()).hexdigest()[:16]
            incident = self._incidents.get(slot, named)
            if event["event"] == "open":
                self._incidents[slot] = incident
                state.open[incident] = _Open(miner, max(now, 0), event, is_silence)
                state.raised[miner] = state.raised.get(miner, 0) + 1
            elif event["event"] == "close" and self._incidents.pop(slot, None):
                del state.open[incident]
            self.changes += 1
            at = datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds")
            line = {"id": f"{incident}-{event['event']}", "incident": incident, "at": at}
            self.tell(line | {"job": self._job, "miner": miner} | event)

    def accept(self, id: str, pipelines: Mapping[str, Pipeline]) -> str:
        """Take an open alert as normal, or forget its silent device. Return its message."""
        if (alert := self._state.open.get(incident := id.partition("-")[0])) is None:
            raise unknown_name("open alert", id, [f"{known}-open" for known in self._state.open])
        if alert.is_silence and alert.miner in self.silences:
            self.silences[alert.miner].forget(alert.event.get("key"))
        elif not alert.is_silence and (pipeline := pipelines.get(alert.miner)):
            slot = _slot(alert.miner, alert.event, False)
            for event in pipeline.task.open_alerts(pipeline.miner):
                if _slot(alert.miner, event, False) == slot:
                    self.take(alert.miner, pipeline.task.accept(pipeline.miner, event))
        if incident in self._state.open:
            self._close(alert, "an operator has accepted it")
        return str(alert.event.get("message", ""))

    def follow(self, pipelines: Mapping[str, Pipeline], replaced: bool = False) -> None:
        """Agree with the miners, which may have been `replaced`, or have given up a key."""
        self._state.era += replaced
        theirs = {
            _slot(name, event, False): (name, event)
            for name, pipeline in pipelines.items()
            for event in pipeline.task.open_alerts(pipeline.miner)
        }
        for slot, incident in list(self._incidents.items()):
            alert = self._state.open[incident]
            watcher = self.silences.get(alert.miner) if alert.is_silence else None
            if not (slot in theirs or (watcher and watcher.knows(alert.event.get("key")))):
                self._close(alert, "the model that raised it is gone")
        for slot in theirs.keys() - self._incidents.keys():
            self.take(theirs[slot][0], [theirs[slot][1] | {"event": "open"}])

    def _close(self, alert: _Open, cause: str) -> None:
        message = f"Closed, as {cause}: {alert.event.get('message', '')}"
        event = alert.event | {"event": "close", "message": message}
        self.take(alert.miner, [event], alert.is_silence)


class Outbox:
    """Lines that wait for their receiver, in order. Past 10,000 the oldest are dropped."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines, self._changed = deque(lines), threading.Condition()
        self.dropped = 0

    def __len__(self) -> int:
        return len(self._lines)

    def lines(self) -> list[bytes]:
        """Return all that wait."""
        with self._changed:
            return list(self._lines)

    def add(self, record: dict[str, Any]) -> None:
        """Queue a line."""
        with self._changed:
            self._lines.append(msgspec.json.encode(record) + b"\n")
            if len(self._lines) > _MOST_UNDELIVERED:
                self._lines.popleft()
                self.dropped += 1
            self._changed.notify_all()

    def first(self, wait: float) -> bytes | None:
        """Return the oldest line, which stays until it is `done`."""
        with self._changed:
            return self._lines[0] if self._changed.wait_for(self.__len__, wait) else None

    def done(self, line: bytes) -> None:
        """Remove what `first` returned."""
        with self._changed:
            if self._lines and self._lines[0] is line:
                self._lines.popleft()
            self._changed.notify_all()

    def drain(self, patience: float) -> None:
        """Wait until it is empty, or no line has left for so many seconds."""
        with self._changed:
            while self._lines and self._changed.wait(patience):
                pass


def _slot(miner: str, event: Event, is_silence: bool) -> str:
    """Name an alert among those that are open."""
    return repr((miner, event.get("key"), event.get("alert"), is_silence))
