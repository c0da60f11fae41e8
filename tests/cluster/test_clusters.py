"""What a clusterer finds."""

from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.miners.cluster.learner import Learner
from tests.cluster import naive
from tests.cluster.streams import CORNERS, agreement, around, assert_finds, means_of, mined
from tests.conformance.subjects import mixed_rows


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
@pytest.mark.parametrize(("k", "width"), [(2, 1), (5, 2), (25, 3), (8, 30)])
def test_finds_the_groups_and_their_number(k, width, order, published):
    means = np.random.default_rng(k).permuted(np.tile(np.arange(k) * 12.0, (width, 1)), axis=1).T
    rows, groups = around(means, 8000)
    arrival = np.argsort(groups, kind="stable") if order == "sorted" else slice(None)
    clusterer = mined(rows[arrival], "32KiB", published=published)
    assert_finds(clusterer, means)
    assert_finds(clusterer, means, k)
    assert agreement(clusterer.predict(rows), groups) > 0.999


@pytest.mark.parametrize("width", [1, 2, 12])
def test_one_bell_is_one_cluster(width):
    assert len(mined(around(np.zeros((1, width)), 5000)[0]).clusters()) == 1


@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.parametrize("noise", [1, 3])
def test_columns_of_noise_do_not_cut_clusters_up(k, noise):
    means = np.pad(CORNERS[:k], ((0, 0), (0, noise)))
    assert_finds(mined(around(means, 8000)[0], "32KiB"), means)


def test_many_tight_groups_are_not_blurred_by_sampling():
    means = np.indices((10, 10)).reshape(2, -1).T * 40.0
    rows, groups = around(means, 300_000)
    clusterer = mined(rows, "32KiB")
    assert_finds(clusterer, means, k=100, within=0.1)
    weights = np.sort(clusterer.clusters(100)["weight"])
    np.testing.assert_allclose(weights, np.sort(np.bincount(groups)), rtol=0.01)


def test_equal_rows_are_one_cluster():
    table = mined(np.full((1000, 2), 0.1)).clusters(k=3)
    assert table.to_pylist() == [{"cluster": 0, "weight": 1000, "x0": 0.1, "x1": 0.1}]


def test_a_few_repeated_values_are_each_a_cluster():
    values = np.array([[0, 0], [0, 1], [50, 3], [9, 9.5], [9, 9]])
    assert_finds(mined(values[np.random.default_rng(0).integers(5, size=900)]), values, within=1e-4)


def test_weights_and_means_stay_exact_on_a_long_steady_stream():
    rows, groups = around(CORNERS * 3, 400_000)
    clusterer = mined(rows, "32KiB")
    assert clusterer._model.own["stride"] > 1
    ids = clusterer.predict(CORNERS * 3, k=4)
    weights = clusterer.clusters(4)["weight"].to_numpy()
    np.testing.assert_allclose(weights[ids], np.bincount(groups), rtol=1e-4)
    exact = [rows[groups == group].mean(axis=0) for group in range(4)]
    np.testing.assert_allclose(means_of(clusterer, 4)[ids], exact, atol=2e-3)


def test_a_long_stream_is_the_same_in_any_batches_and_across_a_save():
    rows = around(CORNERS, 60_000)[0]
    rows = np.column_stack([rows, np.arange(60_000) > 41_003])  # a constant that wakes
    rows[::97, 0] = np.nan
    clusterer = tamis.Clusterer("12KiB")
    for part in np.array_split(rows[:40_000], 173):
        clusterer.update(part)
    assert clusterer._model.own["stride"] > 1
    clusterer = tamis.from_bytes(clusterer.to_bytes())
    for row in rows[40_000:]:
        clusterer.update_one(row)
    assert clusterer.to_bytes() == mined(rows, "12KiB").to_bytes()


@pytest.mark.parametrize(("memory", "count"), [("3KiB", 3000), ("64KiB", 200_000)])
def test_a_first_gap_that_comes_late_is_the_same_in_any_batches(memory, count):
    rows = around(np.hstack([CORNERS, CORNERS]), count)[0]
    rows[-2000::9, 0] = np.nan
    clusterer = tamis.Clusterer(memory)
    for part in np.array_split(rows, 371):
        clusterer.update(part)
    assert clusterer.to_bytes() == mined(rows, memory).to_bytes()
    assert_finds(clusterer, np.hstack([CORNERS, CORNERS]))


