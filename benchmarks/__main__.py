"""Run benchmarks: `python -m benchmarks [SECTION[.PART] ...] --data FOLDER`.

A section is a module here whose `PARTS` are functions of the data folder.
"""

import argparse
import os
from importlib import import_module
from pathlib import Path

SECTIONS = [
    "cluster",
    "classify",
    "frequent",
    "sieve",
    "server",
    "reading",
    "agent",
    "reports",
    "matrix",
    "endurance",
    "ecosystem",
    "ecosystem_fleet",
]

# Set before any library starts its pool.
for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "POLARS_MAX"):
    os.environ[f"{library}_THREADS"] = "1"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
arguments = parser.parse_args()
for wanted in arguments.sections:
    section, _, only = wanted.partition(".")
    module = import_module(f"benchmarks.{section}")
    for part in [getattr(module, only)] if only else module.PARTS:
        part(arguments.data)
