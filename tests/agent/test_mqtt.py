import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from itertools import count, islice
from types import SimpleNamespace

import pytest

from tamis.agent.feeds.spool import Spool
from tamis.core.errors import InputError
from tests.agent.rig import (
    AgentProcess,
    account,
    files_limited,
    inspect,
    read_lines,
    until,
    write_job,
)

DOORS = [{"task": "frequent", "item": "door"}]


def source(broker, **more):
    return {"mqtt": broker.url, "topic": "building/#"} | more


def doors(names):
    return [("building/doors", {"door": name}) for name in names]


def counts(folder):
    return {row["item"]: row["count"] for row in inspect(folder)["miners"][0]["items"]}


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_every_form_of_payload_and_each_bad_message_alone(broker, running, tmp_path, protocol):
    good = [
        '{"door": "A"}', '[{"door": "A"}, {"door": "B"}]', '{\n  "door": "A"\n}\n',
        '{"door": "B"}\r\n{"door": "007"}', '\ufeff {"extra": [1], "door": "A"}',
    ]  # fmt: skip
    bad = [
        '{"status": "online"}', "not json", '{"door": "A"', b"\xff\xfe", "", "[1,", "21.5",
        b'{"door": "\xff"}', '{"door": "%s"}' % ("x" * 5000), "x" * 3_000_000,
        "[" * 1500, '{"door":' * 400,
    ]  # fmt: skip
    job = source(broker, protocol=protocol, max_message="4KiB")
    with running(source=job, mine=DOORS) as agent:
        broker.publish([("building/x", payload) for payload in bad[:2]])
        agent.counts(rejected=2)
        broker.publish([("building/x", payload) for payload in [*bad[2:], *good, *bad]])
        agent.counts(mined=7, rejected=2 * len(bad))
    assert counts(tmp_path) == {"A": 4, "B": 2, "007": 1}
    assert account(tmp_path).balanced


def test_bare_numbers_are_pivoted_into_rows(broker, running, tmp_path):
    pivot = {"pivot": {"heat": "building/+/t", "damp": "building/+/h"}, "stale": "1m"}
    mine = [{"task": "cluster", "k": 2, "columns": ["heat", "damp"]}]
    rounds = [("lab", 20, 40.5), ("oven", 200, 5)] * 20
    with running(source=source(broker), preprocess=pivot, mine=mine) as agent:
        broker.publish(
            (f"building/{room}/{sensor}", str(value))
            for room, *values in rounds
            for sensor, value in zip("th", values, strict=True)
        )
        broker.publish(
            [("building/lab/t", "nan"), ("building/door", "1"), ("building/lab/t", "20")]
        )
        agent.counts(mined=40, aggregated=40, rejected=1, filtered=1, queued=1)
    clusters = inspect(tmp_path)["miners"][0]["clusters"]
    assert sorted((round(c["heat"]), round(c["damp"], 1)) for c in clusters) == [
        (20, 40.5),
        (200, 5),
    ]


def test_a_window_of_arrival_time_closes_on_an_idle_stream(broker, running, tmp_path):
    windows = {"aggregate": {"n": "count(*)"}, "every": "200ms", "by": "topic"}
    mine = [{"task": "frequent", "item": "topic", "weight": "n"}]
    with running(source=source(broker), preprocess=[windows], mine=mine) as agent:
        broker.publish([("building/a", "1"), ("building/b", "2"), ("building/a", "3")])
        agent.counts(received=3, queued=0)
    assert counts(tmp_path) == {"building/a": 2, "building/b": 1}


def test_keys_that_the_first_message_lacks_become_features(broker, running, tmp_path):
    with running(source=source(broker), mine=[{"task": "cluster"}]) as agent:
        broker.publish([("building/a", {"heat": 20.5})])
        agent.counts(mined=1)
        broker.publish(
            [("building/a", {"heat": n % 7 + 0.5, "damp": n % 5 + 0.5}) for n in range(299)]
        )
        agent.counts(mined=300)
    assert inspect(tmp_path)["miners"][0]["roles"] == {"heat": "number", "damp": "number"}


