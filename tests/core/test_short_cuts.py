"""Each quick way in, against the general one that it stands for."""

from contextlib import suppress
from datetime import UTC, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis.columns.times import nanos_of, to_nanos

zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-5.5))])


@given(st.integers(-5, 10**13) | st.floats(-5, 1e13) | st.datetimes(timezones=zones) | st.none())
def test_one_time_reads_as_a_column_does(time):
    assert nanos_of(time) == to_nanos([time])[0]


def test_a_table_of_mixed_numbers_equals_its_matrix():
    random = np.random.default_rng(0)
    X = random.integers(-50, 50, (40_000, 4)) + np.array([0.5, 0, 0.25, 0])
    gaps = random.random(X.shape) < 0.1
    kinds = zip(X.T, gaps.T, (np.float64, np.int64, np.float32, np.int32), strict=True)
    table = pa.table([pa.array(x.astype(t), mask=m) for x, m, t in kinds], ["x0", "x1", "x2", "x3"])
    from_table, from_matrix = tamis.Clusterer(), tamis.Clusterer()
    from_table.update(pa.concat_tables([table[:777], table[777:]]))
    from_matrix.update(np.where(gaps, np.nan, X))
    assert from_table.to_bytes() == from_matrix.to_bytes()
    assert from_table.result()["missing"] == gaps.sum()


def test_single_timed_rows_equal_their_batch():
    random = np.random.default_rng(0)
    X, times = random.normal(size=(3000, 2)), 1.7e9 + random.exponential(size=3000).cumsum()
    singly, whole = (tamis.Clusterer("16KiB", half_life="5m") for _ in range(2))
    for row, time in zip(X.tolist(), times.tolist(), strict=True):
        singly.update_one(row, time=time)
    whole.update(X, time=times)
    assert singly.to_bytes() == whole.to_bytes()


@given(st.lists(st.text(max_size=40), min_size=1), st.sampled_from([1, 15, 16, 64]), st.booleans())
def test_short_batches_of_items_equal_one_long_one(items, size, as_arrays):
    items = items * 20
    in_parts, whole = tamis.FrequentItems("8KiB"), tamis.FrequentItems("8KiB")
    for start in range(0, len(items), size):
        part = items[start : start + size]
        in_parts.update(pa.array(part) if as_arrays else part)
    whole.update(pa.array(items).cast(pa.large_string()))
    assert in_parts.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize("kind", ["Clusterer", "Classifier", "Regressor", "Detector"])
def test_a_copy_during_the_first_rows_goes_on_like_a_loaded_one(kind):
    X = np.random.default_rng(0).normal(size=(400, 3))
    given = [X, (X[:, 0] > 0) + 2 * (X[:, 1] > 0)][: 1 + (kind in ("Classifier", "Regressor"))]
    miner = getattr(tamis, kind)("16KiB")
    miner.update(*(each[:40] for each in given))
    before = miner.to_bytes()
    twins = miner.copy(), tamis.from_bytes(before)
    for twin in twins:
        twin.update(*(each[40:] for each in given))
    assert twins[0].to_bytes() == twins[1].to_bytes()
    assert miner.to_bytes() == before


def test_remembered_sizes_keep_a_gappy_clusterer_inside_the_least_budgets():
    X = np.random.default_rng(0).normal(size=(600, 6))
    X[::3, 0] = np.nan
    clusterer, fitted = tamis.Clusterer("8KiB"), 0
    clusterer.update(X)
    for memory in np.repeat(range(2048, 4096, 64), 2).tolist():
        twin = clusterer.copy()
        with suppress(tamis.BudgetError):
            twin.resize(memory)
            fitted += 1
            assert len(twin.to_bytes()) <= twin.nbytes <= memory
    assert fitted
