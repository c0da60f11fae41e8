"""What an operator asks of a state folder: to accept an alert, or to roll a miner back.

A running agent holds the folder, so the order is left there as a file, and the agent leaves its
answer in the same way. Without an agent, the order is carried out on the checkpoint.
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tamis.agent.alerts.incidents import Alerts
from tamis.agent.changes import adapted
from tamis.agent.history import History
from tamis.agent.state import StateFolder, require_checkpoint
from tamis.core.errors import InputError, TamisError, unknown_name
from tamis.core.files import FolderInUse, replacing
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.step import Pipeline

_PATIENCE = 60.0


class Accept(msgspec.Struct, tag=True):
    """Take an open alert as normal."""

    id: str


class RollBack(msgspec.Struct, tag=True):
    """Return some miners, or else all, to the copy with this number."""

    copy: int
    miners: list[str]


class _Answer(msgspec.Struct):
    text: str
    is_done: bool


Order = Accept | RollBack


def give(folder: Path, order: Order) -> str:
    """Have an order carried out, whether or not an agent runs. Return what was done."""
    require_checkpoint(folder)
    try:
        state = StateFolder(folder)
    except FolderInUse:
        return _ask_agent(folder, order)
    with closing(state):
        saved = require_checkpoint(folder)
        header, pipelines = saved.header, saved.open_pipelines()
        if header.given_to is not None:
            raise InputError(f"the job in {folder} has been given to another device")
        alerts = Alerts(header.job, header.lineage, saved.alerts)
        named = dict(zip(header.recipe.names, pipelines, strict=True))
        done = carry_out(order, header.recipe, named, alerts, state.history)
        saved.pipelines, saved.alerts = [each.to_bytes() for each in pipelines], alerts.to_bytes()
        header.sequence += 1
        state.write(saved)
    return done


def carry_out(
    order: Order,
    recipe: Recipe,
    pipelines: Mapping[str, Pipeline],
    alerts: Alerts,
    history: History,
) -> str:
    """Change the pipelines and alerts, which must be those last saved. Say what changed."""
    if isinstance(order, Accept):
        return f"Accepted: {alerts.accept(order.id, pipelines)}"
    if (copy := next((c for c in history.copies() if c.number == order.copy), None)) is None:
        raise InputError(f"there is no copy {order.copy}")
    saved = require_checkpoint(copy.path.parent, copy.path.name)
    old, miners = saved.header.recipe, {}
    writers = [name for name, pipeline in pipelines.items() if pipeline.task.writes_records]
    for name in order.miners or [n for n in pipelines if n in old.names and n not in writers]:
        if name in writers:
            raise InputError(f"{name} cannot go back, since it would write its records again")
        if name not in pipelines or name not in old.names:
            known = pipelines.keys() & old.names
            raise unknown_name(f"miner in both the job and copy {order.copy} called", name, known)
        place, memory = old.names.index(name), str(pipelines[name].miner.memory)
        miner = Pipeline.opened(old.tasks[place], saved.pipelines[place]).miner
        task = replace(recipe.tasks[recipe.names.index(name)], memory=memory)
        try:
            miners[name] = adapted(miner, old, place, recipe, task)
        except InputError as error:
            raise InputError(f"{name} cannot go back to copy {order.copy}: {error}") from error
    if not miners:
        raise InputError(f"copy {order.copy} has none of the job's miners")
    undo = history.keep()
    for name, miner in miners.items():
        pipelines[name].miner = miner
    alerts.follow(pipelines, replaced=True)
    when = f"{datetime.fromtimestamp(copy.time, UTC):%Y-%m-%d %H:%M} UTC"
    done = [
        f"{name} is back at {when}, with {miner.rows:,} rows." for name, miner in miners.items()
    ]
    return " ".join([*done, f"What it replaced is copy {undo.number}."])


def answer_orders(folder: Path, obey: Callable[[Order], str]) -> None:
    """Carry out the orders that wait in a folder, each at most once."""
    for path in sorted(folder.glob("order-*")):
        try:
            order = msgspec.json.decode(path.read_bytes(), type=Order)
            path.unlink()
            answer = _Answer(obey(order), True)
        except (TamisError, OSError, msgspec.DecodeError) as error:
            answer = _Answer(str(error), False)
        with suppress(InputError, OSError):
            path.unlink(missing_ok=True)
            with replacing(_answer_to(path)) as file:
                file.write(msgspec.json.encode(answer))


def _ask_agent(folder: Path, order: Order) -> str:
    path, deadline = folder / f"order-{os.urandom(8).hex()}", time.monotonic() + _PATIENCE
    try:
        with replacing(path) as file:
            os.fchmod(file.fileno(), 0o644)  # the agent may be another user
            file.write(msgspec.json.encode(order))
        while not (answered := _answer_to(path)).exists():
            if time.monotonic() > deadline:
                raise InputError(f"the agent that holds {folder} does not answer; see its log")
            time.sleep(0.05)
        answer = msgspec.json.decode(answered.read_bytes(), type=_Answer)
        answered.unlink()
    finally:
        with suppress(OSError):
            path.unlink()
    if not answer.is_done:
        raise InputError(answer.text)
    return answer.text


def _answer_to(order: Path) -> Path:
    return order.with_name(f"answer-to-{order.name}")
