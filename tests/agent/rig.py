"""Real brokers and real agent processes, on loopback. The benchmarks use them too."""

import getpass
import json
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import patch

from tamis.agent.state import read_checkpoint, summary

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
QUICK_GROUP = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 200}


def until(condition, seconds=60, what="the condition"):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


def write_job(folder, **tables):
    """Write a job file in one step, so that a running agent never reads half of it."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / "job.draft"
    draft.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in tables.items()))
    return draft.replace(folder / "job.toml")


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_lines(path):
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text[: text.rfind("\n") + 1].splitlines()]


def inspect(folder):
    """Return what `tamis inspect` prints for the job in a folder, or None."""
    checkpoint = read_checkpoint(folder / "state")
    return checkpoint and summary(checkpoint.header, checkpoint.open_pipelines())


def models(folder):
    return [each.miner.to_bytes() for each in read_checkpoint(folder / "state").open_pipelines()]


def account(folder):
    checkpoint = read_checkpoint(folder / "state")
    return checkpoint and checkpoint.open_pipelines()[0].account.with_queue(
        checkpoint.header.queued
    )


class Clock(ExitStack):
    """Stands for the module `time` in an agent, bar the threads that wait on a network."""

    _MODULES = (
        "runner", "saving", "history", "alerts.incidents", "alerts.delivery", "ingest", "governor",
        "pacing", "feeds.mqtt", "fleet.member",
    )  # fmt: skip
    skipped = wrong = 0.0

    def __enter__(self):
        for name in self._MODULES:
            self.enter_context(patch(f"tamis.agent.{name}.time", self))
        return self

    def __getattr__(self, name):
        return getattr(time, name)

    def monotonic(self):
        return time.monotonic() + self.skipped

    def time(self):
        return time.time() + self.skipped + self.wrong


class AgentProcess:
    """`tamis agent`, with its log in a file."""

    def __init__(self, job, **options):
        self._log = job.with_name("log")
        with self._log.open("wb") as log:
            line = [sys.executable, "-m", "tamis", "agent", str(job)]
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
            self.process = subprocess.Popen(line, stderr=log, **options)

    @property
    def log(self):
        return self._log.read_text()

    def logs(self, text, times=1, seconds=120):
        until(
            lambda: self.log.count(text) >= times or self.process.poll() is not None, seconds, text
        )
        assert self.log.count(text) >= times, self.log

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def files_limited(process, size):
    """Make a process's writes past `size` bytes of any file fail, as on a full disk. Linux only."""
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    if process.poll() is None:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)


class Mosquitto:
    """A broker of its own, which keeps its sessions across `stop` and `start` if `persistent`."""

    def __init__(self, folder, settings="allow_anonymous true", persistent=False):
        self.port, self._folder, self._clients = free_port(), folder, []
        self.url = f"mqtt://127.0.0.1:{self.port}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nmax_queued_messages 0\n"
            f"persistence {str(persistent).lower()}\npersistence_location {folder}/\n{settings}\n"
        )

    def start(self):
        line = [MOSQUITTO, "-c", self._folder / "mosquitto.conf"]
        self._process = subprocess.Popen(line, stderr=subprocess.DEVNULL)
        until(self._listens, 10, "Mosquitto")
        return self

    def stop(self):
        while self._clients:
            client = self._clients.pop()
            client.disconnect()
            client.loop_stop()
        self._process.terminate()
        self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def client(self, prepare=lambda client: None):
        """Return a connected client."""
        from paho.mqtt.client import CallbackAPIVersion, Client

        client = Client(CallbackAPIVersion.VERSION2)
        client.max_inflight_messages_set(1000)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()
        until(client.is_connected, 10, "a connection")
        self._clients.append(client)
        return client

    def publish(self, messages, retain=False, client=None):
        """Send (topic, payload) pairs at QoS 1, until the broker has them all."""
        client = client or self.client()
        for topic, payload in messages:
            data = payload if isinstance(payload, bytes | str) else json.dumps(payload)
            sent = client.publish(topic, data, qos=1, retain=retain)
        sent.wait_for_publish(30)

    def listen(self, topic):
        """Return a list that fills with the JSON published on a topic."""
        heard, subscribed, client = [], threading.Event(), self.client()
        client.on_message = lambda _, __, message: heard.append(json.loads(message.payload))
        client.on_subscribe = lambda *_: subscribed.set()
        client.subscribe(topic, qos=1)
        assert subscribed.wait(10)
        return heard

    def _listens(self):
        assert self._process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Kafka:
    """librdkafka's mock cluster, which speaks the real protocol; or the brokers at `servers`."""

    def __init__(self, servers=None):
        from confluent_kafka import Producer

        settings = {"bootstrap.servers": servers} if servers else {"test.mock.num.brokers": 1}
        self._producer = Producer(settings | {"log_level": 0})
        brokers = self._producer.list_topics(timeout=10).brokers.values()
        self.servers = servers or ",".join(f"{each.host}:{each.port}" for each in brokers)

    def publish(self, topic, payloads, partition=0, **options):
        for payload in payloads:
            data = payload if isinstance(payload, bytes | None) else json.dumps(payload)
            self._producer.produce(topic, data, partition=partition, **options)
        assert self._producer.flush(30) == 0

    def close(self):
        """End a mock cluster."""
        self._producer.close()

    def committed(self, group, topic):
        """Return a group's offset in a topic's first partition."""
        from confluent_kafka import Consumer, TopicPartition

        with closing(Consumer({"bootstrap.servers": self.servers, "group.id": group})) as consumer:
            return consumer.committed([TopicPartition(topic, 0)], timeout=30)[0].offset
