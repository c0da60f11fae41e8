"""Against librdkafka's mock cluster, or the brokers that TAMIS_TEST_KAFKA names."""

import os
import uuid

import pytest

from tests.agent.rig import (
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


def test_it_can_start_at_the_end(kafka, topic, running):
    source = {"kafka": kafka.servers, "topic": topic, "start": "latest"}
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(source=source, mine=DOORS) as agent:
        agent.logs("partitions")
    kafka.publish(topic, [{"door": "B"}])
    with running(source=source, mine=DOORS) as agent:
        agent.counts(received=1)


def test_a_group_is_told_what_the_checkpoint_holds(kafka, topic, running):
    from confluent_kafka import Consumer, TopicPartition

    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(
        source={"kafka": kafka.servers, "topic": topic, "group": topic}, mine=DOORS
    ) as agent:
        agent.counts(mined=5)
    consumer = Consumer({"bootstrap.servers": kafka.servers, "group.id": topic})
    assert consumer.committed([TopicPartition(topic, 0)], timeout=10)[0].offset == 5
    consumer.close()


def test_a_group_that_starts_at_the_end_misses_nothing_while_it_is_stopped(kafka, topic, running):
    source = {"kafka": kafka.servers, "topic": topic, "group": topic, "start": "latest"}
    kafka.publish(topic, [{"door": "A"}] * 5)
    with running(source=source, mine=DOORS) as agent:
        agent.logs("partitions")
    kafka.publish(topic, [{"door": "B"}])
    with running(source=source, mine=DOORS) as agent:
        agent.counts(received=1)
