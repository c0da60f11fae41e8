"""Predictions for the stream's rows, and for rows that are only asked about."""

import json
import queue
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5, PacketTypes, Properties

from tamis.pipeline.answers import Answers
from tamis.pipeline.recipe import Recipe
from tests.agent.rig import json_lines, models, read_lines, until

HOT = {"compute": {"fahrenheit": "celsius * 1.8 + 32"}}
KINDS = {"task": "classify", "label": "kind", "columns": "fahrenheit", "ignore": "id"}
ROWS = [
    {"id": n, "celsius": n % 2 * 80 + n % 7, "kind": ["cold", "hot"][n % 2]} for n in range(400)
]


@pytest.mark.parametrize("by", [{}, {"by": "key"}])
def test_a_row_is_answered_before_it_is_learnt_however_it_is_batched(by):
    cells = np.random.default_rng(0).normal(0, 1, (2, 2200))
    cells[:, -60:] += 30
    batch = pa.record_batch(
        {"x": cells[0], "y": cells[1]} | ({"key": ["a", "b"] * 1100} if by else {})
    )
    recipe, found = Recipe([{"task": "cluster"} | by]), []
    for edges in ([0, 2200], [0, 3, 1000, *range(2140, 2201)]):
        pipeline = recipe.pipeline(0)
        pipeline.answers = Answers.for_task(recipe.tasks[0])
        steps = (pipeline.step(batch[a:b]) for a, b in pairwise(edges))
        found.append([row for mined in steps for row in mined.predictions.to_pylist()])
    assert found[0] == found[1]
    assert found[0][0] == {"cluster": None, "outlier_score": None, "outlier": None}
    assert all(row["outlier"] for row in found[0][-60:])
    assert sum(bool(row["outlier"]) for row in found[0][500:-60]) < 20


def test_a_device_that_sends_only_nulls_costs_no_other_its_answer(finish, tmp_path):
    rows = [{"key": "ab"[n % 2], "x": None if n % 2 else n % 7 + 0.5} for n in range(700)]
    (tmp_path / "r.jsonl").write_text(json_lines(rows))
    mine = {"task": "cluster", "by": "key"}
    found = finish(source={"file": "r.jsonl"}, mine=mine, output={"predictions": "p.jsonl"})
    answers = read_lines(tmp_path / "p.jsonl")
    assert found["miners"][0]["memory"] == 16 << 20
    assert len(answers) == found["account"]["mined"]
    assert sum(row["cluster"] is not None for row in answers if row["key"] == "a") >= 349


def test_computed_and_carried_columns_and_a_state_folder_that_predicts(finish, run, tmp_path):
    (tmp_path / "r.jsonl").write_text(json_lines(ROWS))
    mine, output = [KINDS, {"task": "cluster", "ignore": "kind"}], {"predictions": "p.jsonl"}
    finish(source={"file": "r.jsonl"}, preprocess=HOT, mine=mine, output=output)
    answers = [row for row in read_lines(tmp_path / "p.jsonl") if row["miner"] == "classify"]
    assert [int(row["id"]) for row in answers] == list(range(400))
    assert [row["fahrenheit"] for row in answers] == [row["celsius"] * 1.8 + 32 for row in ROWS]
    (ask := tmp_path / "ask.csv").write_text("celsius\n3\n83\n")
    assert "--miner" in run("predict", tmp_path / "state", ask).err
    lines = run("predict", tmp_path / "state", ask, "--miner", "classify").out.splitlines()
    assert ["hot" in line for line in lines[1:]] == [False, True]


def test_a_running_agent_answers_without_learning(broker, running, tmp_path):
    responses, asker = queue.Queue(), Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
    asker.on_message = lambda _, __, message: responses.put(message)
    asker.connect("127.0.0.1", broker.port)
    asker.subscribe([("mine", 1), ("ask/response", 1)])
    asker.loop_start()

    def ask(payload, topic="mine", wait=30):
        properties = Properties(PacketTypes.PUBLISH)
        if topic:
            properties.ResponseTopic, properties.CorrelationData = topic, b"7"
        asker.publish("ask", payload, qos=1, properties=properties)
        try:
            response = responses.get(timeout=wait)
        except queue.Empty:
            return None
        assert getattr(response.properties, "CorrelationData", None) == (topic and b"7")
        return json.loads(response.payload)

    source, output = {"mqtt": broker.url, "topic": "#"}, {"requests": f"{broker.url}/ask"}
    with running(source=source, preprocess=HOT, mine=KINDS, output=output) as agent:
        assert "not learnt" in until(lambda: ask('{"celsius": 1}', wait=2))["error"]
        broker.publish(("rows", row) for row in ROWS)
        agent.counts(mined=400)
        before = agent.ingest.branches[0].pipeline.miner.to_bytes()
        while not responses.empty():
            responses.get()
        answers = ask('[{"celsius": 2, "id": "a"}, {"celsius": 85, "kind": "cold"}]')["answers"]
        assert [(row["id"], row["prediction"]) for row in answers] == [("a", "cold"), (None, "hot")]
        assert ask('{"celsius": 85}', topic=None)["answers"][0]["prediction"] == "hot"
        assert all("error" in ask(bad) for bad in ("{", "[]", '{"celsius": "warm"}', '{"k": 1}'))
        ask('{"celsius": 85}', topic="ask", wait=0)
        agent.logs("one of the job's outputs")
    asker.disconnect()
    asker.loop_stop()
    assert (models(tmp_path), agent.summary()["account"]["received"]) == ([before], 400)
