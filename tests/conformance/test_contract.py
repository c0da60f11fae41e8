"""What every miner promises."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import msgspec
import numpy as np
import pytest

import tamis
from tamis.core import snapshot
from tests.conformance.subjects import SUBJECTS

ROWS = 3000
# Array and dict objects take this much, whatever the budget; docs/architecture.md states it.
PYTHON_OBJECTS = 8 * 1024


@pytest.fixture(params=SUBJECTS.values(), ids=SUBJECTS.keys())
def subject(request):
    return request.param


def trained(subject, memory="16KiB", rows=ROWS, seed=0):
    miner = subject.make(memory)
    if rows:
        subject.update(miner, subject.stream(rows, seed))
    return miner


def assert_within_budget(miner):
    assert len(miner.to_bytes()) <= miner.nbytes <= miner.memory


@pytest.mark.parametrize("memory", [4096, 5000, 64 * 1024, 2**20, 16 * 2**20])
def test_stays_within_the_budget_after_every_update(subject, memory):
    miner, table = subject.make(memory), subject.stream(ROWS, 1)
    assert_within_budget(miner)
    cuts = [0, 1, 2, 20, 50, 100, 255, 256, 1000, 2000, ROWS]
    for start, stop in pairwise(cuts):
        subject.update(miner, table[start:stop])
        assert miner.memory == memory
        assert_within_budget(miner)
    assert miner.rows == ROWS


@pytest.mark.parametrize("memory", ["4KiB", "256KiB"])
def test_nbytes_is_what_is_really_allocated(subject, memory):
    table = subject.stream(ROWS, 0)
    subject.read(trained(subject, memory), table[:5])  # compiles and imports
    tracemalloc.start()
    try:
        miners = [subject.make(memory) for _ in range(4)]
        for miner in miners:
            subject.update(miner, table)
            subject.read(miner, table[:5])
        nbytes = miner.nbytes
        gc.collect()
        alive = tracemalloc.get_traced_memory()[0]
        del miners, miner
        gc.collect()
        held = (alive - tracemalloc.get_traced_memory()[0]) / 4
    finally:
        tracemalloc.stop()
    assert nbytes / 2 <= held <= nbytes + PYTHON_OBJECTS


@pytest.mark.parametrize("memory", ["4KiB", "32KiB"])
@pytest.mark.parametrize("rows", [40, ROWS])
def test_batches_do_not_change_the_model(subject, memory, rows):
    table = subject.stream(rows, 0)
    expected = trained(subject, memory, rows).to_bytes()
    cuts = [0, *sorted(np.random.default_rng(rows).integers(rows, size=30)), rows]
    in_parts, by_row = subject.make(memory), subject.make(memory)
    for start, stop in pairwise(cuts):
        subject.update(in_parts, table[start:stop])
    for row in table.to_pylist():
        subject.update_one(by_row, row)
    assert in_parts.to_bytes() == expected
    assert by_row.to_bytes() == expected


@pytest.mark.parametrize("stop", [0, 7, 300, 1777])
def test_a_resumed_model_goes_on_exactly(subject, stop, tmp_path):
    table, miner = subject.stream(ROWS, 0), subject.make("16KiB")
    subject.update(miner, table[:stop])
    miner.save(tmp_path / "model")
    resumed = tamis.load(tmp_path / "model")
    assert type(resumed) is type(miner)
    subject.update(resumed, table[stop:])
    assert resumed.to_bytes() == trained(subject).to_bytes()


@pytest.mark.parametrize("rows", [5, ROWS])
def test_reading_changes_nothing(subject, rows):
    miner = trained(subject, rows=rows)
    before = miner.to_bytes()
    subject.read(miner, subject.stream(50, 9))
    assert miner.result() == miner.result()
    miner.trace(), repr(miner)
    assert miner.to_bytes() == before


@pytest.mark.parametrize("rows", [0, 5, ROWS])
def test_the_result_is_plain_json(subject, rows):
    miner = trained(subject, rows=rows)
    result = miner.result()
    assert msgspec.json.decode(msgspec.json.encode(result)) == result
    assert (result["task"], result["rows"], result["nbytes"]) == (miner.kind, rows, miner.nbytes)


@pytest.mark.parametrize("rows", [0, 100, ROWS])
def test_resizes_either_way_while_running(subject, rows):
    miner, table = subject.make("32KiB"), subject.stream(rows + 1500, 0)
    subject.update(miner, table[:rows])
    for step, memory in enumerate([8192, 2**20, 16384]):
        miner.resize(memory)
        assert miner.memory == memory
        assert_within_budget(miner)
        subject.update(miner, table[rows + 500 * step :][:500])
    assert tamis.from_bytes(miner.to_bytes()).rows == rows + 1500


def test_resizing_to_the_same_budget_changes_nothing(subject):
    miner = trained(subject)
    before = miner.to_bytes()
    miner.resize(miner.memory)
    assert miner.to_bytes() == before


@pytest.mark.parametrize("mine", [0, 10, ROWS])
@pytest.mark.parametrize("theirs", [0, 10, ROWS])
def test_merges_across_budgets(subject, mine, theirs):
    miner, other = trained(subject, "8KiB", mine), trained(subject, "32KiB", theirs, seed=1)
    before = other.to_bytes()
    miner.merge(other)
    assert other.to_bytes() == before
    assert miner.rows == mine + theirs
    assert_within_budget(miner)
    subject.update(miner, subject.stream(ROWS + 500, 2)[ROWS:])
    assert tamis.from_bytes(miner.to_bytes()).result() == miner.result()


def test_compacting_keeps_the_rows(subject):
    miner = trained(subject)
    miner.compact()
    assert tamis.from_bytes(miner.to_bytes()).rows == ROWS


@pytest.mark.parametrize("rows", [5, ROWS])
def test_a_refused_call_changes_nothing(subject, rows):
    miner = trained(subject, rows=rows)
    before = miner.to_bytes()
    for call in (subject.bad_update, lambda m: m.merge("text"), lambda m: m.resize("lots")):
        with pytest.raises(tamis.TamisError):
            call(miner)
    with pytest.raises(tamis.BudgetError, match="least that would do"):
        miner.resize(100)
    assert miner.to_bytes() == before


def test_the_trace_covers_the_stream(subject):
    trace = trained(subject, rows=20_000).trace()
    assert {"threshold", "entries", "rate", "integrations"} <= set(trace.column_names)
    rows = trace["rows"].to_pylist()
    assert rows == sorted(rows)
    assert rows[0] < rows[-1] <= 20_000


def test_pickles_as_its_snapshot(subject):
    miner = trained(subject)
    assert pickle.loads(pickle.dumps(miner)).to_bytes() == miner.to_bytes()


@pytest.mark.parametrize("rows", [5, ROWS])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_inconsistent_snapshot_is_refused_or_harmless(subject, rows):
    kind, meta, arrays = snapshot.decode(trained(subject, "8KiB", rows).to_bytes())
    random, table = np.random.default_rng(0), subject.stream(ROWS + 300, 0)[ROWS:]
    refused = 0
    for _ in range(60):
        name = random.choice([name for name, array in arrays.items() if array.size])
        spoiled = arrays[name].copy()
        raw = spoiled.reshape(-1).view(np.uint8)
        raw[random.integers(len(raw), size=6)] = random.choice([0x00, 0x7F, 0x80, 0xFF])
        data = snapshot.encode(snapshot.Snapshot(kind, meta, {**arrays, name: spoiled}))
        try:
            miner = tamis.from_bytes(data)
            subject.update(miner, table)
            miner.result()
            assert_within_budget(miner)
        except tamis.TamisError:
            refused += 1
    assert refused


def test_models_in_several_threads_do_not_disturb_each_other(subject):
    tables = [subject.stream(5 * ROWS, seed) for seed in range(3)]

    def saved(miner, table):
        subject.update(miner, table)
        return miner.to_bytes()

    miners = [trained(subject) for _ in tables]
    alone = list(map(saved, [miner.copy() for miner in miners], tables))
    with ThreadPoolExecutor(len(tables)) as pool:
        assert list(pool.map(saved, miners, tables)) == alone
