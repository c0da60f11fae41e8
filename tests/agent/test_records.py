"""`task = "sieve"`: training records in files, each once."""

import os
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

from tamis.agent.job import load_job
from tamis.agent.runner import Agent

STEPS, WINDOW = 500, 6
JOB = f"""
source.file = "in.csv"
output.max_size = "8KiB"
[[mine]]
task = "sieve"
by = "pump"
time = "t"
step = 1
window = {WINDOW}
query = "avg(x)"
"""


class PowerCut(BaseException):
    pass


@pytest.fixture
def job(tmp_path):
    values = (100 + np.random.default_rng(0).normal(0, 9, 2 * STEPS)).round(3)
    lines = (f"{row // 2},{'ab'[row % 2]},{value}\n" for row, value in enumerate(values))
    (tmp_path / "in.csv").write_text("t,pump,x\n" + "".join(lines))
    (tmp_path / "job.toml").write_text(JOB)
    return load_job(tmp_path / "job.toml"), values


def mine(job):
    with Agent(job) as agent:
        agent.ingest._size = 4096
        agent.ingest._resize = lambda *_: None
        while not agent.ingest.feed.ended:
            agent.ingest.step(0, 1, 1)
            agent.save()
        agent.run()


def take_files(folder):
    """Read the files and remove them, as a program that ships them would."""
    records = []
    for path in folder.glob("*.parquet"):
        assert path.stat().st_size <= 8192
        records += parquet.read_table(path).to_pylist()
        path.unlink()
    return records


def assert_each_once(records, values):
    found = sorted((r["pump"], r["time"], r["avg(x)[0]"], r["target"]) for r in records)
    assert found == [
        (pump, t, values[2 * t + place], values[2 * t + place + 2])
        for place, pump in enumerate("ab")
        for t in range(WINDOW - 1, STEPS - 1)
    ]


def test_each_key_has_its_records_in_files_of_bounded_size(job, tmp_path):
    for _ in range(2):
        mine(job[0])
    records = take_files(tmp_path / "training")
    assert_each_once(records, job[1])
    assert min(map(len, records)) < 4 + WINDOW
    assert list((tmp_path / "training").iterdir()) == []


def test_a_crash_at_any_step_loses_and_repeats_no_record(job, tmp_path, monkeypatch):
    """Each run is cut one step of the disk later than the run before it."""
    left, records, crashes = [0], [], 0

    def counting(real):
        def step(*given, **named):
            left[0] -= 1
            if left[0] == 0:
                raise PowerCut
            return real(*given, **named)

        return step

    for owner, name in ((os, "fsync"), (Path, "rename"), (Path, "unlink")):
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    while left[0] <= 0:
        left[0] = (crashes := crashes + 1)
        try:
            mine(job[0])
        except PowerCut:
            records += take_files(tmp_path / "training")
    assert crashes > 10
    left[0] = 0
    assert_each_once(records + take_files(tmp_path / "training"), job[1])


def test_a_changed_job_keeps_the_records_that_a_crash_left(job, tmp_path):
    with Agent(job[0]) as agent:
        agent.ingest.step(0, 1, 1)
        agent.folder.write(agent.checkpoint())
        made = sum(key["records"] for key in agent.summary()["miners"][0]["keys"])
    (tmp_path / "job.toml").write_text(JOB + 'name = "other"\nhorizon = 2')
    with Agent(load_job(tmp_path / "job.toml")):
        assert len(take_files(tmp_path / "training")) == made > 0
