"""Rows mined at the server, beside the same rows mined where they arrive."""

import subprocess
import threading
import time
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks.agent_rig import scratch
from benchmarks.harness import race, ratio, table
from benchmarks.server_load import percentiles
from tamis.agent.fleet.link import Link
from tamis.agent.fleet.offload import Offload
from tamis.agent.fleet.remote_pipeline import RemotePipeline
from tamis.columns.text_forms import json_lines
from tamis.generators.drifting import clusters, labelled
from tamis.generators.zipf import zipf
from tamis.wire.messages import Enrolment
from tamis.wire.work import Terms
from tests.agent.rig import AgentProcess, until, write_job
from tests.server.rig import Puppet, ServerProcess

OFFLOADED = {
    "classify, 4 features": (labelled(), {"task": "classify", "label": "label"}, 500_000),
    "classify, 30 features": (
        labelled(features=30),
        {"task": "classify", "label": "label"},
        150_000,
    ),
    "cluster, 2 features": (clusters(), {"task": "cluster"}, 4_000_000),
    "cluster, 30 features": (clusters(features=30), {"task": "cluster"}, 400_000),
    "frequent, text": (zipf(), {"task": "frequent", "item": "item"}, 4_000_000),
}


def offload(data):
    """Mine the same rows here and at the server: in whole agents, then in bare pipelines."""
    with scratch() as folder, ServerProcess(folder) as server:
        rows, heavy = [], None
        for name, (stream, mine, count) in OFFLOADED.items():
            whole = stream.at(np.arange(count))
            step = count * 2**20 // whole.nbytes
            batches = [pa.concat_batches([whole[at : at + step]]) for at in range(0, count, step)]
            here, there = _contenders(Puppet(server, name, mine), batches)
            best, heavy = race({"here": here, "there": there}, repeats=2), heavy or there
            bare = [count / seconds for seconds in best.values()]
            agents = agent_rates(server, folder / name, mine, stream.at(np.arange(20_000)))
            rows.append([name, *_compared(*agents), *_compared(*bare)])
        aim = "ratio (0.5×)"
        header = ["", "agent mines", "agent offloads", aim, "in process", "offloaded", aim]
        table("Offload", header, rows)
        _beside(server, heavy)


def _compared(here, there):
    return here / 1000, there / 1000, ratio(there / here, 0.5)


def _contenders(puppet, batches):
    link = Link(puppet.client, Enrolment(puppet.id, "puppet", ""), None, 0)
    link.measure(closely=True)
    recipe = puppet.about.recipe

    def here():
        pipeline = recipe.pipeline(0)
        for batch in batches:
            pipeline.step(batch)

    def there():
        pipeline = RemotePipeline(recipe.pipeline(0), 0)
        terms = Terms(job="job", lineage=puppet.lineage, epoch=1, recipe=recipe)
        offload = Offload(link, terms, [pipeline], print)
        for batch in batches:
            pipeline.step(batch)
        offload.end()
        assert pipeline.account.offloaded == sum(map(len, batches)), offload.failure

    return here, there


def agent_rates(server, folder, mine, rows, seconds=1.5):
    """Return the rows a second of a started agent that mines, and of one that offloads."""
    lines, rates = json_lines(rows), []
    for how, ready in (("never", "reporting"), ("always", "offloading")):
        tables = {"source": {"stdin": True}, "server": {"url": server.url, "offload": how}}
        job = write_job(folder / how, name=f"{folder.name} {how}", mine=[mine], **tables)
        with AgentProcess(job, stdin=subprocess.PIPE) as agent:
            pour = partial(agent.process.stdin.write, lines)
            until(lambda: pour() and ready in agent.log, what=ready)  # noqa: B023
            _pours_a_second(pour, 0.5)  # fills the queues
            rates.append(len(rows) * _pours_a_second(pour, seconds))
            assert "mining here" not in agent.log
    return rates


def _pours_a_second(pour, seconds):
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        pour()
        count += 1
    return count / elapsed


def _beside(server, heavy):
    other = Puppet(server, "other").mine(pa.record_batch({"door": ["A"]}))
    other.upload()
    rows = []
    for name, work in (
        ("idle", lambda: time.sleep(2)),
        ("mining flat out", lambda: [heavy() for _ in range(4)]),
    ):
        (busy := threading.Thread(target=work)).start()
        seconds = []
        while busy.is_alive():
            start = time.perf_counter()
            other.upload()
            seconds.append(time.perf_counter() - start)
            time.sleep(0.02)
        rows.append([name, len(seconds), *percentiles(seconds)])
    table(
        "Another agent's uploads meanwhile",
        ["server", "uploads", "p50 ms", "p95", "p99", "most"],
        rows,
    )
