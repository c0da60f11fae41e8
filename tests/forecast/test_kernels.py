"""Each kernel beside a slow, obvious twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis.miners.forecast import sieves
from tamis.miners.forecast.state import FADING, SEASON_HOLES, WEIGHTS

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 70), st.integers(1, 40))
def test_lagged_products_are_sums_of_products(seed, count, lags):
    first, second = np.random.default_rng(seed).normal(size=(2, count))
    expected = [first[lag:] @ second[: max(count - lag, 0)] for lag in range(lags)]
    assert sieves.lagged_products(first, lags, second) == pytest.approx(expected, abs=1e-9)


@given(seeds, st.integers(2, 9))
def test_a_season_is_taken_out_by_the_steps_before_alone(seed, season):
    values, expected = np.random.default_rng(seed).normal(size=80), np.zeros(80)
    for phase in range(season):
        mean = values[phase]
        for turn, at in enumerate(range(phase + season, 80, season), start=2):
            expected[at] = values[at] - mean
            mean += expected[at] * max(1 / turn, 1 - FADING)
    assert sieves.without_seasons(values, [season]) == pytest.approx(expected)


def naive_evidence(values, width, k):
    count, smoothed = len(values), np.convolve(values, np.ones(width))
    products = np.correlate(smoothed, smoothed, "full")[len(smoothed) - 1 :][:count]
    lags = np.arange(k, count, k)[:SEASON_HOLES]
    weights = FADING ** np.arange(len(lags))
    before = weights @ [products[lag - k + 1 : lag + 1].sum() / k for lag in lags]
    after = weights @ [products[lag : lag + k].sum() / k for lag in lags]
    agreement = (weights @ products[lags] - max(before, after, 0)) / products[0]
    inflation = 1 + 2 * np.sum((products[1 : 4 * width] / products[0]) ** 2)
    return agreement * count / np.sqrt(inflation * weights**2 @ (count - lags))


@given(seeds, st.integers(20, 40))
def test_the_evidence_for_a_season_is_how_well_its_holes_agree(seed, k):
    values = np.append(np.random.default_rng(seed).normal(size=74), 0)
    expected = [naive_evidence(values, width, k) for width in (1, 5)]
    assert sieves._evidence(values, 75)[:, k] == pytest.approx(expected)


def test_the_error_of_a_sieve_is_what_least_squares_loses_by_it():
    values = np.random.default_rng(0).normal(size=6000)
    for at in range(10, 6000):
        values[at] += 0.8 * values[at - 10]
    windows = np.lib.stride_tricks.sliding_window_view(values, 52)[:, ::-1]

    def loss(lags):
        return np.sqrt(np.linalg.lstsq(windows[:, 1:][:, lags], windows[:, 0])[1][0])

    expected = [loss(sieves.recent_lags(k)) / loss(range(51)) - 1 for k in range(1, 13)]
    errors = sieves.recent_errors(values, [], horizon=1)
    assert errors == pytest.approx(expected, abs=0.01)
    assert 9 in sieves.recent_lags(sieves.choose_sieve(errors, now=1))


def naive_profile(values, step, season, origin):
    holes = np.arange(step - season, -1, -season)
    known = values[holes[holes <= origin][:SEASON_HOLES]]
    known = known[~np.isnan(known)]
    return np.average(known, weights=FADING ** np.arange(len(known)))


@pytest.mark.parametrize("horizon", [2, 9])
def test_a_forecast_is_a_fit_times_what_stands_at_the_holes(horizon):
    """With one weight set at a time, the forecast shows that input."""
    random = np.random.default_rng(0)
    values = np.tile([0, 30, 10, 5, -20, 0], 25) + random.normal(size=150)
    values[[100, 131, 140]] = np.nan
    model = tamis.Forecaster(horizon=horizon)
    model.update(values)
    assert model.seasons == [6]
    learner, last, steps = model._learner, values[-1], range(150, 150 + horizon)
    learner.buffer.data[:] = learner.as_ended(lambda ended: ended.buffer.tobytes())
    profiles = np.array([naive_profile(values, step, 6, 149) for step in steps])
    echoes = values[[step - 6 * ((step - 144) // 6) for step in steps]]
    inputs = {
        0: values[-2] - last,
        5: values[-7] - last,
        8: last - naive_profile(values, 149, 6, 148),
        12: profiles - last,
        13: echoes - profiles,
    }
    for place, expected in inputs.items():
        weights = learner.arrays["fits"][:, WEIGHTS, :-2]
        weights[:] = np.arange(weights.shape[1]) == place
        assert learner.predict()[:, 0] - last == pytest.approx(
            expected + np.zeros(horizon), abs=1e-3
        )


@pytest.mark.parametrize("memory", ["4KiB", "16KiB"])
def test_a_whole_stream_with_outages_stays_in_bounds(memory):
    times = np.arange(300) + np.arange(300) // 130 * 20_000
    rows = {"y": np.sin(times * np.pi / 4), "x": np.cos(times)}
    model = tamis.Forecaster(memory, horizon=2, step=1, target="y", predictors=["x"])
    found = model.test_then_train(rows, times)
    assert np.abs(found - rows["y"])[100:130].mean() < 0.1
    assert len(tamis.from_bytes(model.to_bytes()).forecast()) == 2
