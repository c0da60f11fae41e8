"""What a subscriber and a publisher share: paho's client, its login, and topic filters."""

import ssl
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tamis.agent.access import Broker, Login
from tamis.core.errors import InputError
from tamis.core.extras import need
from tamis.core.tls import explain_tls

KEEPALIVE_SECONDS = 60
_CONNECT_SECONDS = 3.0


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


def why_unconnected(broker: Broker, error: OSError) -> str:
    """Say why a connection failed."""
    is_tls = isinstance(error, ssl.SSLCertVerificationError)
    return (
        f"cannot connect to {broker}: {explain_tls(error) if is_tls else error.strerror or error}"
    )


def check_topic(topic: str) -> str:
    """Return a topic that can be published to."""
    if not topic or {"+", "#", "\0"} & set(topic):
        raise InputError("give the topic after the address, without + or #")
    return topic


def check_filter(topic: str) -> None:
    """Refuse what is not a topic filter."""
    *levels, last = topic.split("/")
    wild = [level for level in (*levels, last) if {"+", "#"} & set(level) and len(level) > 1]
    if not 0 < len(topic.encode()) < 2**16 or "\0" in topic or "#" in levels or wild:
        raise InputError(
            f"{topic!r} is no topic filter: + is a whole level, and # the whole last one"
        )


def overlap(one: str, other: str) -> bool:
    """Tell whether some topic matches both filters. A plain topic is a filter too.

    >>> overlap("$share/pumps/plant/#", "plant/door"), overlap("#", "$SYS/uptime")
    (True, False)
    """
    first, second = (
        levels[2:] if levels[0] == "$share" and len(levels) > 2 else levels
        for levels in (one.split("/"), other.split("/"))
    )
    if first[0].startswith("$") != second[0].startswith("$"):  # wildcards match no leading $
        return False
    for levels in zip_longest(first, second):
        if "#" in levels:
            return True
        if None in levels or ("+" not in levels and levels[0] != levels[1]):
            return False
    return True
