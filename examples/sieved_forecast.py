"""Forecast a feeder's load an hour ahead, from sieved windows and from whole ones."""

import numpy as np
from sklearn.linear_model import Ridge

import tamis

minutes = np.arange(30 * 1440)
days = minutes * 2 * np.pi / 1440
load = 100 + 30 * np.sin(days) + 12 * np.sin(3 * days)
load += np.random.default_rng(0).normal(0, 1, len(minutes))
rows = {"time": np.datetime64("2024-01-01", "s") + 60 * minutes, "load": load}

found = tamis.sieve(rows, time="time", step="1m", window=720, query="avg(load)", error=0.01)
print(f"k = {found.k} keeps {found.holes} of a window's 720 steps")

for name, k in {"sieved": found.k, "whole": 1}.items():
    X, y = found.training_set(horizon="1h", k=k)
    split = len(y) * 7 // 10
    forecast = Ridge().fit(X[:split], y[:split]).predict(X[split:])
    print(f"{name}: {X.shape[1]} predictors, mean error {np.abs(forecast - y[split:]).mean():.2f}")
