import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset

import tamis
from tests.sieving.helpers import errors_of, sky

SECONDS = {"time": "time", "step": "1s", "window": 60}


@pytest.fixture(scope="module")
def uniform():
    return sky(120_000, per_second=200)


def test_the_published_rule_repeats_the_paper(uniform):
    found = tamis.sieve(uniform, **SECONDS, query="count(*)", error=0.51, published=True)
    holes = found.curve["holes"].to_numpy()
    assert found.curve.column_names == ["k", "holes", "error"]
    assert (found.k, holes[6], holes[-1]) == (2, 9, 1)
    np.testing.assert_allclose(errors_of(found), 1 - holes / 60, atol=0.002)
    assert tamis.sieve({"x": np.ones(500)}, published=True).k == 2


def test_the_default_looks_past_a_crossing_and_the_published_rule_does_not():
    wave = {"x": 10 + 5 * np.sin(np.arange(3000) * np.pi / 3)}
    assert tamis.sieve(wave, query="avg(x)", error=0.02, published=True).k == 5
    found = tamis.sieve(wave, query="avg(x)", error=0.02)
    assert found.k > 12
    assert errors_of(found)[found.k - 1] <= 0.02 < errors_of(found)[5]


def test_k_holds_on_the_roughest_part_and_the_forward_trial_shows_a_late_change():
    noise = np.random.default_rng(0).normal(0, 1, 20_000)
    values = 100 + noise * np.where(np.arange(20_000) < 15_000, 1, 15)
    found = tamis.sieve({"x": values}, query="avg(x)", error=0.03)
    assert 1 < found.k < found.forward.k == 60
    assert found.later.mean < 0.03 < found.forward.mean


def test_a_long_gap_does_not_hide_the_error():
    values = np.random.default_rng(0).integers(1, 20, 4000)
    steps = np.repeat(np.arange(4000), values)
    unbroken = tamis.sieve({"t": steps}, "t", 1, 30, "count(*)", 0.15)
    found = tamis.sieve({"t": steps + (steps >= 2000) * 5_000_000}, "t", 1, 30, "count(*)", 0.15)
    assert 1 < found.k <= unbroken.k
    assert found.result()["longest_gap"] == found.result()["empty_steps"] == 5_000_000


def test_every_form_of_rows_and_times_gives_the_same_curve(uniform):
    table = uniform.slice(0, 20_000)
    frame = table.to_pandas()
    zoned = frame.assign(time=frame.time.dt.tz_convert("Asia/Kolkata"))
    options = {"time": "time", "step": "1s", "window": "20s", "query": "AVG(Flux)"}
    forms = [
        zoned.set_index("time"),
        frame.assign(time=[moment.isoformat() for moment in zoned.time]),
        frame.assign(time=frame.time.astype("int64") // 1000),
        frame.sample(frac=1, random_state=0),
        pl.from_arrow(table),
        dataset.dataset(table),
        table.to_reader(700),
        table.to_batches(700),
        lambda: (frame[start : start + 3000] for start in range(0, 20_000, 3000)),
    ]
    for rows in forms:
        expected = errors_of(tamis.sieve(table, **options))
        np.testing.assert_allclose(errors_of(tamis.sieve(rows, **options)), expected)


def test_decimal_steps_and_rows_without_a_time():
    times = [None, *(round(tenth / 10, 1) for tenth in range(200)), float("nan")]
    result = tamis.sieve({"t": times, "x": np.arange(202)}, "t", 0.1, 10, "sum(x)").result()
    assert [result[key] for key in ("rows", "rejected", "steps", "empty_steps")] == [200, 2, 200, 0]


def test_numpys_missing_times_are_left_out():
    times = np.arange(40).astype("M8[s]")
    times[[0, 17]] = np.datetime64("NaT")
    result = tamis.sieve({"t": times, "x": np.arange(40.0)}, "t", "2s", 5, "sum(x)").result()
    assert [result[key] for key in ("rows", "rejected", "steps")] == [38, 2, 20]


def test_k_meets_every_hypothesis(uniform, tmp_path):
    bounds = {"count(*)": 0.05, "count(*) GROUP BY telescope": 0.04, "avg(flux)": 0.05}
    path = tmp_path / "h.toml"
    path.write_text("".join(f'[[hypothesis]]\nquery="{q}"\nerror={e}\n' for q, e in bounds.items()))
    found = tamis.sieve(uniform, **SECONDS, hypotheses=path)
    alone = [tamis.sieve(uniform, **SECONDS, query=q, error=e).k for q, e in bounds.items()]
    assert 1 < found.k == min(alone) < max(alone)
    assert list(found.curves) == list(bounds)
    assert all(each["error"] <= each["bound"] for each in found.result()["hypotheses"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[hypothesis]]\nquery="count(*)"\neror=0.1', "did you mean 'error'"),
        ('[[hypothesis]]\nquery="count(*)"', "hypothesis 1: .*`error`"),
        ('[[hypothesis]]\nquery="count(*)"\nerror=5', "hypothesis 1: the error bound"),
        ('[[hypotheses]]\nquery="count(*)"\nerror=0.1', "did you mean 'hypothesis'"),
        ("query = ", "not valid TOML"),
        ("", "1 to 256"),
    ],
)
def test_a_bad_file_of_hypotheses_is_explained(uniform, tmp_path, text, message):
    (tmp_path / "h.toml").write_text(text)
    with pytest.raises(tamis.TamisError, match=message):
        tamis.sieve(uniform, **SECONDS, hypotheses=tmp_path / "h.toml")


