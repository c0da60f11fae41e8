"""What a report adds to a command, and what drawing costs once Matplotlib is loaded."""

import tempfile
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.harness import command, race, table
from tamis.report import write_report


def writing(data):
    """Time each command with and without --report, and the page alone."""
    taxi = [data / "series/nyc_taxi.csv", "--time", "timestamp", "--step", "30m"]
    commands = {
        "cluster, s1": ["cluster", data / "cluster/s1.parquet", "--columns", "x0,x1"],
        "cluster, birch1, k = 256": ["cluster", data / "cluster/birch1.parquet", "-k", 256],
        "classify, outdoor": ["classify", data / "classify/outdoor.parquet", "--label", "label"],
        "frequent, flights": ["frequent", data / "series/flights.parquet", "--item", "dest"],
        "sieve, nyc_taxi": ["sieve", *taxi, "--window", 336, "--query", "avg(value)"],
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        for name, arguments in commands.items():
            result = msgspec.json.decode(command(*arguments, "--json")())
            contenders = {
                "without": command(*arguments),
                "with": command(*arguments, "--report", page),
                "page": partial(write_report, [result], page),
            }
            seconds = race(contenders, repeats=2)
            rows.append([name, *seconds.values(), round(page.stat().st_size / 1024)])
    table("Reports", ["command", "without (s)", "with --report (s)", "page alone (s)", "KiB"], rows)


PARTS = [writing]
