"""The regressor and the forecaster in a fleet."""

import numpy as np
import pyarrow as pa
import pytest

from tests.server.rig import Puppet

MINE = (
    {"task": "regress", "target": "load", "columns": "heat"},
    {"task": "forecast", "target": "load", "time": "time", "step": "1h", "horizon": 6},
)


def test_a_fleets_forecast_is_that_of_its_mean(server, job):
    hours = np.arange(600)
    heat = np.sin(hours * np.pi / 12)
    for count, level in ((0, 0), (600, 10), (600, 30)):
        rows = {"time": hours.astype("datetime64[h]").astype("datetime64[s]"), "heat": heat + level}
        batch = pa.record_batch(rows | {"load": 2 * rows["heat"]})
        Puppet(server, job, *MINE).mine(batch[:count]).upload()
    regressor, forecaster = server.job(job)["miners"]
    assert (regressor["rows"], regressor["parts"], regressor["mae"] < 0.1) == (1200, 2, True)
    found = [row["value"] for row in forecaster["forecast"]]
    assert found == pytest.approx(40 + 2 * heat[:6], abs=0.05)
