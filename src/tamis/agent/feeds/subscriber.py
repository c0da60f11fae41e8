"""A persistent MQTT session that one thread drives, and that reconnects by itself."""

import select
import socket
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from tamis.agent.access import parse_broker
from tamis.agent.job import Source
from tamis.agent.log import Complaints, log
from tamis.agent.mqtt_client import (
    KEEPALIVE_SECONDS,
    check_filter,
    new_client,
    overlap,
    why_unconnected,
)
from tamis.core.errors import InputError
from tamis.core.extras import need

_SESSION_SECONDS = 7 * 86_400
_MOST_IN_FLIGHT = 65_535
_MOST_PACKET_BYTES = 16 << 20  # paho holds a whole packet, so the broker is asked for no larger
_RETRY_SECONDS = (0.1, 3.0)
_LASTING_SECONDS = 60.0  # a shorter connection that the broker ends is followed by a longer pause
_READ_MESSAGES, _READ_BYTES = 256, 1 << 16
_REFUSED_LOGIN, _TAKEN_OVER = (134, 135), 142


Received = tuple[str, bytes, int, bool, bool]
"""A topic; a payload; an id, or 0 at QoS 0; whether it is resent; and whether it is retained."""


class Subscriber:
    """Subscribes on each connection. It retries all but a login that never worked."""

    def __init__(self, source: Source, folder: Path) -> None:
        self.broker, topic = parse_broker(str(source.mqtt))
        self.topics = sorted({*source.topic, *filter(None, [topic])})
        if not self.topics:
            raise InputError("the key 'topic' is missing; '#' takes every topic")
        for topic in (*self.topics, *source.except_topic):
            check_filter(topic)
        for one, other in combinations(self.topics, 2):
            if overlap(one, other):
                raise InputError(
                    f"a message that matches both {one!r} and {other!r} could count twice; "
                    "use filters that share no topic"
                )
        self.held: list[str] = []
        """The filters that the broker's session is known to have, from this job or an earlier."""
        self.has_subscribed, self.waited = False, 0.0
        self._source, self._folder = source, folder
        self._mqtt, self._modern = need("paho.mqtt.client", "mqtt"), source.protocol == "5"
        self._client = self._new_client("checked")
        self._complaints, self._refusal = Complaints(), ""
        self._retry_at = self._connected_at = 0.0
        self._pause = self._pause_after_loss = _RETRY_SECONDS[0]
        self._messages: list[Received] = []

    def open(self, client_id: str, on_connect: Callable[[bool], None]) -> None:
        """Connect at the next `receive`. `on_connect` hears whether the broker kept the session."""
        self._client = client = self._new_client(client_id)
        self._client_id, self._on_connect = client_id, on_connect
        client.on_connect, client.on_disconnect = self._connected, self._disconnected
        client.on_subscribe, client.on_unsubscribe = self._subscribed, self._unsubscribed
        client.on_message = self._hear

    @property
    def connected(self) -> bool:
        """Whether the broker has accepted this connection."""
        return self._client.socket() is not None and bool(self._client.is_connected())

    def receive(self, wait: float, hungry: bool) -> list[Received]:
        """Keep the connection, and if `hungry` wait for messages. Return them in order."""
        client, start, self._messages = self._client, time.monotonic(), []
        if client.socket() is None and start >= self._retry_at:
            self._connect()
        if (stream := client.socket()) is None:
            time.sleep(max(min(wait, self._retry_at - start), 0))
            self.waited += time.monotonic() - start
            return []
        hungry = hungry or not self.connected
        # TLS may hold bytes that it has already taken from the socket.
        ready = hungry and isinstance(stream, ssl.SSLSocket) and stream.pending() > 0
        if not ready:
            writers = [stream] * client.want_write()
            ready = bool(select.select([stream] * hungry, writers, [], wait)[0])
            self.waited += time.monotonic() - start
        if ready:
            self._read()
        if client.want_write():
            client.loop_write()
        client.loop_misc()
        if self._refusal:
            raise InputError(self._refusal)
        return self._messages

    def acknowledge(self, ids: Iterable[int]) -> None:
        """Acknowledge messages of QoS 1, in the order that they came."""
        self._send_at_once(False)  # so that they share TCP segments
        for number in ids:
            self._client.ack(number, 1)
        self._send_at_once(True)  # one that is held back could be lost

    def close(self) -> None:
        """Leave, with the session kept."""
        client, deadline = self._client, time.monotonic() + 2
        client.on_disconnect = None
        if (stream := client.socket()) is None:
            return
        # Closing with messages unread resets the connection, and would lose the last acks.
        with socket.fromfd(stream.fileno(), stream.family, stream.type) as twin:
            client.disconnect()
            while client.socket() is not None and time.monotonic() < deadline:
                select.select([], [stream], [], 0.1)
                client.loop_write()
            with suppress(OSError):
                twin.settimeout(0.5)
                while twin.recv(1 << 16) and time.monotonic() < deadline:
                    pass

    def _read(self) -> None:
        """Read packets, one a call, for as long as each is a message."""
        messages, read, size = self._messages, self._client.loop_read, 0
        for count in range(_READ_MESSAGES):
            read()
            if len(messages) <= count or (size := size + len(messages[-1][1])) > _READ_BYTES:
                return

    def _hear(self, client: Any, userdata: Any, message: Any) -> None:
        # Each of paho's messages is some hundred objects, and holding a few doubles their cost.
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = "\ufffd"
        self._messages.append((topic, message.payload, message.mid, message.dup, message.retain))

    def _send_at_once(self, wanted: bool) -> None:
        if stream := self._client.socket():
            with suppress(OSError):  # the next read finds the connection broken
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, wanted)

    def _new_client(self, client_id: str) -> Any:
        version = {"protocol": self._mqtt.MQTTv5} if self._modern else {"clean_session": False}
        # Left to itself, paho would open a connection of its own to try MQTT 3.1.
        options = {"client_id": client_id, "manual_ack": True, "reconnect_on_failure": False}
        return new_client(self.broker, self._source, self._folder, **options, **version)

    def _connect(self) -> None:
        self._retry_at, options = time.monotonic() + self._pause, {}
        self._pause, self._connected_at = min(2 * self._pause, _RETRY_SECONDS[1]), 0.0
        if self._modern:
            properties = self._mqtt.Properties(self._mqtt.PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _SESSION_SECONDS
            properties.ReceiveMaximum = _MOST_IN_FLIGHT
            properties.MaximumPacketSize = _MOST_PACKET_BYTES
            options = {"clean_start": False, "properties": properties}
        try:
            self._client.connect(self.broker.host, self.broker.port, KEEPALIVE_SECONDS, **options)
        except OSError as error:
            cause = why_unconnected(self.broker, error)
            if isinstance(error, ssl.SSLCertVerificationError) and not self.has_subscribed:
                raise InputError(cause) from error
            self._complaints.warn(f"{cause}; trying again")

    def _connected(self, client: Any, userdata: Any, flags: Any, reason: Any, granted: Any) -> None:
        if reason.is_failure:
            advice = "; try protocol = '3.1.1'" * (reason == "Unsupported protocol version")
            self._refuse(
                f"the connection: {reason}{advice}", reason.value in _REFUSED_LOGIN or advice
            )
            return
        if (kept := getattr(granted, "SessionExpiryInterval", _SESSION_SECONDS)) < _SESSION_SECONDS:
            self._complaints.warn(
                f"{self.broker} keeps the session for only {kept:,} s; messages are lost if the "
                "agent is away for longer"
            )
        self._connected_at, self._pause = time.monotonic(), _RETRY_SECONDS[0]
        self.held = self.held * flags.session_present
        self._on_connect(flags.session_present)
        how: Any = self._source.qos
        if self._modern:
            how = self._mqtt.SubscribeOptions(qos=how, retainHandling=1)  # only if it is new
        client.subscribe([(topic, how) for topic in self.topics])
        if dropped := [topic for topic in self.held if topic not in self.topics]:
            client.unsubscribe(dropped)

    def _subscribed(self, client: Any, userdata: Any, mid: int, reasons: list[Any], _: Any) -> None:
        for topic, reason in zip(self.topics, reasons, strict=False):
            if reason.is_failure:
                self._refuse(f"the subscription to {topic}: {reason}", lasting=True)
                return
            if reason.value < self._source.qos:
                lossy = "so messages could be lost; write qos = 0 to accept that"
                self._refuse(f"QoS 1 for {topic}, {lossy}", lasting=True)
        self.has_subscribed, self.held = True, sorted({*self.held, *self.topics})
        log.info("subscribed to %s on %s", ", ".join(self.topics), self.broker)

    def _unsubscribed(self, *_: Any) -> None:
        self.held = [topic for topic in self.held if topic in self.topics]

    def _disconnected(self, client: Any, userdata: Any, flags: Any, reason: Any, _: Any) -> None:
        now, cause = time.monotonic(), f" ({reason})" * flags.is_disconnect_packet_from_server
        if self._connected_at:
            is_brief = now - self._connected_at < _LASTING_SECONDS
            pause = self._pause_after_loss if is_brief else _RETRY_SECONDS[0]
            self._retry_at, self._pause_after_loss = (
                now + pause,
                min(3 * pause, _LASTING_SECONDS / 2),
            )
            # Not every broker says why it hangs up.
            if reason == _TAKEN_OVER or pause > 1:
                cause += f"; if another client has the id {self._client_id}, set client_id"
        if not self._refusal:
            self._complaints.warn(f"lost the connection to {self.broker}{cause}; trying again")

    def _refuse(self, what: str, lasting: object) -> None:
        if lasting and not self.has_subscribed:
            self._refusal = f"{self.broker} refused {what}"
        else:
            self._complaints.warn(f"{self.broker} refused {what}")
