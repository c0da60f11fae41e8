"""Rows on their way from a feed to the miners."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tamis.agent.decoding import HEAD_BYTES, Decoder
from tamis.agent.feeds import feed_for
from tamis.agent.feeds.base import Chunk
from tamis.agent.job import Job
from tamis.agent.lane import Lane
from tamis.agent.log import Complaints
from tamis.agent.state import Checkpoint
from tamis.errors import InputError
from tamis.pipeline.stages.base import Lull
from tamis.pipeline.tasks.base import Mined
from tamis.sources.blocks import Block
from tamis.sources.options import ReadOptions

_STEP_BYTES = (4 << 10, 1 << 20)
_PACE_SECONDS, _SIEVED_PACE_SECONDS = 0.04, 0.25
_IDLE_SECONDS = 5.0
_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Intake:
    """Gathers chunks and steps each lane. Between calls, the models match the feed's position."""

    def __init__(self, job: Job) -> None:
        recipe, self._job = job.recipe, job
        self.lanes = [
            Lane(name, place, recipe.pipeline(place, job.limits.error, task))
            for place, (name, task) in enumerate(zip(recipe.names, job.tasks, strict=True))
        ]
        mentioned = {name for lane in self.lanes for name in lane.mentioned}
        self.feed = feed_for(job, [lane.needs for lane in self.lanes], mentioned)
        self.on_mined: Callable[[Lane, Mined], None] = lambda lane, mined: None
        self.rows = 0
        """The lines and rows taken from the feed so far."""
        self._size, self._next_step, self._resumed = 64 << 10, 0.0, False
        self._heard = self._idled = time.monotonic()
        self._complaints = Complaints()

    @property
    def queued(self) -> int:
        """The rows received that no pipeline has seen yet."""
        return self.feed.queued + self.decoder.held_rows

    def restore(self, saved: Checkpoint) -> None:
        """Take a checkpoint's models, or refuse it if the job has changed too much."""
        header = saved.header
        changes = self._job.recipe.changes_from(header.recipe)
        if header.source != self.feed.name:
            changes.append(f"its source, which was {header.source}")
        if changes:
            raise InputError(
                f"the job has changed {' and '.join(changes)} since the state in {self._job.state} "
                "was saved; undo that, or name another state folder"
            )
        for lane, data in zip(self.lanes, saved.pipelines, strict=True):
            lane.pipeline.restore(data)
            lane.pipeline.task.resume(lane.pipeline.miner)
        self._resumed = True

    def open(self, saved: Checkpoint | None, lineage: str) -> None:
        """Open the feed, where the checkpoint left it."""
        feed, source = self.feed, self._job.source
        feed.open(saved and saved.header.position, lineage)
        options = ReadOptions(**{key: getattr(source, key) for key in vars(ReadOptions())})
        if not options.format and (source.file or "").lower().endswith(_SUFFIXES):
            options = replace(options, format="jsonl")
        needs = [lane.needs for lane in self.lanes]
        self.decoder = Decoder(needs, options, live=feed.live, messages=feed.of_messages)
        if saved:
            self.decoder.restore(saved.decoder)
            if saved.unmined:
                feed.adopt(saved.unmined)
        for lane in self.lanes * feed.of_messages:
            lane.forgive_refusals()

    def step(self, wait: float, cpu: float, sieving: bool) -> bool:
        """Wait for rows, and mine for a moment. Return whether any came.

        A step has a fixed cost, so a trickle is gathered for a few milliseconds first.
        """
        size = self._size if self.decoder.settled else max(self._size, 2 * HEAD_BYTES)
        heard, deadline = False, time.monotonic() + _SIEVED_PACE_SECONDS + wait
        while (room := size - max(lane.nbytes for lane in self.lanes)) > 0 and not self.feed.ended:
            chunk = self.feed.read(_STEP_BYTES[1] // 2 if sieving else max(room, 4096), wait)
            if chunk is None:
                break
            self._take(chunk)
            heard, now = True, time.monotonic()
            wait = max(self._next_step - now, 0)
            if now > deadline or (not wait and self.feed.live and not sieving):
                break
        if self.feed.ended:
            self._spread(self.decoder.admit(b"", last=True))
        start, full = time.thread_time(), room <= size / 2
        self._run()
        if heard:
            self._heard = self._idled = time.monotonic()
            self._next_step = self._heard + (_SIEVED_PACE_SECONDS if sieving else _PACE_SECONDS)
            self._resize(size, time.thread_time() - start, cpu, full)
        return heard

    def lull(self) -> None:
        """Close the windows and rounds that time alone has ended."""
        if self.feed.ended:
            self.decoder.finish()
        elif self.feed.backlog or not self.feed.live:
            return
        now = time.monotonic()
        lull = Lull(time.time() - 2 * _SIEVED_PACE_SECONDS, now - self._heard)
        idle = now - self._idled
        self._idled = now if idle > _IDLE_SECONDS else self._idled
        for lane in self.lanes:
            pipeline = lane.pipeline
            ended = lull._replace(idle=float("inf"))
            self._tell(lane, pipeline.release(ended if self.feed.ended else lull))
            if self.feed.ended and pipeline.account.mined:
                pipeline.task.finish(pipeline.miner)
            elif idle > _IDLE_SECONDS:
                pipeline.task.idle(pipeline.miner, idle)

    def _take(self, chunk: Chunk) -> None:
        if chunk.rejects:
            self._complaints.warn(f"rejected {_about(chunk.rejects[0])}", len(chunk.rejects))
        for lane in self.lanes:
            lane.pipeline.reject(len(chunk.rejects))
            lane.pipeline.account.enter("duplicate", chunk.duplicates)
        self.rows += len(chunk.rejects) + chunk.duplicates
        if not isinstance(chunk.rows, bytes):
            self._spread(chunk.rows)
            return
        if chunk.starts_file:
            self._start_file(chunk.rows)
        if chunk.rows:
            if not self.decoder.settled:
                self._run()  # with the parsers that they were admitted under
            self._spread(self.decoder.admit(chunk.rows))

    def _start_file(self, data: bytes) -> None:
        if self.decoder.held_rows:
            self._spread(self.decoder.admit(b"", last=True))
        self._run()
        for lane in self.lanes * self._resumed:
            if not any(stage.needs_every_row for stage in lane.pipeline.stages):
                needs = lane.pipeline.task.needs(lane.pipeline.miner)
                used = [name for name in needs.named if name not in needs.optional]
                if lacking := not needs.lines and self.decoder.lacking(data, used, False):
                    raise InputError(
                        f"the saved model needs the column {lacking[0]!r}, which is gone"
                    )
        self._resumed = False
        self.decoder.start_file(data)

    def _spread(self, rows: Block | Any) -> None:
        self.rows += len(rows)
        for lane in self.lanes * bool(len(rows)):
            self._tell(lane, lane.take(rows, self.decoder))

    def _run(self) -> None:
        for lane in self.lanes:
            self._tell(lane, lane.run(self.decoder))

    def _tell(self, lane: Lane, mined: list[Mined]) -> None:
        for each in mined:
            self.on_mined(lane, each)

    def _resize(self, size: int, seconds: float, cpu: float, full: bool) -> None:
        """Keep a step short beside a frame, so that the throttle and the plan can act."""
        aim = min(max(0.2 * cpu, 0.03), 0.1)
        if seconds > aim or full:
            size = int(size * min(max(aim / max(seconds, 1e-4), 0.25), 2))
            self._size = min(max(size, _STEP_BYTES[0]), _STEP_BYTES[1])


def _about(reason: str) -> str:
    return f"a line: {reason}" if reason.startswith("it ") else reason
