"""A persistent MQTT session that one thread drives, and that reconnects by itself."""

import io
import select
import socket
import ssl
import time
from collections.abc import Callable
from itertools import combinations, zip_longest
from pathlib import Path
from typing import Any

from tamis.agent.access import Broker, Login, parse_broker
from tamis.agent.feeds.frames import Frames, Message, acknowledgements
from tamis.agent.feeds.lines import size_limit
from tamis.agent.job import Source
from tamis.agent.log import Complaints, log
from tamis.core.errors import InputError
from tamis.core.extras import need

KEEPALIVE_SECONDS = 60
_SESSION_SECONDS = 7 * 86_400
_MOST_IN_FLIGHT = 65_535
_RETRY_SECONDS = (0.1, 3.0)
_CONNECT_SECONDS = 3.0
_READ_BYTES = 1 << 16
_PING_ANSWER = b"\xd0\x00"
_REFUSED_LOGIN = (134, 135)


def new_client(broker: Broker, login: Login, folder: Path, **options: Any) -> Any:
    """Return a paho client with its password and certificates."""
    mqtt = need("paho.mqtt.client", "mqtt")
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, **options)
    client.connect_timeout = _CONNECT_SECONDS
    client.username_pw_set(login.username, password := login.password(folder))
    if password and not (broker.secure or login.cleartext):
        from tamis.wire.client import is_loopback

        if not is_loopback(broker.host):
            raise InputError(
                f"{broker} would get the password in the clear; use mqtts://, or on a network "
                "that you trust write cleartext = true"
            )
    if broker.secure:
        client.tls_set_context(login.tls(folder))
    elif login.has_certificates:
        raise InputError("certificates are for TLS, whose address begins with mqtts://")
    return client


