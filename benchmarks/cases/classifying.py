"""The classifier beside River's tree and scikit-learn's kNN."""

from functools import partial

import numpy as np
from river import tree
from sklearn.neighbors import KNeighborsClassifier

import tamis
from benchmarks.cases.inputs import as_table, fed, inputs, labels_of, sampled, words
from benchmarks.classify_peers import as_dicts, river_error
from benchmarks.cluster import groups


def _river_tree(rows, labels, count, nominal=None):
    def run():
        model = tree.HoeffdingTreeClassifier(nominal_attributes=nominal)
        return river_error(model, rows, labels[: len(rows)].tolist())

    return {"River tree": sampled(run, count / len(rows))}


def _tested(memory, X, y, batch=None):
    """Return a run on batches that are cut beforehand, as River's dicts are built."""
    step = batch or len(y)
    batches = [(X[at : at + step], y[at : at + step]) for at in range(0, len(y), step)]

    def run():
        miner = tamis.Classifier(memory)
        for rows, labels in batches:
            miner.test_then_train(rows, labels)

    return run


def classifying():
    for name, memory, X in inputs(100_000):
        y, some = labels_of(X), as_dicts(X[: min(5000, 100_000 // X.shape[1])])
        some = [{key: value for key, value in row.items() if value == value} for row in some]
        yield "test_then_train", name, _tested(memory, X, y), _river_tree(some, y, len(y))
    text = words(100_000)
    y = np.asarray(text["w0"].combine_chunks().dictionary_encode().indices) % 3
    peers = _river_tree(text[:5000].to_pylist(), y, len(y), text.column_names)
    yield "test_then_train", "100,000 × 5 words", _tested("64KiB", text, y), peers
    y = labels_of(X := groups(100_000, 10))
    dicts = as_dicts(X[:5000])
    options = {
        "labels 100 rows late": lambda: tamis.Classifier().test_then_train(X, y, delay=100),
        "published": lambda: tamis.Classifier(published=True).test_then_train(X, y),
    }
    for given, ours in options.items():
        yield "test_then_train", given, ours, _river_tree(dicts, y, len(y))
    for batch, count in ((1, 3000), (10, 20_000), (1000, 100_000)):
        for form, rows in (("matrices", X[:count]), ("tables", as_table(X[:count]))):
            ours = _tested("64KiB", rows, y[:count], batch)
            given = f"{count:,} rows in {form} of {batch:,}"
            yield "test_then_train", given, ours, _river_tree(dicts, y, count)

    def singly():
        miner = tamis.Classifier()
        for row, label in zip(dicts, y.tolist(), strict=False):
            miner.predict_one(row)
            miner.update_one(row, label)

    yield "predict_one, update_one", "5,000 dicts", singly, _river_tree(dicts, y, len(dicts))
    miner, model = fed(tamis.Classifier, X, y), KNeighborsClassifier().fit(X[:1000], y[:1000])
    for count in (10, 20_000):
        peers = {"scikit-learn kNN of 1,000 rows": partial(model.predict, X[:count])}
        yield "predict", f"{count:,} rows", partial(miner.predict, X[:count]), peers
    peers = {"scikit-learn kNN of 1,000 rows": partial(model.predict_proba, X[:20_000])}
    yield "predict_proba", "20,000 rows", partial(miner.predict_proba, X[:20_000]), peers
