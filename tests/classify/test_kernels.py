"""The kernels against slow, obvious twins."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tamis.columns.neighbours import nearest_in_lanes
from tamis.columns.scaler import FACTOR, OFFSET
from tamis.jit import lean
from tamis.jit.lanes import store
from tamis.miners.classify import state as s
from tamis.miners.classify.rehearsal import compact
from tamis.miners.classify.resizing import prototypes_of, recent_rows, set_prototypes
from tests.classify.streams import blobs, trained


def scaled(model, row):
    return (row - model.scaler[OFFSET]) * model.scaler[FACTOR]


def squared_distances(model, points, row):
    gaps = (points - scaled(model, row)) * model.relevance[1, : len(row)]
    return np.nansum(gaps**2, axis=1)


def lane_winners(distances, slots):
    lanes = [np.flatnonzero(slots % 16 == lane) for lane in range(16)]
    return np.array([lane[distances[lane].argmin()] for lane in lanes if len(lane)])


def by_class(labels, values, classes, combine=np.sum):
    return np.array([combine(values[labels == label], initial=0) for label in range(classes)])


def softmax(logits):
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def naive_inputs(model, row):
    """Return the features, a constant, and for each rule its centred value."""
    point, inputs = np.nan_to_num(scaled(model, row)), np.zeros(model.weights.shape[2])
    inputs[: len(row) + 1], regions = np.append(point.clip(-4, 4), 1), [True]
    for rule, (region, feature, low, high, share) in enumerate(
        model.rules.T[: model.state[0]["rules"]]
    ):
        reached, inside = regions[int(region)], low <= point[int(feature)] < high
        regions += [reached and inside, reached and not inside]
        inputs[model.relevance.shape[1] + rule] = reached * (inside - share)
    return inputs


def regression_votes(weights, inputs, log_mass):
    logits = weights[0, : len(log_mass)] @ inputs + log_mass
    return (np.maximum(logits - logits.max(), -12) - log_mass + log_mass[logits.argmax()]) / 4


def naive_votes(model, row):
    state = model.state[0]
    classes = int(state["classes"])
    votes, log_mass = np.zeros((16, classes)), np.log(model.classes["mass"][:classes])
    points, entries = prototypes_of(model)
    distances = squared_distances(model, points, row)
    won = lane_winners(distances, np.arange(len(points)))
    near, labels, margin = distances[won], entries["label"][won], distances[won].sum() / 64
    sharp = (near.min() / near) ** 4
    broad = np.sqrt((near.min() + margin) / (near + margin)) * entries["weight"][won]
    votes[s.SHARP] = by_class(labels, sharp / sharp.sum(), classes)
    votes[s.BROAD] = by_class(labels, broad / broad.sum(), classes)
    votes[s.LIFT] = votes[s.SHARP] * model.classes["lift"][:classes]
    votes[s.RATE] = (log_mass - log_mass.max()) / 4

    inputs = naive_inputs(model, row)
    votes[s.RULES] = regression_votes(model.weights, inputs, log_mass)
    if len(model.trend):
        changes = inputs[: model.levels.shape[1]] - model.levels[s.SEEN]
        changes[: len(row)][np.isnan(row)] = 0
        votes[s.TREND] = regression_votes(model.trend, changes, log_mass)

    points, entries = recent_rows(model)
    slots = (np.arange(len(points)) + state["newest"] + 1) % len(points)
    distances = squared_distances(model, points, row)
    won = lane_winners(distances, slots)
    labels, closeness = entries["label"][won], distances.min() / distances[won]
    votes[s.RECENT] = by_class(labels, closeness**2 / np.sum(closeness**2), classes)
    nearest = min(near.min(), distances.min())
    votes[s.RECENT_NEAREST] = by_class(labels, nearest / distances[won], classes, np.max)
    closeness = distances[-16:].min() / distances[-16:]
    votes[s.NEWEST] = by_class(entries["label"][-16:], closeness, classes, np.max)

    last = model.classes[state["last"]]
    votes[s.LAST, state["last"]] = 1
    votes[s.SUCCESSOR, last["successor"]] = last["successor_trust"]
    return votes


def unsure(classifier):
    """Return a model's arrays, once it asks every voter about every row."""
    model = classifier._model.named
    model.state["unanimous_error"], model.state["repeats"] = 1, 0
    return model


@given(st.integers(2, 20), st.integers(1, 35), st.integers(0, 1000), st.booleans())
def test_probabilities_are_the_mixed_votes_and_the_base_rates(classes, features, seed, gap):
    X, y = blobs(401 + seed, classes, features, seed, spread=3.0 * features**0.5)
    y = np.where(np.abs(X[:, 0]) < features**0.5, 0, y)  # something for the rules
    classifier, row = trained(X[:-1], y[:-1], "128KiB"), X[-1]
    if gap and features > 1:
        row[0] = np.nan
    model = unsure(classifier)
    rates = model.classes["mass"][: len(classifier.classes)] / (len(y) - 1)
    for in_stream, mixer in ((False, s.TIMELESS), (True, s.FIRST_DELAY)):
        shares = list(classifier.predict_proba_one(row, next_in_stream=in_stream).values())
        weights = model.mixers[mixer, 0]
        mixed = softmax(weights @ naive_votes(model, row))
        assert shares == pytest.approx(rates + weights[s.TRUST] * (mixed - rates), abs=0.002)


