"""The true count lies between the bounds, whatever is done to a model."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis import FrequentItems
from tamis.miners.frequent.hashing import _FIRST
from tests.frequent.naive import as_text, assert_true_bounds, exact, listed, misra_gries, skewed

BUDGETS = st.sampled_from([2048, 4096, 5000, 9000, 40_000])
WEIGHTS = {
    "none": lambda random, count: None,
    "whole": lambda random, count: random.integers(0, 1500, count),
    "wide": lambda random, count: random.lognormal(0, 4, count),
    "tiny": lambda random, count: random.random(count) * 1e-12,
}
STEPS = st.tuples(
    st.sampled_from(["update", "update", "merge", "resize", "reload", "compact", "sorted"]),
    BUDGETS,
    st.sampled_from(list(WEIGHTS)),
)


@given(st.lists(STEPS, min_size=2, max_size=7), BUDGETS, st.booleans(), st.booleans())
def test_bounds_hold_through_any_history(steps, memory, text, published):
    miner, truth = FrequentItems(memory, published=published, interval=1000), Counter()
    for seed, (step, budget, weighting) in enumerate(steps):
        numbers = skewed(2500, seed, 1.1) + 7 * seed
        numbers = np.sort(numbers) if step == "sorted" else numbers
        items = as_text(numbers) if text else numbers.tolist()
        weights = WEIGHTS[weighting](np.random.default_rng(seed), len(items))
        fed = FrequentItems(budget) if step == "merge" else miner
        fed.update(items, weights=weights)
        truth.update(exact(items, weights))
        if step == "merge":
            miner.merge(fed)
        elif step == "resize":
            miner.resize(budget)
        elif step == "reload":
            miner = tamis.from_bytes(miner.to_bytes())
        elif step == "compact":
            miner.compact()
    assert_true_bounds(miner, truth)


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=200))
def test_counts_are_exact_while_the_items_fit(items):
    miner = FrequentItems(interval=16)
    miner.update(items * 2)
    assert listed(miner) == {item: (2 * count,) * 3 for item, count in exact(items).items()}


@pytest.mark.parametrize("memory", ["4KiB", "64KiB"])
def test_a_long_stream_keeps_its_favourites_nearly_exact(memory):
    numbers = skewed(600_000, 0, 1.1, 10**6)
    miner = FrequentItems(memory)
    miner.update(numbers)
    truth = exact(numbers.tolist())
    assert_true_bounds(miner, truth)
    top = miner.top(10).to_pylist()
    assert [row["item"] for row in top] == [item for item, _ in truth.most_common(10)]
    assert all(row["upper"] - row["lower"] <= 0.01 * row["count"] for row in top)


def test_a_flat_stream_still_has_candidates():
    miner = FrequentItems("4KiB")
    miner.update(np.arange(100_000))
    top = miner.top(10).to_pylist()
    assert len(top) == 10
    assert all(row["lower"] == 1 < row["upper"] for row in top)


def test_a_late_favourite_wins_a_counter():
    miner = FrequentItems("4KiB")
    miner.update(skewed(200_000, 0))
    miner.update(np.full(100_000, -1))
    best = miner.top(1).to_pylist()[0]
    assert best["item"] == -1
    assert abs(best["count"] - 100_000) <= 255


def test_counts_pass_32_bits_exactly():
    miner = FrequentItems("4KiB")
    miner.update([7], weights=[2**32 - 5])
    miner.update([7] * 10 + list(range(100, 5000)))
    for _ in range(3):
        miner.merge(miner)
    miner = tamis.from_bytes(miner.to_bytes())
    assert miner.estimate(7) == (8 * (2**32 + 5),) * 3


def test_items_that_share_one_cell_keep_the_worst_case_guarantee():
    # With these four bytes the fixed hash multiplies by zero, whatever the other four are.
    numbers = np.arange(200_000) << 32 | _FIRST & 2**32 - 1
    numbers[::50] = 1
    miner = FrequentItems("16KiB")
    miner.update(numbers)
    assert_true_bounds(miner, exact(numbers.tolist()))
    assert miner.result()["unlisted"] <= 3 * len(numbers) / miner.counters
    assert miner.top(1)["item"].to_pylist() == [1]


def capacity(**options):
    """Count distinct numbers until one does not simply get a counter."""
    probe = FrequentItems("4KiB", **options)
    while probe.counters == probe.rows:
        probe.update([probe.rows])
    return probe.rows - 1


def test_the_published_rule_is_misra_gries():
    numbers = skewed(5000, 1).tolist()
    miner = FrequentItems("4KiB", published=True)
    miner.update(numbers)
    counts = {item: count for item, (count, _, _) in listed(miner).items()}
    assert counts == misra_gries(numbers, capacity(published=True))


@pytest.mark.parametrize("published", [False, True])
def test_the_timed_reset_frees_the_rarest_counters(published):
    miner = FrequentItems("4KiB", interval=2000, published=published)
    miner.update(skewed(1500, 0))
    while miner.counters < capacity(interval=2000, published=published):
        miner.update([-miner.rows], weights=[300 + miner.rows % 7])
    before = listed(miner)
    miner.update([1] * 2001)
    after = listed(miner)
    assert 0 < len(after) < len(before)
    assert max(before[item][2] for item in before.keys() - after) <= min(
        before[item][2] for item in after
    )


def test_the_threshold_follows_the_rate_of_new_items():
    miner = FrequentItems("16KiB")
    miner.update(np.arange(300_000))
    rushed = np.mean(miner.trace()["threshold"].to_pylist())
    miner.update(np.zeros(300_000, int))
    assert rushed > 2 * miner.trace()["threshold"].to_pylist()[-1]


@pytest.mark.parametrize("share", [0.002, 0.01, 0.05])
def test_above_a_share_errs_only_on_the_side_asked_for(share):
    numbers = np.sort(skewed(50_000, 2, 1.1))[::-1]
    miner = FrequentItems("32KiB")
    miner.update(numbers)
    truly = {item for item, count in exact(numbers.tolist()).items() if count > share * 50_000}
    assert truly
    assert set(miner.above(share)["item"].to_pylist()) >= truly
    assert set() < set(miner.above(share, certain=True)["item"].to_pylist()) <= truly


@pytest.mark.parametrize("window", [None, 40_000])
def test_too_small_a_share_names_a_budget_that_answers_it(window):
    items = as_text(np.random.default_rng(0).integers(20_000, size=60_000))
    miner = FrequentItems("8KiB", window=window)
    miner.update(items)
    with pytest.raises(tamis.BudgetError, match="budget needed") as refusal:
        miner.above(0.0005)
    larger = FrequentItems(re.search(r"needed is (\S+)\. ", str(refusal.value))[1], window=window)
    larger.update(items)
    assert larger.above(0.0005).num_rows == 0


def test_unseen_rows_scale_the_count_and_keep_the_bounds():
    numbers = skewed(40_000, 3)
    miner = FrequentItems("8KiB")
    miner.update(numbers[::4])
    miner.add_unseen(30_000)
    truth = exact(numbers.tolist())
    assert_true_bounds(miner, truth)
    assert miner.rows == 10_000
    assert miner.estimate(1).count == pytest.approx(truth[1], rel=0.05)
    with pytest.raises(tamis.InputError, match="unseen"):
        miner.above(0.1)
