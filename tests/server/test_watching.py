"""Troubles, history and metrics."""

import time
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tamis.pipeline.account import Account
from tamis.server import history
from tamis.server.database import open_database
from tamis.wire.messages import Alert, Refusal, Status
from tests.agent.rig import until
from tests.server.rig import Puppet

DOOR = pa.record_batch({"door": ["A"]})
LEAK = Alert(id="leak-1", miner="detect", key="pump-7", since=1e9, message="flow is 3, not 30")


def troubles(server, job):
    return {
        (one["kind"], one["agent_name"]) for one in server.get("/api/troubles") if one["job"] == job
    }


def rejecting(received, rejected):
    account = Account(received=received, mined=received - rejected, rejected=rejected)
    return Status(accounts={"frequent": account})


def test_each_trouble_is_listed_while_it_lasts(server, job):
    statuses = {
        "alert": Status(alerts=[LEAK], open_alerts=1),
        "overloaded": Status(overloaded=True),
        "battery": Status(asks_for="device"),
        "rejecting": rejecting(100, 30),
    }
    for kind, status in statuses.items():
        (puppet := Puppet(server, job, name=kind, status=status)).report()
        assert (kind, kind) in troubles(server, job)
        puppet.report(status=rejecting(10_000, 30), stopped=kind != "rejecting")
        assert (kind, kind) not in troubles(server, job)


def test_a_refusal_lasts_through_reports_until_an_upload_is_taken(server, job):
    puppet = Puppet(server, job).mine(DOOR)
    with pytest.raises(Refusal):
        puppet.upload(puppet.packet([b"damaged"]))
    puppet.report()
    assert ("refused", "puppet") in troubles(server, job)
    puppet.upload()
    assert ("refused", "puppet") not in troubles(server, job)


def test_an_accepted_alert_goes_to_its_agent_until_that_has_closed_it(server, job):
    (puppet := Puppet(server, job, name=job, status=Status(alerts=[LEAK]))).report()
    assert server.admin.post(f"/api/acceptances/{job}?alert=other").status_code == 404
    assert server.admin.post(f"/api/acceptances/{job}?alert={LEAK.id}").status_code == 204
    assert puppet.report().accept == puppet.report().accept == [LEAK.id]
    assert puppet.report(status=Status()).accept == []


def test_an_agent_is_revoked_by_a_name_that_only_it_has(server, job):
    names = [f"{job}/one", f"{job}/two", f"{job}/two"]
    for name in names:
        Puppet(server, job, name=name)
    answers = [server.admin.delete(f"/api/agents/{name}").status_code for name in (*names[:2], job)]
    assert (answers, server.agent(names[0])["state"]) == ([204, 409, 404], "revoked")


def test_a_silent_standby_and_history_outlive_the_server(start_server, job):
    server = start_server()
    Puppet(server, job, name="spare", lineage=None, status=Status(battery=0.5)).report()
    Puppet(server, job, stopped=True).mine(DOOR).upload()
    paths = "/api/history/agents/spare", f"/api/history/jobs/{job}"
    before = [until(lambda path=path: server.get(path), 120) for path in paths]
    assert (before[0][0]["figures"]["battery_ratio"], before[1][0]["figures"]["frequent/rows"]) == (
        0.5,
        1,
    )
    server.kill(), server.start()
    assert troubles(server, job) == {("silent", "spare")}
    assert server.get(paths[0]) == before[0]
    server.admin.delete("/api/agents/spare")
    assert troubles(server, job) == set()


def test_a_history_is_bounded_and_thinned_though_the_clock_jumps(tmp_path):
    random, now, last = np.random.default_rng(0), time.time(), None
    steps = [*random.choice([-86400, 600, 7200], 8000, p=[0.01, 0.5, 0.49]).tolist(), *[10] * 100]
    with closing(open_database(tmp_path / "db")) as database, database:
        for step in steps:
            for statement in history.adding(
                "a", history.Point(now := now + step, {"x": now}), last
            ):
                database.execute(*statement)
            last = now
        points = history.read(database, "a")
    assert len(points) <= 507 and all(point.figures == {"x": point.at} for point in points)
    assert sum(now - 600 < point.at <= now for point in points) == 60
    assert points[0].at < now - 200 * 86400


def test_metrics_carry_results_and_count_running_totals(server, job):
    x = np.arange(900.0) % 3 * 50 + np.random.default_rng(0).normal(size=900)
    rows = pa.record_batch({"x": x, "door": ["A", "B", "C"] * 300})
    mine = {"task": "classify", "label": "door"}, {"task": "cluster", "columns": "x"}
    Puppet(server, job, *mine, status=rejecting(900, 9)).mine(rows).upload()

    def samples():
        families = text_string_to_metric_families(server.admin.get("/metrics").text)
        found = [
            (f.type, s) for f in families for s in f.samples if s.labels.get("job_name") == job
        ]
        return any(sample.name == "tamis_fleet_accuracy" for _, sample in found) and found

    found = until(samples, 120)

    def values(kind, name, **labels):
        chosen = (s for k, s in found if (k, s.name) == (kind, f"tamis_fleet_{name}"))
        return [sample.value for sample in chosen if labels.items() <= sample.labels.items()]

    assert values("gauge", "accuracy") == [server.job(job)["miners"][0]["accuracy"]]
    assert values("gauge", "cluster_share") == pytest.approx([1 / 3] * 3)
    assert values("counter", "rows_total", fate="rejected") == [9]
