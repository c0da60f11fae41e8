"""The rows of the matrix: a feature, its input, tamis at work, and its peers by name."""

import io
import pickle
from collections import Counter
from functools import partial
from itertools import combinations

import duckdb
import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from river import cluster as river_cluster
from river import sketch, tree
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder

import tamis
from benchmarks.classify_peers import as_dicts, river_error
from benchmarks.cluster import GROUPS, groups
from benchmarks.frequent import EPOCH, duck, labelled, one_by_one, sketched, zipf
from benchmarks.sieve import SECONDS, _curve, _sky, _stream
from benchmarks.sieve_peers import PEERS
from tamis.report import to_page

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


def _river_tree(rows, labels, count, nominal=None):
    def run():
        model = tree.HoeffdingTreeClassifier(nominal_attributes=nominal)
        return river_error(model, rows, labels[: len(rows)].tolist())

    return {"River tree": sampled(run, count / len(rows))}


def _labels(X):
    X = np.nan_to_num(X)
    return (X[:, 0] > np.median(X[:, 0])) + 2 * (X[:, -1] > np.median(X[:, -1]))


def _tested(memory, X, y, batch=None):
    miner, step = tamis.Classifier(memory), batch or len(y)
    for start in range(0, len(y), step):
        miner.test_then_train(X[start : start + step], y[start : start + step])


