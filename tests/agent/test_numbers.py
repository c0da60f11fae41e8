"""The regressor and the forecaster in a job."""

import math

import pytest

from tests.agent.rig import json_lines, read_lines


def test_each_device_gets_its_forecast_and_its_predictions(finish, tmp_path):
    rows = [
        {"time": 1.7e9 + 60 * minute, "device": device, "heat": heat, "load": level + 2 * heat}
        for minute in range(600)
        for heat in [math.sin(minute * math.pi / 10)]
        for device, level in (("a", 10), ("b", 30))
    ]
    (tmp_path / "rows.jsonl").write_text(json_lines(rows))
    result = finish(
        source={"file": "rows.jsonl"},
        mine=[
            {"task": "forecast", "target": "load", "time": "time", "horizon": 5, "by": "device"},
            {"task": "regress", "target": "load"},
        ],
        output={"predictions": "answers.jsonl"},
    )
    forecasts, regressor = result["miners"]
    assert {key["key"]: key["forecast"][0]["value"] for key in forecasts["keys"]} == pytest.approx(
        {"a": 10, "b": 30}, abs=0.05
    )
    assert regressor["mae"] < 0.1 * regressor["baselines"]["mean"]
    last = {
        key: value for line in read_lines(tmp_path / "answers.jsonl") for key, value in line.items()
    }
    assert [last["forecast"], last["prediction"]] == pytest.approx([rows[-1]["load"]] * 2, abs=0.1)
