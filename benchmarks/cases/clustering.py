"""The clusterer beside scikit-learn and River."""

from functools import partial

import numpy as np
from river import cluster as river_cluster
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.preprocessing import OneHotEncoder

import tamis
from benchmarks.cases.inputs import as_table, fed, inputs, words
from benchmarks.classify_peers import as_dicts
from benchmarks.cluster import GROUPS, groups
from benchmarks.frequent import EPOCH


def mini_batches(X, centres=128, batch=4096, prepare=lambda part: part):
    model = MiniBatchKMeans(centres, n_init=1, compute_labels=False, random_state=0)
    model.partial_fit(prepare(X[: max(batch, centres)]))
    for start in range(max(batch, centres), len(X), batch):
        model.partial_fit(prepare(X[start : start + batch]))
    return model


def clustering():
    for name, memory, X in inputs(1_000_000):
        filled = {"prepare": np.nan_to_num} if "missing" in name else {}
        peers = {"MiniBatchKMeans": partial(mini_batches, X, **filled)}
        yield "update", name, partial(fed, partial(tamis.Clusterer, memory), X), peers
    text = words(200_000)
    encoder = OneHotEncoder(sparse_output=False).fit(frame := text.to_pandas())
    peers = {"MiniBatchKMeans": partial(mini_batches, frame, 128, 16_384, encoder.transform)}
    yield "update", "200,000 × 5 words", partial(fed, tamis.Clusterer, text), peers
    X = groups(1_000_000, 10)
    peers = {"MiniBatchKMeans": partial(mini_batches, X)}
    for given, options in (
        ("a half-life", {"half_life": 100_000}),
        ("published", {"published": True}),
    ):
        yield "update", given, partial(fed, partial(tamis.Clusterer, **options), X), peers
    for batch, count in ((1, 3000), (10, 20_000), (1000, 300_000)):
        peers = {"MiniBatchKMeans": partial(mini_batches, X[: count // 3], 20, batch)}
        peers["MiniBatchKMeans"].times = 3
        for form, rows in (("matrices", X[:count]), ("tables", as_table(X[:count]))):
            ours = partial(fed, tamis.Clusterer, rows, batch=batch)
            yield "update", f"{count:,} rows in {form} of {batch:,}", ours, peers
    yield from _single_rows_clustered(as_dicts(X[:20_000]))
    miner, centres = fed(tamis.Clusterer, X), mini_batches(X[:50_000], 768).cluster_centers_
    final = partial(KMeans(GROUPS, n_init=10).fit, centres)
    yield (
        "clusters",
        "k = 20",
        partial(miner.clusters, GROUPS),
        {"KMeans on as many centres": final},
    )
    model, clusters = final(), miner.clustering(GROUPS)
    for count in (10, 1_000_000):
        peers = {"KMeans": partial(model.predict, X[:count])}
        yield "predict", f"{count:,} rows", partial(miner.predict, X[:count], GROUPS), peers
        ours = partial(clusters.predict, X[:count])
        yield "… on a kept `clustering`", f"{count:,} rows", ours, peers
    learner = mini_batches(X[:50_000], GROUPS)
    peers = {"MiniBatchKMeans": lambda: learner.partial_fit(X[:10]).predict(X[:10])}
    yield "update, then predict", "10 rows", partial(_update_and_predict, miner, X[:10]), peers


def _update_and_predict(miner, rows):
    miner.update(rows)
    return miner.predict(rows)


def _single_rows_clustered(dicts):
    def each(make, *steps, rows=dicts):
        model = make()
        for at, row in enumerate(rows):
            for step in steps:
                step(model, row, at)

    def learn(model, row, _):
        model.learn_one(row)

    def update(model, row, _):
        model.update_one(row)

    def timed(model, row, at):
        model.update_one(row, time=EPOCH + at)

    def predict(model, row, at):
        return at and model.predict_one(row)

    k_means, fading = (
        partial(river_cluster.KMeans, GROUPS),
        partial(tamis.Clusterer, half_life="1h"),
    )
    peers = {"River KMeans": partial(each, k_means, learn)}
    yield "update_one", "20,000 dicts", partial(each, tamis.Clusterer, update), peers
    yield "… with times", "20,000 dicts", partial(each, fading, timed), peers
    grown = fed(tamis.Clusterer, dicts[:5000])
    for given, make, rows in (
        ("the first 300", tamis.Clusterer, dicts[:300]),
        ("15,000 after 5,000", grown.copy, dicts[5000:]),
    ):
        peers = {"River KMeans": partial(each, k_means, predict, learn, rows=rows)}
        yield "… with predict_one", given, partial(each, make, predict, update, rows=rows), peers
