"""The forecaster beside naive forecasts and River's Holt-Winters, which is told the season."""

import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from river import time_series

import tamis
from benchmarks.harness import aimed, race, ratio, table

UNJUDGED = 1000
HORIZONS = (1, 12)


def series(data):
    """Return each series with its steps in a day."""
    folder = data / "series"
    transformer = pd.read_csv(folder / "ETTh1.csv")
    flights = pd.read_parquet(folder / "flights.parquet", columns=["time"])
    return {
        "nyc_taxi": (pd.read_csv(folder / "nyc_taxi.csv")["value"].to_numpy(float), 48),
        "flights": (flights.resample("1h", on="time").size().to_numpy(float), 24),
        "ETTh1 OT (held out)": (transformer["OT"].to_numpy(), 24),
        "ETTh1 HUFL (held out)": (transformer["HUFL"].to_numpy(), 24),
    }


def sieved(values, horizon):
    return tamis.Forecaster(horizon=horizon).test_then_train(values)


def full(values, horizon, day):
    """Every step of a week and a day, in the memory that least squares on so many needs."""
    model = tamis.Forecaster("8MiB", horizon=horizon, full_window=8 * day)
    return model.test_then_train(values), model.nbytes


def by_row(values, horizon):
    model = tamis.Forecaster(horizon=horizon)
    for value in values.tolist():
        model.update_one(value)
        model.forecast_values()


def holt_winters(values, horizon, day):
    model, found = time_series.HoltWinters(0.5, 0.001, 0.2, day), [np.nan] * (day + horizon)
    for step, value in enumerate(values.tolist()):
        model.learn_one(value)
        if step >= day:
            found.append(model.forecast(horizon)[-1])
    return np.array(found[: len(values)])


def error(found, values):
    return float(np.abs(found - values)[UNJUDGED:].mean())


def errors(data):
    rows, shares = [], []
    for name, (values, day) in series(data).items():
        for horizon in HORIZONS:
            lags = {"last value": horizon, "a day before": day, "a week before": 7 * day}
            baselines = {words: error(np.roll(values, lag), values) for words, lag in lags.items()}
            baselines["Holt-Winters"] = error(holt_winters(values, horizon, day), values)
            best = min(baselines, key=baselines.get)
            found = sieved(values, horizon), full(values, horizon, day)[0]
            shares.append([error(each, values) / baselines[best] for each in found])
            ours, whole = shares[-1]
            cells = aimed(f"{ours:.2f}", ours <= 1.03), f"{whole:.2f}"
            rows.append([name, horizon, best, baselines[best], *cells])
    ours, whole = map(geometric_mean, zip(*shares, strict=True))
    rows.append(["geometric mean", "", "", "", aimed(f"{ours:.3f}", ours <= 0.8), f"{whole:.3f}"])
    header = ["series", "ahead", "best baseline", "its error", "tamis", "full window"]
    table("Mean absolute error of forecasts, over the best baseline's", header, rows)


def speed(data):
    rows = []
    for name, (values, day) in series(data).items():
        for horizon in HORIZONS:
            few = values[:2000]
            contenders = {
                "sieved": (values, partial(sieved, values, horizon)),
                "by row": (few, partial(by_row, few, horizon)),
                "full": (few, partial(full, few, horizon, day)),
                "River": (values, partial(holt_winters, values, horizon, day)),
            }
            calls = {key: call for key, (_, call) in contenders.items()}
            seconds = race(calls, repeats=2, clock=time.process_time)
            rates = [len(steps) / seconds[key] / 1000 for key, (steps, _) in contenders.items()]
            memory = full(values[:1], horizon, day)[1] // 1024
            cells = [*rates, ratio(rates[0] / rates[-1]), memory]
            rows.append([name.removesuffix(" (held out)"), horizon, *cells])
    header = ["series", "ahead", "tamis", "value by value", "full window", "Holt-Winters"]
    header += ["batch, to River", "full window's KiB"]
    table("Thousand steps a second, each learnt and forecast from", header, rows)


PARTS = [errors, speed]
