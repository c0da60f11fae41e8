"""Many keys' items in one kernel call."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tamis
from tamis import FrequentItems, PerKey
from tamis.miners.frequent import many_keys, model
from tests.frequent.naive import as_text, assert_true_bounds, exact, skewed


def rows(count, keys=5):
    random, items = np.random.default_rng(0), skewed(count, 0, 1.2, 3000)
    texts = pa.array(as_text(items), mask=random.random(count) < 0.05)
    return pa.table(
        {
            "site": random.integers(keys, size=count),
            "text": texts,
            "long": pc.binary_join_element_wise("a rather long address/", texts, ""),
            "number": items,
            "weight": pa.array(random.lognormal(size=count), mask=random.random(count) < 0.02),
        }
    )


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("item", ["text", "long", "number", ["number", "text"]])
def test_each_key_has_the_model_of_its_own_rows(item, weights):
    table = rows(150_000 if item == "text" else 9000)
    keyed = PerKey(FrequentItems("8KiB", item=item), "site")
    for part in (table[:3], table[3:500], table[500:]):
        keyed.update(part, weights=weights)
    for site in range(5):
        alone = FrequentItems("8KiB", item=item)
        alone.update(table.filter(pc.field("site") == site), weights=weights)
        assert keyed[site].to_bytes() == alone.to_bytes()


def test_bounds_hold_while_shares_are_cut():
    table, keyed = rows(30_000, keys=40), PerKey(FrequentItems(item="number"), "site", "512KiB")
    for batch in table.to_batches(7000):
        keyed.update(batch)
    for site in (0, 39):
        own = table.filter(pc.field("site") == site)["number"].to_pylist()
        assert_true_bounds(keyed[site], exact(own))


def test_a_refused_batch_changes_no_key():
    table, keyed = rows(300), PerKey(FrequentItems("8KiB", item="text"), "site")
    keyed.update(table)
    before = keyed.to_bytes()
    for bad in ({"site": [0, 1, 9], "text": ["a", "b", "c" * 9000]}, {"site": [0], "text": [1]}):
        with pytest.raises(tamis.TamisError):
            keyed.update(bad)
    assert keyed.to_bytes() == before


@pytest.mark.parametrize("counted", [False, True])
def test_an_interrupt_beside_the_kernel_leaves_all_of_the_batch_or_none(counted, monkeypatch):
    def interrupted(*given):
        if counted:
            many_keys.count_keys(*given)
        raise KeyboardInterrupt

    keyed, expected = (PerKey(FrequentItems(item="text"), "site", max_keys=9) for _ in range(2))
    for miner in (keyed, expected):
        miner.update(rows(100))
    if counted:
        expected.update(rows(200, keys=8))
    monkeypatch.setattr(model, "count_keys", interrupted)
    with pytest.raises(KeyboardInterrupt):
        keyed.update(rows(200, keys=8))
    assert keyed.to_bytes() == expected.to_bytes()
