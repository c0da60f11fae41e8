"""Many agents that upload, and a few that offload."""

import asyncio
import json
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.harness import race, table
from tamis.agent.fleet.link import Link
from tamis.agent.fleet.offload import Offload
from tamis.agent.fleet.relay import Relay
from tamis.batch.text_forms import json_lines
from tamis.generators.drifting import clusters, labelled
from tamis.generators.zipf import zipf
from tamis.wire.messages import Enrolment
from tamis.wire.work import Terms
from tests.agent.rig import AgentProcess, write_job
from tests.server.rig import Puppet, ServerProcess

AGENTS, PERIOD, ROUNDS = 1000, 10, 4
CLUSTER = {"task": "cluster", "memory": "64KiB", "k": 5}


class Caller:
    """A simulated agent on a connection of its own, with far less overhead than a real client."""

    def __init__(self, puppet, port, snapshot):
        self.puppet, self._port, self._snapshot, self._streams = puppet, port, snapshot, None
        self.acknowledged = 0

    async def upload(self):
        """Return the seconds until the upload is acknowledged."""
        packet, start = self.puppet.packet([self._snapshot]), time.perf_counter()
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        head = f"POST /api/uploads HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {self.puppet.token}"
        writer.write(f"{head}\r\nContent-Length: {len(packet)}\r\n\r\n".encode() + packet)
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(answer.split(b"content-length: ")[1].split()[0]))
        assert answer.startswith(b"http/1.1 200"), body
        self.acknowledged = json.loads(body)["stamp"][1]
        return time.perf_counter() - start


def resident(server):
    """Return the MiB of the server and its workers."""
    process = psutil.Process(server.process.pid)
    return round(sum(each.memory_info().rss for each in [process, *process.children()]) / 2**20)


def percentiles(seconds):
    return [float(value) for value in 1000 * np.percentile(seconds, [50, 95, 99, 100])]


def load(data):
    """Upload on a timer, then as fast as the server takes it, and kill the server meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        with ServerProcess(Path(folder), "--max-rate", 1000) as server:
            model = Puppet(server, "many", CLUSTER).mine(clusters(features=12).at(np.arange(10**5)))
            snapshot, callers = model.pipelines[0].to_bytes(), []
            model.upload()
            for _ in range(AGENTS):
                callers.append(Caller(Puppet(server, "many", CLUSTER), int(server.port), snapshot))
                callers[-1].puppet.client.close()
            print(
                f"\nEach snapshot is {len(snapshot):,} bytes, and {len(model.packet()):,} as sent."
            )
            asyncio.run(_phases(server, callers))
        with server:
            kept = {one["id"]: one["stamp"][1] for one in server.lineages("many")}
            lost = sum(kept[one.puppet.lineage] < one.acknowledged for one in callers)
            print(f"After SIGKILL at that rate, {lost} acknowledged uploads are lost.")
            for what in ("merge of all", "merge after one more upload"):
                start = time.perf_counter()
                assert server.rows("many") == (AGENTS + 1) * 10**5
                print(f"A {what} takes {time.perf_counter() - start:.1f} s.")
                model.upload()


async def _phases(server, callers):
    async def on_time(caller, delay):
        await asyncio.sleep(delay)
        return await caller.upload()

    rows = []
    for number in range(1, ROUNDS + 1):
        waits = np.random.default_rng(number).uniform(0, PERIOD, len(callers))
        seconds = await asyncio.gather(*map(on_time, callers, waits))
        rows.append([number, len(seconds), *percentiles(seconds), resident(server)])
    header = ["round", "uploads", "p50 ms", "p95", "p99", "most", "MiB"]
    table(f"{AGENTS:,} agents, each uploading every {PERIOD} s", header, rows)

    async def flat_out(own):
        with suppress(OSError, asyncio.IncompleteReadError):
            for caller in own * 1000:
                seconds.append(await caller.upload())

    seconds, floods = [], asyncio.gather(*(flat_out(callers[at::20]) for at in range(20)))
    await asyncio.sleep(PERIOD)
    rate, memory = len(seconds) / PERIOD, resident(server)
    server.process.kill()
    await floods
    median = percentiles(seconds)[0]
    print(f"\nIt saturates at {rate:.0f} uploads a second (p50 {median:.0f} ms, {memory} MiB).")


_HOW = ("never", "always")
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
    """Give the same batches to a pipeline here, and to one that the server takes over."""
    with tempfile.TemporaryDirectory() as folder, ServerProcess(Path(folder)) as server:
        rows, heavy = [], None
        for name, (stream, mine, count) in OFFLOADED.items():
            whole = stream.at(np.arange(count))
            step = count * 2**20 // whole.nbytes
            batches = [pa.concat_batches([whole[at : at + step]]) for at in range(0, count, step)]
            here, there = _contenders(Puppet(server, name, mine), batches)
            best, heavy = race({"here": here, "there": there}, repeats=3), heavy or there
            rates = [f"{count / best[side]:,.0f}" for side in ("here", "there")]
            rows.append([name, *rates, best["here"] / best["there"]])
        table("Rows a second", ["", "in process", "offloaded", "ratio"], rows)
        _beside(server, heavy)
        _agents(server, Path(folder))


def _contenders(puppet, batches):
    link = Link(puppet.client, Enrolment(puppet.id, "puppet", ""), None, 0)
    link.measure(closely=True)
    recipe = puppet.about.recipe

    def here():
        pipeline = recipe.pipeline(0)
        for batch in batches:
            pipeline.step(batch)

    def there():
        relay = Relay(recipe.pipeline(0), 0)
        terms = Terms(job="job", lineage=puppet.lineage, epoch=1, recipe=recipe)
        offload = Offload(link, terms, [relay], print)
        for batch in batches:
            relay.step(batch)
        offload.end()
        assert relay.account.offloaded == sum(map(len, batches)), offload.failure

    return here, there


def _agents(server, folder):
    """Pipe JSON Lines into whole agents, once they have started."""
    rows = []
    for name, (stream, mine, _) in OFFLOADED.items():
        lines = json_lines(stream.at(np.arange(20_000)))
        rates = [_agent_rate(server, folder / f"{name} {how}", mine, how, lines) for how in _HOW]
        rows.append([name, *(f"{rate:,.0f}" for rate in rates), rates[1] / rates[0]])
    table("Rows a second through an agent", ["", "mining", "offloading", "ratio"], rows)


def _agent_rate(server, folder, mine, how, lines):
    link = {"url": server.url, "offload": how}
    job = write_job(folder, name=folder.name, source={"stdin": True}, mine=[mine], server=link)
    with AgentProcess(job, stdin=subprocess.PIPE) as agent:
        while "offloading" not in agent.log if how == "always" else "reporting" not in agent.log:
            agent.process.stdin.write(lines)
        for seconds in (0.5, 2):  # the first is not counted
            start, count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds:
                agent.process.stdin.write(lines)
                count += 20_000
        assert "mining here" not in agent.log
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
    table("Another agent's uploads", ["server", "uploads", "p50 ms", "p95", "p99", "most"], rows)