def test_a_resource_bound_holds_in_every_window(uniform):
    found = tamis.sieve(
        uniform, **SECONDS, error=0.03, max_rows=2000, max_bytes="1MB", max_cpu="9s"
    )
    ids = pa.Table.from_batches(list(found.sieved_rows()))["window"].to_numpy()
    costs = found.result()["resources"]
    assert costs["rows"] == {"limit": 2000, "needed": np.bincount(ids).max()}
    assert costs["bytes"]["needed"] == pytest.approx(costs["rows"]["needed"] * 38, rel=0.05)
    assert 0 < costs["cpu"]["needed"] < 9


def test_bounds_in_conflict_each_name_what_would_do(uniform):
    with pytest.raises(tamis.BudgetError) as conflict:
        tamis.sieve(uniform, **SECONDS, error=0.02, max_rows=1000)
    rows, error = re.search(
        r"needs ([\d,]+) rows.*bound of (\S+) for", str(conflict.value)
    ).groups()
    assert tamis.sieve(uniform, **SECONDS, error=0.02, max_rows=int(rows.replace(",", ""))).k > 1
    assert tamis.sieve(uniform, **SECONDS, error=float(error), max_rows=1000).holes <= 4
    for limit in ({"max_rows": 5}, {"max_bytes": 10}, {"max_cpu": "1ns"}):
        with pytest.raises(tamis.BudgetError, match="no sieve"):
            tamis.sieve(uniform, **SECONDS, **limit)


HOURS = pd.DataFrame(
    {"time": pd.date_range("2024-01-01", periods=500, freq="h"), "load": np.arange(500.0), "s": "a"}
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 501}, "shorter than one window: 500 steps"),
        ({"window": 10**15}, "shorter than one window"),
        ({"window": 0}, "window must be"),
        ({"window": "90m"}, "whole number of steps"),
        *(({"error": bad}, r"in \(0, 1\]") for bad in (0, -1, 1.5, float("nan"), "5%", True)),
        ({"query": "avg(lod)"}, "did you mean 'load'"),
        ({"time": "tme"}, "did you mean 'time'"),
        ({"time": "s"}, "no rows with a time"),
        ({"step": 5}, "holds times"),
        ({"step": None}, "needs `step`"),
        ({"step": "1ms"}, "nearly all empty"),
        ({"query": "count(*)"}, r"each step holds one row.*avg\(load\)"),
        ({"query": "count(*)", "step": "4h"}, "each step holds 4 rows"),
        ({"query": "count(load)"}, "cannot tell the sieves apart"),
        ({"query": "sum(load) - sum(load)"}, "cannot tell the sieves apart"),
        ({"query": "avg(s)"}, "no answer in any window"),
        ({"anchr": "end"}, "did you mean 'anchor'"),
        ({"anchor": "middle"}, "no anchor"),
        ({"k": 61}, "at most the window"),
        ({"since": "2030-01-01"}, "no rows between"),
    ],
)
def test_bad_options_get_a_clear_answer(options, message):
    with pytest.raises(tamis.TamisError, match=message):
        tamis.sieve(HOURS, **{"time": "time", "step": "1h", "query": "avg(load)"} | options)


@pytest.mark.parametrize(("stray", "cut"), [("1970-01-01", "since"), ("2999-01-01", "until")])
@pytest.mark.parametrize("step", ["1s", "1h"])
def test_a_stray_time_is_named_and_can_be_left_out(stray, cut, step):
    rows = HOURS.copy()
    rows.loc[250, "time"] = pd.Timestamp(stray)
    with pytest.raises(tamis.TamisError, match=f"stray time, {stray}.*`{cut}`"):
        tamis.sieve(rows, "time", step, 24, "avg(load)")
    found = tamis.sieve(rows, "time", "1h", 24, "avg(load)", since="2024-01-01", until="2025-01-01")
    assert (found.rows, found.result()["outside"]) == (499, 1)


def test_edges_of_the_method():
    assert tamis.sieve({"x": np.full(99, 0.1)}, query="avg(x)").k == 60
    assert tamis.sieve(HOURS, "time", "1h", 500, "avg(load)").result()["later"]["p95"] >= 0
    assert tamis.sieve(HOURS, "time", "1h", 1, "avg(load)").saved == 0
    assert tamis.sieve(HOURS, window=10, query="avg(load)", error=2, distance="absolute").k == 9
    with pytest.raises(tamis.TamisError, match="no rows"):
        tamis.sieve(HOURS[:0], "time", "1h", 5, "avg(load)")
    with pytest.raises(tamis.TamisError, match="past the limit"):
        tamis.sieve({"t": np.arange(50) * 10**6, "x": np.ones(50)}, "t", 1, 10**6, "avg(x)")
