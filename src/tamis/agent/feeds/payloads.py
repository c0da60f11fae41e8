"""Brokers' messages as JSON Lines."""

import re
from datetime import UTC, datetime
from functools import lru_cache

import msgspec

from tamis.agent.feeds.base import Chunk
from tamis.agent.feeds.lines import size_limit, too_long
from tamis.agent.job import Source
from tamis.columns.numbers import PLAIN_NUMBER
from tamis.columns.tables import fold_name
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.pipeline.stages.base import RECEIVED_AT, TOPIC, VALUE

# These marks wait in line among the rows, so that the account of them survives a crash too.
DUPLICATE, FILTERED, _REJECTED = b"=", b"-", b"!"
RESPONSE = b'{"from":"tamis",'
"""Begins an agent's response to a request, whose topic a subscription may happen to match."""
_MARK = re.compile(rb"\n[^{]")
_NUMBER = re.compile(PLAIN_NUMBER.encode())
_JSON_NUMBER = re.compile(rb"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
_WORD = re.compile(r"[\w.:/+-]{1,100}")
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ONE = msgspec.json.Decoder(msgspec.Raw)
_FLAT = bytes.maketrans(b"\r\n", b"  ")


class Payloads:
    """Reads a JSON object, an array or lines of them, or a bare value, which becomes `value`.

    A row gets `topic` and `received_at` where the job names them, and a bare value always does.
    A JSON string, or one bare word, is a value only to a job that takes `value` as text.

    >>> payloads = Payloads(Source(), [Needs()], mentioned={"topic"})
    >>> payloads.lines("hall", b'[{"heat": 20}, {}]', 0)
    [b'{"topic":"hall","heat": 20}', b'{"topic":"hall"}']
    """

    def __init__(self, source: Source, needs: list[Needs], mentioned: set[str]) -> None:
        if any(each.lines for each in needs):
            raise InputError("messages have columns: give an item, such as topic or value")
        self._limit, named = size_limit(source), set(map(fold_name, mentioned))
        self._with_topic, self._with_time = (fold_name(n) in named for n in (TOPIC, RECEIVED_AT))
        self._as_sent = not (self._with_topic or self._with_time)
        texts = [name for each in needs for name in (*each.verbatim, *each.texts)]
        self._takes_text = VALUE in map(fold_name, texts)

    def lines(self, topic: str, payload: bytes, seconds: float) -> list[bytes]:
        """Return a line for each row of a message, without line ends."""
        if len(payload) > self._limit:
            return [rejected(topic, too_long(self._limit))]
        if payload[:1] == b"\0":
            payload = _unframed(payload)
        if self._as_sent and payload[:1] == b"{" and b"\n" not in payload and b"\r" not in payload:
            return [payload]
        try:
            return [self._row(topic, item, seconds) for item in _items(payload)]
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            return [rejected(topic, "it is not JSON")]

    def _row(self, topic: str, item: bytes, seconds: float) -> bytes:
        if item[:1] == b"{":
            front = _topic(topic) * self._with_topic + (_time(seconds) if self._with_time else b"")
            rest = item[1:].lstrip()
            return b"{" + (front[:-1] if rest[:1] == b"}" else front) + rest
        if (value := self._value(item)) is None:
            return rejected(topic, "it is neither a JSON object nor a number")
        return b'{%s%s"value":%s}' % (_topic(topic), _time(seconds), value)

    def _value(self, item: bytes) -> bytes | None:
        if _JSON_NUMBER.fullmatch(item) or item in (b"true", b"false"):
            return item
        if not self._takes_text:
            return msgspec.json.encode(float(item)) if _NUMBER.fullmatch(item) else None
        if item[:1] == b'"':
            return bytes(_ONE.decode(item))
        is_word = _WORD.fullmatch(text := item.decode()) and text != "null"
        return msgspec.json.encode(text) if is_word else None


def rejected(topic: str, reason: str) -> bytes:
    """Return the line that stands for a bad message."""
    return _REJECTED + f"a message on {topic[:200]!r}: {reason}".encode()


def chunk_of(data: bytes) -> Chunk:
    """Return lines as a chunk, with the marks of those that are no rows taken out."""
    if data[:1] == b"{" and not _MARK.search(data):
        return Chunk(data)
    lines = data.split(b"\n")
    reasons = [line[1:].decode(errors="replace") for line in lines if line[:1] == _REJECTED]
    rows = b"".join(line + b"\n" for line in lines if line[:1] == b"{")
    return Chunk(rows, reasons, lines.count(DUPLICATE), filtered=lines.count(FILTERED))


def _unframed(payload: bytes) -> bytes:
    """Drop the zero byte and four of a schema's number that Schema Registry puts before JSON."""
    return payload[5:] if payload[5:6] in (b"{", b"[") else payload


def _items(payload: bytes) -> list[bytes]:
    payload = payload.removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\0")
    if payload[:1] == b"[":
        return [bytes(item).translate(_FLAT) for item in _ITEMS.decode(payload)]
    if payload[:1] == b"{" and b"\n" in payload:
        lines = [line for line in map(bytes.strip, payload.splitlines()) if line]
        if all(line[:1] == b"{" and line[-1:] == b"}" for line in lines):
            return lines
    return [payload.translate(_FLAT)]


@lru_cache(1024)
def _topic(topic: str) -> bytes:
    return b'"topic":%s,' % msgspec.json.encode(topic)


def _time(seconds: float) -> bytes:
    return _millisecond(int(seconds * 1000))


@lru_cache(1)
def _millisecond(count: int) -> bytes:
    text = datetime.fromtimestamp(count // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    return b'"received_at":"%s.%03dZ",' % (text.encode(), count % 1000)