def test_a_small_new_group_shows_in_a_long_steady_stream():
    clusterer = mined(around(CORNERS[:3], 200_000)[0], "32KiB")
    clusterer.update(around(CORNERS, 12_000, seed=1)[0])
    assert_finds(clusterer, CORNERS)


def test_the_threshold_falls_again_and_memory_lasts_the_interval():
    wide = np.random.default_rng(0).uniform(-500, 500, (20_000, 2))
    clusterer = mined(wide, interval=4000)
    before = clusterer.trace().to_pylist()[-1]
    clusterer.update(around(CORNERS, 20_000)[0])
    after = clusterer.trace().to_pylist()[-1]
    assert after["threshold"] < before["threshold"] / 5
    assert 4 <= after["integrations"] - before["integrations"] <= 7


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e11), (-3.7, 5)])
def test_units_do_not_matter(factor, offset):
    rows, groups = around(CORNERS, 3000)
    rows[:, 0] = rows[:, 0] * factor + offset
    clusterer = mined(rows)
    assert agreement(clusterer.predict(rows), groups) == 1
    np.testing.assert_allclose(
        np.sort((means_of(clusterer)[:, 0] - offset) / factor), [0, 0, 20, 20], atol=0.2
    )


def test_without_scaling_the_wide_column_decides():
    rows, groups = around(CORNERS, 3000)
    rows[:, 1] /= 1000
    assert agreement(mined(rows, scale=False).predict(rows), groups % 2) == 1
    assert len(mined(rows, scale=False).clusters()) == 2


@pytest.mark.parametrize("gap", [np.nan, np.inf])
def test_a_missing_cell_is_skipped_and_counted(gap):
    means = np.hstack([CORNERS, CORNERS, CORNERS])
    rows, groups = around(means, 4000)
    gaps = np.random.default_rng(1).random(rows.shape) < 0.15
    gaps[7] = True
    rows[gaps] = gap
    clusterer = mined(rows)
    assert_finds(clusterer, means)
    assert clusterer.result()["missing"] == gaps.sum()
    rows[gaps] = np.nan
    assert agreement(clusterer.predict(rows), groups) > 0.98
    assert np.isfinite(clusterer.outlier_score(rows)).all()


def test_sparse_noise_is_marked_as_outliers():
    rows, _ = around(CORNERS, 10_000)
    noise = np.random.default_rng(1).random(len(rows)) < 0.05
    rows[noise] = np.random.default_rng(2).uniform(-30, 50, (noise.sum(), 2))
    clusterer = mined(rows)
    assert_finds(clusterer, CORNERS)
    marked = clusterer.clustering().label(rows)["outlier"].to_numpy(zero_copy_only=False)
    assert marked[noise].mean() > 0.9
    assert marked[~noise].mean() < 0.002
    assert clusterer.result()["outliers"] == pytest.approx(noise.sum(), rel=0.15)
    assert sum(clusterer.clusters()["weight"].to_pylist()) == pytest.approx(len(rows))


def test_predictions_are_the_nearest_means():
    rows = np.random.default_rng(0).random((3000, 3))
    clusterer = mined(rows, scale=False)
    same = clusterer.predict(rows, k=20) == naive.nearest(rows, means_of(clusterer, 20))
    assert same.mean() > 0.999


def test_a_feature_named_as_an_output_gets_a_suffix():
    table = pa.table({"weight": [1.0, 5.0], "weight_1": [2.0, 2.0], "cluster": ["a", "b"]})
    names = mined(table).clusters(1).column_names
    assert names == ["cluster", "weight", "weight_2", "weight_1", "cluster_1"]


def test_max_centers_holds():
    clusterer = mined(around(CORNERS, 5000)[0], max_centers=21)
    assert max(clusterer.trace()["entries"].to_pylist()) <= 21
    assert_finds(clusterer, CORNERS)


def test_counts_pass_two_to_the_32():
    clusterer = mined(around(CORNERS, 5000)[0])
    for _ in range(20):
        clusterer.merge(clusterer)
    clusterer.update(around(CORNERS, 50_001)[0])
    assert clusterer.rows == 5000 * 2**20 + 50_001
    assert sum(clusterer.clusters()["weight"].to_pylist()) == pytest.approx(clusterer.rows, abs=1)
    assert_finds(clusterer, CORNERS)


