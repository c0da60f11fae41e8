import threading
import uuid
from contextlib import ExitStack, contextmanager

import pytest

from tamis.agent.fleet.standby import members
from tamis.agent.job import load_job
from tamis.wire.messages import Refusal
from tests.agent.conftest import broker, costly, start_broker  # noqa: F401
from tests.agent.rig import until, write_job
from tests.server.rig import ADMIN_TOKEN, TOKEN, ServerProcess, Wire


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("server"), "--max-rate", 2000) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def start_server(tmp_path):
    """Start a server that a test may limit or kill."""
    with ExitStack() as stack:
        yield lambda *options, **how: stack.enter_context(
            ServerProcess(tmp_path / uuid.uuid4().hex, *options, **how)
        )


@pytest.fixture
def wire(server):
    with Wire(server) as wire:
        yield wire


@pytest.fixture
def job():
    """A job name that no other test uses."""
    return f"job-{uuid.uuid4().hex[:8]}"


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("TAMIS_TOKEN", TOKEN)
    monkeypatch.setenv("TAMIS_ADMIN_TOKEN", ADMIN_TOKEN)


@pytest.fixture
def refused():
    @contextmanager
    def refused(status, cause):
        with pytest.raises(Refusal, match=cause) as caught:
            yield
        assert caught.value.status == status

    return refused


class Device:
    """One device's turns at a job, in a thread. `agent` is the one that mines, or mined last."""

    def __init__(self, path, caplog):
        self.folder, self.agent, self.turns = path.parent, None, 0
        self._job, self._caplog, self._errors, self._stopping = load_job(path), caplog, [], False
        self._thread = threading.Thread(target=self._work)
        self._thread.start()

    def _work(self):
        try:
            for agent in members(self._job, self._job.server, lambda: self._stopping):
                with agent:
                    self.agent, self.turns = agent, self.turns + 1
                    agent.stopping = self._stopping
                    agent.run()
        except BaseException as error:
            self._errors.append(error)

    @property
    def account(self):
        return self.agent.status["miners"][0]["account"] if self.agent else {}

    def wait(self, condition, what="the agent"):
        found = until(lambda: self._errors or condition(), 120, what)
        if self._errors:
            raise self._errors.pop()
        return found

    def counts(self, **wanted):
        self.wait(lambda: wanted.items() <= self.account.items(), wanted)

    def logs(self, text, times=1):
        self.wait(lambda: self._caplog.text.count(text) >= times, text)

    def ends(self):
        self.wait(lambda: not self._thread.is_alive())

    def stop(self):
        self._stopping = True
        if self.agent:
            self.agent.stop()
        self.ends()


@pytest.fixture
def device(tmp_path, caplog, server, job):
    """Start a device of the test's job, with short frames."""
    caplog.set_level("INFO", "tamis.agent")
    with ExitStack() as stack:

        def device(name, budget=(), **tables):
            own = {"url": server.url, "name": f"{job}-{name}", "every": "200ms"}
            tables["server"] = own | tables.get("server", {})
            tables["budget"] = {"frame": "50ms"} | dict(budget)
            started = Device(write_job(tmp_path / name, **{"name": job} | tables), caplog)
            stack.callback(started.stop)
            return started

        yield device
