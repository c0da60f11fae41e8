import subprocess
import sys

import numpy as np
import pytest
from pyarrow import csv, parquet

import tamis
from tests.sieving.helpers import errors_of, sky

SECONDS = ["--time", "time", "--step", "1s", "--window", 20]


@pytest.fixture
def source(run, tmp_path):
    path = tmp_path / "sky.csv"
    assert (
        run("generate", "telescopes", "--rows", 9000, "--per-second", 50, "--out", path).status == 0
    )
    return path


def test_json_agrees_with_the_library(run, source):
    query = "count(*) FILTER (WHERE direction = 'IN')"
    result = run("sieve", source, *SECONDS, "--query", query, "--error", 0.1, "--json").json()
    found = tamis.sieve(sky(9000), "time", "1s", 20, query, 0.1)
    assert (result["k"], result["rows"], result["rejected"]) == (found.k, 9000, 0)
    assert result["curve"] == found.curve.to_pylist()


def test_the_result_for_people(run, source):
    out = run(
        "sieve", source, *SECONDS, "--target", "flux", "--query", "count(*)", "--max-rows", 2000
    ).out
    for expected in (
        "leaves out 65.0% of its rows",
        "Within δ for all 3 hypotheses; count(*) decided k",
        "95th percentile",
        "predictor avg(flux)",
        "chosen",
        "limit of 2,000 rows",
    ):
        assert expected in out


def test_one_command_repeats_the_paper_and_draws_both_figures(run, tmp_path):
    result = run("sieve", "--published", "--figures", tmp_path / "paper.svg", "--json").json()
    assert (result["k"], result["window"], result["bound"]) == (2, 60, 0.5)
    drawing = (tmp_path / "paper.svg").read_text()
    assert "Holes in the sieve" in drawing
    assert "average distance" in drawing


def test_out_holds_the_training_set(run, source, tmp_path):
    out = tmp_path / "set.parquet"
    arguments = ["--target", "sum(flux)", "--predictor", "count(*)", "--predictor", "flux"]
    result = run(
        "sieve", source, *SECONDS, *arguments, "--horizon", 2, "--out", out, "--json"
    ).json()
    options = {"target": "sum(flux)", "predictors": ["count(*)", "flux"], "horizon": 2}
    training = tamis.sieve(sky(9000), "time", "1s", 20, **options).training()
    expected = training.table()
    assert result["newest"] == pytest.approx(
        dict(zip(training.names, *training.newest(), strict=True))
    )
    table = parquet.read_table(out)
    assert (table.column_names, result["written"]["rows"]) == (expected.column_names, len(expected))
    np.testing.assert_allclose(table["target"], expected["target"])


def test_raw_rows_are_the_same_from_a_file_and_a_pipe(run, source, tmp_path):
    arguments = [*map(str, SECONDS), "-k", "7", "--raw", "--out"]
    assert run("sieve", source, *arguments, tmp_path / "file.csv").status == 0
    line = [sys.executable, "-m", "tamis", "sieve", "-", *arguments, tmp_path / "pipe.csv"]
    subprocess.run(line, input=source.read_bytes(), check=True, capture_output=True)
    file, pipe = (csv.read_csv(tmp_path / name) for name in ("file.csv", "pipe.csv"))
    order = [(name, "ascending") for name in file.column_names]
    assert file.column_names[:3] == ["window", "time", "telescope"]
    assert file.sort_by(order) == pipe.sort_by(order)


def test_a_join_of_three_files(run, tmp_path):
    tables = {name: sky(4000, seed=seed) for seed, name in enumerate("abc")}
    for name, table in tables.items():
        csv.write_csv(table, tmp_path / f"{name}.csv")
    query = (
        "SELECT count(*) FROM a JOIN b USING (sector, direction) JOIN c USING (sector, direction)"
    )
    files = [tmp_path / f"{name}.csv" for name in "cab"]
    done = run(
        "sieve", *files, *SECONDS, "--query", query, "--raw", "--out", tmp_path / "o.csv", "--json"
    )
    expected = errors_of(tamis.sieve(tables, "time", "1s", 20, query))
    np.testing.assert_allclose([row["error"] for row in done.json()["curve"]], expected)
    assert sorted(path.name for path in tmp_path.glob("o.*")) == ["o.a.csv", "o.b.csv", "o.c.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*SECONDS, "--error", "2"], "(0, 1]"),
        ([*SECONDS, "--query", "avg(flx)"], "did you mean 'flux'"),
        (["--time", "time", "--step", "1h"], "shorter than one window"),
        ([], "try a query such as avg("),
        ([*SECONDS, "--raw"], "need --out"),
        ([*SECONDS, "--figures", "curve.doc"], ".png"),
        ([*SECONDS, "--error", "0.001", "--max-rows", "200"], "cannot both hold"),
    ],
)
def test_bad_usage_gets_one_message(run, source, arguments, message):
    done = run("sieve", source, *arguments)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_out_never_overwrites_the_source(run, source):
    before = source.read_bytes()
    assert run("sieve", source, *SECONDS, "--out", source).status == 2
    assert source.read_bytes() == before


def test_each_kind_of_arrivals_has_its_shape():
    def counts(arrivals):
        seconds = sky(400_000, arrivals)["time"].cast("int64").to_numpy() // 10**6
        assert (np.diff(seconds) >= 0).all()
        return np.bincount(seconds - seconds[0])[:6000]

    uniform, periodic, drifting = counts("uniform"), counts("periodic"), counts("drifting")
    assert (uniform.mean(), uniform.var()) == pytest.approx((50, 50), rel=0.1)
    assert counts("bursty").max() > 8 * np.median(uniform)
    assert np.ptp(periodic.reshape(-1, 6).mean(axis=0)) > 50
    assert drifting[:100].mean() > 10 * drifting[3550:3650].mean()
