"""Concepts that are rules, and concepts that come back."""

import numpy as np
import pytest

import tamis
from tests.classify.streams import accuracy, trained


def by_rule(X, first=0):
    a, b, c, d = X[:, first : first + 4].T
    return np.where(a > 0.3, b > -0.5, (c > 0.4) & (d < 1)).astype(int)


def by_plane(X, seed):
    return (X @ np.random.default_rng(seed).normal(size=X.shape[1]) > 0).astype(int)


def by_cells(X, seed):
    centres = np.random.default_rng(seed).normal(size=(12, 2))
    return np.square(X[:, None] - centres).sum(axis=2).argmin(axis=1) % 3


def test_finds_a_rule_among_forty_useless_columns():
    X = np.random.default_rng(0).normal(size=(22_000, 44))
    classifier = trained(X[:20_000], by_rule(X[:20_000]))
    assert accuracy(classifier, X[20_000:], by_rule(X[20_000:])) > 0.96


def test_finds_the_few_codes_that_matter_in_a_column_that_is_mostly_zero():
    random = np.random.default_rng(0)
    codes = np.where(random.random(40_000) < 0.2, random.integers(1, 20, 40_000), 0)
    X, y = np.column_stack([codes, random.normal(size=(40_000, 20))]), np.isin(codes, [4, 11, 12])
    classifier = trained(X[:35_000], y[:35_000])
    assert classifier.predict(X[35_000:][y[35_000:]]).mean() > 0.9


def test_merging_and_resizing_keep_the_rules():
    X = np.random.default_rng(0).normal(size=(32_000, 24))
    y, unseen = by_rule(X), (X[30_000:], by_rule(X[30_000:]))
    merged = trained(X[:300] * 3 + 1, by_rule(X[:300] * 3 + 1))
    merged.merge(trained(X[300:30_000], y[300:30_000]))
    assert accuracy(merged, *unseen) > 0.96
    merged.resize("256KiB")
    assert accuracy(merged, *unseen) > 0.96


@pytest.mark.parametrize(("concept", "width"), [(by_rule, 12), (by_plane, 15), (by_cells, 2)])
def test_a_concept_that_returns_is_recalled(concept, width):
    X = np.random.default_rng(0).normal(size=(6, 3000, width))
    y = [concept(rows, 4 * number) for rows, number in zip(X, [0, 1, 0, 2, 1, 0], strict=True)]
    classifier, errors = tamis.Classifier(), []
    for rows, labels in zip(X, y, strict=True):
        errors.append(np.mean((classifier.test_then_train(rows, labels) != labels)[60:400]))
        classifier = tamis.from_bytes(classifier.to_bytes())
    assert classifier.result()["recalls"] == 3
    assert np.mean([errors[2], errors[4], errors[5]]) < 0.7 * np.mean([errors[1], errors[3]])


def test_a_shelved_concept_follows_the_scale():
    X = np.random.default_rng(0).normal(size=(3, 5000, 6))
    X[1, 500:] = X[1, 500:] * 3 + 2
    classifier = trained(X[0], by_rule(X[0]))
    classifier.update(X[1], 1 - by_rule(X[1]))
    classifier.update(X[2, :150], by_rule(X[2, :150]))
    assert classifier.result()["recalls"] == 1
    assert accuracy(classifier, X[2], by_rule(X[2])) > 0.95


def test_a_merged_model_has_no_history_from_before_the_merge():
    X = np.random.default_rng(0).normal(size=(3000, 4))
    y = by_rule(X)
    merged = trained(X[:1000], y[:1000])
    merged.merge(trained(X[1000:2000], y[1000:2000]))
    assert merged.result()["history"] == []
    right, result = merged.test_then_train(X[2000:], y[2000:]) == y[2000:], merged.result()
    start = result["history_start"]
    for stretch in result["history"]:
        expected = right[start - 2000 : (start := stretch["rows"]) - 2000].mean()
        assert stretch["accuracy"] == pytest.approx(expected)
    assert start == 3000
