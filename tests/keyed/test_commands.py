import csv
import io
import json

import pyarrow as pa
import pyarrow.csv
import pytest

from tests.keyed.test_rule import readings

JOBS = {
    "cluster": ["--columns", "heat", "-k", "2"],
    "classify": ["--label", "state"],
    "frequent": ["--item", "state"],
}


@pytest.fixture
def files(tmp_path):
    table = readings()
    names = pa.array(["007", "<b>7</b>", "7", "NA"]).take(table["device"])
    table = table.set_column(0, "Device ID", names)
    for name, part in {"all": table, "first": table[:2500], "second": table[2500:]}.items():
        pyarrow.csv.write_csv(part, tmp_path / f"{name}.csv")
    return tmp_path


@pytest.mark.parametrize("job", JOBS)
def test_save_resume_merge_inspect_and_report(run, files, job):
    def mine(name, *options):
        done = run(job, files / f"{name}.csv", *JOBS[job], "--json", *options)
        assert done.status == 0, done.err
        return done.json()

    whole = mine("all", "--by", "device_id", "--save", files / "whole")
    assert sorted(part["key"] for part in whole["keys"]) == ["007", "7", "<b>7</b>", "NA"]
    assert (whole["rows"], whole["account"]["mined"], whole["others"]) == (6000, 6000, None)
    for half in ("first", "second"):
        mine(half, "--by", "device_id", "--save", files / half)
    mine("second", "--resume", files / "first", "--save", files / "resumed")
    assert (files / "resumed").read_bytes() == (files / "whole").read_bytes()

    merged = run("merge", files / "first", files / "second", "-o", files / "both", "--json").json()
    assert [part["rows"] for part in merged["keys"]] == [part["rows"] for part in whole["keys"]]
    shown = run("inspect", files / "whole", "--report", files / "page.html")
    assert shown.out.startswith("4 keys of device_id from 6,000 rows")
    page = (files / "page.html").read_text()
    assert "&lt;b&gt;7&lt;/b&gt;" in page
    assert "<b>7" not in page
    one = run("inspect", files / "whole", "--key", whole["keys"][0]["key"], "--json").json()
    assert one["rows"] == whole["keys"][0]["rows"]
    assert one["trace"] or job == "frequent"


def test_predictions_are_by_key(run, files):
    mined = run(
        *("classify", files / "first.csv", "--label", "state", "--by", "device_id", "--json"),
        *("--save", files / "model", "--out", files / "out.csv"),
    )
    assert mined.json()["accuracy"] > 0.98
    made = list(csv.DictReader((files / "out.csv").open()))
    right = sum(row["prediction"] == row["state"] for row in made)
    assert right / len(made) == mined.json()["accuracy"]
    rows = list(csv.DictReader(io.StringIO(run("predict", files / "model", files / "all.csv").out)))
    assert [row["prediction"] for row in rows] == [row["state"] for row in rows]


def test_a_cluster_model_predicts_and_overflow_is_told(run, files):
    options = "--by", "device_id", "--max-keys", "2", "--save", files / "model"
    assert (
        "share the model (others)"
        in run("cluster", files / "all.csv", *JOBS["cluster"], *options).out
    )
    rows = list(csv.DictReader(io.StringIO(run("predict", files / "model", files / "all.csv").out)))
    assert len({(row["device_id"], float(row["heat"]) > 10, row["cluster"]) for row in rows}) == 8


def test_a_job_file_takes_by(run, files):
    lines = (json.dumps(row) for row in readings(600).to_pylist())
    (files / "events.jsonl").write_text("\n".join(lines) + "\n")
    mines = [
        'task = "frequent"\nitem = "state"',
        'task = "classify"\nlabel = "state"',
        'task = "cluster"',
    ]
    (files / "job.toml").write_text(
        'name = "pumps"\nstate = "state"\n[source]\nfile = "events.jsonl"\n'
        '[budget]\nmemory = "1MiB"\n'
        + "".join(f'[[mine]]\n{mine}\nby = "device"\n' for mine in mines)
    )
    for _ in range(2):
        done = run("agent", files / "job.toml")
        assert done.status == 0, done.err
    miners = run("inspect", files / "state", "--top", "1", "--json").json()["miners"]
    assert [(miner["rows"], len(miner["keys"])) for miner in miners] == [(600, 4)] * 3
    assert len(miners[0]["items"]) == 4
    assert sum(miner["nbytes"] for miner in miners) <= 2**20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--by", "devise_id"], "did you mean 'Device ID'"),
        (["--by", "state"], "is the key"),
        (["--by", ""], "by names one column"),
        (["--max-keys", "3"], "goes with --by"),
        (["--by", "device_id", "--label-delay", "5"], "--label-delay"),
        (["--by", "device_id", "--resume", "plain"], "another key"),
    ],
)
def test_bad_usage(run, files, options, cause, monkeypatch):
    monkeypatch.chdir(files)
    run("classify", "first.csv", "--label", "state", "--save", "plain")
    done = run("classify", "all.csv", "--label", "state", *options)
    assert done.status == 2
    assert cause in done.err
