"""The four commands as whole processes: on large files, on a small one, and on a first run."""

import compileall
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import polars as pl

import tamis
from benchmarks.harness import command, python, race, ratio, table
from benchmarks.reading import sensors

ROWS = 10_000_000
RIVER_ROWS = 50_000
READINGS = ",".join(f"v{place}" for place in range(8))
JOBS = {
    "cluster": ["-k", 20, "--columns", READINGS],
    "classify": ["--label", "label", "--columns", READINGS],
    "frequent": ["--item", "device"],
    "sieve": ["--time", "time", "--step", "1s", "--window", 60, "--query", "avg(v0)"],
}
_READ = """
import os, sys, time
os.environ.pop("POLARS_MAX_THREADS", None)
import polars as pl
path = sys.argv[1]
rows = pl.scan_csv(path) if path.endswith("csv") else pl.scan_parquet(path)
"""
_SCRIPTS = {
    "cluster": """
from sklearn.cluster import MiniBatchKMeans
X = rows.drop("time", "device", "label").collect().to_numpy()
mean, spread, model = X[:8192].mean(0), X[:8192].std(0), MiniBatchKMeans(20, compute_labels=False)
for start in range(0, len(X), 8192):
    model.partial_fit((X[start : start + 8192] - mean) / spread)
""",
    # River would take minutes, so it prints what the rows that it leaves out would add.
    "classify": f"""
from river import tree
rows, model = rows.drop("time", "device").collect(), tree.HoeffdingTreeClassifier()
start = time.perf_counter()
for row in rows.head({RIVER_ROWS}).iter_rows(named=True):
    label = row.pop("label")
    model.predict_one(row), model.learn_one(row, label)
print((time.perf_counter() - start) * max(len(rows) / {RIVER_ROWS} - 1, 0))
""",
    "frequent": 'rows.group_by("device").len().top_k(10, by="len").collect()',
    "sieve": """
from benchmarks.sieve_peers import with_polars
when = pl.col("time")
when = when.str.to_datetime("%Y-%m-%dT%H:%M:%S") if path.endswith("csv") else when
with_polars(rows.select(when.dt.cast_time_unit("us"), value="v0").collect(), 60, True)
""",
}
_PEAK = """
from tamis.cli import main
main()
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def _write(rows, path):
    frame = sensors(rows, groups=20)
    start = frame["time"][0]
    frame = frame.with_columns(
        time=start + pl.duration(seconds=pl.int_range(rows) // min(100, rows // 1000)),
        label=(pl.col("v0") > pl.col("v1")).cast(int) + 2 * (pl.col("v2") > 20),
    )
    frame.write_csv(path.with_suffix(".csv"), datetime_format="%Y-%m-%dT%H:%M:%S")
    frame.write_parquet(path.with_suffix(".parquet"))
    compileall.compile_dir(Path(tamis.__file__).parent, quiet=1)  # as installing does
    return path.with_suffix(".csv"), path.with_suffix(".parquet")


def _timed(contender):
    start = time.perf_counter()
    words = contender().split()
    return time.perf_counter() - start, float(words[-1]) if words else 0.0


def end_to_end(_):
    header = ["job", "file", "tamis, s", "script, s", "ratio", "peak MiB, 1M → 10M rows"]
    table("Ten million rows", header, _large_runs())


def _large_runs():
    """A tenth of the rows first, which also warms the caches."""
    with TemporaryDirectory() as folder:
        files = [_write(count, Path(folder, str(count))) for count in (ROWS // 10, ROWS)]
        for job, options in JOBS.items():
            for small, large in zip(*files, strict=True):
                ours = [python("-c", _PEAK, job, path, *options) for path in (small, large)]
                script = python("-c", _READ + _SCRIPTS[job], large)
                small_peak, turns = _timed(ours[0])[1], 1 if job == "classify" else 2
                runs = [(_timed(ours[1]), sum(_timed(script))) for _ in range(turns)]
                (seconds, peak), theirs = map(min, zip(*runs, strict=True))
                peaks = f"{small_peak / 1024:.0f} → {peak / 1024:.0f}"
                yield [job, large.suffix[1:], seconds, theirs, ratio(theirs / seconds), peaks]


def start_up(_):
    rows = []
    with TemporaryDirectory() as folder:
        path, _ = _write(1000, Path(folder, "small"))
        for job, options in JOBS.items():
            script = python("-c", _READ + _SCRIPTS[job].replace("8192", "256"), path)
            ours, theirs = race({0: command(job, path, *options), 1: script}, 3).values()
            rows.append([job, ours, theirs, ratio(theirs / ours)])
    table("A CSV file of 1,000 rows", ["job", "tamis, s", "script, s", "ratio"], rows)


def cold_start(_):
    rows = []
    with TemporaryDirectory() as folder:
        path, _ = _write(1000, Path(folder, "small"))
        for job, options in JOBS.items():
            with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, job))):
                start = time.perf_counter()
                command(job, path, *options)()
                rows.append([job, time.perf_counter() - start])
    table("Cold start", ["job", "seconds"], rows)
