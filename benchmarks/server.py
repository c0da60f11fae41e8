"""The server's targets, with real processes on loopback. None of them reads the data folder."""

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from benchmarks.server_costs import costs
from benchmarks.server_fleet import merge
from benchmarks.server_load import load
from benchmarks.server_offload import offload
from benchmarks.server_pages import dashboard
from benchmarks.server_paper import paper
from tests.server.fuzzing import fuzz
from tests.server.rig import ServerProcess


def schemathesis(data):
    """Try the OpenAPI document's routes with made-up requests."""
    with scratch() as folder:
        with ServerProcess(folder, "--max-rate", 10_000) as server:
            statuses = fuzz(server, folder, examples=40)
        counts = {f"{kind}xx": statuses[kind] for kind in range(2, 6)}
        table("Schemathesis", list(counts), [counts.values()])


PARTS = [paper, merge, load, dashboard, costs, offload, schemathesis]
