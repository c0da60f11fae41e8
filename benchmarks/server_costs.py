"""What one device costs a server. docs/scaling.md multiplies these figures."""

import time
from functools import partial

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from benchmarks.scale import NAMES, rows_of
from tests.server.rig import Puppet, ServerProcess

DEVICES, ROWS, REPORTS = 100, 30_000, 5
MINES = {
    "cluster": {"task": "cluster", "columns": NAMES},
    "classify": {"task": "classify", "columns": NAMES, "label": "label"},
    "frequent": {"task": "frequent", "item": "page"},
}


def device_rows(seed):
    X, labels = rows_of(ROWS, seed)
    pages = np.random.default_rng(seed).zipf(1.1, ROWS)
    return pa.record_batch({**dict(zip(NAMES, X.T, strict=True)), "label": labels, "page": pages})


def used(server):
    """Return the CPU seconds and the memory of the server and its workers."""
    parent = psutil.Process(server.process.pid)
    family = [parent, *parent.children(recursive=True)]
    return (
        sum(sum(member.cpu_times()[:2]) for member in family),
        sum(member.memory_full_info().pss for member in family),
    )


def cpu_ms(server, calls):
    """Return the server's CPU time for these calls, for each device."""
    before = used(server)[0]
    for call in calls:
        call()
    time.sleep(0.2)
    return 1000 * (used(server)[0] - before) / DEVICES


def costs(_):
    lines = []
    for kind, mine in MINES.items():
        with (
            scratch() as folder,
            ServerProcess(folder, "--max-rate", 10_000) as server,
        ):
            for seed in range(3):  # loads the server's kernels
                Puppet(server, "warm", mine).mine(device_rows(seed)).upload()
            server.job("warm")
            devices = [Puppet(server, kind, mine).mine(device_rows(s)) for s in range(DEVICES)]
            packets = [device.packet() for device in devices]
            upload = cpu_ms(server, map(partial, (d.upload for d in devices), packets))
            report = cpu_ms(server, [device.report for device in devices] * REPORTS) / REPORTS
            merge = cpu_ms(server, [partial(server.job, kind)])
            assert server.rows(kind) == DEVICES * ROWS
            size = f"{np.mean([len(packet) for packet in packets]) / 1000:.0f}"
            lines.append([kind, size, upload, report, merge, f"{used(server)[1] / 2**20:.0f}"])
    header = ["job", "upload, kB", "its CPU, ms", "a report, ms", "a merge, ms", "server, MiB"]
    table("A device at the server", header, lines)
