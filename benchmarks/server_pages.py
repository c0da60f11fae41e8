"""How long the dashboard takes to load, with a large fleet."""

import shutil
import time

import pyarrow as pa

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from tamis.pipeline.account import Account
from tamis.wire.messages import Status
from tests.server.rig import ADMIN_TOKEN, Puppet, ServerProcess

AGENTS, JOBS = 1000, 50


def dashboard(data):
    """Load pages in Chromium. A tenth of the agents are overloaded, and a tenth reject rows."""
    from playwright.sync_api import sync_playwright

    with scratch() as folder, ServerProcess(folder, "--max-rate", 5000) as server:
        for number in range(AGENTS):
            account = Account(received=100, mined=50, rejected=50 * (number % 10 == 1))
            status = Status(overloaded=number % 10 == 0, accounts={"frequent": account})
            puppet = Puppet(server, f"job-{number % JOBS}", name=f"pump-{number}", status=status)
            puppet.mine(pa.record_batch({"door": ["A"]})).upload()
            puppet.client.close()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(extra_http_headers={"authorization": f"Bearer {ADMIN_TOKEN}"})

            def milliseconds(query):
                start = time.perf_counter()
                assert page.goto(f"{server.url}/?{query}").ok
                return 1000 * (time.perf_counter() - start)

            queries = {
                "all": "",
                "a search": "q=pump-77",
                "a job": "job=job-7",
                "a device": f"device={puppet.id}",
            }
            slowest = [max(milliseconds(query) for _ in range(5)) for query in queries.values()]
    table("Milliseconds to load a page", list(queries), [slowest])
