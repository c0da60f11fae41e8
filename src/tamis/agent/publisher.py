"""Publishing to a broker from a thread, so that no one message can hold up the others for good."""

import os
import select
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tamis.agent.access import Broker, Login
from tamis.agent.log import Complaints
from tamis.agent.mqtt_client import KEEPALIVE_SECONDS, new_client, why_unconnected
from tamis.core.errors import TamisError
from tamis.core.extras import need

_MOST_IN_FLIGHT = 2000
_RETRY_SECONDS = (0.1, 5.0)
_MOST_LOSSES = 3
_HEADER_BYTES = 16


class Undelivered(TamisError):
    """A receiver did not take a line. If the fault is `lasting`, it lies with that line."""

    def __init__(self, cause: str, lasting: bool = False) -> None:
        super().__init__(cause)
        self.lasting = lasting


@dataclass(slots=True)
class Message:
    """What to publish. The publisher's thread calls `done` once, with the fault if there is one."""

    topic: str
    payload: bytes
    done: Callable[[Undelivered | None], None]
    retain: bool = False
    correlation: bytes | None = None
    is_suspect: bool = False
    losses: int = 0


class Publisher:
    """Publishes at QoS 1, in MQTT 5 where the broker speaks it, since only then are refusals told.

    A broker may also refuse a message by hanging up. So those that were in flight then go one at a
    time, and one that ends three connections is given up.
    """

    def __init__(self, broker: Broker, login: Login, folder: Path) -> None:
        self.broker, self._login, self._folder, self._modern = broker, login, folder, True
        self._mqtt = need("paho.mqtt.client", "mqtt")
        self._new_client()
        self._queue, self._flying = deque[Message](), dict[int, Message]()
        self._window, self._most_bytes, self._may_retain = 0, 0, True
        self._has_connected, self._is_woken = False, False
        self._complaints, self._closed = Complaints(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)
        self._topic: str | None = None

    @property
    def connected(self) -> bool:
        """Whether the broker has accepted a connection that still stands."""
        return self._window > 0

    def listen(self, topic: str, hear: Callable[[Any], None]) -> None:
        """Before `open`, ask that its thread be given the messages of a topic."""
        self._topic, self._hear = topic, hear

    def open(self) -> None:
        """Start the thread."""
        self._bell, self._ringer = socket.socketpair()
        self._thread.start()

    def put(self, message: Message) -> None:
        """Queue a message. The caller bounds how many are not yet done."""
        self._queue.append(message)
        self._wake()

    def close(self) -> None:
        """Leave. What still waits is never done."""
        self._closed.set()
        self._wake()
        self._thread.join(1)

    def _wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            with suppress(OSError):
                self._ringer.send(b".")

    def _new_client(self) -> Any:
        protocol = self._mqtt.MQTTv5 if self._modern else self._mqtt.MQTTv311
        name = f"tamis{os.urandom(9).hex()}"
        options = {"client_id": name, "protocol": protocol, "reconnect_on_failure": False}
        client = new_client(self.broker, self._login, self._folder, **options)
        client.max_inflight_messages_set(0)
        client.on_connect, client.on_publish = self._accepted, self._acknowledged
        client.on_message = lambda client, userdata, message: self._hear(message)
        client.on_subscribe = self._subscribed
        return client

    def _run(self) -> None:
        pause = _RETRY_SECONDS[0]
        with self._bell, self._ringer:
            while not self._closed.is_set():
                try:
                    self._serve(self._new_client())
                except (OSError, TamisError) as error:
                    is_own = isinstance(error, TamisError)
                    cause = str(error) if is_own else why_unconnected(self.broker, error)  # type: ignore[arg-type]
                    self._complaints.warn(f"output waits: {cause}")
                pause = _RETRY_SECONDS[0] if self.connected and self._flying else 2 * pause
                self._requeue()
                self._closed.wait(pause := min(pause, _RETRY_SECONDS[1]))

    def _serve(self, client: Any) -> None:
        """Keep one connection until it ends."""
        client.connect(self.broker.host, self.broker.port, KEEPALIVE_SECONDS)
        while (stream := client.socket()) is not None and not self._closed.is_set():
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pending = isinstance(stream, ssl.SSLSocket) and stream.pending() > 0
            writers = [stream] * client.want_write()
            ready = select.select([stream, self._bell], writers, [], 0 if pending else 5)[0]
            if self._bell in ready:
                self._bell.recv(64)
                self._is_woken = False
            if pending or stream in ready:
                try:
                    client.loop_read()
                except (ValueError, KeyError):  # a reason code that the standard lacks there
                    break
            self._publish(client)
            client.loop_write()
            client.loop_misc()
        client.disconnect()
        self._modern ^= not self._has_connected

    def _publish(self, client: Any) -> None:
        queue, flying = self._queue, self._flying
        while queue and len(flying) < self._window and client.socket() is not None:
            if flying and (queue[0].is_suspect or next(iter(flying.values())).is_suspect):
                return
            message, properties = queue.popleft(), None
            size = len(message.payload) + len(message.topic.encode()) + _HEADER_BYTES
            if size + len(message.correlation or b"") > self._most_bytes:
                cause = f"{self.broker} takes at most {self._most_bytes:,} bytes, not {size:,}"
                message.done(Undelivered(cause, lasting=True))
                continue
            if message.correlation is not None and self._modern:
                properties = self._mqtt.Properties(self._mqtt.PacketTypes.PUBLISH)
                properties.CorrelationData = message.correlation
            retain = message.retain and self._may_retain and message.losses < _MOST_LOSSES - 1
            sent = client.publish(message.topic, message.payload, 1, retain, properties)
            flying[sent.mid] = message

    def _requeue(self) -> None:
        lost, self._flying, self._window = list(self._flying.values()), {}, 0
        for message in reversed(lost):
            message.is_suspect, message.losses = True, message.losses + (len(lost) == 1)
            if message.losses < _MOST_LOSSES:
                self._queue.appendleft(message)
            else:
                cause = f"{self.broker} hangs up on a line of {len(message.payload):,} bytes"
                message.done(Undelivered(f"{cause} for {message.topic}"))

    def _accepted(self, client: Any, userdata: Any, flags: Any, reason: Any, granted: Any) -> None:
        self._has_connected |= reason != "Unsupported protocol version"
        if reason.is_failure:
            if self._has_connected:
                self._complaints.warn(f"{self.broker} refused the output's connection: {reason}")
            return
        self._window = min(getattr(granted, "ReceiveMaximum", _MOST_IN_FLIGHT), _MOST_IN_FLIGHT)
        self._most_bytes = getattr(granted, "MaximumPacketSize", 2**28 - 1)
        if not getattr(granted, "RetainAvailable", True):
            self._may_retain = False
        if self._topic:
            client.subscribe(self._topic, qos=1)

    def _subscribed(self, client: Any, userdata: Any, mid: int, reasons: list[Any], _: Any) -> None:
        if reasons[0].is_failure:
            self._complaints.warn(f"{self.broker} refused the subscription to {self._topic}")

    def _acknowledged(self, client: Any, userdata: Any, mid: int, reason: Any, _: Any) -> None:
        if (message := self._flying.pop(mid, None)) is None:
            return
        if reason.is_failure:
            message.done(Undelivered(f"{self.broker} refused {message.topic}: {reason}"))
            return
        if message.retain and self._may_retain and message.losses == _MOST_LOSSES - 1:
            self._may_retain = False
            self._complaints.warn(f"{self.broker} retains no message, so results are not retained")
        message.done(None)
