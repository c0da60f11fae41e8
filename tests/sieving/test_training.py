import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier

import tamis
from tamis.sieving import records
from tests.sieving import naive
from tests.sieving.helpers import errors_of, sky


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from(["start", "end"]))
def test_sieved_windows_are_views_of_the_holes(window, k, anchor):
    k, values = min(k, window), np.arange(40.0).reshape(20, 2)
    expected = [values[naive.holes(start, window, k, anchor)] for start in range(21 - window)]
    view = tamis.sieve_windows(values, window=window, k=k, anchor=anchor)
    np.testing.assert_array_equal(view, expected)
    assert np.shares_memory(view, values)
    assert not view.flags.writeable


@pytest.mark.parametrize("options", [{"window": 9}, {"k": 0}, {"k": 4}, {"anchor": "clock"}])
def test_bad_windows_are_refused(options):
    with pytest.raises(tamis.TamisError):
        tamis.sieve_windows([1, 2, 3, 4], **{"window": 3} | options)


@given(st.integers(1, 9), st.integers(1, 5), st.sampled_from(["start", "end", "clock"]))
def test_the_target_lies_exactly_a_horizon_past_the_window(k, horizon, anchor):
    steps = np.arange(100, 160)
    found = tamis.sieve({"t": steps, "x": steps}, "t", 1, 9, "avg(x)", anchor=anchor, k=k)
    training = found.training("sum(x)", horizon)
    X, y = training.arrays()
    starts = [s for s in range(100, 152 - horizon) if anchor != "clock" or (s + 8) % k == 0]
    assert X.tolist() == [naive.holes(start, 9, k, anchor) for start in starts]
    assert y.tolist() == [start + 8 + horizon for start in starts]
    assert training.windows == len(y)
    assert not X.flags.owndata


def test_k_meets_the_bound_for_each_predictor_too():
    table = sky(per_second=100)
    table = table.append_column("wave", [2 + np.sin(np.arange(len(table)) / 500)])
    options = {"time": "time", "step": "1s", "window": 30, "error": 0.1, "distance": "relative"}
    found = tamis.sieve(table, query="count(*)", **options)
    training = found.training("wave", predictors=["count(*)", "wave"])
    assert found.k > training.k == tamis.sieve(table, query="avg(wave)", **options).k
    assert training.names[-1] == "avg(wave)[0]"
    assert found.training("wave", k=found.k).k == found.k
    assert tamis.sieve(table, query="count(*)", target="wave", **options).k == training.k


def test_gaps_are_never_filled_in():
    steps = np.delete(np.arange(30), 10)
    found = tamis.sieve({"t": steps, "x": steps + 1.0}, "t", 1, 3, "avg(x)", k=2)
    X, y = found.training_set()
    assert y.tolist() == [step + 1 for step in range(3, 30) if step not in (10, 11, 13)]
    assert LinearRegression().fit(X, y).score(X, y) == pytest.approx(1)
    assert np.isnan(found.training_set(keep_gaps=True)[0]).sum() == 2
    assert found.training_set("sum(x)")[1][7] == found.training_set("count(*)")[1][7] == 0


def test_arrays_batches_and_files_hold_the_same_records(monkeypatch, tmp_path):
    monkeypatch.setattr(records, "_NUMBERS_AT_ONCE", 1)
    found = tamis.sieve(sky(20_000), "time", "1s", 12, "count(*)", k=5)
    training = found.training("count(*) > 50", "3s", ["count(*)", "flux"])
    X, y = training.arrays()
    table = training.table()
    assert table["target"].num_chunks > 1
    np.testing.assert_array_equal(np.column_stack(table.select(training.names).columns), X)
    assert (table["target"].to_pylist(), set(y)) == (y.tolist(), {0, 1})
    assert str(table["time"][0]) == "2024-01-01 00:00:11+00:00"
    training.write(tmp_path / "set.parquet")
    training.write(tmp_path / "set.arrow")
    assert parquet.read_table(tmp_path / "set.parquet") == table
    assert pa.ipc.open_file(tmp_path / "set.arrow").read_all() == table


@pytest.mark.parametrize("anchor", ["start", "end", "clock"])
def test_raw_rows_are_the_rows_at_each_windows_holes(anchor):
    steps = np.random.default_rng(0).integers(3, 25, 90).tolist()
    table = pa.table({"t": [*steps, None], "window": range(91)})
    found = tamis.sieve(table.to_batches(20), "t", 1, 8, "count(*)", anchor=anchor, k=3)
    rows = pa.Table.from_batches(list(found.sieved_rows())).to_pydict()
    assert sorted(zip(rows["window_1"], rows["window"], strict=True)) == [
        (start - min(steps), row)
        for start in range(min(steps), max(steps) - 6)
        for row, step in enumerate(steps)
        if step in naive.holes(start, 8, 3, anchor)
    ]


