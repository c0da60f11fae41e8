"""What the regressor learns, and what it is not fooled by."""

import numpy as np
import pandas as pd
import pytest

import tamis
from tests.regress.streams import error, friedman


def trained(X, y, memory="64KiB"):
    model = tamis.Regressor(memory)
    model.update(X, y)
    return model


def test_comes_near_the_truth_and_names_the_columns_that_matter():
    X, y, truth = friedman(6000)
    model = trained(X[:5000], y[:5000])
    assert error(model.predict(X[5000:]), truth[5000:]) < 0.5  # a linear model has 1.8
    relevance = model.result()["relevance"]
    assert set(sorted(relevance, key=relevance.get)[-5:]) == {"x0", "x1", "x2", "x3", "x4"}
    assert sum(relevance.values()) == pytest.approx(1)


def test_scores_are_those_of_its_own_predictions():
    X, y, _ = friedman(1000)
    model = tamis.Regressor()
    found = np.concatenate(
        [model.test_then_train(X[at:][:70], y[at:][:70]) for at in range(0, 1000, 70)]
    )
    assert np.array_equal(found, tamis.Regressor().test_then_train(X, y), equal_nan=True)
    assert np.isnan(found[0])
    result, means = model.result(), y.cumsum() / np.arange(1, 1001)
    assert result["mae"] == pytest.approx(error(found[1:], y[1:]))
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((found - y)[1:] ** 2)))
    assert result["baselines"] == pytest.approx(
        {"mean": error(means[:-1], y[1:]), "last_value": error(y[:-1], y[1:])}
    )


@pytest.mark.parametrize("row", [0, 10, 200, 255, 700])
def test_no_prediction_sees_its_target_or_a_later_row(row):
    X, y, _ = friedman(800)
    other_X, other_y = X.copy(), y.copy()
    other_X[row + 1 :] *= 50
    other_y[row:] += 1000
    first, second = (
        tamis.Regressor().test_then_train(*each) for each in ((X, y), (other_X, other_y))
    )
    assert np.array_equal(first[: row + 1], second[: row + 1], equal_nan=True)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (-3, 7)])
def test_units_do_not_matter(scale, offset):
    X, y, truth = friedman(3000)
    found = tamis.Regressor().test_then_train(X * scale + offset, y * scale + offset)
    assert error((found[2000:] - offset) / scale, truth[2000:]) < 0.65


def test_a_line_is_learnt_exactly_and_carried_on():
    X = np.random.default_rng(0).random((2000, 3))
    model = trained(X, X @ [2, -3, 0] + 1)
    assert model.predict([[0.5, 0.5, 0.5], [2, 0, 0.1]]) == pytest.approx([0.5, 5], abs=0.03)


@pytest.mark.parametrize("wild", [1e3, -1e6, 1e30])
def test_shrugs_off_wild_targets(wild):
    X, y, truth = friedman(5000)
    y[np.random.default_rng(1).random(5000) < 0.05] = y[0] = wild
    model = tamis.Regressor()
    assert error(model.test_then_train(X, y)[3000:], truth[3000:]) < 0.75
    assert model.result()["drifts"] == 0


@pytest.mark.parametrize("wild", [1e3, -1e6, 1e30])
def test_recovers_wherever_the_first_wild_targets_fall(wild):
    X, y, truth = friedman(5000)
    for seed in range(12):
        spoilt = np.random.default_rng(seed).random(5000) < 0.05
        spoilt[0] = seed % 2
        found = tamis.Regressor().test_then_train(X, np.where(spoilt, wild, y))
        assert error(found[3000:], truth[3000:]) < 0.75


def test_rare_large_targets_are_learnt_where_the_columns_explain_them():
    random = np.random.default_rng(0)
    X = random.random((6000, 2))
    y = random.normal(size=6000) + 1000 * (X[:, 0] > 0.95)
    found = trained(X, y).predict([[0.98, 0.5], [0.5, 0.5]])
    assert found == pytest.approx([1000, 0], abs=100)
    assert abs(found[1]) < 1


