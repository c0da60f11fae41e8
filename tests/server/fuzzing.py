"""Schemathesis against a server's own OpenAPI document."""

import os
import re
import subprocess
import sys
from collections import Counter

import pyarrow as pa

from tests.server.rig import ADMIN_TOKEN, TOKEN, Puppet


def fuzz(server, folder, examples):
    """Run each role's routes under its own token. Return the requests by their status's hundred."""
    puppet = Puppet(server, "doors").mine(pa.record_batch({"door": ["A"]}))
    puppet.upload()
    (folder / "openapi.json").write_bytes(server.admin.get("/openapi.json").content)
    line = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", server.url]
    line += ["--checks", "not_a_server_error", "--max-examples", str(examples), "--seed", "0"]
    line += ["--phases", "fuzzing" if examples < 10 else "coverage,fuzzing,stateful"]
    for role, token in (("agent", puppet.token), ("enrolment", TOKEN), ("admin", ADMIN_TOKEN)):
        own = ["--include-tag", role, "--header", f"Authorization: Bearer {token}"]
        environment = os.environ | {"no_proxy": "*"}
        done = subprocess.run(line + own, cwd=folder, capture_output=True, env=environment)
        assert done.returncode == 0, done.stdout.decode()
    statuses, metrics = Counter(), server.admin.get("/metrics").text
    for hundred, count in re.findall(r'seconds_count{.*status="(\d)\d\d"} (\S+)', metrics):
        statuses[int(hundred)] += int(float(count))
    assert 'route="upload",status="400"' in metrics, "the requests did not get past the gate"
    return statuses
