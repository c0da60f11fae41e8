"""Answering rows that are asked over MQTT, without learning them."""

import time
from collections import deque
from typing import Any

import msgspec
import numpy as np

from tamis.agent.branch import Branch
from tamis.agent.decoding import Decoder
from tamis.agent.feeds.payloads import RESPONSE, Payloads, chunk_of
from tamis.agent.job import Job
from tamis.agent.log import Complaints
from tamis.agent.mqtt_client import check_topic, overlap
from tamis.agent.publisher import Message, Undelivered
from tamis.agent.sinks import publisher_for
from tamis.columns.buffers import present
from tamis.columns.tables import beside
from tamis.columns.text_forms import json_lines
from tamis.core.errors import InputError, TamisError
from tamis.pipeline.settings import within
from tamis.pipeline.stages.base import RECEIVED_AT

_MOST_WAITING = 100
_MOST_ROWS = 256
_TURN_SECONDS = 0.05


class Requests:
    """The publisher's thread queues requests, and the agent's answers them between two steps."""

    def __init__(self, job: Job, target: str, branches: list[Branch]) -> None:
        with within("[output]: requests"):
            self._branches = [branch for branch in branches if branch.pipeline.task.predicts]
            if not self._branches:
                raise InputError("none of the job's tasks makes predictions")
            self._publisher, self._topic = publisher_for(job, target)
        self._job, self._complaints = job, Complaints()
        self._asked, self._unsent = deque[Any](), deque[None]()
        self._publisher.listen(self._topic, self._hear)

    def open(self) -> None:
        """Subscribe."""
        self._publisher.open()

    def close(self) -> None:
        """Leave."""
        self._publisher.close()

    def answer(self) -> None:
        """Answer those that wait, for a moment."""
        deadline = time.monotonic() + _TURN_SECONDS
        while self._asked and time.monotonic() < deadline:
            request = self._asked.popleft()
            try:
                topic = self._response_topic(request)
            except InputError as error:
                self._complaints.warn(f"a request is not answered: {error}")
                continue
            try:
                found: dict[str, Any] = {"answers": self._answers(request.payload)}
            except TamisError as error:
                found = {"error": str(error)}
            body = RESPONSE + msgspec.json.encode({"job": self._job.name} | found)[1:]
            self._unsent.append(None)
            token = getattr(request.properties, "CorrelationData", None)
            self._publisher.put(Message(topic, body, self._sent, correlation=token))

    def _hear(self, request: Any) -> None:
        if len(self._asked) + len(self._unsent) >= _MOST_WAITING:
            self._complaints.warn("requests come faster than they are answered; one is dropped")
        elif not request.retain:
            self._asked.append(request)

    def _sent(self, fault: Undelivered | None) -> None:
        self._unsent.pop()
        if fault:
            self._complaints.warn(f"a response is dropped: {fault}")

    def _response_topic(self, request: Any) -> str:
        """A response goes out under the agent's login, so it must not pass for its output."""
        usual = f"{self._topic}/response"
        topic = check_topic(getattr(request.properties, "ResponseTopic", usual))
        if topic != usual and any(overlap(own, topic) for own in self._job.output_topics):
            raise InputError("its response topic is one of the job's outputs")
        return topic

    def _answers(self, payload: bytes) -> list[dict[str, Any]]:
        answers = []
        for branch in self._branches:
            try:
                found = self._answers_of(branch, payload)
            except TamisError as error:
                if len(self._branches) == 1:
                    raise
                found = [{"error": str(error)}]
            answers += [row | {"miner": branch.name} for row in found]
        return answers

    def _answers_of(self, branch: Branch, payload: bytes) -> list[dict[str, Any]]:
        if not branch.pipeline.miner.rows:
            raise InputError("the model has not learnt from any row yet")
        needs, predict = branch.pipeline.predictor(branch.pipeline.stages)
        lines = Payloads(self._job.source, [needs], {RECEIVED_AT} & {*needs.times}).lines(
            self._topic, payload, time.time()
        )
        if not 0 < len(lines) <= _MOST_ROWS:
            raise InputError(f"a request holds 1 to {_MOST_ROWS} rows")
        chunk = chunk_of(b"\n".join([*lines, b""]))
        if chunk.rejects or not isinstance(chunk.rows, bytes):
            raise InputError(chunk.rejects[0])
        decoder = Decoder([needs], self._job.source.reading, messages=True)
        decoder.on_note = decoder.on_doubt = lambda text: None
        lines = []
        for decoded in decoder.decode(decoder.admit(chunk.rows, last=True), 0):
            rows, rejects = decoded.batch, decoded.rejects
            if rejects:
                raise InputError(f"a row cannot be read: {rejects[0].reason}")
            features = [
                name for name in (*needs.numbers, *needs.texts) if name in rows.schema.names
            ]
            if needs.numbers and not np.any([present(rows[name]) for name in features], 0).all():
                raise InputError(
                    f"a row has none of the model's columns, such as {needs.numbers[0]!r}"
                )
            lines.append(json_lines(beside(rows, predict(rows))))
        return msgspec.json.Decoder().decode_lines(b"".join(lines))