def pump(random, idle):
    """It runs for some of the rows, in any order."""
    X = random.normal(size=(12_000, 5))
    return X, 3.3 + (X[:, 0] > np.quantile(X[:, 0], idle)) * (40 + 10 * X[:, 1])


def solar_panel(random, idle):
    """It is idle for long stretches of rows."""
    sun = np.sin(2 * np.pi * (np.arange(12_000) / 1440 + random.random()))
    X = np.column_stack([(sun - np.quantile(sun, idle)).clip(0), random.random((12_000, 2))])
    return X, 100 * X[:, 0] * (1 - 0.6 * X[:, 1])


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("machine", [pump, solar_panel])
def test_learns_a_target_that_mostly_rests_at_one_level(machine, noise):
    for seed, memory in enumerate(["16KiB", "64KiB"] * 4):
        X, y = machine(random := np.random.default_rng(seed), idle=0.7)
        y += noise * random.normal(size=len(y))
        found = tamis.Regressor(memory).test_then_train(X, y)
        assert error(found[2000:], y[2000:]) < 0.3 * error(np.median(y), y[2000:])
        assert np.abs(found - y)[256:].max() < 2 * np.ptp(y)


def test_predictions_stay_near_the_targets_after_each_long_rest():
    for seed, memory in enumerate(["16KiB", "64KiB"] * 8):
        X, y = solar_panel(np.random.default_rng(seed), idle=0.97)
        found = tamis.Regressor(memory).test_then_train(X, y)
        assert np.abs(found - y)[1:].max() < 2 * np.ptp(y)


def test_wild_and_missing_cells_spoil_only_their_rows():
    X, y, truth = friedman(5000)
    cells = np.random.default_rng(1).random(X.shape)
    X[cells < 0.02], X[cells > 0.998] = np.nan, -9999
    found, whole = tamis.Regressor().test_then_train(X, y), (X >= 0).all(axis=1)
    assert np.isfinite(found[1:]).all()
    assert error(found[3000:][whole[3000:]], truth[3000:][whole[3000:]]) < 0.7


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X[:, ::-1], y),
        lambda X, y: (X, -y),
        lambda X, y: (X, y + 1e5),
        lambda X, y: (X, y * 1000),
        lambda X, y: (X * 1000 + 5e4, y),
    ],
    ids=["other columns", "the opposite", "a new zero", "new units", "new units of the columns"],
)
def test_follows_drift(change):
    X, y, _ = friedman(8000)
    X[4000:], y[4000:] = change(X[4000:].copy(), y[4000:])
    model = tamis.Regressor()
    found = model.test_then_train(X, y)
    assert error(found[6000:], y[6000:]) < 0.3 * error(y[6000:].mean(), y[6000:])
    assert model.result()["drifts"] >= 1
    assert model.result()["drifted_at"] >= 3980


def test_the_latest_targets_count_in_a_stream_and_not_in_predict():
    random = np.random.default_rng(0)
    X, y = random.random((4000, 3)), random.normal(size=4000).cumsum()
    model = tamis.Regressor()
    found = model.test_then_train(X, y + 5 * X[:, 0])
    assert error(found[1000:], (y + 5 * X[:, 0])[1000:]) < model.result()["baselines"]["last_value"]
    assert model.predict(X[:50]).tolist() == model.predict(X[49::-1])[::-1].tolist()
    assert model.predict_one(X[0], next_in_stream=True) == model.copy().observe(X[:1])[0]


@pytest.mark.parametrize("noise", ["normal", "skewed", "heavy"])
@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_intervals_cover_what_they_say(noise, level):
    X, _, truth = friedman(8000)
    random = np.random.default_rng(1)
    draws = {"normal": random.normal, "skewed": random.exponential, "heavy": random.standard_cauchy}
    y = truth + draws[noise](size=8000)
    lower, upper = trained(X[:4000], y[:4000]).predict_interval(X[4000:], level)
    covered = np.mean((lower <= y[4000:]) & (y[4000:] <= upper))
    assert covered == pytest.approx(level, abs=0.1 * np.sqrt(level * (1 - level)) + 0.005)


