"""A source whose clock is wrong for a while must not stop a stream for good."""

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tamis.pipeline.account import Account
from tamis.pipeline.stages.aggregate import Aggregate
from tamis.sieving.clock import Clock

EPOCH = 1_700_000_000
TIMES = EPOCH + np.arange(3000)
TIMES[1000:1050] += 10**9


@pytest.mark.parametrize("span", [{"window": "10m"}, {"half_life": "1m"}])
def test_frequent_items_come_back(span):
    items = tamis.FrequentItems(**span)
    items.update(["old"] * 1000 + ["wild"] * 50 + ["new"] * 1950, time=TIMES)
    assert items.now == np.datetime64(int(TIMES[-1]), "s")
    true = 600 if "window" in span else (0.5 ** (np.arange(1950) / 60)).sum()
    count, lower, upper = items.estimate("new")
    assert lower - 1e-6 <= true <= upper + 1e-6
    assert count == pytest.approx(true, rel=0.05)


def test_an_older_file_does_not_take_a_window_back():
    newer = EPOCH + np.r_[0:100, 10_000:10_100]
    items = tamis.FrequentItems(window="10m")
    items.update(["a"] * 5200, time=np.r_[newer, EPOCH - 10**6 + np.arange(5000)])
    assert (items.now, items.late) == (np.datetime64(int(newer[-1]), "s"), 5000)


def aggregated(size):
    stage, account = Aggregate({"n": "count(*)"}, Clock.of("t", 10), by=[]), Account()
    rows = pa.record_batch({"t": pa.array(TIMES, mask=np.arange(3000) == 1060)})
    closed = [stage.apply(rows[at : at + size], account) for at in range(0, 3000, size)]
    return pa.concat_batches(closed).to_pylist(), account


def test_an_aggregate_comes_back_however_it_is_batched():
    rows, account = aggregated(3000)
    assert rows[-1] == {"t": EPOCH + 2980, "n": 10}
    assert account.late == 32
    assert aggregated(7) == aggregated(1083) == (rows, account)


def test_an_endless_grace_keeps_every_window_open():
    stage, account = Aggregate({"rows": "count(*)"}, Clock.of("t", 10), [], 2**63 - 1), Account()
    assert stage.apply(pa.record_batch({"t": [1, 500, 501, 502, 2]}), account).num_rows == 0
    assert account.late == 0
