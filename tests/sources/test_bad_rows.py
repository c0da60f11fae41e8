"""One bad row costs that row, whoever refuses it."""

import gzip

import pyarrow as pa
import pytest

from tamis import InputError
from tamis.miners.frequent.task import FrequentTask
from tamis.pipeline.stages.stateless import Filter
from tamis.pipeline.step import Pipeline
from tests.agent.rig import write_job

COUNT = ["--item", "item", "--weight", "qty", "--json"]
# The reader knows that a weight cannot be negative. Only the miner knows how heavy it can be.
BAD = {"-2": "'-2' in column 'qty' is below 0", "1e300": "a weight must be finite"}


def sales(bad):
    rows = [f"tea{row % 3},{bad if row in (2, 700) else 1}" for row in range(1000)]
    rows[500] = "cut"
    return "\n".join(["item,qty", *rows, ""])


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize("more", [[], ["--every", 300], ["--jobs", 2]])
def test_a_command_names_the_line(saved, run, bad, more):
    done = run("frequent", saved(sales(bad)), *COUNT, *more)
    assert (done.status, done.json()["total"], done.json()["rejected"]) == (0, 997, 3)
    assert done.json()["account"]["received"] == 1000
    assert all(f"line {line} rejected: {BAD[bad]}" in done.err for line in (4, 702))


@pytest.mark.parametrize("bad", BAD)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_agent_names_the_line(saved, run, tmp_path, caplog, bad, pack):
    saved(pack(sales(bad).encode()))
    job = write_job(
        tmp_path,
        source={"file": "data.csv"},
        preprocess=[{"filter": "item <> 'tea0'"}],
        mine=[{"task": "frequent", "item": "item", "weight": "qty"}],
    )
    done = run("agent", job, "--json")
    account = done.json()["miners"][0]["account"]
    assert (done.status, account["mined"], account["rejected"]) == (0, 663, 3)
    assert "rejected line 702: a weight" in done.err + caplog.text


def test_a_label_too_long_for_the_budget_costs_its_row(saved, run):
    rows = "".join(f"{row % 7},{'x' * 100_000 if row == 400 else row % 2}\n" for row in range(800))
    done = run("classify", saved("a,y\n" + rows), "--label", "y", "--json")
    assert (done.status, done.json()["rows"], done.json()["rejected"]) == (0, 799, 1)
    assert "line 402 rejected" in done.err


def test_strict_stops_at_a_row_that_the_miner_refuses(saved, run):
    done = run("frequent", saved("item,qty\ntea,1\njam,1e300\n"), *COUNT, "--strict")
    assert (done.status, done.out) == (2, "")
    assert "line 3: a weight" in done.err


def test_a_stage_refuses_only_the_rows_at_fault():
    class Fussy(Filter):
        def apply(self, batch, account):
            if 13 in batch["n"].to_pylist():
                raise InputError("13 is unlucky")
            return super().apply(batch, account)

    task, refused = FrequentTask(item="n"), []
    pipeline = Pipeline(task, task.start(), [Fussy("n > 4")])
    batch = pa.record_batch({"n": list(range(20)) * 2})
    pipeline.step_or_reject(batch, lambda row, reason: refused.append(row.to_pydict()))
    assert refused == [{"n": [13]}] * 2
    assert (pipeline.account.mined, pipeline.account.filtered) == (28, 10)
    assert pipeline.account.balanced


def test_an_agent_that_rejects_most_rows_fails_after_its_result(saved, run, tmp_path):
    saved("item,qty\ntea,1\njam,-1\njam,-2\n")
    mine = [{"task": "frequent", "item": "item", "weight": "qty"}]
    done = run("agent", write_job(tmp_path, source={"file": "data.csv"}, mine=mine), "--json")
    assert (done.status, done.json()["miners"][0]["rows"]) == (2, 1)
    assert "2 of 3: '-1' in column 'qty' is below 0, as at line 3" in done.err


def test_a_run_that_rejects_most_rows_fails_and_names_the_way_out(saved, run):
    rows = "".join(f"{'4.2' if row < 260 else '4.2.1'},{row % 9}.5\n" for row in range(700))
    done = run("cluster", saved("firmware,a\n" + rows), "--json")
    assert (done.status, done.json()["rejected"]) == (2, 440)
    assert "--categories 'firmware' or --ignore 'firmware'" in done.err
    assert run("cluster", saved("firmware,a\n" + rows), "--categories", "firmware").status == 0
