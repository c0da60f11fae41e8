"""Brokers that limit, refuse or repeat. A scripted one does only what Mosquitto cannot."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from tests.agent.rig import inspect, write_job

DOORS = {"task": "frequent", "item": "door"}
POINTS = {"task": "cluster", "ignore": "pad"}
OPEN = "allow_anonymous true\n"


def source(broker, **more):
    return {"mqtt": broker.url, "topic": "b/#"} | more


@pytest.mark.parametrize("limit", ["max_packet_size 1000", "message_size_limit 1000"])
def test_a_line_over_the_brokers_limit_is_dropped_alone(start_broker, running, tmp_path, limit):
    broker = start_broker(OPEN + limit)
    heard, rows = (
        broker.listen("out"),
        [{"x": n + 0.5, "pad": "p" * 2000 * (n == 3)} for n in range(9)],
    )
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    output = {"predictions": f"{broker.url}/out"}
    with running(source={"file": "r.jsonl", "follow": True}, mine=POINTS, output=output) as agent:
        agent.wait(lambda: {row["x"] for row in heard} == {n + 0.5 for n in range(9) if n != 3})
        agent.wait(lambda: agent.status["dropped_output"] == 1)
        agent.logs("output is being dropped")


def test_results_have_a_topic_each_also_where_none_is_retained(start_broker, running):
    broker = start_broker(OPEN + "retain_available false")
    heard = [broker.listen(f"b/results/{name}") for name in ("frequent", "cluster")]
    output = {"results": f"{broker.url}/b/results", "every": "50ms"}
    with running(source=source(broker), mine=[DOORS, {"task": "cluster"}], output=output) as agent:
        broker.publish(("b/x", {"door": "A", "x": n % 3}) for n in range(9))
        agent.wait(lambda: all(each and each[-1]["rows"] == 9 for each in heard))
    assert "map" not in heard[1][-1]
    assert agent.summary()["account"]["received"] == 9


def test_a_topic_that_the_login_may_not_write_is_told(start_broker, running, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite b/#\n")
    broker = start_broker(f"{OPEN}acl_file {tmp_path / 'acl'}")
    with running(
        source=source(broker), mine=DOORS, output={"results": f"{broker.url}/no"}
    ) as agent:
        agent.logs("refused no: Not authorized")
        agent.wait(lambda: agent.status["dropped_output"])


def test_a_window_of_one_message_does_not_slow_it(start_broker, running):
    broker = start_broker(OPEN + "max_inflight_messages 1")
    with running(source=source(broker, protocol="3.1.1"), mine=DOORS) as agent:
        broker.publish([("b/x", {"door": "A"})] * 300)  # one a second would run into the timeout
        agent.counts(mined=300)


def test_a_shared_filter_that_overlaps_another_is_refused(broker, run, tmp_path):
    job = write_job(tmp_path, source=source(broker, topic=["$share/g/b/#", "b/door"]), mine=DOORS)
    assert "twice" in run("agent", job, "--check").err


def test_a_retained_message_is_not_counted_again_after_a_live_one(broker, running):
    broker.publish([("b/x", {"door": "R"})], retain=True)
    for turn in (1, 2):
        with running(source=source(broker, protocol="3.1.1"), mine=DOORS) as agent:
            broker.publish([("b/x", {"door": "A"})])
            agent.counts(mined=1 + turn, duplicate=turn - 1)


@pytest.mark.parametrize("left_out", [[], ["b/bridge/#"]])
def test_a_bridges_own_message_does_not_shape_the_model(broker, running, tmp_path, left_out):
    broker.publish([("b/bridge/info", {"pan_id": 6754, "commit": "f00"})], retain=True)
    with running(source=source(broker, except_topic=left_out), mine={"task": "cluster"}) as agent:
        broker.publish(("b/hall", {"heat": n % 9 + 0.5}) for n in range(300))
        agent.counts(received=301, queued=0)
    found = inspect(tmp_path)["miners"][0]
    assert {name for name, role in found["roles"].items() if role in ("number", "category")} == {
        "heat"
    }
    assert found["account"]["filtered"] >= len(left_out)


def test_a_session_that_is_taken_over_is_retried_ever_more_slowly(broker, running):
    from paho.mqtt.client import CallbackAPIVersion, Client

    rival, turns = Client(CallbackAPIVersion.VERSION2, "edge-1"), []
    rival.on_connect = lambda *_: turns.append(time.monotonic())
    rival.reconnect_delay_set(0.01, 0.01)
    with running(source=source(broker, client_id="edge-1"), mine=DOORS) as agent:
        rival.connect("127.0.0.1", broker.port)
        rival.loop_start()
        agent.logs("if another client has the id edge-1")
    rival.disconnect()
    rival.loop_stop()
    assert len(turns) <= 6


@contextmanager
def scripted(connack, suback, packets):
    """Accept one client and its subscription, and then send it these packets."""

    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(connack)
            number = client.recv(4096)[2:4]
            client.sendall(bytes([0x90, 2 + len(suback)]) + number + suback + b"".join(packets))
            while client.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield {"mqtt": f"mqtt://127.0.0.1:{listener.getsockname()[1]}", "topic": "b"}


def test_what_an_impatient_broker_sends_again_counts_once(running):
    packets = [
        bytes([0x3A if turn else 0x32, 17]) + b"\0\1b\0" + bytes([number]) + b'{"door":"A"}'
        for turn in range(4)
        for number in range(1, 21)
    ]
    with (
        scripted(b"\x20\2\0\0", b"\1", packets) as job,
        running(source=job | {"protocol": "3.1.1"}, mine=DOORS) as agent,
    ):
        agent.counts(mined=20, duplicate=60)


def test_a_session_shorter_than_was_asked_is_logged(running):
    with (
        scripted(b"\x20\x08\0\0\5\x11\0\0\0\x3c", b"\0\1", []) as job,
        running(source=job, mine=DOORS) as agent,
    ):
        agent.logs("keeps the session for only 60 s")
