"""What the classifier learns, and how it follows a stream that changes."""

import numpy as np
import pandas as pd
import pytest

import tamis
from tamis.generators.drifting import labelled
from tests.classify.streams import accuracy, blobs, quadrants, runs, trained


def test_learns_classes_that_no_line_separates():
    assert accuracy(trained(*quadrants(4000)), *quadrants(1000, 1)) > 0.97


def test_units_and_offsets_do_not_matter():
    X, y = quadrants(3000)
    plain = tamis.Classifier().test_then_train(X, y)
    moved = tamis.Classifier().test_then_train(X * [1e-9, 1e6] + [1e-3, -1e11], y)
    assert np.mean(plain == moved) > 0.98


def test_finds_two_features_among_noise():
    X, y = quadrants(9000)
    X = np.column_stack([X, np.random.default_rng(1).normal(size=(9000, 8))])
    classifier = trained(X[:8000], y[:8000])
    relevance = classifier.result()["relevance"]
    assert accuracy(classifier, X[8000:], y[8000:]) > 0.93
    assert relevance["x0"] + relevance["x1"] > 0.8


def test_wide_rows_leave_few_prototypes_and_are_still_learnt():
    X = np.random.default_rng(0).normal(size=(7000, 200))
    y = X.sum(axis=1) > 0
    assert accuracy(trained(X[:6000], y[:6000]), X[6000:], y[6000:]) > 0.9


def test_takes_raw_columns():
    random = np.random.default_rng(0)
    size, colour = random.normal(size=3000), random.choice(["red", "green", "blue"], 3000)
    y = np.where(colour == "red", "stop", np.where(size > 0, "go", "wait"))
    size[::97], size[5::500] = np.nan, 1e12
    times = pd.date_range("2024-01-01", periods=3000, freq="s")
    rows = pd.DataFrame({"row": range(3000), "at": times, "size": size, "colour": colour, "k": 1})
    classifier = trained(rows[:2500], y[:2500])
    assert classifier.roles["row"] == "counter"
    assert accuracy(classifier, rows[2500:], y[2500:]) > 0.97


@pytest.mark.parametrize("rows", [2, 7, 30, 150])
def test_a_few_rows_are_enough(rows):
    X, y = blobs(rows)
    assert accuracy(trained(X, y), X, y) == 1


def test_a_row_with_no_cells_gets_the_commonest_class():
    X, y = blobs(2000)
    classifier = trained(X, np.where(y == 0, "rare", "common"))
    classifier.update_one([None] * 4, "rare")
    assert classifier.predict_one([None] * 4) == "common"


@pytest.mark.parametrize("features", [4, 16, 19])
def test_a_row_with_no_cells_is_not_stored(features):
    classifier = trained(*blobs(600, features=features, spread=3.0))
    points = classifier._model.named.points.copy()
    classifier.update_one([None] * features, 0)
    assert (classifier._model.named.points == points).all()
    classifier.update_one([None] * (features - 1) + [0.5], 0)
    assert (classifier._model.named.points != points).any()


def test_a_file_sorted_by_class_keeps_its_first_classes():
    X, y = blobs(30_000, classes=5, spread=0.8)
    order = np.argsort(y, kind="stable")
    unseen = blobs(2000, classes=5, seed=1, spread=0.8)
    shuffled = accuracy(trained(X, y, "16KiB"), *unseen)
    assert accuracy(trained(X[order], y[order], "16KiB"), *unseen) > shuffled - 0.04