def test_messages_sent_while_it_is_down_are_mined_once(broker, running, tmp_path):
    with running(source=source(broker), mine=DOORS) as agent:
        broker.publish(doors("AAB"))
        agent.counts(mined=3)
    broker.publish(doors("BC"))
    with running(source=source(broker), mine=DOORS) as agent:
        broker.publish(doors("D"))
        agent.counts(received=6)
    assert counts(tmp_path) == {"A": 2, "B": 2, "C": 1, "D": 1}


@pytest.mark.parametrize("persistent", [True, False])
def test_a_broker_restart_needs_no_help(start_broker, running, tmp_path, persistent, caplog):
    broker = start_broker(persistent=persistent)
    with running(source=source(broker), mine=DOORS) as agent:
        broker.publish(doors("AB"))
        agent.counts(mined=2)
        broker.stop()
        broker.start()
        agent.logs("subscribed", times=2)
        broker.publish(doors("C"))
        until(lambda: "C" in counts(tmp_path))
    assert counts(tmp_path).keys() == set("ABC")  # an acknowledgement may have been cut off
    assert ("has forgotten this session" in caplog.text) != persistent


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_retained_message_counts_once(broker, running, tmp_path, protocol):
    broker.publish([("building/kept", {"door": "R"})], retain=True)
    for run in range(1, 4):
        with running(source=source(broker, protocol=protocol), mine=DOORS) as agent:
            broker.publish(doors("A"))
            agent.counts(mined=1 + run)
    assert counts(tmp_path) == {"A": 3, "R": 1}


def test_sigkill_loses_no_message(broker, tmp_path):
    job = write_job(tmp_path, source=source(broker), preprocess={"sequence": "n"}, mine=DOORS)
    for start in (100, 3100):
        with AgentProcess(job) as agent:
            agent.logs("subscribed")
            broker.publish(
                ("building/x", {"door": "A", "n": n}) for n in range(start, start + 3000)
            )
    with AgentProcess(job) as agent:
        until(lambda: account(tmp_path).mined == 6000)
        agent.stop()
    assert counts(tmp_path) == {"A": 6000}
    assert account(tmp_path).balanced


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")
def test_nothing_is_acknowledged_or_lost_while_the_disk_is_full(broker, tmp_path):
    job = write_job(tmp_path, source=source(broker), preprocess={"sequence": "n"}, mine=DOORS)
    rows = (("building/x", {"door": "A", "n": n, "pad": "x" * 200}) for n in count(2))
    with AgentProcess(job) as agent:
        agent.logs("mining mqtt")
        with files_limited(agent.process, 50_000):
            broker.publish(islice(rows, 1000))
            agent.logs("nothing is acknowledged")
        until(lambda: account(tmp_path).mined == 1000)
        until(lambda: agent.log.count("overload is over") == agent.log.count("spool is full"))
        overloads = agent.log.count("spool is full")
        with files_limited(agent.process, 50_000):
            broker.publish(islice(rows, 1000))
            agent.logs("overload: the spool is full", times=overloads + 1)
            agent.kill()
    with AgentProcess(job) as agent:
        until(lambda: account(tmp_path).mined == 2000)
        agent.stop()
    assert counts(tmp_path) == {"A": 2000}


def test_a_spool_that_is_ahead_of_its_checkpoint_gives_each_line_once(tmp_path):
    with closing(Spool(tmp_path / "spool", 1000)) as spool:
        spool.append([b"a", b"b"])
        spool.commit()
    with closing(Spool(tmp_path / "spool", 0)) as spool:
        assert (spool.read(100), spool.position, spool.end) == (b"a\nb\n", 1002, 1002)
        assert not (tmp_path / "spool-shm").exists()


def test_a_damaged_spool_is_an_error_that_names_it(tmp_path):
    with closing(Spool(path := tmp_path / "spool", 0)) as spool:
        spool.append([b"x" * 5000])
        spool.commit()
    path.write_bytes(path.read_bytes()[:-3072] + b"\xff" * 3072)
    with closing(Spool(path, 0)) as spool, pytest.raises(InputError, match="cannot read the spool"):
        spool.read(100)


