"""Having a server mine in the device's place.

The device keeps every call until a model comes back that holds it, and writes checkpoints only of
such models. So it can take the job back without the server's help: it repeats the calls that it
kept, under a new epoch, and whatever the server made of them is never seen again.
"""

import time
from collections.abc import Callable

import pyarrow as pa

from tamis.agent.fleet.link import Link
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.agent.fleet.session import Session
from tamis.core.errors import SnapshotError, TamisError
from tamis.pipeline.step import Pipeline
from tamis.wire.work import Answer, Call, Replica, Terms

_SETTLE_SECONDS = 1.0
_SETTLE_SHARE = 0.05


class Offload:
    """From its making until `failure` is set or `end` is called, the local miners only follow."""

    def __init__(
        self,
        link: Link,
        terms: Terms,
        pipelines: list[RemotePipeline],
        on_answer: Callable[[Answer], None],
    ) -> None:
        self._pipelines, self._on_answer = pipelines, on_answer
        self._base = [pipeline.to_bytes() for pipeline in pipelines]
        self.session = Session(link, terms, self._base, on_answer)
        self.failure: TamisError | None = None
        self._fault: TamisError | None = None
        self._settle_at = time.monotonic() + _SETTLE_SECONDS
        for pipeline in pipelines:
            pipeline.mode, pipeline.forward = (
                "rows" if terms.preprocess else "preprocessed",
                self._add,
            )

    @property
    def is_cold(self) -> bool:
        """Whether the first rows are still unanswered, as while the server compiles."""
        session = self.session
        return not (self.failure or session.is_warm) and any(each.parts for each in session.packets)

    def tick(self) -> None:
        """Send what waits, and bring the models back if that is due."""
        if self.session.is_warm and time.monotonic() >= self._settle_at:
            self.settle()
        else:
            self._trying(lambda: self.session.flush(anyway=True))
            self._trying(self.session.collect)

    def settle(self) -> None:
        """Bring the pipelines up to date with every row that they were given."""
        self._trying(self._settle)

    def end(self, link_is_lost: bool = False) -> None:
        """Take the job back, from the server if it answers."""
        if link_is_lost and not self.failure:
            self._take_back(TamisError("no server answers"))
        self.settle()
        self.session.close(linger=0 if self.failure else 0.5)
        self._release()

    def _add(self, call: Call, rows: pa.RecordBatch | None) -> None:
        self._trying(lambda: self.session.add(call, rows))
        if self.session.is_full:
            self.settle()

    def _settle(self) -> None:
        snapshots = self.session.settle()
        # All are checked before any is taken, since the kept calls go with the old ones.
        kinds = [Pipeline.opened(self._pipelines[0].task, data).miner.kind for data in snapshots]
        if kinds != [pipeline.task.kind for pipeline in self._pipelines]:
            raise SnapshotError("the server sent back other models")
        self._absorb(snapshots, from_server=True)
        self.session.forget()
        seconds = sum(map(len, snapshots)) / (self.session.link.bandwidth or 1e6) / _SETTLE_SHARE
        self._settle_at = time.monotonic() + min(max(seconds, _SETTLE_SECONDS), 60)

    def _trying(self, action: Callable[[], object]) -> None:
        if self._fault:
            raise self._fault
        if self.failure is None:
            try:
                action()
            except TamisError as error:
                self._take_back(error)

    def _take_back(self, failure: TamisError) -> None:
        self.failure, replica, untold = failure, Replica(self.session.terms, self._base), []
        self.session.close()
        for packet in self.session.packets:
            try:
                answers = replica.run(packet.calls, packet.parts, trusted=True)
            except TamisError as fault:
                self._fault = fault  # no checkpoint may now pass these rows
                raise
            untold += answers * (not packet.is_answered)
        self._absorb(replica.settle(), from_server=False)
        self._release()
        for answer in untold:
            self._on_answer(answer)

    def _absorb(self, snapshots: list[bytes], from_server: bool) -> None:
        for pipeline, snapshot in zip(self._pipelines, snapshots, strict=True):
            pipeline.absorb(snapshot, from_server)
        self._base = snapshots

    def _release(self) -> None:
        for pipeline in self._pipelines:
            pipeline.mode = "here"
