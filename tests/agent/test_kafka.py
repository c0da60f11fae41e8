"""Against librdkafka's mock cluster, or the brokers that TAMIS_TEST_KAFKA names."""

import os
import shutil
import uuid

import pytest

from tamis.agent.feeds.kafka_group import GroupFeed
from tamis.agent.job import load_job
from tamis.agent.runner import Agent
from tamis.agent.state import read_checkpoint
from tests.agent.rig import (
    QUICK_GROUP,
    AgentProcess,
    Kafka,
    account,
    inspect,
    json_lines,
    models,
    until,
    write_job,
)
from tests.agent.test_files import TASKS, readings

DOORS = [{"task": "frequent", "item": "door"}]


@pytest.fixture(scope="module")
def kafka(absent):
    try:
        return Kafka(os.environ.get("TAMIS_TEST_KAFKA"))
    except ImportError:
        absent("confluent-kafka")


@pytest.fixture
def topic():
    return f"tamis-test-{uuid.uuid4().hex}"


def test_a_killed_agent_ends_with_the_model_of_the_same_rows_in_a_file(
    kafka, topic, finish, tmp_path
):
    rows = readings(9000)
    (tmp_path / "r.jsonl").write_text(json_lines(rows))
    finish(source={"file": "r.jsonl"}, mine=TASKS)
    folder, source = tmp_path / "killed", {"kafka": kafka.servers, "topic": topic}
    job = write_job(folder, source=source, mine=TASKS, budget={"frame": "50ms"})
    kafka.publish(topic, rows[:5000])
    with AgentProcess(job):
        until(lambda: (saved := account(folder)) and saved.mined, 120)
    kafka.publish(topic, rows[5000:])
    with AgentProcess(job) as agent:
        until(lambda: account(folder).mined == len(rows))
        agent.stop()
    assert models(folder) == models(tmp_path)


def test_every_partition_is_read_and_a_bad_message_rejected_alone(kafka, topic, running, tmp_path):
    kafka.publish(topic, [{"door": "A"}, b"{oops", None, [{"door": "A"}, {"door": "B"}]])
    with running(source={"kafka": kafka.servers, "topic": topic}, mine=DOORS) as agent:
        agent.counts(mined=3, rejected=2)
        kafka.publish(
            topic, [{"door": "B"}], partition=-1 if "TAMIS_TEST_KAFKA" in os.environ else 2
        )
        agent.counts(mined=4)
    assert {row["count"] for row in inspect(tmp_path)["miners"][0]["items"]} == {2}


def test_schema_registrys_json(kafka, topic, running):
    kafka.publish(topic, [b'\0\0\0\0\x0a{"door": "A"}', b"\0\0\0\0\x01\x02A"])
    with running(source={"kafka": kafka.servers, "topic": topic}, mine=DOORS) as agent:
        agent.counts(mined=1, rejected=1)


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_a_log_that_was_cut_back_is_not_mined_twice(
    kafka, topic, running, tmp_path, has_timestamps
):
    source = {"kafka": kafka.servers, "topic": topic}
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(source=source, mine=DOORS) as agent:
        agent.counts(mined=5)
    saved = read_checkpoint(tmp_path / "state")
    for place in saved.header.position:
        place[2] += 10
        del place[6 if has_timestamps else 3 :]  # 0.1.0 saved none
    (tmp_path / "state/checkpoint").write_bytes(saved.to_bytes())
    with running(source=source, mine=DOORS) as agent:
        kafka.publish(topic, [{"door": "B"}] * 2)
        agent.counts(mined=7, duplicate=5)


@pytest.mark.parametrize("count", [3, 8])
def test_a_topic_that_is_made_again_loses_no_row(running, count):
    for door, rows in (("A", 5), ("B", count)):
        (kafka := Kafka()).publish("doors", [{"door": door}] * rows)
        with running(source={"kafka": kafka.servers, "topic": "doors"}, mine=DOORS) as agent:
            agent.counts(mined=5 + count * (door == "B"), duplicate=0)
        kafka.close()


def test_a_group_of_the_newer_protocol(kafka, topic, running):
    kafka.publish(topic, [{"door": "A"}] * 5)
    source = {"kafka": kafka.servers, "topic": topic, "group": topic}
    with running(source=source | {"options": {"group.protocol": "consumer"}}, mine=DOORS) as agent:
        agent.counts(mined=5)


