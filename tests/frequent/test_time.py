"""Windows and fading."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis import FrequentItems
from tamis.miners.frequent.task import FrequentTask
from tests.frequent.naive import (
    EPOCH,
    as_text,
    assert_true_bounds,
    exact,
    faded,
    in_window,
    listed,
    skewed,
)

BUDGETS = st.sampled_from([4096, 7000, 30_000, 200_000])
SEEDS = st.integers(0, 10**6)
YEAR = 365 * 86400


def stream(seed, count=4000, disorder=0, gaps=0):
    """Return items and times of about a row a second. Nothing is out of order across a gap."""
    random = np.random.default_rng(seed)
    times = EPOCH + np.arange(count) + random.integers(0, disorder + 1, count)
    for start in random.integers(1, count // 50, gaps) * 50:
        times[start:] += random.integers(3000)
    return as_text(skewed(count, seed) + np.arange(count) // 900), times


@given(SEEDS, BUDGETS, BUDGETS, st.sampled_from([0, 40, 900]), st.booleans())
def test_window_bounds_hold_under_disorder_and_resizing(seed, memory, later, disorder, weighted):
    items, times = stream(seed, disorder=disorder, gaps=3 * (disorder < 100))
    weights = np.random.default_rng(seed).lognormal(size=len(items)) if weighted else None
    miner = FrequentItems(memory, window="10m")
    for start, stop in [(0, 1500), (1500, 3800), (3800, 4000)]:
        part = slice(start, stop)
        miner.update(items[part], times[part], None if weights is None else weights[part])
        assert_true_bounds(miner, in_window(items[:stop], times[:stop], 600, weights))
        miner.resize(later if start else memory // 2 + 2048)
        assert_true_bounds(miner, in_window(items[:stop], times[:stop], 600, weights))
    assert miner.rows + miner.late == len(items)


@given(SEEDS, BUDGETS, BUDGETS, st.integers(0, 900))
def test_merged_windows_end_at_the_newest_row_of_either(seed, memory, other_memory, lag):
    (items, times), (others, other_times) = stream(seed), stream(seed + 1, disorder=30)
    miner, other = FrequentItems(memory, window="10m"), FrequentItems(other_memory, window="10m")
    miner.update(items[:3500], times[:3500])
    other.update(others, other_times - lag)
    miner.merge(other)
    both = others + items, np.r_[other_times - lag, times]
    assert_true_bounds(miner, in_window(both[0][:7500], both[1][:7500], 600))
    miner = tamis.from_bytes(miner.to_bytes())
    miner.update(items[3500:], times[3500:])
    assert_true_bounds(miner, in_window(*both, 600))


@given(SEEDS, BUDGETS, st.sampled_from([1, 2, 7, 100, 999, 5000]))
def test_a_window_of_rows_and_its_merge(seed, memory, window):
    items, others = stream(seed)[0], stream(seed + 1, 1234)[0]
    miner, other = FrequentItems(memory, window=window), FrequentItems("9KiB", window=window)
    miner.update(items)
    other.update(others)
    assert_true_bounds(miner, exact(items[-window:]))
    miner.merge(other)
    assert_true_bounds(miner, exact(items[-window:] + others[-window:]))


@given(SEEDS, BUDGETS, st.sampled_from([3, 50, 2000]), st.sampled_from([0, 20]))
def test_fading_bounds_hold_through_gaps_merges_and_resizing(seed, memory, half_life, disorder):
    (items, times), (others, other_times) = stream(seed, gaps=3), stream(seed + 1, 3000, disorder)
    miner, other = (FrequentItems(size, half_life=f"{half_life}s") for size in (memory, "6KiB"))
    miner.update(items, times)
    assert_true_bounds(miner, faded(items, times, half_life))
    other.update(others, other_times)
    other.resize("5KiB")
    other.merge(miner)
    assert_true_bounds(other, faded(items + others, np.r_[times, other_times], half_life))


def test_fading_by_rows_is_exact_while_items_fit():
    items = (skewed(5000, 0) % 40).tolist()
    miner = FrequentItems(half_life=9.5)
    miner.update(items)
    truth = faded(items, np.arange(5000), 9.5)
    assert {item: figures[0] for item, figures in listed(miner).items()} == pytest.approx(truth)


def test_the_top_of_the_last_hour_follows_changing_favourites():
    times = EPOCH + np.arange(400_000) * 0.0311
    items = skewed(len(times), 0, 1.2, 10**5) + (times - EPOCH) // 1200 * 10**5
    miner = FrequentItems("64KiB", window="1h")
    miner.update(items, time=times)
    truly = {item for item, _ in in_window(items, times, 3600).most_common(10)}
    assert len(truly & set(miner.top(10)["item"].to_pylist())) >= 9


def test_rows_too_late_are_counted_and_left_out():
    miner = FrequentItems(window="1m")
    miner.update(["a"] * 3, time=EPOCH + np.array([100, 101, 102]))
    miner.update(["late", "late", "b", "late"], time=EPOCH + np.array([42, 10, 43, -5000]))
    assert (miner.rows, miner.late) == (4, 3)
    assert listed(miner) == {"a": (3, 3, 3), "b": (1, 1, 1)}


@pytest.mark.parametrize("wild", [EPOCH + 70 * YEAR, EPOCH + 7200, 0, -290 * YEAR])
@pytest.mark.parametrize("rows", [[0], [1], [1500], [1999], [5, 900, 1800]])
def test_wild_timestamps_do_not_disturb_a_window(wild, rows):
    items, times = stream(0, 2000)
    sane = np.delete(np.arange(2000), rows)
    truth = in_window([items[row] for row in sane], times[sane], 3600)
    times[rows] = wild
    miner = FrequentItems("1MiB", window="1h")
    miner.update(items, time=times)
    assert {item: figures[0] for item, figures in listed(miner).items()} == truth
    assert miner.rows + miner.late == 2000
    assert miner.ahead == len(rows) * (wild > EPOCH)


def test_a_window_comes_back_from_a_short_burst_of_wild_timestamps():
    items, times = stream(0, 2000)
    sane = np.r_[:1700, 1703:2000]
    truth = in_window([items[row] for row in sane], times[sane], 600)
    times[1700:1703] += 50 * YEAR
    miner = FrequentItems("16KiB", window="10m")
    miner.update(items, time=times)
    assert_true_bounds(miner, truth)
    assert (miner.rows, miner.late, miner.ahead) == (2000, 0, 3)


@pytest.mark.parametrize("rows", [[0], [1000], [1000, 1001]])
def test_wild_timestamps_do_not_fade_everything(rows):
    items, times = stream(0, 2000)
    truth = faded(items, times, 60)
    times[rows] += 50 * YEAR
    miner = FrequentItems(half_life="1m")
    miner.update(items, time=times)
    best, count = truth.most_common(1)[0]
    assert miner.estimate(best) == pytest.approx((count,) * 3, rel=0.01)


def test_a_real_gap_is_believed_at_its_second_row_and_loses_neither():
    miner = FrequentItems(window="1h")
    miner.update(["old"] * 20, time=EPOCH)
    miner.update_one("new", time=EPOCH + 30 * YEAR)
    assert (list(listed(miner)), miner.ahead) == (["old"], 1)
    miner.update_one("new", time=EPOCH + 30 * YEAR + 1)
    assert (listed(miner), miner.ahead) == ({"new": (2, 2, 2)}, 0)


@given(st.lists(st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(0, 10**4), max_size=60))
def test_any_times_at_all_leave_a_sound_model(nanos):
    times = np.array(nanos, "datetime64[ns]")
    for options in ({"window": "1us"}, {"window": "36000d"}, {"half_life": "100ns"}):
        whole, single = FrequentItems("4KiB", **options), FrequentItems("4KiB", **options)
        whole.update(np.arange(len(times)), time=times)
        for row in range(len(times)):
            single.update([row], time=times[row : row + 1])
            single = single.copy() if row % 10 == 0 else single
        assert single.to_bytes() == whole.to_bytes()
        assert whole.rows + whole.late == len(times)
        whole.merge(single)
        assert whole.copy().result() == whole.result()


def test_advancing_closes_the_window_of_an_idle_stream():
    window, fading = FrequentItems(window="1h"), FrequentItems(half_life="1h")
    for miner in (window, fading):
        miner.update(["a"] * 8, time=EPOCH)
        miner.advance(EPOCH + 7200)
        assert miner.rows == 8
    assert (listed(window), window.total.upper) == ({}, 0)
    assert fading.estimate("a").count == pytest.approx(2)


def test_unseen_rows_leave_the_window_with_their_time():
    items, times = stream(0)
    miner = FrequentItems(window="10m")
    for start in range(0, 2000, 100):
        miner.update(items[start : start + 100 : 2], times[start : start + 100 : 2])
        miner.add_unseen(np.ones(50), times[start + 1 : start + 100 : 2])
    assert_true_bounds(miner, in_window(items[:2000], times[:2000], 600))
    miner.update(items[2000:], times[2000:])
    assert miner.result()["unlisted"] == 0


@pytest.mark.parametrize("options", [{"window": "1h"}, {"half_life": "1h"}])
def test_time_is_required(options):
    with pytest.raises(tamis.InputError, match="needs a time column"):
        FrequentItems(**options).update(["a"])


def test_unlike_windows_do_not_merge():
    with pytest.raises(tamis.InputError, match="different window"):
        FrequentItems(window="1h").merge(FrequentItems(window=3600))


@pytest.mark.parametrize("time", ["time", ["soon"]])
def test_text_that_is_no_time_is_refused(time):
    with pytest.raises(tamis.InputError, match="is not a time"):
        FrequentItems(window="1h").update(["a"], time=time)


@pytest.mark.parametrize("tolerance", [None, 0.1])
def test_counters_that_have_faded_to_nothing_are_let_go(tolerance):
    miner = FrequentItems("1MiB", half_life=1, tolerance=tolerance)
    miner.update(np.r_[np.arange(10_000)[::-1], 2])
    assert miner.counters < 1500
    assert miner.estimate(2).count == pytest.approx(1 + 1 / 8)


@pytest.mark.parametrize("old", [None, "10", "10s"])
@pytest.mark.parametrize("new", [None, "20", "20s"])
def test_a_job_keeps_its_counts_when_the_half_life_changes(old, new):
    miner = FrequentItems(half_life=old)
    miner.update(["a"] + ["b"] * 10, 1.7e9 + np.arange(11))
    miner = FrequentTask(half_life=new).adapt(miner, "half_life")
    miner = tamis.from_bytes(miner.to_bytes())
    assert miner.estimate("a").count == pytest.approx(0.5 if old else 1)
    miner.update(["c"] * 20, 1.7e9 + np.arange(11, 31))
    expected = (0.5 if old else 1) * (0.5 if new else 1)
    assert miner.estimate("a").count == pytest.approx(expected, rel=0.04)  # a new clock starts late
