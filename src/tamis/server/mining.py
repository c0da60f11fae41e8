"""Mining the rows that agents send. It runs in a worker."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from tamis.core.errors import InputError
from tamis.core.units import format_size
from tamis.server.distances import Yardstick
from tamis.server.limits import Limits
from tamis.server.models import open_pipelines
from tamis.wire.messages import Refusal
from tamis.wire.packets import pack, unpack
from tamis.wire.work import Done, Replica, Terms, Work, encode_answers

_COMPARED_AT = 16


@dataclass
class _Session:
    replica: Replica
    yardsticks: list[Yardstick]
    number: int = 0
    answer: bytes = b""


class Mine:
    """The benches of open sessions."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._sessions = limits, dict[Hashable, _Session]()

    def open(self, key: Hashable, packet: bytes) -> None:
        """Take over from a device's snapshots."""
        terms, parts = unpack(packet, Terms, self._limits.unpacked)
        open_pipelines(terms.recipe, parts, self._limits)
        replica, yardsticks = Replica(terms, parts), []
        if order := terms.compare:
            share = self._limits.memory // len(parts)
            self._limits.check_memory((order.memory or 0) * len(parts))
            for pipeline in replica.pipelines:
                miner = pipeline.miner
                miner.resize(
                    order.memory or max(min(_COMPARED_AT * miner.memory, share), miner.memory)
                )
                yardsticks.append(Yardstick(pipeline))
        self._sessions[key] = _Session(replica, yardsticks)

    def work(self, key: Hashable, number: int, packet: bytes) -> tuple[bytes, int]:
        """Mine the next packet, or repeat the last one's answer. Return it, and the rows mined."""
        session, start = self._session(key), time.monotonic()
        if number == session.number:
            return session.answer, 0
        if number != session.number + 1:
            raise Refusal(409, f"packet {number} is out of turn: the next is {session.number + 1}")
        work, parts = unpack(packet, Work, self._limits.unpacked)
        replica = session.replica
        mined = replica.run(work.calls, parts)
        for place, each in mined if session.yardsticks else ():
            if each.rows:
                session.yardsticks[place].see(each.rows)
        answers = [
            each
            for each in mined
            if replica.terms.predictions and each.mined.predictions is not None
        ]
        events = [(place, list(each.events)) for place, each in mined if each.events]
        snapshots = replica.settle() if work.settle else []
        if sum(map(len, snapshots)) > self._limits.unpacked:
            raise InputError(f"the job has grown past {format_size(self._limits.unpacked)}")
        done = Done([answer.place for answer in answers], time.monotonic() - start, events)
        session.number, session.answer = number, pack(done, [*encode_answers(answers), *snapshots])
        return session.answer, sum(len(each.rows or ()) for _, each in mined)

    def judge(self, key: Hashable, packet: bytes) -> tuple[int, list[dict[str, Any]]]:
        """Measure a device's pipelines against this session's. Return the rows and distances."""
        session = self._session(key)
        if not session.yardsticks:
            raise Refusal(409, "this session is no comparison")
        recipe = session.replica.terms.recipe
        theirs = open_pipelines(
            recipe, unpack(packet, Done, self._limits.unpacked)[1], self._limits
        )
        measured = zip(recipe.names, session.yardsticks, theirs, strict=True)
        miners = [{"name": name} | yardstick.measure(each) for name, yardstick, each in measured]
        return max(pipeline.account.received for pipeline in session.replica.pipelines), miners

    def close(self, key: Hashable) -> None:
        """Drop a session."""
        self._sessions.pop(key, None)

    def _session(self, key: Hashable) -> _Session:
        if key not in self._sessions:
            raise Refusal(404, "the session was lost with its worker")
        return self._sessions[key]
