"""The agent's rates beside its peers, and its costs when little happens."""

import json
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from paho.mqtt import client as paho

from benchmarks.agent_rig import ALL_THREE, CLASSIFY, labelled_lines, scratch
from benchmarks.harness import aimed, race, ratio, table
from tamis.agent.job import load_job
from tamis.agent.runner import Agent
from tests.agent.rig import AgentProcess, Clock, Kafka, Mosquitto, account, until, write_job

_RIVER_TREE = """
import json, sys
from river import tree
model = tree.HoeffdingTreeClassifier()
for line in sys.stdin.buffer:
    row = json.loads(line)
    label = row.pop("label")
    model.predict_one(row)
    model.learn_one(row, label)
"""


def _blast(broker, payloads, qos):
    """Publish ready-made packets from a thread, since paho would be the slowest part."""
    packets = [b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"]
    for number, payload in enumerate(payloads):
        body = b"\x00\x04rows" + struct.pack(">H", number % 65_535 + 1) * qos + payload
        size = bytes([len(body)] if len(body) < 128 else [len(body) % 128 | 128, len(body) // 128])
        packets.append(bytes([0x30 | qos << 1]) + size + body)

    def send(data):
        with socket.create_connection(("127.0.0.1", broker.port)) as stream:
            stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
            while stream.recv(1 << 20):
                time.sleep(0.01)

    threading.Thread(target=send, args=[b"".join(packets)], daemon=True).start()
    return time.perf_counter()


def _paho_rate(broker, payloads, qos, protocol, work=None):
    client, left, times = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol), 0, []

    def take(client, _, message):
        nonlocal left
        if work:
            work(message.payload)
        if not (left := left - 1):
            times.append(time.perf_counter())
            client.disconnect()

    left, client.on_message = len(payloads), take
    client.on_subscribe = lambda *_: times.append(_blast(broker, payloads, qos))
    client.connect("127.0.0.1", broker.port)
    client.subscribe("rows", qos)
    client.loop_forever()
    return len(payloads) / (times[1] - times[0])


def _agent_rate(folder, payloads, qos):
    with Mosquitto(folder / "broker") as broker:
        source = {"mqtt": broker.url, "topic": "rows", "qos": qos}
        with Agent(load_job(write_job(folder, source=source, mine=[CLASSIFY]))) as agent:
            times, mined = [], agent.ingest.branches[0].pipeline.account

            def check(*_):
                if mined.mined == len(payloads):
                    times.append(time.perf_counter())
                    agent.stop()

            agent.ingest.on_mined = check
            start = _blast(broker, payloads, qos)
            agent.run()
    return len(payloads) / (times[0] - start)


def mqtt_rate(_):
    """One JSON row of 8 numbers and a label in each message; the agent predicts, then learns."""
    from river import neighbors

    def river():
        model = neighbors.KNNClassifier()

        def work(payload):
            row = json.loads(payload)
            label = row.pop("label")
            model.predict_one(row)
            model.learn_one(row, label)

        return work

    payloads, rows = [line.strip() for line in labelled_lines(60_000, features=8)], []
    with scratch() as folder, Mosquitto(folder / "peers") as broker:
        for qos in (1, 0):
            agent = bare = 0
            for turn in range(3):
                agent = max(agent, _agent_rate(folder / f"{qos}-{turn}", payloads, qos))
                bare = max(bare, _paho_rate(broker, payloads, qos, paho.MQTTv5))
            knn = _paho_rate(broker, payloads[:1000], qos, paho.MQTTv5, river())
            rates = [f"{rate:,.0f}" for rate in (agent, bare, knn)]
            rows.append([qos, *rates, ratio(agent / bare, 0.8), ratio(agent / knn)])
    header = ["QoS", "agent", "bare paho", "paho and River's kNN", "to paho (0.8×)", "to River"]
    table("Messages a second over MQTT", header, rows)


def stdin_rate(_):
    """Whole processes, start-up included, each reading a pipe."""
    rows = []
    with scratch() as folder:

        def piped(data, *arguments):
            def run():
                (folder / "state/checkpoint").unlink(missing_ok=True)
                subprocess.run(
                    [sys.executable, *arguments], input=data, check=True, capture_output=True
                )

            return run

        job = write_job(folder, source={"stdin": True}, mine=[CLASSIFY])
        for count, features in ((2_000_000, 8), (400_000, 8), (50_000, 64), (10_000, 8)):
            data = b"".join(labelled_lines(count, features=features))
            ours = race({"": piped(data, "-m", "tamis", "agent", job)}, repeats=1)[""]
            start = time.perf_counter()
            piped(data, "-c", _RIVER_TREE)()
            theirs = time.perf_counter() - start
            rates = [f"{count / seconds:,.0f}" for seconds in (ours, theirs)]
            rows.append([f"{count:,}", features, *rates, ratio(theirs / ours, 5)])
    header = ["rows", "columns", "agent", "json.loads and River's tree", "ratio (5×)"]
    table("Rows a second on standard input", header, rows)


def _peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def quiet(_):
    """Three miners: 100 rows at 20 a second, then a burst, then silence."""
    lines, rows, kafka = labelled_lines(20_000, features=8), [], Kafka()
    with scratch() as folder, Mosquitto(folder / "broker") as broker:
        client, path = broker.client(), folder / "rows.jsonl"
        kafka.publish("rows", [b"{}"])

        def append(some):
            with path.open("ab") as file:
                file.writelines(some)

        def pour(some):
            agent.process.stdin.writelines(some)
            agent.process.stdin.flush()

        ways = {
            "MQTT": (
                {"mqtt": broker.url, "topic": "rows"},
                lambda some: [client.publish("rows", line, qos=1) for line in some],
            ),
            "Kafka": (
                {"kafka": kafka.servers, "topic": "rows"},
                lambda x: kafka.publish("rows", x),
            ),
            "growing file": ({"file": str(path), "follow": True}, append),
            "standard input": ({"stdin": True}, pour),
        }
        for name, (source, send) in ways.items():
            job = write_job(
                folder / name, source=source, mine=ALL_THREE, output={"predictions": "-"}
            )
            with AgentProcess(job, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
                agent.logs("mining")
                time.sleep(1)
                delays = []
                for line in lines[:100]:
                    start = time.perf_counter()
                    send([line])
                    agent.process.stdout.readline(), agent.process.stdout.readline()
                    delays.append(1000 * (time.perf_counter() - start))
                    time.sleep(max(start + 0.05 - time.perf_counter(), 0))
                threading.Thread(target=agent.process.stdout.read, daemon=True).start()
                for at in range(100, len(lines), 200):
                    send(lines[at : at + 200])
                until(lambda: account(job.parent).mined == len(lines))  # noqa: B023
                process = psutil.Process(agent.process.pid)
                before = sum(process.cpu_times()[:2])
                time.sleep(5)
                idle = (sum(process.cpu_times()[:2]) - before) / 5
                spread = [aimed(f"{ms:.0f}", ms <= 100) for ms in np.percentile(delays, [50, 100])]
                peak = _peak_mib(process)
                costs = [aimed(f"{idle:.1%}", idle < 0.01), aimed(peak, peak < 200)]
                rows.append([name, *spread, *costs])
    header = ["source", "median delay, ms", "longest (100)", "idle CPU (1%)", "peak MiB (200)"]
    table("A slow stream", header, rows)


def wear(_):
    """What the kernel writes for one classifier of 64 KiB on MQTT, on the job's second day.

    The agent's clock skips the time between messages, and some minutes stand for the day.
    """
    lines, rows = labelled_lines(8000, features=8), []
    for rate, seconds in ((1, 1800), (10, 120)):
        with scratch() as folder, Mosquitto(folder / "broker") as broker, Clock() as clock:
            source, client = {"mqtt": broker.url, "topic": "rows"}, broker.client()
            with Agent(load_job(write_job(folder, source=source, mine=[CLASSIFY]))) as agent:
                broker.publish(("rows", line) for line in lines[:2000])
                while agent.ingest.step(0.5, 1, 1):
                    pass
                clock.skipped += 86_400
                agent.save()
                before = psutil.Process().io_counters().write_bytes
                for number, line in enumerate(lines[2000 : 2000 + rate * seconds]):
                    clock.skipped += 1 / rate
                    agent.ingest.step(0, 1, 1)  # any commit that has fallen due
                    client.publish("rows", line, qos=1)
                    while agent.ingest.rows <= 2000 + number:
                        agent.ingest.step(0.001, 1, 1)
                    if number % (10 * rate) == 0:
                        agent._end_frame()
                day = (psutil.Process().io_counters().write_bytes - before) * 86_400 / seconds / 1e6
            rows.append([rate, aimed(f"{day:,.0f}", day < 100 * rate)])
    table("MB written a day", ["messages a second", "written (100 at one a second)"], rows)
