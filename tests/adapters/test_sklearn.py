import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_iris, make_blobs, make_classification
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tamis
from tamis.sklearn import Classifier, Clusterer, Sieve


@parametrize_with_checks(
    [Classifier(), Clusterer(), Sieve(window=3)],
    expected_failed_checks=lambda estimator: getattr(estimator, "EXPECTED_FAILED_CHECKS", {}),
)
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


def test_the_classifier_is_the_core_however_it_is_fed():
    X, y = make_classification(2000, 8, n_informative=5, n_classes=3, random_state=0)
    core, parts = tamis.Classifier(), Classifier()
    core.update(X, y)
    for start in range(0, 2000, 150):
        parts.partial_fit(X[start : start + 150], y[start : start + 150])
    assert Classifier().fit(X, y).model_.to_bytes() == parts.model_.to_bytes() == core.to_bytes()
    assert (parts.predict(X) == core.predict(X)).all()


@pytest.mark.parametrize(
    "labels",
    [np.array(["z", "a", "a longer one"]), np.array([9.0, -2.0, 4.0]), np.array([7, 3, 5], "u1")],
)
def test_classes_are_sorted_and_may_come_late(labels):
    X = np.repeat([[0.0], [10.0], [20.0]], 30, axis=0) + np.random.default_rng(0).random((90, 1))
    y, model = np.repeat(labels, 30), Classifier()
    model.partial_fit(X[:60], np.array(y[:60].tolist()))
    model.partial_fit(X[60:], y[60:])
    assert model.classes_.tolist() == sorted(labels.tolist())
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == y).all()
    assert (model.predict(X) == y).all()


def test_a_class_that_is_only_listed_has_no_probability():
    model = Classifier().partial_fit([[0.0], [1.0]], [2, 0], classes=[0, 1, 2])
    shares = model.predict_proba([[0.0]])[0]
    assert (shares[1], shares.argmax(), shares.sum()) == (0, 2, pytest.approx(1))


def test_a_column_that_looks_like_a_counter_is_a_feature():
    X = np.column_stack([np.arange(600.0), np.random.default_rng(0).random(600)])
    assert Classifier().fit(X, X[:, 0] > 300).score(X, X[:, 0] > 300) > 0.95


def test_rows_sorted_by_class_are_all_remembered():
    assert cross_val_score(Classifier(), *load_iris(return_X_y=True)).mean() > 0.9


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_categories_and_gaps(frame):
    generator = np.random.default_rng(0)
    door = generator.choice(["open", "shut"], 500)
    X = frame(
        {
            "heat": np.where(
                generator.random(500) < 0.1, np.nan, 5 * (door == "open") + generator.random(500)
            ),
            "door": door,
        }
    )
    model = Classifier().fit(X, door == "open")
    assert model.model_.roles == {"heat": "number", "door": "category"}
    assert model.score(X, door == "open") == 1
    assert set(Clusterer(n_clusters=2).fit(X).cluster_centers_[:, 1]) == {"open", "shut"}
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[["door", "heat"]])


def test_grid_search_in_other_processes_and_a_saved_winner(tmp_path):
    X, y = make_blobs(600, centers=3, random_state=1)
    pipeline = make_pipeline(StandardScaler(), Classifier())
    search = GridSearchCV(pipeline, {"classifier__memory": ["8KiB", "64KiB"]}, cv=2, n_jobs=2)
    assert search.fit(X, y).best_score_ > 0.97
    joblib.dump(search.best_estimator_, tmp_path / "best")
    loaded = joblib.load(tmp_path / "best", mmap_mode="r")
    assert (loaded.predict(X) == search.predict(X)).all()


def test_the_clusterer_finds_k_and_is_tuned_by_grid_search(tmp_path):
    X, y = make_blobs(3000, centers=[[0, 0], [9, 0], [0, 9], [9, 9]], random_state=0)
    model = Clusterer().fit(X)
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(y, model.labels_) > 0.99
    assert model.predict(model.cluster_centers_).tolist() == [0, 1, 2, 3]
    joblib.dump(model, tmp_path / "model")
    assert (joblib.load(tmp_path / "model").predict(X) == model.labels_).all()
    search = GridSearchCV(Clusterer(), {"n_clusters": [2, 4]}, scoring="adjusted_rand_score", cv=2)
    assert search.fit(X, y).best_params_ == {"n_clusters": 4}


def test_labels_have_no_gaps_after_clusters_have_died():
    generator, model = np.random.default_rng(0), Clusterer(half_life=300)
    for centres in ([0, 20, 40], [40, 60, 80], [80, 100]):
        X = generator.choice(centres, (5000, 1)) + generator.normal(size=(5000, 2))
        model.partial_fit(X)
    assert model.model_.clusters()["cluster"].to_pylist() != [0, 1]
    assert set(model.predict(X)) == {0, 1}


def wave(rows=1500):
    noise = np.random.default_rng(0).normal(0, 0.05, rows)
    return pd.DataFrame({"line load": 10 + np.sin(np.arange(rows) / 9) + noise})


def test_the_sieve_gives_the_cores_k_and_each_rows_past():
    series, values = wave(), wave()["line load"]
    lags = Sieve(window=60, error=0.005).set_output(transform="pandas").fit(series)
    assert lags.k_ == tamis.sieve({"x": values}, window=60, query="avg(x)", error=0.005).k > 1
    expected = {f"line load_lag{lag}": values.shift(lag) for lag in range(0, 60, lags.k_)[::-1]}
    pd.testing.assert_frame_equal(lags.transform(series), pd.DataFrame(expected))


def test_the_sieve_feeds_a_forecast():
    series = wave()
    pipeline = make_pipeline(Sieve(window=30, fill_value="first"), Ridge())
    search = GridSearchCV(pipeline, {"sieve__error": [0.005, 0.5]}, cv=TimeSeriesSplit(2))
    search.fit(series[:-5], series["line load"][5:])
    assert search.best_params_ == {"sieve__error": 0.005}
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("scale", [True, False])
def test_the_clusterer_transforms_and_scores_as_k_means(scale):
    X = make_classification(900, 4, n_classes=2, random_state=0)[0] * [1, 2, 3, 4]
    model = Clusterer(n_clusters=5, scale=scale).fit(X)
    gaps = (X[:, np.newaxis] - model.cluster_centers_) / (X.std(axis=0) if scale else 1)
    distances = np.linalg.norm(gaps, axis=2)
    np.testing.assert_allclose(model.transform(X), distances, atol=1e-4)
    assert model.transform(X).argmin(axis=1).tolist() == model.predict(X).tolist()
    assert model.score(X) == pytest.approx(-np.square(distances.min(axis=1)).sum(), rel=1e-4)
