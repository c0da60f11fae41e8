"""The adapters beside the core and River, models by key, and two workers beside one."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import tamis
from benchmarks.harness import race, table

FILES, ROWS_A_FILE, FEATURES, GROUPS = 16, 1_000_000, 8, 12
NAMES = [f"x{place}" for place in range(FEATURES)]
CENTRES = np.random.default_rng(0).normal(0, 1.6, (GROUPS, FEATURES))


def rows_of(count, seed):
    """Overlapping groups. Each seed has its own mix of them, so no file is like the next."""
    random = np.random.default_rng(seed)
    labels = random.choice(GROUPS, count, p=random.dirichlet(np.full(GROUPS, 2.0)))
    return CENTRES[labels] + random.normal(size=(count, FEATURES)), labels


def sklearn(_):
    import pandas as pd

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

    lines = []
    for count in (10_000, 300_000):
        X, y = rows_of(count, 1)
        frame, words = pd.DataFrame(X, columns=NAMES), np.char.add("class ", y.astype(str))
        core, fitted = core_classifier(X, y), Classifier().fit(X, y)
        pairs = {
            "Classifier.fit": (partial(core_classifier, X, y), partial(Classifier().fit, X, y)),
            "… a frame, text labels": (
                partial(core_classifier, frame, words),
                partial(Classifier().fit, frame, words),
            ),
            "… partial_fit by 10,000": (
                lambda X=X, y=y: in_parts(tamis.Classifier().update, X, y),
                lambda X=X, y=y: in_parts(Classifier().partial_fit, X, y),
            ),
            "… predict": (partial(core.predict, X), partial(fitted.predict, X)),
            "… predict_proba": (partial(core.predict_proba, X), partial(fitted.predict_proba, X)),
            "Clusterer.fit, beside update and predict": (
                partial(core_clusterer, X, True),
                partial(Clusterer().fit, X),
            ),
            "… without labels, beside update": (
                partial(core_clusterer, X, False),
                partial(Clusterer(compute_labels=False).fit, X),
            ),
        }
        for name, (theirs, ours) in pairs.items():
            best = race({"core": theirs, "adapter": ours}, repeats=5)
            rates = [f"{count / seconds:,.0f}" for seconds in best.values()]
            lines.append([name, f"{count:,}", *rates, f"{best['core'] / best['adapter']:.0%}"])
    table("scikit-learn adapter", ["call", "rows", "core rows/s", "adapter rows/s", "share"], lines)


def river(_):
    from river import cluster, datasets, neighbors, preprocessing

    from tamis.river import Classifier, Clusterer

    def test_then_train(make, rows, right):
        model, hits = make(), 0
        for x, y in rows:
            hits += model.predict_one(x) == y
            model.learn_one(x, y) if model._supervised else model.learn_one(x)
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
        ratio = min(best[knn], best[exact_knn]) / best[Classifier]
        lines.append([name, f"{len(rows):,}", *cells, f"{ratio:.1f}x"])
    header = ["stream", "rows", "tamis", "kNN", "kNN, exact search", "faster by"]
    table("River adapter: predict_one and learn_one", header, lines)
    makers = {
        "tamis": Clusterer,
        "DBSTREAM": partial(cluster.DBSTREAM, 3),
        "KMeans": partial(cluster.KMeans, GROUPS),
    }
    best = race({n: partial(test_then_train, m, made, {}) for n, m in makers.items()}, repeats=1)
    table("… clusterers, µs a row", list(best), [[1e6 * s / len(made) for s in best.values()]])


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
            best = race({0: partial(mine, keyed, rows.to_batches(65_536))}, repeats=1)
            cells.append(f"{count / best[0]:,.0f}")
        lines.append([kind, *cells])
    table("Rows a second by key", ["job", "no key", "10 keys", "100 keys"], lines)


@contextmanager
def many_files():
    with tempfile.TemporaryDirectory() as folder:
        for part in range(FILES):
            X, labels = rows_of(ROWS_A_FILE, part)
            ticks = part * ROWS_A_FILE + np.arange(ROWS_A_FILE)
            columns = {"time": (10 * ticks).astype("datetime64[ms]"), "label": labels}
            columns["page"] = np.random.default_rng(part).zipf(1.1, ROWS_A_FILE)
            columns |= zip(NAMES, X.T.astype(np.float32), strict=True)
            path = Path(folder, f"{part:02}.parquet")
            parquet.write_table(pa.table(columns), path, 250_000, use_dictionary=False)
        yield sorted(Path(folder).iterdir())


JOBS = {
    "cluster": {"columns": ",".join(NAMES), "k": GROUPS},
    "classify": {"columns": ",".join(NAMES), "label": "label"},
    "frequent": {"item": "page"},
    "sieve": {"time": "time", "step": "1m", "window": 60, "query": "avg(abs(x0))"},
}
COPIES = {"cluster": 3, "frequent": 10, "sieve": 10}


def quality(job, one, two, files):
    """Compare what one worker and two have found."""
    X = np.concatenate([rows_of(5000, part)[0] for part in range(FILES)])
    y = np.concatenate([rows_of(5000, part)[1] for part in range(FILES)])
    if job == "cluster":
        centres = [np.column_stack([m.clusters()[name] for name in NAMES]) for m in (one, two)]
        errors = [((X[:, None] - c) ** 2).sum(axis=2).min(axis=1).mean() for c in centres]
        return f"squared error {errors[1] / errors[0] - 1:+.2%}"
    if job == "classify":
        rows = dict(zip(NAMES, X.T, strict=True))
        return "accuracy {:.2%} to {:.2%}".format(
            *((m.predict(rows) == y).mean() for m in (one, two))
        )
    if job == "sieve":
        gap = np.abs(np.subtract(one.curve["error"], two.curve["error"])).max()
        return f"k {one.k} and {two.k}, curves within {gap:.0e}"
    pages, top = parquet.read_table(files, columns=["page"])["page"].to_numpy(), two.top(500)
    truth = Counter(dict(enumerate(np.bincount(pages[pages < 10**6]).tolist())))
    rows = [row for row in top.to_pylist() if row["item"] < 10**6]
    true = sum(row["lower"] <= truth[row["item"]] <= row["upper"] for row in rows)
    return f"{true} of {len(rows)} bounds true"


def workers(_):
    """Each Dask worker has one core, as on machines of their own. The cluster is running."""
    from distributed import Client

    from tamis import scale
    from tests.scale.rig import local_cluster

    cores, lines = sorted(os.sched_getaffinity(0))[:2], []
    with many_files() as files, local_cluster(1) as small, local_cluster(2) as large:
        clients = [Client(cluster, set_as_default=False) for cluster in (small, large)]
        for client in clients:
            for worker, core in zip(client.nthreads(), cores, strict=False):
                client.run(pin, core, workers=[worker])
        for job, options in JOBS.items():
            run, found = partial(getattr(scale, job), files, **options), {}
            contenders = {n: partial(keep, found, n, run, c) for n, c in enumerate(clients)}
            best = race(contenders, repeats=2)
            same = quality(job, run(jobs=1), found[1], files)
            lines.append([job, best[0], best[1], f"{best[0] / best[1]:.2f}x", same])
    header = ["job", "one worker, s", "two, s", "faster by", "beside a single miner"]
    table(f"Dask, {FILES} Parquet files of {ROWS_A_FILE:,} rows", header, lines)


def pin(core):
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def keep(found, name, run, *arguments):
    found[name] = run(*arguments)


def linked(files, copies):
    folder = Path(tempfile.mkdtemp(dir=files[0].parent))
    for number, path in enumerate(files * copies):
        (folder / f"{number:03}.parquet").hardlink_to(path)
    return sorted(folder.iterdir())


def cores(_):
    """The whole command, start-up included. Alone on two cores, it reads with the second."""
    both, lines = sorted(os.sched_getaffinity(0))[:2], []
    with many_files() as files:
        for job, options in JOBS.items():
            flags = [part for name, value in options.items() for part in (f"--{name}", value)]
            # Links make a set large enough for the quick jobs to outlast the start-up.
            given = linked(files, COPIES[job]) if job in COPIES else files[: FILES // 2]

            def run(allowed, jobs, words=(job, *given, *flags)):
                line = [sys.executable, "-m", "tamis", *words, "--jobs", jobs]
                confine = partial(os.sched_setaffinity, 0, allowed)
                subprocess.run(map(str, line), check=True, capture_output=True, preexec_fn=confine)

            ways = [(both[:1], 1), (both, 1), (both, 2)]
            best = race({n: partial(run, *way) for n, way in enumerate(ways)}, repeats=1)
            lines.append([job, len(given), *best.values(), f"{best[0] / best[2]:.2f}x"])
    header = ["job", "files", "one core, s", "two cores, s", "and --jobs 2, s", "beside one core"]
    table(f"--jobs, on Parquet files of {ROWS_A_FILE:,} rows", header, lines)


PARTS = [sklearn, river, keys, workers, cores]
