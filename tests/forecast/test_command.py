"""`tamis forecast`."""

import numpy as np
import pandas as pd
import pytest

import tamis

FLAGS = ("--target", "load", "--time", "time", "--step", "1h", "--horizon", "24")


@pytest.fixture
def loads(tmp_path):
    """Thirty days of two sites, every half hour."""
    hours, random = np.repeat(np.arange(1440) / 2, 2), np.random.default_rng(0)
    site = np.tile(["north", "south"], 1440)
    load = np.where(site == "north", 10, 30) + 5 * np.sin(hours * np.pi / 12)
    times = pd.Timestamp("2024-05-01") + pd.to_timedelta(hours, "h")
    frame = pd.DataFrame({"time": times, "site": site, "load": load + random.normal(size=2880) / 4})
    frame.round({"load": 3}).to_csv(tmp_path / "loads.csv", index=False)
    return frame.round({"load": 3}), tmp_path / "loads.csv"


def values(result):
    return [row["value"] for row in result["forecast"]]


def test_the_command_is_the_library(run, loads, tmp_path):
    frame, path = loads
    result = run("forecast", path, *FLAGS, "--json", "--out", tmp_path / "out.csv").json()
    model = tamis.Forecaster(horizon=24, step="1h", target="load")
    expected = model.test_then_train(frame, "time")
    assert values(result) == model.forecast_values().tolist()
    written = pd.read_csv(tmp_path / "out.csv")["forecast"].to_numpy()
    assert written == pytest.approx(expected, nan_ok=True)
    assert result["forecast"][1]["time"] == "2024-05-31T01:00:00Z"
    truth = (20 + 5 * np.sin(np.arange(48) * np.pi / 24)).reshape(24, 2).mean(axis=1)
    assert values(result) == pytest.approx(truth, abs=0.25)


def test_shows_the_forecast_its_baselines_and_its_holes(run, loads, tmp_path):
    shown = run("forecast", loads[1], *FLAGS, "--report", page := tmp_path / "page.html").out
    for words in ("Seasons: 1d", "baseline: last season", "2024-05-31T23:00", "24 48 72 … 288"):
        assert words in shown
    assert all(words in page.read_text() for words in ("90% interval", "Holes", "Error over time"))


def test_a_file_that_starts_with_its_newest_row_gives_the_same_forecast(run, loads):
    frame, path = loads
    expected = values(run("forecast", path, *FLAGS, "--json").json())
    frame[::-1].to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    assert values(run("forecast", path, *FLAGS, "--json").json()) == pytest.approx(expected)


def test_rows_out_of_order_are_counted_and_pointed_out(run, loads):
    frame, path = loads
    frame.sort_values(["site", "time"]).to_csv(path, index=False)
    assert run("forecast", path, *FLAGS, "--json").json()["account"]["late"] == 1438
    assert "sort them by time, or use --by" in run("forecast", path, *FLAGS).out
    keys = run("forecast", path, *FLAGS, "--by", "site", "--json").json()["keys"]
    assert {key["key"]: round(np.mean(values(key))) for key in keys} == {"north": 10, "south": 30}


def test_a_saved_model_goes_on(run, loads, tmp_path):
    frame, path = loads
    expected, model = run("forecast", path, *FLAGS, "--json").json(), tmp_path / "loads.tamis"
    frame[:1001].to_csv(path, index=False)
    run("forecast", path, *FLAGS, "--save", model)
    frame[1001:].to_csv(path, index=False)
    resumed = run("forecast", path, "--resume", model, "--time", "time", "--json").json()
    assert resumed["forecast"] == expected["forecast"]
    assert "another horizon" in run("forecast", path, "--resume", model, "--horizon", "3").err


def test_events_are_counted(run, loads):
    flags = "--aggregate", "count", "--time", "time", "--step", "6h", "--json"
    assert values(run("forecast", loads[1], *flags).json()) == [24] * 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--target"),
        (("--target", "load", "--step", "1h"), "--time"),
        (("--target", "site"), "site"),
        (("--target", "load", "--time", "time", "--step", "5"), "such as '1h'"),
        (("--target", "load", "--predictors", "load"), "is the target"),
        (("--target", "load", "--horizon", "5000"), "least that would do"),
    ],
)
def test_mistakes_are_named(run, loads, flags, message):
    done = run("forecast", loads[1], *flags)
    assert done.status != 0
    assert message in done.err
