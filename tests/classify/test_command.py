"""`tamis classify`, and its models under `predict`, `inspect` and `merge`."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import tamis
from tests.classify.streams import blobs, faults


@pytest.fixture
def rows():
    X, y = blobs(1500, spread=1.0)
    return pd.DataFrame(X.round(3), columns=list("abcd")).assign(
        kind=np.array(["007", "NA", "x"])[y]
    )


@pytest.fixture
def source(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def test_prints_scores_baselines_and_confusion(run, source):
    out = run("classify", source, "--label", "KIND").out
    for part in (
        "3 classes from 1,500 rows",
        "balanced accuracy",
        "kappa",
        "majority",
        "last label",
    ):
        assert part in out
    assert [line.split()[0] for line in out.splitlines()[-3:]] == ["NA", "x", "007"]


@pytest.mark.parametrize("delay", [0, 50])
def test_json_and_predictions_agree_with_python(run, rows, source, tmp_path, delay):
    out = tmp_path / "out.parquet"
    options = ["--label", "kind", "--label-delay", delay, "--out", out, "--json"]
    result, written = run("classify", source, *options).json(), pd.read_parquet(out)
    guesses = tamis.Classifier(target="kind").test_then_train(rows, delay=delay)
    assert written["prediction"].tolist()[delay + 1 :] == guesses.tolist()[delay + 1 :]
    assert (result["rows"], result["rejected"]) == (1500, 0)
    assert result["accuracy"] == pytest.approx(np.mean(guesses == rows["kind"]))


def test_rows_without_a_label_are_predicted(run, rows, source, tmp_path):
    rows.assign(kind=rows["kind"].where(rows.index < 1000)).to_csv(source, index=False)
    done = run("classify", source, "--label", "kind", "--out", tmp_path / "out.jsonl")
    written = pd.read_json(tmp_path / "out.jsonl", lines=True, dtype=False)
    assert "for lack of a label: 500 rows" in done.out
    assert np.mean(written["prediction"][1000:] == rows["kind"][1000:]) > 0.85


def test_a_resumed_run_equals_an_unbroken_one(run, rows, source, tmp_path):
    run("classify", source, "--label", "kind", "--save", tmp_path / "whole")
    rows[:700].to_csv(source, index=False)
    run("classify", source, "--label", "kind", "--save", tmp_path / "parts")
    rows[700:].to_csv(source, index=False)
    run("classify", source, "--resume", tmp_path / "parts", "--save", tmp_path / "parts")
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    refused = run("classify", source, "--resume", tmp_path / "parts", "--label", "a")
    assert (refused.status, "another label" in refused.err) == (2, True)


@pytest.mark.parametrize("columns", [["a", "b", "c", "d", "kind"], ["d", "c", "b", "a"]])
def test_predict_applies_a_saved_model(run, rows, source, tmp_path, columns):
    run("classify", source, "--label", "kind", "--save", tmp_path / "model")
    rows[columns].to_csv(source, index=False)
    written = list(csv.DictReader(io.StringIO(run("predict", tmp_path / "model", source).out)))
    assert list(written[0]) == [*columns, "prediction", "probability"]
    expected = tamis.load(tmp_path / "model").predict(rows).tolist()
    assert [row["prediction"] for row in written] == expected


def test_inspect_and_merge(run, source, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    result = run("classify", source, "--label", "kind", "--save", one, "--json").json()
    run("classify", source, "--label", "kind", "--save", two, "--memory", "8KiB")
    assert run("inspect", one, "--json").json()["confusion"] == result["confusion"]
    assert "threshold" in run("inspect", one, "--trace").out
    assert run("merge", one, two, "--out", tmp_path / "both", "--json").json()["rows"] == 3000


def test_many_classes_get_a_list_of_mistakes(run, tmp_path):
    X, y = blobs(3000, classes=30, spread=1.5)
    pd.DataFrame(X).add_prefix("f").assign(y=y).to_parquet(tmp_path / "rows.parquet")
    out = run("classify", tmp_path / "rows.parquet", "--label", "y", "--memory", "16KiB").out
    assert "the commonest of 64 kinds of mistake" in out
    assert "no room to list" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--label"),
        (["--label", "knid"], "did you mean 'kind'"),
        (["--label", "a"], "a measurement or an id"),
        (["--label", "kind", "--label-delay", "-1"], "label delay"),
        (["--label", "kind", "--columns", "a,kind"], "is the label"),
        (["--label", "kind", "--memory", "1KiB"], "least that would do"),
    ],
)
def test_bad_usage_names_its_cause(run, source, options, message):
    done = run("classify", source, *options)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_a_file_with_no_labels_is_an_error(run, rows, source):
    rows.assign(kind=None).to_csv(source, index=False)
    assert "no row has a label" in run("classify", source, "--label", "kind").err


def test_the_output_cannot_be_the_input(run, source):
    before = source.read_bytes()
    assert run("classify", source, "--label", "kind", "--out", source).status == 2
    assert source.read_bytes() == before


def test_writes_probabilities_and_takes_a_threshold_and_weights(run, tmp_path):
    X, y, _ = faults(6000, 0.05, 2.0)
    source, out = tmp_path / "faults.csv", tmp_path / "out.csv"
    table = pd.DataFrame({"a": X[:, 0], "w": np.where(y, 1, 2), "state": np.where(y, "bad", "ok")})
    table.to_csv(source, index=False)
    options = ["--threshold", "0.1", "--weight", "w", "--probability-of", "bad", "--out", out]
    result = run("classify", source, "--label", "state", *options, "--json").json()
    written = pd.read_csv(out)[1000:]
    assert result["roles"] == {"a": "number", "w": "ignore"}
    assert np.mean((written["probability"] >= 0.1) == (written["prediction"] == "bad")) > 0.999
    assert np.average(written["probability"], weights=written["w"]) == pytest.approx(
        0.026, abs=0.008
    )
    done = run("classify", source, "--label", "state", "--class-weights", "bda=5")
    assert "average precision for bad" in done.out
    assert "'bda' has a weight, but no row" in done.out


@pytest.mark.parametrize("digits", [0, 1])
def test_a_measurement_as_the_label_is_pointed_to_regress(run, tmp_path, digits):
    X = np.random.default_rng(0).uniform(0, 60 / 10**digits, (3000, 2))
    pd.DataFrame({"a": X[:, 0], "heat": X.sum(1).round(digits)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert "tamis regress" in " ".join(
        run("classify", tmp_path / "a.csv", "--label", "heat").out.split()
    )
