import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import tamis
from tamis.sieving import spill, summary, tally, window_kernels
from tamis.sieving.outcome import Sieve
from tamis.sieving.plan import Plan
from tamis.sieving.runs import sort_out
from tests.sieving import naive
from tests.sieving.helpers import errors_of, raw_curve, sky, summary_of

ANCHORS = st.sampled_from(["end", "start", "clock"])


@st.composite
def streams(draw):
    """Steps with gaps, duplicates and disorder; values with nulls; a window that fits."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, window = draw(st.integers(2, 70)), draw(st.integers(1, 13))
    steps = random.integers(-9, draw(st.integers(5, 30)), count)
    steps = (np.sort(steps) if draw(st.booleans()) else steps).tolist()
    assume(max(steps) - min(steps) >= window - 1)
    # Eighths add up exactly, so a sum that is 0 is 0 in any order.
    values = [None if random.random() < 0.15 else random.integers(-16, 60) / 8 for _ in steps]
    groups = random.choice(list("abcde"), count).tolist()
    table = pa.table({"t": steps, "x": pa.array(values, pa.float64()), "g": groups})
    return table, steps, [v if v is None else float(v) for v in values], groups, window


def assert_same(curve, twin):
    if len(twin):
        np.testing.assert_allclose(curve, twin.mean(axis=0), rtol=1e-9, atol=1e-12)
    else:
        assert np.isnan(curve).all()


@pytest.mark.parametrize("name", naive.AGGREGATES)
@given(streams(), ANCHORS, st.booleans(), st.sampled_from(["relative", "absolute"]))
def test_curve_equals_its_twin(name, stream, anchor, published, distance):
    table, steps, values, _, window = stream
    options = {"anchor": anchor, "published": published, "distance": distance}
    curve = raw_curve(table, time="t", step=1, window=window, query=f"{name}(x)", **options)
    answer = naive.aggregate(name, steps, values)
    twin = naive.errors(steps, window, answer, anchor, not published, getattr(naive, distance))
    assert_same(curve, twin)


@given(streams(), ANCHORS)
def test_arithmetic_between_aggregates_equals_its_twin(stream, anchor):
    table, steps, values, groups, window = stream
    only_a = [value if group == "a" else None for value, group in zip(values, groups, strict=True)]
    total, least = naive.aggregate("sum", steps, values), naive.aggregate("min", steps, only_a)

    def answer(kept, scale):
        parts = total(kept, scale), least(kept, scale)
        return None if None in parts else 100 + parts[0] + 1 / (parts[1] + 3)

    query = "100 + sum(x) + 1 / (min(x) FILTER (WHERE g = 'a') + 3)"
    curve = raw_curve(table, time="t", step=1, window=window, query=query, anchor=anchor)
    assert_same(curve, naive.errors(steps, window, answer, anchor))


@given(streams(), ANCHORS, st.sampled_from(list(naive.AGGREGATES)))
def test_grouped_curve_equals_its_twin(stream, anchor, name):
    table, steps, values, groups, window = stream
    query = f"{name}(x) GROUP BY g"
    curve = raw_curve(table, time="t", step=1, window=window, query=query, anchor=anchor)
    answer = naive.by_group(name, steps, values, groups)
    assert_same(curve, naive.errors(steps, window, answer, anchor, distance=naive.grouped))


@given(streams(), ANCHORS, st.sampled_from(["count", "max"]), st.integers(1, 6), st.booleans())
def test_top_list_curve_equals_its_twin(stream, anchor, name, length, largest):
    table, steps, values, groups, window = stream
    query = f"SELECT g, {name}(x) n GROUP BY g ORDER BY n {'DESC' * largest} LIMIT {length}"
    curve = raw_curve(table, time="t", step=1, window=window, query=query, anchor=anchor)
    distance = naive.top_list(length, 1 if largest else -1)
    answer = naive.by_group(name, steps, values, groups)
    assert_same(curve, naive.errors(steps, window, answer, anchor, distance=distance))


@pytest.mark.parametrize("anchor", ["end", "clock"])
@pytest.mark.parametrize("rows_a_step", [1, 3])
def test_windows_by_rows_over_many_blocks(monkeypatch, anchor, rows_a_step):
    monkeypatch.setattr(tally, "_BLOCK_WINDOWS", 16)
    monkeypatch.setattr(summary, "SLICE_ROWS", 31)
    values = np.random.default_rng(0).normal(15, 1, 320)
    steps = [row // rows_a_step for row in range(len(values))]
    found = tamis.sieve({"x": values}, step=rows_a_step, window=11, query="avg(x)", anchor=anchor)
    twin = naive.errors(steps, 11, naive.aggregate("avg", steps, values.tolist()), anchor)
    assert_same(errors_of(found), twin)
    later = twin[len(twin) * 7 // 10 :, found.k - 1]
    assert found.k > 1
    assert found.later == pytest.approx((found.k, later.mean(), np.percentile(later, 95)))


@pytest.mark.parametrize("anchor", ["end", "clock"])
@pytest.mark.parametrize("name", naive.AGGREGATES)
def test_groups_in_most_steps_over_many_tiles_and_chunks(monkeypatch, anchor, name):
    monkeypatch.setattr(window_kernels, "_TILE", 1)
    monkeypatch.setattr(summary, "SLICE_ROWS", 7)
    random, steps = np.random.default_rng(0), np.repeat(np.arange(90), 6).tolist()
    values, groups = random.integers(1, 60, 540) / 8, random.choice(list("abc"), 540).tolist()
    table, query = pa.table({"t": steps, "x": values, "g": groups}), f"{name}(x) GROUP BY g"
    curve = raw_curve(table, time="t", step=1, window=4, query=query, anchor=anchor)
    answer = naive.by_group(name, steps, values.tolist(), groups)
    assert_same(curve, naive.errors(steps, 4, answer, anchor, distance=naive.grouped))


@pytest.mark.parametrize("misplaced", [3, 900])
def test_full_steps_with_rows_out_of_place(misplaced):
    random, steps = np.random.default_rng(1), np.repeat(np.arange(12), 200)
    steps[random.integers(len(steps), size=misplaced)] = random.integers(12, size=misplaced)
    values = np.random.default_rng(0).random(len(steps))
    curve = raw_curve(
        pa.table({"t": steps, "x": values}), time="t", step=1, window=5, query="sum(x)"
    )
    answer = naive.aggregate("sum", steps.tolist(), values.tolist())
    assert_same(curve, naive.errors(steps.tolist(), 5, answer))


def test_a_spike_leaves_no_trace_and_an_offset_costs_no_digits():
    values = np.random.default_rng(0).normal(1e9, 1, 90)
    values[5], values[40:60], values[70] = 1e30, 0, np.inf
    steps, known = list(range(90)), [None if np.isinf(v) else float(v) for v in values]
    for name in ("sum", "stddev"):
        twin = naive.errors(steps, 8, naive.aggregate(name, steps, known)).mean(axis=0)
        found = tamis.sieve({"x": values}, window=8, query=f"{name}(x)")
        np.testing.assert_allclose(errors_of(found), twin, atol=1e-6)


@pytest.mark.parametrize("time", [{"time": "time", "step": "1s"}, {"step": 10}])
@pytest.mark.parametrize(
    "query", ["stddev(flux)", "sum(flux) GROUP BY direction, telescope ORDER BY 1 DESC LIMIT 3"]
)
def test_summaries_of_parts_merge_into_exactly_the_whole(time, query):
    query = query.replace("ORDER BY 1", "ORDER BY sum(flux)")
    table, plan = sky(6000), Plan(window=12, query=query, **time)
    parts = [table.slice(start, 1510) for start in range(0, 6000, 1510)]
    a, b, c, d = (summary.Summary.from_bytes(summary_of(plan, part).to_bytes()) for part in parts)
    merged = Sieve(plan, a.merge(b).merge(c.merge(d)))
    assert merged.result() == Sieve(plan, summary_of(plan, *parts)).result()
    np.testing.assert_allclose(errors_of(merged), errors_of(Sieve(plan, summary_of(plan, table))))


def test_summaries_that_do_not_fit_are_not_merged():
    plan, table = Plan(step=10, query="avg(flux)"), sky(105)
    with pytest.raises(tamis.TamisError, match="whole steps"):
        summary_of(plan, table).merge(summary_of(plan, table))
    with pytest.raises(tamis.TamisError, match="same queries"):
        summary_of(plan, table).merge(Plan(step=10, query="sum(flux)").summary())


def test_a_summary_past_its_memory_goes_to_disk_unchanged(monkeypatch):
    table, plan = (
        sky(9000),
        Plan(time="time", step="1s", window=9, query="avg(flux) GROUP BY sector"),
    )
    batches = table.to_batches(1000)
    expected = Sieve(plan, summary_of(plan, *batches)).result()
    monkeypatch.setattr(summary, "IN_MEMORY", 1000)
    spilled = summary_of(plan, *batches)
    assert isinstance(spilled.tally(plan.queries[0]).chunks[-1].planes, spill.Spilled)
    assert Sieve(plan, spilled).result() == expected
    assert Sieve(plan, summary.Summary.from_bytes(spilled.to_bytes())).result() == expected


@given(st.integers(0, 2**32), st.sampled_from([1, 7, 10**9, 3 * 10**15]), st.sampled_from([3, 900]))
def test_each_row_gets_the_step_that_division_gives(seed, width, span):
    random = np.random.default_rng(seed)
    count, run = random.integers(1, 600), random.choice([1, 100])
    steps = np.repeat(random.integers(-span, span, count), run)[:2000]
    ticks = steps * width + random.choice([0, width // 2, width - 1], len(steps))
    runs = sort_out(pa.table({"t": ticks}), ticks, width)
    np.testing.assert_array_equal(runs.by_row(), steps)
    np.testing.assert_array_equal((runs.steps, runs.counts), np.unique(steps, return_counts=True))
