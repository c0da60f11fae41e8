"""The regressor and the forecaster on several cores and on Dask."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import tamis
from tamis import scale
from tests.scale.rig import local_cluster


@pytest.fixture(scope="module", params=["cores", "dask"])
def where(request):
    if request.param == "cores":
        yield {"jobs": 3}
        return
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        yield {"scheduler": client}


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """A table, and the files that hold it in the order of time."""
    random, hours, folder = np.random.default_rng(0), np.arange(6000), tmp_path_factory.mktemp("d")
    frame = pd.DataFrame({"time": hours.astype("datetime64[h]"), "heat": random.normal(size=6000)})
    frame["power"] = frame["heat"] ** 2 + random.normal(0, 0.1, 6000)
    frame["load"] = 5 * np.sin(hours * np.pi / 12) + random.normal(0, 0.1, 6000)
    files = [folder / f"{part}.parquet" for part in range(3)]
    for part, file in enumerate(files):
        frame[2000 * part :][:2000].to_parquet(file, index=False)
    return frame, files


def test_the_regressor_is_as_good_as_one_miner(days, where):
    frame, files = days
    alone = tamis.Regressor(columns=["heat"])
    alone.update(frame, "power")
    merged = scale.regress(files, target="power", columns="heat", **where)
    errors = [abs(model.predict(frame) - frame["power"]).mean() for model in (merged, alone)]
    assert (merged.rows, errors[0]) == (6000, pytest.approx(errors[1], rel=0.1))


def test_the_forecast_follows_the_last_file(days, where):
    merged = scale.forecast(days[1], target="load", time="time", **where)
    assert (merged.rows, merged.result()["forecast"][1]["time"]) == (6000, "1970-09-08T01:00:00Z")
    assert merged.forecast_values() == pytest.approx(
        5 * np.sin(np.arange(12) * np.pi / 12), abs=0.2
    )


def test_a_forecast_without_times_is_refused(days):
    with pytest.raises(tamis.InputError, match="order of the whole stream"):
        scale.forecast(days[1], target="load", jobs=2)
