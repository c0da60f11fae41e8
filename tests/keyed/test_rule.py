"""Who gets a miner, checked against miners that are fed apart."""

from collections import Counter
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tamis
from tamis import PerKey


def readings(count=6000, devices=4, seed=0):
    """What is hot on an even device is cold on an odd one."""
    random = np.random.default_rng(seed)
    device, high = random.integers(devices, size=count), random.integers(2, size=count)
    heat = 20.0 * high + random.normal(size=count)
    state = np.where(high ^ device % 2, "hot", "cold")
    return pa.table({"device": device, "heat": heat, "state": state})


def counts(miner):
    return {row["item"]: row["count"] for row in miner.top(1000).to_pylist()}


@pytest.mark.parametrize(
    "make",
    [tamis.Clusterer, tamis.FrequentItems, lambda size: tamis.Classifier(size, target="state")],
)
def test_each_key_has_the_model_of_its_rows_alone(make):
    table, keyed = readings(), PerKey(make("16KiB"), "device", "1MiB")
    keyed.update(table)
    for device in range(4):
        alone = make("16KiB")
        alone.update(table.filter(pc.field("device") == device).drop_columns("device"))
        assert keyed[device].to_bytes() == alone.to_bytes()
    assert not keyed.others.rows


def test_labels_are_parted_with_rows_and_answers_come_back_in_order():
    table, keyed = readings(), PerKey(tamis.Classifier(), "device")
    keyed.update(table.drop_columns("state"), table["state"].to_numpy())
    fresh = readings(300, devices=5, seed=1)
    found = keyed.predict(fresh.drop_columns("state"))["prediction"].to_pylist()
    assert found == [None if row["device"] == 4 else row["state"] for row in fresh.to_pylist()]
    assert keyed.predict(fresh[:0].drop_columns("state")).num_rows == 0


def test_further_keys_share_one_miner_and_no_row_is_lost():
    random = np.random.default_rng(0)
    table = pa.table({"user": random.zipf(1.2, 60_000), "page": random.integers(9, size=60_000)})
    keyed = PerKey(tamis.FrequentItems(), "user", "64KiB")
    keyed.update(table)
    assert len(keyed.to_bytes()) <= keyed.nbytes <= 64 * 1024
    assert 4 < len(keyed.keys()) < 16
    assert "1" in keyed
    total = sum((Counter(counts(miner)) for miner in keyed.miners()), Counter())
    assert total == Counter(table["page"].to_pylist())
    rows_of = Counter(map(str, table["user"].to_pylist()))
    for part in keyed.result()["keys"]:
        assert part["partial"] or part["rows"] == rows_of[part["key"]]


def generations():
    """Two devices, then a third for which there is no room, as the first falls silent."""
    devices = ["old", "stays"] * 1000 + ["new", "stays"] * 4000
    return pa.table({"device": devices, "door": ["A"] * len(devices)})


def test_an_idle_key_gives_way_to_a_new_one():
    keyed = PerKey(tamis.FrequentItems(), "device", max_keys=2)
    keyed.update(generations())
    found = {part["key"]: (part["rows"], part["partial"]) for part in keyed.result()["keys"]}
    assert found == {"stays": (5000, False), "new": (2000, True)}
    assert counts(keyed.others) == {"A": 3000}


def test_an_idle_key_stays_while_there_is_room():
    keyed = PerKey(tamis.FrequentItems(), "device", max_keys=3)
    keyed.update(generations())
    assert keyed.keys() == ["stays", "new", "old"]


@pytest.mark.parametrize("calm", [0, 11_000])
def test_keys_come_and_go_alike_in_any_batches(calm):
    random = np.random.default_rng(0)
    devices = (np.arange(30_000) - calm).clip(0) // 1500 + random.integers(3, size=30_000)
    table = pa.table({"device": devices, "door": random.integers(5, size=30_000)})
    whole, parts, single = (PerKey(tamis.FrequentItems(), "device", "40KiB") for _ in range(3))
    whole.update(table)
    for start, stop in pairwise([0, *sorted(random.integers(30_000, size=40)), 30_000]):
        parts.update(table[start:stop])
        parts = tamis.from_bytes(parts.to_bytes())
    single.update(table[:9500])
    for row in table[9500:12_500].to_pylist():
        single.update_one(row)
    single.update(table[12_500:])
    assert "0" not in whole
    assert parts.to_bytes() == single.to_bytes() == whole.to_bytes()


def test_a_key_is_its_text_whatever_its_type():
    keyed = PerKey(tamis.FrequentItems(), ["site", "day"])
    for site in (7, "7", 7.0, None, ""):
        keyed.update({"site": [site], "day": [date(2024, 1, 31)], "door": ["A"]})
        keyed.update_one({"site": site, "day": "2024-01-31", "door": "A"})
    assert keyed.keys() == [["7", "2024-01-31"]]
    assert (keyed[7, date(2024, 1, 31)].rows, keyed.others.rows) == (6, 4)


def test_a_refusal_by_one_key_undoes_the_others():
    keyed = PerKey(tamis.FrequentItems(), "device", "64KiB")
    keyed.update({"device": ["a", "b"], "door": ["A", "B"]})
    before = keyed.to_bytes()
    rows = {"device": ["a", "c", "d", "e", "a", "b"], "door": list("AAAAAB")}
    with pytest.raises(tamis.InputError, match="weight"):
        keyed.update(rows, weights=[1, 1, 1, 1, 1, -1])
    with pytest.raises(tamis.InputError, match="over 240 bytes"):
        keyed.update({"device": ["a", "x" * 300], "door": ["A", "B"]})
    assert keyed.to_bytes() == before


def test_shrinking_keeps_the_busiest_keys():
    keyed = PerKey(tamis.FrequentItems(), "device")
    keyed.update({"device": np.repeat(np.arange(20), np.arange(1, 21)), "door": ["A"] * 210})
    keyed.resize("32KiB")
    assert (keyed.keys(), keyed.rows) == (["19", "18", "17", "16"][: len(keyed.keys())], 210)
    assert keyed.keys()


def test_merging_joins_like_keys_and_marks_those_that_may_lack_rows():
    first, second = (PerKey(tamis.FrequentItems(), "device", max_keys=n) for n in (3, 2))
    first.update({"device": list("aabbcc"), "door": list("AABBCC")})
    second.update({"device": list("adc"), "door": list("XDC")})
    first.merge(second)
    assert counts(first["a"]) == {"A": 2, "X": 1}
    assert counts(first.others) == {"C": 1, "D": 1}
    assert [part["partial"] for part in first.result()["keys"]] == [False, True, True]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.merge(tamis.Clusterer()), "cannot merge"),
        (lambda m: tamis.Clusterer().merge(m), "cannot merge"),
        (lambda m: m.merge(PerKey(tamis.Classifier(), "device")), "cannot merge"),
        (lambda m: m.merge(PerKey(tamis.Clusterer(), "site")), "by device"),
        (lambda m: m.update({"devise": [1], "heat": [2]}), "did you mean 'devise'"),
        (lambda m: m.update({"device": [[1]], "heat": [2]}), "a key is text"),
        (lambda m: m["9"], "no model for the key"),
        (lambda m: PerKey(m, "site"), "each key gets"),
        (lambda m: PerKey(tamis.Clusterer(), "device", "64KiB", max_keys=50), "too small for 50"),
    ],
)
def test_misuse_names_its_cause(call, cause):
    with pytest.raises(tamis.TamisError, match=cause):
        call(PerKey(tamis.Clusterer(), "device"))
