"""A training set from a live stream."""

from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis import LiveSieve
from tamis.core import snapshot

OPTIONS = {"time": "t", "step": 10, "window": 12, "query": "avg(x)", "error": 0.02, "horizon": 2}


def stream(steps=3000, rough_from=None):
    """Four rows a step of a slow wave, which may turn rough."""
    t = np.arange(0, steps * 10, 2.5)
    noise = np.random.default_rng(0).normal(0, 1, len(t))
    rough = 1 if rough_from is None else np.where(t < rough_from * 10, 1, 40)
    return pa.table({"t": t, "x": 100 + 3 * np.sin(t / 300) + noise * rough})


def records_of(live, table, cuts=()):
    edges = [0, *cuts, len(table)]
    batches = [batch for a, b in pairwise(edges) for batch in live.records(table[a:b])]
    return [row for batch in batches + live.last_records() for row in batch.to_pylist()]


def test_the_records_are_those_of_the_whole_file():
    table, live = stream(), LiveSieve("8KiB", **OPTIONS)
    whole = tamis.sieve(table, **OPTIONS).training(k=1).table().to_pylist()
    records = records_of(live, table)
    assert len(records) == len(whole) == live.result()["records"]
    assert live.k == 12
    for record, full in zip(records, whole, strict=True):
        assert record == pytest.approx({name: full[name] for name in record})


def test_the_mean_error_stays_within_the_bound_when_the_stream_turns_rough():
    table, live = stream(6000, rough_from=600), LiveSieve(**OPTIONS)
    full = tamis.sieve_windows(table["x"].to_numpy().reshape(-1, 4).mean(axis=1), 12).mean(axis=1)
    records = records_of(live, table)
    sieved = [np.mean([v for name, v in row.items() if "[" in name]) for row in records]
    errors = np.abs(sieved / full[: len(sieved)] - 1)
    assert (errors.cumsum() / np.arange(1, len(errors) + 1)).max() <= 0.02
    assert live.result()["hypotheses"][0]["error"] == pytest.approx(errors.mean(), rel=1e-3)
    assert (len(records[500]), live.k) == (4, 1)


@pytest.mark.parametrize("time", [{}, {"time": None, "step": 4}])
def test_batches_and_snapshots_change_nothing(time):
    random, table = np.random.default_rng(1), stream(1500, rough_from=900)
    t = table["t"].to_numpy() + random.choice([0, -12, -90, 1e7], 6000, p=[0.9, 0.08, 0.01, 0.01])
    t[3000:] += 400
    t[4500:] += 1e5
    table = table.set_column(0, "t", [t])
    whole, parted = (LiveSieve("8KiB", **OPTIONS | time) for _ in range(2))
    expected, batches = records_of(whole, table), []
    for start, stop in pairwise([0, 1, 2, *sorted(random.integers(2, 6000, 200)), 6000]):
        batches += parted.records(table[start:stop])
        data = parted.to_bytes()
        assert len(data) <= parted.nbytes <= 8192
        parted = tamis.from_bytes(data)
    assert [row for b in batches + parted.last_records() for row in b.to_pylist()] == expected
    assert parted.to_bytes() == whole.to_bytes()
    assert len({row["window"] for row in expected}) == len(expected) > 1300


@pytest.mark.parametrize("wild", [[0], [0, 1], [700], [700, 701]])
def test_wild_times_cost_little(wild):
    table, live = stream(400), LiveSieve(**OPTIONS)
    t = table["t"].to_numpy().copy()
    t[wild] = 4e9
    times = [row["time"] for row in records_of(live, table.set_column(0, "t", [t]))]
    assert times == sorted(set(times))
    assert len(times) >= 387 - 15 * (len(wild) - 1)
    assert times[-1] == 3970


def test_a_gap_is_not_filled_in_and_a_replay_is_late():
    table, live = stream(100), LiveSieve(**OPTIONS)
    table = pa.concat_tables([table[:200], table[240:], table[:100]])
    records = records_of(live, table)
    assert [row["window"] for row in records] == [*range(37), *range(60, 87)]
    assert (live.late, live.result()["left_out"]) == (100, 23)


def test_a_resized_model_loses_no_record():
    table, live, batches = stream(), LiveSieve(**OPTIONS), []
    for start, memory in zip(range(0, 12_000, 3000), ["3KiB", "1MiB", "4KiB", "9KiB"], strict=True):
        batches += live.records(table[start : start + 3000])
        live.resize(memory)
    assert [n for batch in batches for n in batch["window"].to_pylist()] == list(range(2985))
    with pytest.raises(tamis.BudgetError, match="least that would do"):
        live.resize("1KiB")


def test_a_fleet_adds_up_its_counts():
    first, second, fleet = (LiveSieve(**OPTIONS) for _ in range(3))
    counts = [len(records_of(live, stream(n))) for live, n in ((first, 100), (second, 200))]
    for live in (first, second):
        fleet.merge(live)
    assert (fleet.rows, fleet.result()["records"]) == (1200, sum(counts))


def test_what_a_live_sieve_cannot_do_is_said():
    with pytest.raises(tamis.TamisError, match="no GROUP BY"):
        LiveSieve(query="avg(x) GROUP BY y")
    live = LiveSieve(window=5)
    live.update({"x": np.arange(200)})
    assert (live.k, "cannot tell the sieves apart" in live.result()["unjudged"]) == (1, True)


@pytest.mark.parametrize("time", [{}, {"time": None, "step": 4}])
def test_an_inconsistent_snapshot_is_refused_or_harmless(time):
    live, table, refused = LiveSieve("4KiB", **OPTIONS | time), stream(300), 0
    live.update(table[:800])
    kind, meta, arrays = snapshot.decode(live.to_bytes())
    for part in ("progress", "position"):
        for name, value in product(meta[part], (-5, 0, 10**6, None)):
            spoiled = meta | {part: meta[part] | {name: value}}
            try:
                miner = tamis.from_bytes(snapshot.encode(snapshot.Snapshot(kind, spoiled, arrays)))
            except tamis.SnapshotError:
                refused += 1
                continue
            miner.update(table[800:])
            assert len(miner.to_bytes()) <= miner.nbytes
    assert refused
