"""A real pump's faults, through a broker and the agent."""

import pyarrow.parquet as pq

from benchmarks.agent_rig import scratch
from benchmarks.harness import table
from tests.agent.rig import AgentProcess, Mosquitto, account, read_lines, until

_JOB = """
[source]
mqtt = "{url}"
topic = "pumps/#"

[[mine]]
task = "detect"
by = "topic"
time = "time"

[output]
alerts = "alerts.jsonl"
"""
_FLOW = "Volume Flow RateRMS"


def pump(data):
    """SKAB's 16 runs, in each of which a valve is closed. Each is sent as a pump of its own."""
    messages, faults = [], {}
    for row in pq.read_table(data / "detect/series/skab.parquet").to_pylist():
        topic, row["time"] = f"pumps/{row.pop('run')}", row["time"].isoformat()
        if row.pop("anomaly"):
            faults.setdefault(topic, []).append(row["time"])
        messages.append((topic, row))
    with scratch() as folder, Mosquitto(folder / "broker") as broker:
        (job := folder / "pumps.toml").write_text(_JOB.format(url=broker.url))
        with AgentProcess(job) as agent:
            agent.logs("mining mqtt", seconds=300)
            broker.publish(messages)
            until(lambda: account(folder).mined == len(messages), 120)
            agent.stop()
        alerts = {line["incident"]: line for line in read_lines(folder / "alerts.jsonl")}
    found, of_flow, others = set(), set(), 0
    for alert in (alert for alert in alerts.values() if alert["reason"] != "silent"):
        times = faults[alert["key"]]
        if alert["start"][:19] <= times[-1] and (alert["end"] or "9")[:19] >= times[0]:
            found.add(alert["key"])
            of_flow |= {alert["key"] for each in alert["columns"] if each["column"] == _FLOW}
        else:
            others += 1
    header = ["faults", "with an alert", "whose alert names the flow", "alerts outside a fault"]
    table("A pump through Mosquitto", header, [[len(faults), len(found), len(of_flow), others]])
