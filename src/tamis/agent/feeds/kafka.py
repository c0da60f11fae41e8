"""Kafka. The log is the spool, and the checkpoint holds an offset for each partition."""

import time
from typing import Annotated, Any

from msgspec import Meta, convert

from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.payloads import Payloads, chunk_of
from tamis.agent.job import Job
from tamis.agent.log import Complaints, log
from tamis.core.errors import InputError
from tamis.core.extras import need

Key = tuple[str, int]
"""A topic, and the number of one of its partitions."""
_Place = tuple[str, Annotated[int, Meta(ge=0, lt=2**31)], Annotated[int, Meta(ge=0, lt=2**63 - 1)]]

_MOST_MESSAGES = 5000
_METADATA_SECONDS = (1.0, 60.0)
_SECRET_WORDS = ("password", "secret", "key.pem", "passphrase", "jaas")
_TUNING = {
    "queued.max.messages.kbytes": 4096,
    "fetch.max.bytes": 2 << 20,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 50,
    "reconnect.backoff.max.ms": 3000,
    "log_level": 0,
}


class KafkaFeed(Feed):
    """Reads every partition of its topics."""

    of_messages = portable = True

    def __init__(self, job: Job, payloads: Payloads) -> None:
        self._kafka, source = need("confluent_kafka", "kafka"), job.source
        if not source.topic:
            raise InputError("the key 'topic' is missing")
        if "@" in str(source.kafka):
            raise InputError("an address holds no login; use username and password_env")
        self._topics, self._payloads = sorted(source.topic), payloads
        self._group = source.group or ""
        self._servers = str(source.kafka).removeprefix("kafka://")
        self.name = f"kafka://{self._servers} {' '.join(self._topics)}"
        self._settings, self._skips_old = _settings(job), source.start == "latest"
        self._new_consumer("checked", servers="").close()
        self._offsets: dict[Key, int] = {}
        self._assigned: set[Key] = set()
        self._ends: dict[Key, int] = {}
        self._complaints, self._look_at, self._refusal = Complaints(), 0.0, ""
        self._mean_bytes, self._rows_a_message = 1024.0, 1.0
        self._count_at, self.arrived = 0.0, 0

    def restore(self, position: Any, received: int) -> None:
        places = convert(position, list[_Place])
        self._offsets = {(topic, number): offset for topic, number, offset in places}
        self._skips_old &= not self._offsets

    def open(self, lineage: str) -> None:
        self._consumer = self._new_consumer(
            self._group or f"tamis-{lineage}",
            error_cb=self._trouble,
            on_commit=lambda error, _: self._trouble(error) if error else None,
        )

    def subscribe(self) -> None:
        self._find_partitions()

    def read(self, size: int, wait: float) -> Chunk | None:
        if self.stopped:
            return None
        if (start := time.monotonic()) >= self._look_at:
            self._find_partitions()
        most = int(min(size / self._mean_bytes + 1, _MOST_MESSAGES))
        if not (messages := self._consumer.consume(most, 0)):
            messages = self._consumer.consume(1, wait)  # it would wait for all that is asked
            self.waited += time.monotonic() - start
        if self._refusal:
            raise InputError(self._refusal)
        data = self._lines(messages)
        if start >= self._count_at:
            self._count()
        return chunk_of(data) if data else None

    def position(self) -> Any:
        return [[topic, number, offset] for (topic, number), offset in self._offsets.items()]

    def saved(self) -> None:
        self.wants_checkpoint = False

    def close(self) -> None:
        self._consumer.close()

    def _new_consumer(self, group: str, servers: str | None = None, **callbacks: Any) -> Any:
        own = {
            "group.id": group,
            "bootstrap.servers": self._servers if servers is None else servers,
        }
        try:
            return self._kafka.Consumer(self._settings | own | callbacks)
        except self._kafka.KafkaException as error:
            raise InputError(f"Kafka's client refuses a setting: {error.args[0].str()}") from None
        except (TypeError, ValueError):
            raise InputError("Kafka's options are text, numbers and booleans") from None

    def _lines(self, messages: list[Any]) -> bytes:
        lines: list[bytes] = []
        for message in messages:
            if (error := message.error()) is not None:
                self._trouble(error)
                continue
            if (key := (message.topic(), message.partition())) not in self._assigned:
                continue  # its partition was handed over while it waited
            # The broker's time, unlike this clock's, is the same when a message is read again.
            kind, milliseconds = message.timestamp()
            seconds = (
                (milliseconds + 0.5) / 1000 if kind and 0 < milliseconds < 2**43 else time.time()
            )
            lines += self._payloads.lines(key[0], message.value() or b"", seconds)
            offset = message.offset()
            if self._offsets.get(key, offset) != offset:
                self._explain_jump(key, offset)
            self._offsets[key] = offset + 1
        data = b"\n".join([*lines, b""])
        if data:
            self._mean_bytes = len(data) / len(messages)
            self._rows_a_message = len(lines) / len(messages)
        return data

    def _explain_jump(self, key: Key, offset: int) -> None:
        """Warn of lost messages. Compaction and transactions also leave gaps, which are no loss."""
        wanted, place = self._offsets[key], f"partition {key[1]} of {key[0]}"
        first, _ = self._consumer.get_watermark_offsets(self._partition(*key), cached=True)
        if offset < wanted:
            self._complaints.warn(f"{place} has gone back from offset {wanted} to {offset}")
        elif first > wanted:
            self._complaints.warn(f"{place} deleted offsets {wanted} to {first - 1} unread")

    def _count(self) -> None:
        """Follow the ends of the partitions. What was there at first is no arrival."""
        self._count_at, backlog = time.monotonic() + 0.1, 0
        for key in self._assigned & self._offsets.keys():
            _, end = self._consumer.get_watermark_offsets(self._partition(*key), cached=True)
            if end >= 0:
                grown, self._ends[key] = max(end - self._ends.get(key, end), 0), end
                self.arrived = (self.arrived or 0) + round(grown * self._rows_a_message)
                backlog += max(end - self._offsets[key], 0)
        self.backlog = round(backlog * self._rows_a_message)

    def _partition(self, topic: str, number: int) -> Any:
        start = self._offsets.get((topic, number), self._kafka.OFFSET_BEGINNING)
        return self._kafka.TopicPartition(topic, number, start)

    def _find_partitions(self) -> None:
        found, complete = set(), True
        try:
            for topic in self._topics:
                about = self._consumer.list_topics(topic, timeout=1).topics[topic]
                found |= {(topic, number) for number in about.partitions}
                if about.error or not about.partitions:
                    self._complaints.warn(f"waiting for the topic {topic} on {self._servers}")
                    complete = False
            self._skip_old(found)
        except (self._kafka.KafkaException, TypeError):
            self._complaints.warn(f"cannot reach Kafka at {self._servers}; trying again")
            found, complete = set(), False
        self._look_at = time.monotonic() + _METADATA_SECONDS[complete]
        if new := found - self._assigned:
            self._consumer.incremental_assign([self._partition(*key) for key in new])
            self._assigned |= new
            log.info("reading %d partitions of %s", len(self._assigned), self.name)

    def _skip_old(self, keys: set[Key]) -> None:
        """Start at the end, once. `auto.offset.reset` would also skip what comes during a stop."""
        if self._skips_old:
            ends = self._consumer.get_watermark_offsets
            self._offsets |= {key: ends(self._partition(*key), timeout=5)[1] for key in keys}
            self._skips_old, self.wants_checkpoint = False, bool(keys)

    def _trouble(self, error: Any) -> None:
        refused = error.code() == self._kafka.KafkaError._AUTHENTICATION and not self._assigned
        if error.fatal() or refused:
            self._refusal = f"Kafka at {self._servers}: {error.str()}"
        else:
            self._complaints.warn(f"Kafka: {error.str()}")


def _settings(job: Job) -> dict[str, Any]:
    source, settings = job.source, dict[str, Any](_TUNING)
    files = {"ca": source.ca, "certificate": source.certificate, "key": source.key}
    settings |= {f"ssl.{name}.location": str(job.folder / f) for name, f in files.items() if f}
    if source.has_certificates:
        settings["security.protocol"] = "ssl"
    if (password := source.password(job.folder)) is not None:
        settings |= {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN"}
        settings |= {"sasl.username": source.username, "sasl.password": password}
    for name, value in _flat(source.options).items():
        if any(word in name for word in _SECRET_WORDS):
            raise InputError(f"{name} does not belong in a job file; use password_env or _file")
        if name == "group.id":
            raise InputError("a consumer group is named by the key 'group', not among the options")
        settings[name] = value
    offsets = {"enable.auto.commit": False, "enable.auto.offset.store": False}
    if source.group:
        # Only the partitions that move stop, and they do so while the group can take a commit.
        settings["partition.assignment.strategy"] = "cooperative-sticky"
    return settings | offsets | {"auto.offset.reset": "earliest"}


def _flat(options: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Undo TOML's reading of `a.b = 1` as a table within a table."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        flat |= (
            _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
        )
    return flat
