"""An interrupt at any point, or a second thread, leaves a model that is whole."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from inspect import CO_GENERATOR
from pathlib import Path

import numpy as np
import pytest

import tamis
from tests.conformance.subjects import SUBJECTS

SOURCE = str(Path(tamis.__file__).parent)
MEMORY = "32KiB"
POINTS = 8


@pytest.fixture(params=SUBJECTS.values(), ids=SUBJECTS.keys())
def subject(request):
    return request.param


def interrupted(call, miner, at):
    """Raise Ctrl-C at the `at`th call, line or return inside tamis. Return how many there were."""
    steps, before = 0, sys.gettrace()

    def trace(frame, _event, _value):
        nonlocal steps
        code = frame.f_code  # Python drops what a generator raises while it is being closed
        if not code.co_filename.startswith(SOURCE) or code.co_flags & CO_GENERATOR:
            return None
        if (steps := steps + 1) == at:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call(miner)
    finally:
        sys.settrace(before)
    return steps


def at_once(*works):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(works)) as pool:
            for job in [pool.submit(work) for work in works]:
                job.result()
    finally:
        sys.setswitchinterval(interval)


def after_interrupts(miner, call):
    """Yield twins of a miner in which `call` was cut short, each loaded from its snapshot."""
    call(miner.copy())  # compiles
    steps = interrupted(call, miner.copy(), 0)
    for at in np.random.default_rng(steps).integers(1, steps + 1, POINTS):
        interrupted(call, twin := miner.copy(), at)
        assert len(twin.to_bytes()) <= twin.nbytes <= twin.memory
        yield twin, tamis.from_bytes(twin.to_bytes())


@pytest.mark.parametrize(("start", "stop"), [(0, 30), (240, 270), (1150, 1300)])
def test_an_interrupted_batch_leaves_the_model_of_its_first_rows(subject, start, stop):
    table, miner = subject.stream(1400, 0), subject.make(MEMORY)
    subject.update(miner, table[:start])
    subject.update(expected := miner.copy(), table[start:])
    for twin, loaded in after_interrupts(miner, lambda m: subject.update(m, table[start:stop])):
        assert start <= twin.rows == loaded.rows <= stop
        subject.update(twin, table[twin.rows :])
        assert twin.to_bytes() == expected.to_bytes()


@pytest.mark.parametrize("start", [0, 250, 1190])
def test_interrupted_single_rows_are_counted_once_or_not_at_all(subject, start):
    table, miner = subject.stream(1400, 0), subject.make(MEMORY)
    subject.update(miner, table[:start])
    rows, done = table[start : start + 12].to_pylist(), []

    def one_by_one(twin):
        done.clear()
        for row in rows:
            subject.update_one(twin, row)
            done.append(row)
        twin.to_bytes()

    for twin, loaded in after_interrupts(miner, one_by_one):
        assert twin.rows == loaded.rows
        assert twin.rows - start - len(done) in (0, 1)


def test_an_interrupted_merge_or_resize_happens_whole_or_not_at_all(subject):
    miner, other = subject.make(MEMORY), subject.make(MEMORY)
    subject.update(miner, subject.stream(400, 0))
    subject.update(other, subject.stream(400, 1))
    for call in (lambda twin: twin.merge(other), lambda twin: twin.resize("24KiB")):
        call(changed := miner.copy())
        for twin, _ in after_interrupts(miner, call):
            assert twin.to_bytes() in (miner.to_bytes(), changed.to_bytes())


def test_threads_take_turns(subject):
    table, miner = subject.stream(600, 0), subject.make(MEMORY)
    table = table.take(np.arange(600) % 100)  # so that no order of them makes a row late

    def in_batches():
        for at in range(0, 600, 50):
            subject.update(miner, table[at : at + 50])

    def by_row():
        for row in table.to_pylist():
            subject.update_one(miner, row)

    def saving():
        for _ in range(20):
            tamis.from_bytes(miner.to_bytes())

    at_once(in_batches, by_row, saving)
    assert miner.rows == tamis.from_bytes(miner.to_bytes()).rows == 1200


@pytest.mark.parametrize(
    ("make", "row"), [(tamis.Clusterer, lambda at: [at % 97, at % 5]), (tamis.FrequentItems, str)]
)
def test_no_row_is_lost_that_is_queued_without_the_lock(make, row):
    miner = make(MEMORY)

    def by_row():
        for at in range(20_000):
            miner.update_one(row(at))

    def meddling():
        for turn in range(30):
            miner.update([row(at) for at in range(300)])
            miner.resize(24_000 + turn % 2 * 8000)

    at_once(by_row, by_row, meddling)
    assert miner.rows == tamis.from_bytes(miner.to_bytes()).rows == 49_000
