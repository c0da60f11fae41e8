"""Budgets and outputs of a running agent."""

import os
import pty
import socket
import time
import urllib.request

import numpy as np
import pytest

from tamis.agent.pacing import Throttle
from tamis.agent.sinks import RotatingFile
from tamis.generators.zipf import zipf
from tests.agent.rig import AgentProcess, account, inspect, read_lines, write_job

LABELLED = {"generate": "labelled", "rate": 2000}
CLASSIFY = {"task": "classify", "label": "label"}
ITEMS = {"task": "frequent", "item": "item"}


def test_it_coarsens_then_sieves_with_true_bounds_and_goes_back(running, costly, tmp_path):
    job = {"source": {"generate": "zipf", "rate": 40_000}, "output": {"events": "events.jsonl"}}
    with running(**job, mine=ITEMS, budget={"cpu": 0.5, "error": 0.1}) as agent:
        agent.wait(lambda: agent.status["miners"][0]["account"]["sieved"] > 20_000)
        costly.seconds = 0
        agent.wait(lambda: (agent.status["k"], agent.status["coarsened"]) == (1, 0))
    changes = [event["reason"].split()[0] for event in read_lines(tmp_path / "events.jsonl")]
    assert (changes[0], changes[-1], "sieving" in changes) == ("coarsening", "refining", True)
    rows = account(tmp_path)
    assert rows.balanced and rows.received == rows.mined + rows.sieved
    items = np.array(zipf().at(np.arange(rows.received))["item"].to_pylist())
    for row in inspect(tmp_path)["miners"][0]["items"]:
        assert row["lower"] <= (items == row["item"]).sum() <= row["upper"]


def test_lines_from_a_pipe_are_sieved_before_they_are_parsed(
    running, costly, tmp_path, monkeypatch
):
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", 0) as pipe:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", stdin)
        with running(source={"stdin": True}, mine=ITEMS, budget={"error": 0.1}) as agent:
            sent = 0
            while not agent.status["miners"][0]["account"]["sieved"]:
                assert sent < 1000
                sent += pipe.write(b'{"item": "A", "pad": "%s"}\n' % (b"x" * 200) * 1000) > 0
            pipe.close()
            agent.counts(received=1000 * sent)
    (row,) = inspect(tmp_path)["miners"][0]["items"]
    assert row["lower"] < row["count"] == row["upper"] == 1000 * sent


def test_without_an_error_bound_no_row_is_dropped(running, costly, tmp_path):
    source = {"generate": "zipf", "rate": 100_000}
    with running(source=source, mine=ITEMS, budget={"cpu": 0.5}) as agent:
        agent.logs("asking for a server")
    assert account(tmp_path).mined == account(tmp_path).received


def test_a_file_is_never_sieved_or_coarsened(finish, costly, tmp_path):
    (tmp_path / "items.csv").write_text("item,n\n" + "A,1\n" * 8000)
    budget = {"cpu": 0.5, "error": 0.5, "frame": "50ms"}
    state = finish(source={"file": "items.csv"}, mine=ITEMS, budget=budget)
    assert (state["account"]["mined"], state["miners"][0]["memory"]) == (8000, 65536)


def test_the_budget_in_the_job_file_is_followed_while_it_runs(running, tmp_path):
    def rewrite(**budget):
        write_job(tmp_path, source=LABELLED, mine=CLASSIFY, budget={"frame": "50ms"} | budget)

    with running(source=LABELLED, mine=CLASSIFY) as agent:
        agent.wait(lambda: agent.status["miners"][0]["nbytes"] > 32768)
        sizes = []
        agent.on_frame.append(lambda _: sizes.append((agent.job.limits.memory, agent.status)))
        rewrite(memory="16KiB")
        agent.logs("memory is 16KiB")
        rewrite(memory="lots")
        agent.logs("change is not taken")
        rewrite(memory=10)
        agent.logs("the least memory that it can have")
    assert {
        status["miners"][0]["nbytes"] <= 16384 for limit, status in sizes if limit == 16384
    } == {True}