def test_intervals_are_wider_where_the_noise_is():
    random = np.random.default_rng(0)
    X = random.random((5000, 1))
    lower, upper = trained(X, X[:, 0] + random.normal(size=5000) * X[:, 0]).predict_interval(
        [[0.1], [0.9]]
    )
    assert (upper - lower)[1] > 2 * (upper - lower)[0]


def test_takes_a_frame_as_it_is():
    random = np.random.default_rng(0)
    town = random.choice(["Ayr", "Bath", "Cork"], 2000)
    rooms = random.integers(1, 6, 2000)
    price = rooms * np.select([town == "Ayr", town == "Bath"], [10, 50], 30)
    frame = pd.DataFrame({"id": range(2000), "town": town, "rooms": rooms, "price": price})
    model = tamis.Regressor(target="price")
    model.update(frame)
    assert model.roles == {"id": "counter", "town": "category", "rooms": "number"}
    assert error(model.predict(frame), price) < 0.5
    assert model.predict_one({"town": "Bath", "rooms": 4}) == pytest.approx(200, abs=1)


def test_a_constant_target_is_predicted_exactly_until_it_changes():
    X = np.random.default_rng(0).random((3000, 2))
    y = np.where(np.arange(3000) < 1000, 7.0, X[:, 0])
    found = tamis.Regressor().test_then_train(X, y)
    assert (found[1:1001] == 7).all()
    assert error(found[2000:], y[2000:]) < 0.01


@pytest.mark.parametrize("memory", ["4KiB", "8KiB", "16KiB", "1MiB"])
def test_any_budget_beats_the_mean(memory):
    X, y, truth = friedman(4000, columns=6)
    assert error(trained(X, y, memory).predict(X), truth) < 0.5 * error(y.mean(), truth)


def test_many_columns_fit():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 200))
    y = X[:, :100].sum(axis=1)
    assert error(trained(X[:3000], y[:3000]).predict(X[3000:]), y[3000:]) < 0.1 * error(0, y)


def test_a_merged_model_knows_both_regions():
    X, y, truth = friedman(8000)
    low = X[:, 3] < 0.5
    model, other = trained(X[low], y[low]), trained(X[~low], y[~low])
    scores = [each.result() for each in (model, other)]
    model.merge(other)
    assert error(model.predict(X), truth) < 0.6
    pooled = np.average([s["mae"] for s in scores], weights=[s["scored"] for s in scores])
    assert (model.result()["mae"], model.result()["parts"]) == (pytest.approx(pooled), 2)


def test_merging_into_an_empty_model_and_resizing_keep_what_was_learnt():
    X, y, truth = friedman(5000)
    model, empty = trained(X, y), tamis.Regressor()
    empty.merge(model)
    assert error(empty.predict(X), model.predict(X)) < 0.05
    for memory, most in (("128KiB", 0.45), ("40KiB", 0.45), ("1MiB", 0.9), ("16KiB", 1.3)):
        model.resize(memory)
        assert error(model.predict(X), truth) < most


def test_rows_without_a_target_are_predicted_and_not_learnt():
    X, y, _ = friedman(900)
    given = np.where(np.arange(900) % 3, y, np.nan)
    model = tamis.Regressor()
    found = model.test_then_train(X, [None if np.isnan(value) else value for value in given])
    assert (model.rows, np.isfinite(found[2:]).all()) == (600, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.update([[1], [2]], [1]), "2 rows but 1 targets"),
        (lambda model: model.update([[1], [2]], ["1", "dear"]), "must hold numbers, not 'dear'"),
        (lambda model: model.update([[1], [2]]), "give the labels as y"),
        (lambda model: model.predict([[1]]), "has not learnt"),
        (
            lambda model: (model.update([[1]], [1]), model.predict_interval([[1]], 90)),
            "such as 0.9",
        ),
    ],
)
def test_bad_calls_are_explained(call, message):
    with pytest.raises(tamis.InputError, match=message):
        call(tamis.Regressor())
