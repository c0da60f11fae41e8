"""Labels that come late, out of order, or never."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import tamis
from tests.classify.streams import accuracy, blobs, runs, trained


def with_delay(classifier, X, y, delay):
    guesses = []
    for row in range(len(y)):
        guesses += classifier.observe(X[row : row + 1], ids=[row]).tolist()
        if row >= delay:
            classifier.label([row - delay], [y[row - delay]])
    return guesses


def test_prompt_labels_give_the_model_of_test_then_train():
    X, y = blobs(600, classes=6, spread=2.0)
    joined, direct = tamis.Classifier(), tamis.Classifier()
    assert with_delay(joined, X, y, 0)[1:] == direct.test_then_train(X, y)[1:].tolist()
    assert joined.to_bytes() == direct.to_bytes()


@pytest.mark.parametrize("delay", [1, 40, 300])
def test_a_replay_with_a_delay_equals_joining_by_id(delay):
    X, y = runs(1200, signal=1.0)
    joined, replayed = tamis.Classifier(), tamis.Classifier()
    guesses = replayed.test_then_train(X, y, delay=delay)
    assert with_delay(joined, X, y, delay)[delay + 1 :] == guesses[delay + 1 :].tolist()
    replayed.flush()
    assert replayed.result()["accuracy"] == pytest.approx(np.mean(guesses == y))


def test_a_delayed_replay_does_not_depend_on_batches_or_restarts():
    X, y = blobs(2000, classes=9, spread=1.5)
    y = np.where((np.arange(2000) % 5 == 0) | (y > np.arange(2000) / 100), np.nan, y)
    whole, parts = tamis.Classifier(), tamis.Classifier()
    whole.test_then_train(X, y, delay=30)
    for start, stop in pairwise([0, 3, 31, 200, 700, 701, 710, 2000]):
        parts.test_then_train(X[start:stop], y[start:stop], delay=30)
        parts = parts.copy()
    assert parts.to_bytes() == whole.to_bytes()


def test_stale_labels_are_not_leant_on():
    X, y = runs(12_000, signal=2.5)
    guesses = tamis.Classifier().test_then_train(X, y, delay=200)
    assert np.mean(guesses[2000:] == y[2000:]) > 0.93


def test_when_labels_stop_it_falls_back_on_the_features():
    X, y = runs(9000, length=200, signal=2.5)
    classifier = trained(X[:6000], y[:6000])
    rates = np.array([np.mean(y[:6000] == label) for label in classifier.classes])
    timeless = classifier.predict_proba(X[6001:]) - rates
    in_stream = classifier.observe(X[6000:], proba=True)[1:] - rates
    telling = np.abs(timeless[:, 0]) > 0.1
    trust = in_stream[telling, 0] / timeless[telling, 0]
    assert trust[0] == pytest.approx(1, abs=0.01)
    assert (np.diff(trust) < 1e-4).all()
    assert trust[-1] > 0.5
    assert classifier.waiting == 0


def test_a_short_delay_still_pays():
    X, y = runs(8000, length=100)
    assert np.mean(tamis.Classifier().test_then_train(X, y, delay=3) == y) > 0.9


@pytest.mark.parametrize("before", [0, 20, 500])
def test_labels_join_by_id_in_any_order_across_a_restart(before):
    X, y = blobs(before + 600)
    rows = pd.DataFrame(X, columns=list("abcd")).assign(at=pd.Timestamp("2024-01-01"), site="x")
    ids = np.array([f"order-{row}" for row in range(len(y))])
    classifier = trained(rows[:before], y[:before])
    classifier.observe(rows[before:], ids=ids[before:])
    classifier = classifier.copy()
    order = before + np.random.default_rng(0).permutation(600)
    assert classifier.label(ids[order], y[order]) == 600
    assert (classifier.rows, classifier.waiting, classifier.waiting_nbytes) == (len(y), 0, 0)
    assert classifier.roles["at"] == "time"
    assert accuracy(classifier, rows, y) > 0.98


@pytest.mark.parametrize("before", [0, 500])
def test_waiting_rows_keep_to_their_budget_and_the_expired_are_counted(before):
    X, y = blobs(2000)
    classifier = trained(X[:before], y[:before], "16KiB", waiting="32KiB")
    classifier.observe(X, ids=np.arange(2000))
    kept = classifier.waiting
    assert kept + classifier.expired == 2000
    assert 16 * 1024 < classifier.waiting_nbytes <= 32 * 1024
    assert len(classifier.to_bytes()) <= classifier.nbytes + classifier.waiting_nbytes
    assert classifier.label(np.arange(2000), y) == kept
    assert classifier.copy().result()["unmatched"] == 2000 - kept


def test_repeated_missing_and_unknown_labels():
    X, y = blobs(500)
    classifier = trained(X, y)
    classifier.observe(X[:4], ids=[1, 2, 2, 3])
    assert (classifier.waiting, classifier.expired) == (3, 1)
    assert classifier.label(["1", 1, 2, 9], [0, 0, None, 0]) == 1
    result = classifier.result()
    assert (result["rows"], result["waiting"], result["unmatched"]) == (501, 2, 2)


def test_a_refused_call_leaves_the_waiting_rows():
    X, y = blobs(1500)
    classifier = trained(X, y, "16KiB")
    classifier.observe(X, ids=range(1500))
    before = classifier.to_bytes()
    for call in (
        lambda: classifier.observe(X, ids=[1]),
        lambda: classifier.observe(X[:1], ids=[None]),
        lambda: classifier.observe(X[:1, :2], ids=[5]),
        lambda: classifier.label([1, 2], [1]),
        lambda: classifier.label(range(1500), X[:, 0]),
        lambda: classifier.test_then_train(X, X[:, 0], delay=5),
        lambda: classifier.test_then_train(X, y, delay=-1),
    ):
        with pytest.raises(tamis.TamisError):
            call()
    assert classifier.to_bytes() == before
