"""The clusterer beside scikit-learn and River."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from river import cluster as river
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs, make_classification
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin_min, silhouette_score
from sklearn.preprocessing import scale

import tamis
from benchmarks.classify_peers import as_dicts
from benchmarks.harness import aimed, python, race, ratio, table

SETS = {
    "cluster/s1": 15,
    "cluster/s2": 15,
    "cluster/d31": 31,
    "cluster/birch1": 100,
    "classify/pendigits": 10,
}
GROUPS = 20


def groups(rows, features):
    random = np.random.default_rng(features)
    means = random.uniform(-10, 10, (GROUPS, features))
    return means[random.integers(GROUPS, size=rows)] + random.normal(size=(rows, features))


def squared_error(X, means):
    return float(np.square(pairwise_distances_argmin_min(X, means)[1]).sum())


def means_of(clusterer, k):
    return np.column_stack([column.to_numpy() for column in clusterer.clusters(k).columns[2:]])


def mined(X, memory="64KiB"):
    clusterer = tamis.Clusterer(memory)
    clusterer.update(X)
    return clusterer


def mini_batches(X, centres, size):
    model = MiniBatchKMeans(centres, n_init=1, compute_labels=False, random_state=0)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model.cluster_centers_


def quality(data):
    rows = []
    for name, k in SETS.items():
        source = pq.read_table(data / f"{name}.parquet")
        X = np.column_stack([source[c] for c in source.column_names if c != "label"]).astype(float)
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        key = source["label"].to_numpy() if "label" in source.column_names else X[:, 0]
        shuffled = np.random.default_rng(0).permutation(len(X))
        orders = X[shuffled], X[shuffled[np.argsort(key[shuffled], kind="stable")]]
        best = KMeans(k, n_init=10, random_state=0).fit(X).inertia_
        large, small = ([mined(order, memory) for order in orders] for memory in ("64KiB", "8KiB"))
        answers = [means_of(clusterer, k) for clusterer in large + small]
        answers += [mini_batches(order, k, 1024) for order in orders]
        errors = [squared_error(X, means) / best for means in answers]
        aims = [1.03, 1.03, 1.1, 1.1, np.inf, np.inf]
        ratios = [aimed(f"{e:.3f}", e <= aim) for e, aim in zip(errors, aims, strict=True)]
        found = [str(len(clusterer.clusters())) for clusterer in large]
        pairs = (ratios[:2], ratios[2:4], ratios[4:], found)
        rows.append([Path(name).name, k, *map(" / ".join, pairs)])
    header = ["data", "k", "64 KiB (1.03)", "8 KiB (1.10)", "MiniBatchKMeans", "k found"]
    table("Squared error over `KMeans(n_init=10)`, shuffled / sorted", header, rows)


def labelled(path, rows=slice(None)):
    frame = pq.read_table(path).to_pandas()[rows]
    labels = frame.pop("label").to_numpy()
    return frame.to_numpy(float), labels


def some_classes(X, y, random):
    for count in (3, 4, 5, 6):
        kept = np.isin(y, random.choice(np.unique(y), count, replace=False))
        yield X[kept][:1500], y[kept][:1500]


def generated(random):
    for seed in range(200, 210):
        k, width = random.integers(2, 13), random.choice([2, 3, 5, 10, 20])
        rows, spreads = random.choice([200, 600, 2500]), random.uniform(0.5, 1, k) * width**0.5
        yield make_blobs(rows, width, centers=k, cluster_std=spreads, random_state=seed)
        shape = {"n_informative": width + 3, "n_classes": k, "n_clusters_per_class": 1}
        yield make_classification(rows, width + 5, class_sep=2, random_state=seed, **shape)


def best_silhouette(X):
    trials = (KMeans(k, n_init=2, random_state=0).fit_predict(X) for k in range(2, 17))
    return max(trials, key=partial(silhouette_score, X, sample_size=1000, random_state=0))


def finding_k(data):
    random, pens = np.random.default_rng(200), data / "classify/pendigits.parquet"
    tables = [labelled(path) for path in sorted(data.glob("cluster/tables/*.parquet"))]
    sets = {
        "real, used in choosing the rule": [*tables, labelled(pens, slice(4000))],
        "a few classes of pendigits' later rows, and of outdoor": [
            *some_classes(*labelled(pens, slice(4000, None)), random),
            *some_classes(*labelled(data / "classify/outdoor.parquet"), random),
        ],
        "generated": list(generated(random)),
    }

    def indices(X, y):
        answers = mined(X).predict(X), best_silhouette(X), mined(X).predict(X, len(set(y)))
        return [adjusted_rand_score(y, labels) for labels in answers]

    rows = (
        [name, len(each), *np.mean([indices(scale(X), y) for X, y in each], axis=0).tolist()]
        for name, each in sets.items()
    )
    header = ["tables", "count", "tamis", "KMeans, best silhouette", "tamis, told k"]
    table("Finding k: mean adjusted Rand index", header, rows)


def alternating(learn, predict, X, size):
    for start in range(0, len(X), size):
        learn(X[start : start + size])
        predict(X[start : start + size])


def small_updates(data):
    def ours(first, rest, size):
        clusterer = first.copy()
        alternating(clusterer.update, clusterer.predict, rest, size)

    pens = labelled(data / "classify/pendigits.parquet")[0]
    streams = {
        "20 groups, after 20,000 rows": (groups(30_000, 10), 20_000),
        "pendigits, after 6,000 rows": (pens, 6000),
        "20 groups, from the start": (groups(10_000, 10), 100),
    }
    rows = []
    for name, (X, start) in streams.items():
        peer = MiniBatchKMeans(GROUPS, n_init=1, compute_labels=False, random_state=0)
        peer.partial_fit(X[:start])
        rows.append([name])
        for size in (10, 100):
            contenders = {
                "tamis": partial(ours, mined(X[:start]), X[start:], size),
                "peer": partial(alternating, peer.partial_fit, peer.predict, X[start:], size),
            }
            seconds = race(contenders, repeats=1, clock=time.process_time)
            rows[-1].append(ratio(seconds["peer"] / seconds["tamis"], 1))
    header = ["stream", "10 rows at a time", "100 rows at a time"]
    table("`predict` after each `update`, to MiniBatchKMeans", header, rows)


def batch_speed(X):
    contenders = {
        "tamis": lambda: means_of(mined(X), GROUPS),
        "kmeans": lambda: KMeans(GROUPS, n_init=1, random_state=0).fit(X).cluster_centers_,
    }
    for centres in (128, GROUPS):
        sizes = {n: partial(mini_batches, X, centres, n) for n in (1024, 4096, 16_384, 65_536)}
        trial = race(sizes, repeats=0)
        contenders[centres] = sizes[min(trial, key=trial.get)]
    seconds, aims = race(contenders, repeats=2), {128: 2, GROUPS: 2, "kmeans": 3}
    ours, *theirs = (squared_error(X, contenders[name]()) for name in ("tamis", GROUPS, "kmeans"))
    return [
        len(X) / 1e6 / seconds["tamis"],
        *(ratio(seconds[name] / seconds["tamis"], aim) for name, aim in aims.items()),
        " / ".join(f"{ours / error:.2f}" for error in theirs),
    ]


def single_speed(X):
    def feed(make, method, rows):
        learn = getattr(make(), method)
        for row in rows:
            learn(row)

    dicts = as_dicts(X)
    peers = river.KMeans, river.STREAMKMeans, river.DBSTREAM, river.DenStream, river.CluStream
    # Past 1,000 rows, which DenStream only stores.
    trial = race({peer: partial(feed, peer, "learn_one", dicts[:1500]) for peer in peers}, 0)
    fastest = min(trial, key=trial.get)
    contenders = {
        "tamis": partial(feed, tamis.Clusterer, "update_one", dicts),
        "river": partial(feed, fastest, "learn_one", dicts),
    }
    ours, theirs = race(contenders, repeats=2).values()
    return [len(X) / 1e6 / ours, f"{ratio(theirs / ours)} {fastest.__name__}"]


def speed(_):
    rows = (
        [width, *batch_speed(groups(1_000_000, width)), *single_speed(groups(100_000, width))]
        for width in (2, 10, 50)
    )
    header = ["features", "million rows/s", "to MiniBatch, 128", "to MiniBatch, 20"]
    header += ["to KMeans (3×)", "error", "`update_one`", "to River"]
    table("A million rows in 20 groups, final clusters included", header, rows)


LONG_STREAM = """
import psutil, time, numpy as np, tamis
random, clusterer = np.random.default_rng(0), tamis.Clusterer()
means = random.uniform(-10, 10, (20, 4))
for million in range(1, 101):
    spent = 0
    for _ in range(10):
        X = means[random.integers(20, size=100_000)] + random.normal(size=(100_000, 4))
        start = time.perf_counter()
        clusterer.update(X)
        spent += time.perf_counter() - start
    if million in (1, 10, 100):
        held = psutil.Process().memory_info().rss >> 20
        print(million, round(spent * 1000), held, clusterer.nbytes)
"""


def long_stream(_):
    rows = [line.split() for line in python("-c", LONG_STREAM)().decode().splitlines()]
    header = ["million rows", "ms for the last million", "process MiB", "nbytes"]
    table("A long stream of 4 features", header, rows)


PARTS = [quality, finding_k, speed, small_updates, long_stream]