def test_merges_models_of_unlike_scales_and_budgets():
    small = mined(around(CORNERS[:1], 2000)[0], "4KiB")
    small.merge(mined(around(CORNERS[1:], 6000)[0], "64KiB"))
    assert_finds(small, CORNERS)
    assert small.result()["scales"]["x0"]["std"] == pytest.approx(10, rel=0.03)


def test_merges_by_the_names_of_columns_and_categories():
    noise = np.random.default_rng(0).normal(size=600)
    one = mined({"pet": ["cat", "dog"] * 300, "kg": noise + np.tile([4, 30], 300)})
    one.merge(mined({"kg": noise + np.tile([90, 30], 300), "pet": ["pig", "dog"] * 300}))
    found = {row["pet"]: (round(row["kg"]), row["weight"]) for row in one.clusters().to_pylist()}
    assert found == {"cat": (4, 300), "dog": (30, 600), "pig": (90, 300)}


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ({"b": [1.0]}, {}, "different columns"),
        ({"a": ["x"]}, {}, "numbers in one model and text in the other"),
        ({"a": [1.0]}, {"scale": False}, "standardises"),
    ],
)
def test_unlike_models_do_not_merge(other, options, message):
    with pytest.raises(tamis.InputError, match=message):
        mined({"a": [1.0, 2.0]}).merge(mined(other, **options))


def test_shrinking_keeps_the_clusters_and_growing_adds_centres():
    clusterer = mined(around(CORNERS, 20_000)[0], "64KiB")
    before = clusterer.predict(CORNERS).tolist()
    clusterer.resize("4KiB")
    assert_finds(clusterer, CORNERS)
    assert clusterer.predict(CORNERS).tolist() == before
    few = clusterer.result()["centres"]
    clusterer.resize("32KiB")
    clusterer.update(around(CORNERS, 60_000, seed=1)[0])
    assert clusterer.result()["centres"] > 3 * few


@pytest.mark.parametrize("count", [3, 1000])
def test_a_small_budget_names_the_least_that_would_do(count):
    rows = {f"column {i}": np.random.default_rng(i).normal(size=count) for i in range(60)}
    with pytest.raises(tamis.BudgetError, match="60 columns") as error:
        mined(rows, "4KiB")
    least = str(error.value).split()[-1]
    assert mined(rows, least).rows == count
    with pytest.raises(tamis.BudgetError):
        mined(rows, f"{float(least.removesuffix('KiB')) - 0.2}KiB")


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "64 bananas"},
        {"memory": -1},
        {"memory": "1TB"},
        {"memory": 50},
        {"k": 0},
        {"k": 2.5},
        {"k": 30, "max_centers": 32},
        {"half_life": 0},
        {"half_life": "soon"},
        {"half_life": "1h", "interval": 100},
        {"roles": {"a": "colour"}},
        {"columns": []},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tamis.TamisError):
        tamis.Clusterer(**options)


def test_reads_that_cannot_be_answered_say_why():
    with pytest.raises(tamis.InputError, match="not learnt from any row"):
        tamis.Clusterer().clusters()
    with pytest.raises(tamis.BudgetError, match="more memory"):
        mined(around(CORNERS, 500)[0], "4KiB").clusters(k=400)
    with pytest.raises(tamis.InputError, match="no clusters"):
        mined(np.full((300, 2), np.nan)).predict([[1, 2]])


def test_an_interrupt_between_frames_loses_no_later_row(monkeypatch):
    rows = around(CORNERS, 3000)[0]
    clusterer = mined(rows[:300], "4KiB")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "end_frame", Mock(side_effect=KeyboardInterrupt))
        clusterer.update(rows * np.arange(3000)[:, np.newaxis])
    clusterer, before = clusterer.copy(), clusterer.rows
    clusterer.update_one(rows[0])
    clusterer.update(rows)
    assert clusterer.rows == before + 3001


@pytest.mark.parametrize("count", [600, 6000])
def test_a_column_that_starts_late_has_the_mean_of_its_values(count):
    late = np.where(np.arange(count) < count * 2 // 3, np.nan, np.arange(count) % 5)
    clusterer = mined({"early": around([[0]], count)[0][:, 0], "late": late})
    assert clusterer.clusters(1)["late"][0].as_py() == pytest.approx(2, abs=0.25)


def test_a_half_life_as_short_as_the_gap_between_rows():
    clusterer = tamis.Clusterer("8KiB", half_life="1s")
    clusterer.update(mixed_rows(600, 0), time="time")
    assert 0 < sum(clusterer.clusters()["weight"].to_pylist()) <= 2
