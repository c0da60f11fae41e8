"""Two workers beside one, on Dask and with `--jobs`."""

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

from benchmarks.harness import flags, race, ratio, table

FILES, ROWS_A_FILE, FEATURES, GROUPS = 16, 1_000_000, 8, 12
NAMES = [f"x{place}" for place in range(FEATURES)]
CENTRES = np.random.default_rng(0).normal(0, 1.6, (GROUPS, FEATURES))


def rows_of(count, seed):
    """Overlapping groups. Each seed has its own mix of them, so no file is like the next."""
    random = np.random.default_rng(seed)
    labels = random.choice(GROUPS, count, p=random.dirichlet(np.full(GROUPS, 2.0)))
    return CENTRES[labels] + random.normal(size=(count, FEATURES)), labels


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
        os.sync()  # or writing them out would overlap the first turns
        yield sorted(Path(folder).iterdir())


JOBS = {
    "cluster": {"columns": ",".join(NAMES), "k": GROUPS},
    "classify": {"columns": ",".join(NAMES), "label": "label"},
    "regress": {"columns": ",".join(NAMES[1:]), "target": NAMES[0]},
    "forecast": {"time": "time", "step": "1s", "target": NAMES[0]},
    "frequent": {"item": "page"},
    "sieve": {"time": "time", "step": "1m", "window": 60, "query": "avg(abs(x0))"},
}
SLOW = ("classify", "regress")  # the others take under a second, so one turn is mostly noise
COPIES = {"cluster": 3, "frequent": 10, "sieve": 10}


def quality(job, one, two, files):
    """Compare what one worker and two have found."""
    X = np.concatenate([rows_of(5000, part)[0] for part in range(len(files))])
    y = np.concatenate([rows_of(5000, part)[1] for part in range(len(files))])
    if job == "cluster":
        centres = [np.column_stack([m.clusters()[name] for name in NAMES]) for m in (one, two)]
        errors = [((X[:, None] - c) ** 2).sum(axis=2).min(axis=1).mean() for c in centres]
        return f"squared error {errors[1] / errors[0] - 1:+.2%}"
    if job == "classify":
        rows = dict(zip(NAMES, X.T, strict=True))
        return "accuracy {:.2%} to {:.2%}".format(
            *((m.predict(rows) == y).mean() for m in (one, two))
        )
    if job == "regress":
        rows = dict(zip(NAMES[1:], X.T[1:], strict=True))
        return "error {:.3f} to {:.3f}".format(
            *(abs(m.predict(rows) - X[:, 0]).mean() for m in (one, two))
        )
    if job == "forecast":
        return "error {:.3f} to {:.3f}".format(*(m.result()["mae"] for m in (one, two)))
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
            given = files if job in COPIES else files[: FILES // 2]
            run, found = partial(getattr(scale, job), given, **options), {}
            contenders = {n: partial(keep, found, n, run, c) for n, c in enumerate(clients)}
            best = race(contenders, repeats=1 if job in SLOW else 7)
            same = quality(job, run(jobs=1), found[1], given)
            lines.append([job, len(given), best[0], best[1], ratio(best[0] / best[1], 1.7), same])
    header = ["job", "files", "one worker, s", "two, s", "ratio (1.7×)", "beside a single miner"]
    table("Two Dask workers", header, lines)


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
            # Links make a set large enough for the quick jobs to outlast the start-up.
            given = linked(files, COPIES[job]) if job in COPIES else files[: FILES // 2]

            words = job, *given, *flags(options)

            def run(allowed, jobs, words=words):
                line = [sys.executable, "-m", "tamis", *words, "--jobs", jobs]
                confine = partial(os.sched_setaffinity, 0, allowed)
                subprocess.run(map(str, line), check=True, capture_output=True, preexec_fn=confine)

            ways = [(both[:1], 1), (both, 1), (both, 2)]
            best = race({n: partial(run, *way) for n, way in enumerate(ways)}, int(job in COPIES))
            lines.append([job, len(given), *best.values(), ratio(best[0] / best[2], 1.7)])
    header = ["job", "files", "one core, s", "two cores, s", "and --jobs 2, s", "ratio (1.7×)"]
    table("`--jobs`", header, lines)


PARTS = [cores, workers]  # a Dask cluster leaves its settings for malloc in our environment
