"""A sieve for each key."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet

import tamis
from tamis import scale

OPTIONS = {"time": "t", "step": 1, "window": 10, "query": "avg(x)", "error": 0.02}


@pytest.fixture(scope="module")
def table():
    """Two pumps of which one is rough, one that sent three rows, and rows with no pump."""
    pumps = np.array(["calm", "rough"] * 600, object)
    noise = np.random.default_rng(0).normal(size=1200) * np.where(pumps == "calm", 0.1, 5)
    pumps[[100, 102, 104]], pumps[200] = "brief", None
    return pa.table({"t": np.arange(1200) // 2, "pump": pumps.tolist(), "x": 100 + noise})


def alone(table, pump):
    return tamis.sieve(table.filter(pc.field("pump") == pump), **OPTIONS)


def test_each_key_has_the_sieve_of_its_own_rows(table):
    found = tamis.sieve(table.to_batches(77), by="pump", **OPTIONS)
    for pump in ("calm", "rough"):
        assert found[pump].result() == alone(table, pump).result()
    assert found["calm"].k > found["rough"].k == found.k
    assert (found.keys(), found.result()["rejected"]) == (["rough", "calm"], 1)
    with pytest.raises(tamis.TamisError, match="shorter than one window"):
        found["brief"]


def test_the_command_writes_one_training_set_for_all_keys(table, run, tmp_path):
    source, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    parquet.write_table(table, source)
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    result = json.loads(run("sieve", source, *flags, "--by", "pump", "--out", out, "--json").out)
    written = parquet.read_table(out)
    assert result["written"]["rows"] == len(written)
    for pump in ("calm", "rough"):
        own = written.filter(pc.field("pump") == pump).drop_columns("pump")
        assert own == alone(table, pump).training(k=result["k"]).table()
    assert "shorter than one window" in run("sieve", source, *flags, "--by", "pump").out


def test_workers_find_what_one_reader_does(table, tmp_path):
    files = [tmp_path / f"{part}.parquet" for part in range(3)]
    for part, path in enumerate(files):
        parquet.write_table(table.slice(401 * part, 401), path)
    expected = tamis.sieve(table, by="pump", **OPTIONS).result()
    assert scale.sieve(files, jobs=3, by="pump", **OPTIONS).result() == expected
