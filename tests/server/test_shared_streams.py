"""Several agents share one stream, and the server merges them."""

import os
from collections import Counter

from tests.agent.rig import QUICK_GROUP, Kafka, account, until

DOORS = [{"task": "frequent", "item": "door"}]


def openings(count, start=0):
    return [{"door": f"door {row % 7}", "site": row % 2} for row in range(start, start + count)]


def assert_fleet_counts(server, job, rows):
    until(lambda: server.rows(job) >= len(rows), what="every row at the server")
    items = server.job(job)["miners"][0]["items"]
    truth = Counter(row["door"] for row in rows)
    assert {row["item"]: (row["lower"], row["upper"]) for row in items} == {
        door: (count, count) for door, count in truth.items()
    }


def test_an_mqtt_shared_subscription(broker, device, server, job):
    source = {"mqtt": broker.url, "topic": "$share/doors/building/#"}
    mine = [*DOORS, DOORS[0] | {"by": "site"}]
    agents = [device(name, source=source, mine=mine) for name in "ab"]
    agents[0].logs("subscribed", times=2)
    broker.publish(("building/hall", row) for row in openings(600))
    assert_fleet_counts(server, job, openings(600))
    assert all(agent.account["mined"] > 100 for agent in agents)

    # The broker keeps an absent member's share for it.
    agents[1].stop()
    broker.publish(("building/hall", row) for row in openings(400, 600))
    device("b", source=source, mine=mine)
    assert_fleet_counts(server, job, openings(1000))
    assert [part["rows"] for part in server.job(job)["miners"][1]["keys"]] == [500, 500]


def test_a_kafka_group_counts_each_row_once_as_members_come_and_go(device, server, job):
    kafka, rows = Kafka(os.environ.get("TAMIS_TEST_KAFKA")), []
    source = {"kafka": kafka.servers, "topic": job, "group": job, "options": QUICK_GROUP}

    def publish_until(condition):
        def published():
            for partition in range(4):
                kafka.publish(job, more := openings(5, len(rows)), partition)
                rows.extend(more)
            return condition()

        until(published, what="a member's rows")

    publish_until(lambda: True)
    first = device("a", source=source, mine=DOORS)
    publish_until(lambda: first.account.get("mined"))
    second = device("b", source=source, mine=DOORS)
    publish_until(lambda: second.account.get("mined"))
    first.stop()
    publish_until(lambda: True)
    until(lambda: server.rows(job) >= len(rows), what="every row at the server")
    second.stop()
    assert_fleet_counts(server, job, rows)


def test_a_members_upload_holds_no_row_past_its_checkpoint(device, server, job, monkeypatch):
    monkeypatch.setattr("tamis.agent.saving._UPTIME_PER_CHECKPOINT", 1e-9)
    kafka = Kafka(os.environ.get("TAMIS_TEST_KAFKA"))
    kafka.publish(job, openings(50))
    member = device("a", source={"kafka": kafka.servers, "topic": job, "group": job}, mine=DOORS)
    member.wait(lambda: server.rows(job) == 50)
    assert account(member.folder).mined == 50
    member.wait(lambda: kafka.committed(job, job) == 50)
    member.stop()
