"""Job files, and the checkpoints and stage states of their pipelines. Nothing is connected to."""

import copy
import json
import tomllib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pyarrow as pa

from tamis import TamisError
from tamis.agent.alerts.incidents import Alerts
from tamis.agent.alerts.silence import Silences, Watched
from tamis.agent.changes import carry_over
from tamis.agent.job import job_of, load_job
from tamis.agent.runner import Agent
from tamis.agent.state import Checkpoint, Header, summary
from tamis.pipeline.recipe import Recipe
from tamis.pipeline.stages.base import Tick
from tests.fuzz.mutate import some_bytes, some_snapshot, some_value

JOBS = [
    """
    name = "pumps"
    checkpoint = "10s"
    source = { mqtt = "mqtt://127.0.0.1:1", topic = ["p/#"], qos = 1, spool = "1MiB" }
    budget = { memory = "32KiB", cpu = 0.5, battery = "20%", over = "1m", frame = "1s" }
    output = { results = "out.jsonl", every = "5s", max_size = "1MiB", metrics = 9108 }
    server = { url = "http://127.0.0.1:1" }
    preprocess = [
      { sequence = "n", by = ["topic"] },
      { pivot = { heat = "p/+/heat", rpm = "p/+/rpm" }, stale = "30s", max_keys = 5 },
    ]
    mine = [{ task = "cluster", k = 2, half_life = 500, columns = ["heat", "rpm"] }]
    """,
    """
    source = { generate = "labelled", rate = 100, rows = 9, seed = 1, options = { classes = 3 } }
    budget = { error = 0.05 }
    sieve = { query = "avg(value) GROUP BY topic", time = "received_at", step = "1s", window = 6 }
    mine = [{ task = "classify", label = "topic", columns = ["value"], memory = "8KiB" }]
    """,
    """
    source = { file = "rows.csv", follow = true, delimiter = ",", encoding = "utf-8" }
    [[preprocess]]
    filter = "value > 0"
    aggregate = { mean = "avg(value)", rows = "count(*)" }
    every = "10s"
    grace = 1
    by = ["topic"]
    [[mine]]
    task = "frequent"
    name = "busy"
    item = "topic"
    window = "1h"
    time = "received_at"
    top = 3
    memory = "16KiB"
    """,
    """
    source = { stdin = true, format = "jsonl", max_message = "64KiB", skip_lines = 1 }
    mine = [{ task = "frequent", item = "n", by = "topic", max_keys = 2, memory = "64KiB" }]
    """,
    """
    history = "1MiB"
    source = { mqtt = "mqtt://127.0.0.1:1", topic = "p/#", except_topic = "p/x", client_id = "a" }
    preprocess = [{ compute = { twice = "value * 2", label = "value > 3" } }]
    [[mine]]
    task = "classify"
    label = "fault"
    columns = ["twice"]
    id = "topic"
    span = ["from", "to"]
    wait = "2m"
    wait_memory = "32KiB"
    otherwise = "ok"
    [output]
    requests = "mqtt://127.0.0.1:1/ask"
    predictions = "-"
    """,
    """
    source = { kafka = "127.0.0.1:1", topic = "p", options_env = { "client.id" = "PATH" } }
    mine = [{ task = "detect", by = "topic", columns = "value", memory = "256KiB" }]
    output = { alerts = "http://127.0.0.1:1/hook", token_env = "HOME" }
    """,
]
TABLES = [tomllib.loads(job) for job in JOBS]
RECIPES = [Recipe(t["mine"], t.get("preprocess", []), t.get("sieve")) for t in TABLES]
ERROR = 0.05


def readings(start, count=301):
    numbers = np.arange(start, start + count)
    topics = np.array(["p/a/heat", "p/b/rpm", "p/a/rpm", "p/b/heat", "p/c/rpm"])
    return pa.record_batch(
        {
            "topic": topics[numbers % 5],
            "value": numbers % 5 + numbers % 7 / 10,
            "n": numbers // 5 + numbers // 100,
            "received_at": pa.array(numbers * 10**9, pa.timestamp("ns", "UTC")),
        }
    )


def started(recipe):
    """Return a pipeline with rows in its miner and its stages."""
    pipeline = recipe.pipeline(0, ERROR)
    pipeline.plan_reading()
    pipeline.step(readings(0))
    return pipeline


def _use(pipeline):
    pipeline.on_refusal = lambda error, rows: None
    pipeline.step(readings(301, 40))
    pipeline.release(Tick(400.0, 100.0))
    json.dumps(pipeline.result_or_fault())
    pipeline.to_bytes()


def _job_file():
    folder = TemporaryDirectory()

    def case(random):
        path = Path(folder.name, "job.toml")
        if random.random() < 0.25:
            path.write_bytes(some_bytes(random, random.choice(JOBS).encode()))
            load_job(path)
            return
        tables = some_value(random, copy.deepcopy(random.choice(TABLES)))
        for branch in Agent(job_of(tables, path)).ingest.branches:
            _use(branch.pipeline)

    return case


def _checkpoint():
    seeds = []
    for recipe in RECIPES:
        header = Header(job="pumps", lineage="0" * 32, recipe=recipe, source="rows", queued=2)
        seeds.append((recipe, Checkpoint(header, [started(recipe).to_bytes()]).to_bytes()))

    def case(random):
        recipe, data = random.choice(seeds)
        saved = Checkpoint.from_bytes(some_snapshot(random, data))
        with suppress(TamisError):
            json.dumps(summary(saved.header, saved.open_pipelines()))
        recipe = random.choice([recipe, recipe, random.choice(RECIPES)])  # the job may have changed
        pipeline = recipe.pipeline(0, ERROR)
        pipeline.plan_reading()
        carry_over(saved, recipe, recipe.tasks, [pipeline])
        _use(pipeline)

    return case


def _alerts():
    alerts, pipelines = Alerts("pumps", "0" * 32), {"detect": started(RECIPES[-1])}
    alerts.silences["detect"] = silences = Silences(Watched())
    for second in range(40):
        silences.state.clock = second
        silences.hear("a" if second < 20 else ["b", "c"], second)
    alerts.take("detect", silences.overdue(), is_silence=True)
    alerts.take("detect", [{"event": "open", "alert": 1, "key": "p/a/rpm", "message": "far"}])
    seed = alerts.to_bytes()

    def case(random):
        state = some_value(random, msgspec.msgpack.decode(seed))
        data = some_bytes(random, seed)
        with suppress(OverflowError, UnicodeEncodeError):
            data = data if random.random() < 0.2 else msgspec.msgpack.encode(state)
        alerts = Alerts("pumps", "0" * 32, data)
        for name, silences in alerts.silences.items():
            alerts.take(name, silences.overdue() + silences.hear("a", 50), is_silence=True)
        for alert in alerts.listed()[random.randrange(2) :]:
            alerts.accept(alert["id"], pipelines)
        alerts.follow(pipelines)
        json.dumps(alerts.listed())
        alerts.to_bytes()

    return case


TARGETS = {"job-file": _job_file, "checkpoint": _checkpoint, "alerts": _alerts}
