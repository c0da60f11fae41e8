import numpy as np
import pyarrow as pa
import pytest

from tamis.pipeline.recipe import Recipe
from tests.agent.rig import account, json_lines, read_lines

FAULTS = {"task": "classify", "label": "fault"}
FILE = {"file": "r.jsonl"}


def orders(count, start=0):
    """Return rows, and for each its ticket."""
    cells = np.random.default_rng(start).normal(0, 1, (count, 2)).round(3).tolist()
    rows = [{"order": f"o{start + n}", "x": x, "y": y} for n, (x, y) in enumerate(cells)]
    return rows, [
        {"order": r["order"], "fault": ["no", "yes"][r["x"] > 1], "by": "ann"} for r in rows
    ]


def fates(found):
    return {fate: count for fate, count in found.items() if count}


def test_tickets_on_another_topic_find_their_rows_after_a_restart(broker, running, run, tmp_path):
    job = {"source": {"mqtt": broker.url, "topic": "plant/#"}, "mine": FAULTS | {"id": "order"}}
    job |= {"preprocess": {"filter": "x < 99"}, "output": {"predictions": "p.jsonl"}}
    (rows, tickets), (later, truth) = orders(600), orders(300, 600)
    with running(**job) as agent:
        broker.publish(("plant/rows", row) for row in rows)
        agent.counts(queued=600, received=600, mined=0)
        agent.wait(lambda: len(read_lines(tmp_path / "p.jsonl")) == 600)
    with running(**job) as agent:
        broker.publish(("plant/tickets", each) for each in [*tickets[::-1], tickets[0]])
        broker.publish(("plant/rows", row) for row in later)
        agent.counts(received=1501, mined=600, aggregated=600, late=1, queued=300)
    answers = read_lines(tmp_path / "p.jsonl")[600:]
    assert [row["order"] for row in answers] == [row["order"] for row in later]
    right = [got["prediction"] == t["fault"] for got, t in zip(answers, truth, strict=True)]
    assert np.mean(right) > 0.93  # always "no" would get 0.84
    roles = run("inspect", tmp_path / "state", "--json").json()["miners"][0]["roles"]
    assert {name for name, role in roles.items() if role in ("number", "category")} == {"x", "y"}


def test_without_an_id_a_ticket_is_rejected_with_the_hint(finish, tmp_path, caplog):
    rows, tickets = orders(300)
    whole = [row | {"fault": "no"} for row in rows[:5]]
    bare = [{"order": each["order"], "fault": each["fault"]} for each in tickets]
    (tmp_path / "r.jsonl").write_text(json_lines(rows + bare + whole * 70))
    found = finish(source=FILE, mine=FAULTS)["account"]
    assert fates(found) == {"received": 950, "filtered": 300, "rejected": 300, "mined": 350}
    assert 'id = "order"' in caplog.text


@pytest.mark.parametrize("keyed", [{"id": "pump"}, {"by": "pump"}])
def test_a_span_labels_a_devices_rows_and_the_rest_are_normal(finish, run, tmp_path, keyed):
    def at(minute):
        return f"2024-03-01T{minute // 60:02}:{minute % 60:02}:00Z"

    rows = [
        {"pump": pump, "at": at(minute), "flow": 9 + minute % 7 / 10 - 5 * is_faulty}
        for minute in range(600)
        for pump in ("p7", "p8")
        for is_faulty in [pump == "p7" and 120 <= minute <= 210]
    ]
    ticket = {"pump": "p7", "from": at(120), "to": at(210), "fault": "leak"}
    rows.insert(400, ticket)  # in mid-fault
    rows.append(ticket | {"to": "soon"})
    (tmp_path / "r.jsonl").write_text(json_lines(rows))
    joining = {"span": ["from", "to"], "time": "at", "wait": "2h", "otherwise": "ok"}
    found = finish(source=FILE, mine=FAULTS | keyed | joining)["account"]
    assert fates(found) == {
        "received": 1202,
        "mined": 956,
        "queued": 244,
        "aggregated": 1,
        "rejected": 1,
    }
    (tmp_path / "ask.csv").write_text("pump,flow\np7,4.2\np7,9.2\n")
    out = run("predict", tmp_path / "state", tmp_path / "ask.csv").out
    assert ["leak" in line for line in out.splitlines()[1:]] == [True, False]


def test_a_regressors_targets_may_come_late(finish, tmp_path):
    rows, _ = orders(900)
    stream = []
    for place, row in enumerate(rows):
        old = rows[place - 50]
        stream += [row, *[{"order": old["order"], "cost": 3 * old["x"] + 10}] * (place >= 50)]
    (tmp_path / "r.jsonl").write_text(json_lines(stream))
    mine = {"task": "regress", "target": "cost", "id": "order"}
    found = finish(source=FILE, mine=mine, output={"predictions": "p.jsonl"})
    assert (found["account"]["mined"], found["account"]["queued"]) == (850, 50)
    last = read_lines(tmp_path / "p.jsonl")[-100:]
    assert np.mean([abs(row["prediction"] - 3 * row["x"] - 10) for row in last]) < 0.2


def test_waiting_rows_keep_to_their_budget_however_they_are_batched():
    rows, tickets = orders(400)
    blank = dict.fromkeys(["order", "x", "y", "fault"])
    batch = pa.RecordBatch.from_pylist([blank | each for each in rows + tickets])
    snapshots = set()
    for size in (800, 7):
        pipeline = Recipe([FAULTS | {"id": "order", "wait_memory": "50KB"}]).pipeline(0)
        pipeline.plan_reading()
        for start in range(0, 800, size):
            pipeline.step(batch[start : start + size])
            assert pipeline.labels.nbytes <= 50_000
            assert pipeline.account.balanced
        found = pipeline.account
        assert 100 < found.mined == 400 - found.late == 400 - found.filtered
        snapshots.add(pipeline.to_bytes())
    assert len(snapshots) == 1


def test_rows_stop_waiting_when_the_job_no_longer_joins(running, tmp_path):
    (tmp_path / "r.jsonl").write_text(json_lines(orders(300)[0]))
    with running(source=FILE | {"follow": True}, mine=FAULTS | {"id": "order"}) as agent:
        agent.counts(queued=300)
    with running(source=FILE | {"follow": True}, mine=FAULTS) as agent:
        agent.counts(queued=0, filtered=300)
    assert account(tmp_path).balanced
