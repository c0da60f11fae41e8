"""Where an agent's lines of JSON go. A sink that fails drops lines, and never stops the mining."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from pathlib import Path
from typing import Any

from tamis.agent.access import Broker, Login
from tamis.agent.log import Complaints
from tamis.core.errors import InputError

_MOST_UNSENT = 2000
_MOST_UNSENT_BYTES = 8 << 20
_PARTING_SECONDS = 2


class Sink(ABC):
    """Takes whole lines."""

    def __init__(self) -> None:
        self.dropped, self._complaints = 0, Complaints()

    def open(self) -> None:  # noqa: B027
        """Make ready, or refuse."""

    @abstractmethod
    def write(self, lines: bytes) -> None:
        """Pass lines on."""

    def close(self) -> None:  # noqa: B027
        """Finish."""

    def _drop(self, lines: int, cause: str) -> None:
        self.dropped += lines
        self._complaints.warn(f"output is being dropped: {cause}")


class StandardOutput(Sink):
    """Waits for its reader. If the reader leaves, the agent saves and stops."""

    closed = False

    def write(self, lines: bytes) -> None:
        try:
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
        except OSError as error:
            self.closed = isinstance(error, BrokenPipeError)
            self._drop(lines.count(b"\n"), f"standard output: {error.strerror}")


class RotatingFile(Sink):
    """A file and its one predecessor, `NAME.1`, which together stay under a cap."""

    def __init__(self, path: Path, cap: int) -> None:
        super().__init__()
        self.path, self.older, self._half = path, path.with_name(path.name + ".1"), cap // 2
        self._descriptor = -1
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file; - is standard output")

    def open(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._reopen()
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from error

    def write(self, lines: bytes) -> None:
        try:
            if self._descriptor < 0 or not self.path.exists():
                self._reopen()
            while lines:
                size = os.fstat(self._descriptor).st_size
                if end := lines.rfind(b"\n", 0, max(self._half - size, 0)) + 1:
                    self._append(lines[:end], size)
                elif (end := lines.index(b"\n") + 1) > self._half:
                    self._drop(1, f"a line is too long for the max_size of {self.path}")
                else:
                    self.path.replace(self.older)
                    self._reopen()
                    continue
                lines = lines[end:]
        except OSError as error:
            self._drop(lines.count(b"\n"), f"cannot write {self.path}: {error.strerror}")

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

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
    """Publishes each line at QoS 1. While the broker is away, a bounded queue fills."""

    def __init__(self, broker: Broker, topic: str, login: Login, folder: Path, retain: bool):
        from tamis.agent.mqtt_client import new_client

        super().__init__()
        if not topic or {"+", "#", "\0"} & set(topic):
            raise InputError("give the topic after the address, without + or #")
        self._broker, self._topic, self._retain = broker, topic, retain
        self._client = new_client(broker, login, folder, client_id=f"tamis{os.urandom(9).hex()}")
        self._unsent, self._unsent_bytes = deque[int](), 0
        self._acknowledged = deque[None]()  # filled by paho's thread

    def open(self) -> None:
        def connected(client: Any, userdata: Any, flags: Any, reason: Any, _: Any) -> None:
            if reason.is_failure:
                self._complaints.warn(f"{self._broker} refused the output's connection: {reason}")

        self._client.on_connect = connected
        self._client.on_publish = lambda *_: self._acknowledged.append(None)
        self._client.max_inflight_messages_set(_MOST_UNSENT)
        self._client.reconnect_delay_set(1, 5)
        self._client.connect_async(self._broker.host, self._broker.port)
        self._client.loop_start()

    def write(self, lines: bytes) -> None:
        deadline = time.monotonic() + 1
        for line in lines.splitlines():
            while self._is_full() and self._client.is_connected() and time.monotonic() < deadline:
                time.sleep(0.002)
            if self._is_full():
                self._drop(1, f"{self._broker} is away or too slow")
                continue
            self._unsent.append(len(line))
            self._unsent_bytes += len(line)
            self._client.publish(self._topic, line, qos=1, retain=self._retain)

    def close(self) -> None:
        deadline = time.monotonic() + _PARTING_SECONDS
        while (self._is_full() or self._unsent) and time.monotonic() < deadline:
            time.sleep(0.01)
        if self._unsent:
            self._drop(len(self._unsent), f"{self._broker} did not take the last lines")
        self._client.disconnect()
        self._client.loop_stop()

    def _is_full(self) -> bool:
        while self._acknowledged:
            self._acknowledged.pop()
            self._unsent_bytes -= self._unsent.popleft()
        return len(self._unsent) >= _MOST_UNSENT or self._unsent_bytes > _MOST_UNSENT_BYTES
