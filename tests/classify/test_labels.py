"""Labels of every kind, and the scores kept on them."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tamis
from tests.classify.streams import blobs, trained

CONTAINERS = {
    "list": lambda y: y.tolist(),
    "floats": lambda y: y.astype(float),
    "column": lambda y: y[:, None],
    "pandas": pd.Series,
    "categorical": lambda y: pd.Series(y, dtype="category"),
    "nullable": lambda y: pd.Series(y, dtype="Int64"),
    "polars": pl.Series,
    "arrow": lambda y: pa.chunked_array([y[:9], y[9:]]),
    "strided": lambda y: np.repeat(y, 2).astype(np.uint8)[::2],
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_gives_the_same_model(container):
    X, y = blobs(400)
    assert trained(X, container(y)).to_bytes() == trained(X, y).to_bytes()


@pytest.mark.parametrize(
    "names", [["007", "NA", "é\n" * 40], [-1, 2**62, 0], [True, False, True], [0.5, 1.5, 2.5]]
)
def test_labels_come_back_as_given(names):
    X, y = blobs(400)
    labels = [names[code] for code in y]
    classifier = trained(X, labels).copy()
    assert classifier.predict(X).tolist() == labels
    assert type(classifier.predict_one(X[0])) is type(names[0])


def test_text_and_integers_that_read_alike_are_one_class():
    X, y = blobs(600)
    classifier = trained(X[:300], y[:300])
    classifier.update(X[300:], y[300:].astype(str))
    assert sorted(classifier.classes) == [0, 1, 2]


@pytest.mark.parametrize("memory", ["12KiB", "64KiB"])
def test_new_classes_come_at_any_time_however_rows_are_batched(memory):
    X, y = blobs(3000, classes=40)
    keep = y <= np.arange(3000) / 50
    X, y = X[keep], np.array([f"class {label}" if label % 7 else None for label in y[keep]])
    whole, parts, single = (tamis.Classifier(memory) for _ in range(3))
    guesses = whole.test_then_train(X, y).tolist()
    cuts = [0, 1, 2, 9, 70, 71, 300, 900, len(y)]
    assert guesses == [g for a, b in pairwise(cuts) for g in parts.test_then_train(X[a:b], y[a:b])]
    for row, label, guess in zip(X, y, guesses, strict=True):
        assert single.predict_one(row, next_in_stream=True) == guess
        single.update_one(row, label)
        assert single.nbytes <= single.memory
    assert whole.to_bytes() == parts.to_bytes() == single.to_bytes()
    assert len(whole.classes) == 34


def test_a_row_with_no_label_is_predicted_and_not_learnt():
    X, y = blobs(1000)
    classifier = tamis.Classifier()
    guesses = classifier.test_then_train(X, np.where(np.arange(1000) % 2, np.nan, y))
    assert classifier.rows == 500
    assert np.mean(guesses[101::2] == y[101::2]) > 0.97


def test_a_prediction_never_sees_its_own_label():
    X, _ = blobs(3000)
    y = np.random.default_rng(1).integers(10, size=3000)
    right = tamis.Classifier().test_then_train(X, y) == y
    assert max(right.mean(), right[:256].mean()) < 0.16


def test_an_empty_model_has_no_answer():
    classifier = tamis.Classifier()
    assert classifier.predict_one([1, 2]) is None
    assert classifier.predict_proba_one([1, 2]) == {}
    assert classifier.observe([[1, 2]]).tolist() == [None]
    with pytest.raises(tamis.InputError, match="not learnt"):
        classifier.predict([[1, 2]])
    assert classifier.test_then_train([[1, 2], [1, 2]], [5, 5]).tolist() == [-1, 5]


def test_probabilities_follow_the_classes_and_are_calibrated():
    X, y = blobs(9000, spread=2.0)
    classifier = trained(X[:6000], y[:6000])
    shares, guesses = classifier.predict_proba(X[6000:]), classifier.predict(X[6000:])
    assert shares.sum(axis=1) == pytest.approx(1)
    assert (np.array(classifier.classes)[shares.argmax(axis=1)] == guesses).all()
    assert shares.max(axis=1).mean() == pytest.approx(np.mean(guesses == y[6000:]), abs=0.04)


@pytest.mark.parametrize("rows", [100, 5000])
def test_the_scores_are_those_of_the_predictions(rows):
    X, y = blobs(rows, spread=2.0)
    classifier = tamis.Classifier()
    guesses, result = classifier.test_then_train(X, y), classifier.result()
    right = guesses == y
    chance = sum(np.mean(y == label) * np.mean(guesses == label) for label in range(3))
    assert result["accuracy"] == pytest.approx(right.mean())
    assert result["kappa"] == pytest.approx((right.mean() - chance) / (1 - chance))
    recalls = [right[y == label].mean() for label in range(3)]
    assert result["balanced_accuracy"] == pytest.approx(np.mean(recalls))
    assert result["baselines"]["last_label"] == pytest.approx(np.sum(y[1:] == y[:-1]) / rows)
    counts, leader, led = Counter(), None, 0
    for label in y:
        led += label == leader
        counts[label] += 1
        leader = label if counts[label] > counts[leader] else leader
    assert result["baselines"]["majority"] == pytest.approx(led / rows)
    confusion = {(cell["actual"], cell["predicted"]): cell["rows"] for cell in result["confusion"]}
    assert confusion == Counter(zip(y[1:], guesses[1:], strict=True))
    for before, stretch in pairwise([{"rows": 0}, *result["history"]]):
        assert stretch["accuracy"] == pytest.approx(right[before["rows"] : stretch["rows"]].mean())
    assert result["history"][-1]["rows"] == rows


@pytest.mark.parametrize("before", [0, 10, 1000])
@pytest.mark.parametrize("rows", [1500, 20_000])
def test_a_measurement_is_no_label(before, rows):
    classifier = trained(*blobs(before))
    state, X = classifier.to_bytes(), blobs(rows)[0]
    with pytest.raises(tamis.BudgetError, match=r"classes, more than .* a measurement or an id"):
        classifier.update(X, X[:, 0])
    assert classifier.to_bytes() == state


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1], "2 rows but 1 labels"),
        ([[1, 2], [3, 4]], "text or an integer"),
        ([np.inf, 1.0], "text or an integer"),
        (None, "give the labels"),
        ("missing", "no column 'missing'"),
        (7, "sequence"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(tamis.InputError, match=message):
        tamis.Classifier().update([[1.0], [2.0]], y)


def test_the_label_column_is_never_a_feature():
    X, y = blobs(400)
    rows = pd.DataFrame(X, columns=list("abcd")).assign(kind=y)
    for classifier in (trained(rows, "kind"), trained(rows, None, target="kind")):
        assert list(classifier.roles) == list("abcd")
        assert (classifier.predict(rows) == y).all()


@pytest.mark.parametrize("rows", [5, 500])
def test_a_huge_label_is_named_as_the_cause(rows):
    classifier = tamis.Classifier(target="fault")
    classifier.update(*blobs(rows))
    with pytest.raises(tamis.BudgetError, match="column 'fault' has 100,000 characters"):
        classifier.update_one([0, 0, 0, 0], "x" * 100_000)
    assert classifier.rows == rows


def test_first_rows_as_dicts_make_the_same_model_as_a_batch():
    X, y = blobs(300)
    rows = [{"a": a, "b": round(9 * b), "c": c if c < 3 else np.nan} for a, b, c, _ in X.tolist()]
    whole, single = tamis.Classifier("8KiB"), tamis.Classifier("8KiB")
    for at, row in enumerate(rows):
        single.update_one(row, y[at])
        if at in (100, 299):
            whole.update(rows[whole.rows : at + 1], y[whole.rows : at + 1])
            assert single.to_bytes() == whole.to_bytes()