@pytest.mark.parametrize("spool", ["64KiB", "64MiB"])
def test_a_full_spool_is_overload_and_loses_nothing(broker, running, tmp_path, monkeypatch, spool):
    from tamis.pipeline.step import Pipeline

    if spool == "64MiB":  # it must then stop short of filling the disk
        monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    step, overloaded = Pipeline.step, threading.Event()

    def slow_step(pipeline, batch, **options):
        overloaded.wait(len(batch) * 0.02)
        return step(pipeline, batch, **options)

    monkeypatch.setattr(Pipeline, "step", slow_step)
    monkeypatch.setattr("tamis.agent.ingest._STEP_BYTES", (4096, 4096))
    monkeypatch.setattr("tamis.agent.ingest.LIVE_HEAD_BYTES", 0)
    job, events = source(broker, spool=spool), {"events": "events.jsonl"}
    with running(source=job, mine=DOORS, output=events) as agent:
        broker.publish(("building/x", {"door": "A", "pad": "x" * 200}) for _ in range(2500))
        agent.wait(lambda: agent.status["overloaded"])
        assert agent.status["backlog"] < 700
        overloaded.set()
        agent.counts(received=2500, mined=2500)
        agent.logs("the overload is over")
    assert "overload" in [event["event"] for event in read_lines(tmp_path / "events.jsonl")]


def test_outputs_go_to_mqtt_and_never_come_back(broker, running):
    output = {kind: f"{broker.url}/building/{kind}" for kind in ("results", "predictions")}
    results, predictions = (broker.listen(f"building/{kind}") for kind in output)
    rows = [{"x": 1.5, "kind": "low"}, {"x": 90.5, "kind": "high"}] * 10 + [{"x": 89.5}]
    mine = [{"task": "classify", "label": "kind"}]
    with running(source=source(broker), mine=mine, output=output) as agent:
        broker.publish(("building/x", row) for row in rows)
        agent.wait(lambda: len(predictions) == 21)
    until(lambda: results and results[-1]["rows"] == 20)
    assert results[-1]["account"]["received"] == 21
    assert (predictions[-1]["x"], predictions[-1]["kind"]) == (89.5, None)
    assert predictions[-1]["prediction"] in ("low", "high")


def test_it_waits_for_a_broker_that_is_not_there_yet(broker, running):
    broker.stop()
    with running(source=source(broker, qos=0), mine=DOORS) as agent:
        agent.logs("cannot connect")
        broker.start()
        agent.logs("subscribed")
        broker.publish(doors("A"))
        agent.counts(mined=1)


@pytest.fixture
def guarded(start_broker, tmp_path):
    """A broker that wants TLS and a password."""
    for name in ("server", "stranger"):
        subprocess.run(
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
            f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 "
            f"-keyout {name}.key -out {name}.pem".split(),
            cwd=tmp_path, check=True, capture_output=True,
        )  # fmt: skip
    subprocess.run(
        ["mosquitto_passwd", "-c", "-b", tmp_path / "users", "edge", "hunter2"], check=True
    )
    files = {"certfile": "server.pem", "keyfile": "server.key", "password_file": "users"}
    broker = start_broker("\n".join(f"{key} {tmp_path / name}" for key, name in files.items()))
    broker.url = broker.url.replace("mqtt:", "mqtts:")
    return broker


def test_tls_and_a_password(guarded, running, tmp_path, monkeypatch, caplog):
    def log_in(client):
        client.tls_set(tmp_path / "server.pem")
        client.username_pw_set("edge", "hunter2")

    monkeypatch.setenv("DOOR_PASSWORD", "hunter2")
    job = source(guarded, ca="server.pem", username="edge", password_env="DOOR_PASSWORD")
    with running(source=job, mine=DOORS) as agent:
        guarded.publish(doors("A" * 500), client=guarded.client(log_in))
        agent.counts(mined=500)
    assert "hunter2" not in caplog.text
    assert not any(
        b"hunter2" in f.read_bytes() for f in (tmp_path / "state").rglob("*") if f.is_file()
    )


