"""Columns come and go, in every miner on features."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

import tamis
from tests.conformance.subjects import SUBJECTS

ROWS, LATE = 1500, 900
ON_FEATURES = {name: each for name, each in SUBJECTS.items() if each.make("64KiB").infers_roles}


@pytest.fixture(params=ON_FEATURES.values(), ids=ON_FEATURES.keys())
def subject(request):
    return request.param


def with_late_columns(table):
    """Add a number, a category and a counter, none of which has a cell in the first rows."""
    random, early = np.random.default_rng(0), np.arange(len(table)) < LATE
    late = {
        "co2": pa.array(random.normal(400, 20, len(table)), mask=early),
        "door": pa.array(random.choice(["open", "shut"], len(table)), mask=early),
        "uptime": pa.array(np.arange(len(table)) * 5.0, mask=early),
    }
    for name, column in late.items():
        table = table.append_column(name, column)
    return table


def test_a_late_column_becomes_a_feature_however_rows_are_batched(subject):
    first = subject.stream(ROWS, 0)
    table, snapshots = with_late_columns(first), set()
    near = [LATE + 3, LATE + 7, LATE + 8, LATE + 40]
    for cuts in ([LATE, ROWS], [LATE, *near, ROWS], range(LATE, ROWS + 1)):
        miner = subject.make("256KiB")
        subject.update(miner, first[:LATE])
        for start, stop in pairwise(cuts):
            if stop - start == 1:
                subject.update_one(miner, table[start:stop].to_pylist()[0])
            else:
                subject.update(miner, table[start:stop])
            if stop in near:
                assert len(miner.to_bytes()) <= miner.nbytes <= miner.memory
                miner = miner.copy()
        snapshots.add(miner.to_bytes())
    assert len(snapshots) == 1
    assert (miner.rows, miner.roles["co2"], miner.roles["door"]) == (ROWS, "number", "category")
    assert miner.by or miner.roles["uptime"] == "counter"
    subject.read(miner, table[-5:]), subject.read(miner, first[:5]), miner.result()
    subject.update(miner, first[:5])


def test_a_column_that_starts_empty_gets_its_role_from_its_cells(subject):
    table, miner = with_late_columns(subject.stream(ROWS, 0)), subject.make("256KiB")
    subject.update(miner, table[:LATE])
    assert miner.roles.get("door", "empty") == "empty"
    subject.update(miner, table[LATE:])
    assert (miner.roles["co2"], miner.roles["door"]) == ("number", "category")


def test_a_merge_has_the_columns_of_both(subject):
    narrow, wide = subject.make("256KiB"), subject.make("256KiB")
    subject.update(narrow, subject.stream(ROWS, 0))
    subject.update(wide, with_late_columns(subject.stream(ROWS, 1))[LATE:])
    for mine, theirs in ((narrow.copy(), wide), (wide.copy(), narrow)):
        mine.merge(theirs)
        assert (mine.rows, mine.roles["co2"]) == (2 * ROWS - LATE, "number")
        assert tamis.from_bytes(mine.to_bytes()).nbytes <= mine.memory
        mine.result()


def test_a_full_budget_is_named(subject):
    table, miner = subject.stream(ROWS, 0), subject.make("16KiB")
    subject.update(miner, table[:LATE])
    cells = np.random.default_rng(0).normal(size=(300, ROWS))
    for place, column in enumerate(cells):
        table = table.append_column(f"extra{place}", [column])
    with pytest.warns(UserWarning, match="budget of .* is full.* 'extra"):
        subject.update(miner, table[LATE:])
    assert miner.rows == ROWS
    assert len(miner.to_bytes()) <= miner.nbytes <= miner.memory
    assert "is full" in str(miner.copy().result())
