"""Opening the pipelines that agents send, and checking them. It runs in a worker."""

import hashlib
from collections.abc import Sequence

import msgspec

from tamis.core.errors import BudgetError, InputError, TamisError
from tamis.core.miner import Miner
from tamis.core.task import Task
from tamis.core.units import parse_size
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline
from tamis.server.limits import Limits
from tamis.wire.messages import Refusal, Upload
from tamis.wire.packets import unpack

_MOST_ROWS = 2**48


def open_pipelines(recipe: Recipe, snapshots: Sequence[bytes], limits: Limits) -> list[Pipeline]:
    """Return the miners and accounts of a job, without its stages."""
    tasks, pipelines, memory = recipe.tasks, [], 0
    limits.check_memory(sum(parse_size(task.memory or 0) for task in tasks))
    if len(snapshots) != len(tasks):
        raise InputError(f"the job has {len(tasks)} miners, and {len(snapshots)} were sent")
    for task, data in zip(tasks, snapshots, strict=True):
        pipelines.append(pipeline := Pipeline.opened(task, data))
        if pipeline.miner.kind != task.kind:
            raise InputError(f"the model for '{task.kind}' is one of '{pipeline.miner.kind}'")
        counts = (pipeline.miner.rows, *msgspec.structs.astuple(pipeline.account))
        if not all(0 <= count < _MOST_ROWS for count in counts):
            raise InputError("the snapshot is inconsistent: a count of rows is out of range")
        limits.check_memory(memory := memory + pipeline.miner.memory)
    return pipelines


def open_upload(packet: bytes, limits: Limits) -> tuple[Upload, list[Pipeline]]:
    """Open the packet of an upload."""
    upload, parts = unpack(packet, Upload, limits.unpacked)
    return upload, open_pipelines(upload.report.recipe, parts, limits)


def merged(task: Task, first: Miner, second: Miner, most: int) -> Miner:
    """Return both as one, in the budget that their task asks for, or in more if it takes that."""
    if not first.rows and second.rows:
        first, second = second, first
    whole, memory = first.copy(), max(first.memory, second.memory)
    if second.rows:
        memory = max(memory, min(task.merged_memory(first, second), most))
    while True:
        try:
            whole.resize(memory)
            whole.merge(second)
        except BudgetError:
            if (memory := 2 * memory) > most:
                raise
        else:
            return whole


class Checker:
    """Stands between an upload and the store."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def inspect(self, packet: bytes) -> tuple[str, bool]:
        """Check an upload alone. Return its shape, and whether every miner has rows."""
        miners = [each.miner for each in open_upload(packet, self._limits)[1]]
        traits = [(miner.kind, miner.settings, miner.roles or None) for miner in miners]
        shape = hashlib.sha256(repr(traits).encode(errors="replace")).hexdigest()[:32]
        return shape, all(miner.rows for miner in miners)

    def try_merging(self, packet: bytes, reference: bytes) -> None:
        """Refuse an upload that cannot merge with another of its job."""
        upload, new = open_upload(packet, self._limits)
        old = open_upload(reference, self._limits)[1]
        try:
            if [each.task.kind for each in new] != [each.task.kind for each in old]:
                raise InputError(f"their tasks are {', '.join(each.task.kind for each in old)}")
            for ours, theirs in zip(old, new, strict=True):
                merged(ours.task, ours.miner, theirs.miner, self._limits.memory)
        except TamisError as error:
            cause = f"the model does not fit the others of job {upload.report.job!r}: {error}"
            raise Refusal(409, cause) from error