def classifying():
    for name, memory, X in inputs(100_000):
        y, some = _labels(X), as_dicts(X[: min(5000, 100_000 // X.shape[1])])
        some = [{key: value for key, value in row.items() if value == value} for row in some]
        yield "test_then_train", name, partial(_tested, memory, X, y), _river_tree(some, y, len(y))
    text = words(100_000)
    y = np.asarray(text["w0"].combine_chunks().dictionary_encode().indices) % 3
    peers = _river_tree(text[:5000].to_pylist(), y, len(y), text.column_names)
    yield "test_then_train", "100,000 × 5 words", partial(_tested, "64KiB", text, y), peers
    y = _labels(X := groups(100_000, 10))
    dicts = as_dicts(X[:5000])
    for batch, count in ((1, 3000), (10, 20_000), (1000, 100_000)):
        for form, rows in (("matrices", X[:count]), ("tables", as_table(X[:count]))):
            ours = partial(_tested, "64KiB", rows, y[:count], batch)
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


def counting(count=1_000_000):
    numbers = zipf(1.1, count)
    text = labelled(numbers)
    streams = {
        "1,000,000 integers": ("64KiB", pa.array(numbers)),
        "1,000,000 strings": ("64KiB", text),
        "1,000 strings": ("64KiB", text[:1000]),
        "all distinct": ("64KiB", labelled(np.arange(count))),
        "all equal": ("64KiB", labelled(np.zeros(count, int))),
        "70% missing": (
            "64KiB",
            text.take(pa.array(range(count), mask=RANDOM.random(count) < 0.7)),
        ),
        "4 KiB": ("4KiB", text),
        "16 MiB": ("16MiB", text),
    }
    for name, (memory, values) in streams.items():
        peers = {"DuckDB": duck(values), "Arrow, exact": values.value_counts}
        yield "update", name, partial(fed, partial(tamis.FrequentItems, memory), values), peers
    items = text[:200_000].to_pylist()
    for batch, part in ((1, 5000), (10, 50_000), (1000, 200_000)):
        peers = {"DataSketches": partial(sketched, items[:part])}
        for form, values in (("lists", items[:part]), ("arrays", text[:part])):
            ours = partial(fed, tamis.FrequentItems, values, batch=batch)
            yield "update", f"{part:,} strings in {form} of {batch:,}", ours, peers
    peers = {"River": partial(one_by_one, sketch.HeavyHitters, "update", items)}
    ours = partial(one_by_one, tamis.FrequentItems, "update_one", items)
    yield "update_one", "200,000 strings", ours, peers
    times = pa.array((EPOCH * 10**6 + np.arange(count) * 20_000).astype("M8[us]"))
    sql = "SELECT approx_top_k(item, 10) FROM t GROUP BY epoch_us(time) // 300000000"
    peers = {"DuckDB, by five minutes": _sql(sql, item=text, time=times)}
    for option in ("window", "half_life"):
        ours = partial(fed, partial(tamis.FrequentItems, **{option: "1h"}), text, times)
        yield option, "1,000,000 strings", ours, peers
    baskets = pa.FixedSizeListArray.from_arrays(labelled(zipf(1.1, 500_000, distinct=1000)), 5)
    lists = baskets.to_pylist()

    def pairs():
        return Counter(pair for one in lists for pair in combinations(sorted(set(one)), 2))

    def rules():
        return fed(partial(tamis.FrequentItems, baskets=True), baskets).rules(10)

    yield "rules", "100,000 baskets of 5", rules, {"Counter of pairs": pairs}


def _sql(query, rows=None, **columns):
    connection = duckdb.connect(config={"threads": 1})
    connection.register("t", pa.table(columns) if rows is None else rows)
    return lambda: connection.sql(query).to_arrow_table()


def sieving():
    for count, a_step in ((10_000, 10), (2_000_000, 100), (200_000, 1)):
        rows = _stream(a_step, count)
        peers = {name: partial(peer, rows, 60, True) for name, peer in PEERS.items()}
        given = f"{count:,} rows, {a_step} a step"
        yield "`avg`", given, partial(_curve, rows, 60, "avg(value)"), peers
    sky, binning = _sky(1_000_000), "DuckDB, binning alone"
    queries = {
        "`FILTER`": ("sum(flux) FILTER (WHERE direction = 'IN') / count(*)", ""),
        "`max`, `min`": ("max(flux) - min(flux)", ""),
        "`stddev`": ("stddev(flux)", ""),
        "`GROUP BY`": ("count(*)", "sector, direction"),
    }
    for name, (select, keys) in queries.items():
        query = select + f" GROUP BY {keys}" * bool(keys)
        binned = _sql(
            f"SELECT epoch_us(time) // 1000000, {select}, {keys or 0} FROM t GROUP BY ALL", sky
        )
        yield name, "1,000,000 rows", partial(_curve, sky, 60, query), {binning: binned}
    sides = {"a": sky[:200_000], "b": _sky(200_000, seed=1)}
    ours = partial(_curve, sides, 60, "SELECT count(*) FROM a JOIN b USING (sector)")
    binned = _sql(
        "SELECT epoch_us(time) // 1000000, sector, count(*) FROM t GROUP BY ALL", sky[:400_000]
    )
    yield "`JOIN`", "2 × 200,000 rows", ours, {binning: binned}


def _chart():
    figure = Figure()
    figure.subplots().plot(RANDOM.normal(size=200))
    figure.savefig(io.StringIO(), format="svg")


def models():
    """Without a peer that can merge or shrink, the baseline is to learn the rows again."""
    X, text = groups(100_000, 10), labelled(zipf(1.1, 1_000_000))
    y, counts = _labels(X), sketched(text[:200_000].to_pylist())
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
        merges = {name: lambda: type(counts)(12).merge(counts)} if peer is counts else again
        yield "copy and merge", given, lambda m=miner: m.copy().merge(m), merges
        yield "copy and resize", given, lambda m=miner: m.copy().resize("16KiB"), again
        yield (
            "report",
            given,
            lambda m=miner: to_page([m.result()], "report"),
            {"one Matplotlib chart": _chart},
        )


def growing():
    """Yield a job, a count of rows, and what runs the job on up to ten times as many."""
    X, text = groups(5_000_000, 4), labelled(zipf(1.1, 10_000_000))
    walk, y = RANDOM.normal(size=X.shape).cumsum(axis=0), _labels(X[:1_000_000])
    times, rows = (EPOCH * 1000 + np.arange(len(text)) * 20).astype("M8[ms]"), _stream(100)
    stream, windowed = partial(fed, batch=100_000), partial(tamis.FrequentItems, window="1h")
    yield "cluster", 500_000, lambda n: stream(tamis.Clusterer, X[:n])
    yield "cluster, a random walk", 500_000, lambda n: stream(tamis.Clusterer, walk[:n])
    yield "classify", 100_000, lambda n: stream(tamis.Classifier, X[:n], y[:n])
    yield "frequent", 1_000_000, lambda n: stream(tamis.FrequentItems, text[:n])
    yield "frequent, a window", 1_000_000, lambda n: stream(windowed, text[:n], times[:n])
    yield "sieve", 1_000_000, lambda n: tamis.sieve(rows[:n], **SECONDS, query="avg(value)").k
