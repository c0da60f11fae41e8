"""Sending a server numbered packets of calls, in order, from a thread."""

import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Thread
from typing import Any

import pyarrow as pa

from tamis.agent.fleet.link import Link
from tamis.core.errors import TamisError
from tamis.core.task import Mined
from tamis.wire.client import Unreachable
from tamis.wire.messages import Refusal
from tamis.wire.packets import pack, unpack
from tamis.wire.rows import encode_rows
from tamis.wire.work import MOST_CALLS, Answer, Call, Done, Terms, Work, decode_answers

_PACKET_BYTES = (16 << 10, 4 << 20)
_FIRST_PACKET_BYTES = 1 << 20
_FAST_LINK = 60e6
_WINDOW_PACKETS, _WINDOW_BYTES = 8, 8 << 20
_PACKET_SECONDS = 0.5
_SHORTEST_PAUSE = 0.02
_RETRY_SECONDS = (0.05, 0.3, 1.0)
_PATIENCE = 15.0
_FIRST_PATIENCE = 120.0  # a new server compiles its kernels


@dataclass
class Packet:
    """Calls, with their rows."""

    calls: list[Call] = field(default_factory=list)
    parts: list[Any] = field(default_factory=list)
    nbytes: int = 0
    is_answered: bool = False


class Session:
    """Every method raises `Unreachable` or `Refusal` once a packet has failed for good."""

    def __init__(
        self, link: Link, terms: Terms, snapshots: list[bytes], on_answer: Callable[[Answer], None]
    ) -> None:
        self.link, self.terms, self._on_answer = link, terms, on_answer
        self.packets = [Packet()]
        """Those since the last `settle`. The last one is still being filled."""
        self.is_warm = False
        """Whether the server has mined a row, and so has its kernels."""
        self._path, self._number = f"/api/sessions/{uuid.uuid4().hex}", 0
        self._minable = _FIRST_PACKET_BYTES  # what the server has been seen to mine in good time
        self._flying = deque[tuple[Packet, Future[Any]]]()
        self._tasks = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._closed, self._flushed_at, self._snapshots = False, 0.0, list[bytes]()
        self._thread = Thread(target=self._run, name="session", daemon=True)
        self._thread.start()
        self._submit(lambda: self._send("PUT", "", pack(terms, snapshots)))

    @property
    def is_full(self) -> bool:
        """Whether it holds as many rows as it should, and must settle."""
        window = min(_WINDOW_PACKETS * self._packet_bytes, _WINDOW_BYTES)
        return sum(packet.nbytes for packet in self.packets) > window

    def add(self, call: Call, rows: pa.RecordBatch | None) -> None:
        """Take a call. It is among `packets` even if this raises."""
        pieces: list[Any] = [None]
        if rows is not None:
            step = max(len(rows) * self._packet_bytes // max(rows.nbytes, 1), 1)
            pieces = [encode_rows(rows[at : at + step]) for at in range(0, len(rows), step)]
        for piece in pieces:
            packet = self.packets[-1]
            packet.calls.append(call)
            packet.parts += [piece] * (piece is not None)
            packet.nbytes += 64 + len(piece or b"")
            if packet.nbytes >= self._packet_bytes // 2 or len(packet.calls) == MOST_CALLS:
                self.flush()
        self.collect()
        if not self._flying and time.monotonic() > self._flushed_at + _SHORTEST_PAUSE:
            self.flush()

    def flush(self, *, settle: bool = False, anyway: bool = False) -> None:
        """Send the calls taken so far, without waiting."""
        if (packet := self.packets[-1]).calls or settle or anyway:
            self._number, self._flushed_at = self._number + 1, time.monotonic()
            self.packets.append(Packet())
            # Packed here, while the server still works on the packet before.
            number, quickly = self._number, (self.link.bandwidth or 0) > _FAST_LINK
            body = pack(Work(packet.calls, settle), packet.parts, quickly=quickly)
            self._flying.append(
                (packet, self._submit(lambda: self._work(number, body, packet.nbytes)))
            )

    def collect(self, *, wait: bool = False) -> None:
        """Pass on the answers that have come; with `wait`, all of them."""
        while self._flying and (wait or self._flying[0][1].done()):
            packet, future = self._flying[0]
            answers, self._snapshots = self._result(future)
            self._flying.popleft()
            packet.is_answered, self.is_warm = True, self.is_warm or bool(packet.parts)
            for answer in answers:
                self._on_answer(answer)

    def settle(self) -> list[bytes]:
        """Wait until the server has taken every call. Return its pipelines."""
        self.flush(settle=True)
        self.collect(wait=True)
        return self._snapshots

    def forget(self) -> None:
        """Drop the packets that the server has answered."""
        self.packets = [packet for packet in self.packets if not packet.is_answered]

    def finish(self, path: str, snapshots: list[bytes]) -> Future[bytes]:
        """Send the last calls, and then the device's own pipelines."""
        self.flush()
        return self._submit(lambda: self._send("POST", path, pack(Done(), snapshots)))

    def close(self, linger: float = 0) -> None:
        """End the session. The server drops one that it hears no more of."""
        self._closed = True
        self._tasks.put(None)
        self._thread.join(linger)

    @property
    def _packet_bytes(self) -> int:
        wanted = min(int((self.link.bandwidth or 0) * _PACKET_SECONDS), self._minable)
        return min(max(wanted, _PACKET_BYTES[0]), _PACKET_BYTES[1], self.link.most_body // 2)

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result(_PATIENCE if self.is_warm else 2 * _PATIENCE)
        except TimeoutError:
            raise Unreachable(f"{self.link.url} is too slow to answer") from None

    def _submit(self, task: Callable[[], Any]) -> Future[Any]:
        self._tasks.put((task, future := Future[Any]()))
        return future

    def _run(self) -> None:
        failure: Exception | None = None
        while item := self._tasks.get():
            task, future = item
            try:
                if failure is None and not self._closed:
                    future.set_result(task())
                    continue
            except Exception as error:
                failure = error
            future.set_exception(failure or Unreachable("the session is closed"))
        with suppress(TamisError):
            self.link.send("DELETE", self._path, timeout=2)

    def _work(self, number: int, body: bytes, nbytes: int) -> tuple[list[Answer], list[bytes]]:
        start = time.monotonic()
        answer = self._send("POST", f"/work/{number}", body)
        done, parts = unpack(answer, Done)
        self.link.note_transfer(len(body) + len(answer), time.monotonic() - start - done.seconds)
        if 2 * done.seconds < _PACKET_SECONDS:
            self._minable = max(self._minable, 2 * nbytes)
        elif done.seconds > 2 * _PACKET_SECONDS and self.is_warm:
            self._minable = nbytes // 2
        answers = decode_answers(done.answered, parts[: 2 * len(done.answered)])
        told = [Answer(place, Mined(events=events)) for place, events in done.events]
        return answers + told, parts[2 * len(answers) :]

    def _send(self, method: str, path: str, body: bytes) -> bytes:
        for pause in _RETRY_SECONDS:
            try:
                return self.link.send(method, self._path + path, body, _FIRST_PATIENCE)
            except (Refusal, Unreachable) as error:
                if self._closed or (isinstance(error, Refusal) and error.status != 429):
                    raise
                time.sleep(pause)
        return self.link.send(method, self._path + path, body, _FIRST_PATIENCE)
