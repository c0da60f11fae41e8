"""What the run was made on."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import table


def describe(_):
    lines = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
    about = {key.strip(): value.strip() for key, _, value in lines}
    row = {
        "processor": about.get("model name", platform.machine()),
        "AVX-512": "avx512f" in about.get("flags", ""),
        "cores": len(os.sched_getaffinity(0)),
        "Python": platform.python_version(),
        "Numba": version("numba"),
    }
    table("The machine", list(row), [row.values()])


PARTS = [describe]
