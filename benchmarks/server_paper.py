"""The whole of RA-UDM in one run: three agents on Mosquitto, a server, and a link that drops."""

import json
import threading
import time
from contextlib import ExitStack
from functools import cache

import numpy as np

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from tamis.generators.drifting import labelled
from tests.agent.rig import AgentProcess, Mosquitto, account, until, write_job
from tests.server.rig import ServerProcess, Wire

JOB = "plant"
MINE = [
    {"task": "classify", "label": "label"},
    {"task": "cluster", "ignore": "label", "k": 6},
    {"task": "frequent", "item": "label"},
]
CALM, FLOOD = 100, 25_000
_LONGEST = 1000
BATTERY = "seconds,battery,plugged\n0,0.8,false\n7,0.28,false\n10,0.15,false\n"


class Sensors(threading.Thread):
    """Publishes arrays of rows on each topic, at `rates` rows a second."""

    def __init__(self, broker):
        super().__init__(daemon=True)
        self._client, self._stream = broker.client(), labelled(features=8, every=10**9)
        self._payload = cache(self._encode)
        self.rates, self.sent = {"north": CALM, "south": CALM}, 0

    def _encode(self, count, number):
        return json.dumps(self._stream.at(np.arange(count) + number * count).to_pylist())

    def run(self):
        while rates := self.rates:
            for topic, rate in rates.items():
                for _ in range(max(rate // 5 // _LONGEST, 1)):
                    count = min(rate // 5, _LONGEST)
                    payload = self._payload(count, self.sent // count % 64)
                    self._client.publish(topic, payload, qos=1).wait_for_publish(30)
                    self.sent += count
            time.sleep(0.2)


def paper(data):
    """Play each step, and account for every row at the end."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch())
        broker = stack.enter_context(Mosquitto(folder / "broker"))
        server = stack.enter_context(ServerProcess(folder / "server"))
        wire = stack.enter_context(Wire(server))
        (folder / "battery.csv").write_text(BATTERY)

        def start(name, topic, budget, **more):
            link = {"url": wire.url, "name": name, "every": "4s"} | more
            source = {"mqtt": broker.url, "topic": topic}
            job = write_job(
                folder / name, name=JOB, source=source, mine=MINE, budget=budget, server=link
            )
            return stack.enter_context(AgentProcess(job))

        agents = {
            "north": start("north", "north", {"cpu": 0.05}),
            "south": start("south", "south", {"battery": 0.2, "trace": "../battery.csv"}),
            "spare": start("spare", "south", {}, standby=True),
        }
        sensors = Sensors(broker)
        _play(agents, sensors, server, wire)
        _balance(folder, server, sensors.sent)


def _play(agents, sensors, server, wire):
    began = time.monotonic()

    def step(text):
        print(f"{time.monotonic() - began:5.0f} s  {text}", flush=True)

    def hear(name, text):
        agents[name].logs(text)
        line = next(line for line in agents[name].log.splitlines() if text in line)
        step(f"{name}: {line.split(' ', 2)[2]}")

    def total(name, fate):
        return server.agent(name)["status"]["accounts"]["classify"][fate]

    for name, text in (("north", "reporting"), ("south", "reporting"), ("spare", "standing by")):
        hear(name, text)
    for name in ("north", "south"):
        agents[name].logs("subscribed")
    sensors.start()
    step(f"the sensors send {CALM} rows a second to north and to south")
    hear("north", "the fleet's model has")

    hear("south", "the battery is low")
    hear("south", "moving the job")
    hear("spare", "took the job")
    until(lambda: all(one["state"] != "moving" for one in server.lineages(JOB)))

    sensors.rates = {"north": FLOOD, "south": CALM}
    step(f"north is now sent {FLOOD:,} rows a second")
    hear("north", "asking for a server")
    hear("north", "offloading")
    step(f"the server has mined {until(lambda: total('north', 'offloaded')):,} of north's rows")
    sensors.rates = {"north": CALM, "south": CALM}
    step("the flood ends")
    hear("north", "mining here again")

    wire.cut()
    step(f"the link drops, with {server.rows(JOB):,} rows in the fleet's model")
    hear("spare", "mining goes on")
    time.sleep(3)
    missed = sensors.sent
    wire.mend()
    step("the link returns")
    until(lambda: server.rows(JOB) >= missed, 120)
    step(f"the agents have caught up: {server.rows(JOB):,} rows")

    sensors.rates = None
    sensors.join()
    until(lambda: total("north", "received") + total("spare", "received") >= sensors.sent)
    for agent in agents.values():
        agent.stop()
    step(f"the sensors and the agents stop, after {sensors.sent:,} rows")


def _balance(folder, server, sent):
    fates = ["received", "mined", "offloaded", "duplicate", "queued"]
    own = {"north": account(folder / "north"), "south, then spare": account(folder / "spare")}
    rows = [[name, *(getattr(each, fate) for fate in fates)] for name, each in own.items()]
    miners = server.job(JOB)["miners"]
    rows += [[f"fleet: {m['name']}", *(m["account"][fate] for fate in fates)] for m in miners]
    table("The whole paper", [f"of {sent:,} rows sent", *fates], rows)
    assert sum(each.mined + each.offloaded for each in own.values()) == sent
    assert [miner["rows"] for miner in miners] == [sent] * len(MINE)
    print("\nEvery row is accounted for, and is in each of the fleet's models once.")