@pytest.mark.parametrize(
    ("ca", "password", "cause"),
    [
        ("server.pem", "hunter3", "refused the connection"),
        ("stranger.pem", "hunter2", "certificate"),
    ],
)
def test_a_wrong_password_or_certificate_is_an_error(guarded, run, tmp_path, ca, password, cause):
    (tmp_path / "secret").write_text(password + "\n")
    job = source(guarded, ca=ca, username="edge", password_file="secret")
    done = run("agent", write_job(tmp_path, source=job, mine=DOORS))
    assert done.status == 2
    assert cause in done.err
    assert "hunter" not in done.err


def test_a_certificate_that_python_3_13_refuses_comes_with_its_mending(
    start_broker, run, tmp_path, monkeypatch
):
    def strict(**options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    new = "req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for line in (  # the recipe of mosquitto-tls(7)
        f"{new} -x509 -subj /CN=ca -extensions v3_ca -keyout ca.key -out ca.crt",
        f"{new} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(["openssl", *line.split()], cwd=tmp_path, check=True, capture_output=True)
    broker = start_broker(f"certfile {tmp_path}/server.crt\nkeyfile {tmp_path}/server.key")
    create = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict)
    job = {"mqtt": f"mqtts://localhost:{broker.port}", "topic": "#", "ca": "ca.crt"}
    assert "keyUsage" in run("agent", write_job(tmp_path, source=job, mine=DOORS)).err


def test_a_checkpoint_carries_the_unmined_rows_to_another_folder(broker, tmp_path):
    from tamis.agent.job import load_job
    from tamis.agent.runner import Agent
    from tamis.agent.state import Checkpoint, StateFolder

    here, there = (write_job(tmp_path / n, source=source(broker), mine=DOORS) for n in "ab")
    with Agent(load_job(here)) as agent:
        broker.publish(doors("ABC"))
        until(lambda: agent.ingest.feed.read(1, 0.1))
        until(
            lambda: agent.ingest.feed._receive(0.1) or agent.ingest.feed.unmined().count(b"\n") == 2
        )
        moved = agent.checkpoint(with_unmined=True).to_bytes()
    (folder := StateFolder(tmp_path / "b/state")).write(Checkpoint.from_bytes(moved))
    folder.close()
    with Agent(load_job(there)) as agent:
        agent.stop()
        agent.run()
    assert counts(tmp_path / "b") == {"B": 1, "C": 1}


def test_bare_words_are_values_where_the_job_takes_text(broker, running, tmp_path):
    payloads = ["open", '"half open"', "open", "21.50", "not a word", '{"cut', b"\xff", ""]
    with running(source=source(broker), mine={"task": "frequent", "item": "value"}) as agent:
        broker.publish(("building/door", payload) for payload in payloads)
        agent.counts(mined=4, rejected=4)
    assert counts(tmp_path) == {"open": 2, "half open": 1, "21.50": 1}


def test_a_row_that_the_miner_refuses_is_rejected_alone(broker, running):
    rows = [{"door": "A", "kg": 1}, {"door": "B", "kg": -1}, {"door": "A", "kg": 2}]
    with running(source=source(broker), mine=DOORS[0] | {"weight": "kg"}) as agent:
        broker.publish([("building/x", rows)])
        agent.counts(mined=2, rejected=1)


def test_what_a_broken_connection_sends_again_counts_once(broker, running, tmp_path, monkeypatch):
    monkeypatch.setattr("tamis.agent.feeds.mqtt.MqttFeed._commit", lambda feed: None)
    with running(source=source(broker), mine=DOORS) as agent:
        broker.publish(doors("AB"))
        agent.counts(mined=2)
        agent.ingest.feed._subscriber._client.socket().shutdown(socket.SHUT_RDWR)
        agent.logs("subscribed", times=2)
        broker.publish(doors("A"))
        agent.counts(mined=3, duplicate=2)
    assert counts(tmp_path) == {"A": 2, "B": 1}


def test_each_topic_has_sequence_numbers_of_its_own(broker, running):
    with running(source=source(broker), preprocess={"sequence": "n"}, mine=DOORS) as agent:
        sent = [("a", 7), ("a", 8), ("b", 7), ("b", 8), ("b", 8)]
        broker.publish([(f"building/{door}", {"door": door, "n": n}) for door, n in sent])
        agent.counts(mined=4, duplicate=1)
