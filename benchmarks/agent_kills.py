"""SIGKILL at random moments."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.agent_rig import ALL_THREE, labelled_lines, scratch
from benchmarks.harness import table
from tests.agent.rig import (
    AgentProcess,
    Kafka,
    Mosquitto,
    account,
    inspect,
    models,
    until,
    write_job,
)

KILLS = 50
QUICK = {"frame": "50ms"}


def _ready(job):
    return "going on with" if account(job.parent) else "mining"


def _wait_for_a_checkpoint(job):
    path = job.parent / "state/checkpoint"
    before, deadline = path.exists() and path.stat().st_mtime_ns, time.monotonic() + 2
    until(
        lambda: time.monotonic() > deadline or (path.exists() and path.stat().st_mtime_ns != before)
    )


def _kill_often(job, between=lambda number: None):
    """Kill one run in ten as it starts, and the others as they mine. Count the places reached."""
    chance, places = random.Random(0), set()
    for number in range(KILLS):
        ready = _ready(job)
        with AgentProcess(job) as agent:
            if number % 10:
                agent.logs(ready)
                between(number)
                _wait_for_a_checkpoint(job)
            time.sleep(chance.uniform(0, 0.12 if number % 10 else 1))
        places.add((saved := account(job.parent)) and saved.received)
    return len(places)


def _finish(job, rows):
    ready = _ready(job)
    with AgentProcess(job) as agent:
        agent.logs(ready)
        until(lambda: (saved := account(job.parent)) and saved.mined >= rows, 120)
        agent.stop()


def _compared(folder, places, rows):
    same = models(folder / "killed") == models(folder / "unbroken")
    surplus = account(folder / "killed").mined - rows
    return rows, places, max(-surplus, 0), max(surplus, 0), same


def _from_a_file():
    """A file, three miners."""
    rows = 4_000_000
    with scratch() as folder:
        with (folder / "rows.jsonl").open("wb") as file:
            for start in range(0, rows, 100_000):
                file.writelines(labelled_lines(100_000, start=start))
        job = {"source": {"file": "../rows.jsonl"}, "mine": ALL_THREE}
        killed = write_job(folder / "killed", **job, budget=QUICK)
        with AgentProcess(write_job(folder / "unbroken", **job)) as agent:
            assert agent.process.wait() == 0, agent.log
        places = _kill_often(killed)
        with AgentProcess(write_job(folder / "killed", **job)) as agent:
            assert agent.process.wait() == 0, agent.log
        return _compared(folder, places, rows)


def _from_kafka():
    """One partition of the mock cluster, which keeps about 5 MB."""
    kafka, lines = Kafka(), [line.strip() for line in labelled_lines(50_000)]
    share, sent = len(lines) // KILLS, 0

    def publish(number):
        nonlocal sent
        kafka.publish("rows", lines[sent : (number + 1) * share])
        sent = (number + 1) * share

    with scratch() as folder:
        job = {"source": {"kafka": kafka.servers, "topic": "rows"}, "mine": ALL_THREE}
        killed = write_job(folder / "killed", **job, budget=QUICK)
        publish(0)
        places = _kill_often(killed, publish)
        _finish(killed, len(lines))
        _finish(write_job(folder / "unbroken", **job), len(lines))
        return _compared(folder, places, len(lines))


@contextmanager
def _publishing(broker, sent):
    """Send 1,000 numbered messages a second, until the block ends."""
    client, done = broker.client(), threading.Event()

    def publish():
        while not done.wait(0.02):
            numbers = range(len(sent), len(sent) + 20)
            broker.publish((("rows", {"n": number}) for number in numbers), client=client)
            sent.extend(numbers)

    (thread := threading.Thread(target=publish)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _from_mqtt():
    """Each message is an item of its own, so the counts show every loss and every repeat."""
    mine = [{"task": "frequent", "item": "n", "top": 10**6, "memory": "32MiB", "interval": 10**9}]
    with scratch() as folder, Mosquitto(folder / "broker", persistent=True) as broker:
        source, sent = {"mqtt": broker.url, "topic": "rows"}, []
        job = write_job(folder, source=source, mine=mine, budget=QUICK)
        with AgentProcess(job) as agent:
            agent.logs("subscribed")
        with _publishing(broker, sent):
            places = _kill_often(job)
        with AgentProcess(job) as agent:
            agent.logs("subscribed")
            broker.stop()
            broker.start()
            with _publishing(broker, sent):
                time.sleep(1)
            agent.logs("subscribed", times=2)
            time.sleep(5)
            agent.stop()
        counts = [row["lower"] for row in inspect(folder)["miners"][0]["items"]]
        assert account(folder).balanced
        return len(sent), places, len(sent) - len(counts), sum(counts) - len(counts), "-"


def kills(_):
    """Nothing here is timed, so the sources are tried side by side."""
    trials = {
        "a file": _from_a_file,
        "one Kafka partition": _from_kafka,
        "MQTT at QoS 1, and a broker restart": _from_mqtt,
    }
    with ThreadPoolExecutor(len(trials)) as threads:
        found = threads.map(lambda trial: trial(), trials.values())
        rows = [[name, *row] for name, row in zip(trials, found, strict=True)]
    header = ["source", "rows", "different checkpoints", "lost", "counted twice", "models equal"]
    table("50 kills with SIGKILL", header, rows)
    assert all(same and not lost for *_, lost, _, same in rows)
