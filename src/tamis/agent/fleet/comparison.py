"""Having a server mine the same rows as the device, with a large budget."""

import time
from concurrent.futures import Future

import msgspec
import pyarrow as pa

from tamis.agent.fleet.link import Link
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.agent.fleet.session import Session
from tamis.core.errors import TamisError
from tamis.wire.messages import Comparison, ComparisonOrder
from tamis.wire.work import Call, Terms

_LONGEST_SECONDS = 600


class ComparisonRun:
    """The device mines as ever. A failure ends the comparison, and nothing else."""

    def __init__(
        self, link: Link, terms: Terms, order: ComparisonOrder, pipelines: list[RemotePipeline]
    ) -> None:
        terms = msgspec.structs.replace(terms, compare=order, predictions=False)
        self._session = Session(
            link, terms, [pipeline.to_bytes() for pipeline in pipelines], lambda _: None
        )
        self._pipelines, self._verdict = pipelines, Future[bytes]()
        self._last_row = pipelines[0].account.received + order.rows
        self._deadline, self.is_sending = time.monotonic() + _LONGEST_SECONDS, True
        for pipeline in pipelines:
            pipeline.mode, pipeline.forward = "both", self._add

    def tick(self) -> None:
        """Send what waits, and finish once enough rows have gone."""
        if (
            self._pipelines[0].account.received >= self._last_row
            or time.monotonic() > self._deadline
        ):
            self.finish()
        elif self.is_sending:
            self._session.flush(anyway=True)

    def finish(self) -> None:
        """Stop sending rows, and ask how far the models are."""
        if self._stop_sending():
            snapshots = [pipeline.to_bytes() for pipeline in self._pipelines]
            self._verdict = self._session.finish("/comparison", snapshots)

    def outcome(self, wait: float = 0) -> Comparison | TamisError | None:
        """Return the comparison or why there is none; or None while it goes on."""
        try:
            return msgspec.json.decode(self._verdict.result(wait), type=Comparison)
        except TimeoutError:
            return None
        except (TamisError, msgspec.DecodeError) as error:
            return TamisError(str(error))

    def close(self) -> None:
        """Give up what is left."""
        self._stop_sending()
        self._session.close()

    def _stop_sending(self) -> bool:
        was_sending, self.is_sending = self.is_sending, False
        for pipeline in self._pipelines * was_sending:
            pipeline.mode = "here"
        return was_sending

    def _add(self, call: Call, rows: pa.RecordBatch | None) -> None:
        try:
            self._session.add(call, rows)
            self._session.forget()
            self._session.collect(wait=self._session.is_full)
        except TamisError as error:
            self._stop_sending()
            self._verdict.set_exception(error)
