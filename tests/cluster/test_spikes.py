"""Spikes get no cluster, and a real group does, however far away."""

import numpy as np
import pytest

from tamis.pictures.text import to_text
from tests.cluster.streams import CORNERS, agreement, around, assert_finds, mined


def with_far_group(means, count, place, width=1.0):
    rows, groups = around(means, count)
    far = np.random.default_rng(1).random(count) < 0.01
    rows[far], groups[far] = (
        place + width * (rows[far] - np.asarray(means)[groups[far]]),
        len(means),
    )
    return rows, groups


@pytest.mark.parametrize("spike", [1e4, 1e9, -1e30, 1e200])
@pytest.mark.parametrize("first", [0, 2000])
def test_spikes_take_no_cluster_and_no_scale(spike, first):
    rows, groups = around(CORNERS, 30_000)
    spiked = np.arange(first, len(rows), 150)
    rows[spiked, 0] = spike * np.random.default_rng(0).uniform(1, 9, len(spiked))
    clusterer = mined(rows, "8KiB")
    assert_finds(clusterer, CORNERS)
    assert_finds(clusterer, CORNERS, k=4)
    assert agreement(clusterer.predict(rows), groups) > 0.99


def test_a_far_group_that_stays_is_no_spike():
    rows = np.vstack([around([[0, 0]], 3000)[0], around([[1e5, 0]], 1000)[0]])
    clusterer = mined(rows)
    assert_finds(clusterer, [[0, 0], [1e5, 0]], k=2, within=0.5)
    assert clusterer.clusters(2)["weight"].to_pylist() == pytest.approx([3000, 1000])


@pytest.mark.parametrize("memory", ["8KiB", "64KiB"])
@pytest.mark.parametrize("width", [0.01, 1])
@pytest.mark.parametrize("place", [[50], [50, 0], [50, -50], [500, 0], [50] + [0] * 9])
def test_a_rare_far_group_gets_its_cluster(place, width, memory):
    means = np.array([np.zeros(len(place)), place])
    rows, groups = with_far_group(means[:1], 30_000, place, width)
    clusterer = mined(rows, memory)
    assert_finds(clusterer, means)
    assert_finds(clusterer, means, k=2)
    assert agreement(clusterer.predict(rows), groups) == 1
    assert clusterer.result()["spikes"] == []


def test_a_far_group_hides_no_cluster_and_keeps_its_id_among_sentinels():
    rows, _ = with_far_group(CORNERS, 60_000, [700, 10])
    rows[np.random.default_rng(2).random(rows.shape) < 0.005] = -9999
    means, clusterer = [*CORNERS, [700, 10]], mined(rows[:10_000])
    ids = clusterer.predict(means).tolist()
    clusterer.update(rows[10_000:])
    assert_finds(clusterer, means)
    assert clusterer.predict(means).tolist() == ids


@pytest.mark.parametrize("memory", ["8KiB", "64KiB"])
@pytest.mark.parametrize("means", [[[0]], [[0, 0]], CORNERS, np.zeros((1, 8))])
@pytest.mark.parametrize("whole_rows", [False, True])
def test_a_sentinel_is_no_group(means, whole_rows, memory):
    rows, _ = around(means, 20_000)
    cells = np.random.default_rng(1).random(len(rows) if whole_rows else rows.shape) < 0.01
    rows[cells] = -9999
    clusterer = mined(rows, memory)
    assert_finds(clusterer, means)
    assert np.abs(clusterer.clusters(len(means) + 1)["x0"]).max() < 30
    assert clusterer.result()["scales"]["x0"]["std"] < 11


@pytest.mark.parametrize(("factor", "offset"), [(1000, 0), (1, 5000)])
def test_a_fault_in_rows_of_every_cluster_is_no_group(factor, offset):
    rows, _ = around(CORNERS + 100, 20_000)
    rows[::150, 0] = rows[::150, 0] * factor + offset
    assert_finds(mined(rows, "64KiB"), CORNERS + 100, k=4)


def test_the_result_tells_of_spikes():
    rows, _ = around(CORNERS, 5000)
    rows[50::100, 1] = -9999
    result = mined(rows).result()
    assert result["spikes"] == [{"column": "x1", "rows": 50, "median": pytest.approx(-9999)}]
    assert "Spikes in 'x1', which get no cluster: about 50, around -9999" in to_text(result)
