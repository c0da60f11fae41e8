"""Answers between updates: right, the same whatever was read before, and not worked out anew."""

from unittest.mock import Mock

import numpy as np
import pytest

import tamis
from tamis.miners.cluster import learner
from tests.cluster.streams import CORNERS, agreement, around, mined


@pytest.fixture
def reclusterings(monkeypatch):
    monkeypatch.setattr(learner, "search", counted := Mock(wraps=learner.search))
    return counted


def predict_then_learn(clusterer, rows):
    clusterer.update_one(rows[0])
    answers = [0]
    for row in rows[1:]:
        answers.append(clusterer.predict_one(row))
        clusterer.update_one(row)
    return np.array(answers)


@pytest.mark.parametrize(("old", "new"), [(128, 60), (300, 60), (3000, 300)])
def test_predict_one_agrees_with_predict(old, new):
    rows = np.vstack([around(CORNERS[:3], old)[0], around([[60, 60]], new)[0]])
    clusterer = mined(rows)
    assert len(clusterer.clusters()) == 4
    assert [clusterer.predict_one(row) for row in rows[::10]] == list(clusterer.predict(rows[::10]))


def test_a_new_model_seldom_works_its_clusters_out(reclusterings):
    rows, groups = around(CORNERS, 2000)
    answers = predict_then_learn(tamis.Clusterer(), rows)
    assert agreement(answers[128:], groups[128:]) == 1
    assert reclusterings.call_count < 25


@pytest.mark.parametrize("stream", ["drift", "noise"])
def test_nor_does_one_of_a_drifting_or_noisy_stream(stream, reclusterings):
    random = np.random.default_rng(0)
    rows = around(CORNERS, 10_000)[0]
    rows[::20] = random.uniform(-30, 50, (500, 2))
    rows = rows if stream == "noise" else random.normal(size=(10_000, 3)).cumsum(axis=0)
    predict_then_learn(tamis.Clusterer(), rows)
    assert reclusterings.call_count < len(rows) / 10


@pytest.mark.parametrize("memory", ["4KiB", "64KiB"])
def test_answers_do_not_hang_on_earlier_reads(memory):
    rows, clusterer = around(CORNERS, 700)[0], tamis.Clusterer(memory)
    for at, row in enumerate(rows):
        clusterer.update_one(row)
        answer = clusterer.predict_one(rows[-at])
        if at % 23 == 0:
            unread = mined(rows[: at + 1], memory)
            assert (clusterer.nbytes, clusterer.to_bytes()) == (unread.nbytes, unread.to_bytes())
            assert answer == unread.predict_one(rows[-at])
            assert list(clusterer.predict(rows, k=3)) == list(unread.predict(rows, k=3))


def test_features_that_only_later_rows_have():
    clusterer = tamis.Clusterer()
    for row in [{}, {}, {"a": 1.0}]:
        clusterer.update_one(row)
    assert clusterer.predict_one({"a": 1.0}) == 0


@pytest.mark.parametrize("count", [100, 3000])
def test_an_answer_is_kept_until_the_model_changes(count, reclusterings):
    rows, far = around(CORNERS[:2], count)[0], around([[70, 70]], 40)[0]
    changes = [
        lambda clusterer: clusterer.update(far),
        lambda clusterer: [clusterer.update_one(row) for row in far],
        lambda clusterer: clusterer.merge(mined(far)),
    ]
    for change in changes:
        clusterer = mined(rows)
        before, worked_out = clusterer.outlier_score(far, k=3), reclusterings.call_count
        clusterer.predict(far, k=3)
        assert reclusterings.call_count == worked_out
        change(clusterer)
        assert clusterer.outlier_score(far, k=3).max() < 5 < before.min()


def test_an_answer_too_large_for_the_budget_is_not_kept():
    clusterer = mined(around(CORNERS, 3000)[0], "4KiB")
    clusterer.predict(CORNERS, k=20)
    assert clusterer._answer is None


@pytest.mark.parametrize("k", [None, 4])
def test_a_steady_stream_is_followed_until_it_changes(k, reclusterings):
    rows, groups = around(CORNERS * 2, 22_000)
    clusterer = mined(rows[:20_000], "64KiB", k=k)
    searches = reclusterings.call_count
    for batch in np.split(rows[20_000:], 50):
        clusterer.update(batch)
        answers = clusterer.predict(rows)
    assert reclusterings.call_count == searches
    assert agreement(answers, groups) == 1
    assert answers.tolist() == mined(rows, "64KiB", k=k).predict(rows).tolist()
    clusterer.update(around([[20, 70]], 300)[0])
    assert len(clusterer.clusters()) == (k or 5)
    assert reclusterings.call_count > searches
