import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import tamis
from tests.cluster.streams import CORNERS, around


@pytest.fixture
def table():
    rows, groups = around(CORNERS, 1200)
    return pa.table(
        {
            "id": [f"{row:05}" for row in range(1200)],
            "when": np.arange(1200).astype("datetime64[m]").astype(str),
            "x": rows[:, 0],
            "y": rows[:, 1],
            "side": np.array(["left", "right"])[groups % 2],
        }
    )


@pytest.fixture
def files(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in {"all": table, "head": table[:700], "tail": table[700:]}.items():
        pyarrow.csv.write_csv(part, f"{name}.csv")
    return tmp_path


def test_prints_a_table_and_the_roles(run, files):
    done = run("cluster", "all.csv", "--memory", "16KiB")
    assert done.status == 0
    assert done.out.startswith("4 clusters from 1,200 rows in ")
    assert "Not features: id (counter), when (time)" in done.out
    assert done.out.count("  right\n") == 2


def test_json_equals_the_librarys_answer(run, files, table):
    result = run("cluster", "all.csv", "-k", 4, "--columns", "x, y", "--json").json()
    clusterer = tamis.Clusterer(k=4)
    clusterer.update(table.select(["x", "y"]))
    assert (result["rows"], result["rejected"]) == (1200, 0)
    assert result["nbytes"] <= 65536
    assert result["clusters"] == clusterer.clusters().to_pylist()


def test_resuming_equals_never_stopping(run, files):
    run("cluster", "head.csv", "tail.csv", "--save", "whole")
    run("cluster", "head.csv", "--save", "model")
    assert run("cluster", "tail.csv", "--resume", "model", "--save", "model").status == 0
    assert (files / "model").read_bytes() == (files / "whole").read_bytes()


def test_resuming_resizes_but_refuses_other_changes(run, files):
    run("cluster", "head.csv", "--save", "model")
    resume = ("cluster", "tail.csv", "--resume", "model")
    assert run(*resume, "--memory", "8KiB", "--json").json()["nbytes"] <= 8192
    for option in (["--half-life", "500"], ["--no-scale"], ["--columns", "x"]):
        refused = run(*resume, *option)
        assert (refused.status, "made with another" in refused.err) == (2, True)


def test_predict_writes_each_row_with_its_cluster(run, files, table):
    run("cluster", "all.csv", "--save", "model")
    assert run("predict", "model", "all.csv", "--out", "out.csv").status == 0
    text = pyarrow.csv.ConvertOptions(column_types={"id": pa.string()})
    out = pyarrow.csv.read_csv("out.csv", convert_options=text)
    assert out.column_names == [*table.column_names, "cluster", "outlier_score", "outlier"]
    assert out["id"] == table["id"]
    assert out["cluster"].to_pylist() == tamis.load("model").predict(table).tolist()


def test_inspect_and_merge(run, files):
    shown = run("cluster", "head.csv", "--memory", "8KiB", "--save", "a").out
    run("cluster", "tail.csv", "--save", "b")
    assert run("inspect", "a").out == shown
    assert "threshold" in run("inspect", "a", "--trace").out
    assert run("merge", "a", "b", "--out", "both").status == 0
    result = run("inspect", "both", "--json").json()
    assert (result["rows"], result["memory"], len(result["clusters"])) == (1200, 65536, 4)


def test_forgets_by_a_time_column(run, files):
    result = run("cluster", "all.csv", "--time", "when", "--half-life", "2h", "--json").json()
    weight = sum(cluster["weight"] for cluster in result["clusters"])
    assert weight == pytest.approx(120 / np.log(2), rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cluster", "nowhere.csv"], "nowhere.csv"),
        (["cluster", "all.csv", "--memory", "1KiB"], "least that would do"),
        (["cluster", "all.csv", "--columns", "x,sid"], "did you mean"),
        (["cluster", "all.csv", "-k", "0"], "k must be"),
        (["cluster", "all.csv", "--bogus"], "--bogus"),
        (["cluster", "all.csv", "--save", "no/folder"], "cannot write"),
        (["inspect", "all.csv"], "not a tamis snapshot"),
        (["merge", "all.csv", "head.csv", "--out", "all.csv"], "also an input"),
    ],
)
def test_bad_usage_gets_one_message(run, files, arguments, cause):
    done = run(*arguments)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_names_cannot_steer_the_terminal(run, files):
    (files / "odd.csv").write_text("[red]a\x1b[2J,b\n1,x\x07\n2,x\x07\n")
    out = run("cluster", "odd.csv").out
    assert "[red]a\\x1b[2J" in out
    assert not {"\x1b", "\x07"} & set(out)


@pytest.mark.parametrize("command", [[], ["cluster"], ["predict"]])
def test_help_imports_no_numba(command):
    line = [sys.executable, "-X", "importtime", "-m", "tamis", *command, "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "Usage: tamis" in done.stdout
    assert "numba" not in done.stderr


def test_the_demo_runs(run):
    done = run("demo")
    assert (done.status, "4 clusters from 1,000,000 rows" in done.out) == (0, True)


def test_the_least_budget_named_is_enough(run, files):
    least = run("cluster", "all.csv", "--memory", "500").err.split()[-1]
    assert run("cluster", "all.csv", "--memory", least).status == 0
