"""Kafka. The log is the spool, and the checkpoint holds an offset for each partition."""

import time
from typing import Annotated, Any

from msgspec import Meta, Struct, convert, to_builtins

from tamis.agent.access import read_secret
from tamis.agent.feeds.base import Chunk, Feed
from tamis.agent.feeds.payloads import DUPLICATE, Payloads, chunk_of
from tamis.agent.job import Job
from tamis.agent.log import Complaints, log
from tamis.core.errors import InputError
from tamis.core.extras import need

Key = tuple[str, int]
"""A topic, and the number of one of its partitions."""
_Whole = Annotated[int, Meta(ge=0, lt=2**63 - 1)]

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


class _Place(Struct, array_like=True):
    topic: Annotated[str, Meta(pattern=r"\A[^\0]*\Z")]
    partition: Annotated[int, Meta(ge=0, lt=2**31)]
    offset: _Whole
    last: _Whole = 0
    """The timestamp of the message before `offset`, or 0 if that is unknown, as in 0.1.0."""
    newest: _Whole = 0
    is_rereading: bool = False


class KafkaFeed(Feed):
    """Reads every partition of its topics.

    An offset means nothing once a log has been cut back or made again. So a partition is taken up
    one message early, to see that it is the one mined last. If it is not, or the offsets go back,
    the partition is read from its start, and mined from the first message newer than all so far.
    """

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
        checkpoint = job.state / "checkpoint"
        self._saved_at = int(1000 * checkpoint.stat().st_mtime) if checkpoint.exists() else 0
        self._new_consumer("checked", servers="").close()
        self._offsets: dict[Key, int] = {}
        self._times: dict[Key, tuple[int, int]] = {}
        """Each partition's last timestamp and its newest."""
        self._rereading: set[Key] = set()
        self._assigned: set[Key] = set()
        self._ends: dict[Key, int] = {}
        self._complaints, self._look_at, self._refusal = Complaints(), 0.0, ""
        self._mean_bytes, self._rows_a_message = 1024.0, 1.0
        self._count_at, self.arrived, self._is_cut_off = 0.0, 0, False

    @property
    def connected(self) -> bool:
        return bool(self._assigned) and not self._is_cut_off

    def follows(self, name: str, position: Any) -> bool:
        return name.startswith("kafka://")

    def restore(self, position: Any, received: int) -> None:
        for place in convert(position, list[_Place]):
            self._offsets[key := (place.topic, place.partition)] = place.offset
            self._times[key] = place.last, place.newest
            self._rereading |= {key} if place.is_rereading else set()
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
        places = [
            _Place(*key, offset, *self._times.get(key, (0, 0)), key in self._rereading)
            for key, offset in self._offsets.items()
        ]
        return [list(place) for place in to_builtins(places)]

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
        rewound: set[Key] = set()
        for message in messages:
            if (error := message.error()) is not None:
                self._trouble(error)
                continue
            if (
                key := (message.topic(), message.partition())
            ) not in self._assigned or key in rewound:
                continue  # its partition was handed over or rewound while it waited
            # The broker's time, unlike this clock's, is the same when a message is read again.
            sort, stamp = message.timestamp()
            stamp, offset = stamp if sort and 0 < stamp < 2**43 else 0, message.offset()
            wanted, (last, newest) = self._offsets.get(key, offset), self._times.get(key, (0, 0))
            self._is_cut_off = False
            if offset == wanted - 1 and last and last == stamp:
                continue
            if offset < wanted:
                self._rewind(key)
                rewound.add(key)
                continue
            if offset > wanted and key not in self._rereading:
                self._explain_gap(key)
            self._offsets[key], self._times[key] = offset + 1, (stamp, max(stamp, newest))
            if key in self._rereading and 0 < stamp <= newest:
                lines.append(DUPLICATE)
                continue
            self._rereading.discard(key)
            seconds = (stamp + 0.5) / 1000 if stamp else time.time()
            lines += self._payloads.lines(key[0], message.value() or b"", seconds)
        data = b"\n".join([*lines, b""])
        if data:
            self._mean_bytes = len(data) / len(messages)
            self._rows_a_message = len(lines) / len(messages)
        return data

    def _rewind(self, key: Key) -> None:
        self._complaints.warn(
            f"partition {key[1]} of {key[0]} was cut back or made again, as it no longer has "
            f"offset {self._offsets.pop(key) - 1} as it was; mining the newer messages"
        )
        # With no timestamp saved, the checkpoint is at least no older than what it holds.
        self._times[key] = 0, self._times.get(key, (0, 0))[1] or self._saved_at
        self._rereading.add(key)
        self._consumer.seek(self._partition(*key))

    def _explain_gap(self, key: Key) -> None:
        """Warn of lost messages. Compaction and transactions also leave gaps, which are no loss."""
        first, _ = self._consumer.get_watermark_offsets(self._partition(*key), cached=True)
        if first > (wanted := self._offsets[key]):
            place = f"partition {key[1]} of {key[0]}"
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

    def _start_of(self, key: Key) -> Any:
        """Return where to take a partition up: at the message mined last, if that is known."""
        place = self._partition(*key)
        place.offset -= bool(self._times.get(key, (0, 0))[0] and place.offset > 0)
        return place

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
            self._is_cut_off = False
        except (self._kafka.KafkaException, TypeError):
            self._complaints.warn(f"cannot reach Kafka at {self._servers}; trying again")
            found, complete = set(), False
        self._look_at = time.monotonic() + _METADATA_SECONDS[complete]
        if new := found - self._assigned:
            self._consumer.incremental_assign(list(map(self._start_of, new)))
            self._assigned |= new
            log.info("reading %d partitions of %s", len(self._assigned), self.name)

    def _skip_old(self, keys: set[Key]) -> None:
        """Start at the end, once. `auto.offset.reset` would also skip what comes during a stop."""
        if self._skips_old:
            ends = self._consumer.get_watermark_offsets
            self._offsets |= {key: ends(self._partition(*key), timeout=5)[1] for key in keys}
            self._skips_old, self.wants_checkpoint = False, bool(keys)

    def _trouble(self, error: Any) -> None:
        self._is_cut_off |= error.code() == self._kafka.KafkaError._ALL_BROKERS_DOWN
        refused = error.code() == self._kafka.KafkaError._AUTHENTICATION and not self._assigned
        if error.fatal() or refused:
            self._refusal = f"Kafka at {self._servers}: {error.str()}"
        else:
            self._complaints.warn(f"Kafka: {error.str()}")


