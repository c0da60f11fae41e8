import json

import numpy as np
import pytest

import tamis
from tamis.generators import pacing
from tamis.generators.drifting import clusters, labelled
from tamis.generators.zipf import zipf
from tests.agent.rig import models

ROWS = np.arange(20_000)


def test_zipf_items_follow_their_law():
    items = zipf(items=100, exponent=1).at(np.arange(200_000))["item"].value_counts().to_pylist()
    counts, total = {row["values"]: row["counts"] for row in items}, (1 / np.arange(1, 101)).sum()
    for rank in (1, 2, 10):
        assert counts[f"item-{rank}"] == pytest.approx(200_000 / rank / total, rel=0.05)


def test_clusters_move_as_far_as_asked():
    def centre(drift, start):
        return np.array(clusters(1, drift=drift).at(ROWS[:5000] + start).columns).mean(axis=1)

    assert np.linalg.norm(centre(0, 0) - centre(0, 100_000)) < 0.1
    assert np.linalg.norm(centre(1, 0) - centre(1, 100_000)) == pytest.approx(1, abs=0.15)
    assert np.std(clusters(1, drift=0).at(ROWS)["x0"]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("drift", "alike"),
    [("none", [True, True]), ("sudden", [False, False]), ("returning", [False, True])],
)
def test_labels_drift_as_asked(drift, alike):
    stream, model = labelled(drift=drift, every=20_000), tamis.Classifier(target="label")
    model.update(stream.at(ROWS[:5000]))
    later = [stream.at(ROWS[:1000] + start) for start in (20_000, 40_000)]
    assert [
        np.mean(model.predict(rows) == rows["label"].to_pylist()) > 0.85 for rows in later
    ] == alike


@pytest.mark.parametrize("name", ["clusters", "labelled", "zipf", "device", "telescopes"])
def test_the_command_writes_each_stream(run, name):
    done = run("generate", name, "--rows", 3, "--rate", 1000, "--format", "jsonl")
    assert len([json.loads(line) for line in done.out.splitlines()]) == 3


def test_a_rate_is_kept(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(pacing.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(pacing.time, "sleep", lambda pause: now.__setitem__(0, now[0] + pause))
    assert sum(map(len, pacing.paced(iter([zipf().at(ROWS)]), 1000))) == 20_000
    assert now[0] == pytest.approx(20, abs=0.01)


def test_a_generator_resumes_and_gives_the_rows_of_the_command(finish, run, tmp_path):
    for rows in (3000, 7000):
        finish(source={"generate": "clusters", "rows": rows, "seed": 4}, mine={"task": "cluster"})
    run("generate", "clusters", "--rows", 7000, "--seed", 4, "--out", tmp_path / "r.parquet")
    run("cluster", tmp_path / "r.parquet", "--save", tmp_path / "model")
    assert models(tmp_path) == [(tmp_path / "model").read_bytes()]


def test_the_device_mines_its_own_readings(finish):
    state = finish(source={"generate": "device", "rate": 200, "rows": 20}, mine={"task": "cluster"})
    assert (state["account"]["mined"], state["miners"][0]["roles"]["time"]) == (20, "time")
