"""Mining made-up rows, so that a task's kernels are compiled or loaded before they are needed."""

import numpy as np
import pyarrow as pa

from tamis.columns.buffers import text_array
from tamis.core.needs import Needs
from tamis.core.task import Task


def warm_up(task: Task, rows: int = 600, *, library: bool = False) -> None:
    """Do all that a job does, to a model that is then thrown away.

    With `library`, also make the calls that only programs do.
    """
    miner = task.start()
    batch = made_up_rows(task.needs(miner), rows)
    for _ in range(3 if miner.by else 1):  # keys share a kernel call once their first rows are over
        task.mine(miner, batch)
    if library:
        task.exercise(miner, batch)
    task.finish(miner)
    task.result(miner)
    if task.predicts:
        task.predictor(miner)[1](batch[:9])
    miner.compact()
    miner.merge(miner.copy())
    miner.resize(miner.memory // 2)


def made_up_rows(needs: Needs, rows: int) -> pa.RecordBatch:
    """Return the columns that a job needs. Verbatim ones are text, bar the one called `integer`.

    That one has many values, and so has `text`. Others have a few, as labels do.
    """
    random = np.random.default_rng(0)
    skewed = random.zipf(1.2, rows) % 5000
    season = 9 + 9 * np.sin(np.arange(rows) * np.pi / 6)
    names = ["a", "b"] if needs.columns is None else []
    columns = {
        name: pa.array(random.normal(9, 1, rows) + skewed % 3 * 9 + season)
        for name in (*names, *needs.named)
    }
    words = text_array(f"word {number}" for number in range(5000))
    for name in needs.verbatim:
        many = pa.array(skewed if name in ("integer", "text") else skewed % 3)
        columns[name] = many if name == "integer" else words.take(many)
    for name in needs.times:
        columns[name] = pa.array(np.arange(rows) * 10**8, pa.timestamp("ns", "UTC"))
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
