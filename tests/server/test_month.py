"""A month of a gateway's life in half a minute, on a clock that jumps three hours at a time."""

import gc
import random
import sys
import threading
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from tamis.agent.fleet.member import Member
from tamis.agent.job import load_job
from tests.agent.rig import MOSQUITTO, Clock, Mosquitto, inspect, read_lines, until, write_job
from tests.server.rig import TOKEN, ServerProcess

HOURS, STEPS_A_DAY = 3, 8
PUMPS = {"task": "detect", "by": "topic", "columns": "flow", "memory": "1MiB"}
TOPICS = {"task": "frequent", "item": "topic", "half_life": 5000, "memory": "16KiB"}
HOT = {"task": "cluster", "columns": "hot", "memory": "16KiB"}
NUMBERED, COMPUTED = {"sequence": "n"}, {"compute": {"hot": "heat * 1.8 + 32"}}
JOBS = [
    (8, "127.0.0.1", [NUMBERED], [TOPICS, PUMPS]),
    (10, "localhost", [NUMBERED, COMPUTED], [TOPICS, HOT, PUMPS]),
    (12, "127.0.0.1", [NUMBERED, COMPUTED], [TOPICS | {"half_life": 9000}, PUMPS]),
]
"""The days for which each job runs, its broker's host, its stages and its miners."""


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("tamis.agent.alerts.delivery._LONGEST_TICK", HOURS * 3600)
    with Clock() as clock:
        yield clock


@contextmanager
def member(path):
    job = load_job(path)
    with Member(job, job.server) as agent:
        yield agent


def footprint(folder):
    gc.collect()
    disk = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return sys.getallocatedblocks(), psutil.Process().num_fds(), threading.active_count(), disk


def test_a_month(clock, tmp_path, monkeypatch, absent):
    if not MOSQUITTO:
        absent("Mosquitto")
    monkeypatch.setenv("TAMIS_TOKEN", TOKEN)
    rng, sent, gone, prints = random.Random(7), 0, set(), {}
    pumps = {f"plant/{name}": 1 for name in "abcd"}
    days = iter(range(30))

    def turn(agent):
        """Take the run loop's turn by hand, so that the clock jumps only between two."""
        agent.alerting.tick(agent.ingest.feed.connected)
        agent.ingest.step(0.002, 1, 1)
        return agent.ingest.branches[0].pipeline.account.mined == sent

    def play(agent, day):
        nonlocal sent, client
        if day % 4 == 1 and day < 26:
            gone.add(leaving := rng.choice([name for name in pumps if pumps[name] > 60] or [None]))
            pumps.pop(leaving, None)
            pumps[f"plant/new-{day}"] = 1
        if day % 5 == 2:
            clock.wrong += rng.choice([20, 3600, 40 * 86_400]) * (-1) ** (day // 5)
        if day % 9 == 4:
            broker.stop()
            client = broker.start().client()
        if day in (6, 15):
            server.kill()
        if day in (7, 19):
            server.start()
        for _ in range(STEPS_A_DAY):
            rows = [
                (name, {"n": pumps[name] + at, "flow": rng.gauss(30, 1), "heat": rng.gauss(70, 2)})
                for name in pumps
                for at in range(5)
            ]
            pumps.update({name: number + 5 for name, number in pumps.items()})
            broker.publish(rows, client=client)
            sent, clock.skipped = sent + len(rows), clock.skipped + HOURS * 3600
            until(lambda: turn(agent))
            agent._end_frame()
        prints[day] = footprint(tmp_path / "state")

    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path / "broker", persistent=True))
        server, client = stack.enter_context(ServerProcess(tmp_path / "server")), broker.client()
        for length, host, preprocess, mine in JOBS:
            job = write_job(
                tmp_path,
                source={"mqtt": f"mqtt://{host}:{broker.port}", "topic": "plant/#"},
                preprocess=preprocess,
                mine=mine,
                history="1MiB",
                output={"alerts": "alerts.jsonl"},
                server={"url": server.url, "offload": "never"},
            )
            with member(job) as agent:
                until(lambda: turn(agent) and agent.ingest.feed._subscriber.has_subscribed)
                for _ in range(length):
                    play(agent, next(days))
                agent.stop()
                agent.run()
        until(lambda: server.rows("job") == sent)

    state = inspect(tmp_path)
    for miner in state["miners"]:
        found = miner["account"]
        assert (miner["rows"], found["received"] - found["duplicate"]) == (sent, sent)
    lines = read_lines(tmp_path / "alerts.jsonl")
    assert {line["key"] for line in lines if line["reason"] == "silent"} == gone - {None}
    assert len({line["id"] for line in lines}) == len(lines) <= len(gone) + 4
    (blocks, files, threads, _), last = prints[23], prints[29]
    assert last[0] - blocks < 5000
    assert (last[1] <= files + 2, last[2] <= threads + 2) == (True, True)
    assert max(each[3] for each in prints.values()) < 5 << 20
