"""Stepped, gappy and mixed streams, and the figures that pandas makes of `predict`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tamis
from tamis.pictures.text import to_text
from tests.cluster.streams import agreement, around, assert_finds, means_of, mined


def field_stream(seed, count, kinds, step, missing):
    """Devices in a few states. The last state has no humidity, and every door is seldom read."""
    random = np.random.default_rng(seed)
    state = random.integers(kinds, size=count)
    numbers = random.normal(size=(count, 4)) + 14 * state[:, np.newaxis] + 200
    numbers = (numbers / step).round() * step if step else numbers
    frame = pd.DataFrame(numbers, columns=["volts", "heat", "flow", "humidity"])
    frame["flow"] = frame["flow"].mask(random.random(count) < missing)
    frame["humidity"] = frame["humidity"].mask(state == kinds - 1)
    names = np.where(random.random(count) < 0.9, state, kinds)
    frame["door"] = pd.Series(names).map("door {}".format).mask(random.random(count) < missing)
    return frame


@settings(max_examples=25)
@given(
    st.integers(0, 2**16),
    st.sampled_from([200, 3000, 20_000]),
    st.integers(2, 4),
    st.sampled_from([0, 0.1, 1]),
    st.sampled_from([0, 0.3, 0.9, 0.99]),
)
def test_printed_figures_are_those_of_the_predicted_rows(seed, count, kinds, step, missing):
    frame = field_stream(seed, count, kinds, step, missing)
    roles = dict.fromkeys(frame.columns[:4], "number") | {"door": "category"}
    clusterer = mined(frame, "32KiB", k=kinds, roles=roles)
    result, rows = clusterer.result(), frame.groupby(clusterer.predict(frame))
    assert result["missing"] == frame.isna().sum().sum()
    assert len(result["clusters"]) == kinds
    for printed in result["clusters"]:
        own = rows.get_group(printed["cluster"])
        assert printed["weight"] == pytest.approx(len(own), abs=0.005 * count)
        for name in frame.columns[:4]:
            mean = None if own[name].isna().all() else pytest.approx(own[name].mean(), abs=0.1)
            assert printed[name] == mean
        doors = own["door"].value_counts()
        assert doors[printed["door"]] == doors.max() if len(doors) else printed["door"] is None


@pytest.mark.parametrize("count", [400, 30_000])
def test_a_step_is_noise_and_a_state_is_a_group(count):
    random = np.random.default_rng(0)
    volts = (230 + 3 * random.normal(size=count)).round()
    mains = mined({"volts": volts}, "64KiB")
    assert len(mains.clusters()) == 1
    assert mains.outlier_score({"volts": [230.1, 260]}) == pytest.approx([0, 10], abs=0.9)
    watts = (random.choice([100, 500], count) + 2 * random.normal(size=count)).round()
    assert_finds(mined({"watts": watts}, "64KiB"), [[100], [500]], within=0.5)
    fans = mined({"fan": random.choice([0, 1200, 2400], count), "volts": volts}, "64KiB")
    assert_finds(fans, [[0, 230], [1200, 230], [2400, 230]], within=0.8)


@pytest.mark.parametrize("missing", [0.9, 0.99, 1])
def test_a_column_that_one_group_seldom_has_moves_no_row(missing):
    rows, groups = around([[0] * 3, [10] * 3], 5000)
    rows[(groups == 1) & (np.random.default_rng(1).random(5000) < missing), 2] = np.nan
    clusterer = mined(rows, "64KiB")
    assert agreement(clusterer.predict(rows), groups) == 1
    found = clusterer.clusters().sort_by("x0").to_pandas()
    assert found["weight"].tolist() == pytest.approx(np.bincount(groups))
    true = pd.DataFrame(rows).groupby(groups).mean()
    np.testing.assert_allclose(found[["x0", "x1", "x2"]], true, atol=0.1)


def test_columns_that_other_devices_have_make_no_outliers():
    rows, groups = around([[0] * 22, [15] * 22], 4000)
    rows[groups == 0, 2:] = np.nan
    late = np.argsort(-groups, kind="stable")
    for clusterer in (mined(rows, "64KiB"), mined(rows[late], "64KiB")):
        assert np.mean(clusterer.outlier_score(rows) > 3) < 0.001
        assert clusterer.clusters().sort_by("x0")["x2"].is_null().to_pylist() == [True, False]


def test_presence_outlives_saving_resizing_and_merging():
    wind = mined({"speed": around([[20]], 900)[0][:, 0], "humidity": [np.nan] * 900},
                 roles={"humidity": "number"})  # fmt: skip
    air = around([[3, 60]], 900)[0]
    clusterer = mined({"speed": air[:, 0], "humidity": air[:, 1]})
    clusterer.merge(wind)
    clusterer = tamis.from_bytes(clusterer.to_bytes())
    clusterer.resize("4KiB")
    means = clusterer.clusters(2).sort_by("speed")["humidity"].to_pylist()
    assert means == [pytest.approx(air[:, 1].mean(), abs=1e-3), None]


@pytest.mark.parametrize("gaps", [0, 0.2])
@pytest.mark.parametrize("count", [1000, 20_000])
def test_one_column_parts_groups_beside_noise(count, gaps):
    rows = around(means := [[0, 0], [10, 0], [20, 0]], count)[0]
    rows[np.random.default_rng(1).random(rows.shape) < gaps] = np.nan
    assert_finds(mined(rows, "64KiB"), means)


@pytest.mark.parametrize(("k", "memory"), [(300, "64KiB"), (1000, "1MiB")])
def test_there_are_k_clusters_if_enough_rows_differ(k, memory):
    assert len(mined(around([[0, 0]], 1500)[0], memory, k=k).clusters()) == k


def test_fewer_than_k_clusters_have_their_cause_named():
    with pytest.raises(tamis.InputError, match="merged its rows"):
        mined(around([[0, 0]], 1500)[0], "64KiB").clusters(k=1000)
    assert "too few rows differ" in to_text(mined([[1.5], [2.5]] * 9, k=3).result())


def test_values_too_large_to_square_are_refused():
    with pytest.raises(tamis.InputError, match="too large"):
        mined(np.random.default_rng(0).uniform(1e307, 1e308, (20, 2))).result()


def test_the_result_says_when_groups_touch_and_ranks_other_k():
    pairs = mined(around([[0, 0], [8, 8], [30, 30], [38, 38]], 3000)[0]).result()
    assert (len(pairs["clusters"]), sorted(pairs["other_k"])) == (4, [2, 3])
    assert not pairs["weak"]
    skewed = mined(np.exp(around([[0, 0]], 3000)[0] @ [[0.5, 0.4], [0, 0.2]])).result()
    assert skewed["weak"]
    assert "The grouping is weak" in to_text(skewed)


def test_a_grid_of_touching_groups_is_counted_exactly():
    means = np.indices((7, 7)).reshape(2, -1).T * 4.8
    assert len(means_of(mined(around(means, 50_000)[0], "64KiB"))) == 49
