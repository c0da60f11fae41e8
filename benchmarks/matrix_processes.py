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
from benchmarks.scripts import LIBRARIES, script

ROWS = 10_000_000
READINGS = ",".join(f"v{place}" for place in range(8))
JOBS = {
    "cluster": ["-k", 20, "--columns", READINGS],
    "classify": ["--label", "label", "--columns", READINGS],
    "frequent": ["--item", "device"],
    "sieve": ["--time", "time", "--step", "1s", "--window", 60, "--query", "avg(v0)"],
}
_TIMES = ["tamis, s", *(f"{name}{cell}" for name in LIBRARIES for cell in (", s", " / tamis"))]
_IMPORTS = "import numba, pyarrow.compute"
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
    os.sync()
    compileall.compile_dir(Path(tamis.__file__).parent, quiet=1)  # as installing does
    return path.with_suffix(".csv"), path.with_suffix(".parquet")


def _timed(contender):
    start = time.perf_counter()
    words = contender().split()
    return time.perf_counter() - start, float(words[-1]) if words else 0.0


def _beside(ours, *theirs):
    return [ours, *(cell for seconds in theirs for cell in (seconds, ratio(seconds / ours)))]


def end_to_end(_):
    header = ["job", "file", *_TIMES, "peak MiB, 1M → 10M rows"]
    table("Ten million rows", header, _large_runs())


def _large_runs():
    """A tenth of the rows first, which also warms the caches."""
    with TemporaryDirectory() as folder:
        files = [_write(count, Path(folder, str(count))) for count in (ROWS // 10, ROWS)]
        for job, options in JOBS.items():
            for small, large in zip(*files, strict=True):
                ours = [python("-c", _PEAK, job, path, *options) for path in (small, large)]
                polars, pandas = (script(job, library, large) for library in LIBRARIES)
                small_peak, turns = _timed(ours[0])[1], 1 if job == "classify" else 3
                runs = [(_timed(ours[1]), sum(_timed(polars))) for _ in range(turns)]
                (seconds, peak), theirs = map(min, zip(*runs, strict=True))
                peaks = f"{small_peak / 1024:.0f} → {peak / 1024:.0f}"
                yield [job, large.suffix[1:], *_beside(seconds, theirs, sum(_timed(pandas))), peaks]


def start_up(_):
    rows = []
    with TemporaryDirectory() as folder:
        path, _ = _write(1000, Path(folder, "small"))
        for job, options in JOBS.items():
            scripts = {library: script(job, library, path) for library in LIBRARIES}
            seconds = race({"tamis": command(job, path, *options)} | scripts, 3)
            rows.append([job, *_beside(*seconds.values())])
    (least,) = race({0: python("-c", f"{_IMPORTS}, os; os._exit(0)")}, 3).values()
    rows.append([f"`{_IMPORTS}` alone", least, *[""] * (len(_TIMES) - 1)])
    table("A CSV file of 1,000 rows", ["job", *_TIMES], rows)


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
