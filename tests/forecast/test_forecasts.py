"""What the forecaster finds in a series, and what it must never see."""

import numpy as np
import pandas as pd
import pytest

import tamis

STEPS = np.arange(4000)


def noise(seed=0, count=4000):
    return np.random.default_rng(seed).normal(size=count)


def week(seed=0):
    """Hours with a daily swing and a quiet weekend. Its noise has a mean size of 0.4."""
    return 50 + 5 * np.sin(STEPS * np.pi / 12) - 4 * (STEPS % 168 >= 120) + noise(seed) / 2


def error(found, values, start=2000):
    return np.nanmean(np.abs(found - values)[start:])


def trained(values, time=None, **options):
    model = tamis.Forecaster(**options)
    model.update(values, time)
    return model


@pytest.mark.parametrize("horizon", [1, 5, 30])
@pytest.mark.parametrize("timed", [False, True])
def test_no_forecast_sees_a_later_value(horizon, timed):
    """Change everything after an origin, predictors too: no forecast made up to it may move."""
    frame = pd.DataFrame({"y": week()[:1500], "x": noise(1, 1500)})
    frame.loc[::37, "y"] = np.nan
    times = STEPS[:1500].astype("datetime64[h]") if timed else None

    def forecasts(rows):
        model = tamis.Forecaster(horizon=horizon, target="y", predictors=["x"])
        return model.test_then_train(rows, times)

    expected = forecasts(frame)
    for origin in (0, 3, 7, 11, 12, 18, 100, 312, 700, 1085, 1400):
        changed = frame.copy()
        changed.loc[origin + 1 :] = noise(origin, 2 * (1499 - origin)).reshape(-1, 2) * 1000
        found, end = forecasts(changed), origin + horizon + 1
        assert np.array_equal(found[:end], expected[:end], equal_nan=True)
        assert not np.array_equal(found[end:][:9], expected[end:][:9], equal_nan=True)


@pytest.mark.parametrize("horizon", [1, 7])
def test_test_then_train_gives_what_forecast_said_a_horizon_before(horizon):
    values, model, said = week()[:400], tamis.Forecaster(horizon=horizon), []
    for value in values.tolist():
        model.update_one(value)
        said.append(model.forecast_values()[-1])
    found = tamis.Forecaster(horizon=horizon).test_then_train(values)
    assert np.isnan(found[:horizon]).all()
    assert found[horizon:].tolist() == said[:-horizon]
    assert model.forecast()["value"].to_pylist() == model.forecast_values().tolist()


@pytest.mark.parametrize(
    ("values", "seasons", "most"),
    [
        (week(), [24, 168], 0.45),
        (3 * np.sin(STEPS * 2 * np.pi / 37) + noise(), [37], 0.86),
        (2 * np.sin(STEPS * 2 * np.pi / 288) + noise(), [288], 0.88),
        (noise(1)[STEPS % 7] + STEPS / 100 + noise() / 2, [7], 0.45),
        (noise(1)[STEPS % 24] + noise(2)[STEPS % 37] + noise() / 4, [24, 37], 0.33),
        (100 * (STEPS % 100 == 7) + noise(), [100], 0.9),
        (np.sin(STEPS * np.pi / 25), [50], 0.005),
        (1e9 + 3.0 * STEPS, [], 0.05),
        (noise(), [], 0.82),
        (np.full(4000, 7.5), [], 0),
    ],
    ids=["week", "odd", "slow", "trend", "two", "spikes", "exact", "line", "noise", "constant"],
)
def test_finds_seasons_without_times_and_comes_near_the_noise(values, seasons, most):
    model = tamis.Forecaster(horizon=12)
    assert error(model.test_then_train(values), values) <= most
    assert model.seasons == pytest.approx(seasons, rel=0.004)  # a slow wave has no sharp length


@pytest.mark.parametrize("seed", range(6))
def test_a_random_walk_has_no_season_and_is_forecast_as_its_last_value(seed):
    values, model = noise(seed).cumsum(), tamis.Forecaster(horizon=3)
    found = model.test_then_train(values)
    assert model.seasons == []
    assert error(found, values) < 1.03 * error(np.roll(values, 3), values)


@pytest.mark.parametrize("horizon", [12, 60])
def test_every_step_is_forecast_with_an_interval_that_covers(horizon):
    values = week() + noise(1).cumsum() / 8
    model, held, misses = trained(values[:1500], horizon=horizon), [], []
    for at in range(1500, 3900, 3):
        found, truth = model.forecast().to_pydict(), values[at : at + horizon]
        held.append((found["lower"] <= truth) & (truth <= found["upper"]))
        misses.append(abs(found["value"] - truth))
        model.update(values[at : at + 3])
    assert list(found) == ["ahead", "value", "lower", "upper"]
    assert found["ahead"] == list(range(1, horizon + 1))
    assert np.mean(held, axis=0) == pytest.approx([0.9] * horizon, abs=0.07)
    least = 0.8 * np.sqrt(0.3 + np.arange(1, horizon + 1) / 64)  # for one who knew the seasons
    assert (np.mean(misses, axis=0) < 1.2 * least).all()
    narrow = model.forecast(level=0.5)
    assert (np.array(narrow["upper"]) < np.array(model.forecast()["upper"])).all()


