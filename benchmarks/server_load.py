"""Many agents that upload."""

import asyncio
import json
import time
from contextlib import suppress

import numpy as np
import psutil

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from tamis.generators.drifting import clusters
from tests.server.rig import Puppet, ServerProcess

AGENTS, PERIOD, ROUNDS = 1000, 10, 3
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
    with scratch() as folder:
        with ServerProcess(folder, "--max-rate", 1000) as server:
            model = Puppet(server, "many", CLUSTER).mine(clusters(features=12).at(np.arange(10**5)))
            snapshot, callers = model.pipelines[0].to_bytes(), []
            model.upload()
            for _ in range(AGENTS):
                callers.append(Caller(Puppet(server, "many", CLUSTER), int(server.port), snapshot))
                callers[-1].puppet.client.close()
            asyncio.run(_phases(server, callers))
        with server:
            kept = {one["id"]: one["stamp"][1] for one in server.lineages("many")}
            row = [len(snapshot), sum(kept[c.puppet.lineage] < c.acknowledged for c in callers)]
            for _ in range(2):
                start = time.perf_counter()
                assert server.rows("many") == (AGENTS + 1) * 10**5
                row.append(time.perf_counter() - start)
                model.upload()
    header = ["bytes a snapshot", "acknowledged and lost", "merging all, s", "after an upload, s"]
    table("After SIGKILL at that rate", header, [row])


async def _phases(server, callers):
    async def on_time(caller, delay):
        await asyncio.sleep(delay)
        return await caller.upload()

    rows = []
    for number in range(1, ROUNDS + 1):
        waits = np.random.default_rng(number).uniform(0, PERIOD, len(callers))
        seconds = await asyncio.gather(*map(on_time, callers, waits))
        rate = len(seconds) / PERIOD
        rows.append([f"round {number}", rate, *percentiles(seconds), resident(server)])

    async def flat_out(own):
        with suppress(OSError, asyncio.IncompleteReadError):
            for caller in own * 1000:
                seconds.append(await caller.upload())

    seconds, floods = [], asyncio.gather(*(flat_out(callers[at::20]) for at in range(20)))
    await asyncio.sleep(PERIOD)
    rows.append(["flat out", len(seconds) / PERIOD, *percentiles(seconds), resident(server)])
    server.process.kill()
    await floods
    table("A thousand agents", ["", "uploads/s", "p50 ms", "p95", "p99", "most", "MiB"], rows)
