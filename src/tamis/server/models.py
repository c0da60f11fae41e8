"""Opening the pipelines that agents send, and checking them. It runs in a worker."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tamis.core.errors import BudgetError, InputError, TamisError
from tamis.core.miner import Miner
from tamis.core.task import Task
from tamis.core.units import parse_size
from tamis.miners.per_key.task import per_key
from tamis.pipeline.account import Account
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


class Shared(NamedTuple):
    """One miner of a job, merged from the lineages that have it."""

    name: str
    task: Task
    miner: Miner
    account: Account
    lineages: int = 1


def open_miners(packet: bytes, limits: Limits) -> list[Shared]:
    """Return the miners of an upload."""
    upload, pipelines = open_upload(packet, limits)
    return _named(upload.report.recipe, pipelines)


def blank_miners(recipe: Recipe) -> list[Shared]:
    """Return the miners that a job begins with."""
    pipelines = [Pipeline(task, per_key(task).start()) for task in recipe.tasks]
    return [one._replace(lineages=0) for one in _named(recipe, pipelines)]


def joined(first: list[Shared], second: list[Shared], most: int) -> tuple[list[Shared], list[str]]:
    """Merge the miners that two jobs share, and append the others. Also say why each is apart.

    Miners are the same if their options are, or else if they have one name and can be merged.
    """
    whole, free, apart, causes = list(first), set(range(len(first))), list(second), []
    for is_same in (_learn_alike, _are_named_alike):
        waiting, apart = apart, []
        for other in waiting:
            place = next((place for place in sorted(free) if is_same(first[place], other)), None)
            try:
                if place is None:
                    raise InputError(f"their tasks are {', '.join(one.task.kind for one in first)}")
                one = first[place]
                miner = merged(per_key(one.task, one.miner), one.miner, other.miner, most)
            except TamisError as error:
                apart.append(other)
                causes.append(str(error))
            else:
                counts = one.account + other.account, one.lineages + other.lineages
                whole[place] = Shared(
                    one.name, one.task, miner if one.lineages else other.miner, *counts
                )
                free.remove(place)
    return whole + apart, causes[len(causes) - len(apart) :]


def _named(recipe: Recipe, pipelines: list[Pipeline]) -> list[Shared]:
    parts = zip(recipe.names, recipe.tasks, pipelines, strict=True)
    return [Shared(name, task, each.miner, each.account) for name, task, each in parts]


def _learn_alike(first: Shared, second: Shared) -> bool:
    free = dict.fromkeys(("memory", *first.task.result_options))
    return (
        first.task.kind == second.task.kind and vars(first.task) | free == vars(second.task) | free
    )


def _are_named_alike(first: Shared, second: Shared) -> bool:
    return (first.name, first.task.kind) == (second.name, second.task.kind)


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

    def try_merging(self, packet: bytes, references: list[bytes]) -> None:
        """Refuse an upload that shares no miner with any of these others of its job."""
        new, causes = open_miners(packet, self._limits), list[str]()
        for reference in references:
            causes = joined(open_miners(reference, self._limits), new, self._limits.memory)[1]
            if len(causes) < len(new):
                return
        if causes:
            raise Refusal(409, f"the model does not fit the others of its job: {causes[0]}")
