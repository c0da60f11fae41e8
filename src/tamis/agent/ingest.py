"""Rows on their way from a feed to the miners."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec

from tamis.agent.branch import Branch, Rows, size_of
from tamis.agent.changes import Changes, carry_over
from tamis.agent.decoding import Decoder
from tamis.agent.feeds import feed_for
from tamis.agent.feeds.base import Chunk
from tamis.agent.job import Job
from tamis.agent.log import Complaints
from tamis.agent.records import Records
from tamis.agent.state import Checkpoint
from tamis.core.errors import InputError, SnapshotError
from tamis.core.task import Mined
from tamis.pipeline.answers import Answers
from tamis.pipeline.stages.base import Tick
from tamis.pipeline.step import Pipeline
from tamis.sources.reader import column_names
from tamis.sources.text_stream import LIVE_HEAD_BYTES

_STEP_BYTES = (4 << 10, 1 << 20)
_PACE_SECONDS, _SIEVED_PACE_SECONDS = 0.04, 0.125
_GATHER_SECONDS = 0.005
_IDLE_SECONDS, _IN_TRANSIT_SECONDS = 5.0, 0.5


class Ingest:
    """Gathers chunks and steps each branch. Between calls, the models match the feed's position."""

    def __init__(self, job: Job) -> None:
        columns = partial(_column_names, job)
        job = replace(job, tasks=[task.fitted(columns, job.source.timezone) for task in job.tasks])
        recipe, self._job = job.recipe, job
        self.branches = [
            Branch(name, place, recipe.pipeline(place, job.limits.error, task))
            for place, (name, task) in enumerate(zip(recipe.names, job.tasks, strict=True))
        ]
        for branch, task in zip(self.branches, job.tasks, strict=True):
            branch.pipeline.answers = Answers.for_task(task) if job.output.predictions else None
        is_dealt = any(topic.startswith("$share/") for topic in job.source.topic or ())
        if is_dealt and any(stage.needs_every_row for stage in self.branches[0].pipeline.stages):
            raise InputError(
                "a pivot, aggregate or sequence needs all of a topic's messages, and a $share "
                "subscription gets only some; give each agent topics of its own instead"
            )
        mentioned = {name for branch in self.branches for name in branch.mentioned}
        needs = [branch.needs for branch in self.branches]
        self.feed = feed_for(job, needs, mentioned)
        self.decoder = self._new_decoder()
        self.on_mined: Callable[[Branch, Mined], None] = lambda branch, mined: None
        self.records = Records(job, self.branches)
        self.rows = 0
        """The lines and rows taken from the feed so far."""
        self.paused = 0.0
        """The seconds so far in which it let rows gather."""
        self._size, self._next_step, self._resumed = 64 << 10, 0.0, False
        self._heard = self._idled = time.monotonic()
        self._complaints = Complaints()

    @property
    def queued(self) -> int:
        """The rows received that no pipeline has seen yet."""
        return self.feed.queued + self.decoder.held_lines

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        """Each miner's, by its name."""
        return {branch.name: branch.pipeline for branch in self.branches}

    def check_most_used(self) -> None:
        """Fail a stream that has ended with most of its rows rejected, once its result is out."""
        tally, account = self.branches[0].tally, self.branches[0].pipeline.account
        if self.feed.ended:
            tally.check_most_used(account.rejected, account.received)

    def restore(self, saved: Checkpoint) -> Changes:
        """Take those of a checkpoint's models that still apply, and its place in the source."""
        header, job, pipelines = saved.header, self._job, list(self.pipelines.values())
        notes, is_same = carry_over(saved, job.recipe, job.tasks, pipelines)
        if not self.feed.follows(header.source, header.position):
            left = f"; {header.queued:,} rows of that are left unmined" * bool(header.queued)
            return Changes(
                [*notes, f"source: starts afresh, as it was {header.source}{left}"], False
            )
        # 0.1.0 counted them only in the accounts.
        self.rows = header.taken or saved.open_pipelines()[0].account.received
        try:
            self.feed.restore(header.position, self.rows)
            self.decoder.restore(saved.decoder)
        except InputError:
            if is_same or not self.feed.of_messages:
                raise
            self.decoder = self._new_decoder()  # messages to come may have the new columns
        except (ValueError, msgspec.DecodeError) as error:
            raise SnapshotError(f"the saved place in the source cannot be used: {error}") from error
        self._resumed = True
        return Changes([*notes, "source: goes on from its place"], is_same)

    def open(self, lineage: str, unmined: bytes) -> None:
        """Open the feed, and queue the rows that came with a checkpoint from another device."""
        feed = self.feed
        feed.open(lineage)
        self.decoder.live = feed.live
        if unmined:
            feed.adopt(unmined)
        for branch in self.branches:
            branch.forgive_refusals(feed)

    def step(self, wait: float, cpu: float, k: float) -> bool:
        """Wait for rows, and mine for a moment. Return whether any came.

        A step has a fixed cost, so a trickle is gathered for a few milliseconds first.
        """
        size = self._size
        if self.feed.of_text and not self.decoder.settled:
            size = max(
                size, 2 * LIVE_HEAD_BYTES
            )  # so that the first lines come together if they can
        sieving = k > 1
        # A step is short beside a frame, so that the throttle and the plan can act.
        aim = min(max(0.12 * cpu, 0.025), 0.1)
        heard, enough = False, time.thread_time() + aim
        while (
            room := size - max(branch.nbytes for branch in self.branches)
        ) > 0 and not self.feed.ended:
            asked = max(min(int(room * k), self.feed.most_bytes), 4096)
            before = time.thread_time()
            if (chunk := self.feed.read(asked, wait)) is None:
                break
            self._take(chunk)
            heard, wait = True, max(self._next_step - time.monotonic(), 0)
            dry = self.feed.live and size_of(chunk.rows) < asked / 8
            if time.thread_time() > enough or (not wait and dry):
                break
            # Reading each row as it comes would cost more than mining it.
            if dry and time.thread_time() - before < _GATHER_SECONDS:
                time.sleep(pause := min(wait, _GATHER_SECONDS))
                self.paused, wait = self.paused + pause, wait - pause
        if self.feed.ended:
            self._spread(self.decoder.admit(b"", last=True))
        start, full = time.thread_time(), room <= size / 2
        self.mine_gathered()
        if heard:
            self._heard = self._idled = time.monotonic()
            self._next_step = self._heard + (_SIEVED_PACE_SECONDS if sieving else _PACE_SECONDS)
            self._resize(size, time.thread_time() - start, aim, full)
        return heard

    def tick(self) -> None:
        """Close the windows and rounds that time alone has ended."""
        if self.feed.ended:
            self.decoder.finish()
        elif self.feed.backlog or not self.feed.live:
            return
        now = time.monotonic()
        tick = Tick(time.time() - _IN_TRANSIT_SECONDS, now - self._heard)
        idle = now - self._idled
        self._idled = now if idle > _IDLE_SECONDS else self._idled
        for branch in self.branches:
            pipeline = branch.pipeline
            ended = tick._replace(idle=float("inf"))
            self._tell(branch, pipeline.release(ended if self.feed.ended else tick))
            if self.feed.ended and pipeline.account.mined + pipeline.account.offloaded:
                pipeline.task.finish(pipeline.miner)
                last = pipeline.task.last_records(pipeline.miner)
                self.records.write(branch, Mined(records=last))
            elif idle > _IDLE_SECONDS:
                pipeline.idle(idle)

    def _new_decoder(self) -> Decoder:
        needs = [branch.needs for branch in self.branches]
        return Decoder(needs, self._job.source.reading, messages=self.feed.of_messages)

    def _take(self, chunk: Chunk) -> None:
        if chunk.rejects:
            self._complaints.warn(f"rejected {chunk.rejects[0]}", len(chunk.rejects))
        for branch in self.branches:
            branch.pipeline.reject(len(chunk.rejects))
            branch.pipeline.account.enter("duplicate", chunk.duplicates)
            branch.pipeline.account.enter("filtered", chunk.filtered)
        self.rows += len(chunk.rejects) + chunk.duplicates + chunk.filtered
        if not isinstance(chunk.rows, bytes):
            self._spread(chunk.rows)
            return
        if chunk.starts_file:
            self._start_file(chunk.rows)
        if chunk.rows:
            if not self.decoder.settled:
                self.mine_gathered()  # with the parsers that they were admitted under
            self._spread(self.decoder.admit(chunk.rows))

    def _start_file(self, data: bytes) -> None:
        if self.decoder.held_lines:
            self._spread(self.decoder.admit(b"", last=True))
        self.mine_gathered()
        for branch in self.branches * self._resumed:
            if not any(stage.needs_every_row for stage in branch.pipeline.stages):
                needs = branch.pipeline.task.needs(branch.pipeline.miner)
                used = [name for name in needs.named if name not in needs.optional]
                if lacking := not needs.lines and self.decoder.lacking(data, used):
                    raise InputError(
                        f"the saved model needs the column {lacking[0]!r}, which is gone"
                    )
        self._resumed = False
        self.decoder.start_file(data)

    def _spread(self, rows: Rows) -> None:
        self.rows += len(rows)
        for branch in self.branches * bool(len(rows)):
            self._tell(branch, branch.take(rows, self.decoder))

    def mine_gathered(self) -> None:
        """Step each branch with the rows that it has gathered."""
        for branch in self.branches:
            self._tell(branch, branch.run(self.decoder))

    def _tell(self, branch: Branch, mined: list[Mined]) -> None:
        for each in mined:
            self.records.write(branch, each)
            self.on_mined(branch, each)

    def _resize(self, size: int, seconds: float, aim: float, full: bool) -> None:
        if seconds > aim or full:
            size = int(size * min(max(aim / max(seconds, 1e-4), 0.25), 2))
            self._size = min(max(size, _STEP_BYTES[0]), _STEP_BYTES[1])


def _column_names(job: Job) -> list[str]:
    """Return the columns of a job's file, if it has one and that is there."""
    path = job.folder / (job.source.file or "")
    return column_names(path, job.source.reading) if path.is_file() else []