def test_follows_sudden_and_returning_drift_and_reports_it():
    X, y = quadrants(9000)
    y[3000:6000] ^= 1
    classifier = tamis.Classifier()
    right = classifier.test_then_train(X, y) == y
    events = classifier.result()["events"]
    assert min(right[3300:3800].mean(), right[6300:6800].mean()) > 0.88
    assert [event["rows"] // 50 * 50 for event in events] == [3000, 6000]
    assert all(event["error_after"] > 2 * event["error_before"] for event in events)
    assert accuracy(classifier, *quadrants(1000, 1)) > 0.94


def test_follows_gradual_drift():
    X, angle = quadrants(20_000)[0], np.linspace(0, 2 * np.pi, 20_000)
    y = X[:, 0] * np.cos(angle) + X[:, 1] * np.sin(angle) > 0
    assert np.mean(tamis.Classifier().test_then_train(X, y) == y) > 0.96


@pytest.mark.parametrize("noise", [0.0, 0.1, 0.3])
def test_a_steady_stream_has_no_drift(noise):
    X, y = quadrants(40_000)
    y ^= np.random.default_rng(1).random(len(y)) < noise
    assert trained(X, y, "16KiB").result()["drifts"] == 0


def test_the_stream_leans_on_repeating_labels_and_predict_does_not():
    X, y = runs(6000, signal=1.0)
    classifier = tamis.Classifier()
    assert np.mean(classifier.test_then_train(X, y) == y) > 0.94
    unseen, shares = runs(2000, seed=1, signal=1.0)[0], []
    for last in (0, 1):
        twin = classifier.copy()
        twin.update(runs(30, seed=2)[0] + last, [last] * 30)
        shares.append(twin.predict(unseen).mean())
    assert abs(shares[0] - shares[1]) < 0.05


def test_the_threshold_follows_the_budget():
    X, y = quadrants(30_000)
    small, large = (trained(X, y, memory).trace().to_pylist()[-1] for memory in ("8KiB", "64KiB"))
    assert small["threshold"] > 2 * large["threshold"]
    assert small["entries"] < large["entries"]


def test_a_large_budget_is_filled_only_where_that_helps():
    def held(X, y):
        return trained(X, y, "16MiB").result()["prototypes"]

    X, y = quadrants(40_000)
    fine = (np.floor(X * 30).sum(axis=1) % 2).astype(int)
    assert held(X, y) < 2048
    assert held(X, fine) > 10_000


def test_a_scale_that_keeps_growing_leaves_a_sound_model():
    X, y = quadrants(60_000)
    classifier = trained(X * np.logspace(0, 60, len(y))[:, None], y, "8KiB")
    assert tamis.from_bytes(classifier.to_bytes()).result()["accuracy"] > 0.6


def test_explains_by_the_prototypes_that_voted():
    X, y = blobs(2000, features=2)
    rows = {"celsius": X[:, 0] * 10 + 500, "vote": X[:, 1], "site": ["north"] * 2000}
    classifier = trained(rows, np.array(["a", "b", "c"])[y])
    row = {name: column[7] for name, column in rows.items()}
    voters = classifier.explain(row).to_pydict()
    assert list(voters) == ["label", "vote", "distance", "weight", "celsius", "vote_1", "site"]
    assert voters["label"][0] == classifier.predict_one(row)
    assert sum(voters["vote"]) == pytest.approx(1)
    assert voters["vote"] == sorted(voters["vote"], reverse=True)
    assert voters["celsius"][0] == pytest.approx(row["celsius"], abs=3)
    assert set(voters["site"]) == {"north"}


@pytest.mark.parametrize("split", ["at random", "by class", "by region"])
def test_a_merged_model_is_near_one_that_saw_all(split):
    X, y = blobs(8000, classes=8, features=6, spread=0.9)
    key = {"at random": np.arange(8000), "by class": y, "by region": X[:, 0]}[split]
    merged = tamis.Classifier()
    for shard in np.array_split(np.argsort(key, kind="stable"), 8):
        merged.merge(trained(X[np.sort(shard)], y[np.sort(shard)]))
    unseen = blobs(4000, classes=8, features=6, seed=1, spread=0.9)
    assert merged.rows == 8000
    assert accuracy(merged, *unseen) > accuracy(trained(X, y), *unseen) - 0.01


def test_merges_other_column_orders_categories_and_classes():
    size = np.random.default_rng(0).normal(size=600)
    one = trained({"size": size, "kind": ["ant", "bee"] * 300}, ["a", "b"] * 300, "16KiB")
    one.merge(trained({"kind": ["cat", "bee"] * 300, "size": size * 3}, ["c", "b"] * 300))
    guesses = one.predict({"size": [0, 0, 0], "kind": ["ant", "bee", "cat"]})
    assert guesses.tolist() == ["a", "b", "c"]
    with pytest.raises(tamis.InputError, match="different columns"):
        one.merge(trained({"other": size}, ["a", "b"] * 300))
    with pytest.raises(tamis.InputError, match="published"):
        one.merge(trained({"size": size, "kind": ["ant"] * 600}, [1, 2] * 300, published=True))


def test_resizing_keeps_what_was_learnt():
    classifier, unseen = trained(*quadrants(10_000)), quadrants(2000, 1)
    classifier.resize("6KiB")
    small = accuracy(classifier, *unseen)
    classifier.resize("1MiB")
    assert accuracy(classifier, *unseen) == pytest.approx(small, abs=0.01)
    assert small > 0.92


def test_many_groups_are_learnt_in_little_more_room_than_they_need():
    stream = labelled(classes=50, features=64, drift="none")
    classifier = tamis.Classifier("256KiB", target="label")
    classifier.update(stream.at(np.arange(50_000)))
    unseen = stream.at(10**9 + np.arange(1000))
    assert accuracy(classifier, unseen.drop_columns("label"), unseen["label"].to_pylist()) > 0.95
