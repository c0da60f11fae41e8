"""Calibrated probabilities, rare classes, weights and decisions."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss, precision_score, recall_score

import tamis
from tests.classify.streams import blobs, faults, quadrants, runs, trained


def base_rate_loss(y, delay):
    """Return the log loss of the base rates of the labels that had come by each row."""
    seen = np.eye(y.max() + 1)[y[: -delay - 1]].cumsum(axis=0) + 0.5
    return log_loss(y[delay + 1 :], seen / seen.sum(axis=1, keepdims=True))


def in_order(classifier, shares):
    return shares[:, np.argsort(classifier.classes)]


@pytest.mark.parametrize("delay", [0, 500])
@pytest.mark.parametrize("signal", [0, 2.5])
def test_a_fault_in_ten_thousand_rows_is_expected_as_often_as_it_comes(signal, delay):
    X, y, _ = faults(250_000, 1e-4, signal)
    classifier = tamis.Classifier("16KiB")
    shares = in_order(classifier, classifier.test_then_train(X, y, delay=delay, proba=True))
    assert shares[20_000:, 1].sum() == pytest.approx(y[20_000:].sum(), rel=0.4)
    assert classifier.predict_proba(X[:50_000])[:, 1].mean() == pytest.approx(y.mean(), rel=0.5)
    most = 0.95 if signal else 1.02
    assert log_loss(y[delay + 1 :], shares[delay + 1 :]) < most * base_rate_loss(y, delay)


def test_probabilities_are_near_the_true_ones():
    X, y, true = faults(30_000, 0.2, 1.5)
    classifier = trained(X[:20_000], y[:20_000])
    shares = in_order(classifier, classifier.predict_proba(X[20_000:]))[:, 1]
    assert log_loss(y[20_000:], shares) < 1.03 * log_loss(y[20_000:], true[20_000:])
    for part in np.array_split(np.argsort(shares), 5):
        assert shares[part].mean() == pytest.approx(true[20_000:][part].mean(), abs=0.05)


def turning():
    X, y = quadrants(20_000)
    return X, y ^ (np.arange(len(y)) // 700 % 2)


@pytest.mark.parametrize("delay", [0, 3, 100, 1000, 5000])
@pytest.mark.parametrize("stream", [lambda: runs(20_000), lambda: faults(20_000, 0.3, 0), turning])
def test_no_delay_makes_the_log_loss_worse_than_the_base_rates(stream, delay):
    X, y, *_ = stream()
    classifier = tamis.Classifier("16KiB")
    shares = in_order(classifier, classifier.test_then_train(X, y, delay=delay, proba=True))
    assert log_loss(y[delay + 1 :], shares[delay + 1 :]) < 1.03 * base_rate_loss(y, delay)


@pytest.mark.parametrize("delay", [0, 30])
def test_the_scores_are_those_of_the_answers(delay):
    X, y, _ = faults(20_000, 0.03, 2.0)
    classifier, twin = (tamis.Classifier(threshold=0.2) for _ in range(2))
    shares = classifier.test_then_train(X, y, delay=delay, proba=True)[delay + 1 :]
    guesses, y = twin.test_then_train(X, y, delay=delay)[delay + 1 :], y[delay + 1 :]
    classifier.flush()
    shares, result = in_order(classifier, shares), classifier.result()
    assert ((shares[:, 1] >= 0.2) == guesses)[1000:].all()
    assert result["rarest"] == 1
    assert result["log_loss"] == pytest.approx(log_loss(y, shares), rel=0.01)
    assert result["precision"] == pytest.approx(precision_score(y, guesses))
    assert result["recall"] == pytest.approx(recall_score(y, guesses), abs=0.005)
    assert result["average_precision"] == pytest.approx(
        average_precision_score(y, shares[:, 1]), abs=0.01
    )


def test_every_call_gives_the_same_probabilities():
    X, y = blobs(700, spread=2.5)
    whole = tamis.Classifier().test_then_train(X, y, proba=True)
    single, observing = trained(X[:20], y[:20]), trained(X[:20], y[:20])
    for at in range(20, 700):
        shares = single.predict_proba_one(X[at], next_in_stream=True)
        assert list(shares.values()) == pytest.approx(whole[at])
        assert observing.observe(X[at : at + 1], [at], proba=True)[0] == pytest.approx(whole[at])
        single.update_one(X[at], y[at])
        observing.label([at], y[at : at + 1])


def test_a_class_that_is_yet_to_come_is_not_impossible():
    X, y = blobs(1000)
    y[900] = 7
    shares = tamis.Classifier().test_then_train(X, y, proba=True)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert shares[0] == pytest.approx(0.25)
    assert shares[900, 3] == pytest.approx(0.5 / 900, rel=0.01)


def test_class_weights_move_the_decisions_and_not_the_probabilities():
    X, y, _ = faults(8000, 0.02, 2.0)
    plain = trained(X, y)
    shares = in_order(plain, plain.predict_proba(X))
    for weights, cost in (({1: 20}, 20), ("balanced", (y == 0).sum() / y.sum())):
        plain.decide_by(class_weights=weights)
        again = tamis.from_bytes(plain.to_bytes())
        assert (in_order(again, again.predict_proba(X)) == shares).all()
        assert (again.predict(X) == (cost * shares[:, 1] > shares[:, 0])).all()
    assert trained(X, y, class_weights={"1": 20}).result()["recall"] > 2 * plain.result()["recall"]


@pytest.mark.parametrize("delay", [0, 20])
def test_row_weights_undo_a_thinning_of_the_common_class(delay):
    X, y, true = faults(100_000, 0.02, 1.5)
    kept = (y == 1) | (np.arange(len(y)) % 10 == 0)
    classifier = tamis.Classifier()
    classifier.test_then_train(X[kept], y[kept], delay=delay, weights=np.where(y[kept], 1, 10))
    shares = in_order(classifier, classifier.predict_proba(X[:20_000]))[:, 1]
    assert shares.mean() == pytest.approx(0.02, rel=0.25)
    assert np.corrcoef(shares, true[:20_000])[0, 1] > 0.9


def test_light_rows_hardly_count_and_those_of_no_weight_not_at_all():
    X, y = quadrants(6000)
    lies = np.random.default_rng(1).random(6000) < 0.6
    classifier = tamis.Classifier()
    classifier.update(X, y ^ lies, weights=np.where(lies, 0.01, 1))
    assert np.mean(classifier.predict(X) == y) > 0.95
    classifier.update(X[:2], ["never", 0], weights=[0, 1])
    assert (classifier.rows, sorted(classifier.classes)) == (6001, [0, 1])


def test_weights_give_the_same_model_however_rows_are_batched():
    X, y = blobs(600, spread=2.0)
    weights, whole, single = np.arange(600) % 4 * 1.5, tamis.Classifier(), tamis.Classifier()
    whole.update(X, y, weights=weights)
    for row, label, weight in zip(X, y, weights, strict=True):
        single.update_one(row, label, weight)
    assert single.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1], ["a", "b"], [1, np.inf]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(tamis.InputError, match="weight"):
        tamis.Classifier().update([[1], [2]], ["a", "b"], weights=weights)


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 1},
        {"threshold": "high"},
        {"class_weights": {"a": 0}},
        {"class_weights": "even"},
    ],
)
def test_bad_decisions_are_refused(options):
    with pytest.raises(tamis.InputError, match=r"threshold|weight"):
        tamis.Classifier(**options)


def test_a_rare_class_keeps_its_prototypes_in_a_small_budget():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100_000, 3)), random.integers(2, size=100_000)
    X[100:2100:200], y[100:2100:200] = random.normal(2, 0.2, (10, 3)), 2
    classifier = trained(X, y, "8KiB")
    assert 2 in classifier.explain([2, 2, 2])["label"].to_pylist()
