"""What the cases share: inputs of awkward shapes, and ways to feed them."""

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.cluster import groups
from benchmarks.frequent import labelled, zipf

RANDOM = np.random.default_rng(7)


def fed(make, *columns, batch=None):
    """Return a new miner that has learnt these rows, in batches of a size."""
    miner, count = make(), len(columns[0])
    for start in range(0, count, batch or count):
        miner.update(*(column[start : start + (batch or count)] for column in columns))
    return miner


def sampled(peer, times):
    """Mark a slow peer that is given one part in `times` of the rows."""
    peer.times = times
    return peer


def as_table(X):
    return pa.table({f"v{place}": np.ascontiguousarray(column) for place, column in enumerate(X.T)})


def words(count, columns=5):
    return pa.table({f"w{at}": labelled(zipf(1.1, count, at, 30)) for at in range(columns)})


def inputs(count):
    """Yield a name, a budget and a matrix for each shape of input."""
    yield f"{count:,} × 1", "64KiB", groups(count, 1)
    yield f"{count:,} × 10", "64KiB", (X := groups(count, 10))
    yield "1,000 × 10", "64KiB", X[:1000]
    yield f"{count // 10:,} × 100", "256KiB", groups(count // 10, 100)
    yield f"{count // 50:,} × 1,000", "1MiB", groups(count // 50, 1000)
    yield "70% missing", "64KiB", np.where(RANDOM.random(X.shape) < 0.7, np.nan, X)
    yield "all rows equal", "64KiB", np.ones_like(X)
    yield "a random walk", "64KiB", RANDOM.normal(size=X.shape).cumsum(axis=0)
    yield "4 KiB, 2 columns", "4KiB", groups(count, 2)
    yield "16 MiB", "16MiB", X


def labels_of(X):
    X = np.nan_to_num(X)
    return (X[:, 0] > np.median(X[:, 0])) + 2 * (X[:, -1] > np.median(X[:, -1]))


def sql(query, rows=None, **columns):
    connection = duckdb.connect(config={"threads": 1})
    connection.register("t", pa.table(columns) if rows is None else rows)
    return lambda: connection.sql(query).to_arrow_table()