def test_scores_are_those_of_its_own_forecasts():
    values, model = noise(1)[STEPS % 9] * 5 + noise() / 5, tamis.Forecaster(horizon=12)
    found, result = model.test_then_train(values), model.result()
    assert (result["scored"], result["mae"]) == (3988, pytest.approx(error(found, values, 0)))
    last, season = (np.abs(values[lag:] - values[:-lag]).mean() for lag in (12, 18))
    assert result["baselines"]["last_value"] == pytest.approx(last)
    assert result["baselines"]["last_season"] == pytest.approx(season, rel=0.2)
    recent, seasonal = result["sieves"]
    assert recent["holes"][:4] == [1, 2, 3, 3 + recent["k"]]
    assert seasonal["holes"] == list(range(9, 109, 9))


@pytest.mark.parametrize(("lead", "horizon"), [(1, 1), (6, 4), (40, 12)])
def test_a_predictor_that_leads_is_found_among_others(lead, horizon):
    frame = pd.DataFrame({"rain": noise(1) * 1e3, "other": noise(2)})
    frame["flow"] = week() + np.roll(frame["rain"], lead) / 300
    model = tamis.Forecaster(horizon=horizon, target="flow", predictors=["other", "rain"])
    alone = tamis.Forecaster(horizon=horizon).test_then_train(frame["flow"])
    assert error(model.test_then_train(frame), frame["flow"]) < 0.45 * error(alone, frame["flow"])
    assert [s["k"] for s in model.result()["sieves"] if s["column"] == "rain"] == [lead]


def test_gaps_stay_gaps():
    values = week()
    missing = (np.random.default_rng(1).random(4000) < 0.2) | ((STEPS > 2500) & (STEPS < 2800))
    missing[[0, -1]], missing[-2] = False, True
    model = tamis.Forecaster(horizon=6)
    found = model.test_then_train(np.where(missing, np.nan, values))
    assert np.isfinite(found[6:]).all()
    assert error(found, values) < 0.55
    result = model.result()
    assert (result["gaps"], result["steps"]) == (missing.sum(), (~missing).sum())
    assert (result["latest"][-2], result["seasons"]) == (None, [24, 168])
    # Rows that are absent are the same gaps.
    timed = trained(values[~missing], STEPS[~missing], horizon=6, step=1)
    assert timed.forecast_values() == pytest.approx(model.forecast_values(), abs=0.01)


@pytest.mark.parametrize("wild", [-9999, 1e30])
def test_wild_values_reach_no_forecast(wild):
    values = week()
    found = tamis.Forecaster(horizon=3).test_then_train(np.where(noise(5) > 2.5, wild, values))
    assert error(found, values) < 0.5


def test_a_new_level_is_followed_within_a_few_steps():
    values = week() + 1000 * (STEPS >= 2000)
    found = tamis.Forecaster(horizon=1).test_then_train(values)
    assert np.median(np.abs(found - values)[2003:2100]) < 20
    assert error(found, values, 3500) < 1


def test_counts_are_never_forecast_below_zero():
    counts = np.random.default_rng(0).poisson(np.maximum(20 * np.sin(STEPS * np.pi / 12), 0))
    found = trained(counts, horizon=24).forecast()
    assert min(found["lower"].to_pylist()) == 0
    widths = np.array(found["upper"]) - np.array(found["lower"])
    assert widths.max() > 3 * widths.min()


def test_three_years_of_months_are_enough():
    months = np.arange("2020-01", "2024-01", dtype="datetime64[M]")
    sales = (100 + 2 * np.arange(48)) * (1 + noise(3)[np.arange(48) % 12] / 5)
    model = trained(sales[:36], months[:36].astype("datetime64[D]"))
    found = model.forecast()
    assert (model.seasons, model.result()["step"]) == ([12], "1mo")
    assert np.array_equal(np.array(found["time"]), months[36:].astype("datetime64[ns]"))
    assert error(np.array(found["value"]), sales[36:], 0) < 0.06 * sales.mean()


def test_the_full_window_reads_every_step():
    values = noise(1)[STEPS % 20] + noise() / 10
    model = tamis.Forecaster(horizon=2, full_window=48)
    assert error(model.test_then_train(values), values) < 0.12
    assert [sieve["holes"] for sieve in model.result()["sieves"]] == [list(range(1, 49))]


@pytest.mark.parametrize("timed", [False, True])
def test_parts_of_a_series_merge_into_the_whole(timed):
    values, times = week(), STEPS.astype("datetime64[h]")
    whole, first, second = (
        trained(values[part], times[part] if timed else None)
        for part in (slice(None), slice(3950), slice(3950, None))
    )
    first.merge(second)
    assert first.seasons == [24, 168]
    assert first.forecast_values() == pytest.approx(whole.forecast_values(), abs=0.3)
    assert first.result()["latest"] == pytest.approx(whole.result()["latest"])


@pytest.mark.parametrize(("aggregate", "expected"), [("mean", 20), ("sum", 40)])
def test_devices_merge_step_by_step(aggregate, expected):
    first, second = (
        trained([value] * 100, STEPS[:100], step=1, aggregate=aggregate) for value in (10, 30)
    )
    first.merge(second)
    assert first.forecast_values().tolist() == [expected] * 12


def test_a_smaller_budget_keeps_the_seasons_that_fit():
    model = trained(week())
    before = model.forecast_values()
    model.resize("48KiB")
    assert model.forecast_values() == pytest.approx(before)
    model.resize("20KiB")
    assert (model.seasons, model.forecast_values()) == ([24, 168], pytest.approx(before, abs=0.7))
