"""Small labelled streams with known answers."""

import numpy as np

import tamis


def blobs(rows, classes=3, features=4, seed=0, spread=0.4):
    centres = np.random.default_rng(99).normal(0, 2, (classes, features))
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    return centres[y] + random.normal(0, spread, (rows, features)), y


def quadrants(rows, seed=0):
    """Two classes that no line separates."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return X, (X[:, 0] * X[:, 1] > 0).astype(int)


def runs(rows, length=25, seed=0, signal=0.0):
    """Labels in runs, of which the features say little or nothing."""
    random = np.random.default_rng(seed)
    y = np.cumsum(random.random(rows) < 1 / length) % 2
    return random.normal(size=(rows, 2)) + signal * y[:, None], y


def trained(X, y, memory="64KiB", **options):
    classifier = tamis.Classifier(memory, **options)
    classifier.update(X, y)
    return classifier


def accuracy(classifier, X, y):
    return np.mean(classifier.predict(X) == y)


def faults(rows, rate, signal, seed=0):
    """Return rows, faults at this rate that the first feature foretells, and their chances."""
    random = np.random.default_rng(seed)
    y = (random.random(rows) < rate).astype(int)
    X = random.normal(size=(rows, 4))
    X[:, 0] += signal * y
    odds = rate / (1 - rate) * np.exp(signal * X[:, 0] - signal**2 / 2)
    return X, y, odds / (1 + odds)
