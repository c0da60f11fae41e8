"""Slow, obvious twins of the kernels, and the streams and checks that the tests share."""

import math
from collections import Counter
from itertools import combinations

import numpy as np

EPOCH = 1_700_000_000


def skewed(count, seed, exponent=1.2, distinct=3000):
    return np.random.default_rng(seed).zipf(exponent, count) % distinct


def as_text(numbers):
    """Text on both sides of the 15 bytes that a record holds inline."""
    return [f"é{number}" + "-" * (number % 29) for number in numbers.tolist()]


def exact(items, weights=None):
    counts = Counter()
    for row, item in enumerate(items):
        counts[item] += 1 if weights is None else weights[row]
    return counts


def in_window(items, times, window, weights=None):
    kept = np.flatnonzero(np.asarray(times) > max(times) - window)
    return exact([items[row] for row in kept], None if weights is None else weights[kept])


def faded(items, times, half_life, now=None):
    return exact(items, 0.5 ** (((now or max(times)) - np.asarray(times)) / half_life))


def misra_gries(items, capacity):
    counters = {}
    for item in items:
        if item in counters or len(counters) < capacity:
            counters[item] = counters.get(item, 0) + 1
        else:
            counters = {held: count - 1 for held, count in counters.items() if count > 1}
    return counters


def near_counters(vectors, tolerance, halfway=False):
    """Return (mean, count) for each counter, with unlimited room."""
    counters = []
    for vector in vectors:
        distances = [math.dist(vector, mean) for mean, _ in counters]
        if distances and min(distances) <= tolerance:
            nearest = distances.index(min(distances))
            mean, count = counters[nearest]
            counters[nearest] = mean + (vector - mean) / (2 if halfway else count + 1), count + 1
        else:
            counters.append((vector, 1))
    return counters


def pair_counts(baskets):
    return Counter(pair for basket in baskets for pair in combinations(sorted(set(basket)), 2))


def listed(miner):
    """Return (count, lower, upper) by item, for every counter."""
    rows = miner.top(10**6).to_pylist()
    return {row["item"]: (row["count"], row["lower"], row["upper"]) for row in rows}


def assert_true_bounds(miner, truth):
    answers = listed(miner)
    for item, (count, lower, upper) in answers.items():
        assert lower <= truth[item] <= upper, item
        assert lower <= count <= upper, item
    others = [item for item, _ in truth.most_common() if item not in answers]
    assert not others or truth[others[0]] <= miner.result()["unlisted"]
    for item in others[:20] + others[20::50] + list(answers)[:3]:
        _, lower, upper = miner.estimate(item)
        assert lower <= truth[item] <= upper, item
    assert miner.total.lower <= truth.total() * (1 + 1e-9)
    assert miner.total.upper >= truth.total() * (1 - 1e-9)
    assert len(miner.to_bytes()) <= miner.nbytes <= miner.memory
