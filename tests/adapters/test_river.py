import pickle
import random

import numpy as np
import pytest
from river import checks, datasets, evaluate, metrics, neighbors, preprocessing

import tamis
from tamis.river import Classifier, Clusterer


@pytest.mark.parametrize(
    ("model", "check"),
    [
        pytest.param(model, check, id=f"{model}-{check.__name__}")
        for model in (Classifier(), Clusterer())
        for check in checks.yield_checks(model)
    ],
)
def test_passes_rivers_checks(model, check):
    random.seed(0)
    assert not model._unit_test_skips()
    check(model.clone())


def score(model, rows, **options):
    return evaluate.progressive_val_score(rows, model, metrics.Accuracy(), **options).get()


def test_takes_the_place_of_knn_in_a_pipeline():
    scaler, rows = preprocessing.StandardScaler, list(datasets.Phishing().take(700))
    peer = score(scaler() | neighbors.KNNClassifier(engine=neighbors.LazySearch(100)), rows)
    assert score(scaler() | Classifier(), rows) > peer - 0.02
    assert score(Classifier(), rows, delay=50) > peer - 0.05


def test_predicts_as_the_core_does():
    rows = [(dict(sorted(x.items())), y) for x, y in datasets.ImageSegments().take(600)]
    model, predictions = Classifier(), []
    for x, y in rows:
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    assert (
        predictions
        == tamis.Classifier().test_then_train(*map(list, zip(*rows, strict=True))).tolist()
    )


def test_says_nothing_before_learning():
    assert Classifier().predict_one({"a": 1}) is None
    assert Classifier().predict_proba_one({"a": 1}) == {}
    assert Clusterer().predict_one({"a": 1}) is None
    assert Clusterer().centers == {}


def changing_keys(key, value, seed=0):
    """The label follows `a` for 1,000 rows, and then a key that is new."""
    generator = np.random.default_rng(seed)
    for row in range(4000):
        label, x = int(generator.integers(2)), {"noise": generator.normal(), "site": "north"}
        if row < 1000:
            x["a"] = 5 * label + generator.normal()
        else:
            x[key] = value(label, generator)
        yield x, label


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("b", lambda label, generator: 1e6 + 500 * label + generator.normal(0, 50)),
        (("b", 7), lambda label, generator: label + generator.normal(0, 0.1)),
        (3, lambda label, _: ["shut", "open"][label]),
    ],
)
def test_learns_from_a_key_that_comes_late(key, value):
    model, rows = Classifier(), list(changing_keys(key, value))
    assert score(model, rows[:1000]) > 0.95
    score(model, rows[1000:1500])
    assert score(model, rows[1500:]) > 0.97
    assert model.model.rows == 4000
    assert len(model.model.to_bytes()) <= model.model.nbytes <= 64 * 1024
    assert pickle.loads(pickle.dumps(model)).predict_one(rows[-1][0]) == rows[-1][1]


@pytest.mark.parametrize("make", [Classifier, lambda: Clusterer(n_clusters=2)])
def test_a_late_key_costs_nothing_that_was_learnt(make):
    model, generator = make(), np.random.default_rng(0)
    for row in range(2040):
        x = {"a": 9 * (row % 2) + generator.normal(), "b": 9 * (row % 2) + generator.normal()}
        x |= {"late": generator.normal()} if row >= 2000 else {}
        model.learn_one(x, row % 2) if model._supervised else model.learn_one(x)
    assert model.model.roles["late"] == "number"
    assert {model.predict_one({"a": at, "b": at, "late": 0}) for at in (0, 9)} == {0, 1}


def test_endless_new_keys_stop_at_the_budget_with_a_warning():
    model, generator = Classifier("16KiB"), np.random.default_rng(0)
    rows = [({"a": row % 2 + generator.normal(0, 0.1)}, row % 2) for row in range(1500)]
    for row, (x, _) in enumerate(rows[300:]):
        x[f"word{row // 8}"] = row % 2
    with pytest.warns(UserWarning, match="budget of 16KiB is full"):
        assert score(model, rows) > 0.95
    assert model.model.nbytes <= 16 * 1024


def test_clusters_rows_with_gaps_in_a_pipeline():
    generator = np.random.default_rng(0)
    model, metric = preprocessing.StandardScaler() | Clusterer(), metrics.AdjustedRand()
    for row in range(2000):
        group = int(generator.integers(3))
        x = {name: 10.0 * group + generator.normal() for name in "abcd"}
        x.pop("abcdefgh"[generator.integers(8)], None)
        if row > 1000:
            metric.update(group, model.predict_one(x))
        model.learn_one(x)
    assert metric.get() > 0.95


def test_the_clusterer_follows_the_stream_and_pickles_between_predictions():
    model, generator = Clusterer(), np.random.default_rng(0)
    for groups in (2, 3):
        for row in range(1500):
            x = {"a": 20 * (row % groups) + generator.normal(), "b": generator.normal()}
            model.predict_one(x)
            model.learn_one(x)
        found = [model.centers[model.predict_one({"a": 20 * at, "b": 0})] for at in range(groups)]
        assert [round(centre["a"]) for centre in found] == [0, 20, 40][:groups]
        model = pickle.loads(pickle.dumps(model))
