import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tamis.agent.alerts.silence import Silences, Watched
from tests.agent.rig import AgentProcess, account, json_lines, read_lines, until, write_job

DETECT = {"task": "detect", "sensitivity": 1e-8}  # delivery is on trial here, not the detector
FOLLOWED = {"file": "r.jsonl", "follow": True}


def pump(count, seed=0, flow=30, **more):
    cells = np.random.default_rng(seed).normal([flow, 70], [0.5, 1], (count, 2)).round(2).tolist()
    return [{"flow": flow, "heat": heat} | more for flow, heat in cells]


INCIDENT = pump(1500) + pump(40, 1, flow=12) + pump(400, 2)


@pytest.fixture
def webhook():
    """A receiver that answers with `status`, and keeps in `heard` the alerts that it took."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            line = json.loads(self.rfile.read(int(self.headers["content-length"])))
            status, server.token = server.status, self.headers["authorization"]
            (server.heard if status == 204 else server.refused).append(line)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.heard, server.refused = 204, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/s3cret"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def steps(lines):
    return [(line["event"], line["columns"][0]["column"]) for line in lines]


def test_an_incident_opens_and_closes_once_in_a_file(finish, tmp_path):
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT))
    finish(source={"file": "r.jsonl"}, mine=DETECT, output={"alerts": "alerts.jsonl"})
    opened, closed = lines = read_lines(tmp_path / "alerts.jsonl")
    assert steps(lines) == [("open", "flow"), ("close", "flow")]
    assert (opened["incident"], closed["id"]) == (closed["incident"], f"{opened['incident']}-close")


def test_alerts_outlive_a_receiver_that_is_down_and_a_crash(webhook, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", webhook.url)
    monkeypatch.setenv("HOOK_TOKEN", "hunter2")
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT))
    output, webhook.status = {"alerts_env": "HOOK", "token_env": "HOOK_TOKEN"}, 503
    job = write_job(tmp_path, source=FOLLOWED, mine=DETECT, output=output)
    with AgentProcess(job) as agent:
        agent.logs("alerts wait")
        until(lambda: account(tmp_path).mined == len(INCIDENT))
    assert "s3cret" not in agent.log
    webhook.status = 204
    with AgentProcess(job):
        until(lambda: len(webhook.heard) == 2, 120)
    assert steps(webhook.heard) == [("open", "flow"), ("close", "flow")]
    assert (webhook.heard[0], webhook.token) == (webhook.refused[0], "Bearer hunter2")


def test_rows_that_are_mined_again_repeat_their_alerts_ids(finish, tmp_path):
    job = {"source": {"file": "r.jsonl"}, "mine": DETECT, "output": {"alerts": "alerts.jsonl"}}
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT[:1000]))
    finish(**job)
    before_the_crash = (tmp_path / "state/checkpoint").read_bytes()
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT))
    finish(**job)
    (tmp_path / "state/checkpoint").write_bytes(before_the_crash)
    finish(**job)
    ids = [line["id"] for line in read_lines(tmp_path / "alerts.jsonl")]
    assert (len(set(ids)), ids[:2]) == (2, ids[2:])


def test_an_alert_that_a_webhook_calls_malformed_holds_up_no_other(webhook, running, tmp_path):
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT))
    webhook.status = 400
    with running(source=FOLLOWED, mine=DETECT, output={"alerts": webhook.url}) as agent:
        agent.wait(lambda: agent.status["dropped_output"] == len(webhook.refused) == 2)


def test_an_alert_names_its_device_and_can_be_accepted(broker, running, run, tmp_path):
    heard, output = broker.listen("pumps/alerts"), {"alerts": f"{broker.url}/pumps/alerts"}
    source, mine = {"mqtt": broker.url, "topic": "pumps/#"}, DETECT | {"by": "topic"}
    with running(source=source, mine=mine, output=output) as agent:
        broker.publish([("pumps/8", pump(1500, 3)), ("pumps/7", pump(1500) + pump(60, 1, flow=12))])
        agent.wait(lambda: heard and agent.status["alerts"])
        assert (heard[0]["key"], agent.status["alerts"][0]["id"]) == ("pumps/7", heard[0]["id"])
        until(lambda: heard[0]["id"] in run("accept", tmp_path / "state").out)
        assert "no open alert" in run("accept", tmp_path / "state", "f00").err
        assert "flow" in run("accept", tmp_path / "state", heard[0]["id"]).out
        broker.publish([("pumps/7", pump(300, 4, flow=12))])
        agent.counts(received=3360, mined=3360)
    assert [line["event"] for line in heard if line["event"] in ("open", "close")] == [
        "open",
        "close",
    ]
    assert (agent.status["alerts"], agent.status["miners"][0]["alerts_raised"]) == ([], 1)


def test_an_alert_closes_when_its_miner_is_removed(finish, running, tmp_path):
    (tmp_path / "r.jsonl").write_text(json_lines(INCIDENT[:1530]))
    job = {"source": FOLLOWED, "output": {"alerts": "alerts.jsonl"}}
    with running(**job, mine=DETECT) as agent:
        agent.wait(lambda: agent.status["alerts"])
    with running(**job, mine=DETECT | {"name": "other", "by": "heat", "max_keys": 1}):
        pass
    assert steps(read_lines(tmp_path / "alerts.jsonl")) == [("open", "flow"), ("close", "flow")]


def test_a_device_that_falls_silent_in_a_file_of_times(finish, run, tmp_path):
    rows = [
        row | {"pump": name, "at": 1_700_000_000 + 60 * minute}
        for minute, row in enumerate(pump(200))
        for name, is_heard in (("a", True), ("b", not 50 < minute < 90), ("c", minute < 150))
        if is_heard
    ]
    (tmp_path / "r.jsonl").write_text(json_lines(rows))
    job = {"source": {"file": "r.jsonl"}, "mine": DETECT | {"by": "pump", "time": "at"}}
    (alert,) = finish(**job, output={"alerts": "alerts.jsonl"})["alerts"]
    assert "c has been silent for 50 minutes" in alert["message"]
    assert run("accept", tmp_path / "state", alert["id"]).status == 0
    assert finish(**job, output={"alerts": "alerts.jsonl"})["alerts"] == []
    lines = [(line["key"], line["event"]) for line in read_lines(tmp_path / "alerts.jsonl")]
    assert lines == [("b", "open"), ("b", "close"), ("c", "open"), ("c", "close")]


@pytest.mark.parametrize("habit", ["steady", "random", "bursts"])
def test_a_devices_habit_is_no_alarm_and_its_end_is(habit):
    random = np.random.default_rng(0)
    gaps = {
        "steady": random.normal(60, 2, 20_000),
        "random": random.exponential(60, 20_000),
        "bursts": np.tile([600] + [0.05] * 4, 4000),
    }[habit]
    silences, events = Silences(Watched()), []
    for gap in gaps.tolist():
        silences.state.clock += gap
        events += silences.overdue() + silences.hear("a", silences.state.clock)
    silences.state.clock += 3600
    assert (events, [event["key"] for event in silences.overdue()]) == ([], ["a"])
