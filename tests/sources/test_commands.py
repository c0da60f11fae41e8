import csv
import gzip
import json
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pytest

from tamis import Clusterer, FrequentItems, InputError
from tamis.cli.reading import Reading, reading
from tamis.cli.writing import writing
from tamis.sources import Needs
from tests.sources.conftest import gather

DIRTY = "a,b\n" + "1,2\n" * 200 + "=1+1,\x1b[2J\n" * 7
ROWS = pa.table(
    {
        "item": pa.array(["007", 'a,"b"\nc']).dictionary_encode(),
        "time": pa.array([datetime(2024, 1, 31, tzinfo=UTC)] * 2, pa.timestamp("ns", "UTC")),
        "n": [-1.5, None],
    }
)


def count_rows(path, outputs=(), **options):
    with reading([path], Needs(), Reading(**options), outputs) as reader:
        return sum(map(len, reader))


def test_rejects_are_shown_and_kept(saved, tmp_path, capfd):
    kept = tmp_path / "bad.jsonl"
    assert count_rows(saved(DIRTY), rejects=kept) == 200
    shown = capfd.readouterr().err
    assert "data.csv, line 202 rejected" in shown
    assert "7 rows rejected in all" in shown
    assert "\x1b" not in shown
    rejects = [json.loads(line) for line in kept.read_text().splitlines()]
    assert [reject["line"] for reject in rejects] == list(range(202, 209))
    assert rejects[0]["text"] == "=1+1,\x1b[2J"


def test_the_row_that_stops_a_strict_run_is_kept(saved, tmp_path):
    with pytest.raises(InputError, match="line 202"):
        count_rows(saved(DIRTY), rejects=tmp_path / "bad.csv", strict=True)
    assert gather(tmp_path / "bad.csv").columns["line"] == [202]


def test_no_output_overwrites_an_input(saved, tmp_path, monkeypatch):
    path = saved(DIRTY)
    (link := tmp_path / "link.csv").symlink_to(path)
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        for source, output in ((path, path), (path, link), ("-", path)):
            with pytest.raises(InputError, match="is also an input"):
                count_rows(source, [None, output])
    with pytest.raises(InputError, match="is also an input"):
        count_rows(path, rejects=path)
    with pytest.raises(InputError, match="two outputs"):
        count_rows(path, [tmp_path / "x"], rejects=tmp_path / "x")
    assert path.read_text() == DIRTY


def test_ctrl_c_ends_the_rows_and_not_the_command(pipe, capfd):
    pipe.write(b"a,b\n1,2\n3,4\n")
    handler = signal.getsignal(signal.SIGINT)
    with reading(["-"], Needs()) as reader:
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        assert sum(map(len, reader)) == 2
    assert "interrupted after 2 rows" in capfd.readouterr().err
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "json", "parquet", "arrow", "csv.gz"])
def test_written_rows_are_read_back(tmp_path, ending):
    path = tmp_path / f"out.{ending}"
    with writing(path) as write:
        write(ROWS)
        write(ROWS.to_batches()[0])
    result = gather(path, Needs(verbatim=["item"], times=["time"]))
    assert result.table.to_pylist() == ROWS.to_pylist() * 2
    if ending == "csv.gz":
        assert gzip.decompress(path.read_bytes()).startswith(b'"item"')


def test_text_stays_text_in_a_spreadsheet(capfd):
    with writing("-") as write:
        write(pa.table({"=name": ["=1+1", "@x", "-2+3", "-2.5", "a=b"], "n": [-1] * 5}))
    rows = list(csv.reader(capfd.readouterr().out.splitlines()))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@x", "'-2+3", "-2.5", "a=b"]
    assert rows[1][1] == "-1"


def test_a_failed_write_leaves_the_old_file(saved):
    path = saved("old", "out.parquet")
    with pytest.raises(InputError, match="cannot write"), writing(path) as write:
        write(pa.table({"n": [1]}))
        write(pa.table({"n": ["x"]}))
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]
    with pytest.raises(InputError, match=r"end it in \.csv"), writing(path.with_suffix(".xlsx")):
        pass


