import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.pipeline.account import Account
from tamis.pipeline.sieve_stage import SieveStage
from tamis.sieving import audit
from tamis.sieving.plan import Plan
from tests.sieving.helpers import sky


def stage(**options):
    defaults = {"time": "t", "step": 1, "window": 20, "query": "avg(x)", "error": 0.03}
    return SieveStage(Plan(**defaults | options), weight="weight")


def noisy(*spreads, steps=4000, first=0):
    noise = np.random.default_rng(0).normal(0, np.repeat(spreads, steps))
    return pa.record_batch({"t": first + np.arange(len(noise)), "x": 100 + noise})


def test_k_follows_the_stream_and_the_error_stays_within_its_bound():
    sieving, rows, account, ks = stage(), noisy(1, 12, 1), Account(), []
    kept = []
    for start in range(0, 12_000, 4000):
        kept.append(sieving.apply(rows.slice(start, 4000), account))
        ks.append(sieving.sieve.k)
    assert min(ks[0], ks[2]) > 16
    assert 1 < ks[1] < 6
    full = rows["x"].to_numpy()[4200:8000].reshape(-1, 20).mean(axis=1)
    rough = kept[1].to_pandas().query("t >= 4200")
    sieved = rough.groupby(rough.t // 20).x.mean().to_numpy()
    assert np.mean(abs(sieved - full) / full) < 0.03
    assert account.sieved == sieving.sieve.dropped == 12_000 - sum(map(len, kept))


def test_kept_rows_are_on_the_clock_and_stand_for_the_rest():
    sieving = stage(time="time", step="1s", query="count(*)", error=0.1)
    rows = sky(100_000, "periodic").combine_chunks().to_batches()[0]
    kept = sieving.apply(rows, Account())
    weights = kept["weight"].to_numpy()
    assert len(kept) < 0.4 * len(rows)
    assert not (kept["time"].cast("int64").to_numpy() // 10**6 % weights).any()
    assert weights.sum() == pytest.approx(len(rows), rel=0.03)
    assert sieving.sieve.k % 6


@pytest.mark.parametrize("query", ["stddev(x) + sum(x)", "count(*) GROUP BY g"])
@pytest.mark.parametrize("time", [{}, {"time": None, "step": 9}])
def test_batching_and_checkpoints_change_nothing(monkeypatch, query, time):
    monkeypatch.setattr(audit, "MOST_GROUPS", 3)
    random, count = np.random.default_rng(1), 9000
    steps = np.arange(count) // 9 + random.integers(0, 3, count)
    steps[[700, 5000]] = 10**9, -5
    columns = {"x": random.normal(9, 1, count), "g": random.zipf(2, count)}
    rows = pa.record_batch({"t": pa.array(steps, mask=random.random(count) < 0.01), **columns})
    options = {"query": query, "window": 8, "error": 0.3, **time}
    whole, pieces, weights = stage(**options).sieve, stage(**options).sieve, []
    cuts = [0, *np.sort(random.integers(0, count, 60)), count]
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        weights.append(pieces.weigh(rows.slice(start, stop - start)))
        saved, pieces = pieces.to_bytes(), stage(**options).sieve
        pieces.restore(saved)
    np.testing.assert_array_equal(np.concatenate(weights), whole.weigh(rows))
    assert pieces.to_bytes() == whole.to_bytes()
    assert whole.dropped > count / 3


def test_a_limit_turns_it_off_and_on_while_audits_go_on():
    sieve = stage().sieve
    sieve.limit(1)
    assert sieve.weigh(noisy(1)).tolist() == [1] * 4000
    assert sieve.possible_k == 20
    sieve.limit(4)
    assert sieve.weigh(noisy(1, steps=8, first=4000)).tolist() == [4, 0, 0, 0] * 2
    assert sieve.result()["errors"]["avg(x)"] < 0.03


def test_a_clock_that_keeps_jumping_stops_the_dropping():
    sieve = stage().sieve
    sieve.weigh(noisy(1))
    sieve.weigh(pa.record_batch({"t": np.arange(20) * 10**6 + 1, "x": np.ones(20)}))
    assert sieve.k == 1


def test_what_it_cannot_use_is_refused_and_changes_nothing():
    sieve = stage().sieve
    sieve.weigh(noisy(1, steps=500))
    saved = sieve.to_bytes()
    with pytest.raises(tamis.TamisError, match="no column 'x'"):
        sieve.weigh(noisy(1).select(["t"]))
    with pytest.raises(tamis.SnapshotError, match="another query"):
        sieve.restore(stage(window=21).sieve.to_bytes())
    assert sieve.to_bytes() == saved
    with pytest.raises(tamis.TamisError, match="cannot tell the sieves apart"):
        stage(time=None, query="count(*)")
