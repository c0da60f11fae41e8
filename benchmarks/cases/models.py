"""Saving, loading, merging, resizing and drawing, and growth with the input."""

import io
import pickle
from copy import copy
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from river import tree

import tamis
from benchmarks.cases.clustering import mini_batches
from benchmarks.cases.inputs import RANDOM, fed, labels_of
from benchmarks.classify_peers import as_dicts, river_error
from benchmarks.cluster import groups
from benchmarks.frequent import EPOCH, labelled, sketched, zipf
from benchmarks.sieve import SECONDS, _stream
from tamis.report import to_page


def _charts(count):
    for _ in range(count):
        figure = Figure()
        figure.subplots().plot(RANDOM.normal(size=200))
        figure.savefig(io.StringIO(), format="svg")


def _page(miner):
    return to_page([miner.result()])


def whole_models():
    """Without a peer that can merge or shrink, the baseline is to learn the rows again."""
    X, text = groups(100_000, 10), labelled(zipf(1.1, 1_000_000))
    y, counts = labels_of(X), sketched(text[:200_000].to_pylist())
    river_error(forest := tree.HoeffdingTreeClassifier(), as_dicts(X[:20_000]), y[:20_000].tolist())
    jobs = (
        (tamis.Clusterer, [X], mini_batches(X, 768), "pickled MiniBatchKMeans"),
        (tamis.Classifier, [X, y], forest, "pickled River tree"),
        (tamis.FrequentItems, [text], counts, "DataSketches"),
    )
    for make, columns, peer, name in jobs:
        miner, given = fed(make, *columns), make.__name__
        again = {"learning again": partial(fed, make, *columns)}
        save, load = pickle.dumps, pickle.loads
        if peer is counts:
            save, load = type(peer).serialize, type(peer).deserialize
        yield "to_bytes", given, miner.to_bytes, {name: partial(save, peer)}
        ours = partial(tamis.from_bytes, miner.to_bytes())
        yield "from_bytes", given, ours, {name: partial(load, save(peer))}
        merges = {name: lambda: copy(counts).merge(counts)} if peer is counts else again
        yield "copy and merge", given, lambda m=miner: m.copy().merge(m), merges
        yield "copy and resize", given, lambda m=miner: m.copy().resize("16KiB"), again
        count = _page(miner).count("<svg")
        peers = {f"{count} plain Matplotlib charts": partial(_charts, count)}
        yield "report", given, partial(_page, miner), peers


def growing():
    """Yield a job, a count of rows, and what runs the job on up to ten times as many."""
    X, text = groups(5_000_000, 4), labelled(zipf(1.1, 10_000_000))
    walk, y = RANDOM.normal(size=X.shape).cumsum(axis=0), labels_of(X[:1_000_000])
    times, rows = (EPOCH * 1000 + np.arange(len(text)) * 20).astype("M8[ms]"), _stream(100)
    stream, windowed = partial(fed, batch=100_000), partial(tamis.FrequentItems, window="1h")
    yield "cluster", 500_000, lambda n: stream(tamis.Clusterer, X[:n])
    yield "cluster, a random walk", 500_000, lambda n: stream(tamis.Clusterer, walk[:n])
    yield "classify", 100_000, lambda n: stream(tamis.Classifier, X[:n], y[:n])
    yield "frequent", 1_000_000, lambda n: stream(tamis.FrequentItems, text[:n])
    yield "frequent, a window", 1_000_000, lambda n: stream(windowed, text[:n], times[:n])
    sieved, dense = partial(tamis.sieve, **SECONDS, query="avg(value)"), _stream(1, 3_000_000)
    yield "sieve, a table in memory", 1_000_000, lambda n: sieved(rows[:n]).k
    yield "sieve, batches, a row a step", 300_000, lambda n: sieved(dense[:n].to_batches(100_000)).k
