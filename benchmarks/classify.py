"""The classifier beside River, MOA and scikit-learn.

`peers` runs MOA's slow learners in full and takes many minutes, so it runs only when named.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from statistics import geometric_mean, mean

import numpy as np
import pyarrow.parquet as pq
from river import datasets, neighbors, tree
from river.datasets import synth
from sklearn.neighbors import KNeighborsClassifier

import tamis
from benchmarks.classify_peers import MOA, as_dicts, moa, river_error
from benchmarks.harness import race, ratio, table

# The least error in per cent of River's tree and of the learners in `MOA`, as `peers` prints it.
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
OTHER_BUDGETS = ["4KiB", "8KiB", "16KiB", "256KiB", "1MiB"]
SLOW_PEER_ROWS = 4000


def stream(data, name):
    rows = pq.read_table(data / "classify" / f"{name}.parquet")
    features = [
        rows[name].to_numpy() for name in rows.column_names if name not in ("time", "label")
    ]
    return np.column_stack(features).astype(float), rows["label"].to_numpy()


def streams(data):
    return {name: stream(data, name) for name in BEST_PEER}


def error(X, y, memory="64KiB", delay=0, **options):
    try:
        guesses = tamis.Classifier(memory, **options).test_then_train(X, y, delay=delay)
    except tamis.BudgetError:
        return None
    return 100 * float(np.mean(guesses != y))


def error_table(title, columns):
    """Print errors by stream, and their means. None is a budget that was refused."""
    rows = [[name, *(errors[name] for errors in columns.values())] for name in BEST_PEER]
    means = [None if None in e.values() else mean(e.values()) for e in columns.values()]
    rows.append(["mean", *means])
    cells = [
        [name, *("too small" if e is None else f"{e:.2f}" for e in row)] for name, *row in rows
    ]
    table(title, ["stream", *columns], cells)


def accuracy(data):
    loaded = streams(data)

    def errors(measure):
        return {name: measure(X, y) for name, (X, y) in loaded.items()}

    columns = {
        "tamis, 64KiB": errors(error),
        "best peer": BEST_PEER,
        "last label": errors(lambda _, y: 100 - 100 * np.sum(y[1:] == y[:-1]) / len(y)),
        "published rule": errors(partial(error, published=True)),
    }
    columns |= {size: errors(partial(error, memory=size)) for size in OTHER_BUDGETS}
    columns |= {f"delay {rows:,}": errors(partial(error, delay=rows)) for rows in (100, 1000)}
    error_table("Error in per cent", columns)


def trained(X, y):
    classifier = tamis.Classifier()
    classifier.update(X, y)
    return classifier


def merged(X, y, shards):
    classifier = tamis.Classifier()
    for shard in shards:
        classifier.merge(trained(X[shard], y[shard]))
    return classifier


def held_out(data):
    features, labels = stream(data, "pendigits")
    errors = {}
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(labels))
        seen, unseen = np.split(order, [len(order) * 7 // 10])
        X, y = features[seen], labels[seen]
        by_class = np.argsort(y, kind="stable")
        models = {
            "scikit-learn, 5 neighbours, every row": KNeighborsClassifier().fit(X, y),
            "tamis": trained(X, y),
            "tamis, rows sorted by class": trained(X[by_class], y[by_class]),
            "merged from 4 shards": merged(X, y, np.array_split(np.arange(len(y)), 4)),
            "merged from 8 shards of 2 or 3 classes": merged(
                X, y, map(np.sort, np.array_split(by_class, 8))
            ),
        }
        for name, model in models.items():
            wrong = model.predict(features[unseen]) != labels[unseen]
            errors.setdefault(name, []).append(100 * wrong.mean())
    table(
        "Error on the unseen 30% of shuffled pendigits, five shuffles",
        ["model", "mean", "worst"],
        [[name, f"{mean(found):.2f}", f"{max(found):.2f}"] for name, found in errors.items()],
    )


def row_by_row(rows, labels):
    classifier = tamis.Classifier()
    for row, label in zip(rows, labels, strict=True):
        classifier.predict_one(row)
        classifier.update_one(row, label)


def batch_rates(X, y):
    """Return the rows a second of `test_then_train`, and of River's tree."""
    rows, labels = as_dicts(X), y.tolist()
    contenders = {
        "tamis": lambda: tamis.Classifier().test_then_train(X, y),
        "tree": lambda: river_error(tree.HoeffdingTreeClassifier(), rows, labels),
    }
    return [len(y) / seconds for seconds in race(contenders).values()]


def single_rates(X, y):
    """Return the rows a second of `predict_one` with `update_one`, and of River's kNN."""
    rows, labels = as_dicts(X[:SLOW_PEER_ROWS]), y[:SLOW_PEER_ROWS].tolist()
    ours = race({"tamis": partial(row_by_row, rows, labels)}, repeats=2)
    knn = race({"kNN": partial(river_error, neighbors.KNNClassifier(), rows, labels)}, repeats=0)
    return [len(rows) / seconds for seconds in (ours | knn).values()]


def speed(data):
    found = {}
    for name, (X, y) in streams(data).items():
        sam = len(y) / moa(MOA["SAM-kNN"], X, y)[1]
        found[name] = *batch_rates(X, y), sam, *single_rates(X, y)
    found["geometric mean"] = map(geometric_mean, zip(*found.values(), strict=True))
    rows = []
    for name, (batch, hoeffding, sam, single, knn) in found.items():
        batches = [batch / 1000, ratio(batch / hoeffding), ratio(batch / sam, 100)]
        rows.append([name, *batches, single / 1000, ratio(single / knn, 20)])
    header = ["stream", "`test_then_train`", "to River's tree", "to SAM-kNN (100×)", "single rows"]
    table("Thousand rows a second, from a new model", [*header, "to River's kNN (20×)"], rows)


def peer_errors(title, loaded, learners):
    def errors(name):
        X, y = loaded[name]
        found = [river_error(tree.HoeffdingTreeClassifier(), as_dicts(X), y.tolist())]
        found += [moa(learner, X, y)[0] for learner in learners.values()]
        return [name, f"{error(X, y):.2f}", *(f"{100 * each:.2f}" for each in found)]

    with ThreadPoolExecutor(2) as threads:  # nothing here is timed
        table(title, ["stream", "tamis", "River tree", *learners], threads.map(errors, loaded))


def peers(data):
    peer_errors("Error of every peer, in per cent", streams(data), MOA)


def joined(*concepts, rows=10_000):
    pairs = [pair for concept in concepts for pair in islice(concept, rows // len(concepts))]
    X = np.array([list(row.values()) for row, _ in pairs], float)
    return X, np.unique([label for _, label in pairs], return_inverse=True)[1]


def generated(_data):
    loaded = {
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
    lighter = {"SAM-kNN": "lazy.SAMkNN -w 1000", "forest": "meta.AdaptiveRandomForest -s 10"}
    peer_errors("Error on River's generators and bundled data, in per cent", loaded, lighter)


PARTS = [accuracy, held_out, generated, speed]
