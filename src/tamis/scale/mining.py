"""Mining a stream in parts, each with a miner of its own, and merging those."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from tamis.core.errors import InputError
from tamis.core.miner import Miner
from tamis.core.registry import from_bytes
from tamis.core.task import Task
from tamis.miners.features.first_rows import FIRST_ROWS
from tamis.pipeline.account import Account
from tamis.pipeline.step import Pipeline
from tamis.scale.parts import in_a_tree
from tamis.scale.spread import Spread
from tamis.sources.reader import Reader

_Mined = tuple[bytes, Account]
_WAITING_BATCHES = 2


def check_order(pipeline: Pipeline) -> None:
    """Refuse a miner whose result, merged from parts, would not mean what it says."""
    if name := pipeline.task.option_needing_order(pipeline.miner):
        raise InputError(
            f"this --{name.replace('_', '-')} follows the order of the whole stream, which "
            "no worker sees; leave it out, or leave out --jobs and --scheduler"
        )


def mine_files(pipeline: Pipeline, spread: Spread) -> int:
    """Mine runs of files on workers, into `pipeline`. Return how many parts there were."""
    task, miner = pipeline.task, pipeline.miner
    if miner.rows or not miner.infers_roles:
        spread.scout()
        blank = miner.blank()
    else:
        scout = Pipeline(task, miner.copy())
        spread.scout(partial(_settles, scout))
        miner = blank = scout.miner.blank()
    first, later = (partial(_mine, task, start.to_bytes()) for start in (miner, blank))
    data, pipeline.account = spread.digest(first, later, _merge)
    pipeline.miner = from_bytes(data)
    return spread.parts


def mine_dealt(pipeline: Pipeline, reader: Reader, jobs: int) -> int:
    """Deal one stream's batches in turn to threads. Return how many of them got any."""
    lanes: list[tuple[Pipeline, ThreadPoolExecutor]] = []
    waiting, turn = deque[Future[Any]](), 0
    with ExitStack() as stack:
        for batch in reader:
            if not lanes and pipeline.miner.rows < FIRST_ROWS:
                pipeline.step_or_reject(batch, reader.refuser())
                continue
            if not lanes:
                blank = pipeline.miner.blank()
                lanes.append((pipeline, stack.enter_context(ThreadPoolExecutor(1))))
            if (turn := (turn + 1) % jobs) == len(lanes):
                lane = Pipeline(pipeline.task, blank.copy())
                lanes.append((lane, stack.enter_context(ThreadPoolExecutor(1))))
            lane, thread = lanes[turn]
            waiting.append(thread.submit(lane.step_or_reject, batch, reader.refuser()))
            if len(waiting) > _WAITING_BATCHES * jobs:
                waiting.popleft().result()
        for step in waiting:
            step.result()
    if len(lanes) > 1:
        data, pipeline.account = in_a_tree(_merge, [_finished(lane) for lane, _ in lanes])
        pipeline.miner = from_bytes(data)
    return max(len(lanes), 1)


def _settles(scout: Pipeline, batch: pa.RecordBatch) -> bool:
    """Mine first rows, and tell whether the columns now have their roles."""
    for rows in (batch[:FIRST_ROWS], batch[FIRST_ROWS:]):
        if len(rows) and scout.miner.rows < FIRST_ROWS:
            scout.step_or_reject(rows, lambda row, reason: None)
    return scout.miner.rows >= FIRST_ROWS


def _mine(task: Task, start: bytes, reader: Reader) -> _Mined:
    pipeline = Pipeline(task, from_bytes(start))
    for batch in reader:
        pipeline.step_or_reject(batch, reader.refuser())
    return _finished(pipeline)


def _finished(pipeline: Pipeline) -> _Mined:
    try:
        pipeline.task.finish(pipeline.miner)
    except InputError:
        if pipeline.miner.rows:  # a part may have nothing to learn, though the whole must
            raise
    return pipeline.miner.to_bytes(), pipeline.account


def _merge(first: _Mined, second: _Mined) -> _Mined:
    miner: Miner = from_bytes(first[0])
    miner.merge(from_bytes(second[0]))
    return miner.to_bytes(), first[1] + second[1]
