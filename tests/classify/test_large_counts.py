"""A model whose counts are about to pass 2^32 learns exactly as a younger one does."""

import numpy as np
import pytest

import tamis
from tests.classify.streams import accuracy, blobs, trained

FIRST, MORE = 1000, 6000
SHIFT = 2**32 - FIRST - MORE // 2


def aged(shift):
    """Return a model of `FIRST` rows, as if `shift` more of its commonest class had come first."""
    classifier = trained(*blobs(FIRST, spread=1.5), "16KiB")
    model = classifier._model.named
    for name in ("rows", "rows_before_frame", "frame_start", "frame_end", "interval_end"):
        model.control[name] += shift
    for name in ("next_scaling", "next_mark", "right", "majority_right", "last_right"):
        model.state[name] += shift
    for name in ("actual", "predicted", "right"):
        model.classes[name][model.state[0]["majority"]] += shift
    model.mistakes["rows"][0] += shift
    classifier = tamis.from_bytes(classifier.to_bytes())
    classifier._pending.clock = FIRST + shift
    classifier._pending.expired = classifier._pending.unmatched = shift
    return classifier


def in_one_batch(classifier, X, y):
    return classifier, classifier.test_then_train(X, y)


def row_by_row(classifier, X, y):
    guesses = []
    for row, label in zip(X, y, strict=True):
        guesses.append(classifier.predict_one(row, next_in_stream=True))
        classifier.update_one(row, label)
    return classifier, np.array(guesses)


def delayed(classifier, X, y):
    half = len(y) // 2 + 20  # so that the rows held back straddle 2^32
    guesses = classifier.test_then_train(X[:half], y[:half], delay=50)
    classifier = tamis.from_bytes(classifier.to_bytes())
    guesses = np.append(guesses, classifier.test_then_train(X[half:], y[half:], delay=50))
    classifier.flush()
    return classifier, guesses


def by_ticket(classifier, X, y):
    guesses, parts = [], np.array_split(np.arange(len(y)), 47)
    for before, ids in zip([None, *parts], [*parts, None], strict=True):
        if ids is not None:
            guesses.append(classifier.observe(X[ids], ids=ids))
        if before is not None:
            assert classifier.label(before, y[before]) == len(before)
    return classifier, np.concatenate(guesses)


@pytest.mark.parametrize("feed", [in_one_batch, row_by_row, delayed, by_ticket])
def test_rows_cross_two_to_the_32(feed):
    X, y = blobs(MORE, seed=1, spread=1.5)
    y[-1000:] = (y[-1000:] + 1) % 3
    (young, expected), (old, guesses) = (feed(aged(shift), X, y) for shift in (2**30, SHIFT))
    theirs, result = young.result(), tamis.from_bytes(old.to_bytes()).result()
    apart = SHIFT - 2**30

    def totals(scores):
        counts = [sum(each[name] for each in scores["classes"]) for name in ("rows", "right")]
        counts += [scores["history"][-1]["rows"], scores["events"][-1]["rows"]]
        return np.array([*counts, max(cell["rows"] for cell in scores["confusion"])])

    assert guesses.tolist() == expected.tolist()
    assert result["rows"] == SHIFT + FIRST + MORE > 2**32
    assert (totals(result) - totals(theirs)).tolist() == [apart] * 5
    assert old.trace()["rows"][-1].as_py() == young.trace()["rows"][-1].as_py() + apart > 2**32
    assert result["expired"] == result["unmatched"] == SHIFT


def test_an_idle_stretch_past_two_to_the_32_is_still_a_long_delay():
    X, y = blobs(2000, spread=1.5)
    classifier = trained(X[:1000], y[:1000])
    classifier._pending.idle = 2**32 - 500
    classifier = tamis.from_bytes(classifier.to_bytes())
    twin = classifier.copy()
    twin._pending.idle = 10**6
    assert classifier.observe(X[1000:]).tolist() == twin.observe(X[1000:]).tolist()
    assert np.mean(twin.observe(X[1000:]) == twin.predict(X[1000:])) > 0.98


def test_merged_counts_pass_two_to_the_32():
    X, y = blobs(2000)
    classifier = trained(X[:1000], y[:1000])
    for _ in range(23):
        classifier.merge(classifier.copy())
    classifier.update(X[1000:], y[1000:])
    result = classifier.copy().result()
    assert result["rows"] == sum(row["rows"] for row in result["classes"]) == 1000 * 2**23 + 1000
    assert accuracy(classifier, X, y) > 0.98
