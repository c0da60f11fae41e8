"""Slow, obvious twins of the detector's kernels, in NumPy's doubles."""

import numpy as np


def moments(signals):
    """Return what a gauge learns from signals: mean, variance, high and low."""
    signals = signals[np.isfinite(signals)]
    earlier_means = np.cumsum(signals)[:-1] / np.arange(1, len(signals))
    variance = ((signals[1:] - earlier_means) ** 2).sum() / len(signals)
    return signals.mean(), variance, signals.max(), signals.min()


def distances(point, sample, entries, weights, numbers):
    """Return the distance to the nearest row, the nearest sampled, and the mean over lanes."""

    def to(rows):
        gaps = np.abs(rows - point)
        gaps[:, numbers:] = gaps[:, numbers:] > 0
        return np.sqrt((np.minimum(gaps * weights, 4) ** 2).sum(axis=1))

    lanes = to(sample).reshape(-1, 16)
    nearest = to(np.concatenate([sample, entries])).min()
    return nearest, lanes.min(), lanes.min(axis=0).mean()


def implied(sample, row, at):
    """Return the least-squares prediction of one column from the others."""
    others = np.column_stack([np.delete(sample, at, axis=1), np.ones(len(sample))])
    return np.append(np.delete(row, at), 1) @ np.linalg.lstsq(others, sample[:, at])[0]


def ranges(rows, span):
    """Return the least and greatest of each column in each stretch."""
    stretches = [rows[start : start + span] for start in range(0, len(rows), span)]
    return np.array([[np.nanmin(one, axis=0), np.nanmax(one, axis=0)] for one in stretches])