def test_rows_that_pass_once_need_their_target_up_front():
    table, options = sky(9000), {"time": "time", "step": "1s", "window": 9, "query": "count(*)"}
    with pytest.raises(tamis.TamisError, match="only once"):
        tamis.sieve(table.to_reader(999), **options).training_set("flux")
    X, _ = tamis.sieve(table.to_reader(999), target="flux", **options).training_set()
    np.testing.assert_allclose(X, tamis.sieve(table, **options).training_set("flux")[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 50}, "too few"),
        ({"target": "y"}, "no column 'y'"),
        ({"target": "count(*) GROUP BY x"}, "one number a step"),
        ({"target": "stddev(x)", "k": 1}, "every window has a step with no value"),
    ],
)
def test_an_impossible_training_set_is_explained(options, message):
    with pytest.raises(tamis.TamisError, match=message):
        tamis.sieve({"x": np.arange(50)}, window=5, query="avg(x)").training_set(**options)


def echo(count=6000):
    """Each value follows from the values 1 and 7 steps before it."""
    values = np.random.default_rng(0).normal(0, 1, count)
    for step in range(7, count):
        values[step] += 0.3 * values[step - 1] + 0.6 * values[step - 7]
    return values + 1e6


def test_the_model_distance_keeps_the_steps_that_a_forecast_needs():
    found = tamis.sieve({"x": echo()}, window=12, target="x", distance="model", error=0.05)
    assert found.k == 6
    assert np.flatnonzero(errors_of(found) < 0.05).tolist() == [0, 1, 2, 5]
    assert found.later.mean < 0.05
    assert found.training_set()[0].shape[1] == 2


def test_the_model_distance_equals_a_walk_forward_by_hand():
    values, horizon = echo(1207), 3
    X, y = tamis.sieve_windows(values[:-horizon], 8), values[7 + horizon :]
    losses = np.zeros(8)
    for k in range(1, 9):
        holes = naive.holes(0, 8, k, "end")
        for cut in range(360, 1200, 120):
            tested = slice(cut + horizon - 1, cut + 120)
            fitted = LinearRegression().fit(X[:cut, holes], y[:cut])
            losses[k - 1] += np.square(fitted.predict(X[tested, holes]) - y[tested]).sum()
    for learner in (None, LinearRegression()):
        options = {"target": "x", "horizon": horizon, "distance": "model", "learner": learner}
        found = tamis.sieve({"x": values}, window=8, **options)
        np.testing.assert_allclose(errors_of(found), (losses / losses[0] - 1).clip(0, 1), atol=1e-6)


def test_the_model_distance_counts_a_classifiers_mistakes():
    values = (np.arange(900) // 3 % 2).astype(float)
    options = {"target": "max(x) > 0", "predictors": "x", "distance": "model"}
    found = tamis.sieve({"x": values}, window=4, learner=DecisionTreeClassifier(), **options)
    assert errors_of(found).tolist() == [0, 0, 1, 1]
    with pytest.raises(tamis.TamisError, match="too few"):
        tamis.sieve({"x": values[:9]}, window=4, **options)


def test_polars_text_and_a_name_with_spaces():
    frame = pl.DataFrame({"t": [None, *range(29)], "s": ["a", "b"] * 15, "wind speed": range(30)})
    found = tamis.sieve(frame, "t", 1, 4, "count(*) FILTER (WHERE s = 'a')", k=2)
    assert sum(map(len, found.sieved_rows())) == 26 * 2
    assert found.training("Wind Speed").names[-1] == 'avg("Wind Speed")[0]'


def test_it_feeds_the_miners_as_it_is():
    found = tamis.sieve({"x": 5 + np.sin(np.arange(3000) / 20)}, window=12, query="avg(x)")
    X, y = found.training_set("avg(x) > 5")
    assert np.mean(tamis.Classifier().test_then_train(X, y)[100:] == y[100:]) > 0.9
    clusterer = tamis.Clusterer()
    clusterer.update(X)
    assert clusterer.rows == len(X)


def test_a_target_is_held_to_its_forecasts_loss_unless_a_distance_is_named():
    rows = {"x": echo()}
    assert tamis.sieve(rows, window=12, target="x", distance="relative").k == 12
    assert tamis.sieve(rows, window=12, target="x").k == 6
    assert tamis.sieve(rows, window=12, target="x", query="max(x)").k == 6
    assert tamis.sieve(rows, window=12, query="avg(x)").training("x").k == 6
    assert tamis.sieve(rows, window=12, target="x", anchor="clock").k == 6
    live = tamis.LiveSieve(window=12, target="x")
    live.update(rows)
    assert live.k == 6


def test_a_forecast_is_judged_though_every_window_has_a_gap():
    values = echo()
    values[::11] = np.nan
    assert tamis.sieve({"x": values}, window=12, target="x").k == 6


def test_a_forecast_that_cannot_be_judged_keeps_every_step():
    found = tamis.sieve({"x": echo(20)}, window=12, target="x")
    assert (found.k, found.training_set()[0].shape) == (1, (8, 12))
    assert "too few" in str(found)


@pytest.mark.parametrize(("anchor", "holes"), [("end", [43, 46, 49]), ("start", [42, 45, 48])])
def test_the_newest_window_has_the_columns_of_the_training_set(anchor, holes):
    found = tamis.sieve({"x": np.arange(50)}, window=8, query="avg(x)", k=3, anchor=anchor)
    assert found.training(horizon=4).newest().tolist() == [holes]
