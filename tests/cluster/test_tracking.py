"""Ids, events and forgetting."""

import numpy as np
import pytest

import tamis
from tests.cluster.streams import CORNERS, around, assert_finds, mined


def story(clusterer, after=0):
    events = clusterer.events().to_pylist()
    return [(e["event"], e["cluster"], e["other"]) for e in events if e["rows"] > after]


def test_ids_last_through_a_birth_and_a_death_and_are_not_reused():
    clusterer = mined(around(CORNERS[:3], 6000)[0], half_life=1000)
    a, b, c = clusterer.predict(CORNERS[:3])
    assert story(clusterer) == [("birth", id_, None) for id_ in range(3)]
    clusterer.update(around(CORNERS[:2], 12_000, seed=1)[0])
    assert story(clusterer, after=6000) == [("death", c, None)]
    clusterer.update(around(CORNERS[[0, 1, 3]], 6000, seed=2)[0])
    assert story(clusterer, after=18_000) == [("birth", 3, None)]
    assert clusterer.predict(CORNERS[[0, 1, 3]]).tolist() == [a, b, 3]


def test_clusters_merge_and_split():
    clusterer = tamis.Clusterer("16KiB", half_life=500, scale=False)

    def drift(gaps):
        for seed, gap in enumerate(gaps):
            clusterer.update(around([[-gap, 0], [gap, 0], [0, 25]], 300, seed)[0])

    drift([10] * 10)
    left, right, far = clusterer.predict([[-10, 0], [10, 0], [0, 25]])
    drift([*np.linspace(10, 0, 60), *[0] * 20])
    [(event, gone, kept)] = story(clusterer, after=3000)
    assert (event, {gone, kept}) == ("merge", {left, right})
    drift([*np.linspace(0, 10, 60), *[10] * 10])
    assert story(clusterer, after=27_000) == [("split", 3, kept)]
    assert set(clusterer.clusters()["cluster"].to_pylist()) == {kept, far, 3}


def test_a_moving_cluster_keeps_its_id():
    clusterer = mined(around(CORNERS[:2], 2000)[0], half_life=400, scale=False)
    ids = clusterer.predict(CORNERS[:2]).tolist()
    for step in range(200):
        clusterer.update(around([[0, step / 5], [20, 0]], 100, step)[0])
    assert clusterer.predict([[0, 40], [20, 0]]).tolist() == ids


def test_ids_agree_between_reads_as_groups_arrive():
    clusterer, ids = tamis.Clusterer("16KiB", scale=False), []
    for group, mean in enumerate(CORNERS):
        for seed in range(5):
            clusterer.update(around([mean], 200, seed)[0])
            assert clusterer.predict(CORNERS[:group]).tolist() == ids
        ids = clusterer.predict(CORNERS[: group + 1]).tolist()
    assert ids == [0, 1, 2, 3]


def test_another_k_is_a_one_off():
    clusterer = mined(around(CORNERS, 5000)[0], k=4)
    before = story(clusterer)
    assert clusterer.clusters(k=7)["cluster"].to_pylist() == list(range(7))
    assert (len(clusterer.clusters()), story(clusterer)) == (4, before)


def test_weight_levels_off_at_the_half_life():
    clusterer = mined(around(CORNERS, 30_000)[0], half_life=2000)
    weight = sum(clusterer.clusters()["weight"].to_pylist())
    assert weight == pytest.approx(2000 / np.log(2), rel=0.06)


@pytest.mark.parametrize("wild", [None, 0, 4e9])
def test_forgets_by_event_time_whatever_one_timestamp_says(wild):
    clusterer = tamis.Clusterer("16KiB", half_life="1h")
    times = 1.7e9 + np.arange(2000) * 0.1
    if wild is not None:
        times[1500] = wild
    clusterer.update(around(CORNERS[:2], 2000)[0], time=times)
    clusterer.update(around(CORNERS[2:], 2000)[0], time=times + 3600)
    weights = dict(zip(*clusterer.clusters().select([0, 1]).to_pydict().values(), strict=True))
    old, _, new, _ = (weights[id_] for id_ in clusterer.predict(CORNERS))
    assert old / new == pytest.approx(0.5, rel=0.15)
    clusterer.update(around(CORNERS[:2], 2000)[0], time=times + 86400 * 365)
    assert_finds(clusterer, CORNERS[:2])


def test_a_half_life_in_time_needs_times():
    with pytest.raises(tamis.InputError, match="needs each row's time"):
        mined([[1.0]], half_life="1h")


@pytest.mark.parametrize("count", [100, 5000])
@pytest.mark.parametrize("half_life", [500, "1m"])
def test_a_model_takes_on_a_half_life(half_life, count):
    clusterer = mined(around(CORNERS[:2], count)[0]).with_half_life(half_life)
    assert_finds(clusterer, CORNERS[:2], within=0.6)
    clusterer.update(around(CORNERS[2:], 9000)[0], time=1.7e9 + np.arange(9000))
    assert_finds(tamis.from_bytes(clusterer.to_bytes()), CORNERS[2:], within=0.6)
