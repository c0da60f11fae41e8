"""Settings that would lose messages, count them twice or give a password away."""

import pytest

from tests.agent.rig import write_job

DOORS = [{"task": "frequent", "item": "door"}]


@pytest.fixture
def check(run, tmp_path):
    """`--check` connects to nothing."""
    return lambda **source: run("agent", write_job(tmp_path, source=source, mine=DOORS), "--check")


def test_a_broker_that_grants_only_qos_0_is_refused(start_broker, run, tmp_path):
    broker = start_broker("allow_anonymous true\nmax_qos 0")
    done = run("agent", write_job(tmp_path, source={"mqtt": broker.url, "topic": "#"}, mine=DOORS))
    assert done.status == 2
    assert "write qos = 0" in done.err


@pytest.mark.parametrize(
    ("topics", "overlap"),
    [
        (["a/#", "a/b"], True),
        (["a/#", "a"], True),
        (["a/+/c", "a/b/+"], True),
        (["a/+", "a/b/c"], False),
        (["a/+/c", "a/+/d"], False),
        (["#", "$SYS/#"], False),
    ],
)
def test_filters_that_share_a_topic_are_refused(check, topics, overlap):
    done = check(mqtt="mqtt://127.0.0.1", topic=topics)
    assert (done.status, "twice" in done.err) == (2 * overlap, overlap)


def test_a_password_leaves_the_machine_in_the_clear_only_if_allowed(check, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    login = {"topic": "#", "username": "edge", "password_env": "SECRET"}
    assert "cleartext" in check(mqtt="mqtt://gateway.invalid", **login).err
    assert check(mqtt="mqtt://gateway.invalid", cleartext=True, **login).status == 0
    assert check(mqtt="mqtts://gateway.invalid", **login).status == 0
    assert check(mqtt="mqtt://127.0.0.1", **login).status == 0


def test_a_stage_that_combines_rows_is_refused_a_shared_subscription(broker, run, tmp_path):
    source = {"mqtt": broker.url, "topic": "$share/doors/#"}
    for stage, status in (({"sequence": "n"}, 2), ({"filter": "n > 0"}, 0)):
        job = write_job(tmp_path, source=source, preprocess=stage, mine=DOORS)
        done = run("agent", job, "--check")
        assert (done.status, "gets only some" in done.err) == (status, bool(status))
