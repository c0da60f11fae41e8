"""Streams whose truth is known."""

import numpy as np


def friedman(count, seed=0, noise=1.0, columns=10):
    """Friedman's first function: five columns matter, and the rest are noise."""
    random = np.random.default_rng(seed)
    X = random.random((count, columns))
    truth = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    truth += 10 * X[:, 3] + 5 * X[:, 4]
    return X, truth + random.normal(0, noise, count), truth


def error(predictions, truth):
    return np.abs(predictions - truth).mean()
