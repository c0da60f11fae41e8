"""Small searches that between them call each of the sieve's kernels, in each of its forms."""

from typing import Any

import numpy as np
import pyarrow as pa

from tamis.sieving.api import sieve
from tamis.sieving.online import OnlineSieve
from tamis.sieving.plan import Plan

_ROWS = 30_000
_QUERIES = [
    "avg(a)",
    "max(a) - min(b) + stddev(a)",
    "count(*) filter (where a > 9)",
    "sum(a) / count(b) group by word",
    "count(*) group by word order by count(*) desc limit 3",
]
_SIEVE_OPTIONS: list[dict[str, Any]] = [
    {"distance": "absolute"},
    {"distance": "model"},
    {"anchor": "clock"},
    {"step": "1m"},
    {"time": None, "step": None},
    {"time": "b", "step": 0.01},
    {"time": "group", "step": 2},
]


def _table() -> pa.Table:
    random = np.random.default_rng(0)
    group = random.zipf(1.2, _ROWS) % 5000
    return pa.table(
        {
            "time": np.sort(random.integers(2000, size=_ROWS)).astype("datetime64[s]"),
            "a": random.normal(9, 1, _ROWS) + group % 3 * 9,
            "b": random.normal(9, 1, _ROWS),
            "group": group,
            "word": [f"word {number % 7}" for number in group.tolist()],
        }
    )


def warm_up() -> None:
    """Compile or load the kernels."""
    table = _table()
    clock: dict[str, Any] = {"time": "time", "step": "1s", "window": 12}
    shuffled = table.take(np.random.default_rng(0).permutation(_ROWS))
    for rows in (table, shuffled):
        for query in _QUERIES:
            sieve(rows, query=query, **clock).result()
    for options in _SIEVE_OPTIONS:
        sieve(table, query="avg(a)", **clock | options).training_set()
    for key in ("word", '"group"'):
        join = f"select count(*) from x join y using ({key})"
        sieve({"x": table, "y": table}, query=join, **clock).result()
    plan = Plan(query="avg(a)", **clock)
    OnlineSieve(plan.clock, plan.mesh.window, plan.stated).weigh(table)
