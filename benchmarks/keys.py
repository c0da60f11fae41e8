"""A model for each key beside one model, and short batches beside single rows."""

import time
from functools import partial

import numpy as np
import pyarrow as pa

import tamis
from benchmarks.harness import race, ratio, table

MINERS = {
    "cluster": (tamis.Clusterer, None, 3_000_000),
    "detect": (tamis.Detector, None, 3_000_000),
    "classify": (partial(tamis.Classifier, target="y"), "label", 2_000_000),
    "regress": (partial(tamis.Regressor, target="y"), "target", 2_000_000),
}


def rows_of(count):
    """Four groups in six columns, with their labels and a target."""
    random = np.random.default_rng(0)
    group = random.integers(4, size=count)
    X = 4 * random.normal(size=(4, 6))[group] + random.normal(size=(count, 6))
    return X, {"label": group, "target": 2 * X[:, 0] + X[:, 1] + random.normal(size=count)}


def seconds(make, rows, keys):
    """Return the CPU time of each batch of 65,536 rows, with keys in random order."""
    miner = tamis.PerKey(make(), "device") if keys else make()
    if keys:
        names = pa.array([f"device-{key}" for key in range(keys)])
        devices = names.take(np.random.default_rng(0).integers(keys, size=len(rows)))
        rows = rows.append_column("device", devices)
    times = [time.process_time()]
    for batch in rows.to_batches(65_536):
        miner.update(batch)
        times.append(time.process_time())
    return np.diff(times)


def by_key(_):
    def lines():
        for kind, (make, label, count) in MINERS.items():
            X, labels = rows_of(count)
            columns = {f"c{place}": column.copy() for place, column in enumerate(X.T)}
            rows = pa.table(columns | ({"y": labels[label]} if label else {}))
            seconds(make, rows[:150_000], 3)  # compiles
            alone, *keyed = (seconds(make, rows, keys) for keys in (0, 100, 1000))
            aim = 0 if kind == "cluster" else 0.5
            whole, half = alone.sum(), len(alone) // 2
            cells = (f"{count / t / 1e3:,.0f} ({ratio(whole / t, aim)})" for t in map(sum, keyed))
            later = ratio(alone[half:].sum() / keyed[-1][half:].sum(), aim)
            yield [kind, count, count / whole / 1e3, *cells, later]

    header = ["job", "rows", "no key", "100 keys", "1,000 keys", "their second half"]
    table("Thousand rows a second by key", header, lines())


def short_batches(_):
    X, labels = rows_of(6000)

    def feed(learn, parts):
        for part in parts:
            learn(*part)

    def lines():
        for kind, (make, label, _) in MINERS.items():
            given, miner = [X, labels[label]] if label else [X], make()
            miner.update(*given)
            jobs = {0: partial(feed, miner.update_one, list(zip(*given, strict=True)))}
            for size in (1, 3, 10):
                parts = [[each[at : at + size] for each in given] for at in range(0, len(X), size)]
                jobs[size] = partial(feed, miner.update, parts)
            best = race(jobs, 5, time.process_time)
            yield [kind, *(1e6 * each / len(X) for each in best.values())]

    table("Microseconds a row in short NumPy batches", ["job", "single", "1", "3", "10"], lines())


PARTS = [by_key, short_batches]
