"""Counts stay right past 2^32. Merging a model with its copies gets there without the rows."""

import pytest

import tamis
from tests.conformance.subjects import SUBJECTS

ROWS, DOUBLINGS, MORE = 1000, 23, 701


def grown(name):
    subject = SUBJECTS[name]
    miner = subject.make("16KiB")
    subject.update(miner, subject.stream(ROWS, 0))
    for _ in range(DOUBLINGS):
        miner.merge(miner.copy())
    miner = tamis.from_bytes(miner.to_bytes())
    subject.update(miner, subject.stream(MORE, 1))
    assert miner.rows == (ROWS << DOUBLINGS) + MORE > 2**32
    return miner


def test_cluster_weights_add_up():
    miner = grown("clusterer")
    weights = miner.clusters(k=3)["weight"].to_pylist()
    assert sum(weights) == pytest.approx(miner.rows, rel=0.01)  # spikes are in no cluster


def test_classes_add_up():
    miner = grown("classifier")
    assert sum(each["rows"] for each in miner.result()["classes"]) == miner.rows


def test_an_item_is_counted_to_the_row():
    items = tamis.FrequentItems("4KiB")
    items.update(["door"] * 5 + ["lamp"])
    for _ in range(30):
        items.merge(items.copy())
    items = tamis.from_bytes(items.to_bytes())
    items.update(["door"])
    items.resize("8KiB")
    assert items.estimate("door") == (5 * 2**30 + 1,) * 3
    assert items.rows == 6 * 2**30 + 1