def test_secrets_reach_the_client_from_outside_the_job_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OIDC", "hunter2")
    (tmp_path / "phrase").write_text("hunter3\n")
    secrets = {
        "options_env": {"sasl.oauthbearer.client.secret": "OIDC"},
        "passphrase_file": "phrase",
    }
    source = {"kafka": "127.0.0.1:1", "topic": "a"} | secrets  # it is never opened
    settings = Agent(load_job(write_job(tmp_path, source=source, mine=DOORS))).ingest.feed._settings
    assert settings["sasl.oauthbearer.client.secret"] == "hunter2"
    assert settings["ssl.key.password"] == "hunter3"


def test_it_can_start_at_the_end(kafka, topic, running):
    source = {"kafka": kafka.servers, "topic": topic, "start": "latest"}
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(source=source, mine=DOORS) as agent:
        agent.logs("partitions")
    kafka.publish(topic, [{"door": "B"}])
    with running(source=source, mine=DOORS) as agent:
        agent.counts(received=1)


def test_a_group_is_told_what_the_checkpoint_holds(kafka, topic, running):
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(
        source={"kafka": kafka.servers, "topic": topic, "group": topic}, mine=DOORS
    ) as agent:
        agent.counts(mined=5)
    assert kafka.committed(topic, topic) == 5


def test_a_group_that_starts_at_the_end_misses_nothing_while_it_is_stopped(kafka, topic, running):
    source = {"kafka": kafka.servers, "topic": topic, "group": topic, "start": "latest"}
    source["options"] = QUICK_GROUP
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(source=source, mine=DOORS) as agent:
        agent.logs("partitions")
    kafka.publish(topic, [{"door": "B"}])
    with running(source=source, mine=DOORS) as agent:
        agent.counts(received=1)


@pytest.fixture
def member(kafka, topic, running, tmp_path):
    """Run a new member of the topic's group until it has mined a row with this door."""

    def member(door):
        source = {"kafka": kafka.servers, "topic": topic, "group": topic, "options": QUICK_GROUP}
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        kafka.publish(topic, [{"door": door}])
        with running(source=source, mine=DOORS) as agent:
            agent.wait(lambda: door in counts(tmp_path))
        return counts(tmp_path)

    def counts(folder):
        state = inspect(folder)
        return {row["item"]: row["count"] for row in state["miners"][0]["items"]} if state else {}

    return member


def test_the_next_member_starts_after_a_commit_that_was_refused(member, kafka, topic, monkeypatch):
    from confluent_kafka import KafkaError, KafkaException

    def refusing(feed, consumer, partitions, wait):
        if consumer is feed._consumer:
            raise KafkaException(KafkaError(KafkaError.REBALANCE_IN_PROGRESS))
        commit(feed, consumer, partitions, wait)

    commit = GroupFeed._commit
    monkeypatch.setattr(GroupFeed, "_commit", refusing)
    assert [member("A"), member("B")] == [{"A": 1}, {"B": 1}]
    assert kafka.committed(topic, topic) < 0


def test_a_member_reads_nothing_until_it_knows_where_the_group_is(member, monkeypatch, caplog):
    from confluent_kafka import KafkaError, KafkaException

    def failing_once(feed, keys):
        monkeypatch.undo()
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    member("A")
    monkeypatch.setattr(GroupFeed, "_reached", failing_once)
    assert member("B") == {"B": 1}
    assert "joining it again" in caplog.text


def test_a_member_stops_with_its_rows_saved_while_the_brokers_are_away(
    running, tmp_path, monkeypatch, caplog
):
    (kafka := Kafka()).publish("doors", [{"door": "A"}])
    source, waited = {"kafka": kafka.servers, "topic": "doors", "group": "doors"}, []
    with running(source=source, mine=DOORS) as agent:
        agent.wait(lambda: kafka.committed("doors", "doors") == 1)
        monkeypatch.setattr("tamis.agent.feeds.kafka_group._PATIENCE", 0.2)
        monkeypatch.setattr(GroupFeed, "_commit", lambda *_, wait: waited.append(wait))
        kafka.close()
    assert "the last commit failed" in caplog.text
    assert (account(tmp_path).mined, any(waited)) == (1, False)
