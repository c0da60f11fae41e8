"""What can be an item, and the ways in which items come."""

import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tamis
from tamis import FrequentItems
from tamis.miners.frequent.hashing import SECRET
from tests.frequent.naive import as_text, exact, listed, skewed

NUMBERS = skewed(20_000, 0)
TEXTS = as_text(NUMBERS)
TEXT_FORMS = {
    "tuple": tuple,
    "iterator": iter,
    "numpy": np.array,
    "objects": lambda texts: np.array(texts, object),
    "pandas": pd.Series,
    "categorical": lambda texts: pd.Series(texts, dtype="category"),
    "polars": pl.Series,
    "sliced": lambda texts: pa.array(["x", *texts])[1:],
    "large": lambda texts: pa.array(texts, pa.large_string()),
    "chunks": lambda texts: pa.chunked_array([texts[:11_111], texts[11_111:]]),
    "crumbs": lambda texts: pa.chunked_array([texts[:1], [], texts[1:9], texts[9:]], pa.string()),
    "frame": lambda texts: pd.DataFrame({"page": texts}),
}
NUMBER_FORMS = {
    "list": np.ndarray.tolist,
    "int16": lambda numbers: numbers.astype(np.int16),
    "uint64": lambda numbers: numbers.astype(np.uint64),
    "big-endian": lambda numbers: numbers.astype(">i8"),
    "floats": lambda numbers: numbers.astype(np.float32),
    "strided": lambda numbers: np.repeat(numbers, 2)[::2],
    "nullable": lambda numbers: pd.Series(numbers, dtype="Int32"),
    "polars": pl.Series,
}


def counted(values, memory="8KiB", **options):
    miner = FrequentItems(memory, **options)
    miner.update(values)
    return miner


@pytest.mark.parametrize("form", TEXT_FORMS.values(), ids=TEXT_FORMS)
def test_every_form_of_text_gives_the_same_model(form):
    assert counted(form(TEXTS)).to_bytes() == counted(TEXTS).to_bytes()


@pytest.mark.parametrize("form", NUMBER_FORMS.values(), ids=NUMBER_FORMS)
def test_every_form_of_numbers_gives_the_same_model(form):
    assert counted(form(NUMBERS)).to_bytes() == counted(NUMBERS).to_bytes()


@pytest.mark.parametrize("items", [TEXTS, np.array(TEXTS[:999]), NUMBERS, NUMBERS.tolist()])
@pytest.mark.parametrize("options", [{}, {"window": 500}, {"half_life": 500}])
def test_single_rows_give_the_same_model(items, options):
    miner = FrequentItems("8KiB", **options)
    for item in items:
        miner.update_one(item)
    assert miner.to_bytes() == counted(items, **options).to_bytes()


@pytest.mark.parametrize("items", [TEXTS, NUMBERS, NUMBERS / 2])
@pytest.mark.parametrize("window", [None, "1m"])
def test_single_rows_with_times_and_weights_give_the_same_model(items, window):
    weights = np.where(np.arange(3000) % 97 == 0, 2.5, 1.0)
    times = 1_700_000_000 + np.arange(3000) / 8
    single, whole = FrequentItems("4KiB", window=window), FrequentItems("4KiB", window=window)
    for row, (time, weight) in enumerate(zip(times.tolist(), weights.tolist(), strict=True)):
        time = time if row % 3 else datetime.datetime.fromtimestamp(time, datetime.UTC)
        single.update_one(items[row], time, None if weight == 1 else weight)
        waiting = single._buffer
        assert len(waiting.packed) + 16 * len(waiting._times) <= 4096 // 16
    whole.update(items[:3000], times, weights)
    assert single.to_bytes() == whole.to_bytes()


EDGES = [
    sign * 2**bits + step
    for bits in (0, 5, 7, 8, 15, 16, 31, 32)
    for sign in (1, -1)
    for step in (-1, 0)
]


@given(st.lists(st.integers(-(2**63), 2**63 - 1)) | st.lists(st.text(max_size=300)))
@example([*EDGES, 2**63 - 1, -(2**63)])
@example([0, 2**63, 2**64 - 1])
@example(["", *("é" * length for length in (7, 8, 15, 16, 127, 128, 3000))])
def test_any_single_items_are_read_back_as_they_were_packed(items):
    miner = FrequentItems()
    for item in items:
        miner.update_one(item)
    assert miner.to_bytes() == counted(items, "64KiB").to_bytes()


