"""Run benchmarks: `python -m benchmarks [SECTION[.PART] ...] --data FOLDER [--write PAGE]`.

With no section named, it measures the tables of docs/benchmarks.md.
"""

import argparse
import os
import sys
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import command
from benchmarks.sections import run

SECTIONS = "machine, cluster, classify, regress, forecast, detect, frequent, keys, sieve, reading, "
SECTIONS += "matrix, scale, agent, server, export, endurance"
PUBLISHED = """
    machine cluster.quality cluster.finding_k cluster.speed cluster.small_updates classify detect
    regress forecast frequent.integers frequent.strings frequent.quality frequent.by_key keys.by_key
    sieve.speed sieve.unseen sieve.other_windows reading.speed agent.mqtt_rate agent.wear
    server.dashboard export
""".split()  # noqa: SIM905

# Set before any library starts its pool.
for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "POLARS_MAX"):
    os.environ[f"{library}_THREADS"] = "1"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=PUBLISHED, help=SECTIONS)
parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
parser.add_argument("--write", type=Path, metavar="PAGE", help="replace this page's tables")
arguments = parser.parse_args()
if arguments.sections is PUBLISHED:
    command("warmup")()
failed = []
for wanted in arguments.sections:
    # A process each, so that no section inherits another's heap, settings or crash.
    process = get_context("spawn").Process(
        target=run, args=(wanted, arguments.data, arguments.write)
    )
    process.start()
    process.join()
    if process.exitcode:
        failed.append(wanted)
if failed:
    sys.exit(f"Some tables are not from this run. There were failures in: {', '.join(failed)}")
