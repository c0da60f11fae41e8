"""The server's targets, with real processes on loopback. None of them reads the data folder."""

import os
import tempfile
from pathlib import Path

from benchmarks.harness import table
from benchmarks.server_fleet import merge
from benchmarks.server_load import load, offload
from benchmarks.server_paper import paper
from tests.server.fuzzing import fuzz
from tests.server.rig import SECRETS, ServerProcess

os.environ |= SECRETS


def schemathesis(data):
    """Try the OpenAPI document's routes with made-up requests."""
    with tempfile.TemporaryDirectory() as folder:
        with ServerProcess(Path(folder), "--max-rate", 10_000) as server:
            statuses = fuzz(server, Path(folder), examples=40)
        rows = [(f"{kind}xx", f"{statuses[kind]:,}") for kind in range(2, 6)]
        table("Schemathesis", ["status", "requests"], rows)


PARTS = [paper, merge, load, offload, schemathesis]