@pytest.mark.parametrize(
    ("good", "bad"), [("a", "\ud800"), (1, 2**70), ("a", 1), ("a", "x" * 9999)]
)
def test_a_refused_single_row_leaves_those_that_wait(good, bad):
    miner = counted([good])
    miner.update_one(good)
    with pytest.raises(tamis.TamisError):
        miner.update_one(bad)
    miner.update_one(good)
    assert listed(miner) == {good: (3, 3, 3)}


@given(st.lists(st.text(max_size=20), min_size=1, max_size=50))
def test_any_text_comes_back_as_it_went_in(items):
    assert {item: figures[0] for item, figures in listed(counted(items, "64KiB")).items()} == exact(
        items
    )


@pytest.mark.parametrize("length", [7, 8, 15, 16, 17, 31, 32, 33, 300])
def test_items_that_differ_in_one_byte_stay_apart(length):
    items = [b"\0" * at + b"\1" + b"\0" * (length - at - 1) for at in range(length)]
    items += [b"\0" * size for size in (length - 1, length, length + 1)]
    assert listed(counted(items, "1MiB")) == dict.fromkeys(items, (1, 1, 1))


def test_long_items_with_equal_signatures_stay_apart():
    # A word that equals the seed zeroes the digest, so all that comes before it is forgotten.
    tail = np.array([SECRET, 0], "<i8").tobytes()
    items = [bytes([letter]) * 16 + tail for letter in b"aabbbc"]
    assert sorted(figures[0] for figures in listed(counted(items)).values()) == [1, 2, 3]


@pytest.mark.parametrize(
    "items",
    [
        [-(2**63), 2**63 - 1, 0, -1],
        [2**64 - 1, 2**63, 5],
        [0.5, -1.25, 3.0, 1e300, float("inf")],
    ],
)
def test_extreme_numbers_come_back_as_they_went_in(items):
    miner = counted(items)
    assert listed(miner) == dict.fromkeys(items, (1, 1, 1))
    assert [miner.estimate(item).count for item in items] == [1] * len(items)


def test_dates_and_truths_are_counted_as_text():
    assert listed(counted([True, False, True]))["true"] == (2, 2, 2)
    assert counted([datetime.date(2024, 2, 1)]).estimate(datetime.date(2024, 2, 1)).count == 1


def test_several_columns_are_one_item_and_never_run_together():
    rows = {"from": ["a,b", "a", "a", "", "x" * 300], "to": ["c", "b,c", "b,c", "", "y"]}
    miner = counted(pl.DataFrame({**rows, "stops": [0, 1, 1, 2, 3]}), "64KiB")
    top = miner.top().to_pylist()
    assert top[0] == {
        "item": {"from": "a", "to": "b,c", "stops": 1},
        "count": 2,
        "lower": 2,
        "upper": 2,
    }
    assert {row["item"]["from"] for row in top} == set(rows["from"])
    assert miner.estimate(("a,b", "c", 0)).count == 1
    assert miner.estimate({"stops": 1, "to": "b,c", "from": "a"}).count == 2


def test_columns_of_a_table_are_chosen_by_name():
    table = pa.table({"Page": ["a", "b", "a"], "at": [1, 2, 3], "bytes": [10, 5, 1]})
    miner = FrequentItems(item="page", window="1h")
    miner.update(table, time="at", weights="bytes")
    assert listed(miner) == {"a": (11, 11, 11), "b": (5, 5, 5)}


def test_rows_with_a_missing_part_are_skipped_and_counted():
    miner = FrequentItems(window="1h")
    miner.update([None, None], time=[1, 2])
    miner.update(["a", None, "b", "c", ""], time=[1, 2, None, 4, 5], weights=[1, 1, 1, None, 2])
    miner.update_one(float("nan"), time=6)
    assert (miner.rows, miner.missing) == (2, 6)
    assert listed(miner) == {"": (2, 2, 2), "a": (1, 1, 1)}


