import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from tamis.agent.job import load_job
from tamis.agent.runner import Agent
from tamis.miners.frequent.task import FrequentTask
from tests.agent.rig import MOSQUITTO, Mosquitto, until, write_job


@pytest.fixture
def start_broker(tmp_path, absent):
    if not MOSQUITTO:
        absent("Mosquitto")
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            Mosquitto(tmp_path / "broker", *args, **options)
        )


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def finish(tmp_path, run):
    """Run a job to its end through the command, and return what it prints."""

    def finish(**tables):
        done = run("agent", write_job(tmp_path, **tables), "--json")
        assert done.status == 0, done.err
        return done.json()

    return finish


@pytest.fixture
def running(tmp_path, caplog):
    """Run a job in a thread, with short frames. `agent.counts(...)` waits for its account."""
    caplog.set_level("INFO", "tamis.agent")

    @contextmanager
    def running(probe=None, **tables):
        tables["budget"] = {"frame": "50ms"} | tables.get("budget", {})
        agent, errors = Agent(load_job(write_job(tmp_path, **tables)), probe), []

        def work():
            try:
                with agent:
                    agent.run()
            except BaseException as error:
                errors.append(error)

        def wait(condition, what="the agent"):
            until(
                lambda: errors or (agent.status and condition()),
                what=what,
                seconds=60 if agent.status else 240,  # it may be compiling
            )
            if errors:
                raise errors.pop()

        def counts(**wanted):
            wait(lambda: wanted.items() <= agent.status["miners"][0]["account"].items(), wanted)

        def logs(text, times=1):
            wait(lambda: caplog.text.count(text) >= times, text)

        agent.wait, agent.counts, agent.logs = wait, counts, logs
        caplog.clear()
        (thread := threading.Thread(target=work)).start()
        try:
            wait(lambda: True)
            if "mqtt" in tables["source"] and tables["source"].get("qos") != 0:
                logs("subscribed")
            yield agent
        finally:
            agent.stop()
            thread.join()
        if errors:
            raise errors[0]

    return running


@pytest.fixture
def costly(monkeypatch):
    """Make the item counter spend CPU on each row, for as long as `costly.seconds` says."""
    mine = FrequentTask.mine

    def slowly(task, miner, batch):
        end = time.thread_time() + slowly.seconds * len(batch)
        while time.thread_time() < end:
            pass
        return mine(task, miner, batch)

    slowly.seconds = 5e-5
    monkeypatch.setattr(FrequentTask, "mine", slowly)
    return slowly
