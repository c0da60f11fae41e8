"""The adapters beside the core and River, and models by key beside one model."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from river import datasets, neighbors, preprocessing

import tamis
from benchmarks.harness import race, ratio, table
from benchmarks.scale import NAMES, rows_of


def sklearn(_):
    from tamis.sklearn import Classifier, Clusterer

    def core_classifier(X, y):
        (model := tamis.Classifier()).update(X, y)
        return model

    def core_clusterer(X, labelled):
        (model := tamis.Clusterer()).update(X)
        return model.predict(X) if labelled else model

    def in_parts(learn, X, y):
        for start in range(0, len(X), 10_000):
            learn(X[start : start + 10_000], y[start : start + 10_000])

    shares, rates = {}, {}
    for count in (10_000, 300_000):
        X, y = rows_of(count, 1)
        frame, words = pd.DataFrame(X, columns=NAMES), np.char.add("class ", y.astype(str))
        core, fitted = core_classifier(X, y), Classifier().fit(X, y)
        pairs = {
            "`Classifier.fit`": (partial(core_classifier, X, y), partial(Classifier().fit, X, y)),
            "… on a frame with text labels": (
                partial(core_classifier, frame, words),
                partial(Classifier().fit, frame, words),
            ),
            "`partial_fit`, 10,000 at a time": (
                lambda X=X, y=y: in_parts(tamis.Classifier().update, X, y),
                lambda X=X, y=y: in_parts(Classifier().partial_fit, X, y),
            ),
            "`predict`": (partial(core.predict, X), partial(fitted.predict, X)),
            "`predict_proba`": (partial(core.predict_proba, X), partial(fitted.predict_proba, X)),
            "`Clusterer.fit`, beside `update` and `predict`": (
                partial(core_clusterer, X, True),
                partial(Clusterer().fit, X),
            ),
            "… beside `update` alone": (
                partial(core_clusterer, X, False),
                partial(Clusterer().fit, X),
            ),
            "… with `compute_labels=False`, beside `update`": (
                partial(core_clusterer, X, False),
                partial(Clusterer(compute_labels=False).fit, X),
            ),
        }
        for name, (theirs, ours) in pairs.items():
            best = race({"core": theirs, "adapter": ours}, repeats=3)
            shares.setdefault(name, []).append(ratio(best["core"] / best["adapter"], 0.8))
            rates[name] = count / best["adapter"] / 1e6
    header = ["call", "10,000 rows (0.8×)", "300,000 rows (0.8×)", "million rows/s"]
    table("scikit-learn", header, ([name, *shares[name], rates[name]] for name in rates))


def river(_):
    from tamis.river import Classifier

    def test_then_train(make, rows, right):
        model, hits = make(), 0
        for x, y in rows:
            hits += model.predict_one(x) == y
            model.learn_one(x, y)
        right[make] = hits / len(rows)

    def knn():
        return preprocessing.StandardScaler() | neighbors.KNNClassifier()

    def exact_knn():
        engine = neighbors.LazySearch(window_size=1000)
        return preprocessing.StandardScaler() | neighbors.KNNClassifier(engine=engine)

    X, y = rows_of(10_000, 1)
    made = [
        (dict(zip(NAMES, row, strict=True)), label)
        for row, label in zip(X.tolist(), y.tolist(), strict=True)
    ]
    streams = {
        "Phishing": list(datasets.Phishing()),
        "ImageSegments": list(datasets.ImageSegments()),
        "generated": made,
    }
    lines = []
    for name, rows in streams.items():
        right = {}
        makers = (Classifier, knn, exact_knn)
        best = race({m: partial(test_then_train, m, rows, right) for m in makers}, repeats=1)
        cells = [f"{1e6 * best[m] / len(rows):,.0f} µs, {right[m]:.1%}" for m in makers]
        ahead = [ratio(best[peer] / best[Classifier], 10) for peer in (knn, exact_knn)]
        lines.append([name, len(rows), *cells, *ahead])
    header = ["stream", "rows", "tamis", "kNN", "exact kNN", "to kNN (10×)", "to exact (10×)"]
    table("River", header, lines)


def keys(_):
    count, lines = 300_000, []
    X, y = rows_of(count, 1)
    makers = {
        "cluster": partial(tamis.Clusterer, columns=NAMES),
        "classify": partial(tamis.Classifier, columns=NAMES, target="label"),
        "frequent": partial(tamis.FrequentItems, item="label"),
    }

    def mine(make, batches):
        miner = make()
        for batch in batches:
            miner.update(batch)

    for kind, make in makers.items():
        cells = []
        for devices in (None, 10, 100):
            key = np.random.default_rng(0).integers(devices or 1, size=count)
            rows = pa.table({"device": key, **dict(zip(NAMES, X.T, strict=True)), "label": y})
            keyed = make if devices is None else lambda make=make: tamis.PerKey(make(), "device")
            best = race({0: partial(mine, keyed, rows.to_batches(65_536))}, repeats=2)
            cells.append(count / best[0] / 1e6)
        lines.append([kind, *cells])
    table("Models by key", ["job", "no key", "10 keys", "100 keys"], lines)
