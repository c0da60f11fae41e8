"""Near numbers and vectors share a counter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis import FrequentItems
from tests.frequent.naive import near_counters

MODES = np.array([[0.0, 0.0], [10.0, 0.0], [10.0, 50.0]])


def readings(count, seed):
    """Three tight modes in sparse noise, and how many rows each mode has."""
    random = np.random.default_rng(seed)
    modes = random.choice(4, count, p=[0.4, 0.25, 0.15, 0.2])
    vectors = random.uniform(100, 1e5, (count, 2))
    near = modes < 3
    vectors[near] = MODES[modes[near]] + random.uniform(-0.2, 0.2, (near.sum(), 2))
    return vectors, np.bincount(modes)[:3]


def assert_modes(miner, counts):
    top = miner.top(3).to_pydict()
    assert np.allclose(top["item"], MODES, atol=0.1)
    assert (top["lower"] <= counts).all()
    assert (counts <= top["upper"]).all()


@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_counters_are_those_of_the_obvious_method(seed, width, published):
    vectors = np.random.default_rng(seed).normal(size=(200, width))
    miner = FrequentItems(tolerance=0.6, published=published)
    miner.update(vectors)
    top = miner.top(1000).to_pydict()
    found = sorted(zip(top["count"], np.reshape(top["item"], (-1, width)).tolist(), strict=True))
    expected = sorted((n, list(mean)) for mean, n in near_counters(vectors, 0.6, published))
    assert [count for count, _ in found] == [count for count, _ in expected]
    assert np.allclose([mean for _, mean in found], [mean for _, mean in expected])


def test_modes_survive_noise_merging_and_resizing():
    (first, first_counts), (second, second_counts) = readings(20_000, 0), readings(9000, 1)
    miner, other = FrequentItems("4KiB", tolerance=1), FrequentItems("16KiB", tolerance=1)
    miner.update(first)
    other.update(second.tolist())
    assert_modes(miner, first_counts)
    other.resize("5KiB")
    miner.merge(other)
    assert_modes(tamis.from_bytes(miner.to_bytes()), first_counts + second_counts)


def test_a_window_joins_the_means_of_its_panes():
    (old, _), (new, counts) = readings(9000, 0), readings(3000, 1)
    miner = FrequentItems(tolerance=1, window=3000)
    miner.update(np.r_[old + 20, new])
    assert_modes(miner, counts)


def test_a_counter_sits_at_the_weighted_mean():
    miner = FrequentItems(tolerance=0.5)
    miner.update([20.0, 20.4, None, float("inf"), 25], weights=[3, 1, 1, 1, 1])
    assert miner.top().to_pydict()["item"] == pytest.approx([20.1, 25])
    assert (miner.estimate(19.7), miner.estimate(22), miner.missing) == ((4, 4, 4), (0, 0, 0), 2)


def test_text_and_other_widths_are_refused():
    miner = FrequentItems(tolerance=1)
    miner.update([[1.0, 2.0]])
    with pytest.raises(tamis.InputError, match="needs numbers"):
        miner.update(["a"])
    with pytest.raises(tamis.InputError, match="this model's items"):
        miner.update([[1.0, 2.0, 3.0]])
    with pytest.raises(tamis.BudgetError, match="least that would do"):
        FrequentItems("4KiB", tolerance=1).update(np.zeros((1, 1000)))
