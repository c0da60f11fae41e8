"""The kernels against slow, obvious twins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.columns.neighbours import nearest_in_lanes
from tamis.columns.scaler import FACTOR, OFFSET
from tamis.jit import lean
from tamis.jit.lanes import store
from tamis.miners.classify import state as s
from tamis.miners.classify.prototypes import integrate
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


def naive_votes(model, row):
    state, width = model.state[0], len(row)
    classes, votes = int(state["classes"]), {}
    points, entries = prototypes_of(model)
    distances = squared_distances(model, points, row)
    won = lane_winners(distances, np.arange(len(points)))
    near, labels, margin = distances[won], entries["label"][won], distances[won].sum() / 64
    sharp = (near.min() / near) ** 4
    broad = np.sqrt((near.min() + margin) / (near + margin)) * entries["weight"][won]
    votes[s.SHARP] = by_class(labels, sharp / sharp.sum(), classes)
    votes[s.BROAD] = by_class(labels, broad / broad.sum(), classes)

    inputs = np.append(np.nan_to_num(scaled(model, row)).clip(-4, 4), 1)
    hidden = np.maximum(inputs @ model.network[: width + 1], 0)
    for expert, logits in (
        (s.LINEAR, model.linear[:classes, : width + 1] @ inputs),
        (s.NETWORK, model.network[width + 1 :][:classes] @ hidden),
    ):
        votes[expert] = np.maximum(logits - logits.max(), -4.6) / 2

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
    votes[s.LAST] = np.eye(classes)[state["last"]]
    votes[s.SUCCESSOR] = np.eye(classes)[last["successor"]] * last["successor_trust"]
    votes[s.RESIDUAL] = model.classes["residual"][:classes]
    return np.array([votes[expert] for expert in range(s.EXPERTS)])


def naive_shares(weights, votes):
    costs = np.max(weights @ votes) - weights @ votes
    odds = (1 - np.minimum(costs, 16) / 64) ** 64
    return odds / odds.sum()


@given(st.integers(2, 20), st.integers(1, 35), st.integers(0, 1000), st.booleans())
def test_probabilities_are_the_mixed_votes(classes, features, seed, gap):
    X, y = blobs(401 + seed, classes, features, seed, spread=3.0 * features**0.5)
    classifier, row = trained(X[:-1], y[:-1], "128KiB"), X[-1]
    if gap and features > 1:
        row[0] = np.nan
    model = classifier._model.named
    model.state["unanimous_error"], model.state["repeats"] = 1, 0
    for in_stream, mixer in ((False, s.TIMELESS), (True, s.FIRST_DELAY)):
        shares = list(classifier.predict_proba_one(row, next_in_stream=in_stream).values())
        expected = naive_shares(model.mixers["weights"][mixer], naive_votes(model, row))
        assert shares == pytest.approx(expected, abs=0.01)


@given(st.integers(0, 1000))
def test_a_mixer_steps_down_the_log_loss(seed):
    X, y = blobs(601, seed=seed, spread=4.0)
    classifier = trained(X[:-1], y[:-1])
    model = classifier._model.named
    model.state["unanimous_error"] = 1
    before, votes = model.mixers[s.FIRST_DELAY].copy(), naive_votes(model, X[-1])
    label = classifier.classes.index(y[-1])
    shares = naive_shares(before["weights"], votes)
    energy = 0.999 * before["energy"] + (1 - shares[label]) ** 2
    step = 0.5 / np.sqrt(energy + 1) * (votes[:, label] - votes @ shares)
    classifier.update_one(X[-1], y[-1])
    after = model.mixers["weights"][s.FIRST_DELAY]
    assert after == pytest.approx(before["weights"] + step, abs=1e-3)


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
    integrate(model.state, model.points, model.entries, model.classes)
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
