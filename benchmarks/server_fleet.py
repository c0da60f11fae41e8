"""The model merged from 8 agents with unlike data, against one miner that saw all their rows."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tamis
from benchmarks.agent_rig import scratch
from benchmarks.harness import aimed, command, table
from tamis.pipeline.recipe import Recipe
from tamis.wire.packets import pack
from tamis.wire.rows import encode_rows
from tests.agent.rig import write_job
from tests.server.rig import ServerProcess, Wire

AGENTS, ROWS, GROUPS, FEATURES, CLASSES = 8, 1_000_000, 24, 8, 6
NAMES = [f"x{number}" for number in range(FEATURES)]
MINE = [
    {"task": "cluster", "columns": NAMES, "k": GROUPS, "scale": False},
    {"task": "classify", "columns": NAMES, "label": "label"},
    {"task": "frequent", "item": "item", "top": 1000},
]


def rows_of(agent, count, seed=0):
    """Each agent sees a quarter of the overlapping groups, and has favourite items of its own."""
    world, random = np.random.default_rng(seed), np.random.default_rng([seed, agent, count])
    homes, classes = world.normal(0, 1.6, (GROUPS, FEATURES)), world.permutation(GROUPS) % CLASSES
    groups = (agent * GROUPS // AGENTS + random.integers(GROUPS // 4, size=count)) % GROUPS
    points = homes[groups] + random.normal(size=(count, FEATURES))
    items = (random.zipf(1.2, count) + 40 * agent) % 10**6
    columns = dict(zip(NAMES, points.T, strict=True))
    texts = {"label": classes[groups], "item": items}
    return pa.record_batch(
        columns | {name: pa.array(v).cast("string") for name, v in texts.items()}
    )


def quality(clusterer, classifier, test):
    """Return the squared error and the accuracy on rows from every agent."""
    points = np.column_stack([test[name] for name in NAMES])
    centres = np.column_stack([clusterer.clusters()[name] for name in NAMES])
    error = np.square(points[:, None] - centres).sum(axis=2).min(axis=1).mean()
    guesses = classifier.predict(test.select(NAMES)).astype(str)
    return float(error), float((guesses == np.array(test["label"].to_pylist())).mean())


def merge(data):
    """Run the agents in turn, each on a Parquet file, through a link that counts bytes."""
    truth, plain = Counter(), 0
    alone = [Recipe(MINE).pipeline(place) for place in range(2)]
    with scratch() as folder, ServerProcess(folder) as server:
        parts = [rows_of(agent, ROWS) for agent in range(AGENTS)]
        with Wire(server) as wire:
            for agent, rows in enumerate(parts):
                pq.write_table(pa.table(rows), folder / "rows.parquet")
                tables = {"source": {"file": "../rows.parquet"}, "server": {"url": wire.url}}
                command(
                    "agent", write_job(folder / str(agent), name="fleet", mine=MINE, **tables)
                )()
                counted = rows["item"].value_counts().flatten()
                truth.update(dict(zip(*(column.to_pylist() for column in counted), strict=True)))
                plain += len(pack({}, [encode_rows(rows)]))
        items = server.job("fleet")["miners"][2]["items"]
        fleet = [server.admin.get(f"/api/models/fleet?miner={place}").content for place in range(2)]
    order = np.random.default_rng(0).permutation(AGENTS * ROWS // 100)
    for start in range(0, ROWS, ROWS // 100):  # mixed evenly, which suits one miner best
        mixed = pa.concat_batches([rows[start : start + ROWS // 100] for rows in parts]).take(order)
        for pipeline in alone:
            pipeline.step(mixed)
    test = pa.concat_batches([rows_of(agent, 5000) for agent in range(AGENTS)])
    error, accuracy = quality(*map(tamis.from_bytes, fleet), test)
    one_error, one_accuracy = quality(*(pipeline.miner for pipeline in alone), test)
    true = sum(row["lower"] <= truth[row["item"]] <= row["upper"] for row in items)
    moved = wire.sent + wire.received
    worse, points = error / one_error - 1, 100 * (accuracy - one_accuracy)
    gaps = [
        aimed(f"{worse:+.2%}", worse <= 0.05),
        aimed(f"{points:+.2f} points", points >= -1),
        aimed(f"{moved / plain:.2%}", moved < plain / 100),
    ]
    rows = [
        ["squared error (5%)", error, one_error, gaps[0]],
        ["accuracy (1 point)", f"{accuracy:.2%}", f"{one_accuracy:.2%}", gaps[1]],
        ["bytes, both ways (1%)", moved, f"{plain:,} of compressed Arrow", gaps[2]],
        ["true count bounds", aimed(f"{true:,} of {len(items):,}", true == len(items)), "", ""],
    ]
    table("A fleet against one miner", ["", "fleet", "one miner", "difference"], rows)
