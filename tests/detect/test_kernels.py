"""The kernels against their naive twins. Streams are short, since this also runs with no JIT."""

import math

import numpy as np
import pytest

import tamis
from tamis.miners.detect import gauges, neighbours, pooling, rarity, state
from tamis.miners.detect.state import F
from tests.detect import naive

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = 420


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    first, second, third = random.normal(size=(3, ROWS))
    third[random.random(ROWS) < 0.1] = np.nan
    names = random.choice(["a", "b"], ROWS)
    return {"x": 100 + first, "y": 3 * first + second, "z": third, "name": names}


@pytest.fixture(scope="module")
def taught(rows):
    detector = tamis.Detector("16KiB")
    detector.update(rows, time=np.arange(ROWS) * 1800)
    return detector


def scaled(model, values):
    columns = model.arrays["columns"][: len(values)]
    return (values - columns["origin"]) * columns["unit"]


def vector(model, field):
    return model.arrays["vectors"][field * model.width :][: model.width]


def test_a_gauge_learns_moments_and_extremes():
    signals = np.random.default_rng(0).normal(5, 2, (60, 16)).astype(F)
    signals[np.random.default_rng(1).random(signals.shape) < 0.2] = np.nan
    table = np.zeros((state.GAUGE_FIELDS, 16), F)
    for row in signals:
        table[state.SIGNAL] = row
        gauges.learn_signals(table, True)
    expected = np.array([naive.moments(column.astype(float)) for column in signals.T]).T
    found = table[[state.MEAN, state.VARIANCE, state.HIGH, state.LOW]]
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_largest_deviation_is_that_of_one_gauge():
    table = np.random.default_rng(0).random((state.GAUGE_FIELDS, 32)).astype(F)
    table[state.SIGNAL, ::3] = np.nan
    each = [gauges.deviation(table, at) for at in range(32)]
    assert gauges.largest_deviation(table) == max(each) > 0


def test_each_column_learns_its_own_values(taught, rows):
    model = taught._model
    for at, name in enumerate("xyz"):
        column = model.arrays["columns"][at]
        values = (rows[name] - column["origin"]) * column["unit"]
        mean, variance, *_ = naive.moments(values)
        found = pooling.by_column(model)[[state.MEAN, state.VARIANCE], state.VALUE, at]
        assert found == pytest.approx([mean, variance], abs=1e-4)
        exact = np.nanquantile(values, [0.023, 0.16, 0.5, 0.84, 0.977])
        assert column["quantiles"] == pytest.approx(exact, abs=0.3)


def test_distances_by_lanes(taught):
    model = taught.copy()._model
    model.state["sampled"] -= model.state["sampled"] % 16
    model.learn(model.encoding.one([101.0, -2.0, np.nan, "b"], True), [[None, state.SCORE]])
    expected = naive.distances(
        vector(model, state.POINT), *pooling.kept_rows(model), vector(model, state.ROW_WEIGHT), 3
    )
    assert vector(model, state.ROW_WEIGHT)[2] == 0
    assert neighbours.distances(model.buffer) == pytest.approx(expected, rel=1e-4)
    novelty = pooling.of_rows(model)[state.SIGNAL, state.NOVELTY]
    assert novelty == pytest.approx(expected[0], rel=1e-4)


def test_relations_and_missing_cells_follow_least_squares(taught):
    model = taught.copy()._model
    model.state["stale"] = 1
    sample, row = pooling.kept_rows(model)[0][:, :3], np.array([101.0, -2.0, 0.5])
    implied = naive.implied(sample[: len(sample) // 16 * 16], scaled(model, row), 1)
    model.learn(model.encoding.one([*row, "a"], True), [[None, state.SCORE]])
    gap = pooling.by_column(model)[state.SIGNAL, state.RELATION, 1]
    assert scaled(model, row)[1] - gap == pytest.approx(implied, abs=0.03)  # the ridge's share
    model.learn(model.encoding.one([101.0, np.nan, 0.5, "a"], True), [[None, state.SCORE]])
    assert vector(model, state.POINT)[1] == pytest.approx(implied, abs=0.03)


def test_integration_drops_the_entries_nearest_to_others(taught):
    model = taught.copy()._model
    room = state.sample_room(model.capacity)
    count, kept = model.capacity - room, model.arrays["kept"][room // 16 :]
    places = np.arange(count) // 2 * 100.0 + np.arange(count) % 2 * 0.001
    kept[...] = 0
    kept[:, 0], model.state["entries"] = places.reshape(-1, 16), count
    model.compact()
    left = pooling.kept_rows(model)[1][:, 0]
    assert len(left) == count * 3 // 4
    assert set(left.round()) == set(places.round())


def test_the_timeline_holds_each_stretchs_range(taught, rows):
    history = taught.result()["history"]
    expected = naive.ranges(np.column_stack([rows["x"], rows["z"]]), history["span"])
    for at, name in enumerate("xz"):
        found = np.array([history["columns"][name][side] for side in ("low", "high")], float)
        assert pytest.approx(expected[..., at], abs=1e-4) == found.T
    assert history["times"] == [1800 * row for row in range(0, ROWS, history["span"])]


@pytest.mark.parametrize("deviation", [4, 5, 6])
def test_a_deviation_scores_as_a_normal_tail(deviation):
    chance = 30 * math.erfc(deviation / math.sqrt(2))
    score = rarity.score_of(F(deviation), F(math.log(30)))
    assert score == pytest.approx(-math.log10(chance), abs=0.03)


@pytest.mark.parametrize("memory", ["4KiB", "32KiB"])
def test_every_path_of_an_alert_stays_in_bounds(memory):
    rows = np.random.default_rng(0).normal(size=(ROWS, 3))
    rows[100], rows[150:, 1], rows[260:300, 2] = (1e300, np.inf, np.nan), rows[150:, 1] + 9, 0.5
    detector = tamis.Detector(memory, settle=60)
    detector.update(rows[:80], time=np.arange(80) * 3600)
    detector.watch(rows[80:], np.arange(80, ROWS) * 3600)
    assert detector.result()["alerts_raised"] == 3
    assert detector.result()["alerts"][-1]["reason"] == "stuck"
