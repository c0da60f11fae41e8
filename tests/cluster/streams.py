"""Generated streams with known groups."""

import numpy as np

import tamis

CORNERS = np.array([[0.0, 0.0], [20.0, 0.0], [0.0, 20.0], [20.0, 20.0]])


def around(means, count, seed=0):
    """Return rows around these means, and each row's group."""
    random = np.random.default_rng(seed)
    means = np.asarray(means, float)
    groups = random.integers(len(means), size=count)
    return means[groups] + random.normal(size=(count, means.shape[1])), groups


def mined(rows, memory="16KiB", **options):
    clusterer = tamis.Clusterer(memory, **options)
    clusterer.update(rows)
    return clusterer


def means_of(clusterer, k=None):
    return np.column_stack([column.to_numpy() for column in clusterer.clusters(k).columns[2:]])


def assert_finds(clusterer, means, k=None, within=0.3):
    found = means_of(clusterer, k)
    assert len(found) == len(means)
    gaps = np.abs(np.asarray(means)[:, np.newaxis] - found).max(axis=2)
    assert gaps.min(axis=1).max() < within


def agreement(labels, groups):
    """The share of rows in their group's commonest cluster; 0 if two groups share one."""
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    distinct = len(set(counts.argmax(axis=1))) == len(counts)
    return counts.max(axis=1).sum() / len(groups) * distinct
