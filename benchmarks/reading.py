"""The reader beside PyArrow's own and Polars, on files that this script writes."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
import pyarrow as pa
from pyarrow import csv, json, parquet

from benchmarks.harness import race, ratio, table
from tamis.sources import Needs, read

ROWS = 1_000_000
AIM = 0.8
_PEAK = """
import os
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # as the commands do
from tamis.sources import read
with read("-") as reader:
    for batch in reader:
        pass
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def sensors(rows, groups=1):
    """Return a time, a device and eight readings a row."""
    random = np.random.default_rng(0)
    start = np.datetime64("2024-01-13T00:00:00", "ms")
    columns = {
        "time": start + np.arange(rows) * 1000,
        "device": np.char.add("device-", random.integers(50, size=rows).astype(str)),
    }
    readings = random.normal(20, 8, (8, rows))
    if groups > 1:
        readings += random.normal(0, 80, (8, groups))[:, random.integers(groups, size=rows)]
    readings = readings.round(2)
    return pl.DataFrame(columns | {f"v{place}": values for place, values in enumerate(readings)})


def count(path, needs):
    with read(path, needs) as reader:
        return sum(map(len, reader))


def _cases(folder):
    frame, timed = sensors(ROWS), Needs(times=["time"])
    iso, local = "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S"
    gappy = frame.with_columns(
        pl.when(pl.col(f"v{place}") > 10).then(pl.col(f"v{place}")) for place in range(8)
    )

    def with_time(read_frame, form):
        return lambda: read_frame().with_columns(pl.col("time").str.to_datetime(form))

    frame.write_csv(path := folder / "plain.csv", datetime_format=iso)
    yield (
        "CSV",
        lambda: count(path, timed),
        lambda: csv.read_csv(path),
        with_time(lambda: pl.read_csv(path), iso),
    )
    yield (
        "CSV, one column",
        lambda: count(path, Needs(columns=[], verbatim=["device"])),
        lambda: csv.read_csv(path, convert_options=csv.ConvertOptions(include_columns=["device"])),
        lambda: pl.read_csv(path, columns=["device"]),
    )
    gappy.write_csv(path, datetime_format=iso, null_value="NA", quote_style="non_numeric")
    yield (
        "CSV, quoted text and 10% `NA`",
        lambda: count(path, timed),
        lambda: csv.read_csv(path),
        with_time(lambda: pl.read_csv(path, null_values="NA"), iso),
    )
    frame.write_csv(path, separator=";", decimal_comma=True, datetime_format=local)
    yield (
        "CSV, decimal commas, day first",
        lambda: count(path, timed),
        lambda: csv.read_csv(
            path,
            parse_options=csv.ParseOptions(delimiter=";"),
            convert_options=csv.ConvertOptions(decimal_point=",", timestamp_parsers=[local]),
        ),
        with_time(lambda: pl.read_csv(path, separator=";", decimal_comma=True), local),
    )
    frame.with_columns(pl.col("time").dt.strftime(iso)).write_ndjson(path := folder / "a.jsonl")
    yield (
        "JSON Lines",
        lambda: count(path, timed),
        lambda: json.read_json(path),
        with_time(lambda: pl.read_ndjson(path), iso),
    )
    frame.write_parquet(path := folder / "a.parquet")
    yield (
        "Parquet",
        lambda: count(path, timed),
        lambda: parquet.read_table(path),
        lambda: pl.read_parquet(path),
    )
    frame.select("device").write_csv(path := folder / "a.txt", include_header=False)
    yield (
        "Plain lines",
        lambda: count(path, Needs(lines=True)),
        lambda: csv.read_csv(path, csv.ReadOptions(column_names=["line"])),
        lambda: pl.read_csv(path, has_header=False),
    )


@contextmanager
def one_core():
    """Hold every thread to one core, and tell Arrow so."""
    cores, threads = os.sched_getaffinity(0), pa.cpu_count()
    _confine([min(cores)], 1)
    try:
        yield
    finally:
        _confine(cores, threads)


def _confine(cores, threads):
    pa.set_cpu_count(threads)
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def speed(data):
    """Read a million rows with their times parsed."""
    rows = []
    with TemporaryDirectory() as folder:
        for name, *contenders in _cases(Path(folder)):
            assert contenders[0]() == ROWS
            with one_core():
                ours, arrow, polars = race(dict(enumerate(contenders)), repeats=3).values()
            threaded = race(dict(enumerate(contenders[:2])), repeats=3, clock=time.perf_counter)
            rates = [ROWS / seconds / 1e6 for seconds in (ours, arrow, polars)]
            ratios = ratio(arrow / ours, AIM), ratio(threaded[1] / threaded[0], AIM)
            rows.append([name, *rates, *ratios])
    header = ["input", "tamis", "PyArrow", "Polars", "to PyArrow", "on all cores"]
    table("A million rows into typed columns", header, rows)


def memory(data):
    """Pipe ever more rows through a process that only reads them."""
    header, _, body = sensors(100_000).write_csv().encode().partition(b"\n")
    rows = []
    for millions in (1, 30):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", _PEAK], **pipes) as process:
            process.stdin.writelines([header + b"\n", *[body] * (10 * millions)])
            rows.append([millions, int(process.communicate()[0]) >> 10])
    table("Reading CSV from a pipe", ["million rows", "peak MiB"], rows)


PARTS = [speed, memory]