def test_reading_imports_no_more_than_it_needs(saved, tmp_path):
    script = """
import sys
from tamis.cli.reading import Needs, reading
assert not {"numba", "pyarrow"} & set(sys.modules)
from tamis.cli.writing import writing
for path, out in zip(sys.argv[1:], sys.argv[2:]):
    with reading([path], Needs(times=["t"])) as reader, writing(out) as write:
        for batch in reader:
            write(batch)
assert "numba" not in sys.modules
"""
    path = saved("t;n;k;b\n31.01.2024;1,5;=a;true\n01.02.2024;NA;b;false\nbad\n")
    outputs = [tmp_path / f"out.{ending}" for ending in ("jsonl", "parquet", "arrow", "csv")]
    subprocess.run([sys.executable, "-c", script, path, *outputs], check=True)
    assert gather(outputs[-1]).columns["n"] == [1.5, None]


def test_a_command_does_not_wait_for_pandas(saved):
    loaded = "bool({'pandas.core', 'scipy.linalg'} & {*sys.modules})"
    script = f"import sys, tamis.cli; sys.exit(tamis.cli.main() or {loaded})"
    command = [sys.executable, "-c", script, "frequent", saved("k\na\nb\n"), "--item", "k"]
    subprocess.run(command, check=True, capture_output=True)


def test_a_sensor_that_starts_late_is_a_number(saved, run):
    rows = "".join(f"{row % 7},{row % 5 if row > 400 else 'NA'}\n" for row in range(600))
    result = run("cluster", saved("early,late\n" + rows), "-k", 1)
    assert "Numbers: early, late" in result.out


def test_rows_that_a_miner_all_rejects_are_an_error(run, tmp_path):
    (tmp_path / "empty.csv").write_text("load,door\n1,\n2,\n")
    done = run("frequent", tmp_path / "empty.csv", "--item", "door")
    assert (done.status, done.out) == (2, "")
    assert "column 'door' is empty in every row" in done.err


@pytest.mark.parametrize(
    ("top", "start", "mark"), [("items", "", ";"), ("items", "", ","), ("n,items", "1,", ";")]
)
def test_the_separator_of_baskets_is_not_the_delimiter(saved, run, top, start, mark):
    baskets = "".join(f"{start}{mark.join(items)}\n" for items in ["ab", "abc", "b", "cdae"] * 9)
    flags = ["--item", "items", "--baskets", "--separator", mark, "--json"]
    result = run("frequent", saved(f"{top}\n{baskets}"), *flags).json()
    assert (result["rows"], result["rejected"]) == (36, 0)


def test_an_iterator_of_tables_is_read(saved):
    path = saved("a,b\n" + "".join(f"{row % 7},{row % 3}.5\n" for row in range(1000)))
    for make, given in ((FrequentItems, {"weights": "b"}), (Clusterer, {})):
        chunked, whole = make(), make()
        with pd.read_csv(path, chunksize=300) as chunks:
            chunked.update(chunks, **given)
        whole.update(pd.read_csv(path), **given)
        assert chunked.to_bytes() == whole.to_bytes()


def test_columns_that_come_late_do_not_shift_a_written_table(tmp_path, capfd):
    for name in ("rows.csv", "rows.parquet"):
        with writing(tmp_path / name) as write:
            write(pa.table({"a": [1.5], "answer": [0]}))
            write(pa.table({"a": ["2.5"], "late": [7], "answer": [1]}))
        assert gather(tmp_path / name).columns == {"a": [1.5, 2.5], "answer": [0, 1]}
        assert "'late'" in capfd.readouterr().err


@pytest.mark.parametrize("item", ["RH, % (probe: 1)", '"RH, % (probe: 1)",n', "n,rh,%(probe:1)"])
def test_a_name_with_a_comma_selects_its_column(saved, pipe, run, item):
    text = 'n,"RH, % (probe: 1)"\n' + "1,50\n" * 300
    from_file = run("frequent", saved(text), "--item", item, "--json").json()
    assert (from_file["rows"], "50" in str(from_file["items"][0]["item"])) == (300, True)
    pipe.write(text.encode())
    pipe.close()
    assert run("frequent", "-", "--item", item, "--json").json() == from_file
