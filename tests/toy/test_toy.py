"""A miner that is one folder and one line of the registry goes everywhere."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.rig import write_job
from tests.server.rig import TOKEN, ServerProcess

HERE = Path(__file__).parent
AMOUNTS = range(20_000)
SUM = sum(AMOUNTS)


@pytest.fixture
def tamis(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [HERE / "site", HERE.parents[1]])))
    monkeypatch.setenv("TAMIS_TOKEN", TOKEN)
    lines = (f"{'ab'[amount % 2]},{amount}\n" for amount in AMOUNTS)
    (tmp_path / "sales.csv").write_text("shop,amount\n" + "".join(lines))

    def tamis(line):
        words = [sys.executable, "-m", "tamis", *line.split()]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in line else done.stdout

    return tamis


def test_the_command_with_a_report_and_a_saved_model(tamis, tmp_path):
    assert f"{SUM:,} in all" in tamis("total sales.csv --report page.html --save model")
    assert f"{SUM:,} in all" in (tmp_path / "page.html").read_text()
    assert tamis("inspect model --json")["sum"] == SUM


def test_by_key_on_two_processes(tamis, tmp_path):
    keys = tamis("total sales.csv --by shop --jobs 2 --json --report page.html")["keys"]
    assert sorted(key["sum"] for key in keys) == [sum(AMOUNTS[::2]), sum(AMOUNTS[1::2])]
    assert f"{sum(AMOUNTS[::2]):,}" in (tmp_path / "page.html").read_text()


def test_agents_the_server_and_the_dashboard(tamis, tmp_path):
    with ServerProcess(tmp_path / "server") as server:
        tables = {"source": {"file": "../sales.csv"}, "mine": [{"task": "total"}]}
        for name in ("north", "south"):
            write_job(tmp_path / name, name="sales", server={"url": server.url}, **tables)
            assert tamis(f"agent {name}/job.toml --json")["miners"][0]["sum"] == SUM
        assert server.job("sales")["miners"][0]["sum"] == 2 * SUM
        assert f"{2 * SUM:,} in all" in server.admin.get("/parts/results?job=sales").text
