"""Pairs and association rules."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis import FrequentItems
from tests.frequent.naive import as_text, assert_true_bounds, exact, pair_counts, skewed

MONDAY = np.datetime64("2024-01-01T00:00")


def shopping(count, seed):
    sizes = np.random.default_rng(seed).integers(0, 7, count)
    items = iter(as_text(skewed(sizes.sum(), seed, 1.4, 300)))
    return [[next(items) for _ in range(size)] for size in sizes]


def counted(baskets, memory="64KiB", time=None, **options):
    miner = FrequentItems(memory, baskets=True, **options)
    miner.update(baskets, time=time)
    return miner


@given(st.lists(st.lists(st.integers(-3, 8), max_size=6), min_size=1, max_size=40))
def test_rules_are_those_of_the_definitions(baskets):
    singles = exact([item for basket in baskets for item in set(basket)])
    expected = {}
    for pair, count in pair_counts(baskets).items():
        for first, second in (pair, pair[::-1]):
            confidence = count / singles[first]
            lift = confidence * len(baskets) / singles[second]
            expected[first, second] = pytest.approx((count / len(baskets), confidence, lift))
    found = {
        (rule["antecedent"], rule["consequent"]): (
            rule["support"],
            rule["confidence"],
            rule["lift"],
        )
        for rule in counted(baskets).rules().to_pylist()
    }
    assert found == expected


@pytest.mark.parametrize("window", [None, 2000])
def test_bounds_of_pairs_and_items_hold_in_a_small_budget(window):
    first, second = shopping(6000, 0), shopping(3000, 1)
    miner = counted(first, "16KiB", window=window)
    miner.merge(counted(second, "8KiB", window=window))
    baskets = first[-(window or 0) :] + second[-(window or 0) :]
    truth, pairs = pair_counts(baskets), miner.pairs(None).to_pylist()
    assert all(row["lower"] <= truth[row["first"], row["second"]] <= row["upper"] for row in pairs)
    assert (pairs[0]["first"], pairs[0]["second"]) == truth.most_common(1)[0][0]
    singles = exact([item for basket in baskets for item in set(basket)])
    singles.total = lambda: len(baskets)
    assert_true_bounds(miner, singles)


@given(
    st.integers(0, 99),
    st.sampled_from(
        [{}, {"window": 700}, {"half_life": 400}, {"per": "hour"}, {"published": True}]
    ),
    st.sampled_from([0, 0.2, 0.6]),
    st.sampled_from(["whole", "weighted", "sampled", "merged"]),
)
def test_confidence_and_lift_lie_within_their_bounds(seed, options, floor, how):
    baskets, random = shopping(1500, seed), np.random.default_rng(seed)
    hours = random.integers(3, size=1500) * ("per" in options)
    weights = random.lognormal(size=1500) if how == "weighted" else np.ones(1500)
    time, miner = MONDAY + hours.astype("m8[h]"), FrequentItems("8KiB", baskets=True, **options)
    cut = 1500 if how in ("whole", "weighted") or options.keys() & {"window", "half_life"} else 1400
    miner.update(baskets[:cut], time[:cut], weights[:cut])
    if how == "merged" and cut < 1500:
        miner.merge(counted(baskets[cut:], "4KiB", time[cut:], **options))
    else:
        miner.add_unseen(1500 - cut)
    age = np.arange(1500)[::-1]
    weights *= (age < options.get("window", 1500)) * 0.5 ** (age / options.get("half_life", np.inf))
    holds = cache(lambda item: np.array([item in basket for basket in baskets]))
    for rule in miner.rules(12, min_support=floor / 20, min_confidence=floor).to_pylist():
        own = weights * (hours == rule.get("hour", 0))
        first, second = holds(rule["antecedent"]), holds(rule["consequent"])
        confidence = own[first & second].sum() / own[first].sum()
        for name, true in (
            ("confidence", confidence),
            ("lift", confidence * own.sum() / own[second].sum()),
        ):
            lower, upper = rule[f"{name}_lower"], rule[f"{name}_upper"]
            assert lower <= rule[name] <= upper
            assert lower * (1 - 1e-12) <= true <= upper * (1 + 1e-12)
        assert confidence >= floor
        assert own[first & second].sum() / own.sum() >= floor / 20


def test_a_rule_that_the_budget_cannot_vouch_for_is_left_out_and_counted():
    baskets = shopping(4000, 0)
    tight, ample = (counted(baskets, memory).result(10**6) for memory in ("4KiB", "1MiB"))
    assert tight["rules"]
    assert all(r["confidence_upper"] - r["confidence_lower"] <= 0.3 for r in tight["rules"])
    assert (tight["unsure_rules"] > 0, ample["unsure_rules"]) == (True, 0)
    assert all(rule["lift_lower"] == rule["lift_upper"] for rule in ample["rules"])


@pytest.mark.parametrize(("orders", "again"), [([0, 1, 2, 0, 1, 2], 3), ([0, 0, 1, 1, 2, 2], 0)])
def test_an_order_whose_rows_are_apart_is_named(run, tmp_path, orders, again):
    lines = (f"{order},item{row}\n" for row, order in enumerate(orders))
    (tmp_path / "in.csv").write_text("order,product\n" + "".join(lines))
    words = "frequent", tmp_path / "in.csv", "--item", "product", "--basket-id", "order"
    assert run(*words, "--json").json()["basket_id"]["again"] == again
    assert ("Sort the rows by order" in run(*words).out) == bool(again)


@pytest.mark.parametrize("form", [pa.array, pl.Series, pd.Series, iter, lambda b: map(set, b)])
def test_every_form_of_baskets_gives_the_same_model(form):
    baskets = shopping(500, 0)
    assert counted(form(baskets), "8KiB").to_bytes() == counted(baskets, "8KiB").to_bytes()


def test_rules_are_filtered_and_the_best_supported_come_first():
    miner = counted([["tea", "milk"]] * 6 + [["tea"]] * 3 + [["jam", "bread"], None])
    rules = miner.rules(min_support=0.2, min_confidence=0.7).to_pylist()
    assert [(rule["antecedent"], rule["confidence"]) for rule in rules] == [("milk", 1.0)]
    assert miner.rules()["antecedent"].to_pylist() == ["milk", "tea", "bread", "jam"]
    assert (miner.rows, miner.missing) == (10, 1)


def test_rules_by_hour_and_weekday_follow_the_time_zone():
    times = MONDAY + np.arange(7 * 24 * 4) * np.timedelta64(15, "m")
    times = pa.array(times.astype("M8[s]"), pa.timestamp("s", "UTC"))
    evening = (np.arange(len(times)) // 4 % 24) == 23
    baskets = [["beer", "crisps"] if late else ["beer"] for late in evening]
    by_hour = counted(baskets, time=times, per="hour", timezone="Asia/Tokyo")
    assert [(r["hour"], r["confidence"], r["count"]) for r in by_hour.rules().to_pylist()] == [
        (8, 1.0, 28)
    ] * 2
    assert by_hour.estimate("beer") == (len(times),) * 3
    by_day = counted(baskets[:96], time=times[:96], per="weekday", timezone="Asia/Tokyo")
    assert by_day.pairs().select(["weekday", "support"]).to_pylist() == [
        {"weekday": "Tuesday", "support": 4 / 36}
    ]


def test_large_baskets_are_counted_a_few_at_a_time():
    miner = counted([range(300)] * 4 + [[1, 2]], "8MiB")
    assert miner.pairs(None).num_rows == 300 * 299 // 2
    assert miner.pairs(1).select(["first", "second", "count"]).to_pylist() == [
        {"first": 1, "second": 2, "count": 5}
    ]


def test_what_is_no_basket_is_refused():
    miner = counted([["a"]])
    for baskets, cause in [(["ab"], "list of items"), ([as_text(np.arange(1001))], "1,001 items")]:
        with pytest.raises(tamis.InputError, match=cause):
            miner.update(baskets)
    assert miner.rows == 1
    with pytest.raises(tamis.InputError, match="counts baskets"):
        FrequentItems().rules()


@pytest.mark.parametrize("options", [{}, {"window": 300}, {"half_life": 100}])
@pytest.mark.parametrize("item", [int, str, lambda number: "x" * number])
def test_single_baskets_give_the_model_of_a_batch(options, item):
    random = np.random.default_rng(0)
    sizes = random.integers(7, size=1000)
    baskets = [list(map(item, random.integers(40, size=size).tolist())) for size in sizes]
    whole, singly = (tamis.FrequentItems("32KiB", baskets=True, **options) for _ in range(2))
    whole.update(baskets)
    for basket in baskets:
        singly.update_one(basket)
        assert singly.nbytes <= singly.memory
    assert singly.to_bytes() == whole.to_bytes()
