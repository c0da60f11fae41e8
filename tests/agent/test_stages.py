import math
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.pipeline.account import Account
from tamis.pipeline.recipe import Preprocess, Recipe
from tamis.pipeline.stages.base import Tick
from tamis.pipeline.stages.random_sieve import RandomSieve

END = Tick(0, math.inf)
CUTS = st.lists(st.integers(0, 60), max_size=4)
WINDOWS = {"aggregate": {"n": "count(*)", "spread": "max(x) - min(x)"}, "every": 10, "time": "t"}


def through(options, rows, cuts=()):
    """Feed a stage in pieces, saving and restoring it between them. Return its rows and account."""
    account, found, saved = Account(received=len(rows)), [], None
    edges = sorted({0, len(rows), *(min(cut, len(rows)) for cut in cuts)})
    for start, stop in [*zip(edges, edges[1:], strict=False), (None, None)]:  # noqa: RUF007
        (stage,) = Preprocess(**options).stages()
        if saved:
            stage.restore(saved)
        if start is None:
            batch = stage.release(END, account)
        else:
            batch = stage.apply(pa.RecordBatch.from_pylist(rows)[start:stop], account)
        found += batch.to_pylist() if batch else []
        saved = stage.to_bytes()
    account.mined = len(found)
    assert account.balanced and not account.queued
    return found, account


def naive_windows(rows):
    cells, open_from = defaultdict(list), -math.inf
    for place, row in enumerate(rows):
        if place >= 2:
            open_from = max(open_from, min(each["t"] // 10 for each in rows[place - 2 : place + 1]))
        if row["t"] // 10 >= open_from:
            cells[row["t"] // 10 * 10, row["key"]].append(row["x"])
    return [
        {"t": t, "key": key, "n": len(xs), "spread": max(xs) - min(xs)}
        for (t, key), xs in sorted(cells.items(), key=lambda cell: cell[0][0])
    ]


@given(
    st.lists(
        st.tuples(st.integers(-15, 15), st.sampled_from("ab"), st.integers(0, 9)), max_size=60
    ),
    CUTS,
)
def test_windows_equal_a_naive_twins_however_the_rows_are_cut(cells, cuts):
    rows = [{"t": 2 * n + lag, "key": key, "x": x} for n, (lag, key, x) in enumerate(cells)]
    assert through(WINDOWS | {"by": ["key"]}, rows, cuts)[0] == naive_windows(rows)


def test_one_wild_time_closes_nothing_and_grace_admits_stragglers():
    rows = [{"t": t, "x": 1} for t in (1, 10**15, 2, 11, 12, 13, 3)]
    found, account = through(WINDOWS, rows)
    assert ([row["n"] for row in found], account.late) == ([2, 3, 1], 1)
    assert through(WINDOWS | {"grace": 1}, rows)[1].late == 0


def test_no_row_is_late_when_the_clock_of_arrival_steps_back():
    seconds = [*range(100, 130), *range(110, 150)]
    rows = pa.record_batch({"received_at": pa.array(seconds, pa.timestamp("s", "UTC"))})
    (stage,), account = Preprocess(aggregate={"n": "count(*)"}, every="5s").stages(), Account()
    windows = [stage.apply(rows, account), stage.release(END, account)]
    assert (sum(n for each in windows for n in each["n"].to_pylist()), account.late) == (70, 0)


def test_keys_past_the_limit_are_rejected():
    rows = [{"t": 1, "x": 1, "key": str(n)} for n in range(5)]
    assert through(WINDOWS | {"by": ["key"], "max_keys": 3}, rows)[1].rejected == 2


def test_windows_of_rows():
    options = {"aggregate": ["sum(x)"], "every": 2}
    found, _ = through(options, [{"x": n} for n in range(5)], [3])
    assert [row["sum(x)"] for row in found] == [1, 5, 4]


def readings(*cells):
    return [{"received_at": t, "topic": topic, "value": value} for t, topic, value in cells]


def test_a_pivot_carries_a_reading_until_it_is_stale():
    rows = readings((1, "s/a", 1), (2, "s/b", 5), (3, "s/a", 2), (4, "s/a", 3), (30, "s/a", 4))
    found, _ = through({"pivot": ["s/a", "s/b"], "stale": "10s"}, rows)
    assert [(row["a"], row["b"]) for row in found] == [(1, 5), (2, 5), (3, 5), (4, None)]


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from("ab")), max_size=60), CUTS)
def test_a_pivot_loses_no_reading_however_the_rows_are_cut(cells, cuts):
    options = {"pivot": ["+/a", "+/b"], "stale": "5s", "max_keys": 2}
    rows = readings(*((n + 1, f"{key}/{name}", n) for n, (key, name) in enumerate(cells)))
    found, _ = through(options, rows, cuts)
    assert found == through(options, rows)[0]
    sent = {
        (row["key"], name, row[name]) for row in found for name in "ab" if row[name] is not None
    }
    assert sent == {(key, name, n) for n, (key, name) in enumerate(cells)}


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(2, 30)), max_size=60), CUTS)
def test_a_sequence_keeps_the_first_of_each_number(cells, cuts):
    rows = [{"topic": topic, "n": n} for topic, n in cells]
    found, _ = through({"sequence": "n", "by": ["topic"]}, rows, cuts)
    assert [tuple(row.values()) for row in found] == list(dict.fromkeys(cells))


def test_a_publisher_that_counts_afresh_loses_nothing():
    assert through({"sequence": "n"}, [{"n": n} for n in (0, 1, 2, 0, 1, 2, 2)])[1].duplicate == 1


def test_the_random_sieve_keeps_its_promise_on_a_cycle():
    sieve, values = RandomSieve(error=0.05), np.tile([9.0, *[0] * 9], 1600)
    sieve.limit(sieve.most_k(len(values)))
    errors = [abs(values[sieve.keeps(values)].mean() - values.mean()) for _ in range(400)]
    assert 0.89 < np.mean(np.array(errors) <= 0.05 * values.std()) < 1


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"time": "t", "window": "1h"}])
def test_under_a_sieve_counts_are_scaled_and_bounds_true(options):
    random = np.random.default_rng(0)
    items, weights = random.zipf(1.5, 50_000), random.integers(1, 9, 50_000)
    pipeline = Recipe([{"task": "frequent", "item": "i", "top": 3} | options]).pipeline(0, 0.05)
    pipeline.sieve.limit(5)
    pipeline.step(pa.record_batch({"i": items, "w": weights, "t": 1.7e9 + np.arange(50_000) / 100}))
    assert pipeline.account.balanced and pipeline.account.sieved > 39_000
    for row in pipeline.result()["items"]:
        true = (weights if "weight" in options else 1) * (items == row["item"])
        assert row["lower"] <= true.sum() <= row["upper"]
        assert row["count"] == pytest.approx(true.sum(), rel=0.25)


def test_a_stated_query_is_audited_and_drops_nothing_until_asked():
    recipe = Recipe([{"task": "cluster"}], sieve={"query": "avg(x)", "window": 10})
    pipeline, batch = (
        recipe.pipeline(0, 0.05),
        pa.record_batch({"x": 100 + np.sin(np.arange(1000))}),
    )
    pipeline.step(batch)
    assert (pipeline.account.sieved, pipeline.sieve.most_k(0)) == (0, 10)
    pipeline.sieve.limit(4)
    pipeline.step(batch)
    assert pipeline.account.sieved == 750
