"""Where an agent's lines of JSON go. A sink that fails drops lines, and never stops the mining."""

import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from pathlib import Path
from typing import Protocol

from tamis.agent.access import Login, parse_broker
from tamis.agent.job import Job
from tamis.agent.log import Complaints
from tamis.agent.mqtt_client import check_topic
from tamis.agent.publisher import Message, Publisher, Undelivered
from tamis.core.errors import InputError
from tamis.core.files import sync

_MOST_UNSENT = 2000
_MOST_UNSENT_BYTES = 8 << 20
_PARTING_SECONDS = 2


class Receiver(Protocol):
    """Takes alerts, which are never dropped for a fault that may pass."""

    def open(self) -> None:
        """Make ready, or refuse."""

    def deliver(self, line: bytes) -> None:
        """Return once a line is safe with the receiver, or raise `Undelivered`."""

    def close(self) -> None:
        """Finish."""


class Sink(ABC):
    """Takes whole lines."""

    def __init__(self) -> None:
        self.dropped, self._complaints = 0, Complaints()

    def open(self) -> None:  # noqa: B027
        """Make ready, or refuse."""

    @abstractmethod
    def write(self, lines: bytes, topic: Callable[[str], str] = str) -> None:
        """Pass lines on. `topic` may change the one that a broker gets them on."""

    @abstractmethod
    def deliver(self, line: bytes) -> None:
        """Be a `Receiver`, in another thread than the one that writes."""

    def close(self) -> None:  # noqa: B027
        """Finish."""

    def _drop(self, lines: int, cause: str) -> None:
        self.dropped += lines
        self._complaints.warn(f"output is being dropped: {cause}")


class StandardOutput(Sink):
    """Waits for its reader. If the reader leaves, the agent saves and stops."""

    closed = False

    def write(self, lines: bytes, topic: Callable[[str], str] = str) -> None:
        try:
            self.deliver(lines)
        except Undelivered as fault:
            self._drop(lines.count(b"\n"), str(fault))

    def deliver(self, line: bytes) -> None:
        try:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()
        except OSError as error:
            self.closed = isinstance(error, BrokenPipeError)
            raise Undelivered(f"standard output: {error.strerror}") from error


class RotatingFile(Sink):
    """A file and its one predecessor, `NAME.1`, which together stay under a cap."""

    def __init__(self, path: Path, cap: int) -> None:
        super().__init__()
        self.path, self.older, self._half = path, path.with_name(path.name + ".1"), cap // 2
        self._descriptor, self._lock = -1, threading.RLock()
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file; - is standard output")

    def open(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._reopen()
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from error

    def write(self, lines: bytes, topic: Callable[[str], str] = str) -> None:
        with self._lock:
            try:
                while lines:
                    lines = lines[self._write_some(lines) :]
            except OSError as error:
                self._drop(lines.count(b"\n"), f"cannot write {self.path}: {error.strerror}")

    def deliver(self, line: bytes) -> None:
        with self._lock:
            try:
                while not self._write_some(line):
                    pass
                sync(self._descriptor)
            except OSError as error:
                raise Undelivered(f"cannot write {self.path}: {error.strerror}") from error

    def close(self) -> None:
        with self._lock:
            if self._descriptor >= 0:
                os.close(self._descriptor)
            self._descriptor = -1

    def _write_some(self, lines: bytes) -> int:
        """Write the lines that fit, or else make room. Return the bytes that are dealt with."""
        if self._descriptor < 0 or not self.path.exists():
            self._reopen()
        size = os.fstat(self._descriptor).st_size
        if end := lines.rfind(b"\n", 0, max(self._half - size, 0)) + 1:
            self._append(lines[:end], size)
        elif (end := lines.index(b"\n") + 1) > self._half:
            self._drop(1, f"a line is too long for the max_size of {self.path}")
        else:
            self.path.replace(self.older)
            self._reopen()
            return 0
        return end

    def _reopen(self) -> None:
        self.close()
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        size = os.fstat(self._descriptor).st_size
        if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
            os.write(self._descriptor, b"\n")  # a crash cut the last line

    def _append(self, lines: bytes, size: int) -> None:
        try:
            while lines:
                lines = lines[os.write(self._descriptor, lines) :]
        except OSError:
            os.ftruncate(self._descriptor, size)
            raise


class MqttSink(Sink):
    """Publishes each line. While the broker is away, a bounded queue fills."""

    def __init__(self, publisher: Publisher, topic: str, retain: bool) -> None:
        super().__init__()
        self._publisher, self._topic, self._retain = publisher, topic, retain
        self._unsent = self._unsent_bytes = 0
        self._changed, self._delivery = threading.Condition(), Future[Undelivered | None]()

    def open(self) -> None:
        self._publisher.open()

    def write(self, lines: bytes, topic: Callable[[str], str] = str) -> None:
        deadline, publisher, place = time.monotonic() + 1, self._publisher, topic(self._topic)
        with self._changed:
            for line in lines.splitlines():
                wait = max(deadline - time.monotonic(), 0) * publisher.connected
                if not self._changed.wait_for(self._has_room, wait):
                    self._drop(1, f"{publisher.broker} is away or too slow")
                    continue
                self._unsent, self._unsent_bytes = self._unsent + 1, self._unsent_bytes + len(line)
                publisher.put(Message(place, line, partial(self._done, len(line)), self._retain))

    def deliver(self, line: bytes) -> None:
        self._delivery = delivery = Future[Undelivered | None]()
        self._publisher.put(Message(self._topic, line.rstrip(b"\n"), delivery.set_result))
        try:
            fault = delivery.result()
        except CancelledError:
            fault = Undelivered("the agent has stopped")
        if fault:
            raise fault

    def close(self) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: not self._unsent, _PARTING_SECONDS):
                self._drop(self._unsent, f"{self._publisher.broker} did not take the last lines")
        self._publisher.close()
        self._delivery.cancel()

    def _has_room(self) -> bool:
        return self._unsent < _MOST_UNSENT and self._unsent_bytes <= _MOST_UNSENT_BYTES

    def _done(self, size: int, fault: Undelivered | None) -> None:
        with self._changed:
            self._unsent, self._unsent_bytes = self._unsent - 1, self._unsent_bytes - size
            if fault:
                self._drop(1, str(fault))
            self._changed.notify()


def publisher_for(job: Job, address: str) -> tuple[Publisher, str]:
    """Return an output's publisher and topic. On the source's broker, it has the source's login."""
    broker, topic = parse_broker(address)
    is_same = bool(job.source.mqtt) and parse_broker(str(job.source.mqtt))[0] == broker
    has_own = any(getattr(job.output, key) for key in vars(Login()))
    login = job.source if is_same and not has_own else job.output
    return Publisher(broker, login, job.folder), check_topic(topic)
