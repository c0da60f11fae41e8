"""Targets that come after their rows."""

import numpy as np
import pytest

import tamis
from tests.regress.streams import error, friedman


def with_delay(model, X, y, delay, step=10, each=lambda model: model):
    found = []
    for at in range(0, len(y), step):
        found.append(model.observe(X[at : at + step], ids=range(at, at + step)))
        if (due := at - delay) >= 0:
            assert model.label(range(due, due + step), y[due : due + step]) == step
        model = each(model)
    return model, np.concatenate(found)


def test_a_late_target_is_scored_by_what_was_predicted_then():
    X, y, truth = friedman(3000)
    model, found = with_delay(tamis.Regressor(), X, y, delay=100)
    assert (model.rows, model.waiting) == (2900, 100)
    assert np.isnan(found[:110]).all()
    assert model.result()["mae"] == pytest.approx(error(found[110:2900], y[110:2900]))
    assert error(found[2000:], truth[2000:]) < 0.65


def test_waiting_rows_survive_a_snapshot():
    X, y, _ = friedman(500)
    whole, found = with_delay(tamis.Regressor(), X, y, delay=50)
    resumed, again = with_delay(tamis.Regressor(), X, y, delay=50, each=lambda model: model.copy())
    assert np.array_equal(found, again, equal_nan=True)
    assert resumed.to_bytes() == whole.to_bytes()


def test_targets_a_few_rows_late_still_tell_of_the_next():
    random = np.random.default_rng(0)
    X, y = random.random((3000, 2)), random.normal(size=3000).cumsum()
    _, found = with_delay(tamis.Regressor(), X, y, delay=3, step=1)
    assert error(found[1000:], y[1000:]) < 1.1 * error(y[996:-4], y[1000:])


def test_unknown_expired_and_missing_targets_are_counted():
    X, y, _ = friedman(400)
    model = tamis.Regressor(waiting="4KiB")
    model.update(X[:300], y[:300])
    model.observe(X[300:], ids=range(100))
    assert model.label([0, 99, 98, "never"], [1.0, 2.0, None, 3.0]) == 1
    result = model.result()
    assert (result["unmatched"], result["expired"] + result["waiting"], model.rows) == (2, 99, 301)


def test_rows_that_the_caller_kept_are_scored_by_its_predictions():
    X, y, _ = friedman(400)
    model = tamis.Regressor()
    model.learn_late(X, y, predicted=y + 2)
    assert (model.rows, model.result()["mae"]) == (400, pytest.approx(2))