@given(st.integers(0, 1000))
def test_the_mixer_and_the_weights_step_down_the_log_loss(seed):
    X, y = blobs(601, seed=seed, spread=8.0)
    classifier = trained(X[:-1], y[:-1])
    model, label = unsure(classifier), classifier.classes.index(y[-1])
    (weights, energy), votes = model.mixers[s.FIRST_DELAY].copy(), naive_votes(model, X[-1])
    shares = softmax(weights @ votes)
    slopes = votes[:, label] - votes @ shares
    energy = energy * (1 - 0.012 * (1 - shares[label]) ** 2) + slopes**2

    mass, inputs = model.classes["mass"][:3].copy(), naive_inputs(model, X[-1])
    linear, curvature = model.weights[:, label].copy()
    share = softmax(model.weights[0, :3] @ inputs + np.log(mass))[label]
    curvature += (1 - share) / 2 * inputs**2 * (1 - 0.002 * curvature)
    rate = (0.25 + 6 / 4) * (1 + 3 / (1 + 200 * mass[label] / mass.sum()))
    linear += (
        np.where(np.arange(len(inputs)) < 4, rate, 2.2) * (1 - share) * inputs / (curvature + 4)
    )

    assume(max(share, shares[label]) < 0.97)
    classifier.update_one(X[-1], y[-1])
    stepped = weights + 0.5 * slopes / np.sqrt(energy + 0.3)
    assert model.mixers[s.FIRST_DELAY, 0, : s.VOTERS] == pytest.approx(
        stepped[: s.VOTERS], abs=1e-3
    )
    assert model.weights[0, label, :5] == pytest.approx(linear[:5], abs=1e-3)


@given(st.integers(0, 1000), st.floats(0.01, 2.0))
def test_the_published_rule_is_the_papers(seed, threshold):
    X, y = blobs(500, features=2, seed=seed, spread=1.5)
    classifier = trained(X[:300], y[:300], published=True)
    model = classifier._model.named
    model.control["threshold"], model.control["frame_end"] = threshold, 1e9
    model.state["next_scaling"] = 10**9
    points, entries = prototypes_of(model)
    held = [[*entry] for entry in zip(points, entries["label"], entries["weight"], strict=True)]
    for row, label in zip(X[300:], y[300:], strict=True):
        point, code = scaled(model, row), classifier.classes.index(label)
        gaps = [np.sum((point - instance[0]) ** 2) for instance in held]
        if min(gaps) > threshold:
            held.append([point, code, 1])
            continue
        instance = held[np.argmin(gaps)]
        instance[2] += 1 if instance[1] == code else -1
        if instance[2] == 0:
            del held[np.argmin(gaps)]
    classifier.update(X[300:], y[300:])
    points, entries = prototypes_of(model)
    found = np.column_stack([points, entries["label"], entries["weight"]]).tolist()
    expected = [[*point, label, weight] for point, label, weight in held]
    assert np.array(sorted(found)) == pytest.approx(np.array(sorted(expected)), abs=1e-5)


def test_integration_frees_an_eighth_by_merit_but_spares_a_rare_class():
    model = trained(*blobs(300), "16KiB")._model.named
    room = len(model.entries) - int(model.state[0]["recent_slots"])
    entries = np.zeros(room - 1, s.ENTRY)
    entries["label"][:5], entries["weight"] = 1, np.arange(room - 1)
    entries["merit"][5:] = np.where(np.arange(room - 6) % 4, 2000, 100)
    set_prototypes(model, np.repeat(entries["weight"][:, None], 4, axis=1), entries)
    compact(model.buffer)
    points, kept = prototypes_of(model)
    assert len(kept) == room - room // 8
    assert (points[:, 0] == kept["weight"]).all()
    gone = np.setdiff1d(entries["weight"], kept["weight"]).astype(int)
    assert set(entries["merit"][gone]) == {100}


@pytest.fixture(scope="module")
def search():
    def winners(blocks, start, stop, row, backwards, out):
        distances, places = nearest_in_lanes(blocks, start, stop, row[0], row[1], backwards)
        store(out, 0, distances)
        store(out, 16, places)

    return lean(winners)


@given(st.integers(0, 1000), st.integers(0, 3), st.integers(1, 14), st.booleans())
def test_each_lane_finds_its_first_nearest_in_either_direction(search, seed, start, count, turned):
    random, out = np.random.default_rng(seed), np.zeros((2, 16), np.float32)
    blocks = random.integers(3, size=(start + count + 1, 2, 16)).astype(np.float32)
    row = random.integers(-2, 3, (2, 2)).astype(np.float32)
    search(blocks, start, start + count, row, turned, out)
    distances = np.square(blocks[start:-1] * row[0, :, None] + row[1, :, None]).sum(axis=1)
    assert out.tolist() == [distances.min(0).tolist(), (start + distances.argmin(0)).tolist()]