def test_an_item_too_long_names_a_budget_that_keeps_it_whole():
    miner, long = counted(["a"]), "x" * 20_000
    before = miner.to_bytes()
    with pytest.raises(tamis.BudgetError):
        miner.update_one(long)
    with pytest.raises(tamis.BudgetError, match="20,000 bytes") as refusal:
        miner.update(["b"] * 1000 + [long])
    assert miner.to_bytes() == before
    miner.update([long, "a"], skip_long=True)
    assert (miner.rows, miner.too_long) == (2, 1)
    miner.resize(re.search(r"would do is (\S+)", str(refusal.value))[1])
    miner.update([*TEXTS, *[long] * 5000])
    assert long in listed(miner)
    miner.resize("4KiB")
    assert miner.estimate(long).upper >= 5000


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["a", "b"], {"weights": [1, -2]}, "negative"),
        (["a"], {"weights": [float("inf")]}, "finite"),
        (["a"], {"weights": ["heavy"]}, "must be numbers"),
        (["a", "b"], {"weights": [1]}, "2 items but 1 weights"),
        (["1", 1], {}, "all text"),
        ([b"a", "a"], {}, "all text"),
        ([("a", 1), ("a", "1")], {}, "all text"),
        ([1, 2], {}, "items are text, but these are numbers"),
        ([("a", "b")], {}, "items are text"),
        ([2**70], {}, "64 bits"),
        ("abc", {}, "sequence"),
        (5, {}, "sequence"),
        (["\ud800"], {}, "not valid text"),
        (pa.array([[1], [2]]), {}, "baskets"),
    ],
)
def test_bad_input_is_refused_with_its_cause(values, options, cause):
    miner = counted(["a"])
    before = miner.to_bytes()
    with pytest.raises(tamis.InputError, match=cause):
        miner.update(values, **options)
    assert miner.to_bytes() == before


@pytest.mark.parametrize(
    "options",
    [
        {"window": "1h", "half_life": "1h"},
        {"window": 0},
        {"window": "soon"},
        {"window": "99999w"},
        {"tolerance": -1},
        {"tolerance": "wide"},
        {"tolerance": 1, "baskets": True},
        {"per": "month", "baskets": True},
        {"per": "hour"},
        {"timezone": "Mars/Olympus"},
        {"interval": 1},
        {"item": 5},
        {"memory": "1KiB"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tamis.TamisError):
        FrequentItems(**options)


@pytest.mark.parametrize("memory", [2048, 2500, 4096, 20_000])
@pytest.mark.parametrize("length", [15, 16, 304])
@pytest.mark.parametrize("window", [None, 3000])
def test_the_fullest_snapshot_fits_the_budget(memory, length, window):
    miner, random = FrequentItems(memory, window=window), np.random.default_rng(0)
    for start in range(0, 4000, 97):
        items = [f"{number:0{length}}" for number in range(start, start + 97)]
        miner.update(items, weights=random.random(97), skip_long=True)
        assert len(miner.to_bytes()) <= miner.nbytes <= memory


@pytest.mark.parametrize("size", [1, 15, 16, 256, 257])
@pytest.mark.parametrize("values", [TEXTS[:3000], NUMBERS[:3000].tolist()], ids=["text", "numbers"])
def test_short_lists_give_the_model_of_one_batch(values, size):
    miner = FrequentItems("32KiB")
    for start in range(0, len(values), size):
        miner.update(values[start : start + size])
    assert miner.to_bytes() == counted(values, "32KiB").to_bytes()


@pytest.mark.parametrize("bad", ["\ud800", "x" * 5000, 7])
def test_a_short_list_that_is_refused_leaves_nothing_waiting(bad):
    miner = counted(["a"])
    miner.update(["b"])
    with pytest.raises(tamis.TamisError):
        miner.update(["c", bad])
    assert miner.to_bytes() == counted(["a", "b"]).to_bytes()


@pytest.mark.parametrize("bad", ["\ud800", "x" * 5000, 7])
def test_a_long_list_that_is_refused_at_its_end_changes_nothing(bad):
    miner = counted(["a"])
    with pytest.raises(tamis.TamisError):
        miner.update([*TEXTS, bad])
    assert miner.to_bytes() == counted(["a"]).to_bytes()


def test_a_copy_shares_nothing():
    miner = counted(TEXTS, window=5000)
    before, twin = miner.to_bytes(), miner.copy()
    assert twin.to_bytes() == before
    twin.update(TEXTS)
    assert miner.to_bytes() == before
    miner.update(TEXTS)
    assert miner.to_bytes() == twin.to_bytes()
