"""The classifier beside River, MOA and scikit-learn.

Most of MOA's errors take many minutes, so they are kept here. `peers` prints them afresh.
"""

import time
from functools import partial
from itertools import islice
from statistics import geometric_mean, mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from river import datasets, tree
from river.datasets import synth
from sklearn.metrics import average_precision_score, log_loss

import tamis
from benchmarks.classify_peers import MOA, as_dicts, moa, river_error
from benchmarks.harness import aimed, race, ratio, table

# The least error in per cent of River's tree and of the learners in `MOA`, or in `LIGHTER`.
BEST_PEER = {
    "chessboard": 6.52,
    "electricity": 11.92,
    "moving_squares": 2.65,
    "occupancy": 0.87,
    "outdoor": 11.72,
    "pendigits": 1.83,
    "shuttle": 0.11,
    "weather": 20.47,
}
BEST_ON_GENERATED = [14.41, 12.02, 4.19, 13.34, 11.29, 24.14, 6.57, 16.99, 11.52, 9.28]
LIGHTER = {"SAM-kNN": "lazy.SAMkNN -w 1000", "forest": "meta.AdaptiveRandomForest -s 10"}
# The mean error on the streams of `BEST_PEER`, by delay, of SAM-kNN and the forest in `MOA`.
LATE_PEERS = {100: (20.49, 27.61), 1000: (28.44, 32.06)}
SINGLE_ROWS = 20_000


def stream(path, label="label"):
    rows = pq.read_table(path)
    features = [rows[name].to_numpy() for name in rows.column_names if name not in ("time", label)]
    return np.column_stack(features).astype(float), rows[label].to_numpy()


def streams(data):
    return {name: stream(data / "classify" / f"{name}.parquet") for name in BEST_PEER}


