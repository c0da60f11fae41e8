import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.sieving import joins
from tests.sieving import naive
from tests.sieving.helpers import answers_at, errors_of, raw_curve

SHARED = "SELECT count(*) FROM a JOIN b USING (x, y) JOIN c USING (x, y)"
CHAIN = "SELECT count(*) FROM a JOIN b ON a.x = b.x JOIN c ON b.y = c.x"
PAIR = "SELECT count(*) FROM a AS one JOIN a AS two ON one.x = two.y AND one.y = two.x"


def streams(rows, steps, keys=3, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: pa.table(
            {
                "t": np.append([0, steps - 1], random.integers(0, steps, rows - 2)),
                "x": pa.array(random.integers(0, keys, rows), mask=random.random(rows) < 0.1),
                "y": random.integers(0, keys, rows),
            }
        )
        for name in "abc"
    }


@pytest.mark.parametrize("anchor", ["start", "end", "clock"])
@pytest.mark.parametrize("query", [SHARED, CHAIN, PAIR])
@pytest.mark.parametrize("grid_cells", [0, 1000], ids=["list", "grid"])
def test_join_curve_equals_duckdb(monkeypatch, query, anchor, grid_cells):
    monkeypatch.setattr(joins, "_GRID_CELLS", grid_cells)
    monkeypatch.setattr(joins, "_BLOCK_CELLS", 1)
    tables = streams(50, 19)
    with duckdb.connect(config={"threads": 1}) as connection:
        for name, table in tables.items():
            connection.register(name, table)
        times = "one.t, two.t" if query == PAIR else "a.t, b.t, c.t"
        matches = connection.sql(query.replace("count(*)", times)).fetchall()

    def count(kept, _):
        return sum(set(match) <= set(kept) for match in matches)

    tables = {"a": tables["a"]} if query == PAIR else tables
    curve = raw_curve(
        tables, time="t", step=1, window=7, query=query, anchor=anchor, published=True
    )
    np.testing.assert_allclose(curve, naive.errors([0, 18], 7, count, anchor).mean(axis=0))


@pytest.mark.parametrize("query", [SHARED, CHAIN, PAIR])
def test_the_scaled_count_of_independent_streams_is_right(query):
    found = tamis.sieve(streams(60_000, 60), "t", 1, 24, query, error=0.1)
    assert errors_of(found)[1] < 0.03
    assert errors_of(found).max() < 0.15
    assert found.saved > 0.8


@pytest.mark.parametrize("query", [SHARED, CHAIN, PAIR])
def test_a_grid_and_a_list_agree_over_many_tiles(monkeypatch, query):
    options = {"time": "t", "step": 1, "window": 6, "query": query}
    tables = streams(40_000, 2500)
    tables = {"a": tables["a"]} if query == PAIR else tables
    as_grid = raw_curve(tables, **options)
    monkeypatch.setattr(joins, "_GRID_CELLS", 0)
    np.testing.assert_allclose(as_grid, raw_curve(tables, **options))


def test_the_scaled_count_is_right_when_rows_match_only_within_a_step():
    one = pa.table({"t": np.repeat(np.arange(40), 5), "x": np.arange(200), "y": np.zeros(200)})
    tables = dict.fromkeys("abc", one)
    answers = answers_at(tables, 3, [1, 2, 5, 10], time="t", step=1, window=20, query=SHARED)
    assert answers.ravel().tolist() == [100] * 4


def test_keys_meet_across_types_and_rows_come_by_stream():
    tables = streams(400, 30)
    found = tamis.sieve(tables, "t", 1, 6, SHARED, k=2)
    tables["b"] = tables["b"].cast(pa.schema({"t": "int64", "x": "string", "y": "float64"}))
    assert tamis.sieve(tables, "t", 1, 6, SHARED).curve == found.curve
    first = next(found.sieved_rows("c")).to_pylist()
    assert {row["t"] for row in first if row["window"] == 0} == {1, 3, 5}


def test_a_missing_stream_and_a_join_too_large_are_named(monkeypatch):
    with pytest.raises(tamis.TamisError, match="no stream 'c'"):
        tamis.sieve(dict(zip("abd", streams(9, 9).values(), strict=True)), "t", 1, 3, SHARED)
    monkeypatch.setattr(joins, "MOST_CELLS", 10)
    with pytest.raises(tamis.TamisError, match="coarser keys"):
        tamis.sieve(streams(99, 9), "t", 1, 3, CHAIN)
