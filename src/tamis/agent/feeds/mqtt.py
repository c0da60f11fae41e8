"""MQTT. A message is mined at once, but acknowledged only when it is in the spool on disk."""

import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.commits import CommitSchedule
from tamis.agent.feeds.payloads import DUPLICATE, FILTERED, RESPONSE, Payloads, chunk_of
from tamis.agent.feeds.spool import Spool
from tamis.agent.feeds.subscriber import Received, Subscriber
from tamis.agent.job import Job
from tamis.agent.log import Complaints, log
from tamis.agent.mqtt_client import check_filter, overlap
from tamis.core.errors import InputError
from tamis.core.units import parse_size
from tamis.wire.messages import Count

_LEAST_SPOOL = 64 << 10
_MOST_TOPICS = 4096
_RECEIVING_SECONDS, _QUIET_SECONDS, _PARTING_SECONDS = 0.03, 0.05, 1.0
_CALM_SECONDS = 1.0  # a small spool fills and empties many times a second
_MOST_FRESH_BYTES = 1 << 20
_WRITING_BYTES = 4 << 20  # SQLite's log, and one commit


class _Place(msgspec.Struct):
    rows: Count
    """The spool's lines that have been read."""
    topics: dict[str, int]
    filters: list[str] = []
    """Those that the broker's session has."""


