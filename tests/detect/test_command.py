import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import tamis

DAYS = 5


@pytest.fixture
def pump(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("generate", "pump", "--rows", 1440 * DAYS, "--labels", "--out", "pump.csv")
    return pyarrow.csv.read_csv("pump.csv")


def detect(run, *arguments):
    done = run("detect", *arguments, "--time", "time", "--ignore", "fault", "--json")
    assert done.status == 0, done.err
    return done.json()


def test_names_each_fault_of_the_pump(run, pump):
    alerts, faults = detect(run, "pump.csv")["alerts"], pump["fault"].to_pylist()
    assert [(faults[one["start_row"]], one["columns"][0]["column"]) for one in alerts] == [
        ("valve", "flow"), ("bearing", "vibration"), ("sensor", "pressure"), ("surge", "current"),
    ]  # fmt: skip


def test_a_sound_pump_raises_nothing(run, pump):
    run("generate", "pump", "--rows", 20_000, "--no-faults", "--out", "sound.csv")
    assert run("detect", "sound.csv", "--time", "time").out.startswith("no alerts from 20,000 rows")


def test_writes_each_row_with_the_librarys_answer(run, pump):
    detect(run, "pump.csv", "--out", "scored.csv")
    scored = pyarrow.csv.read_csv("scored.csv")
    expected = tamis.Detector().watch(pump.drop_columns("fault"), "time")
    assert scored.column_names == [*pump.column_names, "score", "alarm"]
    assert scored["alarm"].equals(expected["alarm"])
    assert scored["score"].to_numpy() == pytest.approx(expected["score"].to_numpy())


def test_goes_on_from_the_middle_of_an_alert(run, pump):
    whole = detect(run, "pump.csv")
    cut = whole["alerts"][0]["start_row"] + 20
    pyarrow.csv.write_csv(pump[:cut], "head.csv")
    pyarrow.csv.write_csv(pump[cut:], "tail.csv")
    assert len(detect(run, "head.csv", "--save", "pump.tamis")["open"]) == 1
    assert "Open now: flow" in run("inspect", "pump.tamis").out
    assert detect(run, "tail.csv", "--resume", "pump.tamis")["alerts"] == whole["alerts"]
    assert run("predict", "pump.tamis", "tail.csv").out.splitlines()[1].endswith("true")


def test_by_key_names_the_device(run, pump):
    sound = pump.filter(np.array(pump["fault"]) == "none")[:1400]
    both = [
        part.append_column("site", [[name] * len(part)])
        for name, part in (("a", sound), ("b", pump))
    ]
    pyarrow.csv.write_csv(pa.concat_tables(both).sort_by("time"), "both.csv")
    result = detect(run, "both.csv", "--by", "site")
    assert result["alerts"] == [one | {"key": "b"} for one in detect(run, "pump.csv")["alerts"]]
    assert result["alerts_raised"] == 4


def test_the_report_draws_the_columns_to_blame(run, pump, tmp_path):
    run("detect", "pump.csv", "--time", "time", "--ignore", "fault", "--report", "pump.html")
    page = (tmp_path / "pump.html").read_text()
    assert page.count("<svg") >= 6
    assert "pressure is stuck at 2.41" in page


def test_workers_cannot_share_one_stream(run, pump):
    done = run("detect", "pump.csv", "--jobs", 2)
    assert done.status == 2
    assert "order of the whole stream" in done.err
