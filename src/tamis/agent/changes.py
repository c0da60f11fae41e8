"""What a job keeps of a checkpoint when its file has changed."""

from dataclasses import fields, replace
from itertools import product
from typing import NamedTuple

from tamis.agent.state import Checkpoint
from tamis.core.errors import InputError
from tamis.core.miner import Miner
from tamis.core.task import Task
from tamis.miners.per_key.task import per_key
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline


class Changes(NamedTuple):
    """How a job goes on from a checkpoint."""

    notes: list[str]
    """For each miner and for the source, what is kept and what starts afresh."""
    is_same: bool
    """Whether all of it goes on as it was."""


def carry_over(
    saved: Checkpoint, recipe: Recipe, tasks: list[Task], pipelines: list[Pipeline]
) -> Changes:
    """Give each new pipeline the saved model that still applies to it, if there is one."""
    old, notes = saved.header.recipe, []
    places = _matched(old, recipe)
    is_same = not recipe.changes_from(old)
    for place, (name, pipeline) in enumerate(zip(recipe.names, pipelines, strict=True)):
        if (before := places.get(place)) is None:
            notes.append(f"{name}: is new, and starts afresh")
            continue
        if is_same:
            pipeline.restore(saved.pipelines[before])
            pipeline.task.resume(pipeline.miner)
        else:
            task = replace(old.tasks[before], memory=tasks[place].memory)
            earlier = replace(old, sieve=None).pipeline(before, task=task)
            earlier.plan_reading()
            earlier.restore(saved.pipelines[before])
            earlier.give_way_to(pipeline)
            try:
                earlier.miner = adapted(earlier.miner, old, before, recipe, tasks[place])
            except InputError as error:
                notes.append(f"{name}: starts afresh, as {error}")
                continue
            pipeline.restore(earlier.to_bytes())
        was = f" as {old.names[before]}" * (old.names[before] != name)
        notes.append(f"{name}: keeps its model of {pipeline.miner.rows:,} rows{was}")
    left = (name for before, name in enumerate(old.names) if before not in places.values())
    return Changes([*notes, *(f"{name}: is removed" for name in left)], is_same)


def adapted(miner: Miner, old: Recipe, place: int, new: Recipe, task: Task) -> Miner:
    """Return the miner at a place of an old recipe as a new task has it, or raise the cause."""
    before = old.tasks[place]
    if (type(before), before.by) != (type(task), task.by):
        raise InputError("its task or its key has changed")
    needs = per_key(before).needs(miner)
    features = [*needs.numbers, *needs.texts]
    used = [name for name in needs.named if name in features or name not in needs.optional]
    was, now = ({name: each.definition(name) for name in used} for each in (old, new))
    for name in used:
        if now[name] not in (was[name], None):
            raise InputError(f"the column {name!r} has another meaning")
    if used and not any(now[name] is not None for name in features or used):
        raise InputError("none of its columns is left")
    running = per_key(task)
    for option in _changed(before, task):
        miner = running.adapt(miner, option)
    running.resume(miner)
    return miner


def _changed(old: Task, new: Task) -> list[str]:
    names = [each.name for each in fields(new) if each.name not in ("memory", *new.result_options)]
    return [name for name in names if getattr(old, name) != getattr(new, name)]


def _matched(old: Recipe, new: Recipe) -> dict[int, int]:
    """Return the old place of each miner that had one: by its name, else by its likeness."""
    ranked = []
    for (place, task), (before, was) in product(enumerate(new.tasks), enumerate(old.tasks)):
        if type(task) is type(was):
            names = new.mine[place].get("name"), old.mine[before].get("name")
            is_named, changed = names[0] == names[1] is not None, len(_changed(was, task))
            if is_named or not changed or None in names:
                ranked.append((not is_named, changed, abs(place - before), place, before))
    places: dict[int, int] = {}
    for *_, place, before in sorted(ranked):
        if place not in places and before not in places.values():
            places[place] = before
    return places