def test_a_trace_stands_in_for_the_probes(running, tmp_path):
    (tmp_path / "day.csv").write_text("seconds,memory,battery\n0,1MiB,0.9\n0.2,16KiB,0.1\n")
    budget = {"trace": "day.csv", "battery": 0.2}
    with running(source=LABELLED, mine=CLASSIFY, budget=budget) as agent:
        agent.wait(lambda: agent.status["asks_for"] == "device")
        assert agent.status["miners"][0]["nbytes"] <= 16384
        assert agent.status["cpu_allowed"] == 0.1


def test_the_throttle_sleeps_off_what_is_owed(monkeypatch):
    clock = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "monotonic", lambda: clock["wall"])
    monkeypatch.setattr(time, "process_time", lambda: clock["cpu"])
    monkeypatch.setattr(time, "sleep", lambda pause: clock.update(wall=clock["wall"] + pause))
    throttle = Throttle()
    for _ in range(1000):
        if not throttle.rest(0.25):
            clock.update({name: seconds + 0.3 for name, seconds in clock.items()})
    assert clock["cpu"] / clock["wall"] == pytest.approx(0.25, abs=0.005)


def test_results_events_and_metrics(running, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("tamis.agent.metrics._SILENT_SECONDS", 2)
    source = LABELLED | {"rate": 20_000, "options": {"every": 3000}}
    output = {"results": "out/r.jsonl", "events": "out/e.jsonl", "every": "50ms", "metrics": 0}
    with running(name='a "job"', source=source, mine=CLASSIFY, output=output) as agent:
        agent.wait(lambda: read_lines(tmp_path / "out/e.jsonl"))
        port = caplog.text.partition("metrics on port ")[2].split()[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
        with socket.create_connection(("127.0.0.1", port), timeout=30) as silent:
            assert silent.recv(1) == b""
    assert "# TYPE tamis_rows_total counter" in page
    assert 'tamis_accuracy{job_name="a \\"job\\"",miner="classify"' in page
    assert 'tamis_rows_total{fate="mined",job_name="a \\"job\\"",miner="classify"}' in page
    events, final = read_lines(tmp_path / "out/e.jsonl"), inspect(tmp_path)["miners"][0]
    drifts = [event["rows"] for event in events if event["event"] == "drift"]
    latest = [event["rows"] for event in final["events"]]  # a model keeps only so many
    assert drifts == sorted(set(drifts)) and drifts[-len(latest) :] == latest
    assert read_lines(tmp_path / "out/r.jsonl")[-1]["account"] == final["account"]


def test_an_output_file_rotates_under_its_cap(tmp_path):
    (path := tmp_path / "out.jsonl").write_text('{"cut')
    (sink := RotatingFile(path, cap=1000)).open()
    assert path.read_text() == '{"cut\n'
    for batch in (range(7), [10**600], range(7, 900)):
        sink.write(b"".join(b"%d\n" % number for number in batch))
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1000
    sink.close()
    kept = read_lines(sink.older) + read_lines(path)
    assert (kept, sink.dropped) == (list(range(900 - len(kept), 900)), 1)


def test_a_closed_pipe_ends_it_with_its_state_saved(tmp_path):
    job = write_job(tmp_path, source=LABELLED, mine=CLASSIFY, output={"predictions": "-"})
    with AgentProcess(job, stdout=-1) as agent:
        assert b'"prediction"' in agent.process.stdout.readline()
        agent.process.stdout.close()
        assert agent.process.wait(30) == 0, agent.log
    assert account(tmp_path).mined


def test_the_live_view_shows_the_plan_and_keeps_text_as_text(tmp_path):
    import subprocess
    import sys

    (tmp_path / "r.jsonl").write_text('{"item": "[red]\\u001b[31mdoor"}\n')
    job = write_job(
        tmp_path, source={"file": "r.jsonl", "follow": True}, mine=ITEMS, budget={"frame": "50ms"}
    )
    screen, terminal = pty.openpty()
    line, shown = [sys.executable, "-m", "tamis", "agent", job], b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
    with subprocess.Popen(
        line, stderr=terminal, stdout=subprocess.DEVNULL, env=environment
    ) as process:
        os.close(terminal)
        try:
            while b"door" not in shown:
                shown += os.read(screen, 4096)
        finally:
            process.kill()
    os.close(screen)
    assert b"Plan: full model, every row" in shown
    assert rb"[red]\x1b[31mdoor" in shown