class Subscriber:
    """Subscribes on each connection. It retries all but a login that never worked."""

    def __init__(self, source: Source, folder: Path) -> None:
        self.broker, topic = parse_broker(str(source.mqtt))
        self.topics = sorted({*source.topic, *filter(None, [topic])})
        if not self.topics:
            raise InputError("the key 'topic' is missing; '#' takes every topic")
        for topic in self.topics:
            _check_filter(topic)
        for one, other in combinations(self.topics, 2):
            if _overlap(one, other):
                raise InputError(
                    f"a message that matches both {one!r} and {other!r} could count twice; "
                    "use filters that share no topic"
                )
        self._source, self._folder = source, folder
        self._mqtt, self._modern = need("paho.mqtt.client", "mqtt"), source.protocol == "5"
        self._client = self._new_client("checked")
        self._complaints, self._refusal, self.has_subscribed = Complaints(), "", False
        self._retry_at, self._pause, self._vouch_at = 0.0, _RETRY_SECONDS[0], 0.0
        self._limit = size_limit(source)
        self.waited = 0.0

    def open(
        self,
        client_id: str,
        on_messages: Callable[[list[Message]], None],
        on_connect: Callable[[bool], None],
    ) -> None:
        """Connect at the next `pump`. `on_connect` hears whether the broker kept the session."""
        self._client = client = self._new_client(client_id)
        self._on_messages, self._on_connect = on_messages, on_connect
        # Besides `_packet_queue`, this is all that is used of paho's insides.
        client._sock_recv, client.on_connect = lambda size: self._packet.read(size), self._connected
        client.on_subscribe, client.on_disconnect = self._subscribed, self._disconnected

    @property
    def connected(self) -> bool:
        """Whether the broker has accepted this connection."""
        return self._client.socket() is not None and bool(self._client.is_connected())

    def pump(self, wait: float, hungry: bool) -> bool:
        """Keep the connection, and if `hungry` wait for messages. Return whether anything came."""
        client, start = self._client, time.monotonic()
        if client.socket() is None and start >= self._retry_at:
            self._connect()
        if (stream := client.socket()) is None:
            time.sleep(max(min(wait, self._retry_at - start), 0))
            self.waited += time.monotonic() - start
            return False
        hungry = hungry or not self.connected
        came = hungry and self._read(stream)
        if not came and wait and client.socket() is stream:
            ready = select.select([stream] * hungry, [stream] * client.want_write(), [], wait)[0]
            self.waited += time.monotonic() - start
            came = bool(ready) and self._read(stream)
        if came and start > self._vouch_at and self.connected:
            # The answer to a ping may be far behind the messages, which prove as much.
            self._vouch_at = start + 1
            self._hand_over(_PING_ANSWER)
        if client.want_write():
            client.loop_write()
        client.loop_misc()
        if self._refusal:
            raise InputError(self._refusal)
        return came

    def acknowledge(self, ids: list[bytes]) -> None:
        """Acknowledge messages of QoS 1, in the order that they came, in one write."""
        if ids:
            self._client._packet_queue(self._mqtt.PUBACK, acknowledgements(ids), 0, 1)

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
            try:
                twin.settimeout(0.5)
                while twin.recv(1 << 16) and time.monotonic() < deadline:
                    pass
            except OSError:
                pass

    def _read(self, stream: socket.socket) -> bool:
        try:
            data = stream.recv(_READ_BYTES)
            parts = self._frames.feed(data) if data else [b""]  # paho takes that as the end
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return False
        except (OSError, ValueError) as error:
            self._cause, parts = f" ({error})", [b""]
        for part in parts:
            if not isinstance(part, bytes):
                self._on_messages(part)
            elif self._client.socket() is stream:
                self._hand_over(part)
        return self._client.socket() is stream

    def _hand_over(self, packet: bytes) -> None:
        self._packet = io.BytesIO(packet)
        self._client.loop_read()

    def _new_client(self, client_id: str) -> Any:
        version = {"protocol": self._mqtt.MQTTv5} if self._modern else {"clean_session": False}
        # Left to itself, paho would open a connection of its own to try MQTT 3.1.
        options = {"client_id": client_id, "manual_ack": True, "reconnect_on_failure": False}
        return new_client(self.broker, self._source, self._folder, **options, **version)

    def _connect(self) -> None:
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _RETRY_SECONDS[1])
        self._frames, self._cause, options = Frames(self._modern, self._limit), "", {}
        if self._modern:
            properties = self._mqtt.Properties(self._mqtt.PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _SESSION_SECONDS
            properties.ReceiveMaximum = _MOST_IN_FLIGHT
            options = {"clean_start": False, "properties": properties}
        try:
            self._client.connect(self.broker.host, self.broker.port, KEEPALIVE_SECONDS, **options)
            if stream := self._client.socket():  # an acknowledgement held back could be lost
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            cause = f"cannot connect to {self.broker}: {error.strerror or error}"
            if isinstance(error, ssl.SSLCertVerificationError) and not self.has_subscribed:
                raise InputError(cause) from error
            self._complaints.warn(f"{cause}; trying again")

    def _connected(self, client: Any, userdata: Any, flags: Any, reason: Any, _: Any) -> None:
        if reason.is_failure:
            advice = "; try protocol = '3.1.1'" * (reason == "Unsupported protocol version")
            self._refuse(
                f"the connection: {reason}{advice}", reason.value in _REFUSED_LOGIN or advice
            )
            return
        self._on_connect(flags.session_present)
        how: Any = self._source.qos
        if self._modern:
            how = self._mqtt.SubscribeOptions(qos=how, retainHandling=1)  # only if it is new
        client.subscribe([(topic, how) for topic in self.topics])

    def _subscribed(self, client: Any, userdata: Any, mid: int, reasons: list[Any], _: Any) -> None:
        for topic, reason in zip(self.topics, reasons, strict=False):
            if reason.is_failure:
                self._refuse(f"the subscription to {topic}: {reason}", lasting=True)
                return
            if reason.value < self._source.qos:
                lossy = "so messages could be lost; write qos = 0 to accept that"
                self._refuse(f"QoS 1 for {topic}, {lossy}", lasting=True)
        self.has_subscribed, self._pause = True, _RETRY_SECONDS[0]
        log.info("subscribed to %s on %s", ", ".join(self.topics), self.broker)

    def _disconnected(self, client: Any, userdata: Any, flags: Any, reason: Any, _: Any) -> None:
        if not self._refusal:
            self._complaints.warn(
                f"lost the connection to {self.broker}{self._cause}; trying again"
            )

    def _refuse(self, what: str, lasting: object) -> None:
        if lasting and not self.has_subscribed:
            self._refusal = f"{self.broker} refused {what}"
        else:
            self._complaints.warn(f"{self.broker} refused {what}")


def _overlap(one: str, other: str) -> bool:
    """Tell whether some topic matches both filters. A broker may send it once for each."""
    if one.startswith("$") != other.startswith("$"):  # wildcards do not match a leading $
        return False
    for levels in zip_longest(one.split("/"), other.split("/")):
        if "#" in levels:
            return True
        if None in levels or ("+" not in levels and levels[0] != levels[1]):
            return False
    return True


def _check_filter(topic: str) -> None:
    *levels, last = topic.split("/")
    wild = [level for level in (*levels, last) if {"+", "#"} & set(level) and len(level) > 1]
    if not 0 < len(topic.encode()) < 2**16 or "\0" in topic or "#" in levels or wild:
        raise InputError(
            f"{topic!r} is no topic filter: + is a whole level, and # the whole last one"
        )
