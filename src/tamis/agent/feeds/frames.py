"""An MQTT stream cut into packets, with the messages among them taken apart.

paho spends three system calls and several objects on each message, which is more than it costs to
mine it. So messages are read here in bulk, and paho gets every other packet.
"""

from typing import TypeAlias

RETAINED, REPEATED = 0x01, 0x08
_PUBLISH, _QOS = 3, 0x06
_LONGEST_HEADER = 1 << 17

Message: TypeAlias = tuple[bytes, bytes | None, bytes, int]
"""Topic; payload, or None if it was too long to keep; id, or nothing at QoS 0; and flags."""


class Frames:
    r"""Cuts the bytes of one connection. An oversized payload is skipped, never held.

    >>> Frames(has_properties=False, limit=100).feed(b"\xd0\x00\x32\x07\x00\x01t\x00\x09hi")
    [b'\xd0\x00', [(b't', b'hi', b'\x00\t', 50)]]
    """

    def __init__(self, has_properties: bool, limit: int) -> None:
        self._has_properties, self._most = has_properties, limit + _LONGEST_HEADER
        self._held, self._skipping = b"", 0

    def feed(self, data: bytes) -> list[bytes | list[Message]]:
        """Return, in order, runs of messages and whole other packets. Raise ValueError on junk."""
        skipped = min(self._skipping, len(data))
        self._skipping -= skipped
        data = self._held + data[skipped:]
        found: list[bytes | list[Message]] = []
        messages: list[Message] = []
        at, size, has_properties = 0, len(data), self._has_properties
        while at + 1 < size:
            flags, length, body = data[at], data[at + 1], at + 2
            if length > 127:
                length, body = _count(data, at + 1)
            end, is_message = body + length, flags >> 4 == _PUBLISH
            oversized = length > self._most
            if oversized and not is_message:
                raise ValueError("a packet is too long")
            if (body + _LONGEST_HEADER if oversized else end) > size:
                break
            if is_message:
                try:
                    named = body + 2 + (data[body] << 8 | data[body + 1])
                    start = numbered = named + 2 if flags & _QOS else named
                    if has_properties and not oversized:
                        start = sum(_count(data, start)) if data[start] else start + 1
                except IndexError:
                    start = end + 1
                if start > end:
                    raise ValueError("a message is shorter than its header")
                payload = None if oversized else data[start:end]
                messages.append((data[body + 2 : named], payload, data[named:numbered], flags))
            else:
                found += [messages, data[at:end]]
                messages = []
            at = end
        self._held, self._skipping = data[at:], self._skipping + max(at - size, 0)
        return [part for part in (*found, messages) if part]


def acknowledgements(ids: list[bytes]) -> bytes:
    """Return the PUBACK packets for messages."""
    return b"\x40\x02".join([b"", *ids])


def _count(data: bytes, at: int) -> tuple[int, int]:
    """Read an integer of one to four bytes. Return it and its end, past `data` if it is cut."""
    value = 0
    for place, byte in enumerate(data[at : at + 4]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    if len(data) >= at + 4:
        raise ValueError("a length has more than four bytes")
    return 0, len(data) + 1
