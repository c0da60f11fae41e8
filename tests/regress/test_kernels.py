"""Each kernel beside a slow, obvious twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tamis
from tamis.jit import lean
from tamis.jit.lanes import store
from tamis.miners.regress import intervals, least_squares, neighbours, network, scores
from tamis.miners.regress.least_squares import Pace

seeds = st.integers(0, 2**32 - 1)
f32 = np.float32


def floats(random, *shape):
    return random.normal(size=shape).astype(f32)


@lean
def fit_rows(weights, inverse, rows, targets, gain, pace):
    for row in range(len(rows)):
        error = targets[row]
        for at in range(len(weights)):
            error -= weights[at] * rows[row, at]
        least_squares.learn(weights, inverse, rows[row], gain, error, f32(1), pace, row)


def fitted(rows, targets, block, pace):
    count = rows.shape[1]
    padded = np.pad(rows, ((0, 0), (0, -count % block))).astype(f32)
    weights, inverse = np.zeros(padded.shape[1], f32), np.empty((count, block), f32)
    least_squares.start(inverse, 0.5)
    fit_rows(weights, inverse, padded, targets.astype(f32), weights.copy(), Pace(*map(f32, pace)))
    return weights[:count], inverse[:, :count]


@given(seeds, st.sampled_from([(3, 3), (9, 16), (21, 32)]))
def test_least_squares_without_forgetting_is_ridge_regression(seed, sizes):
    (count, block), random = sizes, np.random.default_rng(seed)
    rows, targets = floats(random, 60, count), floats(random, 60)
    weights, inverse = fitted(rows, targets, block, (1, 1e-12))
    expected = np.linalg.inv(rows.T @ rows + 2 * np.eye(count))
    assert inverse == pytest.approx(expected, abs=1e-3)
    assert weights == pytest.approx(expected @ rows.T @ targets, abs=5e-3)


def test_least_squares_in_blocks_gets_there_too():
    rows, truth = floats(np.random.default_rng(0), 600, 10), np.arange(10) / 10
    assert fitted(rows, rows @ truth, 4, (1.01, 0.01))[0] == pytest.approx(truth, abs=0.01)


def test_the_inverse_stays_bounded_and_symmetric_on_inputs_that_repeat():
    column = floats(np.random.default_rng(0), 3000, 1)
    weights, inverse = fitted(
        np.hstack([column, column, 0 * column]), column[:, 0], 3, (1.02, 0.05)
    )
    assert (inverse == inverse.T).all()
    assert np.linalg.eigvalsh(inverse).min() > 0
    assert inverse.max() < 1
    assert weights[0] + weights[1] == pytest.approx(1, abs=1e-3)


def naive_output(weights, point):
    def ramp(z):
        return z * (1 + z / np.sqrt(1 + z * z)) / 2

    first = ramp(point @ weights[: len(point)])
    second = ramp(first @ weights[len(point) : -3] + weights[-3])
    return second @ weights[-2] + weights[-1, 0]


@lean
def step_once(weights, point, units, usual_units, move):
    output = network.forward(weights, point, units)
    network.backward(weights, units)
    reach = f32(0)
    for value in point:
        reach += value * value
    network.descend(weights, units, usual_units, point, reach, f32(0), move)
    return output


@given(seeds, st.sampled_from([16, 32]), st.integers(2, 7))
def test_the_network_steps_along_its_gradient_by_as_much_as_asked(seed, width, inputs):
    random = np.random.default_rng(seed)
    before = floats(random, network.rows_for(inputs, width), width) / 4
    point, weights, units = floats(random, inputs), before.copy(), np.zeros((4, width), f32)
    output = step_once(weights, point, units, np.zeros(width, f32), f32(0.002))
    assert output == pytest.approx(naive_output(before, point), abs=1e-4)
    # With no usual reach, a step is twice as long as one that reached as far as usual.
    moved = naive_output(weights.astype(float), point) - naive_output(before.astype(float), point)
    assert moved == pytest.approx(0.004, rel=0.05)


@lean
def rescaled(weights, shift, ratio):
    network.follow_input(weights, 0, shift, ratio)
    network.follow_output(weights, shift, ratio)


@given(seeds)
def test_the_network_follows_a_change_of_scale(seed):
    random = np.random.default_rng(seed)
    weights, x = floats(random, network.rows_for(3, 16), 16) / 4, random.normal()
    expected = (naive_output(weights, np.array([x, 0.3, 1])) - 0.5) * 2
    rescaled(weights, f32(0.5), f32(2))
    assert naive_output(weights, np.array([(x - 0.5) * 2, 0.3, 1])) == pytest.approx(
        expected, abs=1e-3
    )


@lean
def search(points, targets, residuals, point, relevance, scratch, found):
    distances, blocks = neighbours.nearest(points, residuals, point, relevance, scratch)
    store(found, 0, distances)
    store(found, 16, blocks)
    return neighbours.vote(distances, blocks, targets, residuals, f32(1))


@given(seeds, st.integers(1, 4), st.integers(1, 5))
def test_the_nearest_row_of_each_lane_votes_unless_it_is_wild(seed, blocks, columns):
    random = np.random.default_rng(seed)
    points = random.integers(-9000, 9000, (blocks, columns, 16)).astype(np.int16)
    targets, residuals = floats(random, 2, 16 * blocks) / 2
    targets[::11], residuals[5::16] = 1e6, np.nan
    point, relevance = floats(random, columns), random.uniform(0.5, 1, columns).astype(f32)
    found, scratch = np.empty((2, 16), f32), np.empty((2, columns), f32)
    vote = search(points, targets, residuals, point, relevance, scratch, found)

    rows = neighbours.kept_points(points, np.arange(16 * blocks))
    distances = ((rows - point) ** 2 @ relevance**3).reshape(blocks, 16)
    lanes = np.arange(16) != 5
    # The search counts in whole steps, and rounding moves a column's gap by under two of them.
    rounding = 2 * float(columns * (relevance**3).sum()) ** 0.5 / 2700
    assert found[0, lanes] ** 0.5 == pytest.approx(distances.min(0)[lanes] ** 0.5, abs=rounding)
    chosen = distances[found[1].astype(int), np.arange(16)]
    assert found[0, lanes] ** 0.5 == pytest.approx(chosen[lanes] ** 0.5, abs=rounding)
    places = (16 * found[1].astype(int) + np.arange(16))[lanes]
    places = places[targets[places] < 1e6]
    near = found[0, places % 16]
    weights = np.maximum(1 / (near / near.mean() + 0.02) - 1 / 1.5, 0) ** 2
    expected = [np.average(values[places], weights=weights) for values in (targets, residuals)]
    assert vote == pytest.approx([*expected, np.abs(residuals[places]).mean()], abs=2e-3)


@lean
def count_all(counts, misses):
    for miss in misses:
        intervals.count(counts, miss)


@given(seeds, st.sampled_from([0.5, 0.8, 0.95]))
def test_the_ends_of_an_interval_are_quantiles(seed, level):
    misses, counts = floats(np.random.default_rng(seed), 500) + f32(0.2), np.zeros((1, 64), f32)
    count_all(counts[0], misses)
    lower, upper = intervals.ends(counts, level)[:, 0]
    assert [(misses < lower).mean(), (misses > upper).mean()] == pytest.approx(
        [(1 - level) / 2] * 2, abs=0.015
    )


@lean
def score_all(tally, errors):
    for row in errors:
        scores.add(tally, row[0], row[1], row[2], row[0] > 0)


@given(seeds, st.integers(1, 300))
def test_each_stretch_has_the_mean_of_its_errors(seed, count):
    errors, tally = np.random.default_rng(seed).normal(size=(count, 3)), np.empty((5, 4))
    scores.start(tally)
    score_all(tally, errors)
    found = scores.describe(tally, ("a", "b"))
    ends = [stretch["scored"] for stretch in found["history"]]
    assert (ends[-1], found["coverage"]) == (count, (errors[:, 0] > 0).mean())
    for stretch, part in zip(found["history"], np.split(errors, ends[:-1]), strict=True):
        assert [stretch[name] for name in ("mae", "a", "b")] == pytest.approx(
            abs(part).mean(axis=0)
        )


@pytest.mark.parametrize("memory", ["4KiB", "12KiB"])
def test_a_whole_stream_with_a_drift_stays_in_bounds(memory):
    X = np.random.default_rng(0).random((420, 2))
    y = X[:, 0] + 1000 * (np.arange(420) >= 300)
    X[::17, 1] = np.nan
    model = tamis.Regressor(memory)
    found = model.test_then_train(X, y)
    assert np.abs(found - y)[400:].mean() < 0.2
    assert tamis.from_bytes(model.to_bytes()).result()["drifts"] >= 1
