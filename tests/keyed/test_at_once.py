"""Keys that share one kernel call end as they would if each were served in turn."""

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.core.registry import task_type
from tamis.miners.per_key.task import per_key
from tests.conformance.test_never_corrupt import interrupted

COUNT = 4000
JOBS = {
    "cluster": ("cluster", {}),
    "cluster-fading": ("cluster", {"half_life": "300"}),
    "cluster-timed": ("cluster", {"half_life": "10m", "time": "time"}),
    "classify": ("classify", {"label": "y"}),
    "regress": ("regress", {"target": "y"}),
    "detect": ("detect", {"time": "time"}),
}


def readings(messy):
    """Five devices that all shift near the end. A fourth class comes late, to each in its time."""
    random, row = np.random.default_rng(0), np.arange(COUNT)
    device = random.integers(5, size=COUNT)
    level = random.integers(3 + (row > 2500 + 200 * device))
    columns = {
        "device": device,
        "time": pa.array(row * 5, pa.timestamp("s")),
        "level": level + random.normal(0, 0.1, COUNT) + 30 * (row > 3500),
        "load": pa.array(random.normal(size=COUNT), mask=(row > 2000) & (row % 9 == 0)),
        "y": pa.array(level, mask=messy & (random.random(COUNT) < 0.1)),
    }
    if messy:
        columns["mode"] = np.array(["a", "b", "c", "d"])[(device + level) % 4]
        columns["late"] = pa.array(random.normal(size=COUNT), mask=row < 1000 * device)
    return pa.table(columns)


@pytest.mark.parametrize("size", [23, 700])
@pytest.mark.parametrize("messy", [False, True])
@pytest.mark.parametrize("job", JOBS)
def test_answers_events_and_models_are_those_of_keys_served_in_turn(job, messy, size):
    kind, options = JOBS[job]
    task = per_key(task_type(kind)(by="device", **options))
    at_once, in_turn, events = task.start(), task.start(), 0
    for batch in readings(messy).to_batches(size):
        mined = task.mine(at_once, batch)
        assert mined == task.deal(in_turn, batch, lambda each, miner, rows: each.mine(miner, rows))
        events += len(mined.events)
    assert at_once.to_bytes() == in_turn.to_bytes()
    assert events >= 5 or kind != "detect"


@pytest.mark.parametrize("start", [1150, 2100], ids=["first rows end", "all have models"])
@pytest.mark.parametrize("messy", [False, True])
@pytest.mark.parametrize("job", ["cluster", "classify", "regress", "detect"])
def test_an_interrupt_leaves_all_of_a_batch_or_none(job, messy, start):
    kind, options = JOBS[job]
    table, keyed = readings(messy), per_key(task_type(kind)(by="device", **options)).start()
    keyed.update(table[:start])
    before, part = keyed.to_bytes(), table[start : start + 150]
    keyed.update(part)
    steps = interrupted(lambda miner: miner.update(part), tamis.from_bytes(before), 0)
    # The kernel that serves them all runs within the last steps.
    for at in [*np.linspace(1, steps, 12, dtype=int), *range(steps - 60, steps, 4)]:
        interrupted(lambda miner: miner.update(part), twin := tamis.from_bytes(before), at)
        if twin.to_bytes() == before:
            twin.update(part)
        assert twin.to_bytes() == keyed.to_bytes()
