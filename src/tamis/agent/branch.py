"""One miner's way through the agent: sieve lines, parse them, and take the pipeline's step."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tamis.agent.decoding import Decoder
from tamis.agent.feeds.base import Feed, Unmade
from tamis.agent.log import Complaints, log
from tamis.agent.optimizer import Plan
from tamis.columns.buffers import text_bytes
from tamis.core.errors import BudgetError, TamisError
from tamis.core.task import Mined
from tamis.core.units import format_size, parse_size
from tamis.pipeline.stages.random_sieve import RandomSieve
from tamis.pipeline.step import Pipeline
from tamis.sources.blocks import Block, Parsed, Reject, quoted
from tamis.sources.rejects import Origins, Tally

Rows: TypeAlias = Block | pa.RecordBatch | Unmade


class Branch:
    """Gathers rows with `take`, and mines them with `run`."""

    def __init__(self, name: str, place: int, pipeline: Pipeline) -> None:
        self.name, self.place, self.pipeline = name, place, pipeline
        self.needs = pipeline.plan_reading()
        self.budget = parse_size(pipeline.task.memory or 0)
        self.own_share = 1.0
        """The part of its memory that is not lent to a fleet's model."""
        self.nbytes = 0
        """The size of the rows gathered."""
        self.mining = self.sievable = 0.0
        """The CPU seconds so far in the miner, and in all that a sieve would spare."""
        self.tally = Tally()
        self._origins = Origins(Parsed(pa.record_batch({}), [], []))
        self.on_rows: Callable[[pa.RecordBatch], object] = lambda rows: None
        """Sees the rows as they were read."""
        if pipeline.labels is not None:
            pipeline.labels.on_stray = self._warn_of_stray_labels
        self._gathered: list[Rows] = []
        self._sieved, self._skipped, self._has_line_numbers = False, 0, True
        self._finest, self._wanted, self._complaints = 0, 0, Complaints()
        self._reached, self._most_k = 0.0, 1.0
        self._spans = deque([(time.monotonic(), 0.0)])

    @property
    def mentioned(self) -> set[str]:
        """The columns that its job names."""
        parts = [*self.pipeline.stages, self.pipeline.sieve]
        return {*self.needs.named, *(name for part in parts if part for name in part.reads)}

    @property
    def has_rows(self) -> bool:
        """Whether `run` has anything to do."""
        return bool(self._gathered or self._skipped)

    def take(self, rows: Rows, decoder: Decoder) -> list[Mined]:
        """Gather rows, dropping first what the sieve allows. It may mine those gathered before."""
        sieve = self._early_sieve
        if sieve and isinstance(rows, Block) and not decoder.has_a_row_a_line(rows):
            sieve = None
        mined = self.run(decoder) if bool(sieve) != self._sieved else []
        self._sieved = bool(sieve)
        if sieve:
            kept = _kept(rows, sieve.keeps(rows))
            self._skipped, rows = self._skipped + len(rows) - len(kept), kept
        self._gathered.append(rows)
        self.nbytes += size_of(rows)
        return mined

    def run(self, decoder: Decoder) -> list[Mined]:
        """Mine what was gathered."""
        if not self.has_rows:
            return []
        gathered, skipped, pipeline = self._gathered, self._skipped, self.pipeline
        self._gathered, self._skipped, self.nbytes = [], 0, 0
        start, before, mined, rows, mining = time.thread_time(), pipeline.passed, [], 0, 0.0
        for decoded in decoder.decode(_joined(gathered), self.place):
            batch, self._origins = decoded.batch, Origins(decoded)
            pipeline.reject(len(decoded.rejects))
            self._complain(decoded.rejects)
            self.on_rows(batch)
            parsed, rows = time.thread_time(), rows + len(batch)
            mined += [pipeline.step(batch, sieved=self._sieved)] if len(batch) else []
            mining += time.thread_time() - parsed
        if skipped:
            pipeline.skip(skipped)
        self._reached += (pipeline.passed - before - skipped) * (1 + skipped / max(rows, 1))
        self.mining += mining
        self.sievable += time.thread_time() - start if self._may_sieve_early else mining
        return mined

    def _complain(self, rejects: list[Reject], rows: int = 0) -> None:
        if rejects:
            self.tally.add(rejects)
            line, reason, text = rejects[0][:3]
            known = line and not self._sieved and self._has_line_numbers
            where = f"line {line}" if known else quoted(text) if text else "a row"
            self._complaints.warn(f"{self.name}: rejected {where}: {reason}", rows or len(rejects))

    def forgive_refusals(self, feed: Feed) -> None:
        """Reject the rows that a stage or the miner refuses.

        The agent still stops where the job is at fault, unless the rows come from many senders.
        """
        self._has_line_numbers = not feed.of_messages

        def complain(error: TamisError, rows: pa.RecordBatch) -> None:
            if not feed.of_messages:
                self.pipeline.blame_job(error)
            reject = feed.origin(rows, str(error)) or self._origins.reject(rows[:1], str(error))
            self._complain([reject], len(rows))

        self.pipeline.on_refusal = complain

    def most_k(self, now: float, span: float) -> float:
        """Return the coarsest sieve within the bound, given the rows of the last `span` seconds."""
        spans = self._spans
        spans.append((now, self._reached))
        while spans[0][0] < now - span and len(spans) > 2:
            spans.popleft()
        sieve = self.pipeline.sieve
        self._most_k = sieve.most_k(self._reached - spans[0][1]) if sieve else 1.0
        return self._most_k

    def follow(self, plan: Plan, memory_share: float) -> None:
        """Give the sieve and the miner what a plan says."""
        miner, sieve = self.pipeline.miner, self.pipeline.sieve
        memory_share *= self.own_share
        if sieve:
            sieve.limit(min(plan.k, self._most_k))
        self._finest = (self._finest or miner.nbytes) if plan.coarsened else 0
        wanted = int(self.budget * memory_share)
        wanted = min(wanted, self._finest >> plan.coarsened) if plan.coarsened else wanted
        if wanted == self._wanted:
            return
        self._wanted = size = wanted
        while size != miner.memory:
            try:
                miner.resize(size)
            except BudgetError:
                size = min(size + max(size // 8, 256), miner.memory)
        if size > max(wanted, self.budget * memory_share):
            log.warning("%s: the least memory that it can have is %s", self.name, format_size(size))

    def _warn_of_stray_labels(self, rows: int) -> None:
        hint = 'if it labels an earlier row, name the column that they share, as in id = "order"'
        self._complaints.warn(f"{self.name}: rejected a label with no feature; {hint}", rows)

    @property
    def _may_sieve_early(self) -> bool:
        pipeline = self.pipeline
        blind = isinstance(pipeline.sieve, RandomSieve) and pipeline.task.sieving == "unparsed"
        return blind and not any(stage.needs_every_row for stage in pipeline.stages)

    @property
    def _early_sieve(self) -> RandomSieve | None:
        """The sieve, if it is at work and can stand before the parser, which often costs most."""
        sieve = self.pipeline.sieve
        return (
            sieve
            if isinstance(sieve, RandomSieve) and sieve.k > 1 and self._may_sieve_early
            else None
        )


def _kept(rows: Rows, keep: NDArray[np.bool_]) -> Rows:
    if isinstance(rows, Unmade):
        return Unmade(rows.stream, rows.numbers[keep])
    if not isinstance(rows, Block):
        return rows.filter(keep)
    keep |= np.diff(rows.edges) <= len(b"\n")  # an empty line is no row
    return Block(text_bytes(rows.lines().filter(keep))[1], rows.first_line)


def size_of(rows: Rows | bytes) -> int:
    """Return the bytes that rows take, or would."""
    if isinstance(rows, bytes):
        return len(rows)
    if isinstance(rows, Unmade):
        return len(rows) * rows.stream.row_bytes
    return len(rows.data) if isinstance(rows, Block) else int(rows.nbytes)


def _joined(parts: list[Any]) -> Block | pa.RecordBatch:
    if isinstance(first := parts[0], Unmade):
        return first.stream.at(np.concatenate([part.numbers for part in parts]))
    if isinstance(first, Block) and len(parts) > 1:
        return Block(b"".join(part.data for part in parts), first.first_line, parts[-1].last)
    return first if len(parts) == 1 else pa.concat_batches(parts)
