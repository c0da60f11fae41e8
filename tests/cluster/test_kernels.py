import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.columns.buffers import frozen
from tamis.columns.neighbours import to_blocks
from tamis.columns.scaler import FACTOR, OFFSET, SCALER_ROWS
from tamis.miners.cluster.assign import assign, nearest_to
from tamis.miners.cluster.centres import Centres
from tamis.miners.cluster.kmeans import breathe, lloyd
from tamis.miners.cluster.ward import Tree
from tests.cluster import naive
from tests.cluster.streams import around, mined

seeds, widths = st.integers(0, 2**16), st.integers(1, 20)


def weighted(seed, count, width):
    random = np.random.default_rng(seed)
    points = random.normal(size=(count, width)).astype(np.float32)
    return Centres(points, random.uniform(1, 50, count), np.zeros(count), np.full(count, -1))


@given(seeds, widths, st.booleans())
def test_a_frame_follows_the_papers_rule(seed, width, published):
    rows = np.random.default_rng(seed).normal(size=(120, width))
    rows[1::7, 1::2] = np.nan if seed % 2 else 0
    clusterer = mined(rows[:3], "1MiB", max_centers=128, interval=10**6, published=published)
    model = clusterer._settled()
    model.hold(model.centres().take(np.arange(0)))
    model.scaler[OFFSET], model.scaler[FACTOR] = 0, 1
    model.control["threshold"] = threshold = 0.25 * width**0.9
    rows.flags.writeable = False
    model.fewest = 0
    model.learn(rows, None)
    centres, weights = naive.lwc(rows, threshold, vector=32 if published else 128)
    assert model.centres().weights.tolist() == weights.tolist()
    np.testing.assert_allclose(model.centres().points, centres, atol=1e-5)


@given(seeds, st.integers(1, 18), widths, st.integers(1, 5))
def test_the_tree_is_wards(seed, count, width, k):
    centres = weighted(seed, count, width)
    tree = Tree.of(centres)
    labels = tree.labels(tree.cuts(k))
    groups, costs = naive.ward(centres.points.astype(float), centres.weights, k)
    assert {frozenset(np.flatnonzero(labels == label)) for label in set(labels)} == groups
    np.testing.assert_allclose(np.sort(tree.seams)[: len(costs)], costs, rtol=1e-3, atol=1e-6)


def test_the_tree_survives_ties():
    grid = np.indices((9, 9)).reshape(2, -1).T.repeat(2, axis=0).astype(np.float32, order="C")
    centres = Centres(grid, np.ones(162), np.zeros(162), np.full(162, -1))
    tree = Tree.of(centres)
    assert sorted(tree.order) == list(range(162))
    assert tree.seams.sum() == pytest.approx(naive.squared_error(grid, centres.weights))


@given(seeds, st.integers(1, 60), widths)
def test_pooling_keeps_weight_mean_and_error(seed, count, width):
    centres = weighted(seed, count, width)
    pooled = centres.pooled(np.arange(count) % 3).pooled(np.zeros(min(count, 3), np.int64))
    assert pooled.weights[0] == pytest.approx(centres.weights.sum())
    error = naive.squared_error(centres.points.astype(float), centres.weights)
    assert pooled.weights[0] * pooled.spreads[0] == pytest.approx(error, rel=1e-4, abs=1e-6)


@given(seeds, st.integers(1, 40), widths)
def test_assignment_is_to_the_nearest_mean(seed, k, width):
    centres, means = weighted(seed, 50, width), weighted(seed + 1, k, width).points
    fit = lloyd(centres, means, rounds=1)
    assert fit.labels.tolist() == naive.nearest(centres.points, means).tolist()


def test_a_point_that_is_not_a_number_gets_a_label_in_range():
    centres = weighted(0, 50, 3)
    centres.points[7, 0] = np.nan
    assert set(lloyd(centres, centres.points[:2].copy(), rounds=1).labels.tolist()) == {0, 1}


@given(seeds, st.integers(1, 40), widths, st.integers(1, 50))
def test_rows_with_gaps_go_to_the_nearest_mean_alone_or_in_a_batch(seed, k, width, count):
    random, means = np.random.default_rng(seed), weighted(seed + 1, k, width).points
    rows = np.where(random.random((count, width)) < 0.4, np.nan, random.normal(size=(count, width)))
    scaler, blocks = np.zeros((SCALER_ROWS, width)), to_blocks(means)
    scaler[OFFSET], scaler[FACTOR] = 1, 2
    points = 2 * (rows - 1)
    points[np.isnan(points).all(axis=1)] = 0
    slots = naive.nearest(points, means)
    squared = width * np.nanmean(np.square(points - means[slots]), axis=1)
    out = np.empty(count, np.int64), np.empty(count)
    assign(frozen(rows), scaler, blocks, np.arange(k) + 100, out)
    assert out[0].tolist() == (slots + 100).tolist()
    np.testing.assert_allclose(out[1], squared, rtol=1e-4, atol=1e-6)
    alone = nearest_to(frozen(rows[:1]), scaler, blocks, k)
    assert alone == pytest.approx((slots[0], squared[0]), rel=1e-4, abs=1e-6)


def test_breathing_leaves_a_local_optimum():
    rows, groups = around(np.arange(6)[:, np.newaxis] * [30.0, 0], 120)
    centres = Centres(rows.astype(np.float32), np.ones(120), np.zeros(120), np.full(120, -1))
    stuck = lloyd(centres, centres.points[groups == 0][:6].copy())
    best = sum(naive.squared_error(rows[groups == g], np.ones(sum(groups == g))) for g in range(6))
    assert stuck.error > 2 * best
    assert breathe(centres, stuck, 6).error == pytest.approx(best, rel=1e-3)