def joined(*concepts, rows=10_000):
    pairs = [pair for concept in concepts for pair in islice(concept, rows // len(concepts))]
    X = np.array([list(row.values()) for row, _ in pairs], float)
    return X, np.unique([label for _, label in pairs], return_inverse=True)[1]


def generated():
    return {
        "SEA": joined(*(synth.SEA(variant, noise=0.1, seed=9) for variant in range(4))),
        "Agrawal": joined(*(synth.Agrawal(rule, 9, perturbation=0.05) for rule in (0, 3, 8))),
        "sine": joined(*(synth.Sine(rule, seed=rule + 9) for rule in (0, 1, 2, 0))),
        "hyperplane": joined(synth.Hyperplane(9, n_drift_features=5, mag_change=0.001)),
        "moving RBF": joined(synth.RandomRBFDrift(9, 9, n_classes=4, change_speed=0.001)),
        "LED": joined(synth.LED(9, noise_percentage=0.1, irrelevant_features=True)),
        "random tree": joined(synth.RandomTree(9, 9, n_cat_features=0)),
        "waveform": joined(synth.Waveform(9)),
        "image segments": joined(datasets.ImageSegments()),
        "phishing": joined(datasets.Phishing()),
    }


def held_out_streams(data):
    """Return streams on which none of the classifier's constants was chosen."""
    found = {
        "bananas": joined(datasets.Bananas()),
        "digits": stream(data / "cluster" / "tables" / "digits.parquet"),
        "cardio": stream(data / "detect" / "cardio.parquet", "anomaly"),
        "STAGGER": joined(*(synth.STAGGER(rule, seed=rule) for rule in (0, 1, 2, 0))),
        "mixed": joined(*(synth.Mixed(rule, seed=rule) for rule in (0, 1, 0))),
    }
    for name in ("elevators", "pol", "protein"):
        X, target = stream(data / "regress" / f"{name}.parquet", "target")
        found[f"{name}, above its median"] = X, (target > np.median(target)).astype(int)
    return found


def error(X, y, memory="64KiB", delay=0, **options):
    """Return the error in per cent. With a delay, the rows before the first label are left out."""
    guesses = tamis.Classifier(memory, **options).test_then_train(X, y, delay=delay)
    return 100 * float(np.mean((guesses != y)[delay + bool(delay) :]))


def with_mean(rows):
    rows = [*rows, ["mean", *map(mean, zip(*(row[1:] for row in rows), strict=True))]]
    return [[name, *(f"{each:.2f}" for each in errors)] for name, *errors in rows]


def repeating(y):
    return 100 - 100 * np.sum(y[1:] == y[:-1]) / len(y)


def errors_of_peers(X, y, learners):
    river = 100 * river_error(tree.HoeffdingTreeClassifier(), as_dicts(X), y.tolist())
    return [river, *(moa(learner, X, y) for learner in learners.values())]


def held_out(data):
    rows = [
        [name, error(X, y), *errors_of_peers(X, y, LIGHTER)]
        for name, (X, y) in held_out_streams(data).items()
    ]
    header = ["stream", "tamis", "River tree", *LIGHTER]
    table("Error in per cent on streams that no constant was chosen on", header, with_mean(rows))


def accuracy(data):
    rows = [
        [name, error(X, y), BEST_PEER[name], repeating(y), error(X, y, published=True)]
        + [error(X, y, memory) for memory in ("16KiB", "256KiB")]
        for name, (X, y) in streams(data).items()
    ]
    header = ["stream", "tamis, 64KiB", "best peer", "last label", "published rule"]
    table("Error in per cent", [*header, "16KiB", "256KiB"], with_mean(rows))
    pairs = zip(generated().items(), BEST_ON_GENERATED, strict=True)
    rows = [[name, error(X, y), best] for (name, (X, y)), best in pairs]
    title = "Error on River's generators and bundled data, in per cent"
    table(title, ["stream", "tamis", "best peer"], with_mean(rows))


def late(data):
    loaded, rows = streams(data).values(), []
    for delay, peers in LATE_PEERS.items():
        ours = mean(error(X, y, delay=delay) for X, y in loaded)
        rows.append([delay, aimed(f"{ours:.1f}", ours <= 0.8 * min(peers)), *peers])
    table("Mean error in per cent with late labels", ["rows late", "tamis", *LIGHTER], rows)


def adult(data):
    rows, found = pq.read_table(data / "classify" / "mixed" / "adult.parquet"), []
    y = np.unique(rows["label"].to_numpy(zero_copy_only=False), return_inverse=True)[1]
    rows, random = rows.drop_columns("label"), np.random.default_rng(0)
    for noise, boosting in ((0, "0.840, 0.275"), (50, "0.833, 0.282")):
        for column in range(noise):
            rows = rows.append_column(f"noise {column}", pa.array(random.normal(size=len(y))))
        classifier = tamis.Classifier()
        classifier.update(rows[:24_000], y[:24_000])
        shares = classifier.predict_proba(rows[24_000:])[:, classifier.classes.index(1)]
        scores = (score(y[24_000:], shares) for score in (average_precision_score, log_loss))
        found.append([noise, ", ".join(f"{score:.3f}" for score in scores), boosting])
    header = ["columns of noise", "tamis, one pass in 64KiB", "scikit-learn's boosting"]
    table("Average precision and log loss on census income", header, found)


def row_by_row(rows, labels):
    classifier = tamis.Classifier()
    for row, label in zip(rows, labels, strict=True):
        classifier.predict_one(row)
        classifier.update_one(row, label)


def rates(X, y):
    """Return the rows a second of batches, of single rows, and of River's tree."""
    rows, labels = as_dicts(X[:SINGLE_ROWS]), y[:SINGLE_ROWS].tolist()
    contenders = {
        "batch": lambda: tamis.Classifier().test_then_train(X, y),
        "single": partial(row_by_row, rows, labels),
        "tree": lambda: river_error(tree.HoeffdingTreeClassifier(), rows, labels),
    }
    seconds = race(contenders, 2, time.process_time).values()
    return [
        count / each for count, each in zip([len(y), len(rows), len(rows)], seconds, strict=True)
    ]


def speed(data):
    found = {name: rates(X, y) for name, (X, y) in streams(data).items()}
    found["geometric mean"] = map(geometric_mean, zip(*found.values(), strict=True))
    rows = [
        [name, batch / 1000, ratio(batch / peer), single / 1000, ratio(single / peer, 0.5)]
        for name, (batch, single, peer) in found.items()
    ]
    header = ["stream", "one batch", "to River's tree", "row by row", "to River's tree"]
    table("Thousand rows a second, from a new model", header, rows)


def peer_errors(title, loaded, learners):
    rows = [[name, *errors_of_peers(X, y, learners)] for name, (X, y) in loaded.items()]
    table(title, ["stream", "River tree", *learners], with_mean(rows))


def peers(data):
    peer_errors("Peers on the generated streams", generated(), LIGHTER)
    peer_errors("Peers on the eight streams", loaded := streams(data), MOA)
    rows = (
        [
            delay,
            *(mean(moa(MOA[name], *each, delay) for each in loaded.values()) for name in LIGHTER),
        ]
        for delay in LATE_PEERS
    )
    table("Peers with late labels", ["rows late", *LIGHTER], rows)


PARTS = [held_out, accuracy, late, adult, speed]
