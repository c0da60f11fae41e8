"""Dictionary arrays, missing rows and runs take shortcuts, which must not show in the model."""

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis import FrequentItems
from tests.frequent.naive import as_text

ROWS = 30_000
RANDOM = np.random.default_rng(0)
WEIGHTS, TIMES = RANDOM.random(ROWS) * 3, np.arange(ROWS) + RANDOM.integers(50, size=ROWS)
MODES = {
    "plain": ({}, {}),
    "published": ({"published": True}, {}),
    "timed resets": ({"interval": 500}, {}),
    "weights": ({}, {"weights": WEIGHTS}),
    "window": ({"window": "1h"}, {"time": TIMES}),
    "half-life": ({"half_life": 20}, {}),
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def model_of(values, mode, rows=slice(None)):
    options, extras = mode
    miner = FrequentItems("16KiB", **options)
    miner.update(values, **{name: column[rows] for name, column in extras.items()})
    return miner


def drifting(distinct):
    """A few favourites at a time, so that records are remembered and then move."""
    favourites = np.arange(ROWS) // 1000 * 9 + RANDOM.integers(9, size=ROWS)
    return (
        np.where(RANDOM.random(ROWS) < 0.02, RANDOM.integers(9999, size=ROWS), favourites)
        % distinct
    )


@every_mode
@pytest.mark.parametrize("distinct", [7, 5000])
@pytest.mark.parametrize("kind", ["short", "long", "real"])
def test_a_dictionary_gives_the_model_of_its_values(mode, distinct, kind):
    numbers = np.arange(distinct) % (distinct - 2)  # the last two entries repeat the first
    entries = {
        "short": [None, *as_text(numbers)[1:]],
        "long": [f"a rather long name for item {number}" for number in numbers],
        "real": np.where(numbers == 3, np.nan, numbers / 2),
    }[kind]
    codes = pa.array(drifting(distinct).astype(np.int16), mask=RANDOM.random(ROWS) < 0.01)
    coded = pa.DictionaryArray.from_arrays(codes, pa.array(entries))
    assert model_of(coded, mode).to_bytes() == model_of(coded.dictionary_decode(), mode).to_bytes()


def test_slices_and_chunks_of_dictionaries_give_the_same_model():
    texts, plain = pa.array(as_text(drifting(500))), MODES["plain"]
    chunks = pa.chunked_array(
        [texts[:20_000].dictionary_encode()[5:], texts[20_000:].dictionary_encode()]
    )
    assert (
        model_of(pa.table({"x": chunks}), plain).to_bytes() == model_of(texts[5:], plain).to_bytes()
    )


def test_dictionaries_as_the_columns_of_an_item_give_the_same_model():
    names = pa.array(["", "a", None, "b" * 17, "c" * 300]).take(RANDOM.integers(5, size=ROWS))
    columns = {"name": names, "number": pa.array(drifting(9)), "last": names[::-1]}
    coded = {name: column.dictionary_encode() for name, column in columns.items()}
    miner = model_of(coded, MODES["plain"])
    assert miner.to_bytes() == model_of(columns, MODES["plain"]).to_bytes()
    item = miner.top(1).to_pylist()[0]
    assert item["lower"] <= pa.table(columns).to_pylist().count(item["item"]) <= item["upper"]


@pytest.mark.parametrize("code", [-1, 2])
def test_a_code_outside_the_dictionary_is_refused(code):
    coded = pa.DictionaryArray.from_arrays(pa.array([0, 1, code]), pa.array(["a", "b"]), safe=False)
    with pytest.raises(tamis.TamisError, match="not in its dictionary"):
        FrequentItems().update(coded)


@every_mode
def test_missing_rows_change_nothing_but_their_tally(mode):
    numbers, kept = drifting(5000), RANDOM.random(ROWS) < 0.3
    holed, solid = (
        model_of(pa.array(numbers, mask=~kept), mode),
        model_of(numbers[kept], mode, kept),
    )
    assert holed.missing == ROWS - kept.sum()
    assert holed.result(50) == solid.result(50) | {"missing": holed.missing}


def test_long_runs_of_one_item_are_counted_as_rows_one_by_one():
    numbers = np.repeat(RANDOM.integers(9, size=40), RANDOM.integers(1, 700, size=40))
    whole, singly = FrequentItems(interval=900), FrequentItems(interval=900)
    for miner in (whole, singly):
        miner.update(np.arange(9), weights=0.1)
    whole.update(numbers)
    for start in range(0, len(numbers), 2):
        singly.update(numbers[start : start + 2])
    assert whole.to_bytes() == singly.to_bytes()
