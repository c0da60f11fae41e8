"""A real server process, a link that can be cut, and agents played by hand. Benchmarks use them."""

import os
import re
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from urllib.parse import quote

import httpx
from msgspec.structs import replace

from tamis.pipeline.recipe import Recipe
from tamis.wire.client import Client
from tamis.wire.messages import Enrolment, Reply, Report, Status, Upload, digest_of
from tamis.wire.packets import pack
from tests.agent.rig import until

TOKEN, ADMIN_TOKEN = "enrol-me", "admin-only"
SECRETS = {"TAMIS_TOKEN": TOKEN, "TAMIS_ADMIN_TOKEN": ADMIN_TOKEN}


class ServerProcess:
    """`tamis serve` on loopback. It keeps its port and folder across `kill` and `start`."""

    def __init__(self, folder, *options, secrets=SECRETS):
        self.folder, self._options, self._secrets, self.port = folder, options, secrets, 0
        folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        line = [sys.executable, "-m", "tamis", "serve", "--state", self.folder / "state"]
        line += ["--port", self.port, *self._options]
        others = {name: value for name, value in os.environ.items() if name not in SECRETS}
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(map(str, line), stderr=log, env=others | self._secrets)
        until(lambda: "serving on" in self.log or self.process.poll() is not None, what="a server")
        assert self.process.poll() is None, self.log
        self.url, self.port = re.search(r"serving on (\S+:(\d+))", self.log).groups()
        self.admin = self.client(ADMIN_TOKEN)
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.admin.close()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def client(self, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=180, trust_env=False, verify=False
        )

    def get(self, path, **query):
        answer = self.admin.get(path, params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def job(self, name):
        return self.get(f"/api/jobs/{quote(name, safe='')}")

    def lineages(self, job):
        return [lineage for lineage in self.get("/api/lineages") if lineage["job"] == job]

    def agent(self, name):
        return next((one for one in self.get("/api/agents") if one["name"] == name), {})

    def rows(self, job):
        """Return the rows in a fleet's first miner."""
        miners = self.lineages(job) and self.job(job)["miners"]
        return miners[0]["rows"] if miners else 0


class Wire:
    """Forwards a loopback port to a server's. It counts bytes, and fails when told to."""

    def __init__(self, server):
        self._server, self._listener = server, socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent = self.received = 0
        self.is_cut, self._open, self._traps = False, [], []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self.cut()

    def cut(self):
        self.is_cut = True
        while self._open:
            _shut(self._open.pop())

    def mend(self):
        self.is_cut = False

    def trap(self, text, *, delivered, then_cut=False):
        """Lose the next request with `text`, or if `delivered` its answer. Return an event."""
        self._traps.append((text.encode(), delivered, then_cut, sprung := threading.Event()))
        return sprung

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    if self.is_cut:
                        raise ConnectionError
                    far = socket.create_connection(("127.0.0.1", int(self._server.port)))
                except OSError:
                    near.close()
                    continue
                self._open += [near, far]
                doomed = []
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for copy in (self._up, self._down):
                    threading.Thread(target=copy, args=(near, far, doomed), daemon=True).start()

    def _up(self, near, far, doomed):
        with suppress(OSError):
            while data := near.recv(1 << 20):
                for trap in [trap for trap in self._traps if trap[0] in data[:200]][:1]:
                    self._traps.remove(trap)
                    doomed.append(trap)
                if doomed and not doomed[0][1]:
                    self._spring(doomed[0])
                    break
                self.sent += len(data)
                far.sendall(data)
        _shut(near, far)

    def _down(self, near, far, doomed):
        with suppress(OSError):
            while data := far.recv(1 << 20):
                if doomed:
                    self._spring(doomed[0])
                    break
                self.received += len(data)
                near.sendall(data)
        _shut(near, far)

    def _spring(self, trap):
        if trap[2]:
            self.cut()
        trap[3].set()


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


class Puppet:
    """An enrolled agent that sends only what it is told to."""

    def __init__(self, server, job, *mine, name="puppet", **report):
        self.id, self.token, self.lineage = (uuid.uuid4().hex for _ in range(3))
        self.client = Client(server.url, self.token)
        enrolment = Enrolment(self.id, name, digest_of(self.token))
        self.client.send("POST", "/api/agents", enrolment, token=TOKEN)
        recipe = Recipe(list(mine) or [{"task": "frequent", "item": "door"}])
        self.pipelines = [recipe.pipeline(place) for place in range(len(recipe.mine))]
        about = {"source": "a broker", "lineage": self.lineage, "status": Status()} | report
        self.about = Report(name=name, job=job, recipe=recipe, run=uuid.uuid4().hex, **about)
        self.lineage, self.sequence = self.about.lineage, 0

    def mine(self, batch):
        for pipeline in self.pipelines:
            pipeline.step(batch)
        return self

    def packet(self, parts=None, stamp=None, **changes):
        self.sequence += 1
        upload = Upload(replace(self.about, **changes), stamp or (0, self.sequence, 0))
        return pack(upload, parts or [pipeline.to_bytes() for pipeline in self.pipelines])

    def upload(self, packet=None):
        return self.client.ask(Reply, "POST", "/api/uploads", packet or self.packet(), timeout=180)

    def report(self, **changes):
        return self.client.ask(Reply, "POST", "/api/reports", replace(self.about, **changes))
