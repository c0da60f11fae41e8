import random

import numpy as np
import pytest
from river import checks, evaluate, linear_model, metrics, preprocessing
from river.datasets import synth
from sklearn.datasets import make_friedman1
from sklearn.utils.estimator_checks import parametrize_with_checks

import tamis
import tamis.river
import tamis.sklearn


@parametrize_with_checks([tamis.sklearn.Regressor()])
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check", checks.yield_checks(tamis.river.Regressor()), ids=lambda c: c.__name__
)
def test_passes_rivers_checks(check):
    random.seed(0)
    check(tamis.river.Regressor())


def test_both_adapters_are_the_core():
    X, y = make_friedman1(700, 5, random_state=0)
    core, parts, by_row = tamis.Regressor(), tamis.sklearn.Regressor(), tamis.river.Regressor()
    expected, found = core.test_then_train(X, y), []
    for at in range(0, 700, 150):
        parts.partial_fit(X[at : at + 150], y[at : at + 150])
    for row, target in zip(X.tolist(), y.tolist(), strict=True):
        found.append(by_row.predict_one(x := dict(enumerate(row))))
        by_row.learn_one(x, target)
    assert found == np.nan_to_num(expected).tolist()
    assert np.array_equal(parts.predict_interval(X), core.predict_interval(X))


def test_takes_the_place_of_a_scaler_and_a_linear_model():
    rows = list(synth.Friedman(seed=0).take(2000))
    peer = preprocessing.StandardScaler() | linear_model.LinearRegression()
    ours, theirs = (
        evaluate.progressive_val_score(rows, model, metrics.MAE(), delay=20).get()
        for model in (tamis.river.Regressor(), peer)
    )
    assert ours < 0.8 * theirs