class MqttFeed(Feed):
    """Receives into the spool ahead of the miner, for as long as the spool has room."""

    of_messages = portable = True

    def __init__(self, job: Job, payloads: Payloads) -> None:
        self._subscriber, self._payloads = Subscriber(job.source, job.folder), payloads
        self.name = f"{self._subscriber.broker} {' '.join(self._subscriber.topics)}"
        self._path, self._most = job.state / "spool", parse_size(job.source.spool)
        self._room, self._reserve = self._most, 2 * job.limits.memory + _WRITING_BYTES
        if self._room < _LEAST_SPOOL:
            raise InputError("spool is 64KiB or more")
        self._client_id = job.source.client_id
        self._is_own = _matcher(job.output_topics)
        self._is_asked = job.output.requests is not None
        self._is_excepted = _matcher(job.source.except_topic)
        self._was_subscribed = _matcher([])
        self._unacknowledged: list[tuple[int, bytes]] = []
        self._owed: dict[int, bytes] = {}
        self._seen_ids = bytearray(1 << 16)
        self._last: dict[str, bytes | int] = {}
        """Each topic's last payload, or its checksum."""
        self._retry_at = self._calm_at = 0.0
        self._schedule, self._complaints, self._saving = CommitSchedule(), Complaints(), 0

    @property
    def connected(self) -> bool:
        return self._subscriber.connected and not self.overloaded

    def follows(self, name: str, position: Any) -> bool:
        """The spool is this device's, and a broker says itself whether it knows the session."""
        if name.startswith("mqtt") and isinstance(position, dict) and "filters" not in position:
            # In 0.1.0, only the name held them.
            topics = self._subscriber.topics
            is_same = name.partition(" ")[2] == " ".join(topics)
            position["filters"] = topics if is_same else name.split()[1:]
        return name.startswith("mqtt")

    def restore(self, position: Any, received: int) -> None:
        place = msgspec.convert(position, _Place)
        for topic in place.filters:
            check_filter(topic)
        self._saving, self._last = place.rows, dict(place.topics)
        self._subscriber.held = place.filters

    def open(self, lineage: str) -> None:
        self._spool = Spool(self._path, self._saving)
        self._fit_disk()
        self._count()
        self._subscriber.open(self._client_id or f"tamis{lineage[:18]}", self._connected)

    def subscribe(self) -> None:
        deadline = time.monotonic() + _PARTING_SECONDS
        while not self._subscriber.has_subscribed and time.monotonic() < deadline:
            self._receive(_QUIET_SECONDS)
        self._count()

    def read(self, size: int, wait: float) -> Chunk | None:
        spool, deadline = self._spool, time.monotonic() + wait
        while not self.stopped:
            left = deadline - time.monotonic()
            self._receive(0 if spool.position < spool.end else max(left, 0))
            if spool.position < spool.end or left <= 0:
                break
        chunk = chunk_of(spool.read(size)) if spool.position < spool.end else None
        self._count()
        return chunk

    def position(self) -> Any:
        self._commit()
        self._saving = self._spool.position
        topics = {topic: _checksum(last) for topic, last in self._last.items()}
        self._last.update(topics)
        return msgspec.to_builtins(_Place(self._saving, topics, self._subscriber.held))

    def saved(self) -> None:
        with suppress(InputError):  # the next checkpoint tries again
            self._spool.forget(self._saving)
        self._count()

    def unmined(self) -> bytes:
        return self._spool.peek(float("inf"))

    def adopt(self, unmined: bytes) -> None:
        self._spool.append(unmined.split(b"\n")[self._spool.end - self._spool.position : -1])
        self._spool.commit()
        self._count()

    def stop(self) -> None:
        deadline, seen = time.monotonic() + _PARTING_SECONDS, -1
        while self._subscriber.connected and seen < self._spool.end and time.monotonic() < deadline:
            seen = self._spool.end
            self._commit()  # the broker may be waiting for that to send the rest
            self._receive(_QUIET_SECONDS)
        self._commit()
        self._count()
        super().stop()

    def close(self) -> None:
        self._subscriber.close()
        self._spool.close()

    def _count(self) -> None:
        spool = self._spool
        self.arrived, self.waited = spool.end, self._subscriber.waited
        self.backlog = self.queued = spool.end - spool.position
        self.wants_checkpoint = spool.read_bytes > self._room / 4 or (
            spool.read_bytes > 0 and not self.backlog and spool.nbytes >= self._room
        )

    def _fit_disk(self) -> None:
        """Leave room for a checkpoint, without which the spool could never be emptied."""
        spare = shutil.disk_usage(self._path.parent).free - self._reserve
        self._room = min(max(self._spool.nbytes + spare, _LEAST_SPOOL), self._most)

    def _has_room(self) -> bool:
        spool = self._spool
        unread = spool.nbytes + spool.fresh_bytes - spool.read_bytes
        fits = spool.nbytes + spool.fresh_bytes < self._room and not self._retry_at
        overloaded = bool(self._retry_at) or unread > self._room * (
            0.25 if self.overloaded else 0.7
        )
        overloaded &= self.overloaded or not fits
        if overloaded:
            self._calm_at = time.monotonic() + _CALM_SECONDS
        overloaded = time.monotonic() < self._calm_at
        if overloaded and not self.overloaded:
            log.warning("overload: the spool is full, so messages are no longer acknowledged")
        elif self.overloaded and not overloaded:
            log.info("the overload is over")
        self.overloaded = overloaded
        return fits

    def _receive(self, wait: float) -> None:
        """Take what has come, for a short while, and commit it whenever that is due."""
        start = time.monotonic()
        wait = min(wait, max(self._commit_time() - start, 0))
        while True:
            if messages := self._subscriber.receive(wait, self._has_room()):
                self._take(messages)
            now, is_big = time.monotonic(), self._spool.fresh_bytes > _MOST_FRESH_BYTES
            if is_big or now >= self._commit_time() or not self._has_room():
                self._commit()
            left = start + _RECEIVING_SECONDS - now
            if not messages or is_big or left <= 0:
                return
            wait = left * self._schedule.expects_more

    def _commit_time(self) -> float:
        return self._retry_at or self._schedule.due

    def _commit(self) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            self._spool.commit()
        except InputError as error:
            self._complaints.warn(f"{error}, so nothing is acknowledged")
            self._retry_at = time.monotonic() + 1
            return
        self._retry_at = 0.0
        self._fit_disk()
        if self._unacknowledged and self._subscriber.connected:
            self._subscriber.acknowledge(number for number, _ in self._unacknowledged)
            self._unacknowledged = []
        self._schedule.committed(time.monotonic())

    def _connected(self, session_kept: bool) -> None:
        if not session_kept and self._spool.end:
            log.warning(
                "the broker has forgotten this session, and with it any message that waited"
            )
        # The broker will send again what was never acknowledged, under the same ids.
        self._owed = self._owed | dict(self._unacknowledged) if session_kept else {}
        self._unacknowledged, self._seen_ids = [], bytearray(len(self._seen_ids))
        self._was_subscribed = _matcher(self._subscriber.held)

    def _take(self, messages: list[Received]) -> None:
        now, lines, last, to_lines = time.time(), list[bytes](), self._last, self._payloads.lines
        for topic, payload, number, is_resent, is_retained in messages:
            is_repeat = (is_resent and self._has_come(number, payload)) or (
                is_retained and self._was_retained(topic, payload)
            )
            if number:
                self._unacknowledged.append((number, payload))
                self._seen_ids[number] = 1
            if self._is_own(topic) or (self._is_asked and payload.startswith(RESPONSE)):
                continue
            if is_repeat or self._is_excepted(topic):
                lines.append(DUPLICATE if is_repeat else FILTERED)
                continue
            if topic in last or len(last) < _MOST_TOPICS:
                last[topic] = payload if len(payload) < 256 else _checksum(payload)
            lines += to_lines(topic, payload, now)
        self._spool.append(lines)
        self._schedule.received(time.monotonic(), len(self._unacknowledged))

    def _has_come(self, number: int, payload: bytes) -> bool:
        # Within one connection nothing is lost, so a 3.1.1 broker only grew impatient.
        return bool(self._seen_ids[number]) or self._owed.pop(number, None) == payload

    def _was_retained(self, topic: str, payload: bytes) -> bool:
        # In 3.1.1 each subscription brings the retained messages, which the session has had.
        is_known = topic in self._last and self._was_subscribed(topic)
        return is_known or _checksum(self._last.get(topic, 0)) == _checksum(payload)


def _matcher(filters: list[str]) -> Callable[[str], bool]:
    """Return a quick test of whether a topic matches any of the filters."""
    filters = list(filters)
    return lru_cache(_MOST_TOPICS)(lambda topic: any(overlap(one, topic) for one in filters))


def _checksum(payload: bytes | int) -> int:
    return payload if isinstance(payload, int) else zlib.crc32(payload, 1)