def _settings(job: Job) -> dict[str, Any]:
    source, settings = job.source, dict[str, Any](_TUNING)
    files = {"ca": source.ca, "certificate": source.certificate, "key": source.key}
    settings |= {f"ssl.{name}.location": str(job.folder / f) for name, f in files.items() if f}
    if (passphrase := source.passphrase(job.folder)) is not None:
        settings["ssl.key.password"] = passphrase
    if source.has_certificates:
        settings["security.protocol"] = "ssl"
    if (password := source.password(job.folder)) is not None:
        settings |= {"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN"}
        settings |= {"sasl.username": source.username, "sasl.password": password}
    for name, value in _flat(source.options).items():
        if any(word in name for word in _SECRET_WORDS):
            raise InputError(f"{name} does not belong in a job file; use options_env or _file")
        if name == "group.id":
            raise InputError("a consumer group is named by the key 'group', not among the options")
        settings[name] = value
    for name, variable in _flat(source.options_env).items():
        settings[name] = read_secret(str(variable), None, job.folder, "options")
    for name, file in _flat(source.options_file).items():
        settings[name] = read_secret(None, str(file), job.folder, "options")
    offsets = {"enable.auto.commit": False, "enable.auto.offset.store": False}
    if source.group and settings.get("group.protocol") != "consumer":  # whose broker assigns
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
