"""A forecaster's state as tables and plain values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tamis.core.budget import fields_of
from tamis.miners.forecast.learner import Learner
from tamis.miners.forecast.sieves import ERROR_BOUND, recent_lags
from tamis.miners.forecast.state import LEAD, SEASON_HOLES
from tamis.miners.forecast.steps import Step
from tamis.miners.regress import intervals, scores

_LATEST = (48, 400)  # the fewest and the most steps that a result shows before the forecast


def forecast_table(learner: Learner, step: Step | None, level: float) -> pa.Table:
    """Return the next steps with their intervals."""
    aheads = np.arange(1, learner.plan.horizon + 1)
    columns = [aheads, *learner.forecast(level)]
    if step is None or step.scale == "rows":
        return pa.table(columns, ["ahead", "value", "lower", "upper"])
    times = step.starts(learner.state["now"][0] + aheads)
    return pa.table([*columns, times], ["ahead", "value", "lower", "upper", "time"])


def describe(
    learner: Learner, step: Step | None, target: str | None, predictors: Sequence[str]
) -> dict[str, Any]:
    """Return what a result says of the series and its forecast."""
    now, horizon = fields_of(learner.state), learner.plan.horizon
    forecast, latest = [], []
    if now["observed"] and step is not None:
        forecast = forecast_table(learner, None, intervals.LEVEL).to_pylist()
        if step.scale != "rows":
            times = step.written(now["now"] + np.arange(1, horizon + 1))
            forecast = [row | {"time": time} for row, time in zip(forecast, times, strict=True)]
        shown = max(3 * horizon, 2 * min(learner.seasons, default=0), _LATEST[0])
        values = learner.kept_values()[0, -min(shown, _LATEST[1]) :].tolist()
        latest = [value if value == value else None for value in values]
    errors = learner.arrays["sieve_errors"]
    return {
        "step": None if step is None else step.describe(),
        "steps": now["observed"],
        "gaps": now["gaps"],
        "late": now["late"],
        "parts": now["parts"],
        "window": now["kept"],
        "seasons": learner.seasons,
        "sieves": _sieves(learner, step, target, predictors) if forecast and step else [],
        "sieve_errors": errors.astype(float).round(6).tolist() if errors.any() else [],
        "error_bound": ERROR_BOUND,
        "forecast": forecast,
        "latest": latest,
        **scores.describe(learner.arrays["scores"], ("last_value", "last_season")),
    }


def _sieves(
    learner: Learner, step: Step, target: str | None, predictors: Sequence[str]
) -> list[dict[str, Any]]:
    """List each sieve's holes, as the steps before the first one that is forecast."""
    kept, k = int(learner.state["kept"][0]), int(learner.state["sieve"][0])
    leads = learner.arrays["columns"][LEAD, 1:].astype(int).tolist()
    found = [
        ("recent", target, k, [lag + 1 for lag in recent_lags(k, learner.plan.recent_holes)]),
        *(("season", target, k, range(k, k * SEASON_HOLES + 1, k)) for k in learner.seasons),
        *(
            ("predictor", name, lead, sorted({1, lead, lead + 1}))
            for name, lead in zip(predictors, leads, strict=True)
        ),
    ]
    return [
        {
            "kind": kind,
            "column": column,
            "k": k,
            "length": step.describe(k),
            "holes": [hole for hole in holes if hole <= kept],
        }
        for kind, column, k, holes in found
    ]
