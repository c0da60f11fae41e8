"""Rows into steps."""

import numpy as np
import pandas as pd
import pytest

import tamis


def latest(model):
    return model.result()["latest"]


@pytest.mark.parametrize("aggregate", ["mean", "sum", "count"])
def test_steps_are_what_pandas_makes_of_the_rows(aggregate):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(
        random.exponential(40, 400).cumsum(), "min"
    )
    values = pd.Series(random.normal(size=400), times)
    model = tamis.Forecaster(step="1h", aggregate=aggregate)
    model.update(values, values.index)
    expected = values.resample("1h").agg(aggregate)
    expected = expected if aggregate == "mean" else expected[:-1]  # the last may be partial
    assert np.array(latest(model), float) == pytest.approx(expected[-48:], abs=1e-5, nan_ok=True)
    first = model.forecast()["time"][0].as_py()
    assert first == expected.index[-1].tz_localize("UTC") + pd.Timedelta("1h")


@pytest.mark.parametrize(
    ("times", "step", "following"),
    [
        (
            pd.date_range("2024-01-01 00:07", periods=20, freq="15min"),
            "15m",
            "2024-01-01T05:07:00Z",
        ),
        (pd.date_range("2024-01-07", periods=20, freq="7D"), "1w", "2024-05-26"),
        (pd.date_range("2020-01-31", periods=20, freq="ME"), "1mo", "2021-09-01"),
        (pd.date_range("2020-01-01", periods=20, freq="QS"), "3mo", "2025-01-01"),
        (pd.date_range("2001-01-01", periods=20, freq="YS"), "1y", "2021-01-01"),
        (1.7e9 + 10 * np.arange(20) + np.tile([0.1, -0.2], 10), "10s", "2023-11-14T22:16:40Z"),
        (np.arange(1990, 2010), "1", 2010),
        (np.arange(20) / 10, "0.1", 2),
    ],
)
def test_the_step_is_found_from_the_first_times(times, step, following):
    whole, by_row, found = tamis.Forecaster(horizon=2), tamis.Forecaster(horizon=2), []
    expected = whole.test_then_train(np.arange(20.0), times)
    for at in range(20):
        found += by_row.test_then_train([at], times[at : at + 1]).tolist()
        by_row = by_row.copy()
    assert by_row.to_bytes() == whole.to_bytes()
    assert np.array_equal(found, expected, equal_nan=True)
    result = whole.result()
    assert (result["step"], result["gaps"], result["forecast"][0]["time"]) == (step, 0, following)


def test_days_follow_the_clocks_of_a_zone():
    hours = pd.date_range("2024-03-29", "2024-04-03", freq="1h", tz="Europe/Paris")
    model = tamis.Forecaster(step="1d", aggregate="count", timezone="Europe/Paris")
    model.update(np.ones(len(hours)), hours)
    assert latest(model) == [24, 24, 23, 24, 24]
    assert model.result()["forecast"][0]["time"] == "2024-04-03T00:00:00+02:00"


def test_without_times_a_step_may_be_several_rows():
    model = tamis.Forecaster(step=3)
    model.update(range(9))
    assert latest(model) == [1, 4, 7]


def test_a_row_from_an_ended_step_is_late():
    model = tamis.Forecaster(step=10)
    model.update([1, 2, 99, 4], [5, 15, 7, 12])
    assert (latest(model), model.rows, model.late) == ([1, 3], 3, 1)


@pytest.mark.parametrize("wrong", [100, 10**9, -(10**9)])
def test_one_wrong_clock_costs_one_row(wrong):
    model = tamis.Forecaster(step=1)
    model.update([0, 1, 2, 99, 3, 4], [0, 1, 2, wrong, 3, 4])
    assert (latest(model), model.rows, model.late) == ([0, 1, 2, 3, 4], 5, 1)


def test_a_clock_that_was_long_wrong_is_followed_back():
    model = tamis.Forecaster(step=1)
    model.update(np.zeros(50), 10**9 + np.arange(50))
    model.update(np.arange(100), np.arange(100))
    assert latest(model)[-3:] == pytest.approx([97, 98, 99])
    assert model.late == 32


@pytest.mark.parametrize("aggregate", ["mean", "count"])
def test_a_long_outage_takes_no_time(aggregate):
    model = tamis.Forecaster(step=1, aggregate=aggregate)
    model.update(np.ones(60), [*range(30), *range(10**12, 10**12 + 30)])
    assert model.rows == 60
    assert model.forecast_values() == pytest.approx([1] * 12, abs=0.5)


@pytest.mark.parametrize(
    ("options", "values", "time", "message"),
    [
        ({"horizon": 0}, [1], None, "horizon"),
        ({"step": "soon"}, [1], None, "soon"),
        ({"step": -1}, [1], None, "above 0"),
        ({"step": "1h"}, [1], None, "needs times"),
        ({"step": 5}, [1], ["2024-01-01"], "such as '1h'"),
        ({"aggregate": "median"}, [1], None, "median"),
        ({"predictors": ["x"]}, [1], None, "name the target"),
        ({}, {"a": [1], "b": [2]}, None, "name the target"),
        ({"target": "c"}, {"a": [1], "b": [2]}, None, "'c'"),
        ({}, ["1", "high"], None, "not 'high'"),
        ({}, [1, 2], [1], "2 values but 1 times"),
        ({}, [1, 2], ["2024-01-01", None], "time of row 1"),
        ({}, [1] * 8, [5] * 8, "give the step"),
    ],
)
def test_mistakes_are_named(options, values, time, message):
    with pytest.raises(tamis.InputError, match=message):
        tamis.Forecaster(**options).update(values, time)


def test_times_are_given_always_or_never():
    model = tamis.Forecaster()
    with pytest.raises(tamis.InputError, match="no whole step"):
        model.forecast()
    model.update([1.0, 2.0])
    for call in (lambda: model.update([3], [3]), lambda: model.update_one(3.0, time=3)):
        with pytest.raises(tamis.InputError, match="had no times"):
            call()


def test_a_horizon_that_does_not_fit_names_the_budget_that_would():
    with pytest.raises(tamis.BudgetError, match="horizon of 1,000 steps") as refusal:
        tamis.Forecaster(horizon=1000)
    model = tamis.Forecaster(str(refusal.value).split()[-1], horizon=1000)
    model.update(np.arange(100))
    assert len(model.forecast()) == 1000
